import pickle
from random import Random

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from symdis.evolution.published import TreeGenerator
from symdis.formula.norms import build_euclidean_norm
from symdis.formula.operators import OPERATORS
from symdis.formula.parsing import FormulaError, parse

TREE_GENERATOR = TreeGenerator(list(OPERATORS.values()), range(4))
trees = st.integers(0, 10**6).map(lambda seed: TREE_GENERATOR.generate_half_and_half(Random(seed), 0, 5))


@settings(derandomize=True, deadline=None)
@given(trees)
def test_text_and_pickle_round_trip_to_the_same_interned_tree(tree):
    assert isinstance(tree, sympy.Expr)
    assert parse(tree.to_text()) is tree
    assert pickle.loads(pickle.dumps(tree)) is tree


def test_sum_over_thousands_of_columns_parses():
    norm = build_euclidean_norm(dict.fromkeys(range(5000), 0.5))
    assert parse(norm.to_text()) is norm


@pytest.mark.parametrize(
    ("text", "position", "cause"),
    [
        ("", 0, "found the end"),
        ("d0 +", 4, "expected a number"),
        ("d0 d1", 3, "expected an operator"),
        ("d0 ** 2", 3, "use square"),
        ("mx(d0, d1)", 0, "Did you mean 'max'"),
        ("abs(d0, d1)", 0, "takes 1 input, not 2"),
        ("d0 + d7", 5, "past the last column"),
        ("1e999", 0, "too large"),
        ("__import__('os')", 0, "unknown name"),
        ("(" * 500 + "d0" + ")" * 500, 101, "nested more than 100"),
    ],
)
def test_syntax_error_reports_position_and_cause(text, position, cause):
    with pytest.raises(FormulaError, match=cause) as error_info:
        parse(text, n_features=3)
    assert error_info.value.position == position
