"""Each view type, and the statistics of the unsupervised selection, against independent references."""

import networkx as nx
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons
from sklearn.preprocessing import minmax_scale

from symdis import Dissimilarity, ManyViewClustering
from symdis.manyview.base_views import ViewMatrix
from symdis.manyview.fusion import detect_agreeing_views
from symdis.manyview.graphs import DiffusionMap, find_neighbors, is_ultrametric, med
from symdis.manyview.selection import compute_cut_ratio
from symdis.neighbors.embeddings import compute_principal_coordinates

X = np.random.default_rng(0).normal(size=(40, 3)) * [1, 10, 100]


def compute_view_matrix(view, table=X, **parameters):
    return ManyViewClustering(2, views=[view], generations=0, **parameters).fit(table).view_matrices(table)[0]


@pytest.mark.parametrize(
    ("view", "scaling", "points", "metric"),
    [
        ("euclidean", None, X, "euclidean"),
        ("euclidean", "range", minmax_scale(X), "euclidean"),
        ("manhattan", "range", minmax_scale(X), "cityblock"),
        ("chebyshev", None, X, "chebyshev"),
        ("cosine", "standard", X, "cosine"),
        ("angle", "range", minmax_scale(X), "cosine"),
        (Dissimilarity.parse("d0 + 2*d2", n_features=3), "standard", X * [1, 0, 2], "cityblock"),
    ],
)
def test_base_views_equal_scipy(view, scaling, points, metric):
    expected = cdist(points, points, metric)
    np.testing.assert_allclose(compute_view_matrix(view, scaling=scaling), expected / expected.max(), atol=1e-6)


def test_med_is_the_longest_edge_on_the_tree_path():
    distances = cdist(X, X)
    tree = nx.minimum_spanning_tree(nx.from_numpy_array(distances))
    med_distances = med(distances)
    for target, path in nx.single_source_shortest_path(tree, 0).items():
        longest_edge = distances[path[:-1], path[1:]].max(initial=0)
        assert med_distances[0, target] == pytest.approx(longest_edge, abs=2e-4 * float(med_distances.max()))
    assert is_ultrametric(med_distances)
    assert not is_ultrametric(distances)


def test_diffusion_follows_curves_and_keeps_duplicates_together():
    points, y = make_moons(200, noise=0.04, random_state=0)
    points = np.vstack([points, np.repeat(points[:1], 30, axis=0)])
    y = np.r_[y, [y[0]] * 30]
    distances = DiffusionMap.fit(cdist(points, points).astype(np.float32), 2).compute_distances(2)
    assert distances[y == y[:, None]].mean() < 0.6 * distances[y != y[:, None]].mean()
    assert distances[0, 200:].max() < 1e-6


def test_principal_coordinates_restore_the_distances():
    points = compute_principal_coordinates(cdist(X, X, "sqeuclidean"), 10)
    assert points.shape == (40, 3)
    np.testing.assert_allclose(cdist(points, points), cdist(X, X), atol=1e-6)


def test_noise_agrees_with_no_other_view():
    points, _ = make_blobs(200, 8, centers=4, random_state=0)
    rng = np.random.default_rng(0)
    tables = [points[:, :4], rng.random((200, 2)), points[:, 4:], rng.normal(size=(200, 30))]
    views = [ViewMatrix("", cdist(table, table)) for table in tables]
    assert detect_agreeing_views(views).tolist() == [True, False, True, False]


def test_the_cut_ratio_is_0_for_separated_clusters_and_1_for_random_labels():
    points, y = make_blobs(600, centers=[[0, 0], [20, 0]], random_state=0)
    neighbor_indices = find_neighbors(cdist(points, points), 10).indices
    assert compute_cut_ratio(neighbor_indices, y) == 0
    assert compute_cut_ratio(neighbor_indices, np.random.default_rng(0).permutation(y)) == pytest.approx(1, abs=0.1)
