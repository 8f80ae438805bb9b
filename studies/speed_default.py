"""EvolvedClustering from small to huge tables, with peak memory. Each case runs warm, in a process of its own."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from peers import MixtureByBIC
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from symdis import EvolvedClustering, datasets
from symdis.study import markdown

FIRST_FIT = (
    "import time, symdis; from sklearn.datasets import load_wine; model = symdis.EvolvedClustering(generations=2);"
    "start = time.perf_counter(); model.fit(load_wine().data); print(time.perf_counter() - start)"
)


def generate_blobs(n_rows, n_columns):
    """Return five overlapping blobs in up to 20 columns, and noise in the rest."""
    X, y = datasets.generate("blobs", n_rows, min(n_columns, 20), 5, separation=6, random_state=0)
    return (datasets.add_noise_columns(X, n_columns - 20, 0) if n_columns > 20 else X), y


def generate_term_counts(size=20_000, n_topics=10, n_terms=100):
    """Return sparse documents: seven terms in ten follow Zipf's law, and the others their topic."""
    rng, term_frequencies = np.random.default_rng(0), 1 / np.arange(10, size + 10)
    topics = 0.3 * rng.dirichlet(np.full(size, 0.05), n_topics) + 0.7 * term_frequencies / term_frequencies.sum()
    y = np.sort(rng.integers(n_topics, size=size))
    terms = np.concatenate(
        [rng.choice(size, n_terms * n, p=topic) for n, topic in zip(np.bincount(y), topics, strict=True)]
    )
    return sparse.csr_array((np.ones(len(terms)), (np.repeat(np.arange(size), n_terms), terms)), (size, size)), y


def measure_case(model, data):
    """`data` is a benchmark's name, a function that generates a table, or the shape of a table of blobs."""
    if isinstance(data, str):
        X, y = datasets.load(data)
    else:
        X, y = data() if callable(data) else generate_blobs(*data)
    EvolvedClustering(generations=1).fit(
        np.random.default_rng(0).integers(0, 2, (60, 1)) * 9 + generate_blobs(60, 3)[0]
    )
    start = time.perf_counter()
    labels = model.fit(X).labels_
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"seconds": seconds, "peak GB": peak, "ARI": adjusted_rand_score(y, labels)}


def measure_compile_seconds():
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, "-c", FIRST_FIT], os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, warm = (float(subprocess.check_output(command, env=environment)) for _ in range(2))
    return cold - warm


def main():
    with_n_clusters, without_n_clusters = EvolvedClustering(5, random_state=0), EvolvedClustering(random_state=0)
    cases = {
        "1,000 × 20, count given": (with_n_clusters, (1_000, 20)),
        "1,000 × 20, count open": (without_n_clusters, (1_000, 20)),
        "1,000 × 20, count open, one thread": (EvolvedClustering(n_jobs=1, random_state=0), (1_000, 20)),
        "1,000 × 20, GaussianMixture by BIC": (MixtureByBIC(0), (1_000, 20)),
        "5,000 × 20, count given": (with_n_clusters, (5_000, 20)),
        "100,000 × 20, count given": (with_n_clusters, (100_000, 20)),
        "1,000,000 × 20, count given": (with_n_clusters, (1_000_000, 20)),
        "1,000,000 × 20, count open": (without_n_clusters, (1_000_000, 20)),
        "1,000,000 × 20, robust linkage": (
            EvolvedClustering(5, clusterer="robust_linkage", random_state=0),
            (10**6, 20),
        ),
        "500 × 5,000, count given": (with_n_clusters, (500, 5_000)),
        "20,000 × 20,000 sparse counts, count open": (without_n_clusters, generate_term_counts),
        "100d10c, published protocol with HDBSCAN": (EvolvedClustering.paper("hdbscan", random_state=0), "100d10c"),
    }
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rows = pool.starmap(measure_case, cases.values(), chunksize=1)
    print(markdown(pd.DataFrame(rows, index=list(cases)), digits=3))
    print(f"\nCompiling at the first fit: {measure_compile_seconds():.1f} s.")


if __name__ == "__main__":
    main()
