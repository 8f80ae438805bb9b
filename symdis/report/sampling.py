"""The row sample on which the report computes pairwise statistics and quantiles."""

import numpy as np

MIN_ROWS_PER_CLUSTER = 12


def sample_stratified_indices(labels: np.ndarray, sample_size: int) -> np.ndarray:
    """Return `sample_size` ascending row indices: a uniform sample with a minimum quota for each of `labels`."""
    if len(labels) <= sample_size:
        return np.arange(len(labels))
    shuffled_indices = np.random.default_rng(0).permutation(len(labels))
    strata = labels[shuffled_indices] + 1
    stratum_sizes = np.bincount(strata)
    # NumPy uses radix sort for small integer types.
    order = np.argsort(strata.astype(np.min_scalar_type(len(stratum_sizes))), kind="stable")
    rank_in_stratum = np.arange(len(labels)) - np.repeat(np.cumsum(stratum_sizes) - stratum_sizes, stratum_sizes)
    is_in_quota = np.zeros(len(labels), dtype=bool)
    is_in_quota[order] = rank_in_stratum < min(MIN_ROWS_PER_CLUSTER, sample_size // len(stratum_sizes))
    remaining_indices = shuffled_indices[~is_in_quota][: sample_size - is_in_quota.sum()]
    return np.sort(np.concatenate([shuffled_indices[is_in_quota], remaining_indices]))
