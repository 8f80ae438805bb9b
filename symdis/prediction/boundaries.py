"""Adjust the decision boundaries of anonymized points, so that the training rows keep their labels.

`costs` has shape (n_rows, n_points), and is updated in place along with the classifier's `offset`.
"""

import math
from dataclasses import replace

import numpy as np

from symdis.data.disclosure import MIN_GROUP_SIZE, round_to_grid
from symdis.neighbors.space import Space
from symdis.prediction.anonymization import PointGeneralizer, compute_group_means
from symdis.prediction.classifier import PrototypeClassifier

MAX_SIZE_ADJUSTMENTS = 20  # per point; enlarging one cluster may shrink another
# The label changes that are accepted in exchange for a coarser point of a small cluster.
MAX_RELABELED_ROWS = 2
MAX_RELABELED_FRACTION = 0.02
THRESHOLD_STEP_DIVISOR = 5  # a threshold is rounded to about 1/5 of the interval that it lies in

_GAIN_TOLERANCE = 1e-9


def fit_boundaries(
    classifier: PrototypeClassifier, space: Space, top_coded: Space, labels: np.ndarray, min_fraction: float = 0.0
) -> PrototypeClassifier:
    """Generalize the points of under five rows, and set offsets so that the rows of `space` keep their `labels`.

    `top_coded` is the top-coded form of `space`. Each point keeps at least the fraction `min_fraction` of the rows.
    """
    assert classifier.sizes is not None
    metric, point_count = space.metric, len(classifier.points)
    is_small = classifier.sizes < MIN_GROUP_SIZE
    points = classifier.points.copy()
    scale = np.ones(point_count) if classifier.scale is None else classifier.scale.copy()
    offset = np.zeros(point_count) if classifier.offset is None else classifier.offset.copy()
    feature_scales = classifier.feature_scales
    if feature_scales is not None:
        feature_scales = np.where(is_small[:, None], 1.0, feature_scales)
    if is_small.any():
        # A small cluster's own cost parameters would describe its rows.
        scale[is_small] = 1.0 if is_small.all() else scale[~is_small].min()
        offset[is_small] = 0.0 if is_small.all() else offset[~is_small].max()
        # Two small clusters may coincide after top-coding, so each stays exact until it is generalized.
        points[is_small] = compute_group_means(space, labels)[metric.columns].T[classifier.labels[is_small]]
    sizes = np.maximum(classifier.sizes, MIN_GROUP_SIZE)
    fitted = replace(classifier, points=points, scale=scale, offset=offset, feature_scales=feature_scales, sizes=sizes)

    if classifier.scale is not None:
        costs = fitted.compute_costs(metric, space.table)
    else:
        distances = classifier.compute_distances(metric, space.table)
        if distances.min() < 0:  # offsets apply to squared distances, and squaring would reorder negative ones
            fitted = replace(fitted, scale=None, offset=None)
        if is_small.any():
            distances = fitted.compute_distances(metric, space.table)
        costs = fitted.convert_to_costs(distances)
    costs = costs.T.copy()

    if is_small.any():
        generalizer = PointGeneralizer(space, top_coded)
        for point_index in np.flatnonzero(is_small).tolist():
            _generalize_point(fitted, point_index, generalizer, space, labels, costs)
    if fitted.offset is not None:
        _correct_misclassifications(fitted.labels, offset, labels, costs)
        _restore_min_size(offset, costs, math.ceil(min_fraction * len(labels)))
    if classifier.scale is None and not offset.any():
        return replace(fitted, scale=None, offset=None)
    return fitted


def _generalize_point(
    classifier: PrototypeClassifier,
    point_index: int,
    generalizer: PointGeneralizer,
    space: Space,
    labels: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Replace a point, in place, by the coarsest substitute that keeps `labels`, or else the one that keeps most."""
    other_costs, gains = _compare_with_other_points(costs, point_index, classifier.labels, labels)
    tolerance = min(MAX_RELABELED_ROWS, MAX_RELABELED_FRACTION * len(labels))
    required_gain = gains[gains > 0].sum() - tolerance
    best_gain = -np.inf
    point_label = classifier.labels[[point_index]]
    scale, offset, feature_scales = (
        None if array is None else array[[point_index]]
        for array in (classifier.scale, classifier.offset, classifier.feature_scales)
    )
    for substitute in generalizer.generate_points(labels == point_label):
        point = substitute[None, space.metric.columns]
        candidate = PrototypeClassifier(point, point_label, scale, offset, feature_scales=feature_scales)
        point_costs = candidate.compute_costs(space.metric, space.table)[0]
        offset_change = 0.0 if offset is None else -find_best_threshold(point_costs - other_costs, gains, 0.0)
        margins = point_costs + offset_change - other_costs
        gain = gains[(margins < 0) | ((margins == 0) & (gains < 0))].sum()  # a tie counts as a loss
        if gain > best_gain + _GAIN_TOLERANCE:
            best_gain = gain
            classifier.points[point_index] = point[0]
            costs[:, point_index] = point_costs + offset_change
            if classifier.offset is not None and offset is not None:
                classifier.offset[point_index] = offset[0] + offset_change
        if gain >= required_gain - _GAIN_TOLERANCE:
            return


def _correct_misclassifications(
    point_labels: np.ndarray, offset: np.ndarray, labels: np.ndarray, costs: np.ndarray
) -> None:
    """Optimize, one at a time, the offset of each point that loses a row or takes one from another cluster."""
    nearest_indices = costs.argmin(axis=1)
    is_misclassified = point_labels[nearest_indices] != labels
    has_correct_label = point_labels == labels[is_misclassified, None]
    correct_indices = np.where(has_correct_label, costs[is_misclassified], np.inf).argmin(axis=1)
    for point_index in np.union1d(correct_indices, nearest_indices[is_misclassified]):
        other_costs, gains = _compare_with_other_points(costs, point_index, point_labels, labels)
        threshold = find_best_threshold(costs[:, point_index] - other_costs, gains, 0.0)
        offset[point_index] -= threshold
        costs[:, point_index] -= threshold


def _restore_min_size(offset: np.ndarray, costs: np.ndarray, min_size: int) -> None:
    """Lower the offset of the point with the fewest rows until every point has `min_size` rows."""
    for _ in range(MAX_SIZE_ADJUSTMENTS * len(offset)):
        sizes = np.bincount(costs.argmin(axis=1), minlength=len(offset))
        point_index = sizes.argmin()
        if sizes[point_index] >= min_size:
            return
        margins = costs[:, point_index] - np.delete(costs, point_index, axis=1).min(axis=1)
        required_margin = np.partition(margins, min_size - 1)[min_size - 1]
        threshold = find_best_threshold(margins, np.where(margins <= required_margin, 1.0, -1.0), 0.0)
        offset[point_index] -= threshold
        costs[:, point_index] -= threshold


def _compare_with_other_points(
    costs: np.ndarray, point_index: int, point_labels: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's lowest cost at any other point, and the gain in correct labels if this point takes the row.

    The rows of a cluster of under five rows are weighted as if it had five.
    """
    point_costs = costs[:, point_index].copy()
    costs[:, point_index] = np.inf
    other_indices = costs.argmin(axis=1)
    costs[:, point_index] = point_costs
    gains = (point_labels[point_index] == labels).astype(float) - (point_labels[other_indices] == labels)
    row_weights = np.maximum(MIN_GROUP_SIZE / np.bincount(labels), 1)[labels]
    return costs[np.arange(len(costs)), other_indices], gains * row_weights


def find_best_threshold(values: np.ndarray, gains: np.ndarray, default: float) -> float:
    """Return a threshold that maximizes the sum of `gains` over the `values` below it; `default` if that is optimal.

    It is a round number at the end of an optimal interval that is nearer to `default`, since the midpoint would
    disclose an outlier's value.
    """
    has_gain = gains != 0
    breakpoints, breakpoint_indices = np.unique(values[has_gain], return_inverse=True)
    total_gains = np.append(0, np.cumsum(np.bincount(breakpoint_indices, gains[has_gain])))
    is_optimal = total_gains >= total_gains.max() - _GAIN_TOLERANCE
    if is_optimal[np.searchsorted(breakpoints, default)] and default not in breakpoints:
        return default
    lower_bounds = np.append(-np.inf, breakpoints)[is_optimal]
    upper_bounds = np.append(breakpoints, np.inf)[is_optimal]
    nearest_index = np.abs(np.clip(default, lower_bounds, upper_bounds) - default).argmin()
    low, high = lower_bounds[nearest_index], upper_bounds[nearest_index]
    median_magnitude = np.median(np.abs(values))
    length = min(high - low, median_magnitude if median_magnitude != 0 else 1.0)
    threshold = low + length / 2 if default <= low else high - length / 2
    return float(round_to_grid(threshold, length / THRESHOLD_STEP_DIVISOR))
