"""Transpose a table that has its samples in columns."""

from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from symdis.io.grid import Body, get_index_columns
from symdis.io.header import MIN_AXIS_STEPS
from symdis.io.numbers import looks_numeric

AXIS_STEP_TOLERANCE = 0.2  # relative


def transpose_bodies(bodies: list[Body]) -> Body:
    """Return one row of text for each column of `bodies`, with that column's number as its row number.

    The first column supplies the new column names if it holds names, and the old names become the column "sample".
    """
    cells = pa.concat_tables([body.cells for body in bodies])
    index_names = get_index_columns(cells)
    if index_names:
        cells = cells.select([index_names[0], *cells.drop_columns(index_names).column_names])
    try:
        text_columns = [pc.fill_null(column.cast(pa.string()), "") for column in cells.columns]
    except pa.ArrowException as error:
        raise ValueError(f"It cannot be transposed ({error}).") from None
    sample_names = cells.column_names
    first_column = text_columns[0].to_pylist()
    if index_names or _is_name_column(first_column, sample_names):
        names = first_column
        first_row_number = 2
        del sample_names[0], text_columns[0]
    else:
        names = [""] * len(cells)
        first_row_number = 1
    sample_count = len(sample_names)
    if sample_count == 0:
        raise ValueError("It has one column, of names, so it cannot be transposed.")

    row_major_order = np.arange(sample_count * len(cells)).reshape(sample_count, -1).T.ravel()
    flattened = pa.chunked_array(chain.from_iterable(column.chunks for column in text_columns)).take(row_major_order)
    columns = [flattened.slice(start, sample_count) for start in range(0, len(flattened), sample_count)]
    if any(sample_names):
        names.insert(0, "sample")
        columns.insert(0, pa.array(sample_names))
    return Body(
        pa.Table.from_arrays(columns, names),
        row_numbers=np.arange(sample_count) + first_row_number,
        typed_columns=range(len(names)) if bodies[0].typed_columns else (),
        separator=bodies[0].separator,
    )


def _is_name_column(column: list[str], header: list[str]) -> bool:
    """Return whether the first `column` holds text, has no heading, or is an axis such as years or wavelengths."""
    is_mostly_text = sum(map(looks_numeric, column)) < sum(map(bool, column)) / 2
    if is_mostly_text or (not header[0] and any(header)):
        return True
    steps = pd.to_numeric(pd.Series(column).str.replace(",", "."), errors="coerce").diff()[1:]
    if len(steps) < MIN_AXIS_STEPS or steps.iloc[0] == 0:
        return False
    return bool(np.allclose(steps, steps.iloc[0], rtol=AXIS_STEP_TOLERANCE))
