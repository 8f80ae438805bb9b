"""Output directories, overwriting, and what is printed."""

import errno
import os
from pathlib import Path

import pytest

import symdis
from symdis.utils.files import replace_atomically

FAST_OPTIONS = ["-k", "3", "--generations", "1", "--clusterer", "kmeans", "--numeric-only", "--no-report"]

pytestmark = pytest.mark.usefixtures("birds")


def test_existing_results_are_replaced_only_with_overwrite(run_cli):
    Path("out").mkdir()
    for name in ("report.html", "mine.txt"):
        Path("out", name).write_text("previous")
    refused = run_cli("cluster", "birds.csv", *FAST_OPTIONS, "-o", "out")
    assert (refused.exit_code, Path("out/report.html").read_text()) == (1, "previous")
    assert "exists already" in refused.stderr

    assert run_cli("cluster", "birds.csv", "-k", 900, "-o", "out", "--overwrite").exit_code == 1
    assert Path("out/report.html").exists()

    quiet = run_cli("cluster", "birds.csv", *FAST_OPTIONS, "-o", "out", "--overwrite", "--quiet")
    assert (quiet.exit_code, quiet.output) == (0, "")
    assert sorted(os.listdir("out")) == ["formula.py", "formula.tex", "labels.csv", "mine.txt", "model.json"]


def test_control_characters_in_names_are_replaced(run_cli, birds):
    birds.rename(columns={"length": "[bold]\x1b]0;x\x07"}).to_csv("birds.csv", index=False)
    assert "[bold]?]0;x?" in run_cli("cluster", "birds.csv", *FAST_OPTIONS).stdout


def test_overwrite_never_deletes_the_input(run_cli):
    os.rename("birds.csv", "front.csv")
    result = run_cli("cluster", "front.csv", *FAST_OPTIONS, "-o", ".", "--overwrite")
    assert (result.exit_code, os.listdir()) == (1, ["front.csv"])
    assert "front.csv is an input of this command" in result.stderr


def read_directory(directory):
    return {path.name: (path.read_bytes(), path.stat().st_mode) for path in Path(directory).iterdir() if path.is_file()}


def test_failed_overwrite_keeps_the_files_and_successful_overwrite_keeps_permissions(run_cli, run_json, monkeypatch):
    run_json("cluster", "birds.csv", *FAST_OPTIONS, "-o", "out")
    Path("out/labels.csv").chmod(0o600)
    previous_files = read_directory("out")

    def raise_disk_full(model, path):
        with replace_atomically(path):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(symdis.EvolvedClustering, "save", raise_disk_full)
        failed = run_cli("cluster", "birds.csv", *FAST_OPTIONS, "-k", 2, "-o", "out", "--overwrite", "--quiet")
    assert (failed.exit_code, failed.stderr) == (1, f"Error: {Path('out/model.json')}: No space left on device.\n")
    assert read_directory("out") == previous_files and len(os.listdir("out")) == len(previous_files)

    run_json("cluster", "birds.csv", *FAST_OPTIONS, "-k", 2, "-o", "out", "--overwrite")
    (content, mode), (previous_content, previous_mode) = (
        read_directory("out")["labels.csv"],
        previous_files["labels.csv"],
    )
    assert content != previous_content and mode == previous_mode


def test_concurrent_run_writes_to_a_fallback_directory(run_cli, run_json, monkeypatch):
    fit = symdis.EvolvedClustering.fit

    def fit_after_concurrent_run(*arguments, **fit_parameters):
        monkeypatch.setattr(symdis.EvolvedClustering, "fit", fit)
        run_json("cluster", "birds.csv", *FAST_OPTIONS, "-k", 2, "-o", "out")
        return fit(*arguments, **fit_parameters)

    monkeypatch.setattr(symdis.EvolvedClustering, "fit", fit_after_concurrent_run)
    result = run_cli("cluster", "birds.csv", *FAST_OPTIONS, "-o", "out")
    assert result.exit_code == 1 and f"This run's result is in {Path('out/run-2')}." in result.stderr
    assert read_directory("out").keys() == read_directory("out/run-2").keys()
    assert [symdis.load(f"{directory}/model.json").n_clusters_ for directory in ("out", "out/run-2")] == [2, 3]


def test_quiet_still_warns_of_skipped_rows(run_cli):
    Path("titled.csv").write_text("Birds of the garden\n\n" + Path("birds.csv").read_text())
    assert "Skipped" in run_cli("cluster", "titled.csv", *FAST_OPTIONS, "--quiet").stderr
