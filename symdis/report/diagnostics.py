"""The statistics that the report computes for any fitted model and its training table."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing

from symdis.data.scaling import ScaledTable, scale_columns
from symdis.data.schema import Schema
from symdis.ensemble.selection import has_cluster_structure
from symdis.estimators.evolved import EvolvedClustering
from symdis.estimators.fixed import DissimilarityClustering
from symdis.evolution.search import UpperBound
from symdis.neighbors.embeddings import compute_euclidean_distances, compute_principal_coordinates
from symdis.report.columns import ReportColumns, impute_table
from symdis.report.embedding import Embeddings, compute_aggregated_embeddings, compute_embeddings
from symdis.report.partition import MAX_DISPLAYED_MARKERS, PartitionDiagnostics
from symdis.report.sampling import sample_stratified_indices
from symdis.report.stability import Stability, measure_stability
from symdis.utils.messages import STOP_MESSAGES
lazy from symdis.estimators.manyview import ManyViewClustering  # imports pymoo

type Estimator = EvolvedClustering | DissimilarityClustering | ManyViewClustering

MIN_SAMPLE_SIZE = 400
MAX_SAMPLE_SIZE = 1_000
MAX_PAIRWISE_DIFFERENCES = 4e8  # sample size squared, times the column count

ORDER_CHECK_SAMPLE_SIZE = 40
MAX_MISMATCH_FRACTION = 0.1

# Stability. A search on few rows is cheap, and errs on the side of instability.
SEARCH_REPEATS = 3
SEARCH_SUBSAMPLE_SIZE = 400
SUBSAMPLE_ROWS_PER_CLUSTER = 40  # raises that size
FIXED_DISSIMILARITY_REPEATS = 20  # these involve no search, so they are cheap unless the table is wide
MIN_WIDE_COLUMNS = 500

STRUCTURE_TEST_DIMENSIONS = 20

_EUCLIDEAN_TITLE = "Euclidean, on standardised columns"
_TRAINING_TABLE_REQUIRED = "A report needs the table that the model was fitted on"


class ModelDiagnostics(PartitionDiagnostics, ABC):
    """Statistics of a model on its training table. Each is computed on first use, and pairwise ones on a sample.

    Attributes
    ----------
    requested_range : tuple of int, or None
        The minimum and maximum that the model's `n_clusters` allows.
    """

    dissimilarity_title: str
    influence_unit: str  # "column" or "view"
    imputation_note: str
    reached_bound: UpperBound | None = None  # the upper bound that a selected `n_clusters` equals
    is_steered = False  # whether the user selected the partition, by a candidate or by answers
    stability_note: str  # what `recluster_subsample` repeats, and what it holds fixed

    def __init__(
        self, model: Any, tables: dict[str, Any], schemas: Sequence[Schema | None], describe: Sequence[Hashable]
    ) -> None:
        labels = np.asarray(model.labels_)
        super().__init__(labels, _collect_columns(tables, schemas, describe, len(labels)), model.cluster_names_)
        self.model = model
        self.is_evolved = isinstance(model, EvolvedClustering)
        self.is_fixed = isinstance(model, DissimilarityClustering)
        self.stop_reason: str = "finished" if self.is_fixed else model.stop_reason_
        self.requested_range: tuple[int, int] | None = None
        if model.n_clusters is not None:
            self.requested_range = int(np.min(model.n_clusters)), int(np.max(model.n_clusters))

        self.has_all_schemas = all(schemas)  # a precomputed matrix or a sparse view has no schema
        affordable_size = np.sqrt(MAX_PAIRWISE_DIFFERENCES / max(len(self.columns.names), 1))
        sample_size = int(np.clip(affordable_size, MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE))
        self.sample_indices = sample_stratified_indices(self.labels, sample_size)

    @property
    @abstractmethod
    def dissimilarity_matrix(self) -> np.ndarray:
        """The model's dissimilarities among the sampled rows."""

    @property
    @abstractmethod
    def influence(self) -> pd.Series:
        """Each column's or view's fraction of the dissimilarity, indexed by name, in descending order."""

    @abstractmethod
    def predict_rows(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the model's predictions for the table's rows at `row_indices`."""

    @abstractmethod
    def recluster_subsample(self, indices: np.ndarray) -> np.ndarray:
        """Cluster the rows `sample_indices[indices]` from scratch, reusing nothing that was fitted to the labels."""

    @abstractmethod
    def compute_euclidean_labels(self) -> np.ndarray | None:
        """Cluster the sample by the model's method under Euclidean distance; None if that does not apply."""

    def validate_row_order(self) -> None:
        """Raise ValueError unless predictions for a few rows match `labels`, as they do for the training table."""
        row_indices = np.random.default_rng(0).permutation(self.sample_indices)[:ORDER_CHECK_SAMPLE_SIZE]
        if np.mean(self.predict_rows(row_indices) != self.labels[row_indices]) > MAX_MISMATCH_FRACTION:
            raise ValueError(f"{_TRAINING_TABLE_REQUIRED}, with its rows in that order.")

    def has_cluster_structure(self) -> bool:
        """Return the result of the fit's test against one cluster or, if none ran, test the labels of the sample."""
        if (has_structure := getattr(self.model, "has_structure_", None)) is not None:
            return has_structure
        if self.has_euclidean_distances:
            return has_cluster_structure(self.imputed_sample, self.columns.is_categorical, self.sample_labels)
        coordinates = compute_principal_coordinates(np.square(self.dissimilarity_matrix), STRUCTURE_TEST_DIMENSIONS)
        return has_cluster_structure(coordinates, None, self.sample_labels)

    @cached_property
    def imputed_sample(self) -> np.ndarray:
        return impute_table(self.columns.extract_values(self.sample_indices), self.columns.is_categorical)

    @cached_property
    def scaled_sample(self) -> ScaledTable:
        return scale_columns(self.imputed_sample, self.columns.is_categorical)

    @property
    def has_euclidean_distances(self) -> bool:
        return self.has_all_schemas and self.scaled_sample.values.size > 0

    @cached_property
    def euclidean_matrix(self) -> np.ndarray:
        """Distances on standardized columns. Needs `has_euclidean_distances`."""
        return compute_mixed_distances(self.scaled_sample.values, self.scaled_sample.categorical)

    @cached_property
    def row_embeddings(self) -> Embeddings:
        """One point for each sampled row. This discloses their values, so the page uses `aggregated_embeddings`."""
        return compute_embeddings(self._select_embedded_matrices(), self.sample_labels)

    @cached_property
    def aggregated_embeddings(self) -> Embeddings | None:
        return compute_aggregated_embeddings(self._select_embedded_matrices(), self.sample_labels)

    def _select_embedded_matrices(self) -> dict[str, np.ndarray]:
        matrices = {}
        if self.n_clusters > 1 or not self.has_euclidean_distances:
            matrices[self.dissimilarity_title] = self.dissimilarity_matrix
        if self.has_euclidean_distances:
            matrices[_EUCLIDEAN_TITLE] = self.euclidean_matrix
        return matrices

    def _compute_descriptions(self) -> pd.DataFrame:
        # A loaded model may store no profiles, or none with markers.
        return super()._compute_descriptions() if self.model.profiles_ is None else self.model.describe()

    def _rank_features(self) -> pd.DataFrame:
        if self.model.profiles_ is None or self.model.profiles_.markers is None:
            return super()._rank_features()
        return self.model.rank_features(MAX_DISPLAYED_MARKERS)

    @property
    def changes(self) -> pd.DataFrame | None:
        """The model's `changes_`, indexed by cluster."""
        return None if self.model.changes_ is None else self.model.changes_.set_index("cluster")

    @property
    def alternatives(self) -> pd.DataFrame | None:
        """The model's `alternatives_`, if it has more than the selected partition."""
        if self.is_evolved and self.model.alternatives_ is not None and len(self.model.alternatives_) > 1:
            return self.model.alternatives_
        return None

    @cached_property
    def stability(self) -> Stability | None:
        """None if it cannot be measured, or if the search stopped early: repeating it would exceed the user's limit."""
        if self.n_clusters < 2 or self.stop_reason in STOP_MESSAGES:
            return None
        is_cheap = self.is_fixed and len(self.columns.names) < MIN_WIDE_COLUMNS
        n_repeats, max_rows = FIXED_DISSIMILARITY_REPEATS, MAX_SAMPLE_SIZE
        if not is_cheap:
            n_repeats = SEARCH_REPEATS
            max_rows = max(SEARCH_SUBSAMPLE_SIZE, SUBSAMPLE_ROWS_PER_CLUSTER * self.n_clusters)
        try:
            return measure_stability(
                self.sample_labels, self.displayed_clusters, self.recluster_subsample, n_repeats, max_rows
            )
        except ValueError:  # a subsample has too few distinct rows, or a loaded model lacks a user-defined callable
            return None


def compute_mixed_distances(values: np.ndarray, is_categorical: np.ndarray) -> np.ndarray:
    """Return the Euclidean distances among the rows of `values`. A mismatch in a categorical column counts 1."""
    numeric_distances = compute_euclidean_distances(np.where(is_categorical, 0, values))
    squared_distances = np.square(numeric_distances, dtype=np.float64)
    if is_categorical.any():  # one product of indicator matrices counts the matches in all columns
        indicators = np.hstack([codes[:, None] == np.unique(codes) for codes in values.T[is_categorical]], dtype="f4")
        squared_distances += is_categorical.sum() - indicators @ indicators.T
    return np.sqrt(squared_distances)


def take_rows(table: Any, row_indices: np.ndarray) -> Any:
    """Return the rows of an array, list, data frame or sparse matrix at `row_indices`."""
    return _safe_indexing(table.tocsr() if sparse.issparse(table) else table, row_indices)


def _collect_columns(
    tables: dict[str, Any], schemas: Sequence[Schema | None], describe: Sequence[Hashable], expected_row_count: int
) -> ReportColumns:
    columns = ReportColumns()
    for (table_name, table), schema in zip(tables.items(), schemas, strict=True):
        row_count = np.shape(table)[0]
        if row_count != expected_row_count:
            raise ValueError(
                f"{_TRAINING_TABLE_REQUIRED}, which had {expected_row_count:,} rows; this one has {row_count:,}."
            )
        if schema:
            columns.add_table(schema, table, describe, table_name if len(tables) > 1 else "")
    for name in describe:
        if str(name) not in columns.described:
            raise ValueError(f"There is no column named {name!r} to describe.")
    return columns
