"""Prove metric properties from a formula's structure. A rule that fails disproves nothing.

The rules ask only that each difference is itself a pseudometric, so they cover categorical columns too.
"""

import math

from symdis.algebra.bounds import (
    Mismatch,
    compute_bounds,
    compute_bounds_at_zero,
    is_non_negative,
    is_positive_weighted_sum,
)
from symdis.algebra.canonicalization import canonicalize_formula
from symdis.formula.nodes import Constant, Difference, Formula, cache_on_node
from symdis.formula.norms import join_terms
from symdis.formula.operators import (
    Absolute,
    Add,
    Divide,
    IfNonneg,
    Maximum,
    Minimum,
    Multiply,
    Number,
    Root,
    Square,
    Subtract,
    add_exactly,
    multiply_exactly,
)

ALWAYS_POSITIVE = frozenset({-1})  # in place of a set of terminals: positive whether or not any differs


def is_premetric(formula: Formula) -> bool:
    """Return whether the formula is proved never negative, and zero between equal rows."""
    formula = canonicalize_formula(formula)
    return is_non_negative(formula) and compute_bounds_at_zero(formula) == (0, 0)


def is_pseudometric(formula: Formula) -> bool:
    """Return whether the formula is proved a premetric that obeys the triangle inequality."""
    return is_premetric(formula) and bound_triangle_excess(canonicalize_formula(formula)) <= 0


@cache_on_node
def compute_degree(formula: Formula) -> float:
    """Return a p for which the formula is non-negative and its p-th root obeys the triangle inequality, or infinity.

    Any larger p then serves too, since a root is concave. Squared Euclidean distance has degree 2.
    """
    if isinstance(formula, Mismatch | Constant):
        return 0 if is_non_negative(formula) else math.inf
    if isinstance(formula, Difference):
        return 1
    if is_positive_weighted_sum(formula):
        return 2 if isinstance(formula.args[0], Square) else 1
    inner = _match_concave_function(formula)
    if inner is not None:
        return compute_degree(inner)
    if isinstance(formula, Add):  # Minkowski's inequality
        return max(1, *map(compute_degree, formula.args))
    if isinstance(formula, Maximum):
        return max(map(compute_degree, formula.args))
    if isinstance(formula, Root):
        return min(compute_degree(formula.args[0]) / 2, 1 if bound_triangle_excess(formula.args[0]) <= 0 else math.inf)
    if isinstance(formula, Square):
        return 2 * min(compute_degree(formula.args[0]), 1 if bound_triangle_excess(formula.args[0]) <= 0 else math.inf)
    if isinstance(formula, Multiply) and len({_get_power_base(arg) for arg in formula.args}) == 1:
        return sum(map(compute_degree, formula.args))
    return math.inf


def _get_power_base(formula: Formula) -> Formula:
    """Return f for a power of f."""
    if isinstance(formula, Root | Square | Multiply) and len(bases := set(map(_get_power_base, formula.args))) == 1:
        return bases.pop()
    return formula


def _is_positive_constant(formula: Formula) -> bool:
    return isinstance(formula, Constant) and formula.value > 0


def _strip_positive_factors(formula: Formula) -> Formula:
    """Return f for c·f or f/c with c > 0."""
    if isinstance(formula, Multiply) and _is_positive_constant(formula.args[0]):
        return _strip_positive_factors(formula.args[1])
    if isinstance(formula, Divide) and _is_positive_constant(formula.args[1]):
        return _strip_positive_factors(formula.args[0])
    return formula


def _get_only_variable_input(formula: Formula) -> Formula | None:
    """Return the one input that is not a positive constant, if there is just one."""
    others = [arg for arg in formula.args if not _is_positive_constant(arg)]
    return others[0] if len(others) == 1 else None


def match_saturation(formula: Formula) -> Formula | None:
    """Return f for f/(c + f) or f/max(c, f) with f ≥ 0 and c > 0, each f times any positive factor."""
    if not isinstance(formula, Divide) or not isinstance(formula.args[1], Add | Maximum):
        return None
    numerator, denominator = _strip_positive_factors(formula.args[0]), formula.args[1]
    others = [arg for arg in denominator.args if not _is_positive_constant(arg)]
    has_same_argument = (
        0 < len(others) < len(denominator.args)
        and _strip_positive_factors(join_terms(type(denominator), others)) is numerator
    )
    return numerator if has_same_argument and is_non_negative(numerator) else None


def _match_concave_function(formula: Formula) -> Formula | None:
    """Return f for g(f) where g increases from 0 and g(t)/t does not increase, which keeps f's degree."""
    if (inner := _strip_positive_factors(formula)) is not formula:
        return inner
    return _get_only_variable_input(formula) if isinstance(formula, Minimum) else match_saturation(formula)


@cache_on_node
def bound_triangle_excess(formula: Formula) -> Number:
    """Return an upper bound on f(x, z) − f(x, y) − f(y, z). If it is at most 0, the triangle inequality holds."""
    low, high = compute_bounds(formula)
    range_bound = add_exactly(high, multiply_exactly(-2, low))
    if isinstance(formula, Constant):
        return range_bound
    if compute_degree(formula) <= 1 and not low:
        return min(0.0, range_bound)
    return min(0.0 if compute_degree(formula) <= 1 else math.inf, range_bound, _bound_excess_from_inputs(formula))


def _bound_excess_from_inputs(formula: Formula) -> Number:
    args = formula.args
    if isinstance(formula, Add):
        total: Number = 0.0
        for arg in args:
            total = add_exactly(total, bound_triangle_excess(arg))
        return total
    if isinstance(formula, Subtract):
        low, high = compute_bounds(args[1])
        return add_exactly(bound_triangle_excess(args[0]), add_exactly(multiply_exactly(2, high), -low))
    if isinstance(formula, Maximum):
        return max(map(bound_triangle_excess, args))
    if isinstance(formula, Multiply) and _is_positive_constant(args[0]):
        return multiply_exactly(args[0].value, bound_triangle_excess(args[1]))
    inner = _match_concave_function(formula)
    return 0.0 if inner is not None and bound_triangle_excess(inner) <= 0 else math.inf


@cache_on_node
def find_separating_terminals(formula: Formula) -> frozenset[int]:
    """Return the terminals of which a nonzero value makes the formula positive, or `ALWAYS_POSITIVE`."""
    if compute_bounds(formula).low > 0:
        return ALWAYS_POSITIVE
    if isinstance(formula, Difference) or is_positive_weighted_sum(formula):
        return formula.columns
    args = formula.args
    if isinstance(formula, Maximum) or (isinstance(formula, Add) and all(map(is_non_negative, args))):
        terminal_sets = [find_separating_terminals(arg) for arg in args]
        return ALWAYS_POSITIVE if ALWAYS_POSITIVE in terminal_sets else frozenset().union(*terminal_sets)
    if isinstance(formula, Absolute | Root | Square):
        return find_separating_terminals(args[0])
    if isinstance(formula, Divide) and is_non_negative(args[1]):
        return find_separating_terminals(args[0])
    if isinstance(formula, Minimum | Multiply | IfNonneg):
        operands = args[1:] if isinstance(formula, IfNonneg) else args
        terminal_sets = [find_separating_terminals(operand) for operand in operands]
        limiting = [terminals for terminals in terminal_sets if terminals != ALWAYS_POSITIVE]
        return frozenset.intersection(*limiting) if limiting else ALWAYS_POSITIVE
    return frozenset()
