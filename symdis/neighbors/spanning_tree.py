"""Prim's algorithm on a dense dissimilarity matrix, under mutual reachability.

All state arrays have shape (n_rows,). `min_distances` holds each row's distance to the tree, and `parents` the row of
the tree that attains it. A row in the tree has infinite `core_distances` and `min_distances`, which keeps the loops
free of branches.
"""

import numpy as np

from symdis.utils.compilation import jit_inline, jit_without_nan


@jit_without_nan
def run_prim(
    matrix: np.ndarray,
    row: int,
    core_distances: np.ndarray,
    min_distances: np.ndarray,
    parents: np.ndarray,
    heights: np.ndarray,
) -> int:
    """Grow the tree from `row`, joining each new row to its entry of `parents` by an edge of its entry of `heights`.

    A `matrix` of shape (n_rows, n_rows) completes the tree. One of shape (1, n_rows) holds only the dissimilarities of
    `row`, and joins one row. Return the row that was joined last.
    """
    is_square = len(matrix) == len(parents)
    for _ in range(len(matrix) - 1 if is_square else 1):
        distances = matrix[row if is_square else 0]
        row_core_distance = core_distances[row]
        parent = np.int32(row)
        core_distances[row] = min_distances[row] = np.inf
        for j in range(len(distances)):  # unconditional stores let the loop vectorize
            reachability = distances[j] if distances[j] > core_distances[j] else core_distances[j]
            reachability = reachability if reachability > row_core_distance else row_core_distance
            is_closer = reachability < min_distances[j]
            parents[j] = parent if is_closer else parents[j]
            min_distances[j] = reachability if is_closer else min_distances[j]
        row = _find_first_minimum(min_distances)
        heights[row] = min_distances[row]
    return row


@jit_inline
def _find_first_minimum(values: np.ndarray) -> int:
    """Return `values.argmin()`. A separate running minimum for each quarter avoids one long dependency chain."""
    size = len(values) // 4
    first_min = second_min = third_min = fourth_min = values.dtype.type(np.inf)
    for j in range(size):
        first, second, third, fourth = values[j], values[size + j], values[2 * size + j], values[3 * size + j]
        first_min = first if first < first_min else first_min
        second_min = second if second < second_min else second_min
        third_min = third if third < third_min else third_min
        fourth_min = fourth if fourth < fourth_min else fourth_min
    for j in range(4 * size, len(values)):
        fourth_min = values[j] if values[j] < fourth_min else fourth_min
    start, minimum = 0, first_min
    if second_min < minimum:
        start, minimum = size, second_min
    if third_min < minimum:
        start, minimum = 2 * size, third_min
    if fourth_min < minimum:
        start, minimum = 3 * size, fourth_min
    candidates = values[start : start + size + 3]  # the last quarter includes the remainder
    index = no_match = np.int32(len(candidates))
    for j in range(len(candidates)):  # a reduction vectorizes; an early exit would not
        match = np.int32(j) if candidates[j] == minimum else no_match
        index = match if match < index else index
    return start + index  # type: ignore[return-value]  # numba widens it to int64
