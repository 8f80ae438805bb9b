"""Find the reason, if any, to exclude a data frame's column from clustering. Models store the reasons verbatim.

A `title` is a column name after `normalize_title`. None disables all tests except those for constant and empty columns.
"""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from symdis.data.content import ContentType
from symdis.data.disclosure import MIN_GROUP_SIZE
from symdis.data.identifiers import ADDRESS_NAME, ID_NAME, ID_PREFIX_NAME, PERSON_NOUNS, detect_integer_identifier
from symdis.data.levels import count_levels
from symdis.data.reading import BLANK_LEVEL, Column, parse_numbers
from symdis.data.rule_inference import ColumnSource
from symdis.data.tables import select_strided_rows

PREVIOUS_LABELS_REASON = "earlier cluster labels"
PATTERN_SAMPLE_SIZE = 2000  # values or levels that a test inspects first

# Numeric columns
YEAR_RANGE = (1500, 2200)
DAY_NUMBER_RANGE = (10_000, 60_000)  # days since 1900 or 1970
MAX_TIMESTAMP_RATIO = 2  # of the maximum to the minimum, for seconds or digits such as 20240131
MIN_NUMERIC_ADDRESS = 500

# Text columns
LEVEL_SAMPLE_SIZE = 20_000
MAX_TEXT_LEVELS = 60
MIN_MEAN_LEVEL_REPEATS = 2
LEVELS_PER_SQRT_ROW = 2
MIN_CATEGORICAL_LEVEL_LIMIT = 10  # a categorical dtype may have this many levels at any row count
MIN_FREQUENT_ROW_FRACTION = 0.5  # of the rows of a column with many rare levels
MIN_MATCHING_FRACTION = 0.8  # of the levels, for a pattern to describe the column
MAX_YES_NO_LEVELS = 3
MAX_AMBIGUOUS_LEVELS = 5  # too few to distinguish people or addresses from classes
MAX_NUMBERED_LEVELS = 12  # more levels like P001, P002, ... are identifiers
FULL_NAME_PART_RANGE = (2, 4)
MIN_PUNCTUATED_SENTENCE_TOKENS = 3
MIN_UNPUNCTUATED_SENTENCE_TOKENS = 10

# These match a title.
_LABELS_NAME = re.compile(r"cluster( \d+)?")
_CLUSTER_NAMES_NAME = re.compile(r"cluster( \d+)? name( \d+)?")
_DATE_NAME = re.compile(r"date .*|(.* )?(?<!to )date|(.* )?timestamp")
_PERSON_NAME = re.compile(r"(.* )?(first|last|full|sur|fore|nick|user|given|family)?names?( \d+| of .*)?")
_ROLE_NAME = re.compile(rf"(.* )?({PERSON_NOUNS}|by)|(assigned|sold|billed) to")
_FREE_TEXT_NAME = re.compile(r"(.* )?(comment|note|remark|description)s?")
# These match the start of a cell.
_ADDRESS = re.compile(
    r".*[^\s@]@[^\s@]+\.\w|https?://|www\.|\d{1,3}(\.\d{1,3}){3}|([\da-f]{0,4}:){3,}|\+?(?:[ ().-]*\d){9,15}$"
    r"|\d+\w? .*\b(st|street|rd|road|ave|avenue|lane|drive|blvd|way)\b",
    re.IGNORECASE,
)
_NUMBERED_CODE = re.compile(r"[^\W\d]\D*\d+$")


def find_numeric_exclusion_reasons(block: np.ndarray, titles: Sequence[str | None]) -> list[str | None]:
    """Return, for each column, the reason why its numbers are not measurements.

    `block` has shape (len(titles), n_rows), with NaN for missing values.
    """
    lows, highs = np.fmin.reduce(block, axis=1), np.fmax.reduce(block, axis=1)
    # The first values reveal most non-integer columns without a pass over all rows.
    is_integer = _is_integer(block[:, :PATTERN_SAMPLE_SIZE])
    is_integer[is_integer] = _is_integer(block[is_integer, PATTERN_SAMPLE_SIZE:])
    reasons: list[str | None] = [None] * len(titles)
    for index in np.flatnonzero(np.isnan(lows)).tolist():
        reasons[index] = "empty"
    for index in np.flatnonzero(lows == highs).tolist():
        reasons[index] = "constant"
    for index in np.flatnonzero(is_integer & (lows < highs)).tolist():
        if (title := titles[index]) is not None:
            reasons[index] = _find_integer_exclusion_reason(block[index], lows[index], highs[index], title)
    return reasons


def _is_integer(block: np.ndarray) -> np.ndarray:
    return ~(np.floor(block) < block).any(axis=1)


def _find_integer_exclusion_reason(numbers: np.ndarray, low: float, high: float, title: str) -> str | None:
    if _LABELS_NAME.fullmatch(title) or _CLUSTER_NAMES_NAME.fullmatch(title):
        return PREVIOUS_LABELS_REASON
    if _DATE_NAME.fullmatch(title) and _is_date_range(low, high):
        return "dates"
    if low >= MIN_NUMERIC_ADDRESS and ADDRESS_NAME.fullmatch(title):
        return "addresses"
    return detect_integer_identifier(numbers[~np.isnan(numbers)], title)


def _is_date_range(low: float, high: float) -> bool:
    if YEAR_RANGE[0] <= low <= high <= YEAR_RANGE[1]:
        return True
    return low > DAY_NUMBER_RANGE[0] and high < max(DAY_NUMBER_RANGE[1], MAX_TIMESTAMP_RATIO * low)


def find_confidence_columns(frame: pd.DataFrame, columns: Sequence[Column]) -> list[int]:
    """Return the indices of the confidence columns that a previous run wrote, each directly before its labels."""
    indices = []
    for index, (column, next_column) in enumerate(pairwise(columns)):
        has_output_names = re.fullmatch(r"confidence(_\d+)? cluster(_\d+)?", f"{column.name} {next_column.name}")
        if has_output_names and column.kind == "number":
            values = parse_numbers(frame.iloc[:, index], rules=column.rules)
            if np.nanmax(np.abs(values - 0.5)) <= 0.5:  # within [0, 1]
                indices.append(index)
    return indices


def find_categorical_exclusion_reason(source: ColumnSource, title: str | None, content_type: ContentType) -> str | None:
    """Return the reason why `source.cells` are not a categorical variable."""
    # Listing a million identifiers is slow, and a sample already reveals them.
    if len(source.cells) > LEVEL_SAMPLE_SIZE:
        sample = source._replace(cells=select_strided_rows(source.cells, LEVEL_SAMPLE_SIZE))
        reason = find_categorical_exclusion_reason(sample, title, content_type)
        if reason not in (None, "constant", "empty", "too many categories"):
            return reason
    level_counts = count_levels(source.cells, source.declaration.strings, source.metadata)
    level_count = len(level_counts)
    if level_count == 0:
        return "empty"
    if level_count == 1:
        return "constant"
    if title is None:
        return None
    if _CLUSTER_NAMES_NAME.fullmatch(title):
        return PREVIOUS_LABELS_REASON

    sampled_levels = [level for level in list(level_counts)[:PATTERN_SAMPLE_SIZE] if level != BLANK_LEVEL]
    is_yes_no = level_count <= MAX_YES_NO_LEVELS and any(
        level.lower() in ("no", "n", "false", "0") for level in level_counts
    )
    if not is_yes_no and (reason := _detect_personal_data(sampled_levels, level_count, title)):
        return reason
    if _has_too_many_levels(list(level_counts.values()), content_type):
        return "too many categories" if content_type == "categories" else content_type
    if level_count > MAX_NUMBERED_LEVELS and _is_numbered_series(sampled_levels):
        return "an id"
    return None


def _has_too_many_levels(row_counts: list[int], content_type: ContentType) -> bool:
    """Return whether levels with these `row_counts` are too many for a categorical variable."""
    row_count = sum(row_counts)
    level_limit = LEVELS_PER_SQRT_ROW * row_count**0.5
    if content_type == "categories":
        level_limit = max(MIN_CATEGORICAL_LEVEL_LIMIT, level_limit)
    else:
        level_limit = min(MAX_TEXT_LEVELS, level_limit, row_count / MIN_MEAN_LEVEL_REPEATS)
    if len(row_counts) <= level_limit:
        return False
    if content_type == "text mixed with numbers":  # its rare levels may be measurements
        return True
    # Rare levels are merged into one, so they do not count if most rows have a frequent level. A single frequent level
    # is a placeholder among identifiers or free text.
    frequent_counts = [count for count in row_counts if count >= MIN_GROUP_SIZE]
    return not 1 < len(frequent_counts) <= level_limit or sum(frequent_counts) <= MIN_FREQUENT_ROW_FRACTION * row_count


def _detect_personal_data(sampled_levels: list[str], level_count: int, title: str) -> str | None:
    """Return the exclusion reason of levels that may identify a person, which a model and its report would show."""
    has_many_levels = level_count > MAX_AMBIGUOUS_LEVELS
    names_role = _ROLE_NAME.fullmatch(title)
    if ID_NAME.fullmatch(title) or ID_PREFIX_NAME.fullmatch(title):
        return "an id"
    if _matches_majority(_ADDRESS.match, sampled_levels) or (has_many_levels and ADDRESS_NAME.fullmatch(title)):
        return "addresses"
    if _PERSON_NAME.fullmatch(title) or (has_many_levels and names_role):
        return "names"
    surnames = {level.split()[-1] for level in sampled_levels}
    if _matches_majority(_is_full_name, sampled_levels) and (names_role or len(surnames) > MAX_AMBIGUOUS_LEVELS):
        return "names"
    if _FREE_TEXT_NAME.fullmatch(title) or _matches_majority(_is_sentence, sampled_levels):
        return "text"
    return None


def _matches_majority(predicate: Callable[[str], object], levels: list[str]) -> bool:
    return sum(bool(predicate(level)) for level in levels) > MIN_MATCHING_FRACTION * len(levels)


def _is_numbered_series(levels: list[str]) -> bool:
    templates = {re.sub(r"\d+", "0", level) for level in levels}
    return len(templates) == 1 and _matches_majority(_NUMBERED_CODE.match, levels)


def _is_full_name(text: str) -> bool:
    parts = text.replace(",", " ").split()
    if not FULL_NAME_PART_RANGE[0] <= len(parts) <= FULL_NAME_PART_RANGE[1]:
        return False
    return parts[0].istitle() and parts[-1][0].isupper() and not re.search(r"[\d()&/]", text)


def _is_sentence(text: str) -> bool:
    is_punctuated = text.endswith((".", "!", "?"))
    min_token_count = MIN_PUNCTUATED_SENTENCE_TOKENS if is_punctuated else MIN_UNPUNCTUATED_SENTENCE_TOKENS
    return len(text.split()) >= min_token_count
