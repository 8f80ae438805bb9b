"""Clusters, and a readable formula for the dissimilarity that produced them."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0.dev0"

# Imported on first use, so that `import symdis` and `symdis --help` stay instant.
_MODULE_BY_NAME = {
    "CountCappedWarning": "symdis.estimators.evolved",
    "Dissimilarity": "symdis.dissimilarity",
    "DissimilarityClustering": "symdis.estimators.fixed",
    "EvolvedClustering": "symdis.estimators.evolved",
    "ManyViewClustering": "symdis.estimators.manyview",
    "NoStructureWarning": "symdis.estimators.evolved",
    "load": "symdis.persistence.models",
}
_PACKAGES = ("datasets", "report", "study")  # the package `study` is callable, and stands for its function
__all__ = [*_MODULE_BY_NAME, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"symdis.{name}")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'symdis' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return __all__
