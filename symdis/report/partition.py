"""The statistics that depend only on a table and its cluster labels, and so exist for every candidate."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from symdis.data.disclosure import MIN_GROUP_SIZE
from symdis.data.schema import Schema
from symdis.prediction.profiles import ClusterProfiles
from symdis.report.columns import ReportColumns
from symdis.report.described import DescribedStatistic, compute_described_statistics
from symdis.report.embedding import Embeddings
from symdis.report.quantiles import QuantileProfiles, compute_quantile_profiles
from symdis.report.style import format_cluster_name

MAX_DISPLAYED_CLUSTERS = 60
MAX_DISPLAYED_MARKERS = 8


class PartitionDiagnostics:
    """Statistics of one partition of the rows of `columns`. Each is computed on first use.

    Attributes
    ----------
    labels : ndarray of shape (n_rows,)
    sizes : ndarray
        Row counts, indexed by label.
    displayed_clusters : ndarray
        The labels of the `MAX_DISPLAYED_CLUSTERS` largest clusters, ascending.
    displayed_labels : ndarray
        `displayed_clusters`, followed by -1 if any row has that label.
    profiled_labels : ndarray
        The `displayed_labels` of at least `MIN_GROUP_SIZE` rows. Statistics of fewer rows would disclose them.
    sample_indices : ndarray
        The ascending indices of the rows that pairwise statistics use. A subclass sets them.
    """

    sample_indices: np.ndarray
    has_exact_counts = True  # otherwise, cross-tables show only rounded rates

    def __init__(self, labels: np.ndarray, columns: ReportColumns, cluster_names: Mapping[int, str]) -> None:
        self.labels = np.asarray(labels, dtype=np.int64)
        self.columns = columns
        self.cluster_names = cluster_names
        self.sizes = np.bincount(self.labels + 1, minlength=2)[1:]
        self.n_noise = len(self.labels) - int(self.sizes.sum())
        self.n_clusters = int(np.count_nonzero(self.sizes))
        clusters_by_size = np.argsort(-self.sizes, kind="stable")
        self.displayed_clusters = np.sort(clusters_by_size[: min(self.n_clusters, MAX_DISPLAYED_CLUSTERS)])
        self.displayed_labels = np.append(self.displayed_clusters, -1) if self.n_noise else self.displayed_clusters
        displayed_sizes = np.append(self.sizes, self.n_noise)[self.displayed_labels]
        self.profiled_labels = self.displayed_labels[displayed_sizes >= MIN_GROUP_SIZE]

    def get_size(self, label: int) -> int:
        return self.n_noise if label < 0 else int(self.sizes[label])

    def format_name(self, label: int) -> str:
        return format_cluster_name(label, self.cluster_names)

    @property
    def sample_labels(self) -> np.ndarray:
        return self.labels[self.sample_indices]

    @property
    def aggregated_embeddings(self) -> Embeddings | None:
        """The maps of the sampled rows, in groups."""
        raise NotImplementedError

    @cached_property
    def quantile_profiles(self) -> QuantileProfiles:
        return compute_quantile_profiles(self.columns, self.labels, self.profiled_labels)

    @cached_property
    def described_statistics(self) -> list[DescribedStatistic]:
        return list(compute_described_statistics(self.columns, self.labels))

    @cached_property
    def descriptions(self) -> pd.DataFrame | None:
        """The table of `describe()`; None without two clusters and a searched column."""
        return self._compute_descriptions() if self.n_clusters > 1 and self.columns.searched else None

    @cached_property
    def markers(self) -> dict[int, pd.DataFrame]:
        """The first rows of `rank_features()`, by cluster."""
        if self.descriptions is None:
            return {}
        return dict(list(self._rank_features().groupby("cluster")))

    def _compute_descriptions(self) -> pd.DataFrame:
        sizes = self.sizes[self._sample_profiles.clusters]
        return self._sample_profiles.to_frame().assign(size=sizes, share=sizes / len(self.labels))

    def _rank_features(self) -> pd.DataFrame:
        profiles = self._sample_profiles
        assert profiles.markers is not None
        return profiles.markers.to_frame(self._schema, profiles.clusters, profiles.fractions, MAX_DISPLAYED_MARKERS)

    @cached_property
    def _schema(self) -> Schema:
        return Schema(tuple(self.columns.searched))

    @cached_property
    def _sample_profiles(self) -> ClusterProfiles:
        values = self.columns.extract_values(self.sample_indices)
        return ClusterProfiles.from_labels(self._schema, values, self.sample_labels, np.flatnonzero(self.sizes))
