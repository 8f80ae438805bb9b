"""Export a model as one SELECT that labels a table in a database.

A correlated subquery reads each row (`sql_cells`), computes its features (`sql_features`), and takes the point with
the lowest cost. sqlglot transpiles it to the requested dialect. Names and levels never pass through its parser.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import sqlglot
from sqlglot import exp

from symdis.data.schema import Schema
from symdis.export.sql_arithmetic import Arithmetic, PostgresArithmetic, format_double, format_number
from symdis.export.sql_cells import CELL_READERS, MAX_POSTGRES_NAME_BYTES, build_identifier, list_source_names
from symdis.export.sql_features import CELLS_PLACEHOLDER, FeatureQuery, format_conjunction
from symdis.formula.evaluation import DifferenceRules
from symdis.formula.features import Axis, Feature, collect_columns, collect_dependencies
from symdis.formula.nodes import Constant, Difference, Formula
from symdis.utils.names import find_unused_name
from symdis.utils.validation import validate_choice

MAX_COLUMNS = 400  # PostgreSQL selects at most 1,664 columns; DuckDB and SQLite nest at most 1,000 operations
MAX_LITERALS = 50_000

_MAX_DISTANCE = 1e150  # replaces a distance that overflows, as in `prediction.assignment`
_VELTKAMP_FACTOR = 2**21 + 1  # splits off the 32 leading bits of a double


class Classifier(Protocol):
    """The attributes of `PrototypeClassifier` that a query needs. That class is in a higher layer."""

    @property
    def points(self) -> np.ndarray: ...
    @property
    def labels(self) -> np.ndarray: ...
    @property
    def scale(self) -> np.ndarray | None: ...
    @property
    def offset(self) -> np.ndarray | None: ...
    @property
    def rejection_radius(self) -> np.ndarray | float | None: ...
    @property
    def feature_scales(self) -> np.ndarray | None: ...
    @property
    def exact(self) -> bool: ...
    @property
    def is_calibrated(self) -> bool: ...


def to_sql(
    formula: Formula,
    features: Sequence[Feature],
    rules: DifferenceRules,
    schema: Schema,
    classifier: Classifier,
    table: str | Sequence[str],
    column: str | None,
    dialect: str,
    cluster_names: Mapping[int, str] = frozendict(),
) -> str:
    """Return a query for the columns of `table` and, in `column`, the label that `classifier` gives.

    Terminal i of `formula` is the difference in `features[i]` under `rules`. For `table`, `column` and `dialect`, see
    `PredictionMixin.to_sql`. Unless `cluster_names` is empty, a last column holds each label's name.
    """
    validate_choice("dialect", dialect, CELL_READERS)
    _validate_size(formula, features, schema, classifier)
    source_names = list_source_names(schema)
    if column is None:  # as in the training table's labels.csv
        column = find_unused_name("cluster", source_names)
    name_column = find_unused_name(f"{column}_name", source_names)
    new_columns = [column, name_column] if cluster_names else [column]
    arithmetic = PostgresArithmetic() if dialect == "postgres" else Arithmetic()
    feature_query = FeatureQuery(schema, arithmetic)
    coordinates = [feature_query.add_feature(feature) for feature in features]
    all_missing_flag = feature_query.add_all_missing_flag(features)
    source = feature_query.format_subquery([*coordinates, all_missing_flag])
    label = _format_label_subquery(formula, coordinates, rules, classifier, source, all_missing_flag, arithmetic)

    query = sqlglot.parse_one(f"SELECT t.*, ({label}) AS label", into=exp.Select)
    query = query.from_(_build_table_reference(table), copy=False)
    query.selects[1].set("alias", build_identifier(column))
    query = _reject_existing_columns(query, new_columns, dialect).with_(*_build_points_table(classifier), copy=False)
    text = query.sql(dialect=dialect, pretty=True, copy=False, max_text_width=120)
    column_indices = schema.adjustment.list_required_columns(collect_columns(features))
    cells = CELL_READERS[dialect].build_subquery(schema, column_indices)
    # The first occurrence precedes every name that the user chose.
    text = text.replace(CELLS_PLACEHOLDER, cells, 1)
    return _add_name_column(text, column, name_column, cluster_names, dialect) if cluster_names else text


def _add_name_column(query: str, column: str, name_column: str, names: Mapping[int, str], dialect: str) -> str:
    """Wrap `query` in a SELECT that adds the name of the label in `column`, or NULL for -1."""
    label, alias = (build_identifier(name).sql(dialect) for name in (column, name_column))
    if dialect == "postgres" and len(name_column.encode()) > MAX_POSTGRES_NAME_BYTES:
        raise ValueError(f"PostgreSQL would truncate the name {name_column!r}. Pass a shorter column.")
    branches = "".join(
        f"    WHEN {cluster} THEN {exp.Literal.string(name).sql(dialect)}\n" for cluster, name in names.items()
    )
    return f"SELECT\n  labeled.*,\n  CASE labeled.{label}\n{branches}  END AS {alias}\nFROM (\n{query}\n) AS labeled"


def _reject_existing_columns(query: exp.Select, columns: Sequence[str], dialect: str) -> exp.Select:
    """Make `query` fail with an ambiguous reference if its table already has one of `columns`.

    Otherwise the result would have two columns of that name, and a reader would get the first, with stale labels.
    """
    spellings = set(columns)
    if dialect == "postgres":  # its quoted names are case-sensitive
        spellings |= {convert(column) for column in columns for convert in (str.lower, str.upper, str.title)}
    identifiers = [build_identifier(spelling) for spelling in sorted(spellings)]
    guard = exp.select(*(exp.null().as_(name) for name in identifiers)).subquery("label_column_must_be_new")
    conditions = (exp.column(name).is_(exp.null()) for name in identifiers)
    return query.join(guard, join_type="cross", copy=False).where(*conditions, copy=False)


def _validate_size(formula: Formula, features: Sequence[Feature], schema: Schema, classifier: Classifier) -> None:
    columns = collect_columns(features)
    weight_count = sum(len(feature.weights) for feature in collect_dependencies(features) if isinstance(feature, Axis))
    level_count = sum(len(schema[index].levels) + len(schema[index].rules.ordinal_levels) for index in columns)
    adjustment = schema.adjustment.select_columns(columns)
    level_count += sum(len(table) for effect in adjustment.effects for table in (*effect.shifts, *effect.scales))
    for size, limit, unit in (
        (max(len(columns), len(features)), MAX_COLUMNS, "columns or features"),
        (classifier.points.size + weight_count + formula.size + level_count, MAX_LITERALS, "numbers and levels"),
    ):
        if size > limit:
            raise ValueError(
                f"The model is too large for a query: it needs {size:,} {unit}, and the limit is {limit:,}. "
                "Use predict or to_python, or fit on fewer columns."
            )


def _build_table_reference(table: str | Sequence[str]) -> exp.Table:
    parts = table.split(".") if isinstance(table, str) else list(table)
    if not 1 <= len(parts) <= 3:
        raise ValueError(f"table must have one to three parts, as in catalog.schema.table; got {table!r}.")
    identifiers = dict(zip(("this", "db", "catalog"), map(build_identifier, reversed(parts)), strict=False))
    return exp.Table(**identifiers, alias=exp.TableAlias(this=exp.to_identifier("t")))


def _build_points_table(classifier: Classifier) -> tuple[str, exp.Values]:
    """Return the header and rows of a common table expression with one row per point.

    Column p<i> is coordinate i, and s<i> is its feature scale.
    """
    columns = {f"p{index}": values for index, values in enumerate(classifier.points.T)}
    if classifier.feature_scales is not None:
        columns |= {f"s{index}": values for index, values in enumerate(classifier.feature_scales.T)}
    for name, parameter in (
        ("cost_scale", classifier.scale),
        ("cost_offset", classifier.offset),
        ("rejection_radius", classifier.rejection_radius),
    ):
        if parameter is not None:
            columns[name] = np.broadcast_to(parameter, len(classifier.points))
    rows = []
    for point_index, label in enumerate(classifier.labels.tolist()):
        cells: list[exp.Expr] = [
            exp.Literal(this=format_number(values[point_index]), is_string=False) for values in columns.values()
        ]
        if point_index == 0:  # the first row sets the column types
            cells = [exp.cast(cell, "DOUBLE") for cell in cells]
        rows.append(exp.Tuple(expressions=[exp.convert(point_index), exp.convert(label), *cells]))
    return f"symdis_points({', '.join(['point_index', 'label', *columns])})", exp.Values(expressions=rows)


def _format_label_subquery(
    formula: Formula,
    coordinates: list[str],
    rules: DifferenceRules,
    classifier: Classifier,
    source: str,
    all_missing_flag: str,
    arithmetic: Arithmetic,
) -> str:
    """Return the scalar subquery that labels the one row of `source`, as `NearestPointRule.select_points` does."""

    def format_distance(missing_differences: np.ndarray) -> str:
        differences = _format_differences(coordinates, rules, missing_differences, classifier, arithmetic)
        return _format_formula(formula, differences, arithmetic)

    # Round to 32 bits as `predict` does, so that the same distances tie.
    cost = f"(distance * {_VELTKAMP_FACTOR} - (distance * {_VELTKAMP_FACTOR} - distance))"
    if classifier.scale is not None:
        cost = (
            f"cost_scale * {arithmetic.bound_operand(arithmetic.format_square(cost), classifier.scale)} + cost_offset"
        )
    sort_keys = [cost, "point_index"]

    cases = []
    if classifier.is_calibrated:
        cases.append(f"WHEN {all_missing_flag} = 1 THEN -1")
    if classifier.exact and classifier.scale is None:
        equals_point = format_conjunction(f"{alias} = p{index}" for index, alias in enumerate(coordinates))
        sort_keys.insert(0, f"CASE WHEN {equals_point} THEN 0 ELSE 1 END")
        cases.append(f"WHEN {equals_point} THEN label")
    if classifier.rejection_radius is not None:
        conditions = [] if classifier.is_calibrated else [f"{alias} IS NOT NULL" for alias in coordinates]
        observed_distance = format_distance(np.zeros(len(coordinates)))
        is_inside = f"{observed_distance} BETWEEN -{_MAX_DISTANCE} AND rejection_radius * (1 + 1e-10)"
        conditions.append(f"NOT COALESCE({is_inside}, FALSE)")  # SQLite turns NaN into NULL
        cases.append(f"WHEN {format_conjunction(conditions)} THEN -1")
    label = f"CASE {' '.join(cases)} ELSE label END" if cases else "label"

    distance = format_distance(np.nan_to_num(rules.missing_distances))
    raw_pairs = f"SELECT *, {distance} AS raw_distance FROM {source} CROSS JOIN symdis_points"
    if isinstance(arithmetic, PostgresArithmetic):
        raw_pairs += " OFFSET 0"  # keeps the planner from repeating the formula for each use
    bounded = f"CASE WHEN ABS(raw_distance) < {_MAX_DISTANCE} THEN raw_distance ELSE {_MAX_DISTANCE} END"
    pairs = f"SELECT *, {bounded} AS distance FROM ({raw_pairs}) AS raw_pairs"
    return f"SELECT {label} FROM ({pairs}) AS pairs ORDER BY {', '.join(sort_keys)} LIMIT 1"


def _format_differences(
    coordinates: list[str],
    rules: DifferenceRules,
    missing_differences: np.ndarray,
    classifier: Classifier,
    arithmetic: Arithmetic,
) -> list[str]:
    """Return the scaled difference between a row and a point in each coordinate, or `missing_differences` for NULL."""
    differences = []
    for index, alias in enumerate(coordinates):
        difference = f"ABS({alias} - p{index})"
        if rules.categorical[index]:
            difference = f"SIGN({difference})"
        elif rules.periods is not None and rules.periods[index]:
            difference = f"LEAST({difference}, {format_number(rules.periods[index])} - {difference})"
        default = format_number(missing_differences[index])
        if classifier.feature_scales is None:
            differences.append(f"COALESCE({difference}, {default})")
        else:
            scaled = f"s{index} * {arithmetic.bound_operand(difference, classifier.feature_scales[:, index])}"
            differences.append(f"CASE WHEN {alias} IS NULL THEN {default} ELSE {scaled} END")
    return differences


def _format_formula(node: Formula, differences: Sequence[str], arithmetic: Arithmetic) -> str:
    if isinstance(node, Difference):
        return differences[node.index]
    if isinstance(node, Constant):
        return format_double(node.value)
    return arithmetic.format_operator(node, [_format_formula(arg, differences, arithmetic) for arg in node.args])
