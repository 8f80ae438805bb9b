"""Seeding and Hartigan's local search on dissimilarity matrices."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from symdis.cluster.kmeans import select_kmeans_plusplus_rows
from symdis.utils.compilation import jit

_MAX_SWEEP_COUNT = 30
_MIN_RELATIVE_GAIN = 1e-9  # so that rounding errors move no row
_DEFAULT_START_COUNT = 3


def generate_coarse_partitions(
    matrix: np.ndarray, n_clusters: int, rng: np.random.Generator, n_starts: int = _DEFAULT_START_COUNT
) -> Iterator[np.ndarray]:
    """Yield `n_starts` local optima of the scatter under one `matrix`, each from its own k-means++ seeding."""
    matrices, weights = matrix[None], np.ones(1)
    for _ in range(n_starts):
        medoid_indices = select_initial_medoids(matrices, weights, n_clusters, rng)
        initial_labels = matrix[medoid_indices].argmin(axis=0).astype(np.int32)
        yield relabel_by_size(refine_partition(matrices, weights, initial_labels, n_clusters))


def select_initial_medoids(
    matrices: np.ndarray, weights: np.ndarray, n_clusters: int, rng: np.random.Generator
) -> list[int]:
    """Return `n_clusters` row indices by greedy k-means++ seeding under the sum of `matrices` with `weights`."""

    def compute_distances(row_indices: Any) -> np.ndarray:
        distances = weights.astype(np.float32) @ matrices[:, row_indices].reshape(len(weights), -1)
        return distances.reshape(len(row_indices), -1)

    first_index = int(rng.integers(matrices.shape[1]))
    first_distances = compute_distances([first_index])[0].astype(float)
    n_local_trials = 2 + int(np.log(n_clusters))
    uniform_draws = rng.random((n_clusters - 1, n_local_trials))
    return [first_index, *select_kmeans_plusplus_rows(compute_distances, first_distances, uniform_draws)]


@jit
def _accumulate_row(matrices: np.ndarray, weights: np.ndarray, row: int, sign: float, totals: np.ndarray) -> None:
    """Add `sign` times the weighted squared dissimilarities from `row` to `totals`."""
    for view in range(len(weights)):
        distances = matrices[view, row]
        weight = sign * weights[view]
        if weight != 0:
            for other_row in range(len(totals)):
                totals[other_row] += weight * (distances[other_row] * distances[other_row])


@jit
def refine_partition(
    matrices: np.ndarray, weights: np.ndarray, initial_labels: np.ndarray, n_clusters: int
) -> np.ndarray:
    """Return labels after moving single rows while that lowers the weighted sum of the within-cluster scatters.

    `matrices` has shape (n_views, n_rows, n_rows), and `weights` has shape (n_views,).
    """
    labels = initial_labels.copy()
    n_rows = len(labels)
    row_sums = np.zeros((n_clusters, n_rows))  # squared dissimilarities from each row to each cluster
    pair_sums = np.zeros(n_clusters)  # squared dissimilarities over each cluster's pairs
    sizes = np.zeros(n_clusters)
    for row in range(n_rows):
        _accumulate_row(matrices, weights, row, 1.0, row_sums[labels[row]])
    for row in range(n_rows):
        sizes[labels[row]] += 1
        pair_sums[labels[row]] += row_sums[labels[row], row] / 2

    for _ in range(_MAX_SWEEP_COUNT):
        has_converged = True
        for row in range(n_rows):
            source: Any = np.int64(labels[row])
            if sizes[source] == 1:
                continue
            removal_gain = (row_sums[source, row] - pair_sums[source] / sizes[source]) / (sizes[source] - 1)
            target = source
            min_cost = removal_gain - _MIN_RELATIVE_GAIN * abs(removal_gain)
            for cluster in range(n_clusters):
                cost = (row_sums[cluster, row] - pair_sums[cluster] / sizes[cluster]) / (sizes[cluster] + 1)
                if cost < min_cost and cluster != source:
                    target = cluster
                    min_cost = cost
            if target != source:
                for cluster, sign in ((source, -1.0), (target, 1.0)):
                    pair_sums[cluster] += sign * row_sums[cluster, row]
                    sizes[cluster] += sign
                    _accumulate_row(matrices, weights, row, sign, row_sums[cluster])
                labels[row] = target
                has_converged = False
        if has_converged:
            break
    return labels


def relabel_by_size(labels: np.ndarray) -> np.ndarray:
    """Number the clusters from the largest to the smallest. Ties resolve by first row."""
    _, first_indices, codes, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((first_indices, -sizes)))[codes]
