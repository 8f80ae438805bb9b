import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from symdis import DissimilarityClustering
from symdis.cluster.mixtures import fit_gaussian_mixture
from symdis.datasets import generate


def score_clusterer(clusterer, X, expected):
    return adjusted_rand_score(expected, DissimilarityClustering(clusterer=clusterer, n_clusters=2).fit_predict(X))


@pytest.mark.parametrize("tied", [False, True])
def test_gaussian_em_converges_to_the_solution_of_scikit_learn(tied):
    X, y = generate("ellipsoids", 900, 3, 3, separation=4, random_state=0)
    means = [X[y == cluster].mean(axis=0) for cluster in range(3)]
    reference = GaussianMixture(3, covariance_type="tied" if tied else "full", tol=1e-6, max_iter=500, random_state=0)
    expected = reference.set_params(means_init=means).fit_predict(X)
    assert adjusted_rand_score(expected, fit_gaussian_mixture(X, expected, tied=tied)) > 0.97


def test_adaptive_kmeans_fits_unequal_variances():
    X, y = make_blobs([300, 300], centers=[[0, 0], [5, 0]], cluster_std=[0.3, 2], random_state=0)
    assert score_clusterer("kmeans", X, y) < 0.85
    assert score_clusterer("adaptive_kmeans", X, y) > 0.93


def test_diagonal_mixture_fits_unequal_feature_scales():
    y = np.arange(600) % 2
    scales = np.array([[0.3, 3], [3, 0.3]])
    means = np.array([[0, 0], [7, 0]])
    X = np.random.default_rng(0).normal(size=(600, 2)) * scales[y] + means[y]
    expected = GaussianMixture(2, covariance_type="diag", random_state=0).fit_predict(X)
    assert score_clusterer("kmeans", X, expected) < 0.8
    assert score_clusterer("mixture", X, expected) > 0.97
