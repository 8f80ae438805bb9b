"""The validity statistics, against independent references."""

import networkx as nx
import numpy as np
import pytest
from scipy.stats import invwishart, multivariate_normal
from sklearn.datasets import load_wine, make_blobs
from sklearn.feature_selection import f_classif
from sklearn.metrics import calinski_harabasz_score, mutual_info_score

from symdis.ensemble.likelihood import compute_gaussian_log_marginal
from symdis.ensemble.screening import ScoringSubset
from symdis.ensemble.validity import ValidityIndex

BLOBS, BLOB_LABELS = make_blobs([40, 80, 120], centers=[[0, 0], [50, 0], [0, 50]], random_state=0)


def compute_statistics(X, labels):
    validity_index = ValidityIndex(ScoringSubset.from_table(X, np.zeros(X.shape[1], bool)))
    return {name: values.item() for name, values in validity_index.compute_statistics(labels[None]).items()}


def test_statistics_are_invariant_to_units_and_label_order():
    X, y = load_wine(return_X_y=True)
    assert compute_statistics(X * np.geomspace(1e-6, 1e6, 13), 2 - y) == pytest.approx(
        compute_statistics(X, y), abs=0.02
    )


def test_marginal_likelihood_matches_monte_carlo_estimate():
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[0.5, 0.45], [0.45, 0.5]], 6)
    covariances = invwishart(df=4, scale=0.9 * np.eye(2), seed=0).rvs(4_000)
    expected = np.log(np.mean([multivariate_normal(cov=covariance).pdf(X).prod() for covariance in covariances]))
    omitted_constant = -X.size / 2 * np.log(np.pi)
    actual = compute_gaussian_log_marginal(np.array([6]), (X.T @ X)[None], 0.3) + omitted_constant
    assert actual == pytest.approx(expected, abs=0.15)


def test_graph_statistics_of_disconnected_clusters_match_references():
    statistics = compute_statistics(BLOBS, BLOB_LABELS)
    assert statistics["range_scaled.neighbor_information"] == pytest.approx(mutual_info_score(BLOB_LABELS, BLOB_LABELS))
    cycles = nx.disjoint_union_all(nx.cycle_graph(size) for size in np.bincount(BLOB_LABELS))
    expected = nx.community.modularity(cycles, nx.connected_components(cycles))
    assert statistics["range_scaled.modularity"] == pytest.approx(expected)
    assert statistics["range_scaled.log_excess_edges"] == 0


def test_variance_statistics_match_scikit_learn():
    X, y = make_blobs(200, 3, centers=4, cluster_std=4, center_box=(40, 50), random_state=0)
    statistics = compute_statistics(X, y)
    degrees_of_freedom_ratio = 3 / 196
    variance_ratio = calinski_harabasz_score(X / np.ptp(X, axis=0), y) * degrees_of_freedom_ratio
    assert statistics["range_scaled.log_unexplained"] == pytest.approx(-np.log1p(variance_ratio), abs=0.01)
    max_ratio = f_classif(X, y)[0].max() * degrees_of_freedom_ratio
    assert statistics["columns.max_gain"] == pytest.approx(np.log((1 + max_ratio) * 196 / 199), abs=0.01)
