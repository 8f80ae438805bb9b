"""The page's charts and tables show no value or level of fewer than five rows."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

from symdis import DissimilarityClustering, report

OUTLIER_INDEX, SMALL_CLUSTER_INDICES = 17, [40, 41, 42]


def parse_map_markers(page):
    """Return the positions of the markers in the page's last map, which is of standardised columns."""
    markers = page.partitions[0]["maps"][-1]
    return np.column_stack([markers["x"], markers["y"]])


@pytest.fixture(scope="module")
def blobs():
    X, y = make_blobs([70, 50], centers=[[100, 100], [112, 108]], random_state=0)
    return pd.DataFrame(X, columns=["width", "depth"]), y


@pytest.fixture(scope="module")
def small_cluster(blobs):
    """A model with a cluster of three rows, and its table, in which `ward` is only described."""
    table = blobs[0].assign(ward=np.array(["north", "south"], dtype=object)[blobs[1]])
    table.loc[SMALL_CLUSTER_INDICES, ["width", "depth"]] = [[800, 801], [801, 800], [802, 802]]
    table.loc[SMALL_CLUSTER_INDICES, "ward"] = "south"
    table.loc[[0, 1, 2, 3], "ward"] = "isolation"
    model = DissimilarityClustering(clusterer="agglomerative", n_clusters=3, exclude=["ward"]).fit(table)
    assert sorted(np.bincount(model.labels_))[0] == 3
    return model, table


def test_map_has_a_marker_per_five_rows_and_separates_the_clusters(blobs, parse_report):
    model = DissimilarityClustering(clusterer="kmeans", n_clusters=2).fit(blobs[0])
    markers = parse_map_markers(parse_report(model, blobs[0]))
    assert 20 <= len(markers) <= 24
    assert np.diff(np.sort(markers[:, 0])).max() > np.ptp(markers[:, 0]) / 2


def test_outlier_does_not_move_the_map_markers(blobs, parse_report):
    def compute_marker_distances(outlier):
        table = blobs[0].copy()
        table.loc[OUTLIER_INDEX] = outlier
        model = DissimilarityClustering("manhattan", clusterer="kmeans", n_clusters=1).fit(table)
        markers = parse_map_markers(parse_report(model, table))
        return np.sort(cdist(markers, markers).ravel())

    np.testing.assert_allclose(compute_marker_distances([150, 160]), compute_marker_distances([190, 140]), atol=1.5)


def test_table_of_under_five_rows_has_no_map_profile_or_crosstab(parse_report):
    table = pd.DataFrame({"width": [1.25, 1.5, 8.25, 8.75]})
    page = parse_report(DissimilarityClustering(clusterer="kmeans", n_clusters=2).fit(table), table, truth=list("aabb"))
    assert not {"profiles", "crosstabs"} & set(page.sections) and not page.tables["map"]
    assert page.partitions[0]["maps"] == page.partitions[0]["columns"] == []


def test_cluster_of_three_rows_has_no_profile_and_sets_no_axis_limit(small_cluster, parse_report):
    assert {len(row) for row in parse_report(*small_cluster).tables["profiles"][0]} == {4}  # with all rows
    assert all(axes.get_ylim()[1] < 120 for axes in report.plot_profiles(*small_cluster).axes)


@pytest.mark.parametrize("row_count", [5, 6, 9, 21, 101])
def test_quantiles_equal_no_row_value_and_ignore_extremes(row_count):
    X = np.random.default_rng(0).normal(size=(2 * row_count, 1)) + np.repeat([[10], [90]], row_count, axis=0)
    model = DissimilarityClustering(clusterer="kmeans", n_clusters=2).fit(X)
    X[X.argmax()] = 120
    axes = report.plot_profiles(model, X).axes[0]
    drawn = np.concatenate(
        [axes.lines[0].get_ydata(), *(np.array(bars.get_segments())[..., 1].ravel() for bars in axes.collections)]
    )
    assert drawn.max() < 110 and np.abs(drawn - X).min() > 1e-6


def test_rare_levels_and_small_clusters_are_merged(small_cluster, parse_report):
    model, table = small_cluster
    for page in parse_report(model, table, describe=["ward"]), parse_report(model, table, truth=table["ward"]):
        _, *rows = page.tables["crosstabs"][0]
        assert "isolation" not in page.text
        assert {row[0] for row in rows} == {"north", "south", "all others"}
        assert {len(row) for row in rows} == {3}
        assert sum(int(cell.split()[-1].replace("·", "0")) for row in rows for cell in row[1:]) == len(table)


def test_described_measurements_and_rare_levels_are_not_listed_as_members(blobs, parse_report):
    table = blobs[0].assign(
        bonus=np.random.default_rng(0).choice(np.arange(700_001, 900_000), 120, replace=False),
        diagnosis=[f"rare {index}" if index < 30 else "common" for index in range(120)],
    )
    described = ["bonus", "diagnosis"]
    model = DissimilarityClustering(clusterer="kmeans", n_clusters=2, exclude=described).fit(table)
    page = parse_report(model, table, describe=described)
    assert "Members" not in page.text and not re.search(r"rare \d", page.text)
    assert "bonus" in [row[0] for row in page.tables["profiles"][0]] and "common" in page.text


def test_map_names_rows_only_if_described_and_in_groups_of_five(mixed_case, mixed_page, parse_report):
    assert [markers["names"] for markers in parse_report(*mixed_case).partitions[0]["maps"]] == [None, None]
    for markers in mixed_page.partitions[0]["maps"]:
        groups = [[int(name.split()[1]) for name in names] for names in markers["names"]]
        assert all(len(group) >= 5 and group == sorted(group) for group in groups)
        assert [set(mixed_case[0].labels_[group]) for group in groups] == [{label} for label in markers["label"]]
