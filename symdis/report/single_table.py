"""Diagnostics of `EvolvedClustering` and `DissimilarityClustering`, which cluster under one dissimilarity."""

import zlib
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics.pairwise import cosine_distances

from symdis.algebra.properties import Properties
from symdis.data.reading import is_dask_collection
from symdis.dissimilarity import Dissimilarity
from symdis.estimators.base import validate_row_count
from symdis.estimators.evolved import EvolvedClustering
from symdis.estimators.fixed import DissimilarityClustering
from symdis.evolution.inputs import build_search_input
from symdis.evolution.sample import GuidedSample
from symdis.evolution.search import select_partition
from symdis.formula.nodes import Formula, Operator
from symdis.report.diagnostics import ModelDiagnostics, take_rows
from symdis.utils.threads import resolve_thread_count

MATHML_LINE_WIDTHS = (72, 44, 22)  # in characters; the page shows the widest layout that fits
MATHML_MAX_TERMS = 15
MATHML_MAX_CHARACTERS = 900


class SingleTableDiagnostics(ModelDiagnostics):
    """Adds the formula's influence, metric properties and MathML. `dissimilarity` is None for the cosine."""

    influence_unit = "column"
    imputation_note = (
        "While the clusters were formed, each was imputed from similar rows, so that they cannot make a cluster. "
        "In the formula, a missing value counts as its column's typical difference."
    )

    def __init__(
        self, model: EvolvedClustering | DissimilarityClustering, X: Any, describe: Sequence[Hashable] = ()
    ) -> None:
        super().__init__(model, {"": X}, [model.schema_], describe)
        self._X = X
        self._sample = take_rows(X, self.sample_indices)
        self.dissimilarity = self.model.dissimilarity_
        self.dissimilarity_title = "The learned dissimilarity" if self.is_evolved else "The given dissimilarity"
        # The selected clusterer and n_clusters, without a search.
        self._fixed_model = model.under(self.dissimilarity) if isinstance(model, EvolvedClustering) else model
        is_built_in = isinstance(self._fixed_model.clusterer, str | None)
        self.clusterer_name = self._fixed_model.resolve_clusterer()[0] if is_built_in else ""

        if self.requested_range and self.requested_range[0] < self.requested_range[1] == self.n_clusters:
            self.reached_bound = "range"
        elif isinstance(model, EvolvedClustering) and model.count_capped_:
            self.reached_bound = "min_share" if model.min_share else "default"

        # In the default search, the cluster ensemble determines the partition, and the formula only reproduces it.
        self._reproduces_consensus = (
            self.is_evolved and model.guided and model.fitness == "evidence" and model.clusterer == "auto"
        )
        # No search would return to a partition that the user chose.
        self.is_steered = self.is_evolved and model.is_steered
        if self.is_steered:
            self.stability_note = (
                "The clusters were chosen by a user, so only the clusterer ran again, under the same formula. "
                "This is a weaker test than a new search."
            )
        elif self._reproduces_consensus:
            self.stability_note = (
                "Each time, a new cluster ensemble screened the columns and selected a partition with the same number "
                "of clusters. The formula was neither reused nor searched again."
            )
        elif self.is_evolved:
            selected = "" if isinstance(model.n_clusters, Integral) else " and the number of clusters"
            self.stability_note = f"Each time, a short search chose the formula{selected} again."
        else:
            self.stability_note = "Each time, the same clusterer ran under the same dissimilarity, from a new seed."

    @cached_property
    def dissimilarity_matrix(self) -> np.ndarray:
        if self.dissimilarity is None:
            return cosine_distances(self.imputed_sample)
        return self.dissimilarity.pairwise(self._sample)

    @cached_property
    def influence(self) -> pd.Series:
        if self.dissimilarity is None:
            return pd.Series()
        column_indices = sorted(self.dissimilarity.columns)
        fractions = self.dissimilarity.feature_usage(self._sample)["influence"].to_numpy()[column_indices]
        names = [self.model.schema_.get_name(index) for index in column_indices]
        return pd.Series(fractions, names).sort_values(ascending=False, kind="stable")

    @property
    def unused_columns(self) -> list[str]:
        """The names of the searched columns that the formula does not read."""
        return [name for name in self.columns.names if name not in self.influence.index]

    @property
    def cluster_shape_note(self) -> str:
        """A sentence on the per-cluster parameters that affect assignment, or "" if there are none."""
        classifier = self.model.classifier_
        if classifier.feature_scales is not None:
            return "Each cluster has its own size and its own spread in each term, so a row need not join the nearest."
        if classifier.scale is not None and np.ptp(classifier.scale):
            return "Each cluster has its own radius and size, so a row need not join the nearest."
        return ""

    def get_alternative_labels(self) -> dict[int, np.ndarray]:
        """Return the labels of the sampled rows for each `n_clusters` in `alternatives`."""
        labels = {}
        for n_clusters in sorted(self.model.alternatives_.index):
            alternative = self.model.alternative(n_clusters)
            if is_dask_collection(self.model.labels_):  # an alternative's labels_ cover only the fit's sample
                labels[n_clusters] = alternative.predict(self._sample)
            else:
                labels[n_clusters] = alternative.labels_[self.sample_indices]
        return labels

    def find_candidate_labels(self) -> pd.DataFrame | None:
        """Return the model's `get_candidate_labels`, or None if the table does not reproduce them."""
        if is_dask_collection(self.model.labels_):  # the row indices would refer to the fit's sample
            return None
        for table in None, self._X:  # only a model that no longer holds its table needs it
            with suppress(ValueError):
                return self.model.get_candidate_labels(table)
        return None

    def check_metric_properties(self) -> Properties:
        """Check the metric axioms over the searched columns, so that an excluded id does not refute positivity."""
        table = self._sample if len(self.sample_indices) > 2 else None
        # z3 runs under a timeout, so its result would not be reproducible.
        return self.dissimilarity.properties(table, among=self.model.schema_.used, use_z3=False)

    def render_mathml_layouts(self) -> list[str]:
        """Return the formula at each line width. Terms are in order of influence, since a long sum is truncated."""
        influence = self.influence.to_dict()

        def sum_influence(term: Formula) -> float:
            return sum(influence[self.model.schema_.get_name(index)] for index in sorted(term.columns))

        def sort_terms(node: Formula) -> Formula:
            if not isinstance(node, Operator):
                return node
            operands = sorted(node.args, key=sum_influence, reverse=True) if node.variadic else node.args
            return type(node)(*map(sort_terms, operands))

        dissimilarity = self.dissimilarity
        if not dissimilarity.derived:  # reordering would renumber the derived axes
            dissimilarity = replace(dissimilarity, formula=sort_terms(dissimilarity.formula))
        layouts = [
            dissimilarity.to_mathml(width=width, max_terms=MATHML_MAX_TERMS, max_lines=MATHML_MAX_CHARACTERS // width)
            for width in MATHML_LINE_WIDTHS
        ]
        return list(dict.fromkeys(layouts))

    def predict_rows(self, row_indices: np.ndarray) -> np.ndarray:
        return self.model.predict(take_rows(self._X, row_indices))

    def recluster_subsample(self, indices: np.ndarray) -> np.ndarray:
        if self.is_evolved and not self.is_steered:
            if self._reproduces_consensus:
                return self._select_consensus(indices)
            return self.model.recluster(self._sample, indices)
        if self.dissimilarity is None:
            return self._cluster_values("cosine", self.imputed_sample[indices])
        return self._cluster_values(self._coordinate_dissimilarity, self._sample_coordinates[indices])

    def compute_euclidean_labels(self) -> np.ndarray | None:
        # A user's clusterer has no `fit` after loading, since only its name is saved.
        can_refit = bool(self.clusterer_name) or hasattr(self._fixed_model.clusterer, "fit")
        if not self.has_euclidean_distances or not can_refit:
            return None
        categorical_indices = np.flatnonzero(self.scaled_sample.categorical).tolist()
        return self._cluster_values("euclidean", self.scaled_sample.values, categorical_indices)

    def _select_consensus(self, indices: np.ndarray) -> np.ndarray:
        """Return the consensus partition of a new cluster ensemble on the rows `sample_indices[indices]`."""
        settings = self.model._build_settings().fix_n_clusters(self.n_clusters)
        search_input = build_search_input(
            take_rows(self._sample, indices), self.model.schema_, max_clusters=self.n_clusters, initial_formulas=()
        )
        validate_row_count(search_input.values, self.n_clusters)
        sample = GuidedSample(search_input, settings, drop_outliers=True)
        selection = select_partition(sample, resolve_thread_count(self.model.n_jobs))
        labels = selection.get_consensus(self.n_clusters).consensus_labels

        # The ensemble omits duplicates and outliers. Each takes the label of its nearest row.
        scored_rows = sample.row_indices[sample.scoring_subset.rows]
        all_labels = labels[self.dissimilarity_matrix[np.ix_(indices, indices[scored_rows])].argmin(axis=1)]
        all_labels[scored_rows] = labels
        return all_labels

    @cached_property
    def _sample_coordinates(self) -> np.ndarray:
        return self.dissimilarity.coordinates(self.model.schema_.encode(self._sample))

    @cached_property
    def _coordinate_dissimilarity(self) -> Dissimilarity:
        """The formula over `_sample_coordinates`. A subsample of the data frame could get other column types."""
        is_categorical, _, periods = self.dissimilarity.rules
        return Dissimilarity(
            self.dissimilarity.coordinate_formula,
            len(periods),
            categorical=tuple(np.flatnonzero(is_categorical).tolist()),
            cyclic={index: period for index, period in enumerate(periods.tolist()) if period},
        )

    def _cluster_values(
        self, dissimilarity: str | Dissimilarity, values: np.ndarray, categorical: list[int] | None = None
    ) -> np.ndarray:
        """Cluster the array `values` under `dissimilarity`, with the model's clusterer and `n_clusters`."""
        distinct_row_count = len({row.tobytes() for row in values})
        if distinct_row_count < 2:
            return np.zeros(len(values), dtype=int)
        n_clusters = self._fixed_model.n_clusters
        if n_clusters:
            n_clusters = min(n_clusters, distinct_row_count, len(set(self.sample_labels)))
        column_parameters = dict.fromkeys(self._fixed_model.get_column_parameters())  # `values` is already encoded
        model = clone(self._fixed_model).set_params(
            **column_parameters | {"numeric_only": False, "categorical": categorical},
            dissimilarity=dissimilarity,
            n_clusters=n_clusters,
            random_state=zlib.crc32(values.tobytes()),  # a different initialization for each subsample
        )
        model._fit_labels(values)
        return model.labels_
