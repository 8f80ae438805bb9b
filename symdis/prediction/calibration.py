"""Calibrate a classifier on its training rows, and compute the memberships and outlier scores that depend on it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import brentq

from symdis.data.disclosure import MIN_GROUP_SIZE, round_significant, top_code
from symdis.neighbors.metrics import Metric
from symdis.neighbors.space import BLOCK_PAIRS
from symdis.prediction.assignment import MAX_DISTANCE, Assignment, concatenate_assignments
from symdis.prediction.classifier import DEFAULT_TAIL_EXPONENT, PrototypeClassifier, expand_to_table
from symdis.prediction.overlap import estimate_accuracy

# Rejection radius
REJECTION_RADIUS_FACTOR = 3  # times the top-coded distance of a cluster's farthest training row
MIN_EXTENT_QUANTILE = 0.95  # of all training distances: a lower bound on that farthest distance
OUTLIER_RADIUS_BASE = 16.0  # a radius grows by powers of this to include an outlier, disclosing only its magnitude
OUTLIER_RADIUS_MARGIN = 1.001
CALIBRATION_DIGITS = 2

# Memberships
MIN_TAIL_EXPONENT = 0.1
MAX_TAIL_EXPONENT = 30.0  # real clusters have heavier tails than Gaussian ones
MIN_ODDS_AGAINST = 1e-4  # a sample cannot resolve smaller odds, which would only rank the clusters by their shapes
MAX_LIKELIHOOD_RATIO = 1 - 1e-9  # of another cluster to the assigned one

_TINY = 1 / MAX_DISTANCE


def calibrate_classifier(
    classifier: PrototypeClassifier,
    metric: Metric,
    assign_training_rows: Callable[[PrototypeClassifier], Assignment],
    coordinate_count: int,
) -> tuple[PrototypeClassifier, np.ndarray]:
    """Estimate `radius` and, if it is None, a `rejection_radius` that rejects no training row.

    Parameters
    ----------
    assign_training_rows : callable
        Assigns all training rows under a classifier. It is called once.
    coordinate_count : int
        The number of columns of the rows that `metric` takes.

    Returns
    -------
    The calibrated classifier, and the labels of all training rows.
    """
    provisional = replace(classifier, radius=np.ones(len(classifier.points)))
    assignment = assign_training_rows(provisional)
    to_nearest_point, to_other_cluster = _compute_point_separations(provisional, metric, coordinate_count)
    distances = assignment.distances
    if classifier.exact and len(classifier.points) > len(classifier.clusters):
        # The points are training rows, so use leave-one-out distances.
        distances = np.where(distances == 0, to_nearest_point[assignment.point_indices], distances)
    is_labeled = assignment.labels >= 0
    radius, extents, max_distances = _summarize_distances(
        classifier.labels, assignment.labels[is_labeled], np.abs(distances[is_labeled])
    )

    rejection_radius = classifier.rejection_radius
    if rejection_radius is None:
        rejection_radius = _compute_rejection_radii(extents, max_distances, to_other_cluster)
    calibrated = replace(
        classifier, rejection_radius=rejection_radius, radius=round_significant(radius, CALIBRATION_DIGITS)
    )
    return calibrated, assignment.labels


def _compute_point_separations(classifier: PrototypeClassifier, metric: Metric, coordinate_count: int) -> np.ndarray:
    """Return each point's distance to the nearest other point, and to the nearest of another cluster; 0 if none."""
    points = expand_to_table(classifier.points, metric, coordinate_count)
    indices = np.arange(len(classifier.points))
    separations = np.empty((2, len(indices)))
    for block in np.array_split(indices, 1 + len(indices) ** 2 // BLOCK_PAIRS):
        distances = classifier.compute_distances(metric, points[:, block].copy())
        for output, keys in zip(separations, (indices, classifier.labels), strict=True):
            output[block] = distances.min(axis=0, where=keys[:, None] != keys[block], initial=np.inf)
    return np.nan_to_num(separations, posinf=0)


def _summarize_distances(
    point_labels: np.ndarray, row_labels: np.ndarray, distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return for each point its cluster's median distance, maximum top-coded distance and maximum distance.

    The median is shrunk toward the overall one. A cluster of under five rows gets overall values for the first two.
    """
    top_coded = top_code(distances[:, None])[:, 0] if len(distances) else distances
    overall_median, min_extent = 1.0, 0.0
    if top_coded.any():
        overall_median, min_extent = np.quantile(top_coded, [0.5, MIN_EXTENT_QUANTILE])
    if overall_median == 0:
        overall_median = top_coded.mean()
    medians = np.full(len(point_labels), overall_median)
    extents = np.full(len(point_labels), min_extent)
    max_distances = np.zeros(len(point_labels))
    for cluster in np.unique(row_labels):
        row_mask, point_mask = row_labels == cluster, point_labels == cluster
        max_distances[point_mask] = distances[row_mask].max()
        member_distances = top_coded[row_mask]
        size = len(member_distances)
        if size >= MIN_GROUP_SIZE:
            weighted_sum = size * np.median(member_distances) + MIN_GROUP_SIZE * overall_median
            medians[point_mask] = weighted_sum / (size + MIN_GROUP_SIZE)
            extents[point_mask] = max(member_distances.max(), min_extent)
    return medians, extents, max_distances


def _compute_rejection_radii(
    extents: np.ndarray, max_distances: np.ndarray, to_other_cluster: np.ndarray
) -> np.ndarray:
    # A row between two clusters is ambiguous, and no outlier.
    radii = np.clip(np.maximum(REJECTION_RADIUS_FACTOR * extents, to_other_cluster / 2), _TINY, MAX_DISTANCE)
    # Rounding up to a power of √2 hides the farthest row's distance.
    radii = np.exp2(np.ceil(2 * np.log2(radii)) / 2)
    required_growth = np.maximum(max_distances / radii * OUTLIER_RADIUS_MARGIN, 1)
    return radii * OUTLIER_RADIUS_BASE ** np.ceil(np.emath.logn(OUTLIER_RADIUS_BASE, required_growth))


def fit_tail_exponent(classifier: PrototypeClassifier, metric: Metric, rows: np.ndarray, columns: np.ndarray) -> float:
    """Return the `tail_exponent` at which the mean confidence on the training `rows` equals their estimated accuracy.

    `rows` must be shuffled, since only the first block is used. `columns` holds their values in the table's numeric
    columns, for `overlap.estimate_accuracy`.
    """
    clusters = classifier.clusters
    table = next(classifier.split_rows(rows))
    distances = classifier.compute_distances(metric, table)
    labels = classifier.assign_table(metric, table, distances).labels
    is_labeled = labels >= 0
    if len(clusters) < 2 or not is_labeled.any():
        return DEFAULT_TAIL_EXPONENT
    point_costs = classifier.convert_to_squared_costs(distances[:, is_labeled])
    costs = np.column_stack([point_costs[classifier.labels == cluster].min(axis=0) for cluster in clusters])
    accuracy = estimate_accuracy(costs, columns[: len(labels)][is_labeled])

    log_costs = _compute_log_costs(classifier, metric, table, distances)[:, is_labeled]
    point_weights = _compute_point_weights(classifier)

    def compute_excess_confidence(exponent: float) -> float:
        likelihoods = np.exp(-exponent * log_costs).T @ point_weights
        return _normalize_likelihoods(likelihoods, labels[is_labeled], clusters).max(axis=1).mean() - accuracy

    if compute_excess_confidence(MAX_TAIL_EXPONENT) <= 0:
        return MAX_TAIL_EXPONENT
    if compute_excess_confidence(MIN_TAIL_EXPONENT) >= 0:
        return MIN_TAIL_EXPONENT
    exponent = brentq(compute_excess_confidence, MIN_TAIL_EXPONENT, MAX_TAIL_EXPONENT, rtol=10.0**-CALIBRATION_DIGITS)
    return float(round_significant(exponent, CALIBRATION_DIGITS))


def _compute_relative_costs(classifier: PrototypeClassifier, distances: np.ndarray) -> np.ndarray:
    """Return each point's cost above a row's lowest, in a unit that grows with the row's distance."""
    assert classifier.radius is not None
    costs = classifier.convert_to_squared_costs(distances)
    point_indices = costs.argmin(axis=0)
    row_indices = np.arange(len(point_indices))
    cost_units = np.square(distances[point_indices, row_indices]) + np.square(classifier.radius[point_indices])
    if classifier.scale is not None:
        cost_units *= classifier.scale[point_indices]
    return (costs - costs[point_indices, row_indices]) / cost_units


def assign_with_memberships(
    classifier: PrototypeClassifier, metric: Metric, rows: Any
) -> tuple[Assignment, np.ndarray]:
    """Return the assignment of `rows` under a calibrated classifier, and memberships of shape (n_rows, n_clusters).

    Memberships are the posteriors of a mixture with a Student's t component at each point and equal cluster priors.
    A row's sum to 1 and are largest at its label, or are all 0 if that is -1.
    """
    point_weights = _compute_point_weights(classifier)
    assignments, likelihoods = [], []
    for table in classifier.split_rows(rows):
        distances = classifier.compute_distances(metric, table)
        assignments.append(classifier.assign_table(metric, table, distances))
        log_costs = _compute_log_costs(classifier, metric, table, distances)
        likelihoods.append(np.exp(-classifier.tail_exponent * log_costs).T @ point_weights)
    assignment = concatenate_assignments(assignments)
    return assignment, _normalize_likelihoods(np.concatenate(likelihoods), assignment.labels, classifier.clusters)


def _compute_point_weights(classifier: PrototypeClassifier) -> np.ndarray:
    """Return each point's fraction of each cluster, of shape (n_points, n_clusters)."""
    assert classifier.sizes is not None
    sizes = np.where(classifier.labels[:, None] == classifier.clusters, classifier.sizes[:, None], 0)
    return sizes / sizes.sum(axis=0)


def _compute_log_costs(
    classifier: PrototypeClassifier, metric: Metric, table: np.ndarray, distances: np.ndarray
) -> np.ndarray:
    """Return the points' negative log-likelihoods at a `tail_exponent` of 1, of shape (n_points, n_rows).

    If the points differ in scale, these are averaged with the unscaled ones. Otherwise a wide cluster's distant rows
    would get the highest confidence.
    """
    log_costs = np.log1p(_compute_relative_costs(classifier, distances))
    has_feature_scales = classifier.feature_scales is not None
    if not has_feature_scales and (classifier.scale is None or np.ptp(classifier.scale) == 0):
        return log_costs
    unscaled = replace(classifier, scale=None, offset=None, feature_scales=None)
    if has_feature_scales:
        distances = unscaled.compute_distances(metric, table)
    return (log_costs + np.log1p(_compute_relative_costs(unscaled, distances))) / 2


def _normalize_likelihoods(likelihoods: np.ndarray, labels: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Convert `likelihoods` (n_rows, n_clusters) to memberships that are largest at `labels`."""
    is_assigned = labels[:, None] == clusters
    assigned_likelihoods = np.maximum(likelihoods.sum(axis=1, where=is_assigned, keepdims=True), _TINY)
    ratios = np.where(is_assigned, 0.0, np.clip(likelihoods / assigned_likelihoods, _TINY, MAX_LIKELIHOOD_RATIO))
    ratio_sums = ratios.sum(axis=1, keepdims=True)
    odds_against = np.where(ratio_sums > 0, np.maximum(ratio_sums, MIN_ODDS_AGAINST), 0.0)
    odds = np.where(is_assigned, 1.0, ratios * odds_against / np.maximum(ratio_sums, _TINY))
    memberships = odds / (1 + odds_against)
    memberships[labels < 0] = 0
    return memberships


def compute_outlier_scores(classifier: PrototypeClassifier, assignment: Assignment) -> np.ndarray:
    """Return each row's distance to its point, divided by the cluster's median; NaN if all features are missing."""
    assert classifier.radius is not None
    scores = np.abs(assignment.distances) / classifier.radius[assignment.point_indices]
    return np.where(assignment.is_all_missing, np.nan, scores)
