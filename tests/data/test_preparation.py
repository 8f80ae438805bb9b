import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest

from symdis.data.preparation import sample_batches


def split_into_batches(frame, size):
    return (frame[start : start + size] for start in range(0, len(frame), size))


@pytest.mark.parametrize("rare_rows", [slice(0, 40), slice(None, None, 5_000)], ids=["contiguous", "one per batch"])
def test_small_cluster_is_oversampled_across_batches(rare_rows):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200_000, 5))).assign(rare=False)
    frame.iloc[rare_rows, :2] += 10
    frame.iloc[rare_rows, -1] = True
    sample, n_rows = sample_batches(split_into_batches(frame, 5_000), 2_000)
    assert (n_rows, len(sample)) == (200_000, 2_000) and sample["rare"].sum() >= 35
    pd.testing.assert_frame_equal(sample, frame.loc[sample.index.sort_values()])
    assert kstest(sample.index[~sample["rare"]] / n_rows, "uniform").pvalue > 0.01


@pytest.mark.parametrize("column_count", [1, 2, 10])
def test_heavy_tails_are_not_oversampled_across_batches(column_count):
    frame = pd.DataFrame(np.random.default_rng(0).standard_t(3, size=(200_000, column_count)))
    radii = np.linalg.norm(frame, axis=1)
    sample, _ = sample_batches(split_into_batches(frame, 20_000), 2_000)
    assert np.count_nonzero(radii[sample.index] > np.quantile(radii, 0.99)) < 36


def test_categorical_dtype_is_preserved_across_batches():
    batches = [
        pd.DataFrame({"a": pd.Categorical([level] * row_count)}) for level, row_count in enumerate([9_000, 0, 9_000])
    ]
    sample, _ = sample_batches(batches, 100)
    assert (len(sample), list(sample["a"].cat.categories)) == (100, [0, 2])
    assert len(sample_batches(batches)[0]) == 18_000
