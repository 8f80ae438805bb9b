"""The mean silhouette under squared Euclidean distance, the fitness of the published protocol."""

import numpy as np

from symdis.utils.compilation import jit

ZERO_TOLERANCE = 1e-12  # of a row's squared norm; smaller mean distances are rounding errors


class Silhouette:
    """Score partitions of `values`, of shape (n_rows, n_columns), without computing pairwise distances."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = np.ascontiguousarray(values - values.mean(axis=0), dtype=np.float64)
        self._squared_norms = np.einsum("ij,ij->i", self._values, self._values)

    def score(self, labels: np.ndarray) -> float:
        """Return the mean silhouette, or -inf for fewer than two clusters. Singletons and noise rows count as 0."""
        labels = np.asarray(labels, dtype=np.int64)
        sizes = np.bincount(labels + 1)[1:]
        if np.count_nonzero(sizes) < 2:
            return -np.inf
        # A row's total squared distance to a cluster follows from the cluster's sums.
        sums, squared_norm_sums = _sum_by_cluster(self._values, self._squared_norms, labels, len(sizes))
        return _compute_mean_silhouette(self._values @ sums.T, self._squared_norms, squared_norm_sums, sizes, labels)


@jit
def _sum_by_cluster(
    values: np.ndarray, squared_norms: np.ndarray, labels: np.ndarray, n_clusters: int
) -> tuple[np.ndarray, np.ndarray]:
    sums = np.zeros((n_clusters, values.shape[1]))
    squared_norm_sums = np.zeros(n_clusters)
    for row, label in enumerate(labels):
        if label >= 0:
            squared_norm_sums[label] += squared_norms[row]
            for column in range(values.shape[1]):
                sums[label, column] += values[row, column]
    return sums, squared_norm_sums


@jit
def _compute_mean_silhouette(
    inner_products: np.ndarray,
    squared_norms: np.ndarray,
    squared_norm_sums: np.ndarray,
    sizes: np.ndarray,
    labels: np.ndarray,
) -> float:
    total = 0.0
    for row, label in enumerate(labels):
        if label < 0 or sizes[label] == 1:
            continue
        intra_distance, nearest_distance = 0.0, np.inf
        for cluster, size in enumerate(sizes):
            distance_sum = size * squared_norms[row] - 2 * inner_products[row, cluster] + squared_norm_sums[cluster]
            distance_sum = max(0.0, distance_sum)
            if cluster == label:
                intra_distance = distance_sum / (size - 1)
            elif size:
                nearest_distance = min(nearest_distance, distance_sum / size)
        denominator = max(intra_distance, nearest_distance)
        if denominator > ZERO_TOLERANCE * squared_norms[row]:
            total += (nearest_distance - intra_distance) / denominator
    return total / len(labels)
