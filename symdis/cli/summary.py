"""A command's result in both forms: lines of text, and the fields of `--json`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from textwrap import indent
from typing import Any

import pandas as pd

from symdis.cli.labels import LabelCounts
from symdis.cli.output import Printer
from symdis.data.schema import Schema
from symdis.prediction.cluster_names import format_cluster_reference
from symdis.report.style import format_decimal, format_percent
from symdis.utils.messages import format_count, format_truncated_list
lazy from symdis.cli.described import format_described_column
lazy from symdis.estimators.manyview import ManyViewClustering
lazy from symdis.report.assessment import Assessment
lazy from symdis.report.diagnostics import ModelDiagnostics
lazy from symdis.report.single_table import SingleTableDiagnostics

MAX_LISTED_CLUSTERS = 20
MAX_LISTED_COLUMNS = 15
MAX_FORMULA_LENGTH = 1_000


@dataclass
class Summary:
    lines: list[str] = field(default_factory=list)
    json_fields: dict[str, Any] = field(default_factory=dict)

    def add_lines(self, *lines: str) -> None:
        self.lines += lines

    def add_fields(self, **fields: Any) -> None:
        self.json_fields |= fields

    def print_to(self, printer: Printer) -> None:
        printer.print_result("\n".join(self.lines), self.json_fields)

    def add_columns(self, schema: Schema) -> None:
        """Add the searched columns, and the excluded ones with their reasons."""
        self.add_fields(**self._add_column_lines(schema))

    def add_tables(self, model: ManyViewClustering) -> None:
        """Add the searched and excluded columns of each table that has a schema."""
        tables = []
        for name, schema in zip(model.table_names_, model.schemas_, strict=True):
            if not schema:
                continue
            if name:
                self.add_lines(f"{name}:")
            tables.append({"name": name, **self._add_column_lines(schema)})
        self.add_fields(tables=tables)

    def _add_column_lines(self, schema: Schema) -> dict[str, Any]:
        """Add the lines on the columns of `schema`, and return the corresponding JSON fields."""
        searched = [schema.get_name(index) for index in schema.used]
        exclusion_reasons = {schema.get_name(index): reason for index, reason in schema.left_out.items()}
        names_by_title = {"Columns searched": searched}
        for name, reason in exclusion_reasons.items():
            names_by_title.setdefault(f"Left out ({reason})", []).append(name)
        for title, names in names_by_title.items():
            self.add_lines(f"{title}: {format_truncated_list(names, MAX_LISTED_COLUMNS)}")
        self.add_lines("")
        return {"columns": searched, "left_out": exclusion_reasons}

    def add_label_counts(self, counts: LabelCounts, cluster_names: Mapping[int, str]) -> None:
        sizes = counts.by_label.reindex(range(counts.by_label.index.max() + 1), fill_value=0).tolist()
        nonzero_sizes = [size for size in sizes if size > 0]
        n_rows = counts.by_label.sum()
        n_noise = n_rows - sum(sizes)
        reasons = {reason: row_count for reason, row_count in counts.by_reason.items() if reason and row_count}
        ari = counts.compute_ari()
        self.add_fields(
            n_rows=n_rows, n_clusters=len(nonzero_sizes), sizes=sizes, n_noise=n_noise, ari=ari, reasons=reasons
        )
        self.add_fields(cluster_names=cluster_names)

        line = f"{format_count(n_rows, 'row')} in {format_count(len(nonzero_sizes), 'cluster')}"
        if len(nonzero_sizes) > 1:
            line += f": {_format_sizes(nonzero_sizes)}"
        if n_noise:
            line += f", and {n_noise:,} in none (-1)"
        self.add_lines(line)
        for cluster, name in list(cluster_names.items())[:MAX_LISTED_CLUSTERS]:
            self.add_lines(f"  {name} (cluster {cluster}): {format_count(counts.by_label.get(cluster, 0), 'row')}")
        for reason, row_count in reasons.items():
            self.add_lines(f"  -1 for {format_count(row_count, 'row')}: {reason}")
        if ari is not None:
            self.add_lines(f"Agreement with the true labels: ARI {ari:.3f} (1 is perfect, 0 is chance)")

    def add_shares(self, shares: pd.DataFrame | None, cluster_names: Mapping[int, str]) -> None:
        """Add the table of `compare_shares`, which is None for a model without profiles."""
        self.add_fields(shares=None if shares is None else shares.reset_index().to_dict("records"))
        if shares is not None:
            self.add_lines("", *_format_shares(shares, cluster_names), "")

    def add_assessment(self, assessment: Assessment) -> None:
        self.add_fields(verdict=assessment.headline.text, cautions=assessment.warnings)
        if assessment.headline.rationale:
            self.add_lines(assessment.headline.rationale)
        self.add_lines(*(f"Caution: {warning}" for warning in assessment.warnings))

    def add_clusters(self, diagnostics: ModelDiagnostics) -> None:
        """Add the clusters' descriptions, the changes since a previous model, and the alternative partitions."""
        names = diagnostics.model.cluster_names_
        for key, table, format_lines in (
            ("clusters", diagnostics.descriptions, partial(_format_descriptions, names=names)),
            ("changes", diagnostics.changes, partial(_format_changes, names=names)),
            ("alternatives", diagnostics.alternatives, _format_alternatives),
        ):
            if table is not None:
                self.add_fields(**{key: table.reset_index().to_dict("records")})
                self.add_lines("", *format_lines(table))

    def add_described_columns(self, diagnostics: ModelDiagnostics) -> None:
        """Add each cluster's mean or rates for the columns of `--describe`."""
        statistics = diagnostics.described_statistics
        self.add_fields(described=[statistic._asdict() for statistic in statistics])
        for _, group in groupby(statistics, key=lambda statistic: statistic.column):
            lines = format_described_column(list(group), diagnostics.model.cluster_names_, MAX_LISTED_CLUSTERS)
            self.add_lines("", *lines)

    def add_views(self, model: ManyViewClustering) -> None:
        weights = dict(zip(model.view_names_, model.view_weights_, strict=True))
        self.add_fields(view_weights=weights, front_size=len(model.front_), chosen=model.front_.chosen)
        if model.n_clusters_ > 1:
            self.add_lines("", f"Chosen without labels from a Pareto front of {len(model.front_)}. Each view's weight:")
            for name, weight in sorted(weights.items(), key=lambda item: -item[1]):
                self.add_lines(f"  {weight:4.0%}  {name}")

    def add_formula(self, diagnostics: SingleTableDiagnostics) -> None:
        model = diagnostics.model
        dissimilarity = diagnostics.dissimilarity
        terms = {}
        for index in sorted(dissimilarity.columns):
            prefix = "d" if index in dissimilarity.terminals else "x"
            terms[f"{prefix}{index}"] = model.schema_.get_name(index)
        self.add_fields(formula=str(dissimilarity), terms=terms, clusterer=model.clusterer_, fitness=model.fitness_)
        if model.n_clusters_ < 2:
            return
        self.add_lines("", f"Clusterer: {model.clusterer_}")
        if diagnostics.cluster_shape_note:
            self.add_lines(diagnostics.cluster_shape_note)
        difference = "absolute difference or mismatch" if dissimilarity.categorical else "absolute difference"
        self.add_lines(f"Dissimilarity, where d[column] is two rows' {difference}:")
        self.add_lines(indent(dissimilarity.to_text(max_length=MAX_FORMULA_LENGTH), "  "))

    def add_files(self, paths: list[Path], label_column: str) -> None:
        self.add_fields(files=paths, label_column=label_column)
        self.add_lines("", f"Wrote {', '.join(path.name for path in paths)} in {paths[0].parent}")
        if label_column != "cluster":
            self.add_lines(f"The table has a column 'cluster' already, so the labels are in {label_column!r}.")


def _format_sizes(sizes: Sequence[int]) -> str:
    terms = [f"{size:,}" for size in sizes[:MAX_LISTED_CLUSTERS]]
    if len(sizes) > MAX_LISTED_CLUSTERS:
        terms.append("...")
    return " + ".join(terms)


def _format_descriptions(descriptions: pd.DataFrame, names: Mapping[int, str]) -> Iterator[str]:
    for cluster in descriptions[:MAX_LISTED_CLUSTERS].itertuples():
        reference = format_cluster_reference(cluster.Index, names)
        yield f"Cluster {reference} ({format_percent(cluster.share)}): {cluster.description}"
        if cluster.rule:
            quality = f"precision {format_percent(cluster.precision)}, recall {format_percent(cluster.recall)}"
            yield f"  Rule: {cluster.rule} ({quality})"
    if len(descriptions) > MAX_LISTED_CLUSTERS:
        yield f"... and {len(descriptions) - MAX_LISTED_CLUSTERS:,} more; --json lists them all."


def _format_shares(shares: pd.DataFrame, names: Mapping[int, str]) -> Iterator[str]:
    shares = shares[(shares["before"] > 0) | (shares["after"] > 0)]
    yield "Share of the rows (* is a significant change):"
    yield "  at the fit     now"
    for cluster, before, after, has_changed in shares[:MAX_LISTED_CLUSTERS].itertuples():
        name = "No cluster" if cluster < 0 else f"Cluster {format_cluster_reference(cluster, names)}"
        yield f"  {format_percent(before):>10} {format_percent(after):>7} {'*' if has_changed else ' '} {name}"
    if len(shares) > MAX_LISTED_CLUSTERS:
        yield f"  ... and {len(shares) - MAX_LISTED_CLUSTERS:,} more; --json lists them all."


def _format_changes(changes: pd.DataFrame, names: Mapping[int, str]) -> Iterator[str]:
    yield "Since the previous model, on these rows:"
    for cluster in changes.itertuples():
        sizes = f"{cluster.size_before:,} to {cluster.size:,} rows"
        reference = format_cluster_reference(cluster.Index, names)
        yield f"  Cluster {reference}: {cluster.change}, {sizes}. {cluster.note}".rstrip()


def _format_alternatives(alternatives: pd.DataFrame) -> Iterator[str]:
    yield "Alternative numbers of clusters (* is the chosen one; -k N asks for another):"
    yield "  clusters    score  agreement  sizes"
    for alternative in alternatives.sort_index().itertuples():
        marker = "*" if alternative.chosen else " "
        score = format_decimal(alternative.score)
        agreement = format_decimal(alternative.agreement)
        yield f"  {marker}{alternative.Index:7} {score:>8} {agreement:>10}  {_format_sizes(alternative.sizes)}"
