"""The paper's many-view run beside stock pymoo MOEAD with a NumPy evaluation, and the memory of a large fit."""

import argparse
import subprocess
import sys
import time

import numpy as np
import pandas as pd
from pymoo.algorithms.moo.moead import MOEAD
from pymoo.core.problem import ElementwiseProblem
from pymoo.decomposition.tchebicheff import Tchebicheff
from pymoo.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.preprocessing import minmax_scale

from symdis import ManyViewClustering
from symdis.datasets.generators import generate
from symdis.manyview.algorithm import weight_vectors
from symdis.manyview.graphs import med
from symdis.study import markdown

LARGE_FIT = """
import resource, time
from sklearn.metrics import adjusted_rand_score
from symdis import ManyViewClustering
from symdis.datasets.generators import generate

X, y = generate("blobs", 100_000, 10, 6, random_state=0)
model = ManyViewClustering(6, views=["euclidean", "med_euclidean", "cosine", "med_cosine"], random_state=0)
started = time.process_time()
ari = adjusted_rand_score(y, model.fit(X).labels_)
print(time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, ari)
"""


class NumpyProblem(ElementwiseProblem):
    """The paper's decoding and objective in NumPy. Stock MOEAD passes no weights, so the views count equally."""

    def __init__(self, X, n_clusters):
        matrices = np.array([cdist(X, X), med(cdist(X, X))], dtype=np.float32)
        matrices /= matrices.max(axis=(1, 2), keepdims=True)
        self.X, self.mean, self.squares, self.k = X, matrices.mean(axis=0), np.square(matrices), n_clusters
        super().__init__(n_var=n_clusters * X.shape[1], n_obj=2, xl=0, xu=1)

    def _evaluate(self, genes, out):
        medoids = cdist(genes.reshape(self.k, -1), self.X).argmin(axis=1)
        members = np.eye(self.k, dtype=np.float32)[self.mean[medoids].argmin(axis=0)]
        out["F"] = (self.squares @ members * members).sum(axis=(1, 2))


def measure_cpu_seconds(function):
    started = time.process_time()
    function()
    return time.process_time() - started


def time_paper_run(n_columns, n_clusters, stock_generations):
    """Stock pymoo costs the same each generation, so a shorter run of it is scaled up to 500."""
    X = minmax_scale(generate("blobs", 1_000, n_columns, n_clusters, random_state=0)[0])
    ManyViewClustering.paper(n_clusters, generations=1).fit(X)  # compiles
    symdis_seconds = measure_cpu_seconds(lambda: ManyViewClustering.paper(n_clusters, random_state=0).fit(X))
    problem, stock = NumpyProblem(X, n_clusters), MOEAD(weight_vectors(2, 100), 10, Tchebicheff())
    stock_seconds = measure_cpu_seconds(lambda: minimize(problem, stock, ("n_gen", stock_generations + 1), seed=0))
    stock_seconds *= 500 / stock_generations
    return {
        "symdis, whole fit (CPU s)": symdis_seconds,
        "stock pymoo (CPU s)": stock_seconds,
        "times as fast": stock_seconds / symdis_seconds,
    }


def measure_large_fit():
    output = subprocess.run([sys.executable, "-c", LARGE_FIT], capture_output=True, text=True, check=True).stdout
    seconds, peak, ari = map(float, output.split())
    return {"CPU s": seconds, "peak GB": peak / (2**30 if sys.platform == "darwin" else 2**20), "ARI": ari}


def main(stock_generations=50):
    runs = {f"{d} columns, {k} clusters": time_paper_run(d, k, stock_generations) for d, k in ((2, 4), (10, 10))}
    print(f"### The paper's run: 100 × 500, 1,000 rows, two views (stock timed on {stock_generations} generations)\n")
    print(markdown(pd.DataFrame(runs).T))
    print(f"\n### A large table\n\n{markdown(pd.DataFrame({'100,000 × 10, four views': measure_large_fit()}).T)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock-generations", type=int, default=50, help="500 times the whole run")
    main(parser.parse_args().stock_generations)
