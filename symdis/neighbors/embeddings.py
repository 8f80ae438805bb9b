"""Linear embeddings in single precision: scaling, PCA, local whitening and classical multidimensional scaling.

Tables and points have shape (n_rows, n_columns).
"""

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_range_finder

from symdis.neighbors.space import Space

MAX_AXES = 50
MAX_LOW_DIMENSION = 8  # with more axes, a row's direction is more informative than its length
MIN_STANDARD_DEVIATION = 1e-30

# PCA
MAX_EXACT_PCA_COLUMNS = 2 * MAX_AXES  # wider tables use subspace iteration
PCA_OVERSAMPLES = 15
PCA_ITERATIONS = 3
PCA_MIN_VARIANCE_FRACTION = 1e-6  # of the largest eigenvalue

# Local whitening
MAX_WHITENED_AXES = 20
MAX_STANDARDIZED_AXES = 10  # up to this many axes are standardized first
WHITENING_ITERATIONS = 3
WHITENING_ROWS_PER_NEIGHBOR = 30
WHITENING_NEIGHBOR_RANGE = (5, 20)
WHITENING_RIDGE_DIVISOR = 100  # the ridge is the mean eigenvalue divided by this

# Classical multidimensional scaling
MDS_OVERSAMPLES = 10
MDS_ITERATIONS = 2
MDS_MIN_VARIANCE_FRACTION = 1e-5


def compute_directions(points: np.ndarray) -> np.ndarray:
    """Return unit-length rows after dividing each axis by √std. Low-dimensional `points` are returned unchanged."""
    if points.shape[1] <= MAX_LOW_DIMENSION:
        return points
    return normalize(points / np.sqrt(points.std(axis=0)))


def standardize_columns(values: np.ndarray) -> np.ndarray:
    """Scale each column to mean 0 and variance 1."""
    values = scale_by_range(values)  # the squares of extreme values would overflow or underflow
    return (values - values.mean(axis=0)) / np.maximum(values.std(axis=0), MIN_STANDARD_DEVIATION)


def scale_by_range(values: np.ndarray) -> np.ndarray:
    """Scale each column to [0, 1]. Rounding to single precision makes the result independent of the units."""
    ranges = np.ptp(values, axis=0)
    return ((values - values.min(axis=0)) / np.where(ranges > 0, ranges, 1)).astype(np.float32)


def compute_principal_axes(centered: np.ndarray) -> np.ndarray:
    """Return up to `MAX_AXES` orthonormal axes, of shape (n_columns, n_axes), by decreasing variance."""
    n_rows, n_columns = centered.shape
    if n_columns <= MAX_EXACT_PCA_COLUMNS:
        eigenvalues, eigenvectors = np.linalg.eigh((centered.T @ centered).astype(float))
        kept = np.flatnonzero(eigenvalues >= PCA_MIN_VARIANCE_FRACTION * eigenvalues[-1])[::-1][:MAX_AXES]
        return eigenvectors[:, kept].astype(np.float32)

    subspace_size = min(MAX_AXES + PCA_OVERSAMPLES, n_rows)
    row_subspace = np.random.default_rng(0).standard_normal((n_rows, subspace_size), np.float32)
    for _ in range(PCA_ITERATIONS):
        row_subspace = centered @ (centered.T @ np.linalg.qr(row_subspace)[0])
    column_subspace = centered.T @ np.linalg.qr(row_subspace)[0]
    eigenvalues, eigenvectors = np.linalg.eigh((column_subspace.T @ column_subspace).astype(float))
    kept = np.flatnonzero(eigenvalues > PCA_MIN_VARIANCE_FRACTION * eigenvalues[-1])[::-1][:MAX_AXES]
    return column_subspace @ (eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])).astype(np.float32)


def compute_principal_components(points: np.ndarray) -> np.ndarray:
    """Return the coordinates of `points` on their principal axes, of shape (n_rows, n_axes)."""
    centered = (points - points.mean(axis=0)).astype(np.float32)
    return centered @ compute_principal_axes(centered)


def whiten_by_neighbors(points: np.ndarray) -> np.ndarray:
    """Transform the leading axes of `points` so that the differences between nearest neighbors are isotropic."""
    points = points[:, :MAX_WHITENED_AXES]
    if points.shape[1] <= MAX_STANDARDIZED_AXES:
        points = standardize_columns(points)
    n_neighbors = np.clip(len(points) // WHITENING_ROWS_PER_NEIGHBOR, *WHITENING_NEIGHBOR_RANGE)
    for _ in range(WHITENING_ITERATIONS):
        neighbor_indices = Space.from_points(points).find_neighbors(n_neighbors).indices
        differences = (points[:, None] - points[neighbor_indices]).reshape(-1, points.shape[1])
        variances, axes = np.linalg.eigh((differences.T @ differences).astype(float) / len(differences))
        if variances[-1] <= 0:
            break
        ridge = variances.mean() / WHITENING_RIDGE_DIVISOR
        points = points @ (axes / np.sqrt(np.abs(variances) + ridge)).astype(np.float32)
    return compute_principal_components(points)


def compute_euclidean_distances(points: np.ndarray) -> np.ndarray:
    """Return the distance matrix, computed in double precision and rounded to single."""
    return euclidean_distances(points.astype(float)).astype(np.float32)


def compute_principal_coordinates(squared_distances: np.ndarray, max_axes: int) -> np.ndarray:
    """Embed a square matrix by classical scaling. Return up to `max_axes` coordinates, by decreasing variance."""
    gram = squared_distances.mean(axis=0) - squared_distances  # twice the Gram matrix, once it is centered
    gram -= gram.mean(axis=1, keepdims=True)
    subspace_size = min(max_axes + MDS_OVERSAMPLES, len(gram))
    subspace = randomized_range_finder(
        gram, size=subspace_size, n_iter=MDS_ITERATIONS, power_iteration_normalizer="LU", random_state=0
    )
    eigenvalues, eigenvectors = np.linalg.eigh((subspace.T @ gram @ subspace).astype(float) / 2)
    kept = np.flatnonzero(eigenvalues > MDS_MIN_VARIANCE_FRACTION * eigenvalues[-1])[::-1][:max_axes]
    return subspace @ eigenvectors[:, kept] * np.sqrt(eigenvalues[kept])
