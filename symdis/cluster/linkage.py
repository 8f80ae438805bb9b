"""Linkage clustering: the connected components of the neighbor graph, or of a spanning tree with edges removed."""

import math

import numpy as np

from symdis.cluster.base import ClustererParameters, Partition
from symdis.neighbors.space import Space, SpanningTree
from symdis.utils.compilation import jit, jit_inline

MIN_BRANCH_SIZE = 3  # a merge with a smaller branch has no prominence
HEIGHT_OFFSET_FRACTION = 0.01  # of the mean height; keeps the log height of duplicate rows finite


def run_graph_clustering(space: Space, parameters: ClustererParameters) -> Partition:
    """Return the weakly connected components of the graph of each row's `parameters.n_neighbors` nearest neighbors."""
    neighbor_indices = space.find_neighbors(parameters.n_neighbors).indices
    sources = np.repeat(np.arange(space.n_rows, dtype=np.int32), neighbor_indices.shape[1])
    return Partition(label_connected_components(space.n_rows, sources, neighbor_indices.ravel()))


def run_single_linkage(space: Space, parameters: ClustererParameters) -> Partition:
    """Remove the n_clusters − 1 longest edges of the minimum spanning tree."""
    longest_edges = np.arange(space.n_rows - parameters.n_clusters, space.n_rows - 1)
    return _cut_tree(space.build_spanning_tree(), longest_edges)


def run_robust_linkage(space: Space, parameters: ClustererParameters) -> Partition:
    """Remove the edges of the mutual-reachability spanning tree that join the largest and densest branches."""
    tree = space.build_spanning_tree(parameters.n_neighbors - 1)  # n_neighbors includes the row itself
    ranking = np.argsort(compute_prominences(space, parameters.n_neighbors), kind="stable")  # ties by height
    return _cut_tree(tree, ranking[space.n_rows - parameters.n_clusters :])


def run_gap_linkage(space: Space, parameters: ClustererParameters) -> Partition:
    """Remove the longest edges of that tree whose branches both have `MIN_BRANCH_SIZE` rows, however small they are."""
    ranking = np.argsort(compute_prominences(space, parameters.n_neighbors) > 0, kind="stable")
    tree = space.build_spanning_tree(parameters.n_neighbors - 1)
    return _cut_tree(tree, ranking[space.n_rows - parameters.n_clusters :])


def compute_prominences(space: Space, n_neighbors: int) -> np.ndarray:
    """Return the cached prominence of each edge of `space.build_spanning_tree(n_neighbors - 1)`."""
    key = "prominences", n_neighbors
    if key not in space.cache:
        tree = space.build_spanning_tree(n_neighbors - 1)
        heights = tree.heights + space.compute_shift()
        log_heights = np.log(heights + HEIGHT_OFFSET_FRACTION * heights.mean() + np.finfo(float).tiny)
        space.cache[key] = _compute_prominences(*build_dendrogram(tree.sources, tree.targets), log_heights)
    return space.cache[key]


def _cut_tree(tree: SpanningTree, removed_edges: np.ndarray) -> Partition:
    is_kept = np.ones(len(tree.heights), dtype=bool)
    is_kept[removed_edges] = False
    return Partition(label_connected_components(len(is_kept) + 1, tree.sources[is_kept], tree.targets[is_kept]))


def _compute_prominences(children: np.ndarray, sizes: np.ndarray, log_heights: np.ndarray) -> np.ndarray:
    """Return, for each merge, the minimum over its branches of √size × the rows' mean depth below the merge."""
    prominences = np.full(len(log_heights), np.inf)
    _update_prominences(children, sizes, log_heights, np.zeros(len(sizes)), prominences)
    return prominences


@jit
def _update_prominences(
    children: np.ndarray, sizes: np.ndarray, log_heights: np.ndarray, height_sums: np.ndarray, prominences: np.ndarray
) -> None:
    """`height_sums` starts as zeros, and sums over each node's rows the log height at which the row entered it."""
    n_rows = len(log_heights) + 1
    for edge in range(n_rows - 1):
        for side in range(2):
            child = children[edge, side]
            size = sizes[child]
            if size >= MIN_BRANCH_SIZE:
                prominence = math.sqrt(size) * (log_heights[edge] - height_sums[child] / size)
                height_sums[n_rows + edge] += height_sums[child]
            else:
                prominence = 0.0
                height_sums[n_rows + edge] += log_heights[edge] * size
            if prominence < prominences[edge]:
                prominences[edge] = prominence


@jit_inline
def _find_root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


def label_connected_components(n_rows: int, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Label the components of the graph with edges (`sources`, `targets`), in order of their first row."""
    labels = np.arange(n_rows)
    _label_components(labels, sources, targets)
    return labels


@jit
def _label_components(parents: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> None:
    """Join the singleton sets `parents` along the edges, and overwrite each entry with its component's label."""
    for edge in range(len(sources)):
        source_root = _find_root(parents, sources[edge])
        target_root = _find_root(parents, targets[edge])
        first_root = source_root if source_root < target_root else target_root
        parents[source_root] = parents[target_root] = first_root
    n_components = 0
    for row in range(len(parents)):
        if parents[row] == row:
            parents[row] = n_components
            n_components += 1
        else:
            parents[row] = parents[parents[row]]  # a parent precedes its children, so it already holds its label


def build_dendrogram(sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the two children of each merge, of shape (n_rows − 1, 2), and the size of each node.

    `sources` and `targets` are a spanning tree's edges, shortest first. The rows are nodes 0 to n_rows − 1, and edge e
    creates node n_rows + e.
    """
    n_nodes = 2 * len(sources) + 1
    children, sizes = np.empty((len(sources), 2), np.int64), np.ones(n_nodes, np.int64)
    _merge_branches(np.arange(n_nodes), sources, targets, children, sizes)
    return children, sizes


@jit
def _merge_branches(
    parents: np.ndarray, sources: np.ndarray, targets: np.ndarray, children: np.ndarray, sizes: np.ndarray
) -> None:
    n_rows = len(sources) + 1
    for edge in range(n_rows - 1):
        left = _find_root(parents, sources[edge])
        right = _find_root(parents, targets[edge])
        parents[left] = parents[right] = n_rows + edge
        children[edge, 0], children[edge, 1] = left, right
        sizes[n_rows + edge] = sizes[left] + sizes[right]
