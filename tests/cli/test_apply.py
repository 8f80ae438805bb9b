"""`symdis apply`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import symdis

FAST_OPTIONS = ["-k", "3", "--generations", "1", "--clusterer", "kmeans", "--numeric-only", "--no-report"]

pytestmark = pytest.mark.usefixtures("birds")


def test_apply_matches_columns_by_name_and_keeps_an_existing_cluster_column(run_json, birds):
    run_json("cluster", "birds.csv", *FAST_OPTIONS, "--exclude", "seen")
    first = pd.read_csv("symdis-out/labels.csv")
    first.drop(columns=["id", "seen"]).iloc[::-1, ::-1].to_excel("new.xlsx", index=False)
    result = run_json("apply", "symdis-out/model.json", "new.xlsx", "--truth", "cluster")
    new_labels = pd.read_csv("labels.csv")
    assert (result["label_column"], result["ari"]) == ("cluster_2", 1)
    assert new_labels["cluster_2"].tolist() == new_labels["cluster"].tolist() == first["cluster"].tolist()[::-1]

    Path("one.csv").write_text('length,"mass, g"\n24.1,\n')
    assert run_json("apply", "symdis-out/model.json", "one.csv", "--overwrite")["n_rows"] == 1
    assert pd.read_csv("labels.csv")["cluster"].item() == first["cluster"][2]


def test_apply_accepts_a_many_view_model_of_two_tables(run_json, birds):
    frames = [birds[["kind", "length"]], birds[["sex", "mass, g"]]]
    model = symdis.ManyViewClustering(3, generations=2, random_state=0).fit(frames)
    model.save("model.json")
    for index, table in enumerate(frames):
        table.to_csv(f"{index}.csv", index=False)
    run_json("apply", "model.json", "0.csv", "1.csv")
    assert pd.read_csv("labels.csv")["cluster"].tolist() == model.labels_.tolist()


def test_apply_reports_rejection_reasons_and_drift(run_cli, run_json, birds):
    run_json("cluster", "birds.csv", *FAST_OPTIONS, "--exclude", "seen")
    assert run_json("apply", "symdis-out/model.json", "birds.csv")["drift"] == []

    birds.loc[:1, ["length", "mass, g"]] = np.nan
    birds.loc[2, ["length", "mass, g"]] = 1e6
    birds.to_csv("odd.csv", index=False)
    result = run_cli("apply", "symdis-out/model.json", "odd.csv", "--overwrite")
    assert "-1 for 2 rows: nothing to go on" in result.stdout and "-1 for 1 row: far from every" in result.stdout

    birds.assign(length=birds["length"] * 100).to_csv("finer.csv", index=False)
    assert run_cli("apply", "symdis-out/model.json", "finer.csv", "--overwrite", "-q").stderr.startswith(
        "Drift: length:"
    )


def test_apply_compares_cluster_shares(run_cli, run_json):
    rows = pd.DataFrame({"spend": np.random.default_rng(0).normal(np.repeat([10, 30], [860, 140]))})
    model = symdis.DissimilarityClustering(n_clusters=2).fit(rows)
    model.save("model.json")
    rows[:905].to_csv("new.csv", index=False)
    cluster = int(model.labels_[-1])
    result = run_cli("apply", "model.json", "new.csv")
    assert f"14%      5% * Cluster {cluster}" in result.stdout
    assert f"Drift: cluster {cluster}: share went from 14% to 5% of the rows." in result.stderr
    shares = run_json("apply", "model.json", "new.csv", "--overwrite")["shares"]
    assert shares[cluster] == {"cluster": cluster, "before": 0.14, "after": 45 / 905, "changed": True}


def test_apply_needs_only_the_columns_of_the_formula(run_cli, birds):
    symdis.DissimilarityClustering("d2", n_clusters=3).fit(birds).save("model.json")
    birds[["length", "mass, g"]].astype(object).fillna("unweighed").to_csv("new.csv", index=False)
    result = run_cli("apply", "model.json", "new.csv")
    assert "90 rows in 3 clusters: 30 + 30 + 30" in result.stdout and "Drift: mass, g" in result.stderr


def test_apply_reads_levels_as_the_model_does(run_json):
    Path("codes.csv").write_text("code\n" + "012\n12\nA1\n" * 20)
    Path("new.csv").write_text("code\n012\n12\n")
    assert run_json("cluster", "codes.csv", "-k", 3, "--generations", 0, "--no-report")["sizes"] == [20] * 3
    run_json("apply", "symdis-out/model.json", "new.csv")
    assert Path("labels.csv").read_text().split() == Path("symdis-out/labels.csv").read_text().split()[:3]
