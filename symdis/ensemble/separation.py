"""Separation between pairs of clusters: bottlenecks in a neighbor graph, and valleys in the projected density."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from symdis.neighbors.space import Space
from symdis.utils.compilation import jit

# The neighbor graph. Random gaps become likelier with more rows, and in one dimension a single gap cuts the graph.
NEIGHBOR_FACTOR = 0.6  # times √n_rows
NEIGHBOR_RANGE = (8, 24)
UNIVARIATE_NEIGHBOR_FACTOR = 3
MIN_LOG_RADIUS_RATIO = 1e-3  # bounds the estimate of the intrinsic dimension
MAX_PROJECTED_AXES = 20
PRIOR_EDGES = 0.75  # keeps a cluster of one or two rows from counting as disconnected

# Density valleys
PROFILE_STEPS = 10  # between two cluster means
KERNEL_BANDWIDTH = 1.5  # in steps
MIN_SHRINKAGE = 0.05  # of the pooled covariance towards its diagonal
SHRINKAGE_FACTOR = 1.5  # times n_clusters · n_columns / n_rows
VARIANCE_RIDGE = 1e-3

EPSILON = 1e-9


class Bottlenecks(NamedTuple):
    """Arrays of shape (n_clusters, n_clusters). A cross-section is a cut across a cluster's principal axis."""

    # The edges between two clusters divided by those in a cross-section of the thinner one. In any dimension, it is
    # near 0 across a gap, and near 1 for a cut through uniform density.
    cut_ratio: np.ndarray
    # The number of disjoint cross-sections in the longer cluster. Each is a chance of a random gap.
    elongation: np.ndarray


class NeighborGraph:
    """The mutual nearest-neighbor graph of `points`, of shape (n_rows, n_axes), whose `Space` is `space`."""

    def __init__(self, points: np.ndarray, space: Space) -> None:
        self.points = points[:, :MAX_PROJECTED_AXES].astype(np.float64, order="C")
        target_degree = np.clip(NEIGHBOR_FACTOR * np.sqrt(len(points)), *NEIGHBOR_RANGE)
        if points.shape[1] == 1:
            target_degree *= UNIVARIATE_NEIGHBOR_FACTOR
        self.neighbor_indices, distances = space.find_neighbors(int(target_degree))
        self._is_mutual = distances <= distances[self.neighbor_indices, -1]
        self._radii = distances.mean(axis=1, dtype=np.float64) + EPSILON
        self.intrinsic_dimension = _estimate_intrinsic_dimension(distances)

    def assign_noise_rows(self, labels: np.ndarray) -> np.ndarray:
        """Give each noise row a neighbor's label. Otherwise a band of noise in one cluster would count as a gap."""
        labels = labels.copy()
        n_neighbors = self.neighbor_indices.shape[1]
        for reach in range(1, 2 * n_neighbors):  # the nearest neighbors first
            noise_rows = np.flatnonzero(labels < 0)
            neighbor_labels = labels[self.neighbor_indices[noise_rows, :reach]]
            labels[noise_rows] = neighbor_labels[np.arange(len(noise_rows)), (neighbor_labels >= 0).argmax(axis=1)]
        return np.maximum(labels, 0)  # unreachable rows join cluster 0

    def compute_bottlenecks(self, labels: np.ndarray) -> Bottlenecks:
        """Measure the connection between each pair of clusters. `labels` must be consecutive from 0."""
        sizes = np.bincount(labels)
        residuals = self.points - _compute_cluster_means(self.points, labels)[labels]
        projections = np.einsum("ij,ij->i", residuals, residuals)
        _project_on_principal_axes(residuals, labels, np.zeros((2, len(sizes), residuals.shape[1] + 1)), projections)
        order = np.argsort(labels + projections / (2 * np.abs(projections).max() + 1))  # by cluster, then projection
        relative_ranks = np.empty(len(labels))
        relative_ranks[order] = np.arange(len(labels)) / sizes[labels[order]]
        cluster_radii = np.exp(np.bincount(labels, np.log(self._radii)) / sizes)
        edge_weights = np.zeros((len(sizes), len(sizes)))
        graph = self.neighbor_indices, self._is_mutual, self._radii
        _sum_edge_weights(*graph, cluster_radii, labels, sizes, relative_ranks, edge_weights)
        cross_sections = edge_weights.diagonal()
        elongations = sizes * self.neighbor_indices.shape[1] / (cross_sections + 1)
        thinner_cross_sections = np.minimum.outer(cross_sections, cross_sections)
        cut_ratio = (edge_weights + edge_weights.T + PRIOR_EDGES) / (thinner_cross_sections + PRIOR_EDGES)
        return Bottlenecks(cut_ratio, np.maximum.outer(elongations, elongations))


def _estimate_intrinsic_dimension(neighbor_distances: np.ndarray) -> float:
    """Estimate the dimension from the growth of the radius between the middle neighbor and the last."""
    n_neighbors = neighbor_distances.shape[1]
    middle = (n_neighbors - 1) // 2
    radius_ratios = (neighbor_distances[:, -1] + EPSILON) / (neighbor_distances[:, middle] + EPSILON)
    return np.log(n_neighbors / (middle + 1)) / max(np.median(np.log(radius_ratios)), MIN_LOG_RADIUS_RATIO)


def _compute_cluster_means(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    sizes = np.bincount(labels)
    sums = np.zeros((len(sizes), points.shape[1]))
    _add_by_cluster(np.ascontiguousarray(points), labels, sums)
    return sums / sizes[:, None]


def compute_valley_z_scores(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the depth of the density valley between each pair of clusters, of shape (n_clusters, n_clusters).

    It is the z-score of the drop from the lower peak to the minimum, along the pair's discriminant direction.
    """
    means = _compute_cluster_means(points, labels)
    residuals = points - means[labels]
    # With few rows per column, a full covariance would separate any two groups.
    shrinkage = min(1.0, MIN_SHRINKAGE + SHRINKAGE_FACTOR * means.size / len(points))
    variances = np.einsum("ij,ij->j", residuals, residuals) / len(points) + VARIANCE_RIDGE
    if shrinkage < 1:
        covariance = (1 - shrinkage) * (residuals.T @ residuals) / len(points)
        np.fill_diagonal(covariance, variances)
        directions = np.linalg.solve(covariance, means.T)
    else:
        directions = (means / variances).T
    projected_means = means @ directions
    squared_distances = np.add.outer(projected_means.diagonal(), projected_means.diagonal()) - 2 * projected_means
    step_factors = PROFILE_STEPS / (np.abs(squared_distances) + EPSILON)
    one_sided_profiles = np.zeros((len(means), len(means), PROFILE_STEPS + 1))
    _add_density_profiles(residuals @ directions, step_factors, labels, one_sided_profiles)
    profiles = one_sided_profiles + one_sided_profiles.transpose(1, 0, 2)[:, :, ::-1]
    valley_steps = profiles.argmin(axis=2, keepdims=True)
    steps = np.arange(PROFILE_STEPS + 1)
    left_peaks = np.where(steps <= valley_steps, profiles, 0.0).max(axis=2)
    right_peaks = np.where(steps >= valley_steps, profiles, 0.0).max(axis=2)
    # The square root stabilizes the variance of a count.
    return np.sqrt(2 * np.minimum(left_peaks, right_peaks)) - np.sqrt(2 * profiles.min(axis=2))


def compute_separated_entropy(separations: np.ndarray, proportions: np.ndarray) -> float:
    """Return the separation-weighted entropy of a partition, in nats.

    Merge the clusters, least separated pair first, and sum the entropy that each merge removes times its separation.
    `separations` has shape (n_clusters, n_clusters) and values in [0, 1]. `proportions` has shape (n_clusters,).
    """
    first_clusters, second_clusters = _list_cluster_pairs(len(proportions))
    order = np.argsort(separations[first_clusters, second_clusters], kind="stable")
    groups = np.arange(len(proportions))
    return _sum_merge_entropies(first_clusters[order], second_clusters[order], separations, proportions.copy(), groups)


@cache
def _list_cluster_pairs(n_clusters: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(n_clusters, 1)


@jit
def _add_by_cluster(points: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(labels)):
        cluster = labels[row]
        for column in range(points.shape[1]):
            sums[cluster, column] += points[row, column]


@jit
def _sum_edge_weights(
    neighbor_indices: np.ndarray,
    is_mutual: np.ndarray,
    radii: np.ndarray,
    cluster_radii: np.ndarray,
    labels: np.ndarray,
    sizes: np.ndarray,
    relative_ranks: np.ndarray,
    edge_weights: np.ndarray,
) -> None:
    """Add the edge weight between clusters and, on the diagonal, the expected weight of a random cross-section."""
    for row in range(len(labels)):
        cluster = labels[row]
        # Any further neighbor would have to lie in another cluster.
        for rank in range(min(neighbor_indices.shape[1], sizes[cluster] - 1)):
            if is_mutual[row, rank]:
                neighbor = neighbor_indices[row, rank]
                other_cluster = labels[neighbor]
                # Rows in a valley are sparser than either cluster, so their edges get less weight.
                cluster_radius = max(cluster_radii[cluster], cluster_radii[other_cluster])
                density_ratio = min(1.0, cluster_radius / max(radii[row], radii[neighbor]))
                weight = density_ratio * density_ratio
                if cluster == other_cluster:
                    weight *= abs(relative_ranks[row] - relative_ranks[neighbor])
                edge_weights[cluster, other_cluster] += weight


@jit
def _project_on_principal_axes(
    residuals: np.ndarray, labels: np.ndarray, axes: np.ndarray, projections: np.ndarray
) -> None:
    """Replace `projections`, the squared norms of `residuals`, by coordinates on each cluster's L1 principal axis.

    `axes` is zero, of shape (2, n_clusters, n_columns + 1): each cluster's farthest row followed by its squared norm,
    and the result of one power iteration from it.
    """
    n_rows, n_columns = residuals.shape
    for row in range(n_rows):
        if projections[row] > axes[0, labels[row], n_columns]:
            axes[0, labels[row], n_columns] = projections[row]
            for column in range(n_columns):
                axes[0, labels[row], column] = residuals[row, column]
    for iteration in range(2):
        for row in range(n_rows):
            cluster = labels[row]
            projection = 0.0
            for column in range(n_columns):
                projection += residuals[row, column] * axes[iteration, cluster, column]
            projections[row] = projection
            if iteration == 0:
                sign = 1.0 if projection > 0 else -1.0
                for column in range(n_columns):
                    axes[1, cluster, column] += sign * residuals[row, column]


@jit
def _add_density_profiles(
    projected_residuals: np.ndarray, step_factors: np.ndarray, labels: np.ndarray, profiles: np.ndarray
) -> None:
    """Add, at [a, b], the Epanechnikov kernel density of cluster a's rows at each step from its mean to b's."""
    for row in range(len(labels)):
        a = labels[row]
        for b in range(len(profiles)):
            position = (projected_residuals[row, b] - projected_residuals[row, a]) * step_factors[a, b]
            if b != a and -KERNEL_BANDWIDTH < position < PROFILE_STEPS + KERNEL_BANDWIDTH:
                first_step = max(0, int(position + 1 - KERNEL_BANDWIDTH))
                for step in range(first_step, min(PROFILE_STEPS, int(position + KERNEL_BANDWIDTH)) + 1):
                    offset = (position - step) * (1 / KERNEL_BANDWIDTH)
                    profiles[a, b, step] += max(0.0, 1 - offset * offset)


@jit
def _sum_merge_entropies(
    first_clusters: np.ndarray,
    second_clusters: np.ndarray,
    separations: np.ndarray,
    proportions: np.ndarray,
    groups: np.ndarray,
) -> float:
    total = 0.0
    for pair in range(len(first_clusters)):
        first, second = first_clusters[pair], second_clusters[pair]
        a, b = groups[first], groups[second]
        if a != b:
            merged = proportions[a] + proportions[b]
            entropy = proportions[a] * math.log(merged / proportions[a])
            entropy += proportions[b] * math.log(merged / proportions[b])
            total += separations[first, second] * entropy
            proportions[a] = merged
            for cluster in range(len(groups)):
                if groups[cluster] == b:
                    groups[cluster] = a
    return total
