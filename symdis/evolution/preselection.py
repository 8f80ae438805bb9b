"""Surrogate-assisted scoring: cluster only the candidates that could improve on those already scored.

The default search knows its target partition. So a classifier that is trained on the target, under a candidate's
formula, gives an optimistic estimate of the candidate's score for a small fraction of the cost of clustering.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from symdis.algebra.canonicalization import canonicalize_formula
from symdis.cluster.kmeans import assign_min_cost, compute_costs, move_centres
from symdis.cluster.mixtures import estimate_spreads
from symdis.cluster.registry import Clusterer
from symdis.ensemble.agreement import compute_ari
from symdis.evolution.population import CACHE_SIZE, Candidate, Individual, Scorer
from symdis.evolution.sample import FeatureSpec
from symdis.formula.nodes import Formula
from symdis.neighbors.metrics import FormulaMetric
from symdis.neighbors.space import Space, find_nearest

MAX_CACHED_SPACES = 32
MAX_QUERY_ROWS = 200  # the rows whose neighbors are searched
FRONT_SIZE_RATIO = 3  # a candidate competes only with the individuals of up to this multiple of its size
OPTIMISM_DISCOUNT = 0.5  # the fraction of a clusterer's smallest overestimate that is subtracted from its estimates


class Preselector:
    """Scores candidates with `scorer`, in descending order of their estimated fitness.

    `target_labels` is the target partition of the sample, with -1 for the rows outside the scoring subset.
    """

    def __init__(self, scorer: Scorer, clusterers: dict[str, Clusterer], target_labels: np.ndarray) -> None:
        self._scorer = scorer
        self._clusterers = clusterers
        self._target_labels = target_labels
        self._target_score = scorer.criterion(target_labels.clip(0))
        # The clusterers of one formula share a space. That of an all-pairs clusterer holds a distance matrix.
        self._get_space = lru_cache(MAX_CACHED_SPACES)(self._build_space)
        self._get_all_pairs_space = lru_cache(1)(self._build_space)
        self._get_estimate = lru_cache(CACHE_SIZE)(self._estimate_score)
        self._get_individual = lru_cache(CACHE_SIZE)(self._score_candidate)
        self._get_neighbor_score = lru_cache(MAX_CACHED_SPACES)(self._score_neighbor_vote)

    def score_candidates(
        self, candidates: Sequence[Candidate], incumbents: Iterable[Individual]
    ) -> Iterator[dict[int, Individual]]:
        """Yield individuals by their indices in `candidates`, and skip those that are unlikely to beat `incumbents`.

        The outcome depends only on the arguments, and not on the caches, so that a resumed search repeats it.
        """
        individuals = {individual.candidate: individual for individual in incumbents}
        kept = {index: individuals[candidate] for index, candidate in enumerate(candidates) if candidate in individuals}
        yield kept

        indices = [index for index, candidate in enumerate(candidates) if candidate not in individuals]
        pending = [_canonicalize_candidate(candidates[index]) for index in indices]
        sizes = np.array([self._scorer.compute_size(candidate) for candidate in pending])
        penalties = np.array(list(map(self._scorer.compute_penalty, pending, sizes.tolist(), strict=True)))
        clusterer_names = np.array([candidate.clusterer for candidate in pending], dtype=object)
        # Until a candidate reaches the top of the order, its estimate is the score of the target itself.
        estimates = np.full(len(pending), self._target_score)
        is_estimated, is_scored = np.zeros((2, len(pending)), dtype=bool)
        min_overestimates = np.full(len(pending), np.inf)
        fitness_to_beat = np.full(len(pending), -np.inf)

        def record_individual(individual: Individual) -> None:
            is_competitor = individual.size <= FRONT_SIZE_RATIO * sizes
            np.maximum(fitness_to_beat, individual.fitness, out=fitness_to_beat, where=is_competitor)
            overestimate = self._get_estimate(_canonicalize_candidate(individual.candidate)) - max(individual.score, 0)
            has_same_clusterer = clusterer_names == individual.candidate.clusterer
            np.minimum(min_overestimates, max(overestimate, 0), out=min_overestimates, where=has_same_clusterer)

        for individual in individuals.values() if kept else ():  # without elites, some offspring must survive
            record_individual(individual)
        while True:
            discounts = np.where(np.isfinite(min_overestimates), OPTIMISM_DISCOUNT * min_overestimates, 0)
            expected_fitness = estimates - discounts - penalties
            is_promising = ~is_scored & (expected_fitness > fitness_to_beat)
            if not is_promising.any():
                return
            best = int(np.where(is_promising, expected_fitness, -np.inf).argmax())
            if not is_estimated[best]:
                estimates[best], is_estimated[best] = self._get_estimate(pending[best]), True
                continue
            individual = self._get_individual(pending[best])._replace(candidate=candidates[indices[best]])
            is_scored[best] = True
            record_individual(individual)
            yield {indices[best]: individual}

    def _build_space(self, formula: Formula, feature_spec: FeatureSpec) -> Space:
        matrix = self._scorer.get_matrix(feature_spec)
        return Space(FormulaMetric(formula, matrix.rules), matrix.column_major_points)

    def _score_candidate(self, candidate: Candidate) -> Individual:
        reads_all_pairs = self._clusterers[candidate.clusterer].reads_all_pairs
        get_space = self._get_all_pairs_space if reads_all_pairs else self._get_space
        return self._scorer.score_in_space(candidate, get_space(candidate.formula, candidate.feature_spec))

    def _estimate_score(self, candidate: Candidate) -> float:
        """Return the score of the supervised counterpart of the candidate's clusterer; 0 if the formula fails."""
        formula, clusterer, _, feature_spec = candidate
        try:
            if self._clusterers[clusterer].reads_all_pairs:
                return self._get_neighbor_score(formula, feature_spec)
            return self._scorer.criterion(self._classify_by_centres(self._get_space(formula, feature_spec), clusterer))
        except ValueError, ArithmeticError:
            return 0.0

    def _classify_by_centres(self, space: Space, clusterer: str) -> np.ndarray:
        """Return the labels after one iteration of `clusterer` from the target partition."""
        if "target" not in space.cache:
            points = np.zeros((len(space.table), self._target_labels.max() + 1), space.table.dtype)
            move_centres(points, space, self._target_labels)
            space.cache["target"] = points, assign_min_cost(space.compute_distances_to(points))
        points, nearest_labels = space.cache["target"]
        if clusterer == "kmeans":
            return nearest_labels
        labels = np.where(self._target_labels < 0, nearest_labels, self._target_labels)
        centres, distances = estimate_spreads(space, points, labels, clusterer == "mixture")
        return assign_min_cost(compute_costs(distances, centres))

    def _score_neighbor_vote(self, formula: Formula, feature_spec: FeatureSpec) -> float:
        """Return the target's score times the ARI of a leave-one-out vote of three neighbors."""
        is_labeled = self._target_labels >= 0
        labels = self._target_labels[is_labeled]
        if len(labels) <= 3:
            return self._target_score
        full_space = self._get_space(formula, feature_spec)
        space = Space(full_space.metric, np.ascontiguousarray(full_space.table[:, is_labeled]))
        first, second, third = labels[find_leading_neighbors(space, 3).T]
        return self._target_score * compute_ari(np.where(second == third, second, first), labels[: len(first)])


def find_leading_neighbors(space: Space, n_neighbors: int) -> np.ndarray:
    """Return the indices of up to `n_neighbors` neighbors of each of the first `MAX_QUERY_ROWS` rows, nearest first.

    The rows of a sample are shuffled, so these are a random subset.
    """
    distances = space.compute_distances_to(space.table[:, :MAX_QUERY_ROWS])
    indices = np.empty((len(distances), min(n_neighbors, space.n_rows - 1)), np.int32)
    find_nearest(distances, 0, indices, np.empty(indices.shape, distances.dtype))
    return indices


def _canonicalize_candidate(candidate: Candidate) -> Candidate:
    return candidate._replace(formula=canonicalize_formula(candidate.formula))
