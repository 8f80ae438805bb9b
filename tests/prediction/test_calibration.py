import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics.cluster import contingency_matrix

from symdis import DissimilarityClustering


@pytest.mark.parametrize(
    ("separation", "sizes", "n_columns"),
    [(1.5, [1000, 1000], 2), (2, [1200, 500, 300], 10), (3, [200] * 5, 20), (6, [100, 300], 5)],
)
def test_mean_confidence_is_near_the_accuracy_on_overlapping_gaussians(separation, sizes, n_columns):
    means = np.eye(len(sizes), n_columns) * separation / np.sqrt(2)
    X, components = make_blobs(sizes, centers=means, random_state=0)
    model = DissimilarityClustering(n_clusters=len(sizes)).fit(X)
    contingency = contingency_matrix(components, model.labels_)
    accuracy = contingency[linear_sum_assignment(contingency, maximize=True)].sum() / len(X)
    memberships = model.predict_proba(X)
    assert memberships.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)
    np.testing.assert_array_equal(memberships.argmax(axis=1), model.labels_)


@pytest.mark.parametrize(
    "X", [make_moons(400, noise=0.1, random_state=0)[0], make_circles(400, noise=0.06, factor=0.5, random_state=0)[0]]
)
def test_curved_clusters_keep_a_high_confidence(X):
    model = DissimilarityClustering(clusterer="spectral", n_clusters=2).fit(X)
    assert model.predict_proba(X).max(axis=1).mean() > 0.97


def test_confidence_does_not_depend_on_row_order():
    X, _ = make_blobs(300, centers=[[0, 0], [2, 0]], random_state=0)
    forward, backward = (DissimilarityClustering(n_clusters=2).fit(rows).predict_proba(X) for rows in (X, X[::-1]))
    np.testing.assert_array_equal(forward, backward)


def test_wide_table_with_missing_values_and_constant_columns_is_calibrated():
    X, _ = make_blobs(200, n_features=50, centers=2, center_box=(-0.2, 0.2), random_state=0)
    X[::7, 3] = np.nan
    X[:, 4] = 1
    confidences = DissimilarityClustering(n_clusters=2).fit(X).predict_proba(X).max(axis=1)
    assert 0.5 < confidences.mean() < 0.9
