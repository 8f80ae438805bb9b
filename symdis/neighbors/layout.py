"""A neighbor embedding: UMAP's stochastic layout of the neighbor graph, with a Cauchy kernel."""

import numpy as np
from scipy import sparse

from symdis.utils.compilation import jit_without_nan

N_LAYOUT_AXES = 5
N_EPOCHS = 60
N_NEGATIVE_SAMPLES = 3
INITIAL_STANDARD_DEVIATION = 3.0
REPULSION_SOFTENING = 0.01  # added to a squared distance, which bounds the repulsion of coincident rows


def compute_graph_layout(graph: sparse.csr_array, initial_points: np.ndarray) -> np.ndarray:
    """Return points of shape (n_rows, `N_LAYOUT_AXES`), starting from the leading axes of `initial_points`."""
    n_rows = graph.shape[0]
    rng = np.random.default_rng(0)
    points = rng.normal(0, REPULSION_SOFTENING, (n_rows, N_LAYOUT_AXES)).astype(np.float32)
    leading_axes = initial_points[:, :N_LAYOUT_AXES]
    points[:, : leading_axes.shape[1]] += leading_axes * (INITIAL_STANDARD_DEVIATION / leading_axes.std())
    sources = np.repeat(np.arange(n_rows, dtype=np.int32), np.diff(graph.indptr))
    negative_samples = rng.integers(n_rows, size=(2 * graph.nnz, N_NEGATIVE_SAMPLES), dtype=np.int32)
    phases = rng.random(graph.nnz, np.float32)
    for epoch in range(N_EPOCHS):
        phases += graph.data  # an edge is sampled whenever its phase passes 1, so in proportion to its weight
        edges = np.flatnonzero(phases >= 1)
        phases[edges] -= 1
        negatives = negative_samples[rng.integers(graph.nnz) :]
        step = np.float32(1 - epoch / N_EPOCHS)
        _apply_forces(points, sources[edges], graph.indices[edges].astype(np.int32), negatives, step)
    return points


@jit_without_nan
def _apply_forces(
    points: np.ndarray, sources: np.ndarray, targets: np.ndarray, negatives: np.ndarray, step: np.float32
) -> None:
    one = np.float32(1)
    for edge in range(len(sources)):
        row = sources[edge]
        for sample in range(-1, N_NEGATIVE_SAMPLES):
            other = targets[edge] if sample < 0 else negatives[edge, sample]
            squared_distance = np.float32(0)
            for axis in range(N_LAYOUT_AXES):
                difference = points[row, axis] - points[other, axis]
                squared_distance += difference * difference
            force = (step + step) / (one + squared_distance)
            if sample < 0:
                for axis in range(N_LAYOUT_AXES):
                    shift = force * (points[row, axis] - points[other, axis]) / (one + one)
                    points[row, axis] -= shift
                    points[other, axis] += shift
            else:
                force /= squared_distance + np.float32(REPULSION_SOFTENING)
                for axis in range(N_LAYOUT_AXES):
                    points[row, axis] += force * (points[row, axis] - points[other, axis])
