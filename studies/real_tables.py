"""EvolvedClustering beside its peers on real tables: a directory of Parquet files, each with its classes in "label".

python studies/real_tables.py DIRECTORY given open      # chosen parts; the default is all

A catalog.csv in the directory, with the columns "name" and "kind", groups the tables.
"""

import time
import warnings
from itertools import combinations
from pathlib import Path

import common
import numpy as np
import pandas as pd
import peers
from quality import ABLATIONS, create_evolved_method, get_formula_size
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

from symdis import EvolvedClustering
from symdis.study import markdown

ROW_COUNT, LARGE_ROW_COUNT, MAX_NARROW_COLUMNS = 1_200, 5_000, 60


def read_labelled_table(path, n_rows):
    X = pd.read_parquet(path).head(n_rows)
    y = pd.factorize(X.pop("label"))[0]
    return X.loc[:, X.nunique() > 1], y


def count_used_columns(run):
    return len(run.model.dissimilarity_.columns) if isinstance(run.model, EvolvedClustering) else None


def count_display_lines(run):
    return 1 + run.model.dissimilarity_.to_text().count("\n") if isinstance(run.model, EvolvedClustering) else None


MEASURES = {
    "size": get_formula_size,
    "columns": count_used_columns,
    "lines": count_display_lines,
    "silhouette": lambda run: None,
}


class Report:
    def __init__(self, arguments):
        self.arguments, self.paths = arguments, sorted(arguments.directory.glob("*.parquet"))
        self.tables = {path.stem: read_labelled_table(path, ROW_COUNT) for path in self.paths}
        catalogue = arguments.directory / "catalog.csv"
        self.table_types = (
            pd.read_csv(catalogue, index_col="name")["kind"] if catalogue.exists() else lambda name: "tables"
        )

    def run_methods(self, methods, tables=None):
        return common.run_study(self.arguments, tables or self.tables, methods, MEASURES)

    def print_means(self, title, result):
        means = result.means("ari")
        table = means.groupby(self.table_types).mean().T.assign(all=means.mean())
        failed = result.runs["error"].notna().sum()
        print(f"\n### {title} ({len(result.runs)} runs, {failed} failed)\n\n{markdown(table.round(3))}")

    def report_with_n_clusters(self):
        result = self.run_methods({**peers.list_table_peers(has_n_clusters=True), "symdis": create_evolved_method()})
        self.print_means("Count given", result)
        symdis_runs = result.runs.query("method == 'symdis'")
        narrow = symdis_runs[[self.tables[name][0].shape[1] <= MAX_NARROW_COLUMNS for name in symdis_runs["dataset"]]]
        print(f"\nOf up to {MAX_NARROW_COLUMNS} columns, the median formula uses {narrow['columns'].median():.0f}.")
        print(f"The longest display has {symdis_runs['lines'].max():.0f} lines.")

    def report_without_n_clusters(self):
        self.print_means(
            "Count not given",
            self.run_methods({**peers.list_table_peers(False), "symdis, no count": EvolvedClustering()}),
        )

    def report_large_tables(self):
        full_tables = {path.stem: read_labelled_table(path, LARGE_ROW_COUNT) for path in self.paths}
        tables = {f"{name}, all rows": table for name, table in full_tables.items() if len(table[1]) == LARGE_ROW_COUNT}
        methods = {**peers.list_table_peers(True), "symdis": create_evolved_method(), **peers.list_table_peers(False)}
        means = self.run_methods(methods | {"symdis, no count": EvolvedClustering()}, tables).means("ari")
        print(f"\n### {LARGE_ROW_COUNT:,} rows\n\n{markdown(means.T.assign(all=means.mean()).round(3))}")

    def report_ablation(self):
        result = self.run_methods({"symdis": create_evolved_method(), **ABLATIONS})
        table = pd.DataFrame({"ARI": result.means("ari").mean(), "median nodes": result.means("size").median()})
        print(f"\n### Ablation\n\n{markdown(table.round(3))}")

    def report_seed_agreement(self):
        tables = {
            name: table for name, table in self.tables.items() if pd.Series(name).map(self.table_types)[0] == "numeric"
        }
        seeds, self.arguments.seeds = self.arguments.seeds, 5
        methods = {"symdis": create_evolved_method(), "symdis, no count": EvolvedClustering()}
        result, self.arguments.seeds = self.run_methods(methods, tables), seeds
        for method in methods:
            labels = ([result.run(name, method, seed).labels for seed in range(5)] for name in tables)
            agreement = np.mean(
                [adjusted_rand_score(*pair) for seed_labels in labels for pair in combinations(seed_labels, 2)]
            )
            print(f"\nFive seeds of {method} agree on the numeric tables with a mean ARI of {agreement:.3f}.")

    def report_cpu_time(self):
        """CPU seconds in this process, after a first fit of each method has compiled its loops."""
        warnings.simplefilter("ignore")
        route = peers.make_pipeline(peers.StandardPreprocessor(), peers.UMAPRoute(random_state=0))
        methods, seconds = {"symdis": EvolvedClustering(random_state=0), "UMAP route": route}, {}
        for name, (X, y) in [("warm-up", next(iter(self.tables.values()))), *self.tables.items()]:
            for method, model in methods.items():
                for n_clusters in (y.max() + 1, None):
                    estimator = clone(model)
                    (estimator if method == "symdis" else estimator[-1]).set_params(n_clusters=n_clusters)
                    started = time.process_time()
                    estimator.fit(X)
                    seconds.setdefault((method, "given" if n_clusters else "open"), {})[name] = (
                        time.process_time() - started
                    )
        table = pd.DataFrame(seconds).drop("warm-up").agg(["sum", "median", "max"]).T
        print(f"\n### CPU seconds\n\n{markdown(table.set_axis([', '.join(key) for key in table.index]).round(2))}")


def main():
    parts = {
        "given": Report.report_with_n_clusters,
        "open": Report.report_without_n_clusters,
        "all_rows": Report.report_large_tables,
        "ablation": Report.report_ablation,
        "seeds": Report.report_seed_agreement,
        "time": Report.report_cpu_time,
    }
    parser = common.create_parser(__doc__, name="real-tables", seeds=3)
    parser.add_argument("directory", type=Path)
    common.run_parts(parser, parts, Report)


if __name__ == "__main__":
    main()
