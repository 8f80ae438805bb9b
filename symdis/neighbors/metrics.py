"""The `Metric` interface through which clusterers evaluate a dissimilarity, and its implementations.

Tables are column-major, of shape (n_columns, n_rows). The Euclidean and cosine metrics also accept sparse tables.
"""

from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from symdis.formula.evaluation import DifferenceRules, Program
from symdis.formula.nodes import Formula

type DenseOrSparse = np.ndarray | sparse.sparray

ROUNDING_MARGIN = 1e-13  # subtracted in relative terms, so that equal rows are at distance exactly 0


class Metric(Protocol):
    columns: np.ndarray  # the indices of the columns that it reads
    rules: DifferenceRules

    def evaluate_between(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return the dissimilarities, of shape (n_left_rows, n_right_rows)."""

    def evaluate_within(self, table: np.ndarray) -> np.ndarray:
        """Return the dissimilarities, of shape (n_rows, n_rows)."""


class FormulaMetric:
    """A formula over the columns' differences, compiled on first use."""

    def __init__(self, formula: Formula, rules: DifferenceRules) -> None:
        self.formula = formula
        self.rules = rules
        self.columns = np.array(sorted(formula.columns), dtype=np.int64)

    @cached_property
    def _program(self) -> Program:
        return Program([self.formula], self.rules)

    def evaluate_between(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self._program.evaluate_between(left, right)[0]

    def evaluate_within(self, table: np.ndarray) -> np.ndarray:
        return self._program.evaluate_within(table)[0]


class _InnerProductMetric:
    """A metric that is computed from inner products. Each pair of rows uses the columns that both have."""

    def __init__(self, n_columns: int) -> None:
        self.columns = np.arange(n_columns)
        self.rules = DifferenceRules.create_numeric(n_columns)

    def evaluate_between(self, left: DenseOrSparse, right: DenseOrSparse) -> np.ndarray:
        raise NotImplementedError

    def evaluate_within(self, table: DenseOrSparse) -> np.ndarray:
        return self.evaluate_between(table, table)


class EuclideanMetric(_InnerProductMetric):
    def evaluate_between(self, left: DenseOrSparse, right: DenseOrSparse) -> np.ndarray:
        if not sparse.issparse(left) and not sparse.issparse(right):
            origin = np.nan_to_num(left[:, :1])  # a nearby origin avoids cancellation between large values
            left, right = left - origin, right - origin
        result, left_squared_norms, right_squared_norms = _compute_inner_products(left, right)
        result *= -2
        result += right_squared_norms * (1 - ROUNDING_MARGIN)
        result += left_squared_norms * (1 - ROUNDING_MARGIN)
        return np.sqrt(np.maximum(result, 0, out=result), out=result)


class CosineMetric(_InnerProductMetric):
    """One minus the cosine similarity. A zero row is at distance 0 from other zero rows, and at 1 from the rest."""

    def evaluate_between(self, left: DenseOrSparse, right: DenseOrSparse) -> np.ndarray:
        result, left_squared_norms, right_squared_norms = _compute_inner_products(left, right)
        is_left_nonzero, is_right_nonzero = left_squared_norms > 0, right_squared_norms > 0
        result /= -np.sqrt(np.where(is_right_nonzero, right_squared_norms, 1))
        result /= np.sqrt(np.where(is_left_nonzero, left_squared_norms, 1))
        result += np.where(is_left_nonzero | is_right_nonzero, 1 - ROUNDING_MARGIN, 0.0)
        return np.maximum(result, 0, out=result)


class PrecomputedMetric:
    """A lookup: `table` has shape (n_training_rows, n_rows), and a point is the index of a training row."""

    def evaluate_between(self, training_indices: np.ndarray, table: np.ndarray) -> np.ndarray:
        return np.asarray(table[training_indices], dtype=float)


def _compute_inner_products(left: DenseOrSparse, right: DenseOrSparse) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the inner product of each pair of rows, and their squared norms over the columns that both have."""
    left, left_observed = _fill_missing_with_zero(left)
    right, right_observed = _fill_missing_with_zero(right)
    left_squares = row_norms(left.T, squared=True)[:, None] if right_observed is None else (left**2).T @ right_observed
    right_squares = row_norms(right.T, squared=True) if left_observed is None else left_observed.T @ right**2
    return safe_sparse_dot(left.T, right, dense_output=True), left_squares, right_squares


def _fill_missing_with_zero(table: DenseOrSparse) -> tuple[DenseOrSparse, np.ndarray | None]:
    """Return the filled table and the mask of its observed values, which is None if no value is missing."""
    if sparse.issparse(table):
        return table, None
    is_missing = np.isnan(table)
    if not is_missing.any():
        return table, None
    return np.where(is_missing, 0.0, table), ~is_missing
