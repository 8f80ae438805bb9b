"""The candidate features of cluster descriptions and rules: numeric columns, and predicates on columns."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from symdis.data.disclosure import MIN_GROUP_SIZE
from symdis.data.schema import Schema
from symdis.prediction.centres import WeightedSample, compute_weighted_means
from symdis.utils.messages import format_column_labels, format_number

MAX_DESCRIPTORS = 96
MAX_LEVELS = 30  # per categorical column
ARC_QUANTILES = (0.01, 0.99)  # of a cluster's values in a cyclic column
MIN_ARC_STEPS = 20  # grid steps per period
TIE_DECIMALS = 9


class Descriptor(NamedTuple):
    """A numeric column, or a predicate on a column with its wording when true and when false."""

    column: int
    true_text: str = ""
    false_text: str = ""

    @property
    def is_predicate(self) -> bool:
        return bool(self.true_text)


class DescriptorTable:
    """The descriptors that differ most between the clusters, evaluated on `sample`.

    Attributes
    ----------
    descriptors : list of Descriptor
        The most discriminative first.
    column_names : dict
        The display name of each descriptor's column, by index.
    cluster_weights : ndarray of shape (n_clusters, n_rows)
    values : ndarray of shape (n_descriptors, n_rows)
        1 or 0 for a predicate.
    ranks : ndarray of shape (n_descriptors, n_rows)
        Mid-ranks in [0, 1].
    """

    def __init__(self, schema: Schema, sample: WeightedSample, centres: np.ndarray) -> None:
        self.sample = sample
        self.cluster_weights = sample.compute_cluster_weights(len(centres))
        candidates = [
            *_generate_numeric_descriptors(schema, sample, centres, self.cluster_weights),
            *_generate_predicates(schema, sample, centres),
        ]
        columns = sorted({descriptor.column for descriptor, _ in candidates})
        names = format_column_labels([schema.get_name(index) for index in columns])
        self.column_names = dict(zip(columns, names, strict=True))
        self.schema = schema

        values = np.array([row for _, row in candidates], dtype=float).reshape(len(candidates), sample.row_count)
        ranks = compute_mid_ranks(values)
        mean_ranks = compute_weighted_means(self.cluster_weights, ranks.T)
        selected = _select_discriminative(mean_ranks, self.cluster_weights, ranks.std(axis=1))
        self.descriptors = [candidates[index][0] for index in selected]
        self.values = values[selected]
        self.ranks = ranks[selected]


def compute_mid_ranks(values: np.ndarray) -> np.ndarray:
    """Return mid-ranks in [0, 1] along each row of `values`, with 0.5 for a missing value."""
    order = np.argsort(values, axis=1)  # missing values come last
    ordered = np.take_along_axis(values, order, axis=1)
    starts_run = np.ones(values.shape, dtype=bool)  # of tied values
    starts_run[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    run_starts = np.flatnonzero(starts_run)
    run_lengths = np.diff(run_starts, append=values.size)
    ordered_ranks = np.repeat(run_starts % values.shape[1] + run_lengths / 2, run_lengths).reshape(values.shape)

    is_missing = np.isnan(ordered)
    ordered_ranks /= np.maximum(values.shape[1] - is_missing.sum(axis=1, keepdims=True), 1)
    ordered_ranks[is_missing] = 0.5
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, ordered_ranks, axis=1)
    return ranks


def _select_discriminative(means: np.ndarray, cluster_weights: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Return the columns of `means` (n_clusters, n_columns) with the largest effect sizes, round-robin by cluster."""
    total_weight = cluster_weights.sum()
    fractions = cluster_weights.sum(axis=1) / (total_weight if total_weight else 1)
    with np.errstate(all="ignore"):
        deviations = np.abs(means - fractions @ np.nan_to_num(means))
        effect_sizes = np.nan_to_num(deviations / spreads, posinf=0).round(TIE_DECIMALS)
    cluster_order = np.argsort(-fractions, kind="stable")
    rankings = np.argsort(-effect_sizes[cluster_order], axis=1, kind="stable")[:, :MAX_DESCRIPTORS]
    return pd.unique(rankings.T.ravel())[:MAX_DESCRIPTORS]


def _generate_numeric_descriptors(
    schema: Schema, sample: WeightedSample, centres: np.ndarray, cluster_weights: np.ndarray
) -> Iterator[tuple[Descriptor, np.ndarray]]:
    """Yield a descriptor and its values for each numeric column. A column of 0 and 1 is a predicate."""
    columns = np.array([index for index in schema.used if schema[index].kind == "number"], dtype=int)
    if len(columns) > MAX_DESCRIPTORS:
        spreads = schema.missing_distances[columns]
        columns = columns[_select_discriminative(centres[:, columns], cluster_weights, spreads)]
    block = sample.get_columns(columns)
    binary_mask = ((block == 0) | (block == 1)).all(axis=0)
    for column_index, is_binary, values in zip(columns, binary_mask, block.T, strict=True):
        yield Descriptor(column_index, "is 1", "is 0") if is_binary else Descriptor(column_index), values


def _generate_predicates(
    schema: Schema, sample: WeightedSample, centres: np.ndarray
) -> Iterator[tuple[Descriptor, np.ndarray]]:
    """Yield predicates on missing values, levels and cyclic ranges, each with its row mask."""
    has_missing = np.isnan(np.asarray(sample.values.sum(axis=0)).ravel())
    has_missing[list(schema.left_out)] = False  # a row that is absent from a joined table is NaN in these too
    for column_index in np.flatnonzero(has_missing | schema.categorical | (schema.periods > 0)).tolist():
        column = schema[column_index]
        values = sample.get_columns([column_index])[:, 0]
        is_missing = np.isnan(values)
        if is_missing.sum() >= MIN_GROUP_SIZE:
            yield Descriptor(column_index, "is missing", "is not missing"), is_missing

        levels = [f'"{label}"' for label in format_column_labels(column.levels[:MAX_LEVELS])]
        is_binary = len(levels) == 2 and not has_missing[column_index]
        for code, level in enumerate(levels):
            negation = f"is {levels[1 - code]}" if is_binary else f"is not {level}"
            yield Descriptor(column_index, f"is {level}", negation), values == code

        if column.period:
            period = schema.periods[column_index]
            for cluster_index, centre in enumerate(centres[:, column_index]):
                if arc := _find_arc(values[sample.cluster_indices == cluster_index], centre, period):
                    start, end = arc
                    text = f"from {format_number(start, 6)} to {format_number(end, 6)}"
                    is_inside = (values - start) % period <= (end - start) % period
                    yield Descriptor(column_index, f"is {text}", f"is not {text}"), is_inside


def _find_arc(values: np.ndarray, centre: float, period: float) -> tuple[float, float] | None:
    """Return the rounded ends of the arc around `centre` that holds nearly all `values`; None for a full circle."""
    displacements = (values - centre + period / 2) % period - period / 2
    if np.isnan(displacements).all():
        return None
    step = 10.0 ** math.floor(math.log10(period / MIN_ARC_STEPS))
    low, high = (centre + np.nanquantile(displacements, ARC_QUANTILES)) / step
    if high - low + 2 < period / step:  # rounding may add one step at each end
        start, end = math.floor(low) * step % period, math.ceil(high) * step % period
        return round(start, TIE_DECIMALS), round(end, TIE_DECIMALS)
    return None
