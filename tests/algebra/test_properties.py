import math
import os
import re
import signal
import threading
from fractions import Fraction
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symdis import Dissimilarity
from symdis.algebra import proofs
from symdis.algebra.rules import is_premetric, is_pseudometric
from symdis.formula.features import Group, Unit, Value
from symdis.formula.norms import NORMS
from symdis.formula.parsing import parse

RATIONAL_OPERATORS = ("+", "-", "*", "/", "max", "min", "abs", "if_nonneg", "square")
BEYOND_RULES = "min(d0/2, max(d0, d1)) + d1"


EXACT_OPERATORS = {
    "+": lambda *terms: sum(terms),
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b if b else Fraction(1),
    "max": max,
    "min": min,
    "abs": abs,
    "if_nonneg": lambda c, a, b: a if c >= 0 else b,
    "sqrt": lambda a: math.sqrt(abs(a)),
    "square": lambda a: a * a,
}


def evaluate_exactly(node, x, y):
    """Evaluate in fractions, as far as roots allow, by code that shares nothing with symdis."""
    if node.args:
        return EXACT_OPERATORS[node.name](*(evaluate_exactly(arg, x, y) for arg in node.args))
    return abs(Fraction(x[node.index]) - Fraction(y[node.index])) if node.columns else Fraction(node.value)


def evaluate_properties(distances):
    """Return which properties a matrix over distinct rows has."""
    upper_bound = distances + 1e-9 * (1 + np.abs(distances))
    return {
        "non_negativity": (upper_bound >= 0).all(),
        "identity": np.allclose(np.diag(distances), 0),
        "positivity": (distances[np.triu_indices(len(distances), 1)] > 0).all(),
        "symmetry": (distances == distances.T).all(),
        "triangle_inequality": (distances[:, None, :] <= upper_bound[:, :, None] + upper_bound[None]).all(),
    }


def is_violated(name, d, x, y, z=None):
    if name == "triangle_inequality":
        return d(x, z) > d(x, y) + d(y, z)
    return {"non_negativity": d(x, y) < 0, "identity": d(x, x) != 0, "positivity": d(x, y) <= 0 and any(x != y)}[name]


@pytest.mark.parametrize("norm", NORMS.values())
@pytest.mark.parametrize("weights", [(1, 1, 1), (0.3, 7, 1e-4)])
def test_norms_are_metrics(norm, weights):
    formula = norm(dict(enumerate(weights)))
    assert Dissimilarity(formula, 3).properties(use_z3=False).summary == "A metric."
    assert is_pseudometric(formula)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("d0 + d1 - min(d0, d1)", "metric"),
        ("sqrt(d0 + d1)", "metric"),
        ("min(d0 + d1, 2)", "metric"),
        ("d0/(0.5 + 2*d0) + d1/max(d1, 3)", "metric"),
        ("sqrt(3*d0*d0 + square(max(d0, d1)))", "metric"),
        ("sqrt(sqrt(square(square(d0)) + square(square(d1))))", "metric"),
        ("d0 + 0*d1", "pseudometric"),
        ("0", "pseudometric"),
        ("min(d0, d1)", "neither"),
        ("sqrt(d0*d1)", "neither"),
        ("square(d0) + square(d1)", "neither"),
        ("square(sqrt(d0) + sqrt(d1))", "neither"),
        ("d0/(1 + d0 + d1)", "neither"),
        ("d0 + 0.00001*square(d1)", "neither"),
        (BEYOND_RULES, "unknown"),
    ],
)
def test_metric_class(text, expected):
    assert Dissimilarity.parse(text).properties(use_z3=False).verdict == expected


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("d3 - d1", "non_negativity"),
        ("d1 + 0.45", "identity"),
        ("if_nonneg(d0 - 0.35, 0.9, 0.1)", "triangle_inequality"),
    ],
)
def test_the_three_counterexamples_in_the_paper(text, name):
    d = Dissimilarity.parse(text)
    result = d.properties(use_z3=False)[name]
    assert result.status == "refuted"
    assert is_violated(name, d, *result.witness)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(seed=st.integers(0, 10**6))
def test_witnesses_hold_in_doubles_and_in_fractions(seed, random_formula):
    d = random_formula(seed, RATIONAL_OPERATORS)
    for name, result in d.properties(use_z3=False).items():
        assert (result.witness is not None) == (result.status == "refuted")
        if result.witness:
            assert is_violated(name, d, *result.witness)
            assert is_violated(name, lambda x, y: evaluate_exactly(d.formula, x, y), *result.witness)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(seed=st.integers(0, 10**6), is_mostly_metric=st.booleans())
def test_no_proof_is_contradicted_by_data(seed, is_mostly_metric, random_formula, ties):
    d = (
        random_formula(seed, ("+", "*", "/", "max", "min", "sqrt", "square"))
        if is_mostly_metric
        else random_formula(seed)
    )
    distances = d.pairwise(np.unique(np.vstack([ties, 30 * ties, ties / 30]), axis=0))
    is_satisfied = evaluate_properties(distances)
    assert all(is_satisfied[name] for name, result in d.properties(use_z3=False).items() if result.status == "proved")
    if is_premetric(d.formula):
        assert distances.min() == np.diag(distances).max() == 0
    assert is_satisfied["triangle_inequality"] or not is_pseudometric(d.formula)


def test_premetric_and_pseudometric_rules():
    assert is_premetric(parse("d0*d1"))
    assert not is_pseudometric(parse("d0*d1"))
    assert not any(is_premetric(parse(text)) for text in ("d0 + 1", "d0 - d1", "d0/d1"))


def test_an_offset_compensates_for_a_bounded_term():
    statuses = [
        Dissimilarity.parse(f"d0 + min(d1, d2, 1) + {offset}").properties(use_z3=False)["triangle_inequality"].status
        for offset in (1, 0.9)
    ]
    assert statuses == ["proved", "refuted"]


def test_an_unused_column_refutes_positivity_unless_there_is_an_offset():
    x, y = Dissimilarity.parse("d0", 2).properties()["positivity"].witness
    assert x[0] == y[0]
    assert x[1] != y[1]
    assert Dissimilarity.parse("d0 + 1", 2).properties()["positivity"].status == "proved"


def test_categorical_columns_are_only_ever_0_or_1():
    assert Dissimilarity.parse("square(d0) + d1", categorical=[0]).properties(use_z3=False).verdict == "metric"
    d = Dissimilarity.parse("d0*d1", categorical=[0, 1])
    assert is_violated("triangle_inequality", d, *d.properties()["triangle_inequality"].witness)


def test_z3_decides_what_rules_and_random_search_do_not():
    pytest.importorskip("z3")
    assert "z3" in Dissimilarity.parse(BEYOND_RULES).properties(z3_time=60)["triangle_inequality"].reason
    assert Dissimilarity.parse(BEYOND_RULES).properties(z3_time=60).verdict == "metric"
    spike = Dissimilarity.parse("d0 + max(0, 1 - 1000*abs(d0 + d0 - 1234.567))")
    assert spike.properties(use_z3=False)["triangle_inequality"].status == "unknown"
    assert is_violated("triangle_inequality", spike, *spike.properties(z3_time=60)["triangle_inequality"].witness)


def test_without_z3_the_reason_names_the_extra(monkeypatch):
    monkeypatch.setattr(proofs, "find_spec", lambda name: None)
    assert "install symdis[z3]" in Dissimilarity.parse(BEYOND_RULES).properties()["triangle_inequality"].reason


def test_failures_on_data_are_counted_by_triple(ties):
    d, X = Dissimilarity.parse("square(d0) + d1*d2"), np.round(10 * ties)
    sides = [sorted([d(x, y), d(y, z), d(x, z)]) for x, y, z in combinations(X, 3)]
    assert d.properties(X).triangle_failure_rate == pytest.approx(np.mean([c > a + b for a, b, c in sides]))
    assert Dissimilarity.parse("d0 + d1 + d2").properties(ties).triangle_failure_rate == 0
    with pytest.raises(ValueError, match="X needs at least 3 rows; got 2"):
        d.properties(X[:2])


def test_missing_values_are_outside_the_proof_and_the_result_says_so():
    properties = Dissimilarity.parse("d0", gaps={0: 1.0}).properties([[0], [np.nan], [5]])
    assert (properties.verdict, properties.triangle_failure_rate) == ("metric", 1)
    assert "complete rows" in repr(properties)


def test_thousands_of_columns(wide):
    assert wide.properties().verdict == "metric"
    non_metric = Dissimilarity.parse(f"{wide} + d7*d4000")
    assert is_violated("triangle_inequality", non_metric, *non_metric.properties()["triangle_inequality"].witness)


def test_ctrl_c_interrupts_z3_and_is_not_a_timeout(monkeypatch):
    z3 = pytest.importorskip("z3")
    check, outcomes = z3.Solver.check, []

    def check_with_interrupt(solver):
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        outcomes.append((check(solver), solver.reason_unknown()))

    monkeypatch.setattr(z3.Solver, "check", check_with_interrupt)
    hard = f"{BEYOND_RULES} + sqrt(square(d0 + d2) + square(d1 + d3) + square(d2 + d3)) + (d0 + d1)/(1 + d1 + d0)"
    with pytest.raises(KeyboardInterrupt):
        Dissimilarity.parse(hard).properties(z3_time=60)
    assert len(outcomes) == 1
    assert outcomes[0][0] == z3.unknown
    assert outcomes[0][1] != "timeout"


FEATURES = [
    "d[log(x0 + 1)]",
    "d[sqrt(x1)]",
    "d[clip(x1, 100, 200)]",
    "d[axis(group([x0, x1]), [0.3, -2])]",
    "d[share(group([x0, x1]), 0)]",
    "d[unit(group([log(x0), x1]), 1)]",
    'd[level(x2, "blue")]',
    "d2",
    "d3",
]
COLUMN_TYPES = {"levels": {2: ("red", "green", "grey", "blue")}, "cyclic": {3: 24}}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(seed=st.integers(0, 10**6), features=st.permutations(FEATURES))
def test_results_about_features_hold_for_rows(seed, features, random_formula):
    text = re.sub(r"d(\d)", lambda match: features[int(match[1])], str(random_formula(seed)))
    d, rng = Dissimilarity.parse(text, 4, **COLUMN_TYPES), np.random.default_rng(0)
    X = pd.DataFrame(rng.choice([-3, 0, 0.5, 2, 17, 150, 180], (30, 4)))
    X[2], X[3] = rng.choice(COLUMN_TYPES["levels"][2], 30), X[3] % 24
    is_satisfied = evaluate_properties(d.pairwise(X.drop_duplicates()))
    for name, result in d.properties(use_z3=False).items():
        assert result.status != "proved" or is_satisfied[name]
        assert result.status != "refuted" or is_violated(name, d, *result.witness)


def test_positivity_needs_injective_features():
    logged = Dissimilarity.parse("d[log(x0 + 1)] + d1").properties()
    assert logged.verdict == "pseudometric"
    assert max(row[0] for row in logged["positivity"].witness) <= -1
    assert Dissimilarity.parse("d[log(x0 + 1)] + d0").properties().verdict == "metric"

    axes = "d[axis(g, [1e-9, 0.7])] + d[axis(g, [{}])] where g = group([x0, x1])"
    assert Dissimilarity.parse(axes.format("1e-9, -0.7")).properties().verdict == "metric"
    singular = Dissimilarity.parse(axes.format("3e-9, 2.1"))
    x, y = singular.properties()["positivity"].witness
    assert np.abs(x - y).max() > 0.1
    assert singular(x, y) < 1e-12


def test_a_row_and_its_double_have_the_same_unit_features():
    group = Group([Value(index) for index in range(600)])
    d = Dissimilarity(
        NORMS["euclidean"](dict.fromkeys(range(600, 1200), 1)),
        600,
        derived=[Unit(group, index) for index in range(600)],
    )
    assert is_violated("positivity", d, *d.properties()["positivity"].witness)


def test_a_failure_that_no_row_reaches_is_not_a_witness():
    pytest.importorskip("z3")
    result = Dissimilarity.parse("2 - d[clip(x0, 0, 1)]").properties()["non_negativity"]
    assert result.status == "unknown"
    assert "no row need have" in result.reason


def test_a_cyclic_difference_is_at_most_half_the_period():
    pytest.importorskip("z3")
    hours = {"cyclic": {0: 24}}
    assert Dissimilarity.parse("d0", **hours).properties(use_z3=False).verdict == "metric"
    assert Dissimilarity.parse("12 - d0", **hours).properties()["non_negativity"].status == "proved"
    d = Dissimilarity.parse("11.999 - d0", **hours)
    assert d(*d.properties()["non_negativity"].witness) < 0


def test_positivity_can_be_restricted_to_some_columns():
    d = Dissimilarity.parse("d1 + d2", 4)
    assert [d.properties(among=among).verdict for among in ([1, 2], [1, 2, 3])] == ["metric", "pseudometric"]
