"""Record fixed-seed labels and formulas, and check that a change leaves them as they were.

python studies/regression.py record              # before the change
python studies/regression.py check               # after it; exits with 1 if any result differs
python studies/regression.py check views paper   # only the cases whose names start so

Another processor or library version can round differently, so the record is kept in runs/ and not in the repository.
"""

import argparse
import hashlib
import json
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import datasets

from symdis import DissimilarityClustering, EvolvedClustering, ManyViewClustering
from symdis.datasets import add_noise_columns, generate

DEFAULT_RECORD = Path(__file__).resolve().parent.parent / "runs" / "regression.json"
GENERATED_FAMILIES = ("blobs", "heavy_tails", "ellipsoids", "curves", "shares", "ratios", "tilted", "bad_cells")
CLUSTERERS = ("kmeans", "adaptive_kmeans", "mixture", "spectral", "robust_linkage", "agglomerative", "hdbscan", "graph")


def generate_mixed_table(row_count=300):
    """Return a data frame with skewed, cyclic, categorical, one-hot and missing values, a rare level and an outlier."""
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=row_count)
    table = pd.DataFrame(
        {
            "customer_id": np.arange(row_count),
            "spend": rng.lognormal(1.5 * group, 0.4),
            "visits": rng.poisson(np.array([2, 20, 6])[group]).astype(float),
            "hour": rng.normal(8 * group, 2) % 24,
            "plan": np.where(rng.random(row_count) < 0.9, np.array(["basic", "plus", "plus"])[group], "trial"),
        }
    )
    table.loc[rng.random(row_count) < 0.1, "visits"] = np.nan
    table.loc[5, ["spend", "plan"]] = [12_345.6, "staff"]
    return table.join(pd.get_dummies(rng.integers(3, size=row_count), prefix="region", dtype=int))


def generate_counts(row_count=200, column_count=300):
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.15, 1, (4, column_count))
    return sparse.csr_array(rng.poisson(rates[rng.integers(4, size=row_count)]).astype(float))


def build_cases():
    """Return, by name, an estimator, its input and the keyword arguments of `fit`."""
    evolved, views = partial(EvolvedClustering, random_state=0), partial(ManyViewClustering, random_state=0)
    wine, cultivars = datasets.load_wine(return_X_y=True, as_frame=True)
    moons, mixed = datasets.make_moons(240, noise=0.05, random_state=0)[0], generate_mixed_table()
    digits, counts = datasets.load_digits().data[:400], generate_counts()
    known_labels = np.where(np.arange(len(wine)) % 9 == 0, cultivars, -1)
    halves = [wine.to_numpy()[:, :7], wine.to_numpy()[:, 7:]]
    keyed = {"early": mixed.iloc[:260, :3], "late": mixed.iloc[30:, [0, 3, 4]]}

    cases = {
        "default wine": (evolved(), wine, {}),
        "default iris": (evolved((2, 5), min_share=0.1), datasets.load_iris().data, {}),
        "default cancer": (evolved(2, metric_only=True), datasets.load_breast_cancer().data, {}),
        "default digits": (evolved(10), digits, {}),
        "default moons": (evolved(), add_noise_columns(moons, 6, random_state=0), {}),
        "default noise": (evolved(), np.random.default_rng(0).normal(size=(150, 5)), {}),
        "default mixed": (evolved(), mixed, {}),
        "default cyclic": (evolved(3, cyclic={"hour": 24}), mixed, {"sample_weight": 1.0 + mixed.index % 4}),
        "default counts": (evolved(4), counts, {}),
        "default wide": (evolved(3), generate("blobs", 80, 600, 3, random_state=0)[0], {}),
        "default sampled": (evolved(5, sample_size=400), generate("blobs", 30_000, 6, 5, random_state=0)[0], {}),
        "default known": (evolved(), wine, {"known_labels": known_labels}),
        "default links": (evolved(3), wine, {"must_link": [(0, 5), (70, 80)], "cannot_link": [(0, 70)]}),
        "default previous": (evolved(), wine, {"previous": DissimilarityClustering(n_clusters=3).fit(wine)}),
        "default start": (evolved(3, initial_formulas=["d6 + d[log(x12)]", "d0 + d9"]), wine, {}),
        "silhouette": (evolved(fitness="silhouette", generations=3, population_size=16), wine, {}),
        "unguided": (evolved(3, guided=False, generations=3, population_size=16), wine, {}),
        "views wine": (views(), wine, {}),
        "views moons": (views(2), moons, {}),
        "views mixed": (views(3, cyclic={"hour": 24}, sample_size=200), mixed, {}),
        "views tables": (views(), halves, {}),
        "views unfused": (views(3, fusion=False), halves, {}),
        "views keyed": (views(3, key="customer_id"), keyed, {}),
        "views counts": (views(4), counts, {}),
        "views precomputed": (views(3, views="precomputed"), [cdist(half, half) for half in halves], {}),
        "views paper": (ManyViewClustering.paper(2, generations=20, random_state=0), moons, {}),
        "fixed cosine": (DissimilarityClustering("cosine", n_clusters=4), counts, {}),
    }
    for index, family in enumerate(GENERATED_FAMILIES):
        X, _ = generate(family, 240, 8, 4, random_state=0)
        cases[f"default {family}"] = evolved(4 if index % 2 else None), X, {}
    for clusterer in ("kmeans", "graph", "hdbscan", "agglomerative"):
        model = EvolvedClustering.paper(clusterer, 3, population_size=24, generations=3, random_state=0)
        cases[f"paper {clusterer}"] = model, wine, {}
    for clusterer in CLUSTERERS:
        cases[f"fixed {clusterer}"] = DissimilarityClustering(clusterer=clusterer, n_clusters=3), mixed, {}
    return cases


def compute_digest(value):
    text = repr(value.tolist()) if isinstance(value, np.ndarray) else str(value)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def fit_and_summarize(model, X, fit_parameters):
    """Return a digest of each result of the fit."""
    model.fit(X, **fit_parameters)
    results = {"labels": model.labels_, "formula": model.dissimilarity_}
    results["descriptions"] = model.describe().to_csv(float_format="%.6g")
    results["memberships"] = model.predict_proba(X).round(6)
    if isinstance(model, EvolvedClustering):
        results["alternatives"] = model.alternatives_.to_csv(float_format="%.6g")
        results["formulas"] = model.formulas_.to_csv(float_format="%.6g")
    if isinstance(model, ManyViewClustering):
        results["front"] = np.asarray(model.front_.labels)
        results["view_weights"] = model.view_weights_.round(6)
    return {name: compute_digest(value) for name, value in results.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("prefixes", nargs="*", default=[""], metavar="PREFIX")
    parser.add_argument("--record", type=Path, default=DEFAULT_RECORD, help="default: runs/regression.json")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    cases = {name: case for name, case in build_cases().items() if name.startswith(tuple(arguments.prefixes))}
    actual = {name: fit_and_summarize(*case) for name, case in cases.items()}
    if arguments.action == "record":
        arguments.record.parent.mkdir(parents=True, exist_ok=True)
        arguments.record.write_text(json.dumps(actual, indent=1))
        return
    expected = json.loads(arguments.record.read_text())
    changed = [
        f"{name}: {part}" for name in actual for part in actual[name] if actual[name][part] != expected[name][part]
    ]
    print("\n".join([*changed, f"{len(actual)} cases checked, {len(changed)} results changed."]))
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
