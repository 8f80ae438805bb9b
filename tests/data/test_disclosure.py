import numpy as np
import pytest
from scipy import sparse

from symdis.data.disclosure import round_means, round_significant, round_to_grid, top_code


def test_top_coding_hides_up_to_four_outliers_at_each_end():
    X = np.random.default_rng(0).normal(size=(200, 2))
    near, far = X.copy(), X.copy()
    near[:8, 0], far[:8, 0] = [50, 60, 70, 80, -50, -60, -70, -80], [1e3, 1e4, 1e5, 1e300, -99, -1e3, -1e4, -1e300]
    np.testing.assert_array_equal(top_code(near), top_code(far))
    np.testing.assert_array_equal(top_code(near)[8:], X[8:])


@pytest.mark.parametrize("n_rows", [10, 30, 1000])
def test_top_coding_keeps_a_cluster_of_five_rows(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 3))
    X[:5] += 1000
    np.testing.assert_array_equal(top_code(X), X)


def test_a_column_with_four_distinct_or_observed_values_becomes_constant():
    X = np.tile([7.0, np.nan, 0.0], (50, 1))
    X[:4] = np.arange(12).reshape(4, 3) + 0.5
    coded = top_code(X, np.array([False, False, True]))
    np.testing.assert_array_equal(coded, np.column_stack([np.full(50, 7), X[:, 1] * 0, X[:, 2]]))


@pytest.mark.parametrize("n_rows", [3, 12, 80])
def test_sparse_and_dense_tables_are_top_coded_alike(n_rows):
    rng = np.random.default_rng(0)
    X = rng.standard_cauchy((n_rows, 60)) + rng.choice([-500, 0, 500], 60)
    X[rng.random(X.shape) >= np.linspace(0, 1, 60)] = 0
    X[rng.random(X.shape) < 0.1] = X[:, 7] = np.nan
    np.testing.assert_array_equal(top_code(sparse.csr_array(X)).toarray(), top_code(X))


def test_rounding_gives_short_decimals_and_passes_special_values_through():
    assert round_to_grid(np.array([0.31, 1234, 5.5]), np.array([0.07, 30, 0])).tolist() == [0.3, 1250, 5.5]
    np.testing.assert_array_equal(round_significant([0.012345, 0, np.inf, np.nan]), [0.0123, 0, np.inf, np.nan])


def test_the_difference_of_two_rounded_means_does_not_reveal_a_row():
    X = np.random.default_rng(0).normal(size=(100, 500))
    full_means, reduced_means = (round_means(rows.mean(axis=0), np.ptp(rows, axis=0), len(rows)) for rows in (X, X[1:]))
    assert np.std(100 * full_means - 99 * reduced_means - X[0]) > 1
    assert np.std(full_means - X.mean(axis=0)) < 0.1 / 3  # a third of the standard error
