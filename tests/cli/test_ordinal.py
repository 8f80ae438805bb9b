"""`--ordinal`."""

import pandas as pd

import symdis

FIT_OPTIONS = ["-k", 2, "--generations", 0, "--clusterer", "kmeans", "--no-report"]


def test_levels_may_contain_commas_and_equals_signs(tmp_path, monkeypatch, run_json, run_cli):
    monkeypatch.chdir(tmp_path)
    levels = ["<=9", "$1,000", "(3)", "012"]
    pd.DataFrame({"a=b": levels * 10, "size": ["S", "S", "L", "L"] * 10}).to_csv("table.csv", index=False)
    run_json("cluster", "table.csv", *FIT_OPTIONS, '--ordinal=a=b=<=9, "$1,000",(3),012', "--ordinal=size=S,M,L")
    schema = symdis.load("symdis-out/model.json").schema_
    assert [text for text, _ in schema[0].rules.ordinal_levels] == levels
    labeled = pd.read_csv("symdis-out/labels.csv")
    assert labeled["a=b"].tolist() == levels * 10

    labeled[2:4].drop(columns="cluster").to_csv("new.csv", index=False)  # alone, these cells look like numbers
    run_json("apply", "symdis-out/model.json", "new.csv")
    assert pd.read_csv("labels.csv")["cluster"].tolist() == labeled["cluster"][2:4].tolist()
    assert "size=S,M,L" in run_cli("cluster", "new.csv", "-o", "other", "--ordinal", "size").stderr
