"""Compare the mean confidence with the accuracy against the generating components, on overlapping Gaussians.

Usage: python studies/calibration.py [TABLE_COUNT [FIRST_SEED]]. Seeds below 2,000 were used to develop the method.
"""

import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import pdist, squareform
from scipy.stats import special_ortho_group
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics.cluster import contingency_matrix

from symdis import DissimilarityClustering, EvolvedClustering, ManyViewClustering
from symdis.study import markdown

ESTIMATORS = (DissimilarityClustering, EvolvedClustering, ManyViewClustering)
SEPARATIONS = (1.5, 2, 2.5, 3, 4, 6)  # from a mean to the nearest other, in standard deviations
COLUMN_COUNTS = (2, 3, 5, 10, 20)
ROW_COUNTS = (300, 600, 1_200, 3_000)
MAX_CLUSTERS = 6
MAX_SIZE_RATIO = 4
TOLERANCE = 0.05
TABLE_COUNT, FIRST_SEED = 60, 2_000


def generate_gaussians(seed: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Return a table, its components and their separation. A quarter of the tables have correlated columns."""
    rng = np.random.default_rng(seed)
    separation = SEPARATIONS[seed % len(SEPARATIONS)]
    n_clusters, n_columns, n_rows = rng.integers(2, MAX_CLUSTERS + 1), rng.choice(COLUMN_COUNTS), rng.choice(ROW_COUNTS)
    means = rng.normal(size=(n_clusters, n_columns))
    if rng.random() < 0.5:  # the remaining columns are noise
        means[:, 2:] = 0
    distances = squareform(pdist(means)) + np.diag(np.full(n_clusters, np.inf))
    means *= separation / np.median(distances.min(axis=1))
    weights = rng.uniform(1, MAX_SIZE_RATIO, n_clusters)
    components = rng.choice(n_clusters, n_rows, p=weights / weights.sum())
    X = means[components] + rng.normal(size=(n_rows, n_columns))
    if rng.random() < 0.25:
        X = (X * rng.uniform(0.6, 1.4, n_columns)) @ special_ortho_group.rvs(n_columns, random_state=rng)
    return X, components, separation


def generate_curves(seed: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    yield "moons", *make_moons(600, noise=0.08, random_state=seed)
    yield "circles", *make_circles(600, noise=0.06, factor=0.5, random_state=seed)


def compute_matched_accuracy(components: np.ndarray, labels: np.ndarray) -> float:
    contingency = contingency_matrix(components, labels)
    return contingency[linear_sum_assignment(contingency, maximize=True)].sum() / len(labels)


def measure_table(X: np.ndarray, components: np.ndarray, **parameters: Any) -> Iterator[dict[str, Any]]:
    """Yield a record for each estimator. `parameters` are for `DissimilarityClustering`."""
    for estimator in ESTIMATORS:
        extra_parameters = parameters if estimator is DissimilarityClustering else {}
        model = estimator(n_clusters=components.max() + 1, n_jobs=1, random_state=0, **extra_parameters).fit(X)
        yield {
            "estimator": estimator.__name__,
            "accuracy": compute_matched_accuracy(components, model.labels_),
            "confidence": model.predict_proba(X).max(axis=1).mean(),
        }


def main(table_count: int = TABLE_COUNT, first_seed: int = FIRST_SEED) -> None:
    warnings.simplefilter("ignore")
    records = []
    for seed in range(first_seed, first_seed + table_count):
        X, components, separation = generate_gaussians(seed)
        records += [record | {"table": f"separation {separation:.1f}"} for record in measure_table(X, components)]
    for name, X, components in generate_curves(first_seed):
        records += [record | {"table": name} for record in measure_table(X, components, clusterer="spectral")]
    runs = pd.DataFrame(records)
    runs["absolute error"] = (runs["confidence"] - runs["accuracy"]).abs()
    runs[f"within {TOLERANCE}"] = runs["absolute error"] <= TOLERANCE
    print(markdown(runs.groupby(["estimator", "table"]).mean(), digits=2))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
