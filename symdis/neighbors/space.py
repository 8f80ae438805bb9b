"""`Space`: rows under a metric, with their cached neighbors, spanning trees and graph. It is every clusterer's input.

The diagonal of the dissimilarity matrix is never read, and ties resolve to the lower row index.
"""

from collections.abc import Hashable
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from symdis.formula.evaluation import DifferenceRules, to_column_major
from symdis.formula.norms import build_euclidean_norm
from symdis.neighbors.graph import build_fuzzy_graph, compute_leading_eigenvectors
from symdis.neighbors.metrics import FormulaMetric, Metric
from symdis.neighbors.spanning_tree import run_prim
from symdis.utils.compilation import jit_without_nan

MAX_MATRIX_ROWS = 5_000  # with more rows, the matrix is computed in blocks and never stored
BLOCK_PAIRS = 1 << 20
ROUNDED_BITS = 21  # of the 53 significant bits of a double
GRAPH_ROWS_PER_NEIGHBOR = 10
GRAPH_NEIGHBOR_RANGE = (5, 15)
SPECTRAL_BLOCK_SIZES = (6, 24)  # nearby n_components share one solution, whatever was requested before
MIN_LANES = 64  # see `find_nearest`


class NotFiniteError(ValueError):
    """The dissimilarity is NaN or infinite for some pair of rows."""


class Neighbors(NamedTuple):
    indices: np.ndarray  # (n_rows, n_neighbors), nearest first, without the row itself
    distances: np.ndarray


class SpanningTree(NamedTuple):
    """The edges of a spanning tree, shortest first, as arrays of shape (n_rows − 1,)."""

    sources: np.ndarray
    targets: np.ndarray
    heights: np.ndarray


def validate_and_round_distances(distances: np.ndarray) -> np.ndarray:
    """Raise NotFiniteError for NaN or infinity, and round doubles in place to 32 significant bits.

    Rounding makes 5.1 − 5.0 tie with 4.9 − 4.8, so that ties resolve by row index whatever the columns' units.
    """
    if not np.isfinite(distances).all():
        raise NotFiniteError("The dissimilarity is NaN or infinite for some pairs of rows.")
    if distances.dtype == np.float64:
        bits = distances.view(np.int64)
        bits += 1 << (ROUNDED_BITS - 1)
        bits &= -(1 << ROUNDED_BITS)
    return distances


class Space:
    """The rows of a table under a metric.

    Parameters
    ----------
    metric : Metric
    table : array of shape (n_columns, n_rows)
        As `to_column_major` returns it.
    matrix : array of shape (n_rows, n_rows), optional
        The dissimilarities, if they are already computed. They are rounded in place.
    """

    def __init__(self, metric: Metric, table: np.ndarray, matrix: np.ndarray | None = None) -> None:
        self.metric = metric
        self.table = table
        self.n_rows = table.shape[1]
        self.cache: dict[Hashable, Any] = {}  # intermediate results that clusterers reuse
        self._matrix = None if matrix is None else validate_and_round_distances(matrix)
        self._neighbors: Neighbors | None = None
        self._trees: dict[int, SpanningTree] = {}
        self._graph: sparse.csr_array | None = None
        self._eigenvectors: dict[int, np.ndarray] = {}

    @classmethod
    def from_points(cls, points: np.ndarray) -> Self:
        """Create a single-precision Euclidean space from `points` of shape (n_rows, n_columns)."""
        return cls(_build_euclidean_metric(points.shape[1]), to_column_major(points, np.float32))

    def compute_distances_to(self, points: np.ndarray) -> np.ndarray:
        """Return the dissimilarities of shape (n_points, n_rows) for `points` of shape (n_columns, n_points)."""
        return validate_and_round_distances(self.metric.evaluate_between(np.ascontiguousarray(points), self.table))

    def compute_matrix(self) -> np.ndarray:
        """Return the cached dissimilarities of shape (n_rows, n_rows)."""
        if self._matrix is None:
            self._matrix = validate_and_round_distances(self.metric.evaluate_within(self.table))
        return self._matrix

    def release_matrix(self) -> None:
        """Free the cached matrix. The neighbors, trees and graph stay."""
        self._matrix = None

    def compute_matrix_rows(self, start: int, stop: int) -> np.ndarray:
        """Return `compute_matrix()[start:stop]`, without storing the matrix of a large table."""
        if self._stores_matrix:
            return self.compute_matrix()[start:stop]
        return self.compute_distances_to(self.table[:, start:stop])

    @property
    def _stores_matrix(self) -> bool:
        return self._matrix is not None or self.n_rows <= MAX_MATRIX_ROWS

    def find_neighbors(self, n_neighbors: int) -> Neighbors:
        """Return each row's `n_neighbors` nearest other rows, or all other rows if there are fewer."""
        n_neighbors = min(n_neighbors, self.n_rows - 1)
        if self._neighbors is None or self._neighbors.indices.shape[1] < n_neighbors:
            indices = np.empty((self.n_rows, n_neighbors), np.int32)
            distances = np.empty((self.n_rows, n_neighbors), self.table.dtype)
            block_size = max(1, BLOCK_PAIRS // self.n_rows)
            for start in range(0, self.n_rows, block_size):
                find_nearest(self.compute_matrix_rows(start, start + block_size), start, indices, distances)
            self._neighbors = Neighbors(indices, distances)
        return Neighbors(*(np.ascontiguousarray(array[:, :n_neighbors]) for array in self._neighbors))

    def build_spanning_tree(self, core_neighbor: int = 0) -> SpanningTree:
        """Return the minimum spanning tree.

        A positive `core_neighbor` selects mutual reachability, with core distances to the neighbor of that rank.
        """
        if core_neighbor not in self._trees:
            self._trees[core_neighbor] = self._compute_spanning_tree(core_neighbor)
        return self._trees[core_neighbor]

    def _compute_spanning_tree(self, core_neighbor: int) -> SpanningTree:
        min_distances = np.full(self.n_rows, np.inf, dtype=self.table.dtype)
        if core_neighbor:
            core_distances = self.find_neighbors(core_neighbor).distances[:, -1].copy()
        else:
            core_distances = np.full_like(min_distances, -np.inf)
        parents = np.zeros(self.n_rows, np.int32)
        heights = np.empty_like(min_distances)
        if self._stores_matrix:
            run_prim(self.compute_matrix(), 0, core_distances, min_distances, parents, heights)
        else:
            row = 0
            for _ in range(self.n_rows - 1):
                row = run_prim(
                    self.compute_matrix_rows(row, row + 1), row, core_distances, min_distances, parents, heights
                )
        order = 1 + np.argsort(heights[1:], kind="stable")  # row 0 is the root
        return SpanningTree(parents[order], order.astype(np.int32), heights[order].astype(np.float64))

    def build_graph(self) -> sparse.csr_array:
        """Return the symmetric nearest-neighbor graph, with weights that adapt to each row's density."""
        if self._graph is None:
            n_neighbors = int(np.clip(self.n_rows // GRAPH_ROWS_PER_NEIGHBOR, *GRAPH_NEIGHBOR_RANGE))
            self._graph = build_fuzzy_graph(*self.find_neighbors(n_neighbors))
        return self._graph

    def compute_spectral_embedding(self, n_components: int) -> np.ndarray:
        """Return the leading eigenvectors of the normalized graph, of shape (n_rows, n_components)."""
        n_vectors = min((size for size in SPECTRAL_BLOCK_SIZES if size >= n_components), default=n_components)
        if n_vectors not in self._eigenvectors:
            self._eigenvectors[n_vectors] = compute_leading_eigenvectors(self.build_graph(), n_vectors)
        return self._eigenvectors[n_vectors][:, :n_components]

    def compute_shift(self) -> float:
        """Return the smallest non-negative offset that makes all dissimilarities non-negative."""
        return max(0.0, -float(self.find_neighbors(1).distances.min()))


@cache
def _build_euclidean_metric(n_columns: int) -> FormulaMetric:
    unit_weights = dict.fromkeys(range(n_columns), 1.0)
    return FormulaMetric(build_euclidean_norm(unit_weights), DifferenceRules.create_numeric(n_columns))


def find_nearest(block: np.ndarray, first_row: int, indices: np.ndarray, distances: np.ndarray) -> None:
    """Find the nearest neighbors of the matrix rows in `block`, which start at row `first_row`.

    Write them, nearest first, to the matching rows of `indices` and `distances`, of shape (n_rows, n_neighbors).

    Each row is split into strided lanes. Their minima are distinct entries, so the (n_neighbors + 1)-th smallest bounds
    the last neighbor's distance, and only the few lanes within that bound are scanned.
    """
    lane_minima = np.empty(max(MIN_LANES, 2 * indices.shape[1] + 2), dtype=block.dtype)
    _scan_lanes(block, first_row, indices, distances, lane_minima)


@jit_without_nan
def _scan_lanes(
    block: np.ndarray, first_row: int, indices: np.ndarray, distances: np.ndarray, lane_minima: np.ndarray
) -> None:
    n_rows, n_neighbors, n_lanes = block.shape[1], indices.shape[1], len(lane_minima)
    for offset in range(len(block)):
        row, values = first_row + offset, block[offset]
        row_indices, row_distances = indices[row], distances[row]

        # These loops are branch-free, so that they vectorize.
        for lane in range(n_lanes):
            lane_minima[lane] = np.inf
        for start in range(0, n_rows, n_lanes):
            chunk = values[start : start + n_lanes]
            for lane in range(len(chunk)):
                lane_minima[lane] = chunk[lane] if chunk[lane] < lane_minima[lane] else lane_minima[lane]
        bound = block.dtype.type(np.inf)
        for lane in range(n_lanes):
            value = lane_minima[lane]
            rank = np.int32(0)
            for other_lane in range(n_lanes):
                rank = np.int32(rank + (lane_minima[other_lane] <= value))
            bound = value if (rank > n_neighbors) & (value < bound) else bound

        # Insertion sort of the entries within the bound
        for slot in range(n_neighbors):
            row_distances[slot], row_indices[slot] = np.inf, n_rows
        for lane in range(n_lanes):
            if lane_minima[lane] > bound:
                continue
            for j in range(lane, n_rows, n_lanes):
                value = values[j]
                if value > bound or j == row:
                    continue
                slot = n_neighbors
                while slot and (
                    value < row_distances[slot - 1] or (value == row_distances[slot - 1] and j < row_indices[slot - 1])
                ):
                    slot -= 1
                    if slot + 1 < n_neighbors:
                        row_distances[slot + 1], row_indices[slot + 1] = row_distances[slot], row_indices[slot]
                if slot < n_neighbors:
                    row_distances[slot], row_indices[slot] = value, j
