"""`symdis explain`."""

import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from symdis import Dissimilarity, DissimilarityClustering
from symdis.cli import app

FRAME = pd.DataFrame({"name": list("pqrst"), "mass": [1.0, 1.2, 5.1, 5.3, None], "age": [2.5, 2.1, 9.3, 9.9, 9.4]})


def run_explain(*arguments):
    return CliRunner().invoke(app, ["explain", *arguments])


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("table.csv", index=False)
    return tmp_path


def test_formula_text_is_simplified_and_classified():
    output = run_explain("d0 + d1 - min(d0, d1)").stdout
    assert "Simplified (3 nodes): max(d0, d1)" in output
    assert "A metric." in output


def test_json_has_a_verifiable_counterexample():
    result = json.loads(run_explain("d0*d1", "--json").stdout)
    x, y, z = result["properties"]["triangle_inequality"]["witness"]
    dissimilarity = Dissimilarity.parse(result["formula"])
    assert result["verdict"] == "neither"
    assert dissimilarity(x, z) > dissimilarity(x, y) + dissimilarity(y, z)


def test_saved_model_with_data():
    DissimilarityClustering("manhattan", n_clusters=2).fit(FRAME).save("model.json")
    result = json.loads(run_explain("model.json", "--data", "table.csv", "--json").stdout)
    assert [column["column"] for column in result["columns"] if column["influence"]] == ["mass", "age"]
    assert "d[mass] + d[age]" in run_explain(".").stdout
    assert result["verdict"] == "metric"  # as in the report: rows that differ only in their names count as equal


def test_formula_text_uses_the_data_column_names_and_skips_incomplete_rows():
    result = run_explain("d1 + d2", "--data", "table.csv")
    assert "d[mass] + d[age]" in result.stdout
    assert "Skipped 1 row with missing values" in result.stderr


def test_exports_and_tree_image(working_directory):
    module = {}
    exec(run_explain("d0/d1", "--to", "python", "--tree", "tree.png").stdout, module)
    assert module["pairwise"]([[0, 0], [6, 2]]).tolist() == [[1, 3], [3, 1]]
    assert (working_directory / "tree.png").read_bytes().startswith(b"\x89PNG")
    assert "exists already" in run_explain("d0", "--tree", "tree.png").stderr
    assert run_explain("d0", "--to", "latex").stdout.startswith(r"\documentclass")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["d0 + mx(d1, d2)"], "character 6: unknown name 'mx'"),
        (["d0 ^ 2"], "\n  d0 ^ 2\n     ^"),
        (["out/model.json"], "out/model.json: No such file or directory"),
        (["table.csv"], "is not a symdis model"),
        (["d0", "--tree", "tree.doc"], "--tree must end in .png, .svg, .pdf"),
        (["d0", "--data", "table.csv"], "column 'name': 'p' is not a number"),
    ],
)
def test_input_errors(arguments, message):
    result = run_explain(*arguments)
    assert result.exit_code == 1
    assert message in result.stderr


def test_model_without_a_formula_is_rejected():
    DissimilarityClustering("cosine", n_clusters=2).fit([[1, 0], [2, 0], [0, 1]]).save("model.json")
    assert "has no formula to explain" in run_explain("model.json").stderr
