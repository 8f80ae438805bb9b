"""Fitting and assigning Dask data frames."""

import time

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import symdis
from symdis import DissimilarityClustering, EvolvedClustering
from symdis.estimators import dask_input

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

RNG = np.random.default_rng(0)
TRUE_LABELS = np.repeat([0, 1, 2], [20_000, 19_960, 40])  # sorted, so that no single partition has all clusters
FRAME = pd.DataFrame(
    {
        "name": [f"row {index}" for index in range(len(TRUE_LABELS))],
        "x": RNG.normal(size=len(TRUE_LABELS)) + np.array([0, 15, 7])[TRUE_LABELS],
        "y": RNG.normal(size=len(TRUE_LABELS)) + 60 * (TRUE_LABELS == 2),
        "site": RNG.choice(["north", "south"], len(TRUE_LABELS)),
    }
)


@pytest.fixture(autouse=True)
def reduce_stream_sample_size(monkeypatch):
    monkeypatch.setattr(dask_input, "STREAM_SAMPLE_SIZE", 1_000)


def create_kmeans():
    return DissimilarityClustering(n_clusters=3, sample_size=1_000)


@pytest.mark.parametrize(
    "model", [create_kmeans(), EvolvedClustering(3, generations=0, population_size=8, random_state=0)]
)
def test_dask_frame_is_sampled_across_partitions_and_labelled_lazily(model, tmp_path):
    table = dd.from_pandas(FRAME, npartitions=7)
    labels = model.fit_predict(table)
    assert isinstance(labels, dd.Series)
    labels = labels.compute()
    assert adjusted_rand_score(TRUE_LABELS, labels) > 0.999 and labels.nunique() >= 3
    assert labels[TRUE_LABELS == 2].nunique() == 1 and not labels[TRUE_LABELS < 2].isin(labels[TRUE_LABELS == 2]).any()
    model.save(tmp_path / "model.json")
    np.testing.assert_array_equal(symdis.load(tmp_path / "model.json").predict(FRAME), labels)


def test_assign_is_lazy_and_accepts_empty_partitions():
    model, read_indices = create_kmeans().fit(FRAME), []
    partitions = [FRAME[:50], FRAME[:0], FRAME[-50:]]
    table = dd.from_map(lambda index: read_indices.append(index) or partitions[index], range(3), meta=FRAME[:0])
    assignments = model.assign(table, confidence=True)
    with pytest.raises(ValueError, match="lacks columns that are needed: 'y'"):
        model.predict(table.drop(columns="y"))
    assert not read_indices
    pd.testing.assert_frame_equal(assignments.compute(), model.assign(pd.concat(partitions), confidence=True))


def test_unsupported_dask_calls_raise():
    table = dd.from_pandas(FRAME[::100], npartitions=2)
    with pytest.raises(ValueError, match="takes no Dask data frame"):
        create_kmeans().fit(table).predict_proba(table)
    with pytest.raises(ValueError, match="must_link"):
        EvolvedClustering(3).fit(table, must_link=[(0, 1)])


def test_known_labels_may_be_dask_series():
    table = dd.from_pandas(FRAME[["x", "y"]].assign(known=TRUE_LABELS)[::200], npartitions=3)
    with pytest.raises(ValueError, match="known_labels holds 2 classes"):
        EvolvedClustering(1).fit(table[["x", "y"]], known_labels=table["known"])


def test_positional_sample_weight_applies_to_a_dask_frame():
    frame = pd.DataFrame({"x": np.linspace(0, 1, 200), "weight": np.repeat([1.0, 100.0], [150, 50])})
    table = dd.from_pandas(frame, npartitions=2)
    X, weights = table[["x"]], table["weight"]
    model = EvolvedClustering(2, generations=0, population_size=8, random_state=0)
    unweighted = model.fit(X).labels_.compute()
    expected = model.fit(X, sample_weight=weights).labels_.compute()
    assert adjusted_rand_score(unweighted, expected) < 0.9
    np.testing.assert_array_equal(model.fit(X, None, weights).labels_.compute(), expected)
    with pytest.raises(ValueError, match="sample_weight must be a Dask series"):
        model.fit(X, None, frame["weight"].to_numpy())


def test_worker_loss_changes_no_label(tmp_path):
    partitions, failure_flag = (
        [FRAME[start : start + 5_000] for start in range(0, len(FRAME), 5_000)],
        tmp_path / "failure_flag",
    )

    def read_partition(indexed_partition):
        index, partition = indexed_partition
        if index == 5 and failure_flag.exists():
            failure_flag.unlink()
            worker = distributed.get_worker()  # closes during the task, which loses the samples that it holds
            worker.loop.add_callback(worker.close, executor_wait=False)
            time.sleep(0.3)
        return partition

    table = dd.from_map(read_partition, list(enumerate(partitions)), meta=FRAME[:0])
    expected = create_kmeans().fit_predict(table).compute()
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "processes": False,
        "protocol": "tcp",
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        failure_flag.touch()
        model = create_kmeans().fit(table)
        assert len(client.nthreads()) == 1
        pd.testing.assert_series_equal(model.labels_.compute(), expected)
