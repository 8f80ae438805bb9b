import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs, make_circles

from symdis.ensemble.consensus import ConsensusSelector, select_n_clusters
from symdis.ensemble.generation import BasePartition
from symdis.ensemble.screening import ScoringSubset
from symdis.ensemble.validity import ValidityIndex


def create_index(X):
    return ValidityIndex(ScoringSubset.from_table(X, np.zeros(X.shape[1], bool)))


def fit_kmeans(X, n_clusters):
    return BasePartition(KMeans(n_clusters, n_init=2, random_state=0).fit_predict(X))


def test_well_separated_minority_partition_is_selected():
    X, y = make_circles(400, noise=0.05, factor=0.5, random_state=0)
    selector = ConsensusSelector(create_index(X), [fit_kmeans(X, 2)] * 5 + [BasePartition(y)])
    np.testing.assert_array_equal(selector.consensus_labels, y)
    assert selector.compute_weighted_agreement(1 - y) > 0.8


@pytest.mark.parametrize("n_clusters", [5, 15])
def test_n_clusters_is_selected_on_and_between_grid_values(n_clusters):
    centers = 9.0 * np.array(np.divmod(np.arange(n_clusters), 5)).T
    X, _ = make_blobs(40 * n_clusters, centers=centers, random_state=0)
    selector = select_n_clusters(create_index(X), lambda values: [fit_kmeans(X, value) for value in values], 2, 30)
    assert selector.consensus_labels.max() + 1 == n_clusters
    assert len({selector.cluster_counts[index] for index in selector.select_diverse_partitions(4)}) == 4


def test_scores_of_the_reference_partitions_do_not_depend_on_later_counts():
    X, _ = make_blobs(200, random_state=0)
    partitions = [fit_kmeans(X, n_clusters) for n_clusters in (2, 3, 5, 8, 4, 7)]
    first, second = (ConsensusSelector(create_index(X), partitions[:stop], reference_count=4) for stop in (4, 6))
    np.testing.assert_allclose(first.selection_scores, second.selection_scores[:4], atol=1e-3)
