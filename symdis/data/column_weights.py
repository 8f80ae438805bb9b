"""Validate `column_weights`, and resolve it to the columns of a schema."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from symdis.data.schema import Schema
from symdis.data.tables import find_column_index

MIN_WEIGHT, MAX_WEIGHT = 0.01, 100  # beyond this ratio, single precision loses the lighter columns


def resolve_column_weights(column_weights: Any, schema: Schema) -> np.ndarray:
    """Return each column's weight, and NaN if it is not listed. A one-hot group gets the weight of any member."""
    weights = np.full(len(schema), np.nan)
    if column_weights is None:
        return weights
    if not isinstance(column_weights, Mapping):
        raise ValueError(f"column_weights must map columns to weights, as in {{'spend': 2}}; got {column_weights!r}.")
    for label, weight in column_weights.items():
        is_name = str(label) in (schema.names or ())  # also an integer that labels a column
        try:
            index = find_column_index(str(label) if is_name else label, schema.names, len(schema))
        except ValueError as error:
            raise ValueError(f"column_weights: {error}") from None
        if isinstance(weight, bool) or not isinstance(weight, Real) or not MIN_WEIGHT <= float(weight) <= MAX_WEIGHT:
            raise ValueError(
                f"column_weights[{label!r}] must be a number from {MIN_WEIGHT} to {MAX_WEIGHT}; got {weight!r}. "
                "To ignore a column, pass it to exclude (--exclude)."
            )
        if index in schema.left_out:
            raise ValueError(
                f"column_weights lists {label!r}, which is left out: {schema.left_out[index]}. "
                "Remove its weight, or select it with columns (--columns)."
            )
        group = next((list(group) for group in schema.one_hot_groups if index in group), [index])
        weights[group] = np.fmax(weights[group], float(weight))
    return weights
