"""Diagnostics of `ManyViewClustering`."""

from collections.abc import Hashable, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from symdis.report.diagnostics import ModelDiagnostics, take_rows

# These import pymoo, which a single-table report does not need.
lazy from symdis.estimators.manyview import ManyViewClustering
lazy from symdis.manyview.problem import find_min_scatter_partition


class ManyViewDiagnostics(ModelDiagnostics):
    """Uses the weighted combination of the views as the dissimilarity, and their weights as the influence."""

    dissimilarity_title = "The views, by their weights"
    influence_unit = "view"
    imputation_note = (
        "Each was imputed from similar rows before the views were built, so that they cannot make a cluster."
    )
    stability_note = (
        "Each time, a short search built the views, weighted them and selected a partition with the same number of "
        "clusters."
    )

    def __init__(self, model: ManyViewClustering, X: Any, describe: Sequence[Hashable] = ()) -> None:
        self._X = X
        self._tables = model.matched(X)
        super().__init__(model, self._tables, model.schemas_, describe)
        if model.n_clusters is None and model.n_clusters_ == model.max_clusters:
            self.reached_bound = "default"
        self.tables_without_schema = [
            name or "The table" for name, schema in zip(self._tables, model.schemas_, strict=True) if not schema
        ]

    @cached_property
    def dissimilarity_matrix(self) -> np.ndarray:
        return self.model.combined_matrix(self._X, self.sample_indices)

    @cached_property
    def influence(self) -> pd.Series:
        return pd.Series(self.model.view_weights_, self.model.view_names_).sort_values(ascending=False, kind="stable")

    def predict_rows(self, row_indices: np.ndarray) -> np.ndarray:
        return self.model.predict([take_rows(table, row_indices) for table in self._tables.values()])

    def recluster_subsample(self, indices: np.ndarray) -> np.ndarray:
        model = copy(self.model).set_params(n_clusters=self.n_clusters)
        return model.recluster(self._X, self.sample_indices[indices])

    def compute_euclidean_labels(self) -> np.ndarray | None:
        if not self.has_euclidean_distances:
            return None
        return find_min_scatter_partition(self.euclidean_matrix, self.n_clusters)
