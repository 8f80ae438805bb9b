"""`symdis cluster`."""

import html
import os
import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import symdis
from symdis.cli import inputs
from symdis.io import delimited, formats, tables

FAST_OPTIONS = ["-k", "3", "--generations", "1", "--clusterer", "kmeans", "--numeric-only", "--no-report"]
TRUE_LABELS = np.arange(90) % 3  # of birds.csv

pytestmark = pytest.mark.usefixtures("birds")


def test_cluster_writes_consistent_files(run_cli, birds):
    result = run_cli("cluster", "birds.csv", "-k", 3, "--generations", 1, "--exclude", "seen,kind", "-o", "a/out")
    assert result.exit_code == 0
    for line in (
        "90 rows in 3 clusters",
        "Columns searched: length, mass, g, sex",
        "Left out (an id): id",
        "d[length]",
    ):
        assert line in result.stdout
    assert "Searching" in result.stderr
    assert sorted(os.listdir("a/out")) == ["formula.py", "formula.tex", "labels.csv", "model.json", "report.html"]

    labeled, model = pd.read_csv("a/out/labels.csv"), symdis.load("a/out/model.json")
    pd.testing.assert_frame_equal(labeled.drop(columns="cluster"), birds)
    assert adjusted_rand_score(TRUE_LABELS, labeled["cluster"]) == 1
    assert labeled["cluster"].tolist() == model.labels_.tolist()
    exported = runpy.run_path("a/out/formula.py")["pairwise"]
    np.testing.assert_allclose(exported(birds), model.dissimilarity_.pairwise(birds))


def test_column_roles_follow_the_options(run_json):
    roles = ["--truth", "kind", "--known", "seen", "--categorical", "sex", "--columns", "id,length"]
    result = run_json("cluster", "birds.csv", *FAST_OPTIONS, *roles, "--columns", "mass, g")
    assert result["columns"] == ["id", "length", "mass, g", "sex"]
    assert result["left_out"] == {"kind": "the true labels", "seen": "the known labels"}
    assert result["ari"] == adjusted_rand_score(TRUE_LABELS, pd.read_csv("symdis-out/labels.csv")["cluster"])
    assert (result["version"], sum(result["sizes"])) == (1, 90)


def test_truth_column_does_not_affect_the_fit(run_json, birds):
    birds.assign(seen=np.arange(90) % 2).to_csv("other.csv", index=False)
    first, second = (
        run_json("cluster", f"{name}.csv", *FAST_OPTIONS, "--truth", "seen", "-o", name) for name in ("birds", "other")
    )
    assert first["formula"] == second["formula"]
    assert first["ari"] != second["ari"]


def test_table_without_structure_exits_with_zero(run_cli):
    np.save("noise.npy", np.random.default_rng(0).normal(size=(300, 3)))
    result = run_cli("cluster", "noise.npy", "--generations", 1, "--no-report")
    assert result.exit_code == 0
    assert "300 rows in 1 cluster\nNo cluster structure was found" in result.stdout
    assert "To get segments anyway" in result.stdout and "d[" not in result.stdout


def get_real_table_path(name):
    path = Path(os.environ.get("SYMDIS_DATA", "absent"), "tables", name)
    return path if path.exists() else pytest.skip(f"$SYMDIS_DATA/tables/{name} is not available")


def test_raw_penguins_table_recovers_the_species(run_json):
    assert run_json("cluster", get_real_table_path("penguins-raw.csv"), "-k", 3, "--no-report")["n_rows"] == 344
    labeled = pd.read_csv("symdis-out/labels.csv")
    assert adjusted_rand_score(labeled["Species"], labeled["cluster"]) >= 0.9


def test_mice_table_needs_no_column_options(run_json):
    result = run_json(
        "cluster", get_real_table_path("Data_Cortex_Nuclear.csv"), "-k", 8, "--generations", 0, "--no-report"
    )
    assert (result["n_rows"], len(result["columns"]), result["left_out"]) == (1080, 81, {"MouseID": "an id"})


def test_summary_has_the_report_warnings_and_the_cluster_rules(run_cli, birds):
    birds[:30].to_csv("few.csv", index=False)
    result = run_cli("cluster", "few.csv", "-k", 3, "--max-time", 0)
    warnings = re.findall("<li>(.*?)</li>", html.unescape(Path("symdis-out/report.html").read_text("utf-8")))
    assert len(warnings) >= 2 and re.findall("^Caution: (.*)", result.stdout, re.M) == warnings
    for cluster in symdis.load("symdis-out/model.json").describe().itertuples():
        assert f"{cluster.description}\n  Rule: {cluster.rule} (precision" in result.stdout


def test_confidence_column_precedes_the_cluster_column(run_json, birds):
    run_json("cluster", "birds.csv", *FAST_OPTIONS, "--confidence")
    labeled = pd.read_csv("symdis-out/labels.csv")
    assert list(labeled)[-2:] == ["confidence", "cluster"]
    memberships = symdis.load("symdis-out/model.json").predict_proba(birds)
    np.testing.assert_allclose(labeled["confidence"], memberships.max(axis=1), atol=1e-4)


def test_transpose_reads_samples_from_columns(run_json):
    run_json(
        "cluster", Path(__file__).parents[1] / "io/cases/samples_in_columns.csv", *FAST_OPTIONS, "-k", 2, "--transpose"
    )
    assert adjusted_rand_score([0] * 4 + [1] * 4, pd.read_csv("symdis-out/labels.csv")["cluster"]) == 1


def test_cyclic_column_is_periodic(run_json):
    hours = (np.array([0, 8, 16])[TRUE_LABELS] + np.random.default_rng(0).normal(0, 0.7, 90)) % 24
    pd.DataFrame({"hour": hours, "group": TRUE_LABELS}).to_csv("hours.csv", index=False)
    assert run_json("cluster", "hours.csv", *FAST_OPTIONS, "--truth", "group", "--cyclic", "hour=24")["ari"] == 1


@pytest.mark.parametrize("source", ["many.csv", "parts"])
def test_large_table_is_fitted_on_a_sample_and_labeled_in_batches(run_json, birds, source, monkeypatch):
    large_table = pd.concat([birds] * 40, ignore_index=True).assign(id=range(3_600))
    large_table["length"] += np.random.default_rng(0).normal(size=3_600).round(2)
    large_table.loc[::7, "kind"] = "crow"
    large_table.to_csv("many.csv", index=False)
    Path("parts").mkdir()
    for index in range(3):
        large_table[1_200 * index :][:1_200].to_parquet(f"parts/{index}.parquet", index=False)
    for module, name, value in (
        (tables, "LARGE_BYTES", 0),
        (delimited, "BLOCK_BYTES", 20_000),
        (formats, "BATCH_CELLS", 3_000),
        (inputs, "MIN_SAMPLE_ROWS", 500),
        (inputs, "SAMPLE_CELLS", 0),
    ):
        monkeypatch.setattr(module, name, value)
    result = run_json("cluster", source, *FAST_OPTIONS, "--exclude", "seen", "--truth", "kind", "--parquet")
    labeled = pd.read_parquet("symdis-out/labels.parquet")
    assert result["notes"] == ["The search and the report saw a sample of 500 of the 3,600 rows."]
    assert (result["columns"], result["sizes"]) == (
        ["length", "mass, g"],
        np.bincount(labeled["cluster"] + 1)[1:].tolist(),
    )
    assert result["ari"] == pytest.approx(adjusted_rand_score(large_table["kind"], labeled["cluster"]))
    assert labeled["id"].astype(int).tolist() == large_table["id"].tolist()
    assert labeled["cluster"].tolist() == symdis.load("symdis-out/model.json").predict(large_table).tolist()

    assert run_json("apply", "symdis-out/model.json", source)["sizes"] == result["sizes"]
    assert pd.read_csv("labels.csv")["cluster"].tolist() == labeled["cluster"].tolist()


def test_exports_reproduce_the_labels(run_cli, run_json, birds):
    duckdb = pytest.importorskip("duckdb")
    run_json("cluster", "birds.csv", *FAST_OPTIONS)
    labels = pd.read_csv("symdis-out/labels.csv")["cluster"].tolist()
    query = run_cli("explain", "symdis-out", "--to", "sql", "--table", "birds").stdout
    assert duckdb.connect().register("birds", birds).sql(query).df().sort_values("id")["cluster"].tolist() == labels
    assert runpy.run_path("symdis-out/formula.py")["predict"](birds).tolist() == labels


def test_n_clusters_range_with_min_share_lists_alternatives(run_cli):
    result = run_cli(
        "cluster", "birds.csv", "-k", "2-5", "--min-share", 0.1, "--generations", 1, "--exclude", "seen,kind"
    )
    model = symdis.load("symdis-out/model.json")
    assert (tuple(model.n_clusters), model.min_share, model.n_clusters_) == ((2, 5), 0.1, 3)
    table = re.findall(r"^  ([* ]) +(\d) ", result.stdout, re.M)
    assert {int(n_clusters): marker == "*" for marker, n_clusters in table} == model.alternatives_["chosen"].to_dict()
    assert [run_cli("cluster", "birds.csv", "-k", value).exit_code for value in ("5-2", "0", "many")] == [2] * 3


def test_previous_model_keeps_cluster_numbers_and_reports_changes(run_json, birds):
    run_json("cluster", "birds.csv", *FAST_OPTIONS, "--exclude", "seen", "-o", "march")
    birds.assign(length=birds["length"] + 0.1).iloc[::-1][TRUE_LABELS[::-1] != 0].to_csv("april.csv", index=False)
    result = run_json(
        "cluster", "april.csv", *FAST_OPTIONS, "-k", 2, "--exclude", "seen", "--previous", "march/model.json"
    )
    march, april = (
        pd.read_csv(f"{directory}/labels.csv", index_col="id")["cluster"] for directory in ("march", "symdis-out")
    )
    assert april.equals(march[april.index])
    assert sorted(change["change"] for change in result["changes"]) == ["kept", "kept", "vanished"]


def test_weight_column_is_applied_and_not_searched(run_cli, run_json, birds):
    birds.assign(households=np.where(TRUE_LABELS == 0, 8, 1)).to_csv("birds.csv", index=False)
    result = run_json("cluster", "birds.csv", *FAST_OPTIONS, "--exclude", "seen", "--weight", "households")
    assert result["left_out"]["households"] == "the weights"
    assert sorted(cluster["share"] for cluster in result["clusters"]) == pytest.approx([0.1, 0.1, 0.8])
    assert "Row 14, column 'seen'" in run_cli("cluster", "birds.csv", "--weight", "seen", "-o", "other").stderr


def test_cluster_predicts_only_the_unassigned_rows_after_the_fit(run_json, birds, monkeypatch):
    birds.loc[[7, 30], ["length", "mass, g"]] = np.nan
    birds.to_csv("birds.csv", index=False)
    assign = symdis.EvolvedClustering.assign
    predicted_rows = []

    def record_assign(model, X, **options):
        predicted_rows.extend(X["id"])
        return assign(model, X, **options)

    monkeypatch.setattr(symdis.EvolvedClustering, "assign", record_assign)
    result = run_json("cluster", "birds.csv", *FAST_OPTIONS, "--exclude", "seen")
    assert predicted_rows == [7, 30]
    assert result["reasons"] == {"nothing to go on": 2}
    assert pd.read_csv("symdis-out/labels.csv")["cluster"].equals(
        assign(symdis.load("symdis-out/model.json"), birds)["cluster"]
    )
