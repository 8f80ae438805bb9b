"""Describe a column, and parse a table's cells into numbers under that description.

This file is copied into every exported module, so it imports only NumPy, is ASCII, and runs on Python 3.10.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from difflib import get_close_matches
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase
from typing import Any, Literal
from unicodedata import normalize

import numpy as np

# Both are in lower case. The additions of the second apply only to numeric columns: "none" can be a level.
MISSING_STRINGS = ("", "na", "n/a", "n.a.", "nan", "null", "<na>", "\\n", "#n/a", "#na", "?")
NUMERIC_MISSING_STRINGS = (
    *MISSING_STRINGS,
    "none",
    "missing",
    ".",
    "..",
    "-",
    "--",
    "\u2013",
    "\u2014",
    "#div/0!",
    "#value!",
    "#num!",
)
BOOLEAN_VALUES = {"true": 1, "false": 0}
# The level of an indicator column's empty cells. A column with this level has no missing values.
BLANK_LEVEL = "(blank)"
# Replaces the levels that are too rare to store. A column with this level maps unseen levels to it.
OTHER_LEVEL = "(other)"
MISSING_SYMBOLS = " .-*:/_?#~\u2013\u2014\u2212\u2026\u2020\u2021\u00b7\u2022\u00d7"  # missing if a cell has only these
LIMIT_SYMBOLS = "<>=\u2264\u2265 "  # before a detection limit: "<0.05" is read as 0.05
# Spaces and apostrophes that group digits, currency symbols, and a spreadsheet's ="12".
IGNORED_SYMBOLS = " \u00a0\u202f\u2009'\u2019$\u20ac\u00a3\u00a5\u20b9=\""
MINUS_SYMBOLS = "\u2212\u2013"
DURATION_PATTERN = r"(?:(-?\d+) days?,? ?)?(?:\+?(\d+):(\d\d):(\d\d(?:\.\d+)?))?"  # days, hours, minutes, seconds
AMBIGUOUS_NUMBER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # its separator may be decimal or group thousands
DECIMAL_PATTERN = "[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?"
# Missing values of an ordinal column, in lower case and without APOSTROPHES, between any NUMBERING_SYMBOLS.
NON_ANSWERS = (
    *("dont know", "do not know", "i dont know", "i do not know", "dk", "unknown", "not sure", "unsure", "im not sure"),
    *("no opinion", "cant say", "cannot say", "cant choose", "dont know/not sure", "dont know/no opinion"),
    *("not applicable", "does not apply", "doesnt apply", "inapplicable", "n/a", "na", "dk/na", "dont know/refused"),
    *("prefer not to say", "prefer not to answer", "rather not say", "refused", "refusal", "declined", "skipped"),
    *("no answer", "no response", "not answered", "not stated", "not asked", "missing"),
)
APOSTROPHES = "'`\u2019\u00b4"
NUMBERING_SYMBOLS = "0123456789 ()[]-=:._\u2013\u2014"

_TRANSPOSE_BLOCK_CELLS = 1 << 18  # transposing is far faster within the CPU cache
_MAX_LISTED_NAMES = 8
_MAX_QUOTED_CELL_LENGTH = 60
_EXCLUDE_ADVICE = "Convert the column, or pass it to exclude (--exclude)."
_CELL_ADVICE = (
    "Correct the cell, or fit with its text in na_values (--na-values) or with the column in categorical "
    "(--categorical) or exclude (--exclude)."
)
_KEYWORD_VALUES = {**dict.fromkeys(NUMERIC_MISSING_STRINGS, np.nan), **BOOLEAN_VALUES}
_SYMBOL_TRANSLATION = str.maketrans(MINUS_SYMBOLS, "--", IGNORED_SYMBOLS)
_GROUPED_INTEGER = re.compile(r"[-+]?[1-9]\d{0,2}([.,]\d{2,3})*[.,]\d{3}")
_DURATION = re.compile(DURATION_PATTERN)
_DECIMAL = re.compile(DECIMAL_PATTERN)
_LEADING_NUMBER = re.compile(r"[(\[]*(-?[0-9]+)(?![.,]?[0-9])")
_TRAILING_NUMBER = re.compile(r"\((-?[0-9]+)\)\Z")
_ASCII_LOWER_CASE = str.maketrans(ascii_uppercase, ascii_lowercase)
_APOSTROPHE_REMOVAL = str.maketrans("", "", APOSTROPHES)


@dataclass(frozen=True)
class ReadingRules:
    """The rules that parse a column's cells. They are inferred at fit time; the defaults parse unformatted numbers."""

    missing_codes: tuple[float, ...] = ()  # numbers that are missing values, compared after parsing
    missing_strings: tuple[str, ...] = ()  # trimmed cells that are missing values, case-sensitive
    decimal_separator: str = ""  # "." or "," if text cells are formatted numbers, such as "$1,234.50"
    unit: str = ""  # suffix of formatted numbers; "%" divides by 100
    is_duration: bool = False  # text cells such as "1 days 02:30:00" are parsed to seconds
    ordinal_levels: tuple[tuple[str, float], ...] = ()  # (text, value) in ascending order; other text is missing
    ordinal_aliases: tuple[tuple[str, float], ...] = ()  # further text that is read, but never displayed
    is_numbered: bool = False  # a cell's value is the number in its label, as in "(1) never"

    def __post_init__(self) -> None:
        if self.decimal_separator not in ("", ".", ","):
            raise ValueError(f"decimal_separator must be '', '.' or ','; got {self.decimal_separator!r}.")

    @property
    def is_ordinal(self) -> bool:
        return self.is_numbered or bool(self.ordinal_levels)


DEFAULT_RULES = ReadingRules()


@dataclass(frozen=True)
class Column:
    """One input column: its type, its reading rules, and the parameters of the distance between two of its values."""

    name: str | None = None
    kind: Literal["number", "category", "cyclic", "left out"] = "number"
    levels: tuple[str, ...] = ()  # of a categorical column; a level's code is its index
    period: float | None = None  # of a cyclic column
    missing_distance: float | None = None  # used where either value is missing; None makes a missing value an error
    reason: str = ""  # the exclusion reason
    one_hot_start: int | None = None  # index of the first column of this column's one-hot group
    rules: ReadingRules = DEFAULT_RULES
    source_name: str | None = None  # verbatim from the training table's header; None before format version 3
    notes: tuple[str, ...] = ()  # messages for the user on what the fit inferred

    def __post_init__(self) -> None:
        if self.kind == "cyclic" and (self.period is None or not 0 < self.period < np.inf):
            raise ValueError(f"A cyclic column's period must be a number above 0; got {self.period!r}.")
        if self.missing_distance is not None and not 0 <= self.missing_distance < np.inf:
            raise ValueError(
                f"The difference for a missing value must be finite and at least 0; got {self.missing_distance!r}."
            )


def read_values(columns: Sequence[Column], column_indices: Sequence[int], X: Any, Y: Any = None) -> list[np.ndarray]:
    """Return `X`, and `Y` unless it is None, as float64 arrays of shape (n_rows, len(columns)).

    Columns outside `column_indices` are 0. A missing value is NaN, and a level is its code. An unseen level gets the
    code of `OTHER_LEVEL` if the column has that level, and otherwise a new code, which `X` and `Y` share.
    """
    tables = [to_table(X)] if Y is None else [to_table(X), to_table(Y)]
    if columns[0].name is None and len({get_column_names(table) for table in tables} - {None}) > 1:
        raise ValueError("X and Y name their columns differently, and the formula has no names to match.")
    unseen_codes: dict[int, dict[str, int]] = {
        index: {} for index in column_indices if columns[index].kind == "category"
    }
    return [_encode_table(table, columns, column_indices, unseen_codes) for table in tables]


def _encode_table(
    table: Any, columns: Sequence[Column], column_indices: Sequence[int], unseen_codes: dict[int, dict[str, int]]
) -> np.ndarray:
    source_indices = find_source_indices(table, columns, column_indices)
    has_numeric_dtype = find_numeric_dtypes(table)
    verbatim_sources = {
        index: source_index
        for index, source_index in zip(column_indices, source_indices, strict=True)
        if has_numeric_dtype[source_index]
        and columns[index].kind == "number"
        and not columns[index].rules.missing_codes
        and not columns[index].rules.is_ordinal
    }
    is_identity = len(verbatim_sources) == len(columns) and isinstance(table, np.ndarray) and table.dtype == float
    values = table if is_identity else _copy_columns(table, verbatim_sources, len(columns))
    has_infinity = np.isinf(values).any(axis=0)  # `parse_numbers` reports these columns

    encoded_columns = {}
    errors = []
    for index, source_index in zip(column_indices, source_indices, strict=True):
        if index in verbatim_sources and not has_infinity[index]:
            continue
        column = columns[index]
        cells = table.iloc[:, source_index] if is_frame(table) else table[:, source_index]
        if column.kind == "category":
            encoded_columns[index] = encode_categories(cells, column, unseen_codes[index])
            continue
        try:
            numbers = parse_numbers(cells, column.name or getattr(cells, "name", index), column.rules)
        except ValueError as error:
            errors.append(error)
        else:
            encoded_columns[index] = numbers % column.period if column.period else numbers
    raise_column_errors(errors)
    for rows in _split_rows(len(table), len(encoded_columns)):
        values[rows, list(encoded_columns)] = np.array([encoded[rows] for encoded in encoded_columns.values()]).T
    return values


def _copy_columns(table: Any, source_indices: dict[int, int], column_count: int) -> np.ndarray:
    """Return a float64 array whose column `index` is column `source_indices[index]` of `table`, or else 0."""
    values = np.zeros((len(table), column_count))
    sources = np.array(list(source_indices.values()))
    targets = slice(None) if list(source_indices) == list(range(column_count)) else np.array(list(source_indices))
    for rows in _split_rows(len(table), len(sources)):
        values[rows, targets] = read_numeric_block(getattr(table, "iloc", table)[rows], sources)
    return values


def _split_rows(row_count: int, column_count: int) -> list[slice]:
    """Return row slices of about `_TRANSPOSE_BLOCK_CELLS` cells each; none if `column_count` is 0."""
    if column_count == 0:
        return []
    block_size = 1 + _TRANSPOSE_BLOCK_CELLS // column_count
    return [slice(start, start + block_size) for start in range(0, row_count, block_size)]


def find_numeric_dtypes(table: Any, dtype_kinds: str = "biuf") -> list[bool]:
    """Return whether each column of a data frame or 2-D array has a NumPy dtype of one of `dtype_kinds`."""
    dtypes = table.dtypes.tolist() if is_frame(table) else [table.dtype] * table.shape[1]
    return [isinstance(dtype, np.dtype) and dtype.kind in dtype_kinds for dtype in dtypes]


def read_numeric_block(table: Any, column_indices: Any) -> np.ndarray:
    """Return the columns at `column_indices`, which `find_numeric_dtypes` accepts, as one float64 array."""
    if is_frame(table):
        return table.take(column_indices, axis=1).to_numpy(float)
    return np.asarray(table[:, column_indices], float)


def validate_missing_values(values: np.ndarray, columns: Sequence[Column], column_indices: Sequence[int]) -> None:
    """Raise ValueError if `values` has NaN in one of the `column_indices` whose `missing_distance` is None."""
    incomplete_indices = set(np.flatnonzero(np.isnan(values).any(axis=0)).tolist())
    for index in sorted(incomplete_indices.intersection(column_indices)):
        if columns[index].missing_distance is None:
            location = f"Row {np.isnan(values[:, index]).argmax()}, column {columns[index].name or index!r}"
            raise ValueError(f"{location}: the value is missing (NaN), and the formula has no rule for that.")


def is_frame(table: Any) -> bool:
    """Return whether `table` is a pandas data frame, or a data frame that converts to one."""
    return hasattr(table, "columns") and (hasattr(table, "iloc") or hasattr(table, "to_pandas"))


def is_dask_collection(table: Any) -> bool:
    """Return whether `table` is a Dask data frame or series."""
    return hasattr(table, "map_partitions")


def to_table(table: Any) -> Any:
    """Return `table` as a pandas data frame or a 2-D array. Masked cells become NaN."""
    if is_dask_collection(table):
        raise ValueError("This takes no Dask data frame. Compute a sample of it, or use its map_partitions.")
    if is_frame(table):
        return table if hasattr(table, "iloc") else table.to_pandas()
    if np.ma.isMaskedArray(table):
        table = np.ma.filled(table.astype(float if table.dtype.kind in "biuf" else object), np.nan)
    array = np.asarray(table)
    if array.ndim != 2:
        raise ValueError(f"The input must be a dense table of rows and columns; got {array.ndim} dimension(s).")
    return np.asarray(table, dtype=object) if array.dtype.kind in "US" else array


def get_column_names(table: Any) -> tuple[str, ...] | None:
    """Return a data frame's column labels as strings; None for an array, or for the default labels 0, 1, 2, ..."""
    labels = list(getattr(table, "columns", ()))
    return None if labels == list(range(len(labels))) else tuple(map(str, labels))


def normalize_name(name: str) -> str:
    """Return the column `name` in Unicode NFC, trimmed, with one space for each run of whitespace."""
    return " ".join(normalize("NFC", name).split())


def match_names(labels: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return `labels`, each replaced by the entry of `names` that differs from it only in whitespace or normal form.

    A label is unchanged if several labels or several names have its normal form.
    """
    label_keys, name_keys = list(map(normalize_name, labels)), list(map(normalize_name, names))
    label_counts, name_counts = Counter(label_keys), Counter(name_keys)
    matches = {key: names[index] for index, key in enumerate(name_keys) if label_counts[key] == name_counts[key] == 1}
    return [matches.get(key, labels[index]) for index, key in enumerate(label_keys)]


def find_source_indices(table: Any, columns: Sequence[Column], column_indices: Sequence[int]) -> Sequence[int]:
    """Return the index in `table` of each of the `column_indices`: by name if both have names, else by position."""
    labels = [str(label) for label in getattr(table, "columns", ())]
    if labels:
        names = [str(index) if column.name is None else column.name for index, column in enumerate(columns)]
        both_have_names = columns[0].name is not None and get_column_names(table) is not None
        if labels != names and (both_have_names or set(labels) <= set(names)):
            return _find_label_indices(match_names(labels, names), names, column_indices)
    if table.shape[1] != len(columns):
        raise ValueError(f"X has {table.shape[1]} features, but symdis is expecting {len(columns)} features as input.")
    return column_indices


def _find_label_indices(labels: list[str], names: list[str], column_indices: Sequence[int]) -> list[int]:
    label_counts, name_counts = Counter(labels), Counter(names)
    required_names = [names[index] for index in column_indices]
    absent_names = [name for name in required_names if name not in label_counts]
    if absent_names:
        listing = ", ".join(map(repr, absent_names[:_MAX_LISTED_NAMES]))
        if len(absent_names) > _MAX_LISTED_NAMES:
            listing += f" and {len(absent_names) - _MAX_LISTED_NAMES:,} more"
        close_matches = get_close_matches(absent_names[0], label_counts - name_counts, n=1)
        suggestion = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
        raise ValueError(f"The table lacks columns that are needed: {listing}.{suggestion}")
    for name in required_names:
        if label_counts[name] > 1 or name_counts[name] > 1:
            raise ValueError(f"More than one column is named {name!r}. Column names must be unique.")
    label_indices = {label: index for index, label in enumerate(labels)}
    return [label_indices[name] for name in required_names]


def normalize_string(cell: Any) -> str:
    """Return `cell` as a trimmed string in Unicode NFC. 1, 1.0 and "1" all give "1", and None gives ""."""
    if cell is None:
        return ""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return normalize("NFC", str(cell)).strip()


def parse_cell(cell: Any, rules: ReadingRules = DEFAULT_RULES) -> float | None:
    """Return the number in `cell`, NaN if it is missing, or None if it is not numeric. Durations are in seconds."""
    if rules.is_ordinal:
        return parse_ordinal_string(normalize_string(cell), rules)
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, str):
        return _parse_numeric_string(normalize_string(cell), rules)
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return _KEYWORD_VALUES.get(normalize_string(cell).lower())


def parse_ordinal_string(text: str, rules: ReadingRules) -> float:
    """Return the value of the level `text`, matched by spelling, case-insensitively or as a number; else NaN."""
    if text in rules.missing_strings:
        return np.nan
    number = float(text) if _DECIMAL.fullmatch(text) else np.nan
    if not rules.is_numbered:
        by_text, by_folded_text, by_number = build_level_lookups(rules)
        return by_text.get(text, by_folded_text.get(fold_case(text), by_number.get(number, np.nan)))
    if np.isnan(number) and not is_non_answer(text):
        match = _LEADING_NUMBER.match(text) or _TRAILING_NUMBER.search(text)
        return float(match[1]) if match else np.nan
    return number


@lru_cache
def build_level_lookups(rules: ReadingRules) -> tuple[dict[str, float], dict[str, float], dict[float, float]]:
    """Return the levels' values by case-sensitive text, by `fold_case` of the text, and by the number that it spells.

    The first has only the levels that the second would confuse, such as "a" and "A".
    """
    levels = (*rules.ordinal_levels, *rules.ordinal_aliases)
    by_folded_text = {fold_case(text): value for text, value in levels}
    by_text = {text: value for text, value in levels if by_folded_text[fold_case(text)] != value}
    return by_text, by_folded_text, {float(text): value for text, value in levels if _DECIMAL.fullmatch(text)}


def fold_case(text: str) -> str:
    """Return `text` with its ASCII letters in lower case. Databases differ on the other letters."""
    return text.translate(_ASCII_LOWER_CASE)


def is_non_answer(text: str) -> bool:
    """Return whether `text` declines to answer, as "Don't know" and "99 - Refused" do."""
    return fold_case(text).translate(_APOSTROPHE_REMOVAL).strip(NUMBERING_SYMBOLS) in NON_ANSWERS


def _parse_numeric_string(text: str, rules: ReadingRules) -> float | None:
    if text in rules.missing_strings or not text.strip(MISSING_SYMBOLS):
        return np.nan
    if text.lower() in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text.lower()]
    if rules.is_duration and (match := _DURATION.fullmatch(text)):
        days, hours, minutes, seconds = map(float, match.groups("0"))
        return 86400 * days + 3600 * hours + 60 * minutes + seconds
    text = text.lstrip(LIMIT_SYMBOLS)
    divisor = 100 if "%" in rules.unit and "%" in text else 1
    if rules.decimal_separator:
        text = _strip_number_formatting(text, rules)
    if "_" in text:  # float() would parse "309_1" as 3091
        return None
    try:
        return float(text) / divisor
    except ValueError:
        return None


def _strip_number_formatting(text: str, rules: ReadingRules) -> str:
    """Return `text` in the syntax of `float`. `rules.decimal_separator` decides only an `AMBIGUOUS_NUMBER`."""
    text = text.replace(rules.unit.strip(), "").translate(_SYMBOL_TRANSLATION)
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    separators = [character for character in text if character in ".,"]
    if len(separators) > 1 or (re.match(AMBIGUOUS_NUMBER, text) and rules.decimal_separator not in text):
        group_separator = separators[0]
        integer_part = text.partition("," if group_separator == "." else ".")[0]
        if _GROUPED_INTEGER.fullmatch(integer_part):
            text = text.replace(group_separator, "")
    return text.replace(",", ".")


def parse_numbers(cells: Any, name: Any = None, rules: ReadingRules = DEFAULT_RULES) -> np.ndarray:
    """Return the series or 1-D array `cells` as float64, with NaN for missing values.

    Raise ValueError for a non-numeric or infinite cell. The message quotes `name`, by default the series' name.
    """
    if name is None:
        name = getattr(cells, "name", None)
    dtype_kind = cells.dtype.kind
    if rules.is_ordinal:
        dtype_kind = "O"  # a cell of any type may be a level
    if dtype_kind in "cM":
        cause = "Complex data not supported" if dtype_kind == "c" else "Dates are not numbers"
        raise ValueError(f"{cause}: column {name!r} must hold real numbers, not {cells.dtype}. {_EXCLUDE_ADVICE}")
    if dtype_kind == "m":
        cells = cells.dt.total_seconds() if hasattr(cells, "dt") else cells / np.timedelta64(1, "s")
    if dtype_kind not in "biufm":
        codes, distinct_cells = factorize_cells(cells)
        parsed_values = [*(parse_cell(cell, rules) for cell in distinct_cells), np.nan]
        is_unparsable = np.array([value is None for value in parsed_values])
        _reject_invalid_cells(cells, name, is_unparsable[codes], "is not a number")
        numbers = np.array(parsed_values, dtype=float)[codes]
    elif isinstance(cells.dtype, np.dtype):
        numbers = np.asarray(cells, float)
    else:
        numbers = cells.to_numpy(float, na_value=np.nan)
    if rules.missing_codes:
        numbers = np.where(match_missing_codes(numbers, rules.missing_codes), np.nan, numbers)
    _reject_invalid_cells(cells, name, np.isinf(numbers), "is infinite")
    return numbers


def match_missing_codes(values: np.ndarray, codes: Sequence[float]) -> np.ndarray:
    """Return a mask of the `values` that equal one of `codes`, or its rounding to single precision."""
    with np.errstate(over="ignore"):
        rounded_codes = [float(np.float32(code)) for code in codes if code % 1 != 0]
    return np.isin(values, [*codes, *rounded_codes])


def encode_categories(cells: Any, column: Column, unseen_codes: dict[str, int]) -> np.ndarray:
    """Return the level codes of `cells` as float64, with NaN for missing values.

    Unless `column` has `OTHER_LEVEL`, each unseen level gets the next free code, which is added to `unseen_codes`.
    """
    level_codes = _map_levels_to_codes(column.levels)
    missing_code = level_codes.get(BLANK_LEVEL, np.nan)
    known_codes = {**level_codes, **dict.fromkeys(column.rules.missing_strings, missing_code)}
    string_indices, strings = factorize_strings(cells)
    codes = []
    for string in strings:
        if string in known_codes:
            codes.append(known_codes[string])
        elif OTHER_LEVEL in level_codes:
            codes.append(level_codes[OTHER_LEVEL])
        else:
            codes.append(unseen_codes.setdefault(string, len(column.levels) + len(unseen_codes)))
    return np.array([*codes, missing_code], dtype=float)[string_indices]


def _map_levels_to_codes(levels: Sequence[str]) -> dict[str, int]:
    """Return each level's code. The levels of a boolean column also match in other cases, and as 0 and 1."""
    level_codes = {level: code for code, level in enumerate(levels)}
    lowercase_codes = {
        level.lower(): code for level, code in level_codes.items() if level not in (BLANK_LEVEL, OTHER_LEVEL)
    }
    if lowercase_codes.keys() <= BOOLEAN_VALUES.keys():
        for level, code in lowercase_codes.items():
            for spelling in (level, level.title(), level.upper(), str(BOOLEAN_VALUES[level])):
                level_codes.setdefault(spelling, code)
    return level_codes


def factorize_strings(cells: Any, missing_strings: Collection[str] = MISSING_STRINGS) -> tuple[np.ndarray, list[str]]:
    """Return each cell's index into the distinct normalized strings, and those strings in order of first appearance.

    The index is -1 for a null cell, and for one whose lower-case form is in `missing_strings`.
    """
    codes, distinct_cells = factorize_cells(cells)
    string_indices: dict[str, int] = {}
    merged_codes = [
        -1 if string.lower() in missing_strings else string_indices.setdefault(string, len(string_indices))
        for string in map(normalize_string, distinct_cells)
    ]
    return np.array([*merged_codes, -1])[codes], list(string_indices)


def factorize_cells(cells: Any) -> tuple[np.ndarray, list[Any]]:
    """Return each cell's index into the distinct cells (-1 for a null in a series), and those cells."""
    try:
        # Listing the categories is several times faster than listing a categorical index.
        if hasattr(cells.dtype, "categories") and len(cells.dtype.categories) <= len(cells):
            codes, distinct_cells = cells.array.factorize()
            categories = cells.dtype.categories.tolist()
            return codes, [categories[code] for code in distinct_cells.codes.tolist()]
        if hasattr(cells, "factorize"):
            codes, distinct_cells = cells.factorize()
            return codes, distinct_cells.tolist()
        cell_codes: dict[Any, int] = {}
        codes = np.array([cell_codes.setdefault(cell, len(cell_codes)) for cell in cells.tolist()], dtype=np.intp)
        return codes, list(cell_codes)
    except (TypeError, NotImplementedError):  # unhashable cells, such as lists
        return np.arange(len(cells)), cells.tolist()


def _reject_invalid_cells(cells: Any, name: Any, is_invalid: np.ndarray, problem: str) -> None:
    if not is_invalid.any():
        return
    first_index = int(is_invalid.argmax())
    other_count = int(is_invalid.sum()) - 1
    # An integer index helps to locate the cell, but any other index may hold people's names.
    has_integer_index = hasattr(cells, "index") and cells.index.dtype.kind in "iu"
    row = cells.index[first_index] if has_integer_index else first_index
    cell = str(getattr(cells, "iloc", cells)[first_index])[:_MAX_QUOTED_CELL_LENGTH]
    suffix = f" (and {other_count:,} more)" if other_count else ""
    raise ValueError(f"Row {row}, column {name!r}: {cell!r} {problem}{suffix}. {_CELL_ADVICE}")


def raise_column_errors(errors: Sequence[ValueError]) -> None:
    """Raise one ValueError that lists `errors`, one for each column, if there are any."""
    if len(errors) == 1:
        raise errors[0]
    if errors:
        lines = [f"{len(errors)} columns cannot be read as numbers:"]
        lines += ["  " + str(error).removesuffix(f" {_CELL_ADVICE}") for error in errors]
        if any(str(error).endswith(_CELL_ADVICE) for error in errors):
            lines.append(_CELL_ADVICE)
        raise ValueError("\n".join(lines))
