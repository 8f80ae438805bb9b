"""Detect the informative views, embed them jointly, and blend each table's view with the best joint view."""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from symdis.manyview.base_views import BaseViews, ViewMatrix
from symdis.manyview.graphs import ROWS_PER_NEIGHBOR, find_neighbors, is_ultrametric, reduce_hubness, whiten_locally
from symdis.manyview.local_search import generate_coarse_partitions
from symdis.manyview.selection import PartitionSelector, score_cluster_structure
from symdis.manyview.specs import DERIVED_VIEW_TYPES
from symdis.manyview.views import ViewSet
from symdis.neighbors.embeddings import compute_euclidean_distances, compute_principal_coordinates

# Two views agree if their shared neighbors exceed this multiple of the expected count by this many standard deviations.
_AGREEMENT_FACTOR = 1.25
_AGREEMENT_Z_SCORE = 6
_AGREEMENT_NEIGHBOR_COUNT = 15

# The joint embeddings
_AXES_PER_CLUSTER = 2  # principal coordinates of each view
_MIN_AXIS_COUNT = 20
_MAX_AXIS_COUNT = 64
_JOINT_WHITENING_RIDGE = 1.0
_MAX_LOW_DIMENSION = 10  # up to this many axes in all, the first embedding gets DERIVED_VIEW_TYPES
_JOINT_VIEW_TYPES = (  # for each embedding of `_compute_joint_embeddings`
    ("diffusion_euclidean", "med_euclidean"),
    ("euclidean", "diffusion_euclidean"),
    ("euclidean",),
)

# Coarse partitions per view. A table's view gets few, or many weak tables would dominate the consensus.
_N_CLUSTERS_START_COUNT = 2
_TABLE_VIEW_START_COUNT = 1
_JOINT_VIEW_START_COUNT = 3

_TABLE_VIEW_FRACTION = 0.25  # of a blended view's scatter


class ViewFusion:
    """The requested views, and a selector that considers only the informative ones.

    Parameters
    ----------
    base_views : BaseViews
    max_clusters : int
        The largest number of clusters that any method is used for.
    seed : int
    blend : bool
        With several tables, blend each informative table's view with the joint view that separates clusters best.
        Each table remains one view, and so one objective.

    Attributes
    ----------
    unblended_views : ViewSet
    """

    def __init__(self, base_views: BaseViews, max_clusters: int, seed: int, *, blend: bool) -> None:
        self._max_clusters = max_clusters
        self._seed = seed
        self._blend = blend and base_views.has_several_tables
        base_matrices = base_views.matrices
        views = zip(base_views.specs, base_views.metric_indices, strict=True)
        self.unblended_views = ViewSet(
            [(spec.view_type, base_matrices[index]) for spec, index in views], max_clusters, seed
        )

        if base_views.has_several_tables:
            self._informative_indices = _find_informative_views(base_matrices, max_clusters)
        else:  # other metrics on the same table add no information to its columns
            self._informative_indices = [index for index, view in enumerate(base_matrices) if view.has_points]
        informative_views = [base_matrices[index] for index in self._informative_indices] or base_matrices
        # The coordinates of an ultrametric, such as MED, would always favor single linkage.
        self._scoring_views = [view for view in informative_views if not is_ultrametric(view.matrix)]
        if not self._scoring_views:
            self._scoring_views = informative_views

        self._embeddings = self._scoring_views
        if len(self._scoring_views) > 1:
            n_axes = int(np.clip(_AXES_PER_CLUSTER * max_clusters, _MIN_AXIS_COUNT, _MAX_AXIS_COUNT))
            self._embeddings = [
                ViewMatrix("joined", compute_euclidean_distances(points))
                for points in _compute_joint_embeddings(self._scoring_views, n_axes)
            ]

    @cached_property
    def selector(self) -> PartitionSelector:
        return PartitionSelector(self._scoring_views, self._embeddings)

    def select_n_clusters(self, deadline: float) -> int:
        """Select n_clusters from coarse partitions under each view. After `deadline`, only those into 2."""
        rng = np.random.default_rng(self._seed)
        views = self._joint_views if self._blend else self.unblended_views

        def generate_partitions(n_clusters: int) -> Iterator[np.ndarray]:
            if n_clusters == 2 or time.monotonic() < deadline:
                for matrix in views.compute_matrices(n_clusters):
                    yield from generate_coarse_partitions(matrix, n_clusters, rng, _N_CLUSTERS_START_COUNT)

        n_clusters, has_structure = self.selector.select_n_clusters(generate_partitions, self._max_clusters)
        if not has_structure and n_clusters > 1 and len(self._scoring_views) > 1:
            # Wide, weakly informative tables can mask the structure of another table.
            scores = (score_cluster_structure(view, n_clusters) for view in self._scoring_views)
            has_structure = any(score == np.inf for score in scores)
        return n_clusters if has_structure else 1

    def compute_matrices(self, n_clusters: int) -> np.ndarray:
        """Return the search's matrices of shape (n_views, n_rows, n_rows), each divided by its maximum."""
        matrices = self.unblended_views.compute_matrices(n_clusters)
        if not self._blend or n_clusters == 1:
            return matrices
        table_matrices = [matrices[index] for index in self._informative_indices]
        best_matrix = self._select_best_matrix(table_matrices, n_clusters).copy()
        for index in self._informative_indices:
            if len(self._informative_indices) > 1:
                matrices[index] = _blend_matrices(matrices[index], best_matrix, _TABLE_VIEW_FRACTION)
            else:
                matrices[index] = best_matrix
        return matrices

    @cached_property
    def _joint_views(self) -> ViewSet:
        types_by_embedding: list[Sequence[str]] = list(_JOINT_VIEW_TYPES)
        if self._embeddings[0].has_points or self._count_scoring_axes() <= _MAX_LOW_DIMENSION:
            types_by_embedding[0] = DERIVED_VIEW_TYPES
        views = [
            (view_type, embedding)
            for embedding, view_types in zip(self._embeddings, types_by_embedding, strict=False)
            for view_type in view_types
        ]
        return ViewSet(views, self._max_clusters, self._seed)

    def _count_scoring_axes(self) -> int:
        return sum(view.points.shape[1] for view in self._scoring_views)

    def _select_best_matrix(self, table_matrices: Sequence[np.ndarray], n_clusters: int) -> np.ndarray:
        """Return the table's or joint view's matrix that yields the consensus of all their coarse partitions."""
        rng = np.random.default_rng(self._seed)
        candidates = [(matrix, _TABLE_VIEW_START_COUNT) for matrix in table_matrices]
        candidates += [(matrix, _JOINT_VIEW_START_COUNT) for matrix in self._joint_views.compute_matrices(n_clusters)]
        partitions, source_matrices = [], []
        for matrix, n_starts in candidates:
            for labels in generate_coarse_partitions(matrix, n_clusters, rng, n_starts):
                partitions.append(labels)
                source_matrices.append(matrix)
        selected_index, _ = self.selector.select_partition(partitions)
        return source_matrices[selected_index]


def _find_informative_views(views: Sequence[ViewMatrix], max_clusters: int) -> list[int]:
    """Return the indices of the views that agree with another or have cluster structure, or else of the best."""
    scores = [
        np.inf if has_agreement else score_cluster_structure(view, max_clusters)
        for view, has_agreement in zip(views, detect_agreeing_views(views), strict=True)
    ]
    return [index for index, score in enumerate(scores) if score == max(scores)]


def detect_agreeing_views(views: Sequence[ViewMatrix]) -> np.ndarray:
    """Return a mask of the `views` that share significantly more neighbors with another view than chance gives."""
    n_rows = len(views[0].matrix)
    n_neighbors = min(_AGREEMENT_NEIGHBOR_COUNT, 1 + n_rows // ROWS_PER_NEIGHBOR)
    # Duplicate rows, and rows that were imputed from their neighbors, would agree in any two views.
    _, unique_indices = np.unique([view.first_duplicate_indices for view in views], axis=1, return_index=True)
    is_unique = np.isin(np.arange(n_rows), unique_indices)
    row_indicators = np.array([view.is_present & is_unique for view in views], dtype=float)

    edge_codes = []  # for each view, `n_rows * row + neighbor`
    for view, indicators in zip(views, row_indicators, strict=True):
        row_indices = np.flatnonzero(indicators)
        neighbors = find_neighbors(reduce_hubness(view.matrix[np.ix_(row_indices, row_indices)]), n_neighbors)
        edge_codes.append((row_indices[neighbors.indices] + n_rows * row_indices[:, None]).ravel())
    edge_counts = np.array([len(codes) for codes in edge_codes])
    incidence = sparse.csr_array((np.ones(edge_counts.sum()), np.concatenate(edge_codes), np.cumsum([0, *edge_counts])))
    shared_edge_counts = (incidence @ incidence.T).toarray()

    shared_row_counts = row_indicators @ row_indicators.T
    pair_counts = shared_row_counts * (shared_row_counts - 1)
    edge_densities = edge_counts / pair_counts.diagonal()
    expected_counts = pair_counts * np.outer(edge_densities, edge_densities)
    thresholds = _AGREEMENT_FACTOR * expected_counts + _AGREEMENT_Z_SCORE * np.sqrt(expected_counts)
    is_significant = shared_edge_counts > thresholds
    np.fill_diagonal(is_significant, False)
    return is_significant.any(axis=0)


def _compute_joint_embeddings(views: Sequence[ViewMatrix], n_axes: int) -> list[np.ndarray]:
    """Return three locally whitened embeddings of the concatenated principal coordinates of `views`.

    In many dimensions a row's norm is mostly noise, and a few distant rows can occupy whole clusters. The second
    embedding therefore normalizes each row, and the third normalizes each row within each view.
    """
    matrices = [view.matrix for view in views]
    coordinates = [compute_principal_coordinates(np.square(matrix / matrix.mean()), n_axes) for matrix in matrices]
    consensus_matrix = np.zeros_like(matrices[0])
    for matrix in map(reduce_hubness, matrices):
        consensus_matrix += matrix / matrix.std()
    points = whiten_locally(np.hstack(coordinates), consensus_matrix, _JOINT_WHITENING_RIDGE)
    directions = np.hstack([normalize(block - np.median(block, axis=0)) for block in coordinates])
    directions = whiten_locally(directions, compute_euclidean_distances(directions), _JOINT_WHITENING_RIDGE)
    return [points, normalize(points), directions]


def _blend_matrices(first: np.ndarray, second: np.ndarray, first_fraction: float) -> np.ndarray:
    """Return the matrix that takes `first_fraction` of its scatter from `first`, and the rest from `second`."""
    first_squared, second_squared = np.square(first), np.square(second)
    first_weight = first_fraction / first_squared.mean()
    second_weight = (1 - first_fraction) / second_squared.mean()
    squared = first_squared * first_weight + second_squared * second_weight
    return np.sqrt(squared / squared.max())
