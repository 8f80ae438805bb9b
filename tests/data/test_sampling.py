import numpy as np
import pytest
from scipy import sparse

from symdis.data.reading import Column
from symdis.data.sampling import compute_canonical_order, sample_rows, sample_uniform_indices, validate_sample_weight
from symdis.data.schema import Schema


@pytest.mark.parametrize("column_count", [2, 20])
def test_small_cluster_is_oversampled(column_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, column_count))
    X[:40, :2] += 10
    indices = sample_rows(X, 1000, rng)
    assert len(np.unique(indices)) == 1000
    assert np.count_nonzero(indices < 40) >= 15


@pytest.mark.parametrize("column_count", [1, 2, 10])
def test_heavy_tails_are_not_oversampled(column_count):
    X = np.random.default_rng(0).standard_t(3, size=(100_000, column_count))
    radii = np.linalg.norm(X, axis=1)
    indices = sample_rows(X, 1000, np.random.default_rng(1))
    assert np.count_nonzero(radii[indices] > np.quantile(radii, 0.99)) < 22


def test_canonical_order_is_independent_of_row_order_and_units():
    X = np.random.default_rng(0).integers(0, 4, (60, 3))
    np.testing.assert_array_equal(
        X[compute_canonical_order(X)], X[::-1][compute_canonical_order(X[::-1] * [2, 3, 0.1])]
    )


@pytest.mark.parametrize("column_count", [3, 70])
def test_canonical_order_sorts_by_every_column(column_count):
    X = np.random.default_rng(0).choice([0, 1, np.nan], (200, column_count), p=[0.98, 0.01, 0.01])
    expected = np.lexsort(X.T[::-1])[np.random.default_rng(0).permutation(200)]
    np.testing.assert_array_equal(compute_canonical_order(X), expected)
    np.testing.assert_array_equal(compute_canonical_order(sparse.csr_array(X)), expected)


def test_cyclic_wraparound_and_rare_levels_are_not_oversampled():
    rng = np.random.default_rng(0)
    hour = rng.normal(1.5, 0.5, 30_000) % 24
    level = np.where(rng.random(30_000) < 0.002, 9.0, 0.0)
    schema = Schema((Column(kind="cyclic", period=24), Column(kind="category")))
    indices = sample_rows(np.column_stack([hour, level]), 1000, rng, schema=schema)
    assert np.count_nonzero(hour[indices] > 12) < 8
    assert np.count_nonzero(level[indices]) < 8


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_small_cluster_of_a_wide_table_is_oversampled(convert):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.1, (10_000, 300)) * 1.0
    X[:30, :40] += 3
    assert np.count_nonzero(sample_rows(convert(X), 500, rng) < 30) >= 10


@pytest.mark.parametrize("size", [30, 500])
def test_rows_are_drawn_in_proportion_to_their_weights(size):
    rng = np.random.default_rng(0)
    X = rng.random((100, 2))
    weights = rng.exponential(size=100) ** 2
    weights[:20] = 0
    draw_counts = np.bincount(sample_rows(X, size, rng, weights=weights), minlength=100)
    assert draw_counts.sum() == min(size, 80) and not draw_counts[:20].any()
    assert np.abs(draw_counts - draw_counts.sum() * weights / weights.sum()).max() < 1


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 2], "each of the 3 rows"), ([1, -1, 1], "row 1 is -1"), ([1, 1, np.nan], "row 2"), ([0, 0, 1], "two rows")],
)
def test_invalid_weights_are_rejected(weights, message):
    with pytest.raises(ValueError, match=message):
        validate_sample_weight(weights, 3)


def test_uniform_indices_are_distinct_and_ascending():
    indices = sample_uniform_indices(1000, 50)
    assert len(indices) == 50
    assert (np.diff(indices) > 0).all()
    assert sample_uniform_indices(3, 50).tolist() == [0, 1, 2]
