"""Format counts, numbers, lists and column names for messages and reports."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from itertools import count, groupby, islice
from operator import itemgetter
from typing import SupportsInt

type Words = tuple[str, ...]

MAX_LABEL_LENGTH = 40
LABEL_SUFFIX_LENGTH = 10  # characters that follow the ellipsis in a shortened label
MIN_ELIDED_PREFIX_LENGTH = 12  # a shorter shared prefix leaves enough of a label's start to identify it
MIN_GROUPED_MAGNITUDE = 10_000  # so that a year has no thousands separator
RANGE_DIGITS = 2  # significant digits to which `format_numbers` resolves the range of its values
ZERO_RANGE_DIGITS = 4

# A word with its separators. Its length is bounded, so that it fits into a label in a script without spaces too.
_WORD = re.compile(r"[^\W_]{1,16}[\W_]{0,3}|[\W_]{1,16}")

_EARLY_STOP_ADVICE = "This is the best result up to then; a full search may do better."
STOP_MESSAGES = {
    "max_time": f"The search ran out of time. {_EARLY_STOP_ADVICE}",
    "interrupted": f"The search was interrupted. {_EARLY_STOP_ADVICE}",
}


def format_count(item_count: SupportsInt, noun: str) -> str:
    """Return `item_count` with the singular or regular plural of `noun`, as in "1,200 rows"."""
    return f"{item_count:,} {noun}" if item_count == 1 else f"{item_count:,} {noun}s"


def format_truncated_list(items: Collection[object], max_items: int) -> str:
    """Join the first `max_items` of `items` with commas, and append the number of omitted ones."""
    text = ", ".join(map(str, islice(items, max_items)))
    if len(items) > max_items:
        text += f" and {len(items) - max_items:,} more"
    return text


def suggest_close_match(value: object, choices: Collection[str]) -> str:
    """Return " Did you mean ...?" if one of `choices` is similar to `value`, and otherwise an empty string."""
    matches = get_close_matches(str(value), list(choices), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def format_column_labels(names: Sequence[str]) -> list[str]:
    """Return a short, printable label for each of `names`. Empty and duplicate labels get an index, as in "size #3".

    A long name that shares a prefix with others keeps the parts in which it differs from them.
    """
    labels = list(map(_to_printable, names))
    if max(map(len, labels), default=0) > MAX_LABEL_LENGTH:
        word_lists = [tuple(_WORD.findall(label)) for label in labels]
        branch_indices = _find_branch_indices(word_lists)
        labels = [_shorten_label(words, branch_indices[words]) for words in word_lists]
    label_counts = Counter(labels)
    return [
        label if label and label_counts[label] == 1 else f"{label} #{index}".lstrip()
        for index, label in enumerate(labels)
    ]


def _to_printable(name: str) -> str:
    return " ".join("".join(character if character.isprintable() else " " for character in name).split())


def _find_branch_indices(word_lists: Collection[Words]) -> dict[Words, list[int]]:
    """Return for each of `word_lists` the ascending indices at which it first differs from another one."""
    indices: dict[Words, list[int]] = {words: [] for words in word_lists}
    groups = [sorted(indices)]
    while groups:
        if len(group := groups.pop()) > 1:
            index = next(index for index in count() if group[0][index : index + 1] != group[-1][index : index + 1])
            for words in group:
                indices[words].append(index)
            groups += [list(branch) for _, branch in groupby(group, itemgetter(slice(index, index + 1)))]
    return indices


def _shorten_label(words: Words, branch_indices: list[int]) -> str:
    """Fit `words` into MAX_LABEL_LENGTH: those at `branch_indices` if they follow a long prefix, or else both ends."""
    label = "".join(words)
    if len(label) <= MAX_LABEL_LENGTH:
        return label
    last_branch = min(max(branch_indices, default=0), len(words) - 1)
    if len("".join(words[:last_branch])) < MIN_ELIDED_PREFIX_LENGTH:
        suffix = f"...{label[-LABEL_SUFFIX_LENGTH:]}"
        return label[: MAX_LABEL_LENGTH - len(suffix)] + suffix

    def compute_priority(index: int) -> tuple[int, int]:
        """Rank by distance from the preceding branch. Words before `last_branch` are shared, so theirs is doubled."""
        if index >= last_branch:
            return index - last_branch, -index
        return 2 * (index - max((branch for branch in branch_indices if branch <= index), default=-1)), -index

    kept_indices: set[int] = set()
    for index in sorted(range(len(words)), key=compute_priority):
        kept_indices.add(index)
        runs = groupby(range(len(words)), kept_indices.__contains__)
        text = "".join("".join(words[i] for i in run).rstrip(" _") if is_kept else "..." for is_kept, run in runs)
        if len(text) > MAX_LABEL_LENGTH:
            break
        label = text
    return label


def format_number(value: float, digits: int = 3) -> str:
    """Round `value` to `digits` significant digits, with thousands separators and, where practical, no exponent."""
    rounded = float(f"{value:.{digits}g}") + 0.0  # turns -0.0 into 0.0
    text = f"{rounded:,}" if abs(rounded) >= MIN_GROUPED_MAGNITUDE else repr(rounded)
    return text.removesuffix(".0")


def format_numbers(*values: float) -> list[str]:
    """Format `values` with enough significant digits to distinguish their minimum from their maximum."""
    value_range = max(values) - min(values)
    if 0 < value_range < math.inf:
        max_magnitude = max(map(abs, values))
        shared_digits = math.ceil(math.log10(max_magnitude / value_range) - 1e-9)
        digits = RANGE_DIGITS + max(shared_digits, 0)
    else:
        digits = ZERO_RANGE_DIGITS
    return [format_number(value, digits) for value in values]
