"""Measure how `column_weights` moves a default fit between two independent partitions of one generated table.

Usage: python studies/column_weights.py [TABLE_COUNT [FIRST_SEED]]. Seeds below 100 were used to develop the method.

Five columns hold a major partition, and one or two others a minor one, whose columns get the weight. Of the two, each
row of the output gives the mean ARI with the fitted labels. In the case "noise", the weighted column has no clusters.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.stats import special_ortho_group
from sklearn.metrics import adjusted_rand_score

from symdis import EvolvedClustering
from symdis.study import markdown

ROW_COUNT = 400
SEPARATION = 6  # between neighboring means, in standard deviations
WEIGHTS = (None, 0.3, 1.5, 2, 5)
CASES = ("one column", "two columns", "category", "noise")
TABLE_COUNT, FIRST_SEED = 5, 100


def generate_table(case, seed):
    """Return the table, the major labels and the minor labels."""
    rng = np.random.default_rng(seed)
    major, minor = rng.integers(rng.integers(3, 5), size=ROW_COUNT), rng.integers(rng.integers(2, 4), size=ROW_COUNT)
    means = SEPARATION / np.sqrt(2) * special_ortho_group.rvs(5, random_state=rng)
    table = pd.DataFrame(means[major] + rng.normal(size=(ROW_COUNT, 5))).add_prefix("major")
    if case == "category":
        return table.assign(minor0=np.array(list("abc"))[minor]), major, minor
    column_count = 2 if case == "two columns" else 1
    step = 0 if case == "noise" else SEPARATION / np.sqrt(column_count)
    minor_columns = pd.DataFrame(step * minor[:, None] + rng.normal(size=(ROW_COUNT, column_count)))
    return table.join(minor_columns.add_prefix("minor")), major, minor


def measure_weight(case, weight, seed):
    table, major, minor = generate_table(case, seed)
    indices = range(5, table.shape[1])
    column_weights = None if weight is None else dict.fromkeys(table.columns[indices], weight)
    model = EvolvedClustering(column_weights=column_weights, random_state=0).fit(table)
    return {
        "case": f"{case}, weight {weight}",
        "major": adjusted_rand_score(major, model.labels_),
        "minor": adjusted_rand_score(minor, model.labels_),
        "clusters": model.n_clusters_,
        "in the formula": model.dissimilarity_.columns >= set(indices),
    }


def main(table_count=TABLE_COUNT, first_seed=FIRST_SEED):
    warnings.simplefilter("ignore", UserWarning)
    seeds = range(first_seed, first_seed + table_count)
    records = [measure_weight(case, weight, seed) for case in CASES for weight in WEIGHTS for seed in seeds]
    print(markdown(pd.DataFrame(records).groupby("case", sort=False).mean()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
