"""Align the rows of several data frames by a key column or by their index."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from symdis.data.inference import normalize_strings
from symdis.data.reading import is_frame, to_table
from symdis.data.tables import find_column_index
from symdis.manyview.tables import prefix_errors


def align_by_key(tables: Mapping[str, Any], key: str | bool) -> dict[str, pd.DataFrame]:
    """Return the outer join of `tables` on `key`, as one frame per table, with keys in order of first appearance.

    `key` is a column name, or True for the index. A row that is absent from a table holds only its key there.
    """
    keys_by_table = _extract_keys(tables, key)
    all_keys = pd.concat(keys_by_table.values())
    unique_keys = all_keys[~all_keys.index.duplicated()]
    frames = {}
    for name, table in tables.items():
        frame = to_table(table).set_axis(keys_by_table[name].index)
        frame = frame.reindex(unique_keys.index).set_axis(pd.Index(unique_keys))
        frames[name] = frame if key is True else frame.assign(**{str(key): frame.index})
    return frames


def validate_key_overlap(tables: Mapping[str, Any], key: str | bool) -> None:
    """Raise ValueError if one of `tables` has no key in common with any other."""
    keys_by_table = _extract_keys(tables, key)
    all_keys = pd.concat(keys_by_table.values()).index
    shared_keys = all_keys[all_keys.duplicated()]
    for name, keys in keys_by_table.items():
        if not keys.index.isin(shared_keys).any():
            raise ValueError(f"{name!r} shares no key with any other table. Are its keys formatted differently?")


def validate_row_order(tables: Mapping[str, Any]) -> None:
    """Raise ValueError if two data frames have the same index in different orders, so that positions do not match."""
    indexes = {name: table.index for name, table in tables.items() if isinstance(table, pd.DataFrame)}
    if not indexes:
        return
    first_name, first_index = next(iter(indexes.items()))
    for name, index in indexes.items():
        if not index.equals(first_index) and index.is_unique and index.isin(first_index).all():
            raise ValueError(
                f"{first_name!r} and {name!r} have the same index in different orders. Match them with key=True."
            )


def _extract_keys(tables: Mapping[str, Any], key: str | bool) -> dict[str, pd.Series]:
    """Return each table's raw keys, indexed by their normalized strings so that 7, 7.0 and "7" match."""
    keys_by_table = {}
    for name, table in tables.items():
        with prefix_errors(name):
            if not is_frame(table):
                raise ValueError("Only data frames can be matched by a key.")
            frame = to_table(table)
            if key is True:
                raw_keys = frame.index.to_flat_index().to_series()
            else:
                raw_keys = frame.iloc[:, find_column_index(key, list(frame.columns), frame.shape[1])]
            normalized_keys = pd.Index(normalize_strings(raw_keys, missing=("", "nan")))
            if normalized_keys.hasnans:
                raise ValueError(f"Row {normalized_keys.isna().argmax() + 1} has no key.")
            if not normalized_keys.is_unique:
                duplicate_key = normalized_keys[normalized_keys.duplicated()][0]
                first_row, second_row = np.flatnonzero(normalized_keys == duplicate_key)[:2] + 1
                raise ValueError(f"Rows {first_row} and {second_row} have the same key. Aggregate them, or drop one.")
            keys_by_table[name] = raw_keys.set_axis(normalized_keys)
    return keys_by_table
