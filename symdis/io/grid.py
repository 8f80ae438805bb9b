"""The cells of a sheet or text file as strings, before the header and the number formats are known."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np
import pyarrow as pa

type Row = list[str]
type RaggedRows = dict[int, int]  # row index -> cell count, for rows that were padded or truncated


@dataclass(frozen=True)
class Grid:
    """All cells of a sheet, or of one block of a text file."""

    cells: pa.Table  # strings without nulls
    ragged_rows: RaggedRows = field(default_factory=dict)
    typed_columns: frozenset[int] = frozenset()  # with a workbook's numeric cells, whose dots are decimal points
    has_separator_only_rows: bool = False  # programs write a row of missing values as such a line
    separator: str = ""
    row_offset: int = 0  # index i is row number row_offset + i + 1 of the file
    is_last: bool = True

    @property
    def is_first(self) -> bool:
        return self.row_offset == 0

    def get_rows(self, indices: np.ndarray) -> list[Row]:
        """Return the stripped cells of the rows at the ascending `indices`."""
        if not len(indices):
            return []
        selected = self.cells.slice(indices[0], indices[-1] - indices[0] + 1).take(indices - indices[0])
        columns = (column.to_pylist() for column in selected.columns)
        return [[cell.strip() for cell in row] for row in zip(*columns, strict=True)]


@dataclass(frozen=True)
class Body:
    """Data rows, under the column names as the file spells them."""

    cells: pa.Table
    row_numbers: np.ndarray  # in the file, from 1
    is_text: bool = True  # False if the cells have the types of a format such as Parquet
    typed_columns: Collection[int] = ()  # this and the following fields are those of Grid
    separator: str = ""
    is_last: bool = True


def build_text_table(rows: list[Row], column_count: int) -> pa.Table:
    """Return `rows` as a table of strings, each row padded or truncated to `column_count` cells."""
    columns = list(zip_longest(*rows, fillvalue=""))[:column_count]
    columns += [("",) * len(rows)] * (column_count - len(columns))
    return pa.table({str(index): pa.array(column, pa.string()) for index, column in enumerate(columns)})


def get_index_columns(cells: pa.Table) -> list[str]:
    """Return the names of the columns of `cells` that store a pandas index."""
    index_columns = (cells.schema.pandas_metadata or {}).get("index_columns", ())
    return [name for name in index_columns if name in cells.column_names]
