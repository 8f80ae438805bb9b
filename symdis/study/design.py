"""The inputs of a study, data sets and methods, and the fitted run that a measure receives."""

import os
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline


@dataclass(frozen=True)
class Dataset:
    """Named input for a clusterer, such as a table or a list or dict of views, with its true labels or None."""

    name: str
    X: Any
    y: np.ndarray | None = None

    @classmethod
    def from_input(cls, name: str, data: Any) -> Dataset:
        """Validate a user's `X` or `(X, y)`. The content of `X` is left to the methods to validate."""
        if isinstance(data, tuple) and len(data) != 2:
            raise ValueError(f"Data set {name!r} must be X or (X, y). Several views go in a list or a dict.")
        X, y = data if isinstance(data, tuple) else (data, None)
        dataset = cls(name, X, None if y is None else np.asarray(y))
        if not dataset.views or any(not infer_shape(view) for view in dataset.views):
            raise ValueError(f"Data set {name!r} must be a table of rows and columns, or a list or dict of them.")
        if y is not None and not dataset.accepts_label_shape(np.shape(y)):
            raise ValueError(
                f"Data set {name!r} has {dataset.n_rows} rows, but labels of shape {np.shape(y)}. "
                "A tuple means (X, y); several views go in a list or a dict."
            )
        if y is not None and np.any(pd.isna(y)):
            raise ValueError(f"Data set {name!r} has rows without a true label in y.")
        return dataset

    @property
    def views(self) -> list[Any]:
        if isinstance(self.X, Mapping) and not sparse.issparse(self.X):  # SciPy's DOK format is a dict too
            return list(self.X.values())
        has_several_views = isinstance(self.X, list | tuple | np.ndarray) and len(infer_shape(self.X)) > 2
        return list(self.X) if has_several_views else [self.X]

    @property
    def n_rows(self) -> int:
        return max(infer_shape(view)[0] for view in self.views)

    def accepts_label_shape(self, shape: tuple[int, ...]) -> bool:
        """Return whether `shape` is valid for labels. Views that are joined by a key may each lack some rows."""
        max_row_count = sum(infer_shape(view)[0] for view in self.views)
        return len(shape) == 1 and self.n_rows <= shape[0] <= max_row_count


def infer_shape(table: Any) -> tuple[int, ...]:
    """Return the shape of an array-like, or (). Nested lists are sized by their first item, as cells may be lists."""
    if hasattr(table, "shape"):
        return tuple(table.shape)
    if not isinstance(table, Sized) or isinstance(table, str | bytes | os.PathLike):
        return ()
    if isinstance(table, list | tuple) and table:
        return len(table), *infer_shape(table[0])
    return (len(table),)


@dataclass(frozen=True)
class Fitted:
    """One finished run, which is the argument of a measure.

    Attributes
    ----------
    labels : ndarray of shape (n_rows,)
    data : Dataset, with `name`, `X` and `y`
    seed : int
    fit_params : dict, as `Method.fit_params` returned it
    params : dict, the estimator's parameters as JSON values
    fitness : float or None, the model's `fitness_`, or the score of the chosen solution on its front
    formula : str or None, the text of the model's `dissimilarity_`
    front : the `labels`, `objectives`, `weights`, `scores`, `chosen` and `view_names` of the model's `front_`, or None
    """

    _load_estimator: Callable[[], Any] = field(repr=False)
    labels: np.ndarray
    data: Dataset = field(repr=False)
    seed: int
    fit_params: Mapping[str, Any]
    params: Mapping[str, Any]
    fitness: float | None
    formula: str | None
    front: Any

    @property
    def estimator(self) -> Any:
        """The fitted method, including any pipeline."""
        return self._load_estimator()

    @property
    def model(self) -> Any:
        """The fitted clusterer: the estimator, or the last step of a pipeline."""
        return get_last_step(self.estimator)[1]


type Measures = Mapping[str, Callable[[Fitted], float | None]]


@dataclass(frozen=True)
class Method:
    """A clusterer, with the parameters that depend on the data set.

    For a pipeline, a parameter name without `step__` means the last step.

    Parameters
    ----------
    estimator : scikit-learn clusterer or Pipeline
    true_k : str, optional
        The parameter to set to the number of true clusters, such as "n_clusters".
    params : callable, optional
        `params(data)` returns the parameters to set for that `Dataset`.
    fit_params : callable, optional
        `fit_params(data, seed)` returns keyword arguments for `fit`, such as partial labels.
    measures : dict of callables, optional
        Like the `measures` of `study`, for this method alone.

    Examples
    --------
    >>> from sklearn.cluster import KMeans
    >>> from symdis.study import Method
    >>> method = Method(KMeans(), true_k="n_clusters")
    """

    estimator: Any
    true_k: str | None = None
    params: Callable[[Dataset], Mapping[str, Any]] | None = None
    fit_params: Callable[[Dataset, int], Mapping[str, Any]] | None = None
    measures: Measures = field(default_factory=dict)

    def __post_init__(self) -> None:
        is_clusterer = hasattr(self.estimator, "get_params") and hasattr(self.estimator, "fit_predict")
        if isinstance(self.estimator, type) or not is_clusterer:
            raise TypeError(f"A method must be a clusterer, such as KMeans(3); got {self.estimator!r}.")
        if not isinstance(self.true_k, str | None):
            raise TypeError(f"true_k must name a parameter, such as 'n_clusters'; got {self.true_k!r}.")
        for name, function in (("params", self.params), ("fit_params", self.fit_params)):
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be a function that returns a dict; got {function!r}.")

    def create_estimator(self, data: Dataset) -> Any:
        """Return an unfitted clone of the estimator, with the parameters for `data`."""
        params = dict(self.params(data)) if self.params else {}
        if self.true_k:
            if data.y is None:
                raise ValueError(f"true_k needs true labels, and data set {data.name!r} has none.")
            params[self.true_k] = len(pd.unique(data.y))
        return clone(self.estimator).set_params(**qualify_parameter_names(self.estimator, params))


@dataclass(frozen=True)
class MethodSpec:
    """A method as configured for one data set, with the study's measures added to its own."""

    estimator: Any
    fit_params: Callable[[Dataset, int], Mapping[str, Any]] | None
    measures: Measures


def qualify_parameter_names(estimator: Any, params: Mapping[str, Any]) -> dict[str, Any]:
    """Prefix the names in `params` that lack `step__` with the last step, if `estimator` is a pipeline."""
    prefix, _ = get_last_step(estimator)
    return {name if "__" in name else prefix + name: value for name, value in params.items()}


def get_last_step(estimator: Any) -> tuple[str, Any]:
    """Return the parameter prefix of a pipeline's last step, and the step. Any other estimator is its own last step."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator
