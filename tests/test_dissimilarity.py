import copy
import pickle
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.base import clone
from sklearn.neighbors import NearestNeighbors

from symdis import Dissimilarity

NAMED_FORMULA = Dissimilarity.parse(
    "d1 + 10*d2", feature_names=["note", "mass", "sex"], categorical=[2], gaps={1: 0.5, 2: 0.25}
)
DATA_FRAME = pd.DataFrame({"note": ["a", "b", "c"], "mass": [1.0, 3.0, np.nan], "sex": ["f", "m", None]})
EXPECTED_DISTANCES = [[0, 12, 3], [12, 0, 3], [3, 3, 3]]


@pytest.fixture(params=["pairwise", "exported"])
def get_pairwise(request, exported):
    """`get_pairwise(d)` returns `d.pairwise` or its exported version, which must read their input identically."""
    return exported if request.param == "exported" else attrgetter("pairwise")


@settings(derandomize=True, deadline=None, max_examples=60)
@given(seed=st.integers(0, 10**6))
def test_values_equal_the_reference(seed, random_formula, reference, ties):
    d = random_formula(seed)
    expected = np.array([[reference(d.formula, x, y) for y in ties] for x in ties])
    np.testing.assert_array_equal(d.pairwise(ties), expected)
    np.testing.assert_array_equal(d.pairwise(ties[:3], ties), expected[:3])
    assert d(ties[0], list(ties[1])) == expected[0, 1]


@pytest.mark.parametrize(
    "table",
    [
        DATA_FRAME,
        DATA_FRAME[["sex", "mass"]],
        DATA_FRAME.assign(extra=pd.Timestamp(0)).iloc[:, ::-1],
        DATA_FRAME.convert_dtypes(),
        DATA_FRAME.convert_dtypes().to_numpy(),
        DATA_FRAME.astype({"sex": "category"}),
        DATA_FRAME.assign(mass=["1", " 3.0", "NA"], sex=["f ", "m", "?"]),
        DATA_FRAME.to_numpy().tolist(),
        np.array([[np.inf, 1, 7], [0, 3, 9], [0, np.nan, np.nan]]),
        np.ma.masked_equal([[0, 1, 7], [0, 3, 9], [0, -1, -1]], -1),
    ],
)
def test_names_categories_and_missing_values(get_pairwise, table):
    np.testing.assert_array_equal(get_pairwise(NAMED_FORMULA)(table), EXPECTED_DISTANCES)


def test_categories_are_shared_between_the_two_tables(get_pairwise):
    np.testing.assert_array_equal(
        get_pairwise(NAMED_FORMULA)(DATA_FRAME[1:2], DATA_FRAME[["sex", "mass"]]), EXPECTED_DISTANCES[1:2]
    )


def test_call_accepts_series_and_strings():
    assert (
        NAMED_FORMULA(DATA_FRAME.iloc[0], DATA_FRAME.iloc[1, ::-1]) == NAMED_FORMULA(["a", 1, "f"], ("b", 3, "m")) == 12
    )
    assert NAMED_FORMULA(np.array([0, np.nan, 1]), np.array([0, 2, 1])) == 0.5


def test_small_integers_do_not_overflow(get_pairwise):
    d = Dissimilarity.parse("d0")
    X = np.array([[1], [255]], dtype=np.uint8)
    assert get_pairwise(d)(X)[0, 1] == d(*X) == 254


def test_constants_and_empty_tables(get_pairwise):
    np.testing.assert_array_equal(get_pairwise(Dissimilarity.parse("2/0", 2))(np.zeros((2, 2))), np.ones((2, 2)))
    assert get_pairwise(Dissimilarity.parse("d0"))(np.zeros((0, 1)), [[1.0]]).shape == (0, 1)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([[1, 2, 3]], "X has 3 features, but symdis is expecting 2"),
        ([1, 2], "must be a dense table of rows and columns; got 1 dimension"),
        ([[1, 2], [3, np.nan]], r"Row 1, column 'b': the value is missing \(NaN\), and the formula has no rule"),
        ([[np.inf, 2]], "Row 0, column 'a': .*is infinite"),
        ([[1, "two"]], "Row 0, column 'b': .*is not a number"),
        ([[1j, 2]], "must hold real numbers, not complex128"),
        (pd.DataFrame({"a": [1], "b": pd.Timestamp(0)}), "must hold real numbers, not datetime64"),
        (pd.DataFrame({"a": [1], "B": 2}), "lacks columns that are needed: 'b'"),
        (pd.DataFrame([[1, 2, 3]], columns=["a", "b", "b"]), "More than one column is named 'b'"),
    ],
)
def test_invalid_table_is_rejected(get_pairwise, table, message):
    with pytest.raises(ValueError, match=message):
        get_pairwise(Dissimilarity.parse("d0 + d1", feature_names=["a", "b"]))(table)


def test_data_frames_with_different_columns_are_rejected_without_feature_names(get_pairwise):
    frame = pd.DataFrame({"a": [1], "b": [2]})
    with pytest.raises(ValueError, match="name their columns differently"):
        get_pairwise(Dissimilarity.parse("d0 + d1"))(frame, frame[["b", "a"]])


def test_invalid_pair_is_rejected():
    d = Dissimilarity.parse("d0 + d1")
    with pytest.raises(ValueError, match="two single rows"):
        d(np.eye(2), np.eye(2))
    with pytest.raises(ValueError, match="the formula has no rule"):
        d(np.array([0, np.nan]), np.zeros(2))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("d0", {"n_features": 0}, "n_features must be between 1 and 1,000,000"),
        ("d999999999", {}, "n_features must be between"),
        ("d0", {"n_features": 2, "feature_names": ["a"]}, "1 feature_names for 2 features"),
        ("d0", {"categorical": [1]}, "categorical refers to column 1, but the columns are 0 to 0"),
        ("d0", {"gaps": {0: np.nan}}, "gaps must be finite"),
        ("d0 + d2", {"feature_names": ["a", "b"]}, "character 6: d2 is past the last column"),
    ],
)
def test_invalid_parameters_are_rejected(text, options, message):
    with pytest.raises(ValueError, match=message):
        Dissimilarity.parse(text, **options)


def test_copies_are_equal_and_have_equal_hashes():
    NAMED_FORMULA.pairwise(DATA_FRAME)  # fills the cached properties
    unpickled = pickle.loads(pickle.dumps(NAMED_FORMULA))
    cloned = clone(NearestNeighbors(metric=NAMED_FORMULA)).metric
    for restored in (unpickled, copy.deepcopy(NAMED_FORMULA), cloned):
        assert restored == NAMED_FORMULA
        assert hash(restored) == hash(NAMED_FORMULA)
    assert Dissimilarity.parse(str(NAMED_FORMULA), 3) != NAMED_FORMULA


def test_formula_near_the_depth_limit_works_in_every_method(exported, ties):
    d = Dissimilarity.parse("abs(d0 - " * 49 + "d1" + ")" * 49, 3)
    np.testing.assert_array_equal(exported(d)(ties), pickle.loads(pickle.dumps(d)).pairwise(ties))
    assert d.properties(use_z3=False)["non_negativity"].status == "proved"
    assert d.to_latex().count(r"\Delta") == d.feature_usage(ties)["occurrences"].sum() == 50
    assert len(d.to_sympy().free_symbols) == 2


def test_works_as_a_metric_in_scipy_and_scikit_learn(ties):
    d = Dissimilarity.parse("d0 + d1 + d2")
    expected = cdist(ties, ties, "cityblock")
    np.testing.assert_allclose(squareform(pdist(ties, d)), expected)
    neighbor_distances, _ = NearestNeighbors(n_neighbors=3, metric=d).fit(ties).kneighbors(ties)
    np.testing.assert_allclose(neighbor_distances, np.sort(expected)[:, :3])


def test_repr_is_readable_and_short(wide):
    assert repr(NAMED_FORMULA) == "Dissimilarity(d[mass] + 10*d[sex])"
    assert repr(Dissimilarity.parse("0.123456*d1")) == "Dissimilarity(0.1235*d1, n_features=2)"
    assert repr(wide).endswith(" + ...) [5,000 columns, 25,000 nodes])")
    assert len(repr(wide)) < 700
    assert NAMED_FORMULA._repr_latex_() == r"$\displaystyle d(x, y) = \Delta_{\text{mass}} + 10\,\delta_{\text{sex}}$"
