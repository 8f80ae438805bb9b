"""Detect the type of a data frame column's content: numbers, booleans, dates, text and so on."""

import re
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from symdis.data.identifiers import ADDRESS_NAME, ID_NAME
from symdis.data.reading import (
    BOOLEAN_VALUES,
    MISSING_SYMBOLS,
    NUMERIC_MISSING_STRINGS,
    factorize_cells,
    normalize_string,
    parse_cell,
)
from symdis.data.rule_inference import ColumnSource, infer_text_rules, is_detection_limit
from symdis.data.tables import select_strided_rows

# A column that is excluded for its content stores this value as its exclusion reason.
type ContentType = Literal[
    "numbers", "true or false", "categories", "dates", "nested values", "text", "text mixed with numbers"
]

CONTENT_SAMPLE_SIZE = 2000
MIN_DATE_FRACTION = 0.9
MIN_TEXT_FRACTION = 0.9
MAX_ORDINAL_LEVELS = 12  # such as 1, 2 and "3+"
MIN_MEAN_ORDINAL_REPEATS = 3
# A column is numeric if its non-numeric cells are rare, or are at most half and have few distinct values. Parsing then
# reports them.
MAX_NON_NUMERIC_FRACTION = 0.1
MAX_PLACEHOLDER_FRACTION = 0.5
MAX_DISTINCT_PLACEHOLDERS = 3

_DATE_PREFIX = re.compile(
    r"\d{1,4}[-/. ](\d{1,2}|[^\W\d]{3,9})[-/. ]\d{1,4}(?!\.\d)|\d{1,2}:\d\d|[^\W\d]{3,9} \d\d?, \d{4}"
    r"|(19|20)\d\d-?(Q[1-4]|W\d\d|-[01]\d)$"
)


def detect_content_type(source: ColumnSource, title: str) -> ContentType:
    """Return the content type of `source.cells`. `title` is the normalized column name, or "" to ignore the name."""
    dtype = source.cells.dtype
    if dtype.kind == "b":
        return "true or false"
    if dtype.kind in "iufcm":
        return "numbers"
    if dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype):
        return "dates"
    sampled_cells = select_strided_rows(source.cells.dropna(), CONTENT_SAMPLE_SIZE)
    if isinstance(dtype, pd.CategoricalDtype) and all(map(_is_non_date_string, factorize_cells(sampled_cells)[1])):
        return "categories"
    sample = sampled_cells.tolist()
    if any(map(is_list_like, sample)):
        return "nested values"

    cells, parsed_values = _parse_non_missing_cells(sample, source)
    distinct_count = len(set(map(str, cells)))
    may_be_ordinal = distinct_count <= min(MAX_ORDINAL_LEVELS, len(cells) / MIN_MEAN_ORDINAL_REPEATS)
    non_numeric = _find_non_numeric_strings(cells, parsed_values, may_be_ordinal)
    if sum(bool(_DATE_PREFIX.match(string)) for string in non_numeric) > MIN_DATE_FRACTION * len(cells):
        return "dates"
    if isinstance(dtype, pd.CategoricalDtype):
        return "categories"
    is_binary = not non_numeric and 1 <= distinct_count <= 2
    if is_binary and all(str(cell).strip().lower() in BOOLEAN_VALUES for cell in cells):
        return "true or false"
    if ID_NAME.fullmatch(title) or (non_numeric and ADDRESS_NAME.fullmatch(title)):
        return "text"  # a parsing error would quote an identifying cell
    has_only_placeholders = (
        len(non_numeric) <= MAX_PLACEHOLDER_FRACTION * len(cells)
        and len(set(non_numeric)) <= MAX_DISTINCT_PLACEHOLDERS
        and not may_be_ordinal
    )
    if has_only_placeholders or len(non_numeric) <= MAX_NON_NUMERIC_FRACTION * len(cells):
        return "numbers"
    return "text mixed with numbers" if len(non_numeric) < MIN_TEXT_FRACTION * len(cells) else "text"


def _is_non_date_string(cell: Any) -> bool:
    return isinstance(cell, str) and not _DATE_PREFIX.match(cell.strip())


def _parse_non_missing_cells(sample: list[Any], source: ColumnSource) -> tuple[list[Any], dict[Any, float | None]]:
    """Return the non-missing cells of `sample`, and a mapping from each to its number or None."""
    rules = infer_text_rules(sample, source)
    cells = [
        cell
        for cell in sample
        if str(cell).strip().lower() not in NUMERIC_MISSING_STRINGS
        and normalize_string(cell) not in rules.missing_strings
    ]
    parsed_values = {cell: parse_cell(cell, rules) for cell in dict.fromkeys(cells)}
    # Cells such as "*" and "**" are missing values among numbers, but may be levels otherwise.
    if any(value is not None and not np.isnan(value) for value in parsed_values.values()):
        cells = [cell for cell in cells if str(cell).strip(MISSING_SYMBOLS)]
    return cells, parsed_values


def _find_non_numeric_strings(
    cells: list[Any], parsed_values: dict[Any, float | None], may_be_ordinal: bool
) -> list[str]:
    # Among a few integers, ">3" is an open-ended level and not a detection limit.
    limits_are_levels = may_be_ordinal and not any(
        (parsed_values[cell] or 0) % 1 > 0 for cell in cells if not is_detection_limit(cell)
    )
    return [
        str(cell).strip()
        for cell in cells
        if parsed_values[cell] is None
        or not str(cell).strip(MISSING_SYMBOLS)
        or (limits_are_levels and is_detection_limit(cell))
    ]
