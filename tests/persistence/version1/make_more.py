"""Write further version 1 models beside this file. Only symdis 0.1.0 can run `main`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

import symdis

HERE = Path(__file__).parent


def inputs(name):
    """The model's training input, and new rows with strays, missing values and an unseen level."""
    frame = pd.read_csv(HERE / "table.csv").assign(tall=lambda rows: rows["length"] > 9)
    new = frame[30:].assign(length=frame["length"] + 4.4 * (frame.index % 4 == 0))
    new.loc[[51, 52], "site"] = ["west", np.nan]
    new.loc[[53, 54], ["length", "mass"]] = [[np.nan, np.nan], [90, -40]]
    old, X, Y = frame[:30], *(rows[["length", "mass"]].fillna(0).to_numpy() for rows in (frame[:30], new))
    if name == "views_precomputed":
        return [[cdist(rows, X, metric) for metric in ("euclidean", "cityblock")] for rows in (X, Y)]
    if name == "views_sparse":
        return [[rows, sparse.csr_array(1.0 * (rows[:, :1] // 1.5 == np.arange(-2, 14)))] for rows in (X, Y)]
    return (X, Y) if name in ("cosine", "paper") else (old, new)


def main():
    from symdis.estimators.roles import with_roles

    fixed, views, site = symdis.DissimilarityClustering, symdis.ManyViewClustering, {"categorical": ["site"]}
    quick = {"generations": 2, "random_state": 0}
    formula = symdis.Dissimilarity.parse("max(d1, d2/2) + 3*d3", 5, categorical=[3], gaps={2: 1.5})
    models = {
        "adaptive_kmeans": fixed(formula, clusterer="adaptive_kmeans", n_clusters=3),
        "cosine": fixed("cosine", n_clusters=3),
        "hdbscan": fixed(clusterer="hdbscan", min_cluster_size=4),
        "linkage": fixed("chebyshev", clusterer="robust_linkage", n_clusters=3, **site),
        "excluded": fixed(n_clusters=3),
        "paper": symdis.EvolvedClustering.paper("kmeans", 3, population_size=12, **quick),
        "views_default": views(3, **site, **quick),
        "views_formula": views(3, views=[formula, "cosine"], **site, **quick),
        "views_precomputed": views(3, views="precomputed", **quick),
        "views_sparse": views(3, **quick),
    }
    labels = {}
    for name, model in models.items():
        old, new = inputs(name)
        model.fit(with_roles(old, leave_out={"length": "excluded"}) if name == "excluded" else old)
        model.save(HERE / f"{name}.json")
        labels[name] = model.predict(new).tolist()
    (HERE / "more_labels.json").write_text(json.dumps(labels) + "\n")


if __name__ == "__main__":
    main()
