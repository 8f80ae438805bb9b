import gzip
import json
import lzma

import pandas as pd
import pytest

from symdis.io.tables import read_batches, read_table

RECORDS = [{"width": index / 4, "kind": "aé"[index % 2]} for index in range(40)]


def serialize_records(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


TEXT = serialize_records(RECORDS)
FILES = {
    "t.jsonl": TEXT,
    "t.json": TEXT,
    "windows.ndjson": TEXT.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "utf16.jsonl": TEXT.encode("utf-16"),
    "t.jsonl.gz": gzip.compress(TEXT.encode()),
    "t.jsonl.xz": lzma.compress(TEXT.encode()),
}


@pytest.mark.parametrize("name", FILES)
def test_records_are_read(read, name):
    assert read(FILES[name], name).frame.to_dict("records") == RECORDS


def test_values_are_preserved_and_nested_keys_are_flattened(read):
    records = [
        {"id": 2**62 + 1, "large": 2**70, "day": "2024-01-01", "size": {"x": 1}, "tags": ["a"], "mixed": 1},
        {"id": None, "large": 1, "day": "2024-01-02", "size": None, "mixed": "a", "valid": True},
    ]
    assert read(serialize_records(records), "t.jsonl").cells.to_pydict() == {
        "id": [2**62 + 1, None],
        "large": [str(2**70), "1"],
        "day": ["2024-01-01", "2024-01-02"],
        "size.x": [1, None],
        "tags": ['["a"]', None],
        "mixed": ["1", "a"],
        "valid": [None, True],
    }


def test_batches_share_columns_and_types_that_appear_late(read, tmp_path, monkeypatch):
    expected = read(serialize_records([*({"x": index} for index in range(99)), {"x": 0.5, "y": 2}]), "t.jsonl")
    monkeypatch.setattr("symdis.io.json_lines.BATCH_CELLS", 20)
    monkeypatch.setattr("symdis.io.delimited.BLOCK_BYTES", 64)
    batches = list(read_batches(tmp_path / "t.jsonl"))
    assert [batch.cells.schema for batch in batches] == [expected.cells.schema] * 10
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.jsonl").frame, expected.frame)


@pytest.mark.parametrize("line", ['{"x": 1', "[1, 2]", '{"x": 1} {"x": 2}', '{"a.b": 1, "a": {"b": 2}}'])
def test_an_invalid_line_is_rejected_by_number(read, line):
    with pytest.raises(ValueError, match="Line 3 is not a valid JSON Lines object"):
        read(f'{{"x": 1}}\n\n{line}\n', "t.jsonl")
