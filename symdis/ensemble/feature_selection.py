"""Unsupervised feature selection: a column is informative if it is multimodal or depends on other columns.

Tables are complete, of shape (n_rows, n_columns), with categories as codes.
"""

import numpy as np
from scipy.special import betainccinv, chdtri, ndtri
from scipy.stats import rankdata

from symdis.data.disclosure import MIN_GROUP_SIZE
from symdis.data.scaling import winsorize_columns
from symdis.ensemble.transforms import dequantize_columns, encode_one_hot, is_discrete_or_inflated, normalize_columns

FAMILYWISE_ERROR_RATE = 0.02  # the probability that one test accepts any column of a table of independent noise
MAX_PAIRWISE_COLUMNS = 300  # wider tables skip the tests that rank or bin every pair of columns

# Correlation
N_PROBE_COLUMNS = 200
MIN_CORRELATED_FRACTION = 0.5  # of the probe columns, above which a very wide table keeps every column
COLUMN_BLOCK_SIZE = 1_000
MIN_ROWS_PER_REGRESSOR = 3
REGRESSION_RIDGE = 1e-5

# G-test
ROWS_PER_CELL = 12
QUANTILE_BIN_RANGE = (2, 7)

# Multimodality
HISTOGRAM_BIN_FACTOR = 0.7  # times √n_rows
HISTOGRAM_BIN_RANGE = (4, 32)
ANSCOMBE_OFFSET = 3 / 8
MIN_VALLEY_Z_SCORE = 3.3
VALLEY_Z_SCORE_PER_LOG_COLUMN = 0.25
BULK_QUANTILES = (0.05, 0.95)
MIN_RELATIVE_GAP = 2  # in multiples of the distance between them

EPSILON = 1e-9


def detect_informative_columns(
    values: np.ndarray, categorical: np.ndarray, known_labels: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask of the columns that are multimodal, or that depend on another column or on `known_labels`."""
    values = winsorize_columns(values)
    numeric_indices = np.flatnonzero(~categorical)
    is_informative = np.zeros(len(categorical), dtype=bool)
    is_informative[numeric_indices] = _detect_correlated_columns(values[:, numeric_indices])
    if values.shape[1] > MAX_PAIRWISE_COLUMNS:
        is_informative |= categorical
    elif not is_informative.all():
        is_informative |= _detect_dependent_columns(values, categorical, known_labels)
    remaining = numeric_indices[~is_informative[numeric_indices]]
    remaining = remaining[~is_discrete_or_inflated(values[:, remaining])]
    dequantized = dequantize_columns(values[:, remaining], categorical[remaining])
    depths = compute_valley_depths(dequantized)
    # Only the first rejection is corrected for multiple testing. After it, the table is known not to be noise.
    if depths.max(initial=0) > MIN_VALLEY_Z_SCORE + VALLEY_Z_SCORE_PER_LOG_COLUMN * np.log(max(len(remaining), 1)):
        is_informative[remaining] = depths > MIN_VALLEY_Z_SCORE
    is_informative[remaining] |= _detect_far_groups(dequantized)
    return is_informative


def compute_valley_depths(values: np.ndarray) -> np.ndarray:
    """Return the z-score of the deepest valley in each column's histogram."""
    n_rows, n_columns = values.shape
    n_bins = int(np.clip(np.sqrt(n_rows) * HISTOGRAM_BIN_FACTOR, *HISTOGRAM_BIN_RANGE))
    bins = ((values - values.min(axis=0)) / np.ptp(values, axis=0) * (n_bins - EPSILON)).astype(int)
    bin_counts = np.bincount((bins * n_columns + np.arange(n_columns)).ravel(), minlength=n_bins * n_columns)
    heights = np.sqrt(2 * (bin_counts.reshape(n_bins, n_columns) + ANSCOMBE_OFFSET))  # differences have variance 1
    unimodal_envelope = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
    return (unimodal_envelope - heights).max(axis=0)


def _detect_far_groups(values: np.ndarray) -> np.ndarray:
    """Return a mask of the columns with a wide gap before a group that is too small to show in a histogram."""
    inner_values = np.sort(values, axis=0)[MIN_GROUP_SIZE - 1 : len(values) - MIN_GROUP_SIZE + 1]
    gaps = np.diff(inner_values, axis=0).max(axis=0, initial=0)
    return gaps > MIN_RELATIVE_GAP * np.ptp(np.quantile(values, BULK_QUANTILES, axis=0), axis=0)


def _detect_correlated_columns(values: np.ndarray) -> np.ndarray:
    """Test each column's correlation with each other one and, given enough rows, its regression on all others."""
    n_rows, n_columns = values.shape
    if n_columns < 2:
        return np.zeros(n_columns, dtype=bool)
    normalized = normalize_columns(values).astype(np.float32)
    critical_z_score = -ndtri(FAMILYWISE_ERROR_RATE / n_columns**2)
    critical_correlation = np.tanh(critical_z_score / np.sqrt(max(n_rows - 3, 1)))  # Fisher's transformation

    def test_correlations(block: np.ndarray) -> np.ndarray:
        n_significant = np.count_nonzero(np.abs(block.T @ normalized) > critical_correlation, axis=1)
        return n_significant > 1  # each column correlates with itself

    if n_columns > MAX_PAIRWISE_COLUMNS:
        probes = normalized[:, :: 1 + n_columns // N_PROBE_COLUMNS]
        if test_correlations(probes).mean() > MIN_CORRELATED_FRACTION:
            return np.ones(n_columns, dtype=bool)  # a minority of noise columns does no harm
    blocks = np.array_split(normalized, 1 + n_columns // COLUMN_BLOCK_SIZE, axis=1)
    is_correlated = np.concatenate([test_correlations(block) for block in blocks])
    if n_columns < n_rows / MIN_ROWS_PER_REGRESSOR:
        correlations = (normalized.T @ normalized).astype(float) + REGRESSION_RIDGE * np.eye(n_columns)
        r_squared = 1 - 1 / np.linalg.inv(correlations).diagonal()
        significance_level = FAMILYWISE_ERROR_RATE / n_columns
        is_correlated |= r_squared > betainccinv((n_columns - 1) / 2, (n_rows - n_columns) / 2, significance_level)
    return is_correlated


def _detect_dependent_columns(
    values: np.ndarray, categorical: np.ndarray, known_labels: np.ndarray | None
) -> np.ndarray:
    """Run a G-test on the levels or quantile bins of each pair of columns, which also detects nonlinear dependence."""
    n_rows, n_columns = values.shape
    n_bins = int(np.clip(np.sqrt(n_rows / ROWS_PER_CELL), *QUANTILE_BIN_RANGE))
    bins = np.where(categorical, values, (rankdata(values, axis=0) - 0.5) * n_bins // n_rows)
    if known_labels is not None:
        bins = np.column_stack([bins, known_labels])
    blocks = [encode_one_hot(column) for column in bins.T]
    level_counts = np.array([block.shape[1] for block in blocks])
    block_starts = np.cumsum(level_counts) - level_counts
    indicators = np.hstack(blocks).astype(np.float32)
    observed = (indicators.T @ indicators).astype(float)
    expected = np.outer(observed.diagonal(), observed.diagonal()) / n_rows
    terms = 2 * observed * np.log(np.maximum(observed, EPSILON) / expected)
    g_statistics = np.add.reduceat(np.add.reduceat(terms, block_starts, axis=0), block_starts, axis=1)
    degrees_of_freedom = np.maximum(np.outer(level_counts - 1, level_counts - 1), 1)
    is_significant = g_statistics > chdtri(degrees_of_freedom, FAMILYWISE_ERROR_RATE / n_columns**2)
    np.fill_diagonal(is_significant, False)
    return is_significant.any(axis=0)[:n_columns]
