"""Metrics that are fitted to the sampled rows of one table, and nearest-neighbor search among those rows.

A missing value adds the same amount to a row's distance from every sampled row, so it does not affect which is nearest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from symdis.data.scaling import Scaling, scale_columns, winsorize_columns
from symdis.data.schema import Schema
from symdis.dissimilarity import Dissimilarity
from symdis.formula.evaluation import DifferenceRules, to_column_major
from symdis.formula.nodes import Formula
from symdis.formula.norms import NORMS
from symdis.manyview.tables import Table, is_mostly_zeros
from symdis.neighbors.metrics import CosineMetric, EuclideanMetric, FormulaMetric, Metric, PrecomputedMetric
from symdis.utils.threads import map_in_threads

METRIC_NAMES = ("euclidean", "cosine", "angle", "manhattan", "chebyshev", "terms")
SPARSE_METRIC_NAMES = ("euclidean", "cosine", "terms")

_BLOCK_ROW_COUNT = 128


@dataclass(frozen=True)
class ColumnEncoding:
    """Maps the rows of a dense table to points: one axis for a number, two for a cyclic column, one for each level.

    Every field has one entry per axis.
    """

    columns: np.ndarray  # the index of the axis's source column
    levels: np.ndarray  # the category code that the axis indicates, or NaN
    bounds: np.ndarray  # (2, n_axes): values are clipped to these
    offsets: np.ndarray
    scales: np.ndarray
    periods: np.ndarray  # if positive, the axis is the cosine of the column's angle minus its phase
    phases: np.ndarray

    def __post_init__(self) -> None:
        fields = self.levels, self.bounds.T, self.offsets, self.scales, self.periods, self.phases
        if any(len(field) != len(self.columns) for field in fields):
            raise ValueError("the fields of a table's axes differ in length")

    @classmethod
    def from_version1(cls, **fields: np.ndarray) -> Self:
        """Build from the fields of format version 1, which had no cyclic columns."""
        n_axes = len(fields["columns"])
        return cls(**fields, periods=np.zeros(n_axes), phases=np.zeros(n_axes))

    @classmethod
    def fit(cls, values: np.ndarray, schema: Schema, scaling: Scaling | None) -> Self:
        """Fit to `values` of shape (n_rows, n_columns), which must have no missing value."""
        n_columns = len(schema)
        used_columns = np.arange(n_columns)
        offsets = np.zeros(n_columns)
        scales = np.ones(n_columns)
        bounds = np.outer([-np.inf, np.inf], scales)
        if scaling:
            scaled = scale_columns(values, schema.categorical, scaling)
            used_columns = scaled.column_indices
            offsets = np.where(schema.periods, 0, np.median(values, axis=0))
            scales[used_columns] = scaled.scales
        for column in used_columns[schema.periods[used_columns] > 0]:
            scales[column] = _compute_cyclic_scale(values[:, column], schema.periods[column], scaling)
        if scaling == "standard":
            winsorized = winsorize_columns(values)
            low, high = winsorized.min(axis=0), winsorized.max(axis=0)
            bounds = np.where(schema.periods, bounds, [2 * low - high, 2 * high - low])
        axes = [
            (column, level, phase)
            for column in used_columns
            for level in (np.unique(values[:, column]) if schema.categorical[column] else [np.nan])
            for phase in ([0, np.pi / 2] if schema.periods[column] else [0.0])
        ]
        columns, levels, phases = map(np.array, zip(*axes, strict=True))
        periods = schema.periods[columns]
        return cls(columns, levels, bounds[:, columns], offsets[columns], scales[columns], periods, phases)

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return points of shape (n_rows, n_axes). A missing value stays NaN."""
        points = values[:, self.columns]
        is_cyclic = self.periods > 0
        angles = 2 * np.pi * points[:, is_cyclic] / self.periods[is_cyclic]
        points[:, is_cyclic] = np.cos(angles - self.phases[is_cyclic])
        indicators = np.where(np.isnan(points), np.nan, points == self.levels)
        scaled = (np.clip(points, *self.bounds) - self.offsets) / self.scales
        return np.where(np.isnan(self.levels), scaled, indicators)


def _compute_cyclic_scale(values: np.ndarray, period: float, scaling: Scaling | None) -> float:
    """Return the divisor for a cyclic column's points on the unit circle."""
    angular_frequency = 2 * np.pi / period
    if scaling == "standard":
        return np.exp(1j * angular_frequency * values).std()
    if scaling == "range":
        return 2.0  # the diameter
    return angular_frequency  # keeps the column's unit


@dataclass(frozen=True)
class SparseRows:
    """The component arrays of a CSR array, which a model file can store."""

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    n_columns: int

    def __post_init__(self) -> None:
        self.to_csr().check_format(full_check=True)

    def to_csr(self) -> sparse.csr_array:
        return sparse.csr_array((self.data, self.indices, self.indptr), (len(self.indptr) - 1, self.n_columns))


@dataclass(frozen=True)
class FittedMetric:
    """A metric on one table, with the sampled rows as its reference points."""

    table_index: int
    name: str  # one of METRIC_NAMES, "formula" or "precomputed"
    reference_points: np.ndarray | SparseRows  # for a precomputed matrix, the sampled rows' indices
    encoding: ColumnEncoding | None = None
    idf_weights: np.ndarray | None = None  # for "terms"
    formula: Dissimilarity | None = None

    @classmethod
    def from_version1(cls, formula: Formula | None, mismatch: tuple[int, ...], **fields: Any) -> Self:
        """Build from the fields of format version 1, whose formulas read the leading columns of raw rows."""
        if formula is None or fields["name"] != "formula":
            return cls(**fields)
        rows = fields["reference_points"]
        dissimilarity = Dissimilarity(formula, rows.shape[1], categorical=tuple(formula.columns & {*mismatch}))
        return cls(fields["table_index"], "formula", dissimilarity.coordinates(rows), formula=dissimilarity)

    @classmethod
    def fit(cls, table_index: int, name: str, sample: Table, scaling: Scaling | None) -> Self:
        """Fit the metric `name`, one of METRIC_NAMES, to `sample`, which must have no missing value."""
        values = sample.values
        if name == "terms":
            idf_weights = compute_idf_weights(np.asarray((values != 0).sum(axis=0)), sample.n_rows)
            return cls(table_index, name, _to_storable(_weight_terms(values, idf_weights)), idf_weights=idf_weights)
        if sample.schema is None:
            return cls(table_index, name, _to_storable(values))
        if name == "cosine" or is_mostly_zeros(values):
            scaling = None  # the cosine depends on the origin, and scaling would inflate the rarest terms
        encoding = ColumnEncoding.fit(values, sample.schema, scaling)
        if name == "angle":  # move the origin to the minimum of every axis
            encoding.offsets[:] += encoding.transform(values).min(axis=0) * encoding.scales
        return cls(table_index, name, encoding.transform(values), encoding)

    @cached_property
    def points(self) -> Any:
        """The reference points as a dense or CSR array."""
        if isinstance(self.reference_points, SparseRows):
            return self.reference_points.to_csr()
        return self.reference_points

    def select_reference_points(self, indices: np.ndarray) -> Self:
        return replace(self, reference_points=_to_storable(self.points[indices]))

    def compute_reference_matrix(self) -> np.ndarray:
        """Return the dissimilarities among the reference points."""
        return self._evaluate_points(self.points)

    def compute_distances(self, table: Table) -> np.ndarray:
        """Return dissimilarities of shape (n_rows, n_reference_points), which are 0 for an absent row."""
        values = table.values
        if self.name == "precomputed":
            distances = PrecomputedMetric().evaluate_between(self.points, values.T).T
            if np.isnan(distances).any(axis=1)[table.is_present].any():
                raise ValueError("A matrix is NaN towards a training row that it covered in the fit.")
        elif self.idf_weights is not None:
            distances = self._evaluate_points(_weight_terms(values, self.idf_weights))
        elif self.formula is not None:
            distances = self._evaluate_points(self.formula.coordinates(values))
        elif self.encoding is not None:
            distances = self._evaluate_points(self.encoding.transform(values))
        else:
            distances = self._evaluate_points(sparse.csr_array(values))
        distances[~table.is_present] = 0
        return distances

    @cached_property
    def _metric(self) -> Metric:
        n_axes = self.points.shape[1]
        if self.formula is not None:
            formula = self.formula.coordinate_formula
            rules = self.formula.rules
        elif self.name in ("manhattan", "chebyshev"):
            formula = NORMS[self.name](dict.fromkeys(range(n_axes), 1.0))
            rules = DifferenceRules.create_numeric(n_axes)
        else:
            return EuclideanMetric(n_axes) if self.name == "euclidean" else CosineMetric(n_axes)
        return FormulaMetric(formula, rules._replace(missing_distances=np.zeros(n_axes)))

    def _evaluate_points(self, points: Any) -> np.ndarray:
        if isinstance(self._metric, FormulaMetric):
            return self._metric.evaluate_between(to_column_major(points), to_column_major(self.points))
        distances = self._metric.evaluate_between(self.points.T, points.T).T
        # The root of the cosine distance is proportional to the Euclidean distance between unit vectors.
        return np.sqrt(distances) if self.name == "terms" else distances


def compute_idf_weights(document_counts: np.ndarray, n_rows: int) -> np.ndarray:
    """Return the smoothed inverse document frequency of terms that occur in `document_counts` of `n_rows` rows."""
    return 1 + np.log((1 + n_rows) / (1 + document_counts))


def _weight_terms(counts: Any, idf_weights: np.ndarray) -> sparse.csr_array:
    """Return TF-IDF values, with the signed square root of `counts` as the term frequency."""
    terms = sparse.csr_array(counts, copy=True)
    terms.data = np.nan_to_num(np.sign(terms.data) * np.sqrt(np.abs(terms.data))) * idf_weights[terms.indices]
    return terms


def _to_storable(points: Any) -> np.ndarray | SparseRows:
    if sparse.issparse(points):
        return SparseRows(points.data, points.indices, points.indptr, points.shape[1])
    return points


def find_nearest_samples(
    metrics: Sequence[FittedMetric],
    weightings: np.ndarray,
    tables: Sequence[Table],
    n_threads: int,
    restrict_distances: Callable[[np.ndarray, Sequence[Table]], np.ndarray] | None = None,
) -> np.ndarray:
    """Find each row's nearest reference point under several weighted sums of `metrics`.

    Parameters
    ----------
    weightings : ndarray of shape (n_weightings, n_metrics)
    restrict_distances : callable, optional
        Modifies a block's distances under the first weighting. It also receives that block of `tables`.

    Returns
    -------
    ndarray of shape (n_weightings, n_rows)
        -1 for a row that is absent from every table.
    """

    def search_block(start: int) -> np.ndarray:
        blocks = [table.select_rows(slice(start, start + _BLOCK_ROW_COUNT)) for table in tables]
        metric_distances = [metric.compute_distances(blocks[metric.table_index]) for metric in metrics]
        distances = np.tensordot(weightings, metric_distances, axes=1)
        if restrict_distances is not None:
            distances[0] = restrict_distances(distances[0], blocks)
        is_present = np.any([block.is_present for block in blocks], axis=0)
        return np.where(is_present, distances.argmin(axis=2).astype(np.int32), np.int32(-1))

    block_starts = range(0, tables[0].n_rows, _BLOCK_ROW_COUNT)
    return np.hstack(list(map_in_threads(search_block, block_starts, n_threads)))
