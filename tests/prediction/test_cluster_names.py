"""Cluster names in a model's tables, saved files, exports and refits."""

import runpy

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import symdis
from symdis.export.sql_features import CELLS_PLACEHOLDER
from symdis.prediction.cluster_names import name_cluster_reference

from ..export.databases import DATABASE_ERRORS, DIALECTS, run_query

SPECIAL_NAME = f"""=it's "{{0}}" \\ %s -- <b>größe</b> ''' {CELLS_PLACEHOLDER}"""
NEW_ROWS = pd.DataFrame({"age": [20.0, 50.0, 80.0, np.nan], "spend": [0.0, 30.0, 60.0, np.nan]})


def generate_frame(group_indices=(0, 1, 2)):
    groups = np.repeat(group_indices, 20)
    noise = np.random.default_rng(0).normal(size=(2, len(groups)))
    return pd.DataFrame({"age": 20 + 30 * groups + noise[0], "spend": 30 * groups + noise[1]})


def name_model(model):
    """Name the first two clusters of NEW_ROWS, and return the names that its rows must get."""
    first, second, third, _ = model.predict(NEW_ROWS)
    assert model.rename_clusters({first: " Young ", second: SPECIAL_NAME}) is model
    return ["Young", SPECIAL_NAME, f"Cluster {third}", None]


def to_optional_strings(cells):
    return [None if pd.isna(cell) else cell for cell in cells]


@pytest.fixture
def model():
    return symdis.DissimilarityClustering(n_clusters=3).fit(generate_frame())


@pytest.mark.parametrize(
    "estimator",
    [
        symdis.DissimilarityClustering(n_clusters=3),
        symdis.EvolvedClustering(3, generations=0, clusterer="kmeans", random_state=0),
        symdis.ManyViewClustering(3, views=["euclidean"], generations=0, random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_names_reach_tables_saved_models_and_the_module(estimator, tmp_path):
    estimator.fit(generate_frame())
    assert estimator.cluster_names_ == {}
    assert "cluster_name" not in estimator.assign(NEW_ROWS)
    labels = estimator.predict(NEW_ROWS)
    expected = name_model(estimator)
    estimator.save(tmp_path / "model.json")
    loaded = symdis.load(tmp_path / "model.json")

    assert loaded.cluster_names_ == estimator.cluster_names_
    assert loaded.predict(NEW_ROWS).tolist() == labels.tolist()
    for confidence in False, True:
        assert to_optional_strings(loaded.assign(NEW_ROWS, confidence)["cluster_name"]) == expected
    for table in loaded.describe(), loaded.centres():
        assert table["cluster_name"][labels[:3]].tolist() == expected[:3]
    (tmp_path / "exported.py").write_text(loaded.to_python(), "ascii")
    assert runpy.run_path(tmp_path / "exported.py")["predict_names"](NEW_ROWS).tolist() == expected


@pytest.mark.parametrize("dialect", DIALECTS)
def test_sql_gives_the_names(model, dialect):
    expected = name_model(model)
    result = run_query(dialect, model.to_sql("rows", dialect, "segment"), "rows", NEW_ROWS).sort_values("age")
    assert list(result.columns) == ["age", "spend", "segment", "segment_name"]
    assert result["segment"].tolist() == model.predict(NEW_ROWS).tolist()
    assert to_optional_strings(result["segment_name"]) == expected
    with pytest.raises(DATABASE_ERRORS, match=r"(?i)ambiguous"):
        run_query(dialect, model.to_sql("rows", dialect), "rows", NEW_ROWS.assign(cluster_name="stale"))


def test_renaming_updates_and_deletes_names(model):
    model.rename_clusters({0: "A", 1: "B"}).rename_clusters({2: "B", 0: None})
    assert model.cluster_names_ == {1: "B", 2: "B"}
    assert set(model.assign(generate_frame())["cluster_name"]) == {"Cluster 0", "B"}
    assert model.rename_clusters({1: "", 2: " "}).get_cluster_names() == {}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({0: "A", 3: "B"}, "no cluster 3 .* 0, 1, 2"),
        ({-1: "Noise"}, "no cluster -1"),
        ({"0": "A"}, "no cluster '0'"),
        ({0: 5}, "must be a string"),
        ({0: "two\nlines"}, "control characters"),
        (["A", "B", "C"], "must map"),
    ],
)
def test_invalid_names_change_nothing(model, names, message):
    with pytest.raises(ValueError, match=message):
        model.rename_clusters(names)
    assert model.cluster_names_ == {}


def test_renaming_requires_a_fitted_model():
    with pytest.raises(NotFittedError):
        symdis.DissimilarityClustering().rename_clusters({0: "A"})


def test_only_matched_clusters_keep_their_names(model):
    young, middle, old, _ = model.predict(NEW_ROWS).tolist()
    model.rename_clusters({young: "Young", middle: "Middle", old: "Old"})
    model.fit(generate_frame((1, 2, 9)), previous=model)
    assert model.cluster_names_ == {middle: "Middle", old: "Old"}
    assert model.assign(NEW_ROWS[1:3])["cluster_name"].tolist() == ["Middle", "Old"]
    assert model.fit(generate_frame()).cluster_names_ == {}


def test_a_comparison_names_the_other_cluster():
    description = "high cluster 1 (2 to 3); higher age than cluster 1"
    assert name_cluster_reference(description, {1: r"\1"}) == description + r' "\1"'
    assert name_cluster_reference(description, {0: "A"}) == description
