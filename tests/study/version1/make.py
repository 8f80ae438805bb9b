"""The study whose runs lie in this folder. symdis 0.1.0 wrote them: `python make.py`."""

from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans

import symdis
from symdis.study import Method

ROWS = np.arange(24)
X, Y = np.column_stack([ROWS % 3 * 10 + ROWS % 5 / 4, ROWS % 7 / 8]), ROWS % 3


def study(out, data=X, **options):
    formula = symdis.Dissimilarity.parse("max(d0, 0.5*d1)", gaps={1: 0.25})
    methods = {
        "evolved": symdis.EvolvedClustering(),
        "paper": symdis.EvolvedClustering.paper("kmeans", 3, population_size=8, generations=2),
        "fixed": Method(symdis.DissimilarityClustering(formula, clusterer="kmeans"), true_k="n_clusters"),
        "views": symdis.ManyViewClustering(3),
        "k-means": Method(KMeans(3), measures={"inertia": lambda run: run.model.inertia_}),
    }
    return symdis.study({"steps": (data, Y)}, methods, [0, 1], out, n_jobs=1, **options)


if __name__ == "__main__":
    study(Path(__file__).parent)
