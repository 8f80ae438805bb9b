"""Features in every evaluator and export, against a scalar reference implementation."""

import ast
import inspect
import math
import pickle
from collections import Counter
from random import Random

import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

from symdis import Dissimilarity, DissimilarityClustering, load
from symdis.data.schema import Schema
from symdis.evolution.published import TreeGenerator
from symdis.formula import feature_functions
from symdis.formula.features import Axis, Centred, Clip, Group, Level, Log, Share, Sqrt, Unit, Value, evaluate_features
from symdis.formula.norms import build_euclidean_norm, build_manhattan_norm
from symdis.formula.operators import OPERATORS
from symdis.formula.parsing import FormulaError, parse

COLOR_COLUMN = 3
HOUR_COLUMN = 4

deterministic_settings = settings(derandomize=True, deadline=None, max_examples=60)
seeds = st.integers(0, 10**6)


def generate_table(seed, missing_fraction=0.0):
    """Return a data frame with ties, duplicate rows, negative values and a row of zeros."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.integers(-1, 4, (12, 3)) * rng.choice([0.1, 1.0], (12, 1)), columns=list("abc"))
    table.iloc[0] = 0
    table["color"] = rng.permutation(["red", 'say "where"', "grün"] * 4)
    table["hour"] = rng.choice([0, 1.5, 12, 23, 25, -2], 12)
    table = table.mask(rng.random(table.shape) < missing_fraction)
    return pd.concat([table, table[:2]], ignore_index=True)


SCHEMA = Schema.infer(generate_table(seed=0), categorical=["color"], cyclic={"hour": 24}, min_level_count=1)


def generate_features(rng):
    """Return features of every type, nested and in random order. About 60% of their groups impute."""
    a, b, c = map(Value, range(3))

    def generate_group(*members):
        fill_values = [rng.uniform(0, 2) for _ in members] if rng.random() < 0.6 else ()
        return Group(members, fill_values)

    def generate_axis(group):
        return Axis(group, [rng.uniform(-2, 2) for _ in group.features], offset=rng.choice([0, 1.5]))

    counts = generate_group(a, b, c)
    logs = generate_group(*(Log(column, rng.choice([0, 1, -0.5]), 0.05) for column in (c, a, b)))
    mixed = generate_group(Sqrt(Share(counts, 1)), Level(COLOR_COLUMN, 1), Centred(logs, 0), b, Clip(c, -math.inf, 1))
    axes = generate_group(generate_axis(mixed), generate_axis(mixed), generate_axis(logs))
    features = [a, Value(COLOR_COLUMN), Value(HOUR_COLUMN)]
    features += [Log(b), logs.features[1], Sqrt(c), Clip(a, 0, 2), Level(COLOR_COLUMN, 2)]
    features += [Share(counts, 2), Centred(logs, 1), Unit(counts, 0), *axes.features[1:], Unit(axes, 1)]
    return rng.sample(features, len(features))


def generate_dissimilarity(seed):
    """Return a random tree plus a norm, so that every feature type is used."""
    rng = Random(seed)
    features = generate_features(rng)
    tree = TreeGenerator(list(OPERATORS.values()), range(len(features))).generate_half_and_half(rng, 1, 4)
    build_norm = rng.choice([build_euclidean_norm, build_manhattan_norm])
    norm = build_norm({index: rng.uniform(0.1, 2) for index in range(len(features))})
    missing_distances = [rng.random() for _ in features]
    return Dissimilarity.from_features(OPERATORS["+"](tree, norm), features, SCHEMA, missing_distances)


def evaluate_reference_feature(feature, row):
    """Return one feature of one row, or None if it is missing."""
    if isinstance(feature, Value | Level):
        value = row[feature.column]
        if math.isnan(value):
            return None
        return value if isinstance(feature, Value) else float(value == feature.code)

    if isinstance(feature, Log | Sqrt | Clip):
        value = evaluate_reference_feature(feature.feature, row)
        if value is None:
            return None
        if isinstance(feature, Log):
            return math.log(max(value + feature.shift, feature.floor))
        if isinstance(feature, Sqrt):
            return math.sqrt(max(value, 0))
        return min(max(value, feature.low), feature.high)

    members = [evaluate_reference_feature(member, row) for member in feature.group.features]
    for index, fill_value in enumerate(feature.group.fill_values):
        if members[index] is None:
            members[index] = fill_value
    if None in members:
        return None
    if isinstance(feature, Axis):
        return sum(weight * member for weight, member in zip(feature.weights, members, strict=True)) + feature.offset
    total = members[0] + members[1] + members[2]  # sum() compensates for rounding, and NumPy does not
    if isinstance(feature, Centred):
        return members[feature.index] - total / 3
    denominator = total if isinstance(feature, Share) else math.hypot(*members)
    return 0.0 if denominator == 0 else members[feature.index] / denominator


def iterate_reference_differences(d, coordinates):
    """Yield each terminal's matrix of pairwise differences."""
    for (index, feature), column in zip(d.terminals.items(), coordinates.T, strict=True):
        differences = np.abs(column[:, None] - column)
        if feature == Value(COLOR_COLUMN):
            differences = np.sign(differences)
        if feature == Value(HOUR_COLUMN):
            differences = np.minimum(differences, 24 - differences)
        yield np.where(np.isnan(differences), d.gaps[index], differences)


@deterministic_settings
@given(seed=seeds)
def test_features_match_the_reference_on_dense_and_sparse_tables(seed):
    features = generate_features(Random(seed))
    values = SCHEMA.encode(generate_table(seed, missing_fraction=0.15))
    expected = np.array([[evaluate_reference_feature(feature, row) for feature in features] for row in values], float)
    actual = evaluate_features(features, values)
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-13)
    np.testing.assert_array_equal(evaluate_features(features, sparse.csr_array(values)), actual)


@deterministic_settings
@given(seed=seeds)
def test_lambdify_the_tiled_evaluator_and_the_exported_module_agree(seed, exported):
    d = generate_dissimilarity(seed)
    X = generate_table(seed, missing_fraction=0.15)
    function = sympy.lambdify([sympy.Symbol(f"d{index}") for index in d.terminals], d.formula, "numpy")
    with np.errstate(all="ignore"):
        expected = function(*iterate_reference_differences(d, d.coordinates(SCHEMA.encode(X))))
    np.testing.assert_array_equal(d.pairwise(X), expected)
    exported_pairwise = exported(d)
    np.testing.assert_allclose(exported_pairwise(X), expected, rtol=1e-11, atol=1e-12)
    np.testing.assert_allclose(exported_pairwise(X[:3], X.iloc[:, ::-1]), expected[:3], rtol=1e-11, atol=1e-12)
    assert d(X.iloc[1], X.iloc[2]) == d(list(X.iloc[1]), list(X.iloc[2])) == expected[1, 2]


@settings(deterministic_settings, max_examples=8)
@given(seed=seeds)
def test_to_sympy_expands_features_over_input_columns(seed):
    features = [feature for feature in generate_features(Random(seed)) if not isinstance(feature, Value)]
    norm = build_manhattan_norm(dict.fromkeys(range(len(features)), 2))
    d = Dissimilarity.from_features(norm, features, SCHEMA, [1] * len(features))
    X = generate_table(seed)
    columns = SCHEMA.encode(X).T
    function = sympy.lambdify(sympy.symbols("x:5 y:5", real=True), d.to_sympy(), "numpy", docstring_limit=0)
    with np.errstate(all="ignore"):
        actual = function(*np.broadcast_arrays(*columns[:, :, None], *columns))
    np.testing.assert_allclose(actual, d.pairwise(X), rtol=1e-9, atol=1e-9)


@deterministic_settings
@given(seed=seeds)
def test_text_and_pickle_round_trip(seed):
    d = generate_dissimilarity(seed)
    parsed = Dissimilarity.parse(str(d), feature_names=d.feature_names, gaps=d.gaps, cyclic=d.cyclic, levels=d.levels)
    for restored in (parsed, pickle.loads(pickle.dumps(d))):
        assert restored == d
        assert hash(restored) == hash(d)


@pytest.fixture(scope="module")
def training_table():
    return pd.concat([generate_table(seed, missing_fraction=0.1) for seed in range(6)], ignore_index=True)


@pytest.fixture(scope="module")
def model_with_all_feature_types(training_table):
    features = generate_features(Random(0))
    norm = build_euclidean_norm(dict.fromkeys(range(len(features)), 1))
    d = Dissimilarity.from_features(norm, features, SCHEMA, [1] * len(features))
    return DissimilarityClustering(d, clusterer="kmeans", n_clusters=3, random_state=0).fit(training_table)


def test_all_feature_types_are_saved_and_exported(model_with_all_feature_types, training_table, tmp_path):
    model = model_with_all_feature_types
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert loaded.dissimilarity_ == model.dissimilarity_
    namespace = {}
    exec(loaded.to_python(), namespace)
    np.testing.assert_array_equal(namespace["predict"](training_table), model.predict(training_table))


def test_exported_module_parses_as_python_3_10(model_with_all_feature_types):
    module = ast.parse(model_with_all_feature_types.to_python(), feature_version=(3, 10))
    namespace = {}
    exec(compile(module, "model.py", "exec"), namespace)
    assert {"COLUMNS", "USED", "read", "coordinates", "between", "pairwise", "predict"} <= namespace.keys()
    assert {name for name, _ in inspect.getmembers(feature_functions, inspect.isfunction)} <= namespace.keys()


def test_exported_module_defines_each_name_once(model_with_all_feature_types):
    """The module is concatenated from several files, so a name in one could shadow a name in another."""
    definition_counts = Counter()
    for node in ast.parse(model_with_all_feature_types.to_python()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            definition_counts[node.name] += 1
        elif isinstance(node, ast.Assign):
            definition_counts.update(target.id for target in node.targets if isinstance(target, ast.Name))
    assert [name for name, definition_count in definition_counts.items() if definition_count > 1] == []


def test_level_is_matched_by_its_string():
    d = Dissimilarity.parse('d[level(x3, "red")]', 5)
    X = generate_table(seed=0)
    is_red = (X["color"] == "red").to_numpy()
    np.testing.assert_array_equal(d.pairwise(X), is_red[:, None] != is_red)
    with_known_levels = Dissimilarity.parse(str(d), 5, levels=SCHEMA.levels)
    np.testing.assert_array_equal(with_known_levels.coordinates(SCHEMA.encode(X))[:, 0], is_red)
    assert d([0, 0, 0, "blue", 0], [0, 0, 0, "grün", 0]) == 0
    with pytest.raises(FormulaError, match=r"x3 has no level 'rod'\. Did you mean 'red'"):
        Dissimilarity.parse('d[level(x3, "rod")]', 5, levels=SCHEMA.levels)


@pytest.mark.parametrize(
    ("text", "row", "expected"),
    [
        ("log(x0 + 1, 0.5)", [-3, 0], math.log(0.5)),
        ("log(x0)", [0, 0], math.log(2.0**-1022)),
        ("sqrt(x0)", [-4, 0], 0),
        ("share(group([x0, x1]), 0)", [2, -2], 0),
        ("unit(group([x0, x1]), 0)", [0, 0], 0),
    ],
)
def test_feature_has_a_value_outside_its_domain(text, row, expected):
    assert Dissimilarity.parse(f"d[{text}]", 2).coordinates(np.array([row])).item() == pytest.approx(expected)


def test_cyclic_column_uses_the_circular_distance(exported):
    d = Dissimilarity.parse("d0", cyclic={0: 24})
    hours = [[1], [23], [13], [49], [-1]]
    assert d.pairwise(hours)[0].tolist() == exported(d)(hours)[0].tolist() == [0, 2, 12, 0, 2]
    assert d.program.evaluate_within(np.array(hours, dtype=np.float32).T.copy())[0, 0].tolist() == [0, 2, 12, 0, 2]


def test_missing_value_needs_a_fill_value_or_a_missing_distance(exported):
    X = [[1, 2], [np.nan, 3]]
    assert Dissimilarity.parse("d[axis(group([x0, x1], [5, 5]), [1, 1])]").pairwise(X)[0, 1] == 5
    assert Dissimilarity.parse("d[axis(group([x0, x1]), [1, 1])]", gaps={2: 7}).pairwise(X)[0, 1] == 7
    d = Dissimilarity.parse("d0 + d[log(x0)]", 2, gaps={0: 1})
    for pairwise in (d.pairwise, exported(d), lambda X: d.pairwise(sparse.csr_array(X))):
        with pytest.raises(ValueError, match="Row 1, column 0: the value is missing"):
            pairwise(X)


def test_from_features_drops_unused_features():
    features = [Sqrt(Value(1)), Log(Value(0)), Value(2), Sqrt(Value(1))]
    d = Dissimilarity.from_features(parse("d0 + d2*d3"), features, SCHEMA, [1, 2, np.nan, 1])
    assert str(d) == "d[sqrt(x1)] + d2*d[sqrt(x1)]"
    assert (d.features, d.columns, d.gaps) == ((Value(2), Sqrt(Value(1))), {1, 2}, {5: 1})
    assert d.pairwise(pd.DataFrame({"c": [0, 1], "b": [1, 9]}))[0, 1] == 4


def test_axes_over_thousands_of_columns(exported):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.3, (50, 5000))
    weights = rng.normal(size=(20, 5000))
    X[37] = X[2]
    logs = Group([Log(Value(index), 1, 1) for index in range(5000)], np.zeros(5000))
    axes = [Axis(logs, axis_weights) for axis_weights in weights]
    d = Dissimilarity(build_euclidean_norm(dict.fromkeys(range(5000, 5020), 1)), 5000, derived=axes)
    projections = np.log1p(X) @ weights.T
    expected = cdist(projections, projections)
    for matrix in (d.pairwise(X), d.pairwise(sparse.csr_array(X), X), exported(d)(X)):
        np.testing.assert_allclose(matrix, expected, atol=1e-9)
        assert matrix[2, 37] == 0
    assert d(X[0], X[1]) == d.pairwise(X)[0, 1]
    assert Dissimilarity.parse(str(d)) == d
    assert len(d.to_python()) < 12 * weights.size


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("log(d0)", r"written as d\[log\(x0\)\]"),
        ("d[lg(x0)]", "character 3: unknown name 'lg'.*Did you mean 'log'"),
        ("d[x9]", "x9 is past the last column, x4"),
        ("d[log(x0, 0)]", "floor above 0"),
        ("d[clip(x0, 2, 1)]", "no number lies between"),
        ("d[share(x0, 0)]", "expected a group, found 'x0'"),
        ("d[g] where g = group([x0])", "expected a feature, found 'g'"),
        ("d[share(g, 2)] where g = group([x0, x1])", "members are 0 to 1; got 2"),
        ("d[axis(g, [1])] where g = group([x0, x1])", "weights must be 2 finite"),
        ("d[axis(g, [1e999])] where g = group([x0])", "weights must be 1 finite"),
        ("d[axis(g, [1 2])] where g = group([x0])", "not a number"),
        ("d[a] where a = x0; a = x1", "the name 'a' is taken"),
        ("d0 where", "expected a name, found the end"),
        ("d[level(x3, red)]", "a level in double quotes"),
        ("d[sqrt(x3)]", "Column 3 is categorical or cyclic"),
        ("d[axis(group([x0, x4]), [1, 1])]", "Column 4 is categorical or cyclic"),
        (
            "d0 where a0 = x0; " + "; ".join(f"a{index + 1} = sqrt(a{index})" for index in range(500)),
            "nested more than 100",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_invalid_feature_reports_its_cause(text, message):
    with pytest.raises(ValueError, match=message):
        Dissimilarity.parse(text, 5, categorical=[COLOR_COLUMN], cyclic={HOUR_COLUMN: 24})
