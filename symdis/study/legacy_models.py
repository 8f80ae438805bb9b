"""Read the models that a study of symdis 0.2.0.dev0 kept, whose pickles name that release's modules and fields.

Each symdis object is unpickled as an inert placeholder. An estimator is then written in model format version 2, as
that release would have saved it, so `symdis.load` does the migration.
"""

import base64
import hashlib
import io
import json
import math
import pickle
import tempfile
import zlib
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Self

import cloudpickle
import numpy as np
import pandas as pd

import symdis
from symdis.study.legacy_keys import VERSION2
from symdis.study.stored_names import is_symdis_module, load_formula_classes

# The saved fields of the records that are not part of a formula. A pickle also holds their cached properties.
_RECORD_FIELDS = {
    "Axes": ("columns", "levels", "bounds", "offsets", "scales", "periods", "phases"),
    "Baseline": ("columns", "n_rows", "cuts", "counts", "levels"),
    "Column": ("name", "kind", "levels", "period", "typical", "reason", "one_hot"),
    "Front": ("view_names", "objectives", "weights", "scores", "chosen", "partitions", "guides", "guide_of"),
    "Inputs": ("names", "schemas", "widths", "precomputed", "key", "finds_absent_rows"),
    "Labeller": ("points", "labels", "scale", "offset", "reach", "stretch", "exact", "sizes", "radius", "sharpness"),
    "Profiles": ("clusters", "sizes", "shares", "centres", "descriptions", "rules", "precision", "recall"),
    "Readout": ("labels", "coefficients", "intercepts"),
    "Ruler": ("table", "metric", "anchors", "axes", "rarity", "formula"),
    "Schema": ("columns",),
    "SparseRows": ("data", "indices", "indptr", "width"),
}


def load_legacy_model(data: bytes) -> Any:
    """Unpickle `data`, with each symdis object in it converted to its current class.

    Raises
    ------
    pickle.UnpicklingError
        If the model refers to other parts of symdis than estimators and formulas, as a user's subclass does.
    """
    try:
        return _replace_placeholders(_PlaceholderUnpickler(io.BytesIO(data)).load())
    except (AttributeError, TypeError, ValueError) as error:
        raise pickle.UnpicklingError(str(error)) from error


class _Placeholder:
    """The constructor arguments and the state of a pickled symdis object."""

    stored_name: ClassVar[str]
    arguments: tuple[Any, ...]
    state: dict[str, Any]

    def __new__(cls, *arguments: Any) -> Self:
        placeholder = super().__new__(cls)
        placeholder.arguments = arguments
        placeholder.state = {}
        return placeholder

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.state = state

    def get_fields(self) -> dict[str, Any]:
        names = _RECORD_FIELDS.get(self.stored_name) or _get_formula_class(self.stored_name)[1]
        if self.arguments:
            return dict(zip(names, self.arguments, strict=True))
        return {name: self.state[name] for name in names}


class _PlaceholderUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if is_symdis_module(module):
            return type(name, (_Placeholder,), {"stored_name": name})
        return super().find_class(module, name)


@cache
def _get_formula_class(stored_name: str) -> tuple[type, tuple[str, ...]]:
    """Return the current class for `stored_name`, and its stored field names."""
    for cls, entry in load_formula_classes().items():
        if entry.name == stored_name:
            return cls, entry.fields
    raise TypeError(f"The stored class {stored_name!r} has no current equivalent.")


def _replace_placeholders(value: Any) -> Any:
    """Return a deep copy of `value`, such as a pipeline, with each placeholder converted."""
    converted: list[Any] = []

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            if isinstance(item, type) and issubclass(item, _Placeholder):
                raise TypeError(f"The model's code refers to {item.stored_name!r}.")
            if not isinstance(item, _Placeholder):
                return None
            if type(item).__base__ is not _Placeholder:
                raise TypeError(f"The model's class extends {item.stored_name!r}.")
            is_estimator = item.stored_name in VERSION2.parameters
            converted.append(_convert_estimator(item) if is_estimator else _convert_formula(item, {}))
            return len(converted) - 1

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return converted[index]

    buffer = io.BytesIO()
    Pickler(buffer).dump(value)
    return Unpickler(io.BytesIO(buffer.getvalue())).load()


def _convert_formula(value: Any, memo: dict[_Placeholder, Any]) -> Any:
    if isinstance(value, tuple):
        return tuple(_convert_formula(item, memo) for item in value)
    if not isinstance(value, _Placeholder):
        return value
    if value not in memo:
        arguments = value.arguments or tuple(value.get_fields().values())
        memo[value] = _get_formula_class(value.stored_name)[0](*_convert_formula(arguments, memo))
    return memo[value]


def _convert_estimator(placeholder: _Placeholder) -> Any:
    encoder = _Version2Encoder()
    content, unsaved_attributes = encoder.encode_estimator(placeholder)
    content["records"] = encoder.records
    checksum = hashlib.sha256(json.dumps(content, separators=(",", ":"), sort_keys=True).encode()).hexdigest()
    document = {"format": "symdis-model", "version": 2, "symdis": VERSION2.version, **content, "sha256": checksum}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.json")
        path.write_text(json.dumps(document))
        estimator = symdis.load(path)
    vars(estimator).update(_replace_placeholders(unsaved_attributes))
    return estimator


class _Version2Encoder:
    def __init__(self) -> None:
        self.records: list[dict[str, Any]] = []
        self._record_indices: dict[_Placeholder, int] = {}

    def encode_estimator(self, placeholder: _Placeholder) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the JSON content, and the attributes that JSON cannot hold, such as a fitness function."""
        content: dict[str, Any] = {"estimator": placeholder.stored_name, "parameters": {}, "fitted": {}}
        unsaved_attributes = {}
        for name, value in placeholder.state.items():
            section = "parameters" if name in VERSION2.parameters[placeholder.stored_name] else "fitted"
            try:
                content[section][name] = self._encode(value)
            except TypeError:
                unsaved_attributes[name] = value
        return content, unsaved_attributes

    def _encode(self, value: Any) -> Any:
        match value:
            case np.generic():
                return self._encode(value.item())
            case float() if not math.isfinite(value):
                return {"type": "float", "value": repr(value)}
            case None | int() | float() | str():
                return value
            case list():
                return [self._encode(item) for item in value]
            case tuple() | range():
                return {"type": "tuple", "items": self._encode(list(value))}
            case set() | frozenset():
                return {"type": "set", "items": self._encode(list(value))}
            case dict():
                return {"type": "dict", "items": self._encode([list(item) for item in value.items()])}
            case np.ndarray() | pd.Index() | pd.Series():
                return self._encode_array(np.asarray(value))
            case pd.DataFrame():
                index = self._encode(value.index)
                columns = self._encode([list(item) for item in value.items()])
                return {"type": "frame", "index": index, "index_name": value.index.name, "columns": columns}
            case _Placeholder():
                return self._encode_placeholder(value)
        raise TypeError(f"Model format version 2 cannot hold a {type(value).__name__}.")

    def _encode_array(self, array: np.ndarray) -> dict[str, Any]:
        header = {"type": "array", "shape": list(array.shape)}
        if array.dtype.kind not in "biuf":
            return header | {"dtype": "object", "values": self._encode(array.ravel().tolist())}
        data = zlib.compress(array.astype(array.dtype.newbyteorder("<")).tobytes(), level=1)
        return header | {"dtype": array.dtype.name, "packed": base64.b64encode(data).decode()}

    def _encode_placeholder(self, placeholder: _Placeholder) -> dict[str, Any]:
        name = placeholder.stored_name
        if name in VERSION2.parameters:
            return {"type": "estimator", **self.encode_estimator(placeholder)[0]}
        is_formula_node = name not in _RECORD_FIELDS and not _get_formula_class(name)[1]
        if is_formula_node:
            return {"type": "formula", "text": _convert_formula(placeholder, {}).to_text()}
        if placeholder not in self._record_indices:
            fields = {field: self._encode(value) for field, value in placeholder.get_fields().items()}
            self._record_indices[placeholder] = len(self.records)
            self.records.append({"type": name, "fields": fields})
        return {"type": "record", "at": self._record_indices[placeholder]}
