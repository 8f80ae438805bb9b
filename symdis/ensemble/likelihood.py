"""Log marginal likelihoods of a partition under conjugate priors, as gains over one cluster in nats per row."""

import numpy as np
from scipy.special import gammaln

# The normal-inverse-Wishart prior for standardized points. Its weights are numbers of rows.
MEAN_PRIOR_WEIGHT = 0.1
COVARIANCE_PRIOR_WEIGHT = 3.0
CLUSTER_PRIOR_VARIANCE = 0.3
VARIANCE_FLOOR = 0.01


def compute_gaussian_gains(points: np.ndarray, labels: np.ndarray, sizes: np.ndarray) -> tuple[float, float]:
    """Return the gains of one Gaussian per cluster: with tied or separate covariances, and with tied ones only.

    `points` is standardized, of shape (n_rows, n_axes). `sizes` is `np.bincount(labels)`.
    """
    n_rows, n_axes = points.shape
    clusters = np.split(points[np.argsort(labels, kind="stable")], np.cumsum(sizes[:-1]))
    sums = np.array([cluster.sum(axis=0) for cluster in clusters])
    scatters = np.array([cluster.T @ cluster for cluster in clusters])
    scatters += sizes[:, None, None] * VARIANCE_FLOOR * np.eye(n_axes)
    total_size = sizes.sum(keepdims=True)
    null_model = compute_gaussian_log_marginal(total_size, scatters.sum(axis=0, keepdims=True), 1.0)

    scatters -= sums[:, :, None] * sums[:, None] / (sizes + MEAN_PRIOR_WEIGHT)[:, None, None]
    cluster_mean_terms = np.log(MEAN_PRIOR_WEIGHT / (MEAN_PRIOR_WEIGHT + sizes)).sum()
    null_mean_term = np.log(MEAN_PRIOR_WEIGHT / (MEAN_PRIOR_WEIGHT + n_rows))
    occam_term = n_axes / 2 * (cluster_mean_terms - null_mean_term)
    tied = compute_gaussian_log_marginal(total_size, scatters.sum(axis=0, keepdims=True), CLUSTER_PRIOR_VARIANCE)
    separate = compute_gaussian_log_marginal(sizes, scatters, CLUSTER_PRIOR_VARIANCE)
    return (max(tied, separate) + occam_term - null_model) / n_rows, (tied + occam_term - null_model) / n_rows


def compute_gaussian_log_marginal(sizes: np.ndarray, scatters: np.ndarray, prior_variance: float) -> float:
    """Return the log marginal likelihood of zero-mean Gaussian groups, up to a constant that all models share.

    `scatters` has shape (n_groups, n_axes, n_axes). The covariances are full or diagonal, whichever is likelier.
    """
    n_groups, n_axes, _ = scatters.shape
    prior_scatter = COVARIANCE_PRIOR_WEIGHT * prior_variance
    degrees_of_freedom = COVARIANCE_PRIOR_WEIGHT + n_axes - 1
    gamma_arguments = (COVARIANCE_PRIOR_WEIGHT + np.arange(n_axes)) / 2
    log_gamma_ratios = gammaln(gamma_arguments + sizes[:, None] / 2) - gammaln(gamma_arguments)
    posterior_scatters = scatters + prior_scatter * np.eye(n_axes)

    half_log_determinants = np.log(np.linalg.cholesky(posterior_scatters).diagonal(axis1=1, axis2=2)).sum(axis=1)
    full_prior_term = n_groups * degrees_of_freedom * n_axes / 2 * np.log(prior_scatter)
    full = log_gamma_ratios.sum() + full_prior_term - (degrees_of_freedom + sizes) @ half_log_determinants

    log_diagonal_products = np.log(posterior_scatters.diagonal(axis1=1, axis2=2)).sum(axis=1)
    axis_term = log_gamma_ratios[:, 0].sum() + n_groups * COVARIANCE_PRIOR_WEIGHT / 2 * np.log(prior_scatter)
    diagonal = n_axes * axis_term - (COVARIANCE_PRIOR_WEIGHT + sizes) @ log_diagonal_products / 2
    return float(max(full, diagonal))
