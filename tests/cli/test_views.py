"""`symdis views`, from files to files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

from symdis import Dissimilarity, DissimilarityClustering
from symdis.cli import app

X, y = make_blobs(90, 4, centers=3, random_state=1)
IDS = [f"bird {index}" for index in range(90)]


@pytest.fixture(autouse=True)
def write_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"id": IDS, "length": X[:, 0], "depth": X[:, 1]}).to_csv("shape.csv", index=False)
    pd.DataFrame({"id": IDS, "red": X[:, 2], "blue": X[:, 3], "kind": y}).to_csv("colour.csv", index=False)


def run_command(line):
    return CliRunner().invoke(app, line.split())


def test_several_files():
    result = json.loads(run_command("views shape.csv colour.csv -k 3 --truth kind --json -o out").stdout)
    labels, front = pd.read_csv("out/labels.csv"), pd.read_csv("out/front.csv")
    assert result["ari"] == 1
    assert list(result["view_weights"]) == ["shape", "colour"]
    assert result["tables"][1]["columns"] == ["red", "blue"]
    assert list(labels) == ["id", "length", "depth", "cluster"]
    assert (len(front), front["chosen"].sum()) == (result["front_size"], 1)
    assert [name.split("/")[-1] for name in result["files"]] == ["labels.csv", "front.csv", "model.json", "report.html"]
    assert run_command("apply out/model.json shape.csv colour.csv -o again.csv").exit_code == 0
    assert pd.read_csv("again.csv")["cluster"].equals(labels["cluster"])


def test_one_file_with_a_named_view_and_a_saved_formula():
    DissimilarityClustering(Dissimilarity.parse("d1 + d2", n_features=3)).fit(pd.read_csv("shape.csv")).save("m.json")
    result = run_command("views shape.csv -k 3 --views med_euclidean,m.json --no-report")
    assert "90 rows in 3 clusters" in result.stdout
    assert "%  d1 + d2" in result.stdout


def test_precomputed_matrices_with_and_without_row_names():
    np.save("a.npy", cdist(X, X))
    pd.DataFrame(cdist(X, X, "cityblock"), IDS, IDS).to_csv("b.csv")
    assert (
        json.loads(run_command("views a.npy b.csv --precomputed -k 3 --no-report --json").stdout)["sizes"] == [30] * 3
    )


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda frame: frame[:-1], "'shape' has 90, 'colour' has 89"),
        (lambda frame: frame[::-1], "same values of 'id' in different orders"),
    ],
)
def test_files_with_mismatched_rows_are_rejected(transform, message):
    transform(pd.read_csv("colour.csv")).to_csv("colour.csv", index=False)
    result = run_command("views shape.csv colour.csv -k 3")
    assert result.exit_code == 1
    assert message in result.stderr


def test_reordered_numeric_ids_are_rejected_by_views_and_apply():
    for name in ("shape.csv", "colour.csv"):
        pd.read_csv(name).assign(id=range(90)).to_csv(name, index=False)
    pd.read_csv("colour.csv")[::-1].to_csv("reversed.csv", index=False)
    assert run_command("views shape.csv colour.csv -k 3 --no-report -o out").exit_code == 0
    for line in ("views shape.csv reversed.csv -k 3", "apply out/model.json shape.csv reversed.csv"):
        assert "same values of 'id' in different orders" in run_command(line).stderr


def test_overwrite_never_replaces_an_input():
    pd.read_csv("colour.csv").to_csv("labels.csv", index=False)
    DissimilarityClustering().fit(X[:, :2]).save("model.json")
    for line in ("views shape.csv labels.csv", "views shape.csv --views euclidean,model.json"):
        assert "is an input of this command" in run_command(f"{line} -k 3 -o . --overwrite").stderr


def test_key_matches_rows_as_an_outer_join():
    pd.read_csv("shape.csv")[5:].to_csv("shape.csv", index=False)
    pd.read_csv("colour.csv")[-6::-1].to_csv("colour.csv", index=False)
    result = json.loads(run_command("views shape.csv colour.csv -k 3 --key id --truth kind --json -o out").stdout)
    labels = pd.read_csv("out/labels.csv")
    assert labels["id"].tolist() == IDS[5:] + IDS[4::-1] and labels["length"].isna().sum() == 5
    assert result["ari"] == adjusted_rand_score(y[:85], labels.set_index("id")["cluster"][IDS[:85]]) > 0.9
    assert "bird" not in Path("out/model.json").read_text() + Path("out/report.html").read_text("utf-8")
    assert run_command("apply out/model.json shape.csv colour.csv -o again.csv").exit_code == 0
    assert Path("again.csv").read_text() == Path("out/labels.csv").read_text()
