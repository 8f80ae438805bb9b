"""Each cluster's marker columns: those in which it differs most from the other clusters, by Cliff's delta."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from symdis.data.disclosure import MIN_GROUP_SIZE, round_means, round_to_grid
from symdis.data.schema import Schema
from symdis.prediction.descriptors import DescriptorTable

OTHER_MEAN_STEP_FRACTION = 0.002  # of its difference from the cluster's mean


@dataclass(frozen=True)
class MarkerStatistics:
    """The statistics of each descriptor in each cluster. They are NaN where a cluster has under five values."""

    columns: np.ndarray  # (n_descriptors,): indices in the table
    conditions: tuple[str, ...]  # a predicate such as 'is "basic"', or "" for a numeric column
    effect_sizes: np.ndarray  # (n_clusters, n_descriptors)
    means: np.ndarray  # (n_clusters, n_descriptors); of a predicate, its rate

    def __post_init__(self) -> None:
        has_one_shape = self.effect_sizes.shape == self.means.shape
        if not has_one_shape or not self.means.shape[1:] == self.columns.shape == (len(self.conditions),):
            raise ValueError("the marker statistics differ in shape")

    @classmethod
    def from_descriptors(cls, table: DescriptorTable, rounded_centres: np.ndarray) -> Self:
        """Summarize `table`. `rounded_centres` (n_clusters, n_columns) supplies the means of the numeric columns."""
        columns = np.array([descriptor.column for descriptor in table.descriptors], np.int64)
        conditions = tuple(descriptor.true_text for descriptor in table.descriptors)
        is_predicate = np.array(list(map(bool, conditions)), bool)
        is_observed = ~np.isnan(table.values)
        # A cluster of under five rows is in no comparison, which would disclose its values.
        is_large = np.count_nonzero(table.cluster_weights, axis=1) >= MIN_GROUP_SIZE
        weights = table.cluster_weights * is_large[:, None]
        observed_weights = weights @ is_observed.T
        observed_counts = np.sign(weights) @ is_observed.T
        is_disclosive = np.minimum(observed_counts, observed_counts.sum(axis=0) - observed_counts) < MIN_GROUP_SIZE

        with np.errstate(all="ignore"):
            ranks = _compute_weighted_ranks(table.ranks, is_observed * weights.sum(axis=0))
            mean_ranks = weights @ (ranks * is_observed).T / observed_weights
            other_fractions = 1 - observed_weights / observed_weights.sum(axis=0)
            effect_sizes = (2 * mean_ranks - 1) / other_fractions  # the Mann-Whitney identity
            rates = weights @ table.values[is_predicate].T / observed_weights[:, is_predicate]
            effective_counts = observed_weights / weights.max(axis=1, keepdims=True)
        means = rounded_centres[:, columns]
        means[:, is_predicate] = round_means(rates, 1, effective_counts[:, is_predicate])
        effect_sizes = np.where(is_disclosive, np.nan, round_means(effect_sizes, 1, effective_counts))
        return cls(columns, conditions, effect_sizes, means)

    def to_frame(
        self, schema: Schema, clusters: np.ndarray, fractions: np.ndarray, n_features: int | None
    ) -> pd.DataFrame:
        """Return the table of `rank_features`. `fractions` are the weights of `clusters`."""
        other_weights = fractions * (1 - np.eye(len(clusters)))
        with np.errstate(all="ignore"):
            other_means = other_weights @ np.nan_to_num(self.means) / (other_weights @ ~np.isnan(self.means))
        other_means = round_to_grid(other_means, OTHER_MEAN_STEP_FRACTION * np.abs(other_means - self.means))
        cluster_indices, descriptor_indices = np.nonzero(np.abs(self.effect_sizes) > 0)
        cells = cluster_indices, descriptor_indices
        effect_sizes = self.effect_sizes[cells]
        table = pd.DataFrame(
            {
                "cluster": clusters[cluster_indices],
                "column": pd.array(list(map(schema.get_name, self.columns[descriptor_indices])), "str"),
                "condition": pd.array(self.conditions, "str")[descriptor_indices],
                "effect_size": effect_sizes,
                "mean": self.means[cells],
                "other_mean": other_means[cells],
            }
        )
        # Of the two levels of a binary column, the more frequent one in the cluster comes first.
        order = np.lexsort((effect_sizes < 0, -np.abs(effect_sizes), cluster_indices))
        table = table.iloc[order].drop_duplicates(["cluster", "column"])
        if n_features is not None:
            table = table.groupby("cluster").head(n_features)
        return table.reset_index(drop=True)


def _compute_weighted_ranks(ranks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Convert the mid-ranks `ranks` to mid-ranks under `weights`, without sorting. Both are (n_descriptors, n_rows)."""
    descriptor_count, row_count = ranks.shape
    bin_count = 2 * row_count  # distinct mid-ranks differ by at least 1 / row_count
    bins = (ranks * bin_count).astype(np.int64) + bin_count * np.arange(descriptor_count)[:, None]
    histograms = np.bincount(bins.ravel(), weights.ravel(), descriptor_count * bin_count).reshape(-1, bin_count)
    cumulative_weights = histograms.cumsum(axis=1)
    return ((cumulative_weights - histograms / 2) / cumulative_weights[:, -1:]).ravel()[bins]
