"""HDBSCAN (Campello, Moulavi and Sander 2013) with excess-of-mass cluster selection."""

import numpy as np

from symdis.cluster.base import ClustererParameters, Partition
from symdis.cluster.linkage import build_dendrogram
from symdis.neighbors.space import Space
from symdis.utils.compilation import jit

MAX_DENSITY = 1e300  # keeps the density of duplicate rows finite


def run_hdbscan(space: Space, parameters: ClustererParameters) -> Partition:
    """Run HDBSCAN with min_samples = min_cluster_size. The rejection radius is the longest edge within a cluster."""
    tree = space.build_spanning_tree(parameters.min_cluster_size)
    with np.errstate(divide="ignore"):
        densities = np.minimum(1 / (tree.heights + space.compute_shift()), MAX_DENSITY)
    children, sizes = build_dendrogram(tree.sources, tree.targets)
    node_clusters, parents, stabilities = _condense_tree(children, sizes, densities, parameters.min_cluster_size)
    labels = _select_stable_clusters(parents, stabilities)[node_clusters[: space.n_rows]]
    is_internal_edge = (labels[tree.sources] == labels[tree.targets]) & (labels[tree.sources] >= 0)
    if not is_internal_edge.any():
        return Partition(labels)
    return Partition(labels, rejection_radius=float(tree.heights[is_internal_edge].max()))


@jit
def _condense_tree(
    children: np.ndarray, sizes: np.ndarray, densities: np.ndarray, min_cluster_size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the cluster of each dendrogram node, and the parent and the stability of each cluster. 0 is the root.

    From the root down, a merge of two branches of at least `min_cluster_size` rows creates two clusters. At any other
    merge, the rows of a smaller branch leave their cluster.
    """
    n_rows = len(densities) + 1
    node_clusters = np.zeros(len(sizes), np.int64)
    parents = np.zeros(len(sizes), np.int64)
    birth_densities = np.zeros(len(sizes))
    stabilities = np.zeros(len(sizes))
    n_clusters = 1
    for edge in range(n_rows - 2, -1, -1):
        cluster = node_clusters[n_rows + edge]
        is_split = min(sizes[children[edge, 0]], sizes[children[edge, 1]]) >= min_cluster_size
        for child in children[edge]:
            node_clusters[child] = cluster
            if is_split or sizes[child] < min_cluster_size <= sizes[n_rows + edge]:
                stabilities[cluster] += (densities[edge] - birth_densities[cluster]) * sizes[child]
            if is_split:
                node_clusters[child] = n_clusters
                parents[n_clusters] = cluster
                birth_densities[n_clusters] = densities[edge]
                n_clusters += 1
    return node_clusters, parents[:n_clusters], stabilities[:n_clusters]


@jit
def _select_stable_clusters(parents: np.ndarray, stabilities: np.ndarray) -> np.ndarray:
    """Return each cluster's label, or -1. A cluster other than the root wins unless its descendants are more stable."""
    n_clusters = len(parents)
    descendant_stabilities = np.zeros(n_clusters)
    for cluster in range(n_clusters - 1, 0, -1):
        descendant_stabilities[parents[cluster]] += max(stabilities[cluster], descendant_stabilities[cluster])
    labels = np.empty(n_clusters, np.int64)
    labels[0] = -1
    n_selected = 0
    for cluster in range(1, n_clusters):
        labels[cluster] = labels[parents[cluster]]
        if labels[cluster] < 0 and stabilities[cluster] >= descendant_stabilities[cluster]:
            labels[cluster] = n_selected
            n_selected += 1
    return labels
