"""The SQL query and the exported module give the labels that `predict` gives."""

import ast
import sqlite3
import sys
from dataclasses import replace
from itertools import product

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator

from symdis import Dissimilarity, DissimilarityClustering
from symdis.cluster.base import ClustererParameters
from symdis.cluster.registry import CLUSTERERS
from symdis.data.schema import Schema
from symdis.formula.evaluation import to_column_major
from symdis.formula.operators import OPERATORS
from symdis.neighbors.space import Space
from symdis.prediction.predictor import PredictionMixin
from symdis.prediction.prototypes import fit_classifier

from .databases import run_query

pytestmark = pytest.mark.filterwarnings("ignore::symdis.prediction.predictor.RevealingModelWarning")

NAMES = ['a"; DROP TABLE t; --', "it's {0} %s \\", "label", "größe\n*/", "x0", "select", "t"]
LEVELS = ["'); DROP TABLE t; --", 'back\\slash "', "café", "%s {}"]
TABLE = 'my "table"; --'

FORMULAS = {
    "norm": "sqrt(square(0.5*d0) + square(d1) + square(0.1*d2) + square(2*d3) + square(0.3*d4) + square(d5))",
    "operators": "max(d0, d1, 0.1) + min(d2, d3) + abs(d0 - d1)/d6 + if_nonneg(d6 - 1, sqrt(d0 - 3), square(d1)) + 1/3",
    "ties": "0.1*d6 + 0.3*d3 + 0.2*d5",
    "products": "d0*d1*d6 + d2*0.5 + 4*square(d6)*0.25",
    "category": "d3",
    "negative": "d0/d6 - 2*d1",
    "transformed": 'd[log(x2 + 1)] + d[sqrt(x0)] + d[clip(x1, -1, 4)] + d[level(x3, "café")] + 0.2*d4',
    "relative": "5*d[share(g, 0)] + d[centred(g, 1)] + 3*d[unit(g, 2)] where g = group([x0, x1, x6])",
    "axes": 'd[a] + d[unit(h, 1)] where g = group([x0, log(x2 + 1), level(x3, "café")], [3, 2, 0.25]); '
    "a = axis(g, [0.5, -1, 2]); b = axis(g, [1, 1, -0.5]); h = group([a, b])",
}
CLUSTERER_BY_CLASSIFIER_TYPE = {
    "centres": "kmeans",
    "feature scales": "adaptive_kmeans",
    "prototypes": "robust_linkage",
    "rows": "hdbscan",
    "version 1": "hdbscan",
}


class Model(PredictionMixin, BaseEstimator):
    """Combines any formula with any type of classifier, which no single estimator offers."""

    n_jobs = 1

    def fit(self, X, formula, classifier_type):
        schema = Schema.infer(X, columns=NAMES, categorical=[NAMES[3]], cyclic={NAMES[4]: 24})
        options = {"feature_names": NAMES, "levels": schema.levels, "cyclic": {4: 24}}
        parsed = Dissimilarity.parse(formula, **options)
        self.schema_ = schema
        self.dissimilarity_ = replace(parsed, gaps=dict.fromkeys(parsed.terminals, 0.7))
        values = schema.encode(X)
        complete_rows = values[~np.isnan(values).any(axis=1)]
        space = Space(self._build_metric(), to_column_major(self._compute_coordinates(complete_rows)))
        clusterer = CLUSTERER_BY_CLASSIFIER_TYPE[classifier_type]
        partition = CLUSTERERS[clusterer].run(space, ClustererParameters(3))
        classifier = fit_classifier(space, partition, exact=clusterer == "hdbscan")
        if classifier_type == "feature scales":
            classifier = replace(
                classifier, feature_scales=np.random.default_rng(0).uniform(0.5, 2, classifier.points.shape)
            )
        self._fit_classifier(schema, classifier, values)
        if classifier_type == "version 1":
            self.classifier_ = classifier
        return self


def generate_table(seed, n_rows):
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=n_rows)
    columns = [
        3 * group + rng.normal(size=n_rows),
        (2 * (group == 1) + rng.normal(size=n_rows)).round(1),
        np.exp(group + rng.normal(size=n_rows)),
        np.array(LEVELS, dtype=object)[(group + (rng.random(n_rows) < 0.3)) % 4],
        (8 * group + rng.normal(size=n_rows) * 2).round() % 24,
        rng.random(n_rows) < 0.2 + 0.3 * group,
        rng.poisson(1 + group).astype(float),
    ]
    frame = pd.DataFrame(dict(zip(NAMES, columns, strict=True))).astype({NAMES[3]: object, NAMES[5]: "boolean"})
    return frame.mask(rng.random(frame.shape) < 0.05)


@pytest.fixture(scope="module")
def new_rows():
    rows = generate_table(1, 150)
    rows.iloc[:2] = None
    rows.iloc[1:9, 3] = ["unseen", "unseen", " café\t", "cafe\u0301", "N/A", "", "CAFÉ", "2"]
    rows.iloc[10:20, :3] *= 1e4
    rows.iloc[20:24, [0, 1, 2, 6]] = 0.0
    rows.iloc[24:28, 2] = -5.0
    rows.iloc[28:31, 4] = [-1.0, 24.0, 49.5]
    return pd.concat([rows, generate_table(0, 120)[:30]], ignore_index=True).assign(id=range(180))


def label_in_duckdb(model, rows):
    with duckdb.connect(config={"threads": 1}) as database:
        database.register(TABLE, rows)
        return database.execute(model.to_sql(TABLE)).df()


def label_in_sqlite(model, rows):
    database = sqlite3.connect(":memory:")
    rows.to_sql(TABLE, database, index=False)
    result = pd.read_sql(model.to_sql(TABLE, "sqlite"), database)
    database.close()
    return result


def label_in_postgres(model, rows):
    return run_query("postgres", model.to_sql(TABLE, "postgres"), TABLE, rows)


def label_in_python(model, rows):
    module = {"__name__": __name__}
    exec(model.to_python(), module)
    return rows.assign(cluster=module["predict"](rows))


RUNNERS = pytest.mark.parametrize("label_rows", [label_in_duckdb, label_in_sqlite, label_in_postgres, label_in_python])


@RUNNERS
@pytest.mark.parametrize(
    ("formula", "classifier_type"),
    [
        *((formula, "centres") for formula in FORMULAS),
        *(("norm", classifier_type) for classifier_type in ("prototypes", "feature scales", "rows", "version 1")),
        ("negative", "rows"),
        ("ties", "prototypes"),
        ("axes", "feature scales"),
    ],
)
def test_exports_label_as_predict_does(label_rows, formula, classifier_type, new_rows):
    model = Model().fit(generate_table(0, 120), FORMULAS[formula], classifier_type)
    expected = model.predict(new_rows)
    result = label_rows(model, new_rows).sort_values("id")
    assert list(result.columns) == [*new_rows.columns, "cluster"]
    assert result["cluster"].tolist() == expected.tolist()
    assert len(set(expected)) > 2 or formula == "negative"


@pytest.mark.parametrize("label_rows", [label_in_duckdb, label_in_sqlite, label_in_postgres])
@pytest.mark.parametrize(
    ("formula", "classifier_type"),
    [*((formula, "centres") for formula in FORMULAS), ("norm", "feature scales"), ("products", "rows")],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_underflow_and_overflow_match_predict(label_rows, formula, classifier_type):
    model = Model().fit(generate_table(0, 120), FORMULAS[formula], classifier_type)
    rows = generate_table(2, 60).assign(id=range(60))
    extremes = [1e-200, -1e-200, 1e-290, 1e-160, 1e200, -1e200, 1e290, 1e160]
    for row_index, (value, columns) in enumerate(product(extremes, ([0], [1], [2], [6], [0, 1, 2, 6]))):
        rows.iloc[row_index, columns] = value
    rows.iloc[40:42, 0] = [5e-324, 1.7e308]
    assert label_rows(model, rows).sort_values("id")["cluster"].tolist() == model.predict(rows).tolist()


def test_the_formulas_cover_every_operator():
    used = {type(node) for text in list(FORMULAS.values())[:2] for node in Dissimilarity.parse(text).formula.walk()}
    assert used >= set(OPERATORS.values())


@RUNNERS
def test_numbers_that_are_stored_as_text_are_read_as_in_predict(label_rows, new_rows):
    model = Model().fit(generate_table(0, 120), FORMULAS["norm"], "centres")
    rows = new_rows.astype({NAMES[0]: object, NAMES[5]: object})
    rows[NAMES[0]] = [f" {value}" for value in rows[NAMES[0]]]
    rows.loc[::9, NAMES[0]] = "n/a"
    rows.loc[::7, NAMES[0]] = " "
    rows[NAMES[5]] = rows[NAMES[5]].map({True: "TRUE", False: "false"})
    assert label_rows(model, rows).sort_values("id")["cluster"].tolist() == model.predict(rows).tolist()


def test_a_table_may_have_a_schema_and_the_label_another_name(new_rows):
    model = Model().fit(generate_table(0, 120), FORMULAS["norm"], "centres")
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("source_rows", new_rows)
        database.execute(
            'CREATE SCHEMA s; CREATE TABLE s.rows AS FROM source_rows; CREATE TABLE "a.b" AS FROM source_rows'
        )
        for name in "s.rows", ("a.b",):
            result = database.execute(model.to_sql(name, column="my segment")).df().sort_values("id")
            assert result["my segment"].tolist() == model.predict(new_rows).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("t", "duckbd"), "duckdb"),
        (("t", "mysql"), "dialect must be one of"),
        (("",), "empty name"),
        (("a\0",), "NUL"),
        (("a.b.c.d",), "three parts"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        Model().fit(generate_table(0, 120), "d0", "centres").to_sql(*arguments)


@pytest.mark.parametrize("indicator_value", ["Bike", True, 1.0])
def test_an_empty_indicator_cell_is_a_level_in_every_export(indicator_value):
    X = pd.DataFrame({"owns": [indicator_value, None, None] * 10})
    model = DissimilarityClustering(n_clusters=2).fit(X)
    module = {}
    exec(model.to_python(), module)
    present_label, absent_label = model.labels_[:2]
    assert {present_label, absent_label} == {0, 1}
    assert module["predict"](X).tolist() == [present_label, absent_label, absent_label] * 10
    result = duckdb.sql(model.to_sql("X")).df()
    assert result["cluster"].tolist() == np.where(result["owns"].isna(), absent_label, present_label).tolist()


def test_the_module_needs_only_numpy_and_python_3_10():
    source = Model().fit(generate_table(0, 120), FORMULAS["axes"], "feature scales").to_python()
    nodes = list(ast.walk(ast.parse(source, feature_version=(3, 10))))
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"numpy"}
