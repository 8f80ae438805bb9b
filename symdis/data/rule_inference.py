"""Infer a column's reading rules at fit time, from `na_values`, its cells and its file's metadata."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from symdis.data.metadata import ColumnMetadata
from symdis.data.missing import detect_missing_codes
from symdis.data.number_formats import (
    LIMIT_PREFIX,
    FormatSummary,
    cast_numbers,
    find_ambiguous_index,
    is_comma_decimal_list,
    select_decimal_separator,
    summarize_format,
)
from symdis.data.reading import (
    ReadingRules,
    factorize_cells,
    match_missing_codes,
    normalize_string,
    parse_cell,
    parse_numbers,
)
from symdis.data.tables import find_column_index, select_strided_rows
from symdis.utils.messages import format_count
from symdis.utils.validation import to_list

SEPARATOR_SAMPLE_SIZE = 500
_NUMBER_LITERAL = re.compile(r"[-+.\de]+|[-+]?inf", re.IGNORECASE)
_DETECTION_LIMIT = re.compile(rf"\s*{LIMIT_PREFIX}\S*\d")


class MissingDeclaration(NamedTuple):
    """The missing values that `na_values` declares for one column."""

    strings: tuple[str, ...] = ()
    is_exhaustive: bool = False  # no further code is inferred

    @property
    def codes(self) -> tuple[float, ...]:
        """The numbers among `strings`. "<0.05" declares that string, and not the number 0.05."""
        values = (parse_cell(string) for string in self.strings if _NUMBER_LITERAL.fullmatch(string))
        return tuple(value for value in values if value is not None and not np.isnan(value))

    def create_rules(self, is_category: bool = False) -> ReadingRules:
        """Return rules that read the declared values as missing. A category compares only strings."""
        return ReadingRules(() if is_category else self.codes, self.strings)


class ColumnSource(NamedTuple):
    """A data frame's column, with the other inputs of its inference."""

    cells: pd.Series
    name: str | None
    declaration: MissingDeclaration
    metadata: ColumnMetadata
    table_separators: frozenset[str]  # the decimal separators that the frame's columns of text prove


class NumericColumn(NamedTuple):
    """A parsed column, with the rules that parsed it."""

    values: np.ndarray  # NaN for missing values and codes
    rules: ReadingRules
    notes: tuple[str, ...]


def parse_na_values(na_values: Any, labels: Sequence[Any] | None, column_count: int) -> list[MissingDeclaration]:
    """Return the declaration for each column. A mapping's key None holds the values for all columns."""
    if na_values is None:
        return [MissingDeclaration()] * column_count
    if not isinstance(na_values, Mapping):
        strings = _normalize_strings(na_values)
        return [MissingDeclaration(strings, is_exhaustive=not strings)] * column_count
    declarations = parse_na_values(na_values.get(None), labels, column_count)
    for label, values in na_values.items():
        if label is not None:
            index = find_column_index(label, labels, column_count)
            strings = _normalize_strings([*declarations[index].strings, *to_list(values)])
            declarations[index] = MissingDeclaration(strings, is_exhaustive=True)
    return declarations


def _normalize_strings(values: Any) -> tuple[str, ...]:
    values = to_list(values)
    if invalid_values := [value for value in values if not isinstance(value, str | Real)]:
        raise ValueError(f"na_values must contain numbers or strings; got {invalid_values[0]!r}.")
    return tuple(sorted(set(map(normalize_string, values))))


def is_detection_limit(cell: Any) -> bool:
    """Return whether `cell` is spelled as a detection limit, such as "<0.05"."""
    return isinstance(cell, str) and bool(_DETECTION_LIMIT.match(cell))


def find_table_separators(frame: pd.DataFrame) -> frozenset[str]:
    """Return the decimal separators that evenly spaced cells of the numeric text columns of `frame` prove."""
    is_text = [dtype.kind == "O" for dtype in frame.dtypes]
    sample = select_strided_rows(frame, SEPARATOR_SAMPLE_SIZE).iloc[:, is_text]
    summaries = (
        _summarize_strings(_convert_strings(cells.tolist()))
        for _, cells in sample.items()
        if any(isinstance(cell, str) and ("." in cell or "," in cell) for cell in factorize_cells(cells)[1])
    )
    return frozenset().union(
        *(summary.separators for summary in summaries if summary.content_type in ("numbers", "mixed"))
    )


def _convert_strings(cells: Iterable[Any]) -> pa.ChunkedArray:
    encoded = [cell.encode(errors="replace") for cell in cells if isinstance(cell, str)]
    return pa.chunked_array([pa.array(encoded, pa.string())])


def _summarize_strings(text: pa.ChunkedArray) -> FormatSummary:
    return summarize_format(text, cast_numbers(text), FormatSummary())


def infer_text_rules(cells: Iterable[Any], source: ColumnSource) -> ReadingRules:
    """Return the declared missing values of `source`, with the number format of the strings among `cells`."""
    rules = source.declaration.create_rules()
    strings = [cell for cell in cells if isinstance(cell, str) and cell.strip() not in rules.missing_strings]
    file_separator = source.metadata.get("decimal_separator", "")
    if not strings:
        return replace(rules, decimal_separator=file_separator, unit=source.metadata.get("unit", ""))
    text = _convert_strings(strings)
    summary = _summarize_strings(text)
    if summary.duration_count:
        return replace(rules, is_duration=True)
    if summary.content_type == "lists" and not ("," in source.table_separators and is_comma_decimal_list(summary)):
        return rules
    if summary.ip_address_count == summary.cell_count:
        return rules
    if not (summary.has_formatting or file_separator):
        return rules
    separator = file_separator or select_decimal_separator(summary, source.table_separators)
    if not separator and find_ambiguous_index(text) is not None:
        return rules
    return replace(rules, decimal_separator=separator or ".", unit=summary.unit)


def read_numbers(source: ColumnSource) -> NumericColumn:
    """Infer the rules of a numeric column from all its cells, and apply them."""
    cells = source.cells
    cell_counts = {} if cells.dtype.kind in "biufcmM" else _count_cells(cells)
    rules = infer_text_rules(cell_counts, source)
    if cells.dtype.kind == "m" or any(isinstance(cell, timedelta) for cell in cell_counts):
        rules = replace(rules, is_duration=True)
    values = parse_numbers(cells, rules=rules)
    label = cells.name if source.name is None else source.name
    notes = []
    limit_count = sum(
        row_count
        for cell, row_count in cell_counts.items()
        if is_detection_limit(cell) and cell not in rules.missing_strings
    )
    if limit_count > 0:
        notes.append(f"Read {format_count(limit_count, 'detection limit')} in column {label!r} as the limit's value.")
    if source.declaration.is_exhaustive or rules.is_duration:
        return NumericColumn(values, rules, tuple(notes))
    codes = source.metadata["missing_codes"] if "missing_codes" in source.metadata else detect_missing_codes(values)
    if codes:
        values = np.where(match_missing_codes(values, codes), np.nan, values)
        rules = replace(rules, missing_codes=tuple(sorted({*rules.missing_codes, *codes})))
        notes += [describe_missing_code(code, label) for code in codes]
    return NumericColumn(values, rules, tuple(notes))


def describe_missing_code(code: float, label: Any) -> str:
    """Return the note that `code` was inferred as a missing value of the column `label`."""
    return f"Read {code:.15g} in column {label!r} as a missing value."


def _count_cells(cells: pd.Series) -> dict[Any, int]:
    try:
        return cells.value_counts(sort=False).to_dict()
    except TypeError, NotImplementedError:  # unhashable cells, which `parse_numbers` reports
        return {}
