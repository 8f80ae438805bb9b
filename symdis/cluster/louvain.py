"""Louvain community detection (Blondel et al. 2008) on the neighbor graph."""

from typing import NamedTuple

import numpy as np

from symdis.cluster.base import ClustererParameters, Partition
from symdis.neighbors.space import Space
from symdis.utils.compilation import jit
from symdis.utils.partitions import relabel_by_first_row

LOG2_RESOLUTION_RANGE = (-6.0, 6.0)
N_BISECTIONS = 7
N_PASSES = 2  # each moves single rows, then whole communities
MAX_SWEEPS = 20  # over the nodes, in one phase of local moves
MIN_GAIN = 1e-9
MIN_MERGE_WEIGHT = 1e-9  # makes an isolated community merge with the smallest other one


class _Edges(NamedTuple):
    sources: np.ndarray  # ascending
    targets: np.ndarray
    weights: np.ndarray


def run_louvain(space: Space, parameters: ClustererParameters) -> Partition:
    """Bisect the resolution to get `parameters.n_clusters` communities, or else merge the next finer partition."""
    edges = _list_edges(space)
    n_clusters = parameters.n_clusters
    lower, upper = LOG2_RESOLUTION_RANGE
    best_labels = np.arange(space.n_rows)
    for _ in range(N_BISECTIONS):
        log_resolution = (lower + upper) / 2
        key = "louvain", log_resolution
        if key not in space.cache:
            space.cache[key] = _detect_communities(edges, space.n_rows, 2.0**log_resolution)
        labels = space.cache[key]
        n_communities = labels.max() + 1
        if n_clusters <= n_communities <= best_labels.max():
            best_labels = labels
        if n_communities == n_clusters:
            break
        if n_communities < n_clusters:
            lower = log_resolution
        else:
            upper = log_resolution
    return Partition(_merge_smallest_communities(best_labels, n_clusters, edges))


def compute_modularity(space: Space) -> float:
    """Return the modularity of the neighbor graph's communities at resolution 1."""
    edges = _list_edges(space)
    labels = _detect_communities(edges, space.n_rows, 1.0)
    total_weight = edges.weights.sum()
    internal_weight = edges.weights[labels[edges.sources] == labels[edges.targets]].sum()
    volume_fractions = np.bincount(labels[edges.sources], edges.weights) / total_weight
    return float(internal_weight / total_weight - volume_fractions @ volume_fractions)


def _list_edges(space: Space) -> _Edges:
    graph = space.build_graph()
    return _Edges(np.repeat(np.arange(space.n_rows), np.diff(graph.indptr)), graph.indices.astype(np.int64), graph.data)


def _merge_smallest_communities(labels: np.ndarray, n_clusters: int, edges: _Edges) -> np.ndarray:
    """Merge the smallest community into the one with most weight to it per row, until `n_clusters` remain."""
    while (n_communities := labels.max() + 1) > n_clusters:
        sizes = np.bincount(labels)
        smallest = sizes.argmin()
        is_outgoing = labels[edges.sources] == smallest
        link_weights = np.bincount(labels[edges.targets[is_outgoing]], edges.weights[is_outgoing], n_communities)
        link_weights = link_weights + MIN_MERGE_WEIGHT
        link_weights[smallest] = -1
        labels = relabel_by_first_row(np.where(labels == smallest, (link_weights / sizes).argmax(), labels))
    return labels


def _detect_communities(edges: _Edges, n_rows: int, resolution: float) -> np.ndarray:
    labels = np.arange(n_rows)
    for _ in range(N_PASSES):
        labels = relabel_by_first_row(_move_nodes(*edges, labels, resolution))
        while True:
            n_communities = int(labels.max()) + 1
            community_edges = _aggregate_edges(edges, labels, n_communities)
            merged_labels = relabel_by_first_row(_move_nodes(*community_edges, np.arange(n_communities), resolution))
            labels = merged_labels[labels]
            if merged_labels.max() + 1 == n_communities:
                break
    return labels


def _aggregate_edges(edges: _Edges, labels: np.ndarray, n_communities: int) -> _Edges:
    """Return the edges of the graph whose nodes are the communities."""
    pair_codes = labels[edges.sources] * n_communities + labels[edges.targets]
    weights = np.bincount(pair_codes, edges.weights, n_communities**2).astype(np.float32)
    nonzero_codes = np.flatnonzero(weights)
    return _Edges(nonzero_codes // n_communities, nonzero_codes % n_communities, weights[nonzero_codes])


def _move_nodes(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray, labels: np.ndarray, resolution: float
) -> np.ndarray:
    """Move each node to the adjacent community with the highest modularity gain, until none moves. Updates `labels`."""
    degrees, volumes, link_weights = np.zeros((3, len(labels)))
    edge_offsets = np.searchsorted(sources, np.arange(len(labels) + 1))
    # Unsigned indices need no test for negative values.
    index_arrays = edge_offsets.view(np.uint64), targets.view(np.uint64), labels.view(np.uint64)
    _run_sweeps(*index_arrays, weights, resolution, degrees, volumes, link_weights)
    return labels


@jit
def _run_sweeps(
    edge_offsets: np.ndarray,
    targets: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    resolution: float,
    degrees: np.ndarray,
    volumes: np.ndarray,
    link_weights: np.ndarray,
) -> None:
    """The last three arrays start as zeros. `link_weights` sums the current node's edges to each community."""
    total_degree = 0.0
    for node in range(len(labels)):
        for edge in range(edge_offsets[node], edge_offsets[node + 1]):
            degrees[node] += weights[edge]
            volumes[labels[node]] += weights[edge]
        total_degree += degrees[node]

    for _ in range(MAX_SWEEPS):
        has_moved = False
        for node in range(len(labels)):
            start, stop = edge_offsets[node], edge_offsets[node + 1]
            for edge in range(start, stop):
                if targets[edge] != np.uint64(node):
                    link_weights[labels[targets[edge]]] += weights[edge]
            current, degree = labels[node], degrees[node]
            volumes[current] -= degree
            volume_penalty = resolution * degree / total_degree
            best, max_gain = current, link_weights[current] - volume_penalty * volumes[current]
            for edge in range(start, stop):
                community = labels[targets[edge]]
                gain = link_weights[community] - volume_penalty * volumes[community]
                if gain > max_gain + MIN_GAIN:
                    best, max_gain = community, gain
            for edge in range(start, stop):
                link_weights[labels[targets[edge]]] = 0
            labels[node] = best
            volumes[best] += degree
            has_moved |= best != current
        if not has_moved:
            break
