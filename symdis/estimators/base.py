"""The estimators' base classes, and the parameter validation that they share."""

import os
from collections.abc import Mapping
from functools import wraps
from typing import Any, Self

from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from symdis.data.reading import is_dask_collection
from symdis.data.sampling import count_distinct_rows
from symdis.estimators.dask_input import assign_lazily, copy_without_labels
from symdis.estimators.display import NotebookDisplayMixin
from symdis.estimators.transformer import ClusterTransformerMixin
from symdis.persistence.models import save_model
from symdis.prediction.predictor import PredictionMixin

COLUMN_PARAMETERS = ("columns", "exclude", "categorical", "cyclic", "numeric_only", "na_values", "ordinal")
MIN_SAMPLE_SIZE = 20

_ROW_STORING_CLUSTERERS = ("hdbscan", "graph", "agglomerative")


class SaveMixin:
    """Adds `save` to an estimator that inherits from `PredictionMixin`."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to `path` as JSON, for `symdis.load`.

        A parameter that is code (a fitness function, a scikit-learn clusterer) is recorded by name only.

        Examples
        --------
        >>> import symdis
        >>> rows = [[index / 10 + 5 * (index % 2)] for index in range(10)]
        >>> model = symdis.DissimilarityClustering(n_clusters=2).fit(rows)
        >>> model.save("model.json")
        >>> bool(symdis.load("model.json").predict([[4.9]])[0] == model.labels_[1])
        True
        """
        check_is_fitted(self)
        model = self._prepare_for_saving()
        assert isinstance(model, PredictionMixin)
        model._warn_if_disclosing()
        save_model(copy_without_labels(model) if is_dask_collection(model.labels_) else model, path)

    def _prepare_for_saving(self) -> Self:
        """Return the model to write. A subclass may return a copy without the parts that must not be stored."""
        return self


class SingleTableClustering(ClusterTransformerMixin, NotebookDisplayMixin, SaveMixin, ClusterMixin, BaseEstimator):
    """Base class of the estimators that cluster one table under one dissimilarity."""

    columns: Any
    exclude: Any
    categorical: Any
    cyclic: Mapping[Any, float] | None
    numeric_only: bool

    def get_column_parameters(self) -> dict[str, Any]:
        """Return `COLUMN_PARAMETERS` and `adjust_for`, as keywords for `Schema.infer` or another estimator."""
        return {name: getattr(self, name) for name in (*COLUMN_PARAMETERS, "adjust_for")}

    def predict(self, X: Any) -> Any:
        """Label rows by the nearest centre or prototype.

        Returns
        -------
        labels : ndarray of shape (n_rows,), or a lazy series for a Dask data frame
            Equal to `labels_` on the training rows. -1 marks an unassigned row, and `assign` gives the reason.
        """
        return self.assign(X)["cluster"] if is_dask_collection(X) else super().predict(X)

    @wraps(PredictionMixin.assign)
    def assign(self, X: Any, confidence: bool = False) -> Any:
        if not is_dask_collection(X):
            return super().assign(X, confidence)
        check_is_fitted(self)
        return assign_lazily(self, X, confidence)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags


def validate_row_count(values: Any, n_clusters: int) -> None:
    """Raise ValueError if the encoded table `values` has fewer than `n_clusters` distinct rows."""
    n_rows = values.shape[0]
    if n_clusters > n_rows:
        raise ValueError(f"n_clusters={n_clusters} is more than the table's {n_rows} rows.")
    n_distinct_rows = count_distinct_rows(values, n_clusters)
    if n_distinct_rows < n_clusters:
        raise ValueError(f"n_clusters={n_clusters} is more than the table's {n_distinct_rows} distinct rows.")


def requires_stored_rows(clusterer: Any) -> bool:
    """Return whether the user chose a `clusterer` whose labels a model can reproduce only by storing the rows."""
    if isinstance(clusterer, str):
        return clusterer in _ROW_STORING_CLUSTERERS
    return clusterer is not None
