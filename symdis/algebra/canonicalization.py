"""Cheap rewrites that keep every value to the last bit, short of overflow, so ties stay ties.

The result is never deeper or bigger, and a weighted norm keeps its shape.
"""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from symdis.algebra.bounds import (
    MAX_COMPARED_INPUTS,
    compute_bounds,
    is_at_least,
    is_non_negative,
    is_positive_weighted_sum,
)
from symdis.formula.nodes import Constant, Formula, Operator, cache_on_node
from symdis.formula.norms import join_terms, multiply_by_weight
from symdis.formula.operators import (
    Absolute,
    Add,
    Divide,
    IfNonneg,
    Maximum,
    Minimum,
    Multiply,
    Root,
    Square,
    Subtract,
)

ZERO, ONE, MINUS_ONE = Constant(0), Constant(1), Constant(-1)


@cache_on_node
def canonicalize_formula(formula: Formula) -> Formula:
    """Return an equal formula with constants folded, and without identity operations or dead branches."""
    if not formula.args or (len(formula.args) > MAX_COMPARED_INPUTS and is_positive_weighted_sum(formula)):
        return formula
    args = tuple(canonicalize_formula(arg) for arg in formula.args)
    if args != formula.args:
        return canonicalize_formula(type(formula)(*args))
    if all(isinstance(arg, Constant) for arg in args):
        return _fold_constants(formula)
    low, high = compute_bounds(formula)
    if low == high:
        return Constant(float(low))
    rewritten = _REWRITES[type(formula)](*args)
    return formula if rewritten is None or rewritten is formula else canonicalize_formula(rewritten)


def _fold_constants(formula: Formula) -> Formula:
    values = [arg.value for arg in formula.args]
    with np.errstate(all="ignore"):
        value = reduce(formula.numpy, values) if formula.variadic else formula.numpy(*values)
    return Constant(value) if math.isfinite(value) else formula


def _match_negation(formula: Formula) -> Formula | None:
    """Return x if the formula is −x."""
    if isinstance(formula, Constant):
        return Constant(-formula.value) if formula.value < 0 else None
    return formula.args[1] if isinstance(formula, Multiply) and formula.args[0] is MINUS_ONE else None


def _rewrite_sum(*args: Formula) -> Formula:
    first, *rest = [arg for arg in args if arg is not ZERO]
    if len(rest) == 1 and rest[0] is first:
        return Multiply(Constant(2), first)
    if len(rest) == 1 and (subtrahend := _match_negation(rest[0])) is not None:
        return Subtract(first, subtrahend)
    # Only the first input may be flattened: any other would change the order of rounding.
    return join_terms(Add, [*first.args, *rest] if isinstance(first, Add) else [first, *rest])


def _rewrite_difference(a: Formula, b: Formula) -> Formula | None:
    if b is ZERO:
        return a
    if a is ZERO:
        return Multiply(MINUS_ONE, b)
    if isinstance(b, Multiply) and isinstance(b.args[0], Constant) and b.args[0].value < 0:
        return Add(a, multiply_by_weight(-b.args[0].value, b.args[1]))
    addend = _match_negation(b)
    return None if addend is None else Add(a, addend)


def _rewrite_product(a: Formula, b: Formula) -> Formula | None:
    if isinstance(b, Constant):
        return Multiply(b, a)
    if a is ONE:
        return b
    if a is MINUS_ONE and isinstance(b, Subtract):
        return Subtract(*reversed(b.args))
    if isinstance(a, Constant) and isinstance(b, Multiply) and MINUS_ONE in (a, b.args[0]):
        weight, rest = b.args
        return Multiply(Constant(a.value * weight.value), rest) if isinstance(weight, Constant) else None
    return Square(a) if a is b else None


def _rewrite_quotient(a: Formula, b: Formula) -> Formula | None:
    if a is b:
        return ONE
    return a if b is ONE else None


def _create_extremum_rewrite(
    operator: type[Operator], dominates: Callable[[Formula, Formula], bool]
) -> Callable[..., Formula]:
    def rewrite(*args: Formula) -> Formula:
        flattened = (node for arg in args for node in (arg.args if isinstance(arg, operator) else [arg]))
        inputs = list(dict.fromkeys(flattened))
        if len(inputs) <= MAX_COMPARED_INPUTS:
            for arg in inputs[::-1]:
                if any(dominates(other, arg) for other in inputs if other is not arg):
                    inputs.remove(arg)
        return join_terms(operator, inputs)

    return rewrite


def _strip_sign(formula: Formula) -> Formula:
    """Return the formula without an outer abs or minus, for an operator that ignores the sign."""
    inner = formula.args[0] if isinstance(formula, Absolute) else _match_negation(formula)
    return formula if inner is None else inner


def _rewrite_condition(condition: Formula, a: Formula, b: Formula) -> Formula | None:
    if a is b or is_non_negative(condition):
        return a
    if compute_bounds(condition).high < 0:
        return b
    if isinstance(a, IfNonneg) and a.args[0] is condition:
        return IfNonneg(condition, a.args[1], b)
    if isinstance(b, IfNonneg) and b.args[0] is condition:
        return IfNonneg(condition, a, b.args[2])
    sides = condition.args if isinstance(condition, Subtract) else (condition, ZERO)
    if sides == (a, b):
        return Maximum(a, b)
    return Minimum(a, b) if sides == (b, a) else None


_REWRITES: dict[type, Callable[..., Formula | None]] = {
    Add: _rewrite_sum,
    Subtract: _rewrite_difference,
    Multiply: _rewrite_product,
    Divide: _rewrite_quotient,
    Maximum: _create_extremum_rewrite(Maximum, is_at_least),
    Minimum: _create_extremum_rewrite(Minimum, lambda a, b: is_at_least(b, a)),
    Absolute: lambda a: a if is_non_negative(a) else Absolute(_strip_sign(a)),
    IfNonneg: _rewrite_condition,
    Root: lambda a: Absolute(*a.args) if isinstance(a, Square) else Root(_strip_sign(a)),
    Square: lambda a: Square(_strip_sign(a)),
}
