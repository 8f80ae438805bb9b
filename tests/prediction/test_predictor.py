"""The methods of `PredictionMixin`."""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs, make_moons
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score

import symdis
from symdis import Dissimilarity, DissimilarityClustering, EvolvedClustering
from symdis.prediction.predictor import RevealingModelWarning

FAST_PARAMETERS = {"generations": 1, "population_size": 8, "random_state": 0}


def generate_customers(seed=0, n_rows=300):
    rng = np.random.default_rng(seed)
    group = np.arange(n_rows) % 3
    return pd.DataFrame(
        {
            "spend": 6.0 * group + rng.normal(size=n_rows),
            "visits": 5.0 * (group == 1) + rng.normal(size=n_rows),
            "noise": rng.normal(size=n_rows),
            "plan": np.array(["basic", "plus", "max"])[group],
        }
    )


@pytest.fixture(scope="module")
def model():
    return DissimilarityClustering(n_clusters=3).fit(generate_customers())


def test_all_missing_and_distant_rows_are_rejected_with_a_reason(model):
    rows = [[None, None, None, None], [None, None, None, "new"], [600, 500, 0, "plus"], [None, 900, 0, "max"]]
    new_rows = pd.DataFrame(
        [*rows, [None, None, None, "max"], [12, 0, 0, "new"]], list("abcdef"), generate_customers().columns
    )
    table = model.assign(new_rows, confidence=True)
    assert table.index.equals(new_rows.index)
    assert table["cluster"].tolist() == [-1] * 4 + [model.labels_[2]] * 2 == model.predict(new_rows).tolist()
    assert table["reason"].tolist() == ["nothing to go on"] * 2 + ["far from every cluster"] * 2 + [""] * 2
    assert table["confidence"][:4].tolist() == [0] * 4
    assert table["runner_up"][:4].tolist() == [-1] * 4
    assert table["outlier_score"].isna().tolist() == [True] * 2 + [False] * 4


def test_all_missing_row_is_rejected_although_an_axis_imputes_it():
    X = generate_customers()[["spend", "visits"]].to_numpy(copy=True)
    X[0] = np.nan
    formula = "d[a] where g = group([x0, x1], [6, 2]); a = axis(g, [1, 0.1])"
    model = DissimilarityClustering(formula, n_clusters=3).fit(X)
    assert np.flatnonzero(model.labels_ < 0).tolist() == [0]
    assert (model.predict(X) == model.labels_).all()


@pytest.mark.parametrize("clusterer", ["kmeans", "adaptive_kmeans", "robust_linkage", "agglomerative"])
def test_heavy_tails_keep_their_cluster(clusterer):
    rng = np.random.default_rng(0)
    training_rows, new_rows = rng.standard_t(2, (2, 900, 3)) + 40 * np.eye(3)[np.arange(900) % 3]
    model = DissimilarityClustering(clusterer=clusterer, n_clusters=3, sample_size=200).fit(training_rows)
    assert model.labels_.min() == 0
    assert (model.predict(training_rows) == model.labels_).all()
    assert (model.predict(new_rows) < 0).mean() <= 0.01


@pytest.mark.parametrize("clusterer", ["kmeans", "adaptive_kmeans", "robust_linkage", "agglomerative", None])
def test_memberships_agree_with_the_labels(clusterer):
    X = generate_customers()
    model = DissimilarityClustering(clusterer=clusterer, n_clusters=None if clusterer is None else 3).fit(X)
    memberships = model.predict_proba(X)
    table = model.assign(X, confidence=True)
    is_assigned = model.labels_ >= 0
    np.testing.assert_allclose(memberships.sum(axis=1), is_assigned)
    ranking = model.clusters_[np.argsort(-memberships, axis=1, kind="stable")]
    assert (ranking[is_assigned, :2] == table[["cluster", "runner_up"]][is_assigned]).all(axis=None)
    assert np.median(model.outlier_scores(generate_customers(1))) == pytest.approx(1, abs=0.35)


def test_high_confidence_rows_are_more_accurate():
    X, y = make_blobs(900, centers=[[0, 0], [2.5, 0], [0, 2.5]], random_state=0)
    model = DissimilarityClustering(n_clusters=3).fit(X)
    confident_indices = np.argsort(-model.predict_proba(X).max(axis=1))[:450]
    assert (
        adjusted_rand_score(y[confident_indices], model.labels_[confident_indices])
        > adjusted_rand_score(y, model.labels_) + 0.2
    )


def test_contributions_to_a_euclidean_margin_are_the_differences_of_squares():
    X = generate_customers().drop(columns="plan")
    model = DissimilarityClustering(n_clusters=3).fit(X)
    table, centres = model.explain(X), model.classifier_.points
    expected = (X - centres[table["runner_up"]]) ** 2 - (X - centres[table["cluster"]]) ** 2
    np.testing.assert_allclose(table[X.columns], expected, atol=1e-5)
    np.testing.assert_allclose(table["margin"], expected.sum(axis=1), atol=1e-5)


def test_contributions_propagate_through_axes_to_the_columns():
    """A rotation preserves Euclidean distances, so it must preserve each column's contribution."""
    X = generate_customers()[["spend", "visits"]]
    rotated = (
        "sqrt(square(d[a]) + square(d[b])) where g = group([x0, x1]); a = axis(g, [0.6, 0.8]); b = axis(g, [-0.8, 0.6])"
    )
    expected, actual = (
        DissimilarityClustering(formula, n_clusters=3).fit(X).explain(X) for formula in ("euclidean", rotated)
    )
    np.testing.assert_allclose(actual[X.columns], expected[X.columns], rtol=0.05, atol=1)  # centres are rounded


@pytest.mark.parametrize("clusterer", ["adaptive_kmeans", "robust_linkage"])
@pytest.mark.parametrize(
    "formula",
    [
        "max(d0, d1) + min(d2, 0.5) + d3",
        'd[unit(h, 0)] + d[unit(h, 1)] where g = group([log(x0 + 9), x1, x2, level(x3, "max")], [2, 1, 0, 0.3]); '
        "a = axis(g, [5, 0, 0.01, 1], -13); b = axis(g, [0, 1, 0.01, 0], -2); h = group([a, b])",
    ],
)
def test_contributions_sum_to_the_margin_and_are_small_for_noise(formula, clusterer):
    X = generate_customers()
    X.iloc[0] = None
    X.iloc[1:20, 1] = None
    dissimilarity = Dissimilarity.parse(formula, feature_names=X.columns, levels={3: ("basic", "plus", "max")})
    table = DissimilarityClustering(dissimilarity, clusterer=clusterer, n_clusters=3).fit(X).explain(X)
    assert table.iloc[0, 2:].isna().all()
    np.testing.assert_allclose(table[X.columns][1:].sum(axis=1), table["margin"][1:], atol=1e-9)
    assert table["margin"].min() >= 0
    assert table["noise"].abs().mean() < table["spend"].abs().mean() / 10


def test_explain_renames_a_column_that_collides_with_its_own():
    X = generate_customers().rename(columns={"spend": "margin"})
    assert list(DissimilarityClustering(n_clusters=3).fit(X).explain(X).columns[2:4]) == ["margin", "margin (column)"]


def test_drift_covers_columns_that_the_formula_does_not_read():
    model = DissimilarityClustering("d0", n_clusters=3).fit(generate_customers())
    new_rows = generate_customers(1)
    assert model.drift(new_rows).empty
    assert model.drift(new_rows.assign(visits=new_rows["visits"] * 100))["column"].tolist() == ["visits"]


def test_sparse_and_dense_input_give_equal_results():
    X = np.maximum(generate_customers().drop(columns="plan").to_numpy() - 1, 0)
    results = []
    for rows in X, sparse.csr_array(X):
        model = DissimilarityClustering(n_clusters=3).fit(rows)
        clusters = model.labels_[:3]
        results.append([model.describe().loc[clusters], model.centres().loc[clusters], model.explain(rows).iloc[:, 2:]])
    for first, second in zip(*results, strict=True):
        pd.testing.assert_frame_equal(first.reset_index(drop=True), second.reset_index(drop=True))


def collect_floats(value):
    if isinstance(value, dict | list):
        return set().union(*map(collect_floats, value.values() if isinstance(value, dict) else value))
    return {value} if isinstance(value, float) else set()


@pytest.mark.parametrize(
    "model",
    [
        DissimilarityClustering(),
        DissimilarityClustering(clusterer="robust_linkage", n_clusters=2),
        DissimilarityClustering(n_clusters=3),
        EvolvedClustering(1),
        EvolvedClustering(**FAST_PARAMETERS),
        EvolvedClustering(3, clusterer="mixture", **FAST_PARAMETERS),
        EvolvedClustering(3, clusterer="kmeans", min_share=0.1, **FAST_PARAMETERS),
    ],
)
def test_a_saved_model_holds_no_value_of_any_row_and_gives_equal_results(model, tmp_path):
    X = pd.DataFrame(np.vstack([make_moons(200, noise=0.05, random_state=0)[0], [30.123, 40.456]]), columns=["x", "y"])
    X["secret"] = np.where(X["x"] > 0.5, "hush", "psst")
    with warnings.catch_warnings(action="error"):
        model.set_params(exclude=["secret"]).fit(X).save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    assert collect_floats(json.loads(text)).isdisjoint(X[["x", "y"]].to_numpy().ravel())
    assert "hush" not in text
    loaded = symdis.load(tmp_path / "model.json")
    for compute_result in (
        lambda fitted: fitted.describe(),
        lambda fitted: fitted.explain(X),
        lambda fitted: fitted.assign(X, True),
        lambda fitted: fitted.drift(X * 2),
    ):
        pd.testing.assert_frame_equal(compute_result(loaded), compute_result(model))


def test_a_heavily_weighted_row_is_not_a_prototype():
    X = make_moons(200, noise=0.05, random_state=0)[0]
    model = EvolvedClustering(2, clusterer="spectral", **FAST_PARAMETERS).fit(
        X, sample_weight=np.where(X[:, 0] > 1.9, 50, 1)
    )
    coordinates = model.dissimilarity_.coordinates(X)
    assert not np.isclose(model.classifier_.points[:, None], coordinates, rtol=1e-12, atol=0).all(axis=2).any()


def test_a_refit_keeps_nonconsecutive_cluster_numbers(tmp_path):
    X = generate_customers()
    previous_model = EvolvedClustering(3, **FAST_PARAMETERS).fit(X)
    remaining_rows = X[previous_model.labels_ != 1]
    EvolvedClustering(2, **FAST_PARAMETERS).fit(remaining_rows, previous=previous_model).save(tmp_path / "model.json")
    model = symdis.load(tmp_path / "model.json")
    assert (
        model.labels_.tolist()
        == model.predict(remaining_rows).tolist()
        == previous_model.predict(remaining_rows).tolist()
    )
    assert model.changes_["change"].tolist() == ["kept", "vanished", "kept"]
    assert model.describe().index.tolist() == model.clusters_.tolist() == [0, 2]
    assert (model.clusters_[model.predict_proba(remaining_rows).argmax(axis=1)] == model.labels_).all()
    assert (model.explain(remaining_rows)["runner_up"] == 2 - model.labels_).all()


def test_a_model_that_holds_rows_warns_on_save_and_export(tmp_path):
    model = DissimilarityClustering(clusterer="hdbscan").fit(generate_customers())
    for export in (lambda: model.save(tmp_path / "model.json"), lambda: model.to_sql("t"), model.to_python):
        with pytest.warns(RevealingModelWarning, match="holds 300 rows"):
            export()


def test_an_alternative_model_that_discloses_rows_is_not_saved(tmp_path):
    model = EvolvedClustering(**FAST_PARAMETERS).fit(generate_customers())
    n_clusters, alternative = next(iter(model.alternative_models_.items()))
    alternative.classifier_ = replace(alternative.classifier_, sizes=np.ones_like(alternative.classifier_.sizes))
    model.save(tmp_path / "model.json")
    saved = symdis.load(tmp_path / "model.json")
    assert set(model.alternatives_.index) - set(saved.alternatives_.index) == {n_clusters}
    assert set(model.alternative_models_) - set(saved.alternative_models_) == {n_clusters}


def test_a_version_1_model_labels_and_exports_but_cannot_describe():
    fixture_directory = Path(__file__).parents[1] / "persistence" / "version1"
    model, X = symdis.load(fixture_directory / "evolved.json"), pd.read_csv(fixture_directory / "table.csv")
    module = {}
    with warnings.catch_warnings(action="ignore", category=RevealingModelWarning):
        exec(model.to_python(), module)
    assert module["predict"](X).tolist() == model.assign(X)["cluster"].tolist()
    for call in (model.describe, lambda: model.predict_proba(X), lambda: model.drift(X)):
        with pytest.raises(ValueError, match="Fit it again"):
            call()


def test_unsupported_calls_raise_with_the_cause():
    X = np.random.default_rng(0).normal(size=(20, 501))
    with pytest.raises(ValueError, match="too large for a query: it needs 501 columns"):
        DissimilarityClustering(n_clusters=2).fit(X).to_sql("t")
    with pytest.raises(ValueError, match="the cosine"):
        DissimilarityClustering("cosine", n_clusters=2).fit(X).explain(X)
    for call in (lambda model: model.describe(), lambda model: model.to_sql("t"), lambda model: model.assign(X)):
        with pytest.raises(NotFittedError):
            call(DissimilarityClustering())
