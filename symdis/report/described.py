"""Summarize the described columns by cluster: the mean of a number, and the rates of a category's levels."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from symdis.data.disclosure import MIN_GROUP_SIZE, round_means, top_code
from symdis.report.columns import ReportColumns
from symdis.report.crosstabs import compute_crosstab

POSITIVE_LEVELS = ("1", "true", "yes", "y")  # of a binary column, in lower case


class DescribedStatistic(NamedTuple):
    column: str
    level: str | None  # None for a mean; otherwise the values are this level's rate among the observed cells
    overall: float
    by_cluster: dict[int, float]  # without the clusters of under five observed cells


def compute_described_statistics(columns: ReportColumns, labels: np.ndarray) -> Iterator[DescribedStatistic]:
    """Yield the statistics of the described numbers and categories. Identifiers have none."""
    for name, cells in (columns.select_described("number") | columns.select_described("category")).items():
        is_observed = cells.notna().to_numpy()
        if pd.api.types.is_numeric_dtype(cells):
            values = cells.to_numpy(float, na_value=np.nan)
            is_observed = np.isfinite(values)
        # Small groups are omitted from the overall value too, or differencing would give their values.
        is_included = is_observed & (np.bincount(labels + 1, is_observed)[labels + 1] >= MIN_GROUP_SIZE)
        if not (labels[is_included] >= 0).any():
            continue
        if pd.api.types.is_numeric_dtype(cells) and not np.isin(values[is_included], (0, 1)).all():
            yield _compute_means(name, values[is_included], labels[is_included])
        else:
            yield from _compute_rates(name, cells[is_included], labels[is_included])


def _compute_means(name: str, values: np.ndarray, labels: np.ndarray) -> DescribedStatistic:
    coded = pd.Series(top_code(values[:, None])[:, 0])

    def compute_rounded_mean(group: pd.Series) -> float:
        return float(round_means(group.mean(), group.max() - group.min(), len(group)))

    by_cluster = coded.groupby(labels).agg(compute_rounded_mean).drop(-1, errors="ignore")
    return DescribedStatistic(name, None, compute_rounded_mean(coded), by_cluster.to_dict())


def _compute_rates(name: str, cells: pd.Series, labels: np.ndarray) -> Iterator[DescribedStatistic]:
    groups = np.unique(labels)
    crosstab = compute_crosstab(name, cells, labels, groups)
    totals = np.maximum(crosstab.totals - crosstab.missing_counts, 1)
    counts_by_level = dict(zip(crosstab.levels, crosstab.counts, strict=True))
    levels = crosstab.levels
    if len(levels) == 2 and not crosstab.other_counts.any():  # one rate implies the other
        levels = [levels[0] if levels[0].lower() in POSITIVE_LEVELS else levels[1]]
    for level in levels:
        counts = counts_by_level[level]
        by_cluster = pd.Series(counts / totals, groups).drop(-1, errors="ignore")
        yield DescribedStatistic(name, level, float(counts.sum() / totals.sum()), by_cluster.to_dict())
