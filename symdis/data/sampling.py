"""Sample and order the rows of a dense or sparse table that is in memory."""

from typing import Any

import numpy as np

from symdis.data.schema import Schema
from symdis.data.small_clusters import (
    MAX_LANDMARKS,
    compute_candidate_count,
    compute_cluster_quota,
    compute_landmark_distances,
    detect_small_clusters,
    embed_rows,
)
from symdis.utils.arrays import to_dense

MIN_LANDMARKS = 8
LANDMARK_SPACING = 4  # rows per landmark, in maximum cluster sizes, so that a small cluster rarely contains one
MAX_CANONICAL_ORDER_RATIO = 2  # of the row count to the size of a weighted sample; a larger table is only shuffled
SORT_KEY_BLOCK_SIZE = 32  # columns
DISTINCT_ROW_BLOCK_FACTOR = 10  # rows per block, as a multiple of the limit


def count_distinct_rows(values: Any, limit: int) -> int:
    """Return the number of distinct rows of `values`, or `limit` as soon as that many are found."""
    distinct_rows: set[bytes] = set()
    block_size = DISTINCT_ROW_BLOCK_FACTOR * limit
    for start in range(0, values.shape[0], block_size):
        # Give all NaNs one bit pattern, and turn -0.0 into 0.0.
        block = np.nan_to_num(to_dense(values[start : start + block_size]), nan=np.inf) + 0.0
        distinct_rows.update(map(bytes, block))
        if len(distinct_rows) >= limit:
            return limit
    return len(distinct_rows)


def compute_canonical_order(values: np.ndarray) -> np.ndarray:
    """Return a fixed shuffle of the rows' lexicographic order, so that neither row order nor units break a tie."""
    row_count, column_count = values.shape
    order = np.arange(row_count)
    tied_ranks = np.arange(row_count)
    tie_groups = np.zeros(row_count, np.intp)
    for start in range(0, column_count, SORT_KEY_BLOCK_SIZE):  # later columns matter only for rows that still tie
        tied_rows = order[tied_ranks]
        block = to_dense(values[:, start : start + SORT_KEY_BLOCK_SIZE][tied_rows])
        keys = np.column_stack([tie_groups, block]).astype(np.float64)
        keys[np.isnan(keys)] = np.inf
        block_order = np.lexsort(keys.T[::-1])
        order[tied_ranks] = tied_rows[block_order]
        keys = keys[block_order]
        tie_groups = np.cumsum(np.append(False, (keys[1:] != keys[:-1]).any(axis=1)))
        is_tied = np.bincount(tie_groups)[tie_groups] > 1
        tied_ranks, tie_groups = tied_ranks[is_tied], tie_groups[is_tied]
        if len(tied_ranks) == 0:
            break
    return order[np.random.default_rng(0).permutation(row_count)]


def sample_rows(
    values: Any,
    size: int,
    rng: np.random.Generator,
    required_indices: np.ndarray | None = None,
    *,
    schema: Schema | None = None,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return the ascending indices of at most `size` rows: a random sample that oversamples small, isolated clusters.

    `values` has shape (n_rows, n_columns), and `schema` identifies its categorical and cyclic columns. Rows in
    `required_indices` are taken first, up to half of the sample. With `weights`, of shape (n_rows,), rows are drawn in
    proportion to their weight and may repeat, and the sample is no larger than the number of positive weights.
    """
    row_count = values.shape[0]
    if weights is not None and weights.min() < weights.max():
        drawn_indices = _sample_systematically(values, weights, min(size, int(np.count_nonzero(weights))), rng)
    elif row_count > size:
        drawn_indices = rng.permutation(row_count)[:size]
    else:
        drawn_indices = np.arange(row_count)

    priority_groups = [np.empty(0, np.intp)]
    if required_indices is not None and (row_count > size or weights is not None):
        priority_groups.append(rng.permutation(required_indices)[: len(drawn_indices) // 2])
    if len(drawn_indices) == size < row_count:
        quota = compute_cluster_quota(size)
        clusters = _find_undersampled_clusters(values, drawn_indices, quota, schema)
        priority_groups += [rng.permutation(cluster)[:quota] for cluster in clusters]
    priority_indices = np.concatenate(priority_groups)
    if weights is not None:
        priority_indices = priority_indices[weights[priority_indices] > 0]
    return _merge_priority_rows(priority_indices, drawn_indices)


def validate_sample_weight(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Return the `sample_weight` argument of `fit` as float64 of shape (n_rows,), or None if it is None."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight needs one number for each of the {n_rows} rows; got shape {weights.shape}.")
    invalid_indices = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(invalid_indices) > 0:
        index = invalid_indices[0]
        raise ValueError(f"A weight must be finite and at least 0, but that of row {index} is {weights[index]}.")
    if np.count_nonzero(weights) < 2:
        raise ValueError("At least two rows need a weight above zero.")
    return weights


def _sample_systematically(values: Any, weights: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw at equal steps of the cumulative weight, so that each row's count is within 1 of its expectation."""
    if len(weights) <= MAX_CANONICAL_ORDER_RATIO * size:
        order = compute_canonical_order(values)
    else:
        order = rng.permutation(len(weights))
    order = order[weights[order] > 0]
    cumulative_weights = np.cumsum(weights[order] / weights.max())
    thresholds = (np.arange(size) + rng.random()) * cumulative_weights[-1] / size
    return rng.permutation(order[np.searchsorted(cumulative_weights[:-1], thresholds, side="right")])


def _find_undersampled_clusters(
    values: Any, drawn_indices: np.ndarray, quota: int, schema: Schema | None
) -> list[np.ndarray]:
    """Return the row indices of the isolated clusters that are expected to have under `quota` rows in the sample."""
    row_count = values.shape[0]
    points = embed_rows(values, values[drawn_indices], schema)
    max_cluster_size = quota * row_count // len(drawn_indices)
    landmark_count = min(MAX_LANDMARKS, MIN_LANDMARKS + row_count // max_cluster_size // LANDMARK_SPACING)
    distances = compute_landmark_distances(points, points[drawn_indices[:landmark_count]])
    candidate_indices = np.argsort(-distances, kind="stable")[: compute_candidate_count(row_count)]
    return detect_small_clusters(points, candidate_indices, distances[candidate_indices], max_cluster_size)


def _merge_priority_rows(priority_indices: np.ndarray, drawn_indices: np.ndarray) -> np.ndarray:
    """Return `drawn_indices`, sorted, with each priority row replacing its own first draw or else the last draw."""
    distinct_indices, first_occurrences = np.unique(priority_indices, return_index=True)
    _, first_draws = np.unique(drawn_indices, return_index=True)
    other_indices = np.delete(drawn_indices, first_draws[np.isin(drawn_indices[first_draws], distinct_indices)])
    merged_indices = np.concatenate([priority_indices[np.sort(first_occurrences)], other_indices])
    return np.sort(merged_indices[: len(drawn_indices)])


def sample_uniform_indices(row_count: int, size: int) -> np.ndarray:
    """Return the ascending indices of `size` of `row_count` rows, or of all if there are fewer. The seed is fixed."""
    if row_count <= size:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, size, replace=False))
