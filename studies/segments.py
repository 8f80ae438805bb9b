"""Measure how well segments are chosen, explained, monitored, refitted and deployed.

python studies/segments.py tables DIRECTORY [NAME ...]   # Parquet files with the true class in a column "label"
python studies/segments.py drift FILE ... [--scale A,B]  # false alarms and detections on held-out halves
python studies/segments.py prototypes                 # the benchmark groups
python studies/segments.py times                      # CPU time of each call, over that of predict
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.preprocessing import scale

import symdis
from symdis.cluster.base import ClustererParameters
from symdis.cluster.registry import CLUSTERERS
from symdis.data.schema import Schema
from symdis.formula.evaluation import DifferenceRules, to_column_major
from symdis.formula.norms import build_euclidean_norm
from symdis.io.tables import read_table
from symdis.neighbors.metrics import FormulaMetric
from symdis.neighbors.space import Space
from symdis.prediction.drift import DriftBaseline
from symdis.prediction.predictor import REASON_OUTSIDE_RADIUS
from symdis.prediction.profiles import ClusterProfiles
from symdis.prediction.prototypes import fit_classifier

ROW_COUNT, MAX_NARROW_COLUMNS, SPLIT_COUNT = 1_200, 60, 20
MAX_DRIFT_ROWS, SHARE_BEFORE, SHARE_AFTER, SCALE_FACTOR = 8_000, 0.14, 0.05, 1.5


def measure_table(path, generations):
    """Return one table's figures. The true labels only score the results, and give the count where one is given."""
    warnings.simplefilter("ignore")
    X = pd.read_parquet(path).head(ROW_COUNT)
    y = pd.factorize(X.pop("label"))[0]
    X = X.loc[:, X.nunique() > 1]
    options = {"random_state": 0, "n_jobs": 1} | ({} if generations is None else {"generations": generations})
    create_model = partial(symdis.EvolvedClustering, y.max() + 1, **options)
    model = create_model().fit(X)
    confident_indices = np.argsort(-model.predict_proba(X).max(axis=1), kind="stable")[: len(X) // 2]
    previous_model = create_model().fit(previous_rows := X[: round(len(X) / 1.05)])
    held_out = create_model().fit(X[::2]).assign(X[1::2])
    return {
        "table": path.stem,
        "columns": X.shape[1],
        "ARI": ari(y, model.labels_),
        "best of three counts": compute_best_alternative_ari(symdis.EvolvedClustering(**options).fit(X), y),
        "rules reproduce": compute_rule_fidelity(model.describe()),
        "gain of confident half": ari(y[confident_indices], model.labels_[confident_indices]) - ari(y, model.labels_),
        "held out with -1": (held_out["cluster"] < 0).mean(),
        "held out and far": (held_out["reason"] == REASON_OUTSIDE_RADIUS).mean(),
        **measure_drift_detection(model.schema_, X),
        "numbers kept": (
            create_model().fit(X, previous=previous_model).labels_[: len(previous_rows)] == previous_model.labels_
        ).mean(),
        **measure_export_agreement(model, X),
    }


def compute_best_alternative_ari(model, y):
    return max(ari(y, model.alternative(n_clusters).labels_) for n_clusters in model.alternatives_.index[:3])


def compute_rule_fidelity(table):
    """Return a lower bound on the fraction of rows that meet their own cluster's rule and no other."""
    correct = table["share"] * table["recall"]
    return correct.sum() - (correct * (1 / table["precision"] - 1)).sum()


def measure_drift_detection(schema, X):
    """Over random halves: how often the other half raises an alarm, and how many columns times 100 are reported."""
    rng = np.random.default_rng(0)
    numbers = [schema.get_name(index) for index in schema.used if schema[index].kind == "number"]
    false_alarms, detections = [], []
    for _ in range(SPLIT_COUNT):
        order = rng.permutation(len(X))
        first, second = X.iloc[order[::2]], X.iloc[order[1::2]]
        half_schema = Schema.infer(first)
        baseline = DriftBaseline.from_values(half_schema, half_schema.encode(first))
        false_alarms.append(not baseline.detect_drift(half_schema, second).empty)
        if numbers:
            name = numbers[rng.integers(len(numbers))]
            changes = baseline.detect_drift(half_schema, second.assign(**{name: second[name].astype(float) * 100}))
            detections.append(name in set(changes["column"]))
    return {"false alarms": np.mean(false_alarms), "times 100 reported": np.mean(detections) if detections else np.nan}


def measure_export_agreement(model, X):
    """On rows with a tenth of their cells blank. NaN for a model that is too large for a query."""
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.1)
    labels, module = model.predict(X), {}
    exec(model.to_python(), module)
    agreement = {"module agrees": (module["predict"](X) == labels).mean(), "SQL agrees": np.nan}
    try:
        query = model.to_sql("input_rows")
    except ValueError:
        return agreement
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("input_rows", X.assign(expected=labels))
        result = database.execute(query).df()
    return agreement | {"SQL agrees": (result["cluster"] == result["expected"]).mean()}


def report_tables(arguments):
    paths = [
        path for path in sorted(arguments.directory.glob("*.parquet")) if path.stem in (arguments.names or [path.stem])
    ]
    if not paths:
        raise SystemExit(f"{arguments.directory} holds no such Parquet file.")
    rows = Parallel(arguments.jobs)(delayed(measure_table)(path, arguments.generations) for path in paths)
    results = pd.DataFrame(rows).set_index("table")
    print(results.round(3).to_string(), "\n\nMeans:", results.iloc[:, 1:].mean().round(3).to_string(), sep="\n")
    narrow = results["rules reproduce"][results["columns"] <= MAX_NARROW_COLUMNS]
    print(
        f"\nRule fidelity: {narrow.median():.1%} (median of {len(narrow)} tables, up to {MAX_NARROW_COLUMNS} columns)."
    )
    print(f"Held-out halves have at most {results['held out with -1'].max():.1%} of their rows set to -1.")
    print(f"{results['SQL agrees'].isna().sum()} of {len(results)} models are too large for a query.")


def measure_drift_split(X, seed, scaled_names):
    """Fit a random half of `X`, and report on the other half: unchanged, with a smaller cluster, and scaled."""
    rng = np.random.default_rng(seed)
    X = X.iloc[rng.permutation(len(X))[:MAX_DRIFT_ROWS]]
    training_rows, held_out = X[::2], X[1::2]
    model = symdis.EvolvedClustering(random_state=seed, n_jobs=1).fit(training_rows)
    changes = model.drift(held_out)["change"]
    result = {"rows": len(held_out), "false alarm": len(changes) > 0, "on a share": (changes == "share").any()}

    if model.n_clusters_ > 1:
        # No cluster need have SHARE_BEFORE, so the nearest one is thinned by the same effect size, Cohen's h.
        shares = model.describe()["share"]
        angle_change = np.arcsin(SHARE_BEFORE**0.5) - np.arcsin(SHARE_AFTER**0.5)
        cluster = (shares - SHARE_BEFORE).abs().idxmin()
        new_share = np.sin(max(np.arcsin(shares[cluster] ** 0.5) - angle_change, 0)) ** 2
        is_member = model.predict(held_out) == cluster
        is_kept = ~is_member | (is_member.cumsum() <= round(new_share / (1 - new_share) * (~is_member).sum()))
        result["share before"], result["share after"] = shares[cluster], is_member[is_kept].mean()
        result["fall reported"] = f"cluster {cluster}" in set(model.drift(held_out[is_kept])["column"])

    if names := [name for name in scaled_names if name in X]:
        changes = model.drift(held_out.assign(**{name: held_out[name] * SCALE_FACTOR for name in names}))
        is_reported = np.isin(names, changes["column"])
        result |= {"rise reported": is_reported.any(), "its columns reported": is_reported.mean()}
    return result


def report_drift(arguments):
    warnings.simplefilter("ignore")
    results = {}
    for path in arguments.files:
        X = read_table(path).frame.drop(columns="label", errors="ignore")
        splits = [measure_drift_split(X, seed, arguments.scale.split(",")) for seed in range(arguments.splits)]
        results[path.stem] = pd.DataFrame(splits).astype(float).mean()
        print(f"{path.stem}: {results[path.stem].round(2).to_dict()}", flush=True)
    table = pd.DataFrame(results).T
    print(table.round(2).to_string())
    case_count = arguments.splits * len(table)
    print(f"\nFalse alarms: {table['false alarm'].mean() * case_count:.0f} of {case_count} held-out halves.")


def report_prototypes(_):
    """The clusterers without centres, on standardised columns with the true count: by rows, and by prototypes."""
    rows = []
    for group in ("paper", "real", "shapes", "noisy", "views-synthetic", "views-real"):
        for name in symdis.datasets.names(group):
            X, y = symdis.datasets.load(name)
            row_indices = np.random.default_rng(0).permutation(len(X))[:3_000]
            X, y, n_columns = scale(X[row_indices]), y[row_indices], X.shape[1]
            metric = FormulaMetric(
                build_euclidean_norm(dict.fromkeys(range(n_columns), 1.0)), DifferenceRules.create_numeric(n_columns)
            )
            space = Space(metric, to_column_major(X))
            for clusterer in ("robust_linkage", "spectral"):
                partition = CLUSTERERS[clusterer].run(space, ClustererParameters(y.max() + 1))
                classifier = fit_classifier(space, partition, exact=False)
                cost = ari(y, partition.labels) - ari(y, classifier.predict_labels(metric, X))
                rows.append(
                    {"group": group, "clusterer": clusterer, "ARI lost": cost, "points": len(classifier.points)}
                )
    print(pd.DataFrame(rows).groupby(["group", "clusterer"], sort=False).mean().round(4).to_string())


def measure_cpu_seconds(call):
    """Return the lesser of two runs, since the first may compile."""
    durations = []
    for _ in range(2):
        start = time.process_time()
        call()
        durations.append(time.process_time() - start)
    return min(durations)


def time_calls(n_rows, n_columns, clusterer):
    X = make_blobs(n_rows, n_columns, centers=6, cluster_std=1.5 * n_columns**0.5, random_state=0)[0]
    model = symdis.DissimilarityClustering(clusterer=clusterer, n_clusters=6, sample_size=3_000, n_jobs=1).fit(X)
    module = {}
    exec(model.to_python(), module)
    calls = {
        name: partial(getattr(model, name), X)
        for name in ("predict", "assign", "predict_proba", "outlier_scores", "explain", "drift", "transform", "score")
    }
    calls["find_neighbors"] = partial(model.find_neighbors, X, 0)
    calls |= {"rank_features": model.rank_features, "notebook display": model._repr_html_}
    calls["profiles, in fit"] = partial(ClusterProfiles.from_labels, model.schema_, X, model.labels_, model.clusters_)
    calls["baseline, in fit"] = partial(DriftBaseline.from_values, model.schema_, X)
    calls |= {"describe": model.describe, "to_python": model.to_python, "its predict": partial(module["predict"], X)}
    if n_columns <= MAX_NARROW_COLUMNS:
        database = duckdb.connect(config={"threads": 1})
        database.register("input_rows", pd.DataFrame(X).add_prefix("x"))
        query = f"SELECT sum(cluster) FROM ({model.to_sql('input_rows')})"
        calls |= {
            "to_sql": partial(model.to_sql, "input_rows"),
            "its query": lambda: database.execute(query).fetchall(),
        }
    durations = pd.Series({name: measure_cpu_seconds(call) for name, call in calls.items()})
    return pd.concat([pd.Series({"predict, in ms": 1e3 * durations["predict"]}), durations[1:] / durations["predict"]])


def report_times(arguments):
    cases = [(1_200, 60, "kmeans"), (1_200, 5_000, "kmeans"), (arguments.rows, 20, "kmeans")]
    cases.append((arguments.rows // 10, 20, "robust_linkage"))
    print(pd.concat({"{:,} x {:,} {}".format(*case): time_calls(*case) for case in cases}, axis=1).round(2).to_string())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {
        run: commands.add_parser(run.__name__.removeprefix("report_"))
        for run in (report_tables, report_drift, report_prototypes, report_times)
    }
    for run, subparser in parsers.items():
        subparser.set_defaults(run=run)
    parsers[report_tables].add_argument("directory", type=Path)
    parsers[report_tables].add_argument("names", nargs="*", help="default: every file")
    parsers[report_tables].add_argument("--generations", type=int, help="default: the estimator's")
    parsers[report_tables].add_argument("--jobs", type=int, default=-1, help="worker processes (default: one a core)")
    parsers[report_drift].add_argument("files", nargs="+", type=Path)
    parsers[report_drift].add_argument("--scale", default="", help=f"columns to multiply by {SCALE_FACTOR}")
    parsers[report_drift].add_argument("--splits", type=int, default=SPLIT_COUNT, help="default: %(default)s")
    parsers[report_times].add_argument(
        "--rows", type=int, default=1_000_000, help="of the long table (default: %(default)s)"
    )
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
