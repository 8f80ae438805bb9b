"""Fit a `PrototypeClassifier` to a partition, from its centres, from prototypes or from its rows."""

from dataclasses import replace

import numpy as np

from symdis.cluster.base import Centres, Partition
from symdis.data.disclosure import MIN_GROUP_SIZE, round_to_grid
from symdis.neighbors.space import Space
from symdis.prediction.anonymization import anonymize_centres, compute_group_means, round_points, top_code_space
from symdis.prediction.assignment import compute_row_keys
from symdis.prediction.boundaries import find_best_threshold, fit_boundaries
from symdis.prediction.calibration import REJECTION_RADIUS_FACTOR
from symdis.prediction.classifier import PrototypeClassifier
from symdis.utils.partitions import relabel_consecutively

PROTOTYPE_SAMPLE_SIZE = 4_000
BOUNDARY_DISTANCE_RATIO = 0.7  # own cluster's nearest prototype / any other's; above it, a row is near a boundary
MIN_SPLIT_DIVISOR = 4  # each side of a split keeps at least 1/4 of the group
RADIUS_STEP_DIVISOR = 10  # a rejection radius is rounded up by about 1/10 of its value


def fit_classifier(
    space: Space, partition: Partition, *, exact: bool, weights: np.ndarray | None = None, min_fraction: float = 0.0
) -> PrototypeClassifier:
    """Return an uncalibrated classifier that reproduces `partition`, with the clusters numbered from 0.

    Parameters
    ----------
    space : Space
        The rows that `partition` labels.
    exact : bool
        If true, every row keeps its label, and the classifier holds the unrounded centres or the rows themselves.
        Otherwise it holds anonymized centres or prototypes, which disclose no row's values.
    weights : ndarray of shape (n_rows,), optional
        The rows' weights in the partition's centres.
    min_fraction : float
        The minimum fraction of rows per cluster that the partition's centres satisfy.
    """
    labels = relabel_consecutively(partition.labels)
    if partition.centres is None:
        if exact:
            return _build_from_rows(space, labels, partition.rejection_radius)
        return _fit_prototypes(space, labels, partition.rejection_radius)

    nonempty = np.unique(partition.labels)
    points, *cost_parameters = partition.centres
    centres = Centres(points[:, nonempty], *(None if array is None else array[nonempty] for array in cost_parameters))
    if exact:
        return _build_from_centres(centres, space.metric.columns, labels, exact=True)
    top_coded = top_code_space(space)
    centres = anonymize_centres(centres, space, top_coded, labels, weights)
    classifier = _build_from_centres(centres, space.metric.columns, labels, exact=False)
    return fit_boundaries(classifier, space, top_coded, labels, min_fraction)


def _build_from_centres(centres: Centres, columns: np.ndarray, labels: np.ndarray, exact: bool) -> PrototypeClassifier:
    points, scale, offset, feature_scales = centres
    return PrototypeClassifier(
        points[columns].T.copy(),
        np.arange(points.shape[1]),
        scale,
        offset,
        feature_scales=None if feature_scales is None else feature_scales[:, columns],
        exact=exact,
        sizes=np.bincount(labels),
    )


def _build_from_rows(space: Space, labels: np.ndarray, rejection_radius: float) -> PrototypeClassifier:
    points = space.table[space.metric.columns].T
    unique_indices = np.sort(np.unique(compute_row_keys(points), return_index=True)[1])
    return PrototypeClassifier(
        points[unique_indices],
        relabel_consecutively(labels[unique_indices]),
        rejection_radius=rejection_radius if np.isfinite(rejection_radius) else None,
        sizes=np.ones(len(unique_indices), np.int64),
    )


def _fit_prototypes(space: Space, labels: np.ndarray, rejection_radius: float) -> PrototypeClassifier:
    """Microaggregate each cluster: the points are the rounded means of disjoint groups of its rows."""
    if labels.max() < 0:  # every row is noise
        return replace(_fit_prototypes(space, labels + 1, np.inf), labels=np.array([-1]))
    top_coded = top_code_space(space)
    if space.n_rows > PROTOTYPE_SAMPLE_SIZE:
        indices = _sample_stratified(labels)
        space, top_coded, labels = _select_rows(space, indices), _select_rows(top_coded, indices), labels[indices]
    is_clustered = labels >= 0
    has_noise = np.isfinite(rejection_radius) or not is_clustered.all()
    top_coded, member_labels = _select_rows(top_coded, is_clustered), labels[is_clustered]

    groups = _microaggregate(top_coded, member_labels, split_all=has_noise)
    group_labels = np.empty(groups.max() + 1, np.int64)
    group_labels[groups] = member_labels
    points = round_points(compute_group_means(top_coded, groups), top_coded, groups)[space.metric.columns].T.copy()
    classifier = PrototypeClassifier(points, group_labels, exact=False, sizes=np.bincount(groups))
    classifier = fit_boundaries(classifier, _select_rows(space, is_clustered), top_coded, member_labels)
    if has_noise:
        radii = _fit_noise_radii(classifier, space, is_clustered, rejection_radius)
        classifier = replace(classifier, rejection_radius=radii)
    return classifier


def _select_rows(space: Space, selection: np.ndarray) -> Space:
    return Space(space.metric, space.table[:, selection].copy())


def _sample_stratified(labels: np.ndarray) -> np.ndarray:
    """Return the indices of about PROTOTYPE_SAMPLE_SIZE rows: the first of each cluster, since they are shuffled."""
    strata = labels + 1
    quotas = np.maximum(np.bincount(strata) * PROTOTYPE_SAMPLE_SIZE // len(labels), 2 * MIN_GROUP_SIZE)
    return np.flatnonzero(_rank_within_groups(strata, np.arange(len(labels))) < quotas[strata])


def _microaggregate(space: Space, labels: np.ndarray, split_all: bool) -> np.ndarray:
    """Return each row's group. Starting from the clusters, bisect groups while both sides keep five rows.

    Unless `split_all`, only the groups near a cluster boundary are bisected.
    """
    groups = labels
    while True:
        distances = space.compute_distances_to(compute_group_means(space, groups))
        group_labels = np.empty(len(distances), np.int64)
        group_labels[groups] = labels
        is_same_cluster = group_labels[:, None] == labels
        within_cluster = np.where(is_same_cluster, distances, np.inf)
        between_clusters = np.where(is_same_cluster, np.inf, distances)
        groups = _reassign_rows(groups, within_cluster.argmin(axis=0))

        is_near_boundary = within_cluster.min(axis=0) > BOUNDARY_DISTANCE_RATIO * between_clusters.min(axis=0)
        should_split = np.full(len(distances), split_all)
        should_split[groups[is_near_boundary]] = True
        should_split[between_clusters[:, is_near_boundary].argmin(axis=0)] = True
        should_split &= np.bincount(groups) >= 2 * MIN_GROUP_SIZE
        if not should_split.any():
            return groups
        groups = _bisect_groups(space, groups, should_split, distances[groups, np.arange(len(groups))])


def _reassign_rows(groups: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Move each row to its group in `targets`, unless its current group would be left with under five rows."""
    while True:
        is_too_small = np.bincount(targets, minlength=len(groups)) < MIN_GROUP_SIZE
        must_stay = (targets != groups) & is_too_small[groups]
        if not must_stay.any():
            return targets
        targets = np.where(must_stay, groups, targets)


def _bisect_groups(
    space: Space, groups: np.ndarray, should_split: np.ndarray, distances_to_mean: np.ndarray
) -> np.ndarray:
    """Split each group in the mask `should_split` between its farthest row and the row farthest from that one."""
    row_indices = np.flatnonzero(should_split[groups])
    subspace = _select_rows(space, row_indices)
    subgroups = relabel_consecutively(groups[row_indices])
    sizes = np.bincount(subgroups)

    def compute_distances_to_farthest(distances: np.ndarray) -> np.ndarray:
        farthest_indices = np.lexsort((distances, subgroups))[np.cumsum(sizes) - 1]
        return subspace.compute_distances_to(subspace.table[:, farthest_indices])[subgroups, np.arange(len(subgroups))]

    to_first_pivot = compute_distances_to_farthest(distances_to_mean[row_indices])
    to_second_pivot = compute_distances_to_farthest(to_first_pivot)
    projections = to_first_pivot**2 - to_second_pivot**2
    min_sizes = sizes // MIN_SPLIT_DIVISOR
    first_sizes = np.bincount(subgroups, projections < 0).clip(min_sizes, sizes - min_sizes)
    first_sizes = first_sizes.clip(MIN_GROUP_SIZE, sizes - MIN_GROUP_SIZE)
    is_moved = _rank_within_groups(subgroups, projections) >= first_sizes[subgroups]
    new_groups = groups.copy()
    new_groups[row_indices[is_moved]] = len(should_split) + subgroups[is_moved]
    return new_groups


def _rank_within_groups(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each value's rank within its group, from 0."""
    order = np.lexsort((values, groups))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _fit_noise_radii(
    classifier: PrototypeClassifier, space: Space, is_clustered: np.ndarray, clusterer_radius: float
) -> np.ndarray:
    """Return for each point the radius that best excludes noise; by default `clusterer_radius` past its last row."""
    assignment = classifier.assign_rows(space.metric, space.table.T)
    radii = np.zeros(len(classifier.points))
    for point_index in np.unique(assignment.point_indices):
        is_assigned = assignment.point_indices == point_index
        distances, is_member = assignment.distances[is_assigned], is_clustered[is_assigned]
        max_distance = distances[is_member].max(initial=0)
        if np.isfinite(clusterer_radius):
            default_radius = max_distance + clusterer_radius
        else:
            default_radius = REJECTION_RADIUS_FACTOR * max_distance
        default_radius = float(round_to_grid(default_radius, default_radius / RADIUS_STEP_DIVISOR, np.ceil))
        radii[point_index] = find_best_threshold(distances, np.where(is_member, 1.0, -1.0), default_radius)
    return radii
