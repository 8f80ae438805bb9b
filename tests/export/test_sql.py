"""The query reads cells of every SQL type as `predict` reads them, and never returns stale labels."""

from dataclasses import replace
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from symdis import DissimilarityClustering
from symdis.data.reading import Column, ReadingRules
from symdis.data.schema import Schema
from symdis.export.sql_cells import CELL_READERS

from .databases import DATABASE_ERRORS, DIALECTS, run_query

pytestmark = pytest.mark.parametrize("dialect", DIALECTS)


def fit_model(frame, n_clusters=2, **parameters):
    return DissimilarityClustering(n_clusters=n_clusters, random_state=0, **parameters).fit(frame)


def query_labels(dialect, model, cells, sql_type, setup=None):
    frame = pd.DataFrame({"value": pd.Series(cells, dtype=object), "id": range(len(cells))})
    result = run_query(dialect, model.to_sql("rows", dialect), "rows", frame, {"value": sql_type}, setup)
    return result.sort_values("id")["cluster"].tolist()


def query_values(dialect, column, cells, sql_type="TEXT"):
    """Return the numbers or level codes that the query reads from `cells`."""
    subquery = CELL_READERS[dialect].build_subquery(Schema((replace(column, name="value"),)), [0])
    frame = pd.DataFrame({"value": pd.Series(cells, dtype=object), "id": range(len(cells))})
    query = f"SELECT (SELECT x0 FROM {subquery}) AS x FROM cells AS t ORDER BY id"
    return run_query(dialect, query, "cells", frame, {"value": sql_type})["x"].to_numpy(float)


def encode_cells(column, cells):
    return Schema((replace(column, name="value"),)).encode(pd.DataFrame({"value": cells}, dtype=object))[:, 0]


@pytest.fixture(scope="module")
def training_rows():
    return pd.DataFrame({"value": np.repeat([0.5, 10.5], 10) + np.tile(np.arange(10) / 8, 2)})


@pytest.fixture(scope="module")
def model(training_rows):
    return fit_model(training_rows)


@pytest.mark.parametrize("name", ["cluster", "Cluster", "CLUSTER"])
def test_query_fails_if_the_table_has_the_label_column(dialect, name, model, training_rows):
    rows = training_rows.assign(**{name: 7})
    with pytest.raises(DATABASE_ERRORS, match=r"(?i)ambiguous"):
        run_query(dialect, model.to_sql("rows", dialect), "rows", rows)
    result = run_query(dialect, model.to_sql("rows", dialect, column="segment"), "rows", rows)
    assert result.sort_values("value")["segment"].tolist() == model.labels_.tolist()


def test_label_column_is_named_as_in_labels_csv(dialect, training_rows):
    rows = training_rows.assign(Cluster=np.arange(20) % 3)
    model = fit_model(rows)
    result = run_query(dialect, model.to_sql("rows", dialect), "rows", rows)
    assert list(result.columns) == ["value", "Cluster", "cluster_2"]
    assert result.sort_values("value")["cluster_2"].tolist() == model.labels_.tolist()


def test_names_that_the_database_cannot_distinguish_are_rejected(dialect, training_rows):
    names = ["n" * 63 + "a", "n" * 63 + "b"] if dialect == "postgres" else ["mass", "Mass"]
    model = fit_model(pd.DataFrame({names[0]: training_rows["value"], names[1]: -training_rows["value"]}))
    with pytest.raises(ValueError, match="cannot distinguish"):
        model.to_sql("rows", dialect)


@pytest.mark.parametrize("sql_type", ["DOUBLE PRECISION", "REAL", "TEXT"])
def test_nan_of_either_sign_is_missing(dialect, sql_type, training_rows):
    model = fit_model(training_rows.assign(other=training_rows["value"] * 2))
    rows = pd.DataFrame({"value": ["nan", "-nan", "nan", "-nan"], "other": [1.0, 1.1, 21.0, 21.1]})
    result = run_query(dialect, model.to_sql("rows", dialect), "rows", rows, {"value": sql_type})
    assert result.sort_values("other")["cluster"].tolist() == model.labels_[[0, 0, -1, -1]].tolist()


def test_nan_of_either_sign_is_a_missing_category(dialect):
    if dialect == "sqlite":
        pytest.skip("SQLite stores NaN as NULL.")
    values = query_values(dialect, Column(kind="category", levels=("1", "2")), ["2", "nan", "-nan"], "REAL")
    np.testing.assert_array_equal(values, [1, np.nan, np.nan])


@pytest.mark.parametrize("cell", ["abc", "10 apples", "1_0", "0x10", "1,5", "2024-01-01", "inf", "1 days 02:30:00"])
def test_query_fails_on_a_cell_that_predict_rejects(dialect, cell, model):
    with pytest.raises(ValueError, match="column 'value'"):
        model.predict(pd.DataFrame({"value": ["1", cell]}))
    with pytest.raises(DATABASE_ERRORS, match="A value in column"):
        query_labels(dialect, model, ["1", cell], "TEXT")


def test_query_fails_on_infinity(dialect, model):
    with pytest.raises(DATABASE_ERRORS, match="is infinite"):
        query_labels(dialect, model, ["1", "1e999" if dialect == "sqlite" else "inf"], "DOUBLE PRECISION")


@pytest.mark.parametrize(
    ("levels", "sql_type"),
    [
        ([1.5, 2.0, 0.1], "DECIMAL(6, 2)"),
        ([Decimal("1.50"), Decimal("2.00"), Decimal("0.10")], "DECIMAL(6, 3)"),
        ([0.1, 2.0, 1e-7], "REAL"),
        (np.array([0.1, 2.0, 0.3], dtype=np.float32), "REAL"),
        ([0.1, 1e15, 1e-7], "DOUBLE PRECISION"),
        ([2**53, 2**53 + 1, 12], "BIGINT"),
        ([date(2024, 1, day) for day in (1, 2, 3)], "DATE"),
        ([date(2024, 1, day) for day in (1, 2, 3)], "TIMESTAMP"),
        (pd.date_range("2024-01-01", periods=3), "DATE"),
        (pd.date_range("2024-01-01 10:00", periods=3, freq="500ms"), "TIMESTAMP"),
        (pd.date_range("2024-01-01 10:00", periods=3, freq="h", tz="Asia/Kolkata"), "TIMESTAMPTZ"),
    ],
)
def test_typed_categories_match_by_value(dialect, levels, sql_type):
    model = fit_model(pd.DataFrame({"value": pd.Series(levels).repeat(6)}), 3, categorical=["value"])
    expected = model.labels_[::6].tolist()
    assert sorted(expected) == [0, 1, 2]
    cells = [str(level)[:10] if sql_type == "DATE" else str(level) for level in levels]
    frame = pd.DataFrame({"value": cells, "id": range(3)})
    query = f"SELECT cluster FROM ({model.to_sql('rows', dialect)}) AS labelled ORDER BY id"
    assert run_query(dialect, query, "rows", frame, {"value": sql_type})["cluster"].tolist() == expected


def test_text_categories_match_by_spelling(dialect):
    model = fit_model(pd.DataFrame({"value": ["012", "12", "x"] * 6}), 3, categorical=["value"])
    cells = ["012", "12", "12.0", "0012", "\u2003x\x0b"]
    assert query_labels(dialect, model, cells, "TEXT") == model.predict(pd.DataFrame({"value": cells})).tolist()


def test_collation_does_not_merge_levels(dialect):
    cells = ["a", "A", "á"] * 6
    model = fit_model(pd.DataFrame({"value": cells}), 3, categorical=["value"])
    collation, setup = {
        "duckdb": ("NOCASE.NOACCENT", None),
        "sqlite": ("NOCASE", None),
        "postgres": (
            "pg_temp.nocase",
            "CREATE COLLATION pg_temp.nocase (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
        ),
    }[dialect]
    assert query_labels(dialect, model, cells, f"TEXT COLLATE {collation}", setup) == model.labels_.tolist()


@pytest.mark.parametrize("sql_type", ["INTERVAL", "TEXT"])
def test_durations_get_the_labels_of_the_model(dialect, sql_type):
    durations = pd.to_timedelta(np.repeat([600, 9_000, 95_400], 8) + np.arange(24) * 7.5, unit="s")
    model = fit_model(pd.DataFrame({"value": durations}), 3)
    assert query_labels(dialect, model, list(map(str, durations)), sql_type) == model.labels_.tolist()


FORMATTED_NUMBERS = [
    "1,234",
    "1.234",
    "0,123",
    "1,234.5",
    "1.234,5",
    "12,34,567",
    "1.234.567",
    "1 234,5",
    "(12)",
    "12-",
    "−3",
]


@pytest.mark.parametrize(
    ("rules", "cells"),
    [
        ({}, [" 1.5\t", "+.5e1", "5.", "TRUE", "false", "N/A", "", "…", "*", "-", "<0.05", ">= 3", None]),
        ({"missing_codes": (-999.0, 99.9), "missing_strings": ("n.d.",)}, ["-999", "-999.0", "99.90", "n.d.", "999"]),
        ({"missing_codes": (np.inf,)}, ["inf", "+Infinity", "1"]),
        ({"decimal_separator": "."}, [*FORMATTED_NUMBERS, "-$1,234.50", '="12"', "1'234", "1,234e2", "<1,000"]),
        ({"decimal_separator": ",", "missing_codes": (-1234.0,)}, [*FORMATTED_NUMBERS, "-1.234", "12,5 €"]),
        ({"decimal_separator": ".", "unit": " %"}, ["12 %", "12.5%", "0.3", "(5%)"]),
        ({"decimal_separator": ",", "unit": " kg"}, ["12,5 kg", "3kg", "4"]),
        (
            {"is_duration": True},
            ["1 days 02:30:00", "1 day, 2:30:00.25", "-1 days +23:59:59", "3 days", "100:00:01", "9"],
        ),
    ],
)
def test_reading_rules_give_the_numbers_of_encode(dialect, rules, cells):
    column = Column(rules=ReadingRules(**rules))
    np.testing.assert_array_equal(query_values(dialect, column, cells), encode_cells(column, cells))


@pytest.mark.parametrize(
    ("rules", "cell"),
    [
        *(({"decimal_separator": "."}, cell) for cell in ["1.2.3", "01.02.2024", "1,2,3", "1234,567.8", "$", "5 kg"]),
        *(({"is_duration": True}, cell) for cell in ["days", "1 days x", "2:30", "2:30:00 pm", "1.5 days", "<"]),
    ],
)
def test_reading_rules_reject_what_encode_rejects(dialect, rules, cell):
    column = Column(rules=ReadingRules(**rules))
    with pytest.raises(ValueError, match="is not a number"):
        encode_cells(column, [cell])
    with pytest.raises(DATABASE_ERRORS, match="is not a number"):
        query_values(dialect, column, [cell])


@pytest.mark.parametrize("sql_type", ["DOUBLE PRECISION", "REAL", "DECIMAL(8, 2)"])
def test_missing_codes_apply_to_typed_numbers(dialect, sql_type):
    column = Column(rules=ReadingRules(missing_codes=(-999.0, -999.9), decimal_separator=",", unit="%"))
    values = query_values(dialect, column, [-999, -999.9, 1.25], sql_type)
    np.testing.assert_array_equal(values, [np.nan, np.nan, 1.25])


@pytest.mark.parametrize("sql_type", ["TEXT", "INTEGER"])
def test_categories_have_missing_strings_and_pooled_levels(dialect, sql_type):
    column = Column(kind="category", levels=("1", "(other)", "2"), rules=ReadingRules(missing_strings=("-9",)))
    values = query_values(dialect, column, ["2", "1", "77", "-9", None], sql_type)
    np.testing.assert_array_equal(values, [2, 0, 1, np.nan, np.nan])
