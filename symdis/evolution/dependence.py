"""Test which columns depend on a partition."""

import numpy as np
from scipy.special import chdtrc, fdtrc, xlogy

FALSE_POSITIVE_RATE = 0.01  # the chance that any independent column of a table passes
BIN_EDGES = (-1.6, -0.8, 0.0, 0.8, 1.6)  # in standard deviations
MAX_BINNED_COLUMNS = 300  # in a wider table, only categorical columns are tested by their contingency table
MIN_VARIANCE = 1e-4  # within clusters; above the rounding error of single precision
MIN_OBSERVED_FRACTION = 0.5  # of the rows; a formula over a sparser column would rest on imputed values


def detect_dependent_columns(
    points: np.ndarray, categorical: np.ndarray, missing_mask: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return a mask of the columns whose mean or binned distribution differs significantly between the clusters.

    `points` and `missing_mask` have shape (n_rows, n_columns). Numeric columns are standardized, and the columns in the
    mask `categorical` hold level codes. Imputed values are ignored, because they inherit other columns' dependence.
    """
    n_columns = points.shape[1]
    is_observed = ~missing_mask
    p_values = np.where(categorical, 1.0, _test_means(points, is_observed, labels))
    for column in np.flatnonzero(categorical | (n_columns <= MAX_BINNED_COLUMNS)):
        rows = is_observed[:, column]
        values = points[rows, column]
        bins = values.astype(np.intp) if categorical[column] else np.searchsorted(BIN_EDGES, values)
        p_values[column] = min(p_values[column], _test_independence(bins, labels[rows]))
    is_significant = p_values < FALSE_POSITIVE_RATE / (2 * n_columns)  # Bonferroni, for two tests of each column
    return is_significant & (is_observed.mean(axis=0) >= MIN_OBSERVED_FRACTION)


def _test_means(points: np.ndarray, is_observed: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each column's p-value in a one-way analysis of variance."""
    memberships = (np.unique(labels)[:, None] == labels).astype(points.dtype)
    values = points * is_observed
    sizes, sums = (memberships @ is_observed).astype(float), (memberships @ values).astype(float)
    n_rows, n_groups = sizes.sum(axis=0), np.count_nonzero(sizes, axis=0)
    with np.errstate(all="ignore"):
        explained = np.nansum(sums**2 / sizes, axis=0)
        between = explained - sums.sum(axis=0) ** 2 / n_rows
        within = np.einsum("ij,ij->j", values, values, dtype=float) - explained
        statistics = between / (n_groups - 1) / (within.clip(MIN_VARIANCE * n_rows) / (n_rows - n_groups))
        return np.nan_to_num(fdtrc(n_groups - 1, n_rows - n_groups, statistics), nan=1.0)


def _test_independence(bins: np.ndarray, labels: np.ndarray) -> float:
    """Return the p-value of the lower of Pearson's statistic and G. Sparse cells can inflate either, but not both."""
    n_bins, n_clusters = bins.max(initial=0) + 1, labels.max(initial=0) + 1
    counts = np.bincount(labels * n_bins + bins, minlength=n_clusters * n_bins).reshape(n_clusters, n_bins)
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return 1.0
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0) / len(labels))
    statistic = min((np.square(counts - expected) / expected).sum(), 2 * xlogy(counts, counts / expected).sum())
    return float(chdtrc((counts.shape[0] - 1) * (counts.shape[1] - 1), statistic))
