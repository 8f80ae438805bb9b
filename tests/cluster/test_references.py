"""The graph-based clusterers against hdbscan, scikit-learn, SciPy and networkx; and every clusterer's invariants."""

import hdbscan
import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import AgglomerativeClustering
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import minmax_scale

from symdis import Dissimilarity, DissimilarityClustering
from symdis.cluster.base import ClustererParameters
from symdis.cluster.registry import CLUSTERERS
from symdis.ensemble.silhouette import Silhouette
from symdis.formula.evaluation import DifferenceRules, to_column_major
from symdis.formula.norms import build_manhattan_norm
from symdis.neighbors import space as space_module
from symdis.neighbors.metrics import FormulaMetric
from symdis.neighbors.space import Space

PROPERTY_SETTINGS = settings(derandomize=True, deadline=None, max_examples=30)
SEEDS = st.integers(0, 10**6)

# The published (ARI, silhouette) of the graph clusterer under the Euclidean, Manhattan and Chebyshev distances
TABLE_III = {
    "10d10c": [(0.9437, 0.807), (0.9437, 0.807), (0.9437, 0.807)],
    "20d20c": [(1.0, 0.783), (1.0, 0.783), (1.0, 0.783)],
    "50d10c": [(0.9985, 0.426), (1.0, 0.443), (0.5044, -0.031)],
    "100d10c": [(0.9869, 0.581), (1.0, 0.573), (0.6539, 0.341)],
}


def generate_table(seed, has_ties):
    X = make_blobs(20 + seed % 180, 3, centers=4, random_state=seed)[0]
    return np.vstack([X.round(), X[:10].round()]) if has_ties else X


def create_manhattan_space(X):
    metric = FormulaMetric(build_manhattan_norm({0: 1, 1: 1, 2: 1}), DifferenceRules.create_numeric(3))
    return Space(metric, to_column_major(X))


def run_clusterer(name, X, n_clusters=0):
    return CLUSTERERS[name].run(create_manhattan_space(X), ClustererParameters(n_clusters)).labels


def find_neighbors_by_sorting(X, n_neighbors):
    distances = cdist(X, X, "cityblock")
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, kind="stable")[:, :n_neighbors]


@PROPERTY_SETTINGS
@given(SEEDS, st.booleans(), st.sampled_from([1, 3, 19]))
def test_neighbors_match_a_stable_sort(seed, has_ties, n_neighbors):
    X = generate_table(seed, has_ties)
    actual = create_manhattan_space(X).find_neighbors(n_neighbors).indices
    np.testing.assert_array_equal(actual, find_neighbors_by_sorting(X, n_neighbors))


@PROPERTY_SETTINGS
@given(SEEDS, st.booleans())
def test_graph_clustering_matches_networkx(seed, has_ties):
    X = generate_table(seed, has_ties)
    neighbor_indices = find_neighbors_by_sorting(X, 3)
    graph = nx.DiGraph((row, neighbor) for row, neighbors in enumerate(neighbor_indices) for neighbor in neighbors)
    labels = run_clusterer("graph", X)
    actual = {frozenset(np.flatnonzero(labels == label)) for label in set(labels)}
    assert actual == set(map(frozenset, nx.weakly_connected_components(graph)))


@PROPERTY_SETTINGS
@given(SEEDS, st.booleans())
def test_single_linkage_matches_scipy_and_scikit_learn(seed, has_ties):
    X = generate_table(seed, has_ties)
    heights = linkage(pdist(X, "cityblock"), "single")[:, 2]
    np.testing.assert_allclose(create_manhattan_space(X).build_spanning_tree().heights, heights, rtol=1e-9)
    n_clusters = 1 + np.count_nonzero(heights >= heights[-3])  # a cut between tied merges would be ambiguous
    expected = AgglomerativeClustering(n_clusters, linkage="single", metric="manhattan").fit_predict(X)
    assert adjusted_rand_score(expected, run_clusterer("agglomerative", X, n_clusters)) == 1


@pytest.mark.parametrize("has_ties", [False, True])
def test_hdbscan_matches_the_hdbscan_package(has_ties):
    ari_values, reversed_ari_values = [], []
    for seed in range(100, 125):
        X = generate_table(seed, has_ties)
        reference = hdbscan.HDBSCAN(metric="precomputed").fit(cdist(X, X, "cityblock"))
        heights = reference.single_linkage_tree_.to_numpy()[:, 2]
        np.testing.assert_allclose(create_manhattan_space(X).build_spanning_tree(5).heights, heights, rtol=1e-9)
        ari_values.append(adjusted_rand_score(reference.labels_, run_clusterer("hdbscan", X)))
        reversed_labels = hdbscan.HDBSCAN(metric="precomputed").fit_predict(cdist(X[::-1], X[::-1], "cityblock"))
        reversed_ari_values.append(adjusted_rand_score(reference.labels_, reversed_labels[::-1]))
    # Mutual reachability always has ties, so the package's labels depend on the row order too.
    assert np.median(ari_values) == 1
    assert np.mean(ari_values) > np.mean(reversed_ari_values) - 0.02


def test_robust_linkage_ignores_outliers():
    X, y = make_moons(300, noise=0.05, random_state=0)
    X = np.vstack([X, [[9, 9], [-9, 9], [-9, 9.1]]])
    labels = DissimilarityClustering(clusterer="robust_linkage", n_clusters=2).fit_predict(X)
    assert adjusted_rand_score(y, labels[:300]) == 1


@pytest.mark.parametrize("name", CLUSTERERS)
def test_blockwise_distances_give_the_same_labels_as_the_matrix(name, monkeypatch):
    X = generate_table(150, has_ties=True)
    expected = run_clusterer(name, X, 4)
    monkeypatch.setattr(space_module, "MAX_MATRIX_ROWS", 0)
    monkeypatch.setattr(space_module, "BLOCK_PAIRS", 1000)
    np.testing.assert_array_equal(run_clusterer(name, X, 4), expected)


@pytest.mark.parametrize("name", CLUSTERERS)
def test_infinite_distances_are_rejected_and_negative_ones_accepted(name):
    X = generate_table(150, has_ties=True)
    model = DissimilarityClustering(Dissimilarity.parse("d0*1e300*1e300", 3), clusterer=name, n_clusters=3)
    with pytest.raises(ValueError, match="NaN or infinite"):
        model.fit(X)
    for formula in ("d0 - d1 - 5", "7", "d0/d1"):
        labels = model.set_params(dissimilarity=Dissimilarity.parse(formula, 3)).fit(X).labels_
        np.testing.assert_array_equal(model.predict(X), labels)


@pytest.mark.parametrize("name", TABLE_III)
def test_graph_clustering_reproduces_table_iii(name, benchmark):
    X, y = benchmark(name)
    X = minmax_scale(X)
    for metric, (ari, silhouette) in zip(["euclidean", "manhattan", "chebyshev"], TABLE_III[name], strict=True):
        labels = DissimilarityClustering(metric, clusterer="graph").fit(X).labels_
        assert round(adjusted_rand_score(y, labels), 4) == ari
        assert round(Silhouette(X).score(labels), 3) == silhouette
