"""The interface of a clusterer: a function from a `Space` and `ClustererParameters` to a `Partition`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class ClustererParameters:
    n_clusters: int = 0  # ignored by the clusterers that determine it themselves
    n_neighbors: int = 3  # of the graph clusterer and of robust linkage
    min_cluster_size: int = 5  # of HDBSCAN
    seed: int = 0
    known_labels: np.ndarray | None = None  # (n_rows,): a class from 0, or -1 where it is unknown
    n_starts: int = 4  # of k-means
    min_fraction: float = 0.0  # of the rows in each cluster; only centre-based clusterers enforce it


class Centres(NamedTuple):
    """Cluster centres. A row with differences Δ belongs to the one that minimizes scale·d(feature_scales·Δ)² + offset.

    Without the optional fields, it belongs to the centre with the lowest dissimilarity d.
    """

    points: np.ndarray  # (n_columns, n_clusters)
    scale: np.ndarray | None = None  # (n_clusters,)
    offset: np.ndarray | None = None  # (n_clusters,)
    feature_scales: np.ndarray | None = None  # (n_clusters, n_columns)


class Partition(NamedTuple):
    labels: np.ndarray  # (n_rows,): clusters from 0, and -1 for noise
    centres: Centres | None = None
    rejection_radius: float = np.inf  # a new row farther than this from every training row is noise
