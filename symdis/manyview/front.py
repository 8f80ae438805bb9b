"""The Pareto front of a many-view search, with labels for all rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from symdis.manyview.base_views import BaseViews
from symdis.manyview.fusion import ViewFusion
from symdis.manyview.local_search import relabel_by_size
from symdis.manyview.metrics import find_nearest_samples
from symdis.manyview.problem import ManyViewProblem
from symdis.manyview.search import Search
from symdis.manyview.tables import Table, validate_indices

_METRIC_WEIGHT_OFFSET = 0.01  # added to every metric's weight, so that only equal rows tie
_MIN_EXPLAINED_FRACTION = 1e-9


@dataclass(frozen=True, repr=False, eq=False)
class Front:
    """Distinct partitions, none of which dominates another.

    Attributes
    ----------
    labels : ndarray of shape (n_solutions, n_rows)
    objectives : ndarray of shape (n_solutions, n_views)
        The within-cluster fraction of each view's scatter. Lower is better.
    weights : ndarray of shape (n_solutions, n_views)
        The view weights that each partition was found under.
    scores : ndarray of shape (n_solutions,)
        The selection scores, which use no true labels. Higher is better.
    chosen : int
        The index of the solution that became `labels_`.
    view_names : tuple of str

    Examples
    --------
    >>> from symdis import ManyViewClustering
    >>> model = ManyViewClustering(2, random_state=0).fit([[0.0], [0.1], [0.2], [5.0], [5.2]])
    >>> model.front_.labels[model.front_.chosen].tolist()
    [0, 0, 0, 1, 1]
    """

    view_names: tuple[str, ...]
    objectives: np.ndarray
    weights: np.ndarray
    scores: np.ndarray
    chosen: int
    # Only the sampled rows' labels are stored. Each row takes the label of its nearest sampled row under one of a few
    # weightings of the metrics.
    partitions: np.ndarray  # (n_solutions, n_sampled_rows)
    nearest_sample_indices: np.ndarray  # (n_weightings, n_rows); -1 for a row without a label
    weighting_indices: np.ndarray  # (n_solutions,)

    def __post_init__(self) -> None:
        n_solutions = len(self.scores)
        if not (
            self.objectives.shape == self.weights.shape == (n_solutions, len(self.view_names))
            and len(self.partitions) == len(self.weighting_indices) == n_solutions
            and 0 <= self.chosen < n_solutions
        ):
            raise ValueError("the parts of the front differ in size")
        n_sampled_rows = self.partitions.shape[-1]
        validate_indices("partitions", self.partitions, ndim=2, stop=n_sampled_rows)
        validate_indices("nearest sample indices", self.nearest_sample_indices, ndim=2, start=-1, stop=n_sampled_rows)
        validate_indices("weighting indices", self.weighting_indices, ndim=1, stop=len(self.nearest_sample_indices))

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return f"Front({len(self)} solutions over {len(self.view_names)} views, chosen={self.chosen})"

    @property
    def labels(self) -> np.ndarray:
        return np.array([self.labels_of(solution) for solution in range(len(self))])

    @property
    def min_ari(self) -> float:
        """The lowest adjusted Rand index between the chosen partition and any other."""
        return min(adjusted_rand_score(self.partitions[self.chosen], partition) for partition in self.partitions)

    def labels_of(self, solution: int) -> np.ndarray:
        """Return `labels[solution]` without building the other rows."""
        return self.propagate_labels(solution, self.nearest_sample_indices[self.weighting_indices[solution]])

    def propagate_labels(self, solution: int, sample_indices: np.ndarray) -> np.ndarray:
        """Return the labels of the sampled rows `sample_indices` in `solution`. Index -1 gives label -1."""
        return np.append(self.partitions[solution], np.int16(-1))[sample_indices]

    def replace_chosen_labels(self, labels: np.ndarray) -> Self:
        """Return the front with the predictor's `labels` for the chosen solution. `partitions` is unchanged."""
        _, first_indices = np.unique(self.partitions[self.chosen], return_index=True)
        chosen_sample_indices = np.append(first_indices, -1)[labels]
        sample_indices = np.vstack(
            [self.nearest_sample_indices, chosen_sample_indices], dtype=self.nearest_sample_indices.dtype
        )
        weighting_indices = self.weighting_indices.copy()
        weighting_indices[self.chosen] = len(sample_indices) - 1
        used_weightings, weighting_indices = np.unique(weighting_indices, return_inverse=True)
        return replace(
            self, nearest_sample_indices=sample_indices[used_weightings], weighting_indices=weighting_indices
        )

    def anonymize_indices(self, row_indices: np.ndarray) -> Self:
        """Return the same labels in arrays that disclose nothing else. `row_indices` are the sampled rows.

        The order of the sample depends on the rows' ranks, and `nearest_sample_indices` names each row's nearest
        neighbor. So the sample is sorted into table order, and each row refers to the first sampled row that gives
        it the same labels.
        """
        table_order = np.argsort(row_indices)
        sample_indices = self.nearest_sample_indices.copy()
        for weighting in np.unique(self.weighting_indices):
            partitions = self.partitions[self.weighting_indices == weighting][:, table_order]
            _, first_indices, codes = np.unique(partitions, axis=1, return_index=True, return_inverse=True)
            representatives = first_indices[codes][np.argsort(table_order)]
            sample_indices[weighting] = np.append(representatives, -1)[sample_indices[weighting]]
        return replace(self, partitions=self.partitions[:, table_order], nearest_sample_indices=sample_indices)

    def to_frame(self) -> pd.DataFrame:
        """Return one row per solution: whether it was chosen, its score, and each view's objective and weight."""
        solutions = np.arange(len(self))
        columns = {"solution": solutions, "chosen": solutions == self.chosen, "score": self.scores}
        for prefix, values in (("objective", self.objectives), ("weight", self.weights)):
            columns |= {f"{prefix} {name}": column for name, column in zip(self.view_names, values.T, strict=True)}
        return pd.DataFrame(columns)


def build_front(
    search: Search, fusion: ViewFusion, base_views: BaseViews, tables: Sequence[Table], n_threads: int
) -> tuple[Front, np.ndarray]:
    """Select a solution from the Pareto set of `search`, and propagate all solutions' labels to the rows of `tables`.

    Return the front, and the chosen solution's view weights of shape (n_views,).
    """
    solutions = search.find_pareto_set()
    partitions = np.array([relabel_by_size(solution.labels) for solution in solutions], dtype=np.int16)
    objectives = np.array([solution.objectives for solution in solutions])
    weights = np.array([solution.weights for solution in solutions])
    chosen_index, scores = fusion.selector.select_partition(partitions)

    unblended_matrices = search.problem.arrays.matrices
    if base_views.has_several_tables:
        unblended_matrices = fusion.unblended_views.compute_matrices(search.problem.n_clusters)
    view_weights = _compute_view_weights(unblended_matrices, partitions[chosen_index])

    is_subsample = partitions.shape[1] < tables[0].n_rows
    weightings, weighting_indices = _select_weightings(base_views, view_weights, weights, is_subsample)
    weighting_indices[chosen_index] = 0
    sample_indices = find_nearest_samples(base_views.metrics, weightings, tables, n_threads)
    view_names = tuple(spec.name for spec in base_views.specs)
    front = Front(view_names, objectives, weights, scores, chosen_index, partitions, sample_indices, weighting_indices)
    return front, view_weights


def _compute_view_weights(matrices: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the fraction of each view's scatter that `labels` explains beyond chance, normalized to sum to 1."""
    n_rows, n_clusters = len(labels), int(labels.max()) + 1
    within_fractions = ManyViewProblem(matrices, np.zeros((n_rows, 1)), n_clusters).compute_objectives(labels)
    adjusted_r_squared = 1 - within_fractions * (n_rows - 1) / max(n_rows - n_clusters, 1)
    explained_fractions = np.maximum(adjusted_r_squared, _MIN_EXPLAINED_FRACTION)
    return explained_fractions / explained_fractions.sum()


def _select_weightings(
    base_views: BaseViews, chosen_weights: np.ndarray, solution_weights: np.ndarray, is_subsample: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return a few weightings of the metrics, the chosen solution's first, and the nearest one for each solution.

    A neighbor search for every solution would be too slow, so the single metrics approximate the other solutions.
    """
    n_metrics = len(base_views.metrics)
    view_to_metric = np.eye(n_metrics)[base_views.metric_indices]
    candidates = [chosen_weights @ view_to_metric]
    if is_subsample and n_metrics > 1:
        candidates += list(np.eye(n_metrics))
    weightings = np.array(candidates) + _METRIC_WEIGHT_OFFSET
    metric_weights = solution_weights @ view_to_metric
    weighting_indices = np.square(metric_weights[:, None] - weightings).sum(axis=2).argmin(axis=1)
    # The weights apply to raw dissimilarities, so divide by each metric's mean.
    weightings /= [view.matrix.mean() for view in base_views.matrices]
    weightings /= [view.scale for view in base_views.matrices]
    return weightings, weighting_indices
