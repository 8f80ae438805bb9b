"""Apply the cluster ensemble's `ModelSelection` to partitions of the sampled rows, with a many-view score term."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from symdis.ensemble.generation import BasePartition
from symdis.ensemble.screening import select_scoring_subset
from symdis.ensemble.selection import ModelSelection
from symdis.manyview.base_views import ViewMatrix
from symdis.manyview.graphs import ROWS_PER_NEIGHBOR, find_neighbors
from symdis.manyview.local_search import relabel_by_size
from symdis.manyview.tables import concatenate_columns

_CUT_NEIGHBOR_COUNT = 12
_CUT_RANK_DECAY = 0.6  # the weight of a neighbor relative to the previous one
_CUT_RATIO_OFFSET = 1e-3  # a smaller cut ratio is hardly better
_CUT_WEIGHT = 3.0  # of the logarithm of the cut ratio, in the selection score


class PartitionSelector:
    """Select among partitions of the sampled rows.

    Parameters
    ----------
    scoring_views : sequence of ViewMatrix
        The validity index is computed on their concatenated scoring tables.
    graph_views : sequence of ViewMatrix
        `select_partition` favors a low cut ratio in the nearest-neighbor graph of any of these.
    """

    def __init__(self, scoring_views: Sequence[ViewMatrix], graph_views: Sequence[ViewMatrix]) -> None:
        self._selection = _create_model_selection(scoring_views)
        row_indices = self._selection.row_indices
        n_neighbors = min(_CUT_NEIGHBOR_COUNT, 1 + len(row_indices) // ROWS_PER_NEIGHBOR)
        self._neighbor_graphs = []
        for view in graph_views:
            matrix = view.dequantized_matrix if view.has_points else view.matrix
            self._neighbor_graphs.append(find_neighbors(matrix[np.ix_(row_indices, row_indices)], n_neighbors).indices)

    def select_partition(self, partitions: Iterable[np.ndarray]) -> tuple[int, np.ndarray]:
        """Return the index of the consensus partition, and the selection score of every partition."""
        restricted = [BasePartition(_restrict_labels(self._selection, labels)) for labels in partitions]
        consensus = self._selection.build_consensus(restricted, self._compute_cut_bonus)
        first_occurrence = np.flatnonzero(consensus.inverse_indices == consensus.selected_index)[0]
        return int(first_occurrence), consensus.selection_scores[consensus.inverse_indices]

    def select_n_clusters(
        self, generate_partitions: Callable[[int], Iterable[np.ndarray]], max_clusters: int
    ) -> tuple[int, bool]:
        """Return the best argument of `generate_partitions` up to `max_clusters`, and whether there is structure."""

        def generate_restricted_partitions(n_clusters: int) -> list[np.ndarray]:
            return [_restrict_labels(self._selection, labels) for labels in generate_partitions(n_clusters)]

        result = self._selection.select_n_clusters(
            2, max_clusters, generate_extra_partitions=generate_restricted_partitions
        )
        if result is None:
            return 1, False
        return result.n_clusters, self._selection.score_cluster_structure(result.consensus) > 0

    def _compute_cut_bonus(self, labels: np.ndarray) -> float:
        cut_ratio = min(compute_cut_ratio(neighbor_indices, labels) for neighbor_indices in self._neighbor_graphs)
        return float(-_CUT_WEIGHT * np.log(cut_ratio + _CUT_RATIO_OFFSET))


def compute_cut_ratio(neighbor_indices: np.ndarray, labels: np.ndarray) -> float:
    """Return the rank-weighted fraction of neighbors in another cluster, divided by that of random labels.

    `neighbor_indices` has shape (n_rows, n_neighbors), nearest first.
    """
    rank_weights = _CUT_RANK_DECAY ** np.arange(neighbor_indices.shape[1])
    cut_fractions = (labels[neighbor_indices] != labels[:, None]).mean(axis=0)
    cut_fraction = cut_fractions @ rank_weights / rank_weights.sum()
    cluster_fractions = np.bincount(labels) / len(labels)
    expected_cut_fraction = 1 - cluster_fractions @ cluster_fractions
    return float(cut_fraction / max(expected_cut_fraction, 1e-9))


def score_cluster_structure(view: ViewMatrix, max_clusters: int) -> float:
    """Return infinity if `view` passes the test for cluster structure, and otherwise the test's score."""
    selection = _create_model_selection([view])
    result = selection.select_n_clusters(2, min(max(max_clusters, 2), len(selection.row_indices)))
    score = -np.inf if result is None else selection.score_cluster_structure(result.consensus)
    return np.inf if score > 0 else score


def _create_model_selection(views: Sequence[ViewMatrix]) -> ModelSelection:
    values, schema = concatenate_columns([view.scoring_table for view in views])
    return ModelSelection(select_scoring_subset(values, schema.categorical, schema.periods, schema.one_hot_groups))


def _restrict_labels(selection: ModelSelection, labels: np.ndarray) -> np.ndarray:
    """Return `labels` on the scoring subset, which excludes duplicate and outlier rows."""
    return relabel_by_size(labels[selection.row_indices])
