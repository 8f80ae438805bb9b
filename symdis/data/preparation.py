"""Sample a table that is larger than memory in one pass, by reservoir sampling.

Each row gets a random key, and the rows with the lowest keys are a uniform sample. The reservoir also keeps the most
remote rows, so that small, isolated clusters can be oversampled as in `sampling.sample_rows`.
"""

from collections.abc import Collection, Iterable
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
lazy import dask

from symdis.data.small_clusters import (
    MAX_LANDMARKS,
    compute_candidate_count,
    compute_cluster_quota,
    compute_landmark_distances,
    detect_small_clusters,
    embed_rows,
)

STREAM_SAMPLE_SIZE = 100_000
REMOTE_ROW_COUNT = 5_000
MAX_CLUSTER_SIZE = REMOTE_ROW_COUNT // 2
MAX_CLUSTER_QUOTA = 100  # enough rows for `sample_rows` to detect the cluster again
REFERENCE_SAMPLE_SIZE = 1_000  # rows that standardize the columns and supply the landmarks
REMOTE_BOUNDARY_QUANTILE = 0.05  # of the remote rows' squared landmark distances
MIN_CANDIDATE_DISTANCE_FACTOR = 2  # times that quantile
BUFFER_SIZE_FACTOR = 3  # times the sample size
MERGE_FAN_IN = 4


class _Reservoir(NamedTuple):
    """The retained rows of some batches: those with the lowest keys, and those farthest from the landmarks."""

    rows: pd.DataFrame
    keys: np.ndarray
    is_remote: np.ndarray
    total_row_count: int  # includes the discarded rows


def sample_batches(
    batches: Iterable[pd.DataFrame], size: int = STREAM_SAMPLE_SIZE, seed: int = 0, ignore: Collection[Any] = ()
) -> tuple[pd.DataFrame, int]:
    """Return at most `size` rows of `batches` in their original order, and the total row count.

    Memory use is about three times `size` rows, plus one batch. Small clusters are detected in the numeric columns
    whose labels are not in `ignore`.
    """
    reservoirs: list[_Reservoir] = []
    for batch_index, batch in enumerate(batches):
        reservoirs.append(_create_reservoir(batch, seed, batch_index))
        if sum(len(reservoir.rows) for reservoir in reservoirs) > BUFFER_SIZE_FACTOR * size + REMOTE_ROW_COUNT:
            reservoirs = [_merge_reservoirs(size, ignore, *reservoirs)]
    if not reservoirs:
        raise ValueError("The table has no rows.")
    reservoir = _merge_reservoirs(size, ignore, *reservoirs)
    return _draw_sample(size, ignore, reservoir), reservoir.total_row_count


def sample_partitions(frame: Any, size: int, seed: int, ignore: Collection[Any] = ()) -> pd.DataFrame:
    """Sample the Dask data frame `frame` on its workers, like `sample_batches`. A retried task gives the same rows."""
    create_reservoir = dask.delayed(_create_reservoir)
    merge_reservoirs = partial(dask.delayed(_merge_reservoirs), size, tuple(ignore))
    reservoirs = [
        merge_reservoirs(create_reservoir(partition, seed, index)) for index, partition in enumerate(frame.to_delayed())
    ]
    while len(reservoirs) > 1:
        reservoirs = [merge_reservoirs(*group) for group in batched(reservoirs, MERGE_FAN_IN, strict=False)]
    return dask.delayed(_draw_sample)(size, tuple(ignore), reservoirs[0]).compute()


def _create_reservoir(batch: pd.DataFrame, seed: int, batch_index: int) -> _Reservoir:
    keys = np.random.default_rng([seed, batch_index]).random(len(batch))
    return _Reservoir(batch, keys, np.ones(len(batch), bool), len(batch))


def _merge_reservoirs(size: int, ignored_labels: Collection[Any], *reservoirs: _Reservoir) -> _Reservoir:
    """Concatenate `reservoirs`, and keep the `size` lowest keys and the `REMOTE_ROW_COUNT` most remote rows."""
    nonempty = [reservoir for reservoir in reservoirs if reservoir.total_row_count > 0]
    if not nonempty:
        return reservoirs[0]
    frames, keys, remote_masks, row_counts = zip(*nonempty, strict=True)
    # Concatenation loses the categorical dtype of a column whose levels differ between batches.
    rows = pd.concat(frames).astype(dict.fromkeys(frames[0].select_dtypes("category"), "category"))
    merged = _Reservoir(rows, np.concatenate(keys), np.concatenate(remote_masks), sum(row_counts))
    if len(rows) <= size + REMOTE_ROW_COUNT:
        return merged
    candidate_indices = np.flatnonzero(merged.is_remote)
    _, distances = _embed_reservoir_rows(merged, candidate_indices, ignored_labels)
    is_remote = np.zeros(len(rows), bool)
    is_remote[candidate_indices[_find_lowest_indices(-distances, REMOTE_ROW_COUNT)]] = True
    kept_indices = np.union1d(np.flatnonzero(is_remote), _find_lowest_indices(merged.keys, size))
    return _Reservoir(
        rows.take(kept_indices), merged.keys[kept_indices], is_remote[kept_indices], merged.total_row_count
    )


def _draw_sample(size: int, ignored_labels: Collection[Any], reservoir: _Reservoir) -> pd.DataFrame:
    rows = reservoir.rows
    if len(rows) <= size:
        return rows
    points, distances = _embed_reservoir_rows(reservoir, np.arange(len(rows)), ignored_labels)
    candidate_indices = _find_lowest_indices(-distances, compute_candidate_count(len(rows)))
    # Rows inside this boundary were subsampled, so any group of remote rows next to it would seem isolated.
    boundary = np.quantile(distances[reservoir.is_remote], REMOTE_BOUNDARY_QUANTILE)
    candidate_indices = candidate_indices[distances[candidate_indices] > MIN_CANDIDATE_DISTANCE_FACTOR * boundary]
    quota = min(MAX_CLUSTER_QUOTA, compute_cluster_quota(size))
    keys = reservoir.keys.copy()
    for cluster in detect_small_clusters(points, candidate_indices, distances[candidate_indices], MAX_CLUSTER_SIZE):
        keys[cluster[_find_lowest_indices(keys[cluster], quota)]] -= 1  # now below every random key
    return rows.take(np.sort(_find_lowest_indices(keys, size)))


def _embed_reservoir_rows(
    reservoir: _Reservoir, row_indices: np.ndarray, ignored_labels: Collection[Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows at `row_indices` as points, and their squared distances to the landmarks."""
    reference_indices = _find_lowest_indices(reservoir.keys, REFERENCE_SAMPLE_SIZE)
    numeric_indices = [
        index
        for index, (label, dtype) in enumerate(reservoir.rows.dtypes.items())
        if dtype.kind in "iuf" and label not in ignored_labels
    ]
    rows = reservoir.rows.iloc[:, numeric_indices].take(np.append(reference_indices, row_indices))
    values = rows.to_numpy(np.float64, na_value=np.nan)
    reference_count = len(reference_indices)
    reference_points, points = np.split(embed_rows(values, values[:reference_count], None), [reference_count])
    # With a single set of landmarks, one that fell inside a small cluster would get all of its rows discarded.
    first_distances = compute_landmark_distances(points, reference_points[:MAX_LANDMARKS:2])
    second_distances = compute_landmark_distances(points, reference_points[1:MAX_LANDMARKS:2])
    return points, np.maximum(first_distances, second_distances)


def _find_lowest_indices(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return the indices of the `max_count` lowest `values`, in ascending order of value."""
    indices = np.argpartition(values, max_count)[:max_count] if max_count < len(values) else np.arange(len(values))
    return indices[np.argsort(values[indices], kind="stable")]
