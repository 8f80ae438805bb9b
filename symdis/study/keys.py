"""Fingerprint data, parameters and code with a digest that is equal across processes and changes when they do.

A pickle is unsuitable: it depends on object identity, set order and line numbers. A library is identified by name and
version, and imported by the worker. User code is identified by its content, and pickled by value. symdis's objects
are identified by their stored names, so renaming or moving one changes no key.
"""

import copyreg
import dataclasses
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, MappingProxyType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from symdis.study.stored_names import get_stored_name, is_symdis_module

KEY_LENGTH = 32  # hexadecimal digits
KEY_VERSION = 3  # enters each key that involves symdis, so that no previous release's run has a current key
_LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_IGNORED_CLASS_ATTRIBUTES = {"__dict__", "__doc__", "__firstlineno__", "__module__", "__slotnames__", "__weakref__"}
_IGNORED_CLASS_ATTRIBUTES |= {"__annotations__", "__dataclass_fields__", "_abc_impl"}
_IGNORED_CLASS_ATTRIBUTES |= {
    "__annotate_func__",
    "__annotations_cache__",
    "__classdictcell__",
}  # lazy annotations, from 3.14


def is_user_module(module_name: str) -> bool:
    """Return whether the module is a script, a notebook, or source that is neither installed nor versioned."""
    package = module_name.partition(".")[0]
    if package == "__main__" or module_name not in sys.modules:
        return package not in sys.stdlib_module_names
    file = str(_get_module_attribute(module_name, "__file__"))
    return (
        file.endswith(".py")
        and not file.startswith(_LIBRARY_DIRECTORIES)
        and not _get_module_attribute(package, "__version__")
    )


@cache
def get_version(module_name: str) -> str | None:
    """Return the version of the package that contains `module_name`, or None if it has none."""
    package = module_name.partition(".")[0]
    try:
        return str(_get_module_attribute(package, "__version__") or metadata.version(package))
    except metadata.PackageNotFoundError:
        return None


@cache
def identify_release(package: str) -> str | None:
    """Return the version, plus a source digest for a checkout, whose source can change under one version."""
    file = str(_get_module_attribute(package, "__file__"))
    if not file.endswith(".py") or file.startswith(_LIBRARY_DIRECTORIES) or is_user_module(package):
        return get_version(package)
    sources = sorted(Path(file).parent.rglob("*.py")) if Path(file).stem == "__init__" else [Path(file)]
    return f"{get_version(package)} {hashlib.sha256(b''.join(map(Path.read_bytes, sources))).hexdigest()}"


@contextmanager
def pickle_user_code_by_value() -> Iterator[None]:
    """Make cloudpickle pickle the functions and classes of user modules by value."""
    registered = cloudpickle.list_registry_pickle_by_value()
    names = [name for name in list(sys.modules) if name not in registered and is_user_module(name)]
    modules = [sys.modules[name] for name in names if _get_module_attribute(name, "__name__") == name]  # no aliases
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _get_module_attribute(module_name: str, name: str) -> object:
    """Read without `getattr`, which lazy modules answer with imports or warnings."""
    return getattr(sys.modules.get(module_name), "__dict__", {}).get(name)


class Fingerprint:
    """Computes the SHA-256 digest of an object, recursively. Subclasses reproduce those of previous releases."""

    def __call__(self, value: Any, _parents: tuple[int, ...] = ()) -> str:
        if id(value) in _parents:
            return f"cycle {_parents[::-1].index(id(value))}"
        digest = hashlib.sha256(self._get_type_name(value).encode())
        if value is None or value is ... or type(value) in (bool, int, float, complex, str, bytes):
            digest.update(repr(value).encode())
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            digest.update(f"{value.dtype}{value.shape}".encode())
            digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        else:
            parts = [self(part, (*_parents, id(value))) for part in self._get_components(value)]
            digest.update("".join(sorted(parts) if isinstance(value, set | frozenset) else parts).encode())
        return digest.hexdigest()

    def _get_type_name(self, value: Any) -> str:
        if not is_symdis_module(type(value).__module__):
            return type(value).__name__
        if stored_name := get_stored_name(type(value)):
            return stored_name.name
        return "record" if dataclasses.is_dataclass(value) else type(value).__name__

    def _get_components(self, value: Any) -> Any:
        """Return an iterable of the objects that determine the fingerprint of `value`."""
        if type(value) in (list, tuple, set, frozenset):
            return value
        if type(value) in (dict, MappingProxyType):
            return value.items()
        if isinstance(value, pd.DataFrame | pd.Series):  # by content: independent of the memory layout
            frame = pd.DataFrame(value)
            return list(frame.columns), list(map(repr, frame.dtypes)), value.attrs, _hash_cells(frame)
        if sparse.issparse(value):
            entries = value.tocoo()
            return entries.shape, entries.coords, entries.data
        if isinstance(value, ModuleType):
            return self._describe_library(value.__name__)
        if isinstance(value, FunctionType | type):
            return self._describe_definition(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, property):
            return value.fget, value.fset
        if dataclasses.is_dataclass(value) and is_symdis_module(type(value).__module__):
            return self._get_record_parts(value)
        if base := _find_symdis_estimator_class(value):
            constructor, arguments, _, *remaining_state = _reduce_object(value)
            return constructor, arguments, self._get_estimator_state(value, base), *remaining_state
        if is_user_module(type(value).__module__) or isinstance(value, MethodType):
            return _reduce_object(value)
        if hasattr(type(value), "__get__") and hasattr(value, "__wrapped__"):
            return (value.__wrapped__,)  # cached, compiled or static: the wrapper's state is irrelevant
        if hasattr(type(value), "__get__") and hasattr(value, "__dict__") and not callable(value):
            return type(value), [part for part in vars(value).values() if callable(part)]  # such as cached_property
        return _reduce_object(value)

    def _get_record_parts(self, record: Any) -> Any:
        """Return the field values of a symdis dataclass, without their names."""
        return [getattr(record, field.name) for field in dataclasses.fields(record)]

    def _get_estimator_state(self, estimator: Any, base: type) -> Any:
        """Return the parameters by name, and fitted attributes (as in `previous=model`) by value alone."""
        parameters = estimator.get_params(deep=False)
        attribute_digests = [
            self(value, (id(estimator),))
            for name, value in vars(estimator).items()
            if name not in parameters and not isinstance(getattr(base, name, None), cached_property)
        ]
        return dict(sorted(parameters.items())), sorted(attribute_digests)

    def _describe_definition(self, value: Any) -> Iterator[Any]:
        if stored_name := get_stored_name(value):
            yield from (stored_name.name, self._describe_library(stored_name.module))
            return
        module = value.__module__ or "__main__"
        yield value.__qualname__
        if not is_user_module(module):
            yield self._describe_library(module)
            if isinstance(value, FunctionType) and "<" in value.__qualname__:  # a lambda or a closure
                yield value.__code__, _get_captured_values(value)
        elif isinstance(value, type):
            yield value.__bases__
            yield {name: part for name, part in sorted(vars(value).items()) if name not in _IGNORED_CLASS_ATTRIBUTES}
        else:
            yield value.__code__, _get_captured_values(value)
            names = sorted(_collect_names(value.__code__))
            referenced_globals = [
                _resolve_global(value.__globals__, name) for name in names if name in value.__globals__
            ]
            yield referenced_globals
            for referenced in referenced_globals:
                if isinstance(referenced, ModuleType) and is_user_module(referenced.__name__):
                    yield [_resolve_global(vars(referenced), name) for name in names if name in vars(referenced)]

    def _describe_library(self, module: str) -> tuple[Any, ...]:
        if is_symdis_module(module):
            return self._describe_symdis_module(module)
        return module, identify_release(module.partition(".")[0])

    def _describe_symdis_module(self, module: str) -> tuple[Any, ...]:
        return module, get_version("symdis"), KEY_VERSION


compute_fingerprint = Fingerprint()


def compute_key(value: Any) -> str:
    """Return the shortened fingerprint of `value` that is used in file names and records."""
    return compute_fingerprint(value)[:KEY_LENGTH]


def _find_symdis_estimator_class(value: Any) -> type | None:
    """Return the documented symdis estimator of which `value` is an instance, if any."""
    classes = type(value).__mro__ if isinstance(value, BaseEstimator) else ()
    return next((cls for cls in classes if get_stored_name(cls)), None)


def _hash_cells(frame: pd.DataFrame) -> Any:
    try:
        return pd.util.hash_pandas_object(frame).to_numpy()
    except TypeError:  # pandas cannot hash cells that hold lists
        return list(frame.index), frame.to_numpy(object).tolist()


def _get_captured_values(function: FunctionType) -> tuple[Any, ...]:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return function.__defaults__, function.__kwdefaults__, cells


def _resolve_global(namespace: dict[str, Any], name: str) -> Any:
    """Return a global. A lazy import is completed in `namespace`, since cloudpickle cannot send it to a worker."""
    if isinstance(namespace[name], LazyImportType):
        namespace[name] = namespace[name].resolve()
    return namespace[name]


def _collect_names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_collect_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _reduce_object(value: Any) -> list[Any]:
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [reduced, getattr(value, "__module__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
