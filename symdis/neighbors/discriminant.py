"""Linear discriminant analysis: axes and columns that separate known clusters.

`centered` is a table of shape (n_rows, n_columns) whose columns have mean 0, and `labels` has shape (n_rows,).
"""

import numpy as np
from scipy.linalg import eigh

from symdis.neighbors.embeddings import compute_principal_axes

MAX_AXIS_INPUTS = 128  # a table with more columns is reduced by PCA first
RIDGE = 0.02  # the fraction of a column's variance that is added to its within-cluster variance
RIDGE_PER_COLUMN_RATIO = 0.25  # times n_columns / n_rows: with few rows per column, any labels are separable
MIN_EIGENVALUE_FRACTION = 1e-4  # of the largest Fisher ratio, for an axis to be kept
PRIOR_PAIRS_PER_COLUMN = 0.25  # random pairs of rows that regularize the scatter of constrained pairs
MAX_RANKED_COLUMNS = 300
TIE_DECIMALS = 6
DIAGONAL_LOADING = 1e-6  # keeps a scatter matrix positive definite
EPSILON = 1e-9


def _encode_memberships(labels: np.ndarray) -> np.ndarray:
    return (np.unique(labels)[:, None] == labels).astype(np.float32)


def _compute_covariances(centered: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the regularized within-cluster covariance and the between-cluster covariance."""
    n_rows, n_columns = centered.shape
    memberships = _encode_memberships(labels)
    sums = (memberships @ centered).astype(float)
    total = (centered.T @ centered).astype(float)
    between = sums.T @ (sums / memberships.sum(axis=1, keepdims=True))
    ridge = RIDGE + RIDGE_PER_COLUMN_RATIO * (n_columns / n_rows)
    within = total - between + np.diag(ridge * total.diagonal() + DIAGONAL_LOADING)
    return within / n_rows, between / n_rows


def compute_fisher_ratios(centered: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each column's between-cluster variance divided by its regularized within-cluster variance."""
    memberships = _encode_memberships(labels)
    sizes = memberships.sum(axis=1, keepdims=True)
    between = (np.square(memberships @ centered) / sizes).sum(axis=0, dtype=float)
    total = np.einsum("ij,ij->j", centered, centered, dtype=float)
    return between / np.maximum((1 + RIDGE) * total - between, EPSILON)


def compute_discriminant_axes(centered: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return Fisher's axes, of shape (n_columns, n_axes), best first. The within-cluster variance on each is near 1."""
    if centered.shape[1] > MAX_AXIS_INPUTS:
        principal_axes = compute_principal_axes(centered)
        return principal_axes @ compute_discriminant_axes(centered @ principal_axes, labels)
    within, between = _compute_covariances(centered, labels)
    ratios, axes = eigh(between, within)
    n_significant = np.count_nonzero(ratios > max(ratios[-1], 1) * MIN_EIGENVALUE_FRACTION)
    n_axes = np.clip(n_significant, 1, len(np.unique(labels)) - 1)
    axes = axes[:, ::-1][:, :n_axes]
    largest_loadings = axes[np.abs(axes).argmax(axis=0), np.arange(n_axes)]
    return axes * np.sign(largest_loadings)


def compute_constraint_axes(centered: np.ndarray, must_link: np.ndarray, cannot_link: np.ndarray) -> np.ndarray:
    """Return axes of shape (n_columns, n_columns), each scaled by its ratio of cannot-link to must-link variance.

    `must_link` and `cannot_link` hold row indices, and have shape (n_pairs, 2).
    """
    n_rows, n_columns = centered.shape
    random_pair_covariance = 2 * (centered.T @ centered).astype(float) / n_rows
    n_prior_pairs = PRIOR_PAIRS_PER_COLUMN * n_columns

    def compute_pair_covariance(pairs: np.ndarray) -> np.ndarray:
        differences = centered[pairs[:, 0]] - centered[pairs[:, 1]]
        scatter = differences.T @ differences + n_prior_pairs * random_pair_covariance
        return scatter / (len(pairs) + n_prior_pairs) + DIAGONAL_LOADING * np.eye(n_columns)

    ratios, axes = eigh(compute_pair_covariance(cannot_link), compute_pair_covariance(must_link))
    return (axes * ratios)[:, ::-1]


def rank_columns_forward(centered: np.ndarray, labels: np.ndarray, max_columns: int) -> np.ndarray:
    """Return up to `max_columns` column indices, in order of forward selection by Wilks's lambda."""
    candidates = np.argsort(-compute_fisher_ratios(centered, labels), kind="stable")[:MAX_RANKED_COLUMNS]
    within, between = _compute_covariances(centered[:, candidates], labels)
    covariances = np.stack([within, within + between])
    n_steps = min(max_columns, len(candidates))
    # A pivoted Cholesky factorization of both matrices gives the variances that the selected columns leave unexplained.
    factors = np.zeros((2, n_steps, len(candidates)))
    variances = covariances.diagonal(axis1=1, axis2=2).copy()
    selected = np.empty(n_steps, np.intp)
    for step in range(n_steps):
        partial_lambdas = (variances[0] + EPSILON) / (variances[1] + EPSILON)
        partial_lambdas[selected[:step]] = np.inf
        selected[step] = best = partial_lambdas.round(TIE_DECIMALS).argmin()
        residuals = covariances[:, best] - np.vecmat(factors[:, :step, best], factors[:, :step])
        factors[:, step] = residuals / np.sqrt(residuals[:, [best]].clip(EPSILON))
        variances -= np.square(factors[:, step])
    return candidates[selected]
