"""The command line, streamed or not, reads a table as Python does, and `apply` infers nothing."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import symdis
from symdis.cli import app, inputs
from symdis.data.schema import Schema
from symdis.io import delimited, tables
from symdis.io.tables import read_batches, read_table

CASES = Path(__file__).parents[1] / "io" / "cases"
FAST_OPTIONS = ["--generations", "1", "--clusterer", "kmeans", "--no-report", "--overwrite", "-o", "out"]
TRUE_LABELS = np.repeat([0, 1], 300)
NOISE = np.random.default_rng(0).normal(size=(3, len(TRUE_LABELS)))


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json", "--quiet"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def run_cluster(path, *options, cluster_count=2):
    return run_command("cluster", path, "-k", cluster_count, *FAST_OPTIONS, *options)


def run_apply(content):
    Path("new.csv").write_text(content)
    run_command("apply", "out/model.json", "new.csv", "-o", "new-labels.csv", "--overwrite")
    return pd.read_csv("new-labels.csv")["cluster"].tolist()


def read_labels():
    return pd.read_csv("out/labels.csv")["cluster"].tolist()


def shrink_batches(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(delimited, "BLOCK_ROWS", 1)


@pytest.mark.parametrize(
    ("name", "cluster_count", "min_ari", "note"),
    [
        ("gap_code", 3, 0.9, "Read -200 in column 'wind' as a missing value."),
        ("below_limit", 2, 1, "Read 10 detection limits in column 'nitrite' as the limit's value."),
        ("mostly_below_limit", 2, 1, "Read 60 detection limits in column 'lead' as the limit's value."),
    ],
)
def test_codes_and_limits_are_read_as_in_python(name, cluster_count, min_ari, note):
    result = run_cluster(CASES / f"{name}.csv", "--truth", "truth", cluster_count=cluster_count)
    assert note in result["notes"]
    assert result["ari"] >= min_ari
    frame, model = pd.read_csv(CASES / f"{name}.csv"), symdis.load("out/model.json")
    assert Schema.infer(frame, exclude={"truth": "the true labels"}) == model.schema_
    assert model.predict(frame).tolist() == read_labels()


def test_symbols_among_numbers_are_missing():
    numbers = read_table(CASES / "office_signs.csv").frame.select_dtypes("number")
    assert (numbers.shape, numbers.isna().sum().sum()) == ((40, 3), 3)


def test_apply_does_not_infer_missing_codes():
    pd.DataFrame({"price": (np.where(TRUE_LABELS, 99, 6) + NOISE[0]).round()}).to_csv("train.csv", index=False)
    run_cluster("train.csv")
    assert run_apply("price\n4\n5\n6\n7\n8\n99\n") == [read_labels()[0]] * 5 + [read_labels()[-1]]


def test_na_values_option_is_stored():
    frame = pd.DataFrame(
        {"x": (9 * TRUE_LABELS + NOISE[0]).round(2).astype(object), "q": TRUE_LABELS + 1, "r": TRUE_LABELS + 2}
    )
    frame.loc[0, "x"], frame.loc[1, "q"] = "refused", 3
    frame.to_csv("train.csv", index=False)
    run_cluster("train.csv", "--na-values", "refused", "--na-values=q=3,-1")
    values = symdis.load("out/model.json").schema_.encode(frame)
    assert np.argwhere(np.isnan(values)).tolist() == [[0, 0], [1, 1]]
    assert run_apply(frame.to_csv(index=False)) == read_labels()


def test_stored_decimal_separator_decides_only_an_ambiguous_file():
    masses = [f"{mass:.3f}".replace(".", ",") for mass in np.where(TRUE_LABELS, 1250, 1.25) + NOISE[0] / 20]
    Path("train.csv").write_text("mass;site\n" + "".join(f"{mass};a\n" for mass in masses))
    run_cluster("train.csv")
    labels = read_labels()
    light, heavy = labels[0], labels[-1]
    assert run_apply("mass;site\n1.250;a\n1,250;a\n") == [heavy, light]
    assert run_apply("mass,site\n1.250,a\n1250.01,a\n") == [light, heavy]
    Path("new.csv").write_text("".join(Path("out/labels.csv").read_text().splitlines(keepends=True)[:9]))
    run_command("apply", "out/model.json", "new.csv", "-o", "again.csv")
    assert pd.read_csv("again.csv")["cluster_2"].tolist() == labels[:8]


def test_header_spelling_is_stored_and_matched_on_every_route():
    frame = pd.DataFrame({"net  mass": 9 * TRUE_LABELS + NOISE[0], "Gro\u0308ße\n(mm)": NOISE[1] - 9 * TRUE_LABELS})
    frame.to_csv("train.csv", index=False)
    run_cluster("train.csv", "--columns", "net  mass,Größe (mm)")
    model = symdis.load("out/model.json")
    assert model.predict(frame).tolist() == read_labels()
    assert [column.source_name for column in model.schema_] == list(frame.columns)
    model = symdis.DissimilarityClustering(n_clusters=2).fit(frame)
    model.save("out/model.json")
    assert run_apply(frame.to_csv(index=False)) == model.labels_.tolist()


def write_sorted_table(path):
    """The first batches suggest other rules than the whole file does."""
    rows = np.arange(len(TRUE_LABELS))
    columns = {
        "row": rows % 300,
        "price": np.where(TRUE_LABELS, 95 + rows % 9, np.where(rows % 20, 4 + rows % 6, 99)),
        "code": np.where(TRUE_LABELS, np.where(rows % 2, "A1", "B2"), np.where(rows % 2, "012", "12")),
        "mass": np.where(TRUE_LABELS, [f"{9 + value:.2f}".replace(".", ",") for value in NOISE[0]], "1.250"),
        "age": np.where(rows % 100 == 7, -200, 30 + rows % 11),
        "nitrite": np.where(rows == 590, "<0,05", [f"0,{10 + row % 37}" for row in rows]),
        "site": np.where(rows % 120 == 3, "west", np.where(rows == 5, "rare", np.where(TRUE_LABELS, "north", "south"))),
    }
    pd.DataFrame(columns).to_csv(path, sep=";", index=False)


def test_streaming_decides_the_rules_of_the_whole_file(monkeypatch):
    def describe_schema():
        schema = symdis.load("out/model.json").schema_
        return [(column.kind, column.reason, set(column.levels), column.rules) for column in schema]

    write_sorted_table("train.csv")
    run_cluster("train.csv")
    expected_schema, expected_copy = describe_schema(), pd.read_csv("out/labels.csv", dtype=str)
    shrink_batches(monkeypatch)
    monkeypatch.setattr(tables, "LARGE_BYTES", 1000)
    monkeypatch.setattr(inputs, "SAMPLE_CELLS", 0)
    monkeypatch.setattr(inputs, "MIN_SAMPLE_ROWS", 150)
    assert "a sample of 150 of the 600 rows" in " ".join(run_cluster("train.csv")["notes"])
    assert describe_schema() == expected_schema
    assert expected_schema[2][2] == {"012", "12", "A1", "B2"}
    copy = pd.read_csv("out/labels.csv", dtype=str)
    assert copy.drop(columns="cluster").equals(expected_copy.drop(columns="cluster"))
    assert adjusted_rand_score(TRUE_LABELS, copy["cluster"]) > 0.95
    assert run_apply(Path("train.csv").read_text()) == read_labels()


def test_batches_have_the_values_of_the_whole_file(monkeypatch):
    write_sorted_table("train.csv")
    expected = read_table("train.csv").frame
    assert (expected["mass"].iloc[0], expected["price"].count(), expected["age"].count()) == (1250, 600, 594)
    shrink_batches(monkeypatch)
    pd.testing.assert_frame_equal(read_table("train.csv").frame, expected)
    pd.testing.assert_frame_equal(pd.concat(batch.frame for batch in read_batches("train.csv")), expected)


def test_fit_stores_the_codes_that_read_table_masked():
    write_sorted_table("train.csv")
    assert Schema.infer(read_table("train.csv").frame).missing_codes == {4: (-200,)}
    assert read_table("train.csv", detect_missing_codes=False).frame["age"].min() == -200


def test_apply_infers_codes_for_a_model_that_stores_no_rules():
    frame = pd.DataFrame({"x": 9 * TRUE_LABELS + NOISE[0], "y": 9 * TRUE_LABELS + NOISE[1]})
    model = symdis.DissimilarityClustering(n_clusters=2).fit(frame)
    model.schema_ = Schema(tuple(replace(column, source_name=None) for column in model.schema_))
    Path("out").mkdir()
    model.save("out/model.json")
    assert run_apply("x,y\n0.1,0.2\n-999,9.1\n") == model.labels_[[0, -1]].tolist()


def test_apply_refuses_another_unit():
    pd.DataFrame({"mass": [f"{value:.1f} kg" for value in 9 * TRUE_LABELS + NOISE[0]]}).to_csv("train.csv", index=False)
    run_cluster("train.csv")
    assert run_apply("mass\n<0.1 kg\n9 kg\n") == [read_labels()[0], read_labels()[-1]]
    Path("new.csv").write_text("mass\n100 g\n9000 g\n")
    result = CliRunner().invoke(app, ["apply", "out/model.json", "new.csv"])
    assert (result.exit_code, "'100 g' is not a number" in result.output) == (1, True)


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="needs paths for file descriptors")
def test_pipe_is_read_twice_for_a_late_format(monkeypatch):
    write_sorted_table("train.csv")
    shrink_batches(monkeypatch)
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor, "rb"):
        with open(write_descriptor, "wb") as pipe:
            pipe.write(Path("train.csv").read_bytes())
        pd.testing.assert_frame_equal(read_table(f"/dev/fd/{read_descriptor}").frame, read_table("train.csv").frame)


def test_late_eurostat_flags_apply_to_earlier_batches(monkeypatch):
    Path("train.csv").write_text("geo,value\n" + "AT,1.5 p\nBE,2.5\n" * 400 + "CZ,: c\n")
    shrink_batches(monkeypatch)
    np.testing.assert_array_equal(read_table("train.csv").frame["value"], [1.5, 2.5] * 400 + [np.nan])


def test_column_with_one_dominant_code_does_not_abort_the_search():
    result = run_command("cluster", CASES / "common_code.csv", "--generations", 1, "--no-report")
    assert result["sizes"] == [200]


def test_views_takes_na_values_and_a_key_as_the_header_spells_it():
    for index, name in enumerate("ab"):
        values = np.append(-3, 9 * TRUE_LABELS[1:] + NOISE[index, 1:])
        pd.DataFrame({"row  key": np.arange(600), name: values})[::6].to_csv(f"{name}.csv", index=False)
    options = ["--key", "row  key", "--na-values=-7", "--na-values=a=-3", "-k", 2, "--no-report", "-o", "out"]
    run_command("views", "a.csv", "b.csv", *options)
    assert [schema.missing_codes for schema in symdis.load("out/model.json").schemas_] == [{1: (-3, -7)}, {1: (-7,)}]
    options = ["-o", "again.csv", "--confidence"]
    assert run_command("apply", "out/model.json", "a.csv", "b.csv", *options)["drift"] == []
    assert pd.read_csv("again.csv")["cluster"].tolist() == read_labels()
