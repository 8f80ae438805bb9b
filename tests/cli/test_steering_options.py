"""`--candidate`, `--ask` and `--answers`."""

from pathlib import Path

import pandas as pd
from typer.testing import CliRunner

import symdis
from symdis.cli import app

COMMAND = ["cluster", "birds.csv", "-k", "2-3", "--generations", "0", "--exclude", "seen", "--describe", "kind"]
COMMAND += ["--no-report", "--overwrite"]


def test_candidate_is_written_and_listed(run_json, birds):
    result = run_json(*COMMAND, "--candidate", 1, "--name", "0=First")
    first, second, *_ = result["candidates"]
    assert (first["follows"], first["chosen"], second["chosen"]) == (["kind"], False, True)
    model = symdis.load("symdis-out/model.json")
    assert (model.n_clusters_, model.cluster_names_) == (second["n_clusters"], {0: "First"})
    assert pd.read_csv("symdis-out/labels.csv")["cluster"].tolist() == model.predict(birds).tolist()


def test_answers_are_saved_and_replayed(run_cli, birds):
    result = CliRunner().invoke(app, [*COMMAND, "--ask", "9"], input="y\nmaybe\nNo\ns\n", catch_exceptions=False)
    assert result.exit_code == 0
    answers = pd.read_csv("symdis-out/answers.csv")
    assert answers["answer"].tolist() == ["yes", "no", "skip"]
    assert f"row {answers['first'][0]}" in result.stderr
    assert str(birds["length"][answers["first"][0] - 2]) in result.stderr  # the header is row 1
    labels = Path("symdis-out/labels.csv").read_text()
    assert "Continue with --answers" in run_cli(*COMMAND, "--ask", 1).stderr
    assert run_cli(*COMMAND, "--answers", "symdis-out/answers.csv", "-o", "replay").exit_code == 0
    assert Path("replay/labels.csv").read_text() == labels


def test_invalid_answers_are_rejected_before_the_fit(run_cli, birds):
    Path("answers.csv").write_text("first,second,answer\n2,3,perhaps\n")
    assert "line 2: expected two row numbers" in run_cli(*COMMAND, "--answers", "answers.csv").stderr
    assert "absent.csv" in run_cli(*COMMAND, "--answers", "absent.csv").stderr
