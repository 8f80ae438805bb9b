"""Join the tables of a many-view input into one encoded table, which the shared predictor reads.

A dense table contributes all its columns, a sparse table its frequent columns, and a matrix of dissimilarities each
row's mean dissimilarity to groups of training rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from symdis.data.disclosure import MIN_GROUP_SIZE
from symdis.data.reading import Column
from symdis.data.schema import Schema
from symdis.dissimilarity import Dissimilarity
from symdis.manyview.tables import Table, shift_column, validate_indices
from symdis.neighbors.embeddings import compute_principal_coordinates
from symdis.utils.arrays import to_dense

MAX_COLUMN_COUNT = 5_000  # of one table that the predictor reads
_MAX_GROUP_COUNT = 256
_GROUPING_DIMENSIONS = 20


def microaggregate(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a group index for each of `points`. A group holds nearby points of one cluster.

    A group has at least `MIN_GROUP_SIZE` points, unless its cluster has fewer.
    """
    min_size = max(MIN_GROUP_SIZE, len(points) // _MAX_GROUP_COUNT)

    def bisect_rows(row_indices: np.ndarray) -> Iterator[np.ndarray]:
        group_count = len(row_indices) // min_size
        if group_count < 2:
            yield row_indices
            return
        centered = points[row_indices] - points[row_indices].mean(axis=0)
        direction = centered[np.square(centered).sum(axis=1).argmax()]
        ordered = row_indices[np.argsort(centered @ direction, kind="stable")]
        for half in np.split(ordered, [len(ordered) * (group_count // 2) // group_count]):
            yield from bisect_rows(half)

    group_indices = np.empty(len(points), np.int64)
    groups = (group for cluster in np.unique(labels) for group in bisect_rows(np.flatnonzero(labels == cluster)))
    for group_index, group in enumerate(groups):
        group_indices[group] = group_index
    return group_indices


def build_averaging_matrix(group_indices: np.ndarray) -> sparse.csr_array:
    """Return the matrix of shape (n_groups, n_rows) that averages each group's rows. Index -1 is no group."""
    row_indices = np.flatnonzero(group_indices >= 0)
    groups = group_indices[row_indices]
    weights = 1 / np.bincount(groups)[groups]
    return sparse.csr_array((weights, (groups, row_indices)), (groups.max() + 1, len(group_indices)))


@dataclass(frozen=True)
class JoinedPart:
    """The columns that one table contributes. A dense table sets neither `column_indices` nor `group_indices`."""

    schema: Schema
    column_indices: np.ndarray | None = None  # of a sparse table
    group_indices: np.ndarray | None = None  # of a matrix: each training row's group, or -1

    @classmethod
    def from_sparse(cls, sample: sparse.csr_array, min_row_count: int) -> Self:
        """Keep the columns that are non-zero in at least `min_row_count` rows of `sample`."""
        row_counts = np.asarray((sample != 0).sum(axis=0))
        column_count = np.clip(np.count_nonzero(row_counts >= min_row_count), 1, MAX_COLUMN_COUNT)
        column_indices = np.sort(np.argsort(-row_counts, kind="stable")[:column_count])
        return cls(Schema(tuple(Column(f"x{index}", missing_distance=1.0) for index in column_indices)), column_indices)

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, row_indices: np.ndarray, labels: np.ndarray) -> Self:
        """Group the training rows `row_indices`, which have `labels` and which `matrix` covers."""
        distances = matrix[np.ix_(row_indices, row_indices)].astype(np.float64)
        distances /= distances.max()
        # The mean dissimilarity to a group with an outlier would disclose the outlier's own.
        outlier_ranks = np.argsort(np.argsort(-distances.mean(axis=1), kind="stable"))
        is_grouped = outlier_ranks >= MIN_GROUP_SIZE - 1
        is_grouped &= np.bincount(labels, is_grouped)[labels] >= MIN_GROUP_SIZE
        if not is_grouped.any():
            is_grouped[:] = True
        points = compute_principal_coordinates(
            np.square(distances[np.ix_(is_grouped, is_grouped)]), _GROUPING_DIMENSIONS
        )
        groups = microaggregate(points, labels[is_grouped])
        group_indices = np.full(len(matrix), -1, np.int32)
        group_indices[row_indices[is_grouped]] = groups
        clusters = labels[is_grouped][np.unique(groups, return_index=True)[1]]
        names = [f"distance to group {index} of cluster {cluster}" for index, cluster in enumerate(clusters)]
        return cls(Schema(tuple(Column(name, missing_distance=1.0) for name in names)), group_indices=group_indices)

    @property
    def is_dense_table(self) -> bool:
        return self.column_indices is None and self.group_indices is None

    def extract_values(self, table: Table) -> Any:
        """Return the table's part of the joined values. An absent row is NaN, or zero in a sparse table."""
        if self.column_indices is not None:
            return table.values[:, self.column_indices]
        if self.group_indices is None:
            if table.is_present.all():
                return table.values
            return np.where(table.is_present[:, None], table.values, np.nan)
        averaging = build_averaging_matrix(self.group_indices[self.group_indices >= 0])
        values = table.values[:, self.group_indices >= 0] @ averaging.T
        if np.isnan(values[table.is_present]).any():
            raise ValueError("A matrix is NaN towards a training row that it covered in the fit.")
        return values

    def validate_column_count(self, n_table_columns: int) -> None:
        """Raise ValueError unless this loaded part is consistent with a table of `n_table_columns` columns."""
        column_count = n_table_columns
        if self.column_indices is not None:
            validate_indices("column_indices", self.column_indices, ndim=1, stop=n_table_columns)
            column_count = len(self.column_indices)
        elif self.group_indices is not None:
            validate_indices("group_indices", self.group_indices, ndim=1, start=-1, stop=n_table_columns)
            column_count = self.group_indices.max() + 1 if len(self.group_indices) == n_table_columns else 0
        if column_count != len(self.schema):
            raise ValueError("the joined columns do not match the tables")


@dataclass(frozen=True)
class TableJoin:
    """The horizontal concatenation of the tables' parts."""

    table_names: tuple[str, ...]
    parts: tuple[JoinedPart, ...]

    @classmethod
    def fit(
        cls,
        table_names: Sequence[str],
        tables: Sequence[Table],
        row_indices: np.ndarray,
        labels: np.ndarray,
        min_row_count: int,
    ) -> Self:
        """Fit to the sampled rows `row_indices` and their `labels`. `min_row_count` applies to sparse columns."""
        parts = []
        for table in tables:
            is_present = table.is_present[row_indices]
            if table.schema:
                parts.append(JoinedPart(table.schema))
            elif sparse.issparse(table.values):
                parts.append(JoinedPart.from_sparse(table.values[row_indices], min_row_count))
            else:
                parts.append(JoinedPart.from_matrix(table.values, row_indices[is_present], labels[is_present]))
        return cls(tuple(table_names), tuple(parts))

    @cached_property
    def column_slices(self) -> list[slice]:
        """Each table's columns in the joined table."""
        stops = np.cumsum([len(part.schema) for part in self.parts]).tolist()
        return [slice(start, stop) for start, stop in zip([0, *stops], stops, strict=False)]

    @cached_property
    def schema(self) -> Schema:
        if len(self.parts) == 1:
            return self.parts[0].schema
        columns = []
        for table_index, (part, column_slice) in enumerate(zip(self.parts, self.column_slices, strict=True)):
            for index, column in enumerate(part.schema):
                name = self.qualify_name(part.schema.get_name(index), table_index)
                columns.append(shift_column(column, column_slice.start, name))
        return Schema(tuple(columns))

    def qualify_name(self, column_name: str, table_index: int) -> str:
        """Return the name that a table's column has in the joined table."""
        return column_name if len(self.parts) == 1 else f"{column_name} [{self.table_names[table_index]}]"

    def join_values(self, tables: Sequence[Table]) -> Any:
        """Return the joined values, which are sparse if any table is."""
        blocks = [part.extract_values(table) for part, table in zip(self.parts, tables, strict=True)]
        if len(blocks) == 1:
            return blocks[0]
        if any(map(sparse.issparse, blocks)):
            return sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr")
        return np.hstack(blocks)

    def find_absent_rows(self, values: Any) -> np.ndarray:
        """Return a mask of shape (n_rows, n_tables): the tables that each row of the joined `values` is absent from."""
        is_absent = np.zeros((values.shape[0], len(self.parts)), dtype=bool)
        for mask, part, column_slice in zip(is_absent.T, self.parts, self.column_slices, strict=True):
            if part.column_indices is None:
                mask[:] = np.isnan(to_dense(values[:, column_slice]))[:, part.schema.used].all(axis=1)
            elif len(self.parts) > 1:
                mask[:] = (values[:, column_slice] != 0).sum(axis=1) == 0
        return is_absent

    def compute_coordinates(self, dissimilarity: Dissimilarity, values: Any) -> np.ndarray:
        """Return the coordinates of the joined `values`, with NaN in those of a table that the row is absent from."""
        coordinates = dissimilarity.coordinates(values)
        is_absent = self.find_absent_rows(values)
        if is_absent.any():
            stops = [column_slice.stop for column_slice in self.column_slices]
            first_columns = [min(feature.columns) for feature in dissimilarity.features]
            table_indices = np.searchsorted(stops, first_columns, side="right")
            coordinates[is_absent[:, table_indices]] = np.nan
        return coordinates
