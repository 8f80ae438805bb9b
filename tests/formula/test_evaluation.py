from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from symdis.evolution.published import TreeGenerator
from symdis.formula.evaluation import DifferenceRules, Program, to_column_major
from symdis.formula.norms import NORMS
from symdis.formula.operators import OPERATORS
from symdis.formula.parsing import parse

TREE_GENERATOR = TreeGenerator(list(OPERATORS.values()), range(4))
trees = st.integers(0, 10**6).map(lambda seed: TREE_GENERATOR.generate_half_and_half(Random(seed), 0, 5))
TIED_ROWS = np.random.default_rng(0).integers(0, 3, (9, 4)) / 2


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(trees, min_size=1, max_size=4))
def test_program_with_common_subexpressions_matches_the_reference(reference, formulas):
    formulas = [*formulas, *formulas[0].args, formulas[0]]
    actual = Program(formulas, DifferenceRules.create_numeric(4)).evaluate_within(to_column_major(TIED_ROWS))
    expected = [[[reference(formula, u, v) for v in TIED_ROWS] for u in TIED_ROWS] for formula in formulas]
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("norm_name", "scipy_metric"), [("euclidean", "euclidean"), ("manhattan", "cityblock"), ("chebyshev", "chebyshev")]
)
def test_norms_match_scipy_across_many_tiles(norm_name, scipy_metric):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(400, 5))
    Y = rng.normal(size=(9000, 5))
    weights = rng.random(5)
    program = Program([NORMS[norm_name](dict(enumerate(weights)))], DifferenceRules.create_numeric(5))
    (within_distances,) = program.evaluate_within(to_column_major(X))
    np.testing.assert_allclose(within_distances, cdist(X * weights, X * weights, scipy_metric), atol=1e-12)
    (between_distances,) = program.evaluate_between(to_column_major(X[:3]), to_column_major(Y))
    np.testing.assert_allclose(between_distances, cdist(X[:3] * weights, Y * weights, scipy_metric))


def test_missing_values_and_categories_follow_the_difference_rules():
    X = np.array([[0, 1], [3, np.nan], [0, 5]])
    rules = DifferenceRules(
        categorical=np.array([True, False]), missing_distances=np.array([np.nan, 2.5]), periods=np.zeros(2)
    )
    (distances,) = Program([parse("10*d0 + d1")], rules).evaluate_within(to_column_major(X))
    assert distances[0].tolist() == [0, 12.5, 4]
