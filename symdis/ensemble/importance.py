"""A prior over partitions from `column_weights`.

Scaling a column moves only the clusterers that depend on scale, and mixtures and whitened representations do not. So
the selection also favors the partitions that explain the columns with high weights.
"""

import numpy as np
from scipy.stats import rankdata

from symdis.ensemble.screening import ScoringSubset
from symdis.ensemble.transforms import encode_one_hot

PRIOR_EXPONENT = 12.0  # a partition of columns with weight w alone has its selection weight multiplied by w**this
EPSILON = 1e-9


class ImportancePrior:
    """Scores a partition of `subset` by the mean log weight of the columns, weighted by how much it explains each.

    A mean, unlike a sum, does not reward further clusters, and equal weights favor no partition.
    """

    def __init__(self, subset: ScoringSubset) -> None:
        blocks = []
        for values, is_categorical in zip(subset.values.T, subset.categorical, strict=True):
            block = encode_one_hot(values) if is_categorical else rankdata(values)[:, None]
            block = block - block.mean(axis=0)
            blocks.append(block / np.linalg.norm(block))
        self._points = np.hstack(blocks, dtype=np.float32)
        self._column_indices = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        self._log_weights = np.log(subset.weights)

    def score_partition(self, labels: np.ndarray) -> float:
        """Return the term that is added to the selection score of `labels`, which are consecutive from 0."""
        indicators = encode_one_hot(labels).astype(np.float32)
        between_sums = (np.square(indicators.T @ self._points) / indicators.sum(axis=0)[:, None]).sum(axis=0)
        chance_fraction = (indicators.shape[1] - 1) / (len(labels) - 1)
        explained = np.maximum(np.bincount(self._column_indices, between_sums) - chance_fraction, 0)
        return PRIOR_EXPONENT * float(explained @ self._log_weights / (explained.sum() + EPSILON))
