"""Normalized spectral clustering (Ng, Jordan and Weiss 2001)."""

import numpy as np

from symdis.cluster.base import ClustererParameters, Partition
from symdis.cluster.kmeans import run_kmeans
from symdis.neighbors.space import Space


def run_spectral_clustering(space: Space, parameters: ClustererParameters) -> Partition:
    """Run k-means on the unit-length rows of the spectral embedding of the neighbor graph."""
    embedding = space.compute_spectral_embedding(parameters.n_clusters)
    embedding = embedding / np.linalg.norm(embedding, axis=1, keepdims=True).clip(np.finfo(np.float32).tiny)
    return Partition(run_kmeans(Space.from_points(embedding), parameters).labels)
