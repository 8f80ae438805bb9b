"""How a formula uses each input column: read from its structure, and measured on data."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, reduce
from operator import or_
from typing import Any

import numpy as np
lazy import networkx as nx
lazy import pandas as pd

from symdis.algebra.bounds import compute_bounds, is_non_negative, is_positive_weighted_sum
from symdis.algebra.rules import match_saturation
from symdis.algebra.simplification import evaluate_at_differences, simplify_formula
from symdis.formula.evaluation import Program, to_column_major
from symdis.formula.features import Axis, Feature, Group, Relative, Value, collect_dependencies, evaluate_features
from symdis.formula.nodes import Difference, Formula, cache_on_node, restrict_to_columns
from symdis.formula.operators import Absolute, Add, Divide, IfNonneg, Multiply, Root, Square, Subtract
from symdis.utils.messages import format_column_labels

MAX_EDGES = 1_000_000
INFLUENCE_CELLS = 4_000_000  # nodes × pairs of rows
MIN_INFLUENCE_PAIRS, MAX_INFLUENCE_PAIRS = 200, 20_000
SPREAD_SAMPLE_SIZE = 1000

# Whether a function may increase, and whether it may decrease.
_INCREASING, _DECREASING, _NON_MONOTONIC = (True, False), (False, True), (True, True)


def compute_feature_usage(dissimilarity: Any, values: Any) -> pd.DataFrame:
    """Return a row for each input column. `values`, encoded rows or None, add the column "influence"."""
    formula = simplify_formula(dissimilarity.formula)
    counts = Counter(node.index for node in formula.walk() if isinstance(node, Difference))
    increasing, decreasing = _find_monotonicity(formula)
    occurrences = np.zeros(dissimilarity.n_features, dtype=int)
    rises, falls = np.zeros((2, dissimilarity.n_features), dtype=bool)
    for columns, terminals in _group_terminals_by_columns(formula, dissimilarity.terminals).items():
        occurrences[list(columns)] += sum(counts[index] for index in terminals)
        rises[list(columns)] |= not increasing.isdisjoint(terminals)
        falls[list(columns)] |= not decreasing.isdisjoint(terminals)
    interaction_masks = _compute_interaction_masks(formula, dissimilarity.terminals)
    columns_by_name = {
        "used": occurrences > 0,
        "occurrences": occurrences,
        "trend": np.select([rises & falls, rises, falls], ["mixed", "rises", "falls"], "none"),
        "interactions": [interaction_masks.get(index, 0).bit_count() for index in range(dissimilarity.n_features)],
    }
    if values is not None:
        columns_by_name["influence"] = _compute_influence(dissimilarity, formula, values)
    return pd.DataFrame(columns_by_name, index=pd.Index(_get_column_names(dissimilarity), name="column"))


def build_interaction_graph(dissimilarity: Any) -> nx.Graph:
    """Return a graph of the columns that `dissimilarity` uses, with an edge between each two that interact."""
    interaction_masks = _compute_interaction_masks(simplify_formula(dissimilarity.formula), dissimilarity.terminals)
    if (n_edges := sum(map(int.bit_count, interaction_masks.values())) // 2) > MAX_EDGES:
        raise ValueError(
            f"{n_edges:,} pairs of columns interact, and a graph is limited to {MAX_EDGES:,}. "
            "feature_usage() counts them for each column."
        )
    names = _get_column_names(dissimilarity)
    names = names if len(set(names)) == len(names) else format_column_labels(names)
    nodes = [names[index] for index in interaction_masks]
    graph = nx.Graph()
    graph.add_nodes_from((names[index], {"position": index}) for index in interaction_masks)
    for node, bits in zip(nodes, interaction_masks.values(), strict=True):
        graph.add_edges_from((node, nodes[index]) for index, bit in enumerate(f"{bits:b}"[::-1]) if bit == "1")
    return graph


def _get_column_names(dissimilarity: Any) -> list[str]:
    return list(dissimilarity.feature_names or (f"d{index}" for index in range(dissimilarity.n_features)))


def _group_terminals_by_columns(formula: Formula, features: Mapping[int, Feature]) -> dict[frozenset[int], list[int]]:
    """Group the terminals by the columns that they read. Thousands may read the same thousands."""
    terminals_by_columns = defaultdict(list)
    for index in formula.columns:
        terminals_by_columns[features[index].columns].append(index)
    return terminals_by_columns


def _compute_influence(dissimilarity: Any, formula: Formula, values: Any) -> np.ndarray:
    """Return each column's permutation importance: the change in rank when a terminal is shuffled among the pairs.

    Ranks make the result independent of the formula's scale, and keep a few huge quotients from deciding them.
    """
    rng, n_rows = np.random.default_rng(0), values.shape[0]
    if n_rows < 2:
        raise ValueError(f"X needs at least 2 rows; got {n_rows}.")
    n_pairs = max(MIN_INFLUENCE_PAIRS, min(MAX_INFLUENCE_PAIRS, INFLUENCE_CELLS // dissimilarity.formula.size))
    first = rng.integers(n_rows, size=n_pairs)
    second = (first + rng.integers(1, n_rows, size=n_pairs)) % n_rows
    rows, pairs = np.unique([*first, *second], return_inverse=True)
    table = to_column_major(dissimilarity.coordinates(values[rows]))
    differences = np.ascontiguousarray(table[:, pairs[:n_pairs]] - table[:, pairs[n_pairs:]])
    program = Program([restrict_to_columns(formula, list(dissimilarity.terminals))], dissimilarity.rules)

    def evaluate_pairs() -> np.ndarray:
        return np.nan_to_num(evaluate_at_differences(program, differences))

    distinct_values, counts = np.unique(evaluate_pairs(), return_counts=True)
    ranks = np.cumsum(counts) - counts / 2
    before, rank_changes = np.interp(evaluate_pairs(), distinct_values, ranks), {}
    for feature, row in zip(dissimilarity.terminals.values(), differences, strict=True):
        row[:] = np.roll(row, 1)
        rank_changes[feature] = float(np.nanmean(np.abs(np.interp(evaluate_pairs(), distinct_values, ranks) - before)))
        row[:] = np.roll(row, -1)
    attributions = _attribute_to_columns(rank_changes, values[rng.permutation(rows)[:SPREAD_SAMPLE_SIZE]])
    return attributions / (attributions.sum() or 1)


def _attribute_to_columns(rank_changes: Mapping[Feature, float], values: Any) -> np.ndarray:
    """Propagate `rank_changes` to each feature's inputs; those of an axis in proportion to weight times spread."""

    @cache
    def compute_spreads(group: Group) -> np.ndarray:
        return np.ma.masked_invalid(evaluate_features(group.features, values)).std(axis=0).filled(0)

    change_by_node: defaultdict[Any, float] = defaultdict(float, rank_changes)
    attributions = np.zeros(values.shape[1])
    for node in reversed(collect_dependencies(rank_changes)):
        rank_change = change_by_node[node]
        if isinstance(node, Value):
            attributions[node.column] += rank_change
        elif isinstance(node, Axis):
            contributions = np.abs(node.weights) * compute_spreads(node.group)
            for feature, fraction in zip(node.group.features, contributions / (contributions.sum() or 1), strict=True):
                change_by_node[feature] += fraction * rank_change
        elif isinstance(node, Feature):
            change_by_node[node.group.features[node.index] if isinstance(node, Relative) else node.source] += (
                rank_change
            )
    return attributions


@cache_on_node
def _find_monotonicity(formula: Formula) -> tuple[frozenset[int], frozenset[int]]:
    """Return the terminals in which the formula may increase, and those in which it may decrease."""
    if not formula.args or is_positive_weighted_sum(formula):
        return formula.columns, frozenset()
    if (inner := match_saturation(formula)) is not None:
        return _find_monotonicity(inner)
    increasing: set[int] = set()
    decreasing: set[int] = set()
    for index, arg in enumerate(formula.args):
        (may_increase, may_decrease), (rising, falling) = (
            _get_input_monotonicity(formula, index),
            _find_monotonicity(arg),
        )
        increasing.update(rising if may_increase else (), falling if may_decrease else ())
        decreasing.update(falling if may_increase else (), rising if may_decrease else ())
    return frozenset(increasing), frozenset(decreasing)


def _get_monotonicity_from_sign(formula: Formula) -> tuple[bool, bool]:
    if is_non_negative(formula):
        return _INCREASING
    return _DECREASING if compute_bounds(formula).high <= 0 else _NON_MONOTONIC


def _get_input_monotonicity(formula: Formula, input_index: int) -> tuple[bool, bool]:
    """Return whether the formula may increase, and whether it may decrease, in its input `input_index`."""
    args = formula.args
    if isinstance(formula, Subtract):
        return _DECREASING if input_index else _INCREASING
    if isinstance(formula, Multiply):
        return _get_monotonicity_from_sign(args[1 - input_index])
    if isinstance(formula, Divide) and input_index == 0:
        return _get_monotonicity_from_sign(args[1])
    if isinstance(formula, Divide):
        return _NON_MONOTONIC if compute_bounds(args[1]).contains(0) else _get_monotonicity_from_sign(args[0])[::-1]
    if isinstance(formula, Absolute | Root | Square):
        return _get_monotonicity_from_sign(args[0])
    if isinstance(formula, IfNonneg) and input_index == 0:
        then, otherwise = compute_bounds(args[1]), compute_bounds(args[2])
        if then.low >= otherwise.high:
            return _INCREASING
        return _DECREASING if then.high <= otherwise.low else _NON_MONOTONIC
    return _INCREASING


def _compute_interaction_masks(formula: Formula, features: Mapping[int, Feature]) -> dict[int, int]:
    """Return for each used column, in ascending order, a bit mask in that order of the columns it interacts with.

    Two columns interact where they meet other than by being added: in one feature, in different inputs of a product,
    quotient, maximum, minimum or condition, or under one abs or square. The terms of a Euclidean norm are added.
    """
    terminals_by_columns = _group_terminals_by_columns(formula, features)
    bits = {column: 1 << index for index, column in enumerate(sorted(frozenset().union(*terminals_by_columns)))}
    masks = {columns: sum(map(bits.__getitem__, columns)) for columns in terminals_by_columns}
    terminal_masks = {
        index: masks[columns] for columns, terminals in terminals_by_columns.items() for index in terminals
    }

    def combine_masks(mask_by_terminal: Mapping[int, int], terminals: Iterable[int]) -> int:
        return reduce(or_, map(mask_by_terminal.__getitem__, terminals), 0)

    interacting_masks = dict(terminal_masks)
    for groups in _iterate_interacting_groups(formula):
        seen = repeated = 0
        for group in groups:
            group_mask = combine_masks(terminal_masks, group)
            repeated |= seen & group_mask
            seen |= group_mask
        for group in groups:
            others = (seen & ~combine_masks(terminal_masks, group)) | repeated
            for index in group:
                interacting_masks[index] |= others
    column_masks = dict.fromkeys(bits, 0)
    for columns, terminals in terminals_by_columns.items():
        others = combine_masks(interacting_masks, terminals)
        for column in columns:
            column_masks[column] |= others & ~bits[column]
    return column_masks


def _iterate_interacting_groups(formula: Formula) -> Iterator[list[frozenset[int]]]:
    """Yield lists of groups of terminals, each of which interacts with the other groups in its list."""
    if len(formula.columns) < 2 or is_positive_weighted_sum(formula):
        return
    if (inner := match_saturation(formula)) is not None:
        yield from _iterate_interacting_groups(inner)
        return
    args = formula.args
    if isinstance(formula, Absolute | Square) and not _has_no_cross_terms_when_squared(args[0]):
        yield [formula.columns, formula.columns]
    elif isinstance(formula, IfNonneg):  # the two branches never count together
        yield [args[0].columns, formula.columns]
    elif isinstance(formula, Root) and not is_non_negative(args[0]):
        yield [formula.columns, formula.columns]
    elif not isinstance(formula, Add | Subtract):
        yield [arg.columns for arg in args]
    for arg in args:
        yield from _iterate_interacting_groups(arg)


def _has_no_cross_terms_when_squared(formula: Formula) -> bool:
    """Return whether squaring the formula mixes nothing that it does not mix itself."""
    if isinstance(formula, Multiply) and not formula.args[0].columns:
        return _has_no_cross_terms_when_squared(formula.args[1])
    return not isinstance(formula, Add | Subtract)
