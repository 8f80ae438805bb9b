"""Build and recognize weighted norms. `weights` maps a terminal's index to its weight."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from symdis.formula.nodes import Constant, Difference, Formula, Operator
from symdis.formula.operators import Add, Maximum, Multiply, Root, Square

type Norm = Callable[[Mapping[int, float]], Formula]
type TerminalLookup[T] = Mapping[int, T] | Sequence[T] | np.ndarray


class WeightedSum(NamedTuple):
    """Σ w_i·d_i, or Σ square(w_i·d_i) if `squared`."""

    columns: tuple[int, ...]
    weights: tuple[float, ...]
    squared: bool


def multiply_by_weight(weight: float, formula: Formula) -> Formula:
    """Return `weight`·`formula`, omitting a weight of 1."""
    return formula if weight == 1 else Multiply(Constant(weight), formula)


def join_terms(operator: type[Operator], terms: list[Formula]) -> Formula:
    """Apply the variadic `operator` to `terms`, or return the only term."""
    return terms[0] if len(terms) == 1 else operator(*terms)


def _build_weighted_terms(weights: Mapping[int, float]) -> list[Formula]:
    return [multiply_by_weight(weights[index], Difference(index)) for index in sorted(weights)]


def build_euclidean_norm(weights: Mapping[int, float]) -> Formula:
    """Return sqrt(Σ square(w_i·d_i))."""
    terms = _build_weighted_terms(weights)
    return terms[0] if len(terms) == 1 else Root(Add(*map(Square, terms)))


def build_manhattan_norm(weights: Mapping[int, float]) -> Formula:
    """Return Σ w_i·d_i."""
    return join_terms(Add, _build_weighted_terms(weights))


def build_chebyshev_norm(weights: Mapping[int, float]) -> Formula:
    """Return max_i w_i·d_i."""
    return join_terms(Maximum, _build_weighted_terms(weights))


NORMS: dict[str, Norm] = {
    "euclidean": build_euclidean_norm,
    "manhattan": build_manhattan_norm,
    "chebyshev": build_chebyshev_norm,
}


def match_weighted_term(formula: Formula) -> tuple[int, float] | None:
    """Return (i, w) if `formula` is w·d_i or d_i, else None."""
    if isinstance(formula, Difference):
        return formula.index, 1.0
    if isinstance(formula, Multiply):
        weight, difference = formula.args
        if isinstance(weight, Constant) and isinstance(difference, Difference):
            return difference.index, weight.value
    return None


def _match_weighted_terms(formulas: Sequence[Formula]) -> list[tuple[int, float]] | None:
    terms = [term for term in map(match_weighted_term, formulas) if term is not None]
    return terms if len(terms) == len(formulas) else None


def match_weighted_sum(formula: Formula) -> WeightedSum | None:
    """Return the terms of `formula` if it is Σ w_i·d_i or Σ square(w_i·d_i), else None."""
    if not isinstance(formula, Add):
        return None
    is_squared = all(isinstance(operand, Square) for operand in formula.args)
    terms = _match_weighted_terms([square.args[0] for square in formula.args] if is_squared else formula.args)
    if terms is None:
        return None
    columns, weights = zip(*terms, strict=True)
    return WeightedSum(columns, weights, is_squared)


def match_norm(formula: Formula) -> tuple[Norm, dict[int, float]] | None:
    """Return the builder and the weights of `formula` if it is a norm with positive weights, else None.

    A single weighted term counts as Euclidean.
    """
    has_root = isinstance(formula, Root)
    weighted_sum = match_weighted_sum(formula.args[0] if has_root else formula)
    terms: list[tuple[int, float]] | None
    if weighted_sum is not None and weighted_sum.squared == has_root:
        norm = build_euclidean_norm if has_root else build_manhattan_norm
        terms = list(zip(weighted_sum.columns, weighted_sum.weights, strict=True))
    else:
        operands = formula.args if isinstance(formula, Maximum) else [formula]
        norm = build_chebyshev_norm if len(operands) > 1 else build_euclidean_norm
        terms = _match_weighted_terms(operands)
    if terms is None or min(weight for _, weight in terms) <= 0:
        return None
    return norm, dict(terms)


def reweight_terminals(
    formula: Formula, factors: TerminalLookup[float], new_indices: TerminalLookup[int] | None = None
) -> Formula:
    """Multiply each terminal i by `factors[i]` and, if `new_indices` is passed, renumber it to `new_indices[i]`."""
    if term := match_weighted_term(formula):
        index, weight = term
        new_index = index if new_indices is None else new_indices[index]
        return multiply_by_weight(weight * factors[index], Difference(new_index))
    if not formula.args:
        return formula
    return type(formula)(*(reweight_terminals(operand, factors, new_indices) for operand in formula.args))
