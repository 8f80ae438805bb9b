"""Convert a formula and its features to native SymPy nodes."""

import math
from collections.abc import Mapping
from functools import cache, partial, reduce

import sympy

from symdis.algebra.bounds import (
    MAX_COMPARED_INPUTS,
    find_rounding_sensitive_nodes,
    is_discontinuous_in,
    is_non_negative,
    is_positive_weighted_sum,
)
from symdis.algebra.canonicalization import canonicalize_formula
from symdis.formula.features import Axis, Centred, Clip, Feature, Group, Level, Log, Relative, Share, Sqrt, Value
from symdis.formula.nodes import Constant, Difference, Formula
from symdis.formula.operators import Absolute, Add, Divide, Maximum, Minimum, Root, Subtract, build_piecewise

# Features are built unevaluated, since SymPy would take minutes to evaluate a long sum.
_build_sum = partial(sympy.Add, evaluate=False)
_build_difference = partial(Subtract.native, evaluate=False)
_build_product = partial(sympy.Mul, evaluate=False)
_build_power = partial(sympy.Pow, evaluate=False)
_build_maximum = partial(sympy.Max, evaluate=False)
_build_minimum = partial(sympy.Min, evaluate=False)


def protect_square_roots(formula: Formula) -> Formula:
    """Insert `abs` under every square root whose operand can be negative, for notations that lack the protection."""

    @cache
    def rewrite_node(node: Formula) -> Formula:
        if not node.args or is_positive_weighted_sum(node):
            return node
        operands = [rewrite_node(operand) for operand in node.args]
        if isinstance(node, Root) and not is_non_negative(operands[0]):
            return Root(Absolute(*operands))
        return type(node)(*operands)

    return rewrite_node(formula)


def convert_to_sympy(formula: Formula, derived: Mapping[int, Feature]) -> sympy.Expr:
    """Return an expression over d0, d1, ..., at full precision.

    `derived` maps a terminal's index to its feature. Those terminals are expanded over x0, x1, ... and y0, y1, ...
    """
    formula = protect_square_roots(canonicalize_formula(formula))
    rounding_sensitive_nodes = find_rounding_sensitive_nodes(formula)
    derived_indices = set(derived)
    x_converter = _FeatureConverter("x")
    y_converter = _FeatureConverter("y")

    @cache
    def convert_node(node: Formula) -> sympy.Expr:
        if isinstance(node, Difference):
            if node.index not in derived:
                return sympy.Symbol(node.to_text(), nonnegative=True)
            feature = derived[node.index]
            difference = _build_difference(x_converter.convert_feature(feature), y_converter.convert_feature(feature))
            return sympy.Abs(difference, evaluate=False)
        if isinstance(node, Constant):
            return node.doit()
        operands = [convert_node(operand) for operand in node.args]
        # Evaluation reassociates, which would change ties; and around Piecewise, Max or Abs it can take minutes.
        evaluate = (
            node not in rounding_sensitive_nodes
            and node.columns.isdisjoint(derived_indices)
            and not isinstance(node, Maximum | Minimum | Absolute)
            and not any(operand.has(sympy.Piecewise) for operand in operands)
        )
        if isinstance(node, Divide):
            return node.native(operands[0], operands[1], evaluate=evaluate, protected=is_discontinuous_in(node, 1))
        if isinstance(node, Add) and node in rounding_sensitive_nodes and len(operands) <= MAX_COMPARED_INPUTS:
            return reduce(_build_sum, operands)  # nested, to keep the order of the additions
        return node.native(*operands, evaluate=evaluate)

    return convert_node(formula)


def _convert_number(value: float) -> sympy.Expr:
    return Constant(value).doit()


class _FeatureConverter:
    """Convert features to expressions over one row's symbols, which are named `prefix` and a column index."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.convert_feature = cache(self._build_feature)
        self._convert_group_statistic = cache(self._build_group_statistic)

    def _build_feature(self, feature: Feature) -> sympy.Expr:
        match feature:
            case Value(column):
                return sympy.Symbol(f"{self._prefix}{column}", real=True)
            case Level(column, code):
                has_level = sympy.Eq(self.convert_feature(Value(column)), code, evaluate=False)
                return build_piecewise(sympy.S.One, has_level, sympy.S.Zero)
            case Log(source, shift, floor):
                argument = self.convert_feature(source)
                if shift != 0:
                    argument = _build_sum(argument, _convert_number(shift))
                return sympy.log(_build_maximum(argument, _convert_number(floor)), evaluate=False)
            case Sqrt(source):
                return _build_power(_build_maximum(self.convert_feature(source), 0), sympy.S.Half)
            case Clip(source, low, high):
                clipped = self.convert_feature(source)
                if low > -math.inf:
                    clipped = _build_maximum(clipped, _convert_number(low))
                if high < math.inf:
                    clipped = _build_minimum(clipped, _convert_number(high))
                return clipped
            case Axis(group, weights, offset):
                terms = [
                    _build_product(_convert_number(weight), self.convert_feature(member))
                    for weight, member in zip(weights, group.features, strict=True)
                ]
                if offset != 0:
                    terms.append(_convert_number(offset))
                return _build_sum(*terms)
            case Relative(group, member_index):
                member = self.convert_feature(group.features[member_index])
                statistic = self._convert_group_statistic(feature.name, group)
                if isinstance(feature, Centred):
                    return _build_difference(member, statistic)
                is_zero = sympy.Eq(statistic, 0, evaluate=False)
                return build_piecewise(sympy.S.Zero, is_zero, _build_product(member, _build_power(statistic, -1)))
        raise TypeError(f"Unsupported feature type: {type(feature).__name__}.")

    def _build_group_statistic(self, feature_name: str, group: Group) -> sympy.Expr:
        """Return the members' mean for "centred", their sum for "share" and their Euclidean norm for "unit"."""
        members = list(map(self.convert_feature, group.features))
        if feature_name == Centred.name:
            return _build_product(sympy.Rational(1, len(group)), _build_sum(*members))
        if feature_name == Share.name:
            return _build_sum(*members)
        return _build_power(_build_sum(*(_build_power(member, 2) for member in members)), sympy.S.Half)
