"""Draw the matplotlib figures of the public plot functions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from symdis.report.embedding import Embeddings
from symdis.report.quantiles import QuantileProfiles
from symdis.report.stability import STABLE_THRESHOLD, UNSTABLE_THRESHOLD, Stability
from symdis.report.style import (
    ACCENT,
    FAINT,
    HIGHLIGHT,
    INK,
    MUTED,
    NOISE,
    format_cluster_label,
    get_cluster_color,
    get_cluster_marker,
    truncate_name,
)

PAGE_WIDTH = 9.2  # inches
HALF_PAGE_SIZE = (PAGE_WIDTH / 2 - 0.1, 2.8)

MAX_BARS = 15
MAX_LEGEND_CLUSTERS = 12  # figures with more clusters use their compact layout
MAX_THICK_BAR_CLUSTERS = 8
MAX_CLUSTER_TICKS = 31
MAX_PROFILE_PANELS = 6
MAX_STACKED_PROFILE_PANELS = 3
MAX_FRONT_LINES = 200
MAX_MARKERS_PER_LINE = 12
MAX_MARKED_GENERATIONS = 3  # a shorter history would be hard to see as a line alone

# For scripts that DejaVu Sans lacks.
_FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "Arial Unicode MS",
    "PingFang SC",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Nirmala UI",
)
_TICK_STEPS = [1, 2, 5, 10]


@contextmanager
def apply_plot_style() -> Iterator[None]:
    """Replace the caller's rcParams with the report's, so that figures are reproducible."""
    installed_fonts = set(font_manager.get_font_names())
    settings = {
        "font.family": ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed_fonts)],
        "font.size": 9,
        "text.parse_math": False,
        "text.color": INK,
        "figure.constrained_layout.use": True,
        "axes.titlesize": 9.5,
        "axes.titlelocation": "left",
        "axes.titley": 1.0,
        "axes.edgecolor": NOISE,
        "axes.labelcolor": MUTED,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.axisbelow": True,
        "axes.formatter.useoffset": False,
        "grid.color": FAINT,
        "grid.linewidth": 0.6,
        "xtick.color": NOISE,
        "ytick.color": NOISE,
        "xtick.labelcolor": MUTED,
        "ytick.labelcolor": MUTED,
        "legend.frameon": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "symdis",
    }
    with style.context(["default", settings]):
        yield


@apply_plot_style()
def draw_embeddings(embeddings: Embeddings, displayed_labels: np.ndarray) -> Figure:
    """Draw a scatter plot of each embedding, side by side."""
    figure = Figure((PAGE_WIDTH, 4.2), layout=ConstrainedLayoutEngine(wspace=0.03))
    panels = figure.subplots(1, len(embeddings.points), squeeze=False)[0]
    for axes, (title, points) in zip(panels, embeddings.points.items(), strict=True):
        draw_scatter(axes, points, embeddings.labels, displayed_labels)
        axes.set_title(truncate_name(title, 50))
    if 1 < len(displayed_labels) <= MAX_LEGEND_CLUSTERS:
        handles = [
            Line2D([], [], linestyle="", label=format_cluster_label(label), **_get_cluster_style(label))
            for label in displayed_labels[np.isin(displayed_labels, embeddings.labels)]
        ]
        figure.legend(
            handles=handles, loc="outside lower center", ncols=MAX_LEGEND_CLUSTERS, handletextpad=0, columnspacing=1.2
        )
    return figure


def draw_scatter(axes: Axes, points: np.ndarray, labels: np.ndarray, displayed_labels: np.ndarray) -> None:
    """Draw `points`, shape (n_points, 2), colored by `labels`. Labels not in `displayed_labels` are gray."""
    marker_size = np.clip(75 / len(points) ** 0.5, 3, 9)
    point_style: dict[str, Any] = {"linestyle": "", "markersize": marker_size, "markeredgewidth": 0}
    axes.plot(*points[~np.isin(labels, displayed_labels)].T, marker="o", color=FAINT, **point_style)
    needs_annotations = len(displayed_labels) > MAX_LEGEND_CLUSTERS
    for label in sorted(displayed_labels):
        members = points[labels == label]
        axes.plot(*members.T, alpha=0.8, **_get_cluster_style(label), **point_style)
        if needs_annotations and label >= 0 and len(members):
            center = members[np.square(members - np.median(members, axis=0)).sum(axis=1).argmin()]
            axes.annotate(
                str(label), center, (3, 3), textcoords="offset points", size=8, weight="bold", in_layout=False
            )
    axes.set(xticks=[], yticks=[])
    axes.set_aspect("equal", "datalim")
    axes.spines[:].set(visible=True, color=FAINT)


@apply_plot_style()
def draw_influence(influence: pd.Series, unit: str) -> Figure:
    """Draw bars for the first fractions of `influence`. `unit` is "column" or "view"."""
    displayed = influence[:MAX_BARS]
    omitted = influence[MAX_BARS:]
    if displayed.max() >= 0.1:
        decimals = 0
    elif displayed.max() >= 0.01:
        decimals = 1
    else:
        decimals = 2
    axis_label = f"each {unit}'s share"
    if len(omitted):
        axis_label += f"; the other {len(omitted):,} have {omitted.sum():.0%} together"

    figure = Figure((PAGE_WIDTH, 0.55 + 0.24 * len(displayed)))
    axes = figure.subplots()
    bars = axes.barh(range(len(displayed)), displayed, 0.68, color=ACCENT)
    axes.bar_label(bars, [f"{fraction:.{decimals}%}" for fraction in displayed], padding=4, color=MUTED)
    names = [truncate_name(name, 40) for name in displayed.index]
    axes.set_yticks(range(len(displayed)), names, color=INK, parse_math=False)
    axes.set_xlabel(axis_label, loc="left")
    axes.set(xticks=[], xlim=(0, 1.08 * displayed.max() or 1), ylim=(len(displayed) - 0.5, -0.5))
    axes.tick_params(length=0, pad=6)
    axes.spines["bottom"].set_visible(False)
    return figure


@apply_plot_style()
def draw_profiles(profiles: QuantileProfiles, labels: np.ndarray) -> Figure:
    """Draw each cluster's median, interquartile range and 5th to 95th percentile in the first columns."""
    if len(labels) > MAX_LEGEND_CLUSTERS:
        grid_columns, max_panels, max_title_length = 1, MAX_STACKED_PROFILE_PANELS, 90
    else:
        grid_columns = 2 if len(profiles.names) == 4 else 3
        max_panels, max_title_length = MAX_PROFILE_PANELS, 32
    panel_count = min(len(profiles.names), max_panels)
    grid_rows = math.ceil(panel_count / grid_columns)
    positions = np.arange(len(labels))
    colors = [get_cluster_color(label) for label in labels]
    bar_width = 9 if len(labels) <= MAX_THICK_BAR_CLUSTERS else 6

    figure = Figure((PAGE_WIDTH, 0.3 + 2 * grid_rows), layout=ConstrainedLayoutEngine(hspace=0.08, wspace=0.05))
    for index in range(panel_count):
        axes = figure.add_subplot(grid_rows, min(grid_columns, panel_count), index + 1)
        lower_whisker, lower_quartile, median, upper_quartile, upper_whisker = profiles.quantiles[..., index].T
        axes.vlines(positions, lower_whisker, upper_whisker, colors, linewidth=1.2)
        axes.vlines(positions, lower_quartile, upper_quartile, colors, linewidth=bar_width)
        axes.plot(
            positions, median, "o", color="white", markeredgecolor=INK, markeredgewidth=0.8, markersize=bar_width / 2
        )
        axes.set_title(truncate_name(profiles.names[index], max_title_length))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=_TICK_STEPS))
        axes.yaxis.set_major_formatter("{x:,.10g}")
        _format_cluster_axis(axes, labels, show_axis_label=index >= panel_count - grid_columns)
    return figure


@apply_plot_style()
def draw_stability(stability: Stability, clusters: np.ndarray) -> Figure:
    """Draw the mean and range of each cluster's Jaccard index."""
    figure = Figure((PAGE_WIDTH, 2.5))
    axes = figure.subplots()
    positions = np.arange(len(clusters))
    colors = [get_cluster_color(cluster) for cluster in clusters]
    jaccard_indices = np.ma.masked_invalid(stability.jaccard_indices)
    marker_area = 55 if len(clusters) <= MAX_LEGEND_CLUSTERS else 25
    axes.vlines(positions, jaccard_indices.min(axis=0), jaccard_indices.max(axis=0), colors, linewidth=1.5)
    axes.scatter(positions, stability.mean_jaccard_indices, marker_area, colors, zorder=3)
    for threshold, caption in ((STABLE_THRESHOLD, "stable above"), (UNSTABLE_THRESHOLD, "unstable below")):
        axes.axhline(threshold, color=NOISE, linestyle=(0, (4, 3)), linewidth=0.8, zorder=1)
        axes.text(1.005, threshold, caption, transform=axes.get_yaxis_transform(), va="center", color=MUTED, size=8)
    axes.set(ylabel="overlap with its best match", ylim=(0, 1.05), yticks=[0, UNSTABLE_THRESHOLD, STABLE_THRESHOLD, 1])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _format_cluster_axis(axes, clusters, show_axis_label=True)
    axes.grid(False)
    return figure


@apply_plot_style()
def draw_alternatives(partitions: Mapping[int, np.ndarray], selected_labels: np.ndarray, n_selected: int) -> Figure:
    """Draw a bar for each of `partitions`, keyed by `n_clusters`, with a block for each cluster.

    A block is colored by the `selected_labels` of its rows. `n_selected` is the key of the model's partition.
    """
    figure = Figure((PAGE_WIDTH, 0.2 + 0.42 * len(partitions)))
    axes = figure.subplots()
    for position, labels in enumerate(partitions.values()):
        is_assigned = labels >= 0
        fractions = pd.crosstab(labels[is_assigned], selected_labels[is_assigned], normalize=True)
        # Ordering blocks by their mean selected cluster aligns the colors across bars.
        mean_columns = fractions.to_numpy() @ np.arange(fractions.shape[1]) / fractions.sum(axis=1).to_numpy()
        fractions = fractions.iloc[np.argsort(mean_columns)]
        block_count = len(fractions)
        spacing = 0.1 / max(8, block_count)
        widths = fractions.to_numpy() * (1 - spacing * (block_count - 1))
        starts = (widths.cumsum() - widths.ravel()).reshape(widths.shape) + spacing * np.arange(block_count)[:, None]
        colors = np.tile([get_cluster_color(label) for label in fractions.columns], (block_count, 1))
        spans = np.stack([starts, widths], axis=-1)[widths > 0]
        axes.broken_barh(spans.tolist(), (position - 0.33, 0.66), facecolors=colors[widths > 0].tolist(), linewidth=0)
    names = [
        f"{n_clusters} clusters (chosen)" if n_clusters == n_selected else f"{n_clusters} clusters"
        for n_clusters in partitions
    ]
    axes.set_yticks(range(len(partitions)), names, color=INK)
    axes.set(xticks=[], xlim=(0, 1), ylim=(len(partitions) - 0.5, -0.5))
    axes.tick_params(length=0, pad=6)
    axes.spines[:].set_visible(False)
    return figure


@apply_plot_style()
def draw_fitness_by_size(formulas: pd.DataFrame) -> Figure:
    """Draw `EvolvedClustering.formulas_` as a step function."""
    figure = Figure(HALF_PAGE_SIZE)
    axes = figure.subplots()
    axes.plot(formulas["size"], formulas["fitness"], "o-", color=ACCENT, drawstyle="steps-post", markersize=4, lw=1.2)
    _mark_chosen_point(axes, *formulas.loc[formulas["chosen"], ["size", "fitness"]].to_numpy().T)
    axes.set(xlabel="size of the formula, in nodes", ylabel="fitness", xlim=(0, 1.08 * formulas["size"].max() + 1))
    axes.legend(loc="lower right")
    _format_integer_axis(axes)
    return figure


@apply_plot_style()
def draw_convergence(history: pd.DataFrame) -> Figure:
    """Draw the best and mean fitness in `EvolvedClustering.history_`."""
    figure = Figure(HALF_PAGE_SIZE)
    axes = figure.subplots()
    marker = "o" if len(history) <= MAX_MARKED_GENERATIONS else ""
    for column, name, color in (("best_fitness", "best", ACCENT), ("mean_fitness", "mean", NOISE)):
        axes.plot(history["generation"], history[column], color=color, label=name, marker=marker)
    axes.set(xlabel="generation", ylabel="fitness minus the size penalty")
    axes.legend(loc="lower right", ncols=2)
    _format_integer_axis(axes)
    return figure


@apply_plot_style()
def draw_view_convergence(history: pd.DataFrame) -> Figure:
    """Draw each view's objective in `ManyViewClustering.history_`."""
    figure = Figure((PAGE_WIDTH, max(2.8, 0.3 + 0.2 * history.shape[1])))
    axes = figure.subplots()
    marker_step = 1 + len(history) // MAX_MARKERS_PER_LINE
    for view_index, objectives in enumerate(history.to_numpy().T):
        axes.plot(history.index, objectives, markersize=4, markevery=marker_step, **_get_cluster_style(view_index))
    figure.legend(axes.lines, [truncate_name(name, 32) for name in history], loc="outside right upper")
    axes.set(xlabel="generation", ylabel="within-cluster scatter")
    _format_integer_axis(axes)
    return figure


@apply_plot_style()
def draw_front(objectives: np.ndarray, chosen_index: int, view_names: Sequence[str]) -> Figure:
    """Draw `objectives`, shape (n_solutions, n_views): a scatter plot for two views, else parallel coordinates."""
    if len(view_names) == 2:
        figure = Figure((PAGE_WIDTH, 3.8))
        axes = figure.subplots()
        axes.plot(*objectives[np.argsort(objectives[:, 0])].T, "o", color=ACCENT, markersize=4.5, label="trade-off")
        _mark_chosen_point(axes, *objectives[chosen_index])
        axes.set_xlabel(f"scatter left in {truncate_name(view_names[0], 50)}")
        axes.set_ylabel(f"scatter left in {truncate_name(view_names[1], 30)}")
        axes.grid()
    else:
        figure = Figure((PAGE_WIDTH, 1.1 + 0.36 * len(view_names)))
        axes = figure.subplots()
        positions = np.arange(len(view_names))
        displayed_objectives = objectives[:: 1 + len(objectives) // MAX_FRONT_LINES]
        lines = axes.plot(displayed_objectives.T, positions, ".-", color=ACCENT, alpha=0.3, lw=0.8)
        lines[0].set_label("trade-off")
        axes.plot(objectives[chosen_index], positions, "o-", color=HIGHLIGHT, label="chosen", linewidth=2)
        axes.set_yticks(positions, [truncate_name(name, 40) for name in view_names], color=INK, parse_math=False)
        axes.set(xlabel="within-cluster scatter", ylim=(len(view_names) - 0.6, -0.4))
        axes.grid(axis="y")
    figure.legend(loc="outside upper right", ncols=2)
    return figure


def _get_cluster_style(label: int) -> dict[str, Any]:
    return {"marker": get_cluster_marker(label), "color": get_cluster_color(label)}


def _mark_chosen_point(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    axes.plot(x, y, "o", markersize=12, markerfacecolor="none", markeredgewidth=1.6, color=HIGHLIGHT, label="chosen")
    axes.margins(0.08)


def _format_cluster_axis(axes: Axes, labels: np.ndarray, *, show_axis_label: bool) -> None:
    step = math.ceil(len(labels) / MAX_CLUSTER_TICKS)
    axes.set_xticks(range(0, len(labels), step), map(format_cluster_label, labels[::step]))
    axes.set(xlim=(-0.6, len(labels) - 0.4), xlabel="cluster" if show_axis_label else "")
    axes.tick_params(length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="y")


def _format_integer_axis(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=_TICK_STEPS))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=_TICK_STEPS))
    axes.grid(axis="y")
