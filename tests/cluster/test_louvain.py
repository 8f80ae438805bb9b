import networkx as nx
import pytest
from sklearn.datasets import load_digits

from symdis.cluster.base import ClustererParameters
from symdis.cluster.louvain import compute_modularity, run_louvain
from symdis.neighbors.space import Space


@pytest.fixture(scope="module")
def space():
    return Space.from_points(load_digits().data[:500])


def test_modularity_matches_networkx(space):
    graph = nx.from_scipy_sparse_array(space.build_graph())
    expected = nx.community.modularity(graph, nx.community.louvain_communities(graph, seed=0))
    assert compute_modularity(space) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("n_clusters", [2, 7, 10, 30])
def test_louvain_returns_the_requested_n_clusters(space, n_clusters):
    assert run_louvain(space, ClustererParameters(n_clusters)).labels.max() + 1 == n_clusters
