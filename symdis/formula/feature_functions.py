"""The NumPy functions that compute features. Each maps blocks of shape (n_rows, n_inputs) to (n_rows, n_outputs).

They are copied into exported modules one by one, so each is self-contained ASCII for Python 3.10 with NumPy alone.
"""

import numpy as np


def take_columns(block: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return block.take(indices, axis=1)


def concatenate_blocks(*blocks: np.ndarray) -> np.ndarray:
    return np.concatenate(blocks, axis=1)


def fill_missing_members(block: np.ndarray, fill_values: np.ndarray) -> np.ndarray:
    is_missing = np.isnan(block)
    return np.where(is_missing, fill_values, block) if is_missing.any() else block


def compute_logarithms(block: np.ndarray, shift: np.ndarray, floor: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(block + shift, floor))


def compute_square_roots(block: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(block, 0))


def clip_columns(block: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(block, low), high)


def compute_indicators(block: np.ndarray, code: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(block), np.nan, block == code)


def compute_shares(block: np.ndarray) -> np.ndarray:
    """Divide each row by its sum. A row whose sum is 0 becomes 0."""
    row_sums = block.sum(axis=1, keepdims=True)
    return block / np.where(row_sums == 0, np.inf, row_sums)


def center_rows(block: np.ndarray) -> np.ndarray:
    return block - block.mean(axis=1, keepdims=True)


def normalize_rows(block: np.ndarray) -> np.ndarray:
    """Divide each row by its Euclidean norm. A row of zeros is unchanged."""
    row_norms = np.sqrt(np.square(block).sum(axis=1, keepdims=True))
    return block / np.where(row_norms == 0, np.inf, row_norms)


def compute_axes(block: np.ndarray, weights: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Project each row on `weights`, of shape (n_outputs, n_inputs), and add `offset`."""
    # One product per row, so that rounding does not depend on the row's index and equal rows stay equal.
    return (block[:, None, :] @ weights.T)[:, 0] + offset
