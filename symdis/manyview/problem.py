"""Clustering under several dissimilarity matrices as a pymoo problem: decode centroids, and evaluate the partition.

Squared dissimilarities are summed as integers, so an incrementally updated sum equals a recomputed one, and equal
partitions tie exactly, which replacement on ≤ requires.
"""

from typing import Any, NamedTuple

import numpy as np
from pymoo.core.problem import Problem

from symdis.manyview.local_search import generate_coarse_partitions
from symdis.utils.compilation import jit

_FIXED_POINT_SCALE = np.float32(2**30)  # the integer that represents a squared dissimilarity of 1
_MOVE_COST_IN_ROWS = 3  # updating the sums for one moved row costs about as much as recomputing this many rows


class ProblemData(NamedTuple):
    """The arrays that the compiled functions decode and evaluate a solution on."""

    matrices: np.ndarray  # float32 (n_views, n_rows, n_rows): symmetric, in [0, 1], zero diagonal
    coordinates: np.ndarray  # float64 (n_dimensions, n_rows): the rows in the space of the centroids
    lower_bounds: np.ndarray  # float64 (n_dimensions,)
    upper_bounds: np.ndarray
    total_scatters: np.ndarray  # float64 (n_views,): each unnormalized objective for a single cluster
    divide_by_size: bool


class Solutions(NamedTuple):
    """A population as arrays, with one solution per subproblem."""

    centroids: np.ndarray  # float64 (n_solutions, n_clusters, n_dimensions)
    labels: np.ndarray  # int32 (n_solutions, n_rows)
    pair_sums: np.ndarray  # int64 (n_solutions, n_clusters, n_views): squared dissimilarities within each cluster
    objectives: np.ndarray  # float64 (n_solutions, n_views)
    weights: np.ndarray  # float64 (n_solutions, n_views): the view weights that each was decoded with


@jit
def decode_centroids(data: ProblemData, centroids: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> None:
    """Map each centroid to the nearest unused row, and fill `labels` with each row's nearest such medoid."""
    n_rows, n_clusters = len(labels), len(centroids)
    medoids = np.empty(n_clusters, dtype=np.int64)
    centroid_distances = np.empty(n_rows)
    medoid_distances = np.empty(n_rows, dtype=np.float32)
    min_distances = np.full(n_rows, np.inf, dtype=np.float32)
    for cluster in range(n_clusters):
        centroid_distances[:] = 0.0
        for axis in range(len(data.coordinates)):
            coordinates = data.coordinates[axis]
            center = centroids[cluster, axis]
            for row in range(n_rows):
                centroid_distances[row] += (coordinates[row] - center) ** 2
        for previous_cluster in range(cluster):
            centroid_distances[medoids[previous_cluster]] = np.inf
        medoid = 0
        min_distance = np.inf
        for row in range(n_rows):
            if centroid_distances[row] < min_distance:
                medoid = row
                min_distance = centroid_distances[row]
        medoids[cluster] = medoid

        medoid_distances[:] = 0.0
        for view in range(len(weights)):
            distances = data.matrices[view, medoid]
            weight = np.float32(weights[view])
            for row in range(n_rows):
                medoid_distances[row] += weight * distances[row]
        for row in range(n_rows):  # unconditional stores, so that the loop vectorizes
            labels[row] = cluster if medoid_distances[row] < min_distances[row] else labels[row]
            min_distances[row] = min(min_distances[row], medoid_distances[row])
    for cluster in range(n_clusters):
        labels[medoids[cluster]] = cluster  # keeps the cluster non-empty even if its medoid duplicates another


@jit
def _sum_squares_to_clusters(
    distances: np.ndarray, labels: np.ndarray, first_cluster: int, second_cluster: int
) -> tuple[int, int]:
    first_sum = second_sum = 0
    for row in range(len(labels)):  # branch-free, so that the loop vectorizes
        square = np.int32(distances[row] * distances[row] * _FIXED_POINT_SCALE)
        first_sum += int(np.int32(square * np.int32(labels[row] == first_cluster)))
        second_sum += int(np.int32(square * np.int32(labels[row] == second_cluster)))
    return first_sum, second_sum


@jit
def _compute_pair_sums(matrices: np.ndarray, labels: np.ndarray, pair_sums: np.ndarray) -> None:
    """Fill `pair_sums` with the squared dissimilarities within each cluster in each view."""
    pair_sums[:] = 0
    for view in range(len(matrices)):
        for row in range(len(labels)):
            cluster = labels[row]
            row_sum, _ = _sum_squares_to_clusters(matrices[view, row, :row], labels[:row], cluster, cluster)
            pair_sums[cluster, view] += row_sum


@jit
def count_moved_rows(previous_labels: np.ndarray, labels: np.ndarray) -> int:
    moved_count = 0
    for row in range(len(labels)):  # branch-free, so that the loop vectorizes
        moved_count += previous_labels[row] != labels[row]
    return moved_count


@jit
def update_pair_sums(
    matrices: np.ndarray, previous_labels: np.ndarray, labels: np.ndarray, pair_sums: np.ndarray
) -> None:
    """Convert the `pair_sums` of `previous_labels` to those of `labels`, at a cost proportional to the moved rows."""
    if _MOVE_COST_IN_ROWS * count_moved_rows(previous_labels, labels) > len(labels):
        _compute_pair_sums(matrices, labels, pair_sums)
        return
    current_labels = previous_labels.copy()
    for row in range(len(labels)):
        source, target = current_labels[row], labels[row]
        if source != target:
            for view in range(len(matrices)):
                source_sum, target_sum = _sum_squares_to_clusters(matrices[view, row], current_labels, source, target)
                pair_sums[source, view] -= source_sum
                pair_sums[target, view] += target_sum
            current_labels[row] = target


@jit
def fill_objectives(data: ProblemData, labels: np.ndarray, pair_sums: np.ndarray, objectives: np.ndarray) -> None:
    """Fill `objectives` with the within-cluster fraction of each view's scatter."""
    n_clusters = len(pair_sums)
    sizes = np.zeros(n_clusters)
    for label in labels:
        sizes[label] += 1
    for view in range(len(objectives)):
        scatter = 0.0
        if data.divide_by_size:
            for cluster in range(n_clusters):
                # Integers sum exactly in any order, so the result does not depend on the cluster numbers.
                scatter += np.floor(pair_sums[cluster, view] / max(sizes[cluster], 1.0))
        else:
            for cluster in range(n_clusters):
                scatter += pair_sums[cluster, view]
        objectives[view] = scatter / data.total_scatters[view]


class ManyViewProblem(Problem):
    """Position `n_clusters` centroids so as to minimize the within-cluster fraction of each view's scatter.

    Parameters
    ----------
    matrices : ndarray of shape (n_views, n_rows, n_rows)
        Symmetric dissimilarities in [0, 1] with a zero diagonal.
    space : ndarray of shape (n_rows, n_dimensions)
        The rows' coordinates. A centroid is decoded to the row nearest to it in this space.
    n_clusters : int
    by_size : bool, default=True
        Divide each cluster's sum of squared dissimilarities by its size. The paper does not.

    Examples
    --------
    >>> rows = np.array([[0.0], [0.1], [0.9], [1.0]])
    >>> problem = ManyViewProblem(abs(rows - rows.T)[None], rows, n_clusters=2)
    >>> problem.evaluate(np.array([0.0, 1.0])).round(3)
    array([0.012])
    """

    def __init__(self, matrices: np.ndarray, space: np.ndarray, n_clusters: int, by_size: bool = True) -> None:
        matrices = np.require(matrices, np.float32, ["C", "W"])
        coordinates = np.require(space.T, np.float64, ["C", "W"])
        lower_bounds, upper_bounds = coordinates.min(axis=1), coordinates.max(axis=1)
        n_views, n_rows = matrices.shape[:2]
        self.n_clusters = n_clusters
        self.n_rows = n_rows
        self.arrays = ProblemData(matrices, coordinates, lower_bounds, upper_bounds, np.ones(n_views), by_size)
        self.arrays.total_scatters[:] = self.compute_objectives(np.zeros(n_rows, dtype=np.int32))
        super().__init__(
            n_var=n_clusters * len(coordinates),
            n_obj=n_views,
            xl=np.tile(lower_bounds, n_clusters),
            xu=np.tile(upper_bounds, n_clusters),
        )

    def compute_objectives(self, labels: np.ndarray) -> np.ndarray:
        """Return each view's objective for `labels`: 1 for a single cluster, 0 for singleton clusters."""
        _, objectives = self._evaluate_labels(np.ascontiguousarray(labels, dtype=np.int32))
        return objectives

    def decode_population(self, X: np.ndarray, weights: np.ndarray) -> Solutions:
        """Decode and evaluate `X` of shape (n_solutions, n_var) under `weights` of shape (n_solutions, n_views)."""
        centroids = np.array(X, dtype=float).reshape(len(X), self.n_clusters, -1)
        weights = np.array(weights)
        labels = np.zeros((len(X), self.n_rows), dtype=np.int32)
        for index in range(len(X)):
            decode_centroids(self.arrays, centroids[index], weights[index], labels[index])
        pair_sums, objectives = zip(*map(self._evaluate_labels, labels), strict=True)
        return Solutions(centroids, labels, np.array(pair_sums), np.array(objectives), weights)

    def _evaluate_labels(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n_views = len(self.arrays.matrices)
        pair_sums = np.empty((self.n_clusters, n_views), dtype=np.int64)
        objectives = np.empty(n_views)
        _compute_pair_sums(self.arrays.matrices, labels, pair_sums)
        fill_objectives(self.arrays, labels, pair_sums, objectives)
        return pair_sums, objectives

    def _evaluate(self, X: np.ndarray, out: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        # pymoo passes no weights to a problem, so under any other algorithm all views have equal weight.
        equal_weights = np.full((len(X), self.n_obj), 1 / self.n_obj)
        out["F"] = self.decode_population(X, equal_weights).objectives


def find_min_scatter_partition(matrix: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return the labels of the best of a few local optima under one `matrix`, as a fast substitute for a search."""
    matrix = (matrix / (matrix.max() or 1)).astype(np.float32)
    n_clusters = min(n_clusters, len(matrix))
    problem = ManyViewProblem(matrix[None], np.zeros((len(matrix), 1)), n_clusters)
    return min(generate_coarse_partitions(matrix, n_clusters, np.random.default_rng(0)), key=problem.compute_objectives)
