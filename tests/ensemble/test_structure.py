"""The test for cluster structure, and its null tables."""

import numpy as np
import pytest
from scipy.special import expit

from symdis.ensemble.selection import has_cluster_structure
from symdis.ensemble.structure import draw_null_table


def draw_binary_items(rng, row_count=400, item_count=12):
    factor = rng.normal(size=(row_count, 1))
    return (rng.random((row_count, item_count)) < expit(1.7 * factor + rng.normal(size=item_count))).astype(float)


def test_null_table_keeps_margins_and_correlations():
    rng = np.random.default_rng(0)
    X = draw_binary_items(rng)
    null_table = draw_null_table(X, np.zeros(X.shape[1], bool), rng)
    np.testing.assert_array_equal(np.sort(null_table, axis=0), np.sort(X, axis=0))
    assert np.abs(np.corrcoef(null_table.T) - np.corrcoef(X.T)).mean() < 0.02
    assert (null_table != X).mean() > 0.2


@pytest.mark.parametrize("seed", range(3))
def test_items_of_one_latent_factor_are_not_structure(seed):
    X = draw_binary_items(np.random.default_rng(seed))
    assert not has_cluster_structure(X, None, (X.mean(axis=1) > 0.5).astype(int))


def test_one_cluster_has_no_structure():
    assert not has_cluster_structure(np.repeat([[0.0], [9.0]], 20, axis=0), None, np.zeros(40, int))


def test_independent_discrete_columns_and_one_outlier_are_not_structure():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 2, 400), rng.integers(0, 4, 400), rng.normal(size=(400, 3))])
    X[0, 2] = 1e6
    categorical = np.arange(5) == 1
    for labels in (X[:, 0], X[:, 1]):
        assert not has_cluster_structure(X, categorical, labels.astype(int))
    shifted = np.where(categorical, X, X + 9 * X[:, [0]])
    assert has_cluster_structure(shifted, categorical, X[:, 0].astype(int))
