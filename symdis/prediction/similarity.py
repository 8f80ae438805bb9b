"""Find the rows that are nearest to one row, in memory that does not grow with the row count."""

from collections.abc import Callable

import numpy as np

from symdis.formula.evaluation import to_column_major
from symdis.neighbors.metrics import Metric
from symdis.neighbors.space import validate_and_round_distances
from symdis.prediction.assignment import replace_overflows


def compute_query_distances(metric: Metric, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the distances from `query` (1, n_coordinates) to `rows`; NaN for a row without an observed coordinate."""
    distances = metric.evaluate_between(to_column_major(query), to_column_major(rows))[0]
    distances = validate_and_round_distances(replace_overflows(distances))
    if rows.shape[1]:  # a constant formula has no coordinates
        distances[np.isnan(rows).all(axis=1)] = np.nan
    return distances


def find_nearest_rows(
    compute_distances: Callable[[np.ndarray], np.ndarray], row_count: int, index: int, n_neighbors: int, block_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and distances of the other rows that are nearest to row `index`. Ties resolve by index.

    `compute_distances(row_indices)` returns the distances from the first of these rows to each of them, with NaN for a
    row that has no observed value.
    """
    nearest_indices, nearest_distances = np.empty(0, np.int64), np.empty(0)
    for start in range(0, row_count, block_size):
        # The query is encoded with each block, because an unseen level's code is valid only within one table.
        indices = np.append(index, np.arange(start, min(start + block_size, row_count)))
        distances = compute_distances(indices)
        if np.isnan(distances[0]):
            raise ValueError(f"The row at index={index} has no value in any column that the dissimilarity reads.")
        threshold = nearest_distances[-1] if len(nearest_distances) == n_neighbors else np.inf
        is_candidate = (distances < threshold) & (indices != index)
        indices = np.append(nearest_indices, indices[is_candidate])
        distances = np.append(nearest_distances, distances[is_candidate])
        order = np.argsort(distances, kind="stable")[:n_neighbors]
        nearest_indices, nearest_distances = indices[order], distances[order]
    return nearest_indices, nearest_distances
