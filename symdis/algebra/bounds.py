"""The range of a formula over all pairs of rows, and its exact value at one pair, by interval arithmetic."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache

from symdis.formula.nodes import Constant, Difference, Formula, cache_on_node
from symdis.formula.norms import match_weighted_term
from symdis.formula.operators import Add, Divide, IfNonneg, Interval, Maximum, Minimum, Number, Root, Square, Subtract

MAX_FRACTION_BITS = 4096
MAX_COMPARED_INPUTS = 8  # rules that compare inputs in pairs skip nodes with more
COMPARISON_DEPTH = 2

_ZERO = Interval(0.0, 0.0)
_NON_NEGATIVE = Interval(0.0, math.inf)


def _apply_interval_rule(
    node: Formula, inputs: Sequence[Interval], round_outward: Callable[[Interval], Interval]
) -> Interval:
    """Enclose all values of the operator at `node` over `inputs`, with `round_outward` applied after each step."""
    rule = node.interval
    result = round_outward(rule(*inputs[: node.arity]))
    for operand in inputs[node.arity :]:
        result = round_outward(rule(result, operand))
    return result


def widen_to_doubles(interval: Interval) -> Interval:
    """Round outward, so that the result holds both the real value and the floating-point one."""
    low, high = interval
    if isinstance(low, float) and isinstance(high, float):
        return interval
    return Interval(_round_down_to_double(low), -_round_down_to_double(-high))


def _limit_fraction_length(interval: Interval) -> Interval:
    """Keep the endpoints exact, unless repeated squaring has made them too long to compute with."""
    is_too_long = any(
        isinstance(end, Fraction) and max(abs(end.numerator), end.denominator).bit_length() > MAX_FRACTION_BITS
        for end in interval
    )
    return widen_to_doubles(interval) if is_too_long else interval


def _round_down_to_double(value: Number) -> float:
    if isinstance(value, float):
        return value
    try:
        nearest = float(value)
    except OverflowError:
        return sys.float_info.max if value > 0 else -math.inf
    return nearest if nearest <= value else math.nextafter(nearest, -math.inf)


class Mismatch(Difference):
    """A difference known to be 0 or 1: that of a categorical column, during a proof."""


@cache_on_node
def is_positive_weighted_sum(formula: Formula) -> bool:
    """Return whether this is a sum of positively weighted differences, or of their squares.

    Such sums run to thousands of terms, and what is true of them needs no visit to each.
    """
    if not isinstance(formula, Add):
        return False
    squared = isinstance(formula.args[0], Square)
    for arg in formula.args:
        if isinstance(arg, Square) != squared:
            return False
        term = match_weighted_term(arg.args[0] if squared else arg)
        if term is None or term[1] <= 0:
            return False
    return True


@cache_on_node
def compute_bounds(formula: Formula) -> Interval:
    """Return an interval that holds every value, in real arithmetic and in doubles."""
    if isinstance(formula, Constant):
        return Interval(formula.value, formula.value)
    if isinstance(formula, Mismatch):
        return Interval(0.0, 1.0)
    if isinstance(formula, Difference) or is_positive_weighted_sum(formula):
        return _NON_NEGATIVE
    low, high = result = _apply_interval_rule(formula, [compute_bounds(arg) for arg in formula.args], widen_to_doubles)
    if isinstance(formula, Subtract) and result.contains(0):
        a, b = formula.args
        return Interval(0.0 if is_at_least(a, b) else low, 0.0 if is_at_least(b, a) else high)
    if isinstance(formula, Divide) and high > 1:
        a, b = formula.args
        return Interval(low, 1.0 if is_non_negative(a) and is_at_least(b, a) else high)
    return result


def is_non_negative(formula: Formula) -> bool:
    return compute_bounds(formula).low >= 0


def is_at_least(a: Formula, b: Formula, depth: int = COMPARISON_DEPTH) -> bool:
    """Return whether a ≥ b is proved for every pair of rows, by descending at most `depth` levels into them."""
    if a is b or compute_bounds(a).low >= compute_bounds(b).high:
        return True
    if not depth or a.columns.isdisjoint(b.columns):
        return False
    if any(is_at_least(node, b, depth - 1) for node in _get_lower_bounding_inputs(a)):
        return True
    return any(is_at_least(a, node, depth - 1) for node in _get_upper_bounding_inputs(b))


def _get_lower_bounding_inputs(formula: Formula) -> tuple[Formula, ...]:
    """Return inputs that never exceed the formula."""
    if len(formula.args) > MAX_COMPARED_INPUTS:
        return ()
    if isinstance(formula, Add):
        negative = tuple(arg for arg in formula.args if not is_non_negative(arg))
        if not negative:
            return formula.args
        return negative if len(negative) == 1 else ()
    return formula.args if isinstance(formula, Maximum) else ()


def _get_upper_bounding_inputs(formula: Formula) -> tuple[Formula, ...]:
    """Return inputs that the formula never exceeds."""
    if isinstance(formula, Subtract) and is_non_negative(formula.args[1]):
        return formula.args[:1]
    return formula.args[:MAX_COMPARED_INPUTS] if isinstance(formula, Minimum) else ()


@cache_on_node
def compute_bounds_at_zero(formula: Formula) -> Interval:
    """Return an interval that holds the value between equal rows, in real arithmetic and in doubles."""
    if isinstance(formula, Constant):
        return compute_bounds(formula)
    if isinstance(formula, Difference) or is_positive_weighted_sum(formula):
        return _ZERO
    return _apply_interval_rule(formula, [compute_bounds_at_zero(arg) for arg in formula.args], widen_to_doubles)


def compute_exact_value(formula: Formula, differences: Mapping[int, Number]) -> Interval:
    """Return the real value at `differences` (0 where absent): one fraction, or two close ones around a root."""

    @cache
    def evaluate_node(node: Formula) -> Interval:
        if isinstance(node, Difference):
            difference = differences.get(node.index, 0.0)
            return Interval(difference, difference)
        if isinstance(node, Constant):
            return compute_bounds(node)
        return _apply_interval_rule(node, [evaluate_node(arg) for arg in node.args], _limit_fraction_length)

    return evaluate_node(formula)


def find_rounding_sensitive_nodes(formula: Formula) -> set[Formula]:
    """Return the nodes whose rounding error a discontinuity or a square root can magnify."""
    nodes = set(formula.walk())
    inputs = {arg for node in nodes for index, arg in enumerate(node.args) if is_discontinuous_in(node, index)}
    nodes_under_roots = (node for node in nodes if isinstance(node, Root) for node in node.walk())
    inputs.update(node for node in nodes_under_roots if isinstance(node, Subtract))
    return {node for arg in inputs for node in arg.walk()}


def is_discontinuous_in(formula: Formula, input_index: int) -> bool:
    """Return whether the last bit of input `input_index` can decide the value: a condition, or a divisor near 0."""
    if isinstance(formula, Divide):
        return input_index == 1 and compute_bounds(formula.args[1]).contains(0)
    return isinstance(formula, IfNonneg) and input_index == 0
