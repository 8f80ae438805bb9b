"""Match the clusters of a refit to those of the previous model.

`labels` and `previous_labels` are the two models' labels for the same rows. `clusters` and `previous_clusters` are
their cluster numbers in ascending order.
"""

import math

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from symdis.prediction.centres import find_cluster_indices
from symdis.utils.messages import format_truncated_list

MIN_OVERLAP_FRACTION = 0.25  # of a cluster, for a match, a split or a move
MAX_LISTED_FLOWS = 3


def match_cluster_numbers(
    labels: np.ndarray, clusters: np.ndarray, previous_labels: np.ndarray, previous_clusters: np.ndarray
) -> np.ndarray:
    """Return a new number for each of `clusters`, such that most rows keep their previous label.

    An unmatched cluster gets a number above all `previous_clusters`, so that it is not mistaken for a vanished one.
    """
    contingency = _compute_contingency(previous_labels, previous_clusters, labels, clusters)
    sizes, previous_sizes = contingency.sum(axis=0)[:-1], contingency.sum(axis=1)[:-1]
    # A cluster of rows that the previous model rejected is new, even if it takes a few rows of an old cluster.
    min_overlaps = MIN_OVERLAP_FRACTION * np.minimum(sizes, previous_sizes[:, None])
    overlaps = contingency[:-1, :-1]
    overlaps = np.where(overlaps >= min_overlaps, overlaps, 0)
    sources, targets = linear_sum_assignment(overlaps, maximize=True)
    is_match = overlaps[sources, targets] > 0

    numbers = np.full(len(clusters), -1)
    numbers[targets[is_match]] = previous_clusters[sources[is_match]]
    unmatched = np.flatnonzero(numbers < 0)
    largest_first = unmatched[np.argsort(-sizes[unmatched], kind="stable")]
    numbers[largest_first] = previous_clusters.max(initial=-1) + 1 + np.arange(len(unmatched))
    return numbers


def summarize_changes(
    labels: np.ndarray, clusters: np.ndarray, previous_labels: np.ndarray, previous_clusters: np.ndarray
) -> pd.DataFrame:
    """Return the table `changes_`, for `labels` that have been renumbered by `match_cluster_numbers`."""
    numbers = np.union1d(previous_clusters, clusters)
    contingency = _compute_contingency(previous_labels, numbers, labels, numbers)
    names = [*(f"cluster {number}" for number in numbers), "no cluster"]
    records = []
    for index, number in enumerate(numbers):
        outflows, inflows = contingency[index], contingency[:, index]
        change = _classify_change(contingency, index, existed=number in previous_clusters, exists=number in clusters)
        flow_texts = _format_flows(outflows, index, "to", names), _format_flows(inflows, index, "from", names)
        note = "; ".join(text for text in flow_texts if text)
        records.append((number, change, outflows.sum(), inflows.sum(), contingency[index, index], note))
    return pd.DataFrame(records, columns=["cluster", "change", "size_before", "size", "kept", "note"])


def _compute_contingency(
    previous_labels: np.ndarray, previous_clusters: np.ndarray, labels: np.ndarray, clusters: np.ndarray
) -> np.ndarray:
    """Return row counts by previous cluster and current cluster, with label -1 last on both axes."""
    sources = find_cluster_indices(previous_labels, previous_clusters)
    targets = find_cluster_indices(labels, clusters)
    shape = len(previous_clusters) + 1, len(clusters) + 1
    return np.bincount(sources * shape[1] + targets, minlength=math.prod(shape)).reshape(shape)


def _classify_change(contingency: np.ndarray, index: int, existed: bool, exists: bool) -> str:
    previous_sizes, sizes = contingency.sum(axis=1)[:-1], contingency.sum(axis=0)[:-1]
    outflows, inflows = contingency[index, :-1], contingency[:-1, index]
    if not existed:
        return "split" if inflows.max() > sizes[index] / 2 else "appeared"
    if not exists:
        return "merged" if outflows.max() > previous_sizes[index] / 2 else "vanished"
    is_other = np.arange(len(sizes)) != index
    if (inflows > previous_sizes / 2)[is_other].any():
        return "merged"
    if (outflows > np.maximum(sizes / 2, MIN_OVERLAP_FRACTION * previous_sizes[index]))[is_other].any():
        return "split"
    return "kept" if outflows[index] >= (1 - MIN_OVERLAP_FRACTION) * previous_sizes[index] else "moved"


def _format_flows(counts: np.ndarray, cluster_index: int, preposition: str, names: list[str]) -> str:
    """List the rows that a cluster exchanged with the others, largest count first."""
    flows = [
        f"{counts[index]:,} {preposition} {names[index]}"
        for index in np.argsort(-counts, kind="stable")
        if index != cluster_index and counts[index] > 0
    ]
    return format_truncated_list(flows, MAX_LISTED_FLOWS)
