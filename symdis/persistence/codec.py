"""Convert an estimator and the objects that it holds to JSON values and back.

JSON's own types stand for themselves, and any other value is an object with a "type". A *record* is a dataclass or
named tuple that `stored_names` lists. Each distinct record is written once, in "records", and referenced by its index.
A record or estimator may define `validate_loaded` to check its shapes, since compiled loops do not check indices.
"""

import base64
import json
import math
import os
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from symdis.formula.nodes import Formula
from symdis.formula.parsing import parse
from symdis.persistence.migrations import get_record_constructor, migrate_estimator
from symdis.persistence.stored_names import ESTIMATORS, RECORDS, find_stored_name
from symdis.persistence.type_checks import get_annotations, validate_type

MAX_UNPACKED_BYTES = 1 << 32
MAX_DEPTH = 32
MAX_LISTED_NUMBERS = 256  # a longer array is packed

_MAX_AXIS_LENGTH = 1 << 31
_DTYPES = ("bool", "object", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": frozenset, "dict": dict}
_SKLEARN_PREFIXES = ("_sklearn", "_skl_", "_metadata_request", "_parent_callback")  # of scikit-learn's own attributes


@dataclass(frozen=True)
class Unsaved:
    """A placeholder for a parameter that was code, such as a fitness function. Prediction does not need it."""

    description: str


def dump_json(value: Any, *, sort_keys: bool = False) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=sort_keys, allow_nan=False)


class Encoder:
    """Encodes one estimator, and collects the records that it references."""

    def __init__(self) -> None:
        self.records: list[dict[str, Any]] = []
        self.unpacked_byte_count = 0
        self._index_by_json: dict[str, int] = {}
        self._index_by_id: dict[int, tuple[int, Any]] = {}  # holds the object, so that its id is not reused

    def encode_estimator(self, model: Any) -> dict[str, Any]:
        """Encode `model`; a user's subclass is stored as the estimator that it extends."""
        stored_name = next(filter(None, (find_stored_name(base, ESTIMATORS) for base in type(model).__mro__)))
        stored_type, parameters = ESTIMATORS[stored_name], model.get_params(deep=False)
        fitted = {
            stored_type.stored_names.get(name, name): value
            for name, value in vars(model).items()
            if name not in parameters
            and not name.startswith(_SKLEARN_PREFIXES)
            and not isinstance(getattr(type(model), name, None), cached_property)
        }
        return {
            "estimator": stored_name,
            "parameters": {name: self._encode_parameter(value) for name, value in parameters.items()},
            "fitted": {name: self._encode_value(value) for name, value in fitted.items()},
        }

    def _encode_parameter(self, value: Any) -> Any:
        try:
            return self._encode_value(value)
        except TypeError:
            return self._encode_value(Unsaved(getattr(value, "__qualname__", type(value).__qualname__)))

    def _encode_value(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "value": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if stored_name := find_stored_name(type(value), RECORDS):
            return {"type": "record", "at": self._add_record(stored_name, value)}
        match value:
            case os.PathLike():
                return os.fspath(value)
            case Formula():
                return {"type": "formula", "text": value.to_text()}
            case np.ndarray() | pd.Index() | pd.Series():
                return self._encode_array(np.asarray(value))
            case pd.DataFrame():
                index, columns = self._encode_value(value.index), self._encode_items(value)
                return {"type": "frame", "index": index, "index_name": value.index.name, "columns": columns}
            case dict() | frozendict():
                return {"type": "dict", "items": self._encode_items(value)}
            case list():
                return [self._encode_value(item) for item in value]
            case set() | frozenset():
                return {"type": "set", "items": self._encode_value(sorted(value, key=repr))}
            case tuple() | range() if not hasattr(value, "_fields"):
                is_packed = len(value) > MAX_LISTED_NUMBERS and set(map(type, value)) == {float}
                return {"type": "tuple", "items": self._encode_value(np.array(value) if is_packed else list(value))}
            case _ if find_stored_name(type(value), ESTIMATORS):
                return {"type": "estimator", **self.encode_estimator(value)}
        raise TypeError(f"A {type(value).__name__} cannot be saved: it has no stored name.")

    def _encode_items(self, mapping: Any) -> Any:
        return self._encode_value([list(item) for item in mapping.items()])

    def _add_record(self, stored_name: str, value: Any) -> int:
        """Return the index of `value` in `records`, after appending it if no equal record is there."""
        if id(value) not in self._index_by_id:
            names = RECORDS[stored_name].stored_names
            fields = {stored: self._encode_value(getattr(value, attribute)) for attribute, stored in names.items()}
            record = {"type": stored_name, "fields": fields}
            index = self._index_by_json.setdefault(dump_json(record), len(self.records))
            if index == len(self.records):
                self.records.append(record)
            self._index_by_id[id(value)] = index, value
        return self._index_by_id[id(value)][0]

    def _encode_array(self, array: np.ndarray) -> dict[str, Any]:
        dtype = array.dtype.name if array.dtype.name in _DTYPES else "object"
        header = {"type": "array", "dtype": dtype, "shape": list(array.shape)}
        if dtype == "object" or array.size <= MAX_LISTED_NUMBERS:
            return {**header, "values": self._encode_value(array.ravel().tolist())}
        self.unpacked_byte_count += array.nbytes
        data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data
        return {**header, "packed": base64.b64encode(zlib.compress(data, 1)).decode()}


class Decoder:
    """Decodes one document of format `version`. It builds only the types that `stored_names` lists."""

    def __init__(self, version: int, records: list[Any]) -> None:
        self._version = version
        self._unpacked_byte_count = 0
        self._records: list[Any] = []
        for record in records:  # each references only earlier ones
            self._records.append(self._decode_value(record))

    def decode_estimator(self, content: dict[str, Any], depth: int = 0) -> Any:
        if (stored_type := ESTIMATORS.get(content["estimator"])) is None:
            raise ValueError(f"symdis has no estimator {content['estimator']!r}")
        model = stored_type.python_type(**self._decode_fields(content["parameters"], depth))
        annotations = get_annotations(stored_type.python_type)
        fitted_types = {
            name: annotation for name, annotation in annotations.items() if name in stored_type.stored_names
        }
        for name, value in stored_type.rename_fields(self._decode_fields(content["fitted"], depth)).items():
            if (hasattr(model, name) and name not in fitted_types) or not name.isidentifier() or name.startswith("__"):
                raise ValueError(f"{name!r} is no fitted attribute")
            setattr(model, name, value)
        migrate_estimator(model, self._version)
        for name, annotation in fitted_types.items():
            validate_type(name, getattr(model, name), annotation)
        model.validate_loaded()
        return model

    def _decode_fields(self, values: dict[str, Any], depth: int) -> dict[str, Any]:
        return {name: self._decode_value(value, depth + 1) for name, value in values.items()}

    def _decode_value(self, value: Any, depth: int = 0) -> Any:
        if not isinstance(value, list | dict):
            return value
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        match value:
            case list():
                return [self._decode_value(item, depth + 1) for item in value]
            case {"type": "record", "at": int(index)}:
                return self._records[index]
            case {"type": str(stored_name), "fields": dict(fields)}:
                return self._build_record(stored_name, self._decode_fields(fields, depth))
            case {"type": "float", "value": "nan" | "inf" | "-inf" as text}:
                return float(text)
            case {"type": "formula", "text": str(text)}:
                return parse(text)
            case {"type": "tuple", "items": dict(array)}:
                return tuple(self._decode_value(array, depth + 1).tolist())
            case {"type": "tuple" | "set" | "dict" as name, "items": list(items)}:
                return _COLLECTIONS[name](self._decode_value(items, depth))
            case {"type": "array", "dtype": str(dtype), "shape": list(shape)}:
                return self._decode_array(value, dtype, shape, depth)
            case {"type": "frame", "index": index, "index_name": str() | None as name, "columns": list(columns)}:
                frame = pd.DataFrame(dict(self._decode_value(columns, depth))).infer_objects()
                return frame.set_axis(pd.Index(self._decode_value(index, depth + 1), name=name))
            case {"type": "estimator"}:
                return self.decode_estimator(value, depth)
        raise ValueError(f"it holds a value of unknown form, {str(value)[:60]}")

    def _build_record(self, stored_name: str, fields: dict[str, Any]) -> Any:
        if (stored_type := RECORDS.get(stored_name)) is None:
            raise ValueError(f"it holds a value of unknown type {stored_name[:40]!r}")
        python_type, fields = stored_type.python_type, stored_type.rename_fields(fields)
        constructor = get_record_constructor(python_type, self._version)
        for name, value in fields.items():
            validate_type(f"{stored_name}.{name}", value, get_annotations(constructor).get(name, Any))
        record = constructor(**fields)
        if constructor is not python_type:
            for name in stored_type.stored_names:
                validate_type(f"{stored_name}.{name}", getattr(record, name), get_annotations(python_type)[name])
        if hasattr(record, "validate_loaded"):
            record.validate_loaded()
        return record

    def _decode_array(self, content: dict[str, Any], dtype: str, shape: list[Any], depth: int) -> np.ndarray:
        if dtype not in _DTYPES or not all(type(length) is int and 0 <= length < _MAX_AXIS_LENGTH for length in shape):
            raise ValueError(f"an array has the type {dtype[:20]!r} and the shape {str(shape)[:40]}")
        if "packed" in content:
            byte_count = math.prod(shape) * np.dtype(dtype).itemsize
            self._unpacked_byte_count += byte_count
            if self._unpacked_byte_count > MAX_UNPACKED_BYTES:
                raise ValueError(f"its arrays unpack to more than {MAX_UNPACKED_BYTES >> 30} GB")
            data = zlib.decompressobj().decompress(base64.b64decode(content["packed"]), byte_count + 1)
            return np.frombuffer(data, np.dtype(dtype).newbyteorder("<")).astype(dtype).reshape(shape)
        values = self._decode_value(content["values"], depth)
        allowed_types: set[type] = {bool} if dtype == "bool" else {int, float} if "float" in dtype else {int}
        if dtype != "object" and not set(map(type, values)) <= allowed_types:
            raise ValueError(f"an array of {dtype} holds values of another type")
        return np.fromiter(values, dtype, len(values)).reshape(shape)
