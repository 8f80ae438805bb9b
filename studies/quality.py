"""Mean ARI of EvolvedClustering beside its peers, on public benchmark sets and on generated ones.

python studies/quality.py given open      # chosen parts; the default is all
"""

from unittest.mock import patch

import common
import numpy as np
import pandas as pd
import peers
from sklearn.metrics import adjusted_rand_score

from symdis import DissimilarityClustering, EvolvedClustering, datasets
from symdis.evolution.features import FeatureLibrary
from symdis.study import Method, markdown

GROUPS = ("paper", "real", "shapes", "noisy")
PAPER_CLUSTERERS = ("kmeans", "hdbscan", "agglomerative", "graph")
GENERATED_SHAPES = ((300, 4, 3, 6.0), (900, 12, 6, 5.0), (2000, 30, 4, 5.0))  # rows, columns, clusters, separation
DERIVED_FEATURE_FAMILIES = {"shares": 8, "ratios": 6, "tilted": 5, "bad_cells": 12, "own_columns": 24}  # their columns
LABELLED_FRACTION = 0.1


def create_evolved_method(**parameters):
    return Method(EvolvedClustering(**parameters), true_k="n_clusters")


class RawColumnsOnly(EvolvedClustering):
    """The default search, restricted to differences of the raw columns."""

    def fit(self, X, y=None):
        build = FeatureLibrary.__init__

        def initialize_without_features(features, *arguments):
            build(features, *arguments)
            features.transforms, features.supports_axes = ["plain"], False

        with patch.object(FeatureLibrary, "__init__", initialize_without_features):
            return super().fit(X)


ABLATIONS = {
    "plain columns only": Method(RawColumnsOnly(), true_k="n_clusters"),
    "weighted norms only": create_evolved_method(operators=["+"], crossover_probability=0, mutation_probability=0),
    "plain weighted norms only": Method(
        RawColumnsOnly(operators=["+"], crossover_probability=0, mutation_probability=0), true_k="n_clusters"
    ),
    "first generation only": create_evolved_method(generations=0),
    "metric_only": create_evolved_method(metric_only=True),
    "k-means only": create_evolved_method(clusterer="kmeans"),
}


def generate_uninformative_variants(X, rng):
    """Return the table, and five variants of it whose additions hold no cluster structure."""
    n_rows = len(X)
    amounts = np.column_stack([rng.lognormal(2, 0.5, n_rows), rng.normal(8, 1, n_rows), rng.exponential(1, n_rows)])
    columns = {
        "a column in other units": (2.54 * X[:, 0] + 3).round(1),
        "a column 95% missing": np.where(rng.random(n_rows) < 0.95, np.nan, rng.normal(size=n_rows)),
        "one-hot columns": np.hstack([np.eye(n_columns)[rng.integers(n_columns, size=n_rows)] for n_columns in (3, 4)]),
        "zero-inflated columns": (rng.random((n_rows, 3)) < [0.3, 0.5, 0.8]) * amounts,
    }
    widened = {name: np.column_stack([X, added]) for name, added in columns.items()}
    return {"nothing": X, "every row four times": np.repeat(X, 4, axis=0), **widened}


def count_noise_columns(run):
    if "+" not in run.data.name or not isinstance(run.model, EvolvedClustering):
        return None
    first_index = run.data.X.shape[1] - int(run.data.name.rpartition("+")[2])
    return sum(column >= first_index for column in run.model.dissimilarity_.columns)


def get_formula_size(run):
    """Return the node count, including that of the features."""
    return run.model.formulas_.query("chosen")["size"].item() if isinstance(run.model, EvolvedClustering) else None


def select_labelled_rows(data, seed):
    return np.random.default_rng(seed).permutation(len(data.y))[: round(LABELLED_FRACTION * len(data.y))]


def create_known_labels(data, seed):
    known, rows = np.full(len(data.y), -1), select_labelled_rows(data, seed)
    known[rows] = pd.factorize(data.y)[0][rows]
    return {"known_labels": known}


def compute_unlabelled_ari(run):
    rows = select_labelled_rows(run.data, run.seed)
    return adjusted_rand_score(np.delete(run.data.y, rows), np.delete(run.labels, rows))


MEASURES = {"noise_kept": count_noise_columns, "size": get_formula_size, "unlabelled_ari": compute_unlabelled_ari}


class Report:
    def __init__(self, arguments):
        self.arguments = arguments
        self.group_by_set = {
            name: group for group in GROUPS for name in datasets.names(group) if name in arguments.sets
        }

    def run_methods(self, methods, groups=GROUPS):
        sets = common.load_benchmarks(name for name, group in self.group_by_set.items() if group in groups)
        return common.run_study(self.arguments, sets, methods, MEASURES)

    def print_means(self, title, result, measure="ari", group_by_set=None):
        means = result.means(measure)
        table = means.groupby(group_by_set or self.group_by_set, sort=False).mean().T.assign(all=means.mean())
        failed = result.runs["error"].notna().sum()
        print(f"\n### {title} ({len(result.runs)} runs, {failed} failed)\n\n{markdown(table.round(3))}")

    def report_with_n_clusters(self):
        result = self.run_methods({**peers.list_peers_with_n_clusters(), "symdis": create_evolved_method()})
        self.print_means("Count given", result)
        symdis_runs = result.runs.query("method == 'symdis'")
        noisy = symdis_runs.dropna(subset="noise_kept")
        added = noisy["dataset"].map(lambda name: int(name.rpartition("+")[2])).sum()
        print(f"\nNoise columns in the formulas: {noisy['noise_kept'].sum():.0f} of {added}.")
        print(f"Median formula: {symdis_runs['size'].median():.0f} nodes.")

    def report_without_n_clusters(self):
        self.print_means(
            "Count not given",
            self.run_methods({**peers.list_peers_without_n_clusters(), "symdis, no count": EvolvedClustering()}),
        )

    def report_clusterers(self):
        rows = {}
        for name in PAPER_CLUSTERERS:
            fixed = peers.create_standardized_method(DissimilarityClustering(clusterer=name), "n_clusters")
            means = self.run_methods(
                {f"Euclidean, {name}": fixed, f"evolved, {name}": create_evolved_method(clusterer=name)}
            ).means("ari")
            before, after = means[f"Euclidean, {name}"], means[f"evolved, {name}"]
            losses = (after - before)[after < before - 0.1]
            lost = ", ".join(f"{dataset} ({loss:.2f})" for dataset, loss in losses.items()) or "none"
            rows[name] = {"Euclidean": before.mean(), "evolved": after.mean(), "losses over 0.10": lost}
        print(f"\n### Each clusterer\n\n{markdown(pd.DataFrame.from_dict(rows, orient='index').round(3))}")

    def report_known_labels(self):
        methods = {
            "NCA, then k-means": Method(peers.NCAThenKMeans(), true_k="n_clusters", fit_params=create_known_labels),
            "symdis": create_evolved_method(),
            "symdis, known_labels": Method(EvolvedClustering(), true_k="n_clusters", fit_params=create_known_labels),
        }
        self.print_means("A tenth of the rows labelled", self.run_methods(methods, ("real", "noisy")), "unlabelled_ari")

    def report_families(self):
        """Four draws of 600 rows from each family that needs a richer formula, with the ablation."""
        sets, first_index = {}, self.arguments.data_seed
        for family, n_columns in DERIVED_FEATURE_FAMILIES.items():
            for index in range(4):
                separation = 4.5 if family == "tilted" else 6
                shape = family, 600, n_columns, 3 + index % 2
                sets[f"{family} {index}"] = datasets.generate(
                    *shape, separation=separation, random_state=first_index + index
                )
        result = common.run_study(
            self.arguments,
            sets,
            {**peers.list_peers_with_n_clusters(), "symdis": create_evolved_method(), **ABLATIONS},
            MEASURES,
        )
        self.print_means("Five families, count given", result, group_by_set={name: name.split()[0] for name in sets})

    def report_additions(self):
        sets = {}
        for index in range(20):
            rng, shape = (
                np.random.default_rng(self.arguments.data_seed + index),
                (200 + 50 * (index % 5), 2 + index % 7),
            )
            blobs, _ = datasets.generate("blobs", *shape, 3, separation=8, random_state=rng)
            for table_type, X in {"noise": rng.normal(size=shape), "blobs": blobs}.items():
                sets |= {
                    f"{table_type}/{name}/{index}": variant
                    for name, variant in generate_uninformative_variants(X, rng).items()
                }
        seeds, self.arguments.seeds = self.arguments.seeds, 1
        counts = common.run_study(self.arguments, sets, {"symdis, no count": EvolvedClustering()}).means("n_clusters")
        self.arguments.seeds = seeds
        table_types, additions, _ = np.array([name.split("/") for name in counts.index]).T
        is_correct = counts.iloc[:, 0] == np.where(table_types == "noise", 1, 3)
        table = is_correct.groupby([additions, table_types]).sum().unstack()
        print(f"\n### Draws of 20 with the right count\n\n{markdown(table)}")

    def report_generated(self):
        sets, family_by_set = {}, {}
        for family in (name for name in datasets.FAMILIES if name not in DERIVED_FEATURE_FAMILIES):
            for index, (*shape, separation) in enumerate(GENERATED_SHAPES):
                seed = self.arguments.data_seed + index
                sets[f"{family} {index}"] = datasets.generate(family, *shape, separation=separation, random_state=seed)
                family_by_set[f"{family} {index}"] = family
        for title, methods in {
            "Generated, count given": {**peers.list_peers_with_n_clusters(), "symdis": create_evolved_method()},
            "Generated, count not given": {
                **peers.list_peers_without_n_clusters(),
                "symdis, no count": EvolvedClustering(),
            },
        }.items():
            self.print_means(
                title, common.run_study(self.arguments, sets, methods, MEASURES), group_by_set=family_by_set
            )


def main():
    parts = {
        "given": Report.report_with_n_clusters,
        "open": Report.report_without_n_clusters,
        "clusterers": Report.report_clusterers,
        "hints": Report.report_known_labels,
        "generated": Report.report_generated,
        "families": Report.report_families,
        "additions": Report.report_additions,
    }
    parser = common.create_parser(__doc__, name="quality", sets=datasets.names(*GROUPS), seeds=3)
    parser.add_argument("--data-seed", type=int, default=4000, help="for the generated sets")
    common.run_parts(parser, parts, Report)


if __name__ == "__main__":
    main()
