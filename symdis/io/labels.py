"""Write the labelled copy of a table as Parquet, or as CSV that is escaped against formula injection."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
lazy from pyarrow import parquet

from symdis.data.number_formats import contains_any_byte, get_data_buffer
from symdis.io.formats import JSON_LINES_SUFFIXES, PARQUET_SUFFIXES
from symdis.io.tables import Table, make_names_unique
from symdis.io.unpacking import CODECS, TEXT_SUFFIXES, get_format_suffix
from symdis.utils.files import replace_atomically
from symdis.utils.names import find_unused_name

BATCH_CELLS = 1 << 20
MIN_BATCH_ROWS = 512
UNWRITABLE_SUFFIXES = frozenset(
    [
        *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".arff", ".dta", ".sav", ".zsav", ".sas7bdat", ".xpt"),
        *(".npy", ".npz", ".mat", ".rds", ".rdata", ".pkl", ".pickle", ".h5", ".hdf5", ".nc"),
        *(".feather", ".arrow", ".ipc", ".orc", ".avro", ".db", ".sqlite", ".sqlite3", ".duckdb", ".sql"),
        *(".json", *JSON_LINES_SUFFIXES, ".yaml", ".yml", ".xml", ".html", ".htm", ".pdf", ".docx", ".md", ".tex"),
        *(".zip", ".tar", ".tgz", ".7z", ".rar", ".lz4", ".br", ".snappy", ".png", ".svg"),
    ]
)

_SPREADSHEET_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_SIGNED_NUMBER_OR_DASH = r"(?i)^\s*(-+|[-+]inf|[-+][$€£¥₹]?[\d.,' \x{a0}\x{202f}]+(e[-+]?\d+)?\s?[%$€£]?)\s*$"


class LabelWriter:
    """Appends batches of a table, with their labels, to the file that `writing_labels` opened."""

    def __init__(
        self, write_batch: Callable[[pa.Table], None], numeric_names: Collection[str], is_parquet: bool
    ) -> None:
        self._write_batch = write_batch
        self._numeric_names = set(numeric_names)
        self._is_parquet = is_parquet
        self.label_column = "cluster"  # the label column's name; "cluster_2" and so on if the table has that name

    def write(
        self,
        table: Table,
        labels: np.ndarray,
        confidence: np.ndarray | None = None,
        cluster_names: pd.Categorical | None = None,
    ) -> None:
        """Append the rows of `table`. `labels`, `confidence` and `cluster_names` have shape (n_rows,)."""
        columns = table.cells.columns
        for index, name in enumerate(table.frame.columns):
            if name in self._numeric_names and name in table.normalized_cells:
                columns[index] = pa.array(table.frame[name]) if self._is_parquet else table.normalized_cells[name]
        names = table.cells.column_names
        if self._is_parquet and table.normalized_cells:
            names = make_names_unique(names)
        for name, column in (("confidence", confidence), ("cluster", labels)):
            if column is not None:
                names.append(find_unused_name(name, names))
                columns.append(pa.array(column, from_pandas=True))
        self.label_column = names[-1]
        if cluster_names is not None:
            names.append(find_unused_name(f"{self.label_column}_name", names))
            columns.append(pa.array(cluster_names).cast(pa.string()))
        self._write_batch(pa.Table.from_arrays(columns, names).replace_schema_metadata(table.cells.schema.metadata))


def validate_output_name(path: str | os.PathLike[str]) -> None:
    """Raise ValueError if the suffix of `path` denotes a format that `writing_labels` does not write."""
    path = Path(path)
    suffix = get_format_suffix(path)
    if suffix in UNWRITABLE_SUFFIXES or (suffix in PARQUET_SUFFIXES and path.suffix.lower() in CODECS):
        raise ValueError(
            f"Cannot write {path.name} in the format that its suffix denotes. "
            "Use .parquet, .csv or .tsv; the last two may be followed by .gz, .bz2, .xz or .zst."
        )


def has_table_suffix(path: Path) -> bool:
    """Return whether `path` is named like a data file."""
    return path.suffix.lower() in {*TEXT_SUFFIXES, *PARQUET_SUFFIXES, *CODECS, *UNWRITABLE_SUFFIXES}


@contextmanager
def writing_labels(path: str | os.PathLike[str], *, numbers: Collection[str] = ()) -> Iterator[LabelWriter]:
    """Write batches of rows with their cluster. `path` is replaced only if the block succeeds.

    Its suffix selects Parquet, TSV or CSV, and the compression. `numbers` names the columns that were used as numbers:
    where these were read from text, they get decimal points, or in Parquet become doubles. All other cells are
    written as they were.
    """
    validate_output_name(path)
    is_parquet = Path(path).suffix.lower() in PARQUET_SUFFIXES
    with (
        replace_atomically(path) as temporary_path,
        _open_parquet_writer(temporary_path) if is_parquet else _open_csv_writer(temporary_path, Path(path)) as write,
    ):
        yield LabelWriter(write, numbers, is_parquet)


def write_labels(
    table: Table,
    labels: np.ndarray,
    path: str | os.PathLike[str],
    *,
    confidence: np.ndarray | None = None,
    numbers: Collection[str] = (),
) -> str:
    """Write a whole table as `writing_labels` does, and return the name of the label column."""
    with writing_labels(path, numbers=numbers) as writer:
        writer.write(table, labels, confidence)
    return writer.label_column


def write_frame(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a data frame as CSV, without its index."""
    columns = [pa.array(column, from_pandas=True) for _, column in frame.items()]
    with replace_atomically(path) as temporary_path, _open_csv_writer(temporary_path, Path(path)) as write:
        write(pa.Table.from_arrays(columns, [str(name) for name in frame.columns]))


@contextmanager
def _open_parquet_writer(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    writer = None

    def write(table: pa.Table) -> None:
        nonlocal writer
        if writer is None:
            # Floats rarely repeat, and dictionary-encoding them would take most of the time.
            dictionary_names = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
            writer = stack.enter_context(parquet.ParquetWriter(path, table.schema, use_dictionary=dictionary_names))
        for expected, actual in zip(writer.schema, table.schema, strict=True):
            if actual.type != expected.type:
                raise ValueError(
                    f"Column {actual.name!r} holds both numbers and text, which Parquet cannot. Write CSV instead."
                )
        writer.write_table(table)

    with ExitStack() as stack:
        yield write


@contextmanager
def _open_csv_writer(path: Path, final_path: Path) -> Iterator[Callable[[pa.Table], None]]:
    """Write UTF-8 to `path`, with the separator and compression that `final_path` denotes.

    Arrow's own writer would quote every cell that was read as text, including numbers.
    """
    separator = "\t" if get_format_suffix(final_path) in (".tsv", ".tab") else ","
    codec = CODECS.get(final_path.suffix.lower())
    has_header = False

    def write(table: pa.Table) -> None:
        nonlocal has_header
        if not has_header:
            names = _escape_cells(pa.array(table.column_names, pa.string())).to_pylist()
            file.write(separator.join(names).encode() + b"\n")
            has_header = True
        for batch in table.to_batches(max_chunksize=max(MIN_BATCH_ROWS, BATCH_CELLS // table.num_columns)):
            *cells, last_cells = map(_format_column, batch.columns)
            file.write(get_data_buffer(pc.binary_join_element_wise(*cells, _enclose("", last_cells, "\n"), separator)))

    with codec.open(path, "wb") if codec else path.open("wb") as file:
        yield write


def _format_column(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.ExtensionArray) or pa.types.is_duration(
        column.type
    ):  # Arrow would write the underlying integers
        series = column.to_pandas()
        column = pa.array(series.astype(str).where(series.notna()), pa.string(), from_pandas=True)
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:  # lists, records and raw bytes
        text = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
    if text.null_count:
        text = text.fill_null("")
    return text if pa.types.is_floating(column.type) or pa.types.is_integer(column.type) else _escape_cells(text)


def _escape_cells(text: pa.Array) -> pa.Array:
    """Prefix an apostrophe to cells that a spreadsheet would evaluate, and add the quotes that CSV needs."""
    if _has_only_numbers(text):
        return text
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _SPREADSHEET_FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER_OR_DASH)
    )
    if is_formula.true_count:
        text = pc.if_else(is_formula, _enclose("'", text, ""), text)
    # A spreadsheet may split at semicolons or tabs, and would find a formula behind one.
    if not contains_any_byte(text, b',;"\t\r\n'):
        return text
    needs_quotes = pc.match_substring_regex(text, '[,;"\t\r\n]')
    return pc.if_else(needs_quotes, _enclose('"', pc.replace_substring(text, '"', '""'), '"'), text)


def _has_only_numbers(text: pa.Array) -> bool:
    """Return whether all cells are digits and points with an optional minus. This is much faster than a regex."""
    byte_values = np.frombuffer(get_data_buffer(text), np.uint8)
    if len(byte_values) and (byte_values.min() < ord("-") or byte_values.max() > ord("9")):
        return False
    return np.count_nonzero(byte_values == ord("-")) == pc.starts_with(text, "-").true_count


def _enclose(prefix: str, text: pa.Array, suffix: str) -> pa.Array:
    return pc.binary_join_element_wise(prefix, text, suffix, "")
