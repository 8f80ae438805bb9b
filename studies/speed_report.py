"""Time the report beside the fit that it explains, on small, tall and wide tables."""

import time
import tracemalloc

import numpy as np
import pandas as pd
from sklearn.datasets import make_blobs

from symdis import EvolvedClustering, ManyViewClustering, report
from symdis.study import markdown

CASES = [  # rows, columns, clusters
    (EvolvedClustering, 300, 6, 3),
    (EvolvedClustering, 6_000, 10, 60),
    (EvolvedClustering, 1_000_000, 10, 5),
    (EvolvedClustering, 200, 5_000, 3),
    (ManyViewClustering, 1_000, 10, 5),
    (ManyViewClustering, 100_000, 10, 5),
]


def generate_table(n_rows: int, n_columns: int, n_clusters: int) -> pd.DataFrame:
    """Blobs with a category, and missing values in one column."""
    X, y = make_blobs(n_rows, n_columns, centers=n_clusters, random_state=0)
    X[::50, 0] = np.nan
    category = pd.Series(np.char.add("kind ", np.arange(n_clusters).astype(str))[y], name="kind")
    return pd.concat([pd.DataFrame(X).add_prefix("x"), category], axis="columns")


def measure_case(estimator: type, n_rows: int, n_columns: int, n_clusters: int) -> dict[str, float]:
    X = generate_table(n_rows, n_columns, n_clusters)
    started = time.perf_counter()
    model = estimator(n_clusters, random_state=0).fit(X)
    fitted = time.perf_counter()
    page = report.html(model, X)
    fitting, reporting = fitted - started, time.perf_counter() - fitted
    tracemalloc.start()  # in a run of its own, since tracing is slow
    report.html(model, X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "fit, s": fitting,
        "report, s": reporting,
        "report over fit": reporting / fitting,
        "report's peak MB": round(peak / 1e6),
        "page kB": round(len(page.encode()) / 1e3),
    }


def main() -> None:
    for estimator in (EvolvedClustering, ManyViewClustering):  # compile and import outside the timings
        X = generate_table(100, 3, 2)
        report.html(estimator(2, random_state=0).fit(X), X)
    names = pd.Index(
        [f"{estimator.__name__}, {n:,} × {p:,}, {k} clusters" for estimator, n, p, k in CASES], name="case"
    )
    print(markdown(pd.DataFrame([measure_case(*case) for case in CASES], names), digits=2))


if __name__ == "__main__":
    main()
