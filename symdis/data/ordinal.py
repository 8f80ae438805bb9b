"""Infer the reading rules of ordinal columns, and map their values back to the levels' text.

An ordinal column is a numeric column whose rules give each level a number: its rank, or the number in its label.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from symdis.data.answer_scales import ANSWER_SCALES, AnswerScale, normalize_phrase
from symdis.data.disclosure import MIN_GROUP_SIZE
from symdis.data.levels import count_levels
from symdis.data.missing import TailSummary, select_missing_codes
from symdis.data.number_formats import ANCHOR_LABEL, PARENTHESIZED_INTEGER
from symdis.data.reading import (
    BLANK_LEVEL,
    MISSING_STRINGS,
    MISSING_SYMBOLS,
    NUMERIC_MISSING_STRINGS,
    Column,
    ReadingRules,
    factorize_strings,
    fold_case,
    is_non_answer,
    normalize_string,
    parse_ordinal_string,
)
from symdis.data.rule_inference import ColumnSource, describe_missing_code
from symdis.data.tables import select_strided_rows
from symdis.utils.messages import format_count, format_truncated_list

SCREENING_SAMPLE_SIZE = 500
MAX_DISTINCT_CELLS = 120  # a slider from 0 to 100, and its non-answers
MIN_LEVEL_COUNT = 3  # two levels have the same distances as a category
MAX_LEVEL_COUNT = 20  # more levels with text are a code list, such as countries
MIN_SCALE_POSITION_COUNT = 2
MAX_UNKNOWN_FRACTION = 0.05  # of the rows, for rare text outside the scale, such as typing errors
MIN_NUMBER_DENSITY = 0.5  # the fraction of the integers between a scale's ends that occur
MAX_LISTED_LEVELS = 11

_NUMBER = r"(?P<number>-?[0-9]{1,3})"
_UNLABELED_NUMBER = re.compile(rf"[(\[]?{_NUMBER}(?:\.0|[)\]])?")
_SEPARATED_LABELS = (
    re.compile(rf"[(\[]?{_NUMBER}\s*[-–—=:.)\]_][-–—=:.\s]*[(\"']?(?P<label>[^\W\d_].*)", re.DOTALL),
    re.compile(rf"{_NUMBER}\s*\((?P<label>[^\W\d_].*)\)"),
    re.compile(rf"(?P<label>[^\W\d_].*?)\s*\({_NUMBER}\)"),
)
_UNSEPARATED_LABEL = re.compile(rf"{_NUMBER}\s+(?P<label>[^\W\d_].*)", re.DOTALL)  # may also be a quantity, "2 weeks"
_MEASUREMENT = re.compile(r"\W*\d[\d\W]*[^\W\d]*")  # a number in any format, with at most a unit


def create_declared_rules(label: Any, levels: Any) -> ReadingRules:
    """Return the rules that rank `levels`, the entry of the parameter `ordinal` for the column `label`."""
    if isinstance(levels, ReadingRules):  # from a fitted formula
        return levels
    is_ordered = isinstance(levels, Iterable) and not isinstance(levels, str | bytes | set | frozenset | Mapping)
    texts = list(map(normalize_string, levels)) if is_ordered else []
    if len(texts) < 2 or len(set(texts)) < len(texts):
        raise ValueError(
            f"ordinal must list two or more distinct levels of column {label!r}, in order; got {levels!r}."
        )
    for text in texts:
        if text.lower() in MISSING_STRINGS:
            raise ValueError(f"ordinal lists {text!r} for column {label!r}, but that is always a missing value.")
    return ReadingRules(ordinal_levels=_rank_levels(texts))


def complete_declared_column(column: Column, source: ColumnSource, label: Any) -> Column:
    """Return the declared ordinal `column` with its missing values. Raise ValueError for a cell that is no level."""
    missing_strings = tuple(dict.fromkeys([*column.rules.missing_strings, *source.declaration.strings]))
    rules = replace(column.rules, missing_strings=missing_strings)
    unread_counts = _select_unread(_count_cells(source), rules)
    if unknown_texts := [text for text in unread_counts if not _is_missing(text)]:
        listing = format_truncated_list(list(map(repr, unknown_texts)), MAX_LISTED_LEVELS)
        raise ValueError(
            f"Column {label!r} has values that ordinal (--ordinal) does not list: {listing}. "
            "Add them to its levels, or to na_values (--na-values)."
        )
    return replace(column, rules=rules, notes=_describe_unread(unread_counts, label))


def has_ordered_dtype(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.CategoricalDtype) and bool(cells.dtype.ordered)


def infer_ordinal_column(
    source: ColumnSource, is_excluded: Callable[[], bool], has_anchored_column: Callable[[], bool]
) -> Column | None:
    """Return the column of `source` as ordinal, or None if it has no order.

    `is_excluded` tests whether its text is unfit to store, and `has_anchored_column` whether another column of the
    table has a cell such as "(1) never". Both are slow, and are called only for a candidate.
    """
    cells = source.cells
    if cells.dtype.kind != "O":
        return None
    sampled_texts = factorize_strings(select_strided_rows(cells, SCREENING_SAMPLE_SIZE))[1]
    if len(sampled_texts) > MAX_DISTINCT_CELLS:
        return None
    if not has_ordered_dtype(cells) and not any(map(_may_be_scale_point, sampled_texts)):
        return None
    cell_counts = _count_cells(source)
    if len(cell_counts) > MAX_DISTINCT_CELLS:
        return None
    answer_counts = {text: row_count for text, row_count in cell_counts.items() if not _is_missing(text)}

    rules = _infer_numbered_rules(answer_counts, source, has_anchored_column)
    if rules is None and has_ordered_dtype(cells):
        rules = _infer_dtype_rules(answer_counts, source)
    if rules is not None and len(rules.ordinal_levels) >= MIN_LEVEL_COUNT and is_excluded():
        rules = None
    if rules is None:
        rules = next(filter(None, (_infer_scale_rules(answer_counts, scale) for scale in ANSWER_SCALES)), None)
    if rules is None:
        return None
    label = cells.name if source.name is None else source.name
    notes = (
        _describe_order(rules, label),
        *(describe_missing_code(code, label) for code in rules.missing_codes),
        *_describe_unread(_select_unread(cell_counts, rules), label),
    )
    missing_codes = tuple(sorted({*rules.missing_codes, *source.declaration.codes})) if rules.is_numbered else ()
    rules = replace(rules, missing_codes=missing_codes, missing_strings=source.declaration.strings)
    return Column(source.name, rules=rules, notes=notes)


def has_anchor_labels(frame: pd.DataFrame) -> bool:
    """Return whether a text column of `frame` has a cell such as "(1) never"."""
    text_columns = (cells for _, cells in frame.items() if cells.dtype.kind == "O")
    return any(re.match(ANCHOR_LABEL, text) for cells in text_columns for text in factorize_strings(cells)[1])


def get_level_labels(column: Column) -> dict[float, str]:
    """Return the text of each stored level of `column`, by ascending value. It is empty unless `column` is ordinal."""
    return {value: text for text, value in column.rules.ordinal_levels}


def find_nearest_label(column: Column, value: float) -> str | None:
    """Return the text of the level nearest to `value`, such as a mean; None if it is NaN or `column` is not ordinal."""
    if not column.rules.is_ordinal or np.isnan(value):
        return None
    labels = get_level_labels(column)
    if column.rules.is_numbered:
        return labels.get(round(value), str(round(value)))
    return labels[min(labels, key=lambda level_value: abs(level_value - value))]


def _rank_levels(texts: Sequence[str]) -> tuple[tuple[str, float], ...]:
    return tuple((text, float(rank)) for rank, text in enumerate(texts, 1))


def _count_cells(source: ColumnSource) -> dict[str, int]:
    """Return the row count of each non-missing text, in descending order, which is the same for any row order."""
    cell_counts = count_levels(source.cells, source.declaration.strings, source.metadata)
    cell_counts.pop(BLANK_LEVEL, None)
    return dict(sorted(cell_counts.items(), key=lambda item: (-item[1], item[0])))


def _is_missing(text: str) -> bool:
    """Return whether `text` is no answer. "None" is one, the lowest level."""
    is_marker = text.lower() in NUMERIC_MISSING_STRINGS and text.lower() != "none"
    return is_marker or is_non_answer(text) or not text.strip(MISSING_SYMBOLS.replace("*", ""))


def _select_unread(cell_counts: Mapping[str, int], rules: ReadingRules) -> dict[str, int]:
    return {text: row_count for text, row_count in cell_counts.items() if np.isnan(parse_ordinal_string(text, rules))}


def _may_be_scale_point(text: str) -> bool:
    phrase = normalize_phrase(text)
    return match_numbered_label(text) is not None or any(phrase in scale.positions for scale in ANSWER_SCALES)


def _are_rare(unknown_counts: Sequence[int], row_count: int) -> bool:
    return max(unknown_counts, default=0) < MIN_GROUP_SIZE and sum(unknown_counts) <= MAX_UNKNOWN_FRACTION * row_count


def _infer_dtype_rules(answer_counts: Mapping[str, int], source: ColumnSource) -> ReadingRules | None:
    texts = dict.fromkeys(map(normalize_string, source.cells.dtype.categories.tolist()))
    levels = [text for text in texts if text not in source.declaration.strings and not _is_missing(text)]
    if len(answer_counts) < 2 or not MIN_LEVEL_COUNT <= len(levels) <= MAX_LEVEL_COUNT:
        return None
    return ReadingRules(ordinal_levels=_rank_levels(levels))


def _infer_scale_rules(answer_counts: Mapping[str, int], scale: AnswerScale) -> ReadingRules | None:
    phrases = {text: phrase for text in answer_counts if (phrase := normalize_phrase(text)) in scale.positions}
    positions = {text: scale.positions[phrase] for text, phrase in phrases.items()}
    unknown_counts = [row_count for text, row_count in answer_counts.items() if text not in phrases]
    if len(set(positions.values())) < MIN_SCALE_POSITION_COUNT:
        return None
    if not _are_rare(unknown_counts, sum(answer_counts.values())):
        return None
    ranks, canonical_phrases = scale.compute_ranks(phrases.values()), scale.get_canonical_phrases()
    # A level is displayed in its most frequent spelling, unless that is rare.
    labels = {position: canonical_phrases[position].capitalize() for position in scale.list_positions(phrases.values())}
    labels |= {
        position: text for text, position in reversed(positions.items()) if answer_counts[text] >= MIN_GROUP_SIZE
    }
    levels = {text: ranks[position] for position, text in labels.items()}
    aliases = {fold_case(text): ranks[position] for text, position in positions.items()}
    aliases |= {canonical_phrases[position]: rank for position, rank in ranks.items()}
    for text in levels:
        del aliases[fold_case(text)]
    return ReadingRules(ordinal_levels=tuple(levels.items()), ordinal_aliases=tuple(sorted(aliases.items())))


def match_numbered_label(text: str) -> re.Match[str] | None:
    """Return the match of a cell such as "3", "(3)" or "3 - fair", which has the group `number`."""
    matches = (pattern.fullmatch(text) for pattern in (_UNLABELED_NUMBER, *_SEPARATED_LABELS, _UNSEPARATED_LABEL))
    return next(filter(None, matches), None)


def _infer_numbered_rules(
    answer_counts: Mapping[str, int], source: ColumnSource, has_anchored_column: Callable[[], bool]
) -> ReadingRules | None:
    """Return the rules for labels such as "10 - superb", or "(1) not at all" beside "(3)"."""
    matches = {text: match for text in answer_counts if (match := match_numbered_label(text))}
    unknown_texts = [text for text in answer_counts if text not in matches]
    # An unmatched number, such as "(3.50)", shows that the column is a measurement.
    if not matches or any(map(_MEASUREMENT.fullmatch, unknown_texts)):
        return None
    if not _are_rare([answer_counts[text] for text in unknown_texts], sum(answer_counts.values())):
        return None
    numbers = {text: int(match["number"]) for text, match in matches.items()}
    missing_codes: tuple[float, ...] = ()
    if not source.declaration.is_exhaustive:
        values, indices = np.unique(np.array(list(numbers.values()), float), return_inverse=True)
        row_counts = np.bincount(indices, [answer_counts[text] for text in numbers])
        codes = select_missing_codes(TailSummary(values, row_counts, int(row_counts.sum())))
        # A labeled -1 may be the end of the scale.
        labeled_numbers = {numbers[text] for text, match in matches.items() if "label" in match.re.groupindex}
        missing_codes = tuple(code for code in codes if code not in labeled_numbers or abs(code) > MAX_LEVEL_COUNT)
    excluded_numbers = {*missing_codes, *source.declaration.codes}
    matches = {text: match for text, match in matches.items() if numbers[text] not in excluded_numbers}
    if not _is_numbered_scale(_drop_rare_spellings(matches.values(), answer_counts), has_anchored_column):
        return None
    labels = {
        numbers[text]: text
        for text, match in reversed(matches.items())
        if "label" in match.re.groupindex and answer_counts[text] >= MIN_GROUP_SIZE
    }
    levels = tuple((labels[number], float(number)) for number in sorted(labels))
    return ReadingRules(missing_codes, ordinal_levels=levels, is_numbered=True)


def _drop_rare_spellings(matches: Iterable[re.Match[str]], answer_counts: Mapping[str, int]) -> list[re.Match[str]]:
    """Return `matches`, which are in descending order of frequency, without rare second labels of a number."""
    kept_matches = []
    labeled_numbers = set()
    for match in matches:
        number = int(match["number"])
        if match.re in _SEPARATED_LABELS:
            if number in labeled_numbers and answer_counts[match.string] < MIN_GROUP_SIZE:
                continue
            labeled_numbers.add(number)
        kept_matches.append(match)
    return kept_matches


def _is_numbered_scale(matches: Sequence[re.Match[str]], has_anchored_column: Callable[[], bool]) -> bool:
    """Return whether the distinct cells in `matches` are the points of a scale, and not quantities or a code list."""
    numbers = {int(match["number"]) for match in matches}
    labeled_matches = [match for match in matches if match.re is not _UNLABELED_NUMBER]
    labels = {(int(match["number"]), normalize_phrase(match["label"])) for match in labeled_matches}
    if not labels:
        is_parenthesized = all(re.match(PARENTHESIZED_INTEGER, match.string) for match in matches)
        return len(numbers) > 1 and is_parenthesized and has_anchored_column()
    labeled_numbers = {number for number, _ in labels}
    if len(numbers) < MIN_LEVEL_COUNT or not len(labeled_numbers) == len(labels) <= MAX_LEVEL_COUNT:
        return False
    may_be_quantity = any(match.re is _UNSEPARATED_LABEL for match in labeled_matches)
    label_texts = [label for _, label in labels if not label.startswith("or ")]  # "3 or more"
    # A repeated label is a unit, which the numeric rules check. Only a counted noun has a plural: "1 star", "2 stars".
    if may_be_quantity and len(set(label_texts)) < len(label_texts):
        singular = min(label_texts)
        if set(label_texts) != {singular, f"{singular}s"}:
            return False
    if numbers > labeled_numbers >= {min(numbers), max(numbers)}:  # both ends are anchored
        return True
    density = len(numbers) / (max(numbers) - min(numbers) + 1)
    return len(numbers) <= MAX_LEVEL_COUNT and density >= (1 if may_be_quantity else MIN_NUMBER_DENSITY)


def _describe_order(rules: ReadingRules, label: Any) -> str:
    texts = [repr(text) for text, _ in rules.ordinal_levels]
    if len(texts) > MAX_LISTED_LEVELS:
        texts[MAX_LISTED_LEVELS - 2 : -1] = ["..."]
    order = ", by the number in each label" if rules.is_numbered else f": {' < '.join(texts)}"
    return f"Read column {label!r} as ordinal{order}. If it has no order, use categorical (--categorical)."


def _describe_unread(unread_counts: Mapping[str, int], label: Any) -> tuple[str, ...]:
    """Return a note on the cells that are no level. Rare text is not quoted, since a model stores its notes."""
    row_count = sum(unread_counts.values())
    if row_count == 0:
        return ()
    texts = [repr(text) for text, text_count in unread_counts.items() if text_count >= MIN_GROUP_SIZE]
    listing = f", such as {format_truncated_list(texts, MAX_LISTED_LEVELS)}," if texts else ""
    return (f"Read {format_count(row_count, 'cell')} outside the levels of column {label!r}{listing} as missing.",)
