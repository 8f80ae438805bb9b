import numpy as np
import pytest

from symdis.prediction.renumbering import match_cluster_numbers, summarize_changes


def renumber_clusters(*flows, previous_clusters=None):
    """Return the new numbers and the table of changes. Each flow is a previous label, a label and a row count."""
    flows = np.array(flows)
    previous_labels, labels = np.repeat(flows[:, :2], flows[:, 2], axis=0).T
    if previous_clusters is None:
        previous_clusters = np.unique(previous_labels[previous_labels >= 0])
    previous_clusters = np.array(previous_clusters)
    numbers = match_cluster_numbers(labels, np.unique(labels), previous_labels, previous_clusters)
    table = summarize_changes(numbers[labels], np.sort(numbers), previous_labels, previous_clusters)
    return numbers.tolist(), table.set_index("cluster")


def test_clusters_keep_their_numbers():
    numbers, table = renumber_clusters((5, 0, 90), (5, 1, 4), (2, 1, 50), (0, 2, 30))
    assert numbers == [5, 2, 0]
    assert set(table["change"]) == {"kept"}
    assert table.loc[5].tolist() == ["kept", 94, 90, 90, "4 to cluster 2"]


@pytest.mark.parametrize(
    ("flows", "previous_clusters", "expected_numbers", "expected_changes"),
    [
        ([(0, 0, 40), (0, 1, 60), (1, 2, 50)], None, [2, 0, 1], ["split", "kept", "split"]),
        ([(0, 0, 40), (1, 0, 60), (2, 1, 50)], None, [1, 2], ["merged", "merged", "kept"]),
        ([(0, 0, 50), (-1, 1, 30), (0, 1, 1)], [0, 1], [0, 2], ["kept", "vanished", "appeared"]),
        ([(0, 0, 60), (0, 1, 40), (1, 1, 100)], None, [0, 1], ["moved", "kept"]),
    ],
)
def test_each_change_is_classified(flows, previous_clusters, expected_numbers, expected_changes):
    numbers, table = renumber_clusters(*flows, previous_clusters=previous_clusters)
    assert (numbers, table["change"].tolist()) == (expected_numbers, expected_changes)
