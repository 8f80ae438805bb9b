"""Formula templates fitted to a partition: weighted norms, truncated sums, and norms over discriminant axes."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from symdis.evolution.features import FeatureLibrary
from symdis.evolution.preselection import find_leading_neighbors
from symdis.evolution.sample import RAW_COLUMNS, FeatureMatrix, FeatureSpec
from symdis.formula.nodes import Constant, Difference, Formula, round_to_digits
from symdis.formula.norms import Norm, build_euclidean_norm, join_terms
from symdis.formula.operators import Add, Minimum
from symdis.neighbors.discriminant import compute_fisher_ratios
from symdis.neighbors.embeddings import MAX_AXES
from symdis.neighbors.space import Space

COLUMN_COUNT_GRID = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48, 64, 128)
WEIGHT_DIGITS = 2  # so that nearly equal formulas are equal
FISHER_RATIO_OFFSET = 0.05  # keeps every weight positive
CATEGORY_RATIO_FACTOR = 4  # a mismatch is 1, whereas two standardized numbers differ by about 1.4
N_SCALING_NEIGHBORS = 5
MIN_NEIGHBOR_SPREAD = 1e-3  # in standard deviations
TRUNCATION_LEVEL = 1.2  # in standard deviations


class FittedTemplate(NamedTuple):
    formula: Formula
    feature_spec: FeatureSpec


class FormulaTemplates:
    """Fits templates to `library.target_labels`, the labels of the sample rows at `scoring_indices`.

    Each method takes a `FeatureSpec.transform`, and uses the first `n_columns` columns of forward selection.
    """

    def __init__(self, library: FeatureLibrary, n_clusters: int, scoring_indices: np.ndarray) -> None:
        self._library = library
        self._n_clusters = n_clusters
        self._scoring_indices = scoring_indices
        self._get_weights = cache(self._compute_weights)

    def fit_weighted_norm(self, transform: str, n_columns: int) -> FittedTemplate:
        """Return a Euclidean norm under which the within-cluster spread is about equal in all its columns."""
        weights = dict(self._get_weights(transform)[:n_columns])
        return FittedTemplate(build_rounded_norm(build_euclidean_norm, weights), FeatureSpec(transform))

    def _compute_weights(self, transform: str) -> list[tuple[int, float]]:
        """Return the ranked terminals, each with its weight."""
        terminals = self._library.rank_terminals(transform)
        matrix = self._library.get_matrix(FeatureSpec(transform))
        ratios = compute_terminal_ratios(matrix, terminals, self._library.target_labels, self._scoring_indices)
        return list(zip(terminals, np.sqrt(ratios).tolist(), strict=True))

    def fit_neighbor_norm(self, terminals: list[int]) -> FittedTemplate:
        """Return a Euclidean norm under which a row and its neighbors differ about equally in all `terminals`.

        Standardization can stretch a thin curve until the gaps along it exceed those between curves.
        """
        points = self._library.get_matrix(RAW_COLUMNS).points[np.ix_(self._scoring_indices, terminals)]
        neighbor_indices = find_leading_neighbors(Space.from_points(points), N_SCALING_NEIGHBORS)
        differences = points[neighbor_indices] - points[: len(neighbor_indices), None]
        weights = 1 / np.abs(differences).mean(axis=(0, 1)).clip(MIN_NEIGHBOR_SPREAD)
        norm = build_rounded_norm(build_euclidean_norm, dict(zip(terminals, weights.tolist(), strict=True)))
        return FittedTemplate(norm, RAW_COLUMNS)

    def fit_truncated_sum(self, transform: str, n_columns: int) -> FittedTemplate:
        """Return a sum of differences that are truncated at `TRUNCATION_LEVEL`, which is robust to outlying cells."""
        terminals = sorted(self._library.rank_terminals(transform)[: min(n_columns, MAX_AXES)])
        terms: list[Formula] = [Minimum(Difference(terminal), Constant(TRUNCATION_LEVEL)) for terminal in terminals]
        return FittedTemplate(join_terms(Add, terms), FeatureSpec(transform))

    def fit_axis_norm(self, transform: str, n_columns: int, *, normalize: bool = False) -> FittedTemplate:
        """Return the Euclidean norm over discriminant axes. `normalize` scales the rows to unit length on them."""
        if n_columns < 2:
            return self.fit_weighted_norm(transform, 1)
        feature_spec = FeatureSpec(
            transform,
            n_axis_inputs=min(n_columns, self._library.count_axis_inputs(transform)),
            n_classes=self._n_clusters,
            is_normalized=normalize and self._n_clusters > 2,  # two clusters have one axis
        )
        n_axes = self._library.get_matrix(feature_spec).n_terminals
        return FittedTemplate(build_euclidean_norm(dict.fromkeys(range(n_axes), 1.0)), feature_spec)

    def fit_full_templates(self, transform: str) -> list[FittedTemplate]:
        """Return the weighted norm and the axis norms over as many columns as each allows."""
        templates = [self.fit_weighted_norm(transform, MAX_AXES)]
        if self._library.supports_axes:
            n_inputs = self._library.count_axis_inputs(transform)
            column_counts = {min(n_inputs, COLUMN_COUNT_GRID[-1])}
            if transform == self._library.transforms[0]:
                column_counts.add(n_inputs)
            templates += [self.fit_axis_norm(transform, n_columns) for n_columns in sorted(column_counts)]
        return templates

    def refit_template(self, formula: Formula, feature_spec: FeatureSpec, n_columns: int) -> FittedTemplate:
        """Return the template that `formula` resembles, over `n_columns` columns."""
        if feature_spec.n_axis_inputs:
            return self.fit_axis_norm(feature_spec.transform, n_columns, normalize=feature_spec.is_normalized)
        if is_truncated_sum(formula):
            return self.fit_truncated_sum(feature_spec.transform, n_columns)
        return self.fit_weighted_norm(feature_spec.transform, n_columns)


def compute_terminal_ratios(
    matrix: FeatureMatrix, terminals: list[int], labels: np.ndarray, row_indices: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """Return each terminal's Fisher ratio plus `FISHER_RATIO_OFFSET`, for the `labels` of the rows at `row_indices`.

    A category has the ratio of its best level, and a cyclic column the higher of its cosine's and its sine's.
    """
    points = matrix.points[:, terminals][row_indices]
    ratios = _compute_centered_ratios(points, labels)
    for index, (terminal, values) in enumerate(zip(terminals, points.T, strict=True)):
        period = matrix.rules.periods[terminal]
        if matrix.rules.categorical[terminal]:
            indicators = (values[:, None] == np.unique(values)).astype(np.float32)
            ratios[index] = _compute_centered_ratios(indicators, labels).max() * CATEGORY_RATIO_FACTOR
        elif period:
            angles = values * 2 * np.pi / period
            ratios[index] = _compute_centered_ratios(np.column_stack([np.cos(angles), np.sin(angles)]), labels).max()
    return ratios + FISHER_RATIO_OFFSET


def _compute_centered_ratios(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return compute_fisher_ratios(points - points.mean(axis=0), labels)


def build_rounded_norm(build_norm: Norm, weights: Mapping[int, float]) -> Formula:
    """Return the norm with `weights`, by terminal, divided by their maximum and rounded to `WEIGHT_DIGITS`."""
    max_weight = max(weights.values())
    return build_norm(
        {terminal: round_to_digits(weight / max_weight, WEIGHT_DIGITS) for terminal, weight in weights.items()}
    )


def is_truncated_sum(formula: Formula) -> bool:
    return isinstance(formula, Add) and all(isinstance(term, Minimum) for term in formula.args)
