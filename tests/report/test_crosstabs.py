import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2_contingency

from symdis.report.crosstabs import compute_cramers_v, compute_crosstab, rank_by_association


def test_cramers_v_matches_its_formula_and_is_zero_under_independence():
    counts = np.array([[30, 5, 1], [4, 25, 9]])
    n, statistic = counts.sum(), chi2_contingency(counts, correction=False).statistic
    assert compute_cramers_v(counts) == pytest.approx(np.sqrt((statistic / n - 2 / (n - 1)) / (1 - 1 / (n - 1))))
    assert (
        compute_cramers_v(np.outer([1, 2], [3, 4, 5]))
        == compute_cramers_v(np.array([[4, 5]]))
        == compute_cramers_v(np.eye(3))
        == 0
    )


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([*"abcdefghijklmnopq", None]), st.integers(-1, 3)), min_size=1))
def test_crosstab_counts_every_row_once(rows):
    cells, labels = pd.Series([cell for cell, _ in rows]), np.array([label for _, label in rows])
    clusters, sizes = np.unique(labels, return_counts=True)
    table = compute_crosstab("letter", cells, labels, clusters)
    assert table.totals.tolist() == sizes.tolist()
    for level, counts in zip(table.levels, table.counts, strict=True):
        assert counts.tolist() == [rows.count((level, cluster)) for cluster in clusters]


def test_categories_are_ranked_and_identifiers_skipped():
    labels = np.arange(120) % 3
    columns = {"other": np.arange(120) // 60, "same": labels, "id": np.arange(120), "lists": [[1]] * 120}
    associations = rank_by_association({name: pd.Series(cells) for name, cells in columns.items()}, labels)
    assert list(associations) == ["same", "other"] and list(associations.values()) == pytest.approx([1, 0])
