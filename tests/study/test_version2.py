"""A study directory that symdis 0.2.0.dev0 wrote."""

import json
import pickle
import platform
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import symdis
from symdis.study import keys

DIRECTORY = Path(__file__).parent / "version2"
STORED_RUNS = {run["method"]: run for run in (json.loads(path.read_text())["run"] for path in DIRECTORY.glob("*.json"))}
STORED_VERSIONS = STORED_RUNS["k-means"]["versions"]
WARNING = r"8 runs, first of 'evolved', were fitted or measured by an earlier release of symdis \(0.2.0.dev0\)"

pytestmark = pytest.mark.skipif(
    STORED_VERSIONS["python"].split(".")[:2] != list(platform.python_version_tuple()[:2]),
    reason="the keys hold the byte code of the script's functions",
)


@pytest.fixture
def script(monkeypatch):
    """Return the script's globals. Keys get the stored library versions, and a later symdis version."""
    versions = STORED_VERSIONS | {"symdis": "9.9"}
    get_version = keys.get_version
    monkeypatch.setattr(keys, "get_version", lambda package: versions.get(package) or get_version(package))
    return runpy.run_path(str(DIRECTORY / "make.py"))


@pytest.fixture
def output_directory(tmp_path):
    return shutil.copytree(DIRECTORY, tmp_path / "out")


def assert_runs_are_stored_runs(result):
    assert result.n_missing == 0 and result.runs["error"].isna().all()
    runs = result.runs.set_index("method")
    assert runs["seconds"].to_dict() == {method: run["seconds"] for method, run in STORED_RUNS.items()}
    assert runs["ari"].to_dict() == {method: run["measured"]["ari"] for method, run in STORED_RUNS.items()}
    assert runs.loc["k-means", "column_count"] == 5


@pytest.mark.parametrize("version", ["0.2.0.dev0", "9.9"])
def test_runs_are_recognized_with_a_warning(script, output_directory, monkeypatch, version):
    get_version = keys.get_version
    monkeypatch.setattr(keys, "get_version", lambda package: version if package == "symdis" else get_version(package))
    with pytest.warns(UserWarning, match=WARNING):
        result = script["run_study"](output_directory, max_time=0)
    assert_runs_are_stored_runs(result)
    run = result.run("steps", "views")
    np.testing.assert_array_equal(run.front.labels[run.front.chosen], run.labels)


@pytest.mark.usefixtures("rename_internals")
def test_runs_are_recognized_after_internals_are_renamed(script, output_directory):
    with pytest.warns(UserWarning, match=WARNING):
        assert_runs_are_stored_runs(script["run_study"](output_directory, max_time=0))


def test_kept_models_predict_as_they_did(script, output_directory):
    with pytest.warns(UserWarning, match=WARNING):
        result = script["run_study"](output_directory, keep_models=True, max_time=0)
    assert_runs_are_stored_runs(result)
    for method, expected in json.loads((DIRECTORY / "predictions.txt").read_text()).items():
        run = result.run("steps", method)
        assert run.estimator.predict(script["NEW_ROWS"]).tolist() == expected
        np.testing.assert_array_equal(run.model.labels_, run.labels)
    assert result.run("steps", "pipeline").model.clusterer.linkage == "average"
    assert result.run("steps", "evolved").model.get_params()["na_values"] is None


def test_new_measure_reads_kept_models_and_the_warning_persists(script, output_directory):
    measures = {"row_count": lambda run: len(run.model.labels_)}
    for max_time in (None, 0):
        with pytest.warns(UserWarning, match=WARNING):
            result = script["run_study"](output_directory, keep_models=True, measures=measures, max_time=max_time)
        assert_runs_are_stored_runs(result)
        assert (result.runs["row_count"] == 36).all()


def test_inconvertible_model_is_reported_and_refitted_for_a_measure(script, output_directory):
    for path in output_directory.glob("*.pkl"):
        path.write_bytes(pickle.dumps(symdis.EvolvedClustering))  # as code that refers to the class does
    datasets, methods = {"steps": (script["X"], script["Y"])}, {"features": script["create_methods"]()["features"]}
    with pytest.warns(UserWarning, match="earlier release"):
        result = symdis.study(datasets, methods, 1, output_directory, keep_models=True)
    with pytest.raises(ValueError, match=r"refers to 'EvolvedClustering'\. Use a new `out`"):
        _ = result.run("steps", "features").model
    measures = {"row_count": lambda run: len(run.model.labels_)}
    result = symdis.study(datasets, methods, 1, output_directory, keep_models=True, measures=measures)
    assert result.runs["row_count"][0] == len(result.run("steps", "features").model.labels_) == 36


@pytest.mark.parametrize("parameters", [{"na_values": [-1]}, {"sample_size": 50}])
def test_runs_do_not_match_other_parameters(script, output_directory, parameters):
    datasets, methods = {"steps": (script["X"], script["Y"])}, {"evolved": symdis.EvolvedClustering(**parameters)}
    assert symdis.study(datasets, methods, 1, output_directory, max_time=0).n_missing == 1
