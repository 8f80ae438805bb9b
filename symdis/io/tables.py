"""Read a table from a file or a directory of files, whole or in batches."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from symdis.data.metadata import update_metadata
from symdis.data.reading import ReadingRules, normalize_name
from symdis.data.rule_inference import describe_missing_code
from symdis.data.summaries import TableSummary, detect_frame_codes, get_numeric_columns, mask_frame_codes
from symdis.io.directories import cast_part, list_table_files, unify_part_schemas
from symdis.io.formats import estimate_memory_size, read_file
from symdis.io.grid import Body, Grid, get_index_columns
from symdis.io.layout import Layout
from symdis.io.notes import Notes
from symdis.io.numbers import Converter, FormatState
from symdis.io.totals import Batch, TotalDetector
from symdis.io.transposition import transpose_bodies
from symdis.utils.messages import format_truncated_list
from symdis.utils.validation import validate_choice

LARGE_BYTES = 1 << 28


@dataclass(frozen=True)
class Table:
    """A table or a batch of its rows: converted values for computing, and the original cells for writing back."""

    frame: pd.DataFrame  # unique names; the index is the row's number in the file
    cells: pa.Table  # names and cells as the file has them; the columns of a pandas index come last
    notes: tuple[str, ...] = ()  # what was skipped or assumed
    skipped: tuple[str, ...] = ()  # the subset of the notes that is shown even with --quiet
    normalized_cells: Mapping[str, pa.ChunkedArray] = field(default_factory=dict)  # numeric text with decimal points
    mixed_numbers: Mapping[str, np.ndarray] = field(default_factory=dict)  # the numbers in columns that stay text

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Table:
        """Wrap a DataFrame that was not read from a file."""
        return cls(frame, pa.Table.from_pandas(frame, preserve_index=False))


def read_table(path: str | os.PathLike[str], *, detect_missing_codes: bool = True, **options: Any) -> Table:
    """Read the whole table in a file or directory. The options are those of `read_batches`.

    Examples
    --------
    >>> _ = Path("birds.csv").write_text("Survey of 2024\\nbird;mass\\nwren;9,5\\nrobin;18,2\\n")
    >>> read_table("birds.csv").frame["mass"].tolist()
    [9.5, 18.2]
    """
    table = TableReader(path, **options).process_batches(concatenate_batches)
    return mask_table_codes(table, detect_frame_codes(table.frame)) if detect_missing_codes else table


def concatenate_batches(batches: Iterable[Table]) -> Table:
    """Return the rows of all `batches` as one table, with the notes and metadata of the last."""
    batches = list(batches)
    last = batches[-1]
    if len(batches) == 1:
        return last
    frame = pd.concat([batch.frame for batch in batches])
    frame = frame.astype(dict.fromkeys(last.frame.select_dtypes("category"), "category"))
    frame.attrs = last.frame.attrs
    with_points = {
        name: pa.chunked_array(chain.from_iterable(batch.normalized_cells[name].chunks for batch in batches))
        for name in last.normalized_cells
    }
    cells = pa.concat_tables([batch.cells for batch in batches])
    return replace(last, frame=frame, cells=cells, normalized_cells=with_points, mixed_numbers={})


def mask_table_codes(table: Table, codes: Mapping[str, Sequence[float]]) -> Table:
    """Return `table` with NaN for the missing-value `codes` of each column, and a note for each code."""
    notes = [describe_missing_code(code, name) for name in codes for code in codes[name]]
    return replace(table, frame=mask_frame_codes(table.frame, codes), notes=(*table.notes, *notes))


def read_batches(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    header: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    transpose: bool = False,
    as_text: Collection[str] = (),
    detect_missing_codes: bool = True,
) -> Iterator[Table]:
    """Read a table in batches of rows, each with the notes so far. A small file is one batch.

    A larger file is read twice, so that all its rows decide each column's format and missing codes.

    The format is detected from the content. Gzip, bzip2, xz, Zstandard and zip files are unpacked.

    Parameters
    ----------
    path : path-like
        A file, or a directory of Parquet or CSV files with the same columns, whose rows are numbered consecutively.
    sheet : str, optional
        The workbook's sheet.
    header : int, optional
        The row of the column names, counted from 1; 0 if there is none.
    separator, decimal, encoding : str, optional
        Detected from the file by default.
    transpose : bool, default=False
        Whether the file has its samples in columns.
    as_text : collection of str
        Columns that stay text even if they look like numbers, such as the category "012".
    detect_missing_codes : bool, default=True
        Whether a code such as -999 becomes NaN. Pass False for a fitted model, which applies its own codes.
    """
    reader = TableReader(
        path,
        sheet=sheet,
        header=header,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        transpose=transpose,
        as_text=as_text,
    )
    yield from reader.iterate_masked_batches(detect_missing_codes)


def is_large_table(path: str | os.PathLike[str]) -> bool:
    """Return whether the table at `path` should be read in batches."""
    try:
        return sum(map(estimate_memory_size, list_table_files(Path(path)))) > LARGE_BYTES
    except ValueError:  # reading the table reports the error
        return False


class _StaleFormatError(Exception):
    """A later batch changed a format under which a previous batch was converted."""


class TableReader:
    """Reads one table any number of times, in batches that all have the formats of the whole table.

    The options are those of `read_batches`. `stored_rules` are a model's rules for its numeric columns, by name.
    Missing codes stay numbers.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        sheet: str | None = None,
        header: int | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        transpose: bool = False,
        as_text: Collection[str] = (),
        stored_rules: Mapping[str, ReadingRules] | None = None,
    ) -> None:
        if decimal is not None:
            validate_choice("--decimal", decimal, (".", ","))
        rules = {normalize_name(name): column_rules for name, column_rules in (stored_rules or {}).items()}
        converter = Converter(decimal, list(map(normalize_name, as_text)), rules)
        self._path = path
        self._parser = _BatchParser(sheet, header, separator, encoding, transpose, converter)

    def process_batches[Result](self, consumer: Callable[[Iterator[Table]], Result]) -> Result:
        """Return `consumer(batches)`. The consumer is aborted and called again if a late batch changes a format.

        A typical file, whose first batch determines its formats, thus needs no separate inference pass.
        """
        while True:
            with suppress(_StaleFormatError):
                return consumer(self.iterate_batches())

    def iterate_masked_batches(self, detect_missing_codes: bool = True) -> Iterator[Table]:
        """Yield the batches with NaN for missing codes, after a first pass that detects codes and formats."""

        def summarize(batches: Iterable[Table]) -> tuple[TableSummary, Table | None]:
            summary = TableSummary()
            only_batch = None
            for index, batch in enumerate(batches):
                summary.add_numbers(get_numeric_columns(batch.frame))
                only_batch = batch if index == 0 else None
            return summary, only_batch

        summary, only_batch = self.process_batches(summarize)
        codes = summary.select_codes() if detect_missing_codes else {}
        for batch in [only_batch] if only_batch else self.iterate_batches():
            yield mask_table_codes(batch, codes)

    def iterate_batches(self) -> Iterator[Table]:
        """Yield the batches, each with the notes so far. Call it directly only after `process_batches`."""
        parser = self._parser
        pending_batch = None  # delayed by one batch, so that the last batch has all notes
        try:
            for batch in parser.parse_batches(Path(self._path)):
                if pending_batch is not None and not parser.converter.is_stale:
                    yield parser.annotate_batch(pending_batch)
                pending_batch = batch
            if pending_batch is None:
                raise ValueError("The file has no rows of data.")
        except ValueError as error:
            raise ValueError(f"{self._path}: {parser.notes.prefix}{error}") from error
        is_stale = parser.converter.is_stale
        parser.converter.finalize()
        if is_stale:
            raise _StaleFormatError
        yield parser.annotate_batch(pending_batch)


@dataclass
class _BatchParser:
    """The reading options, and the state that persists across batches and across the files of a directory."""

    sheet: str | None
    header: int | None
    separator: str | None
    encoding: str | None
    transpose: bool
    converter: Converter
    notes: Notes = field(default_factory=Notes)
    source_names: list[str] = field(default_factory=list)  # as the first file spells them
    schema: pa.Schema | None = None  # of a directory of Parquet or JSON Lines files
    pipe_copy: Path | None = None

    def parse_batches(self, path: Path) -> Iterator[Table]:
        """Yield the non-empty batches of the file or directory `path`, with consecutive row numbers."""
        self.notes = Notes()
        files = list_table_files(path, self.notes)
        self.schema = unify_part_schemas(files, self.encoding)
        row_offset = 0
        for file in files:
            relative_path = file.relative_to(path)
            self.notes.prefix = "" if file == path else f"{relative_path}: "
            last_row_number = 0
            for batch in self._parse_file(self._spool_pipe(file), _parse_partition_keys(relative_path)):
                if len(batch.frame):
                    last_row_number = batch.frame.index[-1]
                    batch.frame.index += row_offset
                    yield batch
            row_offset += last_row_number
        self.notes.prefix = ""

    def annotate_batch(self, batch: Table) -> Table:
        """Return `batch` with the notes so far, and with the header's spelling and the formats as metadata."""
        metadata = {name: self.converter.get_metadata(name) for name in batch.frame.columns}
        for name, source_name in zip(batch.frame.columns, batch.cells.column_names, strict=False):
            if source_name != name and normalize_name(source_name) == name:
                metadata[name]["source_name"] = source_name
        update_metadata(batch.frame, metadata)
        warnings = self.notes.warnings
        return replace(batch, notes=(*self.notes.assumptions, *warnings), skipped=warnings)

    def _spool_pipe(self, file: Path) -> Path:
        """Return `file`, or a temporary copy if it is a pipe, which cannot be read twice."""
        if file.is_file():
            return file
        if self.pipe_copy is None:
            with file.open("rb") as pipe:
                directory = tempfile.mkdtemp()
                weakref.finalize(self, shutil.rmtree, directory)
                self.pipe_copy = Path(directory, file.name)
                with self.pipe_copy.open("wb") as copy:
                    shutil.copyfileobj(pipe, copy)
        return self.pipe_copy

    def _parse_file(self, file: Path, partition_keys: dict[str, str]) -> Iterator[Table]:
        def reread_batches() -> Iterator[Batch]:
            parser = replace(self, notes=Notes(), converter=deepcopy(self.converter))
            for body in parser._read_aligned_bodies(file, partition_keys):
                table, _ = parser._convert_cells(body)
                yield table.frame, body.cells

        detector = TotalDetector(self.notes, reread_batches)
        for body in self._read_aligned_bodies(file, partition_keys):
            yield self._convert_text_body(body, detector) if body.is_text else self._convert_typed_body(body)

    def _read_aligned_bodies(self, file: Path, partition_keys: dict[str, str]) -> Iterator[Body]:
        bodies: Iterable[Body] = (body for body in self._read_bodies(file) if len(body.cells))
        if self.transpose:
            all_bodies = list(bodies)
            bodies = [transpose_bodies(all_bodies)] if all_bodies else []
        for body in bodies:
            yield replace(body, cells=self._align_columns(_append_partition_columns(body, partition_keys)))

    def _read_bodies(self, file: Path) -> Iterator[Body]:
        layout = None
        row_offset = 0
        for part in read_file(file, self.sheet, self.separator, self.encoding, self.notes):
            if isinstance(part, Grid):
                if layout is None:
                    layout = Layout(part, self.header, self.notes)
                yield layout.extract_body(part)
            else:
                cells = cast_part(part, self.schema, row_offset)
                row_numbers = np.arange(len(cells)) + row_offset + 1
                yield Body(cells, row_numbers, is_text=False, typed_columns=range(cells.num_columns))
                row_offset += len(cells)

    def _align_columns(self, cells: pa.Table) -> pa.Table:
        """Return `cells` with the column order and spelling of the first file."""
        if not self.source_names:
            self.source_names = cells.column_names
        names = make_names_unique(cells.column_names)
        expected_names = make_names_unique(self.source_names)
        if mismatched_names := sorted(set(expected_names) ^ set(names)):
            listed_names = format_truncated_list(list(map(repr, mismatched_names)), 5)
            raise ValueError(f"Its columns are not those of the first file: {listed_names}.")
        if names != expected_names:
            cells = cells.select([names.index(name) for name in expected_names])
        if cells.column_names != self.source_names:
            cells = cells.rename_columns(self.source_names)
        return cells

    def _convert_text_body(self, body: Body, detector: TotalDetector) -> Table:
        table, state = self._convert_cells(body)
        is_data = ~detector.detect_totals(table.frame, body.cells, body.is_last)
        if not is_data.all():  # a total's label may have made a numeric column text
            body = replace(body, cells=body.cells.filter(is_data), row_numbers=body.row_numbers[is_data])
            table, state = self._convert_cells(body)
        self.converter.commit(state)
        return table

    def _convert_cells(self, body: Body) -> tuple[Table, FormatState]:
        names = make_names_unique(body.cells.column_names)
        renamed_cells = body.cells.rename_columns(names)
        typed_names = {names[index] for index in body.typed_columns}
        converted, state = self.converter.convert(renamed_cells, body.row_numbers, typed_names, body.separator)
        columns = dict(zip(names, converted, strict=True))
        frame = pd.DataFrame({name: column.values for name, column in columns.items()}, copy=False)
        frame.index = pd.Index(body.row_numbers)
        normalized_cells = {
            name: column.normalized_cells for name, column in columns.items() if column.normalized_cells is not None
        }
        mixed_numbers = {name: column.numbers for name, column in columns.items() if column.numbers is not None}
        cells = body.cells if any(body.cells.column_names) else renamed_cells
        return Table(frame, cells, normalized_cells=normalized_cells, mixed_numbers=mixed_numbers), state

    def _convert_typed_body(self, body: Body) -> Table:
        """Return the DataFrame that pandas would read, but with string names and without its index."""
        cells = body.cells
        index_names = get_index_columns(cells)
        data = cells.drop_columns(index_names)
        names = make_names_unique(data.column_names)
        frame = data.rename_columns(names).to_pandas(ignore_metadata=True, split_blocks=True)
        frame.index = pd.Index(body.row_numbers)
        pandas_columns = (cells.schema.pandas_metadata or {}).get("columns", ())
        categorical_names = {
            column["field_name"] for column in pandas_columns if column["pandas_type"] == "categorical"
        }
        for name, source_name in zip(names, data.column_names, strict=True):
            if source_name in categorical_names:  # Parquet itself preserves only categoricals of strings
                frame[name] = frame[name].astype("category")
        if index_names:
            self.notes.add_assumption(f"Excluded as the pandas index: {', '.join(map(repr, index_names))}.")
            cells = cells.select([*data.column_names, *index_names])
        return Table(frame, cells if any(cells.column_names) else cells.rename_columns(names))


def _parse_partition_keys(relative_path: Path) -> dict[str, str]:
    """Return the columns that Hive-style directory names such as year=2024 encode."""
    pairs = (unquote(part).split("=", 1) for part in relative_path.parent.parts if "=" in part)
    return {key: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _append_partition_columns(body: Body, partition_keys: dict[str, str]) -> pa.Table:
    cells = body.cells
    for key, value in partition_keys.items():
        if key not in cells.column_names:
            column = pa.repeat(value, len(cells))
            cells = cells.append_column(key, column if body.is_text else column.dictionary_encode())
    return cells


def make_names_unique(names: list[str]) -> list[str]:
    """Return normalized, distinct `names`: an empty third name becomes "column 3", and a second "mass" "mass (2)"."""
    unique_names: dict[str, None] = {}
    for index, name in enumerate(names):
        base_name = normalize_name(name) or f"column {index + 1}"
        candidate = base_name
        occurrence = 1
        while candidate in unique_names:
            occurrence += 1
            candidate = f"{base_name} ({occurrence})"
        unique_names[candidate] = None
    return list(unique_names)
