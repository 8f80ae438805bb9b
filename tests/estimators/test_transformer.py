"""The estimators in pipelines, parameter searches and notebooks, and with Polars input."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import silhouette_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks, estimator_html_repr

import symdis
from symdis import DissimilarityClustering, EvolvedClustering, ManyViewClustering
from symdis.estimators.alternatives import DeferredModels

CLASSES = np.arange(150) % 3
TABLE = pd.DataFrame(
    np.random.default_rng(0).normal(np.array([[9, 1], [1, 9], [12, 12]])[CLASSES], 0.5 + CLASSES[:, None] / 3),
    index=np.arange(150) + 1_000,
    columns=["spend", "visits"],
)


@pytest.fixture(scope="module")
def model():
    return DissimilarityClustering(n_clusters=3).fit(TABLE)


@pytest.mark.parametrize(
    "estimator",
    [
        *(DissimilarityClustering(clusterer=name, n_clusters=5) for name in ("kmeans", "mixture", "robust_linkage")),
        DissimilarityClustering("cosine", n_clusters=3),
        DissimilarityClustering(),
        ManyViewClustering(3, views=["euclidean"], population_size=4, generations=1, random_state=0),
    ],
    ids=repr,
)
def test_a_labelled_row_is_nearest_to_its_cluster(estimator):
    distances = estimator.fit_transform(TABLE)
    is_labeled = estimator.labels_ >= 0
    assert (estimator.clusters_[distances.argmin(axis=1)] == estimator.labels_)[is_labeled].all()
    assert np.isfinite(estimator.transform([[np.nan, np.nan], [1e100, np.nan]])).all()
    assert 0 < estimator.score(TABLE) <= 1


def test_kmeans_distances_are_those_to_the_centres(model):
    np.testing.assert_allclose(model.transform(TABLE), cdist(TABLE, model.classifier_.points), rtol=1e-6)


def test_score_is_the_silhouette_with_zero_for_unassigned_rows(model):
    expected = silhouette_score(TABLE, model.labels_)
    assert model.score(TABLE) == pytest.approx(expected)
    assert model.score(pd.concat([TABLE, TABLE * np.nan])) == pytest.approx(expected / 2)
    assert model.score(TABLE[CLASSES == 0]) == 0


def test_a_grid_search_selects_the_number_of_clusters():
    search = GridSearchCV(DissimilarityClustering(), {"n_clusters": [1, 3, 5]}, cv=2, error_score="raise").fit(TABLE)
    assert search.best_params_ == {"n_clusters": 3}


def test_a_pipeline_passes_on_named_distances(model, tmp_path):
    pipeline = make_pipeline(clone(model), LogisticRegression()).set_output(transform="pandas").fit(TABLE, CLASSES)
    assert pipeline.score(TABLE, CLASSES) == 1
    distances = pipeline[0].transform(TABLE)
    assert distances.index.equals(TABLE.index)
    assert distances.columns.tolist() == [f"distance_to_cluster_{cluster}" for cluster in range(3)]
    pipeline[0].save(tmp_path / "model.json")
    np.testing.assert_array_equal(symdis.load(tmp_path / "model.json").transform(TABLE), distances)


@pytest.mark.parametrize(
    "check_name",
    [
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
    ],
)
def test_output_checks_that_parametrize_with_checks_omits(check_name):
    getattr(estimator_checks, check_name)("DissimilarityClustering", DissimilarityClustering(n_clusters=2))


def test_polars_input_gives_polars_output(model):
    pl = pytest.importorskip("polars")
    frame = pl.from_pandas(TABLE)
    for method_name in ("assign", "explain", "drift"):
        method = getattr(model, method_name)
        assert method(frame * 2).equals(pl.from_pandas(method(TABLE * 2)))
    assert model.compare_shares(frame)["cluster"].to_list() == [0, 1, 2, -1]
    assert model.find_neighbors(frame, 7)["row"].to_list() == model.find_neighbors(TABLE, 7)["row"].tolist()
    assert isinstance(model.transform(frame), pl.DataFrame)
    np.testing.assert_array_equal(model.transform(frame), model.transform(TABLE))
    assert isinstance(clone(model).set_output(transform="default").fit_transform(frame), np.ndarray)
    with config_context(transform_output="pandas"):
        assert isinstance(model.transform(frame), pd.DataFrame)


def test_a_notebook_shows_escaped_clusters_and_fits_no_alternative(monkeypatch):
    model = EvolvedClustering((2, 4), generations=0, random_state=0)
    assert "sk-estimator" in model._repr_html_()
    model.fit(TABLE.add_prefix("<b>")).rename_clusters({0: "<i>Loyal"})
    monkeypatch.setattr(DeferredModels, "fit_alternatives", lambda *_: pytest.fail("The alternatives were fitted."))

    page = model._repr_mimebundle_()["text/html"]
    assert page == model._repr_html_()
    assert page.count("<tr>") == 1 + model.n_clusters_
    assert "&lt;i&gt;Loyal" in page and "d[&lt;b&gt;" in page and "<b>" not in page and "<i>" not in page
    assert "n_clusters_" in estimator_html_repr(make_pipeline(model))
