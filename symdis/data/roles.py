"""Resolve the parameters `columns`, `exclude`, `categorical`, `cyclic` and `ordinal` to columns."""

from collections.abc import Mapping, Sequence
from typing import Any

from symdis.data.ordinal import create_declared_rules
from symdis.data.reading import (
    Column,
    get_column_names,
)
from symdis.data.tables import find_column_index
from symdis.utils.validation import to_list, validate_number


def resolve_column_roles(
    table: Any,
    names: Sequence[str | None],
    columns: Any,
    exclude: Any,
    categorical: Any,
    cyclic: Any,
    ordinal: Any = None,
) -> dict[int, Column]:
    """Return, by column index, the columns of `table` that are declared categorical, cyclic, ordinal or excluded.

    `names` has one entry for each column: its name, or None if the table has no names.
    """
    labels = None if names[0] is None else list(table.columns)

    def find_indices(selection: Any) -> list[int]:
        is_multiindex_label = isinstance(selection, tuple) and selection in (labels or ())
        selected_labels = [selection] if is_multiindex_label else to_list(selection)
        return [find_column_index(label, labels, len(names)) for label in selected_labels]

    if cyclic is None:
        cyclic = {}
    if not isinstance(cyclic, Mapping):
        raise ValueError(f"cyclic must map each column to its period, as in {{'hour': 24}}; got {cyclic!r}.")
    specified = {index: Column(names[index], "category") for index in find_indices(categorical)}
    for index, (label, period) in zip(find_indices(cyclic), cyclic.items(), strict=True):
        validate_number(f"The period of column {label!r}", period, 0)
        if index in specified:
            raise ValueError(f"Column {label!r} cannot be both categorical and cyclic.")
        specified[index] = Column(names[index], "cyclic", period=float(period))
    if ordinal is None:
        ordinal = {}
    if not isinstance(ordinal, Mapping):
        raise ValueError(f"ordinal must map each column to its levels, as in {{'size': ['S', 'L']}}; got {ordinal!r}.")
    for index, (label, levels) in zip(find_indices(ordinal), ordinal.items(), strict=True):
        if index in specified and not specified[index].rules.is_ordinal:
            role = "cyclic" if specified[index].period else "categorical"
            raise ValueError(f"Column {label!r} cannot be both {role} and ordinal.")
        specified[index] = Column(names[index], rules=create_declared_rules(label, levels))

    included_indices = {*find_indices(columns), *specified}
    if to_list(columns):
        for index in set(range(len(names))) - included_indices:
            specified[index] = Column(names[index], "left out", reason="not among the chosen columns")
    excluded_indices = find_indices(exclude)
    reasons = exclude.values() if isinstance(exclude, Mapping) else ["excluded"] * len(excluded_indices)
    for index, reason in zip(excluded_indices, reasons, strict=True):
        if index in included_indices:
            raise ValueError(f"Column {names[index] or index!r} cannot be both used and {reason}.")
        specified[index] = Column(names[index], "left out", reason=str(reason))
    return specified


def list_non_numeric_columns(
    table: Any, columns: Any = None, exclude: Any = None, categorical: Any = None, cyclic: Any = None, **_: Any
) -> list[Any]:
    """Return the labels of the data frame's columns that the parameters make categorical, cyclic or excluded."""
    names = get_column_names(table) or (None,) * len(table.columns)
    return [table.columns[index] for index in resolve_column_roles(table, names, columns, exclude, categorical, cyclic)]
