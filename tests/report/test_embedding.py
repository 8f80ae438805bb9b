import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import make_blobs
from sklearn.metrics import silhouette_score

from symdis.report.embedding import compute_embeddings


def test_embedding_of_planar_data_preserves_distances():
    X, y = make_blobs(80, random_state=0)
    embeddings = compute_embeddings({"first": squareform(pdist(X)), "second": squareform(pdist(X[:, ::-1]))}, y)
    assert embeddings.preserves_distances and not embeddings.has_vertical_jitter
    np.testing.assert_allclose(pdist(embeddings.points["first"]), pdist(X) / pdist(X).max(), atol=1e-4)
    np.testing.assert_allclose(embeddings.points["second"], embeddings.points["first"], atol=1e-4)


def test_many_clusters_use_the_force_layout():
    X, y = make_blobs(600, 20, centers=40, cluster_std=2, random_state=0)
    embeddings = compute_embeddings({"only": squareform(pdist(X))}, y)
    assert not embeddings.preserves_distances and silhouette_score(embeddings.points["only"], y) > 0.8


def test_outlier_does_not_dominate_the_embedding():
    X, y = make_blobs(200, centers=[[0, 0], [9, 9]], random_state=0)
    X[0] = 1e6
    points = compute_embeddings({"only": squareform(pdist(X))}, y).points["only"]
    assert np.linalg.norm(points[y == 0].mean(axis=0) - points[y == 1].mean(axis=0)) > np.ptp(points, axis=0).max() / 4


def test_coincident_points_are_jittered():
    labels = np.arange(90) % 3
    embeddings = compute_embeddings({"only": 1.0 * (labels[:, None] != labels)}, labels)
    assert embeddings.has_overplotting_jitter and len(np.unique(embeddings.points["only"], axis=0)) == 90
    assert silhouette_score(embeddings.points["only"], labels) > 0.9
