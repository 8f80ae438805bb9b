"""Weighted cluster means in the table's own columns."""

from typing import Any, NamedTuple

import numpy as np

from symdis.data.disclosure import MIN_GROUP_SIZE, compute_ranges, round_means
from symdis.data.schema import Schema
from symdis.utils.arrays import to_dense

# In expectation, a subsample has at least this many rows of each cluster, and 1/4 of an equal allocation.
MIN_SAMPLED_CLUSTER_SIZE = 20
EQUAL_ALLOCATION_DIVISOR = 4


def find_cluster_indices(labels: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return the index of each label in the ascending `clusters`, or len(clusters) for -1."""
    return np.where(labels < 0, len(clusters), np.searchsorted(clusters, labels))


class WeightedSample(NamedTuple):
    values: Any  # dense or sparse, (n_rows, n_columns)
    cluster_indices: np.ndarray  # from `find_cluster_indices`
    weights: np.ndarray

    @property
    def row_count(self) -> int:
        return len(self.weights)

    def draw_subsample(self, size: int) -> WeightedSample:
        """Return about `size` rows with inverse-probability weights. Small clusters are oversampled."""
        if self.row_count <= size:
            return self
        cluster_sizes = np.maximum(np.bincount(self.cluster_indices), 1)
        min_allocation = size / EQUAL_ALLOCATION_DIVISOR / len(cluster_sizes)
        rates = np.maximum(size / self.row_count, min_allocation / cluster_sizes)
        probabilities = np.clip(rates, MIN_SAMPLED_CLUSTER_SIZE / cluster_sizes, 1)[self.cluster_indices]
        indices = np.flatnonzero(np.random.default_rng(0).random(self.row_count) < probabilities)
        weights = self.weights[indices] / probabilities[indices]
        return WeightedSample(self.values[indices], self.cluster_indices[indices], weights)

    def compute_cluster_weights(self, n_clusters: int) -> np.ndarray:
        """Return each row's weight in each cluster, of shape (n_clusters, n_rows)."""
        return np.where(self.cluster_indices == np.arange(n_clusters)[:, None], self.weights, 0.0)

    def get_columns(self, indices: Any) -> np.ndarray:
        return to_dense(self.values[:, indices])


def compute_weighted_means(cluster_weights: np.ndarray, values: Any, min_count: int = 1) -> np.ndarray:
    """Return each cluster's mean of the observed `values`, of shape (n_clusters, n_columns).

    In a column with missing values, a mean of fewer than `min_count` values is NaN.
    """
    with np.errstate(all="ignore"):
        means = np.asarray(cluster_weights @ values) / cluster_weights.sum(axis=1, keepdims=True)
        incomplete_columns = np.flatnonzero(np.isnan(means).all(axis=0))
        if len(incomplete_columns):
            block = to_dense(values[:, incomplete_columns])
            is_observed = (~np.isnan(block)).astype(float)
            observed_counts = (cluster_weights > 0) @ is_observed
            observed_means = cluster_weights @ np.nan_to_num(block) / (cluster_weights @ is_observed)
            means[:, incomplete_columns] = np.where(observed_counts >= min_count, observed_means, np.nan)
    return means


def compute_centres(schema: Schema, sample: WeightedSample, n_clusters: int) -> np.ndarray:
    """Return each cluster's means, with the mode of a categorical column and the circular mean of a cyclic one."""
    cluster_weights = sample.compute_cluster_weights(n_clusters)
    centres = compute_weighted_means(cluster_weights, sample.values, MIN_GROUP_SIZE)
    for column_index, levels in schema.levels.items():
        codes = sample.get_columns([column_index])[:, 0]
        level_count = max(len(levels), 1)
        is_known = codes < level_count
        flat_indices = sample.cluster_indices[is_known] * level_count + codes[is_known].astype(int)
        level_weights = np.bincount(flat_indices, sample.weights[is_known], (n_clusters + 1) * level_count)
        modes = level_weights.reshape(-1, level_count)[:n_clusters].argmax(axis=1)
        centres[:, column_index] = np.where(np.isnan(centres[:, column_index]), np.nan, modes)
    cyclic_columns = np.flatnonzero(schema.periods)
    if len(cyclic_columns):
        periods = schema.periods[cyclic_columns]
        angles = sample.get_columns(cyclic_columns) * (2 * np.pi / periods)
        mean_sines = compute_weighted_means(cluster_weights, np.sin(angles), MIN_GROUP_SIZE)
        mean_cosines = compute_weighted_means(cluster_weights, np.cos(angles), MIN_GROUP_SIZE)
        centres[:, cyclic_columns] = np.arctan2(mean_sines, mean_cosines) / (2 * np.pi) % 1 * periods
    return centres


def round_centres(schema: Schema, sample: WeightedSample, centres: np.ndarray) -> np.ndarray:
    """Round each mean by as much as the row with the largest weight in its cluster can change it."""
    rounded = centres.copy()
    for index, row_weights in enumerate(sample.compute_cluster_weights(len(centres))):
        member_indices = np.flatnonzero(row_weights)
        if len(member_indices):
            values = sample.values[member_indices]
            weights = row_weights[member_indices] / row_weights.max()
            missing_weights = weights @ (values != values)  # np.isnan rejects a sparse matrix
            rounded[index] = round_means(centres[index], compute_ranges(values), weights.sum() - missing_weights)
    is_cyclic = schema.periods > 0
    rounded[:, is_cyclic] %= schema.periods[is_cyclic]
    return np.where(schema.categorical, centres, rounded)
