import numpy as np
import pandas as pd
import pytest

import symdis
from symdis.data.schema import Schema
from symdis.prediction.profiles import ClusterProfiles

LABELS = np.arange(600) % 3


@pytest.fixture
def customers():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "spend": np.where(rng.random(600) < 0.2, np.nan, rng.lognormal(3 + (LABELS == 0))),
            "visits": rng.poisson(np.array([4, 1, 4])[LABELS]),
            "plan": np.where(rng.random(600) < np.array([0.1, 0.1, 0.9])[LABELS], "plus", "basic"),
            "noise": rng.normal(size=600),
        }
    )


def rank_features(X, labels, weights=None):
    schema, clusters = Schema.infer(X), np.unique(labels[labels >= 0])
    profiles = ClusterProfiles.from_labels(schema, schema.encode(X), labels, clusters, weights)
    return profiles.markers.to_frame(schema, clusters, profiles.fractions, None)


def test_effect_sizes_are_weighted_cliffs_deltas(customers):
    weights = np.where(LABELS == 1, 3, 1)
    markers = rank_features(customers, LABELS, weights.astype(float))
    assert markers.groupby("cluster").head(1)[["column", "condition"]].to_numpy().tolist() == [
        ["visits", ""],
        ["visits", ""],
        ["plan", 'is "plus"'],
    ]
    rows, labels = customers.loc[customers.index.repeat(weights)], LABELS.repeat(weights)
    for marker in markers.itertuples():
        values = rows[marker.column].to_numpy()
        if marker.condition == "is missing":
            values = np.isnan(values).astype(float)
        elif marker.condition:
            values = (values == marker.condition.split('"')[1]).astype(float)
        members, others = (
            values[mask & ~np.isnan(values)] for mask in (labels == marker.cluster, labels != marker.cluster)
        )
        assert marker.effect_size == pytest.approx(np.sign(members[:, None] - others).mean(), abs=0.01)
        assert (marker.mean, marker.other_mean) == pytest.approx(
            (members.mean(), others.mean()), abs=values[~np.isnan(values)].std() / 10
        )


def test_small_clusters_and_single_clusters_have_no_markers(customers):
    assert set(rank_features(customers, np.where(np.arange(600) < 4, 3, LABELS))["cluster"]) == {0, 1, 2}
    for labels in (np.zeros(600, int), np.full(600, -1), (np.arange(600) < 4).astype(int)):
        assert rank_features(customers, labels).empty


def test_markers_are_found_in_a_wide_table():
    X = np.random.default_rng(0).poisson(0.2, (600, 400)).astype(float)
    X[:, [70, 170, 370]] += 2 * np.eye(3)[LABELS]
    assert rank_features(X, LABELS).groupby("cluster").head(1)["column"].tolist() == ["x70", "x170", "x370"]


def test_a_loaded_model_has_the_same_markers(customers, tmp_path):
    model = symdis.DissimilarityClustering("d1 + d2", n_clusters=2).fit(customers).rename_clusters({0: "Loyal"})
    model.save(tmp_path / "model.json")
    markers = symdis.load(tmp_path / "model.json").rank_features(2)
    pd.testing.assert_frame_equal(markers, model.rank_features(2))
    assert markers["cluster_name"].tolist() == ["Loyal", "Loyal", "Cluster 1", "Cluster 1"]
