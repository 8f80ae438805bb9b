"""The clusterers that symdis is compared with. Leiden, UMAP and Genie are no dependencies: install them to compare."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClusterMixin, TransformerMixin
from sklearn.cluster import HDBSCAN, KMeans, SpectralClustering
from sklearn.decomposition import PCA
from sklearn.metrics import silhouette_score
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NeighborhoodComponentsAnalysis, kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from symdis.study import Method

MAX_CLUSTERS = 25


class MixtureByBIC(ClusterMixin, BaseEstimator):
    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y=None):
        fits = (GaussianMixture(k, random_state=self.random_state).fit(X) for k in range(1, MAX_CLUSTERS + 1))
        self.labels_ = min(fits, key=lambda mixture: mixture.bic(X)).predict(X)
        return self


class KMeansBySilhouette(ClusterMixin, BaseEstimator):
    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y=None):
        counts = range(2, MAX_CLUSTERS + 1)
        fits = (KMeans(k, n_init=3, random_state=self.random_state).fit_predict(X) for k in counts)
        self.labels_ = max(fits, key=lambda labels: silhouette_score(X, labels))
        return self


class NCAThenKMeans(ClusterMixin, BaseEstimator):
    def __init__(self, n_clusters=8, random_state=None):
        self.n_clusters = n_clusters
        self.random_state = random_state

    def fit(self, X, y=None, known_labels=None):
        X, known = StandardScaler().fit_transform(X), np.asarray(known_labels) >= 0
        projection = NeighborhoodComponentsAnalysis(random_state=self.random_state).fit(X[known], known_labels[known])
        kmeans = KMeans(self.n_clusters, n_init=10, random_state=self.random_state)
        self.labels_ = kmeans.fit_predict(projection.transform(X))
        return self


class StandardPreprocessor(TransformerMixin, BaseEstimator):
    """The usual preprocessing: medians, logarithms of skewed columns, standardising, one-hot levels and PCA."""

    def __init__(self, n_components=50):
        self.n_components = n_components

    def transform(self, X):
        numbers = X.select_dtypes("number").astype(float)
        numbers = numbers.fillna(numbers.median()).to_numpy()
        is_skewed = (pd.DataFrame(numbers).skew().to_numpy() > 1) & (numbers.min(axis=0) >= 0)
        smallest_positive = np.where(numbers > 0, numbers, np.inf).min(axis=0)
        offsets = np.where(numbers.min(axis=0) == 0, smallest_positive, 0)
        numbers = np.where(is_skewed, np.log(np.abs(numbers) + offsets + 1e-300), numbers)
        blocks = [StandardScaler().fit_transform(numbers)] if numbers.size else []
        if len((categories := X.select_dtypes(exclude="number")).columns):
            blocks.append(pd.get_dummies(categories).to_numpy(float))
        table = np.hstack(blocks)
        return PCA(min(self.n_components, *table.shape), random_state=0).fit_transform(table)

    def fit(self, X, y=None):
        return self


class Leiden(ClusterMixin, BaseEstimator):
    """On 15 neighbours: at resolution 1, or at the one that comes nearest to `n_clusters`."""

    def __init__(self, n_clusters=None, random_state=None):
        self.n_clusters = n_clusters
        self.random_state = random_state

    def fit(self, X, y=None):
        import igraph
        import leidenalg

        graph = igraph.Graph(len(X), np.column_stack(kneighbors_graph(X, 15).nonzero())).simplify()
        low, high, partitions = 1e-3, 1e3, []
        for _ in range(14 if self.n_clusters else 1):
            resolution = (low * high) ** 0.5
            partition_type = leidenalg.RBConfigurationVertexPartition
            partitions.append(
                leidenalg.find_partition(graph, partition_type, resolution_parameter=resolution, seed=self.random_state)
            )
            if len(partitions[-1]) == (self.n_clusters or len(partitions[-1])):
                break
            low, high = (resolution, high) if len(partitions[-1]) < self.n_clusters else (low, resolution)
        self.labels_ = np.array(
            min(partitions, key=lambda partition: abs(len(partition) - (self.n_clusters or 0))).membership
        )
        return self


class UMAPRoute(ClusterMixin, BaseEstimator):
    """UMAP to five dimensions, then k-means with a count or HDBSCAN without."""

    def __init__(self, n_clusters=None, random_state=None):
        self.n_clusters = n_clusters
        self.random_state = random_state

    def fit(self, X, y=None):
        from umap import UMAP

        points = UMAP(n_components=5, min_dist=0, random_state=self.random_state, n_jobs=1).fit_transform(X)
        clusterer = KMeans(self.n_clusters, n_init=10, random_state=self.random_state)
        self.labels_ = (clusterer if self.n_clusters else HDBSCAN(max(5, len(X) // 50), copy=True)).fit_predict(points)
        return self


def list_table_peers(has_n_clusters):
    """Return the peers for data frames with categories, skewed columns and missing values."""
    peers = {"KMeans by silhouette": (KMeansBySilhouette(), None, 50)}
    if has_n_clusters:
        peers = {
            "KMeans, 10 starts": (KMeans(n_init=10), "n_clusters", 50),
            "GaussianMixture, full, on 20 components": (GaussianMixture(n_init=3, reg_covar=1e-3), "n_components", 20),
        }
    n_clusters_parameter = "n_clusters" if has_n_clusters else None
    if find_spec("leidenalg"):
        peers["Leiden" if has_n_clusters else "Leiden, resolution 1"] = Leiden(), n_clusters_parameter, 50
    if find_spec("umap"):
        peers[f"UMAP, then {'k-means' if has_n_clusters else 'HDBSCAN'}"] = UMAPRoute(), n_clusters_parameter, 50
    return {
        name: Method(make_pipeline(StandardPreprocessor(n_components), clusterer), true_k=k)
        for name, (clusterer, k, n_components) in peers.items()
    }


def create_standardized_method(estimator, true_k=None):
    return Method(make_pipeline(StandardScaler(), estimator), true_k=true_k)


def list_peers_with_n_clusters():
    peers = {
        "KMeans, 10 starts": create_standardized_method(KMeans(n_init=10), "n_clusters"),
        "GaussianMixture, full, 5 starts": create_standardized_method(GaussianMixture(n_init=5), "n_components"),
        "GaussianMixture, diagonal, 5 starts": create_standardized_method(
            GaussianMixture(covariance_type="diag", n_init=5), "n_components"
        ),
        "SpectralClustering, 10 neighbours": create_standardized_method(
            SpectralClustering(affinity="nearest_neighbors"), "n_clusters"
        ),
    }
    if find_spec("genieclust"):
        from genieclust import Genie

        peers["Genie"] = create_standardized_method(Genie(), "n_clusters")
    return peers


def list_peers_without_n_clusters():
    return {
        "HDBSCAN": create_standardized_method(HDBSCAN(copy=True)),
        "GaussianMixture by BIC": create_standardized_method(MixtureByBIC()),
        "KMeans by silhouette": create_standardized_method(KMeansBySilhouette()),
    }
