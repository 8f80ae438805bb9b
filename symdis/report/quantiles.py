"""Disclosure-safe quantiles of the numeric columns in each cluster."""

from typing import NamedTuple

import numpy as np

from symdis.data.disclosure import MIN_GROUP_SIZE, round_to_grid, top_code
from symdis.report.columns import ReportColumns
from symdis.report.sampling import sample_stratified_indices

QUANTILES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
MEDIAN_INDEX = 2

MIN_SAMPLE_SIZE = 500
MAX_SAMPLE_SIZE = 20_000
MAX_SAMPLE_CELLS = 2_000_000
TIE_DECIMALS = 9


class QuantileProfiles(NamedTuple):
    """Per-cluster statistics, with the columns in descending order of the between-cluster fraction of variance."""

    names: list[str]
    quantiles: np.ndarray  # (n_clusters, len(QUANTILES), n_columns); NaN for under MIN_GROUP_SIZE values
    overall_quantiles: np.ndarray  # (len(QUANTILES), n_columns)
    sample_size: int


def compute_quantile_profiles(columns: ReportColumns, labels: np.ndarray, clusters: np.ndarray) -> QuantileProfiles:
    """Return the profiles of `clusters`, in that order, over the searched and described numeric `columns`."""
    if not len(clusters):
        return QuantileProfiles([], np.empty((0, len(QUANTILES), 0)), np.empty((len(QUANTILES), 0)), 0)
    numeric_indices = np.flatnonzero([name not in columns.categories for name in columns.names])
    sample_size = np.clip(MAX_SAMPLE_CELLS // max(len(numeric_indices), 1), MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE)
    row_indices = sample_stratified_indices(labels, int(sample_size))
    described = {
        name: column.iloc[row_indices].to_numpy(float, na_value=np.nan)
        for name, column in columns.select_described("number").items()
        if name not in columns.names
    }
    names = [*(columns.names[index] for index in numeric_indices), *described]
    values = np.column_stack([columns.extract_values(row_indices)[:, numeric_indices], *described.values()])

    is_observed = ~np.isnan(values)
    top_coded = top_code(values)
    z_scores = _compute_z_scores(top_coded, is_observed)
    member_masks = labels[row_indices] == clusters[:, None]
    counts = member_masks @ is_observed.astype(float)
    mean_z_scores = np.where(counts >= MIN_GROUP_SIZE, member_masks @ z_scores / np.maximum(counts, 1), 0)
    explained_variance = (counts * mean_z_scores**2).sum(axis=0) / np.maximum(is_observed.sum(axis=0), 1)
    quantiles = np.array([compute_rounded_quantiles(top_coded[mask]) for mask in member_masks])

    order = np.argsort(-explained_variance.round(TIE_DECIMALS), kind="stable")
    return QuantileProfiles(
        [names[index] for index in order],
        quantiles[..., order],
        compute_rounded_quantiles(top_coded)[:, order],
        len(row_indices),
    )


def _compute_z_scores(values: np.ndarray, is_observed: np.ndarray) -> np.ndarray:
    """Return each column's z-scores, with 0 for a missing value. Scaling to [0, 1] first prevents overflow."""
    counts = np.maximum(is_observed.sum(axis=0), 1)
    shifted = np.nan_to_num(values - np.fmin.reduce(values))
    scaled = shifted / np.maximum(shifted.max(axis=0), np.finfo(float).tiny)
    centered = np.where(is_observed, scaled - scaled.sum(axis=0) / counts, 0)
    return centered / np.maximum(np.sqrt(np.square(centered).sum(axis=0) / counts), np.finfo(float).tiny)


def compute_rounded_quantiles(values: np.ndarray) -> np.ndarray:
    """Return the `QUANTILES` of each column of `values`, or NaN for a column of under `MIN_GROUP_SIZE` values.

    A quantile moves towards the median until `MIN_GROUP_SIZE` values lie at or beyond it. It is then rounded to
    half the spread of the `MIN_GROUP_SIZE` values around it, so it is exact only if they tie.
    """
    ordered = np.sort(np.vstack([values, np.full(values.shape[1], np.nan)]), axis=0)
    counts = np.count_nonzero(~np.isnan(values), axis=0)
    last_ranks = np.maximum(counts - 1, 0)
    margins = np.minimum(MIN_GROUP_SIZE - 1, last_ranks / 2)
    ranks = np.clip(QUANTILES[:, None] * last_ranks, margins, last_ranks - margins)

    def get_order_statistics(ranks: np.ndarray) -> np.ndarray:
        return np.take_along_axis(ordered, np.clip(ranks, 0, last_ranks).astype(int), axis=0)

    lower, upper = get_order_statistics(np.floor(ranks)), get_order_statistics(np.ceil(ranks))
    quantiles = lower + (upper - lower) * (ranks % 1)
    half_window = MIN_GROUP_SIZE // 2
    spreads = get_order_statistics(np.ceil(ranks) + half_window) - get_order_statistics(ranks - half_window)
    rounded = round_to_grid(quantiles, spreads / 2)
    return np.where(counts >= MIN_GROUP_SIZE, np.sort(rounded, axis=0), np.nan)
