"""The headline, rationale and warnings that open the report and the command line's summary."""

from typing import Literal, NamedTuple

import pandas as pd

from symdis.report.diagnostics import ModelDiagnostics
from symdis.report.stability import STABLE_THRESHOLD, UNSTABLE_THRESHOLD, Stability
from symdis.report.style import format_name_list, format_percent
from symdis.utils.messages import STOP_MESSAGES, format_count
from symdis.utils.threads import limit_native_threads

type Rating = Literal["good", "fair", "poor", "neutral"]

MIN_ASSESSED_ROWS = 10
MIN_RELIABLE_ROWS = 50
DOMINANT_CLUSTER_FRACTION = 0.95
NOISE_WARNING_FRACTION = 0.25

MAX_LISTED_SIZES = 6
MAX_LISTED_INFLUENCES = 3
TARGET_CUMULATIVE_INFLUENCE = 0.9  # names are listed until their influence reaches this
MIN_DOMINANT_INFLUENCE = 0.8

_BOUND_WARNINGS = {
    "default": "The number of clusters reached the search's upper bound, {}. Set the number, or a higher bound.",
    "range": "{} is the most clusters that were allowed; more might fit better.",
    "min_share": "{} is the most clusters that the minimum share allows; more might fit better.",
}


class Headline(NamedTuple):
    text: str  # the `verdict` of --json, which programs match
    rating: Rating
    rationale: str = ""


class Assessment(NamedTuple):
    headline: Headline
    overview: str  # the cluster sizes and the most influential columns or views
    warnings: list[str]


def assess_result(diagnostics: ModelDiagnostics, *, resample: bool = True) -> Assessment:
    """Assess the clusters. `resample=False` omits the slow parts: stability and the overview."""
    if diagnostics.n_clusters < 2:
        return Assessment(_assess_single_cluster(diagnostics), "", _list_warnings(diagnostics, []))
    with limit_native_threads():  # sums must not depend on the number of cores
        stability = None
        overview = ""
        if resample:
            stability = diagnostics.stability
            influence_sentence = _describe_influence(diagnostics.influence, diagnostics.influence_unit)
            overview = f"{_describe_sizes(diagnostics)} {influence_sentence}"
        unstable_clusters = []
        if stability is not None:
            is_unstable = stability.mean_jaccard_indices < UNSTABLE_THRESHOLD
            unstable_clusters = diagnostics.displayed_clusters[is_unstable].tolist()
        headline = _assess_partition(diagnostics, stability, unstable_clusters)
        return Assessment(headline, overview, _list_warnings(diagnostics, unstable_clusters))


def _assess_single_cluster(diagnostics: ModelDiagnostics) -> Headline:
    rows = format_count(len(diagnostics.labels), "row")
    if diagnostics.model.n_clusters == 1:
        rationale = f"All {rows} are in one cluster. No other partition was tried."
        return Headline("One cluster, as asked", "neutral", rationale)
    if diagnostics.n_clusters == 0:
        rationale = f"The clusterer labels all {rows} as noise."
    else:
        rationale = (
            f"No cluster structure was found: no partition of the {rows} explains them better than one cluster does. "
            "There may still be groups that overlap heavily, are very small, or show only in columns that were not "
            "searched. To get segments anyway, set the number of clusters, as with -k 4 or n_clusters=4."
        )
    return Headline("No cluster structure found", "poor", rationale)


def _assess_partition(
    diagnostics: ModelDiagnostics, stability: Stability | None, unstable_clusters: list[int]
) -> Headline:
    clusters = f"{diagnostics.n_clusters:,} clusters"
    if len(diagnostics.labels) < MIN_ASSESSED_ROWS:
        return Headline(f"{clusters}, of too few rows to judge", "neutral")
    if not diagnostics.has_cluster_structure():
        rationale = (
            "These clusters do not pass the test for structure: they fit the rows no better than a partition of a "
            "single unimodal distribution would. "
            "They may serve as segments, but need not be natural groups, however stable they are."
        )
        return Headline(f"{clusters}, but little evidence that they are real", "poor", rationale)
    if diagnostics.reached_bound == "default":
        rationale = "There may be more groups, or a continuum."
        return Headline(f"{clusters}, the most that the search tries", "poor", rationale)
    largest_fraction = diagnostics.sizes.max() / diagnostics.sizes.sum()
    if largest_fraction >= DOMINANT_CLUSTER_FRACTION:
        rationale = (
            f"One cluster holds {format_percent(largest_fraction)} of the rows; "
            "the rest may be outliers rather than groups."
        )
        small_clusters = format_count(diagnostics.n_clusters - 1, "small one")
        return Headline(f"One main cluster, and {small_clusters}", "fair", rationale)
    if stability is None:
        return Headline(clusters, "neutral")

    qualifier = " with the same formula" if diagnostics.is_steered else ""
    condition = f"When random subsamples of {stability.subsample_size:,} rows are clustered again{qualifier},"
    if stability.mean_ari >= STABLE_THRESHOLD and not unstable_clusters:
        rationale = f"{condition} nearly the same clusters come back."
        return Headline(f"{diagnostics.n_clusters:,} stable clusters", "good", rationale)
    if stability.mean_ari >= UNSTABLE_THRESHOLD:
        return Headline(f"{clusters}, partly stable", "fair", f"{condition} most rows stay together, but not all.")
    rationale = f"{condition} other clusters come out, so treat these as one of several ways to divide the table."
    return Headline(f"{clusters}, but not stable ones", "poor", rationale)


def _describe_sizes(diagnostics: ModelDiagnostics) -> str:
    sizes = diagnostics.sizes[diagnostics.sizes > 0]
    if sizes.min() == sizes.max():
        size_phrase = f"{format_count(sizes[0], 'row')} each"
    elif len(sizes) > MAX_LISTED_SIZES:
        size_phrase = f"{sizes.min():,} to {sizes.max():,} rows"
    else:
        size_phrase = format_name_list([f"{size:,}" for size in sizes]) + " rows"
    if diagnostics.n_noise:
        size_phrase += f", with {diagnostics.n_noise:,} left in none"

    size_sentence = f"The {len(diagnostics.labels):,} rows fall into {len(sizes):,} clusters of {size_phrase}."
    if diagnostics.is_steered:
        return f"{size_sentence} A user chose this grouping among several."
    requested_range = diagnostics.requested_range
    origin = "given" if requested_range == (len(sizes), len(sizes)) else "chosen from the data"
    if requested_range and requested_range[0] < requested_range[1]:
        origin += f", between {requested_range[0]} and {requested_range[1]}"
    return f"{size_sentence} The number of clusters was {origin}."


def _describe_influence(influence: pd.Series, unit: str) -> str:
    influence = influence[influence > 0]
    if influence.empty:
        return ""
    top_count = min(MAX_LISTED_INFLUENCES, influence.cumsum().searchsorted(TARGET_CUMULATIVE_INFLUENCE) + 1)
    top_influence = influence[:top_count]
    names = format_name_list(list(top_influence.index))
    if top_influence.sum() < MIN_DOMINANT_INFLUENCE:
        return f"The clusters depend on {len(influence):,} {unit}s, led by {names}. "
    if not names.startswith(unit):  # a default name, such as "column 3", includes the unit
        names = f"the {unit}s {names}" if len(top_influence) > 1 else f"the {unit} {names}"
    verb = "depend mostly" if len(top_influence) < len(influence) else "depend"
    return f"The clusters {verb} on {names}. "


def _list_warnings(diagnostics: ModelDiagnostics, unstable_clusters: list[int]) -> list[str]:
    warnings = []
    n_rows = len(diagnostics.labels)
    n_clusters = diagnostics.n_clusters
    if diagnostics.stop_reason in STOP_MESSAGES:
        warnings.append(STOP_MESSAGES[diagnostics.stop_reason])
    if diagnostics.requested_range:
        min_clusters, max_clusters = diagnostics.requested_range
        if not min_clusters <= n_clusters <= max_clusters:
            requested = format_count(max_clusters, "cluster")
            if min_clusters < max_clusters:
                requested = f"{min_clusters} to {requested}"
            warnings.append(f"{requested} were asked for, but {n_clusters:,} came out.")
    if diagnostics.reached_bound is not None:
        warnings.append(_BOUND_WARNINGS[diagnostics.reached_bound].format(n_clusters))
    if len(unstable_clusters) == 1:
        warnings.append(f"Cluster {unstable_clusters[0]} often splits or merges under resampling.")
    elif unstable_clusters:
        warnings.append(f"Clusters {format_name_list(unstable_clusters)} often split or merge under resampling.")
    if n_clusters and diagnostics.n_noise >= NOISE_WARNING_FRACTION * n_rows:
        warnings.append(f"{format_percent(diagnostics.n_noise / n_rows)} of the rows belong to no cluster.")
    if n_clusters > 1 and diagnostics.has_all_schemas and diagnostics.columns.missing.n_all_missing_rows:
        rows = format_count(diagnostics.columns.missing.n_all_missing_rows, "row")
        warnings.append(f"{rows} cannot be assigned, since every searched column is missing.")
    if n_rows < MIN_RELIABLE_ROWS:
        warnings.append(f"With only {n_rows} rows, chance alone can make or hide a cluster.")
    return warnings
