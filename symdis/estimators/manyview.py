"""The scikit-learn estimator for clustering under several dissimilarities at once."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from symdis.data.scaling import Scaling
from symdis.data.schema import Schema
from symdis.dissimilarity import Dissimilarity
from symdis.estimators.base import COLUMN_PARAMETERS, SaveMixin
from symdis.estimators.display import NotebookDisplayMixin
from symdis.estimators.evolved import CountCappedWarning, NoStructureWarning
from symdis.estimators.transformer import ClusterTransformerMixin
from symdis.manyview.legacy import LegacyPredictionMixin
from symdis.manyview.pipeline import (
    PipelineResult,
    PipelineSettings,
    compute_view_matrices,
    recluster_rows,
    run_pipeline,
)
from symdis.manyview.search import SearchSettings
from symdis.manyview.specs import ViewSpec, is_precomputed, resolve_view_specs
from symdis.manyview.tables import Table, validate_indices
from symdis.utils.seeds import resolve_seed
from symdis.utils.threads import resolve_thread_count
from symdis.utils.validation import validate_choice, validate_integer, validate_number

_MIN_POPULATION_SIZE = 4  # a target and three parents
_MIN_NEIGHBOR_COUNT = 3
_MIN_SAMPLE_SIZE = 20
_MAX_SAMPLE_SIZE = 20_000

_PAPER_PARAMETERS: dict[str, Any] = {
    "scaling": "range",
    "fusion": False,
    "objective": "sum",
    "guided": False,
    "generations": 500,
    "patience": None,
    "sample_size": 5_000,
}


class ManyViewClustering(
    ClusterTransformerMixin, NotebookDisplayMixin, LegacyPredictionMixin, SaveMixin, ClusterMixin, BaseEstimator
):
    """Find the Pareto-optimal partitions under several views of the rows, and select one without labels.

    Parameters
    ----------
    n_clusters : int, optional
        By default it is selected, up to `max_clusters`.
    views : "auto", "precomputed", a view or a list of views
        A view is a `Dissimilarity` or a name: "euclidean", "manhattan", "chebyshev", "cosine", "angle", "terms" or
        "whitened", each also after "med_" or "diffusion_"; "mixture"; "diagonal_mixture". A single table
        gets every listed view. Several tables take one view each.
    scaling : {"standard", "range"} or None
        How named views scale the columns. The cosine and formulas always read the columns as they are.
    fusion : bool
        With several tables or matrices, blend each with a joint view of all the informative ones.
    objective : {"scatter", "sum"}
        Each cluster's sum of squared dissimilarities, divided by its size or, as in the paper, not.
    guided : bool
        Top-code the tables, seed by k-means++, add two operators to differential evolution, and apply local search.
        Without it `labels_` is exactly the search's partition, for which the model may have to hold the sampled rows.
    population_size : int, optional
        By default 60 if `guided`, and otherwise the paper's 100, 150 or 165 for two, three or more views.
    generations : int
    patience : int or None
        Stop after this many generations without improvement.
    max_time : float, optional
        Seconds after which the search stops and the best so far is kept. Ctrl-C does the same.
    n_neighbors : int
        The neighborhood size of MOEA/D, for mating and replacement.
    mutation_factor, crossover_rate : float
        F and Cr of DE/rand/1/bin.
    max_clusters : int
        The upper bound on a selected `n_clusters`.
    key : str or True, optional
        Match data frames by this column, or with True by their index, and not by position. Every key gets a
        label, in the order of `keys_of(X)`.
    columns, exclude, categorical, cyclic, numeric_only, na_values, ordinal
        As for `DissimilarityClustering`. With several tables give names; each applies to every table that has it.
    sample_size : int
        A larger table is searched on this many rows, and the others are labelled as by `predict`.
    n_jobs : int, optional
        Threads for labelling; -1 is every core.
    verbose : bool
        Show a progress bar.
    random_state : int, RandomState or None

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
        Equal to `predict(X)`. -1 is a row without a cluster, and `assign` says why.
    n_clusters_ : int
    view_names_, table_names_ : tuple of str
    view_weights_ : ndarray of shape (n_views,)
        The fraction of each view's scatter that `labels_` explains beyond chance, normalized to sum to 1.
    front_ : Front
        The distinct non-dominated partitions: `labels`, `objectives`, `weights`, `scores`, `chosen` and `to_frame()`.
    history_ : DataFrame
        One row per generation: the best value so far of each view's objective.
    schemas_ : tuple
        For each table, which columns were used; None for a sparse table or a matrix.
    schema_ : Schema
        The joined columns of all tables, which `describe`, `centres` and `explain` refer to.
    dissimilarity_ : Dissimilarity
        The formula over `schema_` under which a row takes the label of its nearest prototype.
    stop_reason_ : {"finished", "max_time", "interrupted"}

    Notes
    -----
    The search is kMOEA/D (José-García, Handl, Gómez-Flores and Garza-Fabre, GECCO 2019). The defaults depart
    from it in the objective, the views and `guided`; `paper` gives the published settings. The paper selects
    from the front with the true labels, which this class never sees.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(200, noise=0.04, random_state=0)
    >>> model = ManyViewClustering(2, views=["euclidean", "med_euclidean"], random_state=0).fit(X)
    >>> len(set(zip(y, model.labels_)))
    2
    >>> model.view_names_[model.view_weights_.argmax()]
    'med_euclidean'
    """

    seed_: int
    view_names_: tuple[str, ...]
    view_weights_: np.ndarray

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        views: str | Dissimilarity | Sequence[str | Dissimilarity] = "auto",
        scaling: Scaling | None = "standard",
        fusion: bool = True,
        objective: str = "scatter",
        guided: bool = True,
        population_size: int | None = None,
        generations: int = 100,
        patience: int | None = 10,
        max_time: float | None = None,
        n_neighbors: int = 10,
        mutation_factor: float = 0.5,
        crossover_rate: float = 0.9,
        max_clusters: int = 200,
        key: str | bool | None = None,
        columns: Sequence[str | int] | None = None,
        exclude: Sequence[str | int] | Mapping[str, str] | None = None,
        categorical: Sequence[str | int] | None = None,
        cyclic: Mapping[str | int, float] | None = None,
        numeric_only: bool = False,
        na_values: Sequence[Any] | Mapping[Any, Sequence[Any]] | None = None,
        ordinal: Mapping[Any, Sequence[Any]] | None = None,
        sample_size: int = 2_000,
        n_jobs: int | None = -1,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.views = views
        self.scaling = scaling
        self.fusion = fusion
        self.objective = objective
        self.guided = guided
        self.population_size = population_size
        self.generations = generations
        self.patience = patience
        self.max_time = max_time
        self.n_neighbors = n_neighbors
        self.mutation_factor = mutation_factor
        self.crossover_rate = crossover_rate
        self.max_clusters = max_clusters
        self.key = key
        self.columns = columns
        self.exclude = exclude
        self.categorical = categorical
        self.cyclic = cyclic
        self.numeric_only = numeric_only
        self.na_values = na_values
        self.ordinal = ordinal
        self.sample_size = sample_size
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @classmethod
    def paper(
        cls, n_clusters: int | None = None, views: Any = ("euclidean", "med_euclidean"), **overrides: Any
    ) -> Self:
        """Configure the published kMOEA/D: its objective, and 500 generations of DE alone. One view gives kDE.

        Any other parameter can be given to override it. `labels_` is still selected without labels.
        """
        return cls(n_clusters, views=views, **(_PAPER_PARAMETERS | overrides))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Search for the front, select from it, and label every row.

        Parameters
        ----------
        X : table, or list or dict of tables over the same rows
            A table is an array, a data frame or a sparse matrix, and may have missing values or absent rows.
            With `views="precomputed"`, each is a matrix of dissimilarities of shape (n_rows, n_rows).
        y : ignored
        """
        settings = self._build_settings(resolve_seed(self.random_state))
        result = run_pipeline(X, settings, self._calibrate_surrogate)
        self._fit_table_summaries(result.surrogate, result.tables)
        self._set_fitted_attributes(result, settings.seed)
        if self.n_clusters is None:
            if self.n_clusters_ == 1:
                message = "No cluster structure was found: no partition explains the views better than one cluster."
                warnings.warn(message, NoStructureWarning, stacklevel=2)
            if self.n_clusters_ == self.max_clusters:
                message = f"n_clusters_ equals its upper bound, max_clusters={self.max_clusters}. Pass a larger one."
                warnings.warn(message, CountCappedWarning, stacklevel=2)
        return self

    def _build_settings(self, seed: int) -> PipelineSettings:
        """Validate the parameters that do not depend on the input."""
        validate_number("max_time", self.max_time, 0, allow_none=True)
        validate_integer("n_clusters", self.n_clusters, 1, allow_none=True)
        validate_integer("max_clusters", self.max_clusters, 2)
        validate_integer("population_size", self.population_size, _MIN_POPULATION_SIZE, allow_none=True)
        validate_integer("generations", self.generations, 0)
        validate_integer("patience", self.patience, 1, allow_none=True)
        validate_integer("n_neighbors", self.n_neighbors, _MIN_NEIGHBOR_COUNT)
        validate_integer("sample_size", self.sample_size, max(_MIN_SAMPLE_SIZE, self.n_clusters or 0), _MAX_SAMPLE_SIZE)
        validate_number("mutation_factor", self.mutation_factor, 0, 2)
        validate_number("crossover_rate", self.crossover_rate, 0, 1)
        validate_choice("objective", self.objective, ["scatter", "sum"])
        if self.scaling is not None:
            validate_choice("scaling", self.scaling, ["standard", "range"])
        search_settings = SearchSettings(
            divide_by_size=self.objective == "scatter",
            population_size=None if self.population_size is None else int(self.population_size),
            generations=int(self.generations),
            n_iter_no_change=self.patience,
            n_neighbors=self.n_neighbors,
            mutation_factor=self.mutation_factor,
            crossover_rate=self.crossover_rate,
        )
        return PipelineSettings(
            n_clusters=None if self.n_clusters is None else int(self.n_clusters),
            max_clusters=int(self.max_clusters),
            views=self.views,
            key=self.key,
            column_parameters=self.get_column_parameters(),
            scaling=self.scaling,
            fusion=bool(self.fusion),
            guided=bool(self.guided),
            search=search_settings,
            sample_size=self.sample_size,
            seed=seed,
            max_time=self.max_time,
            n_threads=resolve_thread_count(self.n_jobs),
            verbose=bool(self.verbose),
        )

    def _set_fitted_attributes(self, result: PipelineResult, seed: int) -> None:
        self._delete_legacy_attributes()
        self.seed_ = seed
        self.inputs_ = result.inputs
        self.front_ = result.front
        self.view_names_ = result.front.view_names
        self.view_weights_ = result.view_weights
        self.stop_reason_ = result.stop_reason
        self.history_ = pd.DataFrame(result.history, columns=list(self.view_names_)).rename_axis("generation")
        # The predictor has set these two for the joined table. They must describe the input.
        self.n_features_in_ = sum(result.inputs.column_counts)
        self.__dict__.pop("feature_names_in_", None)
        headers = [schema.names for schema in result.inputs.schemas if schema and schema.names]
        if len(headers) == len(result.inputs.schemas):
            self.feature_names_in_ = np.array([name for header in headers for name in header], dtype=object)

    @property
    def schemas_(self) -> tuple[Schema | None, ...]:
        return self.inputs_.schemas

    @property
    def table_names_(self) -> tuple[str, ...]:
        return self.inputs_.names

    @property
    def precomputed(self) -> bool:
        """Whether the input consists of dissimilarity matrices."""
        return is_precomputed(self.views)

    def get_column_parameters(self) -> dict[str, Any]:
        """Return the parameters that are passed to `Schema.infer`."""
        return {name: getattr(self, name) for name in COLUMN_PARAMETERS}

    def matched(self, X: Any) -> dict[str, Any]:
        """Return the tables of `X` by name, with rows aligned to `predict(X)`. A single table's name is empty."""
        check_is_fitted(self)
        return self.inputs_.align_tables(X)

    def keys_of(self, X: Any) -> pd.Index:
        """Return the key of each label: those of the first table in order, then the new ones of each later table."""
        if not self.key:
            raise ValueError("Without `key`, rows are matched by position and have no keys.")
        return next(iter(self.matched(X).values())).index

    def view_matrices(self, X: Any, rows: Any = None) -> np.ndarray:
        """Recompute the views on the `rows` of `X`, which are indices or a mask, and by default all rows.

        Returns
        -------
        matrices : ndarray of shape (n_views, n_selected_rows, n_selected_rows)
            Each is divided by its maximum.
        """
        tables, specs = self._encode_views(X)
        row_indices = np.arange(tables[0].n_rows)
        if rows is not None:
            row_indices = row_indices[rows]
        return compute_view_matrices(tables, specs, row_indices, self.n_clusters_, self._build_settings(self.seed_))

    def combined_matrix(self, X: Any, rows: Any = None) -> np.ndarray:
        """Combine `view_matrices(X, rows)` into one matrix, whose scatter they contribute to by `view_weights_`."""
        squared_matrices = np.square(self.view_matrices(X, rows))
        weighted_views = zip(self.view_weights_, squared_matrices, strict=True)
        squared_total = sum(weight / squared.mean() * squared for weight, squared in weighted_views)
        return np.sqrt(squared_total).astype(np.float32)

    def recluster(self, X: Any, rows: np.ndarray) -> np.ndarray:
        """Return labels for the `rows` of `X` alone, from a short search with new views, weights and selection."""
        tables, specs = self._encode_views(X)
        return recluster_rows(tables, specs, rows, self._build_settings(self.seed_))

    def _encode_views(self, X: Any) -> tuple[list[Table], list[ViewSpec]]:
        check_is_fitted(self)
        tables = self.inputs_.encode_tables(X)
        return tables, resolve_view_specs(self.views, self.inputs_.names, tables, self.inputs_.precomputed)

    def validate_loaded(self) -> None:
        """Raise ValueError unless the loaded attributes are consistent with each other."""
        if not len(self.inputs_.names) == len(self.inputs_.schemas) == len(self.inputs_.column_counts):
            raise ValueError("the views do not match the tables")
        validate_indices("labels", self.labels_, ndim=1, start=-1, stop=self.front_.partitions.shape[1])
        super().validate_loaded()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.precomputed
        tags.input_tags.allow_nan = tags.input_tags.sparse = not self.precomputed
        return tags
