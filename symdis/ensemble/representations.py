"""The low-dimensional representations of a table, on which partitions are generated and scored."""

from functools import cached_property

import numpy as np
from sklearn.preprocessing import normalize

from symdis.data.scaling import winsorize_columns
from symdis.ensemble.feature_selection import compute_valley_depths
from symdis.ensemble.screening import ScoringSubset
from symdis.ensemble.transforms import (
    MIN_WIDE_COLUMNS,
    compute_log_shifts,
    dequantize_columns,
    encode_one_hot,
    list_dequantized_sources,
)
from symdis.neighbors.embeddings import (
    MAX_AXES,
    MAX_LOW_DIMENSION,
    compute_directions,
    compute_principal_components,
    scale_by_range,
    standardize_columns,
    whiten_by_neighbors,
)
from symdis.neighbors.space import Space

RANGE_INDICATOR_WEIGHT = 0.35  # of a one-hot column beside numeric columns that are scaled to [0, 1]
CLIP_QUANTILES = (0.1, 0.9)
MIN_PROPOSED_VALLEY_DEPTH = 2.5  # a z-score; lenient, because a wrong proposal only adds a candidate
MIN_RELATIVE_VALLEY_DEPTH = 0.5  # of the deepest valley in any column

# With this many numeric columns and more than this fraction skewed, rows may differ by a common factor.
MIN_COMPOSITIONAL_COLUMNS = 3
MIN_SKEWED_FRACTION = 0.5

MIN_SPARSE_FRACTION = 0.3  # of zeros, above which a wide table is weighted like word counts
HIGH_VARIANCE_FRACTION = 0.1  # of a wide table's columns,
MIN_HIGH_VARIANCE_COLUMNS = 20  # and at least this many

# Bimodality-weighted ICA
ICA_ROWS_PER_COMPONENT = 20
ICA_COMPONENT_RANGE = (2, 12)
ICA_ITERATIONS = 25
GAUSSIAN_BIMODALITY = 1 / 3  # Sarle's coefficient of a normal distribution
MIN_COMPONENT_WEIGHT = 1e-3


class Representations:
    """Lazily computed embeddings of a scoring subset.

    Each is an attribute of shape (n_rows, n_axes), with at most `MAX_AXES` axes, or None if it does not suit the table.
    It uses the informative columns unless it says otherwise. Only those of a wide table depend on the columns' units.
    Columns are multiplied by `subset.weights` once they are scaled, unless a later step would undo it.
    """

    def __init__(self, subset: ScoringSubset) -> None:
        self.subset = subset
        values, categorical, is_informative = subset.values, subset.categorical, subset.is_informative
        self._all_numeric = winsorize_columns(values[:, ~categorical])
        self._all_log_shifts, self.is_skewed = compute_log_shifts(self._all_numeric)
        self._all_logged = self._all_numeric.copy()
        shifted = self._all_numeric[:, self.is_skewed] + self._all_log_shifts[self.is_skewed]
        self._all_logged[:, self.is_skewed] = np.log(shifted)
        self._all_weights = subset.weights[~categorical]
        self._all_indicators = [
            _apply_weights(encode_one_hot(codes), weight)
            for codes, weight in zip(values.T[categorical], subset.weights[categorical], strict=True)
        ]

        self._is_informative_numeric = is_informative[~categorical]
        self._logged = self._all_logged[:, self._is_informative_numeric]
        self._weights = self._all_weights[self._is_informative_numeric]
        self._indicators = [self._all_indicators[index] for index in np.flatnonzero(is_informative[categorical])]
        self.is_wide = self._logged.shape[1] > MIN_WIDE_COLUMNS
        self._has_many_measurements = self._all_numeric.shape[1] > MIN_WIDE_COLUMNS
        self._is_mostly_skewed = self.is_skewed.sum() > MIN_SKEWED_FRACTION * len(self.is_skewed)
        self._spaces: dict[int, Space] = {}

    def get_space(self, points: np.ndarray) -> Space:
        """Return the `Space` of an embedding that outlives this object, so that its graph and tree are shared."""
        if id(points) not in self._spaces:
            self._spaces[id(points)] = Space.from_points(points)
        return self._spaces[id(points)]

    def release_distance_matrices(self) -> None:
        for space in self._spaces.values():
            space.release_matrix()

    @cached_property
    def standardized_columns(self) -> np.ndarray:
        """All columns and category levels, standardized after the logarithm of the skewed ones, and not rotated."""
        return standardize_columns(np.hstack([self._all_logged, *self._all_indicators]))

    @cached_property
    def unrotated(self) -> np.ndarray | None:
        """`standardized_columns` of a narrow table, in which each cluster may be compact in columns of its own."""
        return self.standardized_columns if self.standardized_columns.shape[1] <= MAX_AXES else None

    @cached_property
    def standardized(self) -> np.ndarray:
        """Standardized columns, after the logarithm of the skewed ones."""
        return _embed(self._standardize(self._logged), self._indicators)

    @cached_property
    def unscreened(self) -> np.ndarray | None:
        """`standardized`, on all columns."""
        if self.subset.is_informative.all():
            return None
        return _embed(_apply_weights(standardize_columns(self._all_logged), self._all_weights), self._all_indicators)

    @cached_property
    def range_scaled(self) -> np.ndarray:
        """All columns scaled by their range, without logarithms, which keeps shapes and the gap to a far group."""
        if self.subset.is_informative.all() and not self._all_numeric.size:
            return self.standardized
        numeric = _apply_weights(scale_by_range(self._all_numeric), self._all_weights)
        return _embed(numeric, self._all_indicators, RANGE_INDICATOR_WEIGHT)

    @cached_property
    def whitened(self) -> np.ndarray:
        """Range-scaled columns, transformed so that the differences between neighbors are isotropic."""
        if self.subset.is_informative.all():
            return whiten_by_neighbors(self.range_scaled)
        numeric = _apply_weights(scale_by_range(self._all_numeric[:, self._is_informative_numeric]), self._weights)
        return whiten_by_neighbors(_embed(numeric, self._indicators, RANGE_INDICATOR_WEIGHT))

    @cached_property
    def directions(self) -> np.ndarray | None:
        """Rows of unit length, because in many dimensions a row's norm is mostly noise."""
        if self.standardized.shape[1] <= MAX_LOW_DIMENSION:
            return None
        return compute_directions(self.standardized)

    @cached_property
    def dequantized(self) -> np.ndarray:
        """Standardized columns without ties. In a wide table, the ties of single columns average out."""
        if self.is_wide:
            return self.standardized
        values = self.subset.values[:, self.subset.is_informative]
        categorical = self.subset.categorical[self.subset.is_informative]
        values[:, ~categorical] = self._logged
        points = standardize_columns(dequantize_columns(values, categorical))
        weights = self.subset.weights[self.subset.is_informative][list_dequantized_sources(values, categorical)]
        return compute_principal_components(_apply_weights(points, weights))

    @cached_property
    def clipped(self) -> np.ndarray | None:
        """`standardized`, with each column clipped to its central quantiles."""
        if self.is_wide or not self._logged.size:
            return None
        lower, upper = np.quantile(self._logged, CLIP_QUANTILES, axis=0)
        clipped = np.where(upper > lower, self._logged.clip(lower, upper), self._logged)
        return _embed(self._standardize(clipped), self._indicators)

    @cached_property
    def numeric(self) -> np.ndarray | None:
        """`standardized`, without the categories."""
        if not (self._indicators and self._logged.size):
            return None
        return compute_principal_components(self._standardize(self._logged))

    @cached_property
    def correspondence(self) -> np.ndarray | None:
        """Multiple correspondence analysis, in which sharing a rare level counts for more than sharing a common one."""
        if not self._indicators:
            return None
        indicators = np.hstack(self._indicators, dtype=np.float32)
        return _embed(self._standardize(self._logged), [indicators / np.sqrt((indicators > 0).mean(0, np.float32))])

    @cached_property
    def multimodal(self) -> np.ndarray | None:
        """The columns that have a density valley, whether or not they are correlated with others."""
        if self._has_many_measurements or not self._all_numeric.size:
            return None
        logged_depths, raw_depths = (
            compute_valley_depths(dequantize_columns(values, np.zeros(values.shape[1], bool)))
            for values in (self._all_logged, self._all_numeric)
        )
        depths = np.maximum(logged_depths, raw_depths)
        is_multimodal = depths > max(MIN_PROPOSED_VALLEY_DEPTH, MIN_RELATIVE_VALLEY_DEPTH * depths.max())
        if not is_multimodal.any() or (is_multimodal.all() and not self._all_indicators):
            return None
        columns = np.where(logged_depths > raw_depths, self._all_logged, self._all_numeric)
        points = standardize_columns(columns[:, is_multimodal])
        return compute_principal_components(_apply_weights(points, self._all_weights[is_multimodal]))

    @cached_property
    def bimodal_components(self) -> np.ndarray | None:
        """Independent components, weighted by their excess bimodality."""
        points = self.standardized if self.numeric is None else self.numeric
        return compute_bimodal_components(points) if points.shape[1] > 1 else None

    @cached_property
    def log_ratios(self) -> np.ndarray | None:
        """The centered logarithms of all numeric columns, for amounts whose totals differ between rows."""
        if self._all_numeric.shape[1] < MIN_COMPOSITIONAL_COLUMNS or not self._is_mostly_skewed:
            return None
        logs = np.log(self._all_numeric + self._all_log_shifts)
        logs -= logs.mean(axis=0)
        ratios = _scale_jointly(logs - logs.mean(axis=1, keepdims=True))
        return _embed(_apply_weights(ratios, self._all_weights), self._indicators)

    @cached_property
    def common_unit(self) -> np.ndarray | None:
        """`directions` of a wide table's columns in their own unit, which pixels, genes and wavelengths share."""
        if not self._has_many_measurements:
            return None
        return compute_directions(compute_principal_components(self._common_unit_columns))

    @cached_property
    def high_variance(self) -> np.ndarray | None:
        """The columns of a wide table that vary most in their common unit."""
        if not self._has_many_measurements:
            return None
        columns = self._common_unit_columns
        n_kept = max(MIN_HIGH_VARIANCE_COLUMNS, int(HIGH_VARIANCE_FRACTION * columns.shape[1]))
        return compute_principal_components(columns[:, np.argsort(-columns.var(axis=0), kind="stable")[:n_kept]])

    @cached_property
    def profiles(self) -> np.ndarray | None:
        """A wide table's rows at unit length: TF-IDF if it is sparse, Hellinger if non-negative, or else centered."""
        if not self._has_many_measurements:
            return None
        values = (self._all_numeric / np.abs(self._all_numeric).max()).astype(np.float32)
        if values.min() < 0:
            return compute_principal_components(normalize(values - values.mean(axis=1, keepdims=True)))
        is_positive = values > 0
        if is_positive.mean() > 1 - MIN_SPARSE_FRACTION:
            return compute_principal_components(normalize(np.sqrt(values)))
        inverse_frequencies = np.log1p(len(values) / np.maximum(is_positive.sum(axis=0), 1)).astype(np.float32)
        weights = np.log1p(values / values[is_positive].min().clip(np.finfo(np.float32).eps)) * inverse_frequencies
        return normalize(compute_principal_components(normalize(weights)))

    @cached_property
    def _common_unit_columns(self) -> np.ndarray:
        columns = np.log(self._all_numeric + self._all_log_shifts) if self._is_mostly_skewed else self._all_numeric
        return _apply_weights(_scale_jointly(columns - columns.mean(axis=0)), self._all_weights)

    def _standardize(self, informative_columns: np.ndarray) -> np.ndarray:
        return _apply_weights(standardize_columns(informative_columns), self._weights)


def _apply_weights(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return points if (weights == 1).all() else points * weights


def _embed(numeric: np.ndarray, indicators: list[np.ndarray], indicator_weight: float = 1.0) -> np.ndarray:
    blocks = [numeric, *(indicator_weight * block for block in indicators)]
    return compute_principal_components(np.hstack(blocks, dtype=np.float32))


def _scale_jointly(centered: np.ndarray) -> np.ndarray:
    """Divide all columns by one factor, so that their mean variance is 1."""
    centered = (centered / max(np.abs(centered).max(), np.finfo(float).tiny)).astype(np.float32)
    return centered / max(centered.std(), np.finfo(np.float32).tiny)


def compute_bimodal_components(points: np.ndarray) -> np.ndarray:
    """Return the independent components of the leading axes of `points`, weighted by their excess bimodality."""
    n_components = np.clip(len(points) // ICA_ROWS_PER_COMPONENT, *ICA_COMPONENT_RANGE)
    sources = _run_fast_ica(standardize_columns(points[:, :n_components]).astype(float))
    squares = np.square(sources)
    skewness = (squares * sources).mean(axis=0)
    kurtosis = np.square(squares).mean(axis=0)
    bimodality = (np.square(skewness) + 1) / kurtosis
    return compute_principal_components(sources * np.maximum(bimodality - GAUSSIAN_BIMODALITY, MIN_COMPONENT_WEIGHT))


def _run_fast_ica(whitened: np.ndarray) -> np.ndarray:
    """Return the sources of symmetric FastICA (Hyvärinen 1999) with the log-cosh contrast."""
    n_rows, n_components = whitened.shape
    initial_rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((n_components, n_components)))[0]
    sources = whitened @ initial_rotation
    for _ in range(ICA_ITERATIONS):
        activations = np.tanh(sources)
        update = sources.T @ activations / n_rows - np.diag(1 - np.square(activations).mean(axis=0))
        left_vectors, _, right_vectors = np.linalg.svd(update)
        sources = sources @ (left_vectors @ right_vectors)
    return sources
