"""Summarize each cluster by a short conjunction of conditions: a decision-tree path, refined to maximize F1."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
lazy from sklearn.tree import DecisionTreeClassifier

from symdis.data.disclosure import round_to_grid
from symdis.data.ordinal import get_level_labels
from symdis.data.reading import Column
from symdis.prediction.descriptors import DescriptorTable
from symdis.utils.compilation import jit
from symdis.utils.messages import format_column_labels, format_number

MAX_CONDITIONS = 4
TREE_DESCRIPTOR_COUNT = 16
TREE_LEAVES_PER_CLUSTER = 2
TREE_EXTRA_LEAVES = 4
MAX_REFINEMENT_PASSES = 3
MIN_F1_GAIN = 0.005  # for another condition, unless it removes half of the remaining error
THRESHOLD_STEP_FRACTION = 0.1  # of the interquartile range of a column's distinct values

_TOLERANCE = 1e-9
_DOUBLE_DIGITS = 17


class Rule(NamedTuple):
    text: str
    precision: float
    recall: float


class _Condition(NamedTuple):
    descriptor_index: int
    is_above: bool  # value > threshold, or else value <= threshold
    threshold: float


def generate_rules(table: DescriptorTable, is_small: np.ndarray) -> Iterator[Rule]:
    """Yield a rule for each cluster. It is empty for a cluster in the mask `is_small`."""
    learner = _RuleLearner(table)
    paths = learner.find_tree_paths()
    for members, path, is_suppressed in zip(table.cluster_weights, paths, is_small, strict=True):
        if is_suppressed or not members.any():
            yield Rule("", np.nan, np.nan)
            continue
        conditions = learner.refine_conditions(path, members)
        is_covered = learner.compute_coverage(conditions)
        true_positives, covered_weight = members @ is_covered, table.sample.weights @ is_covered
        precision = true_positives / covered_weight if covered_weight else 0.0
        yield Rule(_format_conditions(table, conditions), precision, recall=true_positives / members.sum())


class _RuleLearner:
    """Searches conditions on the descriptors of `table`. `members` are one cluster's row weights, (n_rows,)."""

    def __init__(self, table: DescriptorTable) -> None:
        self._table = table
        self._weights = table.sample.weights
        self._threshold_steps = np.array([_compute_threshold_step(values) for values in table.values])
        # A value is at most a threshold on the grid if and only if its binned value is.
        self._binned = round_to_grid(table.values, self._threshold_steps[:, None], np.ceil)
        self._sort_order = np.argsort(self._binned, axis=1)  # missing values come last
        self._sorted_values = np.take_along_axis(self._binned, self._sort_order, axis=1)

    def compute_coverage(self, conditions: list[_Condition]) -> np.ndarray:
        """Return a mask of the rows that satisfy all `conditions`."""
        is_covered = np.ones(len(self._weights), dtype=bool)
        for index, is_above, threshold in conditions:
            is_covered &= self._binned[index] > threshold if is_above else self._binned[index] <= threshold
        return is_covered

    def find_tree_paths(self) -> list[list[_Condition]]:
        """Fit one decision tree, and return for each cluster the last conditions on the path to its best node by F1."""
        cluster_weights, sample = self._table.cluster_weights, self._table.sample
        n_clusters = len(cluster_weights)
        has_enough_rows = sample.row_count >= 2 * (n_clusters + 1)  # scikit-learn warns below two rows per class
        if not self._table.descriptors or not cluster_weights.any() or not has_enough_rows:
            return [[] for _ in range(n_clusters)]
        ranks = self._table.ranks[:TREE_DESCRIPTOR_COUNT]
        max_leaf_nodes = TREE_LEAVES_PER_CLUSTER * n_clusters + TREE_EXTRA_LEAVES
        model = DecisionTreeClassifier(max_leaf_nodes=max_leaf_nodes, random_state=0)
        tree = model.fit(ranks.T, sample.cluster_indices, sample_weight=sample.weights).tree_

        paths: dict[int, list[_Condition]] = {0: []}
        for node in np.flatnonzero(tree.children_left >= 0).tolist():
            index = tree.feature[node]
            threshold = np.nanmax(self._binned[index], where=ranks[index] <= tree.threshold[node], initial=-np.inf)
            paths[tree.children_left[node]] = [*paths[node], _Condition(index, False, threshold)]
            paths[tree.children_right[node]] = [*paths[node], _Condition(index, True, threshold)]
        true_positives = model.decision_path(ranks.T).T @ cluster_weights.T
        half_f1 = true_positives / (tree.weighted_n_node_samples[:, None] + cluster_weights.sum(axis=1))
        return [paths[node][-MAX_CONDITIONS:] for node in half_f1.argmax(axis=0)]

    def refine_conditions(self, conditions: list[_Condition], members: np.ndarray) -> list[_Condition]:
        """Raise F1 by coordinate ascent: a tree chooses each split before the later ones, so choose each again."""
        for _ in range(MAX_REFINEMENT_PASSES):
            initial_f1 = self._compute_f1(conditions, members)
            for condition in conditions[::-1]:
                remaining = [other for other in conditions if other is not condition]
                conditions = self._add_best_condition(remaining, members, self._compute_f1(conditions, members))
            while len(conditions) < MAX_CONDITIONS:
                extended = self._add_best_condition(conditions, members, self._compute_f1(conditions, members))
                if extended == conditions:
                    break
                conditions = extended
            if self._compute_f1(conditions, members) <= initial_f1 + MIN_F1_GAIN / 2:
                break
        return self._merge_conditions(conditions, members)

    def _merge_conditions(self, conditions: list[_Condition], members: np.ndarray) -> list[_Condition]:
        """Replace several conditions on one column by a single condition, where F1 does not fall."""
        descriptors = self._table.descriptors
        for column in dict.fromkeys(descriptors[condition.descriptor_index].column for condition in conditions):
            remaining = [other for other in conditions if descriptors[other.descriptor_index].column != column]
            if len(conditions) - len(remaining) > 1:
                f1 = self._compute_f1(conditions, members)
                merged = self._add_best_condition(remaining, members, f1)
                if self._compute_f1(merged, members) >= f1 - _TOLERANCE:
                    conditions = merged
        return conditions

    def _compute_f1(self, conditions: list[_Condition], members: np.ndarray) -> float:
        is_covered = self.compute_coverage(conditions)
        return 2 * (members @ is_covered) / (self._weights @ is_covered + members.sum())

    def _add_best_condition(
        self, conditions: list[_Condition], members: np.ndarray, reference_f1: float
    ) -> list[_Condition]:
        """Return `conditions`, extended by the best further one if that raises F1 enough."""
        # Dinkelbach's linearization: the ratio F1 exceeds `reference_f1` exactly where the sum of these gains grows.
        gains = members - reference_f1 / 2 * self._weights
        is_covered = self.compute_coverage(conditions)
        buffers = np.empty((2, len(gains)))
        index, is_above, low, high = _find_best_split(
            self._sort_order, self._sorted_values, is_covered, gains, *buffers
        )
        if index < 0:
            return conditions
        threshold = float(round_to_grid(_find_shortest_decimal(low, high), self._threshold_steps[index], np.floor))
        extended = [*conditions, _Condition(index, is_above, threshold)]
        f1 = self._compute_f1(conditions, members)
        required_gain = min(MIN_F1_GAIN, (1 - f1) / 2) + _TOLERANCE
        return extended if self._compute_f1(extended, members) - f1 > required_gain else conditions


def _compute_threshold_step(values: np.ndarray) -> float:
    """Return the power of ten that thresholds are multiples of, so that none approximates one row's value."""
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < 2:
        return 0.0
    ranks = np.arange(len(distinct))
    low, high = np.interp([0.25 * ranks[-1], 0.75 * ranks[-1]], ranks, distinct)  # far faster than `np.quantile`
    return 10.0 ** math.floor(math.log10(max((high - low) * THRESHOLD_STEP_FRACTION, 1e-300)))


@jit
def _find_best_split(
    sort_order: np.ndarray,
    sorted_values: np.ndarray,
    is_covered: np.ndarray,
    gains: np.ndarray,
    values: np.ndarray,
    cumulative_gains: np.ndarray,
) -> tuple[int, bool, float, float]:
    """Find the split of the covered rows that keeps the largest sum of `gains`.

    Return its descriptor index (-1 if there is none), whether it keeps the upper side, and the two adjacent values.
    `values` and `cumulative_gains` are buffers of the shape of `gains`.
    """
    best_split = (-1, False, 0.0, 0.0)
    best_gain = -np.inf
    for descriptor_index in range(len(sort_order)):
        covered_count = 0
        total_gain = 0.0
        for rank in range(len(gains)):  # branch-free, since the coverage is unpredictable
            row_index = sort_order[descriptor_index, rank]
            value = sorted_values[descriptor_index, rank]
            is_included = is_covered[row_index] & (value == value)
            total_gain += gains[row_index] * is_included
            values[covered_count] = value
            cumulative_gains[covered_count] = total_gain
            covered_count += is_included
        for rank in range(covered_count - 1):
            gain_below = cumulative_gains[rank]
            gain_above = total_gain - gain_below
            gain = gain_above if gain_above > gain_below else gain_below
            if gain > best_gain + _TOLERANCE and values[rank] < values[rank + 1]:
                best_split = (descriptor_index, gain_above > gain_below, values[rank], values[rank + 1])
                best_gain = gain
    return best_split


def _find_shortest_decimal(low: float, high: float) -> float:
    """Return a number in [low, high) with few digits: the rounded midpoint, or an equally short integer `low`."""
    for digits in range(1, _DOUBLE_DIGITS + 1):
        midpoint = float(f"{low / 2 + high / 2:.{digits}g}")
        if low <= midpoint < high:
            is_short_integer = float(f"{low:.{digits}g}") == low == round(low)
            return low if is_short_integer and high - low <= 1 else midpoint
    return low


def _find_boundary_level(column: Column, is_above: bool, threshold: float) -> str | None:
    """Return the level nearest to `threshold` that satisfies the condition, for an ordinal column of words."""
    if column.rules.is_numbered:
        return None
    labels = get_level_labels(column)
    texts = zip(labels, format_column_labels(list(labels.values())), strict=True)
    matching_texts = [text for value, text in texts if (value > threshold) == is_above]
    return matching_texts[0 if is_above else -1] if matching_texts else None


def _format_conditions(table: DescriptorTable, conditions: list[_Condition]) -> str:
    if not conditions:
        return "any row"
    clauses = []
    ordered = sorted(conditions, key=lambda condition: (condition.descriptor_index, not condition.is_above))
    for index, is_above, threshold in ordered:
        descriptor = table.descriptors[index]
        if descriptor.is_predicate:
            predicate = descriptor.true_text if is_above else descriptor.false_text
        elif level := _find_boundary_level(table.schema[descriptor.column], is_above, threshold):
            predicate = f'{">=" if is_above else "<="} "{level}"'
        else:
            predicate = f"{'>' if is_above else '<='} {format_number(threshold, _DOUBLE_DIGITS)}"
        clauses.append(f"{table.column_names[descriptor.column]} {predicate}")
    return " and ".join(clauses)
