"""Build the input of a many-view model from several files."""

from collections.abc import Collection, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from symdis.cli.inputs import FitInput, collect_column_names, extract_labels
from symdis.cli.models import get_formula
from symdis.cli.roles import ColumnRoles, resolve_column_list
from symdis.data.inference import normalize_strings
from symdis.data.reading import normalize_string, parse_numbers
from symdis.dissimilarity import Dissimilarity
from symdis.io.tables import Table
from symdis.persistence.models import load
lazy from symdis.estimators.manyview import ManyViewClustering


def create_view_input(
    files: Sequence[Path], tables: Sequence[Table], roles: ColumnRoles, precomputed: bool, key: str | bool | None
) -> FitInput:
    """Return the input for `tables`, which were read from `files`. `roles` apply to each table that has the column."""
    frames = {name: table.frame for name, table in zip(_generate_table_names(files), tables, strict=True)}
    column_names = collect_column_names(frames.values())
    parameters = roles.build_parameters(column_names)
    true_labels = extract_labels(frames.values(), roles.truth)
    X: Any
    if precomputed:
        _validate_row_order({name: frame.select_dtypes(exclude="number") for name, frame in frames.items()})
        X = {name: _extract_matrix(frame, parameters["exclude"] or ()) for name, frame in frames.items()}
        parameters = {}
        rows = Table.from_frame(pd.DataFrame({"row": np.arange(len(tables[0].frame))}))
    else:
        if key is None:
            _validate_row_order(frames)
        X = frames if len(frames) > 1 else tables[0].frame
        rows = tables[0]
    notes = [f"{file.name}: {note}" for file, table in zip(files, tables, strict=True) for note in table.notes]
    title = ", ".join(file.name for file in files)
    return FitInput(X, parameters, rows, title, notes, resolve_column_list(roles.describe, column_names), true_labels)


def align_rows_by_key(fit_input: FitInput, model: ManyViewClustering) -> FitInput:
    """Return `fit_input` with output rows and true labels for every key: the first file's, then the other files'."""
    if not model.key:
        return fit_input
    assert fit_input.rows is not None
    frames = list(model.matched(fit_input.X).values())
    rows = fit_input.rows
    if len(frames[0]) > len(rows.frame):
        rows = _append_key_rows(rows, frames[0], str(model.key))
    true_labels = None
    if fit_input.true_labels is not None:
        name = fit_input.true_labels.name
        true_labels = reduce(pd.Series.fillna, [normalize_strings(frame[name]) for frame in frames if name in frame])
    return fit_input._replace(rows=rows, true_labels=true_labels)


def _append_key_rows(table: Table, aligned_frame: pd.DataFrame, key: str) -> Table:
    """Extend `table` to the length of `aligned_frame` with rows that are null except in the column `key`."""
    positions = np.arange(len(aligned_frame))
    indices = pa.array(positions, mask=positions >= len(table.frame))
    cells = table.cells.take(indices)
    key_index = table.frame.columns.get_loc(key)
    all_keys = pa.array(map(normalize_string, aligned_frame[key].tolist()), pa.string())
    key_cells = pc.coalesce(cells[key_index].cast(pa.string()), all_keys)
    cells = cells.set_column(key_index, cells.column_names[key_index], key_cells)
    with_points = {name: column.take(indices) for name, column in table.normalized_cells.items() if name != key}
    return Table(aligned_frame, cells, normalized_cells=with_points)


def resolve_views(names: Sequence[str]) -> list[str | Dissimilarity]:
    """Return the items of `--views`, with each path of a saved model replaced by its formula."""
    views: list[str | Dissimilarity] = []
    for name in names:
        view = get_formula(load(name)) if name.endswith(".json") else name
        if view is None:
            raise ValueError(f"{name} holds no formula. Give a model that `symdis cluster` wrote.")
        views.append(view)
    return views


def _generate_table_names(files: Sequence[Path]) -> list[str]:
    """Return unique names: the stems, or else the paths, or else numbered stems."""
    for names in ([file.stem for file in files], [str(file) for file in files]):
        if len(set(names)) == len(files):
            return names
    return [f"{file.stem} ({index})" for index, file in enumerate(files)]


def _validate_row_order(frames: dict[str, pd.DataFrame]) -> None:
    """Raise ValueError if two of `frames` share a unique key in different orders, as rows are matched by position."""
    first_occurrences: dict[str, tuple[str, pd.Series]] = {}
    for table_name, frame in frames.items():
        for column_name, column in frame.items():
            is_shared = sum(column_name in other for other in frames.values()) > 1
            if not is_shared or (column.dtype.kind == "f" and (column % 1).any()):
                continue
            values = normalize_strings(column).reset_index(drop=True)
            first_table_name, first_values = first_occurrences.setdefault(str(column_name), (table_name, values))
            has_same_keys = len(values) == len(first_values) and values.is_unique and values.isin(first_values).all()
            if has_same_keys and not values.equals(first_values):
                raise ValueError(
                    f"{first_table_name!r} and {table_name!r} hold the same values of {column_name!r} in different "
                    "orders. Rows are matched by position, so sort the files alike."
                )


def _extract_matrix(frame: pd.DataFrame, excluded_columns: Collection[str]) -> np.ndarray:
    frame = frame.loc[:, ~frame.columns.isin(list(excluded_columns))]
    if frame.shape[1] == len(frame) + 1:  # the first column holds row names
        frame = frame.iloc[:, 1:]
    return np.column_stack([parse_numbers(column) for _, column in frame.items()])
