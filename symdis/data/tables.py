"""Validate an input table, and index its rows and columns whether it is a data frame, an array or a sparse matrix."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
lazy from sklearn.utils import check_array

from symdis.data.reading import is_frame, normalize_name, to_table
from symdis.utils.messages import suggest_close_match

SPARSE_CATEGORY_MESSAGE = "A sparse matrix cannot hold categories. Pass one-hot columns or a data frame."


def validate_table(X: Any, min_rows: int, allow_text: bool = False) -> Any:
    """Return `X` as a pandas data frame, a float64 array or a canonical CSR array with at least `min_rows` rows.

    With `allow_text`, array-like input without a numeric dtype becomes an object array.
    """
    if is_frame(X):
        frame = to_table(X)
        row_count, column_count = frame.shape
        if row_count < min_rows or column_count == 0:
            raise ValueError(
                f"The table has {row_count} sample(s) and {column_count} column(s), "
                f"but at least {min_rows} row(s) and 1 column are needed."
            )
        return frame
    if np.ma.isMaskedArray(X):
        X = to_table(X)
    may_hold_text = allow_text and getattr(X, "dtype", np.dtype(object)).kind not in "biufc"
    table = check_array(
        X,
        accept_sparse="csr",
        dtype=object if may_hold_text else np.float64,
        ensure_all_finite="allow-nan",
        ensure_min_samples=min_rows,
        input_name="X",
    )
    if sparse.issparse(table):
        table = sparse.csr_array(table, copy=not table.has_canonical_format)
        table.sum_duplicates()
    return table


def get_column_cells(table: Any, column_index: int) -> Any:
    """Return one column of a validated `table`: a series for a data frame, and otherwise a dense 1-D array."""
    if sparse.issparse(table):
        return table[:, [column_index]].toarray()[:, 0]
    return table.iloc[:, column_index] if is_frame(table) else table[:, column_index]


def select_strided_rows(table: Any, max_rows: int) -> Any:
    """Return at most `max_rows` evenly spaced rows of a pandas object, an array or a sparse matrix."""
    stride = 1 + table.shape[0] // max_rows
    return getattr(table, "iloc", table)[::stride]


def find_column_index(column: object, labels: Sequence[Any] | None, column_count: int) -> int:
    """Return the index of `column`, which is one of `labels` or, if no label is an integer, a possibly negative index.

    A label also matches its string form, whatever the whitespace or Unicode normal form.
    """
    labels = list(labels or ())
    if (
        isinstance(column, Integral)
        and not isinstance(column, bool)
        and not any(isinstance(label, Integral) for label in labels)
    ):
        if not -column_count <= int(column) < column_count:
            raise ValueError(f"There is no column at position {column}: the table has {column_count}.")
        return int(column) % column_count
    if column in labels:
        return labels.index(column)
    names = list(map(str, labels))
    if str(column) in names:
        return names.index(str(column))
    normalized_names = list(map(normalize_name, names))
    normalized_name = normalize_name(str(column))
    if normalized_names.count(normalized_name) != 1:
        raise ValueError(f"There is no column named {column!r}.{suggest_close_match(column, names)}")
    return normalized_names.index(normalized_name)
