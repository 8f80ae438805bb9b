"""The weighted nearest-neighbor graph and its spectral embedding."""

import numpy as np
from scipy import sparse

# The bisection for each row's bandwidth
MAX_BANDWIDTH_FACTOR = 4  # times the range of the distances to the row's neighbors
MIN_BANDWIDTH = np.float32(1e-30)
BANDWIDTH_BISECTIONS = 12

# The spectral embedding
REGULARIZATION = 0.01  # this fraction of the mean degree joins each row to all rows, which suppresses small components
MIN_OVERSAMPLES = 8
MIN_ITERATIONS = 3
MAX_ITERATIONS = 10
INITIAL_CUTOFF = 0.3  # the Chebyshev filter damps the eigenvalues in [−1, cutoff]
MAX_CUTOFF = 0.995
FILTER_LOG_GAIN = 6  # the filter's degree amplifies the eigenvalue 1 by about the exponential of this
MAX_FILTER_STEPS = 30
SUBSPACE_TOLERANCE = 0.001  # the mean squared sine of the angles between successive subspaces


def build_fuzzy_graph(neighbor_indices: np.ndarray, neighbor_distances: np.ndarray) -> sparse.csr_array:
    """Return UMAP's symmetric graph (McInnes, Healy and Melville 2018), of shape (n_rows, n_rows).

    The arguments have shape (n_rows, n_neighbors), nearest first. Each row's bandwidth makes the weights of its edges
    sum to log₂(n_neighbors + 1).
    """
    n_rows, n_neighbors = neighbor_indices.shape
    excess_distances = (neighbor_distances - neighbor_distances[:, :1]).T.astype(np.float32, order="C")
    lower = np.zeros(n_rows, np.float32)
    upper = MAX_BANDWIDTH_FACTOR * excess_distances[-1] + MIN_BANDWIDTH
    for _ in range(BANDWIDTH_BISECTIONS):
        bandwidths = (lower + upper) / 2
        is_too_wide = np.exp(-excess_distances / bandwidths).sum(axis=0) > np.log2(n_neighbors + 1)
        lower = np.where(is_too_wide, lower, bandwidths)
        upper = np.where(is_too_wide, bandwidths, upper)
    weights = np.exp(-excess_distances / upper).T.ravel()
    row_offsets = n_neighbors * np.arange(n_rows + 1)
    directed = sparse.csr_array((weights, neighbor_indices.ravel(), row_offsets), (n_rows, n_rows))
    return (directed + directed.T - directed * directed.T).tocsr()


def compute_leading_eigenvectors(graph: sparse.csr_array, n_vectors: int) -> np.ndarray:
    """Return the leading eigenvectors of the regularized, normalized adjacency matrix, of shape (n_rows, n_vectors).

    This is Chebyshev-filtered subspace iteration. Lanczos would miss the repeated eigenvalues of a disconnected graph.
    """
    n_rows = graph.shape[0]
    degrees = graph.sum(axis=1)
    added_degree = REGULARIZATION * degrees.mean()
    scales = 1 / np.sqrt(degrees + added_degree)
    edge_scales = scales[graph.indices] * np.repeat(scales, np.diff(graph.indptr))
    adjacency = sparse.csr_array((graph.data * edge_scales, graph.indices, graph.indptr), graph.shape)
    rank_one_factor = (scales * np.sqrt(added_degree / n_rows, dtype=np.float32))[:, None]

    def apply_adjacency(vectors: np.ndarray) -> np.ndarray:
        product = adjacency @ vectors
        product += np.dot(rank_one_factor, rank_one_factor.T @ vectors)  # `dot` uses BLAS for an outer product
        return product

    def apply_filter(previous: np.ndarray, cutoff: float) -> np.ndarray:
        center, radius = (cutoff - 1) / 2, (cutoff + 1) / 2
        n_steps = 1 + int(min(MAX_FILTER_STEPS, FILTER_LOG_GAIN / np.arccosh((1 - center) / radius)))
        current = (apply_adjacency(previous) - center * previous) / radius
        for _ in range(n_steps):
            following = apply_adjacency(current)
            following -= center * current
            following *= 2 / radius
            following -= previous
            previous, current = current, following
        return current

    subspace_size = min(n_rows, n_vectors + max(MIN_OVERSAMPLES, n_vectors // 2))
    vectors = np.random.default_rng(0).standard_normal((n_rows, subspace_size), np.float32)
    cutoff = INITIAL_CUTOFF
    for iteration in range(1, MAX_ITERATIONS + 1):
        previous_leading = vectors[:, -n_vectors:]
        vectors = np.linalg.qr(apply_filter(vectors, cutoff))[0]
        eigenvalues, rotation = np.linalg.eigh(vectors.T @ apply_adjacency(vectors))
        vectors = vectors @ rotation
        cutoff = float(np.clip(eigenvalues[0], 0, MAX_CUTOFF))
        if iteration >= MIN_ITERATIONS:
            overlap = np.square(previous_leading.T @ vectors[:, -n_vectors:]).sum()
            if overlap > n_vectors - SUBSPACE_TOLERANCE * n_vectors:
                break
    return vectors[:, ::-1][:, :n_vectors]
