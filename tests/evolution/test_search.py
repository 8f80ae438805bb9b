"""Determinism, interruption, checkpoints and error handling of the search paths."""

import itertools
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris, load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.preprocessing import minmax_scale

from symdis import Dissimilarity, EvolvedClustering
from symdis.evolution import population
from symdis.evolution.published import TreeGenerator, cross_subtrees
from symdis.formula.operators import OPERATORS

WINE = load_wine().data
SMALL_SEARCH = {"population_size": 24, "generations": 6, "patience": None, "random_state": 0}
SCRIPT = f"""
from sklearn.datasets import load_wine
from symdis import EvolvedClustering
for create_model in (EvolvedClustering, EvolvedClustering.paper):
    model = create_model(n_clusters=3, **{SMALL_SEARCH}).fit(load_wine().data)
    print(model.dissimilarity_, model.labels_.tolist())
"""
parametrize_searches = pytest.mark.parametrize("create_model", [EvolvedClustering, EvolvedClustering.paper])


def assert_same_result(first, second):
    assert first.dissimilarity_ == second.dissimilarity_
    np.testing.assert_array_equal(first.labels_, second.labels_)
    pd.testing.assert_frame_equal(first.formulas_, second.formulas_)
    pd.testing.assert_frame_equal(first.history_.drop(columns="seconds"), second.history_.drop(columns="seconds"))


def compute_min_cluster_size(X, labels):
    return float(np.bincount(labels).min())


@parametrize_searches
def test_result_is_independent_of_thread_count(create_model, monkeypatch):
    monkeypatch.setattr(population, "MIN_PAIRS_FOR_THREADS", 0)
    assert_same_result(*(create_model(n_clusters=3, n_jobs=n_jobs, **SMALL_SEARCH).fit(WINE) for n_jobs in (1, 3)))


def test_result_is_independent_of_hash_seed():
    outputs = {
        subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in ("1", "2")
    }
    assert len(outputs) == 1


@pytest.mark.parametrize("clusterer", ["kmeans", "hdbscan", "agglomerative", "graph"])
def test_published_search_reports_silhouette_of_labels(clusterer):
    X = load_iris().data
    model = EvolvedClustering.paper(clusterer, 3, **SMALL_SEARCH).fit(X)
    is_clustered = model.labels_ >= 0
    expected = (
        silhouette_score(minmax_scale(X)[is_clustered], model.labels_[is_clustered], metric="sqeuclidean")
        * is_clustered.mean()
    )
    assert model.fitness_ == pytest.approx(expected, abs=1e-6)
    assert model.history_["generation"].tolist() == list(range(7))
    assert model.history_["best_fitness"].is_monotonic_increasing
    np.testing.assert_array_equal(model.under(model.dissimilarity_).fit(X).labels_, model.labels_)


def test_paper_preset_matches_published_parameters():
    model = EvolvedClustering.paper()
    assert (model.population_size, model.tournament_size, model.n_elites, model.generations) == (256, 7, 10, 100)
    assert (model.crossover_probability, model.mutation_probability, model.max_depth) == (0.8, 0.2, 7)


def test_ramped_trees_and_crossover_respect_bounds():
    rng, generator = Random(0), TreeGenerator(list(OPERATORS.values()), range(3))
    trees = [generator.generate_half_and_half(rng, 2, 6) for _ in range(200)]
    assert {tree.depth for tree in trees} == {2, 3, 4, 5, 6}
    for first, second in itertools.pairwise(trees):
        assert {node for node in cross_subtrees(first, second, rng).walk() if not node.args} <= {
            *first.walk(),
            *second.walk(),
        }


@parametrize_searches
def test_resumed_search_equals_uninterrupted_search(create_model, tmp_path):
    path = tmp_path / "search.json"
    create_model(n_clusters=3, checkpoint=path, **SMALL_SEARCH | {"generations": 3}).fit(WINE)
    assert_same_result(
        create_model(n_clusters=3, checkpoint=path, **SMALL_SEARCH).fit(WINE),
        create_model(n_clusters=3, **SMALL_SEARCH).fit(WINE),
    )


def test_killed_fit_resumes_to_same_result(tmp_path):
    path = tmp_path / "search.json"
    script = f"""
import itertools, os
from sklearn.datasets import load_wine
from symdis import EvolvedClustering
call_counter = itertools.count()
def compute_min_cluster_size(X, labels):
    if next(call_counter) == 70:
        os.kill(os.getpid(), 9)
    return float(min((labels == label).sum() for label in range(3)))
EvolvedClustering(3, fitness=compute_min_cluster_size, checkpoint={str(path)!r}, **{SMALL_SEARCH}).fit(load_wine().data)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert 0 < len(json.loads(path.read_text())["history"]) < 7
    resumed = EvolvedClustering(3, fitness=compute_min_cluster_size, checkpoint=path, **SMALL_SEARCH).fit(WINE)
    assert_same_result(resumed, EvolvedClustering(3, fitness=compute_min_cluster_size, **SMALL_SEARCH).fit(WINE))


def test_mismatched_checkpoint_is_rejected_and_unchanged(tmp_path):
    path = tmp_path / "search.json"
    model = EvolvedClustering(3, checkpoint=path, **SMALL_SEARCH).fit(WINE)
    stored = path.read_text()
    with pytest.raises(ValueError, match="other data or settings"):
        model.fit(WINE[1:])
    with pytest.raises(ValueError, match="made with random_state=0"):
        model.set_params(random_state=1).fit(WINE)
    assert path.read_text() == stored
    for text, message in [(stored[:99], "damaged"), (stored.replace('"version": 3', '"version": 4'), "version 4")]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            model.fit(WINE)


@pytest.mark.parametrize("name", ["default", "paper"])
def test_version_1_checkpoint_loads_and_resumes(name, tmp_path):
    """The files hold two generations on the wine table, as symdis 0.1.0 wrote them."""
    path = shutil.copy(Path(__file__).parent / "version1" / f"{name}.json", tmp_path)
    stored = json.loads(Path(path).read_text())
    options = {"n_clusters": 3, "generations": 5, "patience": None, "random_state": 0}
    create_model = (
        EvolvedClustering
        if name == "default"
        else lambda **overrides: EvolvedClustering.paper(population_size=24, **overrides)
    )
    model = create_model(checkpoint=path, **options).fit(WINE)
    assert model.history_[:3].to_dict("records") == stored["history"]
    assert len(model.history_) == 6
    assert json.loads(Path(path).read_text())["version"] == 3
    if name == "paper":
        assert_same_result(model, create_model(**options).fit(WINE))
    with pytest.raises(ValueError, match="other data or settings"):
        create_model(
            checkpoint=shutil.copy(Path(__file__).parent / "version1" / f"{name}.json", tmp_path), **options
        ).fit(WINE[1:])


@pytest.mark.parametrize("name", ["default", "categories", "paper"])
def test_version_2_checkpoint_loads_and_resumes(name, tmp_path):
    fixtures = Path(__file__).parent / "version2"
    script = runpy.run_path(str(fixtures / "make.py"))
    create_model, X = script["create_model"], script["get_input"](name)
    path = Path(shutil.copy(fixtures / f"{name}.json", tmp_path))
    stored_history = json.loads(path.read_text())["history"]
    with pytest.raises(ValueError, match="other data or settings"):
        create_model(name, checkpoint=path).fit(X[1:])
    model = create_model(name, generations=4, checkpoint=path).fit(X)
    assert model.history_[:3].to_dict("records") == stored_history
    assert len(model.history_) == 5
    if name == "paper":
        assert_same_result(model, create_model(name, generations=4).fit(X))


def test_max_time_keeps_best_candidate():
    model = EvolvedClustering(3, generations=10**6, patience=None, max_time=0).fit(WINE)
    assert (model.stop_reason_, model.n_clusters_, model.formulas_["chosen"].sum()) == ("max_time", 3, 1)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_interrupt_keeps_best_candidate(n_jobs, monkeypatch):
    monkeypatch.setattr(population, "MIN_PAIRS_FOR_THREADS", 0)
    call_counter = itertools.count()

    def score_and_interrupt(X, labels):
        if next(call_counter) == 60:
            os.kill(os.getpid(), signal.SIGINT)
        return compute_min_cluster_size(X, labels)

    model = EvolvedClustering(3, fitness=score_and_interrupt, generations=500, patience=None, n_jobs=n_jobs).fit(WINE)
    assert (model.stop_reason_, model.n_clusters_) == ("interrupted", 3)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_custom_fitness_gets_rows_in_original_order_and_units():
    def score_by_alcohol(X, labels):
        np.testing.assert_array_equal(X, WINE)
        return -sum(X[labels == label, 0].var() * np.mean(labels == label) for label in (0, 1))

    model = EvolvedClustering(2, fitness=score_by_alcohol, random_state=0).fit(WINE)
    assert model.dissimilarity_.columns == {0}
    assert model.fitness_ == score_by_alcohol(WINE, model.labels_)


def test_initial_formula_is_in_table_units():
    initial_formula = Dissimilarity.parse("100*d0 + d12 + 300*d6", 13)
    expected_labels = (
        EvolvedClustering.paper("kmeans", 3, generations=0).fit(WINE).under(initial_formula).fit(WINE).labels_
    )

    def score_agreement(X, labels):
        return -len(set(zip(labels, expected_labels, strict=True)))

    model = EvolvedClustering.paper(
        "kmeans", 3, fitness=score_agreement, initial_formulas=[initial_formula], **SMALL_SEARCH
    ).fit(WINE)
    assert model.history_["best_fitness"][0] == model.fitness_ == -3


@pytest.mark.parametrize("clusterer", ["kmeans", "hdbscan", "agglomerative", "graph"])
def test_failing_candidates_score_worst_and_search_continues(clusterer):
    failing_formulas = ["d0*1e30*1e30", "d0*1e30*1e30 - d1*1e30*1e30", "3"]
    model = EvolvedClustering.paper(clusterer, 3, initial_formulas=failing_formulas, **SMALL_SEARCH).fit(
        load_iris().data
    )
    assert model.history_["n_failed"][0] >= 3
    assert model.fitness_ > 0


def test_non_finite_fitness_raises():
    with pytest.raises(ValueError, match="not finite"):
        EvolvedClustering(3, fitness=lambda X, labels: np.nan, **SMALL_SEARCH).fit(WINE)


def test_progress_bar_goes_to_standard_error(capsys):
    EvolvedClustering(3, verbose=True, **SMALL_SEARCH).fit(WINE)
    out, err = capsys.readouterr()
    assert not out
    assert "Searching" in err


@pytest.mark.parametrize("seed", [0, 2])
def test_rows_with_missing_values_between_clusters_do_not_change_n_clusters(seed):
    rng = np.random.default_rng(seed)
    X = np.array([[0.0, 0], [0, 8], [8, 8]])[rng.integers(3, size=300)] + rng.normal(size=(300, 2))
    X[::20, 0] = np.nan
    model = EvolvedClustering(random_state=0).fit(X)
    assert model.n_clusters_ == 3
    assert model.fitness_ > 0.9 * model.history_["best_fitness"].iloc[-1]


@pytest.mark.parametrize("guided", [True, False])
@pytest.mark.parametrize("fitness", ["evidence", "silhouette"])
def test_each_search_path_recovers_separated_clusters(guided, fitness):
    X, true_labels = make_blobs(120, centers=[[0, 0], [12, 0], [0, 12]], random_state=0)
    model = EvolvedClustering((2, 4), guided=guided, fitness=fitness, **SMALL_SEARCH).fit(X)
    assert adjusted_rand_score(true_labels, model.labels_) > 0.9
    assert (len(model.alternatives_) > 1) == (guided and fitness == "evidence")


def test_cache_evicts_least_recently_used_key(monkeypatch):
    monkeypatch.setattr(population, "CACHE_SIZE", 2)
    cache = population.LRUCache()
    cache.put("first", 0.0)
    cache.put("second", 1.0)
    cache.get("first")
    cache.put("third", 2.0)
    assert [cache.get(key) for key in ("first", "second", "third")] == [0.0, None, 2.0]
