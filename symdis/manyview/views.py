"""Derive the requested views from base views: whitened, maximum edge, diffusion and mixture distances."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from symdis.manyview.base_views import ViewMatrix
from symdis.manyview.graphs import DiffusionMap, med
from symdis.manyview.specs import COVARIANCE_TYPES
from symdis.neighbors.embeddings import compute_euclidean_distances

_TIE_BREAK_WEIGHT = 0.05  # of the base view, added where a view collapses whole clusters to points
_MIXTURE_VARIANCE_FLOOR = 0.02  # relative to the columns' mean variance
_MIXTURE_INIT_COUNT = 4


class ViewSet:
    """Views of the sampled rows. Diffusion and mixture views depend on the number of clusters.

    Parameters
    ----------
    views : sequence of (str, ViewMatrix)
        Each view's type, and the base view that it is derived from.
    max_clusters : int
        The largest argument of `compute_matrices`.
    seed : int
    """

    def __init__(self, views: Sequence[tuple[str, ViewMatrix]], max_clusters: int, seed: int) -> None:
        self._shape = len(views), *views[0][1].matrix.shape
        self._factories = [_create_factory(view_type, base, max_clusters, seed) for view_type, base in views]

    def compute_matrices(self, n_clusters: int) -> np.ndarray:
        """Return float32 matrices of shape (n_views, n_rows, n_rows), each divided by its maximum."""
        matrices = np.empty(self._shape, dtype=np.float32)
        for output, compute_matrix in zip(matrices, self._factories, strict=True):
            matrix = compute_matrix(n_clusters)
            np.divide(matrix, matrix.max(), out=output)
        return matrices


def _create_factory(view_type: str, base: ViewMatrix, max_clusters: int, seed: int) -> Callable[[int], np.ndarray]:
    """Return a function from the number of clusters to the view's matrix. Work that all numbers share is done once."""
    if view_type in COVARIANCE_TYPES:
        covariance_type = COVARIANCE_TYPES[view_type]
        points = base.reduced_points if covariance_type == "full" else base.informative_points
        return lambda n_clusters: (
            _compute_mixture_distances(points, n_clusters, covariance_type, seed) + _TIE_BREAK_WEIGHT * base.matrix
        )
    matrix = base.whitened_matrix if view_type.endswith("whitened") else base.matrix
    if view_type.startswith("diffusion_"):
        diffusion_map = DiffusionMap.fit(matrix, max_clusters)
        return lambda n_clusters: diffusion_map.compute_distances(n_clusters) + _TIE_BREAK_WEIGHT * base.matrix
    if view_type.startswith("med_"):
        matrix = med(matrix)
    return lambda _: matrix


def _compute_mixture_distances(points: np.ndarray, n_clusters: int, covariance_type: str, seed: int) -> np.ndarray:
    """Return the Hellinger distances between the rows' posteriors in a mixture of `n_clusters` Gaussians."""
    points = points / np.sqrt(points.var(axis=0).mean())
    mixture = GaussianMixture(
        n_clusters,
        covariance_type=covariance_type,
        reg_covar=_MIXTURE_VARIANCE_FLOOR,
        n_init=_MIXTURE_INIT_COUNT,
        random_state=seed,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # an approximate fit is still a valid view
        posteriors = mixture.fit(points).predict_proba(points)
    return compute_euclidean_distances(np.sqrt(posteriors))
