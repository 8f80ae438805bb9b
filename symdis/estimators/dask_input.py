"""Dask support: fit on a sample of a Dask data frame, and assign its rows lazily."""

from collections.abc import Callable
from copy import copy
from functools import partial, wraps
from inspect import signature
from typing import Any, cast

import numpy as np
import pandas as pd

from symdis.data.preparation import STREAM_SAMPLE_SIZE, sample_partitions
from symdis.data.reading import find_source_indices, get_column_names, is_dask_collection
from symdis.data.roles import list_non_numeric_columns
from symdis.prediction.predictor import PredictionMixin
from symdis.utils.seeds import resolve_seed

_PER_ROW_PARAMETERS = ("sample_weight", "known_labels")
_ROW_INDEX_PARAMETERS = ("must_link", "cannot_link")


def accept_dask_input[Fit: Callable[..., Any]](fit: Fit) -> Fit:
    """Decorate `fit` so that it gets a sample of all partitions of a Dask data frame. `labels_` is then lazy."""

    @wraps(fit)
    def fit_with_dask_support(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_dask_collection(X):
            return fit(self, X, *args, **kwargs)
        bound_arguments = signature(fit).bind(self, X, *args, **kwargs).arguments
        arguments = {name: value for name, value in bound_arguments.items() if name not in ("self", "X", "y")}
        _validate_fit_arguments(arguments)

        # The per-row arguments become temporary columns, so that they are sampled with their rows.
        column_names = {name: f"symdis {name}" for name in _PER_ROW_PARAMETERS if arguments.get(name) is not None}
        table = X.assign(**{column_name: arguments[name] for name, column_name in column_names.items()})
        ignored_columns = [*list_non_numeric_columns(X, **self.get_column_parameters()), *column_names.values()]
        sample_size = max(STREAM_SAMPLE_SIZE, self.sample_size)
        sample = sample_partitions(table, sample_size, resolve_seed(self.random_state), ignored_columns)
        for name, column_name in column_names.items():
            arguments[name] = sample.pop(column_name).to_numpy()

        fit(self, sample, **arguments)
        self.labels_ = self.predict(X)
        return self

    return cast(Fit, fit_with_dask_support)


def assign_lazily(model: PredictionMixin, X: Any, confidence: bool) -> Any:
    """Return `model.assign` of each partition of the Dask data frame `X`, as a Dask data frame."""
    model = copy_without_labels(model)
    model.n_jobs = 1  # Dask already runs the partitions in parallel
    missing_row = pd.DataFrame(np.nan, [0], X.columns)
    empty_result = model.assign(missing_row, confidence)[:0]
    schema, dissimilarity = model.schema_, model.dissimilarity_
    if schema.names and get_column_names(missing_row) and dissimilarity is not None:
        # Selecting the formula's columns lets Dask skip the others when it reads a file.
        column_indices = schema.adjustment.list_required_columns(dissimilarity.columns & set(schema.used))
        X = X.iloc[:, list(find_source_indices(missing_row, schema.columns, column_indices))]
    return X.map_partitions(partial(_assign_partition, model, confidence, empty_result), meta=empty_result)


def copy_without_labels[Model: PredictionMixin](model: Model) -> Model:
    """Return a shallow copy of `model` with empty `labels_`, which may be large or lazy."""
    model = copy(model)
    model.labels_ = np.empty(0, np.int64)
    return model


def _validate_fit_arguments(arguments: dict[str, Any]) -> None:
    for name in _PER_ROW_PARAMETERS:
        if arguments.get(name) is not None and not is_dask_collection(arguments[name]):
            type_name = type(arguments[name]).__name__
            raise ValueError(f"If X is a Dask data frame, {name} must be a Dask series or None; got {type_name}.")
    for name in _ROW_INDEX_PARAMETERS:
        if arguments.get(name) is not None:
            raise ValueError(f"If X is a Dask data frame, {name} must be None, because its rows have no positions.")


def _assign_partition(
    model: PredictionMixin, confidence: bool, empty_result: pd.DataFrame, partition: pd.DataFrame
) -> pd.DataFrame:
    if len(partition) == 0:
        return empty_result.set_axis(partition.index)
    return model.assign(partition, confidence)
