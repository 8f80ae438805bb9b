"""Whole studies, with real worker processes that die, and parents that are killed."""

import importlib
import inspect
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import symdis
from symdis.study.workers import WORKER_DIED, WorkerLoss, dispatch_runs

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and process groups")

STATUS_PAGE_ADDRESS = "127.0.0.1:0"  # Dask serves one even without a dashboard

# With seed 2, LoggingKMeans does what the file `fault` beside the script says.
SCRIPT = """
import os, pathlib, signal, time
import symdis
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, load_wine

DIRECTORY = pathlib.Path(__file__).parent

class LoggingKMeans(KMeans):
    def fit(self, X, *args, **kwargs):
        with open(DIRECTORY / "fits", "a") as log:
            print(len(X), self.random_state, os.getpid(), file=log)
        fault = DIRECTORY / "fault"
        action = fault.read_text() if (len(X), self.random_state) == (150, 2) and fault.exists() else ""
        if action == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if action == "raise":
            raise RuntimeError("injected fault")
        if action == "hang":
            (DIRECTORY / "hanging").touch()
            try:
                time.sleep(600)
            except KeyboardInterrupt:
                pass  # as a search does, to keep its best so far
        return super().fit(X, *args, **kwargs)

def study(seeds=4, n_jobs=1, extra_measures={}, **options):
    datasets = {"iris": load_iris(return_X_y=True), "wine": load_wine(return_X_y=True)}
    measures = {"inertia": lambda run: round(run.model.inertia_, 3) if "a" in {"a", "b", "c"} else None}
    measures |= extra_measures
    return symdis.study(datasets, {"k-means": LoggingKMeans(6)}, seeds, measures=measures, n_jobs=n_jobs, **options)

if __name__ == "__main__":
    study(out=DIRECTORY / "out")
"""


def load_study_function(directory):
    (directory / "script.py").write_text(SCRIPT)
    return runpy.run_path(str(directory / "script.py"))["study"]


@pytest.fixture
def study(tmp_path):
    return load_study_function(tmp_path)


@pytest.fixture(scope="module")
def serial_runs(tmp_path_factory):
    runs = load_study_function(tmp_path_factory.mktemp("serial"))().runs
    assert runs["error"].isna().all()
    assert runs["inertia"].nunique() > 4  # the seeds matter, so swapped runs would be detected
    return runs


def assert_runs_equal(runs, expected):
    pd.testing.assert_frame_equal(runs.drop(columns="seconds"), expected.drop(columns="seconds"), check_dtype=False)


def read_fit_log(directory):
    """Return (row count, seed, process id) for each fit that was started."""
    return [tuple(map(int, line.split())) for line in (directory / "fits").read_text().splitlines()]


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def start_python(*arguments):
    with subprocess.Popen([sys.executable, *map(str, arguments)], start_new_session=True) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def has_ended(pid):
    psutil = pytest.importorskip("psutil")
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def interrupt_study(directory, stop):
    """Run the script up to its fifth run, stop it, and check that only the four finished runs are left."""
    (directory / "fault").write_text("hang")
    with start_python(directory / "script.py") as process:
        wait_until((directory / "hanging").exists)
        stop(process)
        assert process.wait(180) != 0
        wait_until(lambda: has_ended(read_fit_log(directory)[-1][2]))
    assert len(list((directory / "out").iterdir())) == 4


def test_sigint_stops_the_script_and_stores_no_interrupted_run(study, tmp_path):
    interrupt_study(tmp_path, lambda process: os.killpg(process.pid, signal.SIGINT))
    assert study(out=tmp_path / "out", max_time=0).runs["seed"].tolist() == [0, 1, 0, 1]


def test_a_killed_study_resumes_to_the_same_table(study, serial_runs, tmp_path):
    interrupt_study(tmp_path, lambda process: process.kill())
    (tmp_path / "fault").unlink()
    assert_runs_equal(study(out=tmp_path / "out").runs, serial_runs)
    assert [seed for _, seed, _ in read_fit_log(tmp_path)] == [0, 0, 1, 1, 2, 2, 2, 3, 3]


def test_worker_crash_fails_only_its_run(study, serial_runs, tmp_path):
    (tmp_path / "fault").write_text("die")
    with pytest.warns(UserWarning, match="1 of 8 runs failed.*'k-means' on 'iris': WorkerDied"):
        runs = study(n_jobs=2).runs
    assert_runs_equal(runs.drop(index=2), serial_runs.drop(index=2))
    assert len(read_fit_log(tmp_path)) == 9


def test_only_missing_damaged_or_retried_runs_are_repeated(study, serial_runs, tmp_path):
    out = tmp_path / "out"
    (tmp_path / "fault").write_text("raise")
    for _ in range(2):
        with pytest.warns(UserWarning, match="RuntimeError: injected fault"):
            study(seeds=3, out=out)
    assert len(read_fit_log(tmp_path)) == 6

    (tmp_path / "fault").unlink()
    damaged = next(out.glob("*-0.json"))
    damaged.write_text(damaged.read_text()[:50])
    assert study(out=out, retry_failed=True, max_time=0).n_missing == 4
    assert_runs_equal(study(out=out, retry_failed=True).runs, serial_runs)
    assert sorted(seed for _, seed, _ in read_fit_log(tmp_path)[6:]) == [0, 2, 3, 3]

    damaged.write_text(json.dumps({"version": 3}))
    with pytest.raises(ValueError, match="has format version 3"):
        study(out=out)


def test_max_time_ends_a_run_that_hangs(study, tmp_path):
    (tmp_path / "fault").write_text("hang")
    result = study(seeds=[2], max_time=0.3)
    assert (len(result.runs), result.n_missing) == (0, 2)


def test_adding_a_measure_refits_nothing(study, tmp_path):
    out = tmp_path / "out"
    largest = {"largest": lambda run: np.bincount(run.labels).max()}
    first = study(seeds=1, out=out)
    crashing = {"crashing": lambda run: os._exit(1) if run.data.name == "wine" else 0}
    with pytest.warns(UserWarning, match="WorkerDied"):
        later = study(seeds=1, out=out, extra_measures=largest | crashing)
    assert len(read_fit_log(tmp_path)) == 2
    labels = KMeans(6, random_state=0).fit_predict(load_iris().data)
    assert later.run("iris", "k-means").labels.tolist() == labels.tolist()
    assert later.runs["largest"][0] == np.bincount(labels).max()
    assert_runs_equal(study(seeds=1, out=out, max_time=0).runs, first.runs)
    with pytest.raises(ValueError, match="keep_models=True"):
        _ = later.run("iris", "k-means").model


def test_a_measure_of_the_model_refits_only_if_that_was_not_kept(study, tmp_path):
    out = tmp_path / "out"
    study(seeds=1, out=out, keep_models=True)
    kept = study(seeds=1, out=out, keep_models=True, extra_measures={"steps": lambda run: run.model.n_iter_})
    assert (kept.runs["steps"][0], len(read_fit_log(tmp_path))) == (kept.run("iris", "k-means").model.n_iter_, 2)
    refitted = study(seeds=1, out=out, extra_measures={"steps": lambda run: getattr(run.model, "n_iter_", 0)})
    assert (refitted.runs["steps"].tolist(), len(read_fit_log(tmp_path))) == (kept.runs["steps"].tolist(), 4)


def test_the_configuration_of_scikit_learn_reaches_the_workers():
    pipeline = make_pipeline(StandardScaler(), KMeans(3))
    measures = {"named": lambda run: hasattr(run.model, "feature_names_in_")}
    with config_context(transform_output="pandas"):
        result = symdis.study({"iris": load_iris().data}, {"m": pipeline}, measures=measures)
    assert result.runs["named"].tolist() == [1]


@contextmanager
def start_dask_client(**options):
    distributed = pytest.importorskip("distributed")
    scheduler = {"dashboard": False, "dashboard_address": STATUS_PAGE_ADDRESS}
    options |= {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "scheduler_kwargs": scheduler}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def test_crashing_run_kills_at_most_two_dask_workers(study, serial_runs, tmp_path, monkeypatch):
    (tmp_path / "fault").write_text("die")
    with start_dask_client(n_workers=0) as client, ExitStack() as stack:
        flags = (
            f"--host 127.0.0.1 --nthreads 1 --no-nanny --no-dashboard --dashboard-address {STATUS_PAGE_ADDRESS}".split()
        )
        command = ["-m", "distributed.cli.dask_worker", client.cluster.scheduler_address, *flags]
        workers = [stack.enter_context(start_python(*command)) for _ in range(3)]
        client.wait_for_workers(3, timeout=180)

        submit = client.submit
        submitted = []

        def record_submission(*args, **kwargs):
            submitted.append(args[1])
            return submit(*args, **kwargs)

        monkeypatch.setattr(client, "submit", record_submission)
        with pytest.warns(UserWarning, match="1 of 8 runs failed.*WorkerDied"):
            runs = study(client=client, max_time=300).runs
        assert [worker.poll() for worker in workers].count(None) == 1

    assert_runs_equal(runs.drop(index=2), serial_runs.drop(index=2))
    assert [fit[:2] for fit in read_fit_log(tmp_path)].count((150, 2)) == 2
    assert sum(isinstance(data, bytes) for data in submitted) == 2


def test_runs_queued_on_a_crashed_worker_are_requeued():
    outcomes = {"crashes": [WorkerLoss.RUNNING] * 2, "waits": [WorkerLoss.WAITING] * 2 + [{}], "runs": [{}]}

    def submit(run, stored_record):
        future = Future()
        future.set_result(outcomes[run].pop(0))
        return future

    workers = SimpleNamespace(get_capacity=lambda: 3, submit=submit, get_outcome=Future.result)
    records = dict(dispatch_runs(list(outcomes), lambda run: None, workers))
    assert records == {"runs": {}, "waits": {}, "crashes": {"error": WORKER_DIED}}


def test_an_adaptive_cluster_grows_to_its_maximum(tmp_path):
    class BlockingKMeans(KMeans):
        """Blocks until three workers hold a run."""

        def fit(self, X, *args, **kwargs):
            (tmp_path / str(threading.get_ident())).touch()
            deadline = time.monotonic() + 20
            while len(list(tmp_path.iterdir())) < 3 and time.monotonic() < deadline:
                time.sleep(0.05)
            return super().fit(X, *args, **kwargs)

    with start_dask_client(n_workers=1, threads_per_worker=1, processes=False) as client:
        client.cluster.adapt(minimum=1, maximum=3, interval="100ms", target_duration="1s")
        result = symdis.study({"iris": load_iris().data}, {"m": BlockingKMeans(3)}, 12, client=client, max_time=20)
    assert len(list(tmp_path.iterdir())) >= 3
    assert result.runs["error"].isna().sum() == 12


def test_package_is_callable_and_imported_lazily():
    assert (
        subprocess.run([sys.executable, "-c", "import sys, symdis; sys.exit('numpy' in sys.modules)"]).returncode == 0
    )
    assert importlib.import_module("symdis.study") is symdis.study
    assert list(inspect.signature(symdis.study.__call__).parameters)[:4] == ["datasets", "methods", "seeds", "out"]
