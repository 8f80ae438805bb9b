"""Pass a file reader's per-column metadata to schema inference, in a data frame's `attrs`."""

import json
from collections.abc import Mapping
from typing import Any, TypedDict

_ATTRIBUTE_NAME = "symdis"


class ColumnMetadata(TypedDict, total=False):
    """Properties of a column in the whole file, which its converted or sampled cells no longer show."""

    source_name: str
    decimal_separator: str
    unit: str
    missing_codes: list[float]
    level_counts: dict[str, int]
    exclusion_reason: str


def get_metadata(table: Any) -> dict[str, ColumnMetadata]:
    """Return the metadata of `table` by column name. It is empty unless the table was read from a file."""
    return json.loads(getattr(table, "attrs", {}).get(_ATTRIBUTE_NAME, "{}"))


def update_metadata(frame: Any, updates: Mapping[str, ColumnMetadata]) -> None:
    """Merge `updates` into the metadata of the data frame `frame`."""
    metadata = get_metadata(frame)
    for name, update in updates.items():
        if update:
            metadata.setdefault(name, {}).update(update)
    if metadata:
        # One string, because pandas deep-copies `attrs` for every column that it returns.
        frame.attrs[_ATTRIBUTE_NAME] = json.dumps(metadata)
