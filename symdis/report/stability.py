"""Cluster stability under subsampling."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

from symdis.utils.progress import defer_interrupt

SUBSAMPLE_FRACTION = 0.8
# Both thresholds apply to the mean ARI and to a cluster's mean Jaccard index.
STABLE_THRESHOLD = 0.85
UNSTABLE_THRESHOLD = 0.6


class Stability(NamedTuple):
    subsample_size: int
    aris: np.ndarray  # (n_repeats,): adjusted Rand index with the model's labels
    jaccard_indices: np.ndarray  # (n_repeats, n_clusters): with the best match; NaN if no member was sampled

    @property
    def mean_ari(self) -> float:
        return float(self.aris.mean())

    @property
    def mean_jaccard_indices(self) -> np.ndarray:
        return np.ma.masked_invalid(self.jaccard_indices).mean(axis=0).filled(np.nan)


def measure_stability(
    labels: np.ndarray,
    clusters: np.ndarray,
    recluster: Callable[[np.ndarray], np.ndarray],
    n_repeats: int,
    max_rows: int,
) -> Stability:
    """Compare `labels` with the clusterings of `n_repeats` random subsamples of at most `max_rows` rows.

    `recluster` takes ascending indices into `labels` and returns new labels for those rows. Jaccard indices are
    computed for `clusters`, in that order.
    """
    rng = np.random.default_rng(0)
    subsample_size = min(len(labels), max(min(round(SUBSAMPLE_FRACTION * len(labels)), max_rows), labels.max() + 2))
    aris = []
    jaccard_indices = []
    for _ in range(n_repeats):
        indices = np.sort(rng.permutation(len(labels))[:subsample_size])
        with defer_interrupt() as interrupted:  # a search would consume Ctrl-C and return its best result so far
            new_labels = recluster(indices)
        if interrupted.is_set():
            raise KeyboardInterrupt
        aris.append(adjusted_rand_score(labels[indices], new_labels))
        jaccard_indices.append(_compute_best_jaccard_indices(labels[indices] == clusters[:, None], new_labels))
    return Stability(int(subsample_size), np.array(aris), np.array(jaccard_indices))


def classify_stability(jaccard_index: float) -> str:
    """Return "stable", "fair" or "unstable"; or "" if `jaccard_index` is NaN or negative."""
    if jaccard_index >= STABLE_THRESHOLD:
        return "stable"
    if jaccard_index >= UNSTABLE_THRESHOLD:
        return "fair"
    return "unstable" if jaccard_index >= 0 else ""


def _compute_best_jaccard_indices(member_masks: np.ndarray, new_labels: np.ndarray) -> np.ndarray:
    """Match each of `member_masks`, shape (n_clusters, n_rows), with a cluster of `new_labels` other than -1."""
    new_masks = new_labels[:, None] == np.arange(max(new_labels.max(), 0) + 1)
    intersections = member_masks @ new_masks.astype(float)
    unions = member_masks.sum(axis=1)[:, None] + new_masks.sum(axis=0) - intersections
    return np.where(member_masks.any(axis=1), (intersections / np.maximum(unions, 1)).max(axis=1), np.nan)
