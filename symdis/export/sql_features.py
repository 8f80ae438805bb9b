"""The features of one row as nested SELECTs, in sqlglot's base dialect."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from symdis.data.adjustment import Effect
from symdis.data.schema import Schema
from symdis.export.sql_adjustment import format_adjusted_value
from symdis.export.sql_arithmetic import Arithmetic, format_number
from symdis.formula.features import (
    Axis,
    Centred,
    Clip,
    Feature,
    Group,
    Level,
    Log,
    Relative,
    Share,
    Sqrt,
    Unit,
    Value,
    collect_columns,
)

CELLS_PLACEHOLDER = "symdis_cells"  # stands for the subquery of `sql_cells`, whose column x<i> is input column i


class _Expression(NamedTuple):
    text: str
    inputs: Sequence[str]  # aliases
    depth: int


class FeatureQuery:
    """Collects aliased expressions, each over the aliases of an inner SELECT. The `add_*` methods return an alias."""

    def __init__(self, schema: Schema, arithmetic: Arithmetic) -> None:
        self._schema = schema
        self._arithmetic = arithmetic
        self._effects = {effect.index: effect for effect in schema.adjustment.effects}
        self._expressions: dict[str, _Expression] = {}
        self._feature_aliases: dict[Feature, str] = {}
        self._group_aliases: dict[Group, list[str]] = {}
        self._normalizer_aliases: dict[tuple[type, Group], str] = {}

    def add_feature(self, feature: Feature) -> str:
        if feature not in self._feature_aliases:
            self._feature_aliases[feature] = self._translate_feature(feature)
        return self._feature_aliases[feature]

    def add_all_missing_flag(self, features: Sequence[Feature]) -> str:
        """Add a flag that is 1 if all `features` are NULL, or each of their columns is missing or an unseen level."""
        columns = sorted(collect_columns(features))
        coordinates = [self.add_feature(feature) for feature in features]
        column_conditions = []
        for index in columns:
            unseen_code = len(self._schema.levels.get(index, ()))
            if unseen_code > 0:
                column_conditions.append(f"COALESCE(x{index}, {unseen_code}) = {unseen_code}")
            else:
                column_conditions.append(f"x{index} IS NULL")
        has_no_value = format_conjunction(column_conditions)
        has_no_coordinate = format_conjunction(f"{alias} IS NULL" for alias in coordinates)
        condition = " OR ".join(dict.fromkeys([has_no_value, has_no_coordinate])) if columns else "1 = 0"
        inputs = [*(f"x{index}" for index in columns), *coordinates]
        return self._add_expression(f"CASE WHEN {condition} THEN 1 ELSE 0 END", *inputs)

    def format_subquery(self, aliases: list[str]) -> str:
        """Return a subquery of one row with `aliases`. LIMIT keeps a planner from repeating an expression."""
        required = dict.fromkeys(aliases)
        query = "{}"
        for depth in range(max(expression.depth for expression in self._expressions.values()), 0, -1):
            selection: list[str] = []
            inputs: list[str] = []
            for alias in required:
                expression = self._expressions.get(alias)
                if expression is not None and expression.depth == depth:
                    selection.append(f"{expression.text} AS {alias}")
                    inputs += expression.inputs
                else:
                    selection.append(alias)
                    inputs.append(alias)
            query = query.format(f"(SELECT {', '.join(selection)} FROM {{}} LIMIT 1) AS step{depth}")
            required = dict.fromkeys(inputs)
        return query.format(CELLS_PLACEHOLDER)

    def _add_expression(self, text: str, *inputs: str) -> str:
        alias = f"f{len(self._expressions)}"
        depth = 1 + max((self._expressions[name].depth for name in inputs if name in self._expressions), default=0)
        self._expressions[alias] = _Expression(text, inputs, depth)
        return alias

    def _translate_feature(self, feature: Feature) -> str:
        if isinstance(feature, Value):
            return self._add_column(feature.column)
        if isinstance(feature, Axis):
            return self._add_axis(feature)
        if isinstance(feature, Relative):
            return self._add_relative(feature)
        source = self.add_feature(feature.source)  # type: ignore[arg-type]
        match feature:
            case Level(code=code):
                text = f"CAST(CASE WHEN {source} = {code} THEN 1 WHEN {source} <> {code} THEN 0 END AS DOUBLE)"
            case Log(shift=shift, floor=floor):
                text = f"LN({_format_clip(f'{source} + {format_number(shift)}', floor, math.inf)})"
            case Sqrt():
                text = f"SQRT({_format_clip(source, 0, math.inf)})"
            case Clip(low=low, high=high):
                text = _format_clip(source, low, high)
            case _:
                raise NotImplementedError(f"The feature type {type(feature).__name__} has no SQL translation.")
        return self._add_expression(text, source)

    def _add_column(self, index: int) -> str:
        if index in self._effects:
            return self._add_adjusted_column(self._effects[index])
        alias, period = f"x{index}", self._schema.source_columns[index].period
        if not period:
            return alias
        literal = format_number(period)
        return self._add_expression(f"{alias} - {literal} * FLOOR({alias} / {literal})", alias)

    def _add_adjusted_column(self, effect: Effect) -> str:
        alias, nuisances = f"x{effect.index}", self._schema.adjustment.nuisances
        nuisance_aliases = [self.add_feature(Value(nuisance.index)) for nuisance in nuisances]
        text = format_adjusted_value(alias, effect, nuisances, nuisance_aliases, self._arithmetic)
        return self._add_expression(text, alias, *nuisance_aliases)

    def _add_axis(self, axis: Axis) -> str:
        inputs = self._add_group(axis.group)
        terms = [
            f"{format_number(weight)} * {self._arithmetic.bound_operand(alias, weight)}"
            for weight, alias in zip(axis.weights, inputs, strict=True)
        ]
        total = " + ".join([*terms, format_number(axis.offset)])
        return self._add_expression(self._propagate_null(axis.group, total), *inputs)

    def _add_relative(self, feature: Relative) -> str:
        value = self._add_group(feature.group)[feature.index]
        normalizer = self._add_normalizer(feature)
        if isinstance(feature, Centred):
            text = f"{value} - {normalizer}"
        else:
            text = f"CASE WHEN {normalizer} = 0 THEN 0 ELSE {self._arithmetic.format_quotient(value, normalizer)} END"
        return self._add_expression(text, value, normalizer)

    def _add_group(self, group: Group) -> list[str]:
        """Add the features of `group`, imputed if it has fill values."""
        if group not in self._group_aliases:
            aliases = [self.add_feature(feature) for feature in group.features]
            if group.fill_values:
                aliases = [
                    self._add_expression(f"COALESCE({alias}, {format_number(fill_value)})", alias)
                    for alias, fill_value in zip(aliases, group.fill_values, strict=True)
                ]
            self._group_aliases[group] = aliases
        return self._group_aliases[group]

    def _add_normalizer(self, feature: Relative) -> str:
        """Add the sum, mean or norm of the group that `feature` is relative to."""
        key = type(feature), feature.group
        if key not in self._normalizer_aliases:
            inputs = self._add_group(feature.group)
            total = " + ".join(inputs)
            sum_of_squares = " + ".join(map(self._arithmetic.format_square, inputs))
            texts: dict[type, str] = {
                Share: total,
                Centred: f"({total}) / {len(inputs)}",
                Unit: f"SQRT({sum_of_squares})",
            }
            text = self._propagate_null(feature.group, texts[type(feature)])
            self._normalizer_aliases[key] = self._add_expression(text, *inputs)
        return self._normalizer_aliases[key]

    def _propagate_null(self, group: Group, expression: str) -> str:
        """Return `expression`, or NULL if a feature of `group` is NULL."""
        if group.fill_values:
            return expression
        is_complete = format_conjunction(f"{alias} IS NOT NULL" for alias in self._add_group(group))
        return f"CASE WHEN {is_complete} THEN {expression} END"


def format_conjunction(conditions: Iterable[str]) -> str:
    """Join `conditions` with AND. An empty conjunction is true."""
    text = " AND ".join(conditions)
    return text if text else "1 = 1"


def _format_clip(operand: str, low: float, high: float) -> str:
    """Clip `operand` and preserve NULL, which GREATEST and LEAST would skip."""
    cases = [
        f"WHEN {operand} {comparison} {format_number(bound)} THEN {format_number(bound)}"
        for comparison, bound in (("<", low), (">", high))
        if math.isfinite(bound)
    ]
    return f"CASE {' '.join(cases)} ELSE {operand} END" if cases else operand
