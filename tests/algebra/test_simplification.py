import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symdis import Dissimilarity
from symdis.algebra.bounds import compute_bounds
from symdis.algebra.canonicalization import canonicalize_formula
from symdis.formula.norms import NORMS
from symdis.formula.parsing import parse


@settings(derandomize=True, deadline=None, max_examples=300)
@given(seed=st.integers(0, 10**6))
def test_values_stay_and_size_never_grows(seed, random_formula, ties):
    d = random_formula(seed)
    values, canonical, simplified = d.pairwise(ties), canonicalize_formula(d.formula), d.simplify()
    np.testing.assert_array_equal(Dissimilarity(canonical, 3).pairwise(ties), values)
    np.testing.assert_allclose(simplified.pairwise(ties), values, rtol=1e-9, atol=1e-12)
    assert simplified.formula.size <= canonical.size <= d.formula.size
    assert canonical.depth <= d.formula.depth
    assert canonicalize_formula(canonical) is canonical
    assert compute_bounds(d.formula).contains(values.min())
    assert compute_bounds(d.formula).contains(values.max())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("d0/d0 + d1/0", "2"),
        ("if_nonneg(d0, d1, d2)", "d1"),
        ("if_nonneg(d0 - d1, d0, d1)", "max(d0, d1)"),
        ("max(d0, min(d0, d1), -0.5)", "d0"),
        ("sqrt(square(abs(d0*1)))", "d0"),
        ("d0 + d1 - min(d0, d1)", "max(d0, d1)"),
        ("d0 + 2*d1 - d0 + d1", "3*d1"),
        ("d0*d1 + d2*d0", "d0*(d1 + d2)"),
        ("max(d0 + d2, d2 + d1)", "d2 + max(d0, d1)"),
        ("min(0.5*d0, 0.5*d1)", "0.5*min(d0, d1)"),
        ("max(2*d0 + d1, d0)", "2*d0 + d1"),
        ("max(d0 - d1, d1 - d0)", "abs(d0 - d1)"),
        ("d0*(1 + d1)/(1 + d1)", "d0"),
        ("if_nonneg(d0 - 1, 2*if_nonneg(d0 - 1, d1, d2), d2)", "if_nonneg(d0 - 1, 2*d1, d2)"),
    ],
)
def test_known_simplifications(text, expected):
    assert str(Dissimilarity.parse(text).simplify()) == expected


@pytest.mark.parametrize(
    "text",
    ["0/d0", "d0*d1/d0", "1/(d0 + d1 - d0 - d1)", "if_nonneg(d0 + 0.1 - d0 - 0.1, d1, d2)", "1e+300*(1e+300*d0)"],
)
def test_what_is_only_equal_away_from_ties_is_left_alone(text):
    assert str(Dissimilarity.parse(text).simplify()) == text


def test_a_zero_timeout_only_canonicalizes():
    assert str(Dissimilarity.parse("1*d0 + d1 - d0").simplify(max_time=0)) == "d0 + d1 - d0"


@pytest.mark.parametrize("norm", NORMS.values())
@pytest.mark.parametrize("column_count", [1, 3, 50])
def test_norms_keep_their_shape(norm, column_count):
    formula = norm({index: 1 + index / 2 for index in range(column_count)})
    assert canonicalize_formula(formula) is formula


def test_repeated_squaring_stays_cheap():
    formula = parse("square(" * 90 + "d0 + 1.1" + ")" * 90)
    assert compute_bounds(formula).low > 1e300
    assert Dissimilarity(formula, 1).properties(use_z3=False)["identity"].status == "refuted"
