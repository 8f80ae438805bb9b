"""The statistics of `--describe` in the summary."""

import numpy as np
import pandas as pd
import pytest

from symdis.cli.described import format_described_column
from symdis.report.columns import ReportColumns
from symdis.report.described import compute_described_statistics

LABELS = np.repeat([0, 1, 2], [20, 20, 3])


def summarize_column(cells):
    statistics = list(compute_described_statistics(ReportColumns(described={"x": pd.Series(cells)}), LABELS))
    return [" ".join(line.split()) for line in format_described_column(statistics, {1: "Loyal"}, 20)]


@pytest.mark.parametrize(("negative", "positive"), [("no", "yes"), (0, 1), (False, True)])
def test_a_binary_column_shows_its_positive_rate(negative, positive):
    title, *lines = summarize_column([negative] * 15 + [positive] * 28)
    assert title.lower() == f'rate of x = "{positive}":'.lower()
    assert lines == ["All rows 62%", "Cluster 0 25%", 'Cluster 1 "Loyal" 100%']


def test_means_are_top_coded_and_omit_missing_values_and_small_clusters():
    cells = [1.0] * 10 + [np.nan] * 10 + [3.0] * 19 + [1e6] + [777.0] * 3
    assert summarize_column(cells) == ["Mean of x:", "All rows 2.4", "Cluster 0 1", 'Cluster 1 "Loyal" 3.1']


def test_a_rare_level_is_not_named():
    lines = summarize_column(["north"] * 19 + ["secret"] + ["south"] * 15 + ["east"] * 8)
    assert lines[2:] == ['Cluster 0 "north" 95%', 'Cluster 1 "Loyal" "south" 75%, "east" 25%']


def test_the_command_reports_described_columns(run_json, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame({"x": np.random.default_rng(0).normal(9 * LABELS[:40]), "churn": [0] * 15 + [1] * 25})
    rows.to_csv("rows.csv", index=False)
    result = run_json("cluster", "rows.csv", "-k", 2, "--generations", 0, "--no-report", "--describe", "churn")
    (statistic,) = result["described"]
    assert (statistic["column"], statistic["level"], statistic["overall"]) == ("churn", "1", 0.625)
    assert sorted(statistic["by_cluster"].values()) == [0.25, 1]
