"""Rank-based significance tests of several methods: an omnibus test, then all pairs with Holm's correction."""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
lazy from scipy import stats

TIE_DECIMALS = 12  # equal scores that were summed in a different order must still tie

type Samples = Mapping[str, np.ndarray]  # scores by method name


class PairComparison(NamedTuple):
    first: str
    second: str
    omnibus_p: float
    p: float
    p_corrected: float
    significant: bool  # both omnibus_p and p_corrected are below alpha


def compare_independent_samples(samples: Samples, alpha: float) -> Iterator[PairComparison]:
    """Apply the Kruskal–Wallis test, and the Mann–Whitney test to each pair."""
    return _compare_pairs(samples, stats.kruskal, stats.mannwhitneyu, alpha)


def compare_paired_samples(samples: Samples, alpha: float) -> Iterator[PairComparison]:
    """Apply the Friedman test if there are more than two samples, and the Wilcoxon signed-rank test to each pair."""

    def run_friedman_test(*arrays: np.ndarray) -> Any:
        return stats.friedmanchisquare(*arrays) if len(arrays) > 2 else (np.nan, np.nan)

    def run_wilcoxon_test(first: np.ndarray, second: np.ndarray) -> Any:
        return stats.wilcoxon((first - second).round(TIE_DECIMALS))

    return _compare_pairs(samples, run_friedman_test, run_wilcoxon_test, alpha)


def apply_holm_correction(p_values: np.ndarray) -> np.ndarray:
    """Return `p_values` adjusted by Holm's step-down method, which controls the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]


def _compare_pairs(
    samples: Samples, omnibus_test: Callable[..., Any], pairwise_test: Callable[..., Any], alpha: float
) -> Iterator[PairComparison]:
    pairs = list(combinations(samples, 2))
    if not pairs:
        return
    omnibus_p = _compute_p_value(omnibus_test, *samples.values())
    p_values = np.array([_compute_p_value(pairwise_test, samples[first], samples[second]) for first, second in pairs])
    for (first, second), p, p_corrected in zip(pairs, p_values, apply_holm_correction(p_values), strict=True):
        yield PairComparison(first, second, omnibus_p, p, p_corrected, np.fmax(omnibus_p, p_corrected) < alpha)


def _compute_p_value(test: Callable[..., Any], *arrays: np.ndarray) -> float:
    """Return 1 for constant or identical `arrays`, for which rank tests are undefined."""
    is_constant = len(np.unique(np.concatenate(arrays))) == 1
    if is_constant or len(set(map(tuple, arrays))) == 1:
        return 1.0
    return float(test(*arrays)[1])
