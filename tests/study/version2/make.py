"""The study whose runs and models lie in this directory. symdis 0.2.0.dev0 (b17e3ff) wrote them: `python make.py`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import symdis
from symdis.datasets import add_noise_columns
from symdis.study import Method

ROWS = np.arange(36)
Y = ROWS % 3
X = pd.DataFrame({"a": Y * 10 + ROWS % 5 / 4 + 1, "b": ROWS % 7 / 8 + 1, "c": Y * 3 + ROWS % 4 / 3 + 1})
NEW_ROWS = X[:9] + 0.0625
EVERY_OPERATOR = "max(d0, 0.5*d1) + min(d0, d2)/2 + abs(d0 - d2) + sqrt(square(d0)) + if_nonneg(d0 - d1, d0, d1)"
EVERY_FEATURE = """d[log(x0)] + d[sqrt(x1)] + d[clip(x2, 0, 9)] + d[share(g, 0)] + d[centred(g, 1)] + d[unit(g, 1)]
+ d[axis(g, [0.5, -0.1])] where g = group([x0, x2], [9, 5])"""


def get_known_labels(data, seed):
    return {"known_labels": np.where(ROWS < 6, data.y, -1)}


def count_noisy_columns(run):
    return add_noise_columns(run.data.X.to_numpy(), 2, random_state=0).shape[1]


def create_methods():
    operators, features = (
        symdis.Dissimilarity.parse(text, feature_names=list(X)) for text in (EVERY_OPERATOR, EVERY_FEATURE)
    )
    return {
        "evolved": symdis.EvolvedClustering(),
        "supervised": Method(symdis.EvolvedClustering(generations=1), "n_clusters", fit_params=get_known_labels),
        "paper": symdis.EvolvedClustering.paper("kmeans", 3, population_size=8, generations=2),
        "operators": Method(symdis.DissimilarityClustering(operators, clusterer="kmeans"), true_k="n_clusters"),
        "features": symdis.DissimilarityClustering(features, n_clusters=3),
        "pipeline": make_pipeline(
            StandardScaler(),
            symdis.DissimilarityClustering(
                clusterer=AgglomerativeClustering(3, metric="precomputed", linkage="average")
            ),
        ),
        "views": symdis.ManyViewClustering(3, generations=3),
        "k-means": Method(KMeans(3), measures={"column_count": count_noisy_columns}),
    }


def run_study(output_directory, **options):
    return symdis.study({"steps": (X, Y)}, create_methods(), 1, output_directory, n_jobs=1, **options)


if __name__ == "__main__":
    directory = Path(__file__).parent
    result = run_study(directory, keep_models=True)
    predictions = {name: result.run("steps", name).estimator.predict(NEW_ROWS).tolist() for name in create_methods()}
    (directory / "predictions.txt").write_text(json.dumps(predictions) + "\n")
