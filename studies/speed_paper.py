"""The published protocol on 10d10c by three routes, all on one core and on the formulas of one real run."""

import time
from itertools import pairwise
from random import Random
from unittest.mock import patch

import pandas as pd
from baselines import BaselineScorer
from sklearn.preprocessing import minmax_scale
from threadpoolctl import threadpool_limits

from symdis import EvolvedClustering, datasets
from symdis.algebra.canonicalization import canonicalize_formula
from symdis.evolution.population import LRUCache, Scorer
from symdis.study import markdown

VECTORIZED_SAMPLE_SIZE, CALLBACK_SAMPLE_SIZE = 150, 4


def measure_mean_seconds(function, items):
    function(items[0])
    start = time.perf_counter()
    for item in items:
        function(item)
    return (time.perf_counter() - start) / len(items)


def time_whole_run(X, clusterer, n_jobs):
    """Return its seconds, its scorer, and the candidates that any route must score: those new in their generation."""
    with patch.object(Scorer, "score_candidates", autospec=True, side_effect=Scorer.score_candidates) as spy:
        start = time.perf_counter()
        model = EvolvedClustering.paper(clusterer, 10, n_jobs=n_jobs, random_state=0).fit(X)
        seconds = time.perf_counter() - start
    generations = [call.args[1] for call in spy.call_args_list]
    new = [
        candidate
        for previous, current in pairwise(generations)
        for known in [set(previous)]
        for candidate in current
        if candidate not in known
    ]
    return seconds, spy.call_args.args[0], new, model.fitness_


def compare_with_baselines(X, clusterer):
    EvolvedClustering.paper(clusterer, 10, generations=1).fit(X)  # compiles
    seconds, scorer, candidates, silhouette = time_whole_run(X, clusterer, n_jobs=1)
    sample = Random(0).sample(candidates, VECTORIZED_SAMPLE_SIZE)
    formulas, baselines = [candidate.formula for candidate in sample], BaselineScorer(minmax_scale(X), clusterer, 10)

    with patch.object(LRUCache, "get", lambda *_: None):
        symdis_seconds = measure_mean_seconds(lambda candidate: list(scorer.score_candidates([candidate])), sample)
    vectorized_seconds = (
        float("nan") if clusterer == "kmeans" else measure_mean_seconds(baselines.score_vectorized, formulas)
    )
    callback_seconds = measure_mean_seconds(baselines.score_with_callback, formulas[:CALLBACK_SAMPLE_SIZE])
    return {
        "silhouette": silhouette,
        "mean nodes": sum(canonicalize_formula(formula).size for formula in formulas) / len(formulas),
        "one evaluation, caches off, ms": 1000 * symdis_seconds,
        "× the vectorized route": vectorized_seconds / symdis_seconds,
        "whole run, s": seconds,
        "× the vectorized route's run": vectorized_seconds * len(candidates) / seconds,
        "× the paper's route's run": callback_seconds * len(candidates) / seconds,
        "whole run on two cores, s": time_whole_run(X, clusterer, n_jobs=2)[0],
    }


def main():
    X, _ = datasets.load("10d10c")
    with threadpool_limits(1):
        table = {name: compare_with_baselines(X, name) for name in ("kmeans", "hdbscan", "agglomerative", "graph")}
    print(markdown(pd.DataFrame(table), digits=2))


if __name__ == "__main__":
    main()
