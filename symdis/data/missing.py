"""Detect numbers that encode a missing value, from a summary of a column that merges across batches."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from symdis.data.disclosure import MIN_GROUP_SIZE
from symdis.data.reading import match_missing_codes

_NINES = [10.0**digits - 1 for digits in range(2, 10)]
# Conventional codes. They need no repetition, and they are no individual's value.
SENTINELS = (*_NINES, *(-code for code in (*_NINES, 99.9, 99.99, 999.9, 999.99, 999.25, 9999.9)))

TAIL_LENGTH = 16  # distinct values that a summary keeps at each end
MAX_CODES_PER_TAIL = 5
MAX_CODE_DECIMALS = 2
MIN_DISTINCT_VALUES = 5  # besides the codes, unless the sign sets the code apart
MIN_DISTINCT_SCALE_VALUES = 3
POSITIVE_CODE_FACTOR = 8  # times the largest other magnitude
MAX_POSITIVE_CODE_FRACTION = 0.2  # of the rows; a more frequent value is a cluster or a ceiling, unless it is all 7-9s
NEGATIVE_CODE_FACTOR = 3  # times the range of the other values
SENTINEL_GAP_FRACTION = 0.5  # of a negative sentinel's magnitude: the minimum gap to the other values
SENTINEL_GAP_FACTOR = 2  # times their range, likewise
SENTINEL_MAGNITUDE_RATIO = 10  # a negative sentinel that exceeds every negative value by this factor needs no gap
MAX_SOLE_SENTINEL = -999  # in a column without other values
SINGLE_PRECISION_TOLERANCE = 1e-6  # relative; a code also matches its rounding to single precision
LOWER_TAIL_LENGTH = 5  # distinct values whose range a code's distance from 0 must reach


@dataclass(frozen=True)
class TailSummary:
    """The lowest and highest distinct finite values of a column, ascending, with their row counts."""

    values: np.ndarray
    counts: np.ndarray
    row_count: int

    @classmethod
    def from_values(cls, values: np.ndarray) -> Self:
        """Summarize the finite entries of `values`."""
        distinct_values, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        return cls(_select_tails(distinct_values).astype(float), _select_tails(counts), int(counts.sum()))

    def merge(self, other: Self) -> Self:
        """Return the summary of the rows of both summaries."""
        values, indices = np.unique(np.append(self.values, other.values), return_inverse=True)
        counts = np.bincount(indices, np.append(self.counts, other.counts))
        return type(self)(_select_tails(values), _select_tails(counts), self.row_count + other.row_count)


def _select_tails(array: np.ndarray) -> np.ndarray:
    return array if len(array) <= 2 * TAIL_LENGTH else np.append(array[:TAIL_LENGTH], array[-TAIL_LENGTH:])


def detect_missing_codes(values: np.ndarray) -> tuple[float, ...]:
    """Return the missing codes among the `values` of a whole column."""
    return select_missing_codes(TailSummary.from_values(values)) if screen_missing_codes(values[None])[0] else ()


def screen_missing_codes(block: np.ndarray) -> np.ndarray:
    """Return a mask of the columns that may have missing codes. `block` has shape (n_columns, n_rows)."""

    def is_candidate(extremes: np.ndarray) -> np.ndarray:
        is_repeated = np.count_nonzero(block == extremes[:, None], axis=1) >= MIN_GROUP_SIZE
        return (extremes != 0) & (is_repeated | _is_sentinel(extremes))

    # Codes are extremes, so most columns need no sort.
    may_have_codes = is_candidate(np.fmin.reduce(block, axis=1, initial=0.0))
    indices = np.flatnonzero(is_candidate(np.fmax.reduce(block, axis=1, initial=0.0)) & ~may_have_codes)
    # Counts and indicators repeat their maximum too, but lack the wide gap that precedes a positive code.
    sorted_values = np.sort(block[indices])
    lower, upper = sorted_values[:, :-1], sorted_values[:, 1:]
    has_enough_below = np.cumsum(upper > lower, axis=1, dtype=np.int32) >= MIN_DISTINCT_VALUES
    follows_gap = upper / POSITIVE_CODE_FACTOR > lower * (1 - SINGLE_PRECISION_TOLERANCE)
    may_have_codes[indices] = (has_enough_below & follows_gap).any(axis=1)
    return may_have_codes


def select_missing_codes(summary: TailSummary, ignored_codes: Collection[float] = ()) -> tuple[float, ...]:
    """Return the largest set of extreme values that all lie far outside the rest, apart from `ignored_codes`."""
    is_kept = ~match_missing_codes(summary.values, list(ignored_codes))
    values = summary.values[is_kept]
    fractions = summary.counts[is_kept] / (summary.row_count - summary.counts[~is_kept].sum())
    rounded = np.array([round(value, MAX_CODE_DECIMALS) for value in values.tolist()])
    is_round = match_missing_codes(values, rounded.tolist())
    is_candidate = is_round & (_is_sentinel(rounded) | (summary.counts[is_kept] >= MIN_GROUP_SIZE))
    max_low_count = _count_leading_candidates(is_candidate & (values < 0))
    max_high_count = _count_leading_candidates((is_candidate & (values > 0))[::-1])
    code_counts = sorted(product(range(max_low_count + 1), range(max_high_count + 1)), key=sum)
    for low_count, high_count in reversed(code_counts[1:]):  # the first is the empty set
        stop = len(values) - high_count
        low_codes, high_codes = rounded[:low_count], rounded[stop:]
        other_values = values[low_count:stop]
        are_far_above = all(
            _is_far_above(code, fraction, other_values)
            for code, fraction in zip(high_codes, fractions[stop:], strict=True)
        )
        if are_far_above and all(_is_far_below(code, low_codes[0], other_values) for code in low_codes):
            return (*low_codes.tolist(), *high_codes.tolist())
    return ()


def _count_leading_candidates(mask: np.ndarray) -> int:
    return int(np.logical_and.accumulate(mask[:MAX_CODES_PER_TAIL]).sum())


def _is_sentinel(values: float | np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.equal.outer(np.round(values, MAX_CODE_DECIMALS), SENTINELS).any(axis=-1)


def _is_far_above(code: float, row_fraction: float, other_values: np.ndarray) -> bool:
    """Return whether a positive `code` is an outlier. It may be a price or a ceiling, so it needs a wide gap."""
    if len(other_values) < MIN_DISTINCT_VALUES:
        return False
    if code <= POSITIVE_CODE_FACTOR * max(-other_values[0], other_values[-1]):
        return False
    return row_fraction <= MAX_POSITIVE_CODE_FRACTION or set(f"{code:.15g}") <= set("789.")


def _is_far_below(code: float, lowest_code: float, other_values: np.ndarray) -> bool:
    if len(other_values) == 0:
        return bool(code <= MAX_SOLE_SENTINEL and _is_sentinel(code))
    low, high = other_values[[0, -1]]
    gap = low - code
    span = high - low
    if _is_sentinel(code):
        min_gap = max(-code * SENTINEL_GAP_FRACTION, SENTINEL_GAP_FACTOR * span)
        return bool(low > code / SENTINEL_MAGNITUDE_RATIO or gap > min_gap)
    if low < 0 or code % 1 != 0:
        is_far = gap > NEGATIVE_CODE_FACTOR * max(span, abs(low), abs(high))
        return bool(is_far and len(other_values) >= MIN_DISTINCT_VALUES)
    # The other values are non-negative. A scale that is symmetric about 0, such as -2, -1, 1, 2, has no codes.
    if len(other_values) < MIN_DISTINCT_SCALE_VALUES:
        return bool(span > 0 and -code > NEGATIVE_CODE_FACTOR * high)
    if lowest_code == -high:
        return False
    return bool(low >= 1 or gap >= np.ptp(other_values[:LOWER_TAIL_LENGTH]))
