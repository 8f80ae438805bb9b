"""The pairwise evaluator of exported modules.

This file is copied into every exported module, so it is ASCII and must run on Python 3.10 with NumPy alone.
"""

import base64
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

# A squared distance below this fraction of the row's squared norm has lost too many digits to cancellation.
CANCELLATION_THRESHOLD = 1e-3
CENTER_SAMPLE_SIZE = 200  # rows from which the median is estimated
MAX_RECOMPUTED_CELLS = 2**15  # in one batch of directly subtracted pairs


def unpack_array(text: str, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    """Decode an array from its compressed bytes in Base64, which loads much faster than a list literal."""
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).reshape(shape)


def divide(a: Any, b: Any) -> np.ndarray:
    """Return a / b, or 1 where b is 0."""
    return np.where(b == 0, 1.0, np.divide(a, b))


class SquaredDistances:
    """Weighted squared distances as x.x + y.y - 2 x.y, accurate to about 12 digits.

    `left` and `right` have shape (n_coordinates, n_rows). `weights` maps a coordinate's index to its weight.
    """

    def __init__(self, left: np.ndarray, right: np.ndarray, weights: dict[int, float]) -> None:
        self._left = np.ascontiguousarray(left[list(weights)].T)
        self._right = np.ascontiguousarray(right[list(weights)].T)
        self._weights = np.array(list(weights.values()))
        # The lower median is a value of the column, so integers stay integers and their ties stay exact.
        stride = 1 + len(self._left) // CENTER_SAMPLE_SIZE
        center = np.quantile(self._left[::stride], 0.5, axis=0, method="lower")
        x = (self._left - center) * self._weights
        y = (self._right - center) * self._weights
        self._left_factor = np.column_stack([-2 * x, np.ones(len(x)), np.square(x).sum(axis=1)])
        self._right_factor = np.column_stack([y, np.square(y).sum(axis=1), np.ones(len(y))])

    def compute_block(self, left_rows: slice, right_rows: slice) -> np.ndarray:
        distances = self._left_factor[left_rows] @ self._right_factor[right_rows].T
        # The three terms cancel for nearby rows, so those pairs are subtracted directly.
        squared_norms = self._left_factor[left_rows, -1:]
        is_inaccurate = ~(distances > CANCELLATION_THRESHOLD * squared_norms) | np.isinf(distances)
        pair_indices = np.flatnonzero(is_inaccurate)
        batch_size = 1 + MAX_RECOMPUTED_CELLS // len(self._weights)
        for start in range(0, len(pair_indices), batch_size):
            i, j = np.divmod(pair_indices[start : start + batch_size], distances.shape[1])
            terms = self._left[left_rows].take(i, axis=0)
            terms -= self._right[right_rows].take(j, axis=0)
            terms *= self._weights
            distances[i, j] = np.einsum("ij,ij->i", terms, terms)
        return distances


class Differences:
    """`d[i]` is the difference in coordinate i, for the block of pairs that `left_rows` and `right_rows` select.

    `left` and `right` have shape (n_rows, n_coordinates). `rules` is (categorical, missing_distances, periods), each of
    shape (n_coordinates,). `feature_scales` is None or has the shape of `right`, and multiplies the differences to each
    of its rows. With `exact`, sums of squares are computed term by term.
    """

    def __init__(
        self,
        left: np.ndarray,
        right: np.ndarray,
        rules: tuple[np.ndarray, np.ndarray, np.ndarray],
        exact: bool,
        feature_scales: np.ndarray | None,
    ) -> None:
        self.left = np.ascontiguousarray(left.T)
        self.right = np.ascontiguousarray(right.T)
        self.left_rows = self.right_rows = slice(None)
        self._categorical, self._missing_distances, self._periods = rules
        self._feature_scales = feature_scales
        self._has_missing = np.isnan(left).any(axis=0) | np.isnan(right).any(axis=0)
        self._is_termwise = self._has_missing | self._categorical | (self._periods > 0)
        if exact or feature_scales is not None:
            self._is_termwise[:] = True
        self._split_cache: dict[int, tuple[SquaredDistances | None, dict[int, float]]] = {}

    def __getitem__(self, index: int) -> np.ndarray:
        differences = np.abs(self.left[index, self.left_rows, None] - self.right[index, self.right_rows])
        if self._categorical[index]:
            differences = np.sign(differences)
        period = self._periods[index]
        if period > 0:
            differences -= period * np.floor(differences / period)
            differences = np.abs(np.minimum(differences, period - differences))
        if self._feature_scales is not None:
            differences *= self._feature_scales[self.right_rows, index]
        if self._has_missing[index]:
            differences[np.isnan(differences)] = self._missing_distances[index]
        return differences

    def sum_terms(self, weights: dict[int, float], power: int) -> Any:
        """Return the sum of (w_i * d_i)**power, term by term. `power` is 1 or 2."""
        total: Any = 0.0
        for index, weight in weights.items():
            term = self[index]
            term *= weight
            total += term if power == 1 else np.square(term, out=term)
        return total

    def sum_squares(self, weights: dict[int, float]) -> Any:
        """Return the sum of (w_i * d_i)**2, with one matrix product for the complete numeric coordinates."""
        if id(weights) not in self._split_cache:
            self._split_cache[id(weights)] = self._split_terms(weights)
        distances, termwise_weights = self._split_cache[id(weights)]
        if distances is None:
            return self.sum_terms(termwise_weights, power=2)
        total = distances.compute_block(self.left_rows, self.right_rows)
        if termwise_weights:
            total += self.sum_terms(termwise_weights, power=2)
        return total

    def _split_terms(self, weights: dict[int, float]) -> tuple[SquaredDistances | None, dict[int, float]]:
        termwise_weights = {index: weight for index, weight in weights.items() if self._is_termwise[index]}
        product_weights = {index: weight for index, weight in weights.items() if index not in termwise_weights}
        distances = SquaredDistances(self.left, self.right, product_weights) if product_weights else None
        return distances, termwise_weights


def compute_pairwise_matrix(
    formula: Callable[[Differences], Any], differences: Differences, symmetric: bool, block_size: int
) -> np.ndarray:
    """Evaluate `formula` on all pairs, in cache-sized blocks of `block_size`**2 pairs.

    With `symmetric`, evaluate only the upper triangle and mirror it.
    """
    n_left, n_right = differences.left.shape[1], differences.right.shape[1]
    out = np.empty((n_left, n_right))
    left_step = block_size**2 // max(1, min(block_size, n_right))
    right_step = block_size**2 // max(1, min(block_size, n_left))
    with np.errstate(all="ignore"):
        for left_start in range(0, n_left, left_step):
            for right_start in range(left_start if symmetric else 0, n_right, right_step):
                left_rows = differences.left_rows = slice(left_start, left_start + left_step)
                right_rows = differences.right_rows = slice(right_start, right_start + right_step)
                block = out[left_rows, right_rows]
                block[...] = formula(differences)
                if symmetric and right_start > left_start:
                    out[right_rows, left_rows] = block.T
                elif symmetric:
                    out[right_rows, left_rows] = np.triu(block) + np.triu(block, 1).T
    return out
