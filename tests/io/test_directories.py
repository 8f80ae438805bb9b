"""Every part of a directory is read, with its values unchanged, or the directory is refused."""

import datetime
import gzip
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from symdis.io.labels import write_labels
from symdis.io.tables import read_table

FAR_DATE = datetime.datetime(9999, 12, 31)


def write_parts(directory, columns, **options):
    for index, column in enumerate(columns):
        parquet.write_table(pa.table({"value": column}), directory / f"{index}.parquet", **options)


def test_parquet_parts_are_found_by_content(tmp_path):
    names = ["0.parquet", "1.parquet.gzip", "2_0", "3.parquet.gz", "4.parq", "5.parquet.gz"]
    for index, name in enumerate(names):
        content = pd.DataFrame({"x": [index + 0.5 if index else 0]}).to_parquet(compression="gzip")
        (tmp_path / name).write_bytes(gzip.compress(content) if index == 5 else content)
    (tmp_path / "_SUCCESS").touch()
    table = read_table(tmp_path)
    assert table.frame["x"].tolist() == [0, 1.5, 2.5, 3.5, 4.5, 5.5]
    assert table.notes == ()


def test_files_that_are_not_parts_are_reported(tmp_path):
    for name in ("part-1.csv", "part-2.txt", "part-3", "_old.csv", "README.md", ".part-1.csv.crc"):
        (tmp_path / name).write_text("a,b\n1,5\n")
    table = read_table(tmp_path)
    assert len(table.frame) == 3
    assert table.skipped == ("Skipped files that are not parts of the table: README.md, _old.csv.",)


def test_a_damaged_part_without_a_suffix_is_rejected(tmp_path):
    (tmp_path / "part-0").write_bytes(pd.DataFrame({"x": [1]}).to_parquet())
    (tmp_path / "part-1").touch()
    with pytest.raises(ValueError, match="part-1: "):
        read_table(tmp_path)


def test_linked_and_underscored_partitions_are_read(tmp_path):
    for name in ("table/_site=a", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
        write_parts(tmp_path / name, [[1.5]])
    (tmp_path / "table/_site=b").symlink_to(tmp_path / "elsewhere", target_is_directory=True)
    assert read_table(tmp_path / "table").frame["_site"].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "columns",
    [
        ([2**53 + 1], [0.5]),
        (pa.array([2**63 + 1], pa.uint64()), [-1]),
        ([Decimal(2**53 + 1)], [0.5]),
        (pa.array([FAR_DATE], pa.timestamp("us")), pa.array([1], pa.timestamp("ns"))),
    ],
)
def test_a_lossy_cast_is_rejected(tmp_path, columns):
    write_parts(tmp_path, columns)
    with pytest.raises(ValueError, match=r"0\.parquet: Column 'value' has type .* do not fit"):
        read_table(tmp_path)


def test_large_ids_survive_widening(tmp_path):
    write_parts(tmp_path, [pa.array([1], pa.int32()), [2**62 + 1]])
    assert read_table(tmp_path).cells["value"].to_pylist() == [1, 2**62 + 1]


def test_far_dates_survive_in_int96_timestamps(tmp_path):
    write_parts(tmp_path, [[FAR_DATE]] * 2, use_deprecated_int96_timestamps=True, store_schema=False)
    assert read_table(tmp_path).cells["value"].to_pylist() == [FAR_DATE] * 2


def test_incompatible_types_are_rejected_by_column_and_file(tmp_path):
    write_parts(tmp_path, [[1], ["a"]])
    with pytest.raises(ValueError, match=r"column 'value' different types: int64 in 0\.parquet, string in 1\.parquet"):
        read_table(tmp_path)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_parts_may_differ_in_dictionary_encoding_and_stored_index(tmp_path, order):
    frames = [
        pd.DataFrame({"kind": ["a", "b"], "x": [1, 2]}),
        pd.DataFrame({"kind": pd.Categorical(["c", "a"]), "x": [3.5, 4]}, index=[70, 5]),
        pd.DataFrame({"x": pd.array([5, 6], "Int64"), "kind": pd.Categorical(["d", "d"], ordered=True)}),
    ]
    frames = [frames[index] for index in order]
    (tmp_path / "in").mkdir()
    for index, frame in enumerate(frames):
        frame.to_parquet(tmp_path / "in" / f"{index}.parquet")
    expected = pd.concat(frames)
    table = read_table(tmp_path / "in")
    assert table.frame.to_dict("list") == expected.to_dict("list")
    write_labels(table, np.zeros(6, int), tmp_path / "out.parquet")
    copy = pd.read_parquet(tmp_path / "out.parquet")
    assert copy.index.tolist() == expected.index.tolist()
    assert copy.to_dict("list") == expected.assign(cluster=0).to_dict("list")


def test_json_lines_parts_get_common_types(tmp_path):
    (tmp_path / "part-0.json").write_text('{"x": 1}\n{"x": 2}\n')
    (tmp_path / "part-1.json").write_text('{"x": 2.5}\n')
    assert read_table(tmp_path).frame["x"].tolist() == [1, 2, 2.5]
