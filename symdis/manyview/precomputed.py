"""Validate precomputed dissimilarity matrices. A row that is absent from a view is all NaN, and so is its column."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

_ROUNDING_TOLERANCE = 1e-5  # relative to the largest entry
_DIAGONAL_TOLERANCE_FACTOR = 100  # a diagonal computed from dot products has larger rounding errors
_BLOCK_ROW_COUNT = 256


def read_matrix(table: Any) -> np.ndarray:
    """Return `table` as non-negative dissimilarities of shape (n_rows, n_training_rows), or raise ValueError."""
    if sparse.issparse(table):
        raise ValueError("A precomputed matrix must be dense: a missing entry would count as a distance of 0.")
    matrix = check_array(table, dtype=[np.float64, np.float32], ensure_all_finite=False)
    observed = matrix
    if np.isnan(matrix.min()):
        is_absent = is_all_nan(matrix, axis=1)[:, None] | is_all_nan(matrix, axis=0)
        observed = np.where(is_absent, 0, matrix)
    minimum, maximum = observed.min(), observed.max()
    if not np.isfinite([minimum, maximum]).all():
        raise ValueError(f"The matrix is NaN or infinite at {_format_first_entry(~np.isfinite(observed))}.")
    if minimum < -_ROUNDING_TOLERANCE * abs(maximum):
        entry = _format_first_entry(observed == minimum)
        raise ValueError(f"Negative values in data: the matrix is negative at {entry}.")
    return np.maximum(matrix, 0) if minimum < 0 else matrix


def read_training_matrix(table: Any) -> np.ndarray:
    """Return `read_matrix(table)`, which must be square, symmetric and not constant, with a zero diagonal."""
    matrix = read_matrix(table)
    n_rows, n_columns = matrix.shape
    if n_rows != n_columns:
        raise ValueError(f"A precomputed matrix must be square; got shape {matrix.shape}.")

    is_absent_row = is_all_nan(matrix, axis=1)
    if is_absent_row.all():
        raise ValueError("The matrix is NaN throughout. Leave it out.")
    is_inconsistent = is_all_nan(matrix, axis=0) != is_absent_row
    if is_inconsistent.any():
        raise ValueError(f"The matrix is NaN throughout only one of row and column {is_inconsistent.argmax()}.")

    tolerance = _ROUNDING_TOLERANCE * np.nanmax(matrix)
    for start in range(0, n_rows, _BLOCK_ROW_COUNT):
        block = slice(start, start + _BLOCK_ROW_COUNT)
        is_asymmetric = np.abs(matrix[block] - matrix[:, block].T) > tolerance
        if is_asymmetric.any():
            entry = _format_first_entry(is_asymmetric, row_offset=start)
            raise ValueError(f"The matrix is not symmetric at {entry}. Average it with its transpose.")

    if n_rows > 2 and np.count_nonzero(matrix == matrix[0, 1]) >= n_rows * (n_rows - 1):
        raise ValueError("The matrix is constant: all off-diagonal entries are equal. Leave it out.")
    if (matrix.diagonal() > _DIAGONAL_TOLERANCE_FACTOR * tolerance).any():
        raise ValueError("The matrix has a diagonal that is not zero. Does it hold similarities?")
    return matrix


def is_all_nan(matrix: np.ndarray, axis: int) -> np.ndarray:
    """Return `np.isnan(matrix).all(axis)` without allocating a mask of the matrix's size."""
    return np.isnan(np.fmax.reduce(matrix, axis=axis))


def _format_first_entry(mask: np.ndarray, row_offset: int = 0) -> str:
    row, column = np.unravel_index(mask.argmax(), mask.shape)
    return f"[{row + row_offset}, {column}]"
