"""Generate the base partitions: several clusterers on each representation, as no one pairing is best on all tables."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from sklearn.preprocessing import normalize

from symdis.cluster.base import ClustererParameters
from symdis.cluster.kmeans import run_kmeans
from symdis.cluster.linkage import compute_prominences, run_gap_linkage, run_robust_linkage
from symdis.cluster.louvain import run_louvain
from symdis.cluster.mixtures import MAX_GAUSSIAN_ITERATIONS, fit_diagonal_gaussian_mixture, fit_gaussian_mixture
from symdis.cluster.spectral import run_spectral_clustering
from symdis.ensemble.representations import Representations
from symdis.neighbors.discriminant import compute_constraint_axes, compute_discriminant_axes
from symdis.neighbors.embeddings import standardize_columns
from symdis.neighbors.layout import compute_graph_layout
from symdis.neighbors.space import Space
from symdis.utils.partitions import relabel_by_first_row
from symdis.utils.threads import map_in_threads

# For each attribute of `Representations`, the clusterers that run for every n_clusters on the grid, and those that join
# them once n_clusters is fixed. Pairings that win on no kind of table are left out.
ENSEMBLE = {
    "standardized": (("kmeans", "mixture", "louvain", "subspace"), ("spectral", "spectral_mixture", "tied_mixture")),
    "range_scaled": (("ward", "linkage", "gap_linkage", "spectral"), ("spectral_mixture",)),
    "whitened": (("mixture", "linkage", "louvain"), ("tied_mixture", "spectral_mixture")),
    "directions": (("layout",), ("louvain", "mixture")),
    "unscreened": (("tied_mixture",), ("ward", "spectral_mixture")),
    "unrotated": (("diagonal_mixture",), ()),
    "clipped": ((), ("tied_mixture", "mixture")),
    "numeric": (("tied_mixture",), ("mixture",)),
    "correspondence": (("kmeans",), ("tied_mixture", "louvain")),
    "multimodal": (("mixture", "linkage"), ("kmeans",)),
    "bimodal_components": (("mixture",), ()),
    "log_ratios": (("tied_mixture",), ("louvain", "mixture")),
    "common_unit": (("louvain",), ("layout", "mixture")),
    "high_variance": ((), ("louvain", "mixture")),
    "profiles": (("louvain",), ("layout", "tied_mixture")),
}
SUPERVISED_CLUSTERERS = (("kmeans", "mixture", "louvain"), ("tied_mixture", "spectral", "linkage"))
PROPOSING_REPRESENTATIONS = ("range_scaled", "whitened")
PROPOSAL_RANGES = ((7, 21), (23, sys.maxsize))  # the counts between and beyond those of the first grid
MIN_PROMINENCE_DROP = 0.1  # in log(1 + prominence)
CLUSTERER_NAMES = sorted({name for stages in ENSEMBLE.values() for stage in stages for name in stage})

COARSE_KMEANS_STARTS = 1
COARSE_EM_ITERATIONS = 6


class BasePartition(NamedTuple):
    """Labels of shape (n_rows,), consecutive from 0, and the names of what produced them, if it is in `ENSEMBLE`."""

    labels: np.ndarray
    representation: str = ""
    clusterer: str = ""


class _Clusterers:
    """The base clusterers on one embedding. Each `run_*` method returns labels, and they share intermediate results."""

    def __init__(self, points: np.ndarray, space: Space) -> None:
        self._points = points
        self._space = space

    def run_kmeans(self, parameters: ClustererParameters) -> np.ndarray:
        return run_kmeans(self._space, parameters).labels

    def run_spectral(self, parameters: ClustererParameters) -> np.ndarray:
        return run_spectral_clustering(self._space, parameters).labels

    def run_louvain(self, parameters: ClustererParameters) -> np.ndarray:
        return run_louvain(self._space, parameters).labels

    def run_linkage(self, parameters: ClustererParameters) -> np.ndarray:
        return run_robust_linkage(self._space, parameters).labels

    def run_gap_linkage(self, parameters: ClustererParameters) -> np.ndarray:
        return run_gap_linkage(self._space, parameters).labels

    def run_diagonal_mixture(self, parameters: ClustererParameters) -> np.ndarray:
        return fit_diagonal_gaussian_mixture(self._points, self.run_kmeans(parameters))

    def run_ward(self, parameters: ClustererParameters) -> np.ndarray:
        return fcluster(self._ward_dendrogram, parameters.n_clusters, "maxclust").astype(np.int64)

    def run_layout(self, parameters: ClustererParameters) -> np.ndarray:
        return run_kmeans(self._layout, parameters).labels

    def run_mixture(self, parameters: ClustererParameters) -> np.ndarray:
        return self._fit_mixture(self.run_kmeans(parameters), parameters, tied=False)

    def run_tied_mixture(self, parameters: ClustererParameters) -> np.ndarray:
        return self._fit_mixture(self.run_kmeans(parameters), parameters, tied=True)

    def run_spectral_mixture(self, parameters: ClustererParameters) -> np.ndarray:
        return self._fit_mixture(self.run_spectral(parameters), parameters, tied=False)

    def run_subspace(self, parameters: ClustererParameters) -> np.ndarray:
        """Cluster the directions in the whitened span of n_clusters axes, which holds the means of a mixture."""
        points = normalize(standardize_columns(self._points[:, : parameters.n_clusters]))
        if not np.ptp(points):
            return self.run_kmeans(parameters)
        return _Clusterers(points, Space.from_points(points)).run_tied_mixture(parameters)

    def _fit_mixture(self, initial_labels: np.ndarray, parameters: ClustererParameters, *, tied: bool) -> np.ndarray:
        is_coarse = parameters.n_starts == COARSE_KMEANS_STARTS
        max_iterations = COARSE_EM_ITERATIONS if is_coarse else MAX_GAUSSIAN_ITERATIONS
        return fit_gaussian_mixture(
            self._points, initial_labels, parameters.known_labels, tied=tied, max_iterations=max_iterations
        )

    @cached_property
    def _ward_dendrogram(self) -> np.ndarray:
        return ward(self._points)

    @cached_property
    def _layout(self) -> Space:
        return Space.from_points(compute_graph_layout(self._space.build_graph(), self._points))


class EnsembleGenerator:
    """Generate base partitions for any n_clusters. Each representation's graph and spanning tree are computed once.

    Parameters
    ----------
    representations : Representations
    parameters : ClustererParameters
        Its `known_labels` add a representation on their discriminant axes.
    n_threads : int
    constraint_pairs : (must_link, cannot_link), optional
        Row indices of shape (n_pairs, 2), which add a representation on their discriminant axes.
    """

    def __init__(
        self,
        representations: Representations,
        parameters: ClustererParameters,
        n_threads: int = 1,
        constraint_pairs: Sequence[np.ndarray] = (),
    ) -> None:
        self._representations = representations
        self._parameters = parameters
        self._n_threads = n_threads
        self._clusterers: dict[str, _Clusterers | None] = {}

        self._supervised_embeddings = {}
        points, known_labels = representations.standardized, parameters.known_labels
        if known_labels is not None and known_labels.max() > 0:
            is_labeled = known_labels >= 0
            centered = points[is_labeled] - points[is_labeled].mean(axis=0)
            axes = compute_discriminant_axes(centered, known_labels[is_labeled])
            self._supervised_embeddings["known_labels"] = points @ axes
        if any(len(pairs) for pairs in constraint_pairs):
            self._supervised_embeddings["pairs"] = points @ compute_constraint_axes(points, *constraint_pairs)

    def generate_coarse_partitions(self, cluster_counts: list[int]) -> list[BasePartition]:
        """Return single-start partitions of the cheaper pairings, for each n_clusters in `cluster_counts`."""
        parameters = replace(self._parameters, n_starts=COARSE_KMEANS_STARTS)
        return self._run_pairings(lambda coarse, fine: coarse, parameters, cluster_counts)

    def generate_partitions(self, n_clusters: int) -> list[BasePartition]:
        """Return the partitions into `n_clusters` clusters of every pairing."""
        return self._run_pairings(lambda coarse, fine: coarse + fine, self._parameters, [n_clusters])

    def propose_cluster_counts(self, min_clusters: int, max_clusters: int) -> set[int]:
        """Return the counts after which a spanning tree's merges lose most prominence, in each of `PROPOSAL_RANGES`."""
        cluster_counts = set()
        for name in PROPOSING_REPRESENTATIONS:
            space = self._representations.get_space(getattr(self._representations, name))
            prominences = np.sort(compute_prominences(space, self._parameters.n_neighbors))[::-1]
            drops = -np.diff(np.log1p(np.append(prominences, 0)))  # index i undoes i + 1 merges
            for lower, upper in PROPOSAL_RANGES:
                lower, upper = max(lower, min_clusters), min(upper, max_clusters)
                range_drops = drops[lower - 2 : max(upper - 1, 0)]
                if len(range_drops) and range_drops.max() > MIN_PROMINENCE_DROP:
                    cluster_counts.add(lower + int(range_drops.argmax()))
        return cluster_counts

    def _run_pairings(
        self,
        select_clusterers: Callable[[tuple[str, ...], tuple[str, ...]], tuple[str, ...]],
        parameters: ClustererParameters,
        cluster_counts: list[int],
    ) -> list[BasePartition]:
        def cluster_representation(name: str) -> list[BasePartition]:
            clusterer_names = select_clusterers(*ENSEMBLE.get(name, SUPERVISED_CLUSTERERS))
            clusterers = self._get_clusterers(name) if clusterer_names else None
            if clusterers is None:
                return []
            partitions = []
            for n_clusters in cluster_counts:
                for clusterer_name in clusterer_names:
                    labels = getattr(clusterers, f"run_{clusterer_name}")(replace(parameters, n_clusters=n_clusters))
                    partitions.append(BasePartition(relabel_by_first_row(labels), name, clusterer_name))
            return partitions

        results = map_in_threads(cluster_representation, [*ENSEMBLE, *self._supervised_embeddings], self._n_threads)
        return [partition for partitions in results for partition in partitions]

    def _get_clusterers(self, name: str) -> _Clusterers | None:
        if name not in self._clusterers:
            points = getattr(self._representations, name) if name in ENSEMBLE else self._supervised_embeddings[name]
            is_usable = points is not None and np.ptp(points, axis=0).any()
            self._clusterers[name] = _Clusterers(points, self._representations.get_space(points)) if is_usable else None
        return self._clusterers[name]
