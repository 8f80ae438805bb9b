"""Check the report's headline: it should doubt clusters forced on unimodal data, and not those that are there."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import symdis
from symdis import datasets, report
from symdis.study import markdown

SEED_COUNT = 3
N_ROWS, N_COLUMNS, N_CLUSTERS = 500, 6, 3
HEADLINES = {
    "stable clusters": "stable",
    "main": "one main cluster",
    "partly": "partly stable",
    "not stable": "not stable",
    "little": "little evidence",
}
UNIMODAL_GENERATORS: dict[str, Callable[[np.random.Generator, tuple[int, int]], np.ndarray]] = {
    "Gaussian": lambda rng, shape: rng.normal(size=shape),
    "correlated": lambda rng, shape: rng.normal(size=shape) @ rng.normal(size=(N_COLUMNS, N_COLUMNS)),
    "uniform": lambda rng, shape: rng.random(shape),
    "skewed": lambda rng, shape: rng.lognormal(size=shape),
    "heavy-tailed": lambda rng, shape: rng.standard_t(3, shape),
}


def generate_tables(seed: int) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    for generate_table in UNIMODAL_GENERATORS.values():
        yield generate_table(np.random.default_rng(seed), (N_ROWS, N_COLUMNS)), None
    for family in datasets.FAMILIES:
        yield datasets.generate(family, n_rows=N_ROWS, n_columns=N_COLUMNS, n_clusters=N_CLUSTERS, random_state=seed)


def iterate_runs() -> Iterator[dict[str, str]]:
    for seed in range(SEED_COUNT):
        for X, y in generate_tables(seed):
            for estimator in (symdis.EvolvedClustering, symdis.ManyViewClustering):
                model = estimator(N_CLUSTERS, random_state=seed).fit(X)
                headline = report.html(model, X).split("<h1>")[1].split("</h1>")[0]
                is_recovered = y is not None and adjusted_rand_score(y, model.labels_) >= 0.8
                yield {
                    "estimator": estimator.__name__,
                    "table": "unimodal" if y is None else f"clusters, {'found' if is_recovered else 'missed'}",
                    "headline": next(category for phrase, category in HEADLINES.items() if phrase in headline),
                }


def main() -> None:
    runs = pd.DataFrame(iterate_runs())
    counts = pd.crosstab([runs["estimator"], runs["table"]], runs["headline"])
    print(markdown(counts.reindex(columns=list(HEADLINES.values()), fill_value=0)))


if __name__ == "__main__":
    main()
