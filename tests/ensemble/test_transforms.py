import numpy as np
import pytest
from scipy import stats

from symdis.ensemble.transforms import compute_log_shifts, dequantize_columns


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_only_skewed_columns_are_log_transformed_at_any_scale(scale):
    rng = np.random.default_rng(0)
    values = scale * np.column_stack([rng.lognormal(size=500), rng.normal(9, 1, 500), rng.random(500) < 0.1])
    shifts, is_skewed = compute_log_shifts(values)
    assert is_skewed.tolist() == [True, False, False]
    assert shifts[0] == 0


def test_categorical_and_zero_inflated_columns_become_independent_gaussians():
    rng = np.random.default_rng(0)
    zero_inflated = np.where(rng.random(3_000) < 0.4, rng.normal(9, 1, 3_000), 0.0)
    codes = rng.choice(3, 3_000, p=[0.7, 0.2, 0.1])
    latent = dequantize_columns(np.column_stack([zero_inflated, codes]), np.array([False, True]))
    assert min(stats.kstest(column, "norm").pvalue for column in latent.T) > 0.01
    assert np.abs(np.corrcoef(latent.T) - np.eye(4)).max() < 0.06
    assert latent[codes == 2, 3].mean() > 1
