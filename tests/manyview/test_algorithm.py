"""The compiled loop against a direct transcription of the paper's Algorithm 1, and against pymoo."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.decomposition.tchebicheff import Tchebicheff
from pymoo.optimize import minimize
from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting, find_non_dominated
from pymoo.util.ref_dirs import get_reference_directions
from scipy.spatial.distance import cdist

from symdis.manyview.algorithm import KMOEAD, KMeansPlusPlusSampling, Variation, weight_vectors
from symdis.manyview.graphs import med
from symdis.manyview.local_search import refine_partition
from symdis.manyview.problem import ManyViewProblem


def generate_views(n_views, n_rows=48, seed=0, has_duplicates=False):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3)) + 3 * rng.integers(2, size=(n_rows, 3))
    if has_duplicates:
        X = np.repeat(X[::3].round(), 3, axis=0) + 0.5
    views = [cdist(X, X), med(cdist(X, X)), cdist(X, X, "cityblock"), cdist(X, X, "chebyshev")][:n_views]
    return X, np.array([view / view.max() for view in views], dtype=np.float32)


@dataclass(frozen=True)
class RecordingVariation(Variation):
    draws: list = field(default_factory=list)

    def draw_generation(self, *args):
        self.draws.append(super().draw_generation(*args))
        return self.draws[-1]


def decode_reference(X, matrices, centroids, weights):
    medoids = []
    for centroid in centroids:
        by_distance = np.argsort(((X - centroid) ** 2).sum(axis=1), kind="stable")
        medoids.append(next(row for row in by_distance if row not in medoids))
    distances = sum(np.float32(weight) * matrix[medoids] for weight, matrix in zip(weights, matrices, strict=True))
    labels = distances.argmin(axis=0)
    labels[medoids] = range(len(medoids))
    return labels


def evaluate_reference(matrices, labels):
    """Return Σ over clusters of Σ d(a, b)², as a fraction of its value for one cluster."""
    squares = matrices.astype(float) ** 2
    return (squares * (labels == labels[:, None])).sum(axis=(1, 2)) / squares.sum(axis=(1, 2))


def iterate_reference_generations(X, matrices, weights, neighborhoods, initial_centroids, recorded_draws):
    """Run the paper's Algorithm 1, and yield the centroids, objectives and labels after each generation."""
    centroids = list(initial_centroids)
    partitions = [decode_reference(X, matrices, *solution) for solution in zip(centroids, weights, strict=True)]
    objectives = [evaluate_reference(matrices, labels) for labels in partitions]
    ideal_point = np.min(objectives, axis=0)
    for draws in recorded_draws:
        for subproblem in range(len(weights)):
            base, minuend, subtrahend = (centroids[parent] for parent in draws.parent_indices[subproblem])
            mutant = np.clip(base + 0.5 * (minuend - subtrahend), X.min(axis=0), X.max(axis=0))
            offspring = np.where(draws.crossover_mask[subproblem], mutant, centroids[subproblem])
            labels = decode_reference(X, matrices, offspring, weights[subproblem])
            offspring_objectives = evaluate_reference(matrices, labels)
            ideal_point = np.minimum(ideal_point, offspring_objectives)
            for neighbor in neighborhoods[subproblem]:
                offspring_value = max(weights[neighbor] * abs(offspring_objectives - ideal_point))
                if offspring_value <= max(weights[neighbor] * abs(objectives[neighbor] - ideal_point)):
                    centroids[neighbor] = offspring
                    objectives[neighbor] = offspring_objectives
                    partitions[neighbor] = labels
        yield np.array(centroids), np.array(objectives), np.array(partitions)


@pytest.mark.parametrize("has_duplicates", [False, True])
@pytest.mark.parametrize("n_views", [1, 2, 3, 4])
def test_every_generation_equals_the_papers_algorithm(n_views, has_duplicates):
    X, matrices = generate_views(n_views, seed=n_views, has_duplicates=has_duplicates)
    variation = RecordingVariation()
    algorithm = KMOEAD(weight_vectors(n_views, 24), variation=variation)
    generations = []

    def record_generation(state):
        generations.append((state.pop.get("X").reshape(24, 4, 3), state.pop.get("F"), state.solutions.labels.copy()))

    problem = ManyViewProblem(matrices, X, 4, by_size=False)
    minimize(problem, algorithm, ("n_gen", 26), seed=1, callback=record_generation, copy_algorithm=False)
    weights = algorithm.ref_dirs
    neighborhoods = np.argsort(cdist(weights, weights).round(9), axis=1, kind="stable")[:, :10]
    if n_views == 1:
        neighborhoods = np.arange(24)[:, None]
    expected = list(
        iterate_reference_generations(X, matrices, weights, neighborhoods, generations[0][0], variation.draws)
    )
    assert len(expected) == 25
    for actual_generation, expected_generation in zip(generations[1:], expected, strict=True):
        centroids, objectives, labels = actual_generation
        expected_centroids, expected_objectives, expected_labels = expected_generation
        np.testing.assert_array_equal(centroids, expected_centroids)
        np.testing.assert_array_equal(labels, expected_labels)
        np.testing.assert_allclose(objectives, expected_objectives, rtol=1e-6)
    assert generations[-1][1].mean() < generations[0][1].mean()


def test_draws_are_de_rand_1_bin():
    X, matrices = generate_views(2)
    problem, rng = ManyViewProblem(matrices, X, 4), np.random.default_rng(0)
    mating_pools = np.arange(20_000).reshape(-1, 10)
    draws = Variation().draw_generation(problem, mating_pools, rng)
    assert (draws.parent_indices // 10 == np.arange(2_000)[:, None]).all()
    assert (np.diff(np.sort(draws.parent_indices), axis=1) > 0).all()
    assert draws.crossover_mask.mean() == pytest.approx(0.9 + 0.1 / 12, abs=0.01)
    assert (
        Variation(crossover_rate=0).draw_generation(problem, mating_pools, rng).crossover_mask.sum(axis=(1, 2)) == 1
    ).all()


def test_the_seed_determines_the_result():
    X, matrices = generate_views(2)
    algorithm = KMOEAD(weight_vectors(2, 20))
    first, repeated, other = (
        minimize(ManyViewProblem(matrices, X, 3), algorithm, ("n_gen", 5), seed=seed) for seed in (0, 0, 1)
    )
    np.testing.assert_array_equal(first.pop.get("X"), repeated.pop.get("X"))
    assert not np.array_equal(first.pop.get("X"), other.pop.get("X"))


def test_pymoos_terminations_history_and_optimum_work():
    X, matrices = generate_views(2)
    problem, algorithm = ManyViewProblem(matrices, X, 3), KMOEAD(weight_vectors(2, 20))
    result = minimize(problem, algorithm, ("n_eval", 100), seed=0, save_history=True)
    assert [state.evaluator.n_eval for state in result.history] == [20, 40, 60, 80, 100]
    objectives = result.pop.get("F")
    np.testing.assert_array_equal(result.F, objectives[np.sort(NonDominatedSorting().do(objectives)[0])])


def test_no_replacement_increases_pymoos_tchebycheff_value():
    X, matrices = generate_views(3)
    algorithm = KMOEAD(weight_vectors(3, 21)).setup(ManyViewProblem(matrices, X, 4), termination=("n_gen", 40), seed=0)
    algorithm.next()
    value_changes = []
    while algorithm.has_next():
        previous_objectives, ideal = algorithm.pop.get("F"), algorithm.ideal.copy()
        algorithm.next()
        if (algorithm.ideal == ideal).all():
            previous_values, values = (
                Tchebicheff().do(objectives, algorithm.ref_dirs, ideal_point=ideal)
                for objectives in (previous_objectives, algorithm.pop.get("F"))
            )
            value_changes.append(values - previous_values)
    assert np.max(value_changes) <= 1e-12
    assert np.min(value_changes) < 0


def test_other_pymoo_algorithms_can_run_on_the_problem():
    X, matrices = generate_views(2)
    result = minimize(ManyViewProblem(matrices, X, 3, by_size=False), NSGA2(10), ("n_gen", 3), seed=0)
    labels = decode_reference(X, matrices, result.X[0].reshape(3, 3), [0.5, 0.5])
    np.testing.assert_allclose(result.F[0], evaluate_reference(matrices, labels), rtol=1e-6)


@pytest.mark.parametrize(("n_views", "size", "n_divisions"), [(2, 100, 99), (4, 165, 8)])
def test_weights_are_the_das_dennis_lattice(n_views, size, n_divisions):
    lattice = get_reference_directions("das-dennis", n_views, n_partitions=n_divisions)
    assert {*map(tuple, weight_vectors(n_views, size).round(9))} == {*map(tuple, lattice.round(9))}


@pytest.mark.parametrize(("n_views", "size"), [(3, 150), (8, 60), (32, 60)])
def test_any_number_of_weights_includes_each_single_view(n_views, size):
    weights = weight_vectors(n_views, size)
    assert len(np.unique(weights, axis=0)) == size
    np.testing.assert_allclose(weights.sum(axis=1), 1)
    np.testing.assert_array_equal(weights.max(axis=0), 1)


def compute_inertia(X, labels):
    return sum(
        np.square(X[labels == cluster] - X[labels == cluster].mean(axis=0)).sum() for cluster in np.unique(labels)
    )


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(2, 6), st.booleans())
def test_updated_sums_equal_the_k_means_objective(seed, n_clusters, has_duplicates):
    X, matrices = generate_views(2, seed=seed, has_duplicates=has_duplicates)
    problem = ManyViewProblem(matrices, X, n_clusters)
    algorithm = KMOEAD(
        weight_vectors(2, 12), 5, KMeansPlusPlusSampling(), Variation(relocation_rate=0.3, recentering_rate=0.3)
    )
    solutions = minimize(problem, algorithm, ("n_gen", 8), seed=seed).algorithm.solutions
    for labels, objectives in zip(solutions.labels, solutions.objectives, strict=True):
        assert len(set(labels)) == n_clusters
        np.testing.assert_array_equal(objectives, problem.compute_objectives(n_clusters - 1 - labels))
        expected_fraction = compute_inertia(X, labels) / compute_inertia(X, labels * 0)
        assert objectives[0] == pytest.approx(expected_fraction, rel=1e-5)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_no_single_move_improves_a_refined_partition(seed):
    X, matrices = generate_views(2, n_rows=24, seed=seed)
    labels = refine_partition(matrices, np.array([1.0, 0.0]), np.arange(24, dtype=np.int32) % 3, 3)
    moves = (np.where(np.arange(24) == row, cluster, labels) for row in range(24) for cluster in range(3))
    assert min(compute_inertia(X, moved) for moved in moves) > compute_inertia(X, labels) - 1e-4


def test_non_dominated_sorting_keeps_equal_objectives():
    """`KMOEAD.opt` relies on this behavior of pymoo."""
    assert find_non_dominated(np.array([[1, 3], [2, 2], [2, 3], [2, 2], [3, 1]])).tolist() == [0, 1, 3, 4]
