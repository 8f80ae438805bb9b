"""Select and format the column quantiles and markers that the page shows."""

from typing import Any, NamedTuple

import numpy as np

from symdis.data.ordinal import find_nearest_label
from symdis.data.reading import Column
from symdis.report.partition import PartitionDiagnostics
from symdis.report.quantiles import MEDIAN_INDEX
from symdis.report.style import format_percent, truncate_name
from symdis.utils.messages import MIN_GROUPED_MAGNITUDE, format_numbers

MAX_TOP_COLUMNS = 12  # described columns and markers are shown in addition
MAX_MARKER_COLUMNS = 24
MAX_LEVEL_LENGTH = 40

# Beyond these limits, numbers use scientific notation.
MAX_FIXED_DECIMALS = 8
MAX_FIXED_MAGNITUDE = 1e12


class ColumnProfile(NamedTuple):
    """One numeric column. The arrays have an entry for each of `profiled_labels`, and a last one for all rows."""

    name: str
    column: Column | None  # None for a described column
    quantiles: np.ndarray  # (n_labels + 1, len(QUANTILES))
    texts: list[list[str]]  # of `quantiles`
    median_deviations: np.ndarray  # (n_labels + 1,), in [-1, 1]


def select_column_profiles(partition: PartitionDiagnostics) -> list[ColumnProfile]:
    """Return the profiles of the columns that separate the clusters best, are described, or mark a cluster."""
    if len(partition.displayed_labels) < 2:
        return []
    profiles = partition.quantile_profiles
    marker_names = {name for markers in partition.markers.values() for name in markers["column"]}
    other_names = profiles.names[MAX_TOP_COLUMNS:]
    selected_names = {
        *profiles.names[:MAX_TOP_COLUMNS],
        *[name for name in other_names if name in marker_names][:MAX_MARKER_COLUMNS],
        *partition.columns.described,
    }
    selected = []
    for index, name in enumerate(profiles.names):
        if name in selected_names:
            column = partition.columns.searched_by_name.get(name)
            quantiles = np.vstack([profiles.quantiles[..., index], profiles.overall_quantiles[:, index]])
            texts = _format_quantiles(quantiles, column)
            selected.append(ColumnProfile(name, column, quantiles, texts, compute_median_deviations(quantiles)))
    return selected


def compute_median_deviations(quantiles: np.ndarray) -> np.ndarray:
    """Return each row's median minus the last row's, over half of the last row's range, clipped to [-1, 1]."""
    overall = quantiles[-1]
    deviations = np.nan_to_num(quantiles[:, MEDIAN_INDEX] - overall[MEDIAN_INDEX])
    half_range = np.nan_to_num(overall[-1] - overall[0]) / 2
    return np.clip(deviations / half_range, -1, 1) if half_range else np.sign(deviations)


def format_marker_means(marker: Any, column: Column | None) -> list[str]:
    """Return the texts of `mean` and `other_mean` in a row of `rank_features`."""
    means = marker.mean, marker.other_mean
    if np.isnan(means).any():
        return ["–", "–"]
    if marker.condition:
        return list(map(format_percent, means))
    texts = format_numbers(*means)
    if column and column.rules.is_ordinal and not column.rules.is_numbered:
        return [f"{_format_level(column, mean)} ({text})" for mean, text in zip(means, texts, strict=True)]
    return texts


def _format_quantiles(quantiles: np.ndarray, column: Column | None) -> list[list[str]]:
    if column and column.rules.is_ordinal:
        return [[_format_level(column, value) for value in row] for row in quantiles]
    return [list(row) for row in zip(*map(_format_values, quantiles.T), strict=True)]


def _format_level(column: Column, value: float) -> str:
    return truncate_name(find_nearest_label(column, value) or "–", MAX_LEVEL_LENGTH)


def _format_values(values: np.ndarray) -> list[str]:
    """Format `values` with one precision: three digits of the largest value, and two of their range."""
    observed = values[~np.isnan(values)]
    magnitude = abs(observed).max(initial=0) or 1.0
    value_range = np.ptp(observed) if len(observed) else 0
    resolution = min(value_range, magnitude) if value_range else magnitude
    decimals = max(0, 1 - int(np.floor(np.log10(resolution))), 2 - int(np.floor(np.log10(magnitude))))
    separator = "," if magnitude >= MIN_GROUPED_MAGNITUDE else ""  # a year has none
    if decimals > MAX_FIXED_DECIMALS or magnitude >= MAX_FIXED_MAGNITUDE:
        format_spec = "z.3g"
    elif (observed % 1).any():
        format_spec = f"z{separator}.{decimals}f"
    else:
        format_spec = f"z{separator}.0f"
    return ["–" if np.isnan(value) else format(value, format_spec).replace("-", "−") for value in values]
