"""The decision rule that assigns a row to a point, for `PrototypeClassifier` and for exported modules.

Everything below this docstring is copied into exported modules, so it may use only NumPy and Python 3.10.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

MAX_DISTANCE = 1e150  # replaces a distance that overflows; its square is finite


class Assignment(NamedTuple):
    """Arrays of shape (n_rows,). Label -1 means `is_all_missing`, or else outside the rejection radius."""

    labels: np.ndarray
    is_all_missing: np.ndarray
    point_indices: np.ndarray  # of the point with the lowest cost
    distances: np.ndarray  # to that point, over the row's observed coordinates


def concatenate_assignments(blocks: Iterable[Assignment]) -> Assignment:
    return Assignment(*map(np.concatenate, zip(*blocks, strict=True)))


@dataclass(frozen=True)
class NearestPointRule:
    """A row takes the label of the point with the lowest cost. Ties resolve to the lowest index.

    The cost is scale * d(feature_scales * differences)**2 + offset, or the distance d if `scale` is None. The
    difference that replaces a missing value is not multiplied by `feature_scales`, so that it favors no point.
    """

    points: np.ndarray  # (n_points, n_coordinates that the metric reads)
    labels: np.ndarray  # (n_points,); not necessarily consecutive, and -1 for a noise point
    scale: np.ndarray | None = None  # (n_points,)
    offset: np.ndarray | None = None  # (n_points,)
    rejection_radius: np.ndarray | float | None = None  # a row farther than this from its point gets -1
    feature_scales: np.ndarray | None = None  # shaped like `points`
    exact: bool = True  # if `scale` is None, a row that equals a point takes its label

    def convert_to_costs(self, distances: np.ndarray) -> np.ndarray:
        """Return the costs for `distances` of shape (n_points, n_rows)."""
        if self.scale is None or self.offset is None:
            return distances
        return self.scale[:, None] * np.square(distances) + self.offset[:, None]

    def select_points(
        self,
        rows: np.ndarray,
        distances: np.ndarray,
        compute_observed_distances: Callable[[np.ndarray, np.ndarray], np.ndarray] | None,
        is_calibrated: bool,
    ) -> Assignment:
        """Assign `rows` (n_rows, n_coordinates), given their `distances` (n_points, n_rows).

        `compute_observed_distances(row_mask, point_indices)` returns the distance of each masked row to its point with
        a difference of 0 for missing values: only observed values can put a row outside the rejection radius.
        Unless `is_calibrated`, a row with a missing value is never rejected.
        """
        point_indices = self.convert_to_costs(distances).argmin(axis=0)
        equals_point = np.zeros(len(rows), dtype=bool)
        if self.exact and self.scale is None:  # under an arbitrary formula, a row need not be nearest to itself
            row_indices, equal_point_indices = find_equal_points(rows, self.points)
            equals_point[row_indices] = True
            point_indices[row_indices] = equal_point_indices
        distances = distances[point_indices, np.arange(len(rows))]

        is_missing = np.isnan(rows)
        is_incomplete = is_missing.any(axis=1)
        is_all_missing = is_incomplete & is_missing.all(axis=1)
        if compute_observed_distances is not None and is_incomplete.any():
            distances[is_incomplete] = compute_observed_distances(is_incomplete, point_indices[is_incomplete])

        labels = self.labels[point_indices]
        if self.rejection_radius is not None:
            radii = np.broadcast_to(self.rejection_radius, self.labels.shape)
            is_rejected = (distances > radii[point_indices]) & ~equals_point
            if not is_calibrated:
                is_rejected &= ~is_incomplete
            labels[is_rejected] = -1
        if is_calibrated:
            labels[is_all_missing] = -1
        return Assignment(labels, is_all_missing, point_indices, distances)


def replace_overflows(distances: np.ndarray) -> np.ndarray:
    """Return `distances`, with MAX_DISTANCE for NaN and for any value of at least that magnitude."""
    is_in_range = np.abs(distances) < MAX_DISTANCE
    return distances if is_in_range.all() else np.where(is_in_range, distances, MAX_DISTANCE)


def find_equal_points(rows: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows that equal a point, and for each the index of the first such point."""
    candidates = np.flatnonzero(np.isin(rows[:, 0], points[:, 0])) if rows.shape[1] else np.arange(len(rows))
    point_keys, first_indices = np.unique(compute_row_keys(points), return_index=True)
    row_keys = compute_row_keys(rows[candidates])
    key_indices = np.minimum(np.searchsorted(point_keys, row_keys), len(point_keys) - 1)
    is_equal = point_keys[key_indices] == row_keys
    return candidates[is_equal], first_indices[key_indices[is_equal]]


def compute_row_keys(rows: np.ndarray) -> np.ndarray:
    """Return one sortable scalar for each row. Equal rows have equal keys."""
    padded = np.zeros((len(rows), rows.shape[1] + 1))  # a constant formula reads no column
    padded[:, 1:] += rows  # addition turns -0.0 into 0.0
    return padded.view(np.dtype((np.void, padded.itemsize * padded.shape[1]))).ravel()


def find_unobserved_rows(values: np.ndarray, columns: np.ndarray, level_counts: np.ndarray) -> np.ndarray:
    """Return the indices of the rows of `values` in which each of `columns` is missing or holds an unseen level.

    Their coordinates need not be NaN: an axis imputes its inputs, and an unseen level has a code. `level_counts` has
    one entry for each of `columns`, which is infinite for a numeric column.
    """
    if not len(columns):
        return np.empty(0, np.int64)
    candidates = np.flatnonzero(~(values[:, columns[0]] < level_counts[0]))
    is_observed = values[candidates[:, None], columns] < level_counts
    return candidates[~is_observed.any(axis=1)]


@dataclass(frozen=True)
class StandalonePredictor:
    """Applies `rule` with the functions `read`, `coordinates` and `between` of an exported module."""

    rule: NearestPointRule
    is_calibrated: bool
    columns: np.ndarray  # indices of the input columns that the formula reads
    level_counts: np.ndarray  # see `find_unobserved_rows`
    block_size: int  # in rows
    read_tables: Callable[..., Any]
    compute_coordinates: Callable[[np.ndarray], np.ndarray]
    evaluate_between: Callable[..., np.ndarray]

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's cluster, or -1 if all its features are missing or it is outside the rejection radius."""
        (values,) = self.read_tables(X)
        blocks = np.split(values, range(self.block_size, len(values), self.block_size))
        with np.errstate(all="ignore"):
            return np.concatenate([self._predict_block(block) for block in blocks])

    def _predict_block(self, values: np.ndarray) -> np.ndarray:
        rows = self.compute_coordinates(values)
        if self.is_calibrated:
            rows[find_unobserved_rows(values, self.columns, self.level_counts)] = np.nan
        assignment = self.rule.select_points(
            rows,
            self._compute_distances(rows, slice(None)),
            lambda row_mask, point_indices: self._compute_observed_distances(rows[row_mask], point_indices),
            self.is_calibrated,
        )
        return assignment.labels

    def _compute_observed_distances(self, rows: np.ndarray, point_indices: np.ndarray) -> np.ndarray:
        imputed = np.where(np.isnan(rows), self.rule.points[point_indices], rows)
        distances = np.empty(len(rows))
        for index in np.unique(point_indices):
            is_assigned = point_indices == index
            distances[is_assigned] = self._compute_distances(imputed[is_assigned], slice(index, index + 1))[0]
        return distances

    def _compute_distances(self, rows: np.ndarray, point_slice: slice) -> np.ndarray:
        """Return the distances to the points in `point_slice`, of shape (n_points, n_rows)."""
        feature_scales = None if self.rule.feature_scales is None else self.rule.feature_scales[point_slice]
        is_exact = True  # sum term by term, as symdis does
        distances = self.evaluate_between(rows, self.rule.points[point_slice], is_exact, feature_scales)
        # Round to 32 significant bits, so that distances tie if they differ only by rounding error.
        bits = (replace_overflows(distances).view(np.int64) + (1 << 20)) & -(1 << 21)
        return bits.view(np.float64).T
