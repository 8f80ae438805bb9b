"""The names under which symdis's classes and functions enter run keys and the pickles of symdis 0.2.0.dev0.

A stored name is an opaque constant, although it has the form of an import path. Keep it when its class is renamed or
moved. An object without one is known by its import path, which is stable for the modules that the manual names.
"""

import sys
from functools import cache
from typing import Any, NamedTuple

from symdis.study.design import Dataset, Fitted, Method, MethodSpec

# Importing SymPy with this module would slow the start of every worker.
lazy from symdis.dissimilarity import Dissimilarity
lazy from symdis.formula import features
lazy from symdis.formula.nodes import Constant, Difference
lazy from symdis.formula.operators import OPERATORS


class StoredName(NamedTuple):
    module: str
    name: str
    fields: tuple[str, ...] = ()  # of a dataclass, in the order of its own fields; later fields have no stored name


# From the documented module and name to the stored module. The documented name is also the stored one.
_STORED_MODULES = {
    ("symdis", "CountCappedWarning"): "symdis.estimators.evolved",
    ("symdis", "DissimilarityClustering"): "symdis.estimators.fixed",
    ("symdis", "EvolvedClustering"): "symdis.estimators.evolved",
    ("symdis", "ManyViewClustering"): "symdis.estimators.manyview",
    ("symdis", "NoStructureWarning"): "symdis.estimators.evolved",
    ("symdis", "load"): "symdis.io.models",
    ("symdis.datasets", "add_noise_columns"): "symdis.datasets.generators",
    ("symdis.datasets", "generate"): "symdis.datasets.generators",
    ("symdis.datasets", "load"): "symdis.datasets.benchmarks",
    ("symdis.datasets", "names"): "symdis.datasets.benchmarks",
    ("symdis.study", "StudyResult"): "symdis.study.result",
    ("symdis.study", "markdown"): "symdis.study.display",
    **{
        ("symdis.report", f"plot_{plot_name}"): "symdis.report.charts"
        for plot_name in ("alternatives", "convergence", "front", "influence", "map", "profiles", "sizes", "stability")
    },
}
_STUDY_CLASSES = {
    Dataset: StoredName("symdis.study.design", "Dataset", ("name", "X", "y")),
    Fitted: StoredName("symdis.study.design", "Fitted"),
    Method: StoredName("symdis.study.design", "Method", ("estimator", "true_k", "params", "fit_params", "measures")),
    MethodSpec: StoredName("symdis.study.runs", "Recipe", ("estimator", "fit_params", "measures")),
}


def is_symdis_module(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] == "symdis"


def get_stored_name(definition: Any) -> StoredName | None:
    """Return the stored name of the class or function `definition`, or None if it has none."""
    if not is_symdis_module(definition.__module__):
        return None
    if definition in _STUDY_CLASSES:
        return _STUDY_CLASSES[definition]
    if definition is type(sys.modules["symdis.study"]):
        return StoredName("symdis.study", "_CallablePackage")
    for (module, name), stored_module in _STORED_MODULES.items():
        if name == definition.__name__ and getattr(sys.modules.get(module), name, None) is definition:
            return StoredName(stored_module, name)
    return load_formula_classes().get(definition)


@cache
def load_formula_classes() -> dict[type, StoredName]:
    """Return the stored name of `Dissimilarity` and of each class that it consists of."""
    feature_names = {
        features.Axis: ("Axis", ("group", "weights", "offset")),
        features.Centred: ("Centred", ("group", "at")),
        features.Clip: ("Clip", ("feature", "low", "high")),
        features.Group: ("Group", ("features", "fills", "spreads")),
        features.Level: ("Level", ("column", "code")),
        features.Log: ("Log", ("feature", "shift", "floor")),
        features.Share: ("Share", ("group", "at")),
        features.Sqrt: ("Sqrt", ("feature",)),
        features.Unit: ("Unit", ("group", "at")),
        features.Value: ("Value", ("column",)),
    }
    operator_names = {
        "+": "Add",
        "-": "Subtract",
        "*": "Multiply",
        "/": "Divide",
        "max": "Maximum",
        "min": "Minimum",
        "abs": "Absolute",
        "if_nonneg": "IfNonneg",
        "sqrt": "Root",
        "square": "Square",
    }
    fields = ("formula", "n_features", "feature_names", "categorical", "gaps", "cyclic", "levels", "derived")
    return {
        Dissimilarity: StoredName("symdis.dissimilarity", "Dissimilarity", fields),
        Constant: StoredName("symdis.formula.nodes", "Constant"),
        Difference: StoredName("symdis.formula.nodes", "Difference"),
        **{cls: StoredName("symdis.formula.features", *entry) for cls, entry in feature_names.items()},
        **{OPERATORS[symbol]: StoredName("symdis.formula.operators", name) for symbol, name in operator_names.items()},
    }
