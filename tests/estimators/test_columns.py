"""The estimators on categorical and cyclic columns, sparse tables, and formulas with derived features."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from symdis import Dissimilarity, DissimilarityClustering, EvolvedClustering, ManyViewClustering

SMALL_SEARCH = {"generations": 1, "population_size": 12, "random_state": 0, "n_jobs": 1}
RNG = np.random.default_rng(0)
TRUE_LABELS = np.arange(90) % 3
FRAME = pd.DataFrame(
    {
        "name": [f"Person {chr(65 + index % 18)}" for index in range(90)],
        "x": RNG.normal(size=90) + 9 * TRUE_LABELS,
        "noise": RNG.normal(size=90),
        "site": np.array(["north", "south", "east"])[TRUE_LABELS],
    }
)


def fit_model(estimator_class, X, **parameters):
    options = {EvolvedClustering: SMALL_SEARCH, ManyViewClustering: {"generations": 2, "random_state": 0}}.get(
        estimator_class, {}
    )
    return estimator_class(n_clusters=3, **options, **parameters).fit(X)


@pytest.mark.parametrize("estimator_class", [DissimilarityClustering, EvolvedClustering, ManyViewClustering])
@settings(max_examples=3, deadline=None, derandomize=True)
@given(seed=st.integers(0, 99), names=st.permutations(["ash", "elm", "fir", "oak", "7", "12"]))
def test_labels_are_invariant_to_level_names(estimator_class, seed, names):
    rng = np.random.default_rng(seed)
    codes = pd.DataFrame({"a": np.arange(60) % 4, "b": rng.integers(6, size=60), "c": rng.integers(2, size=60)})
    numbers = pd.DataFrame({"x": rng.normal(size=60) + codes["a"]}).mask(rng.random((60, 1)) < 0.1)
    missing = rng.random(codes.shape) < 0.1
    first, second = (
        fit_model(
            estimator_class, numbers.join(codes.map(level_names.__getitem__).mask(missing)), categorical=list(codes)
        )
        for level_names in ("uvwxyz", names)
    )
    np.testing.assert_array_equal(first.labels_, second.labels_)


@pytest.mark.parametrize("estimator_class", [DissimilarityClustering, EvolvedClustering])
def test_string_columns_are_clustered_as_categories(estimator_class):
    text = FRAME[["name", "site"]].assign(colour=np.array(["red", "blue", "grey"])[TRUE_LABELS])
    assert adjusted_rand_score(TRUE_LABELS, fit_model(estimator_class, text).labels_) == 1
    with pytest.raises(ValueError, match="nothing to cluster by"):
        fit_model(estimator_class, text, numeric_only=True)


@pytest.mark.parametrize("estimator_class", [DissimilarityClustering, EvolvedClustering])
def test_cyclic_cluster_may_span_midnight(estimator_class):
    hours = pd.DataFrame({"hour": (8 * TRUE_LABELS + RNG.normal(size=90)) % 24})
    model = fit_model(estimator_class, hours, cyclic={"hour": 24}, clusterer="kmeans")
    assert adjusted_rand_score(TRUE_LABELS, model.labels_) == 1
    assert set(model.predict(pd.DataFrame({"hour": [23.9, 0.1, 48, -0.5]}))) == {model.labels_[0]}


@pytest.mark.parametrize("estimator_class", [DissimilarityClustering, EvolvedClustering])
def test_values_of_excluded_columns_are_not_saved(estimator_class, tmp_path):
    fit_model(estimator_class, FRAME, exclude=["site"]).save(tmp_path / "model.json")
    assert not any(value in (tmp_path / "model.json").read_text() for value in ("Person", "north"))


def test_predict_needs_only_columns_of_formula():
    model = DissimilarityClustering("2*d1", n_clusters=3).fit(FRAME)
    np.testing.assert_array_equal(model.predict(FRAME[["x"]]), model.labels_)
    np.testing.assert_array_equal(model.predict(FRAME.assign(noise="broken")), model.labels_)
    with pytest.raises(ValueError, match="lacks columns that are needed: 'x'"):
        model.predict(FRAME[["noise"]])


def test_centres_are_means_of_features():
    X = np.exp(RNG.normal(size=(90, 2)) / 2 + 3 * TRUE_LABELS[:, None])
    model = DissimilarityClustering("sqrt(square(d[log(x0)]) + square(d[log(x1)]))", n_clusters=3).fit(X)
    reference = KMeans(3, n_init=5, random_state=0).fit(np.log(X))
    points, expected = np.sort(model.classifier_.points, axis=0), np.sort(reference.cluster_centers_, axis=0)
    np.testing.assert_allclose(points, expected, atol=0.1)  # the points are rounded
    assert model.predict([[np.nan, X[2, 1]]]) == model.labels_[2]


def test_named_formula_binds_to_columns_and_levels_of_another_table():
    text = 'd[log(x0 + 9)] + 9*d[level(x1, "east")] + d[level(x1, "west")]'
    formula = Dissimilarity.parse(text, feature_names=["x", "site"])
    model = DissimilarityClustering(formula, n_clusters=2).fit(FRAME)
    assert adjusted_rand_score(TRUE_LABELS == 2, model.labels_) == 1
    np.testing.assert_allclose(model.dissimilarity_.pairwise(FRAME), formula.pairwise(FRAME))


def test_refit_keeps_cluster_numbers_of_previous_model():
    model = DissimilarityClustering("d1", n_clusters=3).fit(FRAME)
    previous_labels = model.labels_
    for seed in range(1, 4):
        np.testing.assert_array_equal(
            model.set_params(random_state=seed).fit(FRAME, previous=model).labels_, previous_labels
        )


def test_misspelled_dissimilarity_name_raises():
    with pytest.raises(ValueError, match="Did you mean 'euclidean'"):
        DissimilarityClustering("euclidian").fit(FRAME)


@pytest.mark.parametrize(
    ("estimator_class", "parameters"),
    [(DissimilarityClustering, {}), (DissimilarityClustering, {"dissimilarity": "cosine"}), (EvolvedClustering, {})],
)
def test_sparse_and_dense_input_give_equal_labels(estimator_class, parameters):
    X = RNG.poisson(0.2 + 5 * (np.arange(12) % 3 == TRUE_LABELS[:, None]))
    model = fit_model(estimator_class, sparse.csr_matrix(X), **parameters)
    np.testing.assert_array_equal(model.labels_, fit_model(estimator_class, X, **parameters).labels_)
    np.testing.assert_array_equal(model.predict(X), model.predict(sparse.coo_array(X)))


def test_sparse_input_is_not_densified():
    X = sparse.random_array((60_000, 1_000), density=0.003, rng=np.random.default_rng(0))
    tracemalloc.start()
    DissimilarityClustering(n_clusters=2, sample_size=200, n_jobs=1).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(X.shape) / 3
