"""Detect small, isolated clusters that a uniform sample would miss, so that a sampler can oversample them.

Rows are embedded as standardized points. The candidates are the points farthest from a few uniformly drawn landmarks.
A dense group of candidates is a cluster if a gap separates it from all other points.
"""

from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from symdis.data.scaling import embed_cyclic_columns
from symdis.data.schema import Schema
from symdis.utils.arrays import BLOCK_CELL_COUNT, to_dense

# The embedding
MAX_DIMENSIONS = 128  # a wider table is projected randomly, which preserves distances to about 10%
MAX_Z_SCORE = 100

# The search
MAX_LANDMARKS = 128
MAX_CANDIDATES = 2_000
MAX_CANDIDATE_FRACTION = 0.25
MAX_PROBES = 32
MAX_CLUSTERS = 12
MIN_CLUSTER_SIZE = 10
DENSITY_NEIGHBOR_RANK = 5
MIN_SQUARED_DISTANCE = 1e-6

# The gap test, on logarithms of squared radii
GAP_OFFSET = 0.3
GROWTH_OFFSET = 0.02
MIN_GAP_RATIO = 1.2

# The number of sample rows reserved for each cluster
QUOTA_FRACTION = 0.02
MIN_QUOTA = 5


def compute_cluster_quota(sample_size: int) -> int:
    """Return the number of rows that a sample of `sample_size` reserves for each small cluster."""
    return max(MIN_QUOTA, int(QUOTA_FRACTION * sample_size))


def compute_candidate_count(row_count: int) -> int:
    """Return how many of the `row_count` rows, farthest from the landmarks first, are candidates."""
    return min(MAX_CANDIDATES, int(MAX_CANDIDATE_FRACTION * row_count))


def embed_rows(values: Any, reference_values: Any, schema: Schema | None) -> np.ndarray:
    """Return the rows of `values` as float32 points, standardized by `reference_values`, with 0 for missing values.

    Both tables are dense or both are sparse. Categorical columns are ignored, because every rare combination of levels
    would form a small cluster.
    """
    row_count, column_count = values.shape
    is_sparse = sparse.issparse(values)
    periods = np.zeros(column_count) if schema is None else schema.periods
    means, scales = _compute_standardization(reference_values)
    if schema is not None:
        scales[[*schema.levels, *chain(*schema.one_hot_groups)]] = 0
    scales[(scales == 0) | (periods > 0)] = np.inf
    cyclic_indices = np.flatnonzero(periods)
    dimension_count = min(column_count, MAX_DIMENSIONS)
    if column_count <= MAX_DIMENSIONS:
        projection = np.eye(column_count)
    else:
        projection = np.random.default_rng(0).normal(scale=MAX_DIMENSIONS**-0.5, size=(column_count, MAX_DIMENSIONS))

    points = np.empty((row_count, dimension_count + 2 * len(cyclic_indices)), dtype=np.float32)
    cells_per_row = dimension_count if is_sparse else max(column_count, 1)
    block_size = max(1, BLOCK_CELL_COUNT // cells_per_row)
    for start in range(0, row_count, block_size):
        rows = slice(start, start + block_size)
        block = values[rows]
        cyclic_points = embed_cyclic_columns(to_dense(block[:, cyclic_indices]), periods[cyclic_indices])
        points[rows, dimension_count:] = np.nan_to_num(cyclic_points)
        z_scores = block.multiply(1 / scales).tocsr() if is_sparse else (block - means) / scales
        cells = z_scores.data if is_sparse else z_scores
        np.clip(cells, -MAX_Z_SCORE, MAX_Z_SCORE, out=cells)
        cells[np.isnan(cells)] = 0
        needs_projection = is_sparse or column_count > MAX_DIMENSIONS
        points[rows, :dimension_count] = z_scores @ projection if needs_projection else z_scores
    return points


def _compute_standardization(values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's offset and scale."""
    if not sparse.issparse(values):
        observed = np.ma.masked_invalid(values)
        return observed.mean(axis=0).filled(0), observed.std(axis=0).filled(0)
    # Sparse columns share a unit, and scaling each separately would inflate the rare ones.
    row_count, column_count = values.shape
    rms_norm = np.sqrt(np.nansum(values.data**2) / row_count)
    return np.zeros(column_count), np.full(column_count, rms_norm if rms_norm > 0 else 1.0)


def compute_landmark_distances(points: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Return the squared distance from each of `points` to the nearest of `landmarks`."""
    landmark_norms = np.einsum("ij,ij->i", landmarks, landmarks)
    block_size = BLOCK_CELL_COUNT // len(landmarks)
    blocks = (points[start : start + block_size] for start in range(0, len(points), block_size))
    minima = np.concatenate([(landmark_norms[:, None] - 2 * landmarks @ block.T).min(axis=0) for block in blocks])
    return minima + np.einsum("ij,ij->i", points, points)


def detect_small_clusters(
    points: np.ndarray, candidate_indices: np.ndarray, landmark_distances: np.ndarray, max_cluster_size: int
) -> list[np.ndarray]:
    """Return the indices into `points` of each isolated cluster of up to about `max_cluster_size` points.

    `landmark_distances` has one entry for each of `candidate_indices`. Candidates that are far from the landmarks but
    close to each other are probed first.
    """
    if len(candidate_indices) < MIN_CLUSTER_SIZE:
        return []
    squared_norms = np.einsum("ij,ij->i", points, points)
    candidates = points[candidate_indices]
    candidate_norms = squared_norms[candidate_indices]
    squared_distances = candidate_norms - 2 * candidates @ candidates.T + candidate_norms[:, None]
    neighbor_distances = np.partition(squared_distances, DENSITY_NEIGHBOR_RANK, axis=1)[:, DENSITY_NEIGHBOR_RANK]
    priorities = landmark_distances / np.maximum(neighbor_distances, MIN_SQUARED_DISTANCE)

    clusters: list[np.ndarray] = []
    for _ in range(MAX_PROBES):
        probe = priorities.argmax()
        if priorities[probe] <= 0 or len(clusters) == MAX_CLUSTERS:
            break
        is_neighbor = squared_distances[probe] < landmark_distances[probe] / 2
        is_neighbor[probe] = True
        priorities[is_neighbor] = 0
        center = candidates[is_neighbor].mean(axis=0)
        cluster = _find_isolated_ball(squared_norms - points @ (2 * center) + center @ center, max_cluster_size)
        if len(cluster) > 0:
            priorities[np.isin(candidate_indices, cluster)] = 0
            clusters.append(cluster)
    return clusters


def _find_isolated_ball(squared_distances: np.ndarray, max_size: int) -> np.ndarray:
    """Return the indices of the points inside a gap in their `squared_distances` to a center; none without a gap.

    In a smooth density of any dimension, each doubling of the point count adds about the same to the log radius. A gap
    is a doubling that adds much more than the previous two together.
    """
    neighbor_count = min(2 * max_size + 1, len(squared_distances) - 1)
    neighbors = np.argpartition(squared_distances, neighbor_count)[:neighbor_count]
    neighbors = neighbors[np.argsort(squared_distances[neighbors], kind="stable")]
    log_radii = np.log(np.maximum(squared_distances[neighbors], MIN_SQUARED_DISTANCE))
    sizes = np.arange(MIN_CLUSTER_SIZE, neighbor_count // 2)
    outer_growth = log_radii[2 * sizes] - log_radii[sizes] - GAP_OFFSET
    inner_growth = log_radii[sizes] - log_radii[sizes // 4] + GROWTH_OFFSET
    gap_ratios = outer_growth / inner_growth
    if len(sizes) == 0 or gap_ratios.max() < MIN_GAP_RATIO:
        return neighbors[:0]
    size = sizes[gap_ratios.argmax()]
    return neighbors[log_radii < (log_radii[size] + log_radii[2 * size]) / 2]
