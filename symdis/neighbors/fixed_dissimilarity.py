"""Resolve a user's `dissimilarity` parameter, a name or a formula, against a table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from symdis.data.imputation import compute_missing_distances
from symdis.data.reading import Column
from symdis.data.schema import Schema
from symdis.dissimilarity import Dissimilarity
from symdis.formula.norms import NORMS
from symdis.neighbors.binding import (
    bind_formula,
    list_categorical_columns,
    list_cyclic_columns,
    list_nuisance_columns,
    list_ordinal_columns,
)
from symdis.utils.validation import to_list, validate_choice


def resolve_dissimilarity(
    dissimilarity: str | Dissimilarity, X: Any, column_parameters: dict[str, Any]
) -> tuple[Dissimilarity | None, Schema]:
    """Infer the schema of `X`, and return `dissimilarity` as a formula over its columns, or None for "cosine".

    `column_parameters` are keywords of `Schema.infer`. A formula's own column types are added to them.
    """
    if isinstance(dissimilarity, str):
        is_name = dissimilarity.replace("_", "").isalpha()
        if is_name:
            return _resolve_name(dissimilarity, X, column_parameters)
        dissimilarity = Dissimilarity.parse(dissimilarity, np.shape(X)[-1])
    if isinstance(dissimilarity, Dissimilarity):  # `bind_formula` rejects any other type
        column_parameters = _add_column_types(column_parameters, dissimilarity, X)
    return bind_formula(dissimilarity, Schema.infer(X, **column_parameters))


def add_missing_distances(dissimilarity: Dissimilarity, coordinates: np.ndarray) -> Dissimilarity:
    """Give each feature without a missing-value distance its mean difference in `coordinates` (n_rows, n_features)."""
    feature_indices = np.flatnonzero(np.isnan(dissimilarity.rules.missing_distances))
    if len(feature_indices) == 0:
        return dissimilarity
    distances = compute_missing_distances(coordinates[:, feature_indices], [Column()] * len(feature_indices))
    terminals = np.array(list(dissimilarity.terminals))[feature_indices]
    distance_by_terminal = dict(zip(terminals.tolist(), distances.tolist(), strict=True))
    return replace(dissimilarity, gaps=dissimilarity.gaps | distance_by_terminal)


def _resolve_name(name: str, X: Any, column_parameters: dict[str, Any]) -> tuple[Dissimilarity | None, Schema]:
    validate_choice("dissimilarity", name, [*NORMS, "cosine"])
    if name == "cosine":
        numeric_parameters: dict[str, Any] = column_parameters | {"numeric_only": True}
        schema = Schema.infer(X, **numeric_parameters)
        if schema.levels or schema.periods.any():
            raise ValueError("dissimilarity='cosine' does not support categorical or cyclic columns.")
        return None, schema
    schema = Schema.infer(X, **column_parameters)
    norm = NORMS[name](dict.fromkeys(schema.used, 1.0))
    return bind_formula(Dissimilarity(norm, len(schema)), schema)


def _add_column_types(column_parameters: dict[str, Any], dissimilarity: Dissimilarity, X: Any) -> dict[str, Any]:
    categorical = [*to_list(column_parameters["categorical"]), *list_categorical_columns(dissimilarity, X)]
    if column_parameters.get("adjust_for") is None and (nuisances := list_nuisance_columns(dissimilarity, X)):
        column_parameters = column_parameters | {"adjust_for": list(nuisances)}
        categorical += [label for label, column in nuisances.items() if column.kind == "category"]
    cyclic = column_parameters["cyclic"]
    if cyclic is None:
        cyclic = {}
    if isinstance(cyclic, Mapping):  # `Schema.infer` rejects any other type
        cyclic = {**list_cyclic_columns(dissimilarity, X), **cyclic}
    ordinal = column_parameters["ordinal"]
    if ordinal is None or isinstance(ordinal, Mapping):
        ordinal = {**list_ordinal_columns(dissimilarity, X), **(ordinal or {})}
    return column_parameters | {"categorical": categorical, "cyclic": cyclic, "ordinal": ordinal}
