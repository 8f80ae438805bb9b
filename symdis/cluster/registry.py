"""The clusterers by name, and an adapter that gives a scikit-learn clusterer the same interface."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone

from symdis.cluster.base import ClustererParameters, Partition
from symdis.cluster.hdbscan import run_hdbscan
from symdis.cluster.kmeans import run_kmeans
from symdis.cluster.linkage import run_graph_clustering, run_robust_linkage, run_single_linkage
from symdis.cluster.mixtures import run_adaptive_kmeans, run_diagonal_mixture
from symdis.cluster.spectral import run_spectral_clustering
from symdis.neighbors.space import Space
from symdis.utils.validation import validate_choice

BANDWIDTH_NEIGHBOR = 7  # the Gaussian kernel's bandwidth is the mean distance to the neighbor of this rank


class Clusterer(NamedTuple):
    run: Callable[[Space, ClustererParameters], Partition]
    needs_n_clusters: bool = True
    reads_all_pairs: bool = True
    parameters: str = ""  # the repr of a scikit-learn clusterer


CLUSTERERS = {
    "kmeans": Clusterer(run_kmeans, reads_all_pairs=False),
    "adaptive_kmeans": Clusterer(run_adaptive_kmeans, reads_all_pairs=False),
    "mixture": Clusterer(run_diagonal_mixture, reads_all_pairs=False),
    "spectral": Clusterer(run_spectral_clustering),
    "robust_linkage": Clusterer(run_robust_linkage),
    "agglomerative": Clusterer(run_single_linkage),
    "hdbscan": Clusterer(run_hdbscan, needs_n_clusters=False),
    "graph": Clusterer(run_graph_clustering, needs_n_clusters=False),
}
AUTO_CLUSTERERS = ("kmeans", "adaptive_kmeans", "mixture", "spectral", "robust_linkage")


def resolve_clusterers(clusterer: Any, *, allow_auto: bool = False) -> dict[str, Clusterer]:
    """Return the clusterers, by name, for a key of `CLUSTERERS`, a scikit-learn clusterer or, if allowed, "auto"."""
    if hasattr(clusterer, "fit_predict") and not isinstance(clusterer, type):
        return {type(clusterer).__name__: _adapt_estimator(clusterer)}
    validate_choice("clusterer", clusterer, ["auto", *CLUSTERERS] if allow_auto else list(CLUSTERERS))
    names = AUTO_CLUSTERERS if clusterer == "auto" else [clusterer]
    return {name: CLUSTERERS[name] for name in names}


def _adapt_estimator(estimator: BaseEstimator) -> Clusterer:
    """Wrap a scikit-learn clusterer to run on the precomputed matrix. A requested n_clusters overrides its own."""
    estimator_parameters = estimator.get_params()
    overrides: dict[str, Any]
    needs_similarities = False
    if estimator_parameters.get("affinity") in ("nearest_neighbors", "precomputed_nearest_neighbors"):
        overrides = {"affinity": "precomputed_nearest_neighbors"}
    elif "affinity" in estimator_parameters:
        overrides = {"affinity": "precomputed"}
        needs_similarities = True
    elif "metric" in estimator_parameters:
        overrides = {"metric": "precomputed"}
    else:
        raise ValueError(
            f"{type(estimator).__name__} cannot cluster under a formula: "
            "it has no metric or affinity parameter that takes a precomputed matrix."
        )
    if estimator_parameters.get("copy") == "warn":
        overrides["copy"] = False  # the matrix is already a copy

    def run_estimator(space: Space, parameters: ClustererParameters) -> Partition:
        model = clone(estimator).set_params(**overrides)
        if parameters.n_clusters and estimator_parameters.get("n_clusters"):
            model.set_params(n_clusters=parameters.n_clusters)
        if estimator_parameters.get("random_state", 0) is None:
            model.set_params(random_state=parameters.seed)  # equal formulas must get equal scores
        matrix = space.compute_matrix().astype(np.float64) + space.compute_shift()
        np.fill_diagonal(matrix, 0)
        if needs_similarities:
            bandwidth = _estimate_bandwidth(space)
            has_kernel = "gamma" in estimator_parameters
            matrix = np.exp(-0.5 * np.square(matrix / bandwidth)) if has_kernel else -np.square(matrix)
        return Partition(np.maximum(model.fit_predict(matrix), -1).astype(np.int64))

    return Clusterer(run_estimator, needs_n_clusters=False, parameters=repr(estimator))


def _estimate_bandwidth(space: Space) -> float:
    bandwidth = np.mean(space.find_neighbors(BANDWIDTH_NEIGHBOR).distances[:, -1]) + space.compute_shift()
    return 1.0 if bandwidth == 0 else bandwidth
