"""The formula search alone: given a true partition as its target, the fitted model must reproduce it."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from symdis import EvolvedClustering
from symdis.ensemble.agreement import compute_ari
from symdis.evolution import search
from symdis.evolution.dependence import detect_dependent_columns
from symdis.evolution.population import Scorer
from symdis.evolution.refitting import Refitter


def generate_grid(rng):
    labels = np.arange(1_500) % 100
    return 10.0 * np.column_stack(np.divmod(labels, 10)) + rng.normal(size=(1_500, 2)), labels


def generate_tiny_blobs(rng):
    labels = np.arange(30) % 6
    return 12.0 * np.column_stack(np.divmod(labels, 3)) + rng.normal(size=(30, 2)), labels


def generate_far_group(rng):
    X, labels = rng.normal(size=(1_000, 6)), (np.arange(1_000) < 10).astype(int)
    X[:, 1] += X[:, 2]
    X[:, 0] += 30 * labels
    return X, labels


def generate_identical_blocks(rng):
    labels = np.repeat(np.arange(4), [120, 60, 30, 10])
    return rng.normal(size=(4, 5))[labels], labels


def generate_spirals(rng):
    labels, angles = np.arange(900) % 3, 3 * np.pi * np.sqrt(np.linspace(0.03, 1, 900))
    points = angles * np.exp(1j * (angles + 2 * np.pi * labels / 3))
    return np.column_stack([points.real, points.imag]) + rng.normal(0, 0.05, (900, 2)), labels


def generate_arcs(rng):
    labels = np.arange(800) % 4
    points = (4 + labels) * np.exp(1j * rng.uniform(0, np.pi, 800))
    return np.column_stack([points.real, points.imag]) + rng.normal(0, 0.04, (800, 2)), labels


GENERATORS = [
    generate_grid,
    generate_tiny_blobs,
    generate_far_group,
    generate_identical_blocks,
    generate_spirals,
    generate_arcs,
]


def fit_to_target(X, labels, monkeypatch, screened_columns=None):
    """Fit with `labels` as the consensus partition and, if given, `screened_columns` as the result of screening."""
    n_clusters = labels.max() + 1

    def select_target(sample, n_threads):
        if screened_columns is not None:
            sample.scoring_subset = sample.scoring_subset._replace(columns=np.array(screened_columns))
        target = np.unique(labels[sample.row_indices[sample.scoring_subset.rows]], return_inverse=True)[1]
        consensus = SimpleNamespace(
            consensus_labels=target, compute_weighted_agreement=lambda candidate: compute_ari(candidate, target)
        )
        return SimpleNamespace(
            n_clusters=n_clusters,
            get_consensus=lambda n_clusters: consensus,
            list_alternatives=lambda max_count: [(n_clusters, 1.0, 1.0)],
            has_cluster_structure=lambda: True,
        )

    monkeypatch.setattr(search, "select_partition", select_target)
    return EvolvedClustering(n_clusters, random_state=0).fit(X)


@pytest.mark.parametrize("generate_table", GENERATORS)
def test_predictor_reproduces_target(generate_table, monkeypatch):
    X, labels = generate_table(np.random.default_rng(1))
    assert adjusted_rand_score(labels, fit_to_target(X, labels, monkeypatch).predict(X)) >= 0.95


@pytest.mark.parametrize(("generate_table", "expected_columns"), [(generate_far_group, {0}), (generate_arcs, {0, 1})])
def test_formula_uses_dependent_columns_that_screening_rejected(generate_table, expected_columns, monkeypatch):
    rng = np.random.default_rng(0)
    X, labels = generate_table(rng)
    X = np.column_stack([X, rng.normal(size=(len(X), 4))])
    model = fit_to_target(X, labels, monkeypatch, screened_columns=[2, 3])
    assert adjusted_rand_score(labels, model.labels_) >= 0.95
    assert model.dissimilarity_.columns == expected_columns


def test_all_pairs_clusterers_do_not_run_if_kmeans_reproduces_target(monkeypatch):
    clusterers, run_clusterer = set(), Scorer.run_clusterer

    def record_clusterer(scorer, space, candidate):
        clusterers.add(candidate.clusterer)
        return run_clusterer(scorer, space, candidate)

    monkeypatch.setattr(Scorer, "run_clusterer", record_clusterer)
    fit_to_target(*generate_far_group(np.random.default_rng(0)), monkeypatch)
    assert clusterers == {"kmeans"}


def test_skipped_candidates_are_scored_if_the_preselected_ones_fail_to_refit(monkeypatch):
    refit_individual = Refitter.refit_individual

    def reject_kmeans(refitter, individual):
        return None if individual.candidate.clusterer == "kmeans" else refit_individual(refitter, individual)

    monkeypatch.setattr(Refitter, "refit_individual", reject_kmeans)
    X, labels = generate_far_group(np.random.default_rng(0))
    assert adjusted_rand_score(labels, fit_to_target(X, labels, monkeypatch).labels_) == 1


def test_dependence_test_detects_mean_spread_and_level_but_not_noise_or_imputed_values():
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    is_imputed = rng.random(600) < 0.4
    numeric = rng.normal(size=(600, 50))
    numeric[:, 0] += labels
    numeric[:, 1] *= 1 + labels
    numeric[is_imputed, 2] = 3 * labels[is_imputed]
    codes = np.column_stack([rng.integers(3, size=600) + labels, rng.integers(3, size=600)])
    points = np.column_stack([(numeric - numeric.mean(axis=0)) / numeric.std(axis=0), codes])
    missing_mask = is_imputed[:, None] & (np.arange(52) == 2)
    is_dependent = detect_dependent_columns(points, np.arange(52) >= 50, missing_mask, labels)
    assert np.flatnonzero(is_dependent).tolist() == [0, 1, 50]
