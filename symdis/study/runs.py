"""Execute one run in a worker: fit the estimator, record the outcome as JSON values, and compute the measures.

A record holds everything that a later measure needs. Its "measured" values are stored by measure key.
"""

import base64
import io
import pickle
import platform
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import sklearn

from symdis.study.design import Dataset, Fitted, get_last_step, qualify_parameter_names
from symdis.study.keys import get_version
from symdis.study.legacy_models import load_legacy_model

RECORDED_LIBRARIES = ("symdis", "numpy", "scipy", "sklearn", "numba", "sympy", "pymoo")
_FRONT_ATTRIBUTES = ("labels", "objectives", "weights", "scores", "chosen", "view_names")

type Record = dict[str, Any]


@dataclass(frozen=True)
class RunSpec:
    """What a worker needs for a run, apart from the data set and the seed."""

    estimator: Any
    fit_params: Callable[[Dataset, int], Mapping[str, Any]] | None
    sklearn_config: dict[str, Any]
    measures: dict[str, Callable[[Fitted], float | None]]  # by measure key
    keep_model: bool

    def create_fit_params(self, data: Dataset, seed: int) -> Mapping[str, Any]:
        return self.fit_params(data, seed) if self.fit_params else {}


class _RefitRequired(BaseException):
    """A measure needs a model that is unavailable. It is not an `Exception`, so that measures do not catch it."""


def execute_run(
    pickled_data: bytes, pickled_spec: bytes, seed: int, max_threads: int | None, stored_record: Record | None
) -> Record:
    """Add the missing measures to `stored_record`, or else fit. An exception becomes the record's "error".

    The `Dataset` and the `RunSpec` are passed as pickles, so that an estimator cannot modify those of another run.
    """
    record: Record = {"versions": _collect_versions()}
    try:
        spec = pickle.loads(pickled_spec)
        with sklearn.config_context(**spec.sklearn_config):
            if stored_record:
                with suppress(_RefitRequired):
                    run = restore_run(stored_record, spec, pickle.loads(pickled_data), seed, can_refit=True)
                    return _add_measures(stored_record, spec, run)
            fit_params = _fit_estimator(record, spec, pickle.loads(pickled_data), seed, max_threads)
            # Measures get a second copy of the data: some estimators overwrite their input.
            run = _build_fitted(record, lambda: spec.estimator, pickle.loads(pickled_data), seed, fit_params)
            return _add_measures(record, spec, run)
    except (Exception, SystemExit) as error:
        context = {name: record[name] for name in ("versions", "params") if name in record}
        return context | {"error": _format_error(error)}


def restore_run(record: Record, spec: RunSpec, data: Dataset, seed: int, *, can_refit: bool = False) -> Fitted:
    """Return the run in `record`. Reading an unavailable model raises ValueError, unless the caller `can_refit`."""

    @cache
    def load_estimator() -> Any:
        if "model" not in record:
            if can_refit:
                raise _RefitRequired
            raise ValueError("The model was not kept. Pass keep_models=True to study().")
        if "version2_key" not in record:
            return pickle.loads(record["model"])
        try:
            return load_legacy_model(record["model"])
        except pickle.UnpicklingError as error:
            if can_refit:
                raise _RefitRequired from error
            raise ValueError(f"An earlier symdis kept this model. {error} Use a new `out` to fit it again.") from error

    return _build_fitted(record, load_estimator, data, seed, spec.create_fit_params(data, seed))


def _fit_estimator(
    record: Record, spec: RunSpec, data: Dataset, seed: int, max_threads: int | None
) -> Mapping[str, Any]:
    """Fit `spec.estimator`, write the outcome to `record`, and return the fit parameters."""
    estimator = spec.estimator
    record["versions"] = _collect_versions(type(estimator).__module__)
    record["params"] = _configure_estimator(estimator, seed, max_threads)
    fit_params = spec.create_fit_params(data, seed)
    if spec.sklearn_config["enable_metadata_routing"]:
        arguments = fit_params
    else:
        arguments = qualify_parameter_names(estimator, fit_params)

    start = time.perf_counter()
    labels = np.asarray(estimator.fit_predict(data.X, **arguments))
    record["seconds"] = time.perf_counter() - start

    has_valid_shape = data.accepts_label_shape(labels.shape) if data.y is None else labels.shape == data.y.shape
    if not has_valid_shape:
        n_rows = data.n_rows if data.y is None else len(data.y)
        raise ValueError(f"fit_predict returned labels of shape {labels.shape} for {n_rows} rows.")
    if spec.keep_model:
        record["model"] = cloudpickle.dumps(estimator)
    _, model = get_last_step(estimator)
    record |= _describe_outcome(model, labels)
    return fit_params


def _configure_estimator(estimator: Any, seed: int, max_threads: int | None) -> dict[str, Any]:
    """Set every `random_state`, and limit every negative `n_jobs`. Return the parameters without that limit."""
    params = estimator.get_params()
    seeds = {}
    thread_limits = {}
    for name, value in params.items():
        base_name = name.rpartition("__")[2]
        if base_name == "random_state":
            seeds[name] = seed
        elif base_name == "n_jobs" and max_threads and value is not None and value < 0:
            thread_limits[name] = max_threads
    estimator.set_params(**seeds, **thread_limits)
    return {name: _to_json_value(value) for name, value in (params | seeds).items()}


def _to_json_value(value: Any) -> Any:
    """Convert a parameter to a JSON value, without the memory addresses that a `repr` may contain."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, np.number | np.bool_):
        return value.item()
    if hasattr(value, "get_params") or type(value).__repr__ is object.__repr__:
        return type(value).__name__  # get_params lists a nested estimator's parameters separately
    return getattr(value, "__name__", None) or str(value).partition(" at 0x")[0]


def _describe_outcome(model: Any, labels: np.ndarray) -> Record:
    """Return the labels and the optional fitted attributes of `model`, which may be any library's clusterer."""
    record: Record = {"labels": _encode_array(labels)}
    fitness = getattr(model, "fitness_", None)
    if isinstance(fitness, int | float | np.floating):
        record["fitness"] = float(fitness)
    front: Any = getattr(model, "front_", None)
    if all(hasattr(front, name) for name in _FRONT_ATTRIBUTES):
        record["front"] = {name: _encode_array(np.asarray(getattr(front, name))) for name in _FRONT_ATTRIBUTES}
        record.setdefault("fitness", float(front.scores[front.chosen]))
    dissimilarity: Any = getattr(model, "dissimilarity_", None)
    # Importing Dissimilarity would slow every worker's start. A many-view model's formula only serves its predictor.
    if hasattr(dissimilarity, "formula") and "front" not in record:
        names = dissimilarity.feature_names or [f"d{column}" for column in range(dissimilarity.n_features)]
        record["formula"] = str(dissimilarity)
        record["columns"] = {str(column): str(names[column]) for column in sorted(dissimilarity.columns)}
    history = getattr(model, "history_", None)
    if isinstance(history, pd.DataFrame):
        record["history"] = history.select_dtypes("number").rename(columns=str).to_dict("list")
    return record


def _build_fitted(
    record: Record, load_estimator: Callable[[], Any], data: Dataset, seed: int, fit_params: Mapping[str, Any]
) -> Fitted:
    front_attributes = {name: _decode_array(text) for name, text in record.get("front", {}).items()}
    return Fitted(
        load_estimator,
        labels=_decode_array(record["labels"]),
        data=data,
        seed=seed,
        fit_params=fit_params,
        params=record["params"],
        fitness=record.get("fitness"),
        formula=record.get("formula"),
        front=SimpleNamespace(**front_attributes) if front_attributes else None,
    )


def _add_measures(record: Record, spec: RunSpec, run: Fitted) -> Record:
    """Return `record` with a value for every measure of `spec`: a number, None, or an error message."""
    measured = dict(record.get("measured", {}))
    for key, measure in spec.measures.items():
        if key not in measured:
            try:
                value = measure(run)
                measured[key] = None if value is None else float(value)
            except (Exception, SystemExit) as error:
                measured[key] = _format_error(error)
    return record | {"measured": measured}


def _format_error(error: BaseException) -> str:
    return " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])


def _collect_versions(*extra_modules: str) -> dict[str, str]:
    packages = [module.partition(".")[0] for module in (*RECORDED_LIBRARIES, *extra_modules)]
    versions = {package: version for package in packages if (version := get_version(package))}
    return {"python": platform.python_version(), **versions}


def _encode_array(array: np.ndarray) -> str:
    """Return `array` as a compressed .npz file in Base64."""
    if array.dtype.hasobject:
        array = np.array(array.tolist())
    buffer = io.BytesIO()
    np.savez_compressed(buffer, array)
    return base64.b64encode(buffer.getvalue()).decode()


def _decode_array(text: str) -> Any:
    return np.load(io.BytesIO(base64.b64decode(text)))["arr_0"][()]
