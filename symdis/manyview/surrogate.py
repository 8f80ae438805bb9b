"""Fit a surrogate of the search: a formula over the joined tables, and prototypes that reproduce its partition.

Each table gives a block of coordinates: its features, or discriminant axes of them. Every stored mean, scale and
weight is computed from top-coded values and rounded, and every axis is a combination of group means.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress, product
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import eigh, orth

from symdis.cluster.base import Partition
from symdis.data.disclosure import MIN_GROUP_SIZE, compute_ranges, round_means, round_significant, top_code
from symdis.data.imputation import impute_missing_values
from symdis.data.scaling import Scaling
from symdis.data.schema import Schema
from symdis.dissimilarity import Dissimilarity
from symdis.formula.evaluation import to_column_major
from symdis.formula.features import Axis, Feature, Group, Level, Sqrt, Unit, Value, evaluate_features
from symdis.formula.nodes import Difference, Formula, remap_terminals
from symdis.formula.norms import join_terms, multiply_by_weight
from symdis.formula.operators import Add, Root, Square
from symdis.manyview.joining import MAX_COLUMN_COUNT, TableJoin, build_averaging_matrix, microaggregate
from symdis.manyview.metrics import compute_idf_weights
from symdis.manyview.specs import ViewSpec
from symdis.manyview.tables import Table, is_mostly_zeros
from symdis.neighbors.binding import bind_formula
from symdis.neighbors.metrics import FormulaMetric
from symdis.neighbors.space import Space
from symdis.prediction.classifier import PrototypeClassifier
from symdis.prediction.prototypes import fit_classifier
from symdis.utils.partitions import relabel_consecutively

_MAX_UNPROJECTED_FEATURE_COUNT = 64  # more features of one table are always projected on discriminant axes
_MAX_AXIS_COUNT = 48
_MIN_TABLE_WEIGHT = 1e-3  # relative to the largest, so that a row with only a noisy table still gets a label
_MAGNITUDE_WEIGHT = 0.03  # of the coordinate that detects far rows: too small to affect other rows
_RIDGE = 0.05  # in mean variances of the features
_RIDGE_PER_DIMENSION = 1.0  # added for each dimension per row
_PROTOTYPE_COST = 0.2  # in misclassified rows; fewer prototypes generalize better
_UNIT_LENGTH_COST = 0.01  # as a fraction of misclassified rows; directions need fewer prototypes, yet generalize worse
_LOST_CLUSTER_COST = 1.0  # likewise, for a cluster in which most rows are misclassified
_RARE_COLUMN_COST = 0.5  # likewise, so that rare columns are read only to keep a cluster
_SCALE_ROW_COUNT = 50  # rows whose dissimilarities to all rows give the scale of a formula


class JoinedSurrogate(NamedTuple):
    join: TableJoin
    joined_values: Any  # of all training rows
    dissimilarity: Dissimilarity
    classifier: PrototypeClassifier


class _TableMetric(NamedTuple):
    """The metric that the search used on one table."""

    table_index: int
    name: str  # "standardized", "unscaled", "cosine", "terms" or "formula"
    formula: Dissimilarity | None = None  # over the joined columns


class _Candidate(NamedTuple):
    dissimilarity: Dissimilarity
    classifier: PrototypeClassifier
    labels: np.ndarray  # predicted for the sample
    loss: float  # in misclassified rows


class _Block(NamedTuple):
    """Coordinates, and weighted terms over them whose squares add up to a squared dissimilarity."""

    features: Sequence[Feature]
    weights: np.ndarray
    formula: Formula | None = None  # the only term; by default each feature's difference is a term

    def multiply_weights(self, factor: float) -> Self:
        return self._replace(weights=self.weights * factor)


class _FeatureStatistics(NamedTuple):
    """Features that vary in at least five rows, and their top-coded values."""

    features: tuple[Feature, ...]
    means: np.ndarray
    standard_deviations: np.ndarray
    deviations: np.ndarray  # from `means`; 0 for a missing value

    @classmethod
    def from_sample(cls, features: Sequence[Feature], sample: Any, exact: bool) -> Self:
        values = evaluate_features(features, sample)
        if not exact:
            values = top_code(values)
        ranges = compute_ranges(values)
        row_counts = np.count_nonzero(np.nan_to_num(values), axis=0)
        indices = np.flatnonzero(ranges > 0)
        indices = np.sort(indices[np.argsort(-row_counts[indices], kind="stable")[:MAX_COLUMN_COUNT]])
        values = values[:, indices]
        ranges = ranges[indices]
        means = round_means(np.nanmean(values, axis=0), ranges, np.count_nonzero(~np.isnan(values), axis=0))
        standard_deviations = round_significant(np.nanstd((values - means) / ranges, axis=0) * ranges)
        return cls(
            tuple(features[index] for index in indices.tolist()),
            means,
            standard_deviations,
            np.nan_to_num(values - means),
        )

    def build_group(self) -> Group:
        return Group(self.features, tuple(self.means))


class _TableEncoder:
    """Builds the candidate blocks of one table, each with a total variance of about 1."""

    def __init__(
        self, metric: _TableMetric, schema: Schema, columns: range, sample: Any, labels: np.ndarray, exact: bool
    ) -> None:
        self.metric = metric
        self._sample = sample
        self._labels = labels
        self._exact = exact
        self._columns = [Value(index) for index in columns if schema[index].kind == "number"]
        self._numbers = self._compute_statistics(self._columns)
        self._levels = [Level(index, code) for index in columns for code in range(len(schema[index].levels))]
        cyclic = [index for index in columns if schema[index].kind == "cyclic"]
        self._cyclic = _Block([*map(Value, cyclic)], np.sqrt(12) / schema.periods[cyclic])  # as if uniform

    def _compute_statistics(self, features: Sequence[Feature]) -> _FeatureStatistics:
        return _FeatureStatistics.from_sample(features, self._sample, self._exact)

    @cached_property
    def _statistics(self) -> _FeatureStatistics:
        """The statistics of the features that the metric is Euclidean in, or that its formula reads."""
        features: Sequence[Feature] = self._numbers.features
        if self.metric.formula is not None:
            rules = self.metric.formula.rules
            is_number = ~rules.categorical & (rules.periods == 0)
            numbers = list(compress(self.metric.formula.features, is_number))
            levels = [level for level in self._levels if level.column in self.metric.formula.columns]
            return self._compute_statistics([*numbers, *levels])
        if features and self.metric.name in ("cosine", "terms"):
            group = self._numbers.build_group()
            if self.metric.name == "terms" and (self._numbers.deviations + self._numbers.means).min() >= 0:
                group = Group(tuple(map(Sqrt, features)), (0.0,) * len(features))
            features = [Unit(group, index) for index in range(len(group))]
        elif not self._levels:
            return self._numbers
        return self._compute_statistics([*features, *self._levels])

    @cached_property
    def _weights(self) -> np.ndarray:
        """The weight of each feature under the metric, such that the weighted features have a total variance of 1."""
        statistics = self._statistics
        weights = np.ones(len(statistics.features))
        if self.metric.name in ("standardized", "formula"):
            is_level = np.array([isinstance(feature, Level) for feature in statistics.features], dtype=bool)
            weights = np.where(is_level, 1.0, 1 / statistics.standard_deviations)
        elif self.metric.name == "terms":
            row_counts = np.count_nonzero(statistics.deviations != -statistics.means, axis=0)
            weights = compute_idf_weights(row_counts, len(self._labels))
        return weights / np.hypot.reduce(weights * statistics.standard_deviations)

    def build_feature_blocks(self) -> list[_Block]:
        """Return the metric's coordinates, or discriminant axes if there are too many."""
        if (formula := self.metric.formula) is not None:
            table = to_column_major(np.nan_to_num(top_code(formula.coordinates(self._sample))))
            distances = formula.program.evaluate_between(table, table[:, :_SCALE_ROW_COUNT].copy())
            scale = np.sqrt(np.mean(np.square(distances)) / 2) or 1.0
            return [_Block(formula.features, np.array([1 / scale]), formula.coordinate_formula)]
        feature_count = len(self._statistics.features)
        if feature_count > _MAX_UNPROJECTED_FEATURE_COUNT:
            return self.build_axis_blocks(unit_length=False)
        return [_Block(self._statistics.features, self._weights), self._scale_cyclic_block(feature_count)]

    def build_axis_blocks(self, unit_length: bool) -> list[_Block]:
        """Return discriminant axes, or with `unit_length` each row's direction on them."""
        features: Sequence[Feature] = self._axes
        if unit_length and len(features) > 1:
            group = Group(tuple(features))
            features = [Unit(group, index) for index in range(len(group))]
        return [_Block(features, np.ones(len(features))), self._scale_cyclic_block(len(features))]

    def _scale_cyclic_block(self, other_feature_count: int) -> _Block:
        return self._cyclic.multiply_weights(1 / np.sqrt(max(other_feature_count, 1)))

    @cached_property
    def _axes(self) -> list[Feature]:
        statistics = self._statistics
        # The axis towards a smaller cluster would be the direction of its rows.
        is_used = np.bincount(self._labels)[self._labels] >= (1 if self._exact else MIN_GROUP_SIZE)
        if not statistics.features or len(np.unique(self._labels[is_used])) < 2:
            return []
        axes = _compute_discriminant_axes(statistics.deviations[is_used] * self._weights, self._labels[is_used])
        group = statistics.build_group()
        weights = round_significant(axes.T * self._weights)
        return [Axis(group, tuple(row), -(row @ statistics.means)) for row in weights]

    def build_rare_block(self) -> _Block:
        """Return the columns that top-coding makes constant, each scaled by its order of magnitude."""
        ranges = np.nan_to_num(compute_ranges(evaluate_features(self._columns, self._sample)))
        frequent = set(self._numbers.features)
        indices = [index for index, column in enumerate(self._columns) if ranges[index] > 0 and column not in frequent]
        indices = indices[:_MAX_UNPROJECTED_FEATURE_COUNT]
        return _Block([self._columns[index] for index in indices], 10 ** -np.floor(np.log10(ranges[indices])))

    def build_magnitude_block(self) -> _Block:
        """Return the sum of the standardized numbers, which detects outliers in directions that other blocks ignore."""
        numbers = self._numbers
        if not numbers.features:
            return _Block([], np.ones(0))
        weights = round_significant(1 / numbers.standard_deviations)
        standard_deviation = max(np.std(numbers.deviations @ weights), np.sqrt(len(weights)))
        axis = Axis(numbers.build_group(), tuple(weights), -(weights @ numbers.means))
        return _Block([axis], np.array([_MAGNITUDE_WEIGHT / standard_deviation]))


def _compute_discriminant_axes(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return regularized Fisher axes of shape (n_features, n_axes), on which `points` have a total variance of 1.

    They are sought within the span of the means of groups of rows: an unrestricted axis of a wide table could follow
    a single row.
    """
    points = points - points.mean(axis=0)
    labels = np.unique(labels, return_inverse=True)[1]
    cluster_averaging = build_averaging_matrix(labels)
    groups = microaggregate(points @ (cluster_averaging @ points).T, labels)
    subspace = orth((build_averaging_matrix(groups) @ points).T)
    if not subspace.size:
        return subspace
    points = points @ subspace
    row_count, dimension_count = points.shape
    means = (cluster_averaging @ points)[labels]
    between = means.T @ means / row_count
    within = (points - means).T @ (points - means) / row_count
    ridge = (_RIDGE + _RIDGE_PER_DIMENSION * dimension_count / row_count) * np.trace(between + within) / dimension_count
    _, eigenvectors = eigh(between, within + ridge * np.eye(dimension_count))
    axes = eigenvectors[:, ::-1][:, : min(labels.max(), _MAX_AXIS_COUNT)]
    return subspace @ axes / np.sqrt(np.var(points @ axes, axis=0).sum())


def fit_surrogate(
    table_names: Sequence[str],
    tables: Sequence[Table],
    specs: Sequence[ViewSpec],
    scaling: Scaling | None,
    row_indices: np.ndarray,
    labels: np.ndarray,
    view_weights: np.ndarray,
    *,
    exact: bool,
) -> JoinedSurrogate:
    """Join `tables`, and fit the formula and prototypes that best reproduce `labels` on the rows `row_indices`.

    `view_weights` has one entry for each of `specs`. With `exact`, the prototypes are the sampled rows themselves.
    """
    join = TableJoin.fit(table_names, tables, row_indices, labels, min_row_count=1 if exact else MIN_GROUP_SIZE)
    joined_values = join.join_values(tables)
    sample = joined_values[row_indices]

    is_present = ~join.find_absent_rows(sample)
    encoders = []
    for metric in _list_table_metrics(specs, tables, join, scaling):
        present_indices = np.flatnonzero(is_present[:, metric.table_index])
        columns = range(len(join.schema))[join.column_slices[metric.table_index]]
        if len(present_indices):
            encoders.append(
                _TableEncoder(metric, join.schema, columns, sample[present_indices], labels[present_indices], exact)
            )
    table_weights = np.bincount([spec.table_index for spec in specs], view_weights)
    penalties = _build_candidate_formulas(encoders, join, table_weights, labels, exact)

    candidates = (_fit_prototypes(join, dissimilarity, sample, labels, exact) for dissimilarity in penalties)
    best = min(candidates, key=lambda candidate: candidate.loss + penalties[candidate.dissimilarity])
    if len(np.unique(best.labels)) < len(best.classifier.clusters):  # drop the clusters that received no rows
        best = _fit_prototypes(join, best.dissimilarity, sample, relabel_consecutively(best.labels), exact)
    return JoinedSurrogate(join, joined_values, best.dissimilarity, best.classifier)


def _list_table_metrics(
    specs: Sequence[ViewSpec], tables: Sequence[Table], join: TableJoin, scaling: Scaling | None
) -> list[_TableMetric]:
    """Return the distinct metrics that the views are derived from, with formulas bound to the joined columns."""
    metrics = []
    for spec in specs:
        table = tables[spec.table_index]
        formula = spec.formula
        if formula is not None and len(tables) > 1:
            columns = join.schema.columns[join.column_slices[spec.table_index]]
            column_names = tuple(column.name or "" for column in columns)
            formula, _ = bind_formula(replace(formula, feature_names=column_names), join.schema)
        name = spec.metric_name
        if name not in ("formula", "cosine", "terms"):
            is_scaled = scaling is not None and table.schema is not None and not is_mostly_zeros(table.values)
            name = "standardized" if is_scaled else "unscaled"
        metrics.append(_TableMetric(spec.table_index, name, formula))
    return list(dict.fromkeys(metrics))


def _build_candidate_formulas(
    encoders: Sequence[_TableEncoder], join: TableJoin, table_weights: np.ndarray, labels: np.ndarray, exact: bool
) -> dict[Dissimilarity, float]:
    """Return each distinct candidate with its penalty, in misclassified rows."""
    table_factors = np.sqrt(np.maximum(table_weights / table_weights.max(), _MIN_TABLE_WEIGHT))
    # Several tables have one metric each, and are combined. The metrics of a single table are alternatives.
    encoder_groups = [encoders] if len(join.parts) > 1 else [[encoder] for encoder in encoders]
    costs = {"features": 0.0, "axes": 0.0, "directions": _UNIT_LENGTH_COST}
    if np.bincount(labels).min() < MIN_GROUP_SIZE:
        # The search sees rare columns with guided=False, and in a table that has no others.
        costs["rare columns"] = _RARE_COLUMN_COST
    penalties: dict[Dissimilarity, float] = {}
    for encoder_group, (variant, cost) in product(encoder_groups, costs.items()):
        dissimilarity = _build_dissimilarity(_collect_blocks(encoder_group, variant, table_factors), join.schema)
        penalties.setdefault(dissimilarity, 0.0 if exact else cost * len(labels))
    return penalties


def _collect_blocks(encoders: Sequence[_TableEncoder], variant: str, table_factors: np.ndarray) -> list[_Block]:
    """Return the non-empty blocks of one candidate, each multiplied by its table's entry in `table_factors`."""
    blocks = []
    for encoder in encoders:
        if variant in ("axes", "directions"):
            table_blocks = encoder.build_axis_blocks(unit_length=variant == "directions")
        else:
            table_blocks = encoder.build_feature_blocks()
        if variant == "rare columns":
            table_blocks.append(encoder.build_rare_block())
        blocks += [block.multiply_weights(table_factors[encoder.metric.table_index]) for block in table_blocks]
        blocks.append(encoder.build_magnitude_block())
    return [block for block in blocks if block.features]


def _build_dissimilarity(blocks: Sequence[_Block], schema: Schema) -> Dissimilarity:
    """Return the root of the sum of all squared terms. A missing value adds nothing, and so favors no prototype."""
    features: list[Feature] = []
    terms: list[Formula] = []
    if not blocks:  # top-coding left every column constant
        columns = [*map(Value, schema.used[:_MAX_UNPROJECTED_FEATURE_COUNT])]
        blocks = [_Block(columns, np.ones(len(columns)))]
    for block in blocks:
        indices = range(len(features), len(features) + len(block.features))
        features += block.features
        formulas: list[Formula]
        if block.formula is None:
            formulas = [Difference(index) for index in indices]
        else:
            formulas = [remap_terminals(block.formula, dict(enumerate(indices)))]
        terms += map(multiply_by_weight, round_significant(block.weights).tolist(), formulas, strict=True)
    return Dissimilarity.from_features(
        Root(join_terms(Add, [*map(Square, terms)])), features, schema, np.zeros(len(features))
    )


def _fit_prototypes(
    join: TableJoin, dissimilarity: Dissimilarity, sample: Any, labels: np.ndarray, exact: bool
) -> _Candidate:
    metric = FormulaMetric(dissimilarity.coordinate_formula, dissimilarity.rules)
    coordinates = join.compute_coordinates(dissimilarity, sample)
    space = Space(metric, to_column_major(_impute_coordinates(coordinates, labels, dissimilarity)))
    classifier = fit_classifier(space, Partition(labels), exact=exact)
    predicted = classifier.predict_labels(metric, coordinates)
    error_counts = np.bincount(labels, predicted != labels)
    lost_cluster_count = np.count_nonzero(2 * error_counts > np.bincount(labels))
    loss = error_counts.sum() + _LOST_CLUSTER_COST * len(labels) * lost_cluster_count
    if not exact:
        loss += _PROTOTYPE_COST * len(classifier.points)
    return _Candidate(dissimilarity, classifier, predicted, float(loss))


def _impute_coordinates(coordinates: np.ndarray, labels: np.ndarray, dissimilarity: Dissimilarity) -> np.ndarray:
    """Replace a missing number with its cluster's mean. Where there is none, impute from similar rows."""
    is_missing = np.isnan(coordinates)
    if not is_missing.any():
        return coordinates
    rules = dissimilarity.rules
    membership = (labels == np.arange(labels.max() + 1)[:, None]).astype(np.float64)
    value_counts = membership @ ~is_missing
    has_mean = (value_counts >= MIN_GROUP_SIZE) & ~rules.categorical & (rules.periods == 0)
    means = np.where(has_mean, membership @ np.nan_to_num(top_code(coordinates)) / np.maximum(value_counts, 1), np.nan)
    return impute_missing_values(np.where(is_missing, means[labels], coordinates), rules.categorical, rules.periods)
