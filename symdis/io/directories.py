"""Treat the files of a directory as the parts of one table: list them, and unify their schemas."""

import json
import re
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from symdis.io.formats import detect_part_format, read_part_schema
from symdis.io.notes import Notes
from symdis.io.unpacking import get_format_suffix
from symdis.utils.messages import format_truncated_list

AMBIGUOUS_SUFFIXES = ("", ".txt", ".tab", ".dat", ".json")  # used for data and for documentation


def list_table_files(path: Path, notes: Notes | None = None) -> list[Path]:
    """Return `[path]` for a file, or a directory's parts at any depth in natural order (part-2 before part-10).

    Skipped files are recorded in `notes`, except dotfiles and markers such as _SUCCESS.
    """
    if not path.is_dir():
        return [path]
    files = sorted(_walk_files(path), key=lambda file: re.sub(r"\d+", lambda run: run[0].zfill(20), file.as_posix()))
    # As in Spark and Hive, a leading underscore excludes a file or directory, but not a partition such as _key=1.
    excluded = {file for file in files if re.search(r"(^|/)_[^=/]*(/|$)", file.relative_to(path).as_posix())}
    formats = {file: detect_part_format(file) for file in files if file not in excluded and not file.is_fifo()}
    name_patterns = {_get_name_pattern(file): format_name for file, format_name in formats.items() if format_name}
    parts = {}
    for file, format_name in formats.items():
        if not format_name and get_format_suffix(file) in AMBIGUOUS_SUFFIXES and re.search(r"\d", file.name):
            format_name = name_patterns.get(_get_name_pattern(file))
        if format_name:
            parts[file] = format_name
    if not parts:
        raise ValueError("The directory holds no Parquet, CSV or TSV file, and no JSON Lines file.")
    examples = {format_name: file.relative_to(path) for file, format_name in reversed(parts.items())}
    if len(examples) > 1:
        first, second = sorted(examples)[:2]
        raise ValueError(
            f"The directory holds both {first} and {second} files ({examples[first]}, {examples[second]}). "
            "Keep the parts of one table in a directory of their own."
        )
    skipped = [file for file in files if file not in parts and (file not in excluded or file.suffix)]
    if notes is not None and skipped:
        notes.add_skipped_files([file.relative_to(path).as_posix() for file in skipped])
    return list(parts)


def _walk_files(directory: Path) -> list[Path]:
    """Return all files but dotfiles. Unlike `rglob`, this follows symlinks and fails on an unreadable directory."""

    def raise_error(error: OSError) -> NoReturn:
        raise error

    files: list[Path] = []
    for parent, directory_names, file_names in directory.walk(on_error=raise_error, follow_symlinks=True):
        directory_names[:] = [name for name in directory_names if not name.startswith(".")]
        files += [parent / name for name in file_names if not name.startswith(".")]
    return files


def _get_name_pattern(file: Path) -> str:
    return re.sub(r"\d+", "0", file.name.partition(".")[0])


def unify_part_schemas(files: list[Path], encoding: str | None = None) -> pa.Schema | None:
    """Return the schema that `cast_part` gives every part, or None for a single file or for delimited text."""
    if len(files) < 2 or not any(detect_part_format(file) in ("Parquet", "JSON Lines") for file in files):
        return None
    schemas = []
    for file in files:
        try:
            schemas.append(read_part_schema(file, encoding))
        except ValueError as error:
            raise ValueError(f"{file.name}: {error}") from error
    types: dict[str, dict[pa.DataType, Path]] = {}
    for file, schema in zip(files, schemas, strict=True):
        for field in schema:
            types.setdefault(field.name, {}).setdefault(field.type, file)
    unified = pa.schema({name: _unify_types(name, files_by_type) for name, files_by_type in types.items()})
    return unified.with_metadata((schemas[0].metadata or {}) | _merge_pandas_metadata(schemas, unified))


def _unify_types(name: str, files_by_type: dict[pa.DataType, Path]) -> pa.DataType:
    """Return the promoted type of column `name`. It is dictionary-encoded if it is so in any part."""
    dictionaries = [data_type for data_type in files_by_type if pa.types.is_dictionary(data_type)]
    value_types = [data_type.value_type if data_type in dictionaries else data_type for data_type in files_by_type]
    try:
        schemas = [pa.schema({name: value_type}) for value_type in value_types]
        promoted = pa.unify_schemas(schemas, promote_options="permissive").field(name).type
    except pa.ArrowException:
        listed_types = format_truncated_list(
            [f"{data_type} in {file.name}" for data_type, file in files_by_type.items()], 4
        )
        raise ValueError(f"Its files give column {name!r} different types: {listed_types}.") from None
    if not dictionaries:
        return promoted
    return pa.dictionary(pa.int32(), promoted, ordered=all(data_type.ordered for data_type in dictionaries))


def _merge_pandas_metadata(schemas: list[pa.Schema], unified: pa.Schema) -> dict[bytes, bytes]:
    """A column is an index, or categorical, if any part says so. Range indices describe one part and are dropped."""
    merged: dict[str, Any] = {}
    columns: dict[str, dict[str, Any]] = {}
    index_names: dict[str, None] = {}
    for schema in schemas:
        if metadata := schema.pandas_metadata:
            if not merged:
                merged = metadata
            index_names |= {name: None for name in metadata["index_columns"] if isinstance(name, str)}
            for column in metadata["columns"]:
                name = column.get("field_name")
                if name not in schema.names:  # a partition key
                    continue
                if column["pandas_type"] == "categorical":
                    columns[name] = column
                elif schema.field(name).type == unified.field(name).type:
                    columns.setdefault(name, column)
                elif name in index_names:  # pandas requires an entry for each index column
                    columns.setdefault(name, column | {"numpy_type": "object"})
    if not merged:
        return {}
    return {b"pandas": json.dumps(merged | {"index_columns": [*index_names], "columns": [*columns.values()]}).encode()}


def cast_part(batch: pa.Table, schema: pa.Schema | None, row_offset: int) -> pa.Table:
    """Cast `batch`, which starts at `row_offset` in its file, to `schema`. Raise ValueError if a value would change.

    Index columns that only other parts store are added. With `schema=None`, `batch` is returned as it is.
    """
    if schema is None:
        return batch
    columns = [
        _cast_losslessly(column, schema.field(name))
        for name, column in zip(batch.column_names, batch.columns, strict=True)
    ]
    names = batch.column_names
    for name in (schema.pandas_metadata or {}).get("index_columns", ()):
        if name not in names:
            columns.append(_materialize_index(batch, schema.field(name), row_offset))
            names.append(name)
    return pa.Table.from_arrays(columns, names=names, metadata=schema.metadata)


def _cast_losslessly(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    if column.type == field.type:
        return column
    try:
        if pa.types.is_dictionary(field.type) and not pa.types.is_dictionary(column.type):
            column = column.cast(field.type.value_type).dictionary_encode()
        result = column.cast(field.type)
        # Arrow's safe cast does not check decimal to floating point.
        if not pa.types.is_decimal(column.type) or result.cast(column.type).equals(column):
            return result
    except pa.ArrowException:
        pass
    raise ValueError(
        f"Column {field.name!r} has type {column.type} here, with values that do not fit {field.type}, the common "
        "type of all parts. Write the parts with one type for this column."
    )


def _materialize_index(batch: pa.Table, field: pa.Field, row_offset: int) -> pa.Array:
    """Return the values of a RangeIndex, which pandas stores as metadata only, or nulls if `batch` has none."""
    for index in (batch.schema.pandas_metadata or {}).get("index_columns", ()):
        is_range = isinstance(index, dict) and (index["name"] or "__index_level_0__") == field.name
        if is_range and pa.types.is_int64(field.type):
            return pa.array(index["start"] + index["step"] * (row_offset + np.arange(len(batch))), field.type)
    return pa.nulls(len(batch), field.type)
