"""Write the version 2 checkpoints. Only release b17e3ff can run `main`."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_wine

from symdis import EvolvedClustering


def get_input(name):
    """Return the wine table; for "categories", with a category of which two levels are rare."""
    table = load_wine(as_frame=True).data
    if name != "categories":
        return table
    levels = np.where(table["proline"] > 750, "high", "low").astype(object)
    levels[[3, 90, 91]] = ["single", "pair", "pair"]
    return table.assign(grade=levels)


def create_model(name, **parameters):
    parameters = {"n_clusters": 3, "patience": None, "random_state": 0, **parameters}
    if name == "paper":
        return EvolvedClustering.paper(population_size=24, **parameters)
    return EvolvedClustering(**parameters)


def main():
    for name in ("default", "categories", "paper"):
        path = Path(__file__).parent / f"{name}.json"
        create_model(name, generations=2, checkpoint=path).fit(get_input(name))


if __name__ == "__main__":
    main()
