"""The estimator that finds clusters and evolves their dissimilarity formula."""

import os
import warnings
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from symdis.cluster.base import ClustererParameters
from symdis.cluster.registry import resolve_clusterers
from symdis.data.reading import is_dask_collection
from symdis.data.schema import Schema
from symdis.dissimilarity import Dissimilarity
from symdis.ensemble.constraints import parse_constraints
from symdis.estimators.alternatives import MAX_DEFERRED_CELLS, DeferredAttribute, DeferredModels, tabulate_alternatives
from symdis.estimators.base import MIN_SAMPLE_SIZE, SingleTableClustering, requires_stored_rows, validate_row_count
from symdis.estimators.dask_input import accept_dask_input
from symdis.estimators.fixed import DissimilarityClustering
from symdis.estimators.steering import PRIVATE_ATTRIBUTES, SteeringMixin, discard_private_attributes
from symdis.evolution.checkpoint import Checkpoint, GenerationRecord, infer_legacy_schema
from symdis.evolution.inputs import Fitness, SearchInput, Settings, build_search_input
from symdis.evolution.search import RetainedSearch, RuntimeOptions, SearchResult, repeat_selection, run_search
from symdis.formula.operators import OPERATORS
from symdis.utils.progress import compute_deadline
from symdis.utils.seeds import resolve_seed
from symdis.utils.threads import resolve_thread_count
from symdis.utils.validation import to_list, validate_choice, validate_integer, validate_number

type Auto = Literal["auto"]

PAPER_PARAMETERS: dict[str, Any] = {
    "fitness": "silhouette",
    "guided": False,
    "operators": ("+", "-", "*", "/", "max", "min", "abs", "if_nonneg"),
    "population_size": 256,
    "generations": 100,
    "patience": None,
    "tournament_size": 7,
    "n_elites": 10,
    "crossover_probability": 0.8,
    "mutation_probability": 0.2,
    "max_depth": 7,
    "sample_size": 5_000,
}
# The values of "auto". The default search only shortens a formula; any other must also find the partition.
DEFAULT_SEARCH_BUDGET = {"population_size": 20, "generations": 12, "patience": 2}
OTHER_SEARCH_BUDGET = {"population_size": 64, "generations": 35, "patience": 10}
GUIDED_RECLUSTER_GENERATIONS = 1
UNGUIDED_RECLUSTER_GENERATIONS = 10
MAX_TREE_DEPTH = 30

_BOUND_DESCRIPTIONS = {
    "default": "the default upper bound for a table of this size. Pass n_clusters=(min, max) with a larger max.",
    "range": "the upper bound of the range in n_clusters. A larger max may fit better.",
    "min_share": "the upper bound that min_share implies. A lower min_share allows more clusters.",
}


class NoStructureWarning(UserWarning):
    """The table fails the test for cluster structure. It gets one cluster, unless `n_clusters` excludes 1."""


class CountCappedWarning(UserWarning):
    """The selected number of clusters is the search's upper bound, so a larger number might fit better."""


class EvolvedClustering(SteeringMixin):
    """Find clusters, and a formula for the dissimilarity that produces them.

    By default, a cluster ensemble selects the partition, and genetic programming (GP) finds a short formula under which
    a clusterer reproduces it.

    Parameters
    ----------
    n_clusters : int or (int, int), optional
        A pair is the minimum and the maximum. With None, the search selects the number, which is 1 if the table has no
        cluster structure.
    min_share : float
        The minimum fraction of the rows in a cluster.
    clusterer : str or scikit-learn clusterer
        With "auto", the search selects one. See `DissimilarityClustering` for the others.
    fitness : "evidence", "silhouette" or callable
        "evidence" is the agreement with the cluster ensemble: the weighted mean adjusted Rand index (ARI) with its
        partitions. A callable gets `(X, labels)`, the sampled rows and their labels, and returns a number to maximise.
    population_size : int or "auto"
        "auto" is 20 for the default search, and 64 with another `fitness` or with `guided=False`.
    generations : int or "auto"
        The maximum number of generations after the first. "auto" is 12 for the default search, and otherwise 35.
    patience : int, "auto" or None
        Stop after this many generations without improvement. "auto" is 2 for the default search, and otherwise 10.
    max_time : float, optional
        The timeout of evolution, in seconds. The best candidate so far is kept, as on Ctrl-C.
    metric_only : bool
        Allow only formulas that are proved to be pseudometrics.
    initial_formulas : sequence of str or Dissimilarity, optional
        Formulas in the columns' units, which are added to the first generation.
    columns, exclude, categorical, cyclic, numeric_only, na_values, ordinal
        The selection and types of the columns, as in `DissimilarityClustering`.
    adjust_for : sequence, optional
        Nuisance columns, such as a batch, whose effects are removed as in `DissimilarityClustering`.
    column_weights : dict, optional
        The relative importance of columns, from 0.01 to 100, as in `{"spend": 2}`; the others have 1. A weight
        multiplies the standardized column. A listed column is never screened out.
    guided : bool
        True starts from formulas fitted to the consensus partition, varies their features and weights, and keeps them
        non-negative and zero between equal rows. False scales the columns to [0, 1] and evolves unrestricted trees.
    operators : sequence of str, optional
        The operators of random subtrees, by their names in the grammar. None allows all.
    crossover_probability, mutation_probability : float
        The probabilities of subtree crossover and of mutation. Other offspring get new features, columns, weights or
        a new clusterer if `guided` is true, and are otherwise copies.
    tournament_size : int
        The number of individuals in each tournament selection.
    n_elites : int
        The number of candidates that pass unchanged into the next generation.
    max_depth : int
        The maximum depth of a formula's tree. A deeper offspring is replaced by its parent.
    parsimony : float, optional
        The penalty for each node of a formula, multiplied by the number of sampled rows. With None, the default search
        applies a small penalty for each doubling of the size, and any other search applies none.
    n_neighbors, min_cluster_size : int
        As in `DissimilarityClustering`.
    sample_size : int
        The maximum number of rows that the search uses.
    checkpoint : path, optional
        A file that is written after each generation. If it exists, `fit` resumes from it.
    n_jobs : int, optional
        The number of threads; -1 uses every core. The result does not depend on it.
    verbose : bool
        Show a progress bar on standard error.
    random_state : int, RandomState or None

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
    n_clusters_ : int
    dissimilarity_ : Dissimilarity
        In the columns' units and names.
    clusterer_ : str
    fitness_ : float
        The score of `labels_`, without the complexity penalty. By default it is their agreement with the weighted
        ensemble, which is no estimate of their agreement with any true classes.
    alternatives_ : DataFrame
        One row for each promising number of clusters, best first: `sizes`, `score` (the agreement with the weighted
        ensemble over all numbers), `agreement` (among the base partitions with that number) and `chosen`. The first
        use fits the models of `alternative`, as does saving or pickling.
    candidates_ : DataFrame
        Up to five distinct clusterings for `select_candidate`, the fitted one first: `n_clusters`, `shares`,
        `leading_columns`, the columns that it `restates`, its `ari` with the model's labels, and `chosen`. For
        these and the alternatives, the model holds a copy of `X`, which is never saved or pickled.
    answers_ : DataFrame or None
        Of a model from `refine_clusters`: the row positions `first` and `second`, and `same` (True, False or None).
    has_structure_ : bool or None
        Whether the table passes the test for cluster structure. None if no test ran.
    count_capped_ : bool
        Whether a selected `n_clusters_` is the upper bound: the default one, or that of a range or of `min_share`.
    formulas_ : DataFrame
        The Pareto front of formulas over size and score; `chosen` marks `dissimilarity_`.
    history_ : DataFrame
        One row for each generation, from 0.
    stop_reason_ : {"finished", "max_time", "interrupted"}

    Notes
    -----
    The defaults depart from Andersen, Lensen and Xue, whose fitness often gives worse clusters than the Euclidean
    distance does. `paper` gives their protocol.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> model = EvolvedClustering(n_clusters=3, generations=3, random_state=0).fit(load_wine().data)
    >>> model.n_clusters_, model.dissimilarity_.n_features
    (3, 13)
    """

    dissimilarity_: Dissimilarity
    clusterer_: str
    fitness_: float
    formulas_: pd.DataFrame
    history_: pd.DataFrame
    stop_reason_: str
    alternatives_: pd.DataFrame | None = DeferredAttribute("_complete_alternatives")  # type: ignore[assignment]
    alternative_models_: dict[int, EvolvedClustering] | None = DeferredAttribute("_complete_alternatives")  # type: ignore[assignment]
    has_structure_: bool | None = None
    count_capped_: bool = False

    def __init__(
        self,
        n_clusters: int | tuple[int, int] | None = None,
        *,
        min_share: float = 0.0,
        clusterer: Any = "auto",
        fitness: Fitness = "evidence",
        population_size: int | Auto = "auto",
        generations: int | Auto = "auto",
        patience: int | Auto | None = "auto",
        max_time: float | None = None,
        metric_only: bool = False,
        initial_formulas: Sequence[str | Dissimilarity] | None = None,
        columns: Sequence[Any] | None = None,
        exclude: Sequence[Any] | Mapping[Any, str] | None = None,
        categorical: Sequence[Any] | None = None,
        cyclic: Mapping[Any, float] | None = None,
        numeric_only: bool = False,
        na_values: Sequence[Any] | Mapping[Any, Sequence[Any]] | None = None,
        ordinal: Mapping[Any, Sequence[Any]] | None = None,
        adjust_for: Sequence[Any] | None = None,
        column_weights: Mapping[Any, float] | None = None,
        guided: bool = True,
        operators: Sequence[str] | None = None,
        crossover_probability: float = 0.1,
        mutation_probability: float = 0.15,
        tournament_size: int = 3,
        n_elites: int = 8,
        max_depth: int = 8,
        parsimony: float | None = None,
        n_neighbors: int = 3,
        min_cluster_size: int = 5,
        sample_size: int = 2_000,
        checkpoint: str | os.PathLike[str] | None = None,
        n_jobs: int | None = -1,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.min_share = min_share
        self.clusterer = clusterer
        self.fitness = fitness
        self.population_size = population_size
        self.generations = generations
        self.patience = patience
        self.max_time = max_time
        self.metric_only = metric_only
        self.initial_formulas = initial_formulas
        self.columns = columns
        self.exclude = exclude
        self.categorical = categorical
        self.cyclic = cyclic
        self.numeric_only = numeric_only
        self.na_values = na_values
        self.ordinal = ordinal
        self.adjust_for = adjust_for
        self.column_weights = column_weights
        self.guided = guided
        self.operators = operators
        self.crossover_probability = crossover_probability
        self.mutation_probability = mutation_probability
        self.tournament_size = tournament_size
        self.n_elites = n_elites
        self.max_depth = max_depth
        self.parsimony = parsimony
        self.n_neighbors = n_neighbors
        self.min_cluster_size = min_cluster_size
        self.sample_size = sample_size
        self.checkpoint = checkpoint
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    @classmethod
    def paper(cls, clusterer: Any = "kmeans", n_clusters: int | None = None, **overrides: Any) -> Self:
        """Return an estimator with the published protocol: 256 trees, 100 generations, and the silhouette as fitness.

        `overrides` sets any other parameter.
        """
        return cls(n_clusters, clusterer=clusterer, **(PAPER_PARAMETERS | overrides))

    @accept_dask_input
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        previous: SingleTableClustering | None = None,
        known_labels: Any = None,
        must_link: Any = None,
        cannot_link: Any = None,
    ) -> Self:
        """Search for a formula, and label every row.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask data frame of shape (n_rows, n_features)
            May have missing values. A data frame's dates, constants, identifiers, names and free text are excluded.
        y : ignored
            So that a grid search cannot leak labels.
        sample_weight : array of shape (n_rows,), optional
            Rows are sampled in proportion to these weights.
        previous : fitted estimator, optional
            The selection favors its partition, and its clusters keep their numbers.
        known_labels : array of shape (n_rows,), optional
            A class for some rows; -1 or a missing value for the others.
        must_link, cannot_link : sequence of pairs of row indices, optional
            Pairs in the same cluster, or in different ones. Like `known_labels`, they are soft constraints.
        """
        validate_number("max_time", self.max_time, 0, allow_none=True)
        deadline = compute_deadline(self.max_time)
        settings = self._build_settings()
        if previous is not None:
            previous = copy(previous)  # it may be this estimator, whose fitted attributes are about to change
            _discard_deferred_attributes(previous)  # or each model of a series would keep all earlier tables alive

        # Schema and encoding
        encode_input = partial(
            build_search_input,
            X,
            max_clusters=settings.max_clusters,
            initial_formulas=to_list(self.initial_formulas),
            sample_weight=sample_weight,
            previous_model=previous,
            known_labels=known_labels,
            must_link=must_link,
            cannot_link=cannot_link,
        )
        column_parameters = self.get_column_parameters()
        search_input = encode_input(Schema.infer(X, **column_parameters))
        validate_row_count(search_input.values, settings.min_clusters)

        checkpoint = None
        if self.checkpoint:
            checkpoint = Checkpoint(
                Path(self.checkpoint),
                search_input,
                settings,
                build_legacy_input=lambda: encode_input(infer_legacy_schema(X, column_parameters)),
            )
            settings = self._adopt_checkpoint_seed(settings, checkpoint)

        # Sampling, cluster ensemble, selection and GP: see `run_default_search` and `run_published_search`
        options = RuntimeOptions(resolve_thread_count(self.n_jobs), deadline, bool(self.verbose), checkpoint)
        result = run_search(search_input, settings, options)

        # The predictor
        self._fit_labels(result, search_input, previous)
        self._fit_summaries(search_input.values, search_input.sample_weight)
        self._retain_search(result.retained_search, previous, options)
        self._warn_about_n_clusters(result)
        return self

    def alternative(self, n_clusters: int) -> EvolvedClustering:
        """Return the model for an `n_clusters` in the index of `alternatives_`. It is fitted on first use.

        Its formula and labels are those of a fit with that `n_clusters` and the same integer `random_state`.
        """
        check_is_fitted(self)
        if n_clusters == self.n_clusters_:
            return self
        if self._has_pending_alternatives() and (model := self._get_deferred_models().get_alternative(n_clusters)):
            return model
        models = self.alternative_models_ or {}
        if n_clusters not in models:
            cluster_counts = sorted([self.n_clusters_, *models])
            raise ValueError(f"n_clusters must be one of {cluster_counts}; got {n_clusters!r}. For another, fit again.")
        return models[n_clusters]

    def recluster(self, X: Any, rows: Any) -> np.ndarray:
        """Return labels for the rows of `X` at the indices `rows`, from a short new search on those rows alone."""
        # The fitted columns are fixed, because schema inference could exclude others from fewer rows.
        columns = [self.schema_.get_name(index) if self.schema_.names else index for index in self.schema_.used]
        model = clone(self).set_params(columns=columns, exclude=None)
        settings = model._build_settings()
        max_generations = GUIDED_RECLUSTER_GENERATIONS if self.guided else UNGUIDED_RECLUSTER_GENERATIONS
        settings = replace(settings, generations=min(settings.generations, max_generations))

        subset = _safe_indexing(X, rows)
        schema = Schema.infer(subset, **model.get_column_parameters())
        search_input = build_search_input(
            subset, schema, max_clusters=settings.max_clusters, initial_formulas=to_list(self.initial_formulas)
        )
        validate_row_count(search_input.values, settings.min_clusters)
        options = RuntimeOptions(resolve_thread_count(self.n_jobs), deadline=np.inf, computes_diagnostics=False)
        result = run_search(search_input, settings, options)
        if result.stop_reason == "interrupted":
            raise KeyboardInterrupt
        model._fit_labels(result, search_input)
        return model.labels_

    def under(self, dissimilarity: str | Dissimilarity) -> DissimilarityClustering:
        """Return an unfitted estimator with this model's clusterer and number of clusters, under `dissimilarity`."""
        check_is_fitted(self)
        is_builtin_clusterer = isinstance(self.clusterer, str)
        n_clusters = self.n_clusters
        if is_builtin_clusterer or isinstance(n_clusters, Sequence):
            n_clusters = self.n_clusters_
        return DissimilarityClustering(
            dissimilarity,
            clusterer=self.clusterer_ if is_builtin_clusterer else self.clusterer,
            n_clusters=n_clusters,
            min_share=self.min_share,
            n_starts=self._get_n_starts(),
            n_neighbors=self.n_neighbors,
            min_cluster_size=self.min_cluster_size,
            sample_size=self.sample_size,
            n_jobs=self.n_jobs,
            **self.get_column_parameters(),
        )

    def prune(self, X: Any, max_time: float = 60, *, retune: bool = True) -> Dissimilarity:
        """Return a shorter formula, with rounder constants, under which the clusterer gives the same partition of `X`.

        `max_time` is the timeout in seconds, of which pruning and rounding each get half. `retune` is passed to
        `Dissimilarity.prune`.
        """
        check_is_fitted(self)

        def compute_labels(dissimilarity: Dissimilarity) -> np.ndarray:
            model = self.under(dissimilarity)
            if is_dask_collection(X):
                return model.fit(X).labels_
            model._fit_labels(X)
            return model.labels_

        pruned = self.dissimilarity_.prune(compute_labels, max_time / 2, retune=retune)
        return pruned.round(compute_labels, max_time / 2)

    def _build_settings(self) -> Settings:
        """Validate the parameters, and resolve "auto", the clusterers, the operators and the seed."""
        min_clusters, max_clusters = self._resolve_cluster_bounds()
        is_default_search = self.guided and self.fitness == "evidence"
        budget: dict[str, Any] = dict(DEFAULT_SEARCH_BUDGET if is_default_search else OTHER_SEARCH_BUDGET)
        for name in budget:
            if getattr(self, name) != "auto":
                budget[name] = getattr(self, name)

        validate_integer("population_size", budget["population_size"], 2)
        validate_integer("generations", budget["generations"], 0)
        validate_integer("patience", budget["patience"], 1, allow_none=True)
        validate_integer("tournament_size", self.tournament_size, 1)
        validate_integer("n_elites", self.n_elites, 0)
        validate_integer("max_depth", self.max_depth, 1, MAX_TREE_DEPTH)
        validate_integer("n_neighbors", self.n_neighbors, 1)
        validate_integer("min_cluster_size", self.min_cluster_size, 2)
        min_sample_size = MIN_SAMPLE_SIZE if max_clusters is None else max(MIN_SAMPLE_SIZE, max_clusters)
        validate_integer("sample_size", self.sample_size, min_sample_size)
        validate_number("min_share", self.min_share, 0, 1 / max(min_clusters, 2))
        validate_number("parsimony", self.parsimony, 0, allow_none=True)
        validate_number("crossover_probability", self.crossover_probability, 0, 1)
        validate_number("mutation_probability", self.mutation_probability, 0, round(1 - self.crossover_probability, 9))
        if not callable(self.fitness):
            validate_choice("fitness", self.fitness, ["evidence", "silhouette"])
        operator_names = list(self.operators if self.operators else OPERATORS)
        for name in operator_names:
            validate_choice("Each of operators", name, OPERATORS)

        return Settings(
            clusterers=resolve_clusterers(self.clusterer, allow_auto=True),
            clusterer_parameters=ClustererParameters(
                n_clusters=min_clusters if min_clusters == max_clusters else 0,
                n_neighbors=self.n_neighbors,
                min_cluster_size=self.min_cluster_size,
                n_starts=self._get_n_starts(),
                min_fraction=self.min_share,
            ),
            keeps_rows=requires_stored_rows(self.clusterer),
            min_clusters=min_clusters,
            max_clusters=max_clusters,
            fitness=self.fitness,
            guided=bool(self.guided),
            metric_only=bool(self.metric_only),
            operators=tuple(OPERATORS[name] for name in operator_names),
            population_size=budget["population_size"],
            generations=budget["generations"],
            n_iter_no_change=budget["patience"],
            tournament_size=self.tournament_size,
            n_elites=min(self.n_elites, budget["population_size"] // 2),
            crossover_probability=self.crossover_probability,
            mutation_probability=self.mutation_probability,
            max_depth=self.max_depth,
            parsimony=self.parsimony,
            sample_size=self.sample_size,
            seed=resolve_seed(self.random_state),
            column_weights=copy(self.column_weights),
        )

    def _resolve_cluster_bounds(self) -> tuple[int, int | None]:
        if self.n_clusters is None:
            return 1, None
        if not isinstance(self.n_clusters, Sequence | np.ndarray):
            validate_integer("n_clusters", self.n_clusters, 1, allow_none=True)
            return int(self.n_clusters), int(self.n_clusters)
        match to_list(self.n_clusters):
            case [Integral() as minimum, Integral() as maximum] if 1 <= int(minimum) <= int(maximum):
                return int(minimum), int(maximum)
        raise ValueError(
            f"A range for n_clusters must be two integers (min, max) with 1 <= min <= max; got {self.n_clusters!r}."
        )

    def _get_n_starts(self) -> int:
        return ClustererParameters.n_starts if self.guided else 1

    def _adopt_checkpoint_seed(self, settings: Settings, checkpoint: Checkpoint) -> Settings:
        if isinstance(self.random_state, Integral) and checkpoint.seed != settings.seed:
            raise ValueError(f"The checkpoint was made with random_state={checkpoint.seed}; got {self.random_state}.")
        return replace(settings, seed=checkpoint.seed)

    def _fit_labels(
        self, result: SearchResult, search_input: SearchInput, previous: SingleTableClustering | None = None
    ) -> None:
        """Set the fitted attributes of the search, calibrate its classifier, and label every row."""
        best_candidate = result.best_candidate
        self.dissimilarity_ = best_candidate.dissimilarity
        self.clusterer_ = best_candidate.clusterer
        self.fitness_ = best_candidate.score
        self.stop_reason_ = result.stop_reason
        self.has_structure_ = result.has_structure
        self.count_capped_ = result.reached_bound is not None
        self.history_ = pd.DataFrame(list(result.history), columns=list(GenerationRecord._fields))
        self.formulas_ = pd.DataFrame(
            {
                "size": candidate.size,
                "fitness": candidate.score,
                "formula": str(candidate.dissimilarity),
                "clusterer": candidate.clusterer,
                "n_clusters": candidate.n_clusters,
                "chosen": candidate is best_candidate,
            }
            for candidate in result.pareto_front
        )
        previous_labels = search_input.previous_labels
        previous_fit = None if previous_labels is None else (previous, previous_labels)
        assert best_candidate.classifier is not None
        self._fit_classifier(search_input.schema, best_candidate.classifier, search_input.values, previous_fit)

    def _retain_search(
        self, search: RetainedSearch | None, previous: SingleTableClustering | None, options: RuntimeOptions
    ) -> None:
        """Replace the alternatives and candidates of an earlier fit with the state from which new ones are fitted."""
        _discard_deferred_attributes(self)
        if search is None:
            self.alternative_models_, self.alternatives_ = {}, tabulate_alternatives(self, {}, {})
            return
        self._deferred_models = self._create_deferred_models(search, previous)
        self._first_candidate = self._deferred_models.template
        search_input = search.sample.search_input
        if search_input.values.size > MAX_DEFERRED_CELLS:
            self._complete_alternatives(options.deadline)
            self._complete_candidates()
            discard_private_attributes(self)
            return
        # The caller may change the arrays. They are copied last, so that the fit's peak memory excludes the copy.
        values, weights = deepcopy((search_input.values, search_input.sample_weight))
        search.sample.search_input = replace(search_input, values=values, sample_weight=weights)

    def _create_deferred_models(
        self, search: RetainedSearch, previous: SingleTableClustering | None = None
    ) -> DeferredModels[Self]:
        template = copy(self)  # unaffected by a later `set_params`
        _discard_deferred_attributes(template)

        def fit_model(model: Self, result: SearchResult) -> None:
            search_input = search.sample.search_input
            model._fit_labels(result, search_input, previous)
            model._fit_summaries(search_input.values, search_input.sample_weight, template.baseline_)

        return DeferredModels(search, template, fit_model, resolve_thread_count(self.n_jobs))

    def _rebuild_deferred_models(self, values: Any) -> DeferredModels[Self]:
        settings = self._build_settings()
        if not settings.guided or settings.fitness != "evidence" or settings.max_clusters == 1:
            raise ValueError("Steering needs guided=True, fitness='evidence' and n_clusters other than 1.")
        search_input = SearchInput(values, self.schema_, parse_constraints(values.shape[0], None), (), None, None)
        n_threads = resolve_thread_count(self.n_jobs)
        return self._create_deferred_models(repeat_selection(search_input, settings, self.has_structure_, n_threads))

    def _has_pending_alternatives(self) -> bool:
        return self._deferred_models is not None and "alternatives_" not in vars(self)

    def _complete_alternatives(self, deadline: float = np.inf) -> None:
        """Set `alternatives_` and `alternative_models_` if they are pending."""
        if self._has_pending_alternatives():
            deferred = self._get_deferred_models()
            self.alternative_models_ = deferred.fit_alternatives(deadline)
            self.alternatives_ = tabulate_alternatives(
                deferred.template, self.alternative_models_, deferred.search.scores
            )

    def __getstate__(self) -> dict[str, Any]:
        self._complete_alternatives()
        self._complete_candidates()
        return {name: value for name, value in super().__getstate__().items() if name not in PRIVATE_ATTRIBUTES}

    def __copy__(self) -> Self:
        """Return a shallow copy. The default would call `__getstate__`, and so fit the alternatives."""
        model = object.__new__(type(self))
        model.__dict__.update(vars(self))
        return model

    def _warn_about_n_clusters(self, result: SearchResult) -> None:
        stacklevel = 4  # this method, `fit`, its Dask wrapper, and the caller
        if result.has_structure is False:
            message = "No cluster structure was found: no partition explains the table better than one cluster. "
            if self.n_clusters_ == 1:
                message += "See candidates_ and alternatives_ for partitions into more clusters."
            else:
                message += f"The {self.n_clusters_} clusters that n_clusters requires may be arbitrary."
            warnings.warn(message, NoStructureWarning, stacklevel=stacklevel)
        if result.reached_bound is not None:
            message = f"n_clusters_={self.n_clusters_} equals {_BOUND_DESCRIPTIONS[result.reached_bound]}"
            warnings.warn(message, CountCappedWarning, stacklevel=stacklevel)

    def _describe_disclosure(self) -> str:
        description = super()._describe_disclosure()
        if description or self.guided:
            return description
        return "With guided=False, the model's weights and centres give the columns' exact ranges and means."

    def _prepare_for_saving(self) -> Self:
        """Drop the table's rows, and the alternatives that would disclose some unless this model does so itself."""
        self._complete_alternatives()
        self._complete_candidates()
        model = copy(self)
        discard_private_attributes(model)
        if not self.alternative_models_ or self.alternatives_ is None or self._describe_disclosure():
            return model
        anonymous_models = {
            n_clusters: alternative
            for n_clusters, alternative in self.alternative_models_.items()
            if not alternative.classifier_.n_disclosed_rows
        }
        model.alternative_models_ = anonymous_models
        model.alternatives_ = self.alternatives_.drop(list(self.alternative_models_.keys() - anonymous_models.keys()))
        return model


def _discard_deferred_attributes(model: SingleTableClustering) -> None:
    discard_private_attributes(model)
    for name in ("alternatives_", "alternative_models_", "candidates_", "answers_"):
        model.__dict__.pop(name, None)
