import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import f_oneway, kurtosis
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier

from symdis.datasets import FAMILIES, add_noise_columns, generate


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.sampled_from(FAMILIES), st.integers(0, 40), st.integers(2, 9), st.integers(1, 6), st.integers(0, 99))
def test_shape_and_repeatability(family, extra_row_count, n_columns, n_clusters, seed):
    size = (n_clusters + extra_row_count, n_columns)
    X, y = generate(family, *size, n_clusters, random_state=seed)
    assert X.shape == size
    assert np.isfinite(X).all()
    assert set(y) == set(range(n_clusters))
    assert np.array_equal(X, generate(family, *size, n_clusters, random_state=seed)[0])
    assert not np.array_equal(X, generate(family, *size, n_clusters, random_state=seed + 1)[0])


@pytest.mark.parametrize("family", FAMILIES)
def test_classifier_recovers_the_labels(family):
    X, y = generate(family, n_columns=24 if family == "own_columns" else 6, random_state=0)
    classifiers = KNeighborsClassifier(), LinearDiscriminantAnalysis(), RandomForestClassifier(30, random_state=0)
    assert max(classifier.fit(X[:300], y[:300]).score(X[300:], y[300:]) for classifier in classifiers) > 0.9


@pytest.mark.parametrize("family", ["ellipsoids", "curves"])
def test_k_means_fails_on_elongated_clusters(family):
    X, y = generate(family, random_state=0)
    assert adjusted_rand_score(y, KMeans(4, n_init=3, random_state=0).fit_predict(X)) < 0.7


def test_families_have_their_documented_properties():
    X, y = generate("heavy_tails", random_state=0)
    assert kurtosis(X[y == 0]).mean() > 2
    sizes = np.bincount(generate("unequal_sizes", random_state=0)[1])
    assert 13 < sizes.max() / sizes.min() < 16
    levels = [len(set(column)) for column in generate("discrete_columns", random_state=0)[0].T]
    assert max(levels[1::2]) <= 5 < min(levels[::2])
    X, y = generate("noise_columns", n_columns=9, random_state=0)
    assert (f_oneway(*(X[y == label] for label in range(4))).pvalue < 1e-6).tolist() == [True] * 3 + [False] * 6


def test_noise_has_the_mean_std_of_the_input_columns():
    real = np.random.default_rng(0).normal(0, [2, 6], (5000, 2))
    X = add_noise_columns(real, 3, random_state=1)
    assert np.array_equal(X[:, :2], real)
    np.testing.assert_allclose(X[:, 2:].std(axis=0), 4, rtol=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"family": "blob"}, "Did you mean 'blobs'"),
        ({"n_rows": 3}, "n_rows must be an integer of at least 4"),
        ({"n_columns": 1}, "n_columns must be an integer of at least 2"),
        ({"separation": np.inf}, "separation must be a positive number"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        generate(**{"family": "blobs"} | arguments)
