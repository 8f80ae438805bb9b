"""`--name` and `symdis rename`."""

import runpy
from pathlib import Path

import pandas as pd
import pytest

import symdis

FIT_OPTIONS = ["-k", 3, "--generations", 0, "--clusterer", "kmeans", "--no-report", "--columns", "length"]


def read_names(path):
    table = pd.read_parquet(path) if path.endswith(".parquet") else pd.read_csv(path)
    return dict(zip(table.iloc[:, -2], table.iloc[:, -1], strict=True))


def test_names_reach_every_output_and_a_refit(birds, run_cli, run_json):
    result = run_cli("cluster", "birds.csv", *FIT_OPTIONS, "--name", "0=Big, old", "--name=1==1+1", "--name=7=X")
    assert result.exit_code == 0
    assert 'Cluster 0 "Big, old" (33%)' in result.stdout
    assert "there is no cluster 7" in result.stderr
    assert read_names("symdis-out/labels.csv") == {0: "Big, old", 1: "'=1+1", 2: "Cluster 2"}
    assert runpy.run_path("symdis-out/formula.py")["CLUSTER_NAMES"][1] == "=1+1"

    expected = {"0": "Big, old", "2": "Small"}
    assert run_json("rename", "symdis-out", "--name", "2=Small", "--name", "1=")["cluster_names"] == expected
    assert run_json("apply", "symdis-out/model.json", "birds.csv", "-o", "new.parquet")["cluster_names"] == expected
    assert read_names("new.parquet") == {0: "Big, old", 1: "Cluster 1", 2: "Small"}
    assert "THEN 'Small'" in run_cli("explain", "symdis-out", "--to", "sql").stdout

    refit = run_json("cluster", "new.parquet", *FIT_OPTIONS[:-2], "--previous", "symdis-out/model.json", "-o", "refit")
    assert refit["cluster_names"] == expected
    assert [cluster["cluster_name"] for cluster in refit["clusters"]] == ["Big, old", "Cluster 1", "Small"]
    assert refit["left_out"]["cluster_name"] == "earlier cluster labels"
    assert list(pd.read_csv("refit/labels.csv").columns[-2:]) == ["cluster_2", "cluster_2_name"]


@pytest.fixture
def model_file(birds):
    symdis.DissimilarityClustering(n_clusters=3, columns=["length"]).fit(birds).save("model.json")
    return Path("model.json")


def test_a_copy_and_apply_leave_the_model_unchanged(model_file, run_json):
    content = model_file.read_bytes()
    assert run_json("rename", model_file)["files"] == []
    run_json("rename", model_file, "--name", "0=A", "-o", "named.json")
    run_json("apply", model_file, "birds.csv", "--name", "1=B")
    assert symdis.load("named.json").cluster_names_ == {0: "A"}
    assert read_names("labels.csv")[1] == "B"
    assert model_file.read_bytes() == content


def test_the_report_is_drawn_again_only_from_the_training_table(birds, run_cli, run_json):
    exclude = {"kind": "only described", "seen": "excluded"}
    symdis.DissimilarityClustering(n_clusters=3, exclude=exclude).fit(birds).save("model.json")
    birds[:50].to_csv("other.csv", index=False)
    assert run_cli("rename", "model.json", "--name=0=Loyal", "--report", "other.csv").exit_code == 1
    assert symdis.load("model.json").cluster_names_ == {}
    result = run_json("rename", "model.json", "--name=0=Loyal", "--report", "birds.csv")
    assert result["files"] == ["model.json", "report.html"]
    assert "robin" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--name=Loyal"], "such as 0=Loyal"), (["--name=0=A", "--name=0=B"], "twice"), (["--name=3=A"], "no cluster 3")],
)
def test_invalid_names_are_rejected(model_file, run_cli, options, message):
    result = run_cli("rename", model_file, *options)
    assert result.exit_code == 1
    assert message in result.stderr
