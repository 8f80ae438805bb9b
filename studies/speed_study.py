"""What a study adds to each run, and what a second worker gains. Run it on two idle cores."""

import tempfile
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import symdis
from symdis.study import markdown

TRIVIAL_RUNS = 10_000
HEAVY_RUNS = 100


class Alternating(ClusterMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.labels_ = np.arange(len(X)) % 2
        return self


class OneThreadMixture(GaussianMixture):
    """The same work for every seed, on one core, so that only the worker count differs."""

    def fit_predict(self, X, y=None):
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            return super().fit_predict(X)


def measure_study_seconds(estimator, data, seeds, out, n_jobs):
    """The whole call, with the workers' start."""
    start = time.perf_counter()
    runs = symdis.study({"blobs": data}, {"method": estimator}, seeds, out, n_jobs=n_jobs).runs
    assert len(runs) == seeds and runs["error"].isna().all()
    return time.perf_counter() - start


def main():
    small = symdis.datasets.generate("blobs", 20, 2, 2, random_state=0)
    large = symdis.datasets.generate("blobs", 2000, 10, 8, random_state=0)
    mixture = OneThreadMixture(8, tol=0, max_iter=250)
    with tempfile.TemporaryDirectory() as directory:
        fresh, stored = (
            measure_study_seconds(Alternating(), small, TRIVIAL_RUNS, directory, n_jobs=2) for _ in range(2)
        )
        one, two = (
            measure_study_seconds(mixture, large, HEAVY_RUNS, f"{directory}/{n_jobs}", n_jobs=n_jobs)
            for n_jobs in (1, 2)
        )
    figures = {
        f"ms a run, over {TRIVIAL_RUNS:,} trivial runs on two workers": 1000 * fresh / TRIVIAL_RUNS,
        "ms a run, to read them back": 1000 * stored / TRIVIAL_RUNS,
        f"seconds for {HEAVY_RUNS} CPU-bound runs on one worker": one,
        "times as fast on two workers": one / two,
    }
    print(markdown(pd.Series(figures, name="measured").rename_axis("study()").to_frame(), digits=2))


if __name__ == "__main__":
    main()
