"""The search paths, from the encoded table to a formula and its classifier.

| `guided` | `fitness`  | Path                        |
|:---------|:-----------|:----------------------------|
| True     | "evidence" | `run_default_search`        |
| False    | any other  | `run_published_search`      |
| True     | any other  | `run_guided_direct_search`  |
| False    | "evidence" | `run_tree_consensus_search` |
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from symdis.data.sampling import count_distinct_rows
from symdis.ensemble.agreement import compute_ari
from symdis.ensemble.candidates import PartitionPool, build_pool
from symdis.ensemble.selection import ModelSelection, SelectionResult
from symdis.evolution.checkpoint import Checkpoint, GenerationRecord
from symdis.evolution.criteria import build_consensus_criterion, build_direct_criterion
from symdis.evolution.features import FeatureLibrary
from symdis.evolution.guided import ConsensusVariation, InformedVariation
from symdis.evolution.inputs import SearchInput, Settings
from symdis.evolution.loop import Evolution
from symdis.evolution.population import Criterion, Scorer, select_pareto_front
from symdis.evolution.preselection import Preselector
from symdis.evolution.published import StandardVariation
from symdis.evolution.refitting import RefittedCandidate, Refitter, fit_single_cluster
from symdis.evolution.sample import GuidedSample, PublishedSample, Sample
from symdis.utils.progress import StopReason, run_with_progress
from symdis.utils.threads import limit_native_threads

MAX_ALTERNATIVES = 4  # including the selected n_clusters; saving a model runs a search for each of the others
MAX_REFIT_LOSS = 0.05  # in fitness; after a larger loss, the candidates that preselection skipped are scored

type UpperBound = Literal["default", "range", "min_share"]  # what determines the largest n_clusters that a search tries


@dataclass(frozen=True)
class RuntimeOptions:
    """The options that do not affect the best candidate of a search that finishes."""

    n_threads: int
    deadline: float  # in `time.monotonic()` seconds
    verbose: bool = False
    checkpoint: Checkpoint | None = None
    computes_diagnostics: bool = True  # the alternatives, and a structure test that cannot change the labels


@dataclass
class RetainedSearch:
    """The sample and the cluster ensemble of a default search, from which formulas for other partitions are evolved."""

    sample: Sample
    selection: SelectionResult
    settings: Settings
    has_structure: bool | None
    scores: Mapping[int, tuple[float, float]]  # (score, agreement) of each promising n_clusters

    @property
    def row_indices(self) -> np.ndarray:
        """The table's rows that the partitions of the ensemble label."""
        return self.sample.row_indices[self.sample.scoring_subset.rows]

    @cached_property
    def pool(self) -> PartitionPool:
        sample = self.sample
        min_clusters = max(sample.cluster_range.start, sample.constraints.known_labels.max() + 1)
        cluster_range = range(min_clusters, sample.cluster_range.stop)
        is_single = self.settings.min_clusters == 1 and not self.has_structure
        return build_pool(self.selection, cluster_range, sample.clusterer_parameters.min_fraction, is_single)

    def reproduce_consensus(self, n_clusters: int, options: RuntimeOptions) -> SearchResult:
        """Return the result of a search with `n_clusters` given."""
        settings = self.settings.fix_n_clusters(n_clusters)
        with limit_native_threads("blas"):
            result = reproduce_consensus(self.sample, self.selection, settings, n_clusters, options)
        return result._replace(has_structure=self.has_structure)

    def reproduce_partition(self, labels: np.ndarray, options: RuntimeOptions) -> SearchResult:
        """Evolve the shortest formula for `labels` of the scoring subset."""
        n_clusters = int(labels.max()) + 1
        settings = self.settings.fix_n_clusters(n_clusters)
        with limit_native_threads("blas"):
            if n_clusters == 1:
                result = SearchResult([fit_single_cluster(self.sample, settings)])
            else:
                result = reproduce_labels(
                    self.sample, settings, labels, partial(compute_ari, labels), n_clusters, options
                )
        return result._replace(has_structure=self.has_structure)


class SearchResult(NamedTuple):
    candidates: Sequence[RefittedCandidate]  # fittest first; empty if no partition is valid
    stop_reason: StopReason = "finished"
    history: Sequence[GenerationRecord] = ()
    last_error: Exception | None = None  # of a clusterer
    has_structure: bool | None = None  # None if no test ran
    reached_bound: UpperBound | None = None
    retained_search: RetainedSearch | None = None

    @property
    def best_candidate(self) -> RefittedCandidate:
        return self.candidates[0]

    @property
    def pareto_front(self) -> list[RefittedCandidate]:
        """The front over size and score."""
        return select_pareto_front(self.candidates)


def run_search(search_input: SearchInput, settings: Settings, options: RuntimeOptions) -> SearchResult:
    """Draw the sample, and run the search path that `settings.guided` and `settings.fitness` select.

    Raise ValueError if no candidate gives a valid partition.
    """
    scores_by_consensus = settings.fitness == "evidence"
    # The matrices are small, and floating-point sums must not depend on the thread count.
    with limit_native_threads("blas"):
        sample: Sample
        if settings.guided:
            sample = GuidedSample(search_input, settings, drop_outliers=scores_by_consensus)
            run_path = run_default_search if scores_by_consensus else run_guided_direct_search
        else:
            sample = PublishedSample(search_input, settings)
            run_path = run_tree_consensus_search if scores_by_consensus else run_published_search
        if settings.max_clusters == 1:
            return SearchResult([fit_single_cluster(sample, settings)])
        result = run_path(sample, settings, options)
    if not result.candidates:
        cause = "each gave too few clusters, a cluster below min_share, or a fitness that is not finite."
        if result.last_error is not None:
            cause = str(result.last_error)
        raise ValueError(f"No formula gave a usable partition: {cause}") from result.last_error
    return result._replace(reached_bound=_find_reached_bound(result.best_candidate.n_clusters, sample, settings))


def run_default_search(sample: Sample, settings: Settings, options: RuntimeOptions) -> SearchResult:
    """Select a partition by a cluster ensemble, and evolve the shortest formula that reproduces it."""
    selection = select_partition(sample, options.n_threads)
    evolve = partial(reproduce_consensus, sample, selection, settings, selection.n_clusters, options)
    result = apply_structure_test(evolve, selection, sample, settings, options)
    if not options.computes_diagnostics or not result.candidates:
        return result

    scores = {
        n_clusters: (score, agreement) for n_clusters, score, agreement in selection.list_alternatives(MAX_ALTERNATIVES)
    }
    n_fitted_clusters = result.best_candidate.n_clusters
    if n_fitted_clusters > 1:  # a clusterer that determines the number may have found another
        scores[n_fitted_clusters] = scores.pop(selection.n_clusters)
    n_known_classes = sample.search_input.constraints.known_labels.max() + 1  # `fit` rejects a lower n_clusters
    scores = {
        n_clusters: item
        for n_clusters, item in scores.items()
        if n_clusters == n_fitted_clusters or (result.stop_reason == "finished" and n_clusters >= n_known_classes)
    }
    return result._replace(retained_search=RetainedSearch(sample, selection, settings, result.has_structure, scores))


def repeat_selection(
    search_input: SearchInput, settings: Settings, has_structure: bool | None, n_threads: int
) -> RetainedSearch:
    """Return the sample and the cluster ensemble of a default search, without evolving a formula."""
    with limit_native_threads("blas"):
        sample = GuidedSample(search_input, settings, drop_outliers=True)
        return RetainedSearch(sample, select_partition(sample, n_threads), settings, has_structure, scores={})


def run_published_search(sample: Sample, settings: Settings, options: RuntimeOptions) -> SearchResult:
    """Evolve unrestricted trees that maximize the silhouette or the user's fitness."""
    variation = StandardVariation(sample, settings)
    return evolve_formulas(variation, build_direct_criterion(sample, settings.fitness), options)


def run_guided_direct_search(sample: Sample, settings: Settings, options: RuntimeOptions) -> SearchResult:
    """Maximize the silhouette or the user's fitness, starting from formulas fitted to the consensus partition."""
    selection = select_partition(sample, options.n_threads)
    consensus = selection.get_consensus(selection.n_clusters)
    library = FeatureLibrary(sample, consensus.consensus_labels)
    variation = InformedVariation(sample, settings, library, selection.n_clusters)
    return evolve_formulas(variation, build_direct_criterion(sample, settings.fitness), options)


def run_tree_consensus_search(sample: Sample, settings: Settings, options: RuntimeOptions) -> SearchResult:
    """Evolve unrestricted trees that maximize the agreement with a cluster ensemble."""
    selection = select_partition(sample, options.n_threads)
    criterion = build_consensus_criterion(
        sample, selection.get_consensus(selection.n_clusters).compute_weighted_agreement
    )
    evolve = partial(evolve_formulas, StandardVariation(sample, settings), criterion, options)
    return apply_structure_test(evolve, selection, sample, settings, options)


def select_partition(sample: Sample, n_threads: int) -> SelectionResult:
    """Generate a cluster ensemble on the sample's scoring subset, and select n_clusters and the consensus partition."""
    previous_labels = sample.search_input.previous_labels
    model_selection = ModelSelection(
        sample.scoring_subset,
        sample.clusterer_parameters,
        constraints=sample.constraints,
        previous_labels=None if previous_labels is None else previous_labels[sample.row_indices],
        n_threads=n_threads,
    )
    return model_selection.run(sample.cluster_range[0], sample.cluster_range[-1])


def reproduce_consensus(
    sample: Sample, selection: SelectionResult, settings: Settings, n_clusters: int, options: RuntimeOptions
) -> SearchResult:
    """Evolve the shortest formula for the consensus of `n_clusters`, as if the user had given that number."""
    if _depends_on_n_clusters(sample, n_clusters):
        sample = GuidedSample(sample.search_input, settings.fix_n_clusters(n_clusters), drop_outliers=True)
        selection = select_partition(sample, options.n_threads)
    consensus = selection.get_consensus(n_clusters)
    labels, compute_agreement = consensus.consensus_labels, consensus.compute_weighted_agreement
    return reproduce_labels(sample, settings, labels, compute_agreement, n_clusters, options)


def reproduce_labels(
    sample: Sample,
    settings: Settings,
    labels: np.ndarray,
    compute_agreement: Callable[[np.ndarray], float],
    n_clusters: int,
    options: RuntimeOptions,
) -> SearchResult:
    """Evolve the shortest formula for `labels` of the scoring subset, which maximize `compute_agreement`."""
    variation = ConsensusVariation(sample, settings, FeatureLibrary(sample, labels), n_clusters)
    criterion = build_consensus_criterion(sample, compute_agreement)
    target_labels = np.full(len(sample.row_indices), -1)
    target_labels[sample.scoring_subset.rows] = labels
    return evolve_formulas(variation, criterion, options, target_labels)


def evolve_formulas(
    variation: StandardVariation, criterion: Criterion, options: RuntimeOptions, target_labels: np.ndarray | None = None
) -> SearchResult:
    """Run GP until it finishes, times out or is interrupted, and refit its best individuals.

    `target_labels` is the partition that maximizes `criterion`, if that is known; see `Preselector`.
    """
    sample, settings = variation.sample, variation.settings
    parameters = replace(sample.clusterer_parameters, n_clusters=settings.clusterer_parameters.n_clusters)
    scorer = Scorer(
        variation.get_matrix, criterion, variation.compute_penalty, settings.clusterers, parameters, options.n_threads
    )
    preselector = None if target_labels is None else Preselector(scorer, settings.clusterers, target_labels)
    evolution = Evolution(scorer, variation, settings, preselector)
    stop_reason = run_with_progress(
        evolution.run_generations(options.checkpoint),
        generations=settings.generations,
        deadline=options.deadline,
        verbose=options.verbose,
    )
    refitter, shortlist = Refitter(sample, settings, scorer), evolution.select_shortlist()
    candidates = refitter.refit_shortlist(shortlist)
    if preselector and (not candidates or candidates[0].fitness < shortlist[0].fitness - MAX_REFIT_LOSS):
        # Candidates were skipped in favor of one whose classifier does not reproduce its partition.
        evolution.add_first_generation()
        candidates = refitter.refit_shortlist(evolution.select_shortlist())
    return SearchResult(candidates, stop_reason, evolution.history, scorer.last_error)


def apply_structure_test(
    evolve: Callable[[], SearchResult],
    selection: SelectionResult,
    sample: Sample,
    settings: Settings,
    options: RuntimeOptions,
) -> SearchResult:
    """Return the result of `evolve` or, if `settings` allows it, one cluster without structure or a valid partition."""
    if settings.min_clusters > 1:
        has_structure = _has_cluster_structure(selection, sample, options) if options.computes_diagnostics else None
        return evolve()._replace(has_structure=has_structure)
    if not _has_cluster_structure(selection, sample, options):
        return SearchResult([fit_single_cluster(sample, settings)], has_structure=False)
    result = evolve()
    if not result.candidates and result.last_error is None:
        return result._replace(candidates=[fit_single_cluster(sample, settings)], has_structure=False)
    return result._replace(has_structure=True)


def _has_cluster_structure(selection: SelectionResult, sample: Sample, options: RuntimeOptions) -> bool:
    """Test the table without column weights, which express a preference and are no evidence for or against clusters."""
    subset = sample.scoring_subset
    if (subset.weights != 1).any():
        sample = copy(sample)
        sample.scoring_subset = subset._replace(weights=np.ones_like(subset.weights))
        selection = select_partition(sample, options.n_threads)
    return bool(selection.has_cluster_structure())


def _depends_on_n_clusters(sample: Sample, n_clusters: int) -> bool:
    """Return whether `sample` was drawn for a range, and may differ from the one for a given `n_clusters`.

    With a given number, repeated draws of a weighted row are scored, and top-coding keeps that many distinct rows.
    """
    if sample.clusterer_parameters.n_clusters:
        return False
    has_repeated_draws = sample.effective_row_count < len(sample.row_indices)
    return has_repeated_draws or count_distinct_rows(sample.observed_values, n_clusters) < n_clusters


def _find_reached_bound(n_clusters: int, sample: Sample, settings: Settings) -> UpperBound | None:
    if settings.min_clusters == settings.max_clusters or n_clusters != sample.cluster_range[-1]:
        return None
    if (n_clusters + 1) * sample.clusterer_parameters.min_fraction > 1:
        return "min_share"
    return "default" if settings.max_clusters is None else "range"
