"""Two slower ways to score a formula under the published protocol, as baselines."""

import operator

import hdbscan
import numpy as np
import sympy
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import silhouette_score
from sklearn.neighbors import kneighbors_graph

COMMON_OPERATORS = {"Add": operator.add, "Subtract": operator.sub, "Multiply": operator.mul, "Absolute": abs}
ARRAY_OPERATORS = COMMON_OPERATORS | {
    "Divide": lambda a, b: np.where(b == 0, 1, np.divide(a, b)),
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "IfNonneg": lambda c, a, b: np.where(c >= 0, a, b),
}
SCALAR_OPERATORS = COMMON_OPERATORS | {
    "Divide": lambda a, b: a / b if b else 1.0,
    "Maximum": max,
    "Minimum": min,
    "IfNonneg": lambda c, a, b: a if c >= 0 else b,
}


def lambdify_formula(formula, n_columns, functions):
    symbols = sympy.symbols(f"d:{n_columns}")

    def convert_node(node):
        if node.args:
            return sympy.Function(f"op{type(node).__name__}")(*map(convert_node, node.args))
        return symbols[node.index] if node.columns else sympy.Float(node.value)

    return sympy.lambdify(
        symbols, convert_node(formula), [{f"op{name}": function for name, function in functions.items()}]
    )


class BaselineScorer:
    def __init__(self, X, clusterer, n_clusters):
        self.X, self.clusterer, self.n_clusters = X, clusterer, n_clusters
        self.differences = [pdist(column[:, None]) for column in X.T]
        self.squared = cdist(X, X, "sqeuclidean")

    def score_vectorized(self, formula):
        """Use lambdify, whole-array NumPy on precomputed differences, then scikit-learn or hdbscan."""
        with np.errstate(all="ignore"):
            values = lambdify_formula(formula, self.X.shape[1], ARRAY_OPERATORS)(*self.differences)
        return self.score_labels(self.cluster_distances(np.broadcast_to(values, self.differences[0].shape)))

    def score_with_callback(self, formula):
        """Call Python for each pair, as in the paper."""
        function = lambdify_formula(formula, self.X.shape[1], SCALAR_OPERATORS)

        def compute_distance(u, v):
            return function(*np.abs(u - v).tolist())

        return self.score_labels(
            self.run_kmeans(compute_distance)
            if self.clusterer == "kmeans"
            else self.cluster_distances(pdist(self.X, compute_distance))
        )

    def cluster_distances(self, condensed):
        matrix = squareform(condensed - min(0, condensed.min()))
        if self.clusterer == "hdbscan":
            return hdbscan.HDBSCAN(metric="precomputed").fit_predict(matrix)
        if self.clusterer == "graph":
            return connected_components(kneighbors_graph(matrix, 3, metric="precomputed"))[1]
        return AgglomerativeClustering(self.n_clusters, metric="precomputed", linkage="single").fit_predict(matrix)

    def run_kmeans(self, compute_distance):
        X, rng = self.X, np.random.default_rng(0)
        centres, nearest, labels = X[:1], np.inf, None
        while len(centres) < self.n_clusters:
            nearest = np.minimum(nearest, cdist(X, centres[-1:], compute_distance)[:, 0])
            weights = np.square(nearest - min(0, nearest.min())) + 1e-12
            centres = np.vstack([centres, rng.choice(X, p=weights / weights.sum())])
        for _ in range(30):
            previous, labels = labels, cdist(X, centres, compute_distance).argmin(axis=1)
            if np.array_equal(previous, labels):
                break
            for label in set(labels):
                centres[label] = X[labels == label].mean(axis=0)
        return labels

    def score_labels(self, labels):
        is_valid = 1 < len(set(labels)) < len(labels)
        return silhouette_score(self.squared, labels, metric="precomputed") if is_valid else -np.inf
