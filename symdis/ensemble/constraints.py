"""Semi-supervision: partial labels and pairwise constraints."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from symdis.cluster.linkage import label_connected_components
from symdis.ensemble.agreement import compute_ari_from_pair_counts
from symdis.utils.partitions import count_pairs_within_groups, relabel_consecutively

UNKNOWN_LABELS = (-1, "-1", "")  # in addition to missing values


class Constraints(NamedTuple):
    known_labels: np.ndarray  # (n_rows,): a class from 0, or -1 where it is unknown
    must_link: np.ndarray  # (n_pairs, 2) row indices
    cannot_link: np.ndarray

    def get_row_indices(self) -> np.ndarray:
        """Return the sorted indices of the rows that have a known label or belong to a pair."""
        return np.union1d(np.flatnonzero(self.known_labels >= 0), np.concatenate([self.must_link, self.cannot_link]))

    def restrict_to_rows(self, row_indices: np.ndarray) -> Constraints:
        """Return the constraints among `row_indices`, with the rows numbered by their index in that array."""
        new_indices = np.full(len(self.known_labels), -1)
        new_indices[row_indices] = np.arange(len(row_indices))

        def restrict_pairs(pairs: np.ndarray) -> np.ndarray:
            renumbered = new_indices[pairs]
            return renumbered[(renumbered >= 0).all(axis=1)]

        known_labels = relabel_consecutively(self.known_labels[row_indices])
        return Constraints(known_labels, restrict_pairs(self.must_link), restrict_pairs(self.cannot_link))

    def compute_agreement(self, labels: np.ndarray) -> float:
        """Return the adjusted Rand index of `labels` over the constrained pairs of rows; 1 if all are satisfied.

        If the pairs are all must-link or all cannot-link, return the fraction that is satisfied.
        """
        n_rows = len(labels)
        labels = np.where(labels < 0, n_rows + np.arange(n_rows), labels)  # each noise row is a singleton
        is_labeled = self.known_labels >= 0
        classes, clusters = self.known_labels[is_labeled], labels[is_labeled]
        n_must_joined = np.count_nonzero(labels[self.must_link[:, 0]] == labels[self.must_link[:, 1]])
        n_cannot_joined = np.count_nonzero(labels[self.cannot_link[:, 0]] == labels[self.cannot_link[:, 1]])

        n_pairs = len(classes) * (len(classes) - 1) / 2 + len(self.must_link) + len(self.cannot_link)
        n_required = count_pairs_within_groups(classes) + len(self.must_link)
        n_joined = count_pairs_within_groups(clusters) + n_must_joined + n_cannot_joined
        n_in_both = count_pairs_within_groups(classes * 2 * n_rows + clusters) + n_must_joined
        if n_required in (0, n_pairs):
            n_violated = n_required + n_joined - 2 * n_in_both
            return 1 - n_violated / max(n_pairs, 1)
        return float(compute_ari_from_pair_counts(n_pairs, n_required, float(n_joined), float(n_in_both)))


def parse_constraints(
    n_rows: int,
    n_clusters: int | None,
    known_labels: ArrayLike | None = None,
    must_link: Iterable[Sequence[int]] | None = None,
    cannot_link: Iterable[Sequence[int]] | None = None,
) -> Constraints:
    """Validate and encode the arguments of `fit`.

    Raise ValueError if they contradict each other or `n_clusters`, the maximum number of clusters.
    """
    constraints = Constraints(
        _parse_known_labels(known_labels, n_rows),
        _parse_pairs("must_link", must_link, n_rows),
        _parse_pairs("cannot_link", cannot_link, n_rows),
    )
    if len(constraints.get_row_indices()):
        _validate_consistency(constraints, n_clusters)
    return constraints


def _parse_known_labels(known_labels: ArrayLike | None, n_rows: int) -> np.ndarray:
    if known_labels is None:
        return np.full(n_rows, -1)
    if np.shape(known_labels) != (n_rows,):
        raise ValueError(
            f"known_labels needs one entry for each of the {n_rows} rows; got shape {np.shape(known_labels)}."
        )
    labels = pd.Series(known_labels).astype(object)
    return pd.factorize(labels.mask(labels.isin(UNKNOWN_LABELS)), sort=True)[0].astype(np.int64)


def _parse_pairs(parameter_name: str, value: Iterable[Sequence[int]] | None, n_rows: int) -> np.ndarray:
    items = [] if value is None else list(value)
    if not items:
        return np.empty((0, 2), dtype=np.int64)
    if any(np.shape(item) != (2,) for item in items) or np.array(items).dtype.kind not in "iu":
        raise ValueError(f"{parameter_name} must be a list of pairs of row positions, such as [(0, 5), (2, 7)].")
    pairs = np.array(items, dtype=np.int64)
    out_of_range = pairs[(pairs < 0) | (pairs >= n_rows)]
    if len(out_of_range):
        raise ValueError(f"{parameter_name} names row {out_of_range[0]}, but row indices must be in [0, {n_rows - 1}].")
    return pairs


def _validate_consistency(constraints: Constraints, n_clusters: int | None) -> None:
    labeled_rows = np.flatnonzero(constraints.known_labels >= 0)
    classes = constraints.known_labels[labeled_rows]
    representatives = labeled_rows[np.unique(classes, return_index=True)[1]]  # the first row of each class
    if n_clusters is not None and len(representatives) > n_clusters:
        raise ValueError(
            f"The constraints contradict n_clusters={n_clusters}: known_labels holds {len(representatives)} classes."
        )
    edges = np.concatenate([constraints.must_link, np.column_stack([labeled_rows, representatives[classes]])])
    sources, targets = np.ascontiguousarray(edges.T, dtype=np.int32)
    components = label_connected_components(len(constraints.known_labels), sources, targets)
    representative_by_component: dict[int, int] = {}
    for row in representatives:
        other_row = representative_by_component.setdefault(components[row], row)
        if other_row != row:
            raise ValueError(
                f"The constraints contradict each other: must_link joins rows {other_row} and {row}, "
                "directly or through other rows, but their known_labels differ."
            )
    for first_row, second_row in constraints.cannot_link:
        if components[first_row] == components[second_row] or n_clusters == 1:
            raise ValueError(
                f"The constraints contradict each other: cannot_link separates rows {first_row} and {second_row}, "
                "but must_link, known_labels or n_clusters puts them together."
            )
