"""Draw and preprocess the rows that a search works on, and convert formulas between their units and the table's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from symdis.data.column_weights import resolve_column_weights
from symdis.data.disclosure import compute_ranges, round_significant, round_to_grid, top_code
from symdis.data.imputation import compute_missing_distances, impute_missing_values
from symdis.data.reading import Column
from symdis.data.sampling import compute_canonical_order, count_distinct_rows, sample_rows
from symdis.data.scaling import Scaling, scale_columns
from symdis.data.schema import Schema
from symdis.dissimilarity import Dissimilarity
from symdis.ensemble.consensus import MAX_CLUSTERS
from symdis.ensemble.screening import ScoringSubset, select_scoring_subset
from symdis.evolution.inputs import SearchInput, Settings
from symdis.formula.evaluation import DifferenceRules, to_column_major
from symdis.formula.features import Feature, Value
from symdis.formula.nodes import Formula
from symdis.formula.norms import reweight_terminals
from symdis.utils.arrays import to_dense

NODES_PER_INPUT = 4  # what each input of a feature adds to a formula's size, as a weighted and squared term does
MAX_SPARSE_COLUMNS = 5_000
MIN_MEAN_CLUSTER_SIZE = 4  # bounds n_clusters if the user gives no upper bound
MIN_FRACTION_STANDARD_ERRORS = 2  # added to min_share on a sample, so that the whole table meets it
OUTLIER_STEP_FRACTION = 1 / 3  # of a column's range; the grid step stays below the range
GUIDED_SAMPLE_SEED = 0  # fixed, so that random_state affects the formula but not the selected partition

_INITIAL_FORMULA_PREFIX = "start "


class FeatureSpec(NamedTuple):
    """The features whose differences are a formula's terminals. Checkpoints store the values, in this order."""

    transform: str = "plain"  # "plain", "logged", "shares" or "clipped"; "start 0" for initial formula 0
    n_axis_inputs: int = 0  # if not 0, the features are discriminant axes over this many transformed columns
    n_classes: int = 0  # the number of clusters that the axes separate
    is_normalized: bool = False  # each row's coordinates on the axes are scaled to unit length

    @property
    def initial_formula_index(self) -> int | None:
        """The index of the initial formula whose features these are, if any."""
        if not self.transform.startswith(_INITIAL_FORMULA_PREFIX):
            return None
        return int(self.transform.removeprefix(_INITIAL_FORMULA_PREFIX))


RAW_COLUMNS = FeatureSpec()


@dataclass(frozen=True)
class FeatureMatrix:
    """The sample's scaled coordinates in the features of one `FeatureSpec`."""

    build_features: Callable[[], Sequence[Feature]]  # deferred, because a wide table has very many
    points: np.ndarray  # (n_rows, n_terminals), float32
    scale_factors: np.ndarray  # from each feature's units to those of `points`; 0 for a constant feature
    rules: DifferenceRules
    node_counts: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of each feature; empty if all are 0

    @property
    def n_terminals(self) -> int:
        return len(self.scale_factors)

    @cached_property
    def column_major_points(self) -> np.ndarray:
        return to_column_major(self.points, np.float32)


class Sample:
    """The rows and columns that a search works on. A subclass for each protocol draws them.

    Attributes
    ----------
    row_indices : ndarray of shape (n_rows,)
        Into the table, in canonical order. With `sample_weight`, an index may repeat.
    column_indices : ndarray of shape (n_terminals,)
        The table's columns that vary in the sample. Terminal i of `raw_matrix` is column `column_indices[i]`.
    observed_values, imputed_values : array or sparse matrix of shape (n_rows, n_columns)
        The rows in all columns of the table, with their missing values and with those imputed.
    missing_mask : ndarray of shape (n_rows, n_terminals)
    column_weights : ndarray of shape (n_columns,)
        The user's weights, and 1 for the other columns. They multiply the scaled numeric features of one column.
    scoring_subset : ScoringSubset
        The rows and columns that the cluster ensemble uses, as indices into `row_indices` and `column_indices`.
    constraints : Constraints
        Restricted to the sample.
    clusterer_parameters : ClustererParameters
        With the sample's known labels, and with a margin for sampling error in `min_fraction`.
    cluster_range : range
        The values of n_clusters, from 2, that the search may try.
    """

    scaling: ClassVar[Scaling]
    scoring_subset: ScoringSubset

    def __init__(
        self,
        search_input: SearchInput,
        settings: Settings,
        row_indices: np.ndarray,
        column_indices: np.ndarray,
        observed_values: Any,
        n_draws: int,
    ) -> None:
        self.search_input = search_input
        self.schema = schema = search_input.schema
        self.row_indices = row_indices
        self.column_indices = column_indices
        self.column_weights = np.nan_to_num(resolve_column_weights(settings.column_weights, schema), nan=1)
        self.observed_values = self.imputed_values = observed_values
        self.missing_mask = np.isnan(to_dense(search_input.values[row_indices][:, column_indices]))
        if self.missing_mask.any():
            self.imputed_values = impute_missing_values(to_dense(observed_values), schema.categorical, schema.periods)

        self.constraints = search_input.constraints.restrict_to_rows(row_indices)
        known_labels = self.constraints.known_labels
        min_fraction = _add_sampling_margin(settings, len(row_indices), n_draws, search_input.values.shape[0])
        self.clusterer_parameters = replace(
            settings.clusterer_parameters,
            known_labels=known_labels if known_labels.max() >= 0 else None,
            min_fraction=min_fraction,
        )
        self.cluster_range = _compute_cluster_range(settings, len(row_indices), min_fraction)

    @cached_property
    def effective_row_count(self) -> float:
        """The row count divided by the maximum number of draws of one row, which bounds its influence on a mean."""
        _, draw_counts = np.unique(self.row_indices, return_counts=True)
        return len(self.row_indices) / draw_counts.max()

    @cached_property
    def raw_matrix(self) -> FeatureMatrix:
        """The matrix of `RAW_COLUMNS`, with one terminal for each of `column_indices`."""
        features = [Value(column_index) for column_index in self.column_indices]
        return self.build_matrix(features, to_dense(self.imputed_values[:, self.column_indices]))

    def build_matrix(
        self, features: Sequence[Feature], coordinates: np.ndarray, node_counts: Sequence[float] | np.ndarray = ()
    ) -> FeatureMatrix:
        """Scale `coordinates`, the sample's values of `features`, of shape (n_rows, len(features))."""
        rules = DifferenceRules.from_features(features, self.schema)
        scaled = scale_columns(coordinates, rules.categorical, self.scaling)
        points = np.zeros(coordinates.shape, np.float32)
        points[:, scaled.column_indices] = scaled.values
        scale_factors = np.zeros(len(features))
        scale_factors[scaled.column_indices] = 1 / scaled.scales
        if (self.column_weights != 1).any():
            weights = np.array([self._get_feature_weight(feature) for feature in features])
            weights[rules.categorical] = 1  # a mismatch does not depend on the scale of the codes
            points *= weights
            scale_factors *= weights
        scale_factors = self._round_scale_factors(scale_factors)
        is_cyclic = rules.periods > 0
        points[:, is_cyclic] = coordinates[:, is_cyclic] * scale_factors[is_cyclic]
        scaled_rules = rules._replace(periods=rules.periods * scale_factors)
        return FeatureMatrix(lambda: features, points, scale_factors, scaled_rules, np.array(node_counts))

    def build_initial_formula_matrix(self, formula_index: int) -> FeatureMatrix:
        """Return the matrix of the features of `search_input.initial_formulas[formula_index]`."""
        dissimilarity = self.search_input.initial_formulas[formula_index]
        node_counts = [1 + NODES_PER_INPUT * (len(feature.columns) - 1) for feature in dissimilarity.features]
        return self.build_matrix(dissimilarity.features, dissimilarity.coordinates(self.imputed_values), node_counts)

    def scale_initial_formula(self, formula_index: int) -> tuple[Formula, FeatureSpec]:
        """Return an initial formula in the search's units, and its features.

        A formula without derived features gets `RAW_COLUMNS`, so that crossover can combine it with the search's own.
        """
        dissimilarity = self.search_input.initial_formulas[formula_index]
        if dissimilarity.derived:
            scales = _invert_factors(self.build_initial_formula_matrix(formula_index).scale_factors)
            feature_spec = FeatureSpec(f"{_INITIAL_FORMULA_PREFIX}{formula_index}")
            return reweight_terminals(dissimilarity.coordinate_formula, scales), feature_spec
        terminal_by_column = np.zeros(len(self.schema), int)
        terminal_by_column[self.column_indices] = np.arange(len(self.column_indices))
        scales = np.zeros(len(self.schema))
        scales[self.column_indices] = _invert_factors(self.raw_matrix.scale_factors)
        return reweight_terminals(dissimilarity.formula, scales, terminal_by_column), RAW_COLUMNS

    def build_dissimilarity(self, formula: Formula, matrix: FeatureMatrix) -> Dissimilarity:
        """Convert a `formula` over the terminals of `matrix` to the table's units, with missing-value distances."""
        features = matrix.build_features()
        missing_distances = np.zeros(len(features))
        derived_terminals = []
        for terminal in formula.columns:
            feature = features[terminal]
            if isinstance(feature, Value):
                missing_distances[terminal] = self.schema[feature.column].missing_distance or 0
            else:
                derived_terminals.append(terminal)
        if derived_terminals:
            numeric_columns = [Column()] * len(derived_terminals)
            distances = compute_missing_distances(matrix.points[:, derived_terminals].astype(float), numeric_columns)
            scales = _invert_factors(matrix.scale_factors[derived_terminals])
            missing_distances[derived_terminals] = round_significant(distances * scales)
        unscaled_formula = reweight_terminals(formula, matrix.scale_factors)
        return Dissimilarity.from_features(unscaled_formula, features, self.schema, missing_distances)

    def _get_feature_weight(self, feature: Feature) -> float:
        return self.column_weights[min(feature.columns)] if len(feature.columns) == 1 else 1.0

    def _round_scale_factors(self, scale_factors: np.ndarray) -> np.ndarray:
        return scale_factors


class PublishedSample(Sample):
    """The sample of the published protocol: the drawn rows as they are, scaled to [0, 1]."""

    scaling = "range"

    def __init__(self, search_input: SearchInput, settings: Settings) -> None:
        row_indices = _draw_row_indices(search_input, settings.sample_size, settings.seed)
        values = search_input.values[row_indices]
        column_indices = _select_varying_columns(values, search_input.schema)
        super().__init__(search_input, settings, row_indices, column_indices, values, len(row_indices))
        self._settings = settings

    @cached_property
    def scoring_subset(self) -> ScoringSubset:  # type: ignore[override]
        """Computed on first use, because only `fitness="evidence"` needs a cluster ensemble."""
        return _screen_rows(self.search_input, self._settings, self.row_indices, self.column_indices)


class GuidedSample(Sample):
    """The sample of a guided search: top-coded and standardized, so that a formula discloses no row's values.

    With `drop_outliers`, the outlier rows that screening detects are removed.
    """

    scaling = "standard"

    def __init__(self, search_input: SearchInput, settings: Settings, *, drop_outliers: bool) -> None:
        row_indices = _draw_row_indices(search_input, settings.sample_size, GUIDED_SAMPLE_SEED)
        n_draws = len(row_indices)
        values = _top_code_rows(search_input, row_indices, settings.min_clusters)
        column_indices = _select_varying_columns(values, search_input.schema)
        scoring_subset = _screen_rows(search_input, settings, row_indices, column_indices)
        if drop_outliers and scoring_subset.outlier_mask.any():
            is_inlier = ~scoring_subset.outlier_mask
            row_indices = row_indices[is_inlier]
            values = _top_code_rows(search_input, row_indices, settings.min_clusters)
            scoring_subset = scoring_subset._replace(rows=np.cumsum(is_inlier)[scoring_subset.rows] - 1)
        super().__init__(search_input, settings, row_indices, column_indices, values, n_draws)
        self.scoring_subset = scoring_subset

    def _round_scale_factors(self, scale_factors: np.ndarray) -> np.ndarray:
        return round_significant(scale_factors)  # they become the weights of the stored formula


def _draw_row_indices(search_input: SearchInput, sample_size: int, seed: int) -> np.ndarray:
    row_indices = sample_rows(
        search_input.values,
        sample_size,
        np.random.default_rng(seed),
        search_input.constraints.get_row_indices(),
        schema=search_input.schema,
        weights=search_input.sample_weight,
    )
    return row_indices[compute_canonical_order(search_input.values[row_indices])]


def _top_code_rows(search_input: SearchInput, row_indices: np.ndarray, min_clusters: int) -> Any:
    """Return the values of `row_indices` from which stored statistics may be computed.

    Repeated draws of a weighted row count once. If top-coding leaves fewer than `min_clusters` distinct rows, the
    outlying values are rounded to a coarse grid instead.
    """
    values = search_input.values[row_indices]
    _, first_draws, inverse = np.unique(row_indices, return_index=True, return_inverse=True)
    top_coded = top_code(values[first_draws], search_input.schema.categorical)[inverse]
    if (compute_ranges(top_coded) > 0).any() and count_distinct_rows(top_coded, min_clusters) == min_clusters:
        return top_coded
    dense_values = to_dense(values)
    rounded = round_to_grid(dense_values, compute_ranges(values) * OUTLIER_STEP_FRACTION)
    return np.where(to_dense(top_coded) == dense_values, dense_values, rounded)


def _select_varying_columns(values: Any, schema: Schema) -> np.ndarray:
    """Return the indices of the used columns that vary. A very wide sparse table keeps only its densest columns."""
    column_indices = np.array(schema.used)
    if sparse.issparse(values) and len(column_indices) > MAX_SPARSE_COLUMNS:
        nonzero_counts = np.bincount(values.tocsr().indices, minlength=len(schema))[column_indices]
        column_indices = np.sort(column_indices[np.argsort(-nonzero_counts, kind="stable")[:MAX_SPARSE_COLUMNS]])
    dense_values = to_dense(values[:, column_indices])
    is_varying = np.fmin.reduce(dense_values) < np.fmax.reduce(dense_values)
    if not is_varying.any():
        raise ValueError(
            f"The {len(dense_values):,} rows drawn for the search are all equal. "
            "Increase sample_size, or the lowest values of sample_weight."
        )
    return column_indices[is_varying]


def _screen_rows(
    search_input: SearchInput, settings: Settings, row_indices: np.ndarray, column_indices: np.ndarray
) -> ScoringSubset:
    """Return the scoring subset of the table at `row_indices` and `column_indices`, with one-hot groups kept whole."""
    schema = search_input.schema
    terminal_by_column = {column_index: terminal for terminal, column_index in enumerate(column_indices)}
    one_hot_groups = []
    for group in schema.one_hot_groups:
        if terminals := [terminal_by_column[index] for index in group if index in terminal_by_column]:
            one_hot_groups.append(terminals)
    known_labels = search_input.constraints.known_labels[row_indices]
    is_n_clusters_fixed = settings.min_clusters == settings.max_clusters
    subset = select_scoring_subset(
        to_dense(search_input.values[row_indices][:, column_indices]),
        schema.categorical[column_indices],
        schema.periods[column_indices],
        one_hot_groups,
        origins=row_indices if is_n_clusters_fixed else None,  # repeated draws must not affect the choice of n_clusters
        known_labels=known_labels if known_labels.max() >= 0 else None,
        column_weights=resolve_column_weights(settings.column_weights, schema)[column_indices],
    )
    group_members = [terminal for group in one_hot_groups if group[0] in subset.columns for terminal in group]
    return subset._replace(columns=np.union1d(subset.columns, group_members).astype(int))


def _add_sampling_margin(settings: Settings, n_sample_rows: int, n_draws: int, n_table_rows: int) -> float:
    """Return the minimum cluster fraction in the sample at which the table is likely to meet `min_share`."""
    min_fraction = settings.clusterer_parameters.min_fraction
    if not min_fraction or n_sample_rows >= n_table_rows:
        return min_fraction
    standard_error = np.sqrt(min_fraction / n_draws * (1 - n_sample_rows / n_table_rows))
    return min(min_fraction + MIN_FRACTION_STANDARD_ERRORS * standard_error, 1 / max(settings.min_clusters, 2))


def _compute_cluster_range(settings: Settings, n_rows: int, min_fraction: float) -> range:
    min_clusters = max(settings.min_clusters, 2)
    max_clusters = settings.max_clusters
    if max_clusters is None:
        max_clusters = min(MAX_CLUSTERS, n_rows // MIN_MEAN_CLUSTER_SIZE)
    if min_fraction > 0:
        max_clusters = int(min(max_clusters, 1 / min_fraction))
    return range(min_clusters, max(min_clusters, max_clusters) + 1)


def _invert_factors(scale_factors: np.ndarray) -> np.ndarray:
    """Return the reciprocals of `scale_factors`, and 0 for a constant feature."""
    return np.divide(1, scale_factors, out=np.zeros(len(scale_factors)), where=scale_factors > 0)
