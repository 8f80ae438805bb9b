"""Infer how a column of text formats its numbers: 1234.5, 1.234,5, 1 234,5, $1,234.50, (12), 12 %, 3.5 mm, <0.05.

The file reader and the schema share this inference. `reading.parse_cell` parses one cell under the inferred rules, and
the functions here do the same for Arrow arrays.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from symdis.data.reading import AMBIGUOUS_NUMBER, LIMIT_SYMBOLS, MISSING_SYMBOLS, NUMERIC_MISSING_STRINGS

HEAD_LENGTH = 100  # cells that are tried before a whole column
MIN_LENGTH_FOR_HEAD_CAST = 1000
MIN_MIXED_NUMBER_FRACTION = 0.5
MAX_RECORDED_UNITS = 2  # enough to show that the units differ

# These patterns are written for both Python's engine and Arrow's.
SPACES = " \u00a0\u202f\u2009"
CURRENCY = "[$€£¥₹]"
UNIT = f"[{SPACES}]?(?:%|‰|°[CF]?|{CURRENCY}|[mck]?[gm]|ml|ms|lbs?|ft)|[{SPACES}][A-Za-zµμ][A-Za-z/²³]{{0,4}}"
LIMIT_PREFIX = "[<>≤≥]=? ?"
PARENTHESIZED_INTEGER = r"^\(\d{1,2}\)$"  # a negative amount, or a point of a scale
ANCHOR_LABEL = r"^\(\d{1,2}\) *[^-+\d\s.,%()]"  # such as "(1) never"
_NUMBER_PATTERNS = {
    separator: rf"^[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{SPACES}'’]\d{{2,3}})*[{other}{SPACES}'’]\d{{3}})"
    rf"(?:[{separator}]\d*)?|[{separator}]\d+)(?:[eE][-+]?\d+)?$"
    for separator, other in (".,", ",.")
}
_NUMBER_START = rf"^(?:[-+−–(.,'=\"<>≤≥{SPACES}]|{CURRENCY})*\d|(?i)^[-+]?inf(?:inity)?$"
_OCTET = r"(?:25[0-5]|2[0-4]\d|[01]?\d?\d)"
_IP_ADDRESS = rf"^{_OCTET}(?:\.{_OCTET}){{3}}$"
_DURATION = r"^-?\d+ days?(?: \+?\d+:\d\d:\d\d(?:\.\d+)?)?$"  # as pandas writes one
_UNAMBIGUOUS_POINT = re.compile(r"\.(\d\d?|\d{4,})$|^-?(0|\d{4,})\.\d")
_MAX_LIST_CODE = 29
_LIST = r"^[12]?\d(?:, ?[12]?\d)*$"  # the codes of a multiple-choice answer
_AFFIX_REPLACEMENTS = (
    (r'^(?:\'|=")([^"]*)"?$', r"\1"),  # a spreadsheet's ways to keep a number as text
    ("^[−–]", "-"),
    (r"^\((.*\d.*)\)$", r"-\1"),
    (r"^(\d.*)-$", r"-\1"),
    (f"^([-+]?){CURRENCY}[{SPACES}]?", r"\1"),
)


class CastNumbers(NamedTuple):
    """A column that Arrow parses as it is, or after its commas are replaced by points."""

    values: pa.ChunkedArray
    separator: str  # "" if no cell has one
    cells: pa.ChunkedArray  # with points for commas


@dataclass(frozen=True)
class FormatSummary:
    """What the non-missing cells of a column prove about its format. Summaries of batches merge exactly."""

    cell_count: int = 0
    number_count: int = 0  # includes limits and numbers with a unit
    unit_count: int = 0
    duration_count: int = 0
    ip_address_count: int = 0
    parenthesized_count: int = 0  # cells such as "(3)"
    has_anchor_labels: bool = False
    has_non_list: bool = False  # some cell is no list of codes, such as "1,3"
    has_limits: bool = False
    has_formatting: bool = False  # some number is not in the syntax of `float`
    has_bare_number: bool = False  # some nonzero number has no unit
    has_points: bool = False
    has_commas: bool = False
    has_number_without_point: bool = False
    units: frozenset[str] = frozenset()  # at most MAX_RECORDED_UNITS
    separators: frozenset[str] = frozenset()  # the decimal separators that some cell proves

    def merge(self, other: Self) -> Self:
        """Return the summary of the cells of both summaries."""
        merged: dict[str, Any] = {}
        for name in _SUMMARY_FIELDS:
            first, second = getattr(self, name), getattr(other, name)
            merged[name] = first + second if name.endswith("_count") else first | second
        merged["units"] = frozenset(sorted(merged["units"])[:MAX_RECORDED_UNITS])
        return type(self)(**merged)

    @property
    def unit(self) -> str:
        """The unit that every number has. 5 beside 5 % or 5 kg may be on another scale."""
        return next(iter(self.units)) if len(self.units) == 1 and not self.has_bare_number else ""

    @property
    def is_numeric(self) -> bool:
        """Whether every cell is a number or a detection limit."""
        return self.number_count == self.cell_count and bool(self.unit or not self.unit_count)

    @property
    def content_type(self) -> Literal["numbers", "mixed", "lists", "durations", "text"]:
        """The column's content. It is "mixed" if it has detection limits or strings among its numbers."""
        if not self.cell_count:
            return "numbers"
        if self.ip_address_count == self.cell_count:
            return "text"
        if self.duration_count == self.cell_count:
            return "durations"
        if self.has_commas and not self.has_non_list:
            return "lists"
        if self.is_numeric and not self.has_limits:
            return "numbers"
        number_count = self.number_count if self.unit else self.number_count - self.unit_count
        return "mixed" if number_count >= MIN_MIXED_NUMBER_FRACTION * self.cell_count else "text"


_SUMMARY_FIELDS = [field.name for field in fields(FormatSummary)]


def cast_numbers(cells: pa.ChunkedArray) -> CastNumbers | None:
    """Parse `cells` without regular expressions, or return None if they need more than a cast."""
    separator = ""
    converted = cells
    if contains_any_byte(cells, b"."):
        separator = "."
    elif contains_any_byte(cells, b","):
        separator = ","
        converted = pc.replace_substring(cells, ",", ".")
    values = cast_to_doubles(converted)
    if values is None:
        values = cast_to_doubles(mask_strings(converted, NUMERIC_MISSING_STRINGS))
    return None if values is None else CastNumbers(values, separator, converted)


def summarize_format(cells: pa.ChunkedArray, parsed: CastNumbers | None, previous: FormatSummary) -> FormatSummary:
    """Return `previous` merged with the summary of `cells`, for which `cast_numbers` returned `parsed`."""
    if parsed is None:
        return previous.merge(_summarize_text(cells))
    values = parsed.values.to_numpy()
    values = values[~np.isnan(values)]
    count_summary = FormatSummary(len(values), len(values), has_bare_number=bool(values.any()))
    if len(values) == 0:
        return previous
    if not parsed.separator:
        has_non_list = bool(values.min() < 0 or values.max() > _MAX_LIST_CODE)
        return previous.merge(replace(count_summary, has_non_list=has_non_list, has_number_without_point=True))
    if parsed.separator in previous.separators and previous.has_non_list:
        return previous.merge(count_summary)
    head = cells[:HEAD_LENGTH]
    if parsed.separator == "." and any(map(_UNAMBIGUOUS_POINT.search, head.drop_null().to_pylist())):
        return previous.merge(replace(count_summary, has_non_list=True, has_points=True, separators=frozenset(".")))
    summary = _summarize_text(head)
    if parsed.separator in summary.separators and summary.has_non_list:  # the other cells can add nothing
        return previous.merge(replace(summary, cell_count=0, number_count=0)).merge(count_summary)
    return previous.merge(_summarize_text(cells))


def _summarize_text(cells: pa.ChunkedArray) -> FormatSummary:
    non_missing = mask_missing(cells).drop_null()
    text = non_missing.filter(match_pattern(non_missing, _NUMBER_START))
    if len(text) == 0:
        return FormatSummary(len(non_missing), has_non_list=len(non_missing) > 0)
    stripped = strip_affixes(text)
    unitless = _strip_units(stripped)
    is_number = match_pattern(unitless, "|".join([*_NUMBER_PATTERNS.values(), "(?i)^[-+]?inf(?:inity)?$"]))
    has_unit = pc.and_(is_number, pc.not_equal(unitless, stripped))
    units = pc.extract_regex(stripped.filter(has_unit), rf"\d(?P<unit>{UNIT})$").combine_chunks().field(0).unique()
    numbers = unitless.filter(is_number)
    number_cells = text.filter(is_number)
    is_point, is_comma = (match_pattern(numbers, _NUMBER_PATTERNS[separator]) for separator in ".,")
    proofs = {".": pc.and_not(is_point, is_comma), ",": pc.and_not(is_comma, is_point)}
    point_count = count_true(pc.match_substring(numbers, "."))
    is_list = count_true(match_pattern(text, _LIST)) == len(non_missing)
    return FormatSummary(
        cell_count=len(non_missing),
        number_count=len(numbers),
        unit_count=count_true(has_unit),
        duration_count=count_true(match_pattern(text, _DURATION)),
        ip_address_count=count_true(match_pattern(text, _IP_ADDRESS)),
        parenthesized_count=count_true(match_pattern(text, PARENTHESIZED_INTEGER)),
        has_anchor_labels=has_true_value(match_pattern(text, ANCHOR_LABEL)),
        has_non_list=not is_list or any(map(_has_implausible_codes, text.unique().to_pylist())),
        has_limits=has_true_value(match_pattern(number_cells, f"^{LIMIT_PREFIX}")),
        has_formatting=cast_to_doubles(pc.utf8_ltrim(number_cells, LIMIT_SYMBOLS)) is None,
        has_bare_number=has_true_value(match_pattern(unitless.filter(pc.and_not(is_number, has_unit)), "[1-9]")),
        has_points=point_count > 0,
        has_commas=has_true_value(pc.match_substring(text if is_list else numbers, ",")),
        has_number_without_point=point_count < len(numbers),
        units=frozenset(sorted(units.to_pylist())[:MAX_RECORDED_UNITS]),
        separators=frozenset(separator for separator, proof in proofs.items() if has_true_value(proof)),
    )


def _has_implausible_codes(cell: str) -> bool:
    """Return whether `cell` repeats a code or has 0 after its first, which suggests a decimal comma, as in "3,0"."""
    codes = cell.replace(" ", "").split(",")
    return len(set(codes)) < len(codes) or "0" in codes[1:]


def is_comma_decimal_list(summary: FormatSummary) -> bool:
    """Return whether a column of the kind "lists" can also be read as numbers with decimal commas."""
    return summary.content_type == "lists" and summary.number_count == summary.cell_count


def select_decimal_separator(summary: FormatSummary, table_separators: Collection[str]) -> str:
    """Return the decimal separator that a column proves, or else the one in `table_separators`; "" if undecided."""
    separators = summary.separators if summary.separators else table_separators
    if len(separators) == 1:
        return next(iter(separators))
    is_always_point = summary.has_points and not (summary.has_commas or summary.has_number_without_point)
    return "." if is_always_point and not separators else ""


def find_ambiguous_index(cells: pa.ChunkedArray) -> int | None:
    """Return the index of the first cell such as 1,234 or $1.234, whose value depends on the decimal separator."""
    unitless = _strip_units(strip_affixes(cells))
    index = pc.index(match_pattern(unitless, AMBIGUOUS_NUMBER), True).as_py()
    return None if index < 0 else index


def normalize_numbers(text: pa.ChunkedArray, decimal_separator: str, unit: str) -> pa.ChunkedArray:
    """Return each number of `text` in the syntax of `float`, without `unit`. Other cells stay unparsable."""
    text = strip_affixes(text)
    if unit:
        text = pc.replace_substring_regex(text, rf"(\d)\Q{unit}\E$", r"\1")
    is_point, is_comma = (match_pattern(text, _NUMBER_PATTERNS[separator]) for separator in ".,")
    ungrouped = pc.replace_substring_regex(text, f"[{SPACES}'’]", "")
    by_point = pc.replace_substring(ungrouped, ",", "")
    by_comma = pc.replace_substring(pc.replace_substring(ungrouped, ".", ""), ",", ".")
    if decimal_separator != ",":
        is_comma = pc.and_not(is_comma, is_point)
    return pc.if_else(is_comma, by_comma, pc.if_else(is_point, by_point, text))


def strip_affixes(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the trimmed `cells` with a leading minus for any negative sign, and no limit or currency prefix."""
    text = pc.utf8_trim_whitespace(cells)
    if has_true_value(match_pattern(text, r"^[^-+.,\d]|-$|^[-+][^\d]")):
        stripped = pc.replace_substring_regex(text, f"^{LIMIT_PREFIX}", "")
        for pattern, replacement in _AFFIX_REPLACEMENTS:
            stripped = pc.replace_substring_regex(stripped, pattern, replacement)
        text = pc.if_else(match_pattern(stripped, r"^[-+.,]*\d|^$"), stripped, text)
    return text


def _strip_units(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(text, rf"(\d)(?:{UNIT})$", r"\1")


def mask_missing(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the trimmed `cells`, with null for each that is a missing value among numbers."""
    text = mask_strings(cells, (*NUMERIC_MISSING_STRINGS, '=""', "'"))
    return pc.if_else(pc.equal(pc.utf8_trim(text, MISSING_SYMBOLS), ""), None, text)


def mask_strings(cells: pa.ChunkedArray, strings: tuple[str, ...]) -> pa.ChunkedArray:
    """Return the trimmed `cells`, with null for each that is among the lower-case `strings`."""
    text = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), _create_value_set(strings)), None, text)


@cache
def _create_value_set(strings: tuple[str, ...]) -> pa.Array:
    return pa.array(strings)


def cast_to_doubles(text: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return `text` as float64, or None if some cell does not parse."""
    try:
        if len(text) > MIN_LENGTH_FOR_HEAD_CAST:  # a cast fails slowly, since it continues after an error
            text[:HEAD_LENGTH].cast(pa.float64())
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def contains_any_byte(cells: pa.Array | pa.ChunkedArray, characters: bytes) -> bool:
    """Return False only if no cell holds one of the ASCII `characters`. This is far faster than a pattern."""
    text = b"".join(map(get_data_buffer, getattr(cells, "chunks", [cells])))
    return any(character in text for character in characters)


def get_data_buffer(text: pa.Array) -> memoryview:
    """Return the bytes of all cells, without a copy."""
    _, offsets, data = text.buffers()
    if len(text) == 0 or data is None:
        return memoryview(b"")
    bounds = np.frombuffer(offsets, np.int32)[text.offset :]
    return memoryview(data)[bounds[0] : bounds[len(text)]]


def match_pattern(text: pa.ChunkedArray, pattern: str) -> pa.ChunkedArray:
    return pc.match_substring_regex(text, pattern)


def count_true(mask: pa.ChunkedArray) -> int:
    return pc.sum(mask, min_count=0).as_py()


def has_true_value(mask: pa.ChunkedArray) -> bool:
    return count_true(mask) > 0
