"""The generational loop, which every search path uses."""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from random import Random

import numpy as np

from symdis.evolution.checkpoint import Checkpoint, GenerationRecord, SearchState
from symdis.evolution.inputs import Settings
from symdis.evolution.population import Candidate, Individual, Scorer, select_pareto_front, sort_by_fitness
from symdis.evolution.preselection import Preselector
from symdis.evolution.published import StandardVariation
from symdis.utils.progress import ProgressUpdate

N_SHORTLISTED_PARTITIONS = 6


class Evolution:
    """One run of GP. `archive` maps each size to the fittest individual of that size over all generations.

    With a `preselector`, the population holds only the candidates of a generation that it scores.
    """

    def __init__(
        self, scorer: Scorer, variation: StandardVariation, settings: Settings, preselector: Preselector | None = None
    ) -> None:
        self._preselector = preselector
        self._scorer = scorer
        self._variation = variation
        self._settings = settings
        self.population: list[Individual] = []
        self.history: list[GenerationRecord] = []
        self.archive: dict[int, Individual] = {}

    def run_generations(self, checkpoint: Checkpoint | None = None) -> Iterator[ProgressUpdate]:
        """Evolve the population, and yield after each batch once `archive` has an entry. The caller may stop early."""
        if checkpoint:
            yield from self._restore_state(checkpoint.state)
        while len(self.history) <= self._settings.generations and not self._has_converged():
            start_time = time.perf_counter()
            rng = Random(f"{self._settings.seed} {len(self.history)}")
            if self.population:
                candidates = self._variation.create_next_generation(self.population, rng)
            else:
                candidates = self._variation.create_first_generation(rng)
            self.population = yield from self._evaluate_candidates(candidates, self._preselector)
            self.history.append(self._summarize_generation(time.perf_counter() - start_time))
            if checkpoint:
                population = [individual.candidate for individual in self.population]
                archive = [individual.candidate for individual in self.archive.values()]
                checkpoint.write(SearchState(population, archive, self.history))

    def add_first_generation(self) -> None:
        """Score the whole first generation, without preselection, and add it to the population."""
        candidates = self._variation.create_first_generation(Random(self._settings.seed))
        batches = self._scorer.score_candidates(candidates)
        individual_by_index = {index: individual for batch in batches for index, individual in batch.items()}
        self.population += [individual_by_index[index] for index in range(len(candidates))]

    def select_shortlist(self) -> list[Individual]:
        """Return, fittest first, the archive's Pareto front, the best distinct partitions and each clusterer's best."""
        # In ascending fitness, so that the fittest is the last to be written to each key.
        valid = [individual for individual in reversed(sort_by_fitness(self.population)) if individual.is_valid]
        best_by_partition = {individual.labels.tobytes(): individual for individual in valid}
        best_by_clusterer = {individual.candidate.clusterer: individual for individual in valid}
        shortlist = [
            *select_pareto_front(self.archive.values()),
            *sort_by_fitness(best_by_partition.values())[:N_SHORTLISTED_PARTITIONS],
            *best_by_clusterer.values(),
        ]
        return sort_by_fitness({individual.candidate: individual for individual in shortlist}.values())

    def _restore_state(self, state: SearchState) -> Iterator[ProgressUpdate]:
        self.history = list(state.history)
        yield from self._evaluate_candidates(state.archive)
        candidates = list(state.population)
        if state.lacks_first_generation:
            candidates += self._variation.create_first_generation(Random(self._settings.seed))
        self.population = yield from self._evaluate_candidates(candidates)

    def _evaluate_candidates(
        self, candidates: Sequence[Candidate], preselector: Preselector | None = None
    ) -> Generator[ProgressUpdate, None, list[Individual]]:
        individual_by_index: dict[int, Individual] = {}
        previous_archive = dict(self.archive)
        if preselector:
            batches = preselector.score_candidates(candidates, [*self.population, *self.archive.values()])
        else:
            batches = self._scorer.score_candidates(candidates)
        for batch in batches:
            individual_by_index |= batch
            self._update_archive(batch.values())
            if self.archive:
                generations_done = len(self.history) - 1 + len(individual_by_index) / len(candidates)
                yield ProgressUpdate(max(generations_done, 0), f"best {self._find_fittest().score:.4g}")
        # The order of the batches depends on the caches, so the update is repeated to resolve ties by index.
        individuals = [individual_by_index[index] for index in sorted(individual_by_index)]
        self.archive = previous_archive
        self._update_archive(individuals)
        return individuals

    def _update_archive(self, individuals: Iterable[Individual]) -> None:
        for individual in individuals:
            incumbent = self.archive.get(individual.size)
            if individual.fitness > (incumbent.fitness if incumbent else -np.inf):
                self.archive[individual.size] = individual

    def _find_fittest(self) -> Individual:
        return max(self.archive.values(), key=lambda individual: (individual.fitness, -individual.size))

    def _has_converged(self) -> bool:
        """Return whether the best fitness has not improved in the last `n_iter_no_change` generations."""
        n_iter_no_change = self._settings.n_iter_no_change
        if n_iter_no_change is None or len(self.history) <= n_iter_no_change:
            return False
        return self.history[-1].best_fitness <= self.history[-1 - n_iter_no_change].best_fitness

    def _summarize_generation(self, seconds: float) -> GenerationRecord:
        valid_fitnesses = [individual.fitness for individual in self.population if individual.is_valid]
        best = self._find_fittest() if self.archive else self.population[0]
        return GenerationRecord(
            generation=len(self.history),
            best_fitness=best.fitness,
            mean_fitness=float(np.mean(valid_fitnesses)) if valid_fitnesses else -np.inf,
            best_size=best.size,
            mean_size=float(np.mean([individual.size for individual in self.population])),
            n_clusters=int(best.labels.max()) + 1,
            n_failed=len(self.population) - len(valid_fitnesses),
            seconds=seconds,
        )
