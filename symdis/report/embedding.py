"""2-D embeddings of dissimilarity matrices: of individual rows, or microaggregated for the page.

Private functions represent a point (x, y) as the complex number x + yj.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from symdis.data.disclosure import MIN_GROUP_SIZE
from symdis.neighbors.embeddings import compute_principal_coordinates

# Choice between classical scaling and the force-directed layout
MAX_NEIGHBORS = 10
MIN_ROWS_PER_NEIGHBOR = 10
MAX_PURITY_LOSS = 0.1
BULK_QUANTILE = 0.95
MAX_RADIUS_RATIO = 15  # of the farthest point to BULK_QUANTILE

# Jitter
LINE_ASPECT_RATIO = 3
COINCIDENCE_DECIMALS = 4
RADIUS_TO_JITTER_RATIO = 40

# Force-directed layout
LAYOUT_ITERATIONS = 150
CLIP_QUANTILE = 0.9
CLIP_ROW_STEP = 8
INITIAL_SCALE = 4
INITIAL_JITTER = 0.01
NEGATIVE_SAMPLE_RATE = 3
REPULSION_SOFTENING = 0.1
STEP_SIZE = 3

OUTLIER_DISTANCE_FACTOR = 1.5  # times the median distance between two rows of the cluster


class Embeddings(NamedTuple):
    points: dict[str, np.ndarray]  # by title, shape (n_points, 2)
    labels: np.ndarray  # (n_points,)
    preserves_distances: bool  # True for classical scaling, False for the force-directed layout
    has_vertical_jitter: bool = False  # some embedding is 1-D, and its y coordinate is random
    has_overplotting_jitter: bool = False  # most points of some embedding coincide, and are jittered
    groups: Mapping[str, list[np.ndarray]] = frozendict()  # by title, the row indices of each aggregated point


def compute_embeddings(matrices: Mapping[str, np.ndarray], labels: np.ndarray) -> Embeddings:
    """Embed each of `matrices`, shape (n_rows, n_rows), by the same method.

    The method is classical scaling, unless that mixes clusters which the first matrix separates or is dominated by
    outliers. `labels` choose the method and do not affect positions.
    """
    distances = {title: _normalize_distances(matrix) for title, matrix in matrices.items()}
    embeddings = _align_embeddings({title: _compute_classical_scaling(matrix) for title, matrix in distances.items()})
    first_title = next(iter(distances))
    original_purity = _compute_neighbor_purity(distances[first_title], labels)
    embedded_purity = _compute_neighbor_purity(abs(embeddings[first_title][:, None] - embeddings[first_title]), labels)
    if original_purity - embedded_purity > MAX_PURITY_LOSS or any(map(_is_dominated_by_outliers, embeddings.values())):
        layouts = _align_embeddings({title: _compute_force_layout(matrix) for title, matrix in distances.items()})
        return Embeddings(_to_coordinates(layouts), labels, preserves_distances=False)

    collinear = [points for points in embeddings.values() if not points.imag.any()]
    for points in collinear:
        points.imag = np.random.default_rng(0).uniform(0, np.ptp(points.real) / LINE_ASPECT_RATIO, len(points))
    overplotted = [points for points in embeddings.values() if _is_overplotted(points)]
    for points in overplotted:
        points += _draw_jitter(np.random.default_rng(0), abs(points).max() / RADIUS_TO_JITTER_RATIO, len(points))
    return Embeddings(
        _to_coordinates(embeddings),
        labels,
        preserves_distances=True,
        has_vertical_jitter=bool(collinear),
        has_overplotting_jitter=bool(overplotted),
    )


def compute_aggregated_embeddings(matrices: Mapping[str, np.ndarray], labels: np.ndarray) -> Embeddings | None:
    """Return embeddings whose points are means of at least `MIN_GROUP_SIZE` rows, or None if no cluster has that many.

    An embedding of single rows can be inverted to their values. Outliers are dropped before the embedding, since they
    would determine its axes and dominate their group's mean.
    """
    is_inlier = np.all([_detect_inliers(_normalize_distances(matrix), labels) for matrix in matrices.values()], axis=0)
    inlier_counts = np.bincount(labels + 1, is_inlier)
    indices = np.flatnonzero(is_inlier & (inlier_counts[labels + 1] >= MIN_GROUP_SIZE))
    if not len(indices):
        return None
    inlier_matrices = {title: matrix[np.ix_(indices, indices)] for title, matrix in matrices.items()}
    embeddings = compute_embeddings(inlier_matrices, labels[indices])
    clusters, sizes = np.unique(embeddings.labels, return_counts=True)
    cluster_members = [np.flatnonzero(embeddings.labels == cluster) for cluster in clusters]
    means, row_groups = {}, {}
    for title, points in embeddings.points.items():
        groups = [group for members in cluster_members for group in _split_into_groups(points, members)]
        means[title] = np.array([points[group].mean(axis=0) for group in groups])
        row_groups[title] = [np.sort(indices[group]) for group in groups]  # the order of a split reveals positions
    return embeddings._replace(points=means, labels=np.repeat(clusters, sizes // MIN_GROUP_SIZE), groups=row_groups)


def _detect_inliers(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that have `MIN_GROUP_SIZE` rows of their cluster nearby, counting themselves."""
    is_inlier = np.zeros(len(labels), dtype=bool)
    for cluster in np.unique(labels):
        indices = np.flatnonzero(labels == cluster)
        within_cluster = distances[np.ix_(indices, indices)]
        radius = OUTLIER_DISTANCE_FACTOR * np.median(within_cluster)
        is_inlier[indices] = np.count_nonzero(within_cluster <= radius, axis=1) >= MIN_GROUP_SIZE
    return is_inlier


def _split_into_groups(points: np.ndarray, indices: np.ndarray) -> list[np.ndarray]:
    """Split `indices` recursively into `len(indices) // MIN_GROUP_SIZE` groups of nearby `points`."""
    group_count = len(indices) // MIN_GROUP_SIZE
    if group_count < 2:
        return [indices]
    # Splits along the principal axis, unlike those along x or y, do not line the means up in a grid.
    centered = points[indices] - points[indices].mean(axis=0)
    principal_axis = np.linalg.eigh(centered.T @ centered).eigenvectors[:, -1]
    ordered = indices[np.argsort(centered @ principal_axis, kind="stable")]
    boundary = len(indices) * (group_count // 2) // group_count
    return _split_into_groups(points, ordered[:boundary]) + _split_into_groups(points, ordered[boundary:])


def _normalize_distances(matrix: np.ndarray) -> np.ndarray:
    """Return `matrix` in [0, 1] with a zero diagonal. An unconstrained formula guarantees neither sign nor diagonal."""
    distances = matrix - min(matrix.min(), 0)
    np.fill_diagonal(distances, 0)
    return (distances / (distances.max() or 1)).astype(np.float32)


def _compute_classical_scaling(distances: np.ndarray) -> np.ndarray:
    coordinates = compute_principal_coordinates(np.square(distances), 2)
    coordinates *= np.where((coordinates**3).sum(axis=0) < 0, -1, 1)  # an eigenvector's sign is arbitrary
    return coordinates @ np.array([1, 1j])[: coordinates.shape[1]]


def _is_dominated_by_outliers(points: np.ndarray) -> bool:
    radii = abs(points - np.median(points.real) - 1j * np.median(points.imag))
    return bool(0 < np.quantile(radii, BULK_QUANTILE) < radii.max() / MAX_RADIUS_RATIO)


def _is_overplotted(points: np.ndarray) -> bool:
    return len(np.unique(points.round(COINCIDENCE_DECIMALS))) < len(points) / 2


def _draw_jitter(rng: np.random.Generator, standard_deviation: float, point_count: int) -> np.ndarray:
    return rng.normal(0, standard_deviation, (point_count, 2)) @ [1, 1j]


def _align_embeddings(embeddings: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    first_title, *other_titles = embeddings
    return embeddings | {title: _align_points(embeddings[title], embeddings[first_title]) for title in other_titles}


def _align_points(points: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Rotate and reflect `points` onto `reference` (orthogonal Procrustes). A 1-D embedding stays horizontal."""
    if not points.imag.any():
        return -points if points.real @ reference.real < 0 else points
    oriented = max(points, points.conj(), key=lambda candidate: round(abs(np.vdot(candidate, reference)), 6))
    return oriented * np.exp(1j * np.angle(np.vdot(oriented, reference)))


def _to_coordinates(embeddings: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {title: np.column_stack([points.real, points.imag]) for title, points in embeddings.items()}


def _find_neighbor_indices(distances: np.ndarray) -> np.ndarray:
    n_neighbors = min(MAX_NEIGHBORS, max(1, len(distances) // MIN_ROWS_PER_NEIGHBOR))
    infinite_diagonal = np.diag(np.full(len(distances), np.inf, np.float32))
    return np.argpartition(distances + infinite_diagonal, n_neighbors - 1)[:, :n_neighbors]


def _compute_neighbor_purity(distances: np.ndarray, labels: np.ndarray) -> float:
    """Return the fraction of nearest neighbors that have their row's label."""
    return float((labels[_find_neighbor_indices(distances)] == labels[:, None]).mean())


def _compute_force_layout(distances: np.ndarray) -> np.ndarray:
    """Attract each point to its neighbors and repel it from random points, with a linearly decaying learning rate."""
    rng = np.random.default_rng(0)
    neighbor_indices = _find_neighbor_indices(distances).T
    n_neighbors, point_count = neighbor_indices.shape
    max_distance = np.quantile(distances[::CLIP_ROW_STEP], CLIP_QUANTILE) or 1
    initial_points = _compute_classical_scaling(_normalize_distances(np.minimum(distances, max_distance)))
    jitter = _draw_jitter(rng, INITIAL_JITTER, point_count)
    points = (INITIAL_SCALE * initial_points / (initial_points.std() or 1) + jitter).astype(np.complex64)
    for learning_rate in np.linspace(1, 0, LAYOUT_ITERATIONS, endpoint=False, dtype=np.float32):
        to_neighbors = points[neighbor_indices] - points
        attraction_weights = 1 / (1 + np.square(to_neighbors.real) + np.square(to_neighbors.imag))
        negative_indices = rng.integers(point_count, size=(NEGATIVE_SAMPLE_RATE * n_neighbors, point_count))
        from_negatives = points - points[negative_indices]
        squared_distances = np.square(from_negatives.real) + np.square(from_negatives.imag)
        repulsion_weights = 1 / ((REPULSION_SOFTENING + squared_distances) * (1 + squared_distances))
        forces = (to_neighbors * attraction_weights).sum(axis=0) + (from_negatives * repulsion_weights).sum(axis=0)
        points += learning_rate * forces * STEP_SIZE / n_neighbors
    return points
