"""Detect changes since the fit in the distributions of a table's columns, and in the clusters' shares of its rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from symdis.data.adjustment import Nuisance
from symdis.data.disclosure import MIN_GROUP_SIZE, round_to_grid, top_code
from symdis.data.reading import (
    OTHER_LEVEL,
    get_column_names,
    is_frame,
    match_names,
    parse_numbers,
    read_values,
    to_table,
)
from symdis.data.sampling import sample_uniform_indices
from symdis.data.schema import Schema
from symdis.prediction.cluster_names import format_cluster_reference
from symdis.prediction.profiles import ClusterProfiles
from symdis.utils.arrays import to_dense
from symdis.utils.messages import format_column_labels, format_number, format_numbers

MAX_ROWS = 20_000
MAX_CELLS = 1_000_000
MAX_COLUMNS = 5_000
MAX_LEVELS = 30  # further levels are counted together
# Family-wise error rates. Their sum bounds the probability of any false positive.
COLUMN_ERROR_RATE = 0.04
SHARE_ERROR_RATE = 0.01
MIN_EFFECT_SIZE = 0.2  # Cohen's small h between two proportions: from 50% to 60%, from 10% to 17%, or from 0% to 1%
MIN_CLIFFS_DELTA = 0.11  # likewise: a normal distribution that shifts by 0.2 standard deviations
CUT_QUANTILES = (0.1, 0.5, 0.9)
CUT_STEP_FRACTION = 0.01  # of the range of a column's cuts
MIN_UNADJUSTED_FRACTION = 0.02  # of the rows, for a note on the unseen levels of a nuisance column
MIN_REPORTED_RATIO = 1.25  # of two medians, for a note to state it
MIN_UNIT_CHANGE_RATIO = 10  # of two medians

# Rows of `DriftBaseline.counts`. Each row from _FIRST_CUT_BIN on counts the values on some side of the cuts.
_MISSING_BIN, _ZERO_BIN, _FIRST_CUT_BIN = range(3)


class _Change(NamedTuple):
    change_type: str
    before: float
    after: float
    note: str


@dataclass(frozen=True)
class DriftBaseline:
    """Counts of the training values that are missing, zero, beyond each of three cuts, or of each level.

    Zeros are counted separately, so that a sparse column still shows the scale of its other values.
    """

    columns: np.ndarray  # indices of the monitored columns in the table
    n_rows: int
    cuts: np.ndarray  # (3, n_columns): the rounded CUT_QUANTILES of the non-zero values
    counts: np.ndarray  # (n_bins, n_columns)
    levels: dict[int, np.ndarray]  # by index into `columns`: counts of the first levels, of the rest, and of new ones

    @classmethod
    def from_values(cls, schema: Schema, values: Any) -> Self:
        """Summarize the dense or sparse `values` (n_rows, len(schema)) that `schema` has encoded."""
        columns = np.array(schema.used)
        if len(columns) > MAX_COLUMNS:  # as in a document-term matrix: monitor the densest columns
            sample = _sample_rows(values, MAX_CELLS // MAX_COLUMNS)
            nonzero_counts = np.asarray((sample != 0).sum(axis=0)).ravel()
            columns = np.sort(columns[np.argsort(-nonzero_counts[columns], kind="stable")[:MAX_COLUMNS]])
        block = _sample_dense_block(values, columns)
        is_categorical = schema.categorical[columns]
        cuts = _compute_cuts(top_code(block))
        cuts[:, is_categorical] = np.nan
        levels = {
            index: _estimate_level_counts(block[:, index], len(schema[columns[index]].levels))
            for index in np.flatnonzero(is_categorical).tolist()
        }
        return cls(columns, len(block), cuts, _count_bins(block, cuts), levels)

    def detect_drift(self, schema: Schema, X: Any) -> pd.DataFrame:
        """Return one row for each change in a column of the unencoded table `X`, as `PredictionMixin.drift` does."""
        nuisance_indices = schema.adjustment.nuisance_indices
        monitored_indices = [*self.columns.tolist(), *nuisance_indices]
        readable_columns, unreadable_columns = _find_readable_columns(schema, X, monitored_indices)
        if not set(nuisance_indices) <= set(readable_columns):  # the adjusted values cannot be computed
            readable_columns = sorted(set(readable_columns) - {effect.index for effect in schema.adjustment.effects})
        is_monitored = np.isin(self.columns, readable_columns)
        block = _sample_dense_block(schema.encode(X, only=readable_columns), self.columns)
        counts = _count_bins(block, self.cuts)
        totals, baseline_totals = _compute_totals(counts, len(block)), _compute_totals(self.counts, self.n_rows)

        test_count = int(is_monitored.sum()) * (len(counts) + 1) + sum(map(len, self.levels.values()))
        critical_value = _compute_critical_value(test_count, COLUMN_ERROR_RATE)
        effect_sizes = _compare_proportions(self.counts, baseline_totals, counts, totals, critical_value)
        has_changed = effect_sizes > 0
        has_changed[_FIRST_CUT_BIN] |= _detect_shifts(self.counts, baseline_totals, counts, totals, critical_value)
        has_changed &= is_monitored
        has_changed[_ZERO_BIN:, list(self.levels)] = False

        text_change = _Change("text", np.nan, np.nan, "it now holds values that are not numbers")
        changes = [(monitored_indices.index(column_index), text_change) for column_index in unreadable_columns]
        for nuisance in schema.adjustment.nuisances:
            if nuisance.index in readable_columns and (change := _detect_unadjusted_levels(schema, nuisance, X)):
                changes.append((monitored_indices.index(nuisance.index), change))
        needs_inspection = is_monitored & (has_changed.any(axis=0) | schema.categorical[self.columns])
        for index in np.flatnonzero(needs_inspection).tolist():
            if has_changed[_FIRST_CUT_BIN:, index].any():
                cuts = _compute_cuts(block[:, [index]], min_count=1)[:, 0]
                changes.append((index, _describe_scale_change(self.cuts[:, index], cuts)))
            for bin_index, change_type, noun in (
                (_MISSING_BIN, "missing", "missing values"),
                (_ZERO_BIN, "zeros", "zeros"),
            ):
                if has_changed[bin_index, index]:
                    before = self.counts[bin_index, index] / baseline_totals[bin_index, index]
                    after = counts[bin_index, index] / totals[bin_index, index]
                    changes.append((index, _describe_proportion_change(change_type, noun, before, after)))
            if index in self.levels:
                levels = schema[self.columns[index]].levels
                if change := _detect_level_change(levels, self.levels[index], block[:, index], critical_value):
                    changes.append((index, change))

        names = [schema.get_name(column_index) for column_index in monitored_indices]
        display_names = format_column_labels(names)
        records = [
            (names[index], change.change_type, change.before, change.after, f"{display_names[index]}: {change.note}.")
            for index, change in changes
        ]
        return pd.DataFrame(records, columns=["column", "change", "before", "after", "note"])


def compare_cluster_shares(profiles: ClusterProfiles, label_counts: pd.Series) -> pd.DataFrame:
    """Return the table of `PredictionMixin.compare_shares`. `label_counts` holds the new row counts, by label."""
    index = pd.Index([*profiles.clusters, -1], name="cluster")
    counts_before = np.append(profiles.sizes, profiles.unassigned_count)
    counts_after = label_counts.reindex(index, fill_value=0).to_numpy()
    total_before, total_after = counts_before.sum(), counts_after.sum()
    critical_value = _compute_critical_value(len(index), SHARE_ERROR_RATE)
    effect_sizes = _compare_proportions(counts_before, total_before, counts_after, total_after, critical_value)
    columns = {"before": counts_before / total_before, "after": counts_after / total_after, "changed": effect_sizes > 0}
    return pd.DataFrame(columns, index)


def append_share_changes(column_changes: pd.DataFrame, shares: pd.DataFrame, names: Mapping[int, str]) -> pd.DataFrame:
    """Return `column_changes` followed by a row for each changed cluster in `shares`.

    None is added if a column's unit has changed and rows are rejected: the labels then reflect only that error.
    """
    scale_changes = column_changes[column_changes["change"] == "scale"]
    ratios = scale_changes["after"] / scale_changes["before"]
    has_unit_change = ((ratios >= MIN_UNIT_CHANGE_RATIO) | ratios.between(0, 1 / MIN_UNIT_CHANGE_RATIO)).any()
    if not shares["changed"].any() or (has_unit_change and shares.loc[-1, "changed"]):
        return column_changes
    records = column_changes.to_numpy().tolist()
    for cluster, before, after, _ in shares[shares["changed"]].itertuples():
        name = "no cluster" if cluster < 0 else f"cluster {format_cluster_reference(cluster, names)}"
        change = _describe_proportion_change("share", "share", before, after)
        records.append([name, change.change_type, before, after, f"{name}: {change.note}."])
    return pd.DataFrame(records, columns=column_changes.columns)


def _compute_critical_value(test_count: int, error_rate: float) -> float:
    """Return the critical log-likelihood ratio by Chernoff's bound for two-sided tests, with Bonferroni correction."""
    return math.log(2 * max(test_count, 1) / error_rate)


def _compare_proportions(
    counts_before: np.ndarray, totals_before: Any, counts_after: np.ndarray, totals_after: Any, critical_value: float
) -> np.ndarray:
    """Return Cohen's h where it reaches MIN_EFFECT_SIZE and the log-likelihood ratio exceeds `critical_value`, or 0."""
    with np.errstate(all="ignore"):
        pooled = (counts_before + counts_after) / (totals_before + totals_after)
        log_likelihood_ratios = sum(
            rel_entr(counts, totals * pooled) + rel_entr(totals - counts, totals * (1 - pooled))
            for counts, totals in ((counts_before, totals_before), (counts_after, totals_after))
        )
        angles_before = np.arcsin(np.sqrt(counts_before / totals_before))
        angles_after = np.arcsin(np.sqrt(counts_after / totals_after))
        effect_sizes = 2 * np.abs(angles_before - angles_after)
    return np.where((log_likelihood_ratios > critical_value) & (effect_sizes >= MIN_EFFECT_SIZE), effect_sizes, 0.0)


def _detect_shifts(
    counts_before: np.ndarray,
    totals_before: np.ndarray,
    counts_after: np.ndarray,
    totals_after: np.ndarray,
    critical_value: float,
) -> np.ndarray:
    """Return a mask of the columns whose non-zero values have shifted, by the Mann-Whitney test on their bins.

    It pools the evidence of all cuts. Its variance has no correction for ties, which makes it conservative.
    """

    def compute_bin_fractions(counts: np.ndarray, total: np.ndarray) -> np.ndarray:
        low, high, _, below_median, above_median = counts[_FIRST_CUT_BIN:]
        return np.diff([low, below_median, total - above_median, total - high, total], axis=0, prepend=0) / total

    size_before, size_after = totals_before[_FIRST_CUT_BIN], totals_after[_FIRST_CUT_BIN]
    with np.errstate(all="ignore"):
        before = compute_bin_fractions(counts_before, size_before)
        after = compute_bin_fractions(counts_after, size_after)
        deltas = 2 * (after * (before.cumsum(axis=0) - before / 2)).sum(axis=0) - 1
        variances = (size_before + size_after + 1) / (3 * size_before * size_after)
        return (deltas**2 / variances / 2 > critical_value) & (np.abs(deltas) >= MIN_CLIFFS_DELTA)


def _find_readable_columns(schema: Schema, X: Any, columns: list[int]) -> tuple[list[int], list[int]]:
    """Split those of `columns` that `X` has into the readable ones, and the numeric ones that now hold text."""
    if not schema.names or not is_frame(X):
        return columns, []
    X = to_table(X)
    if not get_column_names(X):
        return columns, []
    names = match_names(list(map(str, X.columns)), schema.names)
    dtypes = dict(zip(names, X.dtypes, strict=True))
    columns = [index for index in columns if schema.get_name(index) in dtypes]
    if not columns:
        raise ValueError("X has none of the columns that the model was fitted on.")
    unreadable = []
    for index in columns:
        name = schema.get_name(index)
        if schema.source_columns[index].kind != "category" and dtypes[name].kind not in "biuf":
            try:
                parse_numbers(X.iloc[:, names.index(name)], None, schema.source_columns[index].rules)
            except ValueError:
                unreadable.append(index)
    return [index for index in columns if index not in unreadable], unreadable


def _sample_rows(values: Any, size: int) -> Any:
    row_count = values.shape[0]
    if row_count <= size:  # avoids a copy
        return values
    return values[sample_uniform_indices(row_count, size)]


def _sample_dense_block(values: Any, columns: np.ndarray) -> np.ndarray:
    block = _sample_rows(values, min(MAX_ROWS, MAX_CELLS // len(columns)))
    if len(columns) < block.shape[1]:
        block = block[:, columns]
    return to_dense(block)


def _compute_cuts(block: np.ndarray, min_count: int = MIN_GROUP_SIZE) -> np.ndarray:
    """Return the CUT_QUANTILES of each column's non-zero values, rounded so that they are no row's values.

    They are NaN for a column with fewer than `min_count` such values.
    """
    sorted_values = np.where(block == 0, np.nan, block).T.copy()
    sorted_values.sort()
    value_counts = np.count_nonzero(~np.isnan(sorted_values), axis=1)
    indices = np.round(np.outer(np.maximum(value_counts - 1, 0), CUT_QUANTILES)).astype(int)
    cuts = np.take_along_axis(sorted_values, indices, axis=1).T
    steps = (cuts[-1] - cuts[0]) * np.maximum(CUT_STEP_FRACTION, 1 / np.maximum(value_counts, 1))
    return np.where(value_counts >= min_count, round_to_grid(cuts, steps), np.nan)


def _count_bins(block: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    low, median, high = cuts
    is_zero = block == 0
    nonzero = np.where(is_zero, np.nan, block)
    is_low, is_high = nonzero < low, nonzero > high
    masks = np.isnan(block), is_zero, is_low, is_high, is_low | is_high, nonzero < median, nonzero > median
    return np.array([np.count_nonzero(mask, axis=0) for mask in masks])


def _compute_totals(counts: np.ndarray, row_count: int) -> np.ndarray:
    """Return the denominator of each of `counts`: all rows, the observed values, or the non-zero values."""
    totals = np.empty_like(counts)
    totals[_MISSING_BIN] = row_count
    totals[_ZERO_BIN] = row_count - counts[_MISSING_BIN]
    totals[_FIRST_CUT_BIN:] = totals[_ZERO_BIN] - counts[_ZERO_BIN]
    return totals


def _count_levels(codes: np.ndarray, level_count: int) -> np.ndarray:
    """Return the counts of the first MAX_LEVELS levels, of the other known ones together, and of new ones."""
    codes = codes[~np.isnan(codes)].astype(int)
    named_count = min(level_count, MAX_LEVELS)
    bins = np.where(codes >= level_count, named_count + 1, np.minimum(codes, named_count))
    return np.bincount(bins, minlength=named_count + 2)


def _estimate_level_counts(codes: np.ndarray, level_count: int) -> np.ndarray:
    """Return `_count_levels`, with the Good-Turing estimate for new levels: the number of singletons."""
    counts = _count_levels(codes, level_count)
    counts[-1] = np.count_nonzero(np.bincount(codes[~np.isnan(codes)].astype(int)) == 1)
    return counts


def _describe_proportion_change(change_type: str, noun: str, before: float, after: float) -> _Change:
    return _Change(change_type, before, after, f"{noun} went from {before:.0%} to {after:.0%} of the rows")


def _describe_scale_change(cuts_before: np.ndarray, cuts_after: np.ndarray) -> _Change:
    range_before, range_after = (
        " to ".join(dict.fromkeys(format_numbers(cuts[0], cuts[-1]))) for cuts in (cuts_before, cuts_after)
    )
    note = f"most values were {range_before} and are now {range_after}"
    median_before, median_after = cuts_before[1], cuts_after[1]
    if abs(np.sign([cuts_before, cuts_after]).sum()) == 2 * len(CUT_QUANTILES):  # a ratio needs values of one sign
        ratio = median_after / median_before
        if not 1 / MIN_REPORTED_RATIO < ratio < MIN_REPORTED_RATIO:
            note += f", about {format_number(ratio, 2)} times as much"
    return _Change("scale", median_before, median_after, note)


def _detect_unadjusted_levels(schema: Schema, nuisance: Nuisance, X: Any) -> _Change | None:
    """Report the rows whose level of a categorical column in `adjust_for` has no stored effect."""
    if not (levels := nuisance.column.levels):
        return None
    codes = read_values(schema.source_columns, [nuisance.index], to_dense(X))[0][:, nuisance.index]
    is_unadjusted = codes == levels.index(OTHER_LEVEL) if OTHER_LEVEL in levels else codes >= len(levels)
    if (fraction := float(is_unadjusted.mean())) < MIN_UNADJUSTED_FRACTION:
        return None
    note = f"{fraction:.0%} of the rows have a new or rare level, whose effect is unknown and is not removed"
    return _Change("categories", np.nan, fraction, note)


def _detect_level_change(
    levels: tuple[str, ...], counts_before: np.ndarray, codes: np.ndarray, critical_value: float
) -> _Change | None:
    """Report an excess of new levels, or else the level that changed most. A new level is never quoted."""
    counts_after = _count_levels(codes, len(levels))
    total_before, total_after = counts_before[:-1].sum(), counts_after.sum()
    effect_sizes = _compare_proportions(counts_before, total_before, counts_after, total_after, critical_value)
    if effect_sizes[-1] > 0 and counts_after[-1] / total_after > counts_before[-1] / total_before:
        return _describe_proportion_change("categories", "new levels", 0.0, counts_after[-1] / total_after)
    index = effect_sizes[:-1].argmax()
    if effect_sizes[index] == 0:
        return None
    nouns = [*(f'"{label}"' for label in format_column_labels(levels[:MAX_LEVELS])), "rare levels"]
    before, after = counts_before[index] / total_before, counts_after[index] / total_after
    return _describe_proportion_change("categories", nouns[index], before, after)
