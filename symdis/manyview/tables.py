"""The encoded input tables of a many-view fit, and the sample of their rows that the search runs on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from symdis.data.reading import Column
from symdis.data.sampling import compute_canonical_order, sample_rows
from symdis.data.schema import Schema

MAX_VIEW_COUNT = 32

_MIN_TERM_COLUMN_COUNT = 31
_MAX_TERM_DENSITY = 0.2  # fraction of non-zero cells
_MAX_SCANNED_COLUMN_COUNT = 200  # wider input is sampled uniformly, without a scan for small clusters


class Table(NamedTuple):
    """One encoded input. All tables of a fit have the same rows."""

    values: Any  # a float64 array with NaN for missing values, a CSR array, or a dissimilarity matrix
    schema: Schema | None  # None for a CSR array or a dissimilarity matrix
    is_present: np.ndarray  # (n_rows,): False for a row that is absent from this table

    @property
    def n_rows(self) -> int:
        return len(self.is_present)

    def select_rows(self, row_indices: np.ndarray | slice) -> Self:
        return self._replace(values=self.values[row_indices], is_present=self.is_present[row_indices])


def is_mostly_zeros(values: Any) -> bool:
    """Return whether `values` is wide and sparse enough to be treated as term counts."""
    n_rows, n_columns = values.shape
    return n_columns >= _MIN_TERM_COLUMN_COUNT and (values != 0).sum() < _MAX_TERM_DENSITY * n_rows * n_columns


def concatenate_columns(tables: Sequence[tuple[np.ndarray, Schema]]) -> tuple[np.ndarray, Schema]:
    """Return the values and the schema of dense `tables`, stacked horizontally and without column names."""
    columns: list[Column] = []
    for _, schema in tables:
        offset = len(columns)
        columns += [shift_column(column, offset, name=None) for column in schema]
    values = tables[0][0] if len(tables) == 1 else np.hstack([values for values, _ in tables])
    return values, Schema(tuple(columns))


def shift_column(column: Column, offset: int, name: str | None) -> Column:
    """Return `column`, renamed to `name`, for a joined table in which its own table starts at column `offset`."""
    one_hot_start = None if column.one_hot_start is None else offset + column.one_hot_start
    return replace(column, name=name, one_hot_start=one_hot_start)


def sample_row_indices(tables: Sequence[Table], sample_size: int, seed: int) -> np.ndarray:
    """Return, in canonical order, the indices of at most `sample_size` rows that are present in some table."""
    rng = np.random.default_rng(seed)
    dense_tables = [(table.values, table.schema) for table in tables if table.schema]
    is_present = np.any([table.is_present for table in tables], axis=0)
    row_indices = np.flatnonzero(is_present)
    if 0 < sum(len(schema) for _, schema in dense_tables) <= _MAX_SCANNED_COLUMN_COUNT:
        values, schema = concatenate_columns(dense_tables)
        if not is_present.all():
            values = values[row_indices]
        row_indices = row_indices[sample_rows(values, sample_size, rng, schema=schema)]
    else:
        row_indices = np.sort(rng.permutation(row_indices)[:sample_size])
    return row_indices[compute_row_order(tables, row_indices)]


def compute_row_order(tables: Sequence[Table], row_indices: np.ndarray) -> np.ndarray:
    """Return a permutation of `row_indices` that depends on the dense tables' values and not on the input order."""
    dense_blocks = [table.values[row_indices] for table in tables if table.schema]
    return compute_canonical_order(np.hstack(dense_blocks) if dense_blocks else row_indices[:, None])


@contextmanager
def prefix_errors(table_name: str) -> Iterator[None]:
    """Add `table_name`, unless it is empty, to the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        if not table_name:
            raise
        raise ValueError(f"In {table_name!r}: {error}") from None


def validate_indices(name: str, indices: np.ndarray, *, ndim: int, stop: int, start: int = 0) -> None:
    """Raise ValueError unless `indices` has `ndim` dimensions and holds integers in [`start`, `stop`)."""
    is_integer_array = indices.dtype.kind in "iu" and indices.ndim == ndim
    if not is_integer_array or not start <= indices.min() <= indices.max() < stop:
        raise ValueError(f"the {name} are not integers in [{start}, {stop - 1}]")
