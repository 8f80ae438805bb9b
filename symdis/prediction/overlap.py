"""Estimate, without true labels, the fraction of rows that a partition assigns to the component that generated them.

A hard partition truncates each cluster, so the clusters' own means and variances understate their overlap. Both
estimates here treat the components as latent.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

from symdis.neighbors.embeddings import compute_principal_axes

# The mixtures along the margins
EM_STEPS = 30
MAX_SEPARATED_ERROR = 0.005  # below this, the clusters count as separated and the columns are not modeled

# The Gaussian mixture on the columns
MAX_COLUMNS = 32
MIN_DISTINCT_VALUES = 10  # a Gaussian would collapse on one value of a more discrete column
BURN_IN_STEPS = 30
AVERAGED_STEPS = 50
DIAGONAL_LOADING = 1e-4  # of a column's total variance; keeps the covariance positive definite
MAX_LOG_ODDS = 60.0  # avoids subnormal numbers, which are slow

# The Gaussian mixture is rejected beyond either limit on its error rate.
MAX_MISFIT_FRACTION = 1 / 3  # the part that is due to the shape of the boundary, and not to overlap
MAX_ERROR_RATIO = 20  # to the error rate along the margins, which is low if the boundary lies in a density valley


def estimate_accuracy(costs: np.ndarray, columns: np.ndarray) -> float:
    """Return the expected accuracy of assigning each row to the cluster with the lowest cost.

    The estimate comes from a Gaussian mixture on `columns`. Where that does not describe the clusters, as when they are
    curved or categorical, it comes from the margins. Those are optimistic, since the costs were fitted to the labels.

    Parameters
    ----------
    costs : ndarray of shape (n_rows, n_clusters)
        In units of squared distance, for at least two clusters.
    columns : ndarray of shape (n_rows, n_columns)
        Numeric columns of the table, which may have missing values.
    """
    nearest = np.argsort(costs, axis=1, kind="stable")[:, :2]
    _, labels = np.unique(nearest[:, 0], return_inverse=True)
    _, pairs = np.unique(nearest @ [costs.shape[1], 1], return_inverse=True)
    to_cluster, to_runner_up = np.sqrt(np.take_along_axis(costs, nearest, axis=1) - min(costs.min(), 0)).T
    margins = to_runner_up - to_cluster

    margin_error = _estimate_margin_error(margins, pairs)
    if margin_error > MAX_SEPARATED_ERROR and (points := _select_continuous_columns(columns)).size:
        sampler = _MixtureSampler(points, labels)
        misfit, error = sampler.compute_misfit(), sampler.estimate_error()
        optimism = points.shape[1] / len(points)  # the bias of a training error rate: parameters per row
        if misfit - optimism <= MAX_MISFIT_FRACTION * error and error <= MAX_ERROR_RATIO * (margin_error + optimism):
            return 1 - error
    # Relative margins are bounded, so heavy tails do not pass for overlap.
    relative_margins = margins / np.maximum(to_runner_up + to_cluster, np.finfo(float).tiny)
    return 1 - min(margin_error, _estimate_margin_error(relative_margins, pairs))


def _estimate_margin_error(margins: np.ndarray, pairs: np.ndarray) -> float:
    """Return the error rate under a mixture of two Gaussians at ±mean, fitted by EM to the `margins` of each pair.

    `pairs` numbers each row's combination of cluster and runner-up consecutively from 0.
    """
    margins = margins / (margins.max() or 1)
    sizes = np.bincount(pairs)
    mean_squares = np.bincount(pairs, np.square(margins)) / sizes
    errors = np.zeros(len(margins))
    for _ in range(EM_STEPS):
        means = np.bincount(pairs, margins * (1 - 2 * errors)) / sizes
        variances = np.maximum(mean_squares - np.square(means), np.finfo(float).eps)
        errors = expit(-2 * (means / variances)[pairs] * margins)
    return float(errors.mean())


def _select_continuous_columns(columns: np.ndarray) -> np.ndarray:
    """Return the continuous `columns`, centered and with 0 for missing values, or their first principal components."""
    distinct_counts = 1 + np.count_nonzero(np.diff(np.sort(columns, axis=0), axis=0) > 0, axis=0)
    points = columns[:, distinct_counts >= MIN_DISTINCT_VALUES]
    points = points / np.nanmax(np.abs(points), initial=0)  # prevents overflow
    points = np.nan_to_num(points - np.nanmean(points, axis=0))
    points = points[:, points.std(axis=0) > 0]
    if points.shape[1] <= MAX_COLUMNS:
        return points
    points = (points / points.std(axis=0)).astype(np.float32)
    return points @ compute_principal_axes(points)[:, :MAX_COLUMNS]


class _MixtureSampler:
    """A Gibbs sampler, started at `labels`, for Gaussians whose covariances are multiples of one shrinkage estimate.

    Averaging over its draws also accounts for a boundary that a small or wide sample determines poorly. `points`, of
    shape (n_rows, n_axes), are centered, and `labels` are consecutive from 0.
    """

    def __init__(self, points: np.ndarray, labels: np.ndarray) -> None:
        scales = points.std(axis=0, dtype=float)
        self._log_scales = np.log(scales)
        self._points = np.ascontiguousarray((points / scales).T, np.float32)
        self._total_covariance = np.atleast_2d(np.cov(self._points, bias=True))
        self._labels = labels
        self._clusters = np.arange(labels.max() + 1)[:, None]
        self._rng = np.random.default_rng(0)

    def compute_misfit(self) -> float:
        """Return the fraction of the labels that the Gaussians fitted to them do not reproduce."""
        return float(np.mean(self._draw_posteriors(self._labels).argmax(axis=0) != self._labels))

    def estimate_error(self) -> float:
        """Return the mean fraction of the labels that differ from the sampled components, after the best matching."""
        components, draws = self._labels, []
        for _ in range(BURN_IN_STEPS + AVERAGED_STEPS):
            cumulative = self._draw_posteriors(components).cumsum(axis=0)
            thresholds = self._rng.random(len(components), np.float32) * cumulative[-1]
            components = (cumulative[:-1] < thresholds).sum(axis=0)
            draws.append(components)
        return 1 - float(np.mean([self._compute_matched_agreement(draw) for draw in draws[BURN_IN_STEPS:]]))

    def _compute_matched_agreement(self, components: np.ndarray) -> float:
        n_clusters = len(self._clusters)
        counts = np.bincount(self._labels * n_clusters + components, minlength=n_clusters**2)
        contingency = counts.reshape(n_clusters, n_clusters)
        return contingency[linear_sum_assignment(contingency, maximize=True)].sum() / len(components)

    def _draw_posteriors(self, components: np.ndarray) -> np.ndarray:
        """Draw the parameters given `components`, and return unnormalized posteriors of shape (n_clusters, n_rows)."""
        n_axes, n_rows = self._points.shape
        memberships = (components == self._clusters).astype(np.float32)
        sizes = memberships.sum(axis=1, dtype=float)
        means = (memberships @ self._points.T) / np.maximum(sizes, 1)[:, None]
        between = means.T * (sizes / n_rows) @ means
        covariance = self._shrink_covariance(self._total_covariance - between)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))

        # The means, under a normal prior with their own variance
        means = means @ whitening.T
        prior_variances = np.maximum((sizes @ np.square(means)).sum() / n_rows / n_axes, 1 / n_rows)
        precisions = (sizes + 1 / prior_variances)[:, None]
        means = means * sizes[:, None] / precisions + self._rng.normal(size=means.shape) / np.sqrt(precisions)
        points = whitening.astype(np.float32) @ self._points
        costs = (-2 * means).astype(np.float32) @ points + np.einsum("ij,ij->j", points, points)
        costs += np.square(means).sum(axis=1, keepdims=True, dtype=np.float32)

        # Each cluster's multiple of the covariance, and its weight
        degrees = np.maximum(sizes * n_axes, 1)
        variances = np.maximum(np.einsum("ij,ij->i", memberships, costs) / degrees, DIAGONAL_LOADING)
        log_variances = _shrink_to_mean(np.log(np.where(sizes > 1, variances, 1)), 2 / degrees)
        log_weights = np.log(self._rng.standard_gamma(sizes + 1))  # a flat Dirichlet prior
        costs *= (np.exp(-log_variances) / 2).astype(np.float32)[:, None]
        costs += (n_axes * log_variances / 2 - log_weights).astype(np.float32)[:, None]
        return np.exp(np.maximum(costs.min(axis=0) - costs, -MAX_LOG_ODDS))

    def _shrink_covariance(self, covariance: np.ndarray) -> np.ndarray:
        """Shrink the correlations to 0, and the variances in the original units to their mean, by sampling error."""
        n_axes, n_rows = self._points.shape
        deviations = np.sqrt(np.maximum(covariance.diagonal(), 0) + DIAGONAL_LOADING)
        correlations = covariance / np.outer(deviations, deviations)
        np.fill_diagonal(correlations, 0)
        correlations *= _compute_signal_fraction(n_rows * np.square(correlations).sum() / 2, n_axes * (n_axes - 1) / 2)
        np.fill_diagonal(correlations, 1)
        log_deviations = _shrink_to_mean(np.log(deviations) + self._log_scales, np.full(n_axes, 1 / (2 * n_rows)))
        deviations = np.exp(log_deviations - self._log_scales)
        return correlations * np.outer(deviations, deviations)


def _shrink_to_mean(estimates: np.ndarray, sampling_variances: np.ndarray) -> np.ndarray:
    mean = estimates @ (1 / sampling_variances) / (1 / sampling_variances).sum()
    chi_square = np.square(estimates - mean) @ (1 / sampling_variances)
    return mean + (estimates - mean) * _compute_signal_fraction(chi_square, len(estimates) - 1)


def _compute_signal_fraction(chi_square: float, degrees: float) -> float:
    """Return the positive-part James-Stein factor of estimates whose squared z-scores sum to `chi_square`."""
    return 1 - degrees / chi_square if chi_square > degrees else 0.0
