"""SymPy's own functions on a formula, and the other columns of the operator table."""

import sqlite3

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from symdis.formula.nodes import Difference
from symdis.formula.parsing import parse

D0, D1, D2 = TERMINALS = [Difference(index) for index in range(3)]
given_seed = given(seed=st.integers(0, 10**6))
quick_settings = settings(derandomize=True, deadline=None, max_examples=40)


def build_substitutions(row):
    return dict(zip(TERMINALS, map(float, row), strict=True))


@quick_settings
@given_seed
def test_lambdify_subs_and_evalf_equal_pairwise_to_the_last_bit(seed, random_formula, reference, ties):
    d = random_formula(seed)
    expected = d.pairwise(ties)
    assert d.formula.free_symbols == d.formula.atoms(sympy.Symbol) == set(map(Difference, d.formula.columns))
    np.testing.assert_array_equal(reference(d.formula, ties[:, None], ties), expected)
    for row, value in zip(np.abs(ties - ties[0])[:5], expected[0], strict=False):
        assert float(d.formula.subs(build_substitutions(row))) == pytest.approx(value, rel=1e-14, abs=1e-14)
        assert float(d.formula.evalf(subs=build_substitutions(row))) == pytest.approx(value, rel=1e-14, abs=1e-14)


@quick_settings
@given_seed
def test_doit_latex_simplify_and_diff_take_any_formula(seed, random_formula, reference):
    formula = random_formula(seed).formula
    points, step = np.random.default_rng(seed).uniform(0.2, 2, (8, 3)), np.array([1e-6, 0, 0])
    native, values = formula.doit(), reference(formula, points, 0)
    assert all(node.is_Symbol or "symdis" not in type(node).__module__ for node in sympy.preorder_traversal(native))
    np.testing.assert_allclose(reference(native, points, 0), values, atol=1e-9)
    np.testing.assert_allclose(reference(sympy.simplify(formula), points, 0), values, atol=1e-9)
    slopes = (reference(formula, points + step, 0) - reference(formula, points - step, 0)) / 2e-6
    np.testing.assert_allclose(reference(formula.diff(D0), points, 0), slopes, rtol=1e-4, atol=1e-5)
    assert sympy.latex(formula) == sympy.latex(native)


def test_division_stays_protected():
    formula = parse("d0*d1/d0 + 0/d2")
    for form in (formula, formula.doit(), sympy.simplify(formula)):
        assert form.subs({D0: 0, D1: 5, D2: 0}) == 2
        assert sympy.lambdify(TERMINALS, form, "math")(0, 5, 0) == 2
    assert sympy.lambdify(TERMINALS, formula)(0, 5, 0) == 2
    assert formula.diff(D1).subs({D0: 0, D1: 5}) == 0
    assert sympy.latex(parse("d0/d1")) == (
        r"\begin{cases} 1 & \text{for}\: d_{1} = 0 \\\frac{d_{0}}{d_{1}} & \text{otherwise} \end{cases}"
    )


def test_terminals_can_be_addressed_by_name():
    formula, x = parse("d0*d1 + 0.5*d2"), sympy.Symbol("x")
    assert formula.subs("d0", 2) is parse("2*d1 + 0.5*d2")
    assert formula.subs(D0, D2) is parse("d2*d1 + 0.5*d2")
    assert formula.subs({"d0": x**2, "d1": sympy.Rational(1, 3), "d2": 0}) == x**2 / 3
    assert formula.diff("d0") == sympy.diff(formula, sympy.Symbol("d0", nonnegative=True)) == D1
    assert sympy.diff(formula, D0, D1) == 1
    assert sympy.lambdify(TERMINALS, formula, dummify=True)(2, 3, 4) == 8


def test_results_are_what_a_sympy_user_expects():
    assert sympy.latex(parse("sqrt(square(d0) + square(d1))")) == r"\sqrt{d_{0}^{2} + d_{1}^{2}}"
    assert sympy.simplify(parse("d0 + d1 - min(d0, d1) + d2/d2")) is parse("max(d0, d1) + 1")
    assert parse("0.123456*d0").evalf(2) is parse("0.12*d0")
    assert parse("sqrt(d0 - d1)").subs({D0: 0, D1: 4}) == 2
    assert sympy.pretty(parse("d0 + 2*d1"), use_unicode=False) == "d0 + 2*d1"
    assert sympy.integrate(parse("d0*d1").doit(), (D0, 0, 2)) == 2 * D1


def test_lambdify_takes_thousands_of_columns(wide, reference):
    X = np.random.default_rng(0).normal(size=(3, wide.n_features))
    np.testing.assert_array_equal(reference(wide.formula, X[:, None], X), wide.pairwise(X))


@quick_settings
@given_seed
def test_sql_templates_equal_pairwise(seed, random_formula, ties):
    def to_sql(node):
        if node.args:
            return node.format_template(node.sql, [to_sql(arg) for arg in node.args])
        return f":{node}" if node.columns else repr(node.value)

    d = random_formula(seed)
    query = "SELECT " + to_sql(d.formula).replace("GREATEST", "MAX").replace("LEAST", "MIN")
    database = sqlite3.connect(":memory:")
    values = [
        database.execute(query, {f"d{i}": x for i, x in enumerate(row)}).fetchone()[0] for row in np.abs(ties - ties[0])
    ]
    database.close()
    np.testing.assert_allclose(values, d.pairwise(ties)[0], rtol=1e-12)
