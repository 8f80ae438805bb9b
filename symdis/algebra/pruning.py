"""Prune a formula and round its constants, keeping the partition that it gives."""

import math
import time
from collections.abc import Callable, Iterator
from random import Random
from typing import Any

import numpy as np

from symdis.algebra.canonicalization import ONE, ZERO, canonicalize_formula
from symdis.algebra.rules import is_premetric, is_pseudometric
from symdis.algebra.simplification import simplify_formula
from symdis.formula.nodes import (
    Constant,
    Formula,
    NodePath,
    get_subtree,
    iterate_subtrees,
    replace_subtree,
    round_all_constants,
    round_to_digits,
)
from symdis.formula.norms import join_terms, match_weighted_term
from symdis.formula.operators import Square
from symdis.utils.partitions import count_pairs_within_groups

MAX_CACHED_NODES = 1000  # thousands of larger trees would fill the memory
MAX_ENUMERATED_INPUTS = 3  # a node with more is pruned in chunks
MAX_REPLACEMENT_DESCENDANTS = 12
MAX_RETUNED_NODES = 200
MAX_RETUNED_CANDIDATES = 10
N_ITER_NO_CHANGE = 60
RETUNING_SPREADS = (0.05, 0.2, 0.6)  # of the logarithm of the factor on a constant
MULTIPLE_CONSTANTS_PROBABILITY = 0.5
DOUBLE_DIGITS = 17


class PruningState:
    """Holds in `best` the last formula that kept the initial one's partition and proved properties."""

    def __init__(self, formula: Formula, compute_labels: Callable[[Formula], Any], max_time: float) -> None:
        self._deadline = time.monotonic() + max_time
        self.best, self._compute_labels = formula, compute_labels
        self._partition = _encode_labels(compute_labels(formula))
        self._guarantees = [predicate for predicate in (is_premetric, is_pseudometric) if predicate(formula)]
        self._change_by_formula: dict[Formula, float] = {}

    @property
    def remaining_seconds(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def try_accept(self, candidate: Formula) -> bool:
        """Make `candidate` the best if it leaves the partition unchanged."""
        if not self.compute_change(candidate):
            self.best = candidate
        return candidate is self.best

    def compute_change(self, candidate: Formula) -> float:
        """Return how much the partition changes under `candidate`; infinity if it is invalid or time is up."""
        if candidate is self.best:
            return 0
        if candidate.size > MAX_CACHED_NODES:
            return self._compute_uncached_change(candidate)
        if candidate not in self._change_by_formula:
            self._change_by_formula[candidate] = self._compute_uncached_change(candidate)
        return self._change_by_formula[candidate]

    def _compute_uncached_change(self, candidate: Formula) -> float:
        if (
            not self.remaining_seconds
            or not candidate.columns
            or not all(predicate(candidate) for predicate in self._guarantees)
        ):
            return math.inf
        try:
            labels = self._compute_labels(candidate)
        except ValueError:  # a clusterer may refuse a pruned formula, for negative values say
            return math.inf
        old, new = self._partition, _encode_labels(labels)
        regrouped_pairs = (
            count_pairs_within_groups(old)
            + count_pairs_within_groups(new)
            - 2 * count_pairs_within_groups(old * (len(new) + 1) + new)
        )
        return 2 * regrouped_pairs + int(np.count_nonzero((old == 0) != (new == 0)))


def _encode_labels(labels: Any) -> np.ndarray:
    """Number the clusters from 1, with 0 for noise."""
    labels = np.asarray(labels)
    if labels.ndim != 1:
        raise ValueError(f"The labeller must return one label a row; got shape {labels.shape}.")
    return np.where(labels == -1, 0, 1 + np.unique(labels, return_inverse=True)[1])


def prune_formula(state: PruningState, retune: bool) -> Formula:
    """Prune greedily from the root down, where it saves most, until no node can be removed."""
    size = None
    while size != state.best.size and state.remaining_seconds:
        size = state.best.size
        state.try_accept(simplify_formula(state.best, state.remaining_seconds))
        pending: list[NodePath] = [()]
        while pending and state.remaining_seconds:
            path = pending.pop(0)
            while _prune_node(state, path):
                pass
            if (node := get_subtree(state.best, path)) is not None:
                pending.extend((*path, index) for index, arg in enumerate(node.args) if arg.args)
        if retune and state.best.size == size <= MAX_RETUNED_NODES:
            _prune_with_retuning(state)
    return state.best


def _prune_node(state: PruningState, path: NodePath) -> bool:
    node = get_subtree(state.best, path)
    if node is None or not node.args:
        return False
    if len(node.args) > MAX_ENUMERATED_INPUTS:
        return _drop_inputs(state, path, node)
    return any(map(state.try_accept, _generate_pruned_formulas(state.best, path, node)))


def _generate_pruned_formulas(formula: Formula, path: NodePath, node: Formula) -> Iterator[Formula]:
    """Yield shorter formulas in which a constant, a descendant or all inputs but one replace `node`."""
    parts = list(node.args)
    for part in parts:
        if len(parts) < MAX_REPLACEMENT_DESCENDANTS:
            parts.extend(part.args[:MAX_ENUMERATED_INPUTS])
    if len(node.args) > 2 and node.variadic:
        parts += (type(node)(*node.args[:index], *node.args[index + 1 :]) for index in range(len(node.args)))
    for part in sorted(dict.fromkeys([ZERO, ONE, *parts]), key=lambda part: part.size):
        if (shorter := canonicalize_formula(replace_subtree(formula, path, part))).size < formula.size:
            yield shorter


def _drop_inputs(state: PruningState, path: NodePath, node: Formula) -> bool:
    """Drop the inputs of a long sum by halves, then quarters and so on, the lightest weights first."""
    formula, kept = state.best, dict(enumerate(node.args))
    chunk_size = len(kept)
    while chunk_size := chunk_size // 2:
        order = sorted(kept, key=lambda index: _get_absolute_weight(kept[index]))
        for start in range(0, len(order), chunk_size):
            if not state.remaining_seconds:
                return False
            dropped = set(order[start : start + chunk_size])
            rest = {index: arg for index, arg in kept.items() if index not in dropped}
            if not rest:
                continue
            replacement = join_terms(type(node), list(rest.values()))
            if state.try_accept(canonicalize_formula(replace_subtree(formula, path, replacement))):
                kept = rest
    return len(kept) <= MAX_ENUMERATED_INPUTS


def _get_absolute_weight(term: Formula) -> float:
    weighted = match_weighted_term(term.args[0] if isinstance(term, Square) else term)
    return abs(weighted[1]) if weighted else math.inf


def _prune_with_retuning(state: PruningState) -> None:
    """Try the removals that change the partition least for each node saved, and retune the constants to undo that."""
    formula, rng = state.best, Random(0)
    pruned_formulas = [
        pruned
        for path, node in iterate_subtrees(formula)
        if node.args
        for pruned in _generate_pruned_formulas(formula, path, node)
    ]
    candidates = sorted(
        dict.fromkeys([*_generate_rescaled_formulas(formula), *pruned_formulas]),
        key=lambda pruned: state.compute_change(pruned) / (formula.size - pruned.size),
    )
    for candidate in candidates[:MAX_RETUNED_CANDIDATES]:
        if state.try_accept(_retune_constants(state, candidate, rng)):
            return


def _generate_rescaled_formulas(formula: Formula) -> Iterator[Formula]:
    """Yield shorter formulas in which all weights are divided by one of them: most clusterers ignore the scale."""
    weights = [
        (path, term[1]) for path, node in iterate_subtrees(formula) if node.args and (term := match_weighted_term(node))
    ]
    for unit in dict.fromkeys(weight for _, weight in weights):
        rescaled = formula
        for path, weight in weights:
            rescaled = replace_subtree(rescaled, (*path, 0), _create_finite_constant(weight / abs(unit or 1)))
        if canonicalize_formula(rescaled).size < formula.size:
            yield canonicalize_formula(rescaled)


def _retune_constants(state: PruningState, formula: Formula, rng: Random) -> Formula:
    """Hill-climb towards the initial partition by scaling a few constants at a time."""
    paths = [path for path, _ in _list_constants(formula)]
    compute_change, remaining_iterations = state.compute_change(formula), N_ITER_NO_CHANGE
    while paths and remaining_iterations and 0 < compute_change < math.inf:
        candidate, spread = formula, rng.choice(RETUNING_SPREADS)
        selected_paths = rng.sample(
            paths, rng.randint(1, len(paths)) if rng.random() < MULTIPLE_CONSTANTS_PROBABILITY else 1
        )
        for path, value in _list_constants(formula):
            if path in selected_paths:
                candidate = replace_subtree(
                    candidate, path, _create_finite_constant(value * rng.lognormvariate(0, spread))
                )
        new_change = state.compute_change(candidate)
        remaining_iterations = N_ITER_NO_CHANGE if new_change < compute_change else remaining_iterations - 1
        if new_change <= compute_change:
            formula, compute_change = candidate, new_change
    return formula


def round_constants(state: PruningState) -> Formula:
    """Round all constants to the fewest common digits that keep the partition, and then each one further."""
    start = state.best
    common_digits = 1
    while common_digits < DOUBLE_DIGITS and not state.try_accept(round_all_constants(start, common_digits)):
        common_digits += 1
    for path, value in _list_constants(start):
        for digits in range(1, common_digits):
            if not state.remaining_seconds:
                break
            if state.try_accept(replace_subtree(state.best, path, Constant(round_to_digits(value, digits)))):
                break
    return canonicalize_formula(state.best)


def _list_constants(formula: Formula) -> list[tuple[NodePath, float]]:
    return [(path, node.value) for path, node in iterate_subtrees(formula) if isinstance(node, Constant)]


def _create_finite_constant(value: float) -> Formula:
    return Constant(value) if math.isfinite(value) else ONE
