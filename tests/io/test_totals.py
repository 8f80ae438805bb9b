"""Totals above their parts are skipped, whether the file is read whole or in batches."""

import numpy as np
import pandas as pd
import pytest

from symdis.io.tables import read_batches, read_table

PARTS = pd.DataFrame(np.random.default_rng(0).integers(10, 400, (120, 3)), columns=["homes", "shops", "schools"])
PARTS.insert(0, "area", [f"area {index}" for index in range(len(PARTS))])


def build_total(label, parts=PARTS):
    return pd.DataFrame([{"area": label, **parts.iloc[:, 1:].sum()}])


NORTH, SOUTH = PARTS[:50], PARTS[50:]
TABLES = {
    "unlabelled": pd.concat([build_total("Whole country"), PARTS]),
    "labelled": pd.concat([build_total("Total"), PARTS]),
    "beside a year": pd.concat([build_total("Whole country"), PARTS]).assign(year=2024),
    "subtotals": pd.concat([build_total("North total", NORTH), NORTH, build_total("South total", SOUTH), SOUTH]),
    "nested": pd.concat(
        [build_total("All"), build_total("Subtotal", NORTH), NORTH, build_total("Subtotal", SOUTH), SOUTH]
    ),
    "above and below": pd.concat([build_total("Total"), PARTS, build_total("Total")]),
    "counted again below": pd.concat([build_total("All"), PARTS, build_total("Total", pd.concat([PARTS] * 2))]),
}


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def is_streamed(request, monkeypatch):
    if request.param:
        monkeypatch.setattr("symdis.io.delimited.BLOCK_BYTES", 400)
        monkeypatch.setattr("symdis.io.delimited.BLOCK_ROWS", 1)
    return request.param


@pytest.mark.parametrize("name", TABLES)
def test_totals_above_their_parts_are_skipped(tmp_path, is_streamed, name):
    TABLES[name].to_csv(tmp_path / "t.csv", index=False)
    batches = list(read_batches(tmp_path / "t.csv"))
    assert (len(batches) > 1) == is_streamed
    assert [area for batch in batches for area in batch.frame["area"]] == PARTS["area"].tolist()
    assert [note.partition(":")[0] for note in batches[-1].skipped] == ["Skipped as totals, or notes below them"]


@pytest.mark.parametrize("summed_row_count", [20, 110])
def test_a_large_first_row_that_is_not_the_total_is_data(read, is_streamed, summed_row_count):
    frame = pd.concat([build_total("Capital", PARTS[:summed_row_count]), PARTS])
    assert len(read(frame.to_csv(index=False)).frame) == len(frame)


def test_a_national_total_above_its_areas_is_skipped(cases):
    table = read_table(cases / "total_first.csv")
    assert (len(table.frame), table.skipped) == (30, ("Skipped as totals, or notes below them: row 2.",))
