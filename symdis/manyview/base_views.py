"""The base views of a fit: one dissimilarity matrix on the sampled rows for each distinct metric."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from symdis.data.disclosure import compute_ranges, top_code
from symdis.data.imputation import impute_missing_values
from symdis.data.reading import Column
from symdis.data.scaling import Scaling
from symdis.data.schema import Schema
from symdis.data.tables import select_strided_rows
from symdis.ensemble.feature_selection import detect_informative_columns
from symdis.ensemble.transforms import compute_resolutions
from symdis.manyview.graphs import reduce_hubness, whiten_locally
from symdis.manyview.metrics import SPARSE_METRIC_NAMES, FittedMetric
from symdis.manyview.specs import ViewSpec
from symdis.manyview.tables import Table
from symdis.neighbors.embeddings import compute_euclidean_distances, compute_principal_coordinates

_MAX_AXIS_COUNT = 30
_WHITENING_RIDGE = 0.1
_WHITENING_ITERATIONS = 2
_DONOR_COUNT = 5  # for each absent row
_MAX_DISSIMILARITY_IN_MEDIANS = 1000
_MEDIAN_ROW_COUNT = 100


class ViewMatrix:
    """A dissimilarity matrix on the sampled rows, and the representations that other views are derived from.

    Parameters
    ----------
    name : str
        For error messages.
    matrix : ndarray of shape (n_rows, n_rows)
        Before `impute_absent_rows`, it covers only the present rows.
    is_present : ndarray of shape (n_sampled_rows,), optional
    points : ndarray of shape (n_rows, n_axes), optional
        For the Euclidean distance on a dense table, the encoded rows.
    source_table : tuple of (ndarray, Schema), optional
        The values that `points` encode, before imputation.

    Attributes
    ----------
    matrix : float32 ndarray with values in [0, 1]
    scale : float
        The original dissimilarity that corresponds to 1.
    """

    def __init__(
        self,
        name: str,
        matrix: np.ndarray,
        is_present: np.ndarray | None = None,
        points: np.ndarray | None = None,
        source_table: tuple[np.ndarray, Schema] | None = None,
    ) -> None:
        self.name = name
        self.matrix, self.scale = _validate_and_normalize(name, matrix)
        self.is_present = np.ones(len(matrix), dtype=bool) if is_present is None else is_present
        self.has_points = points is not None
        self._points = points
        self._source_table = source_table

    def impute_absent_rows(self, donor_indices: np.ndarray) -> ViewMatrix:
        """Return the view on all sampled rows, each with the root mean square dissimilarities of its donors.

        `donor_indices` has shape (n_sampled_rows, n_donors) and indexes the present rows.
        """
        n_rows, n_donors = donor_indices.shape
        donor_weights = np.full(n_rows * n_donors, 1 / n_donors)
        averaging = sparse.csr_array((donor_weights, donor_indices.ravel(), n_donors * np.arange(n_rows + 1)))
        matrix = np.sqrt(averaging @ (averaging @ np.square(self.matrix)).T) * self.scale
        nearest_donors = donor_indices[:, 0]
        points = self.points[nearest_donors] if self.has_points else None
        source_table = None
        if self._source_table is not None:
            values, schema = self._source_table
            source_table = values[nearest_donors], schema
        return ViewMatrix(self.name, matrix, self.is_present, points, source_table)

    @cached_property
    def first_duplicate_indices(self) -> np.ndarray:
        """For each row, the index of the first row at dissimilarity 0 from it."""
        return self.matrix.argmin(axis=1)

    @cached_property
    def points(self) -> np.ndarray:
        """The encoded rows if `has_points`, and otherwise the principal coordinates of `matrix`."""
        if self._points is not None:
            return self._points
        return compute_principal_coordinates(np.square(self.matrix), _MAX_AXIS_COUNT)[self.first_duplicate_indices]

    @property
    def scoring_table(self) -> tuple[np.ndarray, Schema]:
        """The values and schema on which the validity index is computed: the source table, or else `points`."""
        if self._source_table is not None:
            return self._source_table
        return self.points, Schema((Column(),) * self.points.shape[1])

    @cached_property
    def informative_points(self) -> np.ndarray:
        """`points`, without the uninformative columns of a wide table, which would dominate the distances."""
        if self.points.shape[1] <= _MAX_AXIS_COUNT:
            return self.points
        varying_points = self.points[:, np.ptp(self.points, axis=0) > 0]
        is_informative = detect_informative_columns(varying_points, np.zeros(varying_points.shape[1], dtype=bool))
        if not is_informative.any():
            is_informative = np.ones_like(is_informative)
        return varying_points[:, is_informative]

    @cached_property
    def reduced_points(self) -> np.ndarray:
        """`informative_points` in few enough dimensions to estimate a covariance matrix."""
        points = self.informative_points
        if points.shape[1] <= _MAX_AXIS_COUNT:
            return points
        return compute_principal_coordinates(compute_euclidean_distances(points) ** 2, _MAX_AXIS_COUNT)

    @cached_property
    def dequantized_matrix(self) -> np.ndarray:
        """The Euclidean distances after dequantization and local whitening.

        Without dequantization each level of a discrete column would have zero variance, and look like a cluster.
        """
        points = self.reduced_points
        jitter = np.random.default_rng(0).uniform(-0.5, 0.5, points.shape) * compute_resolutions(points)
        points = points + jitter
        for _ in range(_WHITENING_ITERATIONS):
            points = whiten_locally(points, compute_euclidean_distances(points), _WHITENING_RIDGE)
        return compute_euclidean_distances(points)

    @property
    def whitened_matrix(self) -> np.ndarray:
        """`dequantized_matrix`, with duplicate rows at distance 0 again."""
        return self.dequantized_matrix[np.ix_(self.first_duplicate_indices, self.first_duplicate_indices)]


def _validate_and_normalize(name: str, matrix: np.ndarray) -> tuple[np.ndarray, float]:
    """Return `matrix` as symmetric float32 values in [0, 1] with a zero diagonal, and the divisor that was applied."""
    if not np.isfinite(matrix).all():
        raise ValueError(f"View {name!r} is NaN or infinite for some pairs of rows.")
    if matrix.min() < 0:
        raise ValueError(f"View {name!r} is negative for some pairs of rows (down to {matrix.min():.3g}).")
    matrix = np.maximum(matrix, matrix.T)
    np.fill_diagonal(matrix, 0)
    if not matrix.any():
        raise _create_constant_view_error(name)
    # Without a cap, one outlier would push all other values below the resolution of the integer sums.
    scale = matrix.max()
    subsample = select_strided_rows(matrix, _MEDIAN_ROW_COUNT)
    if subsample.any():
        scale = min(scale, _MAX_DISSIMILARITY_IN_MEDIANS * np.median(subsample[subsample > 0]))
    return np.minimum(matrix / scale, 1).astype(np.float32), float(scale)


def _create_constant_view_error(name: str) -> ValueError:
    return ValueError(f"View {name!r} is constant: all dissimilarities are 0. Leave it out.")


class BaseViews(NamedTuple):
    """The distinct metrics of the requested views, and their matrices on the sampled rows."""

    metrics: list[FittedMetric]
    matrices: list[ViewMatrix]  # one for each metric
    specs: Sequence[ViewSpec]
    metric_indices: list[int]  # for each spec

    @property
    def has_several_tables(self) -> bool:
        return any(spec.table_index > 0 for spec in self.specs)

    def count_distinct_rows(self) -> int:
        """Return the number of sampled rows that differ in some view."""
        total_matrix = sum(view.matrix for view in self.matrices)
        return len(np.unique(np.argmin(total_matrix, axis=1)))


def build_base_views(
    tables: Sequence[Table],
    specs: Sequence[ViewSpec],
    row_indices: np.ndarray,
    scaling: Scaling | None,
    *,
    top_coding: bool,
) -> BaseViews:
    """Preprocess the rows `row_indices` of `tables`, and compute the matrix of each distinct metric in `specs`."""
    samples = [table.select_rows(row_indices[table.is_present[row_indices]]) for table in tables]
    if top_coding:
        samples = [_top_code_table(sample) for sample in samples]
    imputed_samples = [_impute_table(sample) for sample in samples]

    metric_keys = [(spec.table_index, spec.metric_name, spec.formula) for spec in specs]
    distinct_keys = list(dict.fromkeys(metric_keys))
    metrics, matrices = [], []
    for key in distinct_keys:
        spec = specs[metric_keys.index(key)]
        sample = samples[spec.table_index]
        is_present = tables[spec.table_index].is_present[row_indices]
        if spec.view_type == "precomputed":
            metric = FittedMetric(spec.table_index, "precomputed", row_indices[is_present])
            matrix = sample.values[:, row_indices[is_present]]
        else:
            metric = _fit_metric(spec, imputed_samples[spec.table_index], scaling)
            matrix = metric.compute_reference_matrix()
        metrics.append(metric)
        if metric.name == "euclidean" and sample.schema:
            matrices.append(ViewMatrix(spec.name, matrix, is_present, metric.points, (sample.values, sample.schema)))
        else:
            matrices.append(ViewMatrix(spec.name, matrix, is_present))

    for index, donor_indices in _find_donors(matrices).items():
        metrics[index] = metrics[index].select_reference_points(donor_indices[:, 0])
        matrices[index] = matrices[index].impute_absent_rows(donor_indices)
    return BaseViews(metrics, matrices, specs, [distinct_keys.index(key) for key in metric_keys])


def _top_code_table(table: Table) -> Table:
    """Top-code a dense `table`, whose values determine the stored objectives, unless that would make it constant."""
    if table.schema is None:
        return table
    values = top_code(table.values, table.schema.categorical)
    return table._replace(values=values) if (compute_ranges(values) > 0).any() else table


def _impute_table(table: Table) -> Table:
    if table.schema is None:
        return table
    return table._replace(values=impute_missing_values(table.values, table.schema.categorical, table.schema.periods))


def _fit_metric(spec: ViewSpec, sample: Table, scaling: Scaling | None) -> FittedMetric:
    values = sample.values
    if sparse.issparse(values) and spec.metric_name not in SPARSE_METRIC_NAMES:
        raise ValueError(f"View {spec.name!r} needs a dense table. A sparse one takes euclidean, cosine or terms.")
    if (values[1:] != values[:-1]).sum() == 0:
        raise _create_constant_view_error(spec.name)
    if spec.formula is not None:
        return FittedMetric(spec.table_index, "formula", spec.formula.coordinates(values), formula=spec.formula)
    return FittedMetric.fit(spec.table_index, spec.metric_name, sample, scaling)


def _find_donors(views: Sequence[ViewMatrix]) -> dict[int, np.ndarray]:
    """Return the argument of `impute_absent_rows` for each of `views` that has absent rows, by the view's index.

    An absent row's donors are the present rows nearest to it in the other views. A present row is its own donor.
    """
    if all(view.is_present.all() for view in views):
        return {}
    n_rows = len(views[0].is_present)
    z_scores = np.zeros((n_rows, n_rows), dtype=np.float32)
    view_counts = np.zeros((n_rows, n_rows), dtype=np.float32)
    for view in views:
        distances = reduce_hubness(view.matrix)
        present_pairs = np.ix_(view.is_present, view.is_present)
        z_scores[present_pairs] += (distances - distances.mean()) / (distances.std() or 1)
        view_counts[present_pairs] += 1
    z_scores /= np.sqrt(np.maximum(view_counts, 1))

    donors_by_view = {}
    for index, view in enumerate(views):
        if not view.is_present.all():
            donor_indices = np.argsort(z_scores[:, view.is_present], axis=1, kind="stable")[:, :_DONOR_COUNT]
            donor_indices[view.is_present] = np.arange(len(view.matrix))[:, None]
            donors_by_view[index] = donor_indices
    return donors_by_view
