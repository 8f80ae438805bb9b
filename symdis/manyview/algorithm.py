"""kMOEA/D: pymoo's MOEA/D with decoding under each subproblem's weights, and one compiled call per generation."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb
from typing import Any, NamedTuple

import numpy as np
from pymoo.algorithms.moo.moead import MOEAD
from pymoo.core.population import Population
from pymoo.core.sampling import Sampling
from pymoo.decomposition.tchebicheff import Tchebicheff
from pymoo.util.nds.non_dominated_sorting import find_non_dominated
from scipy.spatial.distance import cdist

from symdis.manyview.local_search import select_initial_medoids
from symdis.manyview.problem import (
    ManyViewProblem,
    ProblemData,
    Solutions,
    count_moved_rows,
    decode_centroids,
    fill_objectives,
    update_pair_sums,
)
from symdis.utils.compilation import jit

DIFFERENTIAL_EVOLUTION, RELOCATION, RECENTERING = range(3)  # the variation operators

_PARENT_COUNT = 3  # of DE/rand/1
_MIN_VIEW_WEIGHT = 1e-5  # a view with weight 0 could not break ties
_TIE_DECIMALS = 9


class UniformSampling(Sampling):
    """Draw centroids uniformly from the rows' bounding box."""

    def _do(
        self, problem: ManyViewProblem, n_samples: int, *, random_state: np.random.Generator, **_: Any
    ) -> np.ndarray:
        return random_state.uniform(problem.xl, problem.xu, (n_samples, problem.n_var))


class KMeansPlusPlusSampling(Sampling):
    """Put centroids on rows that k-means++ selects under each subproblem's weights."""

    def _do(
        self, problem: ManyViewProblem, n_samples: int, *, random_state: np.random.Generator, algorithm: MOEAD, **_: Any
    ) -> np.ndarray:
        medoid_indices = [
            select_initial_medoids(problem.arrays.matrices, weights, problem.n_clusters, random_state)
            for weights in algorithm.ref_dirs
        ]
        return problem.arrays.coordinates.T[np.array(medoid_indices)].reshape(n_samples, -1)


class RandomDraws(NamedTuple):
    """The random numbers of one generation. Each array has one row per subproblem."""

    operators: np.ndarray  # DIFFERENTIAL_EVOLUTION, RELOCATION or RECENTERING
    parent_indices: np.ndarray  # (n_subproblems, 3): distinct neighbors
    crossover_mask: np.ndarray  # shaped like the centroids: True for a coordinate that is taken from the mutant
    relocated_clusters: np.ndarray
    relocation_rows: np.ndarray
    mutation_factor: float


@dataclass(frozen=True)
class Variation:
    """DE/rand/1/bin, optionally mixed with two operators that are specific to centroids.

    The compiled loop applies the operators, because each offspring depends on the replacements before it.
    """

    mutation_factor: float = 0.5
    crossover_rate: float = 0.9
    relocation_rate: float = 0.0  # fraction of offspring that move one centroid to a random row
    recentering_rate: float = 0.0  # fraction that move every centroid to the mean of its cluster

    def draw_generation(
        self, problem: ManyViewProblem, mating_pools: np.ndarray, rng: np.random.Generator
    ) -> RandomDraws:
        """Draw one generation's random numbers. `mating_pools` holds each subproblem's candidate parents in a row."""
        n_subproblems = len(mating_pools)
        differential_rate = 1 - self.relocation_rate - self.recentering_rate
        operator_rates = [differential_rate, self.relocation_rate, self.recentering_rate]
        crossover_mask = rng.random((n_subproblems, problem.n_var), dtype=np.float32) < self.crossover_rate
        crossover_mask[np.arange(n_subproblems), rng.integers(problem.n_var, size=n_subproblems)] = True
        return RandomDraws(
            operators=rng.choice([DIFFERENTIAL_EVOLUTION, RELOCATION, RECENTERING], n_subproblems, p=operator_rates),
            parent_indices=rng.permuted(mating_pools, axis=1)[:, :_PARENT_COUNT].copy(),
            crossover_mask=crossover_mask.reshape(n_subproblems, problem.n_clusters, -1),
            relocated_clusters=rng.integers(problem.n_clusters, size=n_subproblems),
            relocation_rows=rng.integers(problem.n_rows, size=n_subproblems),
            mutation_factor=float(self.mutation_factor),
        )


@jit
def _create_offspring(data: ProblemData, population: Solutions, draws: RandomDraws, subproblem: int) -> np.ndarray:
    centroids = population.centroids
    offspring = centroids[subproblem].copy()
    n_clusters, n_dimensions = offspring.shape
    if draws.operators[subproblem] == DIFFERENTIAL_EVOLUTION:
        parents = draws.parent_indices[subproblem]
        base, minuend, subtrahend = parents[0], parents[1], parents[2]
        for cluster in range(n_clusters):
            for axis in range(n_dimensions):
                if draws.crossover_mask[subproblem, cluster, axis]:
                    difference = centroids[minuend, cluster, axis] - centroids[subtrahend, cluster, axis]
                    mutant = centroids[base, cluster, axis] + draws.mutation_factor * difference
                    offspring[cluster, axis] = min(max(mutant, data.lower_bounds[axis]), data.upper_bounds[axis])
    elif draws.operators[subproblem] == RELOCATION:
        row = draws.relocation_rows[subproblem]
        for axis in range(n_dimensions):
            offspring[draws.relocated_clusters[subproblem], axis] = data.coordinates[axis, row]
    else:
        labels = population.labels[subproblem]
        sizes = np.zeros(n_clusters)
        for row in range(len(labels)):  # running means
            cluster = labels[row]
            sizes[cluster] += 1
            for axis in range(n_dimensions):
                offspring[cluster, axis] += (data.coordinates[axis, row] - offspring[cluster, axis]) / sizes[cluster]
    return offspring


@jit
def _compute_tchebycheff(objectives: np.ndarray, weights: np.ndarray, ideal_point: np.ndarray) -> float:
    max_deviation = 0.0
    for view in range(len(weights)):
        max_deviation = max(max_deviation, weights[view] * (objectives[view] - ideal_point[view]))
    return max_deviation


@jit
def _copy_into(target: np.ndarray, source: np.ndarray) -> None:
    for index in range(len(source)):  # compiles much faster than `target[:] = source`
        target[index] = source[index]


@jit
def _run_generation(
    data: ProblemData,
    population: Solutions,
    draws: RandomDraws,
    weights: np.ndarray,
    neighborhoods: np.ndarray,
    ideal_point: np.ndarray,
) -> None:
    """Run lines 3 to 13 of the paper's Algorithm 1. Update `population` and `ideal_point` in place."""
    for subproblem in range(len(weights)):
        offspring = _create_offspring(data, population, draws, subproblem)
        labels = population.labels[subproblem].copy()
        decode_centroids(data, offspring, weights[subproblem], labels)

        # The pair sums are cheapest to update from the most similar partition, which is often a parent's.
        most_similar = subproblem
        min_moved_count = count_moved_rows(population.labels[subproblem], labels)
        for parent in draws.parent_indices[subproblem]:
            moved_count = count_moved_rows(population.labels[parent], labels)
            if moved_count < min_moved_count:
                most_similar = parent
                min_moved_count = moved_count
        pair_sums = population.pair_sums[most_similar].copy()
        update_pair_sums(data.matrices, population.labels[most_similar], labels, pair_sums)
        objectives = np.empty(len(ideal_point))
        fill_objectives(data, labels, pair_sums, objectives)

        for view in range(len(ideal_point)):
            ideal_point[view] = min(ideal_point[view], objectives[view])
        for neighbor in neighborhoods[subproblem]:
            incumbent_value = _compute_tchebycheff(population.objectives[neighbor], weights[neighbor], ideal_point)
            if _compute_tchebycheff(objectives, weights[neighbor], ideal_point) <= incumbent_value:
                _copy_into(population.centroids[neighbor].ravel(), offspring.ravel())
                _copy_into(population.labels[neighbor], labels)
                _copy_into(population.pair_sums[neighbor].ravel(), pair_sums.ravel())
                _copy_into(population.objectives[neighbor], objectives)
                _copy_into(population.weights[neighbor], weights[subproblem])


def weight_vectors(n_views: int, size: int) -> np.ndarray:
    """Return evenly spread weights of shape (size, n_views): a Das-Dennis lattice, thinned to `size` points."""
    if n_views == 1:
        return np.ones((size, 1))
    n_divisions = 1
    while comb(n_views + n_divisions - 1, n_divisions) < size:
        n_divisions += 1
    multisets = combinations_with_replacement(range(n_views), n_divisions)
    lattice = np.array([np.bincount(multiset, minlength=n_views) for multiset in multisets])
    is_selected = np.zeros(len(lattice), dtype=bool)
    squared_distances = np.full(len(lattice), np.inf)
    for _ in range(size):  # farthest-first traversal, which starts with the single views
        farthest_index = squared_distances.argmax()
        is_selected[farthest_index] = True
        squared_distances = np.minimum(squared_distances, ((lattice - lattice[farthest_index]) ** 2).sum(axis=1))
    return lattice[is_selected] / n_divisions


class KMOEAD(MOEAD):
    """The algorithm of José-García, Handl, Gómez-Flores and Garza-Fabre, for a `ManyViewProblem`.

    The defaults are the paper's. With one view it is kDE: differential evolution, in which an offspring may have any
    parents and competes only with its target.

    Parameters
    ----------
    ref_dirs : ndarray of shape (n_subproblems, n_views)
    n_neighbors : int, default=10
    sampling : pymoo Sampling, default=UniformSampling()
    variation : Variation, default=Variation()

    Attributes
    ----------
    solutions : Solutions
        The population as arrays, with each individual's labels and the weights that it was decoded with.

    Examples
    --------
    >>> from pymoo.optimize import minimize
    >>> rows = np.array([[0.0, 0.0], [0.1, 1.0], [0.9, 0.1], [1.0, 0.9]])
    >>> problem = ManyViewProblem(np.array([abs(x - x[:, None]) for x in rows.T]), rows, n_clusters=2)
    >>> result = minimize(problem, KMOEAD(weight_vectors(2, 20)), ("n_gen", 10), seed=0)
    >>> result.F.min(axis=0).round(3)
    array([0.012, 0.012])
    """

    def __init__(
        self,
        ref_dirs: np.ndarray,
        n_neighbors: int = 10,
        sampling: Sampling | None = None,
        variation: Variation | None = None,
        **kwargs: Any,
    ) -> None:
        weights = np.maximum(ref_dirs, _MIN_VIEW_WEIGHT)
        super().__init__(weights, n_neighbors, Tchebicheff(), sampling=sampling or UniformSampling(), **kwargs)
        self.variation = variation or Variation()

    def _setup(self, problem: ManyViewProblem, **kwargs: Any) -> None:
        # Rounding and a stable sort resolve the lattice's many ties identically on every machine.
        by_distance = np.argsort(cdist(self.ref_dirs, self.ref_dirs).round(_TIE_DECIMALS), axis=1, kind="stable")
        if problem.n_obj == 1:
            self.neighbors = np.arange(len(by_distance)).reshape(-1, 1)
            self.mating_pools = by_distance
        else:
            self.neighbors = self.mating_pools = by_distance[:, : self.n_neighbors].copy()

    def _initialize_infill(self) -> Population:
        population = self.initialization.sampling.do(
            self.problem, self.pop_size, algorithm=self, random_state=self.random_state
        )
        self.solutions = self.problem.decode_population(population.get("X"), self.ref_dirs)
        self._synchronize_population(population)
        for individual in population:
            individual.evaluated.update(("F", "G", "H"))
        return population

    def _initialize_advance(self, infills: Population | None = None, **kwargs: Any) -> None:
        self.ideal = self.solutions.objectives.min(axis=0)

    def _infill(self) -> None:
        """Give pymoo nothing to evaluate: `_advance` runs a whole generation."""

    def _advance(self, infills: None = None, **kwargs: Any) -> None:
        draws = self.variation.draw_generation(self.problem, self.mating_pools, self.random_state)
        _run_generation(self.problem.arrays, self.solutions, draws, self.ref_dirs, self.neighbors, self.ideal)
        self._synchronize_population(self.pop)

    def _set_optimum(self) -> None:
        # The inherited method checks each individual's feasibility, which takes longer than the generation.
        self.opt = self.pop[find_non_dominated(self.solutions.objectives)]

    def _synchronize_population(self, population: Population) -> None:
        """Copy `solutions` to `population`, which pymoo's callbacks, terminations and results read."""
        variables = self.solutions.centroids.reshape(self.pop_size, -1).copy()
        objectives = self.solutions.objectives.copy()
        for index, individual in enumerate(population):
            individual.X = variables[index]
            individual.F = objectives[index]
        self.evaluator.n_eval += self.pop_size
