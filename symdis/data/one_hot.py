"""Detect groups of binary columns that one-hot encode one categorical variable."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from symdis.data.reading import Column, is_frame, parse_numbers
from symdis.data.tables import get_column_cells

SCREENING_ROW_COUNT = 64  # rows that rule out most non-binary columns before any is parsed
_NAME_PREFIX = re.compile(r".*[_=:.]")


class _BinaryColumn(NamedTuple):
    """A column of zeros and ones. Sets of rows are bitsets."""

    column_index: int
    name_prefix: str
    active_rows: int
    missing_rows: int


def detect_one_hot_groups(table: Any, columns: Sequence[Column], ignored_indices: Collection[int]) -> list[list[int]]:
    """Return the column indices of each run of binary columns in which every row has exactly one 1.

    If the names share a prefix, a row may also have none, as after dropping a reference level.
    """
    candidate_indices = [
        index for index, column in enumerate(columns) if column.kind != "left out" and index not in ignored_indices
    ]
    binary_columns = list(_find_binary_columns(table, columns, candidate_indices))
    groups = []
    start = 0
    while start < len(binary_columns):
        stop = _find_group_stop(binary_columns, start, table.shape[0])
        if stop - start > 1:
            groups.append([column.column_index for column in binary_columns[start:stop]])
        start = max(stop, start + 1)
    return groups


def _find_group_stop(binary_columns: Sequence[_BinaryColumn], start: int, row_count: int) -> int:
    """Return the exclusive end of the group that begins at `binary_columns[start]`."""
    stop = start
    active_rows = missing_rows = 0
    while stop < len(binary_columns) and not active_rows & binary_columns[stop].active_rows:
        active_rows |= binary_columns[stop].active_rows
        missing_rows |= binary_columns[stop].missing_rows
        stop += 1
    if (active_rows | missing_rows).bit_count() >= row_count:
        return stop
    prefix = binary_columns[start].name_prefix
    if not prefix:
        return start
    return next((index for index in range(start, stop) if binary_columns[index].name_prefix != prefix), stop)


def _find_binary_columns(
    table: Any, columns: Sequence[Column], candidate_indices: list[int]
) -> Iterator[_BinaryColumn]:
    # A column with missing codes is binary only after parsing, so it skips the screening.
    indices_with_codes = [index for index in candidate_indices if columns[index].rules.missing_codes]
    candidate_indices = _screen_candidates(table, candidate_indices)
    if sparse.issparse(table):
        table = table.tocsc()
    for index in sorted({*candidate_indices, *indices_with_codes}):
        values = parse_numbers(get_column_cells(table, index), index, columns[index].rules)
        if _is_binary(values).all() and (values == 1).any() and (values == 0).any():
            prefix_match = _NAME_PREFIX.match(columns[index].name or "")
            prefix = prefix_match[0] if prefix_match else ""
            yield _BinaryColumn(index, prefix, _to_bitset(values == 1), _to_bitset(np.isnan(values)))


def _screen_candidates(table: Any, candidate_indices: list[int]) -> list[int]:
    """Return the `candidate_indices` that a cheap test on the raw cells does not rule out."""
    if is_frame(table):
        is_numeric = [dtype.kind in "biuf" for dtype in table.dtypes]
        numeric_indices = [index for index in candidate_indices if is_numeric[index]]
        head = table.iloc[:SCREENING_ROW_COUNT, numeric_indices].to_numpy(np.float64, na_value=np.nan)
        return np.compress(_is_binary(head).all(axis=0), numeric_indices).tolist()
    if sparse.issparse(table):
        return np.setdiff1d(candidate_indices, table.indices[~_is_binary(table.data)]).tolist()
    if table.dtype == object:
        return candidate_indices
    has_binary_head = _is_binary(table[:SCREENING_ROW_COUNT]).all(axis=0)
    return np.intersect1d(candidate_indices, np.flatnonzero(has_binary_head)).tolist()


def _is_binary(values: np.ndarray) -> np.ndarray:
    return (values == 0) | (values == 1) | np.isnan(values)


def _to_bitset(mask: np.ndarray) -> int:
    return int.from_bytes(np.packbits(mask).tobytes())
