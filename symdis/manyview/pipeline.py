"""The stages of a many-view fit, in order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from symdis.data.scaling import Scaling
from symdis.manyview.base_views import BaseViews, build_base_views
from symdis.manyview.front import Front, build_front
from symdis.manyview.fusion import ViewFusion
from symdis.manyview.inputs import InputSpec
from symdis.manyview.search import DefaultSearch, PublishedSearch, Search, SearchSettings
from symdis.manyview.specs import ViewsParameter, ViewSpec, resolve_view_specs
from symdis.manyview.surrogate import JoinedSurrogate, fit_surrogate
from symdis.manyview.tables import Table, compute_row_order, sample_row_indices
from symdis.utils.progress import ProgressUpdate, StopReason, compute_deadline, run_with_progress
from symdis.utils.validation import validate_integer

_MIN_MEAN_CLUSTER_SIZE = 4  # bounds a selected n_clusters
_RECLUSTER_POPULATION_SIZE = 12


@dataclass(frozen=True)
class PipelineSettings:
    """The validated parameters of `ManyViewClustering`."""

    n_clusters: int | None
    max_clusters: int
    views: ViewsParameter
    key: str | bool | None
    column_parameters: dict[str, Any]
    scaling: Scaling | None
    fusion: bool
    guided: bool  # False selects the published search
    search: SearchSettings
    sample_size: int
    seed: int
    max_time: float | None
    n_threads: int
    verbose: bool
    use_local_search: bool = True  # of the default search; ablation studies disable it


class PipelineResult(NamedTuple):
    inputs: InputSpec
    tables: list[Table]
    surrogate: JoinedSurrogate
    front: Front
    view_weights: np.ndarray  # (n_views,)
    history: np.ndarray  # (n_generations + 1, n_views)
    stop_reason: StopReason


def run_pipeline(
    X: Any, settings: PipelineSettings, calibrate_surrogate: Callable[[JoinedSurrogate], np.ndarray]
) -> PipelineResult:
    """Cluster `X`: tables -> schemas -> views -> n_clusters -> MOEA/D -> consensus selection -> predictor.

    `calibrate_surrogate` makes a surrogate the estimator's predictor, and returns its labels for all rows of `X`.
    """
    deadline = compute_deadline(settings.max_time)

    # Infer each table's schema, and encode it.
    inputs = InputSpec.infer(X, settings.views, settings.key, settings.column_parameters)
    tables = inputs.encode_tables(X)
    specs = resolve_view_specs(settings.views, inputs.names, tables, inputs.precomputed)
    validate_integer("population_size", settings.search.population_size, len(specs), allow_none=True)
    if settings.n_clusters is not None and settings.n_clusters > tables[0].n_rows:
        raise ValueError(f"n_clusters={settings.n_clusters} is more than the table's {tables[0].n_rows} rows.")

    # Sample and preprocess the rows, and compute a matrix for each metric.
    row_indices = sample_row_indices(tables, settings.sample_size, settings.seed)
    base_views = build_base_views(tables, specs, row_indices, settings.scaling, top_coding=settings.guided)

    # Select n_clusters by the cluster ensemble, derive the views, and run MOEA/D.
    fusion: ViewFusion
    search: Search

    def iterate_search() -> Iterator[ProgressUpdate]:
        # The setup is part of the first step, so that Ctrl-C is deferred until there is a population to keep.
        nonlocal fusion, search
        n_clusters = _select_n_clusters(base_views, settings, deadline)
        fusion = ViewFusion(base_views, n_clusters, settings.seed, blend=settings.fusion)
        search = _create_search(fusion.compute_matrices(n_clusters), base_views, n_clusters, settings)
        yield from search.iterate_steps()

    stop_reason = run_with_progress(
        iterate_search(), generations=settings.search.generations, deadline=deadline, verbose=settings.verbose
    )

    # Select the consensus partition from the Pareto front.
    front, view_weights = build_front(search, fusion, base_views, tables, settings.n_threads)
    sample_labels = front.partitions[front.chosen].astype(np.int64)

    # Fit a formula and prototypes to that partition, and label all rows with them.
    fit_sample_surrogate = partial(
        fit_surrogate, inputs.names, tables, specs, settings.scaling, row_indices, sample_labels, view_weights
    )
    surrogate = fit_sample_surrogate(exact=False)
    labels = calibrate_surrogate(surrogate)
    if not settings.guided and not np.array_equal(labels[row_indices], sample_labels):
        # The published protocol returns the search's partition unchanged, so the predictor must hold the sample.
        surrogate = fit_sample_surrogate(exact=True)
        labels = calibrate_surrogate(surrogate)

    front = front.replace_chosen_labels(labels).anonymize_indices(row_indices)
    return PipelineResult(inputs, tables, surrogate, front, view_weights, np.array(search.history), stop_reason)


def recluster_rows(
    tables: Sequence[Table], specs: Sequence[ViewSpec], row_indices: np.ndarray, settings: PipelineSettings
) -> np.ndarray:
    """Return labels for the rows `row_indices` alone, from a shortened search and without a predictor."""
    tables = [table.select_rows(row_indices) for table in tables]
    if specs[0].view_type == "precomputed":
        tables = [table._replace(values=table.values[:, row_indices]) for table in tables]
    if settings.guided:
        population_size = max(_RECLUSTER_POPULATION_SIZE, len(specs))
        settings = replace(settings, search=replace(settings.search, generations=0, population_size=population_size))
    deadline = compute_deadline(None)

    sample_indices = sample_row_indices(tables, settings.sample_size, settings.seed)
    base_views = build_base_views(tables, specs, sample_indices, settings.scaling, top_coding=settings.guided)
    n_clusters = _select_n_clusters(base_views, settings, deadline)
    fusion = ViewFusion(base_views, n_clusters, settings.seed, blend=settings.fusion)
    search = _create_search(fusion.compute_matrices(n_clusters), base_views, n_clusters, settings)
    run_with_progress(search.iterate_steps(), generations=settings.search.generations, deadline=deadline, verbose=False)
    front, _ = build_front(search, fusion, base_views, tables, n_threads=1)
    return front.labels_of(front.chosen).astype(np.int64)


def compute_view_matrices(
    tables: Sequence[Table],
    specs: Sequence[ViewSpec],
    row_indices: np.ndarray,
    n_clusters: int,
    settings: PipelineSettings,
) -> np.ndarray:
    """Return the matrices that a search on the rows `row_indices` would use, of shape (n_views, n_rows, n_rows)."""
    order = compute_row_order(tables, row_indices)  # as in a fit, so that the same rows give the same matrices
    base_views = build_base_views(tables, specs, row_indices[order], settings.scaling, top_coding=settings.guided)
    n_clusters = min(max(n_clusters, 2), len(row_indices))
    matrices = ViewFusion(base_views, n_clusters, settings.seed, blend=settings.fusion).compute_matrices(n_clusters)
    inverse_order = np.argsort(order)
    return matrices[:, inverse_order[:, None], inverse_order]


def _select_n_clusters(base_views: BaseViews, settings: PipelineSettings, deadline: float) -> int:
    """Return the requested number of clusters, or else select one."""
    n_distinct_rows = base_views.count_distinct_rows()
    if settings.n_clusters is not None:
        if settings.n_clusters > n_distinct_rows:
            raise ValueError(
                f"n_clusters={settings.n_clusters} is more than the {n_distinct_rows} rows that the views distinguish."
            )
        return settings.n_clusters
    n_sampled_rows = len(base_views.matrices[0].matrix)
    max_clusters = min(settings.max_clusters, n_distinct_rows, max(2, n_sampled_rows // _MIN_MEAN_CLUSTER_SIZE))
    return ViewFusion(base_views, max_clusters, settings.seed, blend=settings.fusion).select_n_clusters(deadline)


def _create_search(matrices: np.ndarray, base_views: BaseViews, n_clusters: int, settings: PipelineSettings) -> Search:
    if not settings.guided:
        return PublishedSearch(matrices, base_views.matrices, n_clusters, settings.search, settings.seed)
    return DefaultSearch(
        matrices, n_clusters, settings.search, settings.seed, use_local_search=settings.use_local_search
    )
