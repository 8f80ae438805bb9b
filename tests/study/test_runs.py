"""Planning and single runs, without worker processes."""

import threading

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.cluster import DBSCAN, KMeans
from sklearn.datasets import load_iris
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import symdis
from symdis.study import Method
from symdis.study.planning import plan_runs
from symdis.study.runs import execute_run
from symdis.study.store import resolve_measures

X, Y = load_iris(return_X_y=True)
LOCK = threading.Lock()


def run_method(method, data=(X, Y), seed=0, max_threads=None, **measures):
    (planned_run,) = plan_runs({"iris": data}, {"m": method}, [seed], measures)
    return resolve_measures(
        execute_run(cloudpickle.dumps(planned_run.data), planned_run.pickled_spec, seed, max_threads, None), planned_run
    )


@pytest.mark.parametrize("estimator", [KMeans(5, random_state=99), GaussianMixture(5)])
def test_run_equals_a_direct_fit_with_its_seed(estimator):
    record = run_method(estimator, seed=7)
    labels = type(estimator)(5, random_state=7).fit_predict(X)
    expected = {"ari": adjusted_rand_score(Y, labels), "silhouette": silhouette_score(X, labels), "n_clusters": 5}
    assert record["measures"] == pytest.approx(expected)
    assert record["params"]["random_state"] == 7
    assert record["versions"]["numpy"] == np.__version__


def test_true_cluster_count_is_passed_only_with_true_k():
    assert run_method(KMeans())["measures"]["n_clusters"] == 8
    assert (
        run_method(Method(KMeans(), true_k="n_clusters"), (X, np.array(["a", "b", "c"])[Y]))["measures"]["n_clusters"]
        == 3
    )


def test_parameters_reach_the_last_step_of_a_pipeline():
    method = Method(
        make_pipeline(StandardScaler(), KMeans()),
        true_k="n_clusters",
        params=lambda data: {"n_init": len(data.name), "standardscaler__with_mean": False},
        fit_params=lambda data, seed: {"sample_weight": data.y + seed},
        measures={"inertia": lambda run: run.model.inertia_},
    )
    record = run_method(method, seed=2, weight=lambda run: run.fit_params["sample_weight"].sum())
    reference = KMeans(3, n_init=4, random_state=2).fit(X / X.std(axis=0), sample_weight=Y + 2)
    assert record["measures"]["inertia"] == pytest.approx(reference.inertia_)
    assert record["measures"]["weight"] == 450


def test_the_labels_never_reach_fit():
    class LabelLeakingKMeans(KMeans):
        def fit_predict(self, X, y=None):
            return np.zeros(len(X), int) if y is None else y

    assert run_method(LabelLeakingKMeans())["measures"] == {"ari": 0, "silhouette": None, "n_clusters": 1}


def test_only_negative_n_jobs_is_limited():
    def get_effective_n_jobs(n_jobs, max_threads):
        return run_method(DBSCAN(n_jobs=n_jobs), max_threads=max_threads, used=lambda run: run.model.n_jobs)[
            "measures"
        ]["used"]

    assert [get_effective_n_jobs(*case) for case in [(-1, 1), (-1, None), (2, 1), (None, 4)]] == [1, -1, 2, None]


def test_noise_rows_count_as_zero_and_as_no_cluster():
    labels = DBSCAN().fit_predict(X)
    is_clustered = labels >= 0
    expected = {
        "ari": None,
        "silhouette": silhouette_score(X[is_clustered], labels[is_clustered]) * is_clustered.mean(),
        "n_clusters": 2,
    }
    assert run_method(DBSCAN(), X)["measures"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "data",
    [
        [X, 2 * X],
        sparse.csr_matrix(X),
        X.tolist(),
        pd.DataFrame(X).add_prefix("x").assign(note="text", empty=np.nan),
        X.copy(),
    ],
)
def test_the_silhouette_takes_any_table_even_if_the_method_overwrites_it(data):
    def overwrite_input(table):
        if isinstance(table, np.ndarray):
            table[:] = 0
        return X

    record = run_method(make_pipeline(FunctionTransformer(overwrite_input), KMeans(3)), (data, Y))
    assert record["measures"] == pytest.approx(run_method(KMeans(3))["measures"])


def test_a_precomputed_matrix_has_no_silhouette():
    assert run_method(DBSCAN(metric="precomputed"), np.abs(X[:, 2:3] - X[:, 2]))["measures"]["silhouette"] is None


def test_errors_name_their_cause():
    assert run_method(KMeans(151))["error"].startswith("ValueError: n_samples=150 should be >= n_clusters=151")
    assert (
        run_method(KMeans(), failing=lambda run: 1 / 0)["error"]
        == "ZeroDivisionError: division by zero (in the measure 'failing')"
    )


def test_an_evolved_run_records_its_formula_and_history():
    frame = load_iris(as_frame=True).data
    estimator = symdis.EvolvedClustering(3, clusterer="kmeans", population_size=8, generations=2, random_state=4)
    record, model = run_method(estimator, (frame, Y), seed=4), estimator.fit(frame)
    assert record["formula"] == str(model.dissimilarity_)
    assert record["columns"] == {str(column): frame.columns[column] for column in model.dissimilarity_.columns}
    assert record["history"]["best_fitness"] == model.history_["best_fitness"].tolist()


def test_runs_are_ordered_by_seed():
    tasks = plan_runs({"a": X, "b": X}, {"m": KMeans(), "n": DBSCAN()}, [5, 3], {})
    assert [planned_run.seed for planned_run in tasks] == [5] * 4 + [3] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"datasets": {}}, "datasets must be a dict"),
        ({"datasets": {"d": (X, Y[1:])}}, r"'d' has 150 rows, but labels of shape \(149,\)"),
        ({"datasets": {"d": (X, X)}}, "several views go in a list"),
        ({"datasets": {"d": "iris"}}, "'d' must be a table"),
        ({"datasets": {"d": (X, np.where(Y, Y, np.nan))}}, "rows without a true label"),
        ({"methods": [KMeans()]}, "methods must be a dict"),
        ({"methods": {"m": KMeans}}, "must be a clusterer"),
        ({"methods": {"m": StandardScaler()}}, "must be a clusterer"),
        ({"methods": {"m": Method(KMeans(), true_k="n_clusters")}}, "data set 'd' has none"),
        ({"methods": {"m": Method(DBSCAN(), params=lambda data: {"k": 3})}}, "Invalid parameter 'k'"),
        ({"seeds": 0}, "seeds must be a positive count"),
        ({"seeds": [1, 1]}, "distinct integers"),
        ({"measures": {"seed": len}}, "cannot be named 'seed'"),
        ({"measures": [len]}, "measures must be a dict"),
        ({"measures": {"m": lambda run, lock=LOCK: 0}}, "'m' or a measure cannot be sent to a worker.*lock"),
        ({"n_jobs": 0}, "n_jobs must be a non-zero integer or None; got 0"),
        ({"client": "cluster"}, "client must be a dask"),
        ({"max_time": -1}, "max_time must be a number of at least 0 or None; got -1"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_run(arguments, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        symdis.study(**{"datasets": {"d": X}, "methods": {"m": KMeans()}, "out": tmp_path / "out"} | arguments)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("data", "method"),
    [
        ({"a": X[:, :2], "b": X[:, 2:]}, symdis.ManyViewClustering(3, generations=1)),
        (np.array([X[:, :2], X[:, 2:]]), symdis.ManyViewClustering(3, generations=1)),
        (
            pd.DataFrame(X).assign(tags=[["a"] * (index % 3) for index in range(150)]),
            symdis.DissimilarityClustering(n_clusters=3),
        ),
        ([f"{'kind' + str(label)} flower" for label in Y], make_pipeline(TfidfVectorizer(), KMeans(3))),
    ],
)
def test_study_accepts_any_input_that_its_estimator_accepts(data, method):
    record = run_method(method, (data, Y))
    assert "error" not in record
    assert record["measures"]["ari"] > 0.5


def test_the_front_is_kept_and_measured_without_the_model():
    estimator = symdis.ManyViewClustering(3, generations=1, random_state=0)
    stored, front = run_method(estimator), estimator.fit(X).front_
    measures = {"solutions": lambda run: len(run.front.labels), "fitness": lambda run: run.fitness}
    measures["chosen"] = lambda run: np.array_equal(run.front.labels[run.front.chosen], run.labels)
    (planned_run,) = plan_runs({"iris": (X, Y)}, {"m": estimator}, 1, measures)
    record = resolve_measures(
        execute_run(cloudpickle.dumps(planned_run.data), planned_run.pickled_spec, 0, 1, stored), planned_run
    )
    assert record["seconds"] == stored["seconds"]
    assert [record["measures"][name] for name in measures] == [len(front), front.scores[front.chosen], True]
