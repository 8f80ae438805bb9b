"""The inner-product metrics, against SciPy."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from symdis.neighbors.metrics import CosineMetric, EuclideanMetric

METRIC_TYPES = {"euclidean": EuclideanMetric, "cosine": CosineMetric}
X = np.random.default_rng(0).normal(size=(20, 3)) * [1, 10, 100]


@pytest.mark.parametrize("metric_name", METRIC_TYPES)
@pytest.mark.parametrize("convert_left", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("convert_right", [np.asarray, sparse.csr_array])
def test_dense_and_sparse_tables_match_scipy(metric_name, convert_left, convert_right):
    actual = METRIC_TYPES[metric_name](3).evaluate_between(convert_left(X[:5]).T, convert_right(X).T)
    np.testing.assert_allclose(actual, cdist(X[:5], X, metric_name), atol=1e-9)
    assert not actual.diagonal().any()


@pytest.mark.parametrize("metric_name", METRIC_TYPES)
def test_missing_value_excludes_its_column(metric_name):
    metric = METRIC_TYPES[metric_name](3)
    incomplete = X[:5] * [1, np.nan, 1]
    expected = cdist(X[:5, ::2], X[:, ::2], metric_name)
    np.testing.assert_allclose(metric.evaluate_between(incomplete.T, X.T), expected, atol=1e-4)
    np.testing.assert_allclose(metric.evaluate_between(X.T, incomplete.T), expected.T, atol=1e-4)


def test_large_offset_causes_no_cancellation():
    np.testing.assert_allclose(EuclideanMetric(3).evaluate_within(X.T + 1e9), cdist(X, X), atol=1e-5)


def test_cosine_distance_of_a_zero_row_is_1_except_to_zero_rows():
    actual = CosineMetric(2).evaluate_within(np.array([[0.0, 0], [0, 0], [3, 0], [0, 2]]).T)
    np.testing.assert_allclose(actual, [[0, 0, 1, 1], [0, 0, 1, 1], [1, 1, 0, 1], [1, 1, 1, 0]], atol=1e-12)
