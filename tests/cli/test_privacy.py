"""Excluded columns, ids, outliers and rare levels appear only in the labelled copy of the table."""

import re
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import symdis
from symdis.cli import app

VISITS = pd.read_csv(Path(__file__).with_name("repeated_visits.csv"))
VISITS["patient_id"] = 7_310_000_000 + 977 * VISITS["name"].factorize()[0]
SECRETS = {str(cell) for column in ("name", "email", "patient_id") for cell in VISITS[column]}
EXCLUDE_OPTIONS = "-k 2 --exclude name,email -o out"


@pytest.fixture(autouse=True)
def write_visits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    VISITS.to_csv("visits.csv", index=False)


def collect_outputs(*lines):
    """Run the command `lines`, and return their output and the text of their files other than labels.csv."""
    results = [CliRunner().invoke(app, line.split(), catch_exceptions=False) for line in lines]
    assert [result.exit_code for result in results] == [0] * len(lines), results[-1].output
    files = [path for path in Path("out").iterdir() if path.name != "labels.csv"]
    return "".join([*(result.output for result in results), *(path.read_text("utf-8") for path in files)])


@pytest.mark.parametrize(
    "lines",
    [
        [
            f"cluster visits.csv {EXCLUDE_OPTIONS} --generations 1 --json",
            "apply out/model.json visits.csv",
            "explain out/model.json --data visits.csv --no-z3",
            "explain out/model.json --data visits.csv --no-z3 --json",
        ],
        [f"views visits.csv {EXCLUDE_OPTIONS}", "apply out/model.json visits.csv --json"],
    ],
    ids=["cluster", "views"],
)
def test_excluded_values_and_ids_are_in_no_other_output(lines):
    text = collect_outputs(*lines)
    assert "<h1>" in text and not [secret for secret in SECRETS if secret in text]
    assert pd.read_csv("out/labels.csv")["email"].equals(VISITS["email"])


def test_described_column_is_shown_but_not_searched():
    text = collect_outputs("cluster visits.csv -k 2 --generations 1 --exclude email --describe name -o out")
    assert "Left out (only described): name" in text
    assert VISITS["name"][0] in text and VISITS["email"][0] not in text


@pytest.mark.parametrize("command", ["cluster --generations 1", "views"])
def test_outlier_and_rare_level_are_in_no_other_output(command):
    table = pd.read_csv(Path(__file__).with_name("one_outlier.csv"))
    table.to_csv("table.csv", index=False)
    text = collect_outputs(f"{command} table.csv -k 2 -o bare --no-report --json", f"{command} table.csv -k 2 -o out")
    assert "only-one-row" not in text and not re.search(r"\b412,?345", text)
    model, labels = symdis.load("out/model.json"), pd.read_csv("out/labels.csv")["cluster"]
    outlier_index = table["salary"].idxmax()
    cluster = model.centres()["salary"].idxmax()
    salaries = table["salary"][labels == cluster]
    estimate = (
        len(salaries) * model.centres().loc[cluster, "salary"] - salaries.drop(outlier_index, errors="ignore").sum()
    )
    assert estimate < table["salary"][outlier_index] / 2
