"""Detect rows that aggregate other rows: totals, subtotals, and trailing means, medians and counts.

Values have shape (n_columns, n_rows), with NaN for missing cells and in text columns. An accumulator has shape
(4, n_columns, n) and holds the sums, the absolute sums, the counts and the nonzero counts of n sets of rows.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from symdis.io.notes import Notes

_SUM = "totals?|sum|summe|gesamt"
_STATISTICS = ("mean", "average", "avg", "median", "count")
SUMMARY_LABEL = (  # "Total" or "Mean" alone, or a group's name before or after "total"
    rf"(?i)^\s*(?:(?:grand |sub-?)?(?P<keyword>{_SUM}|{'|'.join(_STATISTICS)}):?\s*$"
    rf"|(?:{_SUM})\b|.*\b(?:{_SUM})\s*$)"
)
_SUM_LABEL = rf"(?i)^\s*(?:sub-?)?(?:{_SUM})\b|\b(?:sub-?)?(?:{_SUM}):?\s*$"

SUM_TOLERANCE = 1e-3  # relative
LABELLED_SUM_TOLERANCE = 0.02  # relative, for a conclusive sum in a labelled row
ROUNDING_TOLERANCE = 0.501  # in units of the last digit
MAX_PARTS_TO_TOTAL_RATIO = 1.2  # of absolute values; above 1 for rounding and a few negative parts
# A sum is significant with this many addends. Small integers need more, since 1 + 2 = 3 occurs by chance.
MIN_ADDENDS = 2
MIN_SMALL_INTEGER_ADDENDS = 4
SMALL_INTEGER_LIMIT = 20
# A sum is conclusive with this many addends, nearly all of one sign.
MIN_CONCLUSIVE_ADDENDS = 5
MIN_SUM_TO_ABSOLUTE_SUM_RATIO = 0.9
# An unlabelled total needs several conclusive columns. If all its numbers are sums, one of the others suffices.
MIN_CONCLUSIVE_COLUMNS = 2
MIN_ROWS_FOR_ONE_CONCLUSIVE_COLUMN = 20
MIN_MIXED_SIGN_COLUMNS = 3
MIN_STATISTIC_ROWS = 5
MIN_CATEGORY_ROWS = 3  # a label on this many rows that aggregate nothing is a category

GROUP_CHUNK_ROWS = 256
CHUNK_CELLS = 50_000  # fits in the CPU cache

_SUMS, _ABSOLUTE_SUMS, _COUNTS, _NONZERO_COUNTS = range(4)

type Batch = tuple[pd.DataFrame, pa.Table]  # converted values indexed by row number, and their cells as text


class _Label(NamedTuple):
    column_index: int
    keyword: str  # such as "total" or "mean"; "" if the cell also names a group


class TotalDetector:
    """Detects the rows of one file that aggregate the rows above or below them, in one batch after another.

    `reread_batches` returns the file's batches from the start. It is called only if the file has several batches and
    its first row may be a total of the rows below it.
    """

    def __init__(self, notes: Notes, reread_batches: Callable[[], Iterable[Batch]]) -> None:
        self._notes = notes
        self._reread_batches = reread_batches
        self._leading_totals: list[int] | None = None  # row numbers
        self._leading_accumulator: np.ndarray | float = 0.0  # of those rows, which a spreadsheet's SUM includes
        self._data_accumulator: np.ndarray | float = 0.0  # of the data rows of previous batches
        self._subtotal_accumulators: dict[_Label, np.ndarray] = {}  # of the data above each label's latest row
        self._category_labels: set[_Label] = set()

    def detect_totals(self, frame: pd.DataFrame, cells: pa.Table, is_last: bool) -> np.ndarray:
        """Return a mask of the aggregate rows of the next batch, and of footers below them."""
        values, text_columns = _extract_numbers(frame)
        if self._leading_totals is None:
            self._leading_totals = self._find_leading_totals(frame, cells, is_last)
        is_leading_total = frame.index.isin(self._leading_totals)
        self._leading_accumulator += _accumulate(values[:, is_leading_total])
        values[:, is_leading_total] = np.nan
        has_numbers = np.asarray(np.isfinite(values).any(axis=0))

        labelled_rows = self._find_labelled_rows(cells, text_columns, has_numbers, is_last)
        is_total = self._detect_labelled_totals(values, labelled_rows, frame.index)
        chunk_count = values.size // CHUNK_CELLS + 1
        for chunk in np.array_split(values.compress(~is_total, axis=1), chunk_count, axis=1):
            self._data_accumulator = self._data_accumulator + _accumulate(chunk)

        data_indices = np.flatnonzero(has_numbers & ~is_total)
        if is_last and len(data_indices):
            last_index = data_indices[-1]
            last_row = values[:, [last_index]]
            is_total[last_index] = _is_unlabelled_sum(last_row, self._data_accumulator - _compute_terms(last_row))
            follows_total = np.logical_or.accumulate(is_total[last_index:])
            is_total[last_index:] |= follows_total & ~has_numbers[last_index:]
        is_total |= is_leading_total
        self._notes.add_rows("Skipped as totals, or notes below them", frame.index[is_total])
        return is_total

    def _find_leading_totals(self, frame: pd.DataFrame, cells: pa.Table, is_last: bool) -> list[int]:
        """Return the row numbers of totals above their parts, given the first batch."""
        groups = _sum_row_groups([(frame, cells)])
        if groups and not is_last:
            groups = _sum_row_groups(self._reread_batches())
        return _select_leading_totals(groups) if groups else []

    def _find_labelled_rows(
        self, cells: pa.Table, text_columns: np.ndarray, has_numbers: np.ndarray, is_last: bool
    ) -> dict[_Label, np.ndarray]:
        """Return the row indices of each label, in order of appearance. Statistics count only below the data."""
        indices_by_label: dict[_Label, list[int]] = {}
        is_data = has_numbers.copy()
        for column_index in text_columns.tolist():
            column = cells[column_index]
            indices = np.flatnonzero(pc.match_substring_regex(column, SUMMARY_LABEL).to_numpy() & has_numbers)
            keywords = pc.extract_regex(column.take(indices), SUMMARY_LABEL).combine_chunks().field("keyword")
            for index, keyword in zip(indices.tolist(), pc.ascii_lower(keywords).to_pylist(), strict=True):
                indices_by_label.setdefault(_Label(column_index, keyword), []).append(index)
            is_data[indices] = False
        last_data_index = np.flatnonzero(is_data).max(initial=0) if is_last else len(is_data)
        return {
            label: np.array(label_indices)
            for label, label_indices in sorted(indices_by_label.items(), key=lambda item: item[1][0])
            if label not in self._category_labels
            and (label.keyword not in _STATISTICS or label_indices[0] > last_data_index)
        }

    def _detect_labelled_totals(
        self, values: np.ndarray, labelled_rows: dict[_Label, np.ndarray], row_numbers: pd.Index
    ) -> np.ndarray:
        is_total = np.zeros(len(row_numbers), dtype=bool)
        if not labelled_rows:
            return is_total
        cumulative = np.cumsum(_compute_terms(values), axis=-1) + self._data_accumulator
        for label, indices in labelled_rows.items():
            excluded_indices = np.union1d(indices, np.flatnonzero(is_total))
            excluded = np.cumsum(_compute_terms(values[:, excluded_indices]), axis=-1)
            preceding = cumulative[..., indices] - excluded[..., np.searchsorted(excluded_indices, indices)]
            is_total[indices] |= self._verify_label(label, values, indices, preceding, row_numbers[indices])
        return is_total

    def _verify_label(
        self, label: _Label, values: np.ndarray, indices: np.ndarray, preceding: np.ndarray, row_numbers: Sequence[int]
    ) -> np.ndarray:
        """Return which rows at `indices` aggregate as `label` says. `preceding` accumulates the data above each."""
        candidates = values[:, indices]
        if label.keyword in _STATISTICS:
            is_match = _is_statistic(candidates, label.keyword, preceding, values[:, : indices[0]])
        else:
            is_match = self._verify_sums(label, candidates, preceding)
        if len(indices) >= MIN_CATEGORY_ROWS and not is_match.any():
            self._category_labels.add(label)
        elif label.keyword or is_match.any():
            mismatched_rows = np.array(row_numbers)[~is_match]
            self._notes.add_rows("Kept as data, since it does not add up as its label says", mismatched_rows)
        return is_match

    def _verify_sums(self, label: _Label, candidates: np.ndarray, preceding: np.ndarray) -> np.ndarray:
        """Return which `candidates` sum all preceding data, or the rows since the previous one with `label`."""
        previous = self._subtotal_accumulators.get(label, np.zeros_like(preceding[..., :1]))
        groups = np.diff(preceding, prepend=previous, axis=-1)
        is_match = _is_sum(candidates, groups) | _is_sum(candidates, preceding)
        is_match |= _is_sum(candidates, preceding + self._leading_accumulator)
        # If the label is a category, a few of its rows may match by chance.
        is_confirmed = label in self._subtotal_accumulators or _is_significant(candidates, groups)[is_match].any()
        if is_match.mean() <= 0.5 or not is_confirmed:
            return np.zeros_like(is_match)
        self._subtotal_accumulators[label] = preceding[..., -1:]
        return is_match


@dataclass
class _RowGroup:
    """A candidate total, and the accumulator of the rows between it and the next candidate."""

    row_number: int
    values: np.ndarray  # shape (n_columns, 1)
    has_label: bool
    accumulator: np.ndarray  # shape (4, n_columns, 1)


def _sum_row_groups(batches: Iterable[Batch]) -> list[_RowGroup]:
    """Start a group at the first row and at each row labelled as a sum.

    Return no groups as soon as the first row is too small to be the total of its group, as in most files.
    """
    groups: list[_RowGroup] = []
    for frame, cells in batches:
        values, text_columns = _extract_numbers(frame)
        has_label = np.zeros(len(frame), dtype=bool)
        for column_index in text_columns.tolist():
            has_label |= pc.match_substring_regex(cells[column_index], _SUM_LABEL).to_numpy()
        is_start = has_label & np.isfinite(values).any(axis=0)
        if not groups:
            is_start[0] = True
        for start, end in pairwise([*np.union1d([0], np.flatnonzero(is_start)), len(frame)]):
            if is_start[start]:
                accumulator = np.zeros((4, len(values), 1))
                groups.append(_RowGroup(frame.index[start], values[:, [start]], has_label[start], accumulator))
                start += 1
            for offset in range(start, end, GROUP_CHUNK_ROWS):
                groups[-1].accumulator += _accumulate(values[:, offset : min(end, offset + GROUP_CHUNK_ROWS)])
                if not (groups[0].accumulator[_ABSOLUTE_SUMS] < MAX_PARTS_TO_TOTAL_RATIO * abs(groups[0].values)).any():
                    return []
    return groups


def _select_leading_totals(groups: list[_RowGroup]) -> list[int]:
    """Return the row numbers of the candidates that sum their group or all later groups, if the first one does."""
    candidates = np.concatenate([group.values for group in groups], axis=-1)
    accumulators = np.concatenate([group.accumulator for group in groups], axis=-1)
    remaining = np.cumsum(accumulators[..., ::-1], axis=-1)[..., ::-1]
    is_total = np.zeros(len(groups), dtype=bool)
    for accumulator in (accumulators, remaining):
        is_total |= _is_sum(candidates, accumulator) & _is_significant(candidates, accumulator)
    if not groups[0].has_label:
        is_total[0] = _is_unlabelled_sum(candidates[:, :1], remaining[..., :1])
    if not is_total[0]:
        return []
    if is_total[1:].sum() <= (len(groups) - 1) / 2:  # chance matches, or subtotals of the rows above them
        is_total[1:] = False
    return [group.row_number for group in compress(groups, is_total)]


def _extract_numbers(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the finite values, and the indices of the text columns."""
    is_numeric = np.array([dtype.kind == "f" for dtype in frame.dtypes])
    values = np.full(frame.shape[::-1], np.nan)
    values[is_numeric] = frame.loc[:, is_numeric].to_numpy(float).T
    values[np.isinf(values)] = np.nan
    return values, np.flatnonzero(~is_numeric)


def _compute_terms(values: np.ndarray) -> np.ndarray:
    """Return an accumulator for each single row."""
    is_present = ~np.isnan(values)
    numbers = np.where(is_present, values, 0)
    return np.stack([numbers, np.abs(numbers), is_present, numbers != 0])


def _accumulate(values: np.ndarray) -> np.ndarray:
    """Return the accumulator of all rows."""
    return _compute_terms(values).sum(axis=-1, keepdims=True)


def _is_significant(candidates: np.ndarray, accumulator: np.ndarray) -> np.ndarray:
    """Return which candidates have a column with enough addends that a match is unlikely by chance."""
    is_small_integer = (abs(candidates) < SMALL_INTEGER_LIMIT) & (candidates % 1 == 0)
    min_addend_counts = np.where(is_small_integer, MIN_SMALL_INTEGER_ADDENDS, MIN_ADDENDS)
    return np.asarray(((accumulator[_NONZERO_COUNTS] >= min_addend_counts) & (abs(candidates) > 0)).any(axis=0))


def _is_sum(candidates: np.ndarray, accumulator: np.ndarray) -> np.ndarray:
    """Return which candidates match the sums in all columns, or conclusively in one. The others may be rates."""
    is_conclusive = _is_conclusive_sum(candidates, accumulator, LABELLED_SUM_TOLERANCE).any(axis=0)
    return _match_all_columns(candidates, accumulator[_SUMS], SUM_TOLERANCE * abs(candidates)) | is_conclusive


def _is_conclusive_sum(candidates: np.ndarray, accumulator: np.ndarray, tolerance: float) -> np.ndarray:
    """Return a mask of the shape of `candidates`."""
    sums, absolute_sums, _, nonzero_counts = accumulator
    is_close = abs(candidates - sums) <= tolerance * abs(candidates)
    has_one_sign = abs(sums) > MIN_SUM_TO_ABSOLUTE_SUM_RATIO * absolute_sums
    return is_close & has_one_sign & (nonzero_counts >= MIN_CONCLUSIVE_ADDENDS)


def _is_unlabelled_sum(candidate: np.ndarray, accumulator: np.ndarray) -> bool:
    """Apply the stricter test for a first or last row with no label, or with a label in another language."""
    conclusive_count = _is_conclusive_sum(candidate, accumulator, SUM_TOLERANCE).sum()
    testable_count = ((accumulator[_NONZERO_COUNTS] >= MIN_CONCLUSIVE_ADDENDS) & (abs(candidate) > 0)).sum()
    if conclusive_count >= MIN_CONCLUSIVE_COLUMNS and conclusive_count > testable_count / 2:
        return True  # the other columns may be rates, years or codes
    has_many_rows = accumulator[_COUNTS].max() >= MIN_ROWS_FOR_ONE_CONCLUSIVE_COLUMN
    min_conclusive_count = 1 if has_many_rows else MIN_CONCLUSIVE_COLUMNS
    if conclusive_count < min_conclusive_count and testable_count < MIN_MIXED_SIGN_COLUMNS:
        return False
    return bool(_match_all_columns(candidate, accumulator[_SUMS], SUM_TOLERANCE * abs(candidate))[0])


def _is_statistic(candidates: np.ndarray, keyword: str, accumulator: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Return which candidates equal the statistic `keyword` to their last digit. A median is that of `batch` only."""
    sums, _, counts, _ = accumulator
    if counts.max() < MIN_STATISTIC_ROWS:
        return np.zeros(candidates.shape[1], dtype=bool)
    if keyword == "count":
        is_row_number = _match_all_columns(candidates, batch[:, -1:] + 1, 0)
        return _match_all_columns(candidates, counts, 0) & ~is_row_number
    if keyword == "median":
        expected = pd.DataFrame(batch.T).median().to_numpy()[:, None]
    else:
        expected = sums / np.maximum(counts, 1)
    decimals = np.argmax([np.round(candidates, digits) == candidates for digits in (*range(12), 16)], axis=0)
    return _match_all_columns(candidates, expected, ROUNDING_TOLERANCE * 10.0**-decimals)


def _match_all_columns(candidates: np.ndarray, expected: np.ndarray, tolerance: np.ndarray | float) -> np.ndarray:
    return np.asarray((np.isnan(candidates) | (abs(candidates - expected) <= tolerance)).all(axis=0))
