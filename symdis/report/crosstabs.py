"""Contingency tables of categorical columns against the cluster labels."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from symdis.data.disclosure import MIN_GROUP_SIZE, round_means
from symdis.data.inference import normalize_strings
from symdis.data.sampling import sample_uniform_indices

MAX_DISPLAYED_LEVELS = 12
MAX_RANKED_COLUMNS = 200
MAX_RANKED_LEVELS = 200
RANKING_SAMPLE_SIZE = 5_000

# A column is categorical if its levels repeat this often on average. A small table needs fewer repeats.
MIN_ROWS_PER_LEVEL = 10
SMALL_TABLE_MIN_ROWS_PER_LEVEL = 3
SMALL_TABLE_MAX_LEVELS = 5


class Crosstab(NamedTuple):
    name: str
    levels: list[str]  # by descending frequency
    counts: np.ndarray  # (n_levels, n_clusters)
    other_counts: np.ndarray  # (n_clusters,): rows whose level is not in `levels`
    missing_counts: np.ndarray  # (n_clusters,)
    association: float  # bias-corrected Cramér's V

    @property
    def totals(self) -> np.ndarray:
        return self.counts.sum(axis=0) + self.other_counts + self.missing_counts

    def round_counts(self) -> Crosstab:
        """Return the table with counts so rounded that they do not reveal the level of one more or one fewer row."""
        totals = np.maximum(self.totals, 1)
        counts, other_counts, missing_counts = (
            totals * round_means(counts / totals, 1, totals)
            for counts in (self.counts, self.other_counts, self.missing_counts)
        )
        return self._replace(counts=counts, other_counts=other_counts, missing_counts=missing_counts)

    def find_mode(self, cluster_index: int) -> tuple[str, float]:
        """Return a cluster's most frequent level and its fraction, or ("", 0) if an omitted level might be the mode."""
        counts = self.counts[:, cluster_index]
        if not self.levels or counts.max() <= self.other_counts[cluster_index]:
            return "", 0.0
        return self.levels[counts.argmax()], counts.max() / self.totals[cluster_index]


def compute_crosstab(name: str, column: pd.Series, labels: np.ndarray, clusters: np.ndarray) -> Crosstab:
    """Count the levels of `column` in each of `clusters`. Levels of under `MIN_GROUP_SIZE` rows are merged."""
    codes, levels = factorize_levels(column)
    contingency = _compute_contingency(codes, len(levels), labels)
    level_counts = contingency[1:].sum(axis=1)
    displayed_count = min(MAX_DISPLAYED_LEVELS, int(np.count_nonzero(level_counts >= MIN_GROUP_SIZE)))
    displayed_codes, other_codes = np.split(np.argsort(-level_counts, kind="stable"), [displayed_count])
    counts = contingency[1:, clusters + 1]
    return Crosstab(
        name,
        levels=list(levels[displayed_codes]),
        counts=counts[displayed_codes],
        other_counts=counts[other_codes].sum(axis=0),
        missing_counts=contingency[0, clusters + 1],
        association=compute_cramers_v(contingency[1:]),
    )


def merge_small_clusters(labels: np.ndarray) -> np.ndarray:
    """Return `labels` with each cluster of under `MIN_GROUP_SIZE` rows merged into the largest one.

    Omitting such a cluster from a cross-table would not hide it: its counts are the totals minus the other clusters'.
    """
    sizes = np.bincount(labels + 1)
    return np.where(sizes[labels + 1] < MIN_GROUP_SIZE, sizes.argmax() - 1, labels)


def rank_by_association(columns: Mapping[str, pd.Series], labels: np.ndarray) -> dict[str, float]:
    """Return Cramér's V between `labels` and each of `columns` whose values repeat, in descending order."""
    indices = sample_uniform_indices(len(labels), RANKING_SAMPLE_SIZE)
    associations = {}
    for name, column in list(columns.items())[:MAX_RANKED_COLUMNS]:
        codes, levels = factorize_levels(column.iloc[indices])
        if 2 <= len(levels) <= min(MAX_RANKED_LEVELS, compute_max_level_count(int((codes >= 0).sum()))):
            associations[name] = compute_cramers_v(_compute_contingency(codes, len(levels), labels[indices])[1:])
    return dict(sorted(associations.items(), key=lambda item: -item[1]))


def compute_cramers_v(contingency: np.ndarray) -> float:
    """Return Cramér's V, in [0, 1], of a 2-D table of counts, with Bergsma's bias correction."""
    counts = contingency[contingency.any(axis=1)][:, contingency.any(axis=0)]
    total = counts.sum()
    degrees_of_freedom = np.array(counts.shape) - 1
    if degrees_of_freedom.min() < 1:
        return 0.0
    phi_squared = (counts**2 / np.outer(counts.sum(axis=1), counts.sum(axis=0))).sum() - 1
    corrected_phi_squared = phi_squared - degrees_of_freedom.prod() / (total - 1)
    upper_bound = (degrees_of_freedom - degrees_of_freedom**2 / (total - 1)).min()
    if upper_bound <= 0:
        return 0.0
    return float(np.sqrt(np.clip(corrected_phi_squared / upper_bound, 0, 1)))


def list_cluster_members(texts: np.ndarray, labels: np.ndarray, clusters: np.ndarray) -> list[list[str]]:
    """Return the distinct nonempty `texts` in each of `clusters`, in row order."""
    is_present = texts != ""
    return [pd.unique(texts[(labels == cluster) & is_present]).tolist() for cluster in clusters]


def compute_max_level_count(value_count: int) -> float:
    """Return the highest number of levels at which a column of `value_count` values counts as categorical."""
    small_table_limit = min(value_count / SMALL_TABLE_MIN_ROWS_PER_LEVEL, SMALL_TABLE_MAX_LEVELS)
    return max(value_count / MIN_ROWS_PER_LEVEL, small_table_limit)


def factorize_levels(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's code, which is -1 for a missing value, and the sorted normalized strings that codes index."""
    try:
        value_codes, unique_values = pd.factorize(column)
    except TypeError:  # unhashable cells, such as lists
        value_codes, unique_values = pd.factorize(column.map(str, na_action="ignore"))
    level_codes, levels = pd.factorize(normalize_strings(pd.Series(unique_values)), sort=True)
    return np.append(level_codes, -1)[value_codes], np.asarray(levels)


def _compute_contingency(codes: np.ndarray, level_count: int, labels: np.ndarray) -> np.ndarray:
    """Return the counts by code and label. Row 0 counts missing values, and column 0 counts label -1."""
    column_count = labels.max() + 2
    cell_indices = (codes + 1) * column_count + labels + 1
    return np.bincount(cell_indices, minlength=(level_count + 1) * column_count).reshape(-1, column_count)
