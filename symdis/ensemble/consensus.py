"""Consensus selection: weight partitions by a trained selector, and select the most central one."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from symdis.ensemble import network
from symdis.ensemble.agreement import compute_ari_matrix
from symdis.ensemble.generation import CLUSTERER_NAMES, ENSEMBLE, BasePartition
from symdis.ensemble.validity import Statistics, ValidityIndex

type ScoreBonus = Callable[[np.ndarray], float]  # from labels to a term that is added to their selection score

MAX_ARI_ROWS = 600  # partitions are compared with each other on this many leading rows
N_CLOSEST_PARTITIONS = 3
MIN_RELATIVE_SPREAD = 0.02  # a statistic that varies less among the partitions is not magnified by standardizing
DIVERSITY_TEMPERATURE = 3.0  # flattens the weights, so that alternatives cover less likely partitions
MAX_TOP_PARTITIONS = 16
MIN_TOP_WEIGHT = 1e-3
MIN_NEAR_COPY_ARI = 0.9
TIE_DECIMALS = 9

MAX_CLUSTERS = 200  # the default upper bound on n_clusters
N_CLUSTERS_GRID = (2, 3, 4, 5, 6, 8, 10, 13, 17, 22, 28, 36, 46, 60, 78, 100, 125, 156, 195)
INITIAL_GRID_LIMIT = 22  # the first round evaluates the grid up to this value,
INITIAL_GRID_FACTOR = 2  # or up to this multiple of min_clusters
GRID_EXTENSION_FACTOR = 1.5  # later rounds extend the grid to this multiple of the best n_clusters


class ConsensusSelector:
    """Select the partition with the highest mean adjusted Rand index (ARI) under softmax weights of the scores.

    Parameters
    ----------
    validity_index : ValidityIndex
    partitions : sequence of BasePartition
        With the rows in random order.
    reference_count : int, optional
        Given while n_clusters is selected: the number of leading `partitions` that each one is compared with. The
        scores then do not depend on where later rounds refined the grid.
    score_bonus : callable, optional
        Maps labels to a term that is added to their selection score.

    Attributes
    ----------
    partitions : array of shape (n_distinct, n_rows)
        The distinct partitions, in order of first occurrence.
    inverse_indices : array of shape (n_partitions,)
        The index in `partitions` of each input partition.
    statistics : dict of arrays of shape (n_distinct,)
        The validity statistics and the agreements with other partitions.
    selector_inputs : dict of arrays of shape (n_distinct,), or scalars
    ari_matrix : array of shape (n_distinct, n_distinct)
    cluster_counts, selection_scores, weights, weighted_agreements : arrays of shape (n_distinct,)
        A selection score is a logarithm of a weight. A weighted agreement is the mean ARI under `weights`.
    selected_index : int
    """

    def __init__(
        self,
        validity_index: ValidityIndex,
        partitions: Sequence[BasePartition],
        *,
        reference_count: int | None = None,
        score_bonus: ScoreBonus | None = None,
    ) -> None:
        self.is_selecting_n_clusters = reference_count is not None
        self.partitions, self.inverse_indices = _deduplicate_partitions(labels for labels, _, _ in partitions)
        self.cluster_counts = self.partitions.max(axis=1) + 1
        self.ari_matrix = compute_ari_matrix(self.partitions[:, :MAX_ARI_ROWS])
        multiplicities = np.bincount(self.inverse_indices)
        reference_indices = self.inverse_indices[:reference_count]
        reference_weights = np.bincount(reference_indices, minlength=len(multiplicities)) / len(reference_indices)
        self.statistics = validity_index.compute_statistics(self.partitions)
        self.statistics |= self._measure_agreements(multiplicities, reference_weights)
        self.selector_inputs = {
            **self.statistics,
            **_standardize_statistics(self.statistics, reference_weights),
            **self._encode_sources(partitions),
            **validity_index.table_statistics,
            "is_selecting_n_clusters": float(self.is_selecting_n_clusters),
        }

        self.selection_scores = network.load_network("selector").predict(self.selector_inputs)
        if score_bonus is not None:
            self.selection_scores += [score_bonus(labels) for labels in self.partitions]
        self.weights = np.exp(self.selection_scores - self.selection_scores.max())
        self.weights /= self.weights.sum()
        self.weighted_agreements = self.ari_matrix @ self.weights
        self.selected_index = int(self.weighted_agreements.round(TIE_DECIMALS).argmax())
        if self.is_selecting_n_clusters:
            # A partition with a further tiny cluster is about as central, so the scores decide between near copies.
            is_near_copy = self.ari_matrix[self.selected_index] > MIN_NEAR_COPY_ARI
            self.selected_index = int(np.where(is_near_copy, self.selection_scores, -np.inf).argmax())

        n_top = min(MAX_TOP_PARTITIONS, np.count_nonzero(self.weights > MIN_TOP_WEIGHT))
        top_indices = np.argsort(-self.weights, kind="stable")[:n_top]
        self._top_partitions = self.partitions[top_indices]
        self._top_weights = self.weights[top_indices] / self.weights[top_indices].sum()

    @property
    def consensus_labels(self) -> np.ndarray:
        """The selected partition. Unlike the top-scoring one, it is robust to near ties between scores."""
        return self.partitions[self.selected_index]

    def compute_weighted_agreement(self, labels: np.ndarray) -> float:
        """Return the weighted mean ARI of `labels`, of shape (n_rows,), with the top-weighted partitions."""
        return float(compute_ari_matrix(labels[None], self._top_partitions)[0] @ self._top_weights)

    def select_diverse_partitions(self, max_partitions: int) -> list[int]:
        """Return up to `max_partitions` indices in `partitions`, each with a different number of clusters.

        The first is `selected_index`. Each further one is the top-scoring partition of its size that most raises the
        weighted maximum ARI of the list.
        """
        scores = self.selection_scores
        weights = np.exp((scores - scores.max()) / DIVERSITY_TEMPERATURE)
        candidates = []
        for n_clusters in set(self.cluster_counts):
            if n_clusters != self.cluster_counts[self.selected_index]:
                indices = np.flatnonzero(self.cluster_counts == n_clusters)
                candidates.append(indices[scores[indices].argmax()])
        selected = [self.selected_index]
        while candidates and len(selected) < max_partitions:
            coverage = np.maximum(self.ari_matrix[candidates], self.ari_matrix[selected].max(axis=0)) @ weights
            ranking = np.lexsort((scores[candidates], coverage.round(TIE_DECIMALS)))
            selected.append(candidates.pop(ranking[-1]))
        return selected

    def _measure_agreements(self, multiplicities: np.ndarray, reference_weights: np.ndarray) -> Statistics:
        has_equal_count = self.cluster_counts[:, None] == self.cluster_counts
        peer_weights = np.where(has_equal_count, multiplicities, 0)
        peer_weights = peer_weights / peer_weights.sum(axis=1, keepdims=True)
        peer_aris = np.where(has_equal_count, self.ari_matrix, 0)[:, self.inverse_indices]
        closest_aris = np.sort(peer_aris, axis=1)[:, -N_CLOSEST_PARTITIONS - 1 :]  # with the partition itself
        return {
            "agreement.all": self.ari_matrix @ reference_weights,
            "agreement.equal_count": (self.ari_matrix * peer_weights).sum(axis=1),
            "agreement.closest": closest_aris.mean(axis=1),
            "agreement.identical": peer_weights.diagonal().copy(),
        }

    def _encode_sources(self, partitions: Sequence[BasePartition]) -> Statistics:
        """Return, for each representation and clusterer, the fraction of a partition's occurrences that it produced."""
        multiplicities = np.bincount(self.inverse_indices)
        _, representations, clusterers = zip(*partitions, strict=True)
        return {
            f"source.{name}": np.bincount(self.inverse_indices, np.array(sources) == name) / multiplicities
            for sources, names in ((representations, ENSEMBLE), (clusterers, CLUSTERER_NAMES))
            for name in names
        }


def _deduplicate_partitions(partitions: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct partitions in order of first occurrence, and the index among them of each input."""
    index_by_key: dict[bytes, int] = {}
    distinct_partitions: list[np.ndarray] = []
    inverse_indices = []
    for labels in partitions:
        key = labels.tobytes()
        if key not in index_by_key:
            index_by_key[key] = len(distinct_partitions)
            distinct_partitions.append(labels)
        inverse_indices.append(index_by_key[key])
    return np.array(distinct_partitions, dtype=np.int64), np.array(inverse_indices)


def _standardize_statistics(statistics: Statistics, weights: np.ndarray) -> Statistics:
    """Return each statistic's z-scores within the table, under `weights` over the partitions."""
    matrix = np.array(list(statistics.values()))
    centered = matrix - (matrix @ weights)[:, None]
    z_scores = centered / (np.sqrt(np.square(centered) @ weights)[:, None] + MIN_RELATIVE_SPREAD)
    return {f"relative.{name}": values for name, values in zip(statistics, z_scores, strict=True)}


def list_initial_counts(min_clusters: int, max_clusters: int) -> list[int]:
    """Return the n_clusters values that the first round of `select_n_clusters` evaluates."""
    limit = max(INITIAL_GRID_LIMIT, INITIAL_GRID_FACTOR * min_clusters)
    return [n_clusters for n_clusters in _list_grid(min_clusters, max_clusters) if n_clusters <= limit]


def select_n_clusters(
    validity_index: ValidityIndex,
    generate_partitions: Callable[[list[int]], list[BasePartition]],
    min_clusters: int,
    max_clusters: int,
    *,
    proposed_counts: Iterable[int] = (),
    score_bonus: ScoreBonus | None = None,
) -> ConsensusSelector | None:
    """Run consensus selection over a grid of n_clusters and `proposed_counts`, then bisect around the best value.

    `generate_partitions` maps a list of n_clusters values to partitions. Return None if none of those has between
    `min_clusters` and `max_clusters` clusters.
    """

    def generate_feasible_partitions(cluster_counts: list[int]) -> list[BasePartition]:
        partitions = generate_partitions(cluster_counts) if cluster_counts else []
        return [partition for partition in partitions if min_clusters <= partition.labels.max() + 1 <= max_clusters]

    evaluated = list_initial_counts(min_clusters, max_clusters)
    partitions = generate_feasible_partitions(evaluated)
    reference_count = len(partitions)
    if not partitions:
        return None
    pending = sorted(set(proposed_counts) - set(evaluated))
    while True:
        evaluated += pending
        partitions += generate_feasible_partitions(pending)
        selector = ConsensusSelector(
            validity_index, partitions, reference_count=reference_count, score_bonus=score_bonus
        )
        best = int(selector.cluster_counts[selector.selected_index])
        pending = _refine_grid(_list_grid(min_clusters, max_clusters), evaluated, best)
        if not pending:
            return selector


def _list_grid(min_clusters: int, max_clusters: int) -> list[int]:
    return sorted({min(max(n_clusters, min_clusters), max_clusters) for n_clusters in (*N_CLUSTERS_GRID, max_clusters)})


def _refine_grid(grid: list[int], evaluated: list[int], best: int) -> list[int]:
    """Return the n_clusters values to evaluate next: more of `grid`, or else the midpoints on each side of `best`."""
    larger_counts = [n_clusters for n_clusters in grid if n_clusters > best]
    extension = {n_clusters for n_clusters in larger_counts if n_clusters <= GRID_EXTENSION_FACTOR * best}
    if pending := extension.union(larger_counts[:1]) - set(evaluated):
        return sorted(pending)
    lower = max((n_clusters for n_clusters in evaluated if n_clusters < best), default=best)
    upper = min((n_clusters for n_clusters in evaluated if n_clusters > best), default=best)
    return sorted({(lower + best) // 2, best, (best + upper) // 2} - set(evaluated))
