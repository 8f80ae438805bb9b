import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from symdis.report.sampling import sample_stratified_indices


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 3_000), min_size=2, max_size=8), st.integers(20, 500))
def test_sample_has_the_requested_size_and_every_label(sizes, size):
    labels = np.repeat(np.arange(-1, len(sizes) - 1), sizes)
    rows = sample_stratified_indices(labels, size)
    assert len(rows) == min(size, len(labels)) and (np.diff(rows) > 0).all()
    assert set(labels[rows]) == set(labels)
