"""Split a CSV, TSV or similar text file into cells, one block of rows at a time."""

import codecs
import csv
import re
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from symdis.data.number_formats import contains_any_byte
from symdis.io.dialect import collapse_separators, detect_dialect
from symdis.io.encodings import detect_encoding
from symdis.io.grid import Grid, RaggedRows, Row, build_text_table
from symdis.io.notes import Notes
from symdis.io.numbers import looks_numeric

MAX_ROW_BYTES = 1 << 22
BLOCK_BYTES = 1 << 24
BLOCK_ROWS = 1000  # the blocks of a wide table grow to hold this many rows
MAX_BLOCK_GROWTH = 8
MAX_CHARACTER_BYTES = 4


def read_delimited(file: IO[bytes], separator: str | None, encoding: str | None, notes: Notes) -> Iterator[Grid]:
    """Yield the cells of `file`. The first block determines the column count, and `separator` if that is None."""
    column_count = 0
    row_offset = 0
    remainder = b""
    for block, is_last in read_utf8_blocks(file, encoding, notes):
        if not column_count:
            block = block.removeprefix(codecs.BOM_UTF8)
            delimiter, column_count = detect_dialect(block[:MAX_ROW_BYTES].decode(errors="ignore"), separator)
        data, remainder = _split_complete_rows(remainder + block, delimiter, is_last)
        cells, ragged_rows = _parse_aligned_cells(data, delimiter, column_count, row_offset)
        if remainder and (is_last or len(remainder) > MAX_ROW_BYTES):
            if b'"' in remainder:
                raise _build_quote_error(row_offset + len(cells))
            raise ValueError(f"Row {row_offset + len(cells) + 1} is longer than {MAX_ROW_BYTES >> 20} MB.")
        if b'"' in data:
            _validate_multiline_cells(cells, ragged_rows, delimiter, row_offset, notes)
        empty_line = b"\n" + delimiter.encode() * (column_count - 1)
        yield Grid(
            cells,
            ragged_rows,
            has_separator_only_rows=empty_line + b"\n" in data or (b"\r" in data and empty_line + b"\r" in data),
            separator=delimiter,
            row_offset=row_offset,
            is_last=is_last,
        )
        row_offset += len(cells)


def read_utf8_blocks(file: IO[bytes], encoding: str | None, notes: Notes) -> Iterator[tuple[bytes, bool]]:
    """Yield blocks of `file` transcoded to UTF-8, and whether each is the last."""
    decoder = None
    for block, is_last in _read_blocks(file):
        if encoding is None and block.isascii():
            yield block, is_last
            continue
        if not encoding:
            encoding = detect_encoding(block, notes)
        try:
            if decoder is None:
                decoder = codecs.getincrementaldecoder(encoding)()
            text = decoder.decode(block, is_last).encode()
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"It cannot be read as {encoding} ({error}). Give its --encoding.") from None
        yield text, is_last


def _read_blocks(file: IO[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Yield blocks, and whether each is the last. The last is never short, so that it contains all footers."""

    def read_whole_characters(size: int) -> bytes:
        parts = [file.read(size)]
        while not parts[-1][-MAX_CHARACTER_BYTES:].isascii():
            parts.append(file.read(MAX_CHARACTER_BYTES))
        return b"".join(parts)

    block = read_whole_characters(BLOCK_BYTES)
    line_count = 1 + max(block.count(b"\n"), block.count(b"\r"))
    block_size = BLOCK_BYTES * min(MAX_BLOCK_GROWTH, 1 + BLOCK_ROWS // line_count)
    block += read_whole_characters(block_size - BLOCK_BYTES)
    while len(next_block := read_whole_characters(block_size)) >= block_size:
        yield block, False
        block = next_block
    yield block + next_block, True


def _split_complete_rows(data: bytes, separator: str, is_last: bool) -> tuple[bytes, bytes]:
    """Split `data` before the first row that is incomplete, or whose quote does not close at the end of a cell."""
    delimiter = f"\\x{ord(separator):02x}"
    cell = rf'(?:"(?:[^"]|"")*" *|(?:"(?:[^"\r\n]|"")*")?(?:[^"{delimiter}\r\n][^{delimiter}\r\n]*)?)'
    terminator = r"(?:[\r\n]|\z)" if is_last else r"[\r\n]"
    complete_rows = rf"\A(?:{cell}(?:{delimiter}{cell})*{terminator})*"
    deferred = b"\r" if data.endswith(b"\r") and not is_last else b""  # may be the first half of CRLF
    content = pa.array([data.removesuffix(deferred)], pa.large_binary())
    remainder = pc.replace_substring_regex(content, complete_rows, "")[0].as_py()
    end = len(data) - len(remainder) - len(deferred)
    return data[:end], data[end:]


def _parse_aligned_cells(
    data: bytes, separator: str, column_count: int, row_offset: int
) -> tuple[pa.Table, RaggedRows]:
    """Treat a run of spaces as one separator, and a run of tabs too if that gives all rows the same length."""
    if separator == " ":
        data = collapse_separators(data, " ")
    cells, ragged_rows = _parse_cells(data, separator, column_count, row_offset)
    if separator == "\t" and max(ragged_rows.values(), default=0) > column_count:
        aligned_cells, remaining_rows = _parse_cells(collapse_separators(data, "\t"), "\t", column_count, row_offset)
        if max(remaining_rows.values(), default=1) == 1:
            return aligned_cells, remaining_rows
    return cells, ragged_rows


def _parse_cells(data: bytes, separator: str, column_count: int, row_offset: int) -> tuple[pa.Table, RaggedRows]:
    """Parse with Arrow, and with the csv module the rows that Arrow rejects for their cell count."""
    if not data:
        return build_text_table([], column_count), {}
    rejected_lines: dict[int, str] = {}

    def record_invalid_row(row: arrow_csv.InvalidRow) -> str:
        rejected_lines[row.number - 1] = row.text
        return "skip"

    names = [str(index) for index in range(column_count)]
    cells = arrow_csv.read_csv(
        pa.BufferReader(data),
        # Arrow reports row numbers only in single-threaded mode.
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=record_invalid_row,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    if not rejected_lines:
        return cells, {}
    rows = [_parse_row(line, separator, row_offset + index) for index, line in rejected_lines.items()]
    is_rejected = np.zeros(len(cells) + len(rows), dtype=bool)
    is_rejected[list(rejected_lines)] = True
    file_order = np.argsort(np.argsort(is_rejected, kind="stable"))
    ragged_rows = {
        index: len(row)
        for index, row in zip(rejected_lines, rows, strict=True)
        if len(row) < column_count or any(row[column_count:])
    }
    return pa.concat_tables([cells, build_text_table(rows, column_count)]).take(file_order), ragged_rows


def _parse_row(text: str, separator: str, row_index: int) -> Row:
    is_multiline = "\n" in text or "\r" in text
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=is_multiline))
    except csv.Error:
        raise _build_quote_error(row_index) from None


def _validate_multiline_cells(
    cells: pa.Table, ragged_rows: RaggedRows, separator: str, row_offset: int, notes: Notes
) -> None:
    """Raise ValueError if two unpaired quotes, such as ditto marks, have turned several rows into one cell."""
    row_numbers: set[int] = set()
    for column_index, column in enumerate(cells.columns):
        if not contains_any_byte(column, b"\r\n"):
            continue
        indices = np.flatnonzero(pc.match_substring_regex(column, r"[\r\n]"))
        for index, cell in zip(indices.tolist(), column.take(indices).to_pylist(), strict=True):
            lines = [line.split(separator) for line in re.split(r"\r\n|\r|\n", cell)]
            if _resemble_rows(lines, column_index, cells.num_columns, index in ragged_rows):
                raise _build_quote_error(row_offset + index)
            row_numbers.add(row_offset + index + 1)
    notes.add_rows("Read several lines as one row, since quotes enclose them", sorted(row_numbers))


def _resemble_rows(lines: list[Row], column_index: int, column_count: int, is_ragged: bool) -> bool:
    """Return whether the `lines` of a quoted cell in `column_index` would be rows if its quotes were literal."""
    if column_count == 1:
        return len(lines) > 2 and all(looks_numeric(line[0]) for line in lines if line[0])
    first_line, last_line = lines[0], lines[-1]
    completes_rows = len(first_line) == column_count - column_index and len(last_line) == column_index + 1
    has_lone_quotes = not first_line[0] and not last_line[-1]
    if has_lone_quotes and (completes_rows or is_ragged):
        return True
    if completes_rows and any(map(looks_numeric, (*first_line[1:], *last_line[:-1]))):
        return True
    return any(len(line) >= column_count and any(map(looks_numeric, line)) for line in lines[1:])


def _build_quote_error(row_index: int) -> ValueError:
    return ValueError(f'Row {row_index + 1} opens a quote (") that encloses the rows below it. Close it or remove it.')
