"""Write the version 2 models and their expected results. Only release b17e3ff can run `main`."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist

import symdis

DIRECTORY = Path(__file__).parent


def generate_table():
    """Return 120 rows in three clusters with every column kind, missing values, an outlier and a rare level."""
    rng = np.random.default_rng(0)
    group = np.arange(120) % 3
    table = pd.DataFrame(
        {
            "name": [f"row {index}" for index in range(120)],
            "length": (rng.normal(size=120) + 9 * group).round(2),
            "mass": rng.lognormal(3 * (group == 1), 0.4).round(2),
            "hour": (rng.normal(8 * group, 1) % 24).round(1),
            "site": np.array(["north", "south", "south"])[group],
        }
    )
    table.loc[[4, 100], "mass"] = np.nan
    table.loc[[7, 101], "site"] = ["east", "west"]
    table.loc[102, ["length", "mass"]] = [900, 4000]
    return table


def get_inputs(name):
    """Return the training input and the new input of the model `name`."""
    table = generate_table()
    frames = table[:90], table[60:]
    arrays = [frame[["length", "mass"]].fillna(1).to_numpy() for frame in frames]
    if name == "views_precomputed":
        return [[cdist(rows, arrays[0], metric) for metric in ("euclidean", "cityblock")] for rows in arrays]
    if name == "views_sparse":
        return [[rows, sparse.csr_array(1.0 * (rows[:, :1] // 0.7 == np.arange(-4, 32)))] for rows in arrays]
    if name == "views_key":
        return [{"a": frame[["name", "length"]], "b": frame[["name", "mass", "site"]][5:]} for frame in frames]
    return arrays if name in ("cosine", "paper", "views_paper") else frames


def main():
    warnings.simplefilter("ignore")
    fixed, views = symdis.DissimilarityClustering, symdis.ManyViewClustering
    quick, cyclic = {"generations": 2, "random_state": 0}, {"cyclic": {"hour": 24}}
    axis, share = "axis(group([x1, x2], [9, 5]), [0.5, -0.1])", "share(group([x1, x2], [9, 5]), 0)"
    text = f"d[x1] + d[log(x2 + 1)] + d[clip(x1, 0, 9)] + d[{axis}] + d[{share}] + d[sqrt(x2)]"
    models = {
        "evolved": symdis.EvolvedClustering(**quick),
        "evolved_cyclic": symdis.EvolvedClustering(3, **cyclic, **quick),
        "paper": symdis.EvolvedClustering.paper("kmeans", 3, population_size=12, **quick),
        "features": fixed(text, clusterer="mixture", n_clusters=3),
        "prototypes": fixed(clusterer="spectral", n_clusters=3, **cyclic),
        "hdbscan": fixed(clusterer="hdbscan"),
        "cosine": fixed("cosine", n_clusters=3),
        "views_default": views(3, **cyclic, **quick),
        "views_key": views(3, key="name", **quick),
        "views_paper": views.paper(3, ["euclidean", "med_euclidean"], **quick),
        "views_precomputed": views(3, views="precomputed", **quick),
        "views_sparse": views(3, **quick),
    }
    expected = {}
    for name, model in models.items():
        training_input, new_input = get_inputs(name)
        model.fit(training_input).save(DIRECTORY / f"{name}.json")
        expected[name] = {"training_labels": model.labels_.tolist(), "labels": model.predict(new_input).tolist()}
        if name.startswith("views"):
            expected[name]["front"] = np.asarray(model.front_.labels).tolist()
        else:
            expected[name]["rules"] = model.describe()["rule"].tolist()
            expected[name]["confidence"] = model.predict_proba(new_input).max(axis=1).round(6).tolist()
            expected[name]["alternatives"] = sorted(getattr(model, "alternative_models_", None) or {})
    (DIRECTORY / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
