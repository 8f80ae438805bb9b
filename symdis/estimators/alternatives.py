"""Fit the models for other partitions on first use, so that `fit` does not pay for them."""

import time
from collections.abc import Callable, Hashable, Mapping
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from symdis.evolution.search import RetainedSearch, RuntimeOptions, SearchResult
from symdis.prediction.predictor import PredictionMixin

MAX_DEFERRED_CELLS = 1 << 25  # `fit` does not keep a copy of a larger table, and fits its alternatives at once


class DeferredAttribute:
    """A fitted attribute that the model's method `method_name` sets on first access. The default is None."""

    def __init__(self, method_name: str) -> None:
        self._method_name = method_name

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        getattr(model, self._method_name)()
        return vars(model).get(self._name)


class DeferredModels[Model: PredictionMixin]:
    """Fits and caches models from the ensemble of `search`. It references the table's rows, so it is never stored.

    Each model is a copy of the fitted model `template`, on which `fit_model` sets the result of another search.
    """

    def __init__(
        self, search: RetainedSearch, template: Model, fit_model: Callable[[Model, SearchResult], None], n_threads: int
    ) -> None:
        self.search = search
        self.template = template
        self._fit_model = fit_model
        self._n_threads = n_threads
        self._models: dict[Hashable, Model | None] = {}

    def get_alternative(self, n_clusters: int, deadline: float = np.inf) -> Model | None:
        """Return the model for `n_clusters`, or None if that is not listed or its search gives no such partition."""
        if n_clusters not in self.search.scores:
            return None
        n_clusters = int(n_clusters)
        model = self._get_model(n_clusters, partial(self.search.reproduce_consensus, n_clusters), deadline)
        if model is not None and n_clusters not in self._models:  # an interrupted search is not cached
            raise KeyboardInterrupt
        if model is None or model.n_clusters_ != n_clusters:
            return None
        vars(model)["n_clusters"] = n_clusters
        return model

    def get_partition_model(self, labels: np.ndarray) -> Model | None:
        """Return the model that reproduces `labels` of the scoring subset, or None if no formula gives a partition.

        Ctrl-C keeps the best formula so far, as in `fit`.
        """
        return self._get_model(labels.tobytes(), partial(self.search.reproduce_partition, labels), np.inf)

    def fit_alternatives(self, deadline: float) -> dict[int, Model]:
        """Return `alternative_models_`, without those whose search passes `deadline`."""
        cluster_counts = [n_clusters for n_clusters in self.search.scores if n_clusters != self.template.n_clusters_]
        models = {n_clusters: self.get_alternative(n_clusters, deadline) for n_clusters in cluster_counts}
        return {n_clusters: model for n_clusters, model in models.items() if model is not None}

    def _get_model(
        self, key: Hashable, run_search: Callable[[RuntimeOptions], SearchResult], deadline: float
    ) -> Model | None:
        if key in self._models or time.monotonic() >= deadline:
            return self._models.get(key)
        result, model = run_search(RuntimeOptions(self._n_threads, deadline)), None
        if result.candidates and result.stop_reason != "max_time":
            self._fit_model(model := copy(self.template), result)
        if result.stop_reason != "interrupted":
            self._models[key] = model
        elif model is None:
            raise KeyboardInterrupt
        return model


def tabulate_alternatives(
    selected_model: PredictionMixin, models: Mapping[int, PredictionMixin], scores: Mapping[int, tuple[float, float]]
) -> pd.DataFrame:
    """Return `alternatives_`. `models` and `scores` map n_clusters to a model and to its (score, agreement)."""
    rows = {
        n_clusters: (_count_cluster_sizes(model), *scores.get(n_clusters, (np.nan, np.nan)), model is selected_model)
        for n_clusters, model in {selected_model.n_clusters_: selected_model, **models}.items()
    }
    index = pd.Index(list(rows), name="n_clusters")
    return pd.DataFrame(list(rows.values()), index, ["sizes", "score", "agreement", "chosen"])


def _count_cluster_sizes(model: PredictionMixin) -> tuple[int, ...]:
    return tuple(np.bincount(model.labels_ + 1)[model.clusters_ + 1].tolist())
