"""Plot the results of a study, on Matplotlib figures that need no display."""

import math
from collections.abc import Iterator

import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

MAX_PANEL_COLUMNS = 3
MAX_PLOTTED_FEATURES = 15
BAR_GROUP_HEIGHT = 0.8
_NO_DATA_MESSAGE = "There is nothing to plot: no finished run has these values."


def plot_boxes(runs: pd.DataFrame, measure: str) -> Figure:
    """Draw the distribution of the column `measure` of `runs` for each method, in one panel per data set."""
    figure = Figure(layout="constrained")
    scored_runs = runs.dropna(subset=measure)
    for axes, rows in _add_dataset_panels(figure, scored_runs, height=1.2 + 0.3 * scored_runs["method"].nunique()):
        groups = dict(iter(rows.groupby("method", observed=True)[measure]))
        axes.boxplot(list(groups.values()), orientation="horizontal", widths=0.6, showfliers=False)
        for position, values in enumerate(groups.values(), 1):
            axes.plot(values, [position] * len(values), ".", color="C0", alpha=0.5)
        axes.set_yticks(range(1, len(groups) + 1), map(_escape_mathtext, groups))
        axes.invert_yaxis()
        axes.set_xlabel(_escape_mathtext(measure))
    return figure


def plot_convergence(history: pd.DataFrame, column: str) -> Figure:
    """Plot the median of `column` over the seeds by generation, with the interquartile range as a band."""
    figure = Figure(layout="constrained")
    colors = {method: f"C{index}" for index, method in enumerate(history["method"].unique())}
    for axes, rows in _add_dataset_panels(figure, history.dropna(subset=column), height=3):
        methods = dict(iter(rows.groupby("method", observed=True)))
        for method, method_history in methods.items():
            # A search that stopped early keeps its last value, or its end would look like a jump.
            by_seed = method_history.pivot(index="generation", columns="seed", values=column).ffill()
            lower_quartile, median, upper_quartile = by_seed.quantile([0.25, 0.5, 0.75], axis="columns").to_numpy()
            axes.plot(by_seed.index, median, color=colors[method])
            axes.fill_between(
                by_seed.index, lower_quartile, upper_quartile, color=colors[method], alpha=0.2, linewidth=0
            )
        axes.set(xlabel="generation", ylabel=_escape_mathtext(column))
        axes.locator_params("x", integer=True)
        axes.legend(axes.lines, [_escape_mathtext(method) for method in methods], frameon=False)
    return figure


def plot_feature_usage(feature_usage: pd.DataFrame) -> Figure:
    """Draw bars for the most used columns in `feature_usage`, the table of `StudyResult.feature_usage`."""
    figure = Figure(layout="constrained")
    colors = {method: f"C{index}" for index, method in enumerate(feature_usage["method"].unique())}
    for axes, rows in _add_dataset_panels(figure, feature_usage, height=3.6):
        table = rows.pivot(index=["position", "column"], columns="method", values="share").fillna(0)
        table = table.loc[table.mean(axis="columns").nlargest(MAX_PLOTTED_FEATURES).index]
        bar_height = BAR_GROUP_HEIGHT / table.shape[1]
        for index, method in enumerate(table):
            positions = [row - BAR_GROUP_HEIGHT / 2 + index * bar_height for row in range(len(table))]
            axes.barh(positions, table[method], bar_height, align="edge", color=colors[method])
        axes.set_yticks(range(len(table)), map(_escape_mathtext, table.index.get_level_values("column")))
        axes.invert_yaxis()
        axes.set(xlabel="fraction of the formulas", xlim=(0, 1))
        axes.legend(axes.containers, [_escape_mathtext(method) for method in table])
    return figure


def plot_critical_difference(ranks: pd.Series, significant_pairs: list[set[str]]) -> Figure:
    """Plot the methods by their ascending mean `ranks`. A bar spans each group without a significant pair."""
    if ranks.isna().all():
        raise ValueError(_NO_DATA_MESSAGE)
    n_methods = len(ranks)
    groups = _find_nonsignificant_groups(list(ranks.index), significant_pairs)
    figure = Figure(layout="constrained")
    axes = figure.add_subplot()
    for level, endpoints in enumerate(groups, 1):
        axes.plot(ranks.iloc[endpoints], [level / 2] * 2, color="C0", lw=4, solid_capstyle="round", zorder=3, gid="bar")

    left_label_count = math.ceil(n_methods / 2)
    first_label_y = 1 + len(groups) / 2
    x_min, x_max = 0.8, n_methods + 0.2
    for index, (method, rank) in enumerate(ranks.items()):
        is_left = index < left_label_count
        x = x_min if is_left else x_max
        y = first_label_y + (index if is_left else n_methods - 1 - index)
        axes.plot([rank, rank, x], [0, y, y], color="black", lw=0.8)
        axes.text(x, y, f" {_escape_mathtext(method)} ({rank:.2f}) ", ha="right" if is_left else "left", va="center")
    y_max = first_label_y + left_label_count
    axes.set(xlim=(x_min, x_max), ylim=(y_max, 0), xticks=range(1, n_methods + 1), yticks=[], title="mean rank")
    axes.xaxis.tick_top()
    axes.spines[["left", "right", "bottom"]].set_visible(False)
    figure.set_size_inches(7, 0.7 + 0.25 * y_max)
    return figure


def _find_nonsignificant_groups(methods: list[str], significant_pairs: list[set[str]]) -> list[list[int]]:
    """Return the first and last index of each maximal range of `methods` that contains no significant pair."""
    groups = []
    previous_last = 0
    for first in range(len(methods)):
        last = max(
            index
            for index in range(first, len(methods))
            if not any(pair <= set(methods[first : index + 1]) for pair in significant_pairs)
        )
        if last > max(first, previous_last):
            groups.append([first, last])
            previous_last = last
    return groups


def _add_dataset_panels(figure: Figure, table: pd.DataFrame, height: float) -> Iterator[tuple[Axes, pd.DataFrame]]:
    groups = table.groupby("dataset", observed=True)
    if not len(groups):
        raise ValueError(_NO_DATA_MESSAGE)
    n_columns = min(len(groups), MAX_PANEL_COLUMNS)
    n_rows = math.ceil(len(groups) / MAX_PANEL_COLUMNS)
    figure.set_size_inches(4.5 * n_columns, height * n_rows)
    for index, (dataset, rows) in enumerate(groups, 1):
        axes = figure.add_subplot(n_rows, n_columns, index, title=_escape_mathtext(dataset))
        axes.spines[["top", "right"]].set_visible(False)
        yield axes, rows


def _escape_mathtext(name: object) -> str:
    """Prevent Matplotlib from parsing `name` as mathtext."""
    return str(name).replace("$", r"\$")
