"""Detect the separator and the column count of delimited text from its first lines."""

import csv
import io
import re
from collections import Counter
from itertools import islice

import numpy as np

from symdis.data.reading import DURATION_PATTERN
from symdis.io.errors import UNSUPPORTED_FORMAT_MESSAGE
from symdis.io.grid import Row
from symdis.io.numbers import looks_numeric

SEPARATORS = "\t;|, "  # in order of preference
SINGLE_COLUMN_SEPARATOR = "\x1f"  # occurs in no file
CHARACTERS_PER_ALLOWED_NUL = 1000  # a file with more NULs is binary

MIN_SAMPLE_LINES = 12
MAX_SAMPLE_LINES = 200
MAX_SAMPLE_CHARACTERS = 50_000

MAX_ROW_WEIGHT = 3  # a row is weighted by its cell count, so that many short comment lines do not outweigh the table
MIN_REGULAR_ROWS = 10  # a regular row has the modal cell count
MIN_REGULAR_FRACTION = 0.8
NUMERIC_SCORE_BASE_WEIGHT = 0.5


def detect_dialect(head: str, separator: str | None) -> tuple[str, int]:
    """Return the separator and the column count of a file that starts with `head`. A given `separator` is validated."""
    if head.count("\0") > 1 + len(head) // CHARACTERS_PER_ALLOWED_NUL:
        raise ValueError(f"{UNSUPPORTED_FORMAT_MESSAGE} If it is text, give its --encoding.")
    lines = _sample_lines(head)
    excel_declaration = re.fullmatch(r'"?sep=(.)"?\s*', lines[0])
    if excel_declaration and not separator:
        separator = excel_declaration[1]
    if separator is None:
        separator = _detect_separator(lines)
    elif separator in ("tab", r"\t"):
        separator = "\t"
    elif len(separator.encode()) != 1 or separator in '"\r\n':
        raise ValueError(f"The separator must be one ASCII character or 'tab'; got {separator!r}.")
    rows = _parse_rows(lines, separator)
    if separator == "\t" and _count_distinct_lengths(rows) > 1:
        collapsed_rows = _parse_rows([collapse_separators(line.encode(), "\t").decode() for line in lines], "\t")
        if _count_distinct_lengths(collapsed_rows) == 1:
            rows = collapsed_rows
    return separator, _infer_column_count(rows)


def collapse_separators(data: bytes, separator: str) -> bytes:
    """Reduce each unquoted run of `separator` to one, and remove trailing separators and leading spaces."""
    pattern = rf'("[^"\r\n]*")|^ +|{separator}+(?=\r?$)|({separator}){separator}+'
    return re.sub(pattern.encode(), rb"\1\2", data, flags=re.MULTILINE)


def _sample_lines(head: str) -> list[str]:
    lines = []
    character_count = 0
    for line in islice(filter(str.strip, io.StringIO(head, newline=None)), MAX_SAMPLE_LINES):
        lines.append(line)
        character_count += len(line)
        if character_count > MAX_SAMPLE_CHARACTERS and len(lines) >= MIN_SAMPLE_LINES:
            break
    if not lines:
        raise ValueError("The file is empty.")
    return lines


def _parse_rows(lines: list[str], separator: str) -> list[Row]:
    if separator == " ":
        lines = [line.strip() for line in lines]
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a cell exceeds the field size limit, so this is not the separator
        return [[""]]


def _count_distinct_lengths(rows: list[Row]) -> int:
    """Ignore rows of one cell, which are titles."""
    return len(set(map(len, rows)) - {1})


def _find_modal_length(rows: list[Row]) -> int:
    row_counts = Counter(map(len, rows))
    return max(row_counts, key=lambda length: (row_counts[length] * min(length, MAX_ROW_WEIGHT), length))


def _infer_column_count(rows: list[Row]) -> int:
    lengths = list(map(len, rows))
    first_regular_index = lengths.index(_find_modal_length(rows))
    if any(map(looks_numeric, rows[first_regular_index])):
        # The header is longer than the data rows if the writer omits trailing empty cells.
        return max(lengths[: first_regular_index + 1])
    return lengths[first_regular_index]


def _detect_separator(lines: list[str]) -> str:
    text_lines = [
        line for line in map(str.strip, lines) if not (looks_numeric(line) or re.fullmatch(DURATION_PATTERN, line))
    ]
    if 0 < len(text_lines) <= len(lines) / 2 and set(",;\t|").isdisjoint("".join(text_lines)):
        return SINGLE_COLUMN_SEPARATOR  # "mass", then "39,1"
    scores = {separator: score for separator in SEPARATORS if (score := _score_separator(lines, separator))}
    return max(scores, key=scores.__getitem__, default=SINGLE_COLUMN_SEPARATOR)


def _score_separator(lines: list[str], separator: str) -> tuple[bool, float, bool] | None:
    """Return a sort key, or None if `separator` is implausible.

    The key prefers rows of equal length, then more characters in numeric cells, then a header of the same length.
    """
    rows = _parse_rows(lines, separator)
    modal_length = _find_modal_length(rows)
    if modal_length <= 1:
        return None
    numeric_sizes = np.array([sum(len(cell) + 1 for cell in row if looks_numeric(cell)) for row in rows])
    is_regular = np.array([len(row) == modal_length for row in rows])
    # Any text has spaces, so equal lengths prove nothing for them. The last line may end inside a quoted cell.
    is_uniform = separator != " " and len(rows) > 1 and bool(is_regular[: max(2, len(rows) - 1)].all())
    is_mostly_regular = separator != " " and is_regular.sum() >= max(MIN_REGULAR_ROWS, MIN_REGULAR_FRACTION * len(rows))
    if not (is_uniform or is_mostly_regular or separator == "," or numeric_sizes.any()):
        return None
    regular_fraction = is_regular[numeric_sizes > 0].sum() / max(1, np.count_nonzero(numeric_sizes))
    numeric_score = numeric_sizes[1:].sum() * (NUMERIC_SCORE_BASE_WEIGHT + regular_fraction)
    has_regular_header = bool((is_regular & (numeric_sizes == 0)).any())
    return is_uniform, numeric_score, has_regular_header
