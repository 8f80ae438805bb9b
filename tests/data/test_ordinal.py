"""Ordinal columns: declared levels, ordered categoricals, numbered labels and English answer scales."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import symdis
from symdis.data.ordinal import find_nearest_label
from symdis.data.schema import Schema
from symdis.io.tables import read_table

NAN = np.nan
REPEAT_COUNT = 10
SIZES = ["S", "M", "L"]


def create_frame(cells, dtype=None):
    answers = pd.Series(list(cells) * REPEAT_COUNT, dtype=dtype)
    return pd.DataFrame({"answer": answers, "mass": np.random.default_rng(0).normal(size=len(answers))})


def encode_cells(schema, cells):
    return schema.encode(pd.DataFrame({"answer": cells, "mass": 0.0}))[:, 0].tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Agree|strongly_disagree|Neither agree nor disagree|DISAGREE|Agree strongly|Don't know", [4, 1, 3, 2, 5, NAN]),
        ("Strongly Agree|Somewhat Agree|Somewhat Disagree|Strongly Disagree", [4, 3, 2, 1]),
        ("Strongly agree|Agree|Neutral", [3, 2, 1]),
        ("Strongly agree|Agree|Disagree", [4, 3, 2]),
        ("Not at all satisfied|Slightly satisfied|Moderately satisfied|Extremely satisfied", [1, 2, 3, 4]),
        ("Very dissatisfied|Dissatisfied|Neutral|Satisfied|Very satisfied|Not applicable", [1, 2, 3, 4, 5, NAN]),
        ("Not at all likely|Not very likely|Fairly likely|Very likely|Prefer not to say", [1, 2, 3, 4, NAN]),
        ("Always|Ｏｆｔｅｎ|Sometimes|Rarely|Never", [5, 4, 3, 2, 1]),
        ("Daily|2-3 times per week|Once a week|Monthly|Never", [5, 4, 3, 2, 1]),
        ("0 - awful|3|5|9|10 - superb|99 - Refused", [0, 3, 5, 9, 10, NAN]),
        ("(1) not at all|(2)|(3)|(5)", [1, 2, 3, 5]),
        ("1. Poor|2. Fair|3. Good|-1. Don't know", [1, 2, 3, NAN]),
        ("1 = low|2|3|4|5 = high|-99", [1, 2, 3, 4, 5, NAN]),
        ("-1 (left)|0 (centre)|1 (right)", [-1, 0, 1]),
        ("Poor (1)|Fair (2)|Good (3)", [1, 2, 3]),
        ("1 star|2 stars|3 stars|4 or more", [1, 2, 3, 4]),
    ],
)
def test_scales_are_ordinal_unless_categorical(text, expected):
    cells = text.split("|")
    frame = create_frame(cells)
    schema = Schema.infer(frame)
    np.testing.assert_array_equal(encode_cells(schema, cells), expected)
    assert "'answer' as ordinal" in schema.notes[0]
    assert any("missing" in note for note in schema.notes) == np.isnan(expected).any()
    assert Schema.infer(frame[::-1])[0].rules == schema[0].rules
    assert Schema.infer(frame, categorical=["answer"])[0].kind == "category"


@pytest.mark.parametrize(
    "text",
    [
        "Never|Former|Current",
        "Agree|Disagree|Banana",
        "1 - male|2 - female",
        "1 week|1 month|1 year",
        "1 day|2 weeks|6 months",
        "1 mm|2 mm|3 cm",
        "1-2 years|3-5 years|6-9 years",
        "250 - diabetes|401 - hypertension|493 - asthma",
    ],
)
def test_other_text_is_not_ordinal(text):
    frame = create_frame(text.split("|"), "category")
    assert Schema.infer(frame)[0].kind == "category"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["(3.50)", "(2)", "4"], [-3.5, -2, 4]),
        (["(3)", "(2)", "(7)"], [-3, -2, -7]),
        (["1 kg", "2 kg", "3 kg"], [1, 2, 3]),
    ],
)
def test_amounts_stay_numbers(cells, expected):
    schema = Schema.infer(create_frame(cells))
    assert schema.ordinal_indices == ()
    assert encode_cells(schema, cells) == expected


def test_a_file_with_anchored_scales_keeps_its_rows_and_its_negative_amounts(tmp_path):
    rows = ["(1) never,(7) always,(2) rare,(3.50)"]
    rows += [f"({2 + index % 5}),({2 + index % 4}),({3 + index % 3}),{index}.25" for index in range(30)]
    rows = [f"{row},({2 + index % 3})" for index, row in enumerate(rows)]
    (tmp_path / "survey.csv").write_text("\n".join(["a,b,c,balance,unanchored", *rows]))
    frame = read_table(tmp_path / "survey.csv").frame
    assert len(frame) == 31
    assert Schema.infer(frame).encode(frame)[0].tolist() == [1, 7, 2, -3.5, 2]


@pytest.mark.parametrize("first_row", ["10 - superb,0 - awful", "10 - superb,10 - superb"])
def test_a_first_row_of_anchors_is_no_header(first_row, tmp_path):
    rows = [first_row, *(f"{1 + index % 9},{1 + index % 7}" for index in range(20)), "0 - awful,10 - superb"]
    (tmp_path / "survey.csv").write_text("\n".join(["1. Food,2. Service", *rows]))
    frame = read_table(tmp_path / "survey.csv").frame
    assert (list(frame.columns), len(frame)) == (["1. Food", "2. Service"], len(rows))


def test_unseen_scale_points_keep_their_order():
    schema = Schema.infer(create_frame(["Disagree", "Agree"]))
    cells = ["Strongly disagree", "disagree", "Neutral", "Agree", "STRONGLY AGREE", "Banana", "2"]
    np.testing.assert_array_equal(encode_cells(schema, cells), [0, 1, 1.5, 2, 3, NAN, NAN])


def test_rare_text_is_missing_and_is_not_stored():
    frame = create_frame(["1 - low", "2", "3", "4", "5"])
    frame.loc[:3, "answer"] = ["ask Ada Berg in room 12", "6 - secret", "3", "1 - lwo"]
    schema = Schema.infer(frame)
    np.testing.assert_array_equal(schema.encode(frame)[:4, 0], [NAN, 6, 3, 1])
    assert "Ada" not in repr(schema[0]) and "secret" not in repr(schema[0])
    assert [find_nearest_label(schema[0], value) for value in (1.2, 2.9, NAN)] == ["1 - low", "3", None]


@pytest.mark.parametrize("suffix", ["", ".parquet", ".sav"])
def test_ordered_categoricals_keep_their_order(suffix, tmp_path):
    levels = [*SIZES, "XL", "Refused"]
    frame = create_frame(["L", "S", "XL", "Refused"], pd.CategoricalDtype(levels, ordered=True))
    path = tmp_path / f"table{suffix}"
    if suffix == ".sav":
        pytest.importorskip("pyreadstat").write_sav(
            frame.assign(answer=frame["answer"].cat.codes.astype(float)),
            str(path),
            variable_value_labels={"answer": dict(enumerate(levels))},
            variable_measure={"answer": "ordinal"},
        )
    elif suffix:
        frame.to_parquet(path)
    schema = Schema.infer(read_table(path).frame if suffix else frame)
    np.testing.assert_array_equal(encode_cells(schema, levels), [1, 2, 3, 4, NAN])


def test_ordered_personal_data_is_still_excluded():
    names = ["Ada Berg", "Bo Chen", "Cy Dahl"]
    frame = create_frame(names, pd.CategoricalDtype(names, ordered=True)).rename(columns={"answer": "name"})
    assert Schema.infer(frame).left_out == {0: "names"}


def test_declared_levels_apply_to_arrays_and_to_numbers():
    array = np.array([[50, 0.5], [10, 0.1], [20, 0.2], [-1, 0.3]])
    schema = Schema.infer(array, ordinal={0: [50, 20, 10]}, na_values=[-1])
    np.testing.assert_array_equal(schema.encode(array)[:, 0], [1, 3, 2, NAN])
    text_array = create_frame(SIZES).to_numpy()
    assert Schema.infer(text_array, ordinal={0: SIZES}).encode(text_array[:3])[:, 0].tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="sparse"):
        Schema.infer(sparse.csr_array(array), ordinal={0: [50, 20, 10, -1]})


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"ordinal": ["answer"]}, "must map each column"),
        ({"ordinal": {"answer": "S,M,L"}}, "two or more distinct levels"),
        ({"ordinal": {"answer": set(SIZES)}}, "in order"),
        ({"ordinal": {"answer": ["S", "M", "S"]}}, "distinct"),
        ({"ordinal": {"answer": ["NA", *SIZES]}}, "always a missing value"),
        ({"ordinal": {"answer": ["S", "M"]}}, "does not list: 'L'"),
        ({"ordinal": {"answr": SIZES}}, "Did you mean 'answer'"),
        ({"ordinal": {"answer": SIZES}, "categorical": ["answer"]}, "both categorical and ordinal"),
        ({"ordinal": {"answer": SIZES}, "exclude": ["answer"]}, "both used and excluded"),
    ],
)
def test_invalid_declarations_are_rejected(parameters, message):
    with pytest.raises(ValueError, match=message):
        Schema.infer(create_frame(SIZES), **parameters)


def test_profiles_show_levels_and_a_formula_keeps_its_order():
    levels = ["XS", "S", "M", "L", "XL"]
    frame = create_frame(["XS", "XS", "S", "L", "XL", "XL"])[["answer"]]
    model = symdis.DissimilarityClustering(n_clusters=2, ordinal={"answer": levels}).fit(frame)
    assert sorted(model.centres()["answer"]) == ["XL", "XS"]
    assert set(model.describe()["rule"]) in (
        {'answer <= "S"', 'answer >= "M"'},
        {'answer <= "M"', 'answer >= "L"'},
    )
    assert model.predict(pd.DataFrame({"answer": ["XXL"]})).tolist() == [-1]
    reused = symdis.DissimilarityClustering(model.dissimilarity_, n_clusters=2).fit(frame)
    assert reused.schema_[0].rules == model.schema_[0].rules


@pytest.mark.parametrize("ordinal", [None, {"answer": ["Never", "Often", "Always"]}])
def test_a_nuisance_column_is_categorical(ordinal):
    frame = create_frame(["Never", "Often", "Always"]).assign(size=["S", "L"] * 15)
    schema = Schema.infer(frame, adjust_for=["answer"], ordinal={"size": SIZES, **(ordinal or {})})
    assert schema.adjustment.nuisances[0].column.kind == "category"
    assert schema.ordinal_indices == (2,)


def test_many_view_clustering_applies_levels_to_the_table_that_has_the_column():
    frame = create_frame(["S", "L"])
    tables = {"sizes": frame, "masses": frame[["mass"]].add_suffix(" 2") + 9 * (frame[["answer"]] == "L").to_numpy()}
    model = symdis.ManyViewClustering(2, generations=0, ordinal={"answer": SIZES}, random_state=0).fit(tables)
    assert encode_cells(model.schemas_[0], SIZES) == [1, 2, 3]
    assert model.predict(tables).tolist() == model.labels_.tolist()
