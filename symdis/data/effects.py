"""Estimate the effects of nuisance columns, which `data.adjustment` removes.

Several models are fitted to each column: no effect, a shift, a scale factor, or both. The column gets the one that
leaves its ranks least dependent on the nuisance columns, by Akaike's information criterion (AIC).

A column with a point mass at its minimum, such as a count with many zeros, is never centred: that would give each level
its own zero. Its shift is a soft threshold, which raises each level's fraction of zeros to that of the sparsest level.
"""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legval
from scipy import sparse

from symdis.data.adjustment import Effect, Nuisance, interpolate_table
from symdis.data.disclosure import (
    MIN_GROUP_SIZE,
    compute_ranges,
    round_means,
    round_significant,
    round_to_grid,
    top_code,
)
from symdis.data.reading import OTHER_LEVEL

MAX_DISCRETE_KNOTS = 12  # a numeric nuisance column with at most this many values has a knot at each
MAX_SEGMENTS = 4  # of any other one
MIN_SEGMENT_ROWS = 100
KNOT_STEP_FRACTION = 0.1  # of the distance to the nearest other knot
MIN_FLOOR_FRACTION = 0.1  # of a level's values that equal the column's minimum
FLOOR_STANDARD_ERRORS = 2  # subtracted from that fraction, so that a small level does not set it by chance
MAX_THRESHOLD_STEPS = 200  # in the range of a column, so that a rounded threshold is no order statistic
SCALE_FACTOR_DIGITS = 4
RANK_SCORE_DEGREE = 3  # the rank test covers location, spread and skewness
AIC_PENALTY = 2
MAX_DETERMINED_RESIDUAL = 1e-3  # as a fraction of the column's range
MIN_RELATIVE_DEVIATION = 1e-9  # likewise; a smaller one is a rounding error
MAX_BACKFITTING_ITERATIONS = 100
BACKFITTING_TOLERANCE = 1e-4
BLOCK_CELLS = 1 << 17

type Tables = list[np.ndarray]  # for each nuisance column, an array of shape (entry_count, n_columns)


class _Model(NamedTuple):
    """The fields of `Effect`, for each column of a block."""

    origins: np.ndarray
    shifts: Tables
    scales: Tables
    has_floor: bool = False


def select_knots(values: np.ndarray) -> tuple[float, ...]:
    """Return the knots of a numeric nuisance column: its values if they are few and frequent, or rounded quantiles."""
    values = np.sort(values[~np.isnan(values)])
    distinct_values, row_counts = np.unique(values, return_counts=True)
    if len(distinct_values) <= MAX_DISCRETE_KNOTS and (row_counts >= MIN_GROUP_SIZE).all():
        return tuple(distinct_values.tolist())
    if len(values) < 2 * MIN_GROUP_SIZE:
        return ()
    segment_count = np.clip(len(values) // MIN_SEGMENT_ROWS, 1, MAX_SEGMENTS)
    ranks = np.linspace(MIN_GROUP_SIZE - 1, len(values) - MIN_GROUP_SIZE, segment_count + 1).round().astype(int)
    quantiles = np.unique(values[ranks])
    if len(quantiles) < 2:
        return ()
    spacings = np.diff(quantiles, prepend=-np.inf, append=np.inf)
    steps = KNOT_STEP_FRACTION * np.minimum(spacings[:-1], spacings[1:])
    knots = round_to_grid(quantiles, steps)
    knots[0] = round_to_grid(quantiles[0], steps[0], np.floor)
    knots[-1] = round_to_grid(quantiles[-1], steps[-1], np.ceil)
    return tuple(knots.tolist())


def find_complete_rows(nuisances: Sequence[Nuisance], values: np.ndarray) -> np.ndarray:
    """Return a mask of the rows of the encoded `values` in which no nuisance value is missing or `OTHER_LEVEL`."""
    is_complete = np.ones(len(values), bool)
    for nuisance in nuisances:
        cells, levels = values[:, nuisance.index], nuisance.column.levels
        is_complete &= ~np.isnan(cells)
        if OTHER_LEVEL in levels:
            is_complete &= cells != levels.index(OTHER_LEVEL)
    return is_complete


class EffectEstimator:
    """Fits lookup tables to columns of the encoded `values`, whose rows all pass `find_complete_rows`."""

    def __init__(self, nuisances: Sequence[Nuisance], values: np.ndarray) -> None:
        self._values = values
        self._locations = [nuisance.locate_values(values[:, nuisance.index]) for nuisance in nuisances]
        self._bases = [
            _build_basis(nuisance.entry_count, *location)
            for nuisance, location in zip(nuisances, self._locations, strict=True)
        ]

    def find_determined_columns(self, column_indices: Sequence[int]) -> list[int]:
        """Return the `column_indices` that are functions of the nuisance columns, such as a site's region."""
        determined_indices = []
        for indices in self._split_columns(column_indices):
            block = self._values[:, indices]
            ranges = compute_ranges(top_code(block))
            residuals = block - sum(self._look_up(self._backfit_shifts(block)))
            is_determined = (ranges > 0) & (compute_ranges(top_code(residuals)) <= MAX_DETERMINED_RESIDUAL * ranges)
            determined_indices += indices[is_determined].tolist()
        return determined_indices

    def estimate_effects(self, column_indices: Sequence[int]) -> tuple[Effect, ...]:
        """Return the effects on those of the numeric `column_indices` that have one and take over two values."""
        effects = []
        for indices in self._split_columns(column_indices):
            block = top_code(self._values[:, indices])
            minima, maxima = np.fmin.reduce(block), np.fmax.reduce(block)
            is_adjustable = ((block > minima) & (block < maxima)).any(axis=0)
            floor_fractions = [self._compute_floor_fractions(block - minima, basis) for basis in self._bases]
            has_floor = np.max(floor_fractions, axis=0) >= MIN_FLOOR_FRACTION
            for is_selected, fit_models in (has_floor, self._fit_floor_models), (~has_floor, self._fit_affine_models):
                if len(selection := np.flatnonzero(is_selected & is_adjustable)):
                    columns = block.take(selection, axis=1)
                    effects += self._select_effects(indices[selection], columns, fit_models(columns))
        return tuple(sorted(effects, key=lambda effect: effect.index))

    def _split_columns(self, column_indices: Sequence[int]) -> list[np.ndarray]:
        return list(map(np.array, batched(column_indices, 1 + BLOCK_CELLS // len(self._values), strict=False)))

    def _fit_affine_models(self, block: np.ndarray) -> list[_Model]:
        zeros = np.zeros(block.shape[1])
        means = round_means(np.nanmean(block, axis=0), compute_ranges(block), np.isfinite(block).sum(axis=0))
        shifts = self._fit_shifts(block - means)
        deviations = np.abs(block - means - sum(self._look_up(shifts)))
        deviations[deviations < MIN_RELATIVE_DEVIATION * compute_ranges(block)] = 0
        # A geometric mean is robust to skew. A column that is not positive gets NaN, and so factors of 1.
        positive_block = np.where(np.fmin.reduce(block) > 0, block, np.nan)
        return [
            _Model(zeros, [], self._fit_scales(positive_block, is_geometric=True)),
            _Model(zeros, shifts, []),
            _Model(means, shifts, self._fit_scales(deviations)),
        ]

    def _fit_floor_models(self, block: np.ndarray) -> list[_Model]:
        floors = np.fmin.reduce(block)
        excess = block - floors
        scale_model = _Model(floors, [], self._fit_scales(excess), has_floor=True)
        thresholds = []
        for basis, location in zip(self._bases, self._locations, strict=True):
            thresholds.append(self._fit_thresholds(excess, basis, *location))
            excess = np.maximum(excess - interpolate_table(thresholds[-1], *location), 0)
        return [scale_model, _Model(floors, thresholds, self._fit_scales(excess), has_floor=True)]

    def _select_effects(self, column_indices: np.ndarray, block: np.ndarray, models: list[_Model]) -> list[Effect]:
        """Return the effect of the model with the lowest AIC, for each column in which that is below the raw one's."""
        degrees_of_freedom = sum(np.count_nonzero(basis.sum(axis=1)) - 1 for basis in self._bases)
        criteria = [self._compute_rank_statistic(block)]
        for model in models:
            penalty = AIC_PENALTY * degrees_of_freedom * (bool(model.shifts) + bool(model.scales))
            criteria.append(self._compute_rank_statistic(self._apply_model(model, block)) + penalty)
        effects = []
        for index, model_number in enumerate(np.argmin(criteria, axis=0)):
            if model_number > 0:
                origins, shifts, scales, has_floor = models[model_number - 1]
                tables = _extract_tables(shifts, index, 0.0), _extract_tables(scales, index, 1.0)
                effects.append(Effect(int(column_indices[index]), float(origins[index]), *tables, has_floor))
        return effects

    def _apply_model(self, model: _Model, block: np.ndarray) -> np.ndarray:
        result = block - model.origins - sum(self._look_up(model.shifts))
        if model.has_floor:
            result = np.maximum(result, 0)
        return result / np.prod(self._look_up(model.scales), axis=0)

    def _compute_rank_statistic(self, block: np.ndarray) -> np.ndarray:
        """Return Neyman's smooth test statistic for each column's dependence on the nuisance columns."""
        is_observed = ~np.isnan(block)
        ranks = (2 * pd.DataFrame(block).rank().to_numpy() - 1) / is_observed.sum(axis=0) - 1  # in (-1, 1)
        row_counts = [np.maximum(basis @ is_observed, 1) for basis in self._bases]
        statistic = np.zeros(block.shape[1])
        for degree in range(1, RANK_SCORE_DEGREE + 1):
            scores = np.sqrt(2 * degree + 1) * legval(ranks, [0] * degree + [1])
            scores = np.where(is_observed, scores - np.nanmean(scores, axis=0), 0)
            for basis, counts in zip(self._bases, row_counts, strict=True):
                statistic += (np.square(basis @ scores) / counts).sum(axis=0)
        return statistic

    def _look_up(self, tables: Tables) -> list[np.ndarray]:
        return [interpolate_table(table, *location) for table, location in zip(tables, self._locations, strict=False)]

    def _backfit_shifts(self, block: np.ndarray) -> Tables:
        """Return the least-squares tables whose lookups sum to `block`."""
        is_observed = ~np.isnan(block)
        residuals = np.where(is_observed, block, 0)
        tolerances = BACKFITTING_TOLERANCE * np.nan_to_num(compute_ranges(block))
        tables = [np.zeros((basis.shape[0], block.shape[1])) for basis in self._bases]
        row_counts = [np.maximum(basis @ is_observed, 1) for basis in self._bases]
        is_active = np.ones(block.shape[1], bool)  # a column's result must not depend on the others in its block
        for _ in range(MAX_BACKFITTING_ITERATIONS):
            max_steps = np.zeros(block.shape[1])
            for table, basis, counts in zip(tables, self._bases, row_counts, strict=True):
                steps = is_active * (basis @ residuals) / counts
                table += steps
                residuals -= is_observed * (basis.T @ steps)
                max_steps = np.maximum(max_steps, np.abs(steps).max(axis=0))
            if not (is_active := max_steps > tolerances).any():
                break
        return tables

    def _fit_shifts(self, block: np.ndarray) -> Tables:
        """Return rounded shifts whose mean over the rows is 0, which is also the entry of under five values."""
        tables = self._backfit_shifts(block)
        residual_ranges = compute_ranges(block - sum(self._look_up(tables)))
        rounded_tables = []
        for table, basis in zip(tables, self._bases, strict=True):
            row_counts = basis @ ~np.isnan(block)
            shifts = round_means(table - _average_entries(table, row_counts), residual_ranges, row_counts)
            rounded_tables.append(np.where(row_counts >= MIN_GROUP_SIZE, shifts, 0.0))
        return rounded_tables

    def _fit_scales(self, block: np.ndarray, is_geometric: bool = False) -> Tables:
        """Return rounded factors that equalize the means of the non-negative `block`, by proportional fitting.

        Their geometric mean over the rows is 1, which is also the entry of under five positive values.
        """
        is_observed = ~np.isnan(block)
        values = np.where(is_observed, block, 0)
        row_counts = [basis @ is_observed for basis in self._bases]
        is_estimable = [basis @ (values > 0) >= MIN_GROUP_SIZE for basis in self._bases]
        log_tables = [np.zeros(counts.shape) for counts in row_counts]
        is_active = np.ones(block.shape[1], bool)
        ratios = values
        for _ in range(MAX_BACKFITTING_ITERATIONS):
            max_steps = np.zeros(block.shape[1])
            for table, basis, counts, is_valid in zip(log_tables, self._bases, row_counts, is_estimable, strict=True):
                with np.errstate(all="ignore"):
                    if is_geometric:
                        log_means = basis @ np.log(np.where(is_observed, ratios, 1)) / counts
                    else:
                        log_means = np.log(basis @ ratios / counts)
                log_means = np.where(is_valid, log_means, 0)
                steps = is_active * is_valid * (log_means - _average_entries(log_means, is_valid * counts))
                table += steps
                ratios = values / np.prod(self._look_up(list(map(np.exp, log_tables))), axis=0)
                max_steps = np.maximum(max_steps, np.abs(steps).max(axis=0))
            if not (is_active := max_steps > BACKFITTING_TOLERANCE).any():
                break
        # One row moves a logarithm of a mean by at most this much, divided by the row count.
        with np.errstate(all="ignore"):
            if is_geometric:
                ranges = compute_ranges(np.log(np.where(is_observed, ratios, np.nan)))
            else:
                ranges = ratios.max(axis=0) * is_observed.sum(axis=0) / ratios.sum(axis=0)
        return [
            round_significant(np.exp(round_means(table, ranges, counts)), SCALE_FACTOR_DIGITS)
            for table, counts in zip(log_tables, row_counts, strict=True)
        ]

    @staticmethod
    def _compute_floor_fractions(excess: np.ndarray, basis: sparse.csr_array) -> np.ndarray:
        """Return a lower confidence bound on the highest fraction of zeros of any entry, for each column."""
        zero_counts, row_counts = basis @ (excess == 0), basis @ ~np.isnan(excess)
        z = FLOOR_STANDARD_ERRORS
        with np.errstate(all="ignore"):  # Wilson's score interval
            margins = z * np.sqrt(zero_counts * (1 - zero_counts / row_counts).clip(0) + z**2 / 4)
            bounds = (zero_counts + z**2 / 2 - margins) / (row_counts + z**2)
        return np.where(zero_counts >= MIN_GROUP_SIZE, bounds, 0).max(axis=0)

    def _fit_thresholds(
        self, excess: np.ndarray, basis: sparse.csr_array, entry_indices: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """Return each entry's quantile of `excess` at the highest fraction of zeros; their mean if it has few rows."""
        fractions = self._compute_floor_fractions(excess, basis)
        nearest_entries = entry_indices + (weights > 0.5)
        thresholds, row_counts = np.zeros((2, basis.shape[0], excess.shape[1]))
        for entry, row_indices in pd.Series(nearest_entries).groupby(nearest_entries).indices.items():
            row_counts[entry] = np.isfinite(excess[row_indices]).sum(axis=0)
            thresholds[entry] = _interpolate_quantiles(excess[row_indices], fractions)
        is_estimable = row_counts >= 2 * MIN_GROUP_SIZE
        thresholds = np.where(is_estimable, thresholds, 0)
        thresholds = np.where(is_estimable, thresholds, _average_entries(thresholds, is_estimable * row_counts))
        rounding_counts = np.minimum(np.where(is_estimable, row_counts, np.inf), MAX_THRESHOLD_STEPS)
        return round_means(thresholds, np.fmax.reduce(excess), rounding_counts)


def _build_basis(entry_count: int, entry_indices: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    """Return the weight of each entry in each row's lookup, of shape (entry_count, n_rows)."""
    coordinates = np.append(entry_indices, entry_indices + 1), np.tile(np.arange(len(weights)), 2)
    basis = sparse.csr_array((np.append(1 - weights, weights), coordinates), (entry_count, len(weights)))
    basis.eliminate_zeros()
    return basis


def _average_entries(table: np.ndarray, row_counts: np.ndarray) -> np.ndarray:
    return (table * row_counts).sum(axis=0) / np.maximum(row_counts.sum(axis=0), 1)


def _interpolate_quantiles(block: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return each column's quantile at its entry of `fractions`, below its highest four values.

    The distribution function is linear between distinct values, so that a tie is not thresholded as a whole.
    """
    value_counts = np.isfinite(block).sum(axis=0)
    ranks = np.minimum(fractions * value_counts, np.maximum(value_counts - MIN_GROUP_SIZE, 0))
    upper = np.take_along_axis(np.sort(block, axis=0), ranks.astype(int)[None], axis=0)[0]
    is_below = block < upper
    lower = np.where(is_below.any(axis=0), block.max(axis=0, where=is_below, initial=0), upper)
    return lower + (upper - lower) * (ranks - is_below.sum(axis=0)) / np.maximum((block == upper).sum(axis=0), 1)


def _extract_tables(tables: Tables, index: int, identity: float) -> tuple[tuple[float, ...], ...]:
    """Return column `index` of each of `tables`, or nothing if all entries equal `identity`."""
    if all((table[:, index] == identity).all() for table in tables):
        return ()
    return tuple(tuple(table[:, index].tolist()) for table in tables)
