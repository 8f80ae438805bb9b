"""The vocabulary of the common English answer scales: agreement, satisfaction, likelihood and frequency."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

# Modifiers of equal intensity, from the weakest. "" is the unmodified word.
_MODIFIERS = (
    ("slightly", "a little", "a bit", "mildly"),
    ("somewhat", "tend to", "partly", "partially", "rather"),
    ("moderately", "fairly", "quite", "mostly", "generally"),
    ("",),
    ("very", "strongly", "highly"),
    ("extremely", "completely", "totally", "entirely", "fully", "definitely", "very strongly"),
)
_NEGATIONS = {
    **dict.fromkeys(("not very", "not so", "not too", "not that", "not really"), -2),
    **dict.fromkeys(("not", "do not"), -4),
    "not at all": -6,
}
_MIDPOINTS = ("neutral", "neither", "undecided", "indifferent", "neither nor")
# Each string lists the synonyms of one position.
_RELATIVE_FREQUENCIES = (
    "never|none of the time|not at all",
    "almost never|hardly ever|very rarely|very seldom|very infrequently",
    "rarely|seldom|infrequently|not often|not very often|a little of the time",
    "occasionally|once in a while",
    "sometimes|some of the time",
    "about half the time|half the time|about half of the time|half of the time",
    "fairly often|quite often",
    "often|frequently|regularly",
    "very often|very frequently",
    "usually|most of the time|mostly",
    "almost always|nearly always",
    "always|all the time|all of the time",
)
_CALENDAR_FREQUENCIES = (
    "never|not at all",
    "less than once a year",
    "yearly|annually|once a year",
    "a few times a year|several times a year|quarterly",
    "less than once a month|less than monthly|less often|rarely|seldom",
    "monthly|once a month|about once a month|every month",
    "a few times a month|several times a month|2 3 times a month|fortnightly",
    "less than once a week|less than weekly",
    "weekly|once a week|about once a week|every week",
    "a few times a week|several times a week|2 3 times a week|twice a week",
    "almost every day|almost daily|most days|4 6 times a week",
    "daily|every day|everyday|once a day|daily or almost daily",
    "several times a day|a few times a day|more than once a day",
)
_SEPARATORS = re.compile(r"[\W_]+")


class AnswerScale(NamedTuple):
    """The position of each phrase. The first phrase of a position is its canonical one."""

    positions: Mapping[str, int]
    mirrored_phrases: Collection[str] = ()  # any of these implies that the scale is symmetric about position 0

    def get_canonical_phrases(self) -> dict[int, str]:
        return {position: phrase for phrase, position in reversed(list(self.positions.items()))}

    def list_positions(self, phrases: Collection[str]) -> list[int]:
        """Return the positions in use in a column that holds `phrases`, in ascending order."""
        positions = {self.positions[phrase] for phrase in phrases}
        if any(phrase in self.mirrored_phrases for phrase in phrases):
            positions |= {-position for position in positions}
        return sorted(positions)

    def compute_ranks(self, phrases: Collection[str]) -> dict[int, float]:
        """Return the value of every position, in ascending order, for a column that holds `phrases`.

        The positions in use are ranked from 1. Any other lies between its neighbors, or one step beyond the end.
        """
        used_positions = self.list_positions(phrases)
        positions, rank_count = sorted(set(self.positions.values())), len(used_positions)
        ranks = np.interp(positions, used_positions, np.arange(rank_count) + 1, left=0, right=rank_count + 1)
        return dict(zip(positions, ranks.round(2).tolist(), strict=True))


def normalize_phrase(text: str) -> str:
    """Return `text` in lower case and Unicode NFKC, with one space for each run of punctuation and whitespace."""
    return _SEPARATORS.sub(" ", normalize("NFKC", text).casefold()).strip().replace(" per ", " a ")


def _build_bipolar_scale(positive: str, negatives: tuple[str, ...], strong_modifier: str = "very") -> AnswerScale:
    def modify_word(word: str, sign: int) -> dict[str, int]:
        return {
            phrase.strip(): sign * intensity
            for intensity, modifiers in enumerate(_MODIFIERS, 1)
            for modifier in sorted(modifiers, key=lambda modifier: modifier != strong_modifier)
            for phrase in (f"{modifier} {word}", f"{word} {modifier}")
        }

    negative_positions = {phrase: position for word in negatives for phrase, position in modify_word(word, -1).items()}
    midpoints = [
        f"{prefix}{first} {conjunction} {second}"
        for word in negatives
        for first, second in ((positive, word), (word, positive))
        for prefix, conjunction in (("neither ", "nor"), ("neither ", "or"))
    ]
    positions = modify_word(positive, 1) | negative_positions | dict.fromkeys([*_MIDPOINTS, *midpoints], 0)
    positions |= {f"{negation} {positive}": position for negation, position in _NEGATIONS.items()}
    positions[f"not {positive} at all"] = _NEGATIONS["not at all"]
    return AnswerScale(positions, frozenset(negative_positions))


def _build_unipolar_scale(synonym_lists: tuple[str, ...]) -> AnswerScale:
    return AnswerScale({phrase: index for index, text in enumerate(synonym_lists) for phrase in text.split("|")})


ANSWER_SCALES = (
    _build_bipolar_scale("agree", ("disagree",), strong_modifier="strongly"),
    _build_bipolar_scale("satisfied", ("dissatisfied", "unsatisfied")),
    _build_bipolar_scale("likely", ("unlikely",)),
    _build_unipolar_scale(_RELATIVE_FREQUENCIES),
    _build_unipolar_scale(_CALENDAR_FREQUENCIES),
)
