import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from symdis.data.schema import Schema

RNG = np.random.default_rng(0)
ROW_COUNT = 120
RESTARTING_COUNTER = np.concatenate([np.arange(1, size + 1) for size in (50, 40, 30)])
FULL_NAMES = [
    f"{first} {last}" for first in ("Ada", "Ben") for last in ("Ng", "Roy", "Sato", "Diaz", "Berg", "Oke")
] * 10


def get_exclusion_reason(name, values):
    return Schema.infer(pd.DataFrame({name: values, "other": RNG.normal(size=len(values))})).left_out.get(0)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("a", np.arange(ROW_COUNT), "a running id"),
        ("a", np.delete(np.arange(1000, 1000 + ROW_COUNT), [5, 50, 51]), "a running id"),
        ("a", RESTARTING_COUNTER, "a running id"),
        ("a", RNG.permutation(ROW_COUNT), "an id"),
        ("Sample Number", RNG.permutation(RESTARTING_COUNTER), "an id"),
        ("CustomerID", RNG.integers(10**6, size=ROW_COUNT), "an id"),
        ("cluster", RNG.integers(5, size=ROW_COUNT), "earlier cluster labels"),
        ("site_id", RNG.integers(5, size=ROW_COUNT), "an id"),
        ("a", [f"309_{index}" for index in range(ROW_COUNT)], "text"),
        ("a", [[index] for index in range(ROW_COUNT)], "nested values"),
        ("a", [{"key": index % 2} for index in range(ROW_COUNT)], "nested values"),
        ("a", pd.period_range("2024-01", periods=3, freq="M").repeat(40), "dates"),
        ("a", pd.date_range("2024-01-01", periods=3, freq="h").repeat(40).time, "dates"),
        ("a", ["2024-01", "2024-02"] * 60, "dates"),
        ("customerid", RNG.integers(10**8, 10**9, ROW_COUNT), "an id"),
        ("id_customer", RNG.integers(10**3, 10**4, ROW_COUNT), "an id"),
        ("ip", RNG.integers(10**9, 4 * 10**9, ROW_COUNT), "addresses"),
        ("a", [f"192.168.140.{index % 3}" for index in range(ROW_COUNT)], "addresses"),
        ("a", pd.Categorical([f"p{index % 3}@example.org" for index in range(ROW_COUNT)]), "addresses"),
        ("a", ["12 High Street", "7 Mill Road"] * 60, "addresses"),
        ("a", FULL_NAMES, "names"),
        ("a", pd.Categorical(FULL_NAMES), "names"),
        ("patient_name", ["Ada", "Ben"] * 60, "names"),
        ("a", [f"P{index % 20:03}" for index in range(ROW_COUNT)], "an id"),
        ("a", ["Not enough blood for the test.", "The nest was never seen."] * 60, "text"),
        ("a", [f"A/{index}" if index % 3 else str(index) for index in range(ROW_COUNT)], "text mixed with numbers"),
        ("a", pd.Categorical(range(ROW_COUNT)), "too many categories"),
        ("a", pd.Categorical([0, 1] * 25 + list(range(2, 72))), "too many categories"),
        ("a", ["unknown"] * 80 + [f"{index}_a" for index in range(40)], "text"),
        ("a", pd.date_range("2024-01-01", periods=ROW_COUNT), "dates"),
        ("a", pd.date_range("2024-01-01", periods=ROW_COUNT).strftime("%d.%m.%Y"), "dates"),
        ("Date Egg", RNG.integers(39_000, 40_000, ROW_COUNT), "dates"),
        ("a", [2.5, np.nan] * 60, "constant"),
        ("a", [None] * ROW_COUNT, "empty"),
    ],
)
def test_non_measurement_is_excluded_with_its_reason(name, values, expected):
    assert get_exclusion_reason(name, values) == expected


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("age", np.sort(RNG.integers(18, 90, ROW_COUNT))),
        ("income", np.sort(RNG.choice(10**6, ROW_COUNT, replace=False))),
        ("year", np.repeat([2007, 2008, 2009], 40)),
        ("pixel x", np.tile(np.arange(30), 30)),
        ("depth", np.arange(ROW_COUNT) / 2),
        ("number of rooms", RNG.integers(1, 60, ROW_COUNT)),
        ("copy number", RNG.integers(0, 6, ROW_COUNT)),
        ("NO2", RNG.integers(1, 40, ROW_COUNT)),
        ("NO", RNG.integers(1, 150, ROW_COUNT)),
        ("lipid", RNG.integers(50, 250, ROW_COUNT)),
        ("price index", RNG.integers(50, 250, ROW_COUNT)),
        ("revenue_to_date", RNG.integers(20_000, 50_000, ROW_COUNT)),
        ("days since date", RNG.integers(0, 900, ROW_COUNT)),
        ("ID_mm", RNG.integers(10, 50, ROW_COUNT)),
        ("amountpaid", RNG.integers(10, 10**6, ROW_COUNT)),
        ("mobile", RNG.integers(2, size=ROW_COUNT)),
        ("small", [1, 2, 3, 4]),
        ("flag", RNG.random(ROW_COUNT) < 0.5),
        ("nullable", pd.array([1, None, 4] * 40, dtype="Int64")),
        ("as text", ["1.5", "NA", " 2 "] * 40),
    ],
)
def test_measurement_is_not_excluded(name, values):
    assert get_exclusion_reason(name, values) is None


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a", pd.Categorical(RNG.integers(3, size=ROW_COUNT))),
        ("a", pd.cut(RNG.random(ROW_COUNT), 3).as_unordered()),
        ("a", RNG.random(ROW_COUNT) < 0.5),
        ("a", pd.array([True, None, False] * 40)),
        ("a", ["1", "2", "3+"] * 40),
        ("contract", ["Month-to-month", "One year", "Two year"] * 40),
        ("class", [f"{prefix} Class" for prefix in ("Upper", "Middle", "Lower", "Working", "Ruling", "No")] * 20),
        ("owner", ["Yes", "No"] * 60),
        ("has email", ["Yes", "No"] * 60),
        ("age band", ["18-29", "30-44", "45-59"] * 40),
    ],
)
def test_few_repeated_values_are_categorical(name, values):
    frame = pd.DataFrame({name: values, "other": RNG.normal(size=ROW_COUNT)})
    assert Schema.infer(frame)[0].kind == "category"
    assert not Schema.infer(frame, numeric_only=True).levels


@pytest.mark.parametrize("dtype", ["timedelta64[s]", "timedelta64[ns]", "duration[ms][pyarrow]", object])
def test_durations_are_encoded_in_seconds(dtype):
    frame = pd.DataFrame({"wait": pd.Series(pd.to_timedelta([90, None, 30], unit="s")).astype(dtype)})
    np.testing.assert_array_equal(Schema.infer(frame).encode(frame)[:, 0], [90, np.nan, 30])


def test_parameters_specify_column_roles():
    frame = pd.DataFrame(
        {"step": range(ROW_COUNT), "x": RNG.normal(size=ROW_COUNT), "y": RNG.normal(size=ROW_COUNT), "who": FULL_NAMES}
    )
    assert Schema.infer(frame, exclude={"y": "the truth"}).left_out == {0: "a running id", 2: "the truth", 3: "names"}
    schema = Schema.infer(frame, columns=["step", "who"], cyclic={"x": 2})
    assert [column.kind for column in schema] == ["number", "cyclic", "left out", "category"]
    assert Schema.infer(frame.to_numpy(), exclude=[0, -1]).used == (1, 2)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"columns": ["a"], "exclude": "a"}, "'a' cannot be both used and excluded"),
        ({"categorical": ["a"], "cyclic": {"a": 3}}, "both categorical and cyclic"),
        ({"cyclic": ["a"]}, "must map each column to its period"),
        ({"cyclic": {"a": 0}}, "period must be a number above 0"),
        ({"cyclic": {"a": "24"}}, "period of column 'a' must be a number"),
        ({"exclude": ["a", "b"]}, r"nothing to cluster by \('a': excluded"),
    ],
)
def test_invalid_roles_are_rejected(roles, message):
    with pytest.raises(ValueError, match=message):
        Schema.infer(pd.DataFrame({"a": [1, 2], "b": [4, 3]}), **roles)


def test_integer_and_tuple_labels_are_names():
    frame = pd.DataFrame(RNG.integers(3, size=(ROW_COUNT, 3)), columns=[1, 2, 3])
    assert list(Schema.infer(frame, categorical=[2]).levels) == [1]
    with pytest.raises(ValueError, match="no column named 0"):
        Schema.infer(frame, categorical=[0])
    default_labels = frame.set_axis([0, 1, 2], axis=1)
    np.testing.assert_array_equal(Schema.infer(default_labels).encode(default_labels[[2, 0, 1]]), default_labels)
    np.testing.assert_array_equal(
        Schema.infer(default_labels[[2, 0, 1]]).encode(default_labels), default_labels[[2, 0, 1]]
    )
    multiindex_frame = frame.set_axis(pd.MultiIndex.from_tuples([("a", "x"), ("a", "y"), ("b", "x")]), axis=1)
    schema = Schema.infer(multiindex_frame, categorical=("a", "y"), exclude=[("b", "x")])
    assert (list(schema.levels), list(schema.left_out)) == ([1], [2])


def test_no_error_quotes_an_id_or_an_index_of_names():
    frame = pd.DataFrame(
        {"customer_id": [*range(ROW_COUNT - 1), "X-secret"], "x": [*RNG.random(ROW_COUNT - 1), "n/d"]}, index=FULL_NAMES
    )
    with pytest.raises(ValueError, match=f"^Row {ROW_COUNT - 1}, column 'x'"):
        Schema.infer(frame)


def test_an_array_keeps_every_column_and_is_not_copied():
    X = np.column_stack([np.arange(ROW_COUNT), np.ones(ROW_COUNT)])
    schema = Schema.infer(X)
    assert (schema.names, schema.used) == (None, (0, 1))
    assert schema.encode(X) is X


def test_columns_are_matched_by_name():
    schema = Schema.infer(pd.DataFrame({"who": ["a", "b"], "mass": [1, 2], "size": [3, 5]}))
    assert schema.encode(pd.DataFrame({"size": [7], "new": ["x"], "mass": [8]})).tolist() == [[0, 8, 7]]
    assert schema.encode([["c", 8, 7]]).tolist() == [[0, 8, 7]]
    assert schema.encode(pd.DataFrame({"size": [7]}), only=[2]).tolist() == [[0, 0, 7]]
    with pytest.raises(ValueError, match=r"lacks columns .*'mass'\. Did you mean 'Mass'"):
        schema.encode(pd.DataFrame({"size": [7], "Mass": [8]}))


def test_categories_keep_their_codes_whatever_their_type():
    frame = pd.DataFrame({"a": [1, 2, 2, 2], "b": ["mild", "none", "NA", "none"], "c": [True, False, False, False]})
    schema = Schema.infer(frame, categorical=["a", 1], min_level_count=1)
    assert schema.levels == {0: ("2", "1"), 1: ("none", "mild"), 2: ("False", "True")}
    new_frame = pd.DataFrame({"a": [1.0, np.nan, 7.0], "b": ["worse", "none ", "bad"], "c": ["TRUE", 0, 1.0]})
    np.testing.assert_array_equal(schema.encode(new_frame), [[1, 2, 1], [np.nan, 0, 0], [2, 3, 1]])


def test_level_order_is_independent_of_spelling_and_row_order():
    frame = pd.DataFrame({"x": RNG.normal(size=ROW_COUNT), "site": list("abcd") * 30})
    respelled = frame.assign(x=frame["x"] * 7, site=frame["site"].map(dict(zip("abcd", "zxyw", strict=True))))[::-1]
    np.testing.assert_array_equal(
        Schema.infer(frame).encode(frame)[:, 1], Schema.infer(respelled).encode(respelled)[::-1, 1]
    )


def test_one_hot_columns_are_one_group():
    frame = pd.DataFrame({"x": RNG.normal(size=ROW_COUNT), "male": RNG.integers(2, size=ROW_COUNT)})
    frame = frame.assign(region=RNG.choice(list("ENSW"), ROW_COUNT), plan=RNG.choice(list("abc"), ROW_COUNT))
    all_levels, dropped = pd.get_dummies(frame), pd.get_dummies(frame, drop_first=True, dtype=int)
    for table in (all_levels, all_levels.to_numpy(float), sparse.csr_array(all_levels.to_numpy(float))):
        assert Schema.infer(table).one_hot_groups == ((2, 3, 4, 5), (6, 7, 8))
    assert Schema.infer(dropped).one_hot_groups == ((2, 3, 4), (5, 6))
    assert not Schema.infer(all_levels, numeric_only=True).one_hot_groups
    assert not Schema.infer(RNG.random((ROW_COUNT, 30)) < 0.02).one_hot_groups


def test_sparse_and_dense_tables_are_encoded_equally():
    X = RNG.normal(size=(ROW_COUNT, 4)) * 9 * (RNG.random((ROW_COUNT, 4)) < 0.3)
    X[3, 0] = np.nan
    roles = {"exclude": [1], "cyclic": {2: 5}}
    schema, dense_schema = Schema.infer(sparse.coo_matrix(X), **roles), Schema.infer(X, **roles)
    np.testing.assert_allclose(schema.missing_distances, dense_schema.missing_distances)
    np.testing.assert_array_equal(schema.encode(sparse.csc_array(X)).toarray(), dense_schema.encode(X))
    np.testing.assert_array_equal(dense_schema.encode(X)[:, 1:3], np.column_stack([np.zeros(ROW_COUNT), X[:, 2] % 5]))
    with pytest.raises(ValueError, match="cannot hold categories"):
        Schema.infer(sparse.csr_array(X), categorical=[0])


@pytest.mark.parametrize(
    ("X", "categorical", "message"),
    [
        (np.ones((5, 2)), (), "Every column is constant"),
        (np.zeros((0, 2)), (), "0 sample"),
        ([[1, 2]], (), "1 sample"),
        ([1, 2, 3], (), "Expected 2D array"),
        ([[1, np.inf], [2, 3]], (), "infinity"),
        (np.eye(2) * 1j, (), "Complex data not supported"),
        (pd.DataFrame({"a": [1, 2, "two", 4]}), (), "Row 2, column 'a': 'two' is not a number"),
        (pd.DataFrame([[1, 2], [3, 5]], columns=["a", "a"]), (), "2 columns are named 'a'"),
        (pd.DataFrame({"mass": [1, 2]}), ["mas"], "no column named 'mas'. Did you mean 'mass'"),
        (np.eye(2), [2], "no column at position 2"),
    ],
)
def test_invalid_input_is_rejected_with_its_cause(X, categorical, message):
    with pytest.raises(ValueError, match=message):
        Schema.infer(X, categorical)


def test_different_column_count_is_rejected():
    with pytest.raises(ValueError, match="X has 2 features, but symdis is expecting 3"):
        Schema.infer(np.eye(3)).encode(np.eye(2))


@pytest.mark.parametrize("marker", ["Bike", True, 1.0])
def test_indicator_column_has_a_blank_level(marker):
    frame = pd.DataFrame({"owns": [marker, None, None] * 40, "other": RNG.normal(size=ROW_COUNT)})
    schema = Schema.infer(frame)
    assert schema.encode(frame[:3])[:, 0].tolist() == [1, 0, 0]
    assert schema.encode(frame[1:3].assign(owns=np.nan))[:, 0].tolist() == [0, 0]
    assert 0 in Schema.infer(frame, numeric_only=True).left_out
    values = schema.encode(frame[:3].assign(other=[None, None, 1]))
    assert schema.find_empty_rows(values).tolist() == [False, True, False]


@pytest.mark.parametrize("cells", [["US"] * 117 + [None] * 3, ["Call Ada"] + [None] * 119, [7.0, None] * 60])
def test_other_single_valued_columns_are_constant(cells):
    assert get_exclusion_reason("a", cells) == "constant"


def test_confidence_is_excluded_only_before_previous_labels():
    frame = pd.DataFrame(RNG.random((ROW_COUNT, 3)), columns=["confidence", "x", "confidence_2"]).assign(
        cluster=[0, 1] * 60
    )
    assert Schema.infer(frame).left_out == dict.fromkeys([2, 3], "earlier cluster labels")
    assert Schema.infer(frame.assign(confidence_2=frame["x"] * 5)).used == (0, 1, 2)
    assert Schema.infer(frame, columns=["confidence_2"]).used == (2,)


def test_importing_a_formula_loads_no_inference_dependency():
    script = "import sys, symdis.dissimilarity; print(sorted({'pandas', 'pyarrow', 'sklearn'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
