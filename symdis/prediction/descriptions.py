"""Describe each cluster by its distinguishing features, which are chosen by Cliff's delta."""

import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from symdis.data.disclosure import MIN_GROUP_SIZE, round_means, round_to_grid
from symdis.data.ordinal import find_nearest_label
from symdis.data.reading import Column
from symdis.prediction.descriptors import TIE_DECIMALS, DescriptorTable, compute_mid_ranks
from symdis.utils.messages import format_column_labels, format_numbers

SMALL_CLUSTER_DESCRIPTION = "fewer than five rows"

MAX_PHRASES = 3
MIN_EFFECT_SIZE = 0.25  # Cliff's delta against the other rows; the strongest descriptor needs only half of it
MAX_RANK_CORRELATION = 0.95  # from this value, a second descriptor is redundant
NEGATION_WEIGHT = 0.8  # a false predicate is less informative than a true one
MEDIUM_WEIGHT = 0.8  # "medium" is less informative than "high" or "low"
OVERLAP_QUANTILES = (0.1, 0.9)  # another row overlaps the cluster if it lies between these quantiles of it
BACKGROUND_DIVISOR = 100  # all other rows keep 1/100 of their weight, in case none overlaps
RANGE_TAIL_DIVISOR = 10  # a range omits 1/10 of the rows at each end
RANGE_STEP_FRACTION = 0.05  # of a range's length

_HIGH, _LOW, _MEDIUM = range(3)  # a predicate is high where it is true
_ADJECTIVES = ("high", "low", "medium")


class _Phrase(NamedTuple):
    text: str  # "low spend"
    statistics: str  # "median 40, others 120"


def generate_descriptions(table: DescriptorTable, clusters: np.ndarray, is_small: np.ndarray) -> Iterator[str]:
    """Yield a description of each of `clusters`. Clusters with equal phrases each add a comparison with another."""
    selector = _PhraseSelector(table)
    weights = table.cluster_weights
    phrase_lists = [selector.select_phrases(members, table.sample.weights - members) for members in weights]
    text_sets = [{phrase.text for phrase in phrases} for phrases in phrase_lists]
    for index, phrases in enumerate(phrase_lists):
        if is_small[index]:
            yield SMALL_CLUSTER_DESCRIPTION
            continue
        clauses = [f"{phrase.text} ({phrase.statistics})" for phrase in phrases]
        duplicates = [
            other for other, texts in enumerate(text_sets) if texts == text_sets[index] and not is_small[other]
        ]
        if len(duplicates) > 1:
            other_index = duplicates[(duplicates.index(index) + 1) % len(duplicates)]
            contrasts = selector.select_phrases(weights[index], weights[other_index], is_comparison=True)
            comparison = f"{contrasts[0].text} than" if contrasts else "much like"
            clauses.append(f"{comparison} cluster {clusters[other_index]}")
        if clauses:
            yield "; ".join(clauses)
        else:
            yield "all rows" if len(clusters) == 1 else "no column stands out"


class _PhraseSelector:
    """Contrasts two sets of rows, `members` and `others`. Each is given as weights of shape (n_rows,)."""

    def __init__(self, table: DescriptorTable) -> None:
        self._table = table
        self._columns = np.array([descriptor.column for descriptor in table.descriptors])
        self._is_numeric = np.array([not descriptor.is_predicate for descriptor in table.descriptors], dtype=bool)
        centered_ranks = table.ranks - 0.5
        self._centrality_ranks = compute_mid_ranks(np.where(np.isnan(table.values), np.nan, -np.abs(centered_ranks)))
        centered_ranks /= np.maximum(np.linalg.norm(centered_ranks, axis=1, keepdims=True), 1e-9)
        self._rank_correlations = np.abs(centered_ranks @ centered_ranks.T)

    def select_phrases(self, members: np.ndarray, others: np.ndarray, is_comparison: bool = False) -> list[_Phrase]:
        """Greedily select descriptors that separate `members` from `others`, and most from those that still overlap."""
        if min(np.count_nonzero(members), np.count_nonzero(others)) < MIN_GROUP_SIZE:
            return []
        deltas = self._compute_deltas(members, others, is_comparison)
        directions, effect_sizes = deltas.argmax(axis=0), deltas.max(axis=0)
        min_effect_size = np.clip(effect_sizes.max(initial=0), MIN_EFFECT_SIZE / 2, MIN_EFFECT_SIZE)
        is_candidate = effect_sizes >= min_effect_size
        overlapping = others
        phrases: list[_Phrase] = []
        while is_candidate.any() and len(phrases) < MAX_PHRASES:
            residual_deltas = self._compute_deltas(members, overlapping + others / BACKGROUND_DIVISOR, is_comparison)
            scores = effect_sizes + residual_deltas[directions, np.arange(len(directions))]
            index = int(np.where(is_candidate, scores.round(TIE_DECIMALS), -np.inf).argmax())
            phrases.append(self._format_phrase(index, directions[index], members, others, is_comparison))

            ranks = self._table.ranks[index]
            low, high = np.quantile(ranks[members > 0], OVERLAP_QUANTILES)
            overlapping = np.where((low <= ranks) & (ranks <= high), overlapping, 0.0)
            is_candidate &= ~self._find_redundant(index, directions[index])
        return phrases

    def _compute_deltas(self, members: np.ndarray, others: np.ndarray, is_comparison: bool) -> np.ndarray:
        """Return the weighted Cliff's deltas for _HIGH, _LOW and _MEDIUM, of shape (3, n_descriptors)."""
        contrast = 2 * (members / members.sum() - others / others.sum())
        high_deltas = self._table.ranks @ contrast
        low_deltas = -high_deltas * np.where(self._is_numeric, 1, NEGATION_WEIGHT)
        medium_weights = 0.0 if is_comparison else np.where(self._is_numeric, MEDIUM_WEIGHT, 0.0)
        return np.array([high_deltas, low_deltas, self._centrality_ranks @ contrast * medium_weights])

    def _find_redundant(self, index: int, direction: int) -> np.ndarray:
        """Return a mask of the descriptors that add nothing to descriptor `index`."""
        is_redundant = self._columns == self._columns[index]
        is_redundant |= self._rank_correlations[index] >= MAX_RANK_CORRELATION
        if not self._is_numeric[index]:
            values = self._table.values
            matches = values[index] == (1 if direction == _HIGH else 0)
            is_implied = ~self._is_numeric & (np.ptp(values[:, matches], axis=1) == 0)
            is_redundant |= is_implied
        return is_redundant

    def _format_phrase(
        self, index: int, direction: int, members: np.ndarray, others: np.ndarray, is_comparison: bool
    ) -> _Phrase:
        descriptor, values = self._table.descriptors[index], self._table.values[index]
        name = self._table.column_names[descriptor.column]
        if not descriptor.is_predicate:
            suffix = "er" if is_comparison else ""
            statistics = _format_contrast(self._table.schema[descriptor.column], values, members, others, direction)
            return _Phrase(f"{_ADJECTIVES[direction]}{suffix} {name}", statistics)
        if direction == _HIGH:
            predicate, matches = descriptor.true_text, values == 1
        else:
            predicate, matches = descriptor.false_text, values == 0
        member_fraction = members @ matches / members.sum()
        other_fraction = others @ matches / others.sum()
        suffix = " more often" if is_comparison or member_fraction < 0.5 else ""
        return _Phrase(f"{name} {predicate}{suffix}", f"{member_fraction:.0%}, others {other_fraction:.0%}")


def _format_contrast(
    column: Column, values: np.ndarray, members: np.ndarray, others: np.ndarray, direction: int
) -> str:
    """Compare the `values` of two weighted sets of rows, by the first statistic that shows the difference.

    Medians fail to show it in a column of many ties, and means under heavy tails. Only ranges show _MEDIUM.
    """
    samples = [_sort_observed(values, weights) for weights in (members, others)]
    if min(len(sample_values) for sample_values, _ in samples) < MIN_GROUP_SIZE:
        return "few values"
    if direction != _MEDIUM:
        is_ordered = operator.gt if direction == _HIGH else operator.lt
        if is_ordered(*(medians := [_compute_median(*sample) for sample in samples])):
            return "median {}, others {}".format(*_format_values(column, *medians))
        if is_ordered(*(means := [_compute_mean(*sample) for sample in samples])):
            name = "mean rank" if _has_word_levels(column) else "mean"
            return "{} {}, others {}".format(name, *format_numbers(*means))
    ranges = (" to ".join(dict.fromkeys(_format_values(column, *_compute_range(*sample)))) for sample in samples)
    return "{}, others {}".format(*ranges)


def _has_word_levels(column: Column) -> bool:
    return column.rules.is_ordinal and not column.rules.is_numbered


def _format_values(column: Column, *values: float) -> list[str]:
    """Format `values` as numbers or, in an ordinal `column` of words, as the nearest levels."""
    if not _has_word_levels(column):
        return format_numbers(*values)
    return [f'"{format_column_labels([str(find_nearest_label(column, value))])[0]}"' for value in values]


def _sort_observed(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the observed `values` that have a positive weight, in ascending order, and their weights."""
    indices = np.flatnonzero((weights > 0) & ~np.isnan(values))
    indices = indices[values[indices].argsort()]
    return values[indices], weights[indices]


def _compute_median(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the median of the sorted `values`, rounded by the range of the five values around it."""
    margin = MIN_GROUP_SIZE // 2
    index = np.clip(np.searchsorted(weights.cumsum(), weights.sum() / 2), margin, len(values) - 1 - margin)
    return float(round_to_grid(values[index], values[index + margin] - values[index - margin]))


def _compute_mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(round_means(np.average(values, weights=weights), np.ptp(values), weights.sum() / weights.max()))


def _compute_range(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the central range of the sorted `values`, rounded outward so that neither end is one row's value."""
    tail_weight = weights.sum() / RANGE_TAIL_DIVISOR
    low_index, high_index = (
        min(np.searchsorted(ordered.cumsum(), tail_weight) + 1, (len(values) - 1) // 2)
        for ordered in (weights, weights[::-1])
    )
    low, high = values[low_index], values[-1 - high_index]
    if low < high:
        length = high - low
    elif np.count_nonzero(values == low) >= MIN_GROUP_SIZE:  # a value of five rows needs no rounding
        length = 0.0
    else:
        length = np.ptp(values)
    step = length * max(RANGE_STEP_FRACTION, 2 / len(values))
    return float(round_to_grid(low, step, np.floor)), float(round_to_grid(high, step, np.ceil))
