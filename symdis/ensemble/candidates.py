"""Select a few distinct partitions from the ensemble, for a user to choose among.

All partitions label the rows of the scoring subset, consecutively from 0.
"""

from dataclasses import dataclass, replace

import numpy as np

from symdis.cluster.base import ClustererParameters
from symdis.cluster.kmeans import run_kmeans
from symdis.ensemble.agreement import compute_ari_matrix
from symdis.ensemble.consensus import MAX_ARI_ROWS, TIE_DECIMALS
from symdis.ensemble.selection import SelectionResult
from symdis.ensemble.silhouette import Silhouette
from symdis.neighbors.space import Space
from symdis.utils.partitions import relabel_by_first_row

MAX_CANDIDATES = 5
MAX_CANDIDATE_ARI = 0.75  # between two candidates
N_RESIDUAL_COUNTS = 4  # the lowest values of n_clusters are tried on the residuals


@dataclass(frozen=True)
class PartitionPool:
    """Scored partitions, and what is needed to derive others from them."""

    partitions: np.ndarray  # (n_partitions, n_rows); the first is the selected one
    scores: np.ndarray  # (n_partitions,): logarithms of the selector's weights, relative to the largest
    points: np.ndarray  # (n_rows, n_axes): principal components of all standardized columns
    columns: np.ndarray  # (n_rows, n_columns): those columns, with an indicator for each level
    cluster_range: range
    min_fraction: float

    def is_feasible(self, labels: np.ndarray) -> bool:
        sizes = np.bincount(labels)
        return len(sizes) in self.cluster_range and bool(sizes.min() >= self.min_fraction * len(labels))


def build_pool(selection: SelectionResult, cluster_range: range, min_fraction: float, is_single: bool) -> PartitionPool:
    """Return the feasible partitions of `selection`, after its consensus or, if `is_single`, after one cluster."""
    consensus = selection.get_deciding_consensus()
    representations = selection.representations
    points = representations.standardized if representations.unscreened is None else representations.unscreened
    pool = PartitionPool(
        consensus.partitions,
        consensus.selection_scores,
        points,
        representations.standardized_columns,
        cluster_range,
        min_fraction,
    )
    is_feasible = [pool.is_feasible(labels) for labels in pool.partitions]
    selected = (
        np.zeros(len(points), int) if is_single else selection.get_consensus(selection.n_clusters).consensus_labels
    )
    return replace(
        pool,
        partitions=np.vstack([selected, pool.partitions[is_feasible]]),
        scores=np.append(0, pool.scores[is_feasible] - pool.scores.max()),
    )


def select_candidates(pool: PartitionPool) -> np.ndarray:
    """Return up to `MAX_CANDIDATES` partitions, no two with an ARI above `MAX_CANDIDATE_ARI`.

    The first is that of `pool`. Each further one most raises the list's weighted maximum ARI with the pool. The last
    clusters what the first leaves unexplained, since all base clusterers may have found the same dominant structure.
    """
    residual_partitions = cluster_residuals(pool)
    ari_matrix = compute_ari_matrix(pool.partitions[:, :MAX_ARI_ROWS])
    weights = np.exp(pool.scores)
    indices = [0]
    while len(indices) < MAX_CANDIDATES:
        max_aris = ari_matrix[indices].max(axis=0)
        eligible = np.flatnonzero(max_aris <= MAX_CANDIDATE_ARI)
        if not len(eligible):
            break
        coverage = np.maximum(ari_matrix[eligible], max_aris) @ weights
        indices.append(eligible[coverage.round(TIE_DECIMALS).argmax()])
    leading_partitions = pool.partitions[indices[: MAX_CANDIDATES - 1]]
    for labels in residual_partitions:
        if compute_ari_matrix(labels[None], leading_partitions).max() <= MAX_CANDIDATE_ARI:
            return np.vstack([leading_partitions, labels])
    return pool.partitions[indices]


def compute_cluster_means(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mean of `points` in each cluster, of shape (n_clusters, n_axes)."""
    memberships = (np.arange(labels.max() + 1)[:, None] == labels).astype(points.dtype)
    return memberships @ points / np.maximum(memberships.sum(axis=1, keepdims=True), 1)


def cluster_residuals(pool: PartitionPool) -> list[np.ndarray]:
    """Return k-means partitions of the rows less their means in the first partition, by descending silhouette."""
    first_labels = pool.partitions[0]
    residuals = pool.points - compute_cluster_means(pool.points, first_labels)[first_labels]
    if not first_labels.any() or not np.ptp(residuals, axis=0).any():
        return []
    space, silhouette = Space.from_points(residuals), Silhouette(residuals[:MAX_ARI_ROWS].astype(float))
    partitions = [
        relabel_by_first_row(run_kmeans(space, ClustererParameters(n_clusters, min_fraction=pool.min_fraction)).labels)
        for n_clusters in pool.cluster_range[:N_RESIDUAL_COUNTS]
        if n_clusters < len(residuals)
    ]
    return sorted(filter(pool.is_feasible, partitions), key=lambda labels: -silhouette.score(labels[:MAX_ARI_ROWS]))
