"""Detect columns that identify rows instead of measuring them."""

import re

import numpy as np
import pandas as pd

COUNTER_REASON = "a running id"

_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|#|\d+")
PERSON_NOUNS = (
    "agent|applicant|author|buyer|client|contact|customer|cust|doctor|driver|employee|manager|member|owner|"
    "participant|patient|person|physician|player|recipient|rep|respondent|seller|sender|student|teacher|user"
)
_RECORD_NOUNS = (
    "account|case|device|invoice|item|order|product|record|row|sample|session|site|store|subject|transaction"
)
# These match a title: a column name after `normalize_title`.
ID_NAME = re.compile(rf"(.* )?(id|uuid|guid|ssn|({PERSON_NOUNS}|{_RECORD_NOUNS})id)|index|unnamed 0")
ID_PREFIX_NAME = re.compile(r"id (?!(.* )?([mcunk]?m|in|inch|inches|ft)$).*")  # ID_mm is an inner diameter
ADDRESS_NAME = re.compile(
    r"(.* )?(e ?mail|address|street|(tele)?phone|mobile|fax|ip|zip|(zip|post|postal) ?code)( (number|no|\d+))?"
)
_NUMBER_SUFFIXES = "number|num|nbr|no|nr|#|key"
_NUMBER_NAME = re.compile(rf"(.* )?({_NUMBER_SUFFIXES})")  # a count or an identifier: "Visitors, number", "Policy no"
_ENTITY_NUMBER_NAME = re.compile(rf"(.* )?({PERSON_NOUNS}|{_RECORD_NOUNS}|acct) ?(code )?({_NUMBER_SUFFIXES})")

# The minimum digit count at which fixed-length values count as identifiers. A less specific name requires more.
MIN_DIGITS_WITH_NUMBER_NAME = 5
MIN_DIGITS_WITH_ID_SUFFIX = 6
MIN_DIGITS_WITHOUT_NAME = 8  # map coordinates in meters have up to 7, and may be evenly spread
MIN_DISTINCT_WITH_NUMBER_NAME = 20
MIN_DISTINCT_WITHOUT_NAME = 100
MIN_OFFSET_IDENTIFIER = 100  # a numbering starts at 0 or 1, or at least here
MIN_EXPECTED_COLLISIONS = 10
MIN_RANGE_COVERAGE = 0.95
MAX_MEAN_REPEATS = 4
MAX_ROUNDED_FRACTION = 0.5
MIN_BLOCK_GAP = 30  # in median spacings; a uniform sample's spacing exceeds it with probability 2**-30
MIN_BLOCK_SIZE = 5
MAX_RANGE_DEVIATION = 0.15  # as a log ratio; a normal sample of 100 values has about 0.4
COMPACT_DATE_RANGE = (1900_01_01, 2100_12_31)

MIN_COUNTER_LENGTH = 8
MIN_UNIT_STEP_FRACTION = 0.9
MAX_RESTARTS_PER_SQRT_ROW = 0.5

MIN_ENTITY_COUNT = 10  # fewer distinct identifiers label groups, such as sites
MIN_REPEATED_FRACTION = 0.05


def normalize_title(name: str | None) -> str:
    """Return the column `name` as lower-case tokens separated by single spaces."""
    return " ".join(_NAME_PART.findall(name or "")).lower()


def detect_integer_identifier(values: np.ndarray, title: str) -> str | None:
    """Return the exclusion reason if the non-missing integer `values` of the column `title` are identifiers."""
    if ID_NAME.fullmatch(title):
        return "an id"
    if _is_counter(values):
        return COUNTER_REASON
    distinct_values = np.unique(values)
    row_count = len(values)
    if _has_identifier_values(distinct_values, row_count) or _confirms_identifier_name(
        distinct_values, row_count, title
    ):
        return "an id"
    return None


def describe_repeated_identifier(name: str | None, cells: pd.Series) -> str | None:
    """Return a note if the identifiers in `cells` repeat. It holds counts, but no value of the column `name`."""
    row_count = cells.count()
    distinct_count = cells.nunique()
    if distinct_count < MIN_ENTITY_COUNT or row_count - distinct_count < MIN_REPEATED_FRACTION * row_count:
        return None
    return (
        f"The id {name!r} repeats: {row_count:,} rows hold {distinct_count:,} distinct values. Each row is clustered "
        f"separately; for one label per id, aggregate the rows by {name!r} first."
    )


def _is_counter(values: np.ndarray) -> bool:
    # A counter may skip a few numbers and restart for each group. A grid coordinate restarts far more often.
    steps = np.diff(values)
    return bool(
        len(values) >= MIN_COUNTER_LENGTH
        and (steps == 1).mean() >= MIN_UNIT_STEP_FRACTION
        and (steps < 0).sum() <= MAX_RESTARTS_PER_SQRT_ROW * len(values) ** 0.5
    )


def _has_identifier_values(distinct_values: np.ndarray, row_count: int) -> bool:
    """Return whether the sorted `distinct_values` of `row_count` rows are identifiers under any column name."""
    low, high = distinct_values[[0, -1]]
    # Measurements collide: the probability that all of them differ is below exp(-expected_collisions).
    expected_collisions = row_count**2 / (2 * (high - low + 1))
    if len(distinct_values) == row_count and expected_collisions >= MIN_EXPECTED_COLLISIONS:
        return True
    return (
        len(distinct_values) >= MIN_DISTINCT_WITHOUT_NAME
        and _get_common_digit_count(distinct_values) >= MIN_DIGITS_WITHOUT_NAME
        and not COMPACT_DATE_RANGE[0] <= low <= high <= COMPACT_DATE_RANGE[1]
        and _is_evenly_spread(distinct_values)
    )


def _confirms_identifier_name(distinct_values: np.ndarray, row_count: int, title: str) -> bool:
    """Return whether `title` suggests an identifier, and the sorted `distinct_values` of `row_count` rows agree."""
    low, high = distinct_values[[0, -1]]
    distinct_count = len(distinct_values)
    digit_count = _get_common_digit_count(distinct_values)
    is_unique = distinct_count == row_count
    if ID_PREFIX_NAME.fullmatch(title) and (is_unique or low <= 1 or low >= MIN_OFFSET_IDENTIFIER):
        return True
    if title.endswith("id"):  # "loanid", but also "paid"
        return is_unique and digit_count >= MIN_DIGITS_WITH_ID_SUFFIX

    names_entity = _ENTITY_NUMBER_NAME.fullmatch(title)
    if not (names_entity or _NUMBER_NAME.fullmatch(title)) or distinct_count < MIN_DISTINCT_WITH_NUMBER_NAME:
        return False
    fills_range = distinct_count >= max(MIN_RANGE_COVERAGE * (high - low + 1), row_count / MAX_MEAN_REPEATS)
    if fills_range or digit_count >= MIN_DIGITS_WITHOUT_NAME:
        return True
    could_be_numbering = is_unique or digit_count >= MIN_DIGITS_WITH_NUMBER_NAME
    return could_be_numbering and (bool(names_entity) or _is_evenly_spread(distinct_values))


def _get_common_digit_count(distinct_values: np.ndarray) -> int:
    """Return the digit count that all sorted `distinct_values` share, or 0 if it varies or one is negative."""
    low, high = distinct_values[[0, -1]]
    digit_count = len(f"{low:.0f}")
    return digit_count if low >= 0 and digit_count == len(f"{high:.0f}") else 0


def _is_evenly_spread(distinct_values: np.ndarray) -> bool:
    """Return whether the sorted `distinct_values` are unrounded, and uniform within each block.

    Identifiers are issued from blocks with sharp bounds, whereas the distribution of a measurement has tails.
    Only values with a common digit count may form several blocks.
    """
    if (distinct_values % 10 == 0).mean() > MAX_ROUNDED_FRACTION:
        return False
    spacings = np.diff(distinct_values)
    blocks = np.split(distinct_values, np.flatnonzero(spacings > MIN_BLOCK_GAP * np.median(spacings)) + 1)
    sizes = np.array([len(block) for block in blocks])
    if sizes.min() < MIN_BLOCK_SIZE or (len(blocks) > 1 and not _get_common_digit_count(distinct_values)):
        return False
    # The studentized range of a uniform sample tends to sqrt(12). Tails raise it, and two modes lower it.
    studentized_ranges = np.array([np.ptp(block) / block.std(ddof=1) for block in blocks]) * (sizes + 1) / (sizes - 1)
    deviations = np.abs(np.log(studentized_ranges / np.sqrt(12)))
    return bool(np.average(deviations, weights=sizes) <= MAX_RANGE_DEVIATION)
