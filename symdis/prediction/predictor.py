"""The methods that every fitted estimator has: predict, explain, describe, monitor and export."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from symdis.data.disclosure import top_code
from symdis.data.reading import is_dask_collection, is_frame, to_table
from symdis.data.sampling import compute_canonical_order, sample_uniform_indices
from symdis.data.schema import Schema
from symdis.dissimilarity import Dissimilarity
from symdis.neighbors.metrics import CosineMetric, FormulaMetric, Metric
from symdis.prediction.assignment import Assignment, concatenate_assignments, find_unobserved_rows
from symdis.prediction.attribution import FeatureAttribution, compute_margins
from symdis.prediction.calibration import (
    assign_with_memberships,
    calibrate_classifier,
    compute_outlier_scores,
    fit_tail_exponent,
)
from symdis.prediction.classifier import PrototypeClassifier
from symdis.prediction.cluster_names import (
    NAME_COLUMN,
    complete_cluster_names,
    map_labels_to_names,
    merge_cluster_names,
    name_cluster_reference,
)
from symdis.prediction.drift import DriftBaseline, append_share_changes, compare_cluster_shares
from symdis.prediction.module_export import format_predictor
from symdis.prediction.profiles import ClusterProfiles
from symdis.prediction.renumbering import match_cluster_numbers, summarize_changes
from symdis.prediction.similarity import compute_query_distances, find_nearest_rows
from symdis.utils.arrays import to_dense
from symdis.utils.frames import preserve_polars
from symdis.utils.messages import format_count
from symdis.utils.names import find_unused_name
from symdis.utils.threads import limit_native_threads, map_in_threads, resolve_thread_count
from symdis.utils.validation import validate_integer
lazy from symdis.export.sql import to_sql as build_query

# The values of the `reason` column of `assign`.
REASON_ALL_MISSING = "nothing to go on"
REASON_OUTSIDE_RADIUS = "far from every cluster"

MAX_BLOCK_ROWS = 1 << 15
MAX_BLOCK_CELLS = 1 << 21
CALIBRATION_SAMPLE_SIZE = 2_000
MAX_CALIBRATION_CELLS = 1 << 19  # rows times points, or rows times columns
MIN_CALIBRATION_SAMPLE_SIZE = 100

_EXPLANATION_COLUMNS = ("cluster", "runner_up", "margin")


class RevealingModelWarning(UserWarning):
    """A saved or exported model holds values of fewer than five rows, because of a parameter that the user set."""


class PredictionMixin:
    """The methods of a fitted model. `X` is an array, a data frame or a sparse matrix.

    A data frame's columns are matched by name, and it needs only those that the formula reads.
    """

    n_jobs: int | None
    schema_: Schema
    dissimilarity_: Dissimilarity | None  # None for the cosine
    classifier_: PrototypeClassifier
    labels_: np.ndarray
    n_clusters_: int
    n_features_in_: int
    cluster_names_: Mapping[int, str] = frozendict()  # of the named clusters only
    # A version 1 model has none of these.
    profiles_: ClusterProfiles | None = None
    baseline_: DriftBaseline | None = None
    changes_: pd.DataFrame | None = None

    @property
    def clusters_(self) -> np.ndarray:
        """The cluster numbers in ascending order. After a fit with `previous`, they need not be consecutive."""
        return self.classifier_.clusters

    def rename_clusters(self, names: Mapping[int, str | None]) -> Self:
        """Update `cluster_names_` with `names`, a name by cluster number, and return this model.

        None or "" deletes a name. `assign`, `describe`, `centres`, `to_sql` and `to_python` then give the names too,
        and a fit with this model as `previous` keeps them. `labels_` and `predict` stay integers.

        Examples
        --------
        >>> from symdis import DissimilarityClustering
        >>> model = DissimilarityClustering(n_clusters=2).fit([[age] for age in (23, 61, 20, 65, 25, 60)])
        >>> model.rename_clusters({model.labels_[0]: "Young"}).assign([[22]])["cluster_name"].tolist()
        ['Young']
        """
        check_is_fitted(self)
        self.cluster_names_ = merge_cluster_names(self.cluster_names_, names, self.clusters_)
        return self

    def get_cluster_names(self) -> dict[int, str]:
        """Return `cluster_names_` with a default such as "Cluster 2" for each other cluster; empty if none is named."""
        check_is_fitted(self)
        return complete_cluster_names(self.cluster_names_, self.clusters_)

    def predict(self, X: Any) -> np.ndarray:
        """Label each row of `X` by the nearest centre or prototype.

        Returns
        -------
        labels : ndarray of shape (n_rows,)
            Equal to `labels_` on the training rows. -1 is a row without a cluster, and `assign` gives the reason.
        """
        return self._assign_rows(self._encode_input(X)).labels

    @preserve_polars
    def assign(self, X: Any, confidence: bool = False) -> pd.DataFrame:
        """Label each row of `X`, and give the reason for each -1.

        Parameters
        ----------
        confidence : bool
            Add the columns `confidence` (the row's membership of its cluster), `runner_up` and `outlier_score`.

        Returns
        -------
        DataFrame
            `cluster` and `reason`, which is "nothing to go on" (all features are missing), "far from every cluster"
            (outside the rejection radius) or "". If any cluster is named, `cluster_name` follows `cluster`.
        """
        values = self._encode_input(X, calibrated=confidence)
        if not confidence:
            return _tabulate_assignment(self._assign_rows(values), _get_index(X), self.get_cluster_names())
        assignment, memberships = self._assign_with_memberships(values)
        table = _tabulate_assignment(assignment, _get_index(X), self.get_cluster_names())
        table["confidence"] = memberships.max(axis=1, initial=0)
        table["runner_up"] = self._find_runners_up(memberships, assignment.labels)
        table["outlier_score"] = compute_outlier_scores(self.classifier_, assignment)
        return table

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's membership of each cluster.

        Returns
        -------
        memberships : ndarray of shape (n_rows, n_clusters_)
            Columns are in the order of `clusters_`. A row sums to 1 and is largest at its label, or is all 0 if the
            label is -1.
        """
        _, memberships = self._assign_with_memberships(self._encode_input(X, calibrated=True))
        return memberships

    def outlier_scores(self, X: Any) -> np.ndarray:
        """Return each row's distance to its centre or prototype, divided by the cluster's median in training.

        Returns
        -------
        scores : ndarray of shape (n_rows,)
            NaN for a row whose features are all missing.
        """
        assignment = self._assign_rows(self._encode_input(X, calibrated=True))
        return compute_outlier_scores(self.classifier_, assignment)

    def describe(self) -> pd.DataFrame:
        """Return one row per cluster: `size`, `share`, `description`, `rule`, and the rule's `precision` and `recall`.

        Examples
        --------
        >>> from symdis import DissimilarityClustering
        >>> table = pd.DataFrame({"age": [23, 61, 20, 65, 25, 60, 21, 64, 22, 62]})
        >>> model = DissimilarityClustering(n_clusters=2).fit(table)
        >>> sorted(model.describe()["rule"])
        ['age <= 40', 'age > 40']
        """
        table = self._require_fitted(self.profiles_).to_frame()
        table["description"] = [name_cluster_reference(text, self.cluster_names_) for text in table["description"]]
        return self._insert_cluster_names(table)

    def centres(self) -> pd.DataFrame:
        """Return each cluster's mean in the columns' units, or its modal level. NaN stands for under five rows.

        An ordinal column of words has the level nearest to its mean rank.
        Means are computed on top-coded values, and rounded by as much as one row can change them.
        """
        return self._insert_cluster_names(self._require_fitted(self.profiles_).to_centre_frame(self.schema_))

    def rank_features(self, n_features: int | None = 10) -> pd.DataFrame:
        """Return each cluster's `n_features` columns that differ most from the other clusters; all stored ones if None.

        Returns
        -------
        DataFrame
            By cluster, and then by descending absolute effect size: `cluster`; `column`; a `condition` such as
            'is "basic"', or "" for a numeric column; `effect_size`, which is Cliff's delta in [-1, 1]; and the `mean`
            and `other_mean` of the column, or the rates of the condition.

        Examples
        --------
        >>> from symdis import DissimilarityClustering
        >>> table = pd.DataFrame({"age": [23, 61, 20, 65, 25, 60, 21, 64, 22, 62]})
        >>> sorted(DissimilarityClustering(n_clusters=2).fit(table).rank_features()["effect_size"])
        [-1.0, 1.0]
        """
        validate_integer("n_features", n_features, 1, allow_none=True)
        profiles = self._require_fitted(self.profiles_)
        if profiles.markers is None:
            raise ValueError("This model was saved by an earlier symdis, which kept no markers. Fit it again.")
        table = profiles.markers.to_frame(self.schema_, profiles.clusters, profiles.fractions, n_features)
        if names := self.get_cluster_names():
            table.insert(1, NAME_COLUMN, map_labels_to_names(table["cluster"], names))
        return table

    @preserve_polars
    def explain(self, X: Any) -> pd.DataFrame:
        """Attribute to the input columns each row's margin between its cluster and the runner-up.

        Returns
        -------
        DataFrame
            `cluster`, `runner_up`, the `margin` between their costs, and the contribution of each column that the
            formula reads. Contributions sum to the margin, and a negative one favors the runner-up. They are NaN for
            a row without a cluster or a runner-up.
        """
        values = self._encode_input(X, calibrated=True)
        dissimilarity = self._require_formula("explain")
        assignment, memberships = self._assign_with_memberships(values)
        runners_up = self._find_runners_up(memberships, assignment.labels)
        cluster_pairs = np.array([assignment.labels, runners_up])

        row_indices, columns = np.flatnonzero(runners_up >= 0), sorted(dissimilarity.columns)
        results = np.full((len(runners_up), 1 + len(columns)), np.nan)
        block_size = max(1, MAX_BLOCK_CELLS // max(len(self.schema_), len(self.classifier_.points)))
        for start in range(0, len(row_indices), block_size):
            block = row_indices[start : start + block_size]
            margins, contributions = self._attribute_margins(
                dissimilarity, to_dense(values[block]), cluster_pairs[:, block]
            )
            results[block] = np.column_stack([margins, contributions[:, columns]])

        names = map(self.schema_.get_name, columns)
        headers = [f"{name} (column)" if name in _EXPLANATION_COLUMNS else name for name in names]
        table = pd.DataFrame(results, _get_index(X), ["margin", *headers])
        table.insert(0, "runner_up", runners_up)
        table.insert(0, "cluster", assignment.labels)
        return table

    @preserve_polars
    def find_neighbors(self, X: Any, index: int, n_neighbors: int = 5) -> pd.DataFrame:
        """Return the `n_neighbors` other rows of `X` that are least dissimilar to the row at position `index`.

        A row whose features are all missing is never returned. Ties resolve to the lowest position.

        Returns
        -------
        DataFrame
            The nearest row first, with its label in `X.index`: its position `row`, its `distance` and its `cluster`.

        Examples
        --------
        >>> from symdis import DissimilarityClustering
        >>> table = pd.DataFrame({"age": [23, 61, 20, 65, 25]}, index=list("abcde"))
        >>> DissimilarityClustering(n_clusters=2).fit(table).find_neighbors(table, 0, 2)["distance"].to_dict()
        {'e': 2.0, 'c': 3.0}
        """
        row_count, encode_rows = self._create_row_encoder(X)
        validate_integer("index", index, -row_count, row_count - 1)
        validate_integer("n_neighbors", n_neighbors, 1)
        metric = self._build_metric()

        def compute_distances(row_indices: np.ndarray) -> np.ndarray:
            values = encode_rows(row_indices)
            compute_block = partial(compute_query_distances, metric, self._compute_coordinates(values[:1]))
            return np.concatenate(self._map_coordinates(compute_block, values, is_calibrated=True))

        cells_per_row = 1 if sparse.issparse(X) else len(self.schema_)
        block_size = max(1, min(MAX_BLOCK_ROWS, MAX_BLOCK_CELLS // cells_per_row))
        index %= row_count
        indices, distances = find_nearest_rows(compute_distances, row_count, index, n_neighbors, block_size)
        labels = self._assign_rows(encode_rows(np.append(index, indices))).labels[1:]
        row_labels = _get_index(X)
        columns = {"row": indices, "distance": distances, "cluster": labels}
        table = pd.DataFrame(columns, indices if row_labels is None else row_labels[indices])
        if names := self.get_cluster_names():
            table[NAME_COLUMN] = map_labels_to_names(labels, names)
        return table

    @preserve_polars
    def drift(self, X: Any) -> pd.DataFrame:
        """Report the columns of `X` whose distribution has changed since the fit, then the clusters whose share has.

        Absent columns are skipped, and so are the shares if `X` cannot be labelled.

        Returns
        -------
        DataFrame
            One row per change, or none: the `column`, or a cluster as in "cluster 2"; the `change`, which is "scale",
            "zeros", "missing", "categories", "text" or "share"; the median or fraction `before` and `after`; and a
            readable `note`.
        """
        column_changes = self.detect_column_drift(X)
        try:
            shares = self._compare_shares(X)
        except ValueError:  # a column of the formula is absent, or holds text
            return column_changes
        return append_share_changes(column_changes, shares, self.cluster_names_)

    def detect_column_drift(self, X: Any) -> pd.DataFrame:
        """Return the rows of `drift` that concern columns, without labelling `X`."""
        return self._require_fitted(self.baseline_).detect_drift(self.schema_, X)

    @preserve_polars
    def compare_shares(self, X: Any) -> pd.DataFrame:
        """Return each cluster's fraction of the training rows and of the rows of `X`, without sample weights.

        Returns
        -------
        DataFrame
            Indexed by cluster, with -1 last: `before`, `after`, and whether the share has `changed` significantly.
        """
        return self._insert_cluster_names(self._compare_shares(X))

    def _compare_shares(self, X: Any) -> pd.DataFrame:
        return compare_cluster_shares(self._require_fitted(self.profiles_), pd.Series(self.predict(X)).value_counts())

    def to_sql(self, table: str | Sequence[str], dialect: str = "duckdb", column: str | None = None) -> str:
        """Return a SELECT of the columns of `table` and, in `column`, the label that `predict` gives.

        Parameters
        ----------
        table : str or tuple of str
            Such as "customers" or "sales.customers". A tuple gives the parts of a name that itself contains a dot.
        dialect : {"duckdb", "postgres", "sqlite"}
        column : str, optional
            Name of the label column. Default: "cluster", or "cluster_2" and so on if the training table had that
            column, as in labels.csv. The query fails if `table` already has a column of this name. If any cluster
            is named, the names follow in a column with the suffix "_name".
        """
        dissimilarity = self._require_formula("to_sql")
        formula, features, rules = dissimilarity.coordinate_formula, dissimilarity.features, dissimilarity.rules
        names = self.get_cluster_names()
        query = build_query(formula, features, rules, self.schema_, self.classifier_, table, column, dialect, names)
        self._warn_if_disclosing()
        return query

    def to_python(self) -> str:
        """Return the source of a module that needs only NumPy: that of `dissimilarity_`, with `predict(X)` added."""
        dissimilarity = self._require_formula("to_python")
        self._warn_if_disclosing()
        predictor_source = format_predictor(self.classifier_, *self._list_input_columns(), self.get_cluster_names())
        return f"{dissimilarity.to_python()}\n\n{predictor_source}"

    def validate_loaded(self) -> None:
        """Raise ValueError unless a loaded model's attributes are consistent: compiled loops check no index."""
        schema, dissimilarity, profiles, baseline = self.schema_, self.dissimilarity_, self.profiles_, self.baseline_
        expected_columns = len(schema), schema.names
        if dissimilarity is not None and (dissimilarity.n_features, dissimilarity.feature_names) != expected_columns:
            raise ValueError("the columns of dissimilarity_ differ from those of schema_")
        if self.classifier_.points.shape[1] != len(self._build_metric().columns):
            raise ValueError("the points do not have the coordinates of dissimilarity_")
        if self.labels_.ndim != 1 or not np.isin(self.labels_, [-1, *self.clusters_]).all():
            raise ValueError("labels_ must be a vector of -1 and the values of clusters_")
        merge_cluster_names({}, self.cluster_names_, self.clusters_)  # validates the numbers and the names
        if profiles is not None and profiles.centres.shape != (len(self.clusters_), len(schema.used)):
            raise ValueError("the shape of profiles_ does not match clusters_ and schema_")
        markers = None if profiles is None else profiles.markers
        if markers and not (len(markers.means) == len(self.clusters_) and np.isin(markers.columns, schema.used).all()):
            raise ValueError("the markers of profiles_ do not match clusters_ and schema_")
        if baseline is not None and not np.isin(baseline.columns, schema.used).all():
            raise ValueError("baseline_ has columns that schema_ does not use")

    def _fit_classifier(
        self,
        schema: Schema,
        classifier: PrototypeClassifier,
        values: Any,
        previous: tuple[Any, np.ndarray] | None = None,
    ) -> None:
        """Calibrate `classifier` on the encoded `values`, and set `labels_` from the same pass over them.

        `dissimilarity_` must be set. `previous` is the previous model and its labels for these rows.
        """
        self.schema_ = schema
        self.classifier_ = classifier
        self.n_features_in_ = schema.n_features
        self.__dict__.pop("feature_names_in_", None)
        if schema.names:
            self.feature_names_in_ = np.array(schema.names, dtype=object)

        coordinate_count = self._compute_coordinates(values[:1]).shape[1]
        self.classifier_, self.labels_ = calibrate_classifier(
            classifier, self._build_metric(), partial(self._assign_rows, values), coordinate_count
        )
        self.n_clusters_ = len(self.clusters_)
        self.changes_ = None
        self.cluster_names_ = {}
        if previous is not None:
            previous_model, previous_labels = previous
            self._renumber_clusters(previous_labels, previous_model.clusters_)
            previous_names = previous_model.cluster_names_
            self.cluster_names_ = {number: name for number, name in previous_names.items() if number in self.clusters_}

    def _fit_summaries(
        self, values: Any, weights: np.ndarray | None = None, baseline: DriftBaseline | None = None
    ) -> None:
        """Calibrate the memberships, and set `profiles_` and `baseline_`, after `_fit_classifier`.

        Pass `baseline` if `values` already have one.
        """
        self._calibrate_memberships(values)
        self.profiles_ = ClusterProfiles.from_labels(self.schema_, values, self.labels_, self.clusters_, weights)
        self.baseline_ = DriftBaseline.from_values(self.schema_, values) if baseline is None else baseline

    def _calibrate_memberships(self, values: Any) -> None:
        schema = self.schema_
        columns = np.array(schema.used if self.dissimilarity_ is None else sorted(self.dissimilarity_.columns), int)
        columns = columns[~schema.categorical[columns] & (schema.periods[columns] == 0)]
        affordable_size = MAX_CALIBRATION_CELLS // max(*self.classifier_.points.shape, len(columns))
        sample_size = np.clip(affordable_size, MIN_CALIBRATION_SAMPLE_SIZE, CALIBRATION_SAMPLE_SIZE)
        sample = values[sample_uniform_indices(values.shape[0], int(sample_size))]
        sample = top_code(sample, schema.categorical)  # the stored exponent must not depend on an outlier's value
        sample = sample[compute_canonical_order(sample)]
        with limit_native_threads("blas"):  # sums must not depend on the number of cores
            tail_exponent = fit_tail_exponent(
                self.classifier_, self._build_metric(), self._compute_coordinates(sample), to_dense(sample[:, columns])
            )
        self.classifier_ = replace(self.classifier_, tail_exponent=tail_exponent)

    def _renumber_clusters(self, previous_labels: np.ndarray, previous_clusters: np.ndarray) -> None:
        mapping = np.full(self.clusters_.max(initial=0) + 2, -1)  # the last entry maps -1 to itself
        mapping[self.clusters_] = match_cluster_numbers(
            self.labels_, self.clusters_, previous_labels, previous_clusters
        )
        self.labels_ = mapping[self.labels_]
        self.classifier_ = replace(self.classifier_, labels=mapping[self.classifier_.labels])
        self.changes_ = summarize_changes(self.labels_, self.clusters_, previous_labels, previous_clusters)

    def _insert_cluster_names(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return `table`, which is indexed by cluster number, with a first column of names if any cluster is named."""
        if names := self.get_cluster_names():
            table.insert(0, find_unused_name(NAME_COLUMN, table.columns), table.index.map(names))
        return table

    def _warn_if_disclosing(self) -> None:
        if cause := self._describe_disclosure():
            warnings.warn(f"{cause} Share it only as you would the table.", RevealingModelWarning, stacklevel=3)

    def _describe_disclosure(self) -> str:
        """Return a sentence on the individual values that the model holds, or "" if it holds none."""
        row_count = self.classifier_.n_disclosed_rows
        if row_count == 0:
            return ""
        cause = "its clusterer needs them" if self.classifier_.exact else "an earlier release fitted it"
        return f"The model holds {format_count(row_count, 'row')} of the table, or means of under five rows: {cause}."

    def _encode_input(self, X: Any, calibrated: bool = False) -> Any:
        """Return `X` as encoded values. With `calibrated`, raise ValueError for a model without calibration."""
        check_is_fitted(self)
        if calibrated:
            self._require_fitted(self.profiles_)
        return self.schema_.encode(X, only=None if self.dissimilarity_ is None else self.dissimilarity_.columns)

    def _create_row_encoder(self, X: Any) -> tuple[int, Callable[[np.ndarray], Any]]:
        """Return the row count of `X`, and a function that encodes only the rows at some indices."""
        self._require_fitted(self.profiles_)
        if sparse.issparse(X):
            X = X.tocsr()
        elif is_dask_collection(X) or not is_frame(X):  # converting a whole frame would copy it
            X = to_table(X)
        return X.shape[0], lambda row_indices: self._encode_input(_safe_indexing(X, row_indices))

    def _require_fitted[T](self, summary: T | None) -> T:
        check_is_fitted(self)
        if summary is None:
            raise ValueError("This model was saved by symdis 0.1, which kept no summary of its rows. Fit it again.")
        return summary

    def _require_formula(self, method_name: str) -> Dissimilarity:
        check_is_fitted(self)
        if self.dissimilarity_ is None:
            raise ValueError(f"{method_name} needs a formula, but this model uses the cosine.")
        return self.dissimilarity_

    def _build_metric(self) -> Metric:
        """Return the metric on the output of `_compute_coordinates`."""
        if self.dissimilarity_ is None:
            return CosineMetric(self.schema_.n_features)
        return FormulaMetric(self.dissimilarity_.coordinate_formula, self.dissimilarity_.rules)

    def _compute_coordinates(self, values: Any) -> np.ndarray:
        return to_dense(values) if self.dissimilarity_ is None else self.dissimilarity_.coordinates(values)

    def _list_input_columns(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the columns that the formula reads, and their level counts; infinity if numeric."""
        columns = [] if self.dissimilarity_ is None else sorted(self.dissimilarity_.columns)
        levels = self.schema_.levels
        level_counts = [len(levels[index]) if index in levels else np.inf for index in columns]
        return np.array(columns, np.int64), np.array(level_counts, float)

    def _compute_block_size(self) -> int:
        return max(1, min(MAX_BLOCK_ROWS, MAX_BLOCK_CELLS // max(1, self.classifier_.points.shape[1])))

    def _map_coordinates[T](self, function: Callable[[np.ndarray], T], values: Any, is_calibrated: bool) -> list[T]:
        """Apply `function` to the coordinates of each block of `values`, in threads.

        If `is_calibrated`, a row without an observed value gets NaN in every coordinate.
        """
        input_columns = self._list_input_columns() if is_calibrated and not sparse.issparse(values) else None
        block_size = self._compute_block_size()

        def process_block(start: int) -> T:
            block = values[start : start + block_size]
            coordinates = self._compute_coordinates(block)
            if input_columns is not None and len(unobserved_indices := find_unobserved_rows(block, *input_columns)):
                coordinates[unobserved_indices] = np.nan
            return function(coordinates)

        starts = range(0, values.shape[0], block_size)
        return list(map_in_threads(process_block, starts, min(resolve_thread_count(self.n_jobs), len(starts))))

    def _assign_rows(self, values: Any, classifier: PrototypeClassifier | None = None) -> Assignment:
        """Assign the encoded `values` under `classifier`, which defaults to `classifier_`."""
        if classifier is None:
            classifier = self.classifier_
        assign_block = partial(classifier.assign_rows, self._build_metric())
        return concatenate_assignments(self._map_coordinates(assign_block, values, classifier.is_calibrated))

    def _assign_with_memberships(self, values: Any) -> tuple[Assignment, np.ndarray]:
        assign_block = partial(assign_with_memberships, self.classifier_, self._build_metric())
        assignments, memberships = zip(*self._map_coordinates(assign_block, values, is_calibrated=True), strict=True)
        return concatenate_assignments(assignments), np.concatenate(memberships)

    def _find_runners_up(self, memberships: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if self.n_clusters_ < 2:
            return np.full(len(labels), -1)
        other_memberships = np.where(labels[:, None] == self.clusters_, -1, memberships)
        return np.where(labels < 0, -1, self.clusters_[other_memberships.argmax(axis=1)])

    def _attribute_margins(
        self, dissimilarity: Dissimilarity, values: np.ndarray, cluster_pairs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the margins between `cluster_pairs` (2, n_rows), and each input column's contribution to them."""
        coordinates, metric = self._compute_coordinates(values), self._build_metric()
        assert isinstance(metric, FormulaMetric)
        margins = compute_margins(self.classifier_, metric, coordinates, cluster_pairs)
        with np.errstate(all="ignore"):
            slopes = np.nan_to_num(margins.contributions / (coordinates - margins.midpoints), posinf=0, neginf=0)
        centres = np.zeros((self.n_clusters_, len(self.schema_)))
        centres[:, self.schema_.used] = self._require_fitted(self.profiles_).centres
        attribution = FeatureAttribution(values, centres, np.searchsorted(self.clusters_, cluster_pairs))
        attribution.propagate_contributions(dissimilarity.features, margins.contributions, slopes)
        return margins.totals, attribution.contributions


def _tabulate_assignment(assignment: Assignment, index: pd.Index | None, names: Mapping[int, str]) -> pd.DataFrame:
    reason_codes = np.where(assignment.labels >= 0, 0, np.where(assignment.is_all_missing, 1, 2))
    reasons = pd.Categorical.from_codes(reason_codes, ["", REASON_ALL_MISSING, REASON_OUTSIDE_RADIUS])
    table = pd.DataFrame({"cluster": assignment.labels, "reason": reasons}, index=index)
    if names:
        table.insert(1, NAME_COLUMN, map_labels_to_names(assignment.labels, names))
    return table


def _get_index(X: Any) -> pd.Index | None:
    return X.index if isinstance(X, pd.DataFrame) else None
