"""The nearest-prototype classifier that extends a partition to any rows.

`rows` are in the metric's coordinates, with shape (n_rows, n_coordinates). A `table` is rows `to_column_major`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from symdis.data.disclosure import MIN_GROUP_SIZE
from symdis.formula.evaluation import DifferenceRules, Program, to_column_major
from symdis.formula.nodes import Difference
from symdis.neighbors.metrics import FormulaMetric, Metric
from symdis.neighbors.space import BLOCK_PAIRS, validate_and_round_distances
from symdis.prediction.assignment import Assignment, NearestPointRule, concatenate_assignments, replace_overflows
from symdis.utils.arrays import to_dense

MAX_BLOCK_ROWS = 8192
DEFAULT_TAIL_EXPONENT = 4.0


@dataclass(frozen=True)
class PrototypeClassifier(NearestPointRule):
    """A `NearestPointRule` whose points are centres, prototypes or training rows, applied under a `Metric`.

    `prototypes.fit_classifier` creates one, and `calibration.calibrate_classifier` sets `radius` and `tail_exponent`.
    An uncalibrated one, as in a search or a version 1 model, never rejects a row that has a missing value.
    """

    sizes: np.ndarray | None = None  # the number of rows that each point averages; 5 for a generalized point
    radius: np.ndarray | None = None  # for each point, the median distance in its cluster
    tail_exponent: float = DEFAULT_TAIL_EXPONENT  # memberships decay as this power of the cost

    def __post_init__(self) -> None:
        point_count = len(self.points)
        _validate_float_array("points", self.points, (point_count, self.points.shape[-1]))
        _validate_float_array("feature_scales", self.feature_scales, self.points.shape)
        _validate_float_array("scale", self.scale, (point_count,))
        _validate_float_array("offset", self.offset, (point_count,))
        _validate_float_array("radius", self.radius, (point_count,))
        if not isinstance(self.rejection_radius, float):
            _validate_float_array("rejection_radius", self.rejection_radius, (point_count,))
        has_label_per_point = self.labels.dtype.kind == "i" and self.labels.shape == (point_count,)
        if not has_label_per_point or point_count == 0 or self.labels.min() < -1:
            raise ValueError("labels must hold one integer of at least -1 for each point")
        if (self.scale is None) != (self.offset is None):
            raise ValueError("the points must have both scale and offset, or neither")
        if not self.tail_exponent > 0:
            raise ValueError(f"tail_exponent must be positive; got {self.tail_exponent!r}")

    @property
    def clusters(self) -> np.ndarray:
        """The cluster numbers in ascending order. They need not be consecutive."""
        return np.unique(self.labels[self.labels >= 0])

    @property
    def is_calibrated(self) -> bool:
        return self.radius is not None

    @property
    def n_disclosed_rows(self) -> int:
        """The number of points that are a training row or the mean of fewer than five."""
        if self.sizes is None:  # a version 1 model holds either one centre per cluster, or rows
            return len(self.points) if len(self.points) > len(self.clusters) else 0
        return int(np.count_nonzero(self.sizes < MIN_GROUP_SIZE))

    def predict_labels(self, metric: Metric, rows: Any) -> np.ndarray:
        """Return the label of each of the dense or sparse `rows`."""
        return self.assign_rows(metric, rows).labels

    def assign_rows(self, metric: Metric, rows: Any) -> Assignment:
        """Assign each of the dense or sparse `rows` to a point."""
        return concatenate_assignments(
            self.assign_table(metric, table, self.compute_distances(metric, table)) for table in self.split_rows(rows)
        )

    def split_rows(self, rows: Any) -> Iterator[np.ndarray]:
        """Yield `rows` as dense tables that are small enough for `compute_distances`."""
        row_count, coordinate_count = rows.shape
        cells_per_row = len(self.points)
        if self.feature_scales is not None:
            cells_per_row *= coordinate_count
        block_size = max(1, min(MAX_BLOCK_ROWS, BLOCK_PAIRS // max(cells_per_row, coordinate_count)))
        for start in range(0, row_count, block_size):
            yield to_column_major(to_dense(rows[start : start + block_size]))

    def assign_table(self, metric: Metric, table: np.ndarray, distances: np.ndarray) -> Assignment:
        """Assign the rows of `table`, given their `distances` from `compute_distances`."""
        rows = (table[metric.columns] if len(metric.columns) < len(table) else table).T
        if not isinstance(metric, FormulaMetric):  # the other metrics skip missing values
            return self.select_points(rows, distances, None, self.is_calibrated)

        def compute_observed_distances(row_mask: np.ndarray, point_indices: np.ndarray) -> np.ndarray:
            observed_metric = FormulaMetric(
                metric.formula, metric.rules._replace(missing_distances=np.zeros(len(table)))
            )
            observed_distances = self.compute_distances(observed_metric, table[:, row_mask].copy())
            return observed_distances[point_indices, np.arange(len(point_indices))]

        return self.select_points(rows, distances, compute_observed_distances, self.is_calibrated)

    def compute_distances(self, metric: Metric, table: np.ndarray) -> np.ndarray:
        """Return the distances from the points to the rows of `table`, of shape (n_points, n_rows)."""
        points = expand_to_table(self.points, metric, len(table))
        if self.feature_scales is None:
            distances = metric.evaluate_between(points, table)
        else:
            assert isinstance(metric, FormulaMetric)
            differences = compute_differences(metric, points, table)
            feature_scales = expand_to_table(self.feature_scales, metric, len(table))
            np.multiply(differences, feature_scales[:, :, None], out=differences, where=~np.isnan(table)[:, None])
            distances = evaluate_on_differences(metric, differences)
        if self.is_calibrated:
            distances = replace_overflows(distances)
        return validate_and_round_distances(distances)

    def compute_costs(self, metric: Metric, table: np.ndarray) -> np.ndarray:
        """Return the cost of each point for each row of `table`, of shape (n_points, n_rows)."""
        return self.convert_to_costs(self.compute_distances(metric, table))

    def convert_to_squared_costs(self, distances: np.ndarray) -> np.ndarray:
        """Return costs in units of squared distance, with or without `scale`. A negative distance keeps its sign."""
        if self.scale is None:
            return distances * np.abs(distances)
        return self.convert_to_costs(distances)


def _validate_float_array(name: str, array: np.ndarray | None, shape: tuple[int, ...]) -> None:
    if array is not None and (array.dtype.kind != "f" or array.shape != shape):
        raise ValueError(f"{name} must be floats of shape {shape} to match the points; got {array.dtype} {array.shape}")


def expand_to_table(values: np.ndarray, metric: Metric, coordinate_count: int) -> np.ndarray:
    """Convert `values` (n_points, len(metric.columns)) to a table, with 0 where `metric` reads no coordinate."""
    table = np.zeros((coordinate_count, len(values)))
    table[metric.columns] = values.T
    return table


def compute_differences(metric: Metric, points: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return the differences between two tables under `metric.rules`, of shape (n_coordinates, n_points, n_rows)."""
    terminals = [Difference(index) for index in range(len(table))]
    return Program(terminals, metric.rules).evaluate_between(points, table)


def evaluate_on_differences(metric: FormulaMetric, differences: np.ndarray) -> np.ndarray:
    """Evaluate the formula of `metric` along the first axis of `differences` (n_coordinates, ...)."""
    coordinate_count = len(differences)
    numeric_metric = FormulaMetric(metric.formula, DifferenceRules.create_numeric(coordinate_count))
    origin = np.zeros((coordinate_count, 1))
    distances = numeric_metric.evaluate_between(origin, differences.reshape(coordinate_count, -1))
    return distances.reshape(differences.shape[1:])
