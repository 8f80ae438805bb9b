"""The criteria that score a candidate's partition, one for each value of `fitness`."""

import threading
from collections.abc import Callable

import numpy as np

from symdis.ensemble.silhouette import Silhouette
from symdis.evolution.inputs import Fitness
from symdis.evolution.population import Criterion
from symdis.evolution.sample import Sample
from symdis.utils.arrays import to_dense

# The weight of the agreement with the user's constraints, in each criterion.
CONSENSUS_CONSTRAINT_WEIGHT = 0.5
DIRECT_CONSTRAINT_WEIGHT = 6


def build_consensus_criterion(sample: Sample, compute_agreement: Callable[[np.ndarray], float]) -> Criterion:
    """Return the criterion of `fitness="evidence"`.

    `compute_agreement` takes the labels of the scoring subset, and returns their adjusted Rand index with the cluster
    ensemble or with one of its partitions.
    """
    scoring_indices = sample.scoring_subset.rows
    has_constraints = len(sample.constraints.get_row_indices()) > 0

    def score_labels(labels: np.ndarray) -> float:
        score = compute_agreement(labels[scoring_indices])
        if has_constraints:
            score += CONSENSUS_CONSTRAINT_WEIGHT * sample.constraints.compute_agreement(labels)
        return score

    return score_labels


def build_direct_criterion(sample: Sample, fitness: Fitness) -> Criterion:
    """Return the criterion of a `fitness` that needs no cluster ensemble: "silhouette" or the user's function."""
    if callable(fitness):
        criterion = _wrap_fitness_function(fitness, sample)
    else:
        criterion = Silhouette(sample.raw_matrix.points.astype(float)).score
    if len(sample.constraints.get_row_indices()) == 0:
        return criterion

    def score_labels(labels: np.ndarray) -> float:
        compressed_score = float(np.arcsinh(criterion(labels)))  # a large scale must not outweigh the constraints
        return compressed_score + DIRECT_CONSTRAINT_WEIGHT * sample.constraints.compute_agreement(labels)

    return score_labels


def _wrap_fitness_function(fitness: Callable[[np.ndarray, np.ndarray], float], sample: Sample) -> Criterion:
    """Call `fitness` under a lock, with the rows in the table's order and units: imputed, not top-coded."""
    table_order = np.argsort(sample.row_indices)
    values = to_dense(sample.search_input.values[sample.row_indices[table_order]])
    values = np.where(np.isnan(values), to_dense(sample.imputed_values[table_order]), values)
    values.flags.writeable = False
    lock = threading.Lock()

    def score_labels(labels: np.ndarray) -> float:
        with lock:
            return fitness(values, labels[table_order])

    return score_labels
