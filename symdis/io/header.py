"""Detect the header among the first rows of a grid, and distinguish it from titles, unit rows and data."""

import re
from collections.abc import Collection
from itertools import dropwhile

import numpy as np

from symdis.data.number_formats import ANCHOR_LABEL, PARENTHESIZED_INTEGER
from symdis.data.ordinal import match_numbered_label
from symdis.io.grid import Grid, Row
from symdis.io.numbers import is_text, looks_numeric

MIN_SAMPLE_ROWS = 12
MAX_SAMPLE_ROWS = 200
MAX_SAMPLE_CELLS = 20_000
MAX_METADATA_ROWS = 12  # key-value pairs above the table
MAX_SURVEY_HEADER_ROWS = 3  # below the names

# A header of numbers
AXIS_STEP_TOLERANCE = 0.05  # relative
MAX_AXIS_LABEL_COLUMNS = 2  # numeric columns, such as ids, that are not part of the axis
MIN_AXIS_STEPS = 4  # fewer equal steps occur in data by chance
AXIS_COMPARISON_ROWS = 5
YEAR_RANGE = (1500, 2500)

_EMPTY_SUBHEADINGS = ("", "Response", "Open-Ended Response")  # in SurveyMonkey's second row


class HeaderDetector:
    """Analyzes the first non-empty rows of `grid`, whose ascending indices are `nonempty_indices`.

    The indices that methods take and return refer to `rows`. `grid_indices` maps them to the grid.
    """

    def __init__(self, grid: Grid, nonempty_indices: np.ndarray) -> None:
        sample_size = max(MIN_SAMPLE_ROWS, min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS // grid.cells.num_columns))
        self.grid_indices = nonempty_indices[:sample_size]
        self.rows = grid.get_rows(self.grid_indices)
        self._is_ragged = [index in grid.ragged_rows for index in self.grid_indices]
        lower_half = self.rows[len(self.rows) // 2 :]  # data, even below many titles
        self.numeric_columns = [
            column
            for column, cells in enumerate(zip(*lower_half, strict=True))
            if sum(map(looks_numeric, cells)) > sum(map(is_text, cells))
        ]
        self._median_cell_count = float(np.median([count_nonempty_cells(row) for row in lower_half]))
        self._replace_anchor_labels(lower_half)

    def _replace_anchor_labels(self, data_rows: list[Row]) -> None:
        """Replace a cell such as "10 - superb" in a numeric column of `rows` by its number, so that it counts as data.

        A numbered question looks the same, but `data_rows` neither repeat it nor share its parentheses.
        """
        data_cells = {cell for row in data_rows for cell in self._get_numeric_cells(row)}
        has_parentheses = any(re.match(PARENTHESIZED_INTEGER, cell) for cell in data_cells)
        for index, row in enumerate(self.rows):
            # A first row with numbered questions may be followed by "(3)".
            may_be_anchor = has_parentheses and index > 0
            for column in self.numeric_columns:
                cell = row[column]
                is_data = cell in data_cells or (may_be_anchor and re.match(ANCHOR_LABEL, cell))
                if is_data and is_text(cell) and (match := match_numbered_label(cell)):
                    row[column] = match["number"]

    def find_header(self) -> int | None:
        """Return the index of the (first) row of column names, or None. Raise ValueError if it is ambiguous."""
        rows, numeric_columns = self.rows, self.numeric_columns
        dense_indices = self._find_dense_rows()
        text_counts = {index: sum(map(is_text, self._get_numeric_cells(rows[index]))) for index in dense_indices}
        table_start = self._skip_metadata_rows()
        data_indices = [
            index
            for index in dense_indices
            if index >= table_start and count_numbers(rows[index], numeric_columns) >= max(1, text_counts[index])
        ]
        data_start = data_indices[0] if data_indices else len(rows)
        used_columns: Collection[int] = {column for row in rows[data_start:] for column, cell in enumerate(row) if cell}
        if not used_columns:
            used_columns = range(len(rows[0]))

        candidates = self._find_candidates(text_counts, data_start)
        if not data_indices:
            candidates = candidates[:1]
        candidates = [index for index in candidates if not _is_import_id_row(rows[index])]
        # The first column may be an index without a name.
        has_names = any(all(rows[index][column] for column in used_columns if column > 0) for index in candidates)
        if not has_names and _starts_with_axis([rows[index] for index in data_indices], numeric_columns):
            candidates.append(data_start)
            data_start += 1

        ranks = {index: self._rank_header(index, rows[index], used_columns, is_single_row=True) for index in candidates}
        for index in range(data_start - 1 if data_indices else dense_indices[0] + 1):
            if names := self.join_header_rows(index):
                ranks[index] = self._rank_header(index, names, used_columns, is_single_row=False)
        if ranks:
            return max(ranks, key=ranks.__getitem__)
        if text_counts.get(data_start):
            row_number = self.grid_indices[data_start] + 1
            raise ValueError(
                f"Row {row_number} mixes words and numbers, so it may hold names or data. "
                f"Give --header {row_number} if it holds the column names, or else --header 0."
            )
        return None

    def find_headerless_start(self) -> int:
        """Return the index of the first data row of a table without a header. That row may be mostly empty."""
        index = self._find_dense_rows()[0]
        while index > 0 and not self._follows_empty_row(index):
            row = self.rows[index - 1]
            is_title = count_nonempty_cells(row) == 1 and is_text(row[0])
            if is_title or any(map(is_text, self._get_numeric_cells(row))):
                break
            index -= 1
        return index

    def join_header_rows(self, index: int) -> Row | None:
        """Return the names of a two-row header, if a heading in row `index` spans several subheadings. Else None."""
        if index + 1 >= len(self.rows) or self._follows_empty_row(index + 1) or self._is_comment(index):
            return None
        upper_row, lower_row = self.rows[index : index + 2]
        if _is_import_id_row(lower_row) or count_nonempty_cells(upper_row) < 2:
            return None
        if self._is_ragged[index] and not self._is_ragged[index + 1]:
            return None
        if self.numeric_columns:
            has_numbers = count_numbers(lower_row, self.numeric_columns) > 0
            is_data = has_numbers and not _starts_with_axis(self.rows[index + 1 :], self.numeric_columns)
        else:
            is_data = bool(lower_row[0])
        return None if is_data else _join_headings(upper_row, lower_row)

    def skip_subheaders(self, start: int, names: Row) -> int:
        """Return the index of the first data row from `start`, below any units, questions or survey keys."""
        for index, row in enumerate(self.rows[start : start + MAX_SURVEY_HEADER_ROWS], start):
            if _is_import_id_row(row):
                start = index + 1
        for index, row in enumerate(self.rows[start:], start):
            if count_numbers(row, self.numeric_columns):
                break
            has_text = any(map(is_text, self._get_numeric_cells(row)))
            # A row without text in the numeric columns may be data, unless a header row follows it.
            if (index == start or has_text) and (self._is_description(row, names) or self._is_subheader(index)):
                start = index + 1
        return start

    def _get_numeric_cells(self, row: Row) -> Row:
        """Return the cells of `row` in the numeric columns."""
        return [row[column] for column in self.numeric_columns]

    def _follows_empty_row(self, index: int) -> bool:
        return index > 0 and self.grid_indices[index] > self.grid_indices[index - 1] + 1

    def _find_dense_rows(self) -> list[int]:
        """Return the indices of the rows with enough cells to be a header or data, or [0] if there are none."""
        indices = []
        for index, row in enumerate(self.rows):
            is_dense = count_nonempty_cells(row) > self._median_cell_count / 2 or (index == 0 and all(row[1:]))
            if is_dense and not self._is_comment(index):
                indices.append(index)
        return indices or [0]

    def _find_candidates(self, text_counts: dict[int, int], data_start: int) -> list[int]:
        """Return the keys of `text_counts` before `data_start` whose rows may be a header."""
        first_row = self.rows[0]
        has_unnamed_index = self.numeric_columns == [0] and not first_row[0] and all(first_row[1:])  # from pandas
        return [
            index
            for index, text_count in text_counts.items()
            if index < data_start and (text_count > 0 or not self.numeric_columns or (has_unnamed_index and index == 0))
        ]

    def _rank_header(
        self, index: int, names: Row, columns: Collection[int], *, is_single_row: bool
    ) -> tuple[int, bool, int]:
        """Return a sort key that prefers more distinct names, then one row to two, then rows after an empty row."""
        name_count = len({names[column] for column in columns} - {""})
        preceding_empty_row_count = self.grid_indices[index] - index
        return name_count, is_single_row, preceding_empty_row_count

    def _is_subheader(self, index: int) -> bool:
        """Return whether row `index`, which has no numbers, has text over most numeric columns.

        A marker for missing values, such as "absent", differs from it: it fills the row or recurs among the data.
        """
        strings = list(filter(is_text, self._get_numeric_cells(self.rows[index])))
        if len(strings) < max(2, len(self.numeric_columns) / 2):
            return False
        distinct_strings = set(strings)
        is_format_row = all(re.search(r"\d", string) for string in distinct_strings)  # such as "8n" or "F8.2"
        data_rows = dropwhile(lambda row: not count_numbers(row, self.numeric_columns), self.rows[index + 1 :])
        recurs = any(row[column] in distinct_strings for row in data_rows for column in self.numeric_columns)
        return (len(distinct_strings) > 1 or is_format_row) and not recurs

    def _is_description(self, row: Row, names: Row) -> bool:
        """Return whether `row`, which has no numbers, is a horizontal rule or holds units or survey questions."""
        cells = self._get_numeric_cells(row)
        is_rule = not "".join(row).strip("-=")
        if is_rule:
            return any(cells) or all(len(cell) > 2 for cell in row)
        if set(row) <= set(_EMPTY_SUBHEADINGS):
            return bool(cells) and not row[0]
        has_distinct_text = all(map(is_text, cells)) and len(set(cells)) == len(cells) > 1
        if has_distinct_text and count_nonempty_cells(row) == count_nonempty_cells(names):
            has_questions = sum(" " in cell for cell in cells) > len(cells) / 2
            if has_questions:
                return True
        return any(map(is_text, cells)) and self._is_unit_row(row, names)

    def _is_unit_row(self, row: Row, names: Row) -> bool:
        """Return whether the text columns hold no values, which data with a non-numeric cell would."""
        return all(
            re.match(r"[\[(]|(?i:units?$)", cell)
            for column, cell in enumerate(row)
            if column not in self.numeric_columns and cell.strip("-=") and cell != names[column]
        )

    def _is_comment(self, index: int) -> bool:
        """Return whether row `index` is like "# made by ..." or "Exported:, 2024"."""
        row = self.rows[index]
        cell_count = count_nonempty_cells(row)
        if row[0].startswith("# "):
            return cell_count != self._median_cell_count and (self._is_ragged[index] or not all(row))
        return row[0].endswith(":") and cell_count == 2 and (len(row) > 2 or bool(self.numeric_columns))

    def _skip_metadata_rows(self) -> int:
        """Return the index of the header below key-value pairs such as "Rows, 344", or 0.

        Above a narrow table such pairs look like data, but an empty row and the header follow them.
        """
        for index, row in enumerate(self.rows[: min(MAX_METADATA_ROWS, len(self.rows) // 2 + 1)]):
            if self._follows_empty_row(index) and all(map(is_text, self._get_numeric_cells(row))) and all(row):
                return 0 if row in self.rows[:index] else index
            if count_nonempty_cells(row) > 2:
                break
        return 0


def count_nonempty_cells(row: Row) -> int:
    return sum(map(bool, row))


def count_numbers(row: Row, columns: list[int]) -> int:
    return sum(looks_numeric(row[column]) for column in columns)


def _join_headings(headings: Row, subheadings: Row) -> Row | None:
    """Return names of the form "heading: subheading", or None if no heading spans several columns."""
    names = []
    current_heading = ""
    has_span = False
    for column, (heading, subheading) in enumerate(zip(headings, subheadings, strict=True)):
        if current_heading and subheading and subheadings[column - 1] and heading in ("", current_heading):
            has_span = True
        if heading or not subheading:
            current_heading = heading
        if subheading in (*_EMPTY_SUBHEADINGS, current_heading):
            names.append(current_heading)
        else:
            names.append(f"{current_heading}: {subheading}".removeprefix(": "))
    return names if has_span else None


def _is_import_id_row(row: Row) -> bool:
    """Return whether `row` holds the JSON keys that Qualtrics writes below the questions."""
    return sum("'ImportId':" in cell.replace('"', "'") for cell in row) > count_nonempty_cells(row) / 2


def _starts_with_axis(rows: list[Row], numeric_columns: list[int]) -> bool:
    """Return whether the first of `rows`, unlike the next, is an axis such as 0, 1, 2, years or wavelengths."""
    if not rows:
        return False
    comparison_rows = rows[1 : 1 + AXIS_COMPARISON_ROWS]

    def parse_numbers(row: Row) -> np.ndarray:
        cells = (row[column] for column in numeric_columns)
        return np.array([float(cell) for cell in cells if re.fullmatch(r"\d+(\.\d+)?", cell)])

    def is_evenly_spaced(row: Row) -> bool:
        steps = np.diff(parse_numbers(row))
        if len(steps) < max(1, len(numeric_columns) - MAX_AXIS_LABEL_COLUMNS - 1):
            return False
        if steps[0] == 0 or not np.allclose(steps, steps[0], rtol=AXIS_STEP_TOLERANCE):
            return False
        if len(steps) >= MIN_AXIS_STEPS:
            return True
        has_fractions = any(re.search(r"\d[.,]\d", cell) for other_row in comparison_rows for cell in other_row)
        return steps[0] == 1 and has_fractions and (len(steps) > 1 or "0" in row)

    def is_in_year_range(row: Row) -> bool:
        numbers = parse_numbers(row)
        return len(numbers) > 0 and YEAR_RANGE[0] < numbers.min() and numbers.max() < YEAR_RANGE[1]

    year_count = sum(bool(re.fullmatch(r"(19|20)\d\d", rows[0][column])) for column in numeric_columns)
    if comparison_rows and year_count > 0 and year_count == count_numbers(rows[0], numeric_columns):
        is_consecutive = year_count > 1 and set(np.diff(parse_numbers(rows[0]))) in ({1}, {-1})
        max_year_row_fraction = 0.5 if is_consecutive else 0
        if np.mean([is_in_year_range(row) for row in rows[1:]]) <= max_year_row_fraction:
            return True
    return is_evenly_spaced(rows[0]) and not any(map(is_evenly_spaced, comparison_rows))
