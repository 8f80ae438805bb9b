"""Apply the rules of `data.disclosure` to cluster centres and prototypes.

Points are given by column, with shape (n_coordinates, n_points), like the table of a `Space`.
"""

from collections.abc import Iterator

import numpy as np

from symdis.cluster.base import Centres
from symdis.cluster.kmeans import move_centres
from symdis.cluster.mixtures import estimate_spreads
from symdis.data.disclosure import round_means, round_significant, round_to_grid, top_code
from symdis.neighbors.space import Space

OFFSET_STEP_FRACTION = 0.01  # of the median cost of a row
TIE_STEP_FRACTION = 1 / 4  # of the distance from a group's only value to the next distinct one
TABLE_MEAN_STEP_FRACTION = 1 / 4  # of the grid step of a generalized point
# For a point of under five rows, least informative first: whether it is top-coded, the number of coordinates in which
# it departs from the table's mean (None for all), and its grid step in standard deviations.
GENERALIZATION_LEVELS = (
    (True, 1, 1.0),
    (True, 2, 1.0),
    (True, 4, 1.0),
    (True, 16, 1.0),
    (True, None, 1.0),
    (True, None, 1 / 2),
    (False, 1, 1 / 2),
    (False, None, 1 / 2),
    (False, None, 1 / 4),
    (False, None, 1 / 16),
    (False, None, 1 / 64),
)


def top_code_space(space: Space) -> Space:
    """Return the rows of `space`, top-coded in every coordinate that is not categorical."""
    table = top_code(space.table.T, space.metric.rules.categorical).T
    return Space(space.metric, np.ascontiguousarray(table, space.table.dtype))


def compute_group_means(space: Space, groups: np.ndarray) -> np.ndarray:
    """Return a point for each group, numbered from 0. A row of group -1 is ignored."""
    points = np.zeros((len(space.table), groups.max() + 1))
    move_centres(points, space, groups)
    return points


def round_points(points: np.ndarray, space: Space, groups: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Round each point by as much as one row of its group can move it. `weights` are those of the rows in the means."""
    rules, rounded = space.metric.rules, points.copy()
    weights = np.ones(len(groups)) if weights is None else weights
    for group in range(points.shape[1]):
        point, is_member = points[:, group], groups == group
        ranges = np.ptp(_wrap_differences(space.table[:, is_member] - point[:, None], rules.periods), axis=1)
        rounded[:, group] = round_means(point, ranges, weights[is_member].sum() / weights[is_member].max())
        # Equal values may all be imputed from one row, so round them by the distance to the next distinct value.
        tied_indices = np.flatnonzero((ranges == 0) & (point % 1 != 0))
        distances = np.abs(space.table[tied_indices] - space.table[tied_indices, is_member.argmax(), None])
        min_distances = np.fmin.reduce(np.where(distances > 0, distances, np.nan), axis=1)
        rounded[tied_indices, group] = round_to_grid(point[tied_indices], min_distances * TIE_STEP_FRACTION)
    return np.where(rules.categorical[:, None], points, _wrap_points(rounded, rules.periods))


def anonymize_centres(
    centres: Centres, space: Space, top_coded: Space, labels: np.ndarray, weights: np.ndarray | None
) -> Centres:
    """Return `centres` re-estimated on the rows of `top_coded`, and rounded. Every centre has rows in `labels`."""
    points, scale, offset, feature_scales = centres
    has_outliers = (space.table != top_coded.table).any(axis=1)
    if has_outliers[space.metric.columns].any():
        points = np.where(has_outliers[:, None], compute_group_means(top_coded, labels), points)
        if scale is not None and (scale != 1).any():
            points, scale, offset, feature_scales = estimate_spreads(
                top_coded, points, labels, feature_scales is not None
            )[0]
    if scale is not None and offset is not None:
        costs = scale[labels] * np.square(top_coded.compute_distances_to(points)[labels, np.arange(len(labels))])
        median_cost = np.median(costs)
        step = OFFSET_STEP_FRACTION * (median_cost if median_cost != 0 else costs.mean())
        scale = round_significant(scale)
        offset = round_to_grid(offset, step)
    feature_scales = None if feature_scales is None else round_significant(feature_scales)
    return Centres(round_points(points, top_coded, labels, weights), scale, offset, feature_scales)


class PointGeneralizer:
    """Proposes coarse substitutes for the mean of under five rows of `space`, whose top-coded form is `top_coded`."""

    def __init__(self, space: Space, top_coded: Space) -> None:
        self._space, self._top_coded = space, top_coded
        self._table_mean = compute_group_means(top_coded, np.zeros(top_coded.n_rows, np.int64))[:, 0]
        ranges = np.maximum(
            np.ptp(top_coded.table, axis=1), np.finfo(top_coded.table.dtype).tiny
        )  # keeps the squares finite
        self._deviations = ((top_coded.table - top_coded.table[:, :1]) / ranges[:, None]).std(axis=1) * ranges

    def generate_points(self, is_member: np.ndarray) -> Iterator[np.ndarray]:
        """Yield substitutes for the mean of the rows in the mask `is_member`, from the coarsest to the finest."""
        columns, rules = self._space.metric.columns, self._space.metric.rules
        groups = np.where(is_member, 0, -1)
        raw_mean, top_coded_mean = (
            compute_group_means(space, groups)[:, 0] for space in (self._space, self._top_coded)
        )
        for is_top_coded, coordinate_count, step_fraction in GENERALIZATION_LEVELS:
            mean = top_coded_mean if is_top_coded else raw_mean
            differences = np.abs(mean - self._table_mean)
            with np.errstate(all="ignore"):
                z_scores = np.nan_to_num(np.where(rules.categorical, differences > 0, differences / self._deviations))
            selected = columns[np.argsort(-z_scores[columns], kind="stable")[:coordinate_count]]
            point = round_to_grid(self._table_mean, self._deviations * step_fraction * TABLE_MEAN_STEP_FRACTION)
            # Beyond the top-coding bound, the grid is as coarse as the distance to that bound.
            steps = step_fraction * np.maximum(self._deviations, np.abs(mean - top_coded_mean))
            point[selected] = round_to_grid(mean, steps)[selected]
            codes = np.where(np.isin(np.arange(len(mean)), selected), mean, self._table_mean)
            yield np.where(rules.categorical, codes, _wrap_points(point[:, None], rules.periods)[:, 0])


def _wrap_differences(differences: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Reduce the cyclic coordinates of `differences` to [-period / 2, period / 2), in place."""
    half_periods = periods[periods > 0, None] / 2
    differences[periods > 0] = (differences[periods > 0] + half_periods) % (2 * half_periods) - half_periods
    return differences


def _wrap_points(points: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Reduce the cyclic coordinates of `points` to [0, period), in place."""
    points[periods > 0] %= periods[periods > 0, None]
    return points
