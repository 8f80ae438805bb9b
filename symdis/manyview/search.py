"""The published and the default configuration of kMOEA/D, and the archive of the partitions that they find."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from pymoo.core.sampling import Sampling
from pymoo.util.nds.non_dominated_sorting import find_non_dominated

from symdis.manyview.algorithm import KMOEAD, KMeansPlusPlusSampling, UniformSampling, Variation, weight_vectors
from symdis.manyview.base_views import ViewMatrix
from symdis.manyview.local_search import refine_partition
from symdis.manyview.problem import ManyViewProblem
from symdis.neighbors.embeddings import compute_principal_coordinates
from symdis.utils.progress import ProgressUpdate

_MIN_RELATIVE_IMPROVEMENT = 1e-3  # within `n_iter_no_change` generations

# The published search
_PUBLISHED_POPULATION_SIZES = {1: 100, 2: 100, 3: 150}  # by the number of views
_PUBLISHED_MAX_POPULATION_SIZE = 165

# The default search
_DEFAULT_POPULATION_SIZE = 60
_RELOCATION_RATE = 0.3
_RECENTERING_RATE = 0.3
_EXTRA_DIMENSION_COUNT = 6  # of the centroids' space, beyond n_clusters
_MAX_DIMENSION_COUNT = 48


@dataclass(frozen=True)
class SearchSettings:
    divide_by_size: bool
    population_size: int | None
    generations: int
    n_iter_no_change: int | None
    n_neighbors: int
    mutation_factor: float
    crossover_rate: float


class Solution(NamedTuple):
    labels: np.ndarray  # (n_sampled_rows,)
    objectives: np.ndarray  # (n_views,)
    weights: np.ndarray  # (n_views,): the view weights that it was found under


class Search:
    """A run of kMOEA/D with early stopping and an archive.

    Attributes
    ----------
    history : list of ndarray of shape (n_views,)
        The ideal point after each generation.
    """

    def __init__(
        self,
        problem: ManyViewProblem,
        sampling: Sampling,
        variation: Variation,
        population_size: int,
        settings: SearchSettings,
        seed: int,
    ) -> None:
        self.problem = problem
        self.history: list[np.ndarray] = []
        self._weights = weight_vectors(problem.n_obj, population_size)
        self._algorithm = KMOEAD(self._weights, settings.n_neighbors, sampling, variation)
        # pymoo counts the initial population as a generation.
        self._algorithm.setup(problem, termination=("n_gen", settings.generations + 1), seed=seed)
        self._n_iter_no_change = settings.n_iter_no_change
        self._archive: dict[bytes, Solution] = {}

    def iterate_steps(self) -> Iterator[ProgressUpdate]:
        """Run the search, and yield whenever `find_pareto_set` can be called."""
        algorithm = self._algorithm
        mean_objectives: list[float] = []
        while algorithm.has_next() and not self._has_stalled(mean_objectives):
            algorithm.next()
            self.history.append(algorithm.ideal.copy())
            mean_objectives.append(np.mean(algorithm.solutions.objectives * algorithm.ref_dirs))
            yield ProgressUpdate(len(self.history) - 1)

    def find_pareto_set(self) -> list[Solution]:
        """Return the distinct non-dominated solutions of the archive and the population, sorted by objectives."""
        self._archive_population()
        solutions = sorted(self._archive.values(), key=lambda solution: tuple(solution.objectives))
        objectives = np.array([solution.objectives for solution in solutions])
        return [solutions[index] for index in find_non_dominated(objectives)]

    def _has_stalled(self, mean_objectives: list[float]) -> bool:
        if self._n_iter_no_change is None or len(mean_objectives) <= self._n_iter_no_change:
            return False
        previous_mean = mean_objectives[-1 - self._n_iter_no_change]
        return mean_objectives[-1] >= (1 - _MIN_RELATIVE_IMPROVEMENT) * previous_mean

    def _archive_population(self) -> None:
        population = self._algorithm.solutions
        for solution in zip(population.labels, population.objectives, population.weights, strict=True):
            self._archive_solution(*solution)

    def _archive_solution(self, labels: np.ndarray, objectives: np.ndarray, weights: np.ndarray) -> None:
        key = objectives.tobytes()  # equal partitions have identical objectives, whatever their cluster numbers
        if key not in self._archive:
            self._archive[key] = Solution(labels.astype(np.int16), objectives.copy(), weights / weights.sum())


class PublishedSearch(Search):
    """Uniform initial centroids in the space of the columns, DE alone, and the Pareto set of the last population."""

    def __init__(
        self,
        matrices: np.ndarray,
        base_matrices: Sequence[ViewMatrix],
        n_clusters: int,
        settings: SearchSettings,
        seed: int,
    ) -> None:
        dense_views = [view for view in base_matrices if view.has_points]
        space = np.hstack([view.points for view in dense_views or base_matrices])
        problem = ManyViewProblem(matrices, space, n_clusters, settings.divide_by_size)
        variation = Variation(settings.mutation_factor, settings.crossover_rate)
        published_size = _PUBLISHED_POPULATION_SIZES.get(len(matrices), _PUBLISHED_MAX_POPULATION_SIZE)
        population_size = settings.population_size or published_size
        super().__init__(problem, UniformSampling(), variation, population_size, settings, seed)


class DefaultSearch(Search):
    """k-means++ seeding in principal coordinates, three operators, local search, and an archive of all generations."""

    def __init__(
        self, matrices: np.ndarray, n_clusters: int, settings: SearchSettings, seed: int, *, use_local_search: bool
    ) -> None:
        squared_distances = reduce(np.add, (squared / squared.mean() for squared in map(np.square, matrices)))
        n_dimensions = min(n_clusters + _EXTRA_DIMENSION_COUNT, _MAX_DIMENSION_COUNT)
        space = compute_principal_coordinates(squared_distances, n_dimensions)
        problem = ManyViewProblem(matrices, space, n_clusters, settings.divide_by_size)
        variation = Variation(settings.mutation_factor, settings.crossover_rate, _RELOCATION_RATE, _RECENTERING_RATE)
        population_size = settings.population_size or _DEFAULT_POPULATION_SIZE
        super().__init__(problem, KMeansPlusPlusSampling(), variation, population_size, settings, seed)
        self._use_local_search = use_local_search

    def iterate_steps(self) -> Iterator[ProgressUpdate]:
        for update in super().iterate_steps():
            self._archive_population()
            yield update
            # The initial population is refined too, so that an interrupted search has good solutions.
            if self._use_local_search and len(self.history) == 1:
                yield from self._refine_population()
        if self._use_local_search and len(self.history) > 1:
            yield from self._refine_population()

    def _refine_population(self) -> Iterator[ProgressUpdate]:
        data = self.problem.arrays
        for labels, weights in zip(self._algorithm.solutions.labels, self._weights, strict=True):
            refined = refine_partition(data.matrices, weights / data.total_scatters, labels, self.problem.n_clusters)
            self._archive_solution(refined, self.problem.compute_objectives(refined), weights)
            yield ProgressUpdate(len(self.history) - 1, "refining")
