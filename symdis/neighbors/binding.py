"""Bind a user's formula to the columns of a table."""

from dataclasses import replace
from typing import Any

import numpy as np

from symdis.data.reading import Column, ReadingRules, get_column_names
from symdis.data.schema import Schema
from symdis.data.tables import find_column_index
from symdis.dissimilarity import Dissimilarity
from symdis.formula.features import Group, Level, Transformed, Value, collect_dependencies


def list_categorical_columns(dissimilarity: Dissimilarity, X: Any) -> list[str | int]:
    """Return the labels in `X` of the columns that `dissimilarity` reads as categorical."""
    return [
        _get_column_label(X, dissimilarity, index)
        for index in dissimilarity.categorical
        if index in dissimilarity.columns
    ]


def list_cyclic_columns(dissimilarity: Dissimilarity, X: Any) -> dict[str | int, float]:
    """Return the period of each column that `dissimilarity` reads as cyclic, by its label in `X`."""
    return {
        _get_column_label(X, dissimilarity, index): period
        for index, period in dissimilarity.cyclic.items()
        if index in dissimilarity.columns
    }


def list_nuisance_columns(dissimilarity: Dissimilarity, X: Any) -> dict[str | int, Column]:
    """Return the columns that `dissimilarity` adjusts for, by their labels in `X`."""
    nuisances = dissimilarity.adjustment.nuisances
    return {_get_column_label(X, dissimilarity, nuisance.index): nuisance.column for nuisance in nuisances}


def list_ordinal_columns(dissimilarity: Dissimilarity, X: Any) -> dict[str | int, ReadingRules]:
    """Return the rules of each column that `dissimilarity` reads as ordinal, by its label in `X`."""
    return {
        _get_column_label(X, dissimilarity, index): rules
        for index, rules in dissimilarity.reading_rules.items()
        if rules.is_ordinal and index in dissimilarity.columns
    }


def _get_column_label(X: Any, dissimilarity: Dissimilarity, index: int) -> str | int:
    """Match the formula's column `index` by name if both sides have names, and by index otherwise."""
    if not get_column_names(X):
        return index
    if dissimilarity.feature_names:
        return dissimilarity.feature_names[index]
    return X.columns[find_column_index(index, None, len(X.columns))]


def bind_formula(formula: str | Dissimilarity, schema: Schema) -> tuple[Dissimilarity, Schema]:
    """Express `formula` in the column indices, types and levels of `schema`.

    Columns are matched by name if both sides have names. The formula keeps its distances for missing values. Return
    the bound formula, and `schema` with any levels that only the formula has.
    """
    if isinstance(formula, str):
        formula = Dissimilarity.parse(formula, schema.n_features)
    elif not isinstance(formula, Dissimilarity):
        raise ValueError(f"A formula must be text or a Dissimilarity; got {formula!r}.")
    formula_names = formula.feature_names if schema.names else None
    index_by_name = {name: index for index, name in enumerate(schema.names or ())}

    def resolve_column(formula_index: int) -> int:
        name = formula_names[formula_index] if formula_names else None
        if name is None:
            index = formula_index
        elif name in index_by_name:
            index = index_by_name[name]
        else:
            index = find_column_index(name, schema.names, len(schema))
        if index >= len(schema):
            raise ValueError(f"The formula uses d{index}, but the table has {len(schema)} columns.")
        reason = schema.left_out.get(index)
        if reason not in (None, "constant"):
            raise ValueError(f"The formula uses {schema.get_name(index)!r}, which is left out: {reason}.")
        return index

    columns = list(schema)
    bound: dict[Any, Any] = {}  # features and groups
    for dependency in collect_dependencies(formula.features):
        match dependency:
            case Value(column):
                bound[dependency] = Value(resolve_column(column))
            case Level(column, code):
                index = resolve_column(column)
                level = formula.levels[column][code]
                if columns[index].kind != "category":
                    raise ValueError(f"The formula uses a level of {schema.get_name(index)!r}. Add it to categorical.")
                levels = tuple(dict.fromkeys([*columns[index].levels, level]))
                columns[index] = replace(columns[index], levels=levels)
                bound[dependency] = Level(index, levels.index(level))
            case Group():
                members = tuple(bound[member] for member in dependency.features)
                bound[dependency] = replace(dependency, features=members)
            case Transformed():
                bound[dependency] = replace(dependency, feature=bound[dependency.source])
            case _:
                bound[dependency] = replace(dependency, group=bound[dependency.source])  # type: ignore[type-var]

    bound_schema = replace(schema, columns=tuple(columns))
    features = [bound[feature] for feature in formula.features]
    missing_distances = []
    for feature, distance in zip(features, formula.rules.missing_distances, strict=True):
        if isinstance(feature, Value) and np.isnan(distance):
            column_distance = bound_schema[feature.column].missing_distance
            distance = 0.0 if column_distance is None else column_distance
        missing_distances.append(distance)
    dissimilarity = Dissimilarity.from_features(formula.coordinate_formula, features, bound_schema, missing_distances)
    return dissimilarity, bound_schema
