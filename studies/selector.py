"""Train the selector and the test for structure, and evaluate them by cross-validation.

python studies/selector.py DATA train           # writes symdis/ensemble/parameters/, and the networks of each fold
python studies/selector.py DATA families        # cross-validation with whole generated families held out
python studies/selector.py DATA estimator       # the default estimator on the real tables, with its fold's networks
python studies/selector.py DATA evident null    # the shipped networks on draws that were not trained on

DATA holds the directories corpus/ and real/: Parquet files with their classes in "label", and a catalog.csv.
selector_tables.csv lists the tables and their sources. Delete the output directory after a change to symdis/ensemble/.
"""

import pickle
import warnings
import zlib
from pathlib import Path
from unittest.mock import patch

import common
import numpy as np
import pandas as pd
import selector_data
import selector_training as training
from joblib import Parallel, delayed
from sklearn.metrics import adjusted_rand_score

from symdis import EvolvedClustering, datasets
from symdis.ensemble import network
from symdis.study import markdown

N_FOLDS = 5
N_DRAWS, N_NULL_DRAWS = 14, 30  # of each generated family, for training
FALSE_POSITIVE_RATE = 0.04  # among the generated null tables of other folds; the rest of 5% is left for sampling error
FIRST_TEST_DRAW, N_TEST_DRAWS = 1_000, 20
MIN_GOOD_ARI, MIN_EVIDENT_ARI = 0.4, 0.9
PARAMETER_DIRECTORY = Path(network.__file__).parent / "parameters"


def get_family_fold(task):
    return zlib.crc32(task.family.encode()) % N_FOLDS


def get_fold(task):
    """Keep a family of real tables in one fold, and spread a generated family, which users' tables may resemble."""
    draw = task.name.rpartition("/")[2]
    return int(draw) % N_FOLDS if draw.isdigit() else get_family_fold(task)


def is_generated_null(samples):
    """Return a mask of the first `N_NULL_DRAWS` draws of each null family, so that the families count equally."""
    return samples["name"].str.extract(r"^null/\w+/(\d+)$", expand=False).astype(float) < N_NULL_DRAWS


def cross_validate(records, get_fold):
    """Return each fold's two networks, and the samples of the test for structure with their out-of-fold scores."""
    selectors = [
        training.fit_selector([record for record in records if get_fold(record) != fold]) for fold in range(N_FOLDS)
    ]
    samples = pd.DataFrame(
        sample for record in records for sample in training.list_structure_samples(record, selectors[get_fold(record)])
    )
    folds = samples["name"].map({record.name: get_fold(record) for record in records}).to_numpy()
    classifiers = [training.fit_structure_classifier(samples[folds != fold]) for fold in range(N_FOLDS)]
    scores = np.choose(folds, [classifier.predict(samples) for classifier in classifiers])
    return selectors, classifiers, samples, scores


def fit_estimator(task, networks=None, has_n_clusters=True):
    """Return the ARI and the number of clusters of the default estimator, without and with the true n_clusters."""
    X, y = task.load()
    load_network = network.load_network if networks is None else networks.get
    result = {"name": task.name, "group": task.group, "family": task.family}
    with warnings.catch_warnings(action="ignore"), patch.object(network, "load_network", load_network):
        for mode, n_clusters in [("open", None), ("given", len(set(y)))][: 1 + has_n_clusters]:
            model = EvolvedClustering(n_clusters, n_jobs=1, random_state=0).fit(X)
            result |= {mode: adjusted_rand_score(y, model.labels_), f"{mode} count": model.n_clusters_}
    return result


def summarize_by_group(results):
    """Return each group's mean ARIs, with standard errors that treat a family as one observation."""
    aris = results.set_index(["group", "family"])[["given", "open"]]
    groups = aris.groupby("group")
    family_sums = (aris - groups.transform("mean")).groupby(["group", "family"]).sum()
    errors = np.sqrt(np.square(family_sums).groupby("group").sum()).div(groups.size(), axis=0)
    return markdown(groups.mean().join(errors, suffixes=("", ", standard error")).assign(tables=groups.size()).round(3))


def draw_far_group(rng):
    y = (np.arange(row_count := 100 * rng.integers(8, 21)) < row_count // 100).astype(int)
    X = rng.normal(size=(row_count, rng.integers(1, 9)))
    X[:, 0] += rng.choice([-1, 1]) * rng.uniform(15, 40) * y
    return X, y


def draw_many_blobs(rng):
    shape = 100 * rng.integers(10, 21), rng.integers(2, 6)
    return datasets.generate("blobs", *shape, 100, separation=10, random_state=rng)


def draw_tiny_blobs(rng):
    return datasets.generate("blobs", 30, rng.integers(2, 6), 6, separation=12, random_state=rng)


def draw_two_groups(rng):
    y = np.arange(24) % 2
    direction = rng.normal(size=rng.integers(1, 5))
    return rng.normal(size=(24, len(direction))) + np.outer(10 * y, direction / np.linalg.norm(direction)), y


EVIDENT_CASES = {
    "a far group of 1% in one column": draw_far_group,
    "100 separated blobs": draw_many_blobs,
    "6 blobs of 5 rows": draw_tiny_blobs,
    "two groups 10 deviations apart in 24 rows": draw_two_groups,
}


class Report:
    def __init__(self, arguments):
        self.arguments = arguments
        self.networks_path = arguments.out / "fold_networks.pickle"
        self.threshold_path = arguments.out / "threshold.txt"

    def map_tasks(self, directory_name, function, tasks):
        """Return `function(task)` for each task, from a directory of earlier results where they exist."""
        directory = self.arguments.out / directory_name
        directory.mkdir(parents=True, exist_ok=True)
        paths = [directory / f"{task.name.replace('/', '-')}.pickle" for task in tasks]
        pending = {path: task for path, task in zip(paths, tasks, strict=True) if not path.exists()}
        results = Parallel(self.arguments.jobs, return_as="generator")(map(delayed(function), pending.values()))
        for path, result in zip(pending, results, strict=True):
            path.write_bytes(pickle.dumps(result))
        return [pickle.loads(path.read_bytes()) for path in paths]

    def collect_records(self):
        tasks = selector_data.list_tasks(self.arguments.directory, N_DRAWS, N_NULL_DRAWS)
        return self.map_tasks("records", selector_data.collect_record, tasks)

    def train(self):
        records = self.collect_records()
        selectors, classifiers, samples, scores = cross_validate(records, get_fold)
        is_reference = is_generated_null(samples) & (samples["is_selecting_n_clusters"] == 1)
        threshold = np.quantile(scores[is_reference], 1 - FALSE_POSITIVE_RATE)

        def pair_networks(selector, classifier):
            return {"selector": selector, "structure": classifier._replace(bias=classifier.bias - threshold)}

        self.networks_path.write_bytes(pickle.dumps(list(map(pair_networks, selectors, classifiers, strict=True))))
        shipped = pair_networks(training.fit_selector(records), training.fit_structure_classifier(samples))
        for name, fitted in shipped.items():
            training.write_network(fitted, PARAMETER_DIRECTORY / f"{name}.json")

        self.print_partitions("Partitions, with the generated families in every fold", samples, scores > threshold)
        self.threshold_path.write_text(str(threshold))

    def report_held_out_families(self):
        _, _, samples, scores = cross_validate(self.collect_records(), get_family_fold)
        has_structure = scores > float(self.threshold_path.read_text())
        self.print_partitions("Partitions, with whole generated families held out", samples, has_structure)

    def print_partitions(self, title, samples, has_structure):
        samples = samples[["name", "group", "family", "ari", "is_selecting_n_clusters"]].assign(passes=has_structure)
        given, grid = (group.reset_index() for _, group in samples.groupby("is_selecting_n_clusters"))
        results = grid.assign(given=given["ari"], open=grid["ari"] * grid["passes"])
        print(f"\n### {title}\n\n{summarize_by_group(results.query("group != 'null'"))}\n")
        for mode, table in (("with", given), ("without", grid)):
            generated = table["passes"][is_generated_null(table)].mean()
            real = table["passes"][table["name"].str.match("null/(corpus|real)/")].mean()
            print(f"False positives {mode} the count: {generated:.1%} generated, {real:.1%} with real tables' margins.")

    def report_estimator(self):
        tasks = [task for task in selector_data.list_tasks(self.arguments.directory, 0, 0) if task.group != "null"]
        networks = pickle.loads(self.networks_path.read_bytes())
        results = self.map_tasks("estimator", lambda task: fit_estimator(task, networks[get_fold(task)]), tasks)
        results = pd.DataFrame(results)
        print(f"\n### The estimator, cross-validated\n\n{summarize_by_group(results)}")
        for group in selector_data.REAL_GROUPS:
            catalog = pd.read_csv(self.arguments.directory / group / "catalog.csv")
            kinds = results["name"].map(dict(zip(f"{group}/" + catalog["name"], catalog["kind"], strict=True)))
            print(f"\n{group}:\n\n{markdown(results.groupby(kinds)[['given', 'open']].mean().T.round(3))}")
        corpus = results.query("group == 'corpus'")
        is_single, is_good = corpus["open count"] == 1, corpus["given"] > MIN_GOOD_ARI
        print(
            f"\nOne cluster for {is_single.sum()} corpus tables, among them {(is_single & is_good).sum()} of the "
            f"{is_good.sum()} that score over {MIN_GOOD_ARI} with the count."
        )

    def fit_new_draws(self, directory_name, tasks):
        results = self.map_tasks(directory_name, lambda task: fit_estimator(task, has_n_clusters=False), tasks)
        return pd.DataFrame(results)

    def report_evident_cases(self):
        tasks = [
            selector_data.Task(f"{name}/{seed}", "evident", name, lambda f=draw, s=seed: f(np.random.default_rng(s)))
            for name, draw in EVIDENT_CASES.items()
            for seed in range(self.arguments.data_seed, self.arguments.data_seed + N_TEST_DRAWS)
        ]
        results = self.fit_new_draws("evident", tasks)
        counts = (results["open"] >= MIN_EVIDENT_ARI).groupby(results["family"]).sum().to_frame("draws")
        print(f"\n### Draws of {N_TEST_DRAWS} with an ARI of {MIN_EVIDENT_ARI}\n\n{markdown(counts)}")

    def report_null_tables(self):
        tasks = selector_data.list_generated_tasks(0, N_TEST_DRAWS, self.arguments.data_seed)
        results = self.fit_new_draws("null", tasks)
        is_invented = results["open count"] > 1
        counts = is_invented.groupby(results["family"]).sum().to_frame("draws")
        print(f"\n### Null draws of {N_TEST_DRAWS} with clusters: {is_invented.mean():.1%}\n\n{markdown(counts)}")


def main():
    parts = {
        "train": Report.train,
        "families": Report.report_held_out_families,
        "estimator": Report.report_estimator,
        "evident": Report.report_evident_cases,
        "null": Report.report_null_tables,
    }
    parser = common.create_parser(__doc__, name="selector", seeds=1)
    parser.add_argument("directory", type=Path, metavar="DATA")
    parser.add_argument("--data-seed", type=int, default=FIRST_TEST_DRAW, help="the first of the new draws")
    common.run_parts(parser, parts, Report)


if __name__ == "__main__":
    main()
