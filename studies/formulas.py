"""What the algebra achieves: properties decided, proofs cross-checked, and formulas shortened.

Evolved formulas come from the paper's protocol on 200 rows of each set. The proofs are also checked on four
shorter runs a cell, and on random trees like the protocol's first generation.
"""

from collections import Counter
from random import Random

import common
import numpy as np
import pandas as pd

import symdis
from symdis import Dissimilarity
from symdis.algebra import solver, witnesses
from symdis.evolution.published import TreeGenerator
from symdis.formula.operators import OPERATORS
from symdis.study import Method, markdown

SETS = ("10d10c", "20d20c", "50d10c", "100d10c", "wine")
CLUSTERERS = ("kmeans", "hdbscan", "agglomerative", "graph")
PAPER_OPERATORS = [operator for name, operator in OPERATORS.items() if name not in ("sqrt", "square")]
CLAIMS = {
    "non_negativity": witnesses.NON_NEGATIVITY,
    "positivity": witnesses.POSITIVITY,
    "triangle_inequality": witnesses.TRIANGLE_INEQUALITY,
}
ROW_COUNT, RANDOM_FORMULA_COUNT, Z3_TIMEOUT = 200, 1000, 3.0


def subsample_rows(X, y):
    rows = np.random.default_rng(0).permutation(len(y))[:ROW_COUNT]
    return np.asarray(X)[rows], np.asarray(y)[rows]


def evolve_formulas(arguments, **overrides):
    """Yield the clusterer, table, cluster count and formula of each run."""
    datasets = {name: subsample_rows(*data) for name, data in common.load_benchmarks(arguments.sets).items()}
    methods = {
        name: Method(
            symdis.EvolvedClustering.paper(name, **overrides), true_k=None if name == "hdbscan" else "n_clusters"
        )
        for name in CLUSTERERS
    }
    for run in common.run_study(arguments, datasets, methods).runs.dropna(subset="formula").itertuples():
        X, y = datasets[run.dataset]
        yield run.method, X, len(np.unique(y)), Dissimilarity.parse(run.formula, X.shape[1])


def generate_random_formulas():
    maker, rng = TreeGenerator(PAPER_OPERATORS, range(5)), Random(0)
    return [Dissimilarity(maker.generate_half_and_half(rng, 2, 7), 5) for _ in range(RANDOM_FORMULA_COUNT)]


def find_violations(matrix):
    """Return the properties that a matrix over distinct rows breaks by more than rounding."""
    tolerance = 1e-9 * (1 + np.abs(matrix))
    detours = (matrix + tolerance)[:, :, None] + (matrix + tolerance)[None]
    return {
        "non_negativity": (matrix < -tolerance).any(),
        "identity": (np.diag(matrix) != 0).any(),
        "positivity": (matrix[~np.eye(len(matrix), dtype=bool)] <= 0).any(),
        "symmetry": (matrix != matrix.T).any(),
        "triangle_inequality": ((matrix - tolerance)[:, None, :] > detours).any(),
    }


def is_witness_valid(d, name, witness):
    x, y, z = (*witness, None)[:3]
    if name == "triangle_inequality":
        return d(x, z) > d(x, y) + d(y, z)
    return {"non_negativity": d(x, y) < 0, "identity": d(x, x) != 0, "positivity": d(x, y) <= 0 and any(x != y)}[name]


def solve_with_z3(d, name):
    """Return z3's result, on the formula as it was written."""
    search = witnesses.WitnessSearch.from_dissimilarity(d)
    return solver.solve_claim(CLAIMS[name], d.formula, search, timeout=0.3)


def audit_proofs(formulas):
    """Count the results, and every one that sampling, z3 or direct evaluation disagrees with."""
    counts, rng = Counter(), np.random.default_rng(1)
    for d in formulas:
        without_z3 = d.properties(use_z3=False)
        with_z3 = (
            d.properties(z3_time=Z3_TIMEOUT)
            if any(result.status == "unknown" for result in without_z3.values())
            else without_z3
        )
        grid = rng.integers(0, 4, (30, d.n_features)) * rng.choice([1 / 16, 1 / 4, 1, 8], (30, 1))
        violations = find_violations(d.pairwise(np.unique(np.vstack([grid, rng.random(grid.shape)]), axis=0)))
        for name, result in with_z3.items():
            counts[name, "decided without z3"] += without_z3[name].status != "unknown"
            counts[name, "decided with z3"] += result.status != "unknown"
            counts[name, "proved"] += result.status == "proved"
            if result.status == "refuted":
                counts[name, "bad witnesses"] += not is_witness_valid(d, name, result.witness)
            elif result.status == "proved":
                outcome = solve_with_z3(d, name) if name in CLAIMS and without_z3[name].status == "proved" else None
                counts[name, "rule confirmed by z3"] += outcome is True
                counts[name, "contradicted"] += bool(violations[name]) or isinstance(outcome, np.ndarray)
    order = ["decided without z3", "decided with z3", "proved", "rule confirmed by z3", "contradicted", "bad witnesses"]
    return pd.DataFrame({column: {name: counts[name, column] for name in violations} for column in order})


def measure_size_reduction(clusterer, X, n_clusters, d):
    def compute_labels(candidate):
        model = symdis.DissimilarityClustering(
            candidate, clusterer=clusterer, n_clusters=n_clusters, n_starts=1, n_jobs=1
        )
        return model.fit(X).labels_

    shorter = {
        "simplify": d.simplify(),
        "prune, cuts only": d.prune(compute_labels, retune=False),
        "prune": d.prune(compute_labels),
    }
    removed = {
        f"% removed by {step}": 100 * (1 - reduced.formula.size / d.formula.size) for step, reduced in shorter.items()
    }
    return {"clusterer": clusterer, "nodes": d.formula.size, **removed}


def summarize_size_reduction(runs):
    table = pd.DataFrame(measure_size_reduction(*run) for run in runs)
    return (
        pd.concat([table, table.assign(clusterer="all")]).groupby("clusterer", sort=False).median().round().astype(int)
    )


def main():
    arguments = common.create_parser(__doc__, name="formulas", sets=SETS, seeds=1).parse_args()
    runs = list(evolve_formulas(arguments))
    print(f"Medians over {len(runs)} evolved formulas\n\n{markdown(summarize_size_reduction(runs))}", flush=True)
    arguments.seeds = 4
    runs += evolve_formulas(arguments, population_size=64, generations=25)
    for title, formulas in {"evolved": [run[-1] for run in runs], "random": generate_random_formulas()}.items():
        print(f"\n{len(formulas):,} {title} formulas\n\n{markdown(audit_proofs(formulas))}", flush=True)


if __name__ == "__main__":
    main()
