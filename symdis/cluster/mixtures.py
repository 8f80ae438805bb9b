"""Mixture models: hard EM under any dissimilarity, and Gaussian EM on points."""

import numpy as np

from symdis.cluster.base import Centres, ClustererParameters, Partition
from symdis.cluster.kmeans import (
    MAX_ITERATIONS,
    apply_known_labels,
    assign_min_cost,
    compute_costs,
    compute_scaled_distances,
    enforce_min_fraction,
    move_centres,
    select_best_start,
)
from symdis.neighbors.space import Space

HARD_EM_ROWS_PER_CHANGE = 500  # hard EM has converged when at most one label in this many changes
# The priors of `estimate_spreads`, as numbers of rows from the average cluster.
FEATURE_SCALE_PRIOR_ROWS = 5
VARIANCE_PRIOR_ROWS = 1.0

MAX_GAUSSIAN_AXES = 20
MAX_GAUSSIAN_ITERATIONS = 20
GAUSSIAN_ROWS_PER_CHANGE = 1_000  # EM has converged when the responsibilities change by less than 1 per this many rows
# The ridge of a covariance is (axis variance + mean variance / MEAN_VARIANCE_DIVISOR) / RIDGE_DIVISOR.
RIDGE_DIVISOR = 1_000
MEAN_VARIANCE_DIVISOR = 10
EXTRA_PRIOR_ROWS = 2  # the tied covariance is a prior worth n_axes plus this many rows
DIAGONAL_PRIOR_SCATTER = 0.5  # that of one more row in each component, in standardized units
MIN_DIAGONAL_VARIANCE = 0.005
MIN_COMPONENT_SIZE = 1e-6
MIN_LOG_RESPONSIBILITY = -30  # avoids subnormal numbers in single precision


def run_adaptive_kmeans(space: Space, parameters: ClustererParameters) -> Partition:
    """Fit a spherical mixture under the dissimilarity: each cluster has a radius and a weight."""
    return _run_hard_em(space, parameters, scale_features=False)


def run_diagonal_mixture(space: Space, parameters: ClustererParameters) -> Partition:
    """Fit a mixture in which each cluster has a weight, and a scale for each feature of the formula."""
    return _run_hard_em(space, parameters, scale_features=True)


def _run_hard_em(space: Space, parameters: ClustererParameters, *, scale_features: bool) -> Partition:
    labels, centres, _ = select_best_start(space, parameters)
    assert centres is not None
    points = centres.points.copy()
    for _ in range(MAX_ITERATIONS):
        constrained_labels = apply_known_labels(labels, parameters)
        move_centres(points, space, constrained_labels)
        centres, distances = estimate_spreads(space, points, constrained_labels, scale_features)
        previous_labels = labels
        labels = assign_min_cost(compute_costs(distances, centres))
        if np.count_nonzero(previous_labels != labels) <= len(labels) // HARD_EM_ROWS_PER_CHANGE:
            break
    return enforce_min_fraction(space, Partition(labels, centres), parameters)


def fit_gaussian_mixture(
    points: np.ndarray,
    initial_labels: np.ndarray,
    known_labels: np.ndarray | None = None,
    *,
    tied: bool = False,
    max_iterations: int = MAX_GAUSSIAN_ITERATIONS,
) -> np.ndarray:
    """Run EM for a Gaussian mixture, and return each row's most probable component.

    Parameters
    ----------
    points : array of shape (n_rows, n_axes)
        Only the leading `MAX_GAUSSIAN_AXES` axes are used.
    initial_labels : array of shape (n_rows,)
    known_labels : array of shape (n_rows,), optional
        The component that a row contributes to in each M-step, or -1.
    tied : bool
        Whether all components have one covariance. Otherwise, each is shrunk towards that one.
    max_iterations : int
    """
    points = points[:, :MAX_GAUSSIAN_AXES] - points[:, :MAX_GAUSSIAN_AXES].mean(axis=0)
    points = np.ascontiguousarray(points.T / np.abs(points).max(), np.float32)
    n_axes, n_rows = points.shape
    n_components = initial_labels.max() + 1
    components = np.arange(n_components)[:, None]
    responsibilities = (components == initial_labels).astype(np.float32)
    if known_labels is not None:
        labeled_rows = np.flatnonzero((known_labels >= 0) & (known_labels < n_components))
    total_scatter = (points @ points.T).astype(float)
    ridge_scatter = total_scatter.diagonal() + total_scatter.trace() / n_axes / MEAN_VARIANCE_DIVISOR
    ridge = np.diag(ridge_scatter) / (RIDGE_DIVISOR * n_rows)
    prior_rows = n_axes + EXTRA_PRIOR_ROWS
    # With the products of all pairs of axes, each step is one matrix product for all components.
    i, j = np.triu_indices(0 if tied else n_axes)
    products = points[i] * points[j]
    symmetry_divisors = np.where(i == j, 2, 1)

    for _ in range(max_iterations):
        # M-step
        if known_labels is not None:
            responsibilities[:, labeled_rows] = components == known_labels[labeled_rows]
        sizes = responsibilities.sum(axis=1, dtype=float) + MIN_COMPONENT_SIZE
        means = responsibilities @ points.T / sizes[:, None]
        covariances = ((total_scatter - means.T * sizes @ means) / n_rows + ridge)[None]
        if not tied:
            scatters = np.empty((n_components, n_axes, n_axes))
            scatters[:, i, j] = scatters[:, j, i] = responsibilities @ products.T
            scatters += prior_rows * covariances - sizes[:, None, None] * means[:, :, None] * means[:, None]
            covariances = scatters / (sizes + n_axes + EXTRA_PRIOR_ROWS)[:, None, None] + ridge

        # E-step
        precisions = np.linalg.inv(covariances)
        coefficients = (precisions @ means[:, :, None])[:, :, 0]
        log_determinants = np.linalg.slogdet(covariances)[1]
        intercepts = np.log(sizes) - ((coefficients * means).sum(axis=1) + log_determinants) / 2
        log_densities = coefficients.astype(np.float32) @ points + intercepts.astype(np.float32)[:, None]
        if not tied:
            log_densities -= (precisions[:, i, j] / symmetry_divisors).astype(np.float32) @ products
        previous_responsibilities = responsibilities
        responsibilities = _compute_responsibilities(log_densities)
        if np.abs(responsibilities - previous_responsibilities).sum() < n_rows / GAUSSIAN_ROWS_PER_CHANGE:
            break
    return responsibilities.argmax(axis=0)


def fit_diagonal_gaussian_mixture(points: np.ndarray, initial_labels: np.ndarray) -> np.ndarray:
    """Run EM with a variance for each component and column of the standardized `points`, and return the labels."""
    n_rows, n_columns = points.shape
    moments = np.hstack([points, np.square(points)], dtype=np.float32)
    responsibilities = (np.arange(initial_labels.max() + 1)[:, None] == initial_labels).astype(np.float32)
    for _ in range(MAX_GAUSSIAN_ITERATIONS):
        sizes = responsibilities.sum(axis=1, keepdims=True) + np.float32(MIN_COMPONENT_SIZE)
        mean_moments = responsibilities @ moments / sizes
        means = mean_moments[:, :n_columns]
        scatters = sizes * np.maximum(mean_moments[:, n_columns:] - np.square(means), 0)
        variances = (scatters + DIAGONAL_PRIOR_SCATTER) / (sizes + 1) + MIN_DIAGONAL_VARIANCE
        intercepts = np.log(sizes) - (np.square(means) / variances + np.log(variances)).sum(axis=1, keepdims=True) / 2
        previous_responsibilities = responsibilities
        coefficients = np.hstack([means / variances, -1 / (2 * variances)])
        responsibilities = _compute_responsibilities(coefficients @ moments.T + intercepts)
        if np.abs(responsibilities - previous_responsibilities).sum() < n_rows / GAUSSIAN_ROWS_PER_CHANGE:
            break
    return responsibilities.argmax(axis=0)


def _compute_responsibilities(log_densities: np.ndarray) -> np.ndarray:
    densities = np.exp(np.maximum(log_densities - log_densities.max(axis=0), MIN_LOG_RESPONSIBILITY))
    return densities / densities.sum(axis=0)


def estimate_spreads(
    space: Space, points: np.ndarray, labels: np.ndarray, scale_features: bool
) -> tuple[Centres, np.ndarray]:
    """Fit each cluster's scale and offset and, if `scale_features`, its feature scales.

    `points` has shape (n_columns, n_clusters). Return the centres, and the dissimilarities from them to the rows, of
    shape (n_clusters, n_rows).
    """
    columns, rules = space.metric.columns, space.metric.rules
    feature_scales = None
    if scale_features:
        linear_columns = columns[~rules.categorical[columns] & (rules.periods[columns] == 0)]
        if len(linear_columns):
            feature_scales = _estimate_feature_scales(space, points, labels, linear_columns)
    distances = compute_scaled_distances(space, points, feature_scales)
    scale, offset = _fit_chi_squared(distances, labels, len(columns), tied=feature_scales is not None)
    if feature_scales is not None:
        offset -= np.log(feature_scales).sum(axis=1)
    return Centres(points, scale, offset, feature_scales), distances


def _estimate_feature_scales(space: Space, points: np.ndarray, labels: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return, for each cluster and column, the pooled standard deviation divided by the cluster's."""
    memberships = (np.arange(points.shape[1])[:, None] == labels).astype(space.table.dtype)
    squared_residuals = np.square(space.table[columns] - points[columns][:, labels])
    sums_of_squares = (memberships @ squared_residuals.T).astype(np.float64)
    pooled_variances = sums_of_squares.sum(axis=0) / len(labels) + np.finfo(np.float32).tiny
    posterior_sizes = memberships.sum(axis=1, keepdims=True) + FEATURE_SCALE_PRIOR_ROWS
    posterior_sums = sums_of_squares + FEATURE_SCALE_PRIOR_ROWS * pooled_variances
    feature_scales = np.ones(points.T.shape)
    feature_scales[:, columns] = np.sqrt(pooled_variances * posterior_sizes / posterior_sums)
    return feature_scales


def _fit_chi_squared(
    distances: np.ndarray, labels: np.ndarray, n_columns: int, *, tied: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scales and offsets of d² ~ σ²·χ², with common degrees of freedom and, if `tied`, a common σ."""
    n_clusters = len(distances)
    squares = np.square(distances[labels, np.arange(len(labels))], dtype=np.float64)
    sizes = np.bincount(labels, minlength=n_clusters) + VARIANCE_PRIOR_ROWS  # the prior keeps variances positive
    mean_square = squares.mean()
    if mean_square == 0:
        mean_square = 1.0
    if tied:
        return np.full(n_clusters, n_columns / (2 * mean_square)), -np.log(sizes)
    variances = (np.bincount(labels, squares, n_clusters) + VARIANCE_PRIOR_ROWS * mean_square) / sizes
    degrees_of_freedom = 2 / max(np.var(squares / variances[labels]), 2 / max(n_columns, 1))
    return degrees_of_freedom / (2 * variances), degrees_of_freedom / 2 * np.log(variances) - np.log(sizes)
