"""Detect a file's format from its content, and dispatch to the reader for that format."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
lazy from pyarrow import parquet

from symdis.io.arff import parse_arff
from symdis.io.delimited import read_delimited, read_utf8_blocks
from symdis.io.errors import UNSUPPORTED_FORMAT_MESSAGE, translate_errors
from symdis.io.grid import Grid
from symdis.io.json_lines import infer_json_schema, read_json_lines
from symdis.io.notes import Notes
from symdis.io.stata_spss import read_spss, read_stata
from symdis.io.unpacking import (
    CODECS,
    TEXT_SUFFIXES,
    ZIP_SIGNATURE,
    get_format_suffix,
    is_regular_file,
    open_decompressed,
    open_unpacked,
)
from symdis.io.workbooks import read_workbook

BATCH_CELLS = 1 << 21  # of a Parquet file
MIN_BATCH_ROWS = 1000
ESTIMATED_CELL_BYTES = 8
ESTIMATED_COMPRESSION_RATIO = 4

XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
PARQUET_SIGNATURE = b"PAR1\x15"
JSON_LINES_SIGNATURE = rb'(\xef\xbb\xbf)?\s*\{ *".*\}\r?\n\s*\{'  # two objects, each on its own line
SINGLE_JSON_RECORD = rb'\{ *".*\}\r?\n\Z'  # in a directory, this may also be a metadata file
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
PARQUET_SUFFIXES = (".parquet", ".pq")


def read_file(
    path: Path, sheet: str | None, separator: str | None, encoding: str | None, notes: Notes
) -> Iterator[Grid | pa.Table]:
    """Yield the file in parts: grids of text, or tables if the format stores column names and types."""
    with open_unpacked(path) as (file, suffix):
        head = file.peek()
        if head.startswith((ZIP_SIGNATURE, XLS_SIGNATURE)):
            yield read_workbook(file.read(), sheet, notes)
        elif sheet is not None:
            raise ValueError("It is no workbook, so --sheet does not apply.")
        elif head.startswith(PARQUET_SIGNATURE) or suffix in PARQUET_SUFFIXES:
            yield from _read_parquet(path, file)
        elif head.startswith(b"\x93NUMPY"):
            yield _read_npy(file.read())
        elif head.startswith(b"<stata_dta>") or suffix == ".dta":
            yield read_stata(file.read(), encoding, notes)
        elif head.startswith((b"$FL2", b"$FL3")):
            yield read_spss(path, encoding)
        elif suffix == ".arff" or re.match(rb"(?i)\s*(%.*\n\s*)*@relation\s", head):
            yield _read_arff(file, encoding, notes)
        elif suffix in JSON_LINES_SUFFIXES or re.match(JSON_LINES_SIGNATURE + b"|" + SINGLE_JSON_RECORD, head):
            yield from read_json_lines(file if path.is_file() else io.BytesIO(file.read()), encoding, notes)
        elif suffix in (".json", ".html", ".xml", ".pdf") or head.startswith(b"<!DOCTYPE"):
            raise ValueError(UNSUPPORTED_FORMAT_MESSAGE)
        else:
            yield from read_delimited(file, separator, encoding, notes)


def detect_part_format(path: Path) -> str | None:
    """Return "Parquet", "JSON Lines" or "text" for a regular file that can be a part of a table, else None."""
    suffix = get_format_suffix(path)
    with open_decompressed(path) as content:
        head = content.peek()
    if suffix in PARQUET_SUFFIXES or head.startswith(PARQUET_SIGNATURE):
        return "Parquet"
    if suffix in JSON_LINES_SUFFIXES or (suffix in ("", ".json") and re.match(JSON_LINES_SIGNATURE, head)):
        return "JSON Lines"
    return "text" if suffix in TEXT_SUFFIXES else None


def read_part_schema(path: Path, encoding: str | None) -> pa.Schema:
    """Return the Arrow schema of the Parquet or JSON Lines file at `path`, which may be compressed."""
    with open_unpacked(path) as (file, _):
        if detect_part_format(path) != "Parquet":
            return infer_json_schema(file, encoding, Notes())
        with _open_parquet(path, file) as parquet_file:
            return parquet_file.schema_arrow


def estimate_memory_size(path: Path) -> int:
    """Return the approximate size in bytes of the table at `path`, without reading its rows."""
    if path.is_file() and detect_part_format(path) == "Parquet":
        with open_unpacked(path) as (file, _), _open_parquet(path, file) as parquet_file:
            return int(parquet_file.metadata.num_rows * parquet_file.metadata.num_columns * ESTIMATED_CELL_BYTES)
    if path.suffix.lower() in (*CODECS, ".zip"):
        return path.stat().st_size * ESTIMATED_COMPRESSION_RATIO
    return path.stat().st_size


@contextmanager
def _open_parquet(path: Path, file: io.BufferedReader) -> Iterator[parquet.ParquetFile]:
    pa.array(pd.array([], dtype="period[D]"))  # makes pandas register its periods and intervals with Arrow
    source = path if is_regular_file(file) else pa.BufferReader(file.read())
    with (
        translate_errors("It is no Parquet file, or a damaged one", pa.ArrowException, OSError),
        # Without the buffer options, Arrow holds whole row groups. In nanoseconds, Spark's INT96 overflows after 2262.
        parquet.ParquetFile(source, pre_buffer=False, buffer_size=1 << 16, coerce_int96_timestamp_unit="us") as reader,
    ):
        yield reader


def _read_parquet(path: Path, file: io.BufferedReader) -> Iterator[pa.Table]:
    with _open_parquet(path, file) as parquet_file:
        batch_rows = max(MIN_BATCH_ROWS, BATCH_CELLS // max(1, parquet_file.metadata.num_columns))
        for batch in parquet_file.iter_batches(batch_rows):
            yield pa.Table.from_batches([batch]).replace_schema_metadata(parquet_file.schema_arrow.metadata)


def _read_npy(data: bytes) -> pa.Table:
    with translate_errors("It is damaged, or holds Python objects, which are never loaded", ValueError, EOFError):
        array = np.load(io.BytesIO(data), allow_pickle=False)
    max_dimensions = 1 if array.dtype.names else 2
    if not 1 <= array.ndim <= max_dimensions or array.dtype.kind == "c" or not array.size:
        raise ValueError(f"It holds an array of shape {array.shape} and type {array.dtype}, which is no table.")
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.names:
        names = list(array.dtype.names)
        columns = [array[name] for name in names]
    else:
        columns = list(array.reshape(len(array), -1).T)
        names = [""] * len(columns)
    with translate_errors("It holds an unsupported data type", pa.ArrowException):
        return pa.Table.from_arrays(columns, names)


def _read_arff(file: io.BufferedReader, encoding: str | None, notes: Notes) -> pa.Table:
    return parse_arff(b"".join(block for block, _ in read_utf8_blocks(file, encoding, notes)).decode("utf-8-sig"))
