"""Models that earlier releases saved work in `apply`, `explain` and the report."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import symdis
from symdis import report
from symdis.report.diagnostics import ModelDiagnostics
from symdis.report.factory import create_diagnostics

FIXTURES = Path(__file__).parents[1] / "persistence"


def load_training_table(model_name):
    if model_name.startswith("version1"):
        return pd.read_csv(FIXTURES / "version1/table.csv")[:45]
    return runpy.run_path(str(FIXTURES / "version2/make.py"))["generate_table"]()[:90]


@pytest.mark.parametrize(
    ("model_name", "has_formula", "reports_drift"),
    [
        ("version1/evolved", True, False),
        ("version1/fixed", True, False),
        ("version1/many_view", False, False),
        ("version2/evolved", True, True),
        ("version2/views_default", False, False),
    ],
)
def test_commands_and_report_accept_a_released_model(
    model_name, has_formula, reports_drift, run_cli, run_json, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ModelDiagnostics, "stability", None)  # resampling fits new models, and is slow
    model_path = FIXTURES / f"{model_name}.json"
    model = symdis.load(model_path)
    table = load_training_table(model_name)
    table.to_csv("table.csv", index=False)

    assert (run_json("apply", model_path, "table.csv")["drift"] is not None) == reports_drift
    assert pd.read_csv("labels.csv")["cluster"].tolist() == model.labels_.tolist()
    explanation = run_cli("explain", model_path, "--data", "table.csv", "--no-z3")
    assert ("Formula (" if has_formula else "has no formula to explain") in explanation.output
    assert 'id="clusters"' in report.html(model, table)


def test_stored_labels_of_alternatives_equal_their_predictions():
    model = symdis.load(FIXTURES / "version2/evolved.json")
    table = load_training_table("version2/evolved")
    labels_by_n_clusters = create_diagnostics(model, table).get_alternative_labels()
    assert len(labels_by_n_clusters) > 1
    for n_clusters, labels in labels_by_n_clusters.items():
        np.testing.assert_array_equal(labels, model.alternative(n_clusters).predict(table))
