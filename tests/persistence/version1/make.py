"""Write the version 1 models beside this file. After a release they must never be written again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import symdis

HERE = Path(__file__).parent


def main():
    rng = np.random.default_rng(0)
    group = np.arange(60) % 3
    frame = pd.DataFrame(
        {
            "name": [f"row {at}" for at in range(60)],
            "length": (rng.normal(size=60) + 9 * group).round(2),
            "mass": (rng.normal(size=60) + 9 * (group == 1)).round(2),
            "site": np.array(["north", "south", "south"])[group],
        }
    )
    frame.loc[[4, 50], "mass"] = np.nan
    frame.to_csv(HERE / "table.csv", index=False)
    common = {"n_clusters": 3, "categorical": ["site"], "random_state": 0}
    models = {
        "evolved": symdis.EvolvedClustering(generations=2, **common),
        "fixed": symdis.DissimilarityClustering("manhattan", clusterer="agglomerative", **common),
        "many_view": symdis.ManyViewClustering(views=["euclidean", "manhattan"], generations=3, **common),
    }
    labels = {}
    for name, model in models.items():
        model.fit(frame[:45]).save(HERE / f"{name}.json")
        labels[name] = model.predict(frame).tolist()
    (HERE / "labels.json").write_text(json.dumps(labels) + "\n")


if __name__ == "__main__":
    main()
