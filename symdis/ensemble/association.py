"""Relate a partition to single columns: those that it splits on, those that it restates, and those that it follows."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.tree import DecisionTreeClassifier

from symdis.data.disclosure import MIN_GROUP_SIZE
from symdis.neighbors.discriminant import compute_fisher_ratios

MAX_RANKED_COLUMNS = 100  # numeric columns are preselected by their Fisher ratio
MAX_LEADING_COLUMNS = 3
MIN_RELATIVE_ASSOCIATION = 1 / 3  # of a leading column, as a fraction of the strongest
MAX_TESTED_COLUMNS = 5  # by association, for being restated
MAX_RESTATED_COLUMNS = 2
MAX_RESTATING_ERROR = 0.1  # as a fraction of the rows outside the largest cluster
MAX_UNRELATED_ASSOCIATION = 0.2
MIN_FOLLOWED_ASSOCIATION = 0.5
MAX_DISCRETE_VALUES = 12  # of a restated category, and of a described column of numbers that may be codes


class ColumnSummary(NamedTuple):
    leading: list[int]  # column indices, by descending association
    restated: list[int]  # one discrete column that determines the partition, or the only one or two related to it


def summarize_columns(points: np.ndarray, categorical: np.ndarray, labels: np.ndarray) -> ColumnSummary:
    """Summarize the columns of `points`, which is complete and has categories as codes, for `labels`."""
    if len(np.unique(labels)) < 2:
        return ColumnSummary([], [])
    associations = compute_associations(points, categorical, labels)
    order = np.argsort(-associations, kind="stable").tolist()
    min_association = MIN_RELATIVE_ASSOCIATION * associations.max()
    leading = [index for index in order[:MAX_LEADING_COLUMNS] if associations[index] > min_association]
    max_values = np.where(categorical, MAX_DISCRETE_VALUES, 2)
    subsets = [[index] for index in order[:MAX_TESTED_COLUMNS] if len(np.unique(points[:, index])) <= max_values[index]]
    # Any well-separated clusters have a threshold in some numeric column, so the other columns must be unrelated.
    related = [index for index in order if associations[index] > MAX_UNRELATED_ASSOCIATION]
    if 0 < len(related) <= min(MAX_RESTATED_COLUMNS, len(order) - 1):
        subsets.append(related)
    restated = (subset for subset in subsets if _determines_labels(points[:, subset], categorical[subset], labels))
    return ColumnSummary(leading, next(restated, []))


def compute_associations(points: np.ndarray, categorical: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the fraction of each column's variance that `labels` explain: that of its ranks, or of its levels."""
    associations = np.zeros(points.shape[1])
    numeric_indices = np.flatnonzero(~categorical)
    if len(numeric_indices) > MAX_RANKED_COLUMNS:
        ratios = compute_fisher_ratios((points - points.mean(axis=0))[:, numeric_indices], labels)
        numeric_indices = numeric_indices[np.argsort(-ratios, kind="stable")[:MAX_RANKED_COLUMNS]]
    associations[numeric_indices] = _explain_ranks(points[:, numeric_indices], labels)
    associations[categorical] = [_explain_levels(codes, labels) for codes in points.T[categorical]]
    return associations


def follows_column(column: pd.Series, labels: np.ndarray) -> bool:
    """Return whether `labels` explain most of `column`, or its levels most of `labels`. Missing values are ignored."""
    is_observed = column.notna().to_numpy()
    column, labels = column[is_observed], labels[is_observed]
    if len(np.unique(labels)) < 2:
        return False
    is_number = column.dtype.kind in "iufMm"
    codes, levels = pd.factorize(column if is_number else column.astype(str), sort=True)
    if is_number and len(levels) > MAX_DISCRETE_VALUES:
        return bool(_explain_ranks(codes[:, None], labels)[0] >= MIN_FOLLOWED_ASSOCIATION)
    if len(levels) * MIN_GROUP_SIZE > len(codes):  # an identifier
        return False
    return max(_explain_levels(codes, labels), _explain_levels(labels, codes)) >= MIN_FOLLOWED_ASSOCIATION


def _explain_ranks(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    ranks = rankdata(values, axis=0) - (len(values) + 1) / 2
    memberships = np.unique(groups)[:, None] == groups
    between = (np.square(memberships @ ranks) / memberships.sum(axis=1, keepdims=True)).sum(axis=0)
    return _correct_for_chance(between, np.square(ranks).sum(axis=0), len(groups), len(memberships))


def _explain_levels(codes: np.ndarray, groups: np.ndarray) -> float:
    """Return Goodman and Kruskal's tau for predicting `codes` from `groups`, corrected for chance."""
    group_indices, level_indices = (np.unique(values, return_inverse=True)[1] for values in (groups, codes))
    counts = np.zeros((group_indices.max() + 1, level_indices.max() + 1))
    np.add.at(counts, (group_indices, level_indices), 1)
    baseline = np.square(counts.sum(axis=0)).sum() / len(codes)
    between = (np.square(counts).sum(axis=1) / counts.sum(axis=1)).sum() - baseline
    return float(_correct_for_chance(between, len(codes) - baseline, len(codes), len(counts)))


def _correct_for_chance(between: np.ndarray, total: np.ndarray, n_rows: int, n_groups: int) -> np.ndarray:
    """Return the adjusted R² from sums of squares; 0 for a constant column."""
    unexplained = np.divide(total - between, total, out=np.ones(np.shape(total)), where=total > 0)
    return np.maximum(1 - unexplained * (n_rows - 1) / max(n_rows - n_groups, 1), 0)


def _determines_labels(points: np.ndarray, categorical: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether a small decision tree on `points` reproduces `labels`."""
    _, sizes = np.unique(labels, return_counts=True)
    inputs = pd.get_dummies(pd.DataFrame(points), columns=np.flatnonzero(categorical).tolist()).to_numpy(float)
    max_leaves = len(sizes) * points.shape[1] ** 2 + int(inputs.shape[1] - points.shape[1])
    tree = DecisionTreeClassifier(max_leaf_nodes=max_leaves, random_state=0).fit(inputs, labels)
    return bool(np.count_nonzero(tree.predict(inputs) != labels) <= MAX_RESTATING_ERROR * (len(labels) - sizes.max()))
