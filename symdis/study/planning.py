"""Validate the arguments of a study, and expand them into runs with their keys."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from pickle import PicklingError
from typing import Any, NamedTuple

import cloudpickle
import sklearn

from symdis.study.design import Dataset, Measures, Method, MethodSpec
from symdis.study.keys import compute_fingerprint, compute_key, identify_release, pickle_user_code_by_value
from symdis.study.legacy_keys import VERSION1, VERSION2, LegacyFingerprint, compute_legacy_keys
from symdis.study.measures import STANDARD_MEASURES
from symdis.study.result import RESERVED_COLUMNS
from symdis.study.runs import Record, RunSpec

_DISPLAY_OPTIONS = ("display", "print_changed_only")  # of scikit-learn's configuration; they cannot affect a result


class LegacyKeys(NamedTuple):
    """The keys that previous releases may have used for a run's `fit_key` and `measure_keys`."""

    version1_fit_keys: list[str]
    version2_fit_keys: list[str]
    version2_measure_keys: dict[str, str]  # stored key -> current key


class PlannedRun(NamedTuple):
    """One method on one data set with one seed."""

    fit_key: str  # a fingerprint of everything that determines the fit, except the seed
    legacy_keys: LegacyKeys
    data: Dataset
    method: str
    seed: int
    measure_keys: dict[str, str]  # by measure name
    pickled_spec: bytes  # a RunSpec

    @property
    def key(self) -> str:
        return f"{self.fit_key}-{self.seed}"

    @property
    def identity(self) -> Record:
        return {"dataset": self.data.name, "method": self.method, "seed": self.seed}


def plan_runs(
    datasets: Mapping[str, Any],
    methods: Mapping[str, Any],
    seeds: int | Iterable[int],
    measures: Measures,
    keep_models: bool = False,
) -> list[PlannedRun]:
    """Return the runs for the arguments of `study`, ordered by seed so that an interrupted study covers every pair."""
    _validate_named_items("datasets", datasets)
    _validate_named_items("methods", methods)
    seed_list = _resolve_seeds(seeds)
    methods = {name: method if isinstance(method, Method) else Method(method) for name, method in methods.items()}
    _validate_measures(measures)
    for method in methods.values():
        _validate_measures(method.measures)

    identify_release.cache_clear()  # a notebook may have edited a checkout since its last study
    runs = []
    with pickle_user_code_by_value():
        for dataset_name, dataset_input in datasets.items():
            data = Dataset.from_input(dataset_name, dataset_input)
            method_specs = {
                name: MethodSpec(method.create_estimator(data), method.fit_params, {**measures, **method.measures})
                for name, method in methods.items()
            }
            runs += _plan_dataset_runs(data, method_specs, keep_models)
    return [run._replace(seed=seed) for seed in seed_list for run in runs]


def _plan_dataset_runs(data: Dataset, method_specs: Mapping[str, MethodSpec], keep_models: bool) -> list[PlannedRun]:
    """Return a run with seed 0 for each method. Methods that differ only in their measures share a `RunSpec`."""
    config = sklearn.get_config()
    relevant_config = {name: value for name, value in config.items() if name not in _DISPLAY_OPTIONS}
    data_fingerprint = compute_fingerprint((data.name, data.X, data.y, relevant_config))
    version1_data_fingerprint = LegacyFingerprint(VERSION1)(data)
    run_specs: dict[str, RunSpec] = {}
    runs = []
    for method_name, method in method_specs.items():
        try:
            cloudpickle.dumps(method)
        except (TypeError, PicklingError) as error:
            raise TypeError(f"Method {method_name!r} or a measure cannot be sent to a worker: {error}") from error
        fit_inputs = (data_fingerprint, method.estimator, method.fit_params)
        fit_key = compute_key(fit_inputs)
        measure_keys = {name: name for name in STANDARD_MEASURES}
        measure_keys |= {name: compute_key(measure) for name, measure in method.measures.items()}
        run_spec = run_specs.setdefault(fit_key, RunSpec(method.estimator, method.fit_params, config, {}, keep_models))
        for name, measure in {**STANDARD_MEASURES, **method.measures}.items():
            run_spec.measures[measure_keys[name]] = measure
        legacy_keys = LegacyKeys(
            version1_fit_keys=compute_legacy_keys(VERSION1, (version1_data_fingerprint, method)),
            version2_fit_keys=compute_legacy_keys(VERSION2, fit_inputs),
            version2_measure_keys={
                stored_key: measure_keys[name]
                for name, measure in method.measures.items()
                for stored_key in compute_legacy_keys(VERSION2, measure)
            },
        )
        runs.append(PlannedRun(fit_key, legacy_keys, data, method_name, 0, measure_keys, pickled_spec=b""))
    # A shared RunSpec is complete only after the last method has added its measures.
    return [run._replace(pickled_spec=cloudpickle.dumps(run_specs[run.fit_key])) for run in runs]


def _validate_named_items(parameter_name: str, items: object) -> None:
    if not isinstance(items, Mapping) or not items or not all(isinstance(name, str) for name in items):
        raise ValueError(f"{parameter_name} must be a dict with at least one entry, and names (strings) as its keys.")


def _validate_measures(measures: object) -> None:
    if not isinstance(measures, Mapping) or not all(
        isinstance(name, str) and callable(measure) for name, measure in measures.items()
    ):
        raise TypeError("measures must be a dict from names to functions of a fitted run.")
    for name in measures:
        if name in RESERVED_COLUMNS:
            raise ValueError(f"A measure cannot be named {name!r}: the table of runs has such a column.")


def _resolve_seeds(seeds: object) -> list[int]:
    values = []
    if isinstance(seeds, Iterable):
        values = list(seeds)
    elif isinstance(seeds, Integral):
        values = list(range(seeds))
    is_in_range = all(isinstance(seed, Integral) and 0 <= int(seed) < 2**32 for seed in values)
    if not values or not is_in_range or len(set(values)) < len(values):
        raise ValueError(f"seeds must be a positive count, or distinct integers in [0, 2**32); got {seeds!r}.")
    return [int(seed) for seed in values]
