"""Relabel and count partitions. Labels are integer arrays of shape (n_rows,), with -1 for an unlabeled or noise row."""

import numpy as np

from symdis.utils.compilation import jit


def relabel_consecutively(labels: np.ndarray) -> np.ndarray:
    """Return the same partition with the labels 0, 1, ..., in the order of the old labels. -1 is unchanged."""
    # Appending -1 reserves rank 0 for it, whether or not it occurs.
    _, ranks = np.unique(np.append(labels, -1), return_inverse=True)
    return ranks[:-1] - 1


def relabel_by_first_row(labels: np.ndarray) -> np.ndarray:
    """Return the same partition with the labels 0, 1, ..., in order of first occurrence. -1 is unchanged."""
    new_labels = labels.astype(np.int64)
    _relabel_in_place(new_labels, np.zeros(new_labels.max(initial=0) + 1, np.int64))
    return new_labels


@jit
def _relabel_in_place(labels: np.ndarray, ranks: np.ndarray) -> None:
    """`ranks` starts as zeros, and receives each old label's rank of first occurrence, counted from 1."""
    cluster_count = 0
    for row in range(len(labels)):
        label = labels[row]
        if label >= 0 and ranks[label] == 0:
            cluster_count += 1
            ranks[label] = cluster_count
        labels[row] = ranks[label] - 1 if label >= 0 else -1


def count_pairs_within_groups(groups: np.ndarray) -> int:
    """Return the number of unordered pairs of rows that have the same value in `groups`."""
    _, group_sizes = np.unique(groups, return_counts=True)
    return int(group_sizes @ (group_sizes - 1)) // 2
