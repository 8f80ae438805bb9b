import csv

import numpy as np
import pandas as pd
import pytest

from symdis.cli.output import Destination
from symdis.io import labels
from symdis.io.tables import read_table


def round_trip_rows(tmp_path, rows, delimiter=",", **options):
    with (tmp_path / "in.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    table = read_table(tmp_path / "in.csv")
    labels.write_labels(table, np.arange(len(table.frame)), tmp_path / "out.csv", **options)
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_rows_are_written_unchanged_with_their_cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "BATCH_CELLS", 1)
    notes = ['say "hi", twice', "two\nlines", " größe ", "<b>&amp;</b>", r"\input{x}", "NA", "", "-", "a;=b"]
    rows = [[f"{index:05}", f"-{index}.50", "1e-05", "12345678901234567890", notes[index % 9]] for index in range(700)]
    result = round_trip_rows(tmp_path, [["code", "x", "x", "", "note"], *rows])
    assert result == [
        ["code", "x", "x", "", "note", "cluster"],
        *([*row, str(index)] for index, row in enumerate(rows)),
    ]


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-A1", "-1-2", "-2+3", "@SUM(A1)", "\t=1", " =1", '=HYPERLINK("x")'])
def test_spreadsheet_formulas_are_escaped(tmp_path, cell):
    result = round_trip_rows(tmp_path, [["=name", "x"], [cell, "-1.5"], [cell, "-2e-3"], [cell, "+3"]])
    assert result[0][0] == "'=name"
    assert [row[:2] for row in result[1:]] == [["'" + cell, number] for number in ("-1.5", "-2e-3", "+3")]


def test_decimal_commas_become_points(tmp_path):
    result = round_trip_rows(
        tmp_path, [["a", "b", "c"], ["-1,50", "1.200", "x,y"], ["NA", "950", "z"]], ";", numbers=["a", "b"]
    )
    assert result[1:] == [["-1.50", "1200", "x,y", "0"], ["NA", "950", "z", "1"]]


def test_a_column_named_cluster_is_kept(tmp_path):
    result = round_trip_rows(tmp_path, [["cluster", "cluster_2"], ["7", "5"], ["9", "8"]])
    assert result[:2] == [["cluster", "cluster_2", "cluster_3"], ["7", "5", "0"]]


def test_typed_columns_keep_their_values(tmp_path):
    frame = pd.DataFrame({"x": [-0.1 - 0.2, np.nan], "n": [2**62, -1], "tags": [["a"], []], "=t": ["=1", None]})
    labels.write_frame(frame, tmp_path / "out.csv")
    expected = "x,n,tags,'=t\n-0.30000000000000004,4611686018427387904,['a'],'=1\n,-1,[],\n"
    assert (tmp_path / "out.csv").read_text() == expected


def test_column_not_used_as_numeric_is_written_unchanged(tmp_path, cases):
    assert round_trip_rows(tmp_path, [["a", "b"], ["1,50", "1,3"], ["2,25", "2"]], ";", numbers=["a"])[1] == [
        "1.50",
        "1,3",
        "0",
    ]
    table = read_table(cases / "tick_all_codes.csv")
    labels.write_labels(table, np.zeros(len(table.frame), int), tmp_path / "out.csv")
    copy = (tmp_path / "out.csv").read_text().replace(",cluster\n", "\n").replace(",0\n", "\n")
    assert copy == (cases / "tick_all_codes.csv").read_text()


def test_confidence_column_precedes_the_cluster_column(tmp_path):
    result = round_trip_rows(tmp_path, [["confidence"], ["7"], ["9"]], confidence=np.array([0.5, np.nan]))
    assert result == [["confidence", "confidence_2", "cluster"], ["7", "0.5", "0"], ["9", "", "1"]]


def test_parquet_from_text_has_doubles_only_where_numbers_were_used(read, tmp_path):
    table = read("code;x;x\n007;1,5;=1\n012;NA;b\n")
    labels.write_labels(table, np.array([1, 0]), tmp_path / "out.parquet", numbers=["x"])
    expected = pd.DataFrame({"code": ["007", "012"], "x": [1.5, np.nan], "x (2)": ["=1", "b"], "cluster": [1, 0]})
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), expected)


def test_parquet_copy_keeps_types_and_index(read, tmp_path):
    columns = {"month": pd.period_range("2024-01", periods=2, freq="M"), "wait": pd.to_timedelta(["90min", None])}
    frame = pd.DataFrame(columns, index=pd.Index([7, 3], name="key"))
    table = read(frame.to_parquet(), "in.parquet")
    for name in ("out.parquet", "out.csv"):
        labels.write_labels(table, np.array([1, 0]), tmp_path / name)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), frame.assign(cluster=[1, 0]))
    assert (tmp_path / "out.csv").read_text() == "month,wait,key,cluster\n2024-01,0 days 01:30:00,7,1\n2024-02,,3,0\n"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_failure_between_batches_leaves_the_old_file(read, tmp_path, name):
    table = read("a\n1\n2\n")
    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt), labels.writing_labels(tmp_path / name) as writer:
        writer.write(table, np.arange(2))
        raise KeyboardInterrupt
    assert (tmp_path / name).read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"table.csv", name}


@pytest.mark.parametrize("name", ["out.csv.gz", "out.csv.bz2", "out.CSV.xz", "out.tsv", "out.tsv.gz"])
def test_the_suffix_selects_the_separator_and_compression(read, tmp_path, name):
    table = read('a,b\n1,"x,y"\n2,z\n')
    with labels.writing_labels(tmp_path / name) as writer:
        for _ in range(2):
            writer.write(table, np.arange(2))
    copy = pd.read_csv(tmp_path / name, sep="\t" if ".tsv" in name else ",")
    assert copy.to_dict("list") == {"a": [1, 2] * 2, "b": ["x,y", "z"] * 2, "cluster": [0, 1] * 2}


@pytest.mark.parametrize("name", ["out.xlsx", "out.jsonl.gz", "out.csv.zip", "out.dta", "out.parquet.gz"])
def test_an_unwritable_format_is_rejected_before_any_batch(tmp_path, name):
    with pytest.raises(ValueError, match=f"Cannot write {name}"), labels.writing_labels(tmp_path / name):
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["labels.csv", "labels.csv.gz", "labels.xlsx"])
def test_an_output_directory_named_like_a_file_is_rejected(tmp_path, name):
    with pytest.raises(ValueError, match="-o names a directory"):
        Destination(tmp_path / name, overwrite=False, inputs=[])
