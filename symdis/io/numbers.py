"""Convert a file's cells to numbers, under formats that all its batches decide together.

A column with strings or detection limits among its numbers stays text, for the schema to decide or report.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from symdis.data.metadata import ColumnMetadata
from symdis.data.number_formats import (
    CURRENCY,
    LIMIT_PREFIX,
    SPACES,
    UNIT,
    CastNumbers,
    FormatSummary,
    cast_numbers,
    cast_to_doubles,
    contains_any_byte,
    find_ambiguous_index,
    has_true_value,
    is_comma_decimal_list,
    mask_missing,
    mask_strings,
    match_pattern,
    normalize_numbers,
    select_decimal_separator,
    summarize_format,
)
from symdis.data.reading import MISSING_STRINGS, MISSING_SYMBOLS, NUMERIC_MISSING_STRINGS, ReadingRules

NUMBER_LENGTH_LIMIT = 50
SEPARATOR_PRODUCT_LIMIT = 6  # commas times points; a cell with more is an unsplit row of numbers

_EUROSTAT_FLAGS = " [bcdefimnprsuz]{1,3}"  # such as p for provisional
_EUROSTAT_MISSING = f"^:({_EUROSTAT_FLAGS})?$"
_PYTHON_NUMBER = r"^[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$"
_LABEL_COLUMN_NAME = re.compile(r"cluster(_\d+)?(_name(_\d+)?)?")  # the last column of labels.csv
_APPROXIMATE_NUMBER = re.compile(
    rf"""\s*(?:'|="|{LIMIT_PREFIX})?[-+−–(]?(?:{CURRENCY}\s?-?)?[.,]?\d+(?:[.,]\d+|[{SPACES}'’]\d{{3}})*"""
    r"(?:\.(?! [A-Za-z]))?"  # "1. Food" is a numbered heading, not a number with a unit
    rf"""(?:[eE][-+]?\d+)?(?:{UNIT})?[-)"]?\s*"""
)


@lru_cache(maxsize=1 << 16)  # header detection tests the first rows many times
def looks_numeric(cell: str) -> bool:
    """Return whether `cell` resembles a number in any format. It is a heuristic, for detecting the layout."""
    if len(cell) >= NUMBER_LENGTH_LIMIT or cell.count(",") * cell.count(".") >= SEPARATOR_PRODUCT_LIMIT:
        return False
    return bool(_APPROXIMATE_NUMBER.fullmatch(cell))


def is_text(cell: str) -> bool:
    """Return whether `cell` is neither a number nor a missing-value marker."""
    lowercase = cell.lower()
    is_missing = (
        lowercase in NUMERIC_MISSING_STRINGS or lowercase.partition(" ")[0] == ":" or not cell.strip(MISSING_SYMBOLS)
    )
    return not (is_missing or lowercase.lstrip("+-") == "inf" or looks_numeric(cell))


class ConvertedColumn(NamedTuple):
    values: np.ndarray | pd.Series  # doubles, or a series of text, categories or durations
    normalized_cells: pa.ChunkedArray | None = None  # of numbers and durations: with decimal points
    numbers: np.ndarray | None = None  # of a mixed column: the cells that are numbers


class ColumnFormat(NamedTuple):
    content_type: str  # as `FormatSummary.kind`
    decimal_separator: str = ""  # "" if undecided
    unit: str = ""


@dataclass(frozen=True)
class FormatState:
    """The summaries of the batches so far, and the formats that follow from them."""

    summaries: Mapping[str, FormatSummary] = field(default_factory=dict)
    formats: Mapping[str, ColumnFormat] = field(default_factory=dict)
    has_flags: bool = False
    ambiguity: str = ""  # the error for a cell of the latest batch whose decimal separator is undecided


class Converter:
    """Converts batches of cells to values, under the formats that the batches so far prove.

    If a batch changes a format under which an previous one was converted, `is_stale` is set. The caller then passes
    the remaining batches, calls `finalize`, and converts all batches again.

    What 1.234 or 1,234 means is decided by the first of these that applies: a workbook's numeric cells in the column,
    `decimal`, the column's other cells, the other columns, and a model's `stored_rules` for its numeric columns.
    """

    def __init__(self, decimal: str | None, as_text: Collection[str], stored_rules: Mapping[str, ReadingRules]) -> None:
        self._decimal = decimal
        self._as_text = set(as_text)
        self._stored_rules = stored_rules
        self._state = FormatState()
        self._is_final = False
        self._has_late_flags = False
        self.is_stale = False

    def convert(
        self, cells: pa.Table, row_numbers: np.ndarray, typed_names: Collection[str], separator: str
    ) -> tuple[list[ConvertedColumn], FormatState]:
        """Return the converted columns, and the state to `commit` if all these rows are data.

        `row_numbers` are used in messages. The columns in `typed_names` hold a workbook's numeric cells.
        """
        columns = dict(zip(cells.column_names, cells.columns, strict=True))
        numeric_columns = {
            name: self._mask_declared_missing(name, column)
            for name, column in columns.items()
            if name not in self._as_text and not (self._is_final and self._state.formats[name].content_type == "text")
        }
        cast_results = {name: cast_numbers(column) for name, column in numeric_columns.items()}
        formatted_names = [name for name in cast_results if cast_results[name] is None]
        # Only Eurostat's files have flags, and "3 s" may be seconds elsewhere.
        has_flags = self._state.has_flags or "\\time" in cells.column_names[0].lower()
        has_flags = has_flags or any(_has_eurostat_missing_value(columns[name]) for name in formatted_names)
        if has_flags:
            for name in formatted_names:
                numeric_columns[name] = pc.replace_substring_regex(
                    numeric_columns[name], rf"([\d:]){_EUROSTAT_FLAGS}\s*$", r"\1"
                )

        state = replace(self._state, has_flags=has_flags, ambiguity="")
        if not self._is_final:
            summaries = {
                name: summarize_format(column, cast_results[name], state.summaries.get(name, FormatSummary()))
                for name, column in numeric_columns.items()
            }
            # labels.csv has decimal points, whatever the model's training file had.
            is_labelled_copy = separator == "," and bool(_LABEL_COLUMN_NAME.fullmatch(cells.column_names[-1]))
            formats = self._select_formats(summaries, typed_names, separator, is_labelled_copy)
            state = replace(state, summaries=summaries, formats=formats)
        converted = []
        for name, column in columns.items():
            column_format = state.formats.get(name, ColumnFormat("text"))
            converted.append(_convert_column(column, numeric_columns.get(name), cast_results.get(name), column_format))
            if column_format.content_type in ("numbers", "mixed") and not column_format.decimal_separator:
                state = _record_ambiguity(state, name, numeric_columns[name], row_numbers)
        return converted, state

    def commit(self, state: FormatState) -> None:
        """Accept the batch for which `convert` returned `state`."""
        if self._is_final and state.ambiguity:
            raise ValueError(state.ambiguity)
        if state.ambiguity or _invalidates_previous_batches(self._state, state):
            self.is_stale = True
        if state.has_flags and self._state.summaries and not self._state.has_flags:
            self._has_late_flags = self.is_stale = True
        self._state = state

    def finalize(self) -> None:
        """Fix the formats, once every batch has been committed."""
        if self._has_late_flags:  # the previous summaries took flags for units, so the next pass starts over
            self._state = FormatState(has_flags=True)
        self._is_final = not self._has_late_flags
        self._has_late_flags = self.is_stale = False

    def get_metadata(self, name: str) -> ColumnMetadata:
        """Return the format of the column `name`, unless its numbers are in Python's spelling."""
        content_type, decimal_separator, unit = self._state.formats.get(name, ColumnFormat("text"))
        if content_type in ("numbers", "mixed") and (
            decimal_separator == "," or self._state.summaries[name].has_formatting
        ):
            return {"decimal_separator": decimal_separator or ".", "unit": unit}
        return {}

    def _mask_declared_missing(self, name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        if name not in self._stored_rules or not (strings := self._stored_rules[name].missing_strings):
            return cells
        return pc.if_else(pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(strings)), None, cells)

    def _select_formats(
        self,
        summaries: Mapping[str, FormatSummary],
        typed_names: Collection[str],
        separator: str,
        is_labelled_copy: bool,
    ) -> dict[str, ColumnFormat]:
        content_types: dict[str, str] = {name: summary.content_type for name, summary in summaries.items()}
        separators = {
            decimal_separator
            for name in content_types
            if content_types[name] in ("numbers", "mixed")
            for decimal_separator in summaries[name].separators
        }
        has_decimal_commas = self._decimal == "," or "," in separators
        for name, summary in summaries.items():
            # 1,3 is two codes in a comma-separated file or among a workbook's numbers, unless other columns
            # have decimal commas.
            is_numeric = (
                has_decimal_commas or (separator != "," and name not in typed_names) or name in self._stored_rules
            )
            if is_numeric and is_comma_decimal_list(summary):
                content_types[name] = "numbers"
                separators.add(",")
        has_anchor_labels = any(summary.has_anchor_labels for summary in summaries.values())
        formats = {}
        for name, summary in summaries.items():
            content_type = content_types[name]
            rules = self._stored_rules.get(name)
            if name in typed_names and summary.has_points:
                decimal_separator = "."
            elif self._decimal:
                decimal_separator = self._decimal
            elif rules and len(summary.separators or separators) != 1:
                decimal_separator = "." if is_labelled_copy else rules.decimal_separator
                if not decimal_separator and not summary.has_commas:
                    decimal_separator = "."
            else:
                decimal_separator = select_decimal_separator(summary, separators)
            if rules and rules.unit and summary.unit.strip() not in ("", rules.unit.strip()):
                content_type = "text"  # the model's rules reject another unit
            elif not rules and has_anchor_labels and 0 < summary.parenthesized_count == summary.cell_count:
                content_type = "text"  # beside a column with "(1) never", the schema reads "(3)" as 3
            elif rules and content_type == "mixed" and summary.is_numeric:
                content_type = "numbers"  # the model has decided that its detection limits are numbers
            formats[name] = ColumnFormat(content_type, decimal_separator, summary.unit)
        return formats


def _has_eurostat_missing_value(cells: pa.ChunkedArray) -> bool:
    return contains_any_byte(cells, b":") and has_true_value(
        match_pattern(pc.utf8_trim_whitespace(cells), _EUROSTAT_MISSING)
    )


def _invalidates_previous_batches(previous: FormatState, current: FormatState) -> bool:
    """Return whether the batches of the state `previous` convert differently under the state `current`."""
    for name, old_format in previous.formats.items():
        summary, new_format = previous.summaries[name], current.formats[name]
        if old_format.content_type != new_format.content_type or (
            summary.unit_count and old_format.unit != new_format.unit
        ):
            return True
        has_separators = old_format.content_type != "text" and (summary.has_points or summary.has_commas)
        if has_separators and old_format.decimal_separator != new_format.decimal_separator:
            return True
    return False


def _record_ambiguity(state: FormatState, name: str, cells: pa.ChunkedArray, row_numbers: np.ndarray) -> FormatState:
    if state.ambiguity or not contains_any_byte(cells, b".,"):
        return state
    index = find_ambiguous_index(cells)
    if index is None:
        return state
    message = (
        f"Row {row_numbers[index]}, column {name!r}: the mark before the last three digits may be "
        "a decimal mark or separate thousands. Give the file's decimal mark: --decimal . or --decimal ,"
    )
    return replace(state, ambiguity=message)


def _convert_column(
    cells: pa.ChunkedArray,
    numeric_cells: pa.ChunkedArray,
    cast_result: CastNumbers | None,
    column_format: ColumnFormat,
) -> ConvertedColumn:
    """`numeric_cells` are `cells` without flags and declared missing values, and `cast_result` is their cast."""
    content_type, decimal_separator, unit = column_format
    if content_type == "durations":
        try:
            return ConvertedColumn(pd.to_timedelta(mask_missing(numeric_cells).to_pandas()), cells)
        except ValueError:  # a total's label, whose row is not yet removed
            return ConvertedColumn(cells.to_pandas())
    if content_type in ("text", "lists"):
        text = mask_strings(cells, MISSING_STRINGS).to_pandas()
        return ConvertedColumn(text.astype("category") if content_type == "lists" else text)
    if content_type == "numbers" and cast_result and cast_result.separator in ("", decimal_separator):
        normalized_cells = pc.coalesce(cast_result.cells, cells) if cast_result.cells.null_count else cast_result.cells
        return ConvertedColumn(cast_result.values.to_numpy(), normalized_cells)

    text = normalize_numbers(mask_missing(numeric_cells), decimal_separator, unit)
    divisor = 100 if "%" in unit else 1
    normalized_cells = cells
    if decimal_separator == ",":
        limit_prefixes = pc.replace_substring_regex(cells, rf"(?s)^\s*({LIMIT_PREFIX})?.*", r"\1")
        reformatted = pc.binary_join_element_wise(limit_prefixes, text, unit, "")
        normalized_cells = pc.if_else(pc.fill_null(match_pattern(text, _PYTHON_NUMBER), False), reformatted, cells)
    if content_type == "numbers" and (numbers := cast_to_doubles(text)) is not None:
        return ConvertedColumn(numbers.to_numpy() / divisor, normalized_cells)
    numbers = text.filter(match_pattern(text, _PYTHON_NUMBER)).cast(pa.float64()).to_numpy() / divisor
    return ConvertedColumn(mask_strings(cells, MISSING_STRINGS).to_pandas(), normalized_cells, numbers)
