"""Column transforms that keep skewness and ties from being scored as clusters.

Tables are complete, of shape (n_rows, n_columns), with categories as codes.
"""

import numpy as np
from scipy.special import ndtri

from symdis.data.scaling import winsorize_columns

MIN_WIDE_COLUMNS = 50  # a table with more numeric columns is wide: the ties within one column no longer matter
MAX_DISCRETE_LEVELS = 7

# Logarithms
MIN_MAGNITUDE_RATIO = 10  # a positive column whose max / min exceeds this keeps its origin
ORIGIN_DIVISOR = 4  # otherwise the origin lies below the minimum by the median excess divided by this
MAX_ORIGIN_DIVISOR = 1_000  # and it is never closer than the median excess divided by this
MIN_LOG_GAIN = 0.05  # in nats per row

# Discrete and inflated columns
MIN_ROWS_PER_LEVEL = 3
MAX_MODE_FRACTION = 1 / 4
SPIKE_RATIO = 5  # of the mode's count to the counts of the adjacent values
MAX_ROWS_PER_SPIKE_ROW = 40

# Rating scales
MIN_RATING_LEVELS = 4
RATING_STEP_TOLERANCE = 1.01
MAX_ROWS_PER_ENDPOINT_ROW = 20
MAX_RATING_MODE_FRACTION = 1 / 2

TIE_BREAK_JITTER = 1e-3  # of a column's resolution, before ranking
MIN_PROBABILITY = 1e-9


def encode_one_hot(codes: np.ndarray) -> np.ndarray:
    """Return a mask of shape (n_rows, n_levels) for the distinct values of `codes`."""
    return codes[:, None] == np.unique(codes)


def normalize_columns(values: np.ndarray) -> np.ndarray:
    """Center each column and scale it to unit norm, so that inner products are correlations."""
    centered = values - values.mean(axis=0)
    centered /= np.maximum(np.abs(centered).max(axis=0), np.finfo(float).tiny)
    return centered / np.maximum(np.linalg.norm(centered, axis=0), 1)


def compute_log_shifts(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's shift c in log(x + c), and whether that transform raises its Gaussian likelihood."""
    n_rows, n_columns = values.shape
    sorted_columns = np.sort(winsorize_columns(values).T)
    minima, maxima = sorted_columns[:, 0], sorted_columns[:, -1]
    excess = sorted_columns - minima[:, None]
    n_at_minimum = np.count_nonzero(excess == 0, axis=1)
    median_excess = excess[np.arange(n_columns), np.minimum((n_rows + n_at_minimum) // 2, n_rows - 1)]
    keeps_origin = (minima > 0) & (maxima > MIN_MAGNITUDE_RATIO * minima)
    shifted_minima = np.where(
        keeps_origin, np.maximum(minima, median_excess / MAX_ORIGIN_DIVISOR), median_excess / ORIGIN_DIVISOR
    )
    with np.errstate(all="ignore"):
        relative_excess = (excess / shifted_minima[:, None]).astype(np.float32)
        logs = np.log1p(relative_excess)
        gains = np.log(relative_excess.std(axis=1) / logs.std(axis=1)) - logs.mean(axis=1)  # with the Jacobian
    n_distinct = 1 + np.count_nonzero(sorted_columns[:, 1:] > sorted_columns[:, :-1], axis=1)
    max_discrete_levels = 2 if n_columns > MIN_WIDE_COLUMNS else MAX_DISCRETE_LEVELS
    return shifted_minima - minima, (gains > MIN_LOG_GAIN) & (n_distinct > max_discrete_levels)


def log_transform_skewed_columns(values: np.ndarray) -> np.ndarray:
    """Return a copy of `values` with the logarithm of each skewed column. High outliers are not winsorized."""
    shifts, is_skewed = compute_log_shifts(values)
    transformed = values.copy()
    minima = winsorize_columns(values[:, is_skewed]).min(axis=0, initial=np.inf)
    transformed[:, is_skewed] = np.log(np.maximum(transformed[:, is_skewed], minima) + shifts[is_skewed])
    return transformed


def dequantize_columns(values: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """Sample a continuous latent table that is consistent with `values`, so that ties leave no density gaps.

    A measurement or a rating gets uniform jitter of its resolution. Any other discrete or inflated column becomes
    normal scores with random tie-breaking. A category of three or more levels becomes one Gaussian column per level.
    """
    rng = np.random.default_rng(0)
    n_rows = len(values)
    numeric = values[:, ~categorical]
    latent_categories = []
    for codes in values.T[categorical]:
        indicators = encode_one_hot(codes)
        if indicators.shape[1] == 2:
            numeric = np.column_stack([numeric, codes])
        else:
            latent_categories.append(_sample_latent_gaussians(indicators, rng))
    is_rating = np.array([_is_rating_scale(column) for column in numeric.T], dtype=bool)
    is_ranked = is_discrete_or_inflated(numeric) & ~is_rating
    jitter = rng.uniform(-0.5, 0.5, numeric.shape) * compute_resolutions(numeric)
    numeric = numeric + jitter * np.where(is_ranked, TIE_BREAK_JITTER, 1)
    ranks = numeric[:, is_ranked].argsort(axis=0).argsort(axis=0)
    numeric[:, is_ranked] = ndtri((ranks + 0.5) / n_rows)
    return np.hstack([numeric, *latent_categories])


def list_dequantized_sources(values: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """Return, for each column of the result of `dequantize_columns`, its index in `values`."""
    indices = np.flatnonzero(categorical)
    level_counts = np.array([len(np.unique(values[:, index])) for index in indices], int)
    is_binary = level_counts == 2
    expanded_indices = np.repeat(indices[~is_binary], level_counts[~is_binary])
    return np.concatenate([np.flatnonzero(~categorical), indices[is_binary], expanded_indices])


def _sample_latent_gaussians(indicators: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample independent Gaussians given the observed level, modeled as the first of competing exponentials."""
    first_times = rng.exponential(size=(len(indicators), 1)) * indicators.mean(axis=0)
    remaining_times = np.where(indicators, 0.0, rng.exponential(size=indicators.shape))  # memoryless
    return ndtri(np.exp(-(first_times + remaining_times)).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))


def is_discrete_or_inflated(values: np.ndarray) -> np.ndarray:
    """Return a mask of the columns that have few distinct values, or a point mass at one value."""
    n_rows, n_columns = values.shape
    mask = np.zeros(n_columns, dtype=bool)
    for index, column in enumerate(values.T):
        level_counts = np.unique(column, return_counts=True)[1]
        padded_counts = np.pad(level_counts, 1)
        mode = padded_counts.argmax()
        adjacent_count = max(padded_counts[mode - 1], padded_counts[mode + 1])
        has_spike = padded_counts[mode] > max(SPIKE_RATIO * adjacent_count, n_rows / MAX_ROWS_PER_SPIKE_ROW)
        has_dominant_mode = padded_counts[mode] > MAX_MODE_FRACTION * n_rows
        is_discrete = len(level_counts) <= min(MAX_DISCRETE_LEVELS, n_rows / MIN_ROWS_PER_LEVEL)
        mask[index] = has_spike or has_dominant_mode or is_discrete
    return mask


def _is_rating_scale(column: np.ndarray) -> bool:
    """Return whether `column` has evenly spaced levels with both endpoints in use, so that bimodality is meaningful."""
    levels, level_counts = np.unique(column, return_counts=True)
    if not MIN_RATING_LEVELS <= len(levels) <= MAX_DISCRETE_LEVELS:
        return False
    if np.ptp(levels) > RATING_STEP_TOLERANCE * len(levels) * np.diff(levels).min():
        return False
    uses_endpoints = min(level_counts[0], level_counts[-1]) >= len(column) / MAX_ROWS_PER_ENDPOINT_ROW
    return bool(uses_endpoints and level_counts.max() <= MAX_RATING_MODE_FRACTION * len(column))


def compute_resolutions(values: np.ndarray) -> np.ndarray:
    """Return each column's median difference between consecutive distinct values."""
    steps = np.diff(np.sort(values, axis=0), axis=0)
    steps.sort(axis=0)
    n_ties = np.count_nonzero(steps == 0, axis=0)
    return steps[n_ties + (len(steps) - 1 - n_ties) // 2, np.arange(values.shape[1])]
