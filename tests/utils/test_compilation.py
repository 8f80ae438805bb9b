"""A cached function is compiled again when, and only when, something that is compiled into it changes."""

import importlib
import sys

import numba
import pytest

HEADER = "from symdis.utils.compilation import compile_ufunc, jit\n"
SOURCES = {
    "cached_constants": "OFFSET = 100\n",
    "cached_leaf": HEADER + "@jit\ndef get_value(): return 1\n@jit\ndef get_unused(): return 7\n",
    "cached_middle": HEADER + "import cached_leaf\n@jit\ndef forward(): return cached_leaf.get_value()\n",
    "cached_caller": HEADER
    + "from cached_constants import OFFSET\nfrom cached_middle import forward\n"
    + "@jit\ndef compute(): return add_offset(forward())\n"
    + "@jit\ndef add_offset(value): return value + OFFSET\n"
    + "@compile_ufunc\ndef shift(value): return value + forward()\n"
    + "from collections import namedtuple\nPoint = namedtuple('Point', 'x')\n@jit\ndef get_x(point): return point.x\n",
}


@pytest.fixture
def import_caller(tmp_path, monkeypatch):
    """Return a function that writes the modules, with the text `old` replaced by `new`, and imports them again."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def unload_modules():
        for name in SOURCES:
            sys.modules.pop(name, None)

    def write_and_import(old="", new=""):
        unload_modules()
        for name, source in SOURCES.items():
            path, text = tmp_path / f"{name}.py", source.replace(old, new)
            if not path.exists() or path.read_text() != text:
                path.write_text(text)
        importlib.invalidate_caches()
        return importlib.import_module("cached_caller")

    yield write_and_import
    unload_modules()


@pytest.mark.parametrize(("old", "new", "expected"), [("return 1", "return 2", 102), ("= 100", "= 200", 201)])
def test_edited_dependency_in_another_file_invalidates_the_cache(import_caller, old, new, expected):
    assert import_caller().compute() == 101
    assert import_caller(old, new).compute() == expected


def test_edited_callee_invalidates_a_cached_ufunc(import_caller):
    assert import_caller().shift(0.5) == 1.5
    assert import_caller("return 1", "return 2").shift(0.5) == 2.5


def test_a_cache_that_names_a_renamed_class_is_discarded(import_caller):
    caller = import_caller()
    assert caller.get_x(caller.Point(1)) == 1
    caller = import_caller("Point", "Vertex")
    assert caller.get_x(caller.Vertex(2)) == 2


def test_unrelated_edit_keeps_the_cache(import_caller):
    import_caller().compute()
    compute = import_caller("return 7", "return 8").compute
    assert compute() == 101
    assert (compute.stats.cache_hits.total(), compute.stats.cache_misses.total()) == (1, 0)


def test_functions_run_without_a_writable_cache_directory(import_caller, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "ZipCacheLocator")  # finds no directory for these files
    caller = import_caller()
    assert (caller.compute(), caller.shift(0.5), caller.compute.stats.cache_path) == (101, 1.5, None)
