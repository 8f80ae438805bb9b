"""Clustering under a fixed dissimilarity."""

import numpy as np
import pandas as pd
from sklearn.cluster import AffinityPropagation
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from symdis import Dissimilarity, DissimilarityClustering

BLOBS, BLOB_LABELS = make_blobs(240, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)


def test_n_clusters_and_missing_distances_of_formula_are_kept():
    formula = Dissimilarity.parse("d0 + d1", 3, categorical=[1], gaps={0: 2.5})
    model = DissimilarityClustering(formula, n_clusters=4, categorical=[2]).fit(
        np.c_[BLOBS[:, 0], BLOB_LABELS, BLOB_LABELS]
    )
    assert (model.n_clusters_, model.dissimilarity_.categorical, model.dissimilarity_.gaps[0]) == (4, (1,), 2.5)


def test_hdbscan_labels_distant_new_row_as_noise():
    assert DissimilarityClustering().fit(BLOBS).predict([[99, 99], [0, 0]]).clip(max=0).tolist() == [-1, 0]


def test_affinity_propagation_matches_scikit_learn():
    expected = AffinityPropagation(damping=0.9, random_state=0).fit_predict(BLOBS)
    labels = DissimilarityClustering(clusterer=AffinityPropagation(damping=0.9)).fit_predict(BLOBS)
    assert adjusted_rand_score(expected, labels) == 1


def test_named_formula_with_categories_clusters_array():
    frame = pd.DataFrame({"x": BLOBS[:, 0], "site": BLOB_LABELS * 7})
    dissimilarity = Dissimilarity.parse("d0 + 50*d1", feature_names=frame.columns, categorical=[1])
    model = DissimilarityClustering(dissimilarity, clusterer="agglomerative", n_clusters=3)
    np.testing.assert_array_equal(model.fit_predict(frame.to_numpy()), model.fit_predict(frame))
