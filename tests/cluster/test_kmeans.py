import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from symdis import DissimilarityClustering


def test_kmeans_converges_to_a_fixed_point_of_scikit_learn():
    X = make_blobs(500, 4, centers=6, cluster_std=2, random_state=0)[0]
    model = DissimilarityClustering(clusterer="kmeans", n_clusters=6).fit(X)
    reference = KMeans(6, init=model.classifier_.points, n_init=1).fit(X)
    np.testing.assert_array_equal(model.labels_, reference.labels_)
    assert reference.inertia_ < 1.01 * KMeans(6, n_init=10, random_state=0).fit(X).inertia_


@pytest.mark.parametrize("clusterer", ["kmeans", "adaptive_kmeans", "mixture"])
def test_min_share_is_enforced(clusterer):
    X, _ = make_blobs([300, 300, 6], centers=[[0, 0], [9, 0], [40, 40]], random_state=0)
    model = DissimilarityClustering(clusterer=clusterer, n_clusters=3, min_share=0.1).fit(X)
    assert np.bincount(model.labels_).min() >= 61
