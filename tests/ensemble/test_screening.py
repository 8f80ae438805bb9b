"""The selection of the scoring subset."""

import numpy as np

from symdis.datasets import generate
from symdis.ensemble.screening import select_scoring_subset

BLOBS, _ = generate("blobs", 400, 3, 3, separation=9, random_state=2)


def select_numeric_subset(values, **options):
    return select_scoring_subset(values, np.zeros(values.shape[1], dtype=bool), **options)


def test_duplicate_uninformative_and_mostly_missing_columns_are_excluded():
    rng = np.random.default_rng(0)
    mostly_missing = np.where(rng.random(400) < 0.95, np.nan, BLOBS[:, 1])
    X = np.column_stack([BLOBS, 32 - 1.8 * BLOBS[:, 0], mostly_missing, rng.normal(size=(400, 4))])
    assert select_numeric_subset(X).columns.tolist() == [0, 1, 2]


def test_duplicate_rows_are_excluded_unless_drawn_from_one_weighted_row():
    X = np.repeat(BLOBS, 2, axis=0)
    assert select_numeric_subset(X).rows.tolist() == list(range(0, 800, 2))
    assert len(select_numeric_subset(X, origins=np.arange(800) // 2).rows) == 800


def test_coincident_rows_of_a_discrete_table_are_kept():
    X = np.random.default_rng(0).integers(3, size=(300, 3)).astype(float)
    assert len(select_numeric_subset(X).rows) == 300
    assert len(select_numeric_subset(np.repeat(X, 4, axis=0)).rows) == 300


def test_isolated_distant_rows_are_outliers_and_a_small_distant_cluster_is_not():
    outliers = 200 * np.array([[1, 0, 0], [0, -1, 0], [-1, 1, 1], [0, 0, -1.0]])
    small_cluster = np.random.default_rng(0).normal(80, 1, (8, 3))
    subset = select_numeric_subset(np.vstack([BLOBS, outliers, small_cluster]))
    assert np.flatnonzero(subset.outlier_mask).tolist() == [400, 401, 402, 403]


def test_cellwise_outliers_are_imputed():
    rng = np.random.default_rng(0)
    X, _ = generate("blobs", 500, 8, 3, random_state=0)
    is_contaminated = rng.random(X.shape) < 0.1
    contaminated = np.where(is_contaminated, rng.choice([-1, 1], X.shape) * rng.uniform(50, 99, X.shape), X)
    assert np.abs(select_numeric_subset(contaminated).values).max() <= np.abs(X).max()


def test_cyclic_column_is_unwrapped_between_clusters():
    hours = (np.random.default_rng(0).normal(size=200) + np.repeat([0, 9], 100)) % 24
    (unwrapped,) = select_numeric_subset(hours[:, None], periods=np.array([24.0])).values.T
    assert max(unwrapped[:100].std(), unwrapped[100:].std()) < 1.3


def test_far_group_of_one_percent_is_kept_and_makes_its_column_informative():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=1_000), rng.normal(size=(1_000, 1)) + rng.normal(size=(1_000, 2))])
    X[:10, 0] = np.linspace(-37.5, -32.5, 10)
    subset = select_numeric_subset(X)
    assert subset.columns.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(subset.values, X)


def test_large_block_of_equal_rows_is_kept():
    assert len(select_numeric_subset(np.vstack([BLOBS, np.full((60, 3), 90.0)])).rows) == 460
