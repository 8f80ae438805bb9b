"""What the commands need from a fitted model: its schemas, its formula, and the options to read its input."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, TypeIs

from symdis.data.reading import BLANK_LEVEL, OTHER_LEVEL, Column, ReadingRules, normalize_name
from symdis.data.schema import Schema
from symdis.dissimilarity import Dissimilarity
from symdis.estimators.evolved import EvolvedClustering
from symdis.estimators.fixed import DissimilarityClustering
lazy from symdis.estimators.manyview import ManyViewClustering
lazy from symdis.report.diagnostics import Estimator

_CANONICAL_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9])?")  # survives parsing and formatting unchanged


def is_many_view(model: Estimator) -> TypeIs[ManyViewClustering]:
    """Test for the other estimators, since importing `ManyViewClustering` imports pymoo."""
    return not isinstance(model, EvolvedClustering | DissimilarityClustering)


def get_input_schemas(model: Estimator) -> Sequence[Schema | None]:
    """Return the schema of each input table; None for a precomputed matrix or a sparse view."""
    return model.schemas_ if is_many_view(model) else [model.schema_]


def get_formula(model: Estimator) -> Dissimilarity | None:
    """Return the formula that defines the clusters; None for the cosine and for a many-view model."""
    return None if is_many_view(model) else model.dissimilarity_


def has_column_names(model: Estimator) -> bool:
    """Return whether `model` matches columns by name, not by position."""
    return all(schema is not None and schema.names for schema in get_input_schemas(model))


def list_text_columns(model: Estimator) -> list[str]:
    """Return the columns to read as text, so that a level such as "012" does not become the number 12."""
    names = []
    for schema in get_input_schemas(model):
        for column in schema.source_columns if schema else ():
            levels = set(column.levels) - {BLANK_LEVEL, OTHER_LEVEL}
            if column.name and (column.rules.is_ordinal or not all(map(_CANONICAL_NUMBER.fullmatch, levels))):
                names.append(str(column.name))
    if is_many_view(model) and isinstance(model.key, str):
        names.append(model.key)
    return names


def list_numeric_columns(model: Estimator) -> list[str]:
    """Return the normalized names of the numeric columns of the first table that has a schema."""
    first_schema: Iterable[Column] = next(filter(None, get_input_schemas(model)), ())
    return list(map(normalize_name, _get_numeric_rules(first_schema)))


def get_reader_options(model: Estimator, table_index: int = 0) -> dict[str, Any]:
    """Return the options of `TableSource` that read a new file as the model's table `table_index` was read."""
    schemas = list(filter(None, get_input_schemas(model)[table_index : table_index + 1]))
    columns_with_rules = [
        column for schema in schemas for column in schema.source_columns if column.source_name is not None
    ]
    # A model from before format version 3 stores no rules, and had each file's missing codes inferred.
    is_legacy = any(schema.names for schema in schemas) and not columns_with_rules
    return {
        "as_text": list_text_columns(model),
        "stored_rules": _get_numeric_rules(columns_with_rules),
        "mask_missing_codes": is_legacy,
    }


def _get_numeric_rules(columns: Iterable[Column]) -> dict[str, ReadingRules]:
    return {
        column.name: column.rules
        for column in columns
        if column.name and column.kind in ("number", "cyclic") and not column.rules.is_ordinal
    }
