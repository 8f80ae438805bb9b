"""Operations that treat dense and sparse tables alike."""

from typing import Any

import numpy as np
from scipy import sparse

BLOCK_CELL_COUNT = 1 << 20  # bounds the temporary arrays of a blockwise computation


def to_dense(values: Any) -> np.ndarray:
    """Return a sparse matrix as an array, and any other `values` unchanged."""
    return values.toarray() if sparse.issparse(values) else values
