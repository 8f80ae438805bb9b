"""Read JSON Lines in two passes: the first infers columns and types, so that all batches share one schema.

Arrow's JSON reader would reformat date strings, round integers above 2**63 and reject columns of mixed types.
"""

import codecs
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import batched
from typing import IO, Any

import pyarrow as pa

from symdis.io.delimited import read_utf8_blocks
from symdis.io.notes import Notes

BATCH_CELLS = 1 << 19
MAX_EXACT_FLOAT_INTEGER = 1 << 53

type Record = dict[str, Any]


def read_json_lines(file: IO[bytes], encoding: str | None, notes: Notes) -> Iterator[pa.Table]:
    """Yield the records of the seekable `file` in batches. Nested keys are joined with dots."""
    schema = infer_json_schema(file, encoding, notes)
    file.seek(0)
    for records in batched(_parse_records(file, encoding, notes), max(1, BATCH_CELLS // len(schema)), strict=False):
        columns = [_build_array([record.get(field.name) for record in records], field.type) for field in schema]
        yield pa.Table.from_arrays(columns, schema=schema)


def infer_json_schema(file: IO[bytes], encoding: str | None, notes: Notes) -> pa.Schema:
    """Return a field for every key of any record, in order of appearance."""
    value_types: dict[str, set[type]] = defaultdict(set)
    max_integers: dict[str, int] = defaultdict(int)
    for record in _parse_records(file, encoding, notes):
        for name, value in record.items():
            value_types[name].add(type(value))
            if type(value) is int and abs(value) > max_integers[name]:
                max_integers[name] = abs(value)
    types = {
        name: _select_type(column_types - {type(None)}, max_integers[name])
        for name, column_types in value_types.items()
    }
    if not types:
        raise ValueError("The file is empty.")
    # {"a": null} beside {"a": {"b": 1}} is a missing a.b, not a column of its own.
    null_parents = {
        name for name in types if types[name] == pa.null() and any(other.startswith(f"{name}.") for other in types)
    }
    return pa.schema({name: data_type for name, data_type in types.items() if name not in null_parents})


def _select_type(value_types: set[type], max_integer: int) -> pa.DataType:
    """Return a type that holds every value exactly."""
    if not value_types:
        return pa.null()
    if value_types == {bool}:
        return pa.bool_()
    if value_types == {int} and max_integer.bit_length() < 64:
        return pa.int64()
    if value_types <= {int, float} and max_integer <= MAX_EXACT_FLOAT_INTEGER:
        return pa.float64()
    return pa.string()


def _build_array(values: list[Any], data_type: pa.DataType) -> pa.Array:
    if data_type == pa.string():
        values = [value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False) for value in values]
    return pa.array(values, data_type)


def _parse_records(file: IO[bytes], encoding: str | None, notes: Notes) -> Iterator[Record]:
    for line_number, line in enumerate(_split_lines(file, encoding, notes), 1):
        if not (content := line.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        try:
            record = json.loads(content.decode())
            if not isinstance(record, dict):
                raise ValueError(f"got {type(record).__name__}")
            yield _flatten_record(record) if content.count(b"{") > 1 else record
        except (ValueError, RecursionError) as error:
            cause = error.msg if isinstance(error, json.JSONDecodeError) else error
            raise ValueError(f"Line {line_number} is not a valid JSON Lines object ({cause}).") from None


def _split_lines(file: IO[bytes], encoding: str | None, notes: Notes) -> Iterator[bytes]:
    remainder = b""
    for block, is_last in read_utf8_blocks(file, encoding, notes):
        lines = (remainder + block).splitlines(keepends=True)
        remainder = b"" if is_last or not lines else lines.pop()
        yield from lines


def _flatten_record(record: Record, prefix: str = "") -> Record:
    flat: Record = {}
    for key, value in record.items():
        fields = _flatten_record(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        if duplicates := flat.keys() & fields.keys():
            raise ValueError(f"{min(duplicates)!r} is both a key and a nested key")
        flat |= fields
    return flat
