"""Model selection by a cluster ensemble.

scoring subset -> validity index -> base partitions -> choice of n_clusters -> consensus -> test for structure
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from symdis.cluster.base import ClustererParameters
from symdis.ensemble.agreement import compute_ari
from symdis.ensemble.consensus import ConsensusSelector, ScoreBonus, select_n_clusters
from symdis.ensemble.constraints import Constraints
from symdis.ensemble.generation import BasePartition, EnsembleGenerator
from symdis.ensemble.importance import ImportancePrior
from symdis.ensemble.representations import Representations
from symdis.ensemble.screening import ScoringSubset, select_scoring_subset
from symdis.ensemble.structure import score_cluster_structure
from symdis.ensemble.validity import ValidityIndex
from symdis.utils.partitions import relabel_by_first_row

# Weights in the selection score of a partition's ARI with the constraints and with the previous labels.
CONSTRAINT_WEIGHT = 60.0
PREVIOUS_LABELS_WEIGHT = 30.0


class NClustersSelection(NamedTuple):
    n_clusters: int
    consensus: ConsensusSelector  # over the partitions of every evaluated n_clusters


class SelectionResult:
    """The selected `n_clusters`, and the consensus for that or any other number of clusters."""

    def __init__(
        self,
        n_clusters: int,
        model_selection: ModelSelection,
        grid_consensus: ConsensusSelector | None,  # the one that selected `n_clusters`, if there was a choice
    ) -> None:
        self.n_clusters = n_clusters
        self._get_cached_consensus = cache(model_selection.compute_consensus)
        self._grid_consensus = grid_consensus
        self._model_selection = model_selection

    def get_consensus(self, n_clusters: int) -> ConsensusSelector:
        """Return the consensus that `ModelSelection.run(n_clusters, n_clusters)` gives. It is computed on first use."""
        return self._get_cached_consensus(n_clusters)

    def list_alternatives(self, max_count: int) -> list[tuple[int, float, float]]:
        """Return up to `max_count` tuples of (n_clusters, score, agreement), the selected `n_clusters` first."""
        consensus = self.get_deciding_consensus()
        indices = consensus.select_diverse_partitions(1 if self._grid_consensus is None else max_count)
        cluster_counts = [self.n_clusters, *consensus.cluster_counts[indices[1:]].tolist()]
        scores, agreements = consensus.weighted_agreements, consensus.statistics["agreement.equal_count"]
        return [
            (n_clusters, float(scores[index]), float(agreements[index]))
            for n_clusters, index in zip(cluster_counts, indices, strict=True)
        ]

    def has_cluster_structure(self) -> bool:
        """Return whether the ensemble rejects the null model of one cluster."""
        return self._model_selection.score_cluster_structure(self.get_deciding_consensus()) > 0

    @property
    def representations(self) -> Representations:
        return self._model_selection.validity_index.representations

    def get_deciding_consensus(self) -> ConsensusSelector:
        """Return the consensus over all evaluated values of n_clusters."""
        return self.get_consensus(self.n_clusters) if self._grid_consensus is None else self._grid_consensus


class ModelSelection:
    """Select the number of clusters and a partition of a table's scoring subset.

    The partitions that the methods accept and return label the rows `row_indices`, from 0.

    Parameters
    ----------
    subset : ScoringSubset
        The rows and columns to score, from `select_scoring_subset`.
    parameters : ClustererParameters, optional
        For the base clusterers. Partitions that violate `min_fraction` are discarded.
    constraints : Constraints, optional
        On all rows of the table. They add representations, and reward the partitions that satisfy them.
    previous_labels : array of shape (n_table_rows,), optional
        The labels of a previous model. They join the ensemble, and reward the partitions that agree with them.
    n_threads : int

    Attributes
    ----------
    row_indices : array of shape (n_rows,)
    validity_index : ValidityIndex
    """

    def __init__(
        self,
        subset: ScoringSubset,
        parameters: ClustererParameters | None = None,
        *,
        constraints: Constraints | None = None,
        previous_labels: np.ndarray | None = None,
        n_threads: int = 1,
    ) -> None:
        self.row_indices = subset.rows
        self.validity_index = ValidityIndex(subset, n_threads)
        self._parameters = ClustererParameters() if parameters is None else parameters
        self._n_threads = n_threads
        self._lock = threading.Lock()  # the representations' caches are shared between the values of n_clusters

        self._importance_prior = ImportancePrior(subset) if np.ptp(subset.weights) > 0 else None
        self._constraints = None
        if constraints is not None:
            restricted = constraints.restrict_to_rows(subset.rows)
            if self._parameters.known_labels is not None:
                self._parameters = replace(self._parameters, known_labels=restricted.known_labels)
            if len(restricted.get_row_indices()):
                self._constraints = restricted

        self._previous_labels = None
        self._previous_partitions = []
        if previous_labels is not None:
            self._previous_labels = relabel_by_first_row(previous_labels[subset.rows])
            previous_partition = relabel_by_first_row(self.validity_index.assign_noise_rows(self._previous_labels))
            self._previous_partitions.append(BasePartition(previous_partition))

    def run(self, min_clusters: int, max_clusters: int) -> SelectionResult:
        """Select n_clusters in [`min_clusters`, `max_clusters`], then the consensus of a full ensemble of that size."""
        n_rows = len(self.row_indices)
        n_clusters, grid_consensus = min_clusters, None
        if min_clusters < max_clusters and min_clusters <= n_rows:
            selection = self.select_n_clusters(min_clusters, min(max_clusters, n_rows))
            if selection is not None:
                n_clusters, grid_consensus = selection
        return SelectionResult(n_clusters, self, grid_consensus)

    def compute_consensus(self, n_clusters: int) -> ConsensusSelector:
        """Return the consensus of the full ensemble of partitions into `n_clusters` clusters."""
        with self._lock:
            partitions = self.generator.generate_partitions(min(n_clusters, len(self.row_indices)))
            partitions += self._previous_partitions
            feasible = [
                partition
                for partition in partitions
                if partition.labels.max() + 1 == n_clusters and self._meets_min_fraction(partition.labels)
            ]
            consensus = self.build_consensus(feasible if feasible else partitions)
            self.validity_index.representations.release_distance_matrices()  # a fitted model may keep this object
            return consensus

    def score_cluster_structure(self, consensus: ConsensusSelector) -> float:
        """Return a score that is positive if `consensus` passes the test for structure. Constraints imply structure."""
        return np.inf if self._constraints is not None else score_cluster_structure(self.validity_index, consensus)

    def select_n_clusters(
        self,
        min_clusters: int,
        max_clusters: int,
        *,
        generate_extra_partitions: Callable[[int], Iterable[np.ndarray]] | None = None,
    ) -> NClustersSelection | None:
        """Select n_clusters in [`min_clusters`, `max_clusters`]. Return None if no partition is feasible.

        `generate_extra_partitions(n_clusters)` adds the caller's partitions to the coarse base partitions. An extra
        partition stands for the `n_clusters` that it was generated for, even if one of its clusters has no row in the
        scoring subset.
        """
        n_clusters_by_partition: dict[bytes, int] = {}

        def generate_partitions(cluster_counts: list[int]) -> list[BasePartition]:
            partitions = []
            if generate_extra_partitions is not None:
                for n_clusters in cluster_counts:
                    for labels in map(relabel_by_first_row, generate_extra_partitions(n_clusters)):
                        n_clusters_by_partition.setdefault(labels.tobytes(), n_clusters)
                        partitions.append(BasePartition(labels))
            partitions += self.generator.generate_coarse_partitions(cluster_counts) + self._previous_partitions
            for labels, _, _ in partitions:
                n_clusters_by_partition.setdefault(labels.tobytes(), int(labels.max()) + 1)
            return [partition for partition in partitions if self._meets_min_fraction(partition.labels)]

        consensus = select_n_clusters(
            self.validity_index,
            generate_partitions,
            min_clusters,
            max_clusters,
            proposed_counts=self.generator.propose_cluster_counts(min_clusters, max_clusters),
            score_bonus=partial(self._compute_bonus, None),
        )
        self.validity_index.representations.release_distance_matrices()
        if consensus is None:
            return None
        return NClustersSelection(n_clusters_by_partition[consensus.consensus_labels.tobytes()], consensus)

    def build_consensus(
        self, partitions: Sequence[BasePartition], score_bonus: ScoreBonus | None = None
    ) -> ConsensusSelector:
        """Return the consensus among `partitions`, which should have about the same number of clusters."""
        return ConsensusSelector(self.validity_index, partitions, score_bonus=partial(self._compute_bonus, score_bonus))

    @cached_property
    def generator(self) -> EnsembleGenerator:
        pairs = () if self._constraints is None else (self._constraints.must_link, self._constraints.cannot_link)
        return EnsembleGenerator(self.validity_index.representations, self._parameters, self._n_threads, pairs)

    def _meets_min_fraction(self, labels: np.ndarray) -> bool:
        return bool(np.bincount(labels).min() >= self._parameters.min_fraction * len(labels))

    def _compute_bonus(self, score_bonus: ScoreBonus | None, labels: np.ndarray) -> float:
        """Return the sum of the terms for the column weights, constraints, previous labels and `score_bonus`."""
        bonus = 0.0 if self._importance_prior is None else self._importance_prior.score_partition(labels)
        if self._constraints is not None:
            bonus += CONSTRAINT_WEIGHT * self._constraints.compute_agreement(labels)
        if self._previous_labels is not None:
            bonus += PREVIOUS_LABELS_WEIGHT * compute_ari(labels, self._previous_labels)
        if score_bonus is not None:
            bonus += score_bonus(labels)
        return bonus


def has_cluster_structure(values: np.ndarray, categorical: np.ndarray | None, labels: np.ndarray) -> bool:
    """Run the test for structure with as many clusters as `labels` has. `values` may have missing values."""
    if categorical is None:
        categorical = np.zeros(values.shape[1], bool)
    subset = select_scoring_subset(values, categorical)
    n_clusters = len(np.unique(labels[labels >= 0]))
    if not len(subset.columns) or n_clusters < 2:
        return False
    return ModelSelection(subset).run(n_clusters, n_clusters).has_cluster_structure()
