"""scikit-learn's transformer and scorer interfaces, for pipelines and parameter searches."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted
lazy from sklearn.metrics import silhouette_samples

from symdis.data.sampling import sample_uniform_indices
from symdis.formula.evaluation import to_column_major
from symdis.prediction.assignment import MAX_DISTANCE, replace_overflows
from symdis.prediction.classifier import PrototypeClassifier
from symdis.prediction.predictor import PredictionMixin
from symdis.utils.frames import convert_to_polars, is_polars_input

MIN_SCORE_SAMPLE_SIZE = 300
MAX_SCORE_SAMPLE_SIZE = 2_000
MAX_SCORE_DIFFERENCES = 4e8  # the sample size squared, times the number of coordinates


class ClusterTransformerMixin(TransformerMixin, PredictionMixin):
    """Adds `transform`, `fit_transform`, `set_output`, `get_feature_names_out` and `score`."""

    def transform(self, X: Any) -> Any:
        """Return each row's distance to each cluster's centre or nearest prototype.

        If the clusterer models the clusters' spreads and sizes, the distances allow for them. A row that has a label is
        therefore nearest to that cluster.

        Returns
        -------
        distances : ndarray of shape (n_rows, n_clusters_)
            Finite, with columns in the order of `clusters_`. `set_output` selects the container; until it is called,
            Polars input gives a Polars data frame.

        Examples
        --------
        >>> from symdis import DissimilarityClustering
        >>> model = DissimilarityClustering(n_clusters=2).fit([[0.0]] * 5 + [[10.0]] * 5)
        >>> sorted(model.transform([[3.0]])[0].tolist())
        [3.0, 7.0]
        """
        values = self._encode_input(X, calibrated=True)
        classifier, metric = self.classifier_, self._build_metric()

        def transform_block(rows: np.ndarray) -> np.ndarray:
            point_distances = (classifier.compute_distances(metric, table) for table in classifier.split_rows(rows))
            return np.concatenate([_reduce_to_clusters(classifier, block) for block in point_distances])

        distances = np.concatenate(self._map_coordinates(transform_block, values, is_calibrated=True))
        has_output_config = hasattr(self, "_sklearn_output_config") or get_config()["transform_output"] != "default"
        if is_polars_input(X) and not has_output_config:
            return convert_to_polars(pd.DataFrame(distances, columns=self.get_feature_names_out()))
        return distances

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`, such as "distance_to_cluster_0".

        `input_features` is only validated against the training columns.
        """
        check_is_fitted(self)
        if input_features is not None:
            if not np.array_equal(input_features, getattr(self, "feature_names_in_", input_features)):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    f"input_features should have length equal to {self.n_features_in_}; got {len(input_features)}."
                )
        return np.array([f"distance_to_cluster_{cluster}" for cluster in self.clusters_], dtype=object)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean silhouette of `predict(X)` under the model's dissimilarity, on at most 2,000 sampled rows.

        It lies in [-1, 1] and has no unit, so that it compares models with different formulas and numbers of clusters.
        A row without a cluster counts as 0, and so does a partition into one cluster. `y` is ignored.
        """
        row_count, encode_rows = self._create_row_encoder(X)
        metric = self._build_metric()
        affordable_size = np.sqrt(MAX_SCORE_DIFFERENCES / max(len(metric.columns), 1))
        sample_size = int(np.clip(affordable_size, MIN_SCORE_SAMPLE_SIZE, MAX_SCORE_SAMPLE_SIZE))
        values = encode_rows(sample_uniform_indices(row_count, sample_size))
        labels = self._assign_rows(values).labels
        assigned_indices = np.flatnonzero(labels >= 0)
        if not 1 < len(np.unique(labels[assigned_indices])) < len(assigned_indices):
            return 0.0
        table = to_column_major(self._compute_coordinates(values[assigned_indices]))
        distances = np.maximum(replace_overflows(metric.evaluate_within(table)), 0)  # a formula may be negative
        np.fill_diagonal(distances, 0)
        return float(silhouette_samples(distances, labels[assigned_indices], metric="precomputed").sum() / len(labels))


def _reduce_to_clusters(classifier: PrototypeClassifier, distances: np.ndarray) -> np.ndarray:
    """Convert `distances` (n_points, n_rows) to shape (n_rows, n_clusters), preserving the order of the costs."""
    with np.errstate(over="ignore"):
        costs = classifier.convert_to_costs(distances)
    clusters = classifier.clusters
    minima = np.empty((len(clusters), costs.shape[1]))
    for cluster, minimum in zip(clusters, minima, strict=True):
        costs[classifier.labels == cluster].min(axis=0, out=minimum)
    if classifier.offset is not None:
        minima = np.minimum(np.sqrt(minima - classifier.offset.min()), MAX_DISTANCE)
    return minima.T
