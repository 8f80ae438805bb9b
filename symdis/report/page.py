"""Render the diagnostics as one HTML page."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from sklearn.metrics import adjusted_rand_score

import symdis
from symdis.data.disclosure import MIN_GROUP_SIZE
from symdis.data.inference import normalize_strings
from symdis.ensemble.agreement import compute_ari_with_truth
from symdis.report import chart_data, style
from symdis.report.assessment import Assessment
from symdis.report.candidates import list_candidates
from symdis.report.crosstabs import (
    Crosstab,
    compute_crosstab,
    list_cluster_members,
    merge_small_clusters,
    rank_by_association,
)
from symdis.report.diagnostics import ModelDiagnostics
from symdis.report.partition import PartitionDiagnostics
from symdis.report.profiles import ColumnProfile, format_marker_means, select_column_profiles
from symdis.report.quantiles import MEDIAN_INDEX
from symdis.report.scripts import build_security_policy, read_scripts
from symdis.report.single_table import SingleTableDiagnostics
from symdis.report.stability import classify_stability
from symdis.utils.messages import format_count, format_numbers
from symdis.utils.threads import limit_native_threads

MAX_SEARCHED_CROSSTABS = 4
MIN_ASSOCIATION = 0.1  # Cramér's V

_TEMPLATE_LIMITS = {
    "min_naming_association": 0.5,  # for a cross-table whose modes are shown in the table of clusters
    "max_listed_members": 300,
    "max_summary_statistics": 3,  # of described columns, in the table of clusters
    "max_regular_grid_columns": 9,
    "max_formula_length": 20_000,
}


class PartitionContent(NamedTuple):
    """The part of the page that is replaced when the reader selects another candidate."""

    partition: PartitionDiagnostics
    profiles: list[ColumnProfile]
    members: dict[str, list[list[str]]]  # by described identifier, for each displayed label
    crosstabs: list[Crosstab]
    omitted_crosstabs: list[str]

    @property
    def section_ids(self) -> list[str]:
        """The sections of the page that are not empty for this partition."""
        has_clusters = len(self.partition.displayed_labels) > 1
        is_present = {
            "clusters": has_clusters,
            "map": has_clusters or self.partition.aggregated_embeddings,
            "profiles": self.profiles,
            "crosstabs": self.crosstabs or self.omitted_crosstabs,
        }
        return [section_id for section_id, content in is_present.items() if content]


def render_page(
    diagnostics: ModelDiagnostics,
    assessment: Assessment,
    title: str | None,
    true_labels: pd.Series | None,
    notes: Sequence[str],
) -> str:
    """Return the HTML page. `true_labels` is the result of `parse_true_labels`."""
    template_name = "single_table.html" if isinstance(diagnostics, SingleTableDiagnostics) else "many_view.html"
    template = _create_environment().get_template(template_name)
    with limit_native_threads():  # sums must not depend on the number of cores
        candidates = list_candidates(diagnostics)
        contents = [_collect_content(diagnostics, true_labels)]
        # The other candidates cover only some rows, so they are not compared with `true_labels`.
        contents += [_collect_content(candidate.partition, None) for candidate in candidates[1:] if candidate.partition]
        page = template.render(
            diagnostics=diagnostics,
            model=diagnostics.model,
            assessment=assessment,
            title=title,
            notes=notes,
            candidates=candidates,
            contents=contents,
            partition_data=[chart_data.build_partition_data(item.partition, item.profiles) for item in contents],
            scripts=read_scripts(),
            security_policy=build_security_policy(),
            **_compute_comparison_aris(diagnostics, true_labels),
        )
    return page.encode(errors="replace").decode().lstrip()  # a file name may contain surrogate escapes


def parse_true_labels(truth: Any, row_count: int) -> pd.Series | None:
    """Return the array-like `truth`, of shape (row_count,), as a named series of normalized strings."""
    if truth is None:
        return None
    if np.shape(truth) != (row_count,):
        raise ValueError(f"truth must hold one label for each of the {row_count:,} rows; got shape {np.shape(truth)}.")
    labels = pd.Series(truth)
    return normalize_strings(labels).rename("true label" if labels.name is None else str(labels.name))


@cache
def _create_environment() -> Environment:
    environment = Environment(loader=PackageLoader("symdis.report"), autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}
    environment.filters |= {
        "classify_stability": classify_stability,
        "format_count": format_count,
        "format_decimal": style.format_decimal,
        "format_integer": "{:,}".format,
        "format_name_list": style.format_name_list,
        "format_percent": style.format_percent,
        "get_cluster_color": style.get_cluster_color,
        "truncate_name": style.truncate_name,
    }
    environment.globals |= _TEMPLATE_LIMITS | {
        "chart_data": chart_data,
        "format_marker_means": format_marker_means,
        "format_numbers": format_numbers,
        "median_index": MEDIAN_INDEX,
        "min_group_size": MIN_GROUP_SIZE,
        "version": symdis.__version__,
    }
    return environment


def _compute_comparison_aris(diagnostics: ModelDiagnostics, true_labels: pd.Series | None) -> dict[str, float | None]:
    """Return the adjusted Rand indices among the model's labels, the Euclidean baseline and `true_labels`."""
    euclidean_labels = diagnostics.compute_euclidean_labels() if diagnostics.n_clusters > 1 else None
    ari_with_euclidean = None
    if euclidean_labels is not None:
        ari_with_euclidean = adjusted_rand_score(diagnostics.sample_labels, euclidean_labels)
    true_sample_labels = None if true_labels is None else true_labels.iloc[diagnostics.sample_indices]
    return {
        "ari_with_euclidean": ari_with_euclidean,
        "ari_with_truth": compute_ari_with_truth(true_labels, diagnostics.labels),
        "euclidean_ari_with_truth": compute_ari_with_truth(true_sample_labels, euclidean_labels),
    }


def _collect_content(partition: PartitionDiagnostics, true_labels: pd.Series | None) -> PartitionContent:
    members = {
        name: list_cluster_members(texts, partition.labels, partition.displayed_labels)
        for name, texts in partition.columns.identifiers.items()
    }
    crosstabs, omitted_crosstabs = _select_crosstabs(partition, true_labels)
    if not partition.has_exact_counts:
        crosstabs = [crosstab.round_counts() for crosstab in crosstabs]
    return PartitionContent(partition, select_column_profiles(partition), members, crosstabs, omitted_crosstabs)


def _select_crosstabs(
    diagnostics: PartitionDiagnostics, true_labels: pd.Series | None
) -> tuple[list[Crosstab], list[str]]:
    """Return the cross-tables, and the name and association of each searched category that has none.

    The true labels and described categories always get one; searched categories only if strongly associated.
    """
    if len(diagnostics.profiled_labels) < 2:
        return [], []
    selected = {} if true_labels is None else {str(true_labels.name): true_labels}
    selected |= diagnostics.columns.select_described("category")
    candidates = {name: column for name, column in diagnostics.columns.categories.items() if name not in selected}
    labels = merge_small_clusters(diagnostics.labels)
    associations = rank_by_association(candidates, labels)
    associated_names = [name for name, association in associations.items() if association >= MIN_ASSOCIATION]
    selected |= {name: candidates[name] for name in associated_names[:MAX_SEARCHED_CROSSTABS]}
    crosstabs = [
        compute_crosstab(name, column, labels, diagnostics.profiled_labels) for name, column in selected.items()
    ]
    omitted = [
        f"{style.truncate_name(name)} ({association:.2f})"
        for name, association in associations.items()
        if name not in selected
    ]
    return crosstabs, omitted
