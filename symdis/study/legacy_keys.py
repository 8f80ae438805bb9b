"""Compute the keys that previous releases gave a run, in order to read their study directories."""

import copyreg
import dataclasses
from inspect import signature
from typing import Any, NamedTuple

from symdis.study.keys import KEY_LENGTH, Fingerprint, compute_fingerprint
from symdis.study.stored_names import get_stored_name

# Each release's estimator parameters, in the order in which they entered a key, with their defaults.
# fmt: off
_VERSION1_PARAMETERS: dict[str, dict[str, Any]] = {
    "EvolvedClustering": {
        "n_clusters": None, "clusterer": "auto", "fitness": "evidence", "population_size": 64, "generations": 35,
        "patience": 10, "max_time": None, "metric_only": False, "initial_formulas": None, "categorical": None,
        "guided": True, "operators": None, "crossover_probability": 0.1, "mutation_probability": 0.15,
        "tournament_size": 3, "n_elites": 8, "max_depth": 8, "parsimony": None, "n_neighbors": 3, "min_cluster_size": 5,
        "sample_size": 1000, "checkpoint": None, "n_jobs": -1, "verbose": False, "random_state": None,
    },
    "DissimilarityClustering": {
        "dissimilarity": "euclidean", "clusterer": None, "n_clusters": None, "n_neighbors": 3, "min_cluster_size": 5,
        "categorical": None, "sample_size": 20000, "n_jobs": -1, "random_state": 0,
    },
    "ManyViewClustering": {
        "n_clusters": None, "views": "auto", "scaling": "standard", "fusion": True, "objective": "scatter",
        "guided": True, "population_size": None, "generations": 100, "patience": 10, "max_time": None,
        "n_neighbors": 10, "mutation_factor": 0.5, "crossover_rate": 0.9, "max_clusters": 40, "categorical": None,
        "sample_size": 2000, "n_jobs": -1, "verbose": False, "random_state": None,
    },
}
_VERSION2_COLUMN_PARAMETERS = {
    "columns": None, "exclude": None, "categorical": None, "cyclic": None, "numeric_only": False,
}
_VERSION2_PARAMETERS: dict[str, dict[str, Any]] = {
    "EvolvedClustering": {
        "n_clusters": None, "min_share": 0.0, "clusterer": "auto", "fitness": "evidence", "population_size": "auto",
        "generations": "auto", "patience": "auto", "max_time": None, "metric_only": False, "initial_formulas": None,
        **_VERSION2_COLUMN_PARAMETERS, "guided": True, "operators": None, "crossover_probability": 0.1,
        "mutation_probability": 0.15, "tournament_size": 3, "n_elites": 8, "max_depth": 8, "parsimony": None,
        "n_neighbors": 3, "min_cluster_size": 5, "sample_size": 2000, "checkpoint": None, "n_jobs": -1,
        "verbose": False, "random_state": None,
    },
    "DissimilarityClustering": {
        "dissimilarity": "euclidean", "clusterer": None, "n_clusters": None, "min_share": 0.0, "n_starts": 4,
        "n_neighbors": 3, "min_cluster_size": 5, **_VERSION2_COLUMN_PARAMETERS, "sample_size": 20000, "n_jobs": -1,
        "random_state": 0,
    },
    "ManyViewClustering": {
        "n_clusters": None, "views": "auto", "scaling": "standard", "fusion": True, "objective": "scatter",
        "guided": True, "population_size": None, "generations": 100, "patience": 10, "max_time": None,
        "n_neighbors": 10, "mutation_factor": 0.5, "crossover_rate": 0.9, "max_clusters": 200, "key": None,
        **_VERSION2_COLUMN_PARAMETERS, "sample_size": 2000, "n_jobs": -1, "verbose": False, "random_state": None,
    },
}
# fmt: on
_PICKLED_BY_POSITION = ("Dissimilarity", "Group")


class Release(NamedTuple):
    version: str
    parameters: dict[str, dict[str, Any]]
    formula_package: str
    dissimilarity_field_count: int


VERSION1 = Release("0.1.0", _VERSION1_PARAMETERS, "symdis.expression", 5)
VERSION2 = Release("0.2.0.dev0", _VERSION2_PARAMETERS, "symdis.formula", 8)


def compute_legacy_keys(release: Release, value: Any) -> list[str]:
    """Return the keys that `release` may have given `value`.

    There are two if a default has changed since, because a parameter at its current default may be explicit or not.
    """
    keys = (LegacyFingerprint(release, use_old_defaults)(value)[:KEY_LENGTH] for use_old_defaults in (False, True))
    return list(dict.fromkeys(keys))


class LegacyFingerprint(Fingerprint):
    """Digests symdis's objects as `release` did. A parameter or field that is newer counts only if it is set."""

    def __init__(self, release: Release, use_old_defaults: bool = False) -> None:
        self._release = release
        self._use_old_defaults = use_old_defaults

    def _describe_symdis_module(self, module: str) -> tuple[Any, ...]:
        return module.replace("symdis.formula", self._release.formula_package), self._release.version

    def _get_record_parts(self, record: Any) -> Any:
        stored_name = get_stored_name(type(record))
        if stored_name is None:
            return super()._get_record_parts(record)
        values = tuple(getattr(record, field.name) for field in dataclasses.fields(record))
        is_dissimilarity = stored_name.name == "Dissimilarity"
        field_count = self._release.dissimilarity_field_count if is_dissimilarity else len(stored_name.fields)
        if any(values[field_count:]):
            return super()._get_record_parts(record)
        if stored_name.name in _PICKLED_BY_POSITION:
            return type(record), values[:field_count]
        state = dict(zip(stored_name.fields, values, strict=False))
        return vars(copyreg)["__newobj__"], (type(record),), state, None, None

    def _get_estimator_state(self, estimator: Any, base: type) -> Any:
        old_defaults = self._release.parameters[base.__name__]
        state = vars(estimator)
        default_names = {
            name
            for name, parameter in signature(base).parameters.items()
            if compute_fingerprint(state.get(name)) == compute_fingerprint(parameter.default)
        }
        omitted_names = default_names if self._use_old_defaults else default_names - old_defaults.keys()
        return old_defaults | {name: value for name, value in state.items() if name not in omitted_names}
