"""Select the scoring subset: the rows and columns on which partitions are generated and scored.

Duplicate rows and columns, outliers, imputed values and noise columns could each imitate or mask cluster structure.
Tables are doubles of shape (n_rows, n_columns), with categories as codes.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import iqr, rankdata

from symdis.data.imputation import impute_missing_values
from symdis.ensemble.feature_selection import MAX_PAIRWISE_COLUMNS, detect_informative_columns
from symdis.ensemble.transforms import (
    MAX_DISCRETE_LEVELS,
    MIN_WIDE_COLUMNS,
    log_transform_skewed_columns,
    normalize_columns,
)

MIN_TESTED_ROWS = 50  # with fewer, no row is an outlier and no numeric column is uninformative
MIN_OBSERVED_FRACTION = 0.45  # of the observed values of the most complete column
CYCLIC_WINDOW_DIVISOR = 100  # a cyclic column is cut in the widest window of n_rows / this consecutive values

# Duplicates
MAX_COINCIDENT_LEVELS = 3 * MAX_DISCRETE_LEVELS  # if no column has more values, distinct records can have equal rows
MIN_BLOCK_SIZE = 8  # equal rows, in multiples of the median multiplicity,
MIN_BLOCK_FRACTION = 0.02  # and as a fraction of the rows
MIN_DUPLICATE_CORRELATION = 0.999  # Spearman's

# Outlier rows
RADIUS_QUANTILE = 0.9
OUTLIER_RADIUS_FACTOR = 2
MIN_NEIGHBOR_COUNT = 5  # includes the row itself
MEDIAN_SAMPLE_SIZE = 200

# Cellwise outliers
FENCE_QUANTILES = (0.15, 0.85)  # the fences lie one interquantile range beyond these
MIN_OUTLIER_CELLS = 5  # in a column,
MAX_ROWS_PER_OUTLIER_CELL = 100  # and at least one in this many rows
MAX_ASSOCIATION_Z_SCORE = 4
MAX_GROUP_RELATIVE_SPREAD = 0.1  # cells whose interquartile range is below this fraction of their distance are a group


class ScoringSubset(NamedTuple):
    values: np.ndarray  # (len(rows), n_usable_columns): complete, with cyclic columns unwrapped
    categorical: np.ndarray  # a mask over the columns of `values`
    is_informative: np.ndarray  # another; all true if no column passes the tests
    rows: np.ndarray  # indices in the input table
    columns: np.ndarray  # those of the informative columns
    outlier_mask: np.ndarray  # over all rows of the input table
    weights: np.ndarray  # the relative importance of the columns of `values`, in single precision

    @classmethod
    def from_table(cls, values: np.ndarray, categorical: np.ndarray) -> Self:
        """Return all rows and columns of a complete table without constant columns."""
        n_rows, n_columns = values.shape
        is_informative, outlier_mask = np.ones(n_columns, bool), np.zeros(n_rows, bool)
        weights = np.ones(n_columns, np.float32)
        return cls(values, categorical, is_informative, np.arange(n_rows), np.arange(n_columns), outlier_mask, weights)


def select_scoring_subset(
    observed: np.ndarray,
    categorical: np.ndarray,
    periods: np.ndarray | None = None,
    one_hot_groups: Sequence[Sequence[int]] = (),
    *,
    origins: np.ndarray | None = None,
    known_labels: np.ndarray | None = None,
    column_weights: np.ndarray | None = None,
) -> ScoringSubset:
    """Remove duplicates and outliers from a table, impute its missing values, and mark its informative columns.

    Parameters
    ----------
    observed : array of shape (n_rows, n_columns)
        NaN marks a missing value.
    categorical : boolean array of shape (n_columns,)
    periods : array of shape (n_columns,), optional
        The period of each cyclic column, and 0 for the others.
    one_hot_groups : sequence of sequences of column indices
        Each group becomes one categorical column, at the index of its first member.
    origins : array of shape (n_rows,), optional
        The source row of each row. Repeated draws of one weighted source row are not duplicates.
    known_labels : array of shape (n_rows,), optional
        Known labels, or -1. Columns that depend on them are informative.
    column_weights : array of shape (n_columns,), optional
        The user's weights, or NaN. A column that has one is kept and informative, unless it is constant.
    """
    if column_weights is None:
        column_weights = np.full(observed.shape[1], np.nan)
    is_listed = ~np.isnan(column_weights)
    values, categorical = _encode_categories(observed, categorical, one_hot_groups)
    if periods is not None:
        _unwrap_cyclic_columns(values, periods)
    rows = _find_unique_rows(values, np.arange(len(values)) if origins is None else origins)
    columns = _find_usable_columns(values[rows], is_listed)
    categorical = categorical[columns]

    # The tests below run on this copy, which is complete and has no skewed columns.
    transformed = _impute_from_marginals(values[:, columns])
    transformed[:, ~categorical] = log_transform_skewed_columns(transformed[:, ~categorical])
    outlier_mask = np.zeros(len(values), dtype=bool)
    if len(rows) >= MIN_TESTED_ROWS:
        outlier_mask = _detect_outlier_rows(transformed[:, ~categorical], rows)
        rows = rows[~outlier_mask[rows]]
    values = values[np.ix_(rows, columns)]
    transformed = transformed[rows]

    is_kept = np.ptp(transformed, axis=0) > 0
    # In a purely categorical table, matching columns are the only sign of clusters.
    if len(columns) <= MAX_PAIRWISE_COLUMNS and not categorical.all():
        is_kept[is_kept] = ~_detect_duplicate_columns(values[:, is_kept], categorical[is_kept])
        is_kept |= is_listed[columns]
        values[_detect_cellwise_outliers(transformed, categorical)] = np.nan
        transformed = _impute_from_marginals(np.where(np.isnan(values), np.nan, transformed))
        is_kept &= np.ptp(transformed, axis=0) > 0  # masking may leave a column constant

    values, transformed = values[:, is_kept], transformed[:, is_kept]
    columns, categorical = columns[is_kept], categorical[is_kept]
    is_informative = np.ones(len(columns), dtype=bool)
    if len(rows) >= MIN_TESTED_ROWS or categorical.all():
        subset_labels = None if known_labels is None else known_labels[rows]
        is_informative = detect_informative_columns(transformed, categorical, subset_labels)

    for mask in (is_informative, ~is_informative):  # noise must not decide which rows are similar
        if np.isnan(values[:, mask]).any():
            values[:, mask] = impute_missing_values(values[:, mask], categorical[mask])
    is_varying = np.ptp(values, axis=0) > 0
    values, categorical, is_informative = values[:, is_varying], categorical[is_varying], is_informative[is_varying]
    if not is_informative.any():
        is_informative[:] = True
    columns = columns[is_varying]
    is_informative |= is_listed[columns]
    weights = np.nan_to_num(column_weights[columns], nan=1).astype(np.float32)
    return ScoringSubset(values, categorical, is_informative, rows, columns[is_informative], outlier_mask, weights)


def _encode_categories(
    observed: np.ndarray, categorical: np.ndarray, one_hot_groups: Sequence[Sequence[int]]
) -> tuple[np.ndarray, np.ndarray]:
    """Return copies of the table and the mask in which one-hot groups and binary columns are categorical."""
    values, categorical = observed.copy(), categorical.copy()
    for first, *others in one_hot_groups:
        values[:, first] = values[:, [first, *others]] @ np.arange(1, len(others) + 2)
        values[:, others] = 0
        categorical[first] = True
    minima, maxima = np.fmin.reduce(values), np.fmax.reduce(values)
    is_binary = ((values == minima) | (values == maxima) | np.isnan(values)).all(axis=0)
    if np.count_nonzero(is_binary & ~categorical & (minima < maxima)) <= MIN_WIDE_COLUMNS:
        categorical |= is_binary  # once standardized, a rare indicator would outweigh every measurement
    return values, categorical


def _unwrap_cyclic_columns(values: np.ndarray, periods: np.ndarray) -> None:
    """Rotate each cyclic column in place, so that it wraps around where its density is lowest."""
    for index in np.flatnonzero(periods):
        column, period = values[:, index], periods[index]
        positions = np.sort(column[~np.isnan(column)])
        if not len(positions):
            continue
        window = 1 + len(positions) // CYCLIC_WINDOW_DIVISOR
        two_cycles = np.append(positions, positions + period)
        start = (two_cycles[window : window + len(positions)] - positions).argmax()
        midpoint = two_cycles[[start, start + window]].mean()
        values[:, index] = (column - midpoint) % period


def _find_unique_rows(values: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Return the indices of the rows that are not duplicates.

    A block of equal rows that is large for the table is a cluster, and stays. In a discrete table, equal rows are
    expected, so only a replication factor that is common to all rows is removed.
    """
    keys = np.nan_to_num(values, nan=np.inf) + 0.0  # adding 0.0 turns -0.0 into 0.0
    index_by_key: dict[bytes, int] = {}
    first_indices = np.array([index_by_key.setdefault(row.tobytes(), index) for index, row in enumerate(keys)])
    is_unique = origins == origins[first_indices]
    if is_unique.all():
        return np.arange(len(values))
    if any(len(np.unique(column)) > MAX_COINCIDENT_LEVELS for column in keys.T):
        multiplicities = np.bincount(first_indices)
        min_block_size = np.median(multiplicities[multiplicities > 0]) * MIN_BLOCK_SIZE
        is_in_block = multiplicities[first_indices] >= max(min_block_size, MIN_BLOCK_FRACTION * len(values))
        return np.flatnonzero(is_unique | is_in_block)
    replication_factor = 1
    if len(index_by_key) > MAX_COINCIDENT_LEVELS:
        replication_factor = np.gcd.reduce(np.bincount(first_indices))
    return np.sort(np.argsort(first_indices, kind="stable")[::replication_factor])


def _find_usable_columns(values: np.ndarray, is_listed: np.ndarray) -> np.ndarray:
    """Return the indices of the columns that vary, and are listed or have enough observed values."""
    is_varying = np.fmin.reduce(values) < np.fmax.reduce(values)
    n_observed = np.where(is_varying, np.count_nonzero(~np.isnan(values), axis=0), 0)
    return np.flatnonzero(is_varying & (is_listed | (n_observed >= MIN_OBSERVED_FRACTION * n_observed.max())))


def _impute_from_marginals(values: np.ndarray) -> np.ndarray:
    """Return a copy with each missing value drawn from its own column, which adds no dependence between columns."""
    values = values.copy()
    rng = np.random.default_rng(0)
    for index in np.flatnonzero(np.isnan(values).any(axis=0)):
        column = values[:, index]
        is_missing = np.isnan(column)
        column[is_missing] = np.resize(rng.permutation(column[~is_missing]), is_missing.sum())
    return values


def _detect_outlier_rows(values: np.ndarray, reference_indices: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that are far from the median and have few neighbors among `reference_indices`."""
    points = normalize_columns(values)
    points -= np.median(points[reference_indices[:MEDIAN_SAMPLE_SIZE]], axis=0)
    squared_norms = np.einsum("ij,ij->i", points, points)
    squared_radius = np.quantile(squared_norms[reference_indices], RADIUS_QUANTILE)
    if squared_radius == 0:
        return np.zeros(len(values), dtype=bool)
    is_outlier = squared_norms > OUTLIER_RADIUS_FACTOR**2 * squared_radius
    cross_terms = 2 * points[is_outlier] @ points[reference_indices].T
    squared_distances = squared_norms[is_outlier, None] + squared_norms[reference_indices] - cross_terms
    neighbor_counts = np.count_nonzero(squared_distances < 2 * squared_radius, axis=1)  # two rows, not a row and a mean
    is_outlier[is_outlier] = neighbor_counts < MIN_NEIGHBOR_COUNT
    return is_outlier


def _detect_cellwise_outliers(values: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """Return a mask of the extreme cells that, unlike a small cluster, are dispersed and unrelated to other columns."""
    n_rows, n_columns = values.shape
    lower, upper = np.quantile(values, FENCE_QUANTILES, axis=0)
    spreads = np.where(categorical | (lower == upper), np.inf, upper - lower)
    is_outlier = (values < lower - spreads) | (values > upper + spreads)
    is_outlier &= is_outlier.sum(axis=0) >= max(MIN_OUTLIER_CELLS, n_rows / MAX_ROWS_PER_OUTLIER_CELL)
    if not is_outlier.any():
        return is_outlier
    centered_ranks = rankdata(values, axis=0) / (n_rows + 1) - 0.5
    predictors = normalize_columns(np.hstack([centered_ranks, np.abs(centered_ranks)]))
    for index in np.flatnonzero(is_outlier.any(axis=0)):
        indicator = normalize_columns(is_outlier[:, [index]].astype(float))
        z_scores = np.abs(indicator.T @ predictors)[0] * np.sqrt(n_rows)
        z_scores[index::n_columns] = 0  # the column's own predictors
        is_outlier[:, index] &= z_scores.max() < MAX_ASSOCIATION_Z_SCORE
        for is_on_side in (values[:, index] < lower[index], values[:, index] > upper[index]):
            cells = values[is_outlier[:, index] & is_on_side, index]
            if len(cells) >= MIN_OUTLIER_CELLS:
                distance = abs(np.median(cells) - (lower[index] + upper[index]) / 2)
                if iqr(cells) <= max(spreads[index], MAX_GROUP_RELATIVE_SPREAD * distance):
                    is_outlier[is_on_side, index] = False
        is_outlier[:, index] &= is_outlier[:, index].sum() >= MIN_OUTLIER_CELLS
    return is_outlier


def _detect_duplicate_columns(values: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """Return a mask of the columns that are a monotone transform or a recoding of a preceding column."""
    values = np.nan_to_num(values - np.fmin.reduce(values), nan=-1.0)
    for index in np.flatnonzero(categorical):
        _, first_rows, codes = np.unique(values[:, index], return_index=True, return_inverse=True)
        values[:, index] = first_rows[codes]
    ranks = normalize_columns(rankdata(values, axis=0))
    return np.triu(np.abs(ranks.T @ ranks) > MIN_DUPLICATE_CORRELATION, 1).any(axis=0)
