import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.datasets import load_wine
from sklearn.metrics import silhouette_samples

from symdis.ensemble.silhouette import Silhouette


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 10**6))
def test_silhouette_matches_scikit_learn_with_ties_singletons_and_noise(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 3, (40, 2)).astype(float)
    labels = np.append(rng.integers(-1, 4, 39), 7)
    is_clustered = labels >= 0
    distances = cdist(X[is_clustered], X[is_clustered], "sqeuclidean")
    expected = silhouette_samples(distances, labels[is_clustered], metric="precomputed")
    assert Silhouette(X).score(labels) == pytest.approx(expected.sum() / 40, abs=1e-9)


def test_one_cluster_scores_negative_infinity():
    X = load_wine().data
    assert Silhouette(X).score(np.zeros(len(X), int)) == -np.inf
