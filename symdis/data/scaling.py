"""Make a table's columns independent of their units: scaling, winsorizing and the embedding of cyclic columns."""

from typing import Literal, NamedTuple

import numpy as np

type Scaling = Literal["standard", "range"]

MAX_SCALED_MAGNITUDE = 1e9  # an outlier's square must not overflow single precision
CACHE_BLOCK_CELL_COUNT = 1 << 16

MIN_TAIL_COUNT = 2  # values at each end that winsorizing may clip
ROWS_PER_TAIL_VALUE = 400  # it may clip one more for each this many rows
MIN_ROWS_PER_TAIL_VALUE = 10  # a smaller table is not winsorized
WINSORIZING_MARGIN = 0.25  # as a fraction of the range between the tails


class ScaledTable(NamedTuple):
    """The non-constant columns of a table, scaled."""

    values: np.ndarray  # shape (n_rows, n_varying_columns)
    column_indices: np.ndarray  # their indices in the table
    scales: np.ndarray  # their divisors
    categorical: np.ndarray  # a mask of the categorical ones


def scale_columns(values: np.ndarray, categorical: np.ndarray, scaling: Scaling = "standard") -> ScaledTable:
    """Scale the columns of `values`, of shape (n_rows, n_columns) and without NaN, and drop the constant ones.

    "standard" subtracts the median and divides by the winsorized standard deviation; "range" maps to [0, 1]. Columns in
    the mask `categorical` are only shifted to start at 0. The result is rounded to single precision, which removes the
    rounding errors that depend on the original units.
    """
    minima, maxima = values.min(axis=0), values.max(axis=0)
    varying_indices = np.flatnonzero(maxima > minima)
    scaled_values = np.empty((len(values), len(varying_indices)), order="F")
    scales = np.empty(len(varying_indices))
    block_size = max(1, CACHE_BLOCK_CELL_COUNT // len(values))
    for start in range(0, len(varying_indices), block_size):
        block_slice = slice(start, start + block_size)
        indices = varying_indices[block_slice]
        block = values[:, indices]
        if scaling == "standard":
            offsets = _compute_medians(block)
            spreads = _compute_winsorized_std(block)
        else:
            offsets = minima[indices]
            spreads = maxima[indices] - offsets
        scales[block_slice] = np.where(categorical[indices], 1.0, spreads)
        block = (block - np.where(categorical[indices], minima[indices], offsets)) / scales[block_slice]
        scaled_values[:, block_slice] = np.clip(block, -MAX_SCALED_MAGNITUDE, MAX_SCALED_MAGNITUDE).astype(np.float32)
    return ScaledTable(scaled_values, varying_indices, scales, categorical[varying_indices])


def winsorize_columns(values: np.ndarray) -> np.ndarray:
    """Clip the few extreme values of each column of `values` to a margin around the range of the others."""
    tail_count = MIN_TAIL_COUNT + len(values) // ROWS_PER_TAIL_VALUE
    if len(values) < MIN_ROWS_PER_TAIL_VALUE * tail_count:
        return values
    low, high = np.sort(values, axis=0)[[tail_count, -1 - tail_count]]
    margin = np.where(high > low, (high - low) * WINSORIZING_MARGIN, np.inf)
    return np.clip(values, low - margin, high + margin)


def embed_cyclic_columns(values: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Map `values`, of shape (n_rows, n_columns), to unit circles: all cosines, then all sines."""
    angles = values * (2 * np.pi / periods)
    return np.hstack([np.cos(angles), np.sin(angles)])


def _compute_medians(values: np.ndarray) -> np.ndarray:
    # Sorting is several times faster than the selection in np.median.
    middle_indices = [(len(values) - 1) // 2, len(values) // 2]
    return np.sort(values, axis=0)[middle_indices].mean(axis=0)


def _compute_winsorized_std(values: np.ndarray) -> np.ndarray:
    values = winsorize_columns(values)
    ranges = np.ptp(values, axis=0)  # normalize first, or the squares of extreme magnitudes overflow or underflow
    return ((values - values.min(axis=0)) / ranges).std(axis=0) * ranges
