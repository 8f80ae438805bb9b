"""Statistical disclosure control: no stored statistic may reveal a value of fewer than `MIN_GROUP_SIZE` rows.

Two rules cover every statistic. It is computed from top-coded data, in which the outliers of a column are invisible.
It is then rounded: a mean by as much as one row can move it, so that the difference of two means reveals no row, and a
quantile or a scale to a grid, so that it is no order statistic.

Tables have shape (n_rows, n_columns), are dense or sparse, and hold NaN for a missing value.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from symdis.utils.arrays import BLOCK_CELL_COUNT

MIN_GROUP_SIZE = 5
SCALE_DIGITS = 3  # significant digits of a stored spread or weight

_MAX_TRIMMED_FRACTION = 0.2  # of a column's values at each end, so that a small table keeps its spread
_BOUND_STEP_FRACTION = 0.25  # of the trimmed range
_GRID_MANTISSAS = np.array([1.0, 2.0, 5.0, 10.0])
_MAX_EXPONENT = 300
_STEP_DECIMALS = 6  # of a ratio to a grid step, so that a rounding error selects no other step or multiple


def compute_grid_step(min_step: Any) -> np.ndarray:
    """Return the smallest of ..., 0.1, 0.2, 0.5, 1, 2, 5, ... that is at least `min_step`; 0 for 0 or NaN."""
    is_positive = np.asarray(min_step) > 0
    min_step = np.clip(np.where(is_positive, min_step, 1.0), 10.0**-_MAX_EXPONENT, 10.0**_MAX_EXPONENT)
    power = 10.0 ** np.floor(np.log10(min_step))
    mantissa_indices = np.searchsorted(_GRID_MANTISSAS, min_step / power - 10.0**-_STEP_DECIMALS)
    return np.where(is_positive, power * _GRID_MANTISSAS[mantissa_indices], 0)


def round_to_grid(values: Any, min_step: Any, rounding: Callable[[Any], Any] = np.round) -> np.ndarray:
    """Round `values` to multiples of `compute_grid_step(min_step)`. A step of 0 leaves them unchanged."""
    step = compute_grid_step(min_step)
    with np.errstate(all="ignore"):
        multiples = rounding(np.round(values / step, _STEP_DECIMALS))
        # Dividing by an integer gives 0.3, where multiplying by 0.1 gives 0.30000000000000004.
        rounded = np.where(step < 1, multiples / np.round(1 / step), multiples * step)
    return np.where(np.isfinite(rounded), rounded, values) + 0.0  # turns -0.0 into 0.0


def round_significant(values: Any, digits: int = SCALE_DIGITS) -> np.ndarray:
    """Round `values` to `digits` significant digits."""
    with np.errstate(divide="ignore"):
        return round_to_grid(values, 10.0 ** (np.floor(np.log10(np.abs(values))) + 1 - digits))


def round_means(means: Any, ranges: Any, row_counts: Any) -> np.ndarray:
    """Round means of `row_counts` values that span `ranges` by as much as one value can move them.

    A sum that is recovered from such a mean is uncertain by the range of its values.
    """
    with np.errstate(all="ignore"):
        return round_to_grid(means, ranges / row_counts)


def compute_ranges(values: Any) -> np.ndarray:
    """Return each column's maximum less its minimum, ignoring missing values."""
    if sparse.issparse(values):
        return (values.nanmax(axis=0) - values.nanmin(axis=0)).toarray().ravel()
    return np.fmax.reduce(values) - np.fmin.reduce(values)


def compute_bounds(values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's lower and upper top-coding bound, which do not depend on its four values at either end.

    The range from the fifth lowest to the fifth highest value is extended by its length on both sides, and rounded
    outward. Fewer values are trimmed from a column that has under 20. Both bounds are 0 for a column that is missing
    in all but four rows.
    """
    if sparse.issparse(values):
        low, high, value_counts = _compute_sparse_trimmed_extremes(values.tocsc())
    else:
        low, high, value_counts = _compute_dense_trimmed_extremes(values)
    with np.errstate(over="ignore"):
        span = high - low
        lower = round_to_grid(low - span, span * _BOUND_STEP_FRACTION, np.floor)
        upper = round_to_grid(high + span, span * _BOUND_STEP_FRACTION, np.ceil)
    is_suppressed = value_counts <= _count_trimmed_values(values.shape[0])
    return np.where(is_suppressed, 0.0, lower), np.where(is_suppressed, 0.0, upper)


def top_code(values: Any, exempt: np.ndarray | None = None) -> Any:
    """Return a copy of `values` with each column clipped to `compute_bounds`. Missing values stay missing.

    A column in which fewer than five rows differ from the rest becomes constant. `exempt` is a mask of the columns to
    leave unchanged, such as category codes.
    """
    lower, upper = compute_bounds(values)
    if exempt is not None:
        lower[exempt], upper[exempt] = -np.inf, np.inf
    if not sparse.issparse(values):
        return np.clip(values, lower, upper)
    coded = sparse.csr_array(values, dtype=np.float64, copy=True)
    coded.eliminate_zeros()
    np.clip(coded.data, lower[coded.indices], upper[coded.indices], out=coded.data)
    coded_zeros = np.clip(0.0, lower, upper)
    columns = np.flatnonzero(coded_zeros)  # nearly full columns, whose few implicit zeros are outliers
    rows, indices = np.nonzero(coded[:, columns].toarray() == 0)
    return coded + sparse.csr_array((coded_zeros[columns[indices]], (rows, columns[indices])), shape=coded.shape)


def _count_trimmed_values(value_counts: Any) -> Any:
    return np.minimum(MIN_GROUP_SIZE - 1, (np.asarray(value_counts) * _MAX_TRIMMED_FRACTION).astype(int))


def _compute_dense_trimmed_extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's lowest and highest value after trimming, and its number of values."""
    blocks = []
    block_size = max(1, BLOCK_CELL_COUNT // len(values))
    for start in range(0, max(values.shape[1], 1), block_size):
        sorted_values = values[:, start : start + block_size].T.astype(np.float64, order="C")
        sorted_values.sort()  # NaN sorts last
        value_counts = np.count_nonzero(~np.isnan(sorted_values), axis=1)
        trimmed_counts = _count_trimmed_values(value_counts)
        columns = np.arange(len(sorted_values))
        blocks.append(
            (
                sorted_values[columns, trimmed_counts],
                sorted_values[columns, value_counts - 1 - trimmed_counts],
                value_counts,
            )
        )
    low, high, value_counts = map(np.concatenate, zip(*blocks, strict=True))
    return low, high, value_counts


def _compute_sparse_trimmed_extremes(values: sparse.csc_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the same for a sparse table, whose implicit zeros rank between its negative and other stored values."""
    n_rows, n_columns = values.shape
    stored_counts = np.diff(values.indptr)
    columns = np.repeat(np.arange(n_columns), stored_counts)
    sorted_values = np.append(values.data[np.lexsort((values.data, columns))], 0.0)
    negative_counts = np.bincount(columns[values.data < 0], minlength=n_columns)
    value_counts = n_rows - np.bincount(columns[np.isnan(values.data)], minlength=n_columns)
    zero_counts = n_rows - stored_counts
    trimmed_counts = _count_trimmed_values(value_counts)

    def select_rank(ranks: np.ndarray) -> np.ndarray:
        is_negative = ranks < negative_counts
        is_zero = ~is_negative & (ranks < negative_counts + zero_counts)
        stored_indices = values.indptr[:-1] + np.where(is_negative, ranks, ranks - zero_counts)
        return sorted_values[np.where(is_zero, -1, stored_indices)]  # the last entry is the appended zero

    return select_rank(trimmed_counts), select_rank(value_counts - 1 - trimmed_counts), value_counts
