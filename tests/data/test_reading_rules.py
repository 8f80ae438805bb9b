"""The schema decides each column's reading rules at fit time, and later input is read under them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import symdis
from symdis.data.missing import TailSummary, screen_missing_codes, select_missing_codes
from symdis.data.schema import Schema
from symdis.io.tables import read_table

ROW_COUNT = 120
RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=ROW_COUNT)


def create_frame(values, extra_values=()):
    descending = np.array(values, dtype=object)[::-1]  # so that a range is not detected as a counter
    cells = [*np.resize(descending, ROW_COUNT - len(extra_values)), *extra_values]
    return pd.DataFrame({"x": pd.Series(cells).infer_objects(), "noise": NOISE})


def encode_cells(schema, cells):
    return schema.encode(pd.DataFrame({"x": cells, "noise": 0.0}))[:, 0]


@pytest.mark.parametrize(
    ("values", "codes", "repeat_count"),
    [
        (np.arange(10, 28) / 1.5, [-200], 5),
        (np.arange(-10, 35), [-200], 5),
        (np.arange(600, 2000, 17), [-200], 90),
        (np.arange(0, 90_000, 1300), [-8888], 5),
        ([1, 2, 3, 4], [-1], 5),
        (range(1, 11), [-9, -8, -7], 5),
        ([0, 1], [-9], 5),
        (np.arange(50) / 50, [-1], 5),
        (range(1, 6), [77, 88, 99], 5),
        (range(18, 40), [8888], 60),
        (range(18, 90), [-999, 5000], 5),
        (np.arange(50) / 7, [-999.9], 1),
    ],
)
def test_repeated_value_far_outside_its_column_is_missing(values, codes, repeat_count):
    frame = create_frame(values, codes * repeat_count)
    schema = Schema.infer(frame)
    np.testing.assert_array_equal(np.isnan(schema.encode(frame)[:, 0]), frame["x"].isin(codes))
    assert schema.notes == tuple(f"Read {code} in column 'x' as a missing value." for code in codes)


@pytest.mark.parametrize(
    ("values", "extra_values"),
    [
        pytest.param(range(500, 540), [0] * 40, id="zero-inflated"),
        pytest.param(range(-60, -30), [-100] * 10, id="floor"),
        pytest.param(range(5, 50), [100] * 10, id="ceiling"),
        pytest.param([0], [1000] * 10, id="binary"),
        pytest.param([1], [-1] * 10, id="signs"),
        pytest.param([10, 20], [500] * 10, id="three prices"),
        pytest.param([-2, -1, 1, 2], [], id="scale without zero"),
        pytest.param(range(-1, 30), [-1] * 5, id="integers from -1"),
        pytest.param(range(5, 20), [500] * 40, id="far cluster with one value"),
        pytest.param(range(5, 20), list(range(500, 510)) * 2, id="far cluster"),
        pytest.param(range(10, 28), [-200] * 4, id="four rows"),
        pytest.param(np.arange(1, 40) / 3, [np.log(1e-3)] * 9, id="logarithm's floor"),
    ],
)
def test_measurements_are_not_missing_codes(values, extra_values):
    frame = create_frame(values, extra_values)
    schema = Schema.infer(frame)
    np.testing.assert_array_equal(schema.encode(frame)[:, 0], frame["x"])
    assert schema.notes == ()


def test_single_precision_code_is_missing_in_both_precisions():
    frame = create_frame(np.arange(50) / 7, [-999.9]).astype("float32")
    schema = Schema.infer(frame)
    assert np.isnan(schema.encode(frame)[-1, 0])
    assert np.isnan(encode_cells(schema, [-999.9])).all()


def test_na_values_apply_to_numbers_and_categories():
    frame = create_frame(range(8), ["refused", -999]).assign(site=["a", "b", "refused", "7"] * 30)
    schema = Schema.infer(frame, na_values=["refused", 7])
    assert np.isnan(encode_cells(Schema(schema.columns[:2]), ["refused", 7, "7.0", -999])).all()
    assert set(schema[2].levels) == {"a", "b"}
    np.testing.assert_array_equal(np.isnan(schema.encode(frame)[:4, 2]), [False, False, True, True])


@pytest.mark.parametrize(
    ("na_values", "expected"),
    [([], [3, -999]), ({"x": []}, [3, -999]), ({"x": 3}, [np.nan, -999]), ({"noise": [3]}, [3, np.nan])],
)
def test_na_values_for_a_column_replace_inference(na_values, expected):
    schema = Schema.infer(create_frame(range(8), [-999]), na_values=na_values)
    np.testing.assert_array_equal(encode_cells(schema, [3, -999]), expected)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array, np.ndarray.tolist])
def test_na_values_apply_to_arrays(convert):
    values = np.array([[1.0, -1], [-1, 2], [3, 0]])
    encoded = Schema.infer(convert(values), na_values={0: [-1]}).encode(convert(values))
    np.testing.assert_array_equal(sparse.csr_array(encoded).toarray(), [[1, -1], [np.nan, 2], [3, 0]])


@pytest.mark.parametrize(
    ("na_values", "message"), [({"y": [1]}, "no column named 'y'"), ([[1]], "na_values must contain numbers")]
)
def test_invalid_na_values_are_rejected(na_values, message):
    with pytest.raises(ValueError, match=message):
        Schema.infer(create_frame(range(8)), na_values=na_values)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234,5", "2,25", "1.250"], [1234.5, 2.25, 1250]),
        (["$1,234.50", "($3.25)", "$1,250"], [1234.5, -3.25, 1250]),
        (["12%", "7.5%", "0"], [0.12, 0.075, 0]),
        (["3 mm", "−4,5 mm"], [3, -4.5]),
        (["1 days 02:30:00", "-1 days +23:59:00"], [95_400, -60]),
        (["<0.05", "0.2", "> 100", "≤0.01"], [0.05, 0.2, 100, 0.01]),
        (["…", "1.5", "*", "2", "***"], [np.nan, 1.5, np.nan, 2, np.nan]),
    ],
)
def test_formatted_text_in_a_frame_is_read_as_numbers(cells, expected):
    schema = Schema.infer(create_frame(cells))
    assert schema[0].kind == "number"
    np.testing.assert_array_equal(encode_cells(schema, cells), expected)


@pytest.mark.parametrize("cell", ["3 kg", "1.2.3", "01.02.2024", "mm"])
def test_cell_outside_the_stored_format_is_rejected(cell):
    with pytest.raises(ValueError, match="is not a number"):
        encode_cells(Schema.infer(create_frame(["3 mm", "4,5 mm"])), [cell])


@pytest.mark.parametrize("cells", [["1", "2", "3", ">3"], ["<50", ">50"], ["*", "**", "***"]])
def test_open_ended_levels_and_symbols_are_categories(cells):
    assert set(Schema.infer(create_frame(cells))[0].levels) == set(cells)


def test_one_error_lists_every_unreadable_column():
    frame = create_frame(NOISE, ["lost"]).assign(y=[*NOISE[1:], np.inf], z=["late", *NOISE[1:]])
    message = r"(?s)3 columns.*'x': 'lost'.*'y': 'inf'.*'z': 'late'.*--na-values.*--exclude"
    with pytest.raises(ValueError, match=message):
        Schema.infer(frame)
    with pytest.raises(ValueError, match=message):
        Schema.infer(frame[1:-1]).encode(frame)


def test_names_match_whatever_their_whitespace_or_normal_form():
    frame = create_frame(range(8)).set_axis(["Größe  (mm)", "net\nmass "], axis=1)
    renamed = frame.set_axis(["Gro\u0308ße (mm)", "net mass"], axis=1).iloc[:, ::-1]
    np.testing.assert_array_equal(Schema.infer(frame).encode(renamed), frame)
    assert Schema.infer(frame, exclude=["net mass"]).used == (0,)


def test_names_that_differ_only_in_whitespace_are_not_confused():
    frame = create_frame(range(8)).set_axis(["a b", "a  b"], axis=1)
    np.testing.assert_array_equal(Schema.infer(frame).encode(frame.iloc[:, ::-1]), frame)
    with pytest.raises(ValueError, match="lacks columns"):
        Schema.infer(frame).encode(frame.set_axis(["a b", "a b (2)"], axis=1))


def test_rare_levels_are_not_stored_and_read_as_unseen_ones():
    frame = create_frame(["north", "south"], ["secret-1"] * 4 + ["secret-2"] + ["east"] * 5)
    schema = Schema.infer(frame)
    assert set(schema[0].levels) == {"north", "south", "east", "(other)"}
    assert "secret" not in repr(schema.columns)
    assert set(encode_cells(schema, ["secret-1", "secret-2", "unseen"])) == {schema[0].levels.index("(other)")}
    assert len(Schema.infer(frame, min_level_count=1)[0].levels) == 5

    respelled = frame.assign(x=frame["x"].str[::-1])[::-1]
    np.testing.assert_array_equal(Schema.infer(respelled).encode(respelled)[::-1], schema.encode(frame))


@pytest.mark.parametrize("dtype", ["category", "str"])
def test_rare_levels_do_not_exclude_a_column_whose_frequent_levels_hold_most_rows(dtype):
    genotypes = ["a1/a1"] * 40 + ["a1/a2"] * 30 + [f"a3/a{index}" for index in range(50)]
    schema = Schema.infer(pd.DataFrame({"locus": pd.Series(genotypes, dtype=dtype)}))
    assert schema[0].levels == ("(other)", "a1/a1", "a1/a2")


def test_screening_keeps_every_column_that_has_missing_codes():
    rng = np.random.default_rng(0)
    block = rng.integers(rng.integers(1, 13, (300, 1)), size=(300, 60)).astype(float)
    for row_count in (8, 5, 1):
        block[:, :row_count] = rng.choice([np.nan, -999, -1, 0, 33, 77.7, 88, 99, 8888], (300, 1))
    block = block.astype(np.float32).astype(float)
    has_codes = np.array([bool(select_missing_codes(TailSummary.from_values(values))) for values in block])
    may_have_codes = screen_missing_codes(block)
    assert has_codes.any()
    assert may_have_codes[has_codes].all()
    assert not may_have_codes.all()


def test_numpy_columns_in_blocks_read_like_nullable_columns(monkeypatch):
    monkeypatch.setattr("symdis.data.inference.BLOCK_CELL_COUNT", 2 * ROW_COUNT)
    monkeypatch.setattr("symdis.data.reading._TRANSPOSE_BLOCK_CELLS", 50)
    counts = np.random.default_rng(0).integers(9, size=ROW_COUNT)
    coded = np.where(counts == 0, -999, NOISE)
    frame = pd.DataFrame({"row": range(ROW_COUNT), "count": counts, "coded": coded, "one": 1.5, "noise": NOISE})
    schema = Schema.infer(frame)
    assert (schema.used, schema.missing_codes) == ((1, 2, 4), {2: (-999,)})
    assert schema == Schema.infer(frame.convert_dtypes())
    np.testing.assert_array_equal(schema.encode(frame.iloc[:, ::-1]), schema.encode(frame.convert_dtypes()))
    with pytest.raises(ValueError, match="Row 0, column 'noise': 'inf' is infinite"):
        schema.encode(frame.assign(noise=np.inf))


def test_repeated_identifier_gets_a_note():
    frame = pd.DataFrame({"customer_id": np.repeat(np.arange(30) * 7, 4), "noise": NOISE})
    (note,) = Schema.infer(frame).notes
    assert "120 rows hold 30 distinct values" in note


def test_loaded_model_and_exported_module_apply_the_stored_rules(tmp_path):
    groups = np.arange(ROW_COUNT) % 2
    prices = [f"{value:.2f} €".replace(".", ",") for value in 20 + 9 * groups + NOISE]
    frame = pd.DataFrame({"price": prices, "age": (30 + 20 * groups + NOISE).round(), "site": ["a", "b"] * 60})
    frame.loc[:9, "age"], frame.loc[10, "site"], frame.loc[11, "price"] = -200, "rare", "refused"
    model = symdis.DissimilarityClustering(n_clusters=2, na_values=["refused"]).fit(frame)
    assert len(set(zip(model.labels_, groups, strict=True))) == 2
    model.save(tmp_path / "model.json")
    module = {}
    exec(model.to_python(), module)
    np.testing.assert_array_equal(symdis.load(tmp_path / "model.json").predict(frame), model.labels_)
    np.testing.assert_array_equal(module["predict"](frame), model.labels_)
    assert np.isnan(module["read"](frame)[0][:10, 1]).all()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=1, max_size=6),
    st.sampled_from([".", ",", ".,", ",.", ", ", ".'"]),
    st.sampled_from(["{}", "${}", "{} €", "{}%", "{} kg", '="{}"']),
    st.integers(0, 4),
)
def test_file_reader_and_stored_rules_parse_alike(tmp_path_factory, integers, separators, template, decimal_count):
    translation = str.maketrans({".": separators[0], ",": separators[1:]})
    values = [0.55, *(integer / 10**decimal_count for integer in integers)]
    spellings = ["0.55", *(f"{value:,.{decimal_count}f}" for value in values[1:])]
    frame = pd.DataFrame({"x": [template.format(text.translate(translation)) for text in spellings], "site": "a"})
    path = tmp_path_factory.getbasetemp() / "formatted.csv"
    frame.to_csv(path, sep=";", index=False)
    expected = np.array(values) / (100 if "%" in template else 1)
    file_frame = read_table(path, header=1, separator=";", detect_missing_codes=False).frame
    np.testing.assert_array_equal(file_frame["x"], expected)
    for training_frame in (frame, file_frame):
        schema = Schema.infer(training_frame, columns=["x"], na_values=[])
        np.testing.assert_array_equal(schema.encode(frame)[:, 0], expected)
