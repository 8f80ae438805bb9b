"""How well ManyViewClustering's predictor reproduces the search's partition, and how well it labels held-out rows.

Each set is shuffled and cut to 1,600 rows. A fifth is held out, and the true number of clusters is given.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from symdis import ManyViewClustering, datasets
from symdis.study import markdown

SETS = ("spirals", "compound", "wine", "ecoli", "msrc-v5", "3sources", "webkb", "wikipedia", "100leaves", "mfeat")
MAX_ROW_COUNT = 1_600  # the search sees every training row


def select_rows(X, row_indices):
    return [table[row_indices] for table in X] if isinstance(X, list) else X[row_indices]


def measure_set(name):
    X, y = datasets.load(name)
    row_indices = np.random.default_rng(0).permutation(len(y))[:MAX_ROW_COUNT]
    test_indices, train_indices = np.split(row_indices, [len(row_indices) // 5])
    model = ManyViewClustering(len(np.unique(y)), random_state=0).fit(select_rows(X, train_indices))
    partition = model.front_.partitions[model.front_.chosen]
    return {
        "Rows that keep their label": np.mean(partition == model.labels_),
        "ARI of the search": adjusted_rand_score(y[train_indices], partition),
        "ARI of labels_": adjusted_rand_score(y[train_indices], model.labels_),
        "ARI on held-out rows": adjusted_rand_score(y[test_indices], model.predict(select_rows(X, test_indices))),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sets", nargs="+", default=SETS, choices=datasets.names(), metavar="NAME")
    print(markdown(pd.DataFrame({name: measure_set(name) for name in parser.parse_args().sets}).T))


if __name__ == "__main__":
    main()
