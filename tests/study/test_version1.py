"""A study directory that symdis 0.1.0 wrote."""

import json
import platform
import runpy
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import sklearn

import symdis
from symdis.study import Method, keys

DIRECTORY = Path(__file__).parent / "version1"
STORED_RUNS = [json.loads(path.read_text())["run"] for path in DIRECTORY.glob("*.json")]
# The key of the k-means runs holds scikit-learn's version, and the byte code of a measure.
SAME_LIBRARIES = STORED_RUNS[0]["versions"]["sklearn"] == sklearn.__version__
SAME_LIBRARIES &= STORED_RUNS[0]["versions"]["python"].split(".")[:2] == list(platform.python_version_tuple()[:2])


@pytest.fixture
def script(tmp_path):
    shutil.copytree(DIRECTORY, tmp_path / "out")
    return runpy.run_path(str(DIRECTORY / "make.py"))


def test_directory_opens_and_resumes_without_fitting(script, tmp_path, monkeypatch):
    monkeypatch.setattr(symdis, "__version__", "9.9")
    monkeypatch.setattr(keys, "get_version", keys.get_version.__wrapped__)
    with pytest.warns(UserWarning, match="8 runs, first of 'evolved', were fitted by symdis 0.1.0"):
        result = script["study"](tmp_path / "out")
    runs = result.runs.set_index(["method", "seed"])
    for stored in STORED_RUNS:
        if SAME_LIBRARIES or stored["method"] != "k-means":
            row = runs.loc[stored["method"], stored["seed"]]
            assert row["seconds"] == stored["seconds"]
            assert {name: None if np.isnan(row[name]) else row[name] for name in stored["measures"]} == stored[
                "measures"
            ]
    assert len(result.history()) == sum(
        len(next(iter(run["history"].values()))) for run in STORED_RUNS if "history" in run
    )
    assert len(list((tmp_path / "out").glob("*.json"))) == (10 if SAME_LIBRARIES else 12)
    with pytest.raises(ValueError, match="version 1 directory"):
        result.run("steps", "fixed")


def test_runs_do_not_match_other_data_or_parameters(script, tmp_path):
    assert script["study"](tmp_path / "out", data=script["X"] + 1e-9, max_time=0).n_missing == 10
    formula = symdis.Dissimilarity.parse("max(d0, 0.5*d1)", gaps={1: 0.25})

    def count_missing_runs(**parameters):
        method = Method(symdis.DissimilarityClustering(formula, clusterer="kmeans", **parameters), "n_clusters")
        datasets = {"steps": (script["X"], script["Y"])}
        with warnings.catch_warnings(action="ignore"):
            return symdis.study(datasets, {"m": method}, 3, tmp_path / "out", max_time=0).n_missing

    assert [count_missing_runs(), count_missing_runs(sample_size=50), count_missing_runs(cyclic={0: 24})] == [1, 3, 3]


@pytest.mark.usefixtures("rename_internals")
def test_runs_are_recognized_after_internals_are_renamed(script, tmp_path):
    with pytest.warns(UserWarning, match="8 runs, first of 'evolved', were fitted by symdis 0.1.0"):
        script["study"](tmp_path / "out", max_time=0)
