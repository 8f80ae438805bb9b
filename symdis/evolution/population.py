"""Candidates and their scoring, in single precision. A batch shares subtrees, and threads score batches in parallel."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from symdis.algebra.canonicalization import canonicalize_formula
from symdis.cluster.base import ClustererParameters, Partition
from symdis.cluster.registry import Clusterer
from symdis.evolution.sample import RAW_COLUMNS, FeatureMatrix, FeatureSpec
from symdis.formula.evaluation import Program
from symdis.formula.nodes import Formula
from symdis.formula.norms import match_weighted_term
from symdis.neighbors.metrics import FormulaMetric
from symdis.neighbors.space import MAX_MATRIX_ROWS, NotFiniteError, Space
from symdis.utils.partitions import relabel_by_first_row
from symdis.utils.threads import map_in_threads

MAX_BATCH_BYTES = 1 << 27
MAX_BATCH_SIZE = 4  # a larger batch shares more subtrees, but its distance matrices exceed the CPU cache
CACHE_SIZE = 4_096
MIN_PAIRS_FOR_THREADS = 500_000  # for one candidate; below this, threads mostly wait for the GIL
KMEANS_DISTANCES_PER_ROW = 200  # in a typical run
WEIGHTED_TERM_SIZE = 3  # the product, the weight and the terminal

type Criterion = Callable[[np.ndarray], float]  # the score of a partition of the sample; higher is better


class Candidate(NamedTuple):
    """A genotype: a formula, its features, and the clusterer that runs under it."""

    formula: Formula
    clusterer: str
    n_clusters: int  # 0 for a clusterer that determines it
    feature_spec: FeatureSpec = RAW_COLUMNS


class Individual(NamedTuple):
    """A scored candidate."""

    candidate: Candidate
    size: int  # the nodes of the canonical formula and its features
    score: float  # of the partition; -inf if clustering failed or the partition is degenerate
    fitness: float  # the score minus the complexity penalty
    labels: np.ndarray

    @property
    def is_valid(self) -> bool:
        return self.score > -np.inf


class Ranked(Protocol):
    @property
    def size(self) -> int: ...
    @property
    def score(self) -> float: ...
    @property
    def fitness(self) -> float: ...


def sort_by_fitness[T: Ranked](individuals: Iterable[T]) -> list[T]:
    """Return `individuals` by descending fitness, and then by ascending size."""
    return sorted(individuals, key=lambda individual: (-individual.fitness, individual.size))


def select_pareto_front[T: Ranked](individuals: Iterable[T]) -> list[T]:
    """Return, by ascending size, each size's fittest individual if its score or fitness exceeds all smaller ones'."""
    front: list[T] = []
    for individual in sorted(individuals, key=lambda individual: (individual.size, -individual.fitness)):
        is_fittest = not front or individual.fitness > max(member.fitness for member in front)
        if is_fittest or (individual.score > front[-1].score and individual.size > front[-1].size):
            front.append(individual)
    return front


def count_weighted_nodes(formula: Formula) -> int:
    """Return the size of `formula` in the table's units, where every terminal has a weight."""
    if match_weighted_term(formula):
        return WEIGHTED_TERM_SIZE
    return formula.size + sum(count_weighted_nodes(argument) - argument.size for argument in formula.args)


class LRUCache[K, V]:
    """A thread-safe mapping of the `CACHE_SIZE` most recently used keys.

    Unlike `functools.lru_cache`, it can be queried without computing the value, which batching needs.
    """

    def __init__(self) -> None:
        self._values: OrderedDict[K, V] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: K) -> V | None:
        with self._lock:
            value = self._values.get(key)
            if value is not None:
                self._values.move_to_end(key)
            return value

    def put(self, key: K, value: V) -> None:
        with self._lock:
            self._values[key] = value
            if len(self._values) > CACHE_SIZE:
                self._values.popitem(last=False)


# For each feature spec and canonical formula, the canonical candidates and their indices in the population.
type _PendingCandidates = dict[tuple[FeatureSpec, Formula], dict[Candidate, list[int]]]


class Scorer:
    """Clusters the sample under each candidate, and scores the partition with `criterion`.

    `compute_penalty` takes a candidate and its size. `last_error` is the most recent exception of a clusterer.
    """

    def __init__(
        self,
        get_matrix: Callable[[FeatureSpec], FeatureMatrix],
        criterion: Criterion,
        compute_penalty: Callable[[Candidate, int], float],
        clusterers: dict[str, Clusterer],
        clusterer_parameters: ClustererParameters,
        n_threads: int,
    ) -> None:
        self.get_matrix = get_matrix
        self.criterion = criterion
        self.last_error: Exception | None = None
        self.compute_penalty = compute_penalty
        self._clusterers = clusterers
        self._clusterer_parameters = clusterer_parameters

        self._n_rows = n_rows = len(get_matrix(RAW_COLUMNS).points)
        reads_all_pairs = any(clusterer.reads_all_pairs for clusterer in clusterers.values())
        n_pairs = n_rows * (n_rows if reads_all_pairs else KMEANS_DISTANCES_PER_ROW)
        self._n_threads = n_threads if n_pairs >= MIN_PAIRS_FOR_THREADS else 1
        matrix_bytes = np.dtype(np.float32).itemsize * n_rows**2
        self._batch_size = int(np.clip(MAX_BATCH_BYTES // matrix_bytes, 1, MAX_BATCH_SIZE))
        self._thread_state = threading.local()
        self._individual_cache: LRUCache[Candidate, Individual] = LRUCache()
        self._score_cache: LRUCache[bytes, float] = LRUCache()

    def score_candidates(self, candidates: Sequence[Candidate]) -> Iterator[dict[int, Individual]]:
        """Yield batches of individuals, keyed by their indices in `candidates`."""
        cached_individuals: dict[int, Individual] = {}
        pending: _PendingCandidates = {}
        for index, candidate in enumerate(candidates):
            canonical = candidate._replace(formula=canonicalize_formula(candidate.formula))
            if individual := self._individual_cache.get(canonical):
                cached_individuals[index] = individual._replace(candidate=candidate)
            else:
                indices_by_candidate = pending.setdefault((canonical.feature_spec, canonical.formula), {})
                indices_by_candidate.setdefault(canonical, []).append(index)
        if cached_individuals:
            yield cached_individuals
        for batch in map_in_threads(self._score_batch, self._split_into_batches(pending), self._n_threads):
            individuals = {}
            for individual in batch:
                canonical = individual.candidate
                self._individual_cache.put(canonical, individual)
                for index in pending[canonical.feature_spec, canonical.formula][canonical]:
                    individuals[index] = individual._replace(candidate=candidates[index])
            yield individuals

    def score_in_space(self, candidate: Candidate, space: Space) -> Individual:
        """Cluster `space`, the sample under the canonical formula of `candidate`, and score the partition."""
        try:
            labels = relabel_by_first_row(self.run_clusterer(space, candidate).labels)
        except (ValueError, ArithmeticError) as error:
            return self._record_failure(candidate, error)
        is_valid = bool(candidate.formula.columns) and not self.is_degenerate(labels, candidate)
        score = self._score_labels(labels) if is_valid else -np.inf
        size = self.compute_size(candidate)
        return Individual(candidate, size, score, score - self.compute_penalty(candidate, size), labels)

    def compute_size(self, candidate: Candidate) -> int:
        """Return the number of nodes in the canonical formula of `candidate` and in its features."""
        size = count_weighted_nodes(candidate.formula)
        node_counts = self.get_matrix(candidate.feature_spec).node_counts
        return size + round(node_counts[list(candidate.formula.columns)].sum()) if len(node_counts) else size

    def run_clusterer(self, space: Space, candidate: Candidate) -> Partition:
        parameters = self._clusterer_parameters
        if candidate.n_clusters:
            parameters = replace(parameters, n_clusters=candidate.n_clusters)
        return self._clusterers[candidate.clusterer].run(space, parameters)

    def is_degenerate(self, labels: np.ndarray, candidate: Candidate, tolerance: float = 0.0) -> bool:
        """Return whether `labels` has too few clusters, or a cluster below `min_fraction` minus `tolerance`."""
        cluster_sizes = np.bincount(labels + 1)[1:]
        min_size = (self._clusterer_parameters.min_fraction - tolerance) * len(labels)
        return len(cluster_sizes) < max(2, candidate.n_clusters) or int(cluster_sizes.min()) < min_size

    def _split_into_batches(self, pending: _PendingCandidates) -> Iterator[list[Candidate]]:
        """Yield lists of candidates that have one feature spec."""
        batch: list[Candidate] = []
        for (feature_spec, _), candidates in pending.items():
            if batch and (len(batch) >= self._batch_size or feature_spec != batch[0].feature_spec):
                yield batch
                batch = []
            batch.extend(candidates)
        if batch:
            yield batch

    def _score_batch(self, batch: list[Candidate]) -> list[Individual]:
        matrix = self.get_matrix(batch[0].feature_spec)
        distance_matrices = self._compute_distance_matrices(batch, matrix)
        spaces: dict[Formula, Space] = {}
        individuals = []
        for candidate in batch:
            formula = candidate.formula
            try:
                if formula not in spaces:
                    metric = FormulaMetric(formula, matrix.rules)
                    spaces[formula] = Space(metric, matrix.column_major_points, distance_matrices.get(formula))
            except NotFiniteError as error:
                individuals.append(self._record_failure(candidate, error))
            else:
                individuals.append(self.score_in_space(candidate, spaces[formula]))
        return individuals

    def _record_failure(self, candidate: Candidate, error: Exception) -> Individual:
        self.last_error = error
        return Individual(candidate, self.compute_size(candidate), -np.inf, -np.inf, np.zeros(1, np.int64))

    def _compute_distance_matrices(self, batch: list[Candidate], matrix: FeatureMatrix) -> dict[Formula, np.ndarray]:
        """Evaluate together the formulas whose clusterers read all pairs. The thread's next call overwrites them."""
        formulas = list(
            dict.fromkeys(
                candidate.formula for candidate in batch if self._clusterers[candidate.clusterer].reads_all_pairs
            )
        )
        if not formulas or self._n_rows > MAX_MATRIX_ROWS:
            return {}
        if not hasattr(self._thread_state, "buffer"):  # reused, because allocating costs more than filling
            self._thread_state.buffer = np.empty((self._batch_size, self._n_rows, self._n_rows), np.float32)
        program = Program(formulas, matrix.rules)
        distances = program.evaluate_within(matrix.column_major_points, self._thread_state.buffer[: len(formulas)])
        return dict(zip(formulas, distances, strict=True))

    def _score_labels(self, labels: np.ndarray) -> float:
        key = labels.tobytes()
        score = self._score_cache.get(key)
        if score is None:
            score = float(self.criterion(labels))
            if not np.isfinite(score):
                score = -np.inf
            self._score_cache.put(key, score)
        return score
