import numpy as np
from scipy.stats import ks_2samp

from symdis.data.imputation import compute_missing_distances, impute_missing_values
from symdis.data.reading import Column
from symdis.data.schema import Schema

NO_CATEGORICAL = np.zeros(3, dtype=bool)


def test_missing_distances_are_means_over_all_pairs():
    X = np.array([[1, 0], [4, 2], [np.nan, 2], [9, 1]])
    observed = np.array([1, 4, 9])
    expected = [np.abs(observed - observed[:, None]).mean(), (X[:, 1] != X[:, 1:]).mean()]
    np.testing.assert_allclose(
        compute_missing_distances(X, Schema((Column(), Column(kind="category")))), expected, 5e-3
    )


def test_imputation_follows_correlated_columns_and_preserves_the_distribution():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    X[:, 1] = X[:, 0] + 0.1 * X[:, 1]
    is_missing = np.column_stack([np.zeros(1000, bool), rng.random((1000, 2)) < 0.3])
    imputed = impute_missing_values(np.where(is_missing, np.nan, X), NO_CATEGORICAL)
    np.testing.assert_array_equal(imputed[~is_missing], X[~is_missing])
    assert np.abs(imputed - X)[is_missing[:, 1], 1].mean() < 0.2
    assert ks_2samp(imputed[is_missing[:, 2], 2], X[:, 2]).pvalue > 0.01


def test_categorical_and_cyclic_columns_are_predictors():
    rng = np.random.default_rng(0)
    level = rng.integers(4, size=600)
    hour = rng.uniform(0, 24, 600)
    X = np.column_stack([level, np.array([5, 0, 0, 5])[level], hour, np.cos(hour * np.pi / 12), rng.random((600, 20))])
    incomplete = X.copy()
    incomplete[:60, [1, 3]] = np.nan
    imputed = impute_missing_values(incomplete, np.arange(24) == 0, np.where(np.arange(24) == 2, 24.0, 0.0))
    assert np.abs(imputed - X)[:60, [1, 3]].mean(axis=0).max() < 0.3
