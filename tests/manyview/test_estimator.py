"""The public interface of ManyViewClustering."""

import pickle
import signal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import symdis
from symdis import Dissimilarity, ManyViewClustering
from symdis.estimators.evolved import NoStructureWarning
from symdis.manyview.algorithm import KMOEAD, Variation
from symdis.manyview.graphs import med

X, y = make_blobs(150, 6, centers=3, random_state=1)
DISTANCES = cdist(X, X)
NOISE = np.random.default_rng(0).random((150, 2))
FORMULA = Dissimilarity.parse("d0 + max(d1, d2)", n_features=6)


def create_model(n_clusters=3, **parameters):
    return ManyViewClustering(n_clusters, **{"population_size": 16, "generations": 5, "random_state": 0, **parameters})


def generate_counts():
    rng = np.random.default_rng(0)
    return sparse.csr_matrix(rng.poisson(rng.dirichlet(np.full(300, 0.1), 3)[y] * 30))


def mask_rows(table):
    return np.where(NOISE[:, :1] < 0.3, np.nan, table)


@parametrize_with_checks(
    [ManyViewClustering(3, views=["euclidean", "med_euclidean"], population_size=4, generations=1)],
    expected_failed_checks=lambda _: dict.fromkeys(
        ["check_estimator_sparse_array", "check_estimator_sparse_matrix"], "takes predict_proba for a classifier's"
    ),
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


INPUTS = {
    "array": (X, {}),
    "frame with missing values": (
        pd.DataFrame(np.where(NOISE[:, :1] < np.arange(6) / 40, np.nan, X)).assign(note="a"),
        {},
    ),
    "tables": ([X[:, :3], X[:, 3:], NOISE], {}),
    "one view each": ({"a": X, "b": generate_counts()}, {"views": [FORMULA, "cosine"]}),
    "sparse": (generate_counts(), {}),
    "matrices": ([DISTANCES, med(DISTANCES)], {"views": "precomputed"}),
    "sampled matrices": ([DISTANCES, DISTANCES**2], {"views": "precomputed", "sample_size": 60}),
    "tables with absent rows": ([mask_rows(X[:, :3]), X[:, 3:], NOISE], {"sample_size": 100}),
    "counts with absent rows": (
        [X, sparse.csr_array(np.nan_to_num(mask_rows(generate_counts().toarray())))],
        {"sample_size": 100},
    ),
    "matrices with absent rows": (
        [mask_rows(mask_rows(DISTANCES).T), DISTANCES**2],
        {"views": "precomputed", "sample_size": 100},
    ),
    "keyed": ([pd.DataFrame(X[:, :3]), pd.DataFrame(X[:, 3:])[:40:-1]], {"key": True}),
    "sampled": (X, {"sample_size": 60}),
    "eight views": (
        X,
        {"views": ["euclidean", "cosine", "med_euclidean", "med_cosine", "manhattan", "whitened", "mixture", FORMULA]},
    ),
}


@pytest.mark.filterwarnings("error::symdis.prediction.predictor.RevealingModelWarning")
@pytest.mark.parametrize("name", INPUTS)
def test_every_input_is_clustered_predicted_and_saved(name, tmp_path):
    data, parameters = INPUTS[name]
    model = create_model(**parameters).fit(data)
    front = model.front_
    n_views = len(model.view_names_)
    assert adjusted_rand_score(y, model.labels_) > 0.95
    assert front.labels.shape == (len(front), 150)
    assert front.objectives.shape == front.weights.shape == (len(front), n_views)
    assert model.view_weights_.sum() == pytest.approx(1)
    np.testing.assert_array_equal(front.labels[front.chosen], model.labels_)
    assert adjusted_rand_score(y[::2], model.recluster(data, np.arange(0, 150, 2))) > 0.9
    model.save(tmp_path / "model.json")
    for model_copy in (model, symdis.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(model_copy.predict(data), model.labels_)


def test_the_front_is_non_dominated_and_selection_needs_only_matrices():
    points, true_labels = make_moons(200, noise=0.05, random_state=0)
    distances = cdist(points, points)
    model = create_model(2, views="precomputed", fusion=False).fit([distances, med(distances)])
    first, second = model.front_.objectives.T
    assert len(first) > 2
    assert (np.diff(first) > 0).all()
    assert (np.diff(second) < 0).all()
    assert adjusted_rand_score(true_labels, model.front_.labels[0]) < 0.5
    assert adjusted_rand_score(true_labels, model.labels_) == 1
    assert model.view_weights_.argmax() == 1


def test_a_noise_table_changes_nothing_and_gets_no_weight():
    points, true_labels = make_moons(150, noise=0.05, random_state=0)
    model = create_model(2).fit({"shape": points, "noise": NOISE})
    assert adjusted_rand_score(true_labels, model.labels_) == 1
    assert model.view_names_ == ("shape", "noise")
    assert model.view_weights_[1] < 0.05


def test_uniform_noise_does_not_dominate_overlapping_clusters(benchmark):
    points, true_labels = benchmark("ecoli")
    noise = np.random.default_rng(1).random((len(true_labels), 2))
    assert adjusted_rand_score(true_labels, create_model(8, random_state=1).fit([points, noise]).labels_) > 0.4


@pytest.mark.parametrize("form", ["tables", "matrices", "keyed"])
def test_three_inputs_that_each_hold_a_third_of_the_structure_are_all_used(form):
    rng = np.random.default_rng(0)
    true_labels = np.arange(240) % 8
    tables = [rng.normal(size=(240, 3)) + 5 * (true_labels >> bit & 1)[:, None] for bit in range(3)]
    data, parameters = {
        "tables": (tables, {}),
        "matrices": ([cdist(table, table) for table in tables], {"views": "precomputed"}),
        "keyed": ([pd.DataFrame(table)[:: (-1) ** index] for index, table in enumerate(tables)], {"key": True}),
    }[form]
    model = create_model(8, **parameters).fit(data)
    assert adjusted_rand_score(true_labels, model.labels_) > 0.95
    assert model.view_weights_.min() > 0.25


def test_a_few_columns_are_found_among_hundreds_of_noise_columns():
    assert (
        adjusted_rand_score(y, create_model().fit(np.c_[X, np.random.default_rng(0).normal(size=(150, 400))]).labels_)
        > 0.95
    )


def test_absent_rows_create_no_cluster_and_no_agreement():
    model = create_model(None).fit([X, mask_rows(NOISE)])
    assert adjusted_rand_score(y, model.labels_) == 1
    assert model.view_weights_[1] < 0.1


def test_a_row_absent_from_every_table_gets_no_cluster():
    is_absent = NOISE[:, 0] < 0.3
    labels = create_model().fit([mask_rows(X[:, :3]), mask_rows(X[:, 3:])]).labels_
    assert (labels[is_absent] == -1).all()
    assert adjusted_rand_score(y[~is_absent], labels[~is_absent]) == 1


def test_tables_are_matched_by_a_key_and_no_row_is_lost(tmp_path):
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(code=np.arange(150) * 7 + 987_654)
    tables = {"early": frame[["code", *"abc"]][:110], "late": frame[[*"def", "code"]][:30:-1].astype({"code": str})}
    model = create_model(key="code").fit(tables)
    order = np.r_[:110, 149:109:-1]
    assert list(map(int, model.keys_of(tables))) == frame["code"][order].tolist()
    assert (
        adjusted_rand_score(y[order], model.labels_) > 0.97
    )  # one row lies between two clusters in the only table that has it
    assert [schema.left_out for schema in model.schemas_] == [{0: "the key"}, {3: "the key"}]
    np.testing.assert_array_equal(model.predict(model.matched(tables)), model.labels_)
    np.testing.assert_array_equal(model.predict({"early": tables["early"][:5], "late": frame[:0]}), model.labels_[:5])
    model.save(tmp_path / "model.json")
    assert "987654" not in (tmp_path / "model.json").read_text()


def test_a_category_is_a_mismatch_whatever_its_levels_are_called():
    frame = pd.DataFrame({"noise": NOISE[:, 0], "category": np.array(list("abc"))[y], "site": np.array(list("qpr"))[y]})
    model = create_model().fit(frame)
    assert adjusted_rand_score(y, model.labels_) == 1
    np.testing.assert_array_equal(model.predict(frame[["category", "site", "noise"]]), model.labels_)
    np.testing.assert_array_equal(create_model().fit(frame.replace({"a": "z"})).labels_, model.labels_)
    assert adjusted_rand_score(y, create_model(numeric_only=True).fit(frame).labels_) < 0.1


def test_a_cyclic_column_wraps_around():
    hours = (np.array([0, 8, 16])[y] + 4 * NOISE[:, 0] - 2) % 24
    tables = [pd.DataFrame({"hour": hours}), pd.DataFrame({"noise": NOISE[:, 1]})]
    assert adjusted_rand_score(y, create_model(cyclic={"hour": 24}).fit(tables).labels_) == 1


def test_a_column_named_in_an_option_is_found_in_any_table():
    tables = [pd.DataFrame(X[:, :3], columns=list("abc")), pd.DataFrame(X[:, 3:], columns=list("cde"))]
    assert [schema.used for schema in create_model(exclude=["c"]).fit(tables).schemas_] == [(0, 1), (1, 2)]
    assert [schema.used for schema in create_model(columns=["a", "e"]).fit(tables).schemas_] == [(0,), (2,)]


def test_a_formula_with_features_is_a_view():
    formula = Dissimilarity.parse("d[log(x0 + 1)] + d2", n_features=6)
    expected = formula.pairwise(np.exp(X / 4))
    actual = create_model(views=[formula]).fit(np.exp(X / 4)).view_matrices(np.exp(X / 4))[0]
    np.testing.assert_allclose(actual, expected / expected.max(), atol=1e-6)


def test_threads_units_row_order_and_y_change_nothing():
    points, true_labels = make_blobs(150, 3, centers=4, cluster_std=3, random_state=0)
    order = np.random.default_rng(0).permutation(150)
    expected = create_model(4, n_jobs=1).fit(points).labels_
    assert 0.3 < adjusted_rand_score(true_labels, expected) < 1  # they overlap, so the smallest change would show
    np.testing.assert_array_equal(create_model(4, n_jobs=2).fit(points, true_labels).labels_, expected)
    np.testing.assert_array_equal(create_model(4).fit(points[order]).labels_, expected[order])
    np.testing.assert_array_equal(create_model(4).fit(points * [1e-6, 1, 1e9] + [0, 273, 0]).labels_, expected)


def test_the_number_of_clusters_is_selected():
    assert create_model(None).fit(X).n_clusters_ == 3
    with pytest.warns(NoStructureWarning, match="No cluster structure"):
        assert create_model(None, max_clusters=4).fit(NOISE).n_clusters_ == 1


def repeat_rows(table):
    return np.repeat(table, 4, axis=0)


def add_mostly_missing_column(table):
    return np.c_[table, np.where(np.arange(len(table)) % 20, np.nan, np.random.default_rng(1).normal(size=len(table)))]


@pytest.mark.filterwarnings("ignore:No cluster structure")
@pytest.mark.parametrize("transform", [repeat_rows, add_mostly_missing_column])
@pytest.mark.parametrize(
    ("table", "expected_n_clusters"), [(X, 3), (np.random.default_rng(0).normal(size=(150, 6)), 1)]
)
def test_duplicates_and_imputed_values_create_no_clusters(transform, table, expected_n_clusters):
    for data in (transform(table[:100]), [transform(table[:100, :3]), transform(table[:100, 3:])]):
        assert create_model(None, max_clusters=10).fit(data).n_clusters_ == expected_n_clusters


def test_reaching_max_clusters_warns():
    with pytest.warns(symdis.CountCappedWarning, match="max_clusters=2"):
        create_model(None, max_clusters=2).fit(X)


@pytest.mark.parametrize(("n_views", "size"), [(1, 100), (2, 100), (3, 150), (4, 165)])
def test_the_papers_settings(n_views, size, monkeypatch):
    recorded_settings = []
    monkeypatch.setattr(
        KMOEAD, "_finalize", lambda self: recorded_settings.append((self.pop_size, self.n_neighbors, self.variation))
    )
    paper = ManyViewClustering.paper(
        3, ["euclidean", "med_euclidean", "cosine", "med_cosine"][:n_views], random_state=0
    )
    assert adjusted_rand_score(y[:45], paper.fit(X[:45]).labels_) == 1
    assert len(paper.history_) == 501
    paper.set_params(generations=1, n_neighbors=4, mutation_factor=0.7, crossover_rate=0.2).fit(X[:45])
    assert recorded_settings == [(size, 10, Variation(0.5, 0.9)), (size, 4, Variation(0.7, 0.2))]


@pytest.mark.parametrize("n_clusters", [2, None])
def test_max_time_keeps_the_best_so_far(n_clusters):
    model = create_model(n_clusters, max_time=0).fit(X)
    assert (model.stop_reason_, len(model.history_), model.n_clusters_) == ("max_time", 1, n_clusters or 3)


def test_ctrl_c_keeps_the_best_so_far(monkeypatch):
    advance = KMOEAD._advance

    def advance_and_interrupt(algorithm, **_):
        advance(algorithm)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(KMOEAD, "_advance", advance_and_interrupt)
    model = create_model().fit(X)
    assert (model.stop_reason_, len(model.history_), adjusted_rand_score(y, model.labels_)) == ("interrupted", 2, 1)


def test_a_stalled_search_stops_early():
    assert len(create_model(generations=500, patience=3).fit(X).history_) < 20


@pytest.mark.parametrize("n_clusters", [1, 2, 3, None])
@pytest.mark.filterwarnings("error", "ignore::symdis.estimators.evolved.NoStructureWarning")
def test_tiny_tables_and_tables_of_duplicates(n_clusters):
    for rows in ([[0.0], [1], [5]], [[0, 0], [1, 1], [5, 2]] * 20):
        for data in (rows, [rows, rows]):
            labels = create_model(n_clusters).fit(data).labels_
            assert n_clusters in (None, len(set(labels)))
            assert (labels.reshape(-1, 3) == labels[:3]).all()


def test_one_column_is_enough():
    for seed in range(4):
        column = np.random.default_rng(seed).exponential(size=(60, 1)) + 20 * y[:60, None]
        assert adjusted_rand_score(y[:60], create_model().fit(column).labels_) == 1


def corrupt_second_matrix(value):
    matrix = DISTANCES.copy()
    matrix[3, 5] = value
    return [DISTANCES, matrix]


@pytest.mark.parametrize(
    ("data", "parameters", "message"),
    [
        ([X, X[:-1]], {}, "row counts differ: 'view 0' has 150, 'view 1' has 149"),
        (corrupt_second_matrix(99), {"views": "precomputed"}, r"In 'view 1': The matrix is not symmetric at \[3, 5\]"),
        (corrupt_second_matrix(-1), {"views": "precomputed"}, r"In 'view 1'.*negative at \[3, 5\]"),
        (corrupt_second_matrix(np.inf), {"views": "precomputed"}, r"In 'view 1'.*NaN or infinite at \[3, 5\]"),
        ([DISTANCES, DISTANCES * 0], {"views": "precomputed"}, "In 'view 1': The matrix is constant"),
        ([DISTANCES, 1 - np.eye(150)], {"views": "precomputed"}, "In 'view 1': The matrix is constant"),
        (np.exp(-DISTANCES), {"views": "precomputed"}, "Does it hold similarities"),
        (DISTANCES[:9], {"views": "precomputed"}, "must be square"),
        (sparse.csr_array(DISTANCES), {"views": "precomputed"}, "must be dense"),
        ({"a": X, "b": X * 0}, {}, "In 'b': Every column is constant"),
        (np.abs(X[:, :1]), {"views": ["euclidean", "cosine"]}, "View 'cosine' is constant"),
        (X, {"views": [Dissimilarity.parse("d0 - d1", n_features=6)]}, "is negative for some pairs"),
        (X[:, :2], {"views": [FORMULA]}, "uses d2, but the table has 2 columns"),
        (X, {"views": ["med_euclidian"]}, "Did you mean 'med_euclidean'"),
        (X, {"views": []}, "a list of 1 to 32 views"),
        ([X, X], {"views": ["cosine"] * 3}, "one view for all or one for each"),
        (generate_counts(), {"views": ["manhattan"]}, "needs a dense table"),
        ([pd.DataFrame(X), pd.DataFrame(X)[::-1]], {}, "same index in different orders"),
        (
            [pd.DataFrame(X), pd.DataFrame(X, np.arange(150) // 2)],
            {"key": True},
            "'view 1': Rows 1 and 2 have the same",
        ),
        ([pd.DataFrame(X), pd.DataFrame(X, np.arange(150) + 150)], {"key": True}, "'view 0' shares no key"),
        ([pd.DataFrame({"id": [1, None, 3]})] * 2, {"key": "id"}, "'view 0': Row 2 has no key"),
        ([pd.DataFrame({"id": [1, 2]}), pd.DataFrame({"ID": [1, 2]})], {"key": "id"}, "'view 1'.*no column named 'id'"),
        ([X, X], {"key": True}, "Only data frames"),
        (corrupt_second_matrix(np.nan), {"views": "precomputed"}, r"In 'view 1'.*NaN or infinite at \[3, 5\]"),
        ([DISTANCES, mask_rows(DISTANCES)], {"views": "precomputed"}, "only one of row and column"),
        (generate_counts(), {"exclude": [0]}, "exclude does not apply"),
        (X[:2], {}, "more than the table's 2 rows"),
        (np.repeat(X[:2], 9, axis=0), {}, "more than the 2 rows that the views distinguish"),
        ([X] * 5, {"population_size": 4}, "population_size must be an integer.*5"),
        (X, {"objective": "summ"}, "Did you mean 'sum'"),
    ],
)
def test_invalid_input_raises_an_error_that_names_it(data, parameters, message):
    with pytest.raises(ValueError, match=message):
        create_model(**parameters).fit(data)
