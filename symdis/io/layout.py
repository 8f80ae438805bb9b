"""Extract the data rows from the grids of a file, skipping titles, repeated headers, comments and footers.

A row is skipped for its position or its shape, never for its text alone.
"""

import re
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from symdis.io.grid import Body, Grid, Row
from symdis.io.header import HeaderDetector, count_nonempty_cells, count_numbers
from symdis.io.notes import Notes
from symdis.io.numbers import is_text, looks_numeric
from symdis.io.totals import SUMMARY_LABEL

MAX_FOOTER_ROWS = 20
MIN_ROWS_ABOVE_FOOTER = 2
MIN_FOOTER_INDICATORS = 2  # a last row with one string may also be data whose numbers are missing
MIN_REPEATED_HEADER_COLUMNS = 4  # in a table of text; a narrower data row may equal the header by chance

_PROSE = re.compile(r"[#*(©].*\w|\w[\w ]*:|\S+ \S+ \S+")


class Layout:
    """The column names of a file, detected in its first grid, and the rules that select the data rows of each grid.

    `header` is the number of the header row, 0 for none, or None to detect it.
    """

    def __init__(self, grid: Grid, header: int | None, notes: Notes) -> None:
        nonempty_indices = np.flatnonzero(~_match_empty_rows(grid.cells))
        if not len(nonempty_indices):
            raise ValueError("The file is empty.")
        if header:
            if header - 1 not in nonempty_indices:
                raise ValueError(f"Row {header} is empty or past the end, so it cannot be the --header.")
            detector = HeaderDetector(grid, nonempty_indices[nonempty_indices >= header - 1])
            header_index: int | None = 0
        else:
            detector = HeaderDetector(grid, nonempty_indices)
            header_index = detector.find_header() if header is None else None

        self._notes = notes
        self._numeric_columns = detector.numeric_columns
        self._names = [""] * grid.cells.num_columns
        self._header_rows: dict[int, Row] = {}  # by index in the first grid
        self._short_rows: dict[int, int] = {}  # row number -> cell count, for the first few in each grid
        if header_index is None:
            notes.add_assumption("Found no row of column names, so they are 'column 1', 'column 2', ...")
            start = detector.find_headerless_start()
        else:
            start = self._read_header(detector, header_index)
        self._data_start = detector.grid_indices[start] if start < len(detector.rows) else len(grid.cells)
        self._first_data_rows = detector.rows[start:]
        self._has_titles = bool(nonempty_indices[0] < min(self._header_rows, default=self._data_start))

    def extract_body(self, grid: Grid) -> Body:
        """Return the data rows of `grid`. Call it for the file's grids in order."""
        indices = self._select_data_rows(grid)
        is_contiguous = len(indices) > 0 and indices[-1] - indices[0] + 1 == len(indices)
        cells = grid.cells.slice(indices[0], len(indices)) if is_contiguous else grid.cells.take(indices)
        header_cell_counts = [grid.ragged_rows.get(index) for index in self._header_rows]
        if grid.is_first and header_cell_counts == [len(self._names) - 1] and not _is_empty_column(cells[-1]):
            self._names = ["", *self._names[:-1]]  # R omits the name of its first column
        is_whole_file = grid.is_first and grid.is_last
        columns = [
            column
            for column, name in enumerate(self._names)
            if name or not (is_whole_file and _is_empty_column(cells[column]))
        ]
        return Body(
            cells.select(columns).rename_columns([self._names[column] for column in columns]),
            row_numbers=indices + grid.row_offset + 1,
            typed_columns=[index for index, column in enumerate(columns) if column in grid.typed_columns],
            separator=grid.separator,
            is_last=grid.is_last,
        )

    def _read_header(self, detector: HeaderDetector, header_index: int) -> int:
        """Store the names and the header rows, and return the index of the first data row in `detector.rows`."""
        if joined_names := detector.join_header_rows(header_index):
            self._names = joined_names
            header_end = header_index + 2
        else:
            self._names = detector.rows[header_index]
            header_end = header_index + 1
        for index in range(header_index, header_end):
            self._header_rows[detector.grid_indices[index]] = detector.rows[index]
        return detector.skip_subheaders(header_end, self._names)

    def _select_data_rows(self, grid: Grid) -> np.ndarray:
        """Return the indices of the data rows, and record the other rows in the notes."""
        is_empty = _match_empty_rows(grid.cells)
        is_data = ~is_empty
        for header_row in self._header_rows.values():
            is_data &= ~self._match_repeated_headers(header_row, grid.cells)
        is_data[self._find_comments(grid)] = False
        if grid.is_first:
            is_data[: self._data_start] = False
        indices = np.flatnonzero(is_data)
        is_data[indices[len(indices) - self._count_footers(grid, indices) :]] = False
        self._validate_cell_counts(grid, is_data)

        indices = np.flatnonzero(is_data)
        is_annotation = ~is_empty & ~is_data
        is_inner_empty = is_empty.copy()
        if grid.is_first:
            is_annotation[list(self._header_rows)] = False
            is_inner_empty[: indices.min(initial=len(is_data))] = False
        if grid.is_last:
            is_inner_empty[indices.max(initial=0) :] = False
        first_row_number = grid.row_offset + 1
        self._notes.add_rows("Skipped as titles, units or notes", np.flatnonzero(is_annotation) + first_row_number)
        # Only in a table without text columns can a data row be entirely empty.
        if grid.has_separator_only_rows and len(self._numeric_columns) == len(self._names):
            return np.flatnonzero(is_data | is_inner_empty)
        self._notes.add_rows("Skipped as empty", np.flatnonzero(is_inner_empty) + first_row_number)
        return indices

    def _match_repeated_headers(self, header_row: Row, cells: pa.Table) -> np.ndarray:
        """Return a mask of the copies of `header_row`, which concatenated files contain."""
        if not self._numeric_columns and len(header_row) < MIN_REPEATED_HEADER_COLUMNS:
            return np.zeros(len(cells), dtype=bool)
        is_equal = _match_rows(cells, header_row)
        if is_equal.any() and all(map(looks_numeric, header_row)):
            # If every name is also a value of its column, a data row may equal the header by chance.
            other_rows = cells.filter(~is_equal)
            if all(_match_rows(other_rows.select([column]), [name]).any() for column, name in enumerate(header_row)):
                is_equal[:] = False
        return is_equal

    def _find_comments(self, grid: Grid) -> list[int]:
        """Return the indices of ragged rows that start with #, except for an id such as "#12" before numbers."""
        indices = np.array(sorted(grid.ragged_rows), dtype=np.int64)
        indices = indices[pc.starts_with(grid.cells[0].take(indices), "#").to_numpy()]
        return [
            index
            for index, row in zip(indices, grid.get_rows(indices), strict=True)
            if row[0].startswith("# ") or not count_numbers(row, self._numeric_columns)
        ]

    def _count_footers(self, grid: Grid, indices: np.ndarray) -> int:
        """Return how many of the last rows at `indices` are footers, such as "Source: field notes"."""
        if not grid.is_last or len(indices) <= MIN_ROWS_ABOVE_FOOTER:
            return 0
        candidates = indices[-min(MAX_FOOTER_ROWS, len(indices) - MIN_ROWS_ABOVE_FOOTER) :]
        data_rows = self._first_data_rows
        if grid.is_first:
            data_rows = data_rows[: len(indices) - len(candidates)]
        footer_count = 0
        for depth, (index, row) in enumerate(zip(candidates[::-1], grid.get_rows(candidates)[::-1], strict=True), 1):
            column = next(column for column, cell in enumerate(row) if cell)
            label = row[column]
            is_short = grid.ragged_rows.get(index, len(row)) < len(row)
            is_unique_text = is_text(label) and pc.sum(pc.equal(grid.cells[column], label)).as_py() <= 1
            is_prose = bool(_PROSE.match(label)) and not any(_PROSE.match(data_row[column]) for data_row in data_rows)
            is_sparse = count_nonempty_cells(row) <= len(row) / 2 and not count_numbers(row, self._numeric_columns)
            if not (is_unique_text and (is_sparse or (is_short and is_prose))):
                break
            follows_skipped_row = index - indices[-depth - 1] > 1
            indicators = (
                is_prose or bool(re.match(SUMMARY_LABEL, label)),
                follows_skipped_row,
                self._has_titles,
                column in self._numeric_columns,
            )
            if is_short or sum(indicators) >= MIN_FOOTER_INDICATORS:
                footer_count = depth
        return footer_count

    def _validate_cell_counts(self, grid: Grid, is_data: np.ndarray) -> None:
        """Raise ValueError for a data row with too many cells, or for the file's only row with too few.

        A writer that omits trailing empty cells does so in many rows, whereas a single short row has lost a separator.
        """
        column_count = len(self._names)
        cell_counts = {
            index + grid.row_offset + 1: cell_count for index, cell_count in grid.ragged_rows.items() if is_data[index]
        }
        self._short_rows.update(islice(cell_counts.items(), 2))
        for row_number, cell_count in (self._short_rows | cell_counts).items():
            if cell_count > column_count or (grid.is_last and len(self._short_rows) == 1):
                raise ValueError(
                    f"Row {row_number} has {cell_count} cell(s), but the table has {column_count} columns. "
                    "Check it for a missing or extra separator, or for text that needs quotes."
                )
        self._notes.add_rows("Read as ending in empty cells", cell_counts)


def _match_empty_rows(cells: pa.Table) -> np.ndarray:
    return _match_rows(cells, [""] * cells.num_columns)


def _match_rows(cells: pa.Table, row: Row) -> np.ndarray:
    """Return a mask of the rows of `cells` that equal `row` after stripping whitespace."""
    is_equal = np.ones(len(cells), dtype=bool)
    for column, cell in zip(cells.columns, row, strict=True):
        if not is_equal.any():
            break
        is_equal[is_equal] = pc.equal(pc.utf8_trim_whitespace(column.filter(is_equal)), cell).to_numpy()
    return is_equal


def _is_empty_column(column: pa.ChunkedArray) -> bool:
    return not pc.any(pc.not_equal(pc.utf8_trim_whitespace(column), "")).as_py()
