"""Measure what candidates and pair queries gain on real tables without n_clusters. The true labels give the answers.

python studies/steering.py DATA                     # every table of DATA/corpus, with the networks of its fold
python studies/steering.py DATA --half validation   # the families that did not inform the constants

The networks are those that `selector.py DATA train` writes. Each table is fitted once, and its result is kept in the
output directory, so an interrupted run continues. Delete that directory after a change to symdis/.
"""

import pickle
import time
import warnings
import zlib
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import common
import numpy as np
import pandas as pd
import selector
import selector_data
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from symdis import EvolvedClustering
from symdis.ensemble import network
from symdis.ensemble.candidates import compute_cluster_means
from symdis.study import markdown

N_ANSWERS = 20
N_WRONG_ANSWERS = 2
N_COMPARED_CANDIDATES = 3
N_KMEANS_ITERATIONS = 20
HALVES = ("tuning", "validation")
TIME_COLUMN = "slowest question"


def get_half(task):
    return HALVES[zlib.crc32(task.family.encode()) // selector.N_FOLDS % 2]


def run_constrained_kmeans(points, n_clusters, answers):
    """Return the labels of COP-k-means (Wagstaff et al. 2001), relaxed: a row violates as few answers as it can."""
    labels = KMeans(n_clusters, n_init=4, random_state=0).fit_predict(points)
    answers_by_row = {}
    for first, second, is_same in answers:
        answers_by_row.setdefault(first, []).append((second, is_same))
        answers_by_row.setdefault(second, []).append((first, is_same))
    for _ in range(N_KMEANS_ITERATIONS):
        centres = compute_cluster_means(points, labels)
        costs = np.square(centres).sum(axis=1) - 2 * points @ centres.T
        labels = costs.argmin(axis=1)
        for row, row_answers in answers_by_row.items():
            violations = sum((np.arange(len(centres)) == labels[other]) != is_same for other, is_same in row_answers)
            labels[row] = np.lexsort((costs[row], violations))[0]
    return labels


def measure_table(task, networks):
    """Return the ARI of each method on all rows, except that the k-means peers label only the ensemble's rows."""
    X, y = task.load()
    y = np.asarray(y)
    rng = np.random.default_rng(zlib.crc32(task.name.encode()))
    query_times = []

    def answer_correctly(first, second):
        query_times.append(time.process_time())
        return y[first] == y[second]

    is_wrong = iter(rng.permutation(N_ANSWERS) < N_WRONG_ANSWERS)

    def answer_with_errors(first, second):
        return (y[first] == y[second]) != next(is_wrong)

    with warnings.catch_warnings(action="ignore"), patch.object(network, "load_network", networks.get):
        model = EvolvedClustering(n_jobs=1, random_state=0).fit(X)
        search = model._get_search()
        rows = search.row_indices
        pairs = [rng.choice(len(rows), 2, replace=False) for _ in range(N_ANSWERS)]
        random_answers = [(first, second, y[rows[first]] == y[rows[second]]) for first, second in pairs]
        table_answers = [(rows[first], rows[second], is_same) for first, second, is_same in random_answers]
        candidates = [model.select_candidate(index) for index in model.candidates_.index[:N_COMPARED_CANDIDATES]]
        models_by_method = {
            "default fit": [model],
            f"best of {N_COMPARED_CANDIDATES} candidates": candidates,
            f"{N_ANSWERS} answers": [model.refine_clusters(X, answer_correctly, N_ANSWERS)],
            f"{N_ANSWERS} answers, {N_WRONG_ANSWERS} wrong": [model.refine_clusters(X, answer_with_errors, N_ANSWERS)],
            f"{N_ANSWERS} random pairs": [model.refine_clusters(X, answers=table_answers)],
        }
        result = {
            method: max(adjusted_rand_score(y, member.labels_) for member in models)
            for method, models in models_by_method.items()
        }
        for method, answers in ("k-means", []), (f"constrained k-means, {N_ANSWERS} random pairs", random_answers):
            labels = run_constrained_kmeans(search.pool.points, len(set(y)), answers)
            result[f"{method}, true n_clusters"] = adjusted_rand_score(y[rows], labels)
    return result | {TIME_COLUMN: max((end - start for start, end in pairwise(query_times)), default=0)}


def main():
    parser = common.create_parser(__doc__, name="steering", seeds=1)
    parser.add_argument("directory", type=Path, metavar="DATA")
    default_path = common.RUNS_DIRECTORY / "selector" / "fold_networks.pickle"
    parser.add_argument("--networks", type=Path, default=default_path, help="default: that in runs/selector")
    parser.add_argument("--half", choices=HALVES, help="default: both")
    parser.add_argument("--stride", type=int, default=1, metavar="N", help="use every Nth table")
    arguments = parser.parse_args()

    networks = pickle.loads(arguments.networks.read_bytes())
    tasks = [task for task in selector_data.list_tasks(arguments.directory, 0, 0) if task.group == "corpus"]
    tasks = [task for task in tasks if arguments.half in (None, get_half(task))][:: arguments.stride]
    results = pd.DataFrame(
        selector.Report(arguments).map_tasks(
            "tables", lambda task: measure_table(task, networks[selector.get_fold(task)]), tasks
        )
    )
    seconds = results.pop(TIME_COLUMN)
    table = results.groupby(np.array([get_half(task) for task in tasks])).mean().T.assign(all=results.mean())
    print(f"### Mean ARI on {len(tasks)} tables\n\n{markdown(table.round(3))}\n")
    print(f"The slowest question of a table took {seconds.median():.3f} CPU s (median), at most {seconds.max():.3f}.")


if __name__ == "__main__":
    main()
