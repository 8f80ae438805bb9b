"""Every route from a table to labels gives the same labels: the command line, `predict`, the module and SQL."""

import os
import runpy
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import symdis
from symdis.cli import app
from symdis.data.reading import Column, ReadingRules
from symdis.data.schema import Schema
from symdis.export.sql_cells import CELL_READERS
from symdis.io import delimited, tables

from .export.databases import DIALECTS, run_query

EXAMPLE_COUNT = int(os.environ.get("SYMDIS_ROUTE_EXAMPLES", "4"))
ROW_COUNT, GROUP_COUNT = 150, 3
MISSING_FRACTION = 0.06
STREAMING_BLOCK_BYTES = 100
FINE_CLUSTER_COUNT = 8  # more than GROUP_COUNT, so that a misread cell often changes a label
PERIOD = 24
ROW_KEY = "row_id"
CASES = Path(__file__).parent / "export" / "cases"
FIT_OPTIONS = ["-k", GROUP_COUNT, "--generations", 0, "--clusterer", "kmeans", "--no-report", "--jobs", 1]
NAMES = [
    "two  spaces",
    "line\nbreak",
    'say "when"',
    "it's {0} %s \\",
    "größe 体重",
    "cafe\u0301",
    " padded ",
    "a,b;c",
    "select",
    "x0",
    "label",
    "distance",
    "t",
    "a.b",
    "mass",
    "50% --",
    "q1",
    "2. How often?",
    "a=b",
]


class GeneratedColumn(NamedTuple):
    text: list  # as in a CSV file
    typed: object  # as in a data frame or a typed table
    numbers: object = None  # the expected reading, for a numeric column
    sql_type: str | None = None  # if the dtype of `typed` does not imply it


def draw_missing_mask(rng):
    return rng.permutation(ROW_COUNT) < MISSING_FRACTION * ROW_COUNT


def draw_numbers(rng, groups, center=50.0, scale=4.0):
    return (center + scale * (3 * rng.permutation(GROUP_COUNT)[groups] + rng.normal(size=ROW_COUNT))).round(2)


def draw_levels(rng, groups, levels):
    is_noise = rng.random(ROW_COUNT) < 0.3
    return np.array(levels, dtype=object)[np.where(is_noise, rng.integers(len(levels), size=ROW_COUNT), groups)]


def format_column(rng, numbers, formatter, sql_type=None):
    numbers = np.where(draw_missing_mask(rng), np.nan, numbers)
    text = [rng.choice(["", "NA", "n/a"]) if np.isnan(number) else formatter(number) for number in numbers]
    return GeneratedColumn(text, numbers, numbers, sql_type)


def generate_numbers(rng, groups):
    return format_column(rng, draw_numbers(rng, groups), str, rng.choice([None, "DECIMAL(9, 2)"]))


def generate_missing_codes(rng, groups):
    numbers, is_missing = draw_numbers(rng, groups), draw_missing_mask(rng)
    stored = np.where(is_missing, rng.choice([-999, -8888, 9999, -999.9]), numbers)
    return GeneratedColumn([f"{number:g}" for number in stored], stored, np.where(is_missing, np.nan, numbers))


def generate_prices(rng, groups):
    """99 is a price here, although a batch of the cheapest group might suggest a missing code."""
    numbers = np.array([5, 99, 101])[groups] + rng.integers(-3, 4, ROW_COUNT)
    numbers[:2] = 99
    return GeneratedColumn(list(map(str, numbers)), numbers, numbers)


def generate_currency(rng, groups):
    numbers = draw_numbers(rng, groups, center=-1500, scale=700)
    return format_column(rng, numbers, lambda number: f"${number:,.2f}" if number >= 0 else f"(${-number:,.2f})")


def generate_decimal_commas(rng, groups):
    numbers = draw_numbers(rng, groups, center=800, scale=200)
    return format_column(rng, numbers, lambda number: f"{number:,.2f}".translate(str.maketrans(",.", ".,")))


def generate_percentages(rng, groups):
    return format_column(rng, draw_numbers(rng, groups) / 100, lambda number: f"{100 * number:.2f}%")


def generate_detection_limits(rng, groups):
    numbers = np.maximum(draw_numbers(rng, groups, center=1, scale=1), 0.5)
    return format_column(rng, numbers, lambda number: "<0.5" if number == 0.5 else str(number))


def generate_cyclic(rng, groups):
    hours = 8 * groups + rng.integers(-3, 4, ROW_COUNT)
    return GeneratedColumn(list(map(str, hours)), hours, hours % PERIOD)


def generate_durations(rng, groups):
    seconds = np.where(draw_missing_mask(rng), np.nan, draw_numbers(rng, groups, 50_000, 9_000).round())
    durations = pd.to_timedelta(seconds, unit="s")
    return GeneratedColumn(["" if pd.isna(duration) else str(duration) for duration in durations], durations, seconds)


def generate_codes(rng, groups):
    """In a sorted table, the first batches hold no letter."""
    codes = np.where(groups < 2, draw_levels(rng, groups, ["012", "12"] * 2), draw_levels(rng, groups, ["12", *"BA"]))
    return GeneratedColumn(list(codes), codes)


def generate_categories(rng, groups):
    levels = draw_levels(rng, groups, ["café", "CAFÉ", "it's", 'a "b", c'])
    levels[draw_missing_mask(rng)] = None
    levels[rng.integers(ROW_COUNT, size=3)] = ["rare", "rare", "unique"]
    return GeneratedColumn([level or "" for level in levels], levels)


def generate_booleans(rng, groups):
    values = pd.array(draw_levels(rng, groups, [True, False, True]), dtype="boolean")
    values[draw_missing_mask(rng)] = None
    spell = rng.choice([str.lower, str.upper, str.title])
    return GeneratedColumn(["" if pd.isna(value) else spell(str(value)) for value in values], values)


def generate_indicators(rng, groups):
    values = draw_levels(rng, groups, ["x", None, None])
    return GeneratedColumn([value or "" for value in values], values)


def generate_ordinal_column(rng, groups, cells):
    """`cells` maps each spelling to its expected value. The first ones, up to the first NaN, are in ascending order."""
    spellings = list(cells)
    level_count = np.isnan(list(cells.values())).argmax()
    indices = np.clip(groups * (level_count - 1) // 2 + rng.integers(-1, 2, ROW_COUNT), 0, level_count - 1)
    indices[rng.permutation(ROW_COUNT)[: len(spellings)]] = np.arange(len(spellings))
    text = np.array(spellings, dtype=object)[indices]
    return GeneratedColumn(list(text), text, np.array(list(cells.values()))[indices])


def generate_agreement_scale(rng, groups):
    levels = {"Strongly disagree": 1, "Disagree": 2, "Neutral": 3, "Agree": 4, "Strongly agree": 5}
    return generate_ordinal_column(rng, groups, levels | {"Don’t know": np.nan, "AGREE": 4, "agree strongly": 5})


def generate_anchored_scale(rng, groups):
    """In a sorted table, most batches hold only cells that look like negative amounts."""
    levels = {"(1) not at all": 1, **{f"({number})": number for number in range(2, 7)}, "(7) completely": 7}
    return generate_ordinal_column(rng, groups, levels | {"(9) refused": np.nan})


def generate_numbered_labels(rng, groups):
    levels = {"-2 = awful": -2, "-1": -1, "0": 0, "1": 1, "2 = superb": 2}
    return generate_ordinal_column(rng, groups, levels | {"": np.nan})


def generate_ids(rng, groups):
    ids = [f"C{number:05}" for number in rng.permutation(ROW_COUNT)]
    return GeneratedColumn(ids, np.array(ids, dtype=object))


def generate_dates(rng, groups):
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=ROW_COUNT), unit="D")
    return GeneratedColumn(list(dates.strftime("%Y-%m-%d")), dates)


UNUSED_GENERATORS = [generate_ids, generate_dates]
GENERATORS = [
    generate_numbers,
    generate_missing_codes,
    generate_prices,
    generate_currency,
    generate_decimal_commas,
    generate_percentages,
    generate_detection_limits,
    generate_cyclic,
    generate_durations,
    generate_codes,
    generate_categories,
    generate_booleans,
    generate_indicators,
    generate_agreement_scale,
    generate_anchored_scale,
    generate_numbered_labels,
    *UNUSED_GENERATORS,
]


@dataclass(frozen=True)
class TableSpec:
    seed: int
    generators: list
    names: list
    is_sorted: bool = True
    has_one_hot: bool = True
    has_case_collision: bool = False
    previous_label_column: str | None = None


class GeneratedTable:
    def __init__(self, spec):
        rng = np.random.default_rng(spec.seed)
        groups = np.arange(ROW_COUNT) % GROUP_COUNT
        groups = np.sort(groups) if spec.is_sorted else rng.permutation(groups)
        generators = {"weight": generate_numbers} | dict(zip(spec.names, spec.generators, strict=False))
        if spec.has_case_collision:
            generators["Weight"] = generate_numbers
        self.columns = {name: generate(rng, groups) for name, generate in generators.items()}
        self.cyclic_names = [name for name, generate in generators.items() if generate is generate_cyclic]
        self.unused_names = [name for name, generate in generators.items() if generate in UNUSED_GENERATORS]
        if spec.has_one_hot:
            for level, flags in pd.get_dummies(draw_levels(rng, groups, list("abc")), dtype=int).items():
                self.columns[f"plan_{level}"] = GeneratedColumn(list(map(str, flags)), flags, flags)
        for name, values in (spec.previous_label_column, rng.permutation(groups)), (ROW_KEY, np.arange(ROW_COUNT)):
            if name:
                self.columns[name] = GeneratedColumn(list(map(str, values)), values)
                self.unused_names.append(name)
        self.text = pd.DataFrame({name: column.text for name, column in self.columns.items()})
        self.typed = pd.DataFrame({name: column.typed for name, column in self.columns.items()})
        self.label_column = "cluster_2" if spec.previous_label_column else "cluster"


@contextmanager
def force_streaming():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "LARGE_BYTES", 0)
        patch.setattr(delimited, "BLOCK_BYTES", STREAMING_BLOCK_BYTES)
        yield


def run_command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--quiet", "--overwrite"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr


def run_cluster(table, output_directory, *options):
    cyclic = [f"--cyclic={' '.join(name.split())}={PERIOD}" for name in table.cyclic_names]
    run_command("cluster", "table.csv", "-o", output_directory, *FIT_OPTIONS, *cyclic, *options)
    return pd.read_csv(f"{output_directory}/labels.csv")[table.label_column].tolist()


def run_apply(table, model_path, table_path):
    run_command("apply", model_path, table_path, "-o", "applied.csv", "--jobs", 1)
    return pd.read_csv("applied.csv")[table.label_column].tolist()


def collect_labels(table, model_path, dialects, header):
    """Return the labels that the saved model gives `table`, by route. The SQL table's columns are named `header`."""
    model = symdis.load(model_path)
    Path("exported.py").write_text(model.to_python(), "utf-8")
    predict = runpy.run_path("exported.py")["predict"]
    labels = {f"apply, {path}": run_apply(table, model_path, path) for path in ("table.csv", "table.parquet")}
    with force_streaming():
        labels["apply, streamed"] = run_apply(table, model_path, "table.csv")
    sql_types = {
        name: column.sql_type for name, column in zip(header, table.columns.values(), strict=True) if column.sql_type
    }
    for storage, frame, types in ("text", table.text, None), ("typed", table.typed, sql_types):
        labels[f"predict, {storage}"] = model.predict(frame).tolist()
        labels[f"module, {storage}"] = predict(frame).tolist()
        for dialect in dialects:
            result = run_query(dialect, model.to_sql("rows", dialect), "rows", frame.set_axis(header, axis=1), types)
            result = result.sort_values(ROW_KEY, key=pd.to_numeric)
            labels[f"{dialect}, {storage}"] = result[table.label_column].tolist()
    return labels


def assert_routes_agree(labels_by_route, expected):
    mismatches = {route: np.flatnonzero(np.not_equal(labels, expected)) for route, labels in labels_by_route.items()}
    assert {route: rows.tolist() for route, rows in mismatches.items() if len(rows)} == {}


def assert_columns_are_read(table, schema):
    """Agreement proves little if a column is left out, or misread on every route."""
    assert [table.text.columns[index] for index in schema.left_out] == table.unused_names
    values = schema.encode(table.text)
    for index, (name, column) in enumerate(table.columns.items()):
        if column.numbers is not None:
            np.testing.assert_allclose(values[:, index], column.numbers, rtol=1e-12, err_msg=name)
        elif name not in table.unused_names:
            level_counts = pd.Series(column.text).value_counts().drop("", errors="ignore")
            assert set(schema[index].levels) >= set(level_counts.index[level_counts >= 10]), name


def fit_on_all_columns(table, schema):
    """Return a model in which every used column has the same influence, whichever ones the search would choose."""
    terms = [f"{1 / schema[index].missing_distance:.3g}*d{index}" for index in schema.used]
    cyclic = dict.fromkeys(table.cyclic_names, PERIOD)
    model = symdis.DissimilarityClustering(" + ".join(terms), n_clusters=FINE_CLUSTER_COUNT, cyclic=cyclic)
    model.fit(table.text)
    assert sorted(model.dissimilarity_.columns) == list(schema.used)
    return model


TABLE_SPECS = st.builds(
    TableSpec,
    seed=st.integers(0, 2**32),
    generators=st.lists(st.sampled_from(GENERATORS), min_size=3, max_size=len(NAMES)),
    names=st.permutations(NAMES),
    is_sorted=st.booleans(),
    has_one_hot=st.booleans(),
    has_case_collision=st.sampled_from([False, False, False, True]),
    previous_label_column=st.sampled_from([None, "cluster", "Cluster"]),
)


@settings(
    max_examples=EXAMPLE_COUNT,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # shrinking would take many minutes
    suppress_health_check=[HealthCheck.too_slow],
)
@given(TABLE_SPECS)
@example(TableSpec(0, GENERATORS, NAMES, previous_label_column="cluster"))
@example(TableSpec(1, GENERATORS, NAMES[::-1], has_case_collision=True))
def test_all_routes_give_the_same_labels(spec):
    table = GeneratedTable(spec)
    dialects = [] if spec.has_case_collision else ["duckdb", "sqlite"]  # neither can store such a table
    if os.environ.get("SYMDIS_POSTGRES"):
        dialects.append("postgres")
    with TemporaryDirectory() as directory, chdir(directory):
        table.text.to_csv("table.csv", index=False)
        table.typed.to_parquet("table.parquet", index=False)

        expected = run_cluster(table, "whole")
        with force_streaming():
            assert len(list(tables.read_batches("table.csv"))) > 2
            streamed = run_cluster(table, "streamed")
        schema = symdis.load("whole/model.json").schema_
        assert_columns_are_read(table, schema)
        assert symdis.load("streamed/model.json").schema_.columns == schema.columns
        trimmed_header = table.text.columns.str.strip()
        labels_by_route = collect_labels(table, "whole/model.json", dialects, trimmed_header)
        labels_by_route["cluster, streamed"] = streamed
        labels_by_route["formula.py"] = runpy.run_path("whole/formula.py")["predict"](table.text)
        assert_routes_agree(labels_by_route, expected)

        model = fit_on_all_columns(table, schema)
        assert_columns_are_read(table, model.schema_)
        model.save("all_columns.json")
        assert_routes_agree(collect_labels(table, "all_columns.json", dialects, table.text.columns), model.labels_)


def generate_counts(rng, groups):
    counts = rng.poisson(np.array([0.3, 1.5, 6])[groups])
    return GeneratedColumn(list(map(str, counts)), counts, counts)


def generate_amounts(rng, groups):
    return format_column(rng, np.exp(draw_numbers(rng, groups, center=3, scale=0.4)).round(2), str)


@pytest.mark.parametrize(
    "nuisance_generators",
    [[generate_codes], [generate_currency], [generate_categories, generate_missing_codes, generate_cyclic]],
    ids=["levels", "numbers", "several"],
)
def test_all_routes_remove_the_same_effects(nuisance_generators, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generators = [*nuisance_generators, generate_counts, generate_amounts, generate_detection_limits]
    table = GeneratedTable(TableSpec(0, generators, NAMES[2:], has_one_hot=False))
    nuisance_names = NAMES[2 : 2 + len(nuisance_generators)]
    dialects = ["duckdb", "sqlite", *(["postgres"] if os.environ.get("SYMDIS_POSTGRES") else [])]

    def write_table():
        table.text.to_csv("table.csv", index=False)
        table.typed.to_parquet("table.parquet", index=False)

    write_table()
    expected = run_cluster(
        table, "fit", "--column-weight=weight=2", *(f"--adjust-for={name}" for name in nuisance_names)
    )
    fitted = symdis.load("fit/model.json")
    assert fitted.dissimilarity_.adjustment.effects
    assert fitted.column_weights == {"weight": 2}
    assert runpy.run_path("fit/formula.py")["predict"](table.text).tolist() == expected

    formula = " + ".join(f"{1 / fitted.schema_[index].missing_distance:.3g}*d{index}" for index in fitted.schema_.used)
    parameters = fitted.get_column_parameters()
    model = symdis.DissimilarityClustering(formula, n_clusters=FINE_CLUSTER_COUNT, **parameters).fit(table.text)
    model.save("model.json")
    assert {effect.has_floor for effect in model.dissimilarity_.adjustment.effects} == {False, True}

    # An unseen level or a number beyond the last knot, and a missing value
    name = nuisance_names[0]
    text, typed = ("$90,000.00", 90_000.0) if nuisance_generators == [generate_currency] else ("unseen", "unseen")
    table.text.loc[::7, name], table.typed.loc[::7, name] = text, typed
    table.text.loc[3::7, name], table.typed.loc[3::7, name] = "", None
    write_table()
    new_labels = model.predict(table.typed)
    assert (new_labels != model.labels_).any()
    assert_routes_agree(collect_labels(table, "model.json", dialects, table.text.columns), new_labels)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (
            ReadingRules(ordinal_levels=(("a", 1.0), ("A", 2.0), ("Café", 3.0), ("10", 4.0), ("it's", 5.0))),
            {"a": 1, " A ": 2, "CAFé": 3, "cafe\u0301": 3, "10.0": 4, "IT'S": 5}
            | dict.fromkeys(["CAFÉ", "2", "unseen", ""], np.nan),
        ),
        (
            ReadingRules(missing_codes=(99.0,), missing_strings=("8 - other",), is_numbered=True),
            {
                "(3)": 3,
                "[4] new": 4,
                "10 - Superb": 10,
                "-2: bad": -2,
                "1. x": 1,
                "2.5": 2.5,
                "good (4)": 4,
                "x (-1)": -1,
            }
            | dict.fromkeys(["(3.50)", "1,5", "99", "8 - other", "9 = Don’t Know", "x", "--1", ")", "()", ""], np.nan),
        ),
    ],
    ids=["words", "numbered"],
)
def test_sql_and_python_read_unseen_ordinal_cells_alike(rules, expected, dialect):
    schema = Schema((Column("answer", rules=rules),))
    frame = pd.DataFrame({"answer": list(expected), ROW_KEY: range(len(expected))})
    np.testing.assert_array_equal(schema.encode(frame)[:, 0], list(expected.values()))
    subquery = CELL_READERS[dialect].build_subquery(schema, [0])
    result = run_query(
        dialect, f"SELECT (SELECT x0 FROM {subquery}) AS x FROM rows AS t ORDER BY {ROW_KEY}", "rows", frame
    )
    np.testing.assert_array_equal(result["x"].astype(float), list(expected.values()))


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("file_name", ["minus999.csv", "durations.csv"])
def test_exports_reproduce_labels_csv(file_name, dialect, tmp_path):
    run_command("cluster", CASES / file_name, "-o", tmp_path, *FIT_OPTIONS)
    expected = pd.read_csv(tmp_path / "labels.csv")["cluster"]
    assert set(expected) >= set(range(GROUP_COUNT))
    model, frame = symdis.load(tmp_path / "model.json"), pd.read_csv(CASES / file_name)
    result = run_query(dialect, model.to_sql("rows", dialect), "rows", frame.reset_index(names=ROW_KEY))
    assert result.sort_values(ROW_KEY)["cluster"].tolist() == expected.tolist()
    assert model.predict(frame).tolist() == expected.tolist()
    assert runpy.run_path(tmp_path / "formula.py")["predict"](frame).tolist() == expected.tolist()
