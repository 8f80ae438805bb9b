import sys
from inspect import isfunction
from types import ModuleType

import pytest

import symdis

DOCUMENTED_PACKAGES = (symdis, symdis.datasets, symdis.study)


@pytest.fixture
def rename_internals(monkeypatch):
    """Move every class and documented function of symdis to another module, and rename the undocumented classes."""
    documented = [getattr(package, name) for package in DOCUMENTED_PACKAGES for name in package.__all__]
    modules = [module for name, module in sys.modules.items() if name.startswith("symdis.")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    original_names = []
    for index, definition in enumerate(classes.union(filter(isfunction, documented))):
        if not definition.__module__.startswith("symdis."):
            continue
        module = ModuleType(f"symdis.moved_{index}")
        name = definition.__name__ if definition in documented else f"Renamed{index}"
        setattr(module, name, definition)
        monkeypatch.setitem(sys.modules, module.__name__, module)
        for attribute, value in {"__module__": module.__name__, "__name__": name, "__qualname__": name}.items():
            original_names.append((definition, attribute, getattr(definition, attribute)))
            setattr(definition, attribute, value)
    yield
    for definition, attribute, value in original_names:  # monkeypatch would try to delete a class's __name__
        setattr(definition, attribute, value)
