"""Infer the columns of a table with `adjust_for`: read the nuisance columns, and estimate their effects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from symdis.data.adjustment import Adjustment, Nuisance
from symdis.data.disclosure import MIN_GROUP_SIZE
from symdis.data.effects import EffectEstimator, find_complete_rows, select_knots
from symdis.data.identifiers import ID_NAME, normalize_title
from symdis.data.inference import infer_columns, validate_usable_columns
from symdis.data.reading import OTHER_LEVEL, Column, get_column_names, read_values
from symdis.data.sampling import sample_uniform_indices
from symdis.data.tables import find_column_index
from symdis.utils.messages import format_count
from symdis.utils.validation import to_list

NUISANCE_REASON = "adjusted for"
DETERMINED_REASON = "determined by adjust_for"

SAMPLE_CELLS = 2_000_000
MIN_SAMPLE_SIZE = 5_000
MAX_SAMPLE_SIZE = 100_000


def infer_adjusted_columns(table: Any, adjust_for: Any, **parameters: Any) -> tuple[tuple[Column, ...], Adjustment]:
    """Return the columns of a validated `table`, with those in `adjust_for` excluded, and the adjustment.

    `parameters` are the keywords of `infer_columns`.
    """
    if sparse.issparse(table):
        raise ValueError("adjust_for does not support a sparse matrix. Pass a data frame or a dense array.")
    nuisance_parameters, other_parameters = _split_parameters(table, adjust_for, parameters)
    columns = list(infer_columns(table, **other_parameters))
    nuisance_indices = [_find_index(table, label) for label in nuisance_parameters["columns"]]
    try:
        nuisance_columns = infer_columns(table, **nuisance_parameters)
    except ValueError as error:
        advice = "Each must vary, and hold numbers or be in categorical (--categorical)."
        raise ValueError(f"Cannot use the columns in adjust_for={adjust_for!r}. {advice} {error}") from error

    sample_size = int(np.clip(SAMPLE_CELLS // len(columns), MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE))
    sample = getattr(table, "iloc", table)[sample_uniform_indices(len(table), sample_size)]
    used_indices = [index for index, column in enumerate(columns) if column.kind != "left out"]
    adjustment = Adjustment(tuple(Nuisance(index, _sort_levels(nuisance_columns[index])) for index in nuisance_indices))
    (values,) = read_values(
        adjustment.restore_nuisance_columns(columns), sorted(used_indices + nuisance_indices), sample
    )
    nuisances = tuple(_complete_nuisance(nuisance, values[:, nuisance.index]) for nuisance in adjustment.nuisances)
    values = values[find_complete_rows(nuisances, values)]
    if len(values) < 2 * MIN_GROUP_SIZE:
        raise ValueError(
            f"Only {format_count(len(values), 'row')} have a value in every column of adjust_for={adjust_for!r}; "
            f"at least {2 * MIN_GROUP_SIZE} are needed."
        )

    estimator = EffectEstimator(nuisances, values)
    for index in estimator.find_determined_columns(used_indices):
        columns[index] = Column(
            columns[index].name, "left out", reason=DETERMINED_REASON, source_name=columns[index].source_name
        )
    validate_usable_columns(columns)
    effects = estimator.estimate_effects([index for index, column in enumerate(columns) if column.kind == "number"])
    for nuisance in nuisances:
        note = _describe_adjustment(nuisance, len(effects), sum(column.kind != "left out" for column in columns))
        columns[nuisance.index] = replace(columns[nuisance.index], notes=(*nuisance.column.notes, note))
    return tuple(columns), Adjustment(nuisances, effects)


def _find_index(table: Any, label: Any) -> int:
    return find_column_index(label, list(table.columns) if get_column_names(table) else None, table.shape[1])


def _split_parameters(table: Any, adjust_for: Any, parameters: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the keywords of `infer_columns` that use only the columns in `adjust_for`, and those that exclude them."""
    labels = table.columns if get_column_names(table) else range(table.shape[1])
    indices = sorted({_find_index(table, label) for label in to_list(adjust_for)})
    nuisance_labels = [labels[index] for index in indices]

    def filter_labels(selection: Any, is_nuisance: bool) -> Any:
        kept = [label for label in to_list(selection) if (_find_index(table, label) in indices) == is_nuisance]
        return {label: selection[label] for label in kept} if isinstance(selection, Mapping) else kept or None

    nuisance_parameters = parameters | {"columns": nuisance_labels, "exclude": None, "numeric_only": False}
    nuisance_parameters |= {name: filter_labels(parameters[name], True) for name in ("categorical", "cyclic")}
    nuisance_parameters["categorical"] = [
        *to_list(nuisance_parameters["categorical"]),
        *(filter_labels(parameters["ordinal"], True) or ()),  # each level has its own effect, whatever their order
        *(labels[index] for index in indices if _is_group_identifier(table, index)),
    ]
    nuisance_parameters |= {"ordinal": None, "detect_ordinal": False}
    role_names = ("columns", "exclude", "categorical", "cyclic", "ordinal")
    others = {name: filter_labels(parameters[name], False) for name in role_names}
    if to_list(parameters["columns"]) and not others["columns"]:
        raise ValueError(f"columns={parameters['columns']!r} lists no column that is not in adjust_for.")
    if not isinstance(others["exclude"], Mapping):
        others["exclude"] = dict.fromkeys(others["exclude"] or (), "excluded")
    others["exclude"] |= dict.fromkeys(nuisance_labels, NUISANCE_REASON)
    return nuisance_parameters, parameters | others


def _is_group_identifier(table: Any, index: int) -> bool:
    """Return whether the column has a name like "donor_id" and repeats its values, so that its order is arbitrary."""
    names = get_column_names(table)
    if not names or not ID_NAME.fullmatch(normalize_title(names[index])):
        return False
    return table.iloc[:, index].nunique() * MIN_GROUP_SIZE <= len(table)


def _sort_levels(column: Column) -> Column:
    return replace(column, levels=tuple(sorted(column.levels)))


def _complete_nuisance(nuisance: Nuisance, values: np.ndarray) -> Nuisance:
    """Return `nuisance` with its knots, if it is numeric. Raise ValueError unless it has two knots or levels."""
    column = nuisance.column
    knots = select_knots(values) if column.kind in ("number", "cyclic") else ()
    entries: Sequence[Any] = knots or [level for level in column.levels if level != OTHER_LEVEL]
    if len(entries) < 2:
        raise ValueError(
            f"Column {column.name or nuisance.index!r} in adjust_for must have at least two levels of "
            f"{MIN_GROUP_SIZE} or more rows, or numbers that vary in as many rows."
        )
    return replace(nuisance, knots=knots)


def _describe_adjustment(nuisance: Nuisance, adjusted_count: int, used_count: int) -> str:
    column = nuisance.column
    reading = "a number" if nuisance.knots else f"a category with {format_count(len(column.levels), 'level')}"
    return (
        f"Adjusted {adjusted_count:,} of {format_count(used_count, 'column')} for "
        f"{column.name or nuisance.index!r}, which is read as {reading}."
    )
