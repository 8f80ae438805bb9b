"""The predictor of a many-view model: its methods, its fidelity to the search, and what a saved model discloses."""

import dataclasses
import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_circles
from sklearn.metrics import adjusted_rand_score

import symdis
from symdis import Dissimilarity, ManyViewClustering
from symdis.manyview.graphs import med
from symdis.prediction.predictor import RevealingModelWarning

pytestmark = pytest.mark.filterwarnings("error::symdis.prediction.predictor.RevealingModelWarning")

SHORT_SEARCH = {"population_size": 12, "generations": 2, "random_state": 0}
X, y = make_blobs(120, 6, centers=3, random_state=1)
RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(RNG.dirichlet(np.full(300, 0.1), 3)[y] * 30).astype(float)
NOISE = RNG.normal(size=(120, 200))
FORMULA = Dissimilarity.parse("d0 + max(d1, d2)", n_features=3)


def build_keyed_frames(offset):
    frame = pd.DataFrame(X + offset, columns=list("abcdef")).assign(key=range(120), site=np.array(list("pqr"))[y])
    return {"early": frame[["key", *"abc"]][:100], "late": frame[["key", "site", *"def"]][10:]}


# Each function returns the input with every number moved by `offset`.
INPUTS = {
    "array": (lambda offset: X + offset, {}),
    "cosine": (lambda offset: X + offset, {"views": "cosine"}),
    "wide": (lambda offset: np.c_[X, NOISE] + offset, {}),
    "formula": (lambda offset: [X[:, 3:] + offset, X[:, :3] + offset], {"views": ["euclidean", FORMULA]}),
    "keyed": (build_keyed_frames, {"key": "key"}),
    "counts": (lambda offset: sparse.csr_array(COUNTS + offset), {}),
    "dense and counts": (lambda offset: [X + offset, sparse.csr_array(COUNTS)], {}),
    "matrices": (lambda offset: [cdist(X + offset, X), cdist(X + offset, X, "cityblock")], {"views": "precomputed"}),
}


def save_and_load(model, directory):
    model.save(directory / "model.json")
    return symdis.load(directory / "model.json")


@cache
def fit_model(name):
    build_input, parameters = INPUTS[name]
    return ManyViewClustering(3, **parameters, **SHORT_SEARCH).fit(build_input(0))


def iterate_arrays(value):
    """Yield every array and tuple of numbers that a fitted attribute holds."""
    if isinstance(value, np.ndarray) or (isinstance(value, tuple) and value and isinstance(value[0], float)):
        yield np.asarray(value)
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from iterate_arrays(getattr(value, field.name))
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iterate_arrays(item)


@pytest.mark.parametrize("name", INPUTS)
def test_a_loaded_model_has_the_shared_methods(name, tmp_path):
    build_input, _ = INPUTS[name]
    data = build_input(0)
    model = save_and_load(fit_model(name), tmp_path)
    assert adjusted_rand_score(y, model.labels_) > 0.95
    np.testing.assert_array_equal(model.assign(data, confidence=True)["cluster"], model.labels_)
    np.testing.assert_array_equal(model.predict_proba(data).argmax(axis=1), model.labels_)
    assert model.describe()["size"].tolist() == np.bincount(model.labels_).tolist()
    assert model.centres().shape == (3, len(model.schema_.used))
    assert 0.5 < np.median(model.outlier_scores(data)) < 1.5
    assert (model.explain(data)["margin"] > 0).all()
    assert model.drift(data).empty


@pytest.mark.parametrize("name", INPUTS)
def test_distant_rows_get_no_cluster_and_show_drift(name):
    build_input, _ = INPUTS[name]
    data = build_input(10_000)
    model = fit_model(name)
    assignments = model.assign(data)
    assert (assignments["cluster"] == -1).all()
    assert (assignments["reason"] == "far from every cluster").all()
    assert set() < set(model.drift(data)["column"]) <= set(model.centres().columns)


@pytest.mark.parametrize("name", INPUTS)
def test_a_saved_model_holds_no_real_number_for_each_row(name, tmp_path):
    model = save_and_load(fit_model(name), tmp_path)
    arrays = [array for array in iterate_arrays(vars(model)) if array.dtype.kind == "f"]
    assert arrays and not [array.shape for array in arrays if len(X) in array.shape]
    assert not np.isin(X, np.concatenate([array.ravel() for array in arrays])).any()
    assert model.classifier_.sizes.min() >= 5


def test_the_front_holds_no_neighbors_and_no_ranks():
    points = make_blobs(150, 2, centers=3, cluster_std=3, random_state=0)[0]
    front = ManyViewClustering(3, **SHORT_SEARCH).fit(points).front_
    other_solutions = np.arange(len(front)) != front.chosen
    np.testing.assert_array_equal(front.partitions[other_solutions], front.labels[other_solutions])
    assert len(np.unique(front.nearest_sample_indices)) <= np.unique(front.partitions, axis=1).shape[1] < 75


def test_no_axis_of_a_wide_table_correlates_with_an_outlier():
    values = np.c_[X, NOISE]
    values[17] = 1_000 * np.random.default_rng(1).normal(size=values.shape[1])
    model = ManyViewClustering(4, views="euclidean", scaling=None, **SHORT_SEARCH).fit(values)
    assert np.count_nonzero(model.front_.partitions[model.front_.chosen] == 3) == 1
    vectors = [array for array in iterate_arrays(model.dissimilarity_) if array.shape == values[17].shape]
    assert vectors and max(abs(np.corrcoef(vector, values[17])[0, 1]) for vector in vectors) < 0.3


def test_a_term_of_under_five_rows_is_not_stored():
    counts = np.c_[COUNTS, np.where(np.arange(120) < 4, 77.0, 0.0)]
    model = ManyViewClustering(3, **SHORT_SEARCH).fit(sparse.csr_array(counts))
    assert "x300" not in model.schema_.names
    assert len(model.schema_) == np.count_nonzero(np.count_nonzero(counts, axis=0) >= 5)


def test_a_small_cluster_that_only_a_rare_column_separates_is_kept():
    is_member = np.arange(120) < 3
    values = np.c_[NOISE[:, :2], 123.4 * is_member]
    values[is_member, :2] = [[-1, -1], [1, -1], [0, 1]]  # among the other rows
    model = ManyViewClustering(2, views="euclidean", scaling=None, guided=False, **SHORT_SEARCH).fit(values)
    np.testing.assert_array_equal(model.labels_, is_member)
    assert model.classifier_.n_disclosed_rows == 0


def test_the_default_search_ignores_a_rare_column_unless_its_table_has_no_other():
    is_member = np.arange(120) < 3
    rare_column = 123.4 * is_member[:, None]
    model = ManyViewClustering(2, views="euclidean", scaling=None, **SHORT_SEARCH)
    expected = model.fit(np.c_[NOISE[:, :2], np.zeros(120)]).labels_
    np.testing.assert_array_equal(model.fit(np.c_[NOISE[:, :2], rare_column]).labels_, expected)
    np.testing.assert_array_equal(model.fit(rare_column).labels_, is_member)


def test_a_small_cluster_that_only_a_rare_term_separates_is_dropped():
    counts = np.c_[COUNTS, 500.0 * (np.arange(120) < 2)]
    model = ManyViewClustering(4, views="euclidean", **SHORT_SEARCH).fit(sparse.csr_array(counts))
    assert np.bincount(model.front_.partitions[model.front_.chosen]).min() == 2
    assert model.describe()["size"].min() > 0
    np.testing.assert_array_equal(model.front_.labels[model.front_.chosen], model.labels_)


@pytest.mark.parametrize("precomputed", [False, True])
def test_prototypes_keep_a_partition_of_rings(precomputed):
    points, expected = make_circles(300, noise=0.04, factor=0.5, random_state=0)
    data, new_data, views = points[:240], points[240:], "auto"
    if precomputed:
        data, new_data, views = cdist(data, data), cdist(new_data, data), "precomputed"
        new_med_distances = np.maximum(new_data[:, :, None], med(data)).min(axis=1)
        data, new_data = [data, med(data)], [new_data, new_med_distances]
    model = ManyViewClustering(2, views=views, **SHORT_SEARCH).fit(data)
    assert adjusted_rand_score(expected, np.r_[model.labels_, model.predict(new_data)]) == 1


def test_a_new_row_is_labelled_by_the_tables_that_have_it():
    model = ManyViewClustering(3, **SHORT_SEARCH).fit([X[:, :3], np.c_[X[:, 3:], NOISE]])
    assignments = model.assign([X[:, :3], np.full((120, 203), np.nan)])
    assert np.mean(assignments["cluster"] == model.labels_) > 0.9
    assert (assignments["cluster"] >= 0).all()
    assert model.assign([np.full((1, 3), np.nan), np.full((1, 203), np.nan)])["reason"].item() == "nothing to go on"


def test_the_paper_protocol_holds_rows_only_if_prototypes_change_its_partition(tmp_path):
    separated = ManyViewClustering.paper(3, **SHORT_SEARCH).fit(X)
    assert save_and_load(separated, tmp_path).classifier_.n_disclosed_rows == 0
    values = np.where(NOISE[:, :30] > 1.5, np.nan, NOISE[:, 30:60])
    model = ManyViewClustering.paper(12, **SHORT_SEARCH).fit(values)
    with pytest.warns(RevealingModelWarning, match="holds 120 rows"):
        loaded = save_and_load(model, tmp_path)
    np.testing.assert_array_equal(loaded.predict(values), model.front_.partitions[model.front_.chosen])


def test_only_a_model_of_one_dense_table_is_exported():
    module = {}
    exec(fit_model("array").to_python(), module)
    np.testing.assert_array_equal(module["predict"](X), fit_model("array").labels_)
    for name in ("keyed", "counts", "matrices"):
        with pytest.raises(ValueError, match="to_sql needs a model of one dense table"):
            fit_model(name).to_sql("customers")


def test_na_values_apply_to_the_table_that_has_the_column():
    first, second = pd.DataFrame(X[:, :3], columns=list("abc")), pd.DataFrame(X[:, 3:], columns=list("def"))
    model = ManyViewClustering(3, na_values={"d": [0.5], None: [0.25]}, **SHORT_SEARCH).fit([first, second])
    first_codes, second_codes = (set(schema.missing_codes[0]) for schema in model.schemas_)
    assert (first_codes, second_codes) == ({0.25}, {0.25, 0.5})


def test_a_model_of_an_earlier_release_assigns_and_drops_its_rows_when_refitted(tmp_path):
    fixture_directory = Path(__file__).parents[1] / "persistence" / "version1"
    data, _ = runpy.run_path(str(fixture_directory / "make_more.py"))["inputs"]("views_sparse")
    model = symdis.load(fixture_directory / "views_sparse.json")
    np.testing.assert_array_equal(model.assign(data)["cluster"], model.labels_)
    for call in (model.describe, lambda: model.drift(data), lambda: model.predict_proba(data)):
        with pytest.raises(ValueError, match="Fit it again"):
            call()
    with pytest.warns(RevealingModelWarning, match="holds 30 rows"):
        model.save(tmp_path / "model.json")
    assert save_and_load(model.fit(data), tmp_path).legacy_metrics_ is None


def test_the_front_does_not_depend_on_the_values_of_four_extreme_rows():
    X, _ = symdis.datasets.generate("blobs", 150, 4, 3, random_state=0)
    fronts = []
    for factor in (1, 1.02):
        X[:4, 0] = factor * np.array([900, 1000, 1100, 1200])
        fronts.append(symdis.ManyViewClustering(3, generations=2, random_state=0).fit(X).front_.to_frame())
    assert fronts[0].equals(fronts[1])
