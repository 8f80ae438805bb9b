"""Internal validity statistics of partitions, which are the inputs of the selector and of the test for structure.

None uses the dissimilarity that produced a partition, so they are comparable between clusterers.
"""

from functools import cached_property

import numpy as np
from scipy.special import entr, rel_entr

from symdis.cluster.base import ClustererParameters
from symdis.cluster.linkage import HEIGHT_OFFSET_FRACTION, compute_prominences
from symdis.ensemble.likelihood import compute_gaussian_gains
from symdis.ensemble.representations import Representations
from symdis.ensemble.screening import ScoringSubset
from symdis.ensemble.separation import NeighborGraph, compute_separated_entropy, compute_valley_z_scores
from symdis.neighbors.embeddings import standardize_columns
from symdis.neighbors.space import SpanningTree
from symdis.utils.partitions import relabel_consecutively
from symdis.utils.threads import map_in_threads

type Statistics = dict[str, np.ndarray]  # by name, each of shape (n_partitions,)

# The principal components and the columns that are scored
ROWS_PER_AXIS = 10
SCORED_AXES_RANGE = (3, 20)
MAX_SCORED_COLUMNS = 256

NEIGHBOR_WEIGHTS = 0.75 ** np.arange(10)  # by rank
PRIOR_CUT_ROWS = 0.5  # added to a cut, so that the logarithm of an empty one is finite and falls with n_rows

# From cut ratios and valley z-scores to separations in [0, 1]
CUT_RATIO_PENALTY = 2
REFERENCE_ELONGATION = 20  # of a spherical cluster in a few dimensions
MIN_RELATIVE_ELONGATION = 0.5
GAP_CUT_RATIO = 0.22  # halves the gap separation at the reference elongation
VALLEY_MIDPOINT_Z_SCORE = 3
VALLEY_STEEPNESS = 6

VARIANCE_PRIOR_ROWS = 2  # of variance 1, in each cluster and column
MIN_COLUMN_VARIANCE = 0.01
MIN_UNEXPLAINED_FRACTION = 1e-3  # of a variance, which bounds its logarithm
EPSILON = 1e-9


class _Batch:
    """Partitions of shape (n_partitions, n_rows), with all their clusters numbered in one sequence."""

    def __init__(self, partitions: np.ndarray) -> None:
        self.n_rows = partitions.shape[1]
        self.cluster_counts = partitions.max(axis=1) + 1
        self.starts = np.cumsum(self.cluster_counts) - self.cluster_counts
        self.clusters = np.ascontiguousarray((partitions + self.starts[:, None]).T)  # (n_rows, n_partitions)
        self.sizes = np.bincount(self.clusters.ravel())
        self.proportions = self.sizes / self.n_rows

    def reduce(self, operation: np.ufunc, cluster_values: np.ndarray) -> np.ndarray:
        """Reduce `cluster_values`, whose first axis is over all clusters, to one entry for each partition."""
        return operation.reduceat(cluster_values, self.starts)

    def compute_means(self, points: np.ndarray) -> np.ndarray:
        return self._memberships @ points / self.sizes[:, None].astype(np.float32)

    @cached_property
    def _memberships(self) -> np.ndarray:
        memberships = np.zeros((len(self.sizes), self.n_rows), np.float32)
        memberships[self.clusters, np.arange(self.n_rows)[:, None]] = 1
        return memberships


class ValidityIndex:
    """Measure partitions of a scoring subset in several fixed representations.

    Attributes
    ----------
    representations : Representations
    table_statistics : dict of str to float
        What describes the table, whatever the partition.
    """

    def __init__(self, subset: ScoringSubset, n_threads: int = 1) -> None:
        self.representations = representations = Representations(subset)
        self._n_threads = n_threads
        n_rows = len(subset.rows)
        self._n_axes = int(np.clip(n_rows // ROWS_PER_AXIS, *SCORED_AXES_RANGE))

        def build_graph(points: np.ndarray) -> NeighborGraph:
            return NeighborGraph(points, representations.get_space(points))

        # Other representations derive from these two, and threads must not compute a cached property twice.
        standardized, _ = representations.standardized, representations.range_scaled
        names = "dequantized", "range_scaled", "whitened", "directions", "multimodal", "profiles"
        embeddings = dict(zip(names, map_in_threads(representations.__getattribute__, names, n_threads), strict=True))
        if embeddings["directions"] is None:
            embeddings["directions"] = standardized
        distinct_embeddings = {id(points): points for points in embeddings.values() if points is not None}
        graphs = map_in_threads(build_graph, distinct_embeddings.values(), n_threads)
        graph_by_id = dict(zip(distinct_embeddings, graphs, strict=True))
        self._graphs = {name: graph_by_id[id(points)] for name, points in embeddings.items() if points is not None}
        self._graph = self._graphs["dequantized"]

        self._gaussian_points = standardize_columns(representations.dequantized[:, : self._n_axes]).astype(float)
        columns = representations.standardized_columns
        self._columns = np.ascontiguousarray(columns[:, :: 1 + columns.shape[1] // MAX_SCORED_COLUMNS])
        self._statistics_cache: dict[bytes, dict[str, float]] = {}

        variances = standardized.var(axis=0) / standardized.var(axis=0).sum()
        self.table_statistics = {
            "log_rows": np.log(n_rows),
            "log_columns": np.log(subset.values.shape[1]),
            "log_axes": np.log(standardized.shape[1]),
            "log_intrinsic_dimension": np.log(np.clip(self._graph.intrinsic_dimension, EPSILON, n_rows)),
            "variance_entropy": entr(variances).sum(),
            "categorical_fraction": subset.categorical.mean(),
            "informative_fraction": subset.is_informative.mean(),
            "skewed_fraction": representations.is_skewed.sum() / len(subset.categorical),
            "floor_fraction": (subset.values == subset.values.min(axis=0)).mean(),
            "is_wide": float(representations.is_wide),
            "has_multimodal_columns": float(embeddings["multimodal"] is not None),
        }

    def assign_noise_rows(self, labels: np.ndarray) -> np.ndarray:
        """Return `labels` numbered consecutively from 0, with each noise row (-1) in a neighbor's cluster."""
        return relabel_consecutively(self._graph.assign_noise_rows(relabel_consecutively(labels)))

    def compute_statistics(self, partitions: np.ndarray) -> Statistics:
        """Return the cached statistics of `partitions`, of shape (n_partitions, n_rows) and consecutive from 0."""
        keys = [labels.astype(np.int16).tobytes() for labels in partitions]
        new_indices = [index for index, key in enumerate(keys) if key not in self._statistics_cache]
        if new_indices:
            statistics = self._measure_partitions(partitions[new_indices])
            for index, values in zip(new_indices, np.transpose(list(statistics.values())).tolist(), strict=True):
                self._statistics_cache[keys[index]] = dict(zip(statistics, values, strict=True))
        return _stack_records([self._statistics_cache[key] for key in keys])

    def _measure_partitions(self, partitions: np.ndarray) -> Statistics:
        batch = _Batch(partitions)
        representations = self.representations
        statistics = _measure_sizes(batch) | _measure_columns(batch, self._columns)

        graphs = self._graphs
        cuts = {name: _measure_cuts(batch, graph.neighbor_indices) for name, graph in graphs.items()}
        for name in ("dequantized", "range_scaled", "whitened", "directions"):
            statistics |= _add_prefix(name, cuts[name])
        # A partition's best graph is the one that it cuts least. It may be the only one that has its columns.
        best_indices = np.argmin([cut["log_cut_ratio"] for cut in cuts.values()], axis=0)
        for name in cuts["whitened"]:
            statistics[f"best.{name}"] = np.choose(best_indices, [cut[name] for cut in cuts.values()])
        best_graphs = [list(graphs.values())[index] for index in best_indices]

        for name in ("range_scaled", "whitened"):
            space = representations.get_space(getattr(representations, name))
            n_neighbors = ClustererParameters.n_neighbors
            tree = space.build_spanning_tree(n_neighbors - 1)
            statistics |= _add_prefix(name, _measure_tree(batch, tree, compute_prominences(space, n_neighbors)))
        for name in ("dequantized", "range_scaled", "directions"):
            statistics |= _add_prefix(name, _measure_centroids(batch, graphs[name].points))

        def measure_partition(index: int) -> dict[str, float]:
            labels = partitions[index]
            gaussian_gain, tied_gain = compute_gaussian_gains(self._gaussian_points, labels, np.bincount(labels))
            entropy = statistics["entropy"][index]
            separation = self._measure_separation(self._graph, labels)
            best_graph = best_graphs[index]
            is_default = best_graph is self._graph
            best_separation = separation if is_default else self._measure_separation(best_graph, labels)
            return {
                "gaussian_gain": np.arcsinh(gaussian_gain - entropy),
                "tied_gaussian_gain": np.arcsinh(tied_gain - entropy),
                **_add_prefix("dequantized", separation),
                **_add_prefix("best", best_separation),
                "best.log_axes": np.log(best_graph.points.shape[1]),
            }

        records = map_in_threads(measure_partition, range(len(partitions)), self._n_threads)
        return statistics | _stack_records(list(records))

    def _measure_separation(self, graph: NeighborGraph, labels: np.ndarray) -> dict[str, float]:
        """Return the fractions of the labels' entropy that bottlenecks, gaps and valleys support, and the extremes."""
        proportions = np.bincount(labels) / len(labels)
        entropy = entr(proportions).sum() + EPSILON
        cut_ratio, elongation = graph.compute_bottlenecks(labels)
        z_scores = compute_valley_z_scores(graph.points[:, : self._n_axes], labels)
        thinness = np.maximum(1 - cut_ratio, 0)
        # An elongated cluster has more cross-sections at which a gap can occur by chance.
        relative_elongation = np.maximum(elongation / REFERENCE_ELONGATION, MIN_RELATIVE_ELONGATION)
        gaps = thinness / (1 + np.square(relative_elongation * cut_ratio / GAP_CUT_RATIO))
        valleys = 1 - 1 / (1 + (z_scores / VALLEY_MIDPOINT_Z_SCORE) ** VALLEY_STEEPNESS)
        bottlenecks = thinness / (1 + CUT_RATIO_PENALTY * cut_ratio)
        bottleneck_entropy, gap_entropy, valley_entropy = (
            compute_separated_entropy(separations, proportions) for separations in (bottlenecks, gaps, valleys)
        )
        np.fill_diagonal(cut_ratio, 0)
        np.fill_diagonal(z_scores, z_scores.max())
        return {
            "bottleneck_entropy": bottleneck_entropy,
            "bottleneck_fraction": bottleneck_entropy / entropy,
            "gap_entropy": gap_entropy,
            "gap_fraction": gap_entropy / entropy,
            "valley_entropy": valley_entropy,
            "valley_fraction": valley_entropy / entropy,
            "log_widest_bottleneck": np.log(cut_ratio.max() + EPSILON),
            "shallowest_valley": np.log1p(z_scores.min()),
            "mean_valley": np.log1p(proportions @ z_scores.min(axis=1)),
            "log_elongation": proportions @ np.log(elongation.diagonal()),
        }


def _measure_sizes(batch: _Batch) -> Statistics:
    entropy = batch.reduce(np.add, entr(batch.proportions))
    min_sizes = batch.reduce(np.minimum, batch.sizes)
    return {
        "log_clusters": np.log(batch.cluster_counts),
        "entropy": entropy,
        "imbalance": np.log(batch.cluster_counts) - entropy,
        "log_min_size": np.log(min_sizes),
        "log_min_relative_size": np.log(min_sizes * batch.cluster_counts / batch.n_rows),
        "max_proportion": batch.reduce(np.maximum, batch.proportions),
    }


def _measure_columns(batch: _Batch, columns: np.ndarray) -> Statistics:
    """Measure the variance that the clusters explain in single standardized `columns`, beyond chance."""
    squared_means, sizes = np.square(batch.compute_means(columns)), batch.sizes[:, None]
    explained = batch.reduce(np.add, batch.proportions[:, None] * squared_means)
    scatters = sizes * np.maximum(batch.compute_means(np.square(columns)) - squared_means, 0)
    log_variances = np.log((scatters + VARIANCE_PRIOR_ROWS) / (sizes - 1 + VARIANCE_PRIOR_ROWS) + MIN_COLUMN_VARIANCE)
    diagonal_gains = -batch.reduce(np.add, batch.proportions * log_variances.sum(axis=1)) / 2
    residual_rows = np.maximum(batch.n_rows - batch.cluster_counts[:, None], 1)
    unexplained = np.maximum((1 - explained) * (batch.n_rows - 1) / residual_rows, MIN_UNEXPLAINED_FRACTION)
    gains = -np.log(np.minimum(unexplained, 1))
    return {
        "columns.diagonal_gain": np.arcsinh(diagonal_gains - batch.reduce(np.add, entr(batch.proportions))),
        "columns.max_gain": gains.max(axis=1),
        "columns.log_total_gain": np.log1p(gains.sum(axis=1)),
        "columns.mean_explained": 1 - unexplained.mean(axis=1),
        "columns.concentration": gains.max(axis=1) / (gains.sum(axis=1) + EPSILON),
    }


def _measure_cuts(batch: _Batch, neighbor_indices: np.ndarray) -> Statistics:
    """Measure the rank-weighted fraction of the rows' neighbors that lie in another cluster."""
    weights = NEIGHBOR_WEIGHTS[: neighbor_indices.shape[1]]
    clusters = batch.clusters.astype(np.int32)
    row_cuts = np.zeros(clusters.shape, np.float32)
    for weight, neighbors in zip((weights / weights.sum()).astype(np.float32), neighbor_indices.T, strict=False):
        row_cuts += weight * (clusters[neighbors] != clusters)
    cluster_cuts = (np.bincount(batch.clusters.ravel(), row_cuts.ravel()) / batch.sizes).clip(0, 1)
    chance_cuts = 1 - batch.proportions + EPSILON
    cut, chance_cut = (batch.reduce(np.add, batch.proportions * cuts) for cuts in (cluster_cuts, chance_cuts))
    information = rel_entr(cluster_cuts, chance_cuts) + rel_entr(1 - cluster_cuts, batch.proportions)
    return {
        "log_cut_ratio": np.log((cut + PRIOR_CUT_ROWS / batch.n_rows) / chance_cut.clip(1 / batch.n_rows)),
        "worst_cut_ratio": np.sqrt(batch.reduce(np.maximum, cluster_cuts / chance_cuts)),
        "modularity": chance_cut - cut,
        "neighbor_information": batch.reduce(np.add, batch.proportions * information),
    }


def _measure_tree(batch: _Batch, tree: SpanningTree, prominences: np.ndarray) -> Statistics:
    """Compare the spanning tree's edges between clusters with those within them."""
    is_cut = batch.clusters[tree.sources] != batch.clusters[tree.targets]
    heights = tree.heights[:, None] + HEIGHT_OFFSET_FRACTION * tree.heights.mean() + EPSILON
    min_cut_heights = np.where(is_cut, heights, heights.max()).min(axis=0)
    max_uncut_heights = np.where(is_cut | (prominences == 0)[:, None], np.median(heights), heights).max(axis=0)
    cut_counts = np.maximum(is_cut.sum(axis=0), 1)
    return {
        "log_gap_ratio": np.log(min_cut_heights / max_uncut_heights),
        "log_excess_edges": np.log(cut_counts / np.maximum(batch.cluster_counts - 1, 1)),
        "cut_prominence": np.log1p(prominences @ is_cut / np.maximum(batch.cluster_counts - 1, 1)),
        "min_cut_prominence": np.log1p(np.where(is_cut, prominences[:, None], prominences.max()).min(axis=0)),
        "max_uncut_prominence": np.log1p(np.where(is_cut, 0, prominences[:, None]).max(axis=0)),
    }


def _measure_centroids(batch: _Batch, points: np.ndarray) -> Statistics:
    """Measure the compactness of the clusters around their means."""
    points = (points - points.mean(axis=0)).astype(np.float32)
    means = batch.compute_means(points)
    squared_norms = np.square(points).sum(axis=1, keepdims=True)
    costs = np.square(means).sum(axis=1, keepdims=True) - 2 * means @ points.T
    own_entries = batch.clusters, np.arange(batch.n_rows)[:, None]
    own = np.maximum(costs[own_entries] + squared_norms, 0)
    costs[own_entries] = np.finfo(np.float32).max
    nearest_other = np.maximum(batch.reduce(np.minimum, costs).T + squared_norms, 0)
    silhouettes = (np.sqrt(nearest_other) - np.sqrt(own)) / np.sqrt(np.maximum(own, nearest_other) + EPSILON)
    return {
        "log_unexplained": np.log(np.maximum(own.sum(axis=0) / squared_norms.sum(), MIN_UNEXPLAINED_FRACTION)),
        "silhouette": silhouettes.mean(axis=0),
        "misassigned": np.sqrt((silhouettes < 0).mean(axis=0)),
    }


def _add_prefix[T](prefix: str, statistics: dict[str, T]) -> dict[str, T]:
    return {f"{prefix}.{name}": value for name, value in statistics.items()}


def _stack_records(records: list[dict[str, float]]) -> Statistics:
    return dict(zip(records[0], np.array([list(record.values()) for record in records]).T, strict=True))
