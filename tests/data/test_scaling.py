import numpy as np
import pytest
from sklearn.preprocessing import minmax_scale

from symdis.data.scaling import scale_columns

NO_CATEGORICAL = np.zeros(3, dtype=bool)


def test_range_scaling_equals_scikit_learn_and_drops_constants():
    X = np.random.default_rng(0).normal(size=(50, 3)) * [1e200, 0, 1e-200]
    scaled = scale_columns(X, NO_CATEGORICAL, "range")
    assert scaled.column_indices.tolist() == [0, 2]
    np.testing.assert_allclose(scaled.values, minmax_scale(X[:, ::2] / [1e200, 1e-200]), atol=1e-7)


@pytest.mark.parametrize("outlier", [1e9, -1e45])
def test_outlier_does_not_shrink_its_column(outlier):
    X = np.random.default_rng(0).normal(size=(300, 3))
    X[0, 0] = outlier
    assert scale_columns(X, NO_CATEGORICAL).values[1:, 0].std() == pytest.approx(1, abs=0.1)
