"""ManyViewClustering's defaults beside its peers, and with each of its parts taken away.

Every method but one is given the true number of clusters. The group "generated" has two sets from each of the
generators' families.
"""

from dataclasses import replace

import common
import numpy as np
from manyview_paper import compute_best_front_ari
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize, scale

from symdis import ManyViewClustering, datasets
from symdis.datasets.generators import FAMILIES, generate
from symdis.study import Method, markdown

GROUPS = {group: datasets.names(group) for group in ("views-synthetic", "views-real", "multiview", "multiview-hard")}
SHAPES = {
    f"{family}/{n_columns}": (family, 400, n_columns, n_clusters)
    for family in FAMILIES
    for n_columns, n_clusters in ((3, 4), (12, 6))
}
GROUPS["generated"] = list(SHAPES)


def list_tables(X):
    return X if isinstance(X, list) else [X]


def normalize_table(table):
    return normalize(table) if np.mean(table == 0) > 0.9 else scale(table)


class Peer(ClusterMixin, BaseEstimator):
    def __init__(self, n_clusters=2, random_state=None):
        self.n_clusters, self.random_state = n_clusters, random_state


class Spectral(Peer):
    """Spectral clustering on the 10-neighbour graph of the tables' mean distance."""

    def fit(self, X, y=None):
        matrices = (pairwise_distances(normalize_table(table)) for table in list_tables(X))
        graph = kneighbors_graph(sum(matrix / matrix.mean() for matrix in matrices), 10, metric="precomputed")
        model = SpectralClustering(affinity="precomputed", **self.get_params())
        self.labels_ = model.fit_predict((graph + graph.T) / 2)
        return self


class JoinedKMeans(Peer):
    """k-means on 30 principal components of each table. Several tables get equal variance, and their rows length 1."""

    def fit(self, X, y=None):
        parts = [
            PCA(min(30, *table.shape), random_state=0).fit_transform(normalize_table(table)) for table in list_tables(X)
        ]
        points = normalize(np.hstack([part / np.linalg.norm(part) for part in parts])) if parts[1:] else parts[0]
        self.labels_ = KMeans(n_init=10, **self.get_params()).fit_predict(points)
        return self


class WithNoise(ManyViewClustering):
    """Also sees a table of pure noise: 20 normal columns for an even seed, 2 uniform ones for an odd seed."""

    def fit(self, X, y=None):
        rng, n_rows = np.random.default_rng(self.random_state), len(list_tables(X)[0])
        noise = rng.random((n_rows, 2)) if self.random_state % 2 else rng.normal(size=(n_rows, 20))
        return super().fit([*list_tables(X), noise])


class WithAbsentRows(ManyViewClustering):
    """A random 30% of the rows each lack one table, drawn at random. A lone table stays whole."""

    def fit(self, X, y=None):
        if not isinstance(X, list):
            return super().fit(X)
        rng, n_rows = np.random.default_rng(self.random_state), len(X[0])
        absent_table_indices = np.where(rng.permutation(n_rows) < 0.3 * n_rows, rng.integers(len(X), size=n_rows), -1)
        return super().fit(
            [np.where(absent_table_indices[:, None] == index, np.nan, table) for index, table in enumerate(X)]
        )


class OneView(ManyViewClustering):
    """Sees the Euclidean distance on all the tables' columns side by side."""

    def fit(self, X, y=None):
        return super().fit(np.hstack(list_tables(X)))


class Unrefined(ManyViewClustering):
    def _build_settings(self, seed):
        return replace(super()._build_settings(seed), use_local_search=False)


ESTIMATORS_WITH_N_CLUSTERS = {
    "symdis": ManyViewClustering(),
    "spectral": Spectral(),
    "joined k-means": JoinedKMeans(),
    "a noise view": WithNoise(),
    "absent rows": WithAbsentRows(),
    "one view": OneView(views="euclidean"),
    "no fusion": ManyViewClustering(fusion=False),
    "no refinement": Unrefined(),
    "no generations": ManyViewClustering(generations=0),
    "neither": Unrefined(generations=0),
}
METHODS = {name: Method(estimator, true_k="n_clusters") for name, estimator in ESTIMATORS_WITH_N_CLUSTERS.items()}
METHODS["count not given"] = Method(ManyViewClustering())


def get_front_size(run):
    return None if run.front is None else len(run.front.scores)


def main():
    group_by_set = {name: group for group, names in GROUPS.items() for name in names}
    parser = common.create_parser(__doc__, name="manyview", sets=group_by_set, seeds=3)
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS), help="default: all")
    arguments = parser.parse_args()
    sets = {
        name: generate(*SHAPES[name], separation=4.5, random_state=2027) if name in SHAPES else datasets.load(name)
        for name in arguments.sets
    }
    methods = {name: METHODS[name] for name in arguments.methods}
    result = common.run_study(
        arguments, sets, methods, {"best_ari": compute_best_front_ari, "front_size": get_front_size}
    )
    titles = {"ari": "Mean ARI", "best_ari": "Best on the front, by the true labels", "front_size": "Size of the front"}
    for measure, title in titles.items():
        print(f"### {title}\n\n{markdown(result.means(measure).groupby(group_by_set, sort=False).mean().T)}\n")
    print(f"### Mean ARI by set\n\n{markdown(result.means('ari'))}")


if __name__ == "__main__":
    main()
