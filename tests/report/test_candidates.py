import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from symdis.report.crosstabs import compute_crosstab


def test_each_candidate_has_its_own_clusters(candidates_case):
    model, _, page = candidates_case
    labels = model.get_candidate_labels()
    assert len(page.tables["clusters"]) == len(page.partitions) == len(model.candidates_) > 1
    for index in labels.columns[1:]:
        assert [int(row[1]) for row in page.tables["clusters"][index][1:]] == np.bincount(labels[index]).tolist()
    assert "Follows batch" in page.text and "--candidate 1" in page.text


def test_selected_candidate_comes_first_and_keeps_its_number(candidates_case, parse_report):
    model, frame, _ = candidates_case
    page = parse_report(model.select_candidate(1), frame, resample=True)
    assert "Candidate 1 · in use" in page.text and "Preview of candidate 0" in page.text
    assert "only the clusterer ran again" in page.text
    assert "A user chose this grouping" in page.text and "clustered again with the same formula" in page.text
    assert "chosen from the data" not in page.text and "analysis is repeated" not in page.text


def test_candidates_of_a_dask_fit_are_listed_but_disabled(candidates_case, parse_report):
    frame = candidates_case[1]
    model = clone(candidates_case[0]).fit(pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=2))
    page = parse_report(model, frame)
    assert len(page.partitions) == 1
    assert sum("disabled" in attributes for _, attributes in page.tags) == len(model.candidates_) - 1


def test_only_the_fitted_partition_shows_counts(candidates_case):
    fitted_table, *other_tables = candidates_case[2].tables["crosstabs"]
    assert any(len(cell.split()) == 2 for row in fitted_table[1:] for cell in row[1:])
    assert all(len(cell.split()) == 1 for table in other_tables for row in table[1:] for cell in row[1:])


def test_rounded_counts_can_be_equal_for_tables_that_differ_in_one_row():
    labels = np.zeros(60, int)
    tables = [
        compute_crosstab("x", pd.Series(["a"] * count + ["b"] * (60 - count)), labels, np.array([0]))
        for count in range(31, 55)
    ]
    assert len({table.round_counts().counts.tobytes() for table in tables}) < len(tables)
