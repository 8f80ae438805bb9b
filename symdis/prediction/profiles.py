"""Cluster profiles in the table's own columns: a centre, markers, a description and a rule for each cluster.

They are computed during the fit on a bounded, top-coded sample, and only rounded summaries are stored. A cluster of
under five rows gets none.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from symdis.data.disclosure import MIN_GROUP_SIZE, top_code
from symdis.data.ordinal import find_nearest_label
from symdis.data.schema import Schema
from symdis.prediction.centres import WeightedSample, compute_centres, find_cluster_indices, round_centres
from symdis.prediction.descriptions import generate_descriptions
from symdis.prediction.descriptors import DescriptorTable
from symdis.prediction.markers import MarkerStatistics
from symdis.prediction.rules import generate_rules

CENTRE_SAMPLE_CELLS = 2_000_000
RULE_SAMPLE_SIZE = 2_000


@dataclass(frozen=True)
class ClusterProfiles:
    """Each field has one entry per cluster."""

    clusters: np.ndarray
    sizes: np.ndarray
    fractions: np.ndarray  # of the total row weight
    centres: np.ndarray  # (n_clusters, len(schema.used)); NaN for a mean of fewer than five rows
    descriptions: tuple[str, ...]
    rules: tuple[str, ...]
    precision: np.ndarray
    recall: np.ndarray
    markers: MarkerStatistics | None = None  # None in a model of format version 2

    @classmethod
    def from_labels(
        cls, schema: Schema, values: Any, labels: np.ndarray, clusters: np.ndarray, weights: np.ndarray | None = None
    ) -> Self:
        """Profile the clusters of a table.

        Parameters
        ----------
        values : dense or sparse array of shape (n_rows, len(schema))
            The table as `schema` encodes it.
        labels : ndarray of shape (n_rows,)
            A value of `clusters`, or -1.
        clusters : ndarray of shape (n_clusters,)
            In ascending order.
        weights : ndarray of shape (n_rows,), optional
        """
        n_clusters = len(clusters)
        cluster_indices = find_cluster_indices(labels, clusters)
        if weights is None:
            weights = np.ones(len(labels))
        sizes = np.bincount(cluster_indices, minlength=n_clusters)[:n_clusters]
        total_weights = np.bincount(cluster_indices, weights, minlength=n_clusters)[:n_clusters]
        is_small = np.bincount(cluster_indices[weights > 0], minlength=n_clusters)[:n_clusters] < MIN_GROUP_SIZE

        sample_size = max(RULE_SAMPLE_SIZE, CENTRE_SAMPLE_CELLS // len(schema))
        sample = WeightedSample(values, cluster_indices, weights).draw_subsample(sample_size)
        sample = sample._replace(values=top_code(sample.values, schema.categorical))
        centres = compute_centres(schema, sample, n_clusters)
        centres[is_small] = np.nan
        descriptors = DescriptorTable(schema, sample.draw_subsample(RULE_SAMPLE_SIZE), centres)
        rules = list(generate_rules(descriptors, is_small))
        rounded_centres = round_centres(schema, sample, centres)
        return cls(
            clusters=clusters,
            sizes=sizes,
            fractions=total_weights / weights.sum(),
            centres=rounded_centres[:, schema.used],
            descriptions=tuple(generate_descriptions(descriptors, clusters, is_small)),
            rules=tuple(rule.text for rule in rules),
            precision=np.array([rule.precision for rule in rules]),
            recall=np.array([rule.recall for rule in rules]),
            markers=MarkerStatistics.from_descriptors(descriptors, rounded_centres),
        )

    @property
    def unassigned_count(self) -> int:
        """The number of training rows with label -1, estimated from their weight; 1 if there is no cluster."""
        assigned_fraction = self.fractions.sum()
        return round(self.sizes.sum() * (1 / assigned_fraction - 1)) if assigned_fraction else 1

    def to_frame(self) -> pd.DataFrame:
        """Return the table of `describe`."""
        columns = {
            "size": self.sizes,
            "share": self.fractions,
            "description": self.descriptions,
            "rule": self.rules,
            "precision": self.precision,
            "recall": self.recall,
        }
        return pd.DataFrame(columns, index=pd.Index(self.clusters, name="cluster"))

    def to_centre_frame(self, schema: Schema) -> pd.DataFrame:
        """Return the centres with the column names and levels of `schema`."""
        names = [schema.get_name(index) for index in schema.used]
        table = pd.DataFrame(self.centres, pd.Index(self.clusters, name="cluster"), names)
        for index, levels in schema.levels.items():
            name = schema.get_name(index)
            table[name] = table[name].map(dict(enumerate(levels)))
        for index in schema.ordinal_indices:
            if not schema[index].rules.is_numbered:  # a numbered scale's mean is in its own units
                name = schema.get_name(index)
                table[name] = table[name].map(partial(find_nearest_label, schema[index]))
        return table
