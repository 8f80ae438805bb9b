"""Compile functions with numba, with a disk cache that an edit to any of their dependencies invalidates.

A first run compiles every signature that it calls. Each NumPy function, `min`, `max` or `int` in a compiled function
compiles an overload too, so the callers allocate the arrays, and the loops use conditional expressions.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from numbers import Number
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.ufuncbuilder import UFuncDispatcher


class _DependencyAwareCache(FunctionCache):
    """numba's disk cache, which tracks only the function's own file, keyed also by all that is compiled into it."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher.py_func)
        self._dispatcher = dispatcher

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # numba unpickles an index before it checks its age, and an old one may name a class that no longer exists.
        try:
            return super().load_overload(signature, target_context)
        except AttributeError, ImportError:
            self.flush()
            return None

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, str]:
        # numba calls this on first use, when callees that are defined later in the module exist too.
        dependencies = list(_describe_dependencies(self._dispatcher, set()))
        return super()._index_key(signature, codegen), hashlib.sha256(repr(dependencies).encode()).hexdigest()


def _describe_dependencies(value: Any, visited: set[Any]) -> Iterator[object]:
    """Yield the code, options and constants that numba compiles in for `value`, with a process-independent `repr`."""
    if isinstance(value, Dispatcher | UFuncDispatcher):
        if value not in visited:
            visited.add(value)
            function = value.py_func
            parts = sorted(value.targetoptions.items()), function.__code__, function.__defaults__
            yield from _describe_dependencies((*parts, _get_referenced_values(function)), visited)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        yield from _describe_dependencies(value.co_consts, visited)
    elif isinstance(value, tuple | list):
        yield [list(_describe_dependencies(item, visited)) for item in value]
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, Number | str | bytes | slice | np.generic):
        yield value
    elif isinstance(value, type):
        yield value.__name__, getattr(value, "_fields", None)


def _get_referenced_values(function: FunctionType) -> list[Any]:
    """Return the closure variables and globals that `function` names, including attributes of modules."""
    names = _get_referenced_names(function.__code__)
    values = [cell.cell_contents for cell in function.__closure__ or ()]
    namespaces = [function.__globals__]
    for namespace in namespaces:  # grows with each module that is found
        for value in (namespace[name] for name in names if name in namespace):
            if not isinstance(value, ModuleType):
                values.append(value)
            elif value is not np and not any(vars(value) is known for known in namespaces):  # np loads lazily
                namespaces.append(vars(value))
    return values


def _get_referenced_names(code: CodeType) -> list[str]:
    nested_code = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for nested in nested_code for name in _get_referenced_names(nested))]


def _compile_with_cache(function: Callable[..., Any], **options: Any) -> Any:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.njit(**options)(function)
    if isinstance(dispatcher, Dispatcher):  # NUMBA_DISABLE_JIT returns the function itself
        with suppress(RuntimeError):  # numba found no writable directory: a read-only install and home
            dispatcher._cache = _DependencyAwareCache(dispatcher)  # type: ignore[attr-defined]
    return dispatcher


def jit[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` in nopython mode. It releases the GIL, so threads run it in parallel."""
    return _compile_with_cache(function)


def jit_without_nan[F: Callable[..., Any]](function: F) -> F:
    """Compile like `jit`, assuming that no value is NaN, which lets the compiler vectorize minima."""
    return _compile_with_cache(function, fastmath={"nnan", "nsz"})


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` as part of each compiled caller, with the caller's options, instead of separately."""
    return _compile_with_cache(function, inline="always")


def compile_ufunc(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of floats into a NumPy ufunc, when it is first called."""

    @cache
    def build_ufunc() -> np.ufunc:
        vectorized = numba.vectorize(function)
        with suppress(RuntimeError):  # numba found no writable directory
            vectorized._dispatcher.cache = _DependencyAwareCache(vectorized._dispatcher)
        for float_type in (numba.float32, numba.float64):
            vectorized.add(float_type(*[float_type] * function.__code__.co_argcount))
        return vectorized.ufunc

    return lambda *inputs, **options: build_ufunc()(*inputs, **options)
