"""Time `pairwise`, the exported module and `properties` beside SciPy's cdist, within one run."""

import timeit
from random import Random

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from symdis import Dissimilarity
from symdis.evolution.published import TreeGenerator
from symdis.formula.features import Axis, Group, Log, Value
from symdis.formula.norms import build_euclidean_norm
from symdis.formula.operators import OPERATORS
from symdis.study import markdown

ROW_COUNT, COLUMN_COUNT, CALLBACK_ROWS = 5000, 20, 20
WIDE_ROWS, WIDE_COLUMNS, AXIS_COUNT = 1000, 5000, 20


def measure_seconds(function, *arguments, **options):
    return min(timeit.repeat(lambda: function(*arguments, **options), number=1, repeat=3))


def time_distances(X, weights):
    """Each route's time for all pairs. The callbacks are timed on a few rows and scaled up."""
    d, module = Dissimilarity(build_euclidean_norm(dict(enumerate(weights))), COLUMN_COUNT), {}
    exec(d.to_python(), module)
    callback_rows, scale = X[:CALLBACK_ROWS], ROW_COUNT / CALLBACK_ROWS
    times = pd.Series(
        {
            "cdist": measure_seconds(cdist, X, X, w=weights**2),
            "cdist, NumPy callback": scale
            * measure_seconds(cdist, callback_rows, X, lambda u, v: np.linalg.norm(weights * (u - v))),
            "cdist, d as the callback": scale * measure_seconds(cdist, callback_rows, X, d),
            "d.pairwise(X)": measure_seconds(d.pairwise, X),
            "d.pairwise(X, Y)": measure_seconds(d.pairwise, X, X),
            "exported pairwise(X)": measure_seconds(module["pairwise"], X),
            "exported pairwise(X, Y)": measure_seconds(module["pairwise"], X, X),
        }
    )
    return pd.DataFrame(
        {"seconds": times, "time / cdist": times / times.iloc[0], "NumPy callback / time": times.iloc[1] / times}
    )


def time_axes(X, weights):
    """A Euclidean distance over axes of logged columns, beside the same three steps written by hand."""

    def compute_with_numpy():
        points = np.log(X + 1) @ weights.T
        return cdist(points, points)

    logs = Group([Log(Value(index), 1, 1) for index in range(WIDE_COLUMNS)])
    norm = build_euclidean_norm({WIDE_COLUMNS + index: 1 for index in range(AXIS_COUNT)})
    d, module = Dissimilarity(norm, WIDE_COLUMNS, derived=[Axis(logs, axis_weights) for axis_weights in weights]), {}
    exec(d.to_python(), module)
    times = pd.Series(
        {
            "NumPy and cdist": measure_seconds(compute_with_numpy),
            "d.pairwise(X)": measure_seconds(d.pairwise, X),
            "exported pairwise(X)": measure_seconds(module["pairwise"], X),
        }
    )
    return pd.DataFrame({"seconds": times, "time / NumPy and cdist": times / times.iloc[0]})


def time_proofs():
    """Seconds for `properties` without z3, each formula seen for the first time."""
    maker, rng, times = TreeGenerator(list(OPERATORS.values()), range(COLUMN_COUNT)), Random(0), []
    while len(times) < 30:
        if 200 <= (formula := maker.generate_half_and_half(rng, 6, 9)).size <= 260:
            d = Dissimilarity(formula, COLUMN_COUNT)
            times.append(timeit.timeit(lambda d=d: d.properties(use_z3=False), number=1))
    return pd.DataFrame({"median": np.median(times), "slowest": max(times)}, index=["30 formulas of 200 to 260 nodes"])


def main():
    rng = np.random.default_rng(0)
    weights, unimodal = rng.uniform(0.1, 2, COLUMN_COUNT), rng.normal(size=(ROW_COUNT, COLUMN_COUNT))
    far_apart = unimodal + 1000 * rng.normal(size=(5, COLUMN_COUNT))[rng.integers(5, size=ROW_COUNT)]
    for title, X in {"unimodal": unimodal, "five tight clusters far apart": far_apart}.items():
        times = time_distances(X, weights)
        print(f"### Weighted Euclidean, {ROW_COUNT:,} × {COLUMN_COUNT}, {title}\n\n{markdown(times)}\n")
    wide = time_axes(rng.exponential(size=(WIDE_ROWS, WIDE_COLUMNS)), rng.normal(size=(AXIS_COUNT, WIDE_COLUMNS)))
    print(f"### {AXIS_COUNT} axes over logarithms, {WIDE_ROWS:,} × {WIDE_COLUMNS:,}\n\n{markdown(wide)}\n")
    print(f"### Seconds for properties() without z3\n\n{markdown(time_proofs())}")


if __name__ == "__main__":
    main()
