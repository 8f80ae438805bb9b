import numpy as np
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from symdis import Dissimilarity

SYMBOLS = sympy.symbols("d0:3", nonnegative=True)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(seed=st.integers(0, 10**6))
def test_to_sympy_is_native_and_matches_pairwise(seed, random_formula, ties):
    d = random_formula(seed)
    expression = d.to_sympy()
    assert all(type(node).__module__.startswith("sympy") for node in sympy.preorder_traversal(expression))
    with np.errstate(all="ignore"):
        actual = sympy.lambdify(SYMBOLS, expression, docstring_limit=0)(*np.abs(ties[:, None] - ties).T)
    expected = d.pairwise(ties)
    np.testing.assert_allclose(np.broadcast_to(actual, expected.shape), expected, rtol=1e-9, atol=1e-12)


def test_to_sympy_keeps_protected_division():
    expression = Dissimilarity.parse("d0*d1/d0 + 1/(d2/d0)").to_sympy()
    assert expression.subs(dict(zip(SYMBOLS, (0, 5, 0), strict=True))) == 2
    assert Dissimilarity.parse("d0 + 2*max(d1, d2)").to_sympy() == SYMBOLS[0] + 2 * sympy.Max(*SYMBOLS[1:])
