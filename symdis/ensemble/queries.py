"""Active learning of a partition from answers to "do these two rows belong together?".

Each partition is a hypothesis with a posterior weight. An answer reweights the hypotheses, and derives new ones from
those that it contradicts. Rows are indices in the scoring subset.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from symdis.ensemble.agreement import compute_ari_matrix
from symdis.ensemble.candidates import PartitionPool, cluster_residuals, compute_cluster_means
from symdis.ensemble.consensus import MAX_ARI_ROWS, TIE_DECIMALS
from symdis.utils.partitions import relabel_by_first_row

N_QUERY_PAIRS = 3_000  # random pairs, among which each query is selected
MAX_TOP_HYPOTHESES = 48  # by posterior weight; the queries and the result depend on these only
PRIOR_TEMPERATURE = 1.5  # flattens the selector's weights

# The probability that an answer follows the hypothesis; otherwise it is that for a random pair. It is unknown, so the
# likelihood is the mean over these values. None is 1, so no answer eliminates a hypothesis.
RELIABILITIES = (0.3, 0.6, 0.9)
PAIR_RATE_RANGE = (0.02, 0.9)  # bounds the probability of "yes" for a random pair
MIN_ANSWER_VARIANCE = 0.01

# New hypotheses. A penalty is subtracted from the logarithm of a prior weight.
N_REPAIRED_HYPOTHESES = 4  # for each answer
REPAIR_PENALTY = 2.0  # relative to the repaired hypothesis
PROPOSAL_PENALTY = 2.0  # of all single-column and residual partitions together, relative to the whole ensemble
MAX_SPLIT_COLUMNS = 60
MIN_SPLIT_FRACTION = 0.1  # of the rows, on each side of a single column's threshold
N_LLOYD_ITERATIONS = 4


class PairLearner:
    """Select pairs of rows to ask about, and estimate the partition that the answers describe.

    The estimate depends only on `pool` and on the sequence of answers, so a replay gives the same result.
    """

    def __init__(self, pool: PartitionPool) -> None:
        self._pool = pool
        self._partitions = pool.partitions
        self._log_priors = pool.scores / PRIOR_TEMPERATURE
        self._pair_rates = _compute_pair_rates(pool.partitions)
        self._answers = np.empty((0, 3), np.int64)  # (first row, second row, 1 if they belong together)

        rng = np.random.default_rng(0)
        pairs = np.unique(np.sort(rng.integers(len(pool.points), size=(N_QUERY_PAIRS, 2)), axis=1), axis=0)
        self._open_pairs = rng.permutation(pairs[pairs[:, 0] < pairs[:, 1]])

        proposals = [*_split_columns(pool.columns), *cluster_residuals(pool)]
        log_prior = logsumexp(self._log_priors) - PROPOSAL_PENALTY - np.log(max(len(proposals), 1))
        self._add_hypotheses((labels, log_prior) for labels in proposals)

    def select_pair(self) -> tuple[int, int] | None:
        """Return the pair whose answer most changes the expected partition, or None if the hypotheses agree on all.

        The adjusted Rand index (ARI) is the inner product of partitions, so a pair that separates dissimilar
        hypotheses is preferred to one that separates variants of the same hypothesis.
        """
        partitions, weights, ari_matrix = self._get_top_hypotheses()
        is_joined = partitions[:, self._open_pairs[:, 0]] == partitions[:, self._open_pairs[:, 1]]
        is_disputed = is_joined.any(axis=0) & ~is_joined.all(axis=0)
        if not is_disputed.any():
            return None
        probabilities = weights @ is_joined
        covariances = (is_joined - probabilities) * weights[:, None]
        reliability = np.mean(RELIABILITIES)
        yes_rates = reliability * probabilities + (1 - reliability) * (weights @ _compute_pair_rates(partitions))
        gains = (covariances * (ari_matrix @ covariances)).sum(axis=0)
        gains /= yes_rates * (1 - yes_rates) + MIN_ANSWER_VARIANCE
        first, second = self._open_pairs[np.where(is_disputed, gains, -np.inf).argmax()]
        return int(first), int(second)

    def add_answer(self, first: int, second: int, is_same: bool | None) -> None:
        """Record an answer. After None, which skips the pair, neither row is asked about again."""
        is_asked = np.isin(self._open_pairs, (first, second))
        self._open_pairs = self._open_pairs[~(is_asked.any(axis=1) if is_same is None else is_asked.all(axis=1))]
        if is_same is None or first == second:
            return
        ranking = np.argsort(-self._compute_log_posteriors(), kind="stable")
        is_contradicted = (self._partitions[ranking, first] == self._partitions[ranking, second]) != is_same
        self._answers = np.vstack([self._answers, [first, second, is_same]])
        self._add_hypotheses(
            (self._repair_partition(self._partitions[index], first, second), self._log_priors[index] - REPAIR_PENALTY)
            for index in ranking[is_contradicted][:N_REPAIRED_HYPOTHESES]
        )

    def build_posterior_pool(self) -> PartitionPool:
        """Return all hypotheses with their posterior scores, after the one with the highest expected ARI."""
        if not len(self._answers):
            return self._pool
        partitions, weights, ari_matrix = self._get_top_hypotheses()
        best_labels = partitions[(ari_matrix @ weights).round(TIE_DECIMALS).argmax()]
        scores = self._compute_log_posteriors()
        partitions = np.vstack([best_labels, self._partitions])
        return replace(self._pool, partitions=partitions, scores=np.append(-np.inf, scores - scores.max()))

    def _compute_log_posteriors(self) -> np.ndarray:
        first_rows, second_rows, is_same = self._answers.T
        is_joined = self._partitions[:, first_rows] == self._partitions[:, second_rows]
        reliabilities = np.reshape(RELIABILITIES, (-1, 1, 1))
        yes_rates = reliabilities * is_joined + (1 - reliabilities) * self._pair_rates[:, None]
        log_likelihoods = np.log(np.where(is_same, yes_rates, 1 - yes_rates)).sum(axis=2)
        return self._log_priors + logsumexp(log_likelihoods, axis=0)

    def _get_top_hypotheses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the most probable partitions, their normalized weights and their ARI matrix."""
        scores = self._compute_log_posteriors()
        indices = np.argsort(-scores, kind="stable")[:MAX_TOP_HYPOTHESES]
        partitions = self._partitions[indices]
        return partitions, softmax(scores[indices]), compute_ari_matrix(partitions[:, :MAX_ARI_ROWS])

    def _repair_partition(self, labels: np.ndarray, first: int, second: int) -> np.ndarray:
        """Merge the clusters of two rows or, if they share one, split it by 2-means from those rows."""
        if labels[first] != labels[second]:
            return np.where(labels == labels[second], labels[first], labels)
        members, points = np.flatnonzero(labels == labels[first]), self._pool.points
        repaired = labels.copy()
        repaired[members[_bisect_points(points[members], points[[first, second]]) == 1]] = labels.max() + 1
        return repaired

    def _add_hypotheses(self, hypotheses: Iterable[tuple[np.ndarray, float]]) -> None:
        """Add each (labels, log prior) that is feasible and new."""
        keys = {labels.tobytes() for labels in self._partitions}
        partitions, log_priors = [], []
        for labels, log_prior in hypotheses:
            labels = relabel_by_first_row(labels)
            if labels.tobytes() not in keys and self._pool.is_feasible(labels):
                keys.add(labels.tobytes())
                partitions.append(labels)
                log_priors.append(log_prior)
        self._partitions = np.vstack([self._partitions, *partitions])
        self._log_priors = np.append(self._log_priors, log_priors)
        self._pair_rates = np.append(self._pair_rates, _compute_pair_rates(partitions))


def _compute_pair_rates(partitions: Iterable[np.ndarray]) -> np.ndarray:
    """Return, for each partition, the probability that two random rows share a cluster."""
    return np.clip([np.square(np.bincount(labels) / len(labels)).sum() for labels in partitions], *PAIR_RATE_RANGE)


def _bisect_points(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the labels, 0 or 1, that Lloyd's algorithm gives from two `centres`."""
    for _ in range(N_LLOYD_ITERATIONS):
        labels = (np.square(centres).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
        centres = compute_cluster_means(points, labels)
    return labels


def _split_columns(columns: np.ndarray) -> list[np.ndarray]:
    """Return the 2-means partitions of single standardized columns, since a user may mean one column only."""
    stride = -(-columns.shape[1] // MAX_SPLIT_COLUMNS)
    partitions = (_bisect_points(column[:, None], np.array([[-1.0], [1.0]])) for column in columns.T[::stride])
    return [labels for labels in partitions if MIN_SPLIT_FRACTION < labels.mean() < 1 - MIN_SPLIT_FRACTION]
