"""Shared fixtures: the reference evaluator, the benchmark data sets, and formulas and tables for edge cases."""

import signal
from functools import lru_cache
from random import Random

import numpy as np
import pytest
import sympy

from symdis import Dissimilarity, datasets
from symdis.formula.nodes import Constant, Difference
from symdis.formula.norms import build_euclidean_norm
from symdis.formula.operators import OPERATORS

# The shape of random formulas
N_COLUMNS = 3
MAX_DEPTH = 5
LEAF_PROBABILITY = 0.15
TERMINAL_PROBABILITY = 0.7  # of a leaf; the others are constants
EXTRA_OPERAND_PROBABILITY = 0.2  # of a variadic operator


@pytest.fixture(scope="session", autouse=True)
def restore_sigint_handler():
    """A shell starts background jobs with SIGINT ignored, and the tests' subprocesses would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def reference():
    """`reference(formula, x, y)` evaluates two rows, or arrays of rows that broadcast, such as `X[:, None]` and `X`."""

    @lru_cache(8)
    def compile_formula(formula, n_columns):
        return sympy.lambdify(sympy.symbols(f"d:{n_columns}"), formula, "numpy")

    def evaluate_formula(formula, x, y):
        differences = np.moveaxis(np.abs(np.subtract(x, y, dtype=float)), -1, 0)
        with np.errstate(all="ignore"):
            values = compile_formula(formula, len(differences))(*differences)
            return values + np.zeros(differences.shape[1:])  # a constant formula returns a scalar

    return evaluate_formula


@pytest.fixture(scope="session")
def benchmark():
    """`benchmark(name)` returns (X, y), or skips the test. The tests never download a benchmark."""

    def load_benchmark(name):
        try:
            return datasets.load(name, download=False)
        except FileNotFoundError as error:
            pytest.skip(f"benchmark {name} is not available: {error}")

    return load_benchmark


def generate_tree(rng, depth, operator_names):
    if depth == 0 or rng.random() < LEAF_PROBABILITY:
        value = rng.choice([0, 1, -1, 2, 0.5, 0.1, rng.uniform(-1, 1)])
        return Difference(rng.randrange(N_COLUMNS)) if rng.random() < TERMINAL_PROBABILITY else Constant(value)
    operator = OPERATORS[rng.choice(operator_names)]
    operand_count = operator.arity
    if operator.variadic and rng.random() < EXTRA_OPERAND_PROBABILITY:
        operand_count += 1
    return operator(*(generate_tree(rng, depth - 1, operator_names) for _ in range(operand_count)))


@pytest.fixture(scope="session")
def random_formula():
    """`random_formula(seed)` returns a Dissimilarity over three columns."""

    def generate_dissimilarity(seed, operators=tuple(OPERATORS)):
        rng = Random(seed)
        return Dissimilarity(generate_tree(rng, rng.randint(1, MAX_DEPTH), operators), N_COLUMNS)

    return generate_dissimilarity


@pytest.fixture(scope="session")
def ties():
    """A table of three columns with many tied differences and two duplicate rows."""
    rng = np.random.default_rng(0)
    table = rng.integers(0, 4, (14, N_COLUMNS)) * rng.choice([0.1, 1.0], (14, 1))
    return np.vstack([table, table[:2]])


@pytest.fixture(scope="session")
def wide():
    """A weighted Euclidean distance over 5,000 named columns."""
    weights = dict(enumerate(np.random.default_rng(0).uniform(0.1, 2, 5000)))
    return Dissimilarity(build_euclidean_norm(weights), 5000, tuple(f"gene {index}" for index in weights))


@pytest.fixture(scope="session")
def awkward():
    """A formula over columns whose names are special in Python, SymPy, LaTeX or HTML."""
    names = (
        "lambda",
        "gamma",
        "E",
        "a b",
        "50%_#&{x}",
        "größe",
        '"); import os',
        "E",
        "'''\"\"\"\nraise SystemExit\n\\",
        "<script>x</script>",
        r"$\input{x}^^M~",
        "δ¹⁵N ‰ 体重 🐧",
        "",
        "n" * 300,
    )
    weights = {index: 1 + index / 7 for index in range(len(names))}
    return Dissimilarity(build_euclidean_norm(weights), len(names), names)


@pytest.fixture(scope="session")
def exported():
    """`exported(dissimilarity)` returns the `pairwise` function of its exported Python module."""

    def load_exported_pairwise(dissimilarity):
        namespace = {}
        exec(dissimilarity.to_python(), namespace)
        return namespace["pairwise"]

    return load_exported_pairwise
