"""Simplify a formula, keeping every value.

Regrouping changes the last bits of a value. That is harmless except in a condition or in a denominator that
can be 0, where the last bit picks the branch; there only the exact rewrites of `canonicalize_formula` apply.
"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache, reduce

import numpy as np

from symdis.algebra.bounds import (
    MAX_COMPARED_INPUTS,
    compute_bounds,
    is_discontinuous_in,
    is_non_negative,
    is_positive_weighted_sum,
)
from symdis.algebra.canonicalization import canonicalize_formula
from symdis.formula.evaluation import DifferenceRules, Program
from symdis.formula.nodes import (
    Constant,
    Formula,
    cache_on_node,
    restrict_to_columns,
)
from symdis.formula.norms import join_terms, multiply_by_weight
from symdis.formula.operators import Absolute, Add, Divide, IfNonneg, Maximum, Minimum, Multiply, Root, Square, Subtract
from symdis.formula.parsing import MAX_DEPTH

type Product = tuple[Formula, ...]  # factors in a fixed order; none for the constant term
type Terms = dict[Product, Fraction]

MAX_FACTORED_TERMS = 40  # longer sums are collected, but not searched for common factors
BATCH_CELLS = 40_000  # terminals × pairs of rows, in a numerical check
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 40, 4000
CHECK_SCALES = (1, 0.1, 0.37, 4.3)
CHECK_TOLERANCE = 1e-9


@cache_on_node
def _get_sort_key(formula: Formula) -> tuple[int, str]:
    return formula.size, formula.to_text()


def _split_factors(formula: Formula) -> tuple[Fraction, Product]:
    if isinstance(formula, Constant):
        return Fraction(formula.value), ()
    if isinstance(formula, Multiply):
        (a, left), (b, right) = map(_split_factors, formula.args)
        return a * b, tuple(sorted(left + right, key=_get_sort_key)) if left and right else left + right
    if isinstance(formula, Divide) and isinstance(formula.args[1], Constant) and formula.args[1].value:
        coefficient, product = _split_factors(formula.args[0])
        return coefficient / Fraction(formula.args[1].value), product
    if isinstance(formula, Absolute) and compute_bounds(formula.args[0]).high <= 0:
        coefficient, product = _split_factors(formula.args[0])
        return -coefficient, product
    return Fraction(1), (formula,)


def _collect_terms(formula: Formula) -> Terms:
    """Collect like terms. Only constants are multiplied into sums, so the result cannot explode."""
    coefficient, product = _split_factors(formula)
    if len(product) != 1 or not isinstance(product[0], Add | Subtract):
        return {product: coefficient} if coefficient else {}
    first, *rest = product[0].args
    sign = -1 if isinstance(product[0], Subtract) else 1
    return _combine_terms(
        (coefficient, _collect_terms(first)), *((sign * coefficient, _collect_terms(arg)) for arg in rest)
    )


def _combine_terms(*parts: tuple[Fraction | int, Terms]) -> Terms:
    """Return the weighted sum of `parts`."""
    total: Terms = {}
    for weight, terms in parts:
        for product, coefficient in terms.items():
            total[product] = total.get(product, 0) + weight * coefficient
    return {product: coefficient for product, coefficient in total.items() if coefficient}


def _select_shortest(*formulas: Formula) -> Formula:
    return min(formulas, key=lambda formula: formula.size)


def _build_factored_sum(terms: Terms) -> Formula:
    """Build a formula for `terms`, with a common factor or coefficient extracted where that is shorter."""
    unfactored = _build_sum(terms)
    if not 1 < len(terms) <= MAX_FACTORED_TERMS:
        return unfactored
    occurrences: Counter[Formula | Fraction] = Counter()
    for product, coefficient in terms.items():
        occurrences.update(list(dict.fromkeys(product)))
        if product and abs(coefficient) != 1:
            occurrences[abs(coefficient)] += 1
    savings = {
        factor: (term_count - 1) * (1 + (factor.size if isinstance(factor, Formula) else 1))
        for factor, term_count in occurrences.items()
    }
    if not any(savings.values()):
        return unfactored
    return _select_shortest(unfactored, _build_factored_sum(_factor_out(terms, max(savings, key=savings.__getitem__))))


def _factor_out(terms: Terms, common: Formula | Fraction) -> Terms:
    inside, outside = {}, {}
    for product, coefficient in terms.items():
        if isinstance(common, Fraction) and product and abs(coefficient) == common:
            inside[product] = coefficient / common
        elif isinstance(common, Formula) and common in product:
            index = product.index(common)
            inside[product[:index] + product[index + 1 :]] = coefficient
        else:
            outside[product] = coefficient
    sign = -1 if all(coefficient < 0 for coefficient in inside.values()) else 1
    bracket = _build_factored_sum(_combine_terms((sign, inside)))
    # A product of one factor, so that the bracket is not taken apart again.
    if isinstance(common, Fraction):
        return _combine_terms((sign * common, {(bracket,): Fraction(1)}), (1, outside))
    return _combine_terms((sign, {(Multiply(common, bracket),): Fraction(1)}), (1, outside))


def _build_sum(terms: Terms) -> Formula:
    if not terms:
        return Constant(0)
    added = {product: coefficient for product, coefficient in terms.items() if coefficient > 0}
    if not added:  # the sign is free on a term that has a coefficient anyway
        lead = min(terms, key=lambda product: bool(product) and terms[product] == -1)
        added = {lead: terms[lead]}
    total = join_terms(Add, [_build_term(*term) for term in added.items()])
    subtracted = [_build_term(product, -coefficient) for product, coefficient in terms.items() if product not in added]
    return Subtract(total, join_terms(Add, subtracted)) if subtracted else total


def _build_term(product: Product, coefficient: Fraction) -> Formula:
    if not product:
        return Constant(float(coefficient))
    return multiply_by_weight(float(coefficient), reduce(Multiply, product))


def simplify_formula(formula: Formula, max_time: float = 10.0) -> Formula:
    """Return the shortest equal formula found. After `max_time` seconds, the remaining nodes are only canonicalized."""
    deadline = time.monotonic() + max_time

    @cache
    def simplify_node(node: Formula) -> Formula:
        if not node.args or time.monotonic() >= deadline:
            return node
        if is_positive_weighted_sum(node) and len(node.args) == len(node.columns) > MAX_FACTORED_TERMS:
            return node
        args = (arg if is_discontinuous_in(node, index) else simplify_node(arg) for index, arg in enumerate(node.args))
        best = node = canonicalize_formula(type(node)(*args))
        with suppress(OverflowError):  # a collected coefficient that is too large for a double
            best = _select_shortest(node, *map(canonicalize_formula, _generate_equal_formulas(node)))
        return node if best is node else simplify_node(best)

    start = canonicalize_formula(formula)
    result = simplify_node(start)
    return result if result is start or (result.depth <= MAX_DEPTH and _are_numerically_equal(start, result)) else start


# `sympy.simplify` asks the formula. SymPy's own rules have no time limit, and regroup where the last bit decides.
Formula._eval_simplify = lambda formula, **options: simplify_formula(formula)


def _are_numerically_equal(a: Formula, b: Formula) -> bool:
    """Guard against formulas whose values are mostly rounding error, which regrouping would change."""
    columns, rng = sorted(a.columns), np.random.default_rng(0)
    shape = len(columns), compute_batch_size(len(columns))
    differences = rng.integers(0, 4, shape) * rng.choice(CHECK_SCALES, shape[1])
    rules = DifferenceRules.create_numeric(len(columns))
    programs = (Program([restrict_to_columns(formula, columns)], rules) for formula in (a, b))
    first, second = (evaluate_at_differences(program, differences) for program in programs)
    return np.allclose(first, second, rtol=CHECK_TOLERANCE, atol=CHECK_TOLERANCE, equal_nan=True)


def compute_batch_size(terminal_count: int) -> int:
    """Return how many random pairs or triples of rows a numerical check evaluates at once."""
    return max(MIN_BATCH_SIZE, min(MAX_BATCH_SIZE, BATCH_CELLS // max(1, terminal_count)))


def evaluate_at_differences(program: Program, differences: np.ndarray) -> np.ndarray:
    """Evaluate the one formula of `program` at `differences` of shape (n_terminals, n_pairs)."""
    return program.evaluate_between(np.zeros((len(differences), 1)), np.ascontiguousarray(differences))[0, 0]


def _generate_equal_formulas(node: Formula) -> Iterator[Formula]:
    """Yield formulas that equal `node` in real arithmetic."""
    terms = _collect_terms(node)
    yield _build_factored_sum(terms)
    if 1 < len(terms) <= MAX_FACTORED_TERMS:
        yield from _swap_extrema(terms)
    if isinstance(node, Maximum | Minimum) and len(node.args) <= MAX_COMPARED_INPUTS:
        yield from _drop_dominated_inputs(node)
        yield _hoist_common_terms(node, 0)
        yield _hoist_common_weight(node)
    elif isinstance(node, IfNonneg):
        condition, a, b = node.args
        yield IfNonneg(condition, _resolve_condition(a, condition, 1), _resolve_condition(b, condition, 2))
        yield _hoist_common_terms(node, 1)
        if isinstance(condition, Multiply) and compute_bounds(condition.args[0]).low > 0:
            yield IfNonneg(condition.args[1], a, b)
    elif isinstance(node, Square) and isinstance(node.args[0], Root):
        yield Absolute(*node.args[0].args)
    elif isinstance(node, Divide) and not is_discontinuous_in(node, 1):
        numerator, denominator = node.args
        if isinstance(numerator, Multiply) and denominator in numerator.args:
            yield numerator.args[1] if numerator.args[0] is denominator else numerator.args[0]


def _swap_extrema(terms: Terms) -> Iterator[Formula]:
    """max(a, b) + min(a, b) = a + b."""
    for product, coefficient in terms.items():
        if len(product) == 1 and isinstance(product[0], Maximum | Minimum) and len(product[0].args) == 2:
            other = (Minimum if isinstance(product[0], Maximum) else Maximum)(*product[0].args)
            inputs = ((coefficient, _collect_terms(arg)) for arg in other.args)
            yield _build_factored_sum(
                _combine_terms((1, terms), *inputs, (-1, {product: coefficient, (other,): coefficient}))
            )


def _drop_dominated_inputs(node: Formula) -> Iterator[Formula]:
    sign = 1 if isinstance(node, Maximum) else -1
    terms = {arg: _collect_terms(arg) for arg in node.args}
    for arg in node.args:
        others = [other for other in node.args if other is not arg]
        margins = (_combine_terms((sign, terms[other]), (-sign, terms[arg])) for other in others)
        if any(is_non_negative(canonicalize_formula(_build_factored_sum(margin))) for margin in margins):
            yield join_terms(type(node), others)
    if len(terms) == 2 and not _combine_terms(*((1, arg_terms) for arg_terms in terms.values())):
        yield Multiply(Constant(sign), Absolute(_select_shortest(*node.args)))


def _hoist_common_terms(node: Formula, first: int) -> Formula:
    """max(a + c, b + c) = max(a, b) + c, and likewise for the inputs of any choice from `first` on."""
    choices = [_collect_terms(arg) for arg in node.args[first:]]
    shared = {key: value for key, value in choices[0].items() if all(c.get(key) == value for c in choices)}
    if not shared:
        return node
    rest = type(node)(*node.args[:first], *(_build_factored_sum(_combine_terms((1, c), (-1, shared))) for c in choices))
    return _build_factored_sum(_combine_terms((1, shared), (1, _collect_terms(rest))))


def _hoist_common_weight(node: Formula) -> Formula:
    """max(c·a, c·b) = c·max(a, b) for c ≥ 0."""
    weights = {arg.args[0] if isinstance(arg, Multiply) else None for arg in node.args}
    weight = weights.pop() if len(weights) == 1 else None
    if weight is None or not is_non_negative(weight):
        return node
    return Multiply(weight, type(node)(*(arg.args[1] for arg in node.args)))


def _resolve_condition(node: Formula, condition: Formula, branch: int) -> Formula:
    """Return `node` with every test of `condition` replaced by its input `branch`."""
    if node.size <= condition.size or not condition.columns <= node.columns:
        return node
    if isinstance(node, IfNonneg) and node.args[0] is condition:
        return _resolve_condition(node.args[branch], condition, branch)
    return type(node)(*(_resolve_condition(arg, condition, branch) for arg in node.args))
