import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from symdis import Dissimilarity


def test_the_table_describes_the_simplified_formula():
    d = Dissimilarity.parse("d0*max(d0, d1) - d2 + abs(d3 - 1) + d4 - d4", feature_names="abcde")
    assert d.feature_usage().to_dict("split") == {
        "index": list("abcde"),
        "columns": ["used", "occurrences", "trend", "interactions"],
        "data": [
            [True, 2, "rises", 1],
            [True, 1, "rises", 1],
            [True, 1, "falls", 0],
            [True, 1, "mixed", 0],
            [False, 0, "none", 0],
        ],
    }


@settings(derandomize=True, deadline=None, max_examples=150)
@given(seed=st.integers(0, 10**6))
def test_a_proved_trend_is_never_contradicted(seed, random_formula, ties):
    d, origin = random_formula(seed), np.zeros((1, 3))
    before = d.pairwise(origin, ties)
    for column, trend in enumerate(d.feature_usage()["trend"]):
        change = d.pairwise(origin, ties + 0.37 * np.eye(3)[column]) - before
        tolerance = 1e-7 * (1 + np.abs(before))
        assert trend in ("rises", "mixed") or (change <= tolerance).all()
        assert trend in ("falls", "mixed") or (change >= -tolerance).all()


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("sqrt(square(d0) + square(2*d1))", []),
        ("d0/(1 + d0) + min(d1 + d2, 1)", []),
        ("d0 + max(d1, d2)", ["12"]),
        ("d0*(d1 + d2)", ["01", "02"]),
        ("abs(d0 - d1) + d2", ["01"]),
        ("if_nonneg(d0 - 1, d1, d2)", ["01", "02"]),
    ],
)
def test_interactions(text, edges):
    assert sorted(a[1] + b[1] for a, b in Dissimilarity.parse(text).interactions().edges) == edges


def test_columns_with_one_name_are_two_nodes():
    assert list(Dissimilarity.parse("d0*d1", feature_names="aa").interactions().edges) == [("a #0", "a #1")]


def test_a_graph_too_large_to_build_is_refused():
    d = Dissimilarity.parse(f"max({', '.join(f'd{index}' for index in range(1500))})")
    assert set(d.feature_usage()["interactions"]) == {1499}
    with pytest.raises(ValueError, match="1,124,250 pairs of columns interact"):
        d.interactions()


def test_influence_follows_the_data_and_not_the_weights_alone():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 5)) * [1, 100, 1, 0, 1], columns=list("abcde"))
    frame.loc[::9, "a"] = np.nan
    d = Dissimilarity.parse("d0 + 0.01*d1 + 0.1*d2 + 50*d3", feature_names=frame.columns, gaps={0: 1.1})
    a, b, c, constant, unused = influences = d.feature_usage(frame.iloc[:, ::-1])["influence"]
    assert influences.sum() == pytest.approx(1)
    assert (a, c) == pytest.approx((b, b / 10), rel=0.25)
    assert constant == unused == 0


def test_influence_among_thousands_of_columns(wide):
    X = np.random.default_rng(0).normal(size=(40, 5000))
    X[:, 1234] *= 100
    assert wide.feature_usage(X)["influence"].idxmax() == "gene 1234"
    assert wide.interactions().number_of_edges() == 0


def test_usage_is_reported_by_input_column():
    text = "d[axis(group([x0, log(x1), x2]), [1, 1, 0.01])] + d[sqrt(x1)] - d[clip(x3, 0, 1)]*d4"
    d = Dissimilarity.parse(text, feature_names="abcdef")
    assert d.feature_usage().to_numpy().tolist() == [
        [True, 1, "rises", 2],
        [True, 2, "rises", 2],
        [True, 1, "rises", 2],
        [True, 1, "falls", 1],
        [True, 1, "falls", 1],
        [False, 0, "none", 0],
    ]
    assert sorted(map("".join, d.interactions().edges)) == ["ab", "ac", "bc", "de"]


def test_the_influence_of_an_axis_is_attributed_to_its_inputs():
    X = np.random.default_rng(0).normal(size=(500, 4)) * [1, 30, 1, 1]
    influences = Dissimilarity.parse("d[axis(group([x0, x1, x2]), [1, -0.1, 0])]", 4).feature_usage(X)["influence"]
    assert influences.tolist() == pytest.approx([0.25, 0.75, 0, 0], abs=0.03)


def test_influence_uses_the_cyclic_difference():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(0, 0.1, 300) % 24, rng.normal(0, 1, 300)])
    assert Dissimilarity.parse("d0 + d1", cyclic={0: 24}).feature_usage(X)["influence"]["d0"] < 0.15
