"""Transformations of a dissimilarity matrix through its spanning tree or its nearest-neighbor graph.

Every `matrix` has shape (n_rows, n_rows), is symmetric and has a zero diagonal.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.linalg import eigh
from scipy.spatial.distance import squareform
from sklearn.preprocessing import normalize

from symdis.neighbors.embeddings import compute_euclidean_distances
from symdis.neighbors.space import Neighbors, find_nearest

ROWS_PER_NEIGHBOR = 5  # a small sample gets about one neighbor for this many rows

# Maximum edge distance
_MED_TIE_BREAK_WEIGHT = 1e-4
_TRIANGLE_COUNT = 500
_ULTRAMETRIC_TOLERANCE = 10 * _MED_TIE_BREAK_WEIGHT
_MIN_ULTRAMETRIC_FRACTION = 0.95

# Hubness reduction and whitening
_HUBNESS_NEIGHBOR_COUNT = 10
_WHITENING_NEIGHBOR_COUNT = 5

# Diffusion
_DIFFUSION_NEIGHBOR_COUNT = 20
_BACKGROUND_WEIGHT = 1e-3  # of each row's edges goes to all rows, which keeps separate components in position
_RESIDUAL_WEIGHT = 0.3  # that the walk leaves to the first eigenvector beyond n_clusters
_EIGENVALUE_MARGIN = 1e-6  # from 0 and 1, so that the logarithm is finite and non-zero
_MIN_EXTRA_EIGENVECTOR_COUNT = 5
_MAX_EXTRA_EIGENVECTOR_COUNT = 105


def med(matrix: np.ndarray) -> np.ndarray:
    """Return the maximum edge distance (MED): the longest edge on the minimum spanning tree's path between two rows.

    A small multiple of `matrix` is added to break ties.
    """
    distances = squareform(matrix, checks=False).astype(float)
    longest_edges = cophenet(linkage(distances, "single"))
    tie_break_factor = _MED_TIE_BREAK_WEIGHT * longest_edges.max() / distances.max()
    return squareform((longest_edges + distances * tie_break_factor).astype(np.float32))


def is_ultrametric(matrix: np.ndarray) -> bool:
    """Return whether the two longest sides of nearly every sampled triangle are equal, as under `med`."""
    vertices = np.random.default_rng(0).integers(len(matrix), size=(3, _TRIANGLE_COUNT))
    _, middle_sides, longest_sides = np.sort(matrix[vertices, np.roll(vertices, 1, axis=0)], axis=0)
    is_isosceles = longest_sides - middle_sides <= _ULTRAMETRIC_TOLERANCE * longest_sides.max()
    return bool(np.mean(is_isosceles) > _MIN_ULTRAMETRIC_FRACTION)


def find_neighbors(matrix: np.ndarray, n_neighbors: int) -> Neighbors:
    """Return each row's `n_neighbors` nearest other rows, nearest first, or all other rows if there are fewer."""
    shape = len(matrix), min(n_neighbors, len(matrix) - 1)
    indices = np.empty(shape, np.int32)
    distances = np.empty(shape, np.float32)
    find_nearest(np.require(matrix, np.float32, ["C", "W"]), 0, indices, distances)
    return Neighbors(indices=indices, distances=distances)


def reduce_hubness(matrix: np.ndarray) -> np.ndarray:
    """Subtract each row's local scale from `matrix`, so that no central row is a neighbor of most others."""
    half_scales = find_neighbors(matrix, _HUBNESS_NEIGHBOR_COUNT).distances.mean(axis=1) / 2
    return matrix - half_scales - half_scales[:, None]


def whiten_locally(points: np.ndarray, matrix: np.ndarray, ridge: float) -> np.ndarray:
    """Whiten `points` by the covariance of the differences between neighbors under `matrix`.

    `ridge` times the mean eigenvalue is added to every eigenvalue of that covariance.
    """
    neighbor_indices = find_neighbors(matrix, _WHITENING_NEIGHBOR_COUNT).indices
    differences = (points[:, None] - points[neighbor_indices]).reshape(-1, points.shape[1])
    variances, axes = np.linalg.eigh(differences.T @ differences / len(differences))
    if variances[-1] <= 0:
        return points
    return points @ axes / np.sqrt(variances + ridge * variances.mean())


class DiffusionMap(NamedTuple):
    """The leading eigenpairs of a random walk on the nearest-neighbor graph."""

    eigenvalues: np.ndarray  # descending
    eigenvectors: np.ndarray  # (n_rows, n_eigenvalues)

    @classmethod
    def fit(cls, matrix: np.ndarray, max_clusters: int) -> Self:
        """Compute enough eigenpairs for up to `max_clusters` clusters."""
        # Duplicate rows would fill each other's neighbor lists and form a separate component.
        unique_indices, inverse_indices = np.unique(matrix.argmin(axis=1), return_inverse=True)
        if len(unique_indices) < len(matrix):
            matrix = matrix[np.ix_(unique_indices, unique_indices)]
        n_rows = len(matrix)

        n_neighbors = min(_DIFFUSION_NEIGHBOR_COUNT, 2 + n_rows // ROWS_PER_NEIGHBOR)
        neighbor_indices = find_neighbors(reduce_hubness(matrix), n_neighbors).indices
        bandwidth = max(matrix.mean() / 2, 1e-30)
        affinities = np.exp(-matrix / bandwidth)
        affinities *= _BACKGROUND_WEIGHT / affinities.sum(axis=1, keepdims=True)
        rank_weights = 1 / np.arange(2, 2 + neighbor_indices.shape[1])
        affinities[np.arange(n_rows)[:, None], neighbor_indices] += rank_weights / rank_weights.sum()
        affinities += affinities.T

        root_degrees = np.sqrt(affinities.sum(axis=1))
        n_eigenvectors = min(n_rows, _count_eigenvectors(max_clusters))
        eigenvalues, eigenvectors = eigh(
            affinities / root_degrees / root_degrees[:, None], subset_by_index=(n_rows - n_eigenvectors, n_rows - 1)
        )
        eigenvalues = np.clip(eigenvalues[::-1], _EIGENVALUE_MARGIN, 1 - _EIGENVALUE_MARGIN)
        return cls(eigenvalues, eigenvectors[inverse_indices, ::-1])

    def compute_distances(self, n_clusters: int) -> np.ndarray:
        """Return the diffusion distances after a walk just long enough to mix within `n_clusters` clusters."""
        next_eigenvalue = self.eigenvalues[min(n_clusters, len(self.eigenvalues) - 1)]
        diffusion_time = np.log(_RESIDUAL_WEIGHT) / np.log(next_eigenvalue)
        embedding = self.eigenvectors * self.eigenvalues**diffusion_time
        return compute_euclidean_distances(normalize(embedding[:, : _count_eigenvectors(n_clusters)]))


def _count_eigenvectors(n_clusters: int) -> int:
    return n_clusters + min(2 * n_clusters + _MIN_EXTRA_EIGENVECTOR_COUNT, _MAX_EXTRA_EIGENVECTOR_COUNT)
