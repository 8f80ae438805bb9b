"""Missing values: hot-deck imputation, and the distance that replaces a missing difference."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from symdis.data.disclosure import round_significant, top_code
from symdis.data.reading import Column
from symdis.data.scaling import embed_cyclic_columns
from symdis.utils.arrays import BLOCK_CELL_COUNT, to_dense

MAX_CYCLIC_QUANTILES = 500  # whose pairs estimate a cyclic column's mean distance

NEAREST_DONOR_COUNT = 5  # a recipient draws its donor from this many nearest ones
DONOR_BUDGET = 500_000  # candidate donors of all incomplete columns together
DONOR_COUNT_RANGE = (100, 5_000)  # candidate donors of one column
PREDICTOR_COUNT = 16
MAX_CANDIDATE_PREDICTORS = 512
MAX_PREDICTOR_LEVELS = 8
BASE_PREDICTOR_WEIGHT = 0.01  # added to the squared correlation
RECIPIENT_BLOCK_SIZE = 500
TIE_DECIMALS = 6  # so that rounding errors, which depend on the units, break no tie
TIE_JITTER = 1e-7
MIN_VARIANCE = 1e-12


def compute_missing_distances(values: Any, columns: Iterable[Column]) -> np.ndarray:
    """Return each column's mean distance between two rows (Gini mean difference), for use where a value is missing.

    `values` is dense or sparse, of shape (n_rows, len(columns)); `columns` may be a schema. Models store the result, so
    it is computed from top-coded values and rounded.
    """
    columns = tuple(columns)
    is_categorical = np.array([column.kind == "category" for column in columns], dtype=bool)
    periods = np.array([column.period or 0 for column in columns], dtype=np.float64)
    values = top_code(values, is_categorical)
    if sparse.issparse(values):
        distances = _compute_sparse_mean_differences(values.tocsc())
    else:
        distances = _compute_dense_mean_differences(values)
    for index in np.flatnonzero(is_categorical | (periods > 0)):
        cells = to_dense(values[:, [index]])[:, 0]
        observed = np.sort(cells[~np.isnan(cells)])
        if len(observed) == 0:
            continue
        if periods[index] > 0:
            distances[index] = _compute_mean_arc_length(observed, periods[index])
        else:
            level_fractions = np.unique(observed, return_counts=True)[1] / len(observed)
            distances[index] = 1 - np.square(level_fractions).sum()
    return round_significant(np.maximum(distances, 0))


def _compute_mean_arc_length(sorted_values: np.ndarray, period: float) -> float:
    quantile_count = min(len(sorted_values), MAX_CYCLIC_QUANTILES)
    quantiles = sorted_values[np.linspace(0, len(sorted_values) - 1, quantile_count).astype(int)]
    differences = np.abs(quantiles - quantiles[:, None])
    return np.minimum(differences, period - differences).mean()


def _compute_dense_mean_differences(values: np.ndarray) -> np.ndarray:
    """Compute the Gini mean differences as weighted sums of order statistics."""
    row_count, column_count = values.shape
    differences = np.zeros(column_count)
    block_size = max(1, BLOCK_CELL_COUNT // row_count)
    for start in range(0, column_count, block_size):
        block_slice = slice(start, start + block_size)
        sorted_values = np.sort(values[:, block_slice].T.copy())
        observed_counts = np.count_nonzero(~np.isnan(sorted_values), axis=1, keepdims=True)
        rank_weights = (2 * np.arange(row_count) - observed_counts + 1) / np.maximum(observed_counts, 1) ** 2
        differences[block_slice] = 2 * np.nansum((sorted_values - sorted_values[:, :1]) * rank_weights, axis=1)
    return differences


def _compute_sparse_mean_differences(values: sparse.csc_array) -> np.ndarray:
    """Compute the same sums for a sparse matrix, whose implicit zeros occupy ranks but add nothing."""
    row_count, column_count = values.shape
    stored_counts = np.diff(values.indptr)
    cell_columns = np.repeat(np.arange(column_count), stored_counts)
    sorted_cells = values.data[np.lexsort((values.data, cell_columns))]
    zero_counts = row_count - stored_counts
    observed_counts = row_count - np.bincount(cell_columns[np.isnan(sorted_cells)], minlength=column_count)
    ranks = np.arange(len(sorted_cells)) - values.indptr[cell_columns]
    ranks += np.where(sorted_cells > 0, zero_counts[cell_columns], 0)
    terms = np.nan_to_num(sorted_cells) * (2 * ranks - observed_counts[cell_columns] + 1)
    return 2 * np.bincount(cell_columns, terms, column_count) / np.maximum(observed_counts, 1) ** 2


class _Predictors(NamedTuple):
    """Standardized numeric features of a table, one in each row of these arrays."""

    values: np.ndarray  # shape (n_predictors, n_rows); 0 where missing
    observed: np.ndarray  # the same shape; 1.0 where observed and 0.0 where missing
    column_indices: np.ndarray  # the table column from which each is derived

    def select_subset(self, selection: np.ndarray | slice) -> _Predictors:
        return _Predictors(self.values[selection], self.observed[selection], self.column_indices[selection])


def impute_missing_values(values: np.ndarray, categorical: np.ndarray, periods: np.ndarray | None = None) -> np.ndarray:
    """Replace each NaN with the value of a donor row that is near in the correlated columns (hot-deck imputation).

    `values` has shape (n_rows, n_columns). `categorical` is a column mask, and `periods` is 0 for non-cyclic columns.
    Imputing a mean or median would create a point mass that resembles a cluster. Donors are top-coded, or duplicates
    of an outlier would count as a group of rows.
    """
    is_missing = np.isnan(values)
    if not is_missing.any():
        return values
    if periods is None:
        periods = np.zeros(len(categorical))
    incomplete_indices = np.flatnonzero(is_missing.any(axis=0))
    donor_values = top_code(values, categorical)
    predictors = _create_predictors(donor_values, categorical, periods)

    stride = 1 + (len(predictors.values) - 1) // MAX_CANDIDATE_PREDICTORS
    candidates = predictors.select_subset(slice(None, None, stride))
    targets = predictors.select_subset(np.isin(predictors.column_indices, incomplete_indices))
    correlations = targets.values @ candidates.values.T / np.maximum(targets.observed @ candidates.observed.T, 1)
    candidate_weights = (np.square(correlations) + BASE_PREDICTOR_WEIGHT).round(TIE_DECIMALS)

    imputed = np.where(is_missing, 0.0, values)
    rng = np.random.default_rng(0)
    max_donor_count = np.clip(DONOR_BUDGET // len(incomplete_indices), *DONOR_COUNT_RANGE)
    for index in incomplete_indices:
        recipients = np.flatnonzero(is_missing[:, index])
        donors = rng.permutation(np.flatnonzero(~is_missing[:, index]))[:max_donor_count]
        if len(donors) == 0:
            continue
        weights = candidate_weights[targets.column_indices == index].max(axis=0)
        best = np.argsort(-weights, kind="stable")[:PREDICTOR_COUNT]
        matched_donors = _match_donors(recipients, donors, candidates.select_subset(best), weights[best], rng)
        imputed[recipients, index] = donor_values[matched_donors, index]
    return imputed


def _match_donors(
    recipients: np.ndarray, donors: np.ndarray, predictors: _Predictors, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return, for each row index in `recipients`, a random one of its nearest `donors` in the weighted `predictors`."""
    points = predictors.values.T * np.sqrt(weights)
    observed = predictors.observed.T
    # A donor's missing predictor contributes its expected square, which is its weight.
    donor_squares = np.square(points[donors]) + (1 - observed[donors]) * weights
    neighbor_count = min(NEAREST_DONOR_COUNT, len(donors))
    matches = []
    for block in np.array_split(recipients, 1 + len(recipients) // RECIPIENT_BLOCK_SIZE):
        # Squared distances over the recipient's observed predictors, less a term that is equal for all donors.
        distances = observed[block] @ donor_squares.T - 2 * points[block] @ points[donors].T
        distances = distances.round(TIE_DECIMALS) + TIE_JITTER * rng.random(distances.shape)
        drawn_ranks = rng.integers(neighbor_count, size=len(block))
        nearest = np.argpartition(distances, neighbor_count - 1, axis=1)[:, :neighbor_count]
        order = np.argsort(np.take_along_axis(distances, nearest, axis=1), axis=1)
        rows = np.arange(len(block))
        matches.append(donors[nearest[rows, order[rows, drawn_ranks]]])
    return np.concatenate(matches)


def _create_predictors(values: np.ndarray, categorical: np.ndarray, periods: np.ndarray) -> _Predictors:
    """Standardize the numeric columns, the cosine and sine of cyclic ones, and indicators of frequent levels."""
    numeric_indices = np.flatnonzero(~categorical & (periods == 0))
    cyclic_indices = np.flatnonzero(periods)
    blocks = [values[:, numeric_indices], embed_cyclic_columns(values[:, cyclic_indices], periods[cyclic_indices])]
    column_indices = [numeric_indices, cyclic_indices, cyclic_indices]
    for index in np.flatnonzero(categorical):
        levels, level_counts = np.unique(values[:, index], return_counts=True)
        frequent_levels = levels[np.argsort(-level_counts, kind="stable")[:MAX_PREDICTOR_LEVELS]]
        blocks.append(np.where(np.isnan(values[:, [index]]), np.nan, values[:, [index]] == frequent_levels))
        column_indices.append(np.full(len(frequent_levels), index))

    features = np.hstack(blocks).T.copy()
    is_observed = ~np.isnan(features)
    features[~is_observed] = 0
    observed_counts = np.maximum(is_observed.sum(axis=1, keepdims=True), 1)
    means = features.sum(axis=1, keepdims=True) / observed_counts
    features = np.where(is_observed, features - means, 0.0)
    features /= np.maximum(np.abs(features).max(axis=1, keepdims=True), np.finfo(float).tiny)  # squares cannot overflow
    variances = np.square(features).sum(axis=1, keepdims=True) / observed_counts
    features /= np.sqrt(np.maximum(variances, MIN_VARIANCE))
    features = features.astype(np.float32).astype(np.float64)  # removes rounding errors that depend on the units
    return _Predictors(features, is_observed.astype(np.float64), np.concatenate(column_indices))
