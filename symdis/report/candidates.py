"""Diagnostics of the partitions in `candidates_`, computed from their labels without evolving a formula."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from symdis.data.disclosure import round_means
from symdis.data.scaling import scale_columns
from symdis.ensemble.association import follows_column
from symdis.report.columns import ReportColumns, impute_table
from symdis.report.described import DescribedStatistic, compute_described_statistics
from symdis.report.diagnostics import ModelDiagnostics, compute_mixed_distances
from symdis.report.embedding import Embeddings, compute_aggregated_embeddings
from symdis.report.partition import PartitionDiagnostics
from symdis.report.sampling import sample_stratified_indices
from symdis.report.single_table import SingleTableDiagnostics

SAMPLE_SIZE = 500  # for the map and the descriptions


class Candidate(NamedTuple):
    """A row of `candidates_`."""

    number: int
    shares: tuple[float, ...]
    leading_columns: tuple[str, ...]
    restated_columns: tuple[str, ...]
    followed_columns: tuple[str, ...]  # among the described ones
    partition: PartitionDiagnostics | None  # None if the table does not reproduce its labels


class CandidateDiagnostics(PartitionDiagnostics):
    """A partition of the rows that the cluster ensemble used. Its map is Euclidean, on `leading_columns`."""

    # A cluster may differ from one of another candidate by a single row, whose category exact counts would disclose.
    has_exact_counts = False

    def __init__(self, labels: np.ndarray, columns: ReportColumns, leading_columns: tuple[str, ...]) -> None:
        super().__init__(labels, columns, {})
        self.sample_indices = sample_stratified_indices(self.labels, SAMPLE_SIZE)
        self._leading_columns = leading_columns

    @cached_property
    def aggregated_embeddings(self) -> Embeddings | None:
        is_selected = np.array(
            [not self._leading_columns or name in self._leading_columns for name in self.columns.names]
        )
        is_categorical = self.columns.is_categorical[is_selected]
        values = self.columns.extract_values(self.sample_indices)[:, is_selected]
        scaled = scale_columns(impute_table(values, is_categorical), is_categorical)
        if not scaled.values.size:
            return None
        distances = compute_mixed_distances(scaled.values, scaled.categorical)
        return compute_aggregated_embeddings({"leading columns": distances}, self.sample_labels)

    @cached_property
    def described_statistics(self) -> list[DescribedStatistic]:
        return list(map(self._round_rates, compute_described_statistics(self.columns, self.labels)))

    def _round_rates(self, statistic: DescribedStatistic) -> DescribedStatistic:
        if statistic.level is None:  # means are rounded already
            return statistic
        rates = {label: float(round_means(rate, 1, self.sizes[label])) for label, rate in statistic.by_cluster.items()}
        return statistic._replace(overall=float(round_means(statistic.overall, 1, len(self.labels))), by_cluster=rates)


def list_candidates(diagnostics: ModelDiagnostics) -> list[Candidate]:
    """Return the model's candidates, the chosen one first; or nothing if it has fewer than two."""
    table = diagnostics.model.candidates_ if diagnostics.is_evolved else None
    if not isinstance(diagnostics, SingleTableDiagnostics) or table is None or len(table) < 2:
        return []
    labels = diagnostics.find_candidate_labels()
    columns = diagnostics.columns if labels is None else diagnostics.columns.take_rows(labels.index.to_numpy())
    candidates = []
    for row in table.sort_values("chosen", ascending=False, kind="stable").itertuples():
        partition: PartitionDiagnostics | None = diagnostics if row.chosen else None
        followed_columns: tuple[str, ...] = ()
        if labels is not None:
            row_labels = labels[row.Index].to_numpy()
            partition = partition or CandidateDiagnostics(row_labels, columns, row.leading_columns)
            followed_columns = _find_followed_columns(columns.described, row_labels)
        candidates.append(
            Candidate(row.Index, row.shares, row.leading_columns, row.restates, followed_columns, partition)
        )
    return candidates


def _find_followed_columns(described: dict[str, pd.Series], labels: np.ndarray) -> tuple[str, ...]:
    return tuple(name for name, cells in described.items() if follows_column(cells, labels))
