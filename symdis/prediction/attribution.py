"""Decompose the margin between two clusters into contributions of the coordinates, and then of the input columns."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from symdis.formula.evaluation import to_column_major
from symdis.formula.features import Axis, Feature, Group, Relative, Unit, Value, evaluate_features
from symdis.formula.norms import match_weighted_sum
from symdis.formula.operators import Root
from symdis.neighbors.metrics import FormulaMetric
from symdis.prediction.classifier import (
    PrototypeClassifier,
    compute_differences,
    evaluate_on_differences,
    expand_to_table,
)

_EPSILON = 1e-100  # keeps a divisor positive


class Margins(NamedTuple):
    totals: np.ndarray  # (n_rows,): the runner-up's cost minus the assigned cluster's, in units of squared distance
    contributions: np.ndarray  # (n_rows, n_coordinates); each row sums to its total
    midpoints: np.ndarray  # (n_rows, n_coordinates), between the nearest points of the two clusters


def compute_margins(
    classifier: PrototypeClassifier, metric: FormulaMetric, rows: np.ndarray, cluster_pairs: np.ndarray
) -> Margins:
    """Return the margin of each of `rows` (n_rows, n_coordinates), with each coordinate's contribution.

    `cluster_pairs` (2, n_rows) holds the assigned clusters and the runners-up. `metric` must read every coordinate.
    """
    table = to_column_major(rows)
    coordinate_count, row_indices = len(table), np.arange(len(rows))
    costs = classifier.convert_to_squared_costs(classifier.compute_distances(metric, table))
    point_pairs = np.array(
        [np.where(classifier.labels[:, None] == clusters, costs, np.inf).argmin(axis=0) for clusters in cluster_pairs]
    )
    totals = costs[point_pairs[1], row_indices] - costs[point_pairs[0], row_indices]

    points = expand_to_table(classifier.points, metric, coordinate_count)[:, point_pairs]
    displacements = (table[:, None] - points).reshape(coordinate_count, -1)
    differences = compute_differences(metric, np.zeros((coordinate_count, 1)), displacements).reshape(points.shape)
    if classifier.feature_scales is not None:
        differences *= np.where(np.isnan(table)[:, None], 1, classifier.feature_scales.T[:, point_pairs])
    if classifier.scale is not None:
        differences *= np.sqrt(classifier.scale[point_pairs])
    contributions = _compute_swap_effects(metric, differences).T

    # Distribute the residual, such as an offset, in proportion to the contributions, or evenly if all are 0.
    weights = np.abs(contributions)
    weights[~contributions.any(axis=1)] = 1
    residuals = totals - contributions.sum(axis=1)
    contributions += residuals[:, None] * (weights / weights.sum(axis=1, keepdims=True))
    return Margins(totals, contributions, points.mean(axis=1).T)


def _compute_swap_effects(metric: FormulaMetric, differences: np.ndarray) -> np.ndarray:
    """Return the mean change in squared distance when one coordinate's difference is swapped between two points.

    `differences` (n_coordinates, 2, n_rows) are those to the assigned point and to the runner-up.
    """
    assigned, runner_up = differences[:, 0].copy(), differences[:, 1].copy()
    distances = evaluate_on_differences(metric, differences)
    effects = np.zeros(assigned.shape)
    formula = metric.formula
    norm = match_weighted_sum(formula.args[0] if isinstance(formula, Root) else formula)
    if norm and norm.squared == isinstance(formula, Root) and len(norm.columns) == len(assigned):
        # A weighted L1 or L2 norm has a closed form, which avoids one evaluation per coordinate.
        columns, weights = list(norm.columns), np.array(norm.weights)[:, None]
        sums = weights * (runner_up + assigned)[columns] if norm.squared else distances.sum(axis=0)
        effects[columns] = weights * (runner_up - assigned)[columns] * sums
        return effects
    for index in metric.columns:
        differences[index] = runner_up[index], assigned[index]
        changes = np.square(evaluate_on_differences(metric, differences)) - np.square(distances)
        differences[index] = assigned[index], runner_up[index]
        effects[index] = (changes[0] - changes[1]) / 2
    return effects


class FeatureAttribution:
    """Propagates the features' contributions to a margin back to the input columns.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
        The encoded rows.
    centres : ndarray of shape (n_clusters, n_columns)
    centre_pairs : ndarray of shape (2, n_rows)
        Indices into `centres` of each row's cluster and runner-up.

    Attributes
    ----------
    contributions : ndarray of shape (n_rows, n_columns)
        Accumulated by `propagate_contributions`.
    """

    def __init__(self, values: np.ndarray, centres: np.ndarray, centre_pairs: np.ndarray) -> None:
        self._values = values
        self._centres = centres
        self._centre_pairs = centre_pairs
        self.contributions = np.zeros(values.shape)

    def propagate_contributions(
        self, features: Sequence[Feature], contributions: np.ndarray, slopes: np.ndarray
    ) -> None:
        """Add the `contributions` of `features` to those of their input columns.

        `slopes` are the margin's change per unit of each feature. Both arrays have shape (n_rows, len(features)).
        """
        indices_by_key: dict[tuple[type, Any], list[int]] = defaultdict(list)
        for index, feature in enumerate(features):
            group = feature.group if isinstance(feature, Axis | Relative) else None
            indices_by_key[type(feature), group].append(index)
        for (feature_type, group), indices in indices_by_key.items():
            batch: list[Any] = [features[index] for index in indices]
            batch_contributions, batch_slopes = contributions[:, indices], slopes[:, indices]
            if feature_type is Value:
                self._add_to_columns([feature.column for feature in batch], batch_contributions)
            elif feature_type is Axis:
                weights = np.array([feature.weights for feature in batch])
                self._propagate_axes(group, weights, batch_contributions, batch_slopes)
            elif issubclass(feature_type, Relative):
                if feature_type is Unit:
                    norms = np.linalg.norm(evaluate_features(group.features, self._values), axis=1, keepdims=True)
                    batch_slopes = batch_slopes / np.where(norms > 0, norms, np.inf)
                inputs = [group.features[feature.index] for feature in batch]
                self.propagate_contributions(inputs, batch_contributions, batch_slopes)
            else:
                self.propagate_contributions([feature.source for feature in batch], batch_contributions, batch_slopes)

    def _add_to_columns(self, columns: list[int], contributions: np.ndarray) -> None:
        """`columns` may repeat."""
        entries = np.ones(len(columns)), (range(len(columns)), columns)
        self.contributions += contributions @ sparse.csr_array(entries, shape=(len(columns), self._values.shape[1]))

    def _propagate_axes(self, group: Group, weights: np.ndarray, contributions: np.ndarray, slopes: np.ndarray) -> None:
        """Split each axis's contribution by how far each input moves the row from the midpoint of the two centres."""
        assigned, runner_up = evaluate_features(group.features, self._centres)[self._centre_pairs]
        displacements = np.nan_to_num(evaluate_features(group.features, self._values) - (assigned + runner_up) / 2)
        # Centres differ slightly from the classifier's points. The residual goes to the inputs that separate them.
        separations = np.nan_to_num(np.abs(assigned - runner_up)) + _EPSILON
        magnitudes = np.abs(weights) + _EPSILON
        residuals = (contributions - slopes * (displacements @ weights.T)) / (separations @ magnitudes.T)
        input_slopes = slopes @ weights
        input_contributions = displacements * input_slopes + separations * (residuals @ magnitudes)
        self.propagate_contributions(group.features, input_contributions, input_slopes)
