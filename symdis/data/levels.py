"""Count, merge and sort the levels of categorical columns."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from symdis.data.metadata import ColumnMetadata
from symdis.data.reading import BLANK_LEVEL, OTHER_LEVEL, Column, encode_categories, factorize_strings
from symdis.data.tables import get_column_cells
from symdis.utils.messages import format_count

MIN_INDICATOR_ROW_COUNT = 5
MIN_INDICATOR_BLANK_FRACTION = 0.1  # fewer blank cells are the missing values of a constant column
MAX_TIE_BREAKING_COLUMNS = 8


def factorize_levels(cells: Any, missing_strings: Collection[str]) -> tuple[np.ndarray, list[str]]:
    """Return each cell's level code (-1 if it is missing) and the levels, in order of first appearance.

    In an indicator column, whose cells hold either one string or nothing, the missing cells get `BLANK_LEVEL`.
    """
    codes, levels = factorize_strings(cells)
    if missing_strings:
        is_kept = np.array([level not in missing_strings for level in levels], dtype=bool)
        new_codes = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
        codes = np.append(new_codes, -1)[codes]
        levels = list(compress(levels, is_kept))
    is_indicator = (
        len(levels) == 1
        and (codes == 0).sum() >= MIN_INDICATOR_ROW_COUNT
        and (codes < 0).mean() >= MIN_INDICATOR_BLANK_FRACTION
    )
    if is_indicator and BLANK_LEVEL not in levels:
        levels = [*levels, BLANK_LEVEL]
    if BLANK_LEVEL in levels:
        codes = np.where(codes < 0, levels.index(BLANK_LEVEL), codes)
    return codes, levels


def count_levels(cells: Any, missing_strings: Collection[str], metadata: ColumnMetadata) -> dict[str, int]:
    """Return the row count of each level. If `cells` are a sample of a file, `metadata` has the file's counts."""
    codes, levels = factorize_levels(cells, missing_strings)
    row_counts = np.bincount(codes + 1, minlength=len(levels) + 1)[1:]
    level_counts = dict(zip(levels, row_counts.tolist(), strict=True))
    for level, row_count in metadata.get("level_counts", {}).items():
        if level not in missing_strings:
            level_counts[level] = row_count
    return level_counts


def add_levels(column: Column, column_index: int, level_counts: dict[str, int], min_level_count: int) -> Column:
    """Return `column` with its levels. Those with under `min_level_count` rows are merged into `OTHER_LEVEL`."""
    levels = [
        level for level, row_count in level_counts.items() if row_count >= min_level_count or level == BLANK_LEVEL
    ]
    rare_level_count = len(level_counts) - len(levels)
    if rare_level_count == 0:
        return replace(column, levels=tuple(levels))
    if OTHER_LEVEL not in levels:
        levels.append(OTHER_LEVEL)
    note = (
        f"Read {format_count(rare_level_count, 'level')} with fewer than {min_level_count} rows "
        f"in column {column.name or column_index!r} as {OTHER_LEVEL!r}."
    )
    return replace(column, levels=tuple(levels), notes=(*column.notes, note))


def sort_levels(columns: Sequence[Column], table: Any, sample_values: np.ndarray) -> list[Column]:
    """Return `columns` with their levels in descending order of frequency in `table`.

    Ties are broken by the rank sums of the levels' rows in the encoded `sample_values`, so the order depends neither on
    the spelling of the levels nor on the order of the rows.
    """
    sorted_columns = list(columns)
    level_counts: dict[int, np.ndarray] = {}
    sample_codes: dict[int, np.ndarray] = {}
    for index, column in enumerate(columns):
        if column.kind == "category":
            codes = encode_categories(get_column_cells(table, index), column, {})
            level_counts[index] = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(column.levels))
            sample_codes[index] = np.nan_to_num(sample_values[:, index], nan=-1).astype(np.intp)
    if not level_counts:
        return sorted_columns

    numeric_indices = [index for index, column in enumerate(columns) if column.kind in ("number", "cyclic")]
    tie_breakers = []
    for index in [*numeric_indices, *level_counts][:MAX_TIE_BREAKING_COLUMNS]:
        if index in level_counts:  # a level's frequency serves as its rank
            tie_breakers.append(np.append(level_counts[index], 0)[sample_codes[index]])
        else:
            tie_breakers.append(np.searchsorted(np.sort(sample_values[:, index]), sample_values[:, index]))
    for index, row_counts in level_counts.items():
        rank_sums = [np.bincount(sample_codes[index] + 1, ranks, len(row_counts) + 1)[1:] for ranks in tie_breakers]
        order = np.lexsort([*reversed(rank_sums), -row_counts])
        sorted_columns[index] = replace(columns[index], levels=tuple(columns[index].levels[code] for code in order))
    return sorted_columns
