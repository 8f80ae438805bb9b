"""Infer the schemas of many-view input, and encode it: one table, several over the same rows, or matrices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from symdis.data.reading import get_column_names
from symdis.data.schema import Schema
from symdis.dissimilarity import Dissimilarity
from symdis.manyview.keys import align_by_key, validate_key_overlap, validate_row_order
from symdis.manyview.precomputed import is_all_nan, read_matrix, read_training_matrix
from symdis.manyview.specs import ViewArgument, ViewsParameter, group_views_by_table, is_precomputed
from symdis.manyview.tables import MAX_VIEW_COUNT, Table, is_mostly_zeros, prefix_errors
from symdis.neighbors.binding import bind_formula, list_categorical_columns, list_cyclic_columns
from symdis.utils.arrays import to_dense
from symdis.utils.validation import to_list


@dataclass(frozen=True)
class InputSpec:
    """The structure of the training input, by which any later input is encoded."""

    names: tuple[str, ...]  # a single unnamed table has the name ""
    schemas: tuple[Schema | None, ...]  # None for a sparse table or a matrix
    column_counts: tuple[int, ...]
    precomputed: bool
    key: str | bool | None = None  # the column that aligns rows; True for the index
    finds_absent_rows: bool = False  # False in format version 1, which treated an empty row like any other

    @classmethod
    def infer(cls, X: Any, views: ViewsParameter, key: str | bool | None, column_parameters: dict[str, Any]) -> Self:
        """Infer the structure of `X`. `column_parameters` are the keyword arguments of `Schema.infer`."""
        raw_tables = _split_tables(X)
        precomputed = is_precomputed(views)
        if key and precomputed:
            raise ValueError("key matches data frames, and does not go with views='precomputed'.")
        if key and len(raw_tables) > 1:
            validate_key_overlap(raw_tables, key)
        views_by_table = group_views_by_table(views, len(raw_tables))
        parameters_by_table = _split_column_parameters(raw_tables, key, column_parameters)

        schemas: list[Schema | None] = []
        column_counts = []
        for index, (name, table) in enumerate(raw_tables.items()):
            parameters = parameters_by_table[index]
            with prefix_errors(name):
                if sparse.issparse(table) and not precomputed:
                    table = _read_sparse(table)
                if precomputed or (sparse.issparse(table) and is_mostly_zeros(table)):
                    _reject_column_parameters(parameters)
                    schemas.append(None)
                    column_counts.append(len(read_training_matrix(table)) if precomputed else table.shape[1])
                else:
                    schema = _infer_schema(to_dense(table), parameters, views_by_table[index])
                    schemas.append(schema)
                    column_counts.append(len(schema))
        return cls(
            tuple(raw_tables), tuple(schemas), tuple(column_counts), precomputed, key or None, finds_absent_rows=True
        )

    def align_tables(self, X: Any) -> dict[str, Any]:
        """Return the raw tables of `X` under `names` and in their order, with rows aligned by `key` if it is set."""
        raw_tables = _split_tables(X)
        if _is_table_mapping(X):
            if set(raw_tables) != set(self.names):
                raise ValueError(f"The model was fitted on the tables {list(self.names)}; got {list(raw_tables)}.")
            raw_tables = {name: raw_tables[name] for name in self.names}
        else:
            if len(raw_tables) != len(self.names):
                raise ValueError(f"The model was fitted on {len(self.names)} table(s); got {len(raw_tables)}.")
            raw_tables = dict(zip(self.names, raw_tables.values(), strict=True))
        return align_by_key(raw_tables, self.key) if self.key else raw_tables

    def encode_tables(self, X: Any) -> list[Table]:
        """Align and encode all tables of `X`."""
        raw_tables = self.align_tables(X)
        tables = [self.encode_table(index, table) for index, table in enumerate(raw_tables.values())]
        if len({table.n_rows for table in tables}) > 1:
            row_counts = (f"{name!r} has {table.n_rows}" for name, table in zip(self.names, tables, strict=True))
            raise ValueError(
                f"All views must describe the same rows, but their row counts differ: {', '.join(row_counts)}. "
                "Data frames can be matched by a key."
            )
        validate_row_order(raw_tables)
        return tables

    def encode_table(self, table_index: int, raw_table: Any) -> Table:
        """Encode `raw_table` as the training table at `table_index` was encoded."""
        schema, expected_column_count = self.schemas[table_index], self.column_counts[table_index]
        with prefix_errors(self.names[table_index]):
            if schema:
                values = schema.encode(to_dense(raw_table))
            else:
                values = read_matrix(raw_table) if self.precomputed else _read_sparse(raw_table)
                if values.shape[1] != expected_column_count:
                    raise ValueError(
                        f"X has {values.shape[1]} features, "
                        f"but symdis is expecting {expected_column_count} features as input."
                    )
        return Table(values, schema, ~self._find_absent_rows(values, schema))

    def _find_absent_rows(self, values: Any, schema: Schema | None) -> np.ndarray:
        # In a single table, a row of zeros or of unset indicators is an observation: no other table can replace it.
        has_other_tables = len(self.names) > 1
        if self.finds_absent_rows:
            if schema and has_other_tables:
                return schema.find_empty_rows(values)
            if schema:
                return np.isnan(values)[:, schema.used].all(axis=1)
            if self.precomputed:
                return is_all_nan(values, axis=1)
            if has_other_tables:
                return (values != 0).sum(axis=1) == 0
        return np.zeros(values.shape[0], dtype=bool)


def _is_table_mapping(X: Any) -> bool:
    return isinstance(X, Mapping) and not sparse.issparse(X)  # SciPy's DOK format is a dict too


def _is_table_sequence(X: Any) -> bool:
    """Return whether `X` is a sequence of two-dimensional tables, as opposed to one table or a list of rows."""
    is_sequence = isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim == 3)
    if not is_sequence or len(X) == 0:
        return False
    first_item = X[0]
    ndim = len(first_item.shape) if hasattr(first_item, "shape") else np.ndim(first_item)
    return ndim == 2


def _split_tables(X: Any) -> dict[str, Any]:
    """Return the raw tables of `X` by name."""
    if _is_table_mapping(X):
        tables = {str(name): table for name, table in X.items()}
    elif _is_table_sequence(X):
        tables = {f"view {index}": table for index, table in enumerate(X)}
    else:
        tables = {"": X}
    if not 1 <= len(tables) <= MAX_VIEW_COUNT:
        raise ValueError(f"There must be from 1 to {MAX_VIEW_COUNT} tables; got {len(tables)}.")
    return tables


def _read_sparse(table: Any) -> sparse.csr_array:
    checked = check_array(table, accept_sparse="csr", dtype=np.float64, ensure_all_finite="allow-nan", input_name="X")
    values = sparse.csr_array(checked, copy=True)
    values.sum_duplicates()
    values.data[np.isnan(values.data)] = 0  # a missing term count is zero
    return values


def _infer_schema(table: Any, parameters: dict[str, Any], views: Sequence[ViewArgument]) -> Schema:
    """Return the schema of `table`, with the column types and levels that the formulas in `views` require."""
    formulas = [view for view in views if isinstance(view, Dissimilarity)]
    categorical, cyclic = parameters["categorical"], parameters["cyclic"]
    for formula in formulas:
        categorical = [*categorical, *list_categorical_columns(formula, table)]
        cyclic = {**list_cyclic_columns(formula, table), **cyclic}
    schema = Schema.infer(table, **(parameters | {"categorical": categorical, "cyclic": cyclic}))
    for formula in formulas:
        _, schema = bind_formula(formula, schema)
    return schema


def _reject_column_parameters(parameters: dict[str, Any]) -> None:
    for name in ("columns", "exclude", "cyclic"):
        if parameters[name]:
            raise ValueError(f"{name} does not apply to a matrix of dissimilarities or sparse counts.")


def _split_column_parameters(
    tables: dict[str, Any], key: str | bool | None, parameters: dict[str, Any]
) -> list[dict[str, Any]]:
    """Return the arguments of `Schema.infer` for each table. A column name applies to every table that has it."""
    cyclic = parameters["cyclic"] or {}
    if not isinstance(cyclic, Mapping):
        raise ValueError(f"cyclic must map columns to their periods, such as {{'hour': 24}}; got {cyclic!r}.")
    exclude = parameters["exclude"]
    exclusion_reasons = dict(exclude) if isinstance(exclude, Mapping) else dict.fromkeys(to_list(exclude), "excluded")
    if isinstance(key, str):
        exclusion_reasons[key] = "the key"
    columns_by_parameter: dict[str, Any] = {
        "columns": to_list(parameters["columns"]),
        "categorical": to_list(parameters["categorical"]),
        "exclude": exclusion_reasons,
        "cyclic": cyclic,
    }
    if isinstance(parameters["na_values"], Mapping):
        columns_by_parameter["na_values"] = parameters["na_values"]
    if isinstance(parameters["ordinal"], Mapping):  # `Schema.infer` rejects any other type
        columns_by_parameter["ordinal"] = parameters["ordinal"]
    if len(tables) == 1:
        return [parameters | columns_by_parameter]

    # In `na_values`, the key None stands for every column.
    headers = {name: (*(get_column_names(table) or ()), None) for name, table in tables.items()}
    for parameter_name, columns in columns_by_parameter.items():
        for column in columns:
            if not any(column in header for header in headers.values()):
                raise ValueError(f"With several tables, {parameter_name} takes column names; none has {column!r}.")

    selected_columns = [*columns_by_parameter["columns"], *columns_by_parameter["categorical"], *cyclic]
    selected_columns += columns_by_parameter.get("ordinal", ())
    parameters_by_table = []
    for table_name, header in headers.items():
        if columns_by_parameter["columns"] and not _filter_columns(selected_columns, header):
            raise ValueError(f"{table_name!r} has none of the chosen columns. Name one, or leave the table out.")
        filtered = {name: _filter_columns(columns, header) for name, columns in columns_by_parameter.items()}
        parameters_by_table.append(parameters | filtered)
    return parameters_by_table


def _filter_columns(columns: Any, header: Sequence[str | None]) -> Any:
    """Return the entries of the list or mapping `columns` that name a column in `header`."""
    if isinstance(columns, Mapping):
        return {column: value for column, value in columns.items() if column in header}
    return [column for column in columns if column in header]
