"""Format the statistics of the columns in `--describe` for the terminal."""

from collections.abc import Iterator, Mapping

import numpy as np

from symdis.prediction.cluster_names import format_cluster_reference
from symdis.report.described import DescribedStatistic
from symdis.report.style import format_percent
from symdis.utils.messages import format_column_labels, format_numbers

MAX_LISTED_LEVELS = 4


def format_described_column(
    statistics: list[DescribedStatistic], cluster_names: Mapping[int, str], max_clusters: int
) -> Iterator[str]:
    """Yield the lines for the `statistics` of one column."""
    first = statistics[0]
    clusters = list(first.by_cluster)[:max_clusters]
    # One row of values for all rows, then one for each cluster.
    values = np.array([[item.overall, *map(item.by_cluster.get, clusters)] for item in statistics]).T
    (column_label,) = format_column_labels([first.column])
    if first.level is None:
        title, texts = f"Mean of {column_label}:", format_numbers(*values[:, 0].tolist())
    else:
        levels = [f'"{label}"' for label in format_column_labels([str(item.level) for item in statistics])]
        if len(levels) == 1:
            title, texts = f"Rate of {column_label} = {levels[0]}:", list(map(format_percent, values[:, 0]))
        else:
            title, texts = f"Most frequent levels of {column_label}:", [_format_rates(levels, row) for row in values]

    headings = ["All rows", *(f"Cluster {format_cluster_reference(cluster, cluster_names)}" for cluster in clusters)]
    width = max(map(len, headings))
    yield title
    yield from (f"  {heading:{width}}  {text}" for heading, text in zip(headings, texts, strict=True))


def _format_rates(levels: list[str], rates: np.ndarray) -> str:
    indices = np.argsort(-rates, kind="stable")[:MAX_LISTED_LEVELS]
    return ", ".join(f"{levels[index]} {format_percent(rates[index])}" for index in indices if rates[index] > 0)
