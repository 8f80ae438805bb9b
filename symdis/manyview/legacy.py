"""Prediction for many-view models of format versions 1 and 2, which hold the sampled rows and no prototypes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from symdis.data.schema import Schema
from symdis.manyview.front import Front
from symdis.manyview.metrics import METRIC_NAMES, FittedMetric, find_nearest_samples
from symdis.manyview.predictor import JoinedPredictionMixin
from symdis.manyview.tables import Table, validate_indices
from symdis.prediction.assignment import Assignment
from symdis.prediction.classifier import PrototypeClassifier
from symdis.utils.threads import resolve_thread_count

_DUPLICATE_TOLERANCE = 1e-3  # relative to the mean distance; a matrix's diagonal may hold rounding errors


@dataclass(frozen=True)
class LegacyRidgeClassifier:
    """A ridge classifier on a row's distances to the first sampled rows."""

    labels: np.ndarray  # of the sampled rows
    coefficients: np.ndarray  # (n_landmarks, n_clusters)
    intercepts: np.ndarray

    def __post_init__(self) -> None:
        if self.coefficients.shape[1:] != self.intercepts.shape or len(self.coefficients) > len(self.labels):
            raise ValueError("the parts of the ridge classifier differ in size")

    def restrict_distances(self, distances: np.ndarray, tables: Sequence[Table]) -> np.ndarray:
        """Set to infinity each complete row's distances to the sampled rows outside its predicted cluster."""
        decision_values = distances[:, : len(self.coefficients)] @ self.coefficients + self.intercepts
        is_in_cluster = self.labels == decision_values.argmax(axis=1)[:, None]
        is_incomplete = np.any([_find_incomplete_rows(table) for table in tables], axis=0)
        is_allowed = is_in_cluster | (distances <= _DUPLICATE_TOLERANCE) | is_incomplete[:, None]
        return np.where(is_allowed, distances, np.inf)


def _find_incomplete_rows(table: Table) -> np.ndarray:
    if table.schema is None:
        return ~table.is_present
    return ~table.is_present | np.isnan(table.values).any(axis=1)


class LegacyPredictionMixin(JoinedPredictionMixin):
    """If `join_` is None, label each row as its nearest sampled row. Otherwise defer to the base class."""

    front_: Front
    schema_: Schema | None = None  # type: ignore[assignment]
    classifier_: PrototypeClassifier | None = None  # type: ignore[assignment]
    legacy_metrics_: list[FittedMetric] | None = None
    legacy_metric_weights_: np.ndarray | None = None
    legacy_ridge_classifier_: LegacyRidgeClassifier | None = None

    @property
    def clusters_(self) -> np.ndarray:
        """The cluster numbers, ascending."""
        return np.arange(self.n_clusters_) if self.join_ is None else super().clusters_

    def validate_loaded(self) -> None:
        if self.join_ is not None:
            super().validate_loaded()
            return
        metrics, weights = self.legacy_metrics_, self.legacy_metric_weights_
        if metrics is None or weights is None:
            raise ValueError("it has no predictor")
        if weights.dtype.kind != "f" or weights.shape != (len(metrics),) or not weights.any():
            raise ValueError("the views' weights do not match the views")
        for metric in metrics:
            _validate_metric(metric, self.front_.partitions.shape[1], self.inputs_.column_counts[metric.table_index])

    def _delete_legacy_attributes(self) -> None:
        for name in ("legacy_metrics_", "legacy_metric_weights_", "legacy_ridge_classifier_"):
            self.__dict__.pop(name, None)

    def _require_fitted[T](self, summary: T | None) -> T:
        check_is_fitted(self)
        if summary is None:
            raise ValueError("This model was saved by an earlier symdis, which kept no prototypes. Fit it again.")
        return summary

    def _encode_input(self, X: Any, calibrated: bool = False) -> Any:
        if self.join_ is not None or calibrated:  # the base class rejects a legacy model
            return super()._encode_input(X, calibrated)
        check_is_fitted(self)
        return self.inputs_.encode_tables(X)

    def _assign_rows(self, values: Any, classifier: PrototypeClassifier | None = None) -> Assignment:
        if self.join_ is not None:
            return super()._assign_rows(values, classifier)
        assert self.legacy_metrics_ is not None and self.legacy_metric_weights_ is not None
        ridge_classifier = self.legacy_ridge_classifier_
        (sample_indices,) = find_nearest_samples(
            self.legacy_metrics_,
            self.legacy_metric_weights_[None],
            values,
            resolve_thread_count(self.n_jobs),
            None if ridge_classifier is None else ridge_classifier.restrict_distances,
        )
        labels = self.front_.propagate_labels(self.front_.chosen, sample_indices).astype(np.int64)
        return Assignment(labels, labels < 0, sample_indices, np.full(len(labels), np.nan))

    def _describe_disclosure(self) -> str:
        if self.join_ is not None:
            return super()._describe_disclosure()
        if self.inputs_.precomputed:
            return ""
        return f"The model holds {self.front_.partitions.shape[1]:,} rows, since an earlier release fitted it."


def _validate_metric(metric: FittedMetric, n_sampled_rows: int, n_columns: int) -> None:
    """Raise ValueError unless a loaded `metric` has `n_sampled_rows` reference points in a table of `n_columns`."""
    expected_shape: tuple[int, ...] = (n_sampled_rows, n_columns)
    if metric.name == "precomputed":
        expected_shape = (n_sampled_rows,)
        validate_indices("sampled rows", metric.points, ndim=1, stop=n_columns)
    elif metric.formula is not None:
        expected_shape = (n_sampled_rows, len(metric.formula.features))
    elif metric.encoding is not None:
        expected_shape = (n_sampled_rows, len(metric.encoding.columns))
        validate_indices("axes", metric.encoding.columns, ndim=1, stop=n_columns)
    is_supported = metric.name in (*METRIC_NAMES, "precomputed") or metric.formula is not None
    if not is_supported or metric.points.shape != expected_shape or metric.points.dtype.kind not in "fi":
        raise ValueError("a view does not match the partitions")
    if metric.formula is not None and max(metric.formula.columns, default=0) >= n_columns:
        raise ValueError("a view's formula reads a column that the table lacks")
