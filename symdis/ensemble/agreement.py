"""The adjusted Rand index (ARI; Hubert and Arabie 1985), from labels, a contingency table or pair counts."""

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from symdis.utils.compilation import jit

type Counts = np.ndarray | float


def compute_ari_from_pair_counts(
    n_pairs: float, n_in_first: Counts, n_in_second: Counts, n_in_both: Counts
) -> np.ndarray:
    """Return the ARI over `n_pairs` pairs of rows, given how many share a cluster in each partition and in both.

    The counts broadcast. Equal trivial partitions (one cluster, or singletons only) have an ARI of 1.
    """
    expected_index = np.multiply(n_in_first, n_in_second, dtype=float) / max(n_pairs, 1)
    max_excess = np.add(n_in_first, n_in_second) / 2 - expected_index
    return np.divide(n_in_both - expected_index, max_excess, out=np.ones_like(max_excess), where=max_excess > 0)


def compute_ari_from_contingency(contingency: np.ndarray) -> float:
    """Return the ARI of a table of row counts, of shape (n_first_clusters, n_second_clusters)."""
    counts = np.asarray(contingency, dtype=float)
    group_sizes = counts.sum(), counts.sum(axis=1), counts.sum(axis=0), counts
    pair_counts = [np.sum(sizes * (sizes - 1)) / 2 for sizes in group_sizes]
    return float(compute_ari_from_pair_counts(*pair_counts))


def compute_ari(first_labels: np.ndarray, second_labels: np.ndarray) -> float:
    """Return the ARI of two label arrays of shape (n_rows,). Each noise row (-1) is a singleton cluster."""
    return compute_ari_matrix(first_labels[None], second_labels[None]).item()


def compute_ari_matrix(first_partitions: np.ndarray, second_partitions: np.ndarray | None = None) -> np.ndarray:
    """Return the ARI of each pair of partitions, of shape (n_first, n_second).

    The arguments have shapes (n_first, n_rows) and (n_second, n_rows); the second defaults to the first. Each noise row
    (-1) is a singleton cluster.
    """
    is_symmetric = second_partitions is None
    first = np.add(first_partitions, 1, dtype=np.int64, order="C")
    second = first if second_partitions is None else np.add(second_partitions, 1, dtype=np.int64, order="C")
    n_rows = first.shape[1]
    n_in_both = np.zeros((len(first), len(second)))
    _count_shared_pairs(first, second, is_symmetric, np.zeros((first.max() + 1, second.max() + 1), np.int64), n_in_both)
    if is_symmetric:
        n_in_both += np.tril(n_in_both, -1).T
        n_in_first = n_in_second = n_in_both.diagonal()
    else:
        n_in_first, n_in_second = _count_cluster_pairs(first), _count_cluster_pairs(second)
    return compute_ari_from_pair_counts(n_rows * (n_rows - 1) / 2, n_in_first[:, None], n_in_second, n_in_both)


def _count_cluster_pairs(partitions: np.ndarray) -> np.ndarray:
    cluster_sizes = (np.bincount(labels)[1:] for labels in partitions)
    return np.array([sizes @ (sizes - 1) / 2 for sizes in cluster_sizes])


@jit
def _count_shared_pairs(
    first: np.ndarray, second: np.ndarray, is_symmetric: bool, contingency: np.ndarray, n_in_both: np.ndarray
) -> None:
    """Fill `n_in_both`, or only its lower triangle if `is_symmetric`. Label 0 is noise, and `contingency` is zero."""
    for i in range(len(first)):
        for j in range(i + 1 if is_symmetric else len(second)):
            for row in range(first.shape[1]):
                contingency[first[i, row], second[j, row]] += 1
            doubled_count = 0
            for row in range(first.shape[1]):  # visits only the occupied cells, and clears them
                a, b = first[i, row], second[j, row]
                if a > 0 and b > 0:
                    doubled_count += contingency[a, b] * (contingency[a, b] - 1)
                contingency[a, b] = 0
            n_in_both[i, j] = doubled_count / 2


def compute_ari_with_truth(truth: pd.Series | np.ndarray | None, labels: np.ndarray | None) -> float | None:
    """Return scikit-learn's ARI over the rows where `truth` is not missing, or None if there are none.

    As in published benchmarks, the noise rows of `labels` count as one cluster.
    """
    if truth is None or labels is None:
        return None
    class_codes = pd.factorize(truth)[0]
    is_labeled = class_codes >= 0
    if not is_labeled.any():
        return None
    return float(adjusted_rand_score(class_codes[is_labeled], labels[is_labeled]))
