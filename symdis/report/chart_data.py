"""The JSON from which templates/page.js draws the charts. Anyone with the page can read it, so it holds no row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from symdis.data.disclosure import round_significant
from symdis.data.ordinal import get_level_labels
from symdis.report.partition import PartitionDiagnostics
from symdis.report.profiles import ColumnProfile
from symdis.report.style import ACCENT, HIGHLIGHT, NOISE, get_cluster_color, truncate_name

type JsonObject = dict[str, Any]

# Map coordinates are integers up to this. Exact means of overlapping groups of named rows could be solved for a row.
MAP_RESOLUTION = 200
MAX_FRONT_LINES = 200
SERIES_DIGITS = 5
MAX_AXIS_LABEL_LENGTH = 40
MAX_TICK_LABEL_LENGTH = 22


def build_partition_data(partition: PartitionDiagnostics, profiles: Sequence[ColumnProfile]) -> JsonObject:
    """Return the clusters, maps and column quantiles of `partition`."""
    clusters = [
        {"label": label, "name": partition.format_name(label), "color": get_cluster_color(label)}
        for label in partition.displayed_labels.tolist()
    ]
    columns = [
        {
            "labels": [*partition.profiled_labels.tolist(), None],  # None is all rows
            "quantiles": [None if np.isnan(row).any() else row.tolist() for row in profile.quantiles],
            "texts": profile.texts,
            "ticks": [
                [value, truncate_name(text, MAX_TICK_LABEL_LENGTH)]
                for value, text in (get_level_labels(profile.column) if profile.column else {}).items()
            ],
        }
        for profile in profiles
    ]
    return {"clusters": clusters, "maps": _build_maps(partition), "columns": columns}


def _build_maps(partition: PartitionDiagnostics) -> list[JsonObject]:
    embeddings = partition.aggregated_embeddings
    if embeddings is None:
        return []
    identifiers = [texts[partition.sample_indices] for texts in partition.columns.identifiers.values()]
    row_names = [" · ".join(truncate_name(text) for text in texts if text) for texts in zip(*identifiers, strict=True)]
    maps = []
    for title, points in embeddings.points.items():
        shifted = points - points.min(axis=0)
        x, y = np.rint(MAP_RESOLUTION * shifted / (shifted.max() or 1)).astype(int).T.tolist()
        groups = embeddings.groups[title]
        names = [[row_names[index] for index in group if row_names[index]] for group in groups] if identifiers else None
        maps.append({"x": x, "y": y, "label": embeddings.labels.tolist(), "size": [*map(len, groups)], "names": names})
    return maps


def build_size_chart(formulas: pd.DataFrame) -> JsonObject:
    """Return the chart of `EvolvedClustering.formulas_`."""
    chosen = formulas[formulas["chosen"]]
    series = [
        _build_series("best of its size", ACCENT, "step", formulas["size"], formulas["fitness"]),
        _build_series("chosen", HIGHLIGHT, "ring", chosen["size"], chosen["fitness"]),
    ]
    return _build_chart(series, "size of the formula, in nodes", "fitness", has_integer_x=True)


def build_convergence_chart(history: pd.DataFrame) -> JsonObject:
    """Return the chart of `EvolvedClustering.history_`."""
    series = [
        _build_series(name, color, "line", history["generation"], history[f"{name}_fitness"])
        for name, color in (("best", ACCENT), ("mean", NOISE))
    ]
    return _build_chart(series, "generation", "fitness minus the size penalty", has_integer_x=True)


def build_view_convergence_chart(history: pd.DataFrame) -> JsonObject:
    """Return the chart of `ManyViewClustering.history_`."""
    series = [
        _build_series(truncate_name(name), get_cluster_color(index), "line", history.index, objectives)
        for index, (name, objectives) in enumerate(history.items())
    ]
    return _build_chart(series, "generation", "within-cluster scatter", has_integer_x=True)


def build_front_chart(objectives: np.ndarray, chosen_index: int, view_names: Sequence[str]) -> JsonObject:
    """Return the chart of `objectives` (n_solutions, n_views): points for two views, else parallel coordinates."""
    if len(view_names) == 2:
        series = [
            _build_series("trade-off", ACCENT, "points", *objectives.T),
            _build_series("chosen", HIGHLIGHT, "ring", *objectives[[chosen_index]].T),
        ]
        return _build_chart(
            series, *(f"scatter in {truncate_name(name, MAX_AXIS_LABEL_LENGTH)}" for name in view_names)
        )
    positions = np.arange(len(view_names))
    displayed_objectives = objectives[:: 1 + len(objectives) // MAX_FRONT_LINES]
    series = [
        _build_series("trade-off", ACCENT, "bundle", displayed_objectives, positions),
        _build_series("chosen", HIGHLIGHT, "line", objectives[chosen_index], positions),
    ]
    y_ticks = [truncate_name(name, MAX_TICK_LABEL_LENGTH) for name in view_names]
    return _build_chart(series, "within-cluster scatter", "") | {"yTicks": y_ticks}


def _build_chart(series: list[JsonObject], x_label: str, y_label: str, *, has_integer_x: bool = False) -> JsonObject:
    return {"series": series, "xLabel": x_label, "yLabel": y_label, "hasIntegerX": has_integer_x}


def _build_series(name: str, color: str, glyph: str, x: Any, y: Any) -> JsonObject:
    return {"name": name, "color": color, "glyph": glyph, "x": _to_json_array(x), "y": _to_json_array(y)}


def _to_json_array(values: Any) -> list[Any]:
    """Round `values`, and replace the non-finite ones, which JSON lacks, with None."""
    rounded = round_significant(np.asarray(values, dtype=float), SERIES_DIGITS)
    return np.where(np.isfinite(rounded), rounded.astype(object), np.array(None)).tolist()
