from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from symdis import DissimilarityClustering


def test_spectral_clustering_separates_moons():
    X, y = make_moons(400, noise=0.04, random_state=0)
    assert adjusted_rand_score(y, DissimilarityClustering(clusterer="spectral", n_clusters=2).fit_predict(X)) == 1
