import ast
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from symdis import Dissimilarity
from symdis.formula.norms import build_euclidean_norm


@settings(derandomize=True, deadline=None, max_examples=150)
@given(seed=st.integers(0, 10**6))
def test_exported_module_equals_pairwise(seed, random_formula, exported, ties):
    d = random_formula(seed)
    np.testing.assert_array_equal(exported(d)(ties), d.pairwise(ties))


@pytest.mark.parametrize("offset", [0, 1e9])
def test_matrix_product_is_accurate_with_duplicates_and_large_offsets(exported, offset):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(450, 6)) + offset * rng.integers(0, 3, (450, 1))
    X[300:] = X[:150]
    X[7, 0] = 1e140
    weights = rng.uniform(0.1, 2, 6)
    pairwise = exported(Dissimilarity(build_euclidean_norm(dict(enumerate(weights))), 6))
    expected = cdist(X, X, w=weights**2)
    np.testing.assert_allclose(pairwise(X), expected, rtol=1e-11, atol=0)
    np.testing.assert_allclose(pairwise(X[:5], X), expected[:5], rtol=1e-11, atol=0)
    np.testing.assert_array_equal(pairwise(X), pairwise(X).T)


def test_integer_data_keeps_exact_ties(exported):
    X = np.random.default_rng(0).integers(0, 3, (50, 5)) + 10**6
    d = Dissimilarity(build_euclidean_norm(dict.fromkeys(range(5), 1)), 5)
    np.testing.assert_array_equal(exported(d)(X), cdist(X, X))


def test_long_sums_with_missing_values_categories_and_conditions(exported):
    X = np.random.default_rng(0).integers(0, 3, (30, 5)) * 0.1
    X[::4, 1] = np.nan
    norm = build_euclidean_norm(dict(enumerate([1, 1, 0.1, 1, 1]))).to_text()
    for text in (norm, f"if_nonneg({norm} - 0.2, d0, 1)", "d0 + 2*d1 + d2 + 0.3*d3", "d0 + d0 + d1 + d2 + d3"):
        d = Dissimilarity.parse(text, 5, categorical=[2], gaps={1: 0.1})
        np.testing.assert_allclose(exported(d)(X), d.pairwise(X), rtol=1e-12, atol=0)


def test_module_needs_only_numpy_and_escapes_column_names(awkward, exported, tmp_path):
    source = awkward.to_python()
    imported_modules = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            imported_modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            imported_modules.add(node.module)
    assert {name.partition(".")[0] for name in imported_modules} - sys.stdlib_module_names == {"numpy"}
    frame = pd.DataFrame(np.random.default_rng(0).random((4, awkward.n_features)), columns=awkward.feature_names)
    np.testing.assert_allclose(exported(awkward)(frame), awkward.pairwise(frame.to_numpy()))
    (tmp_path / "metric.py").write_text(source, encoding="ascii")
    assert subprocess.run([sys.executable, "-I", "metric.py"], cwd=tmp_path).returncode == 0


def test_thousands_of_terms(wide, exported):
    X = np.random.default_rng(0).normal(size=(4, 5000))
    for d in (wide, Dissimilarity.parse(" + ".join(f"min(d{index}, 1)" for index in range(5000)))):
        np.testing.assert_allclose(exported(d)(X), d.pairwise(X))
