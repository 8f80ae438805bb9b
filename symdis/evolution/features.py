"""The features of a guided search: logarithms, centered log-ratios, clipped columns and discriminant axes."""

import threading
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from symdis.data.disclosure import (
    MIN_GROUP_SIZE,
    compute_bounds,
    compute_ranges,
    round_means,
    round_significant,
    round_to_grid,
)
from symdis.data.scaling import winsorize_columns
from symdis.ensemble.transforms import compute_log_shifts
from symdis.evolution.dependence import detect_dependent_columns
from symdis.evolution.sample import NODES_PER_INPUT, FeatureMatrix, FeatureSpec, Sample
from symdis.formula.evaluation import DifferenceRules
from symdis.formula.feature_functions import normalize_rows
from symdis.formula.features import (
    Axis,
    Centred,
    Clip,
    Feature,
    Group,
    Level,
    Log,
    Unit,
    Value,
    collect_columns,
    evaluate_features,
)
from symdis.neighbors.discriminant import MAX_AXIS_INPUTS, compute_discriminant_axes, rank_columns_forward
from symdis.neighbors.embeddings import MAX_AXES
from symdis.utils.arrays import to_dense

# The "shares" transform needs this many skewed columns, and more than this fraction of the numeric ones.
MIN_SKEWED_COLUMNS = 3
MIN_SKEWED_FRACTION = 0.5
CLIP_QUANTILES = (0.1, 0.9)
CLIP_STEP_FRACTION = 1 / 25  # of the distance between the bounds
LOG_SHIFT_STEP_FRACTION = 1 / 4  # of the lowest argument of a logarithm
AXIS_WEIGHT_DIGITS = 4  # the weights of correlated inputs partly cancel
MIN_INPUT_SPREAD = 1e-9
LOG_NODE_COUNT = 1
TRANSFORM_NODE_COUNT = 3  # of any transform but a logarithm


class _AxisInputs(NamedTuple):
    """The numeric features and category levels that axes combine."""

    features: list[Feature]
    terminals: np.ndarray  # the terminal of each input's column
    points: np.ndarray  # (n_rows, n_inputs), standardized, and 0 where a value is missing
    means: np.ndarray  # rounded, because they are stored
    spreads: np.ndarray


class FeatureLibrary:
    """Builds and caches the `FeatureMatrix` of any `FeatureSpec`.

    Attributes
    ----------
    target_labels : ndarray
        The partition of the scoring subset that axes separate.
    dependent_terminals : list of int
        The terminals of the columns that depend significantly on `target_labels`.
    informative_terminals : list of int
        Those, and the terminals of the columns that passed screening.
    required_terminals : list of int
        Those of them whose columns have a weight above 1. Forward selection starts with them.
    transforms : list of str
        The values of `FeatureSpec.transform` that suit the table, most promising first.
    supports_axes : bool
    """

    def __init__(self, sample: Sample, target_labels: np.ndarray) -> None:
        self._sample = sample
        self.target_labels = target_labels
        rules = sample.raw_matrix.rules
        rows = sample.scoring_subset.rows
        is_dependent = detect_dependent_columns(
            sample.raw_matrix.points[rows], rules.categorical, sample.missing_mask[rows], target_labels
        )
        is_screened = np.isin(np.arange(len(is_dependent)), sample.scoring_subset.columns)
        is_varying = sample.raw_matrix.scale_factors > 0
        self.dependent_terminals: list[int] = np.flatnonzero(is_dependent & is_varying).tolist()
        terminals = np.flatnonzero((is_dependent | is_screened) & is_varying).tolist()
        if not terminals:
            terminals = list(range(len(sample.column_indices)))
        self.informative_terminals: list[int] = terminals
        weights = sample.column_weights[sample.column_indices]
        self.required_terminals = [terminal for terminal in terminals if weights[terminal] > 1]
        self.supports_axes = len(terminals) > 1 and not rules.periods[terminals].any()

        self._numeric_terminals = [
            terminal for terminal in terminals if not rules.categorical[terminal] and not rules.periods[terminal]
        ]
        values = to_dense(sample.imputed_values[:, sample.column_indices[self._numeric_terminals]])
        self._numeric_values = values
        self._log_shifts, self._is_skewed = compute_log_shifts(values)
        self._is_binary = ((values == values.min(axis=0)) | (values == values.max(axis=0))).all(axis=0)
        self.transforms = _select_transforms(self._is_skewed)

        self._lock = threading.RLock()
        self._get_cached_matrix = cache(self._build_matrix)
        self._get_axis_inputs = cache(self._build_axis_inputs)
        self._get_input_ranking = cache(self._rank_axis_inputs)

    def get_matrix(self, feature_spec: FeatureSpec) -> FeatureMatrix:
        with self._lock:
            return self._get_cached_matrix(feature_spec)

    def has_column_terminals(self, feature_spec: FeatureSpec) -> bool:
        """Return whether each terminal of `feature_spec` is one column of the sample, raw or transformed."""
        return feature_spec.transform in self.transforms and not feature_spec.n_axis_inputs

    def count_axis_inputs(self, transform: str) -> int:
        return len(self._get_axis_inputs(transform).features)

    def rank_terminals(self, transform: str) -> list[int]:
        """Return the informative terminals in the order of forward selection for `target_labels`."""
        if not self.supports_axes:
            return list(dict.fromkeys([*self.required_terminals, *self.informative_terminals]))
        terminals = self._get_axis_inputs(transform).terminals[self._get_input_ranking(transform)]
        return list(dict.fromkeys(terminals.tolist()))

    def count_omitted_terminals(self, feature_spec: FeatureSpec, terminals: Collection[int]) -> int:
        """Return how many of `required_terminals` a formula over `terminals` of `feature_spec` does not read."""
        if not self.required_terminals:
            return 0
        with self._lock:
            if feature_spec.n_axis_inputs:
                input_indices = self._select_axis_inputs(feature_spec)
                terminals = self._get_axis_inputs(feature_spec.transform).terminals[input_indices].tolist()
            elif not self.has_column_terminals(feature_spec):
                features = self.get_matrix(feature_spec).build_features()
                columns = collect_columns(features[terminal] for terminal in terminals)
                terminals = np.flatnonzero(np.isin(self._sample.column_indices, list(columns))).tolist()
        return len(set(self.required_terminals).difference(terminals))

    def _select_axis_inputs(self, feature_spec: FeatureSpec) -> np.ndarray:
        input_count = self.count_axis_inputs(feature_spec.transform)
        if feature_spec.n_axis_inputs >= input_count:
            return np.arange(input_count)
        return np.sort(self._get_input_ranking(feature_spec.transform)[: feature_spec.n_axis_inputs])

    def _build_matrix(self, feature_spec: FeatureSpec) -> FeatureMatrix:
        sample = self._sample
        if feature_spec.initial_formula_index is not None:
            return sample.build_initial_formula_matrix(feature_spec.initial_formula_index)
        if feature_spec.n_axis_inputs:
            return self._build_axis_matrix(feature_spec)
        if feature_spec.transform == "plain":
            return sample.raw_matrix
        features = list(sample.raw_matrix.build_features())
        node_counts = np.zeros(len(features))
        transformed_features = self._transform_numeric_columns(feature_spec.transform)
        for terminal, feature in zip(self._numeric_terminals, transformed_features, strict=True):
            features[terminal] = feature
            node_counts[terminal] = _count_nodes(feature)
        return sample.build_matrix(features, evaluate_features(features, sample.imputed_values), node_counts)

    def _transform_numeric_columns(self, transform: str) -> list[Feature]:
        if transform == "shares":
            return self._build_log_ratio_features()
        log_features = self._build_log_features(self._is_skewed)
        return self._clip_features(log_features) if transform == "clipped" else log_features

    def _build_log_features(self, log_mask: np.ndarray) -> list[Feature]:
        """Return a feature for each numeric column: its logarithm where `log_mask` is set, and otherwise its value."""
        raw_features = self._sample.raw_matrix.build_features()
        shifts, floors = _round_log_parameters(self._numeric_values, self._log_shifts)
        return [
            Log(raw_features[terminal], shift, floor) if is_logged else raw_features[terminal]
            for terminal, shift, floor, is_logged in zip(self._numeric_terminals, shifts, floors, log_mask, strict=True)
        ]

    def _build_log_ratio_features(self) -> list[Feature]:
        log_mask = self._is_skewed | ~self._is_binary
        features = self._build_log_features(log_mask)
        logged_indices = np.flatnonzero(log_mask)
        log_features = tuple(features[index] for index in logged_indices)
        logs = evaluate_features(log_features, self._sample.imputed_values)
        fill_values = round_means(logs.mean(axis=0), compute_ranges(logs), self._sample.effective_row_count)
        group = Group(log_features, tuple(fill_values), tuple(round_significant(logs.std(axis=0))))
        for index_in_group, index in enumerate(logged_indices):
            features[index] = Centred(group, index_in_group)
        return features

    def _clip_features(self, features: list[Feature]) -> list[Feature]:
        bounds = np.quantile(evaluate_features(features, self._sample.imputed_values), CLIP_QUANTILES, axis=0).T
        bounds = round_to_grid(bounds, np.diff(bounds) * CLIP_STEP_FRACTION)
        return [
            Clip(feature, lower, upper) if lower < upper else feature
            for feature, (lower, upper) in zip(features, bounds, strict=True)
        ]

    def _build_axis_inputs(self, transform: str) -> _AxisInputs:
        sample = self._sample
        matrix = self.get_matrix(FeatureSpec(transform))
        column_features = matrix.build_features()
        terminals = list(self._numeric_terminals)
        features = [column_features[terminal] for terminal in terminals]
        for terminal in self.informative_terminals:
            if matrix.rules.categorical[terminal]:
                level_features = self._build_level_features(sample.column_indices[terminal])
                features += level_features
                terminals += [terminal] * len(level_features)

        values = evaluate_features(features, sample.observed_values)
        means = np.nanmean(values, axis=0) if sample.missing_mask.any() else np.mean(values, axis=0)
        row_counts = sample.effective_row_count * (~np.isnan(values)).mean(axis=0)
        rounded_means = round_means(means, compute_ranges(values), row_counts)
        centered = np.nan_to_num(values - means, copy=False)
        # Dividing by the largest magnitude first keeps the squares in the standard deviation from overflowing.
        magnitudes = np.maximum(np.abs(centered).max(axis=0), np.finfo(float).tiny)
        points = (centered / magnitudes).astype(np.float32)
        spreads = np.maximum(points.std(axis=0), MIN_INPUT_SPREAD)
        return _AxisInputs(features, np.array(terminals), points / spreads, rounded_means, spreads * magnitudes)

    def _build_level_features(self, column_index: int) -> list[Feature]:
        """Return indicators of a category's frequent levels. The axis weight of a rare one would disclose its rows."""
        codes, row_counts = np.unique(to_dense(self._sample.imputed_values[:, [column_index]]), return_counts=True)
        frequent_codes = codes[row_counts >= min(MIN_GROUP_SIZE, int(row_counts.max()))]
        if len(codes) == 2:  # one indicator determines the other
            frequent_codes = frequent_codes[-1:]
        return [Level(column_index, int(code)) for code in frequent_codes]

    def _rank_axis_inputs(self, transform: str) -> np.ndarray:
        inputs = self._get_axis_inputs(transform)
        ranking = rank_columns_forward(self._center_scoring_rows(inputs.points), self.target_labels, MAX_AXIS_INPUTS)
        required_indices = np.flatnonzero(np.isin(inputs.terminals, self.required_terminals))
        return np.append(required_indices, ranking[~np.isin(ranking, required_indices)])

    def _center_scoring_rows(self, points: np.ndarray) -> np.ndarray:
        scoring_points = points[self._sample.scoring_subset.rows]
        return scoring_points - scoring_points.mean(axis=0)

    def _build_axis_matrix(self, feature_spec: FeatureSpec) -> FeatureMatrix:
        is_normalized = feature_spec.is_normalized
        inputs = self._get_axis_inputs(feature_spec.transform)
        input_indices = self._select_axis_inputs(feature_spec)
        input_points = inputs.points[:, input_indices]
        weights = compute_discriminant_axes(self._center_scoring_rows(input_points), self.target_labels)
        weights = weights.astype(np.float32)
        n_axes = weights.shape[1]
        points = input_points @ weights
        if is_normalized:
            points = normalize_rows(points)

        def build_features() -> Sequence[Feature]:
            means, spreads = inputs.means[input_indices], inputs.spreads[input_indices]
            input_features = tuple(inputs.features[index] for index in input_indices)
            group = Group(input_features, tuple(means), tuple(round_significant(spreads)))
            rounded_weights = round_significant(weights.T / spreads, AXIS_WEIGHT_DIGITS)
            if not is_normalized:  # an offset would cancel in every difference
                return tuple(Axis(group, tuple(axis_weights), 0.0) for axis_weights in rounded_weights)
            axes = tuple(Axis(group, tuple(axis_weights), -(axis_weights @ means)) for axis_weights in rounded_weights)
            return [Unit(Group(axes), axis_index) for axis_index in range(n_axes)]

        input_node_count = sum(_count_nodes(inputs.features[index]) for index in input_indices[:MAX_AXIS_INPUTS])
        node_counts = np.full(n_axes, NODES_PER_INPUT * len(input_indices) + input_node_count / n_axes)
        rules = DifferenceRules.create_numeric(n_axes)
        return FeatureMatrix(build_features, points, np.ones(n_axes), rules, node_counts)


def _select_transforms(is_skewed: np.ndarray) -> list[str]:
    """Return the transforms that suit a table, from the mask of its numeric columns that are skewed."""
    transforms = ["logged", "plain"] if is_skewed.any() else ["plain"]
    if np.count_nonzero(is_skewed) >= MIN_SKEWED_COLUMNS and is_skewed.mean() > MIN_SKEWED_FRACTION:
        transforms.append("shares")
    if 0 < len(is_skewed) <= MAX_AXES:
        transforms.append("clipped")
    return transforms


def _round_log_parameters(values: np.ndarray, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shifts and floors of the columns' logarithms, from which no column's minimum can be computed."""
    values = winsorize_columns(values)
    with np.errstate(all="ignore"):
        shifts = round_to_grid(shifts, (values.min(axis=0) + shifts) * LOG_SHIFT_STEP_FRACTION)
        logs = np.log(values + shifts)  # a value near 0 is an outlier only on this scale
        floors = np.exp(np.maximum(logs.min(axis=0), compute_bounds(logs)[0]))
    return shifts, round_to_grid(floors, floors * LOG_SHIFT_STEP_FRACTION, np.floor)


def _count_nodes(feature: Feature) -> int:
    """Return the approximate number of nodes that `feature` adds to a formula, beyond the column's name."""
    match feature:
        case Value() | Level():
            return 0
        case Centred():
            return TRANSFORM_NODE_COUNT
        case Log(argument):
            return LOG_NODE_COUNT + _count_nodes(argument)
    return TRANSFORM_NODE_COUNT + _count_nodes(feature.source)  # type: ignore[arg-type]
