"""Each form of the adjusted Rand index, against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.cluster import contingency_matrix

from symdis.ensemble.agreement import compute_ari_from_contingency, compute_ari_matrix
from symdis.ensemble.constraints import Constraints

PROPERTY_SETTINGS = settings(derandomize=True, deadline=None, max_examples=40)
SEEDS = st.integers(0, 10**6)
NO_PAIRS = np.empty((0, 2), dtype=int)


def convert_noise_to_singletons(labels):
    return np.where(labels < 0, -1 - np.arange(len(labels)), labels)


@PROPERTY_SETTINGS
@given(SEEDS)
def test_ari_matrix_treats_noise_rows_as_singletons(seed):
    first_partitions, second_partitions = np.random.default_rng(seed).integers(-1, 4, (2, 3, 30))
    expected = [
        [
            adjusted_rand_score(convert_noise_to_singletons(first), convert_noise_to_singletons(second))
            for second in second_partitions
        ]
        for first in first_partitions
    ]
    np.testing.assert_allclose(compute_ari_matrix(first_partitions, second_partitions), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        np.random.default_rng(0).integers(0, [3, 5], (200, 2)).T,
        ([0], [0]),
        ([0, 0, 0], [0, 0, 0]),
        ([0, 1, 2], [2, 1, 0]),
        ([0, 0, 0], [0, 1, 2]),
    ],
)
def test_ari_from_contingency_table(first, second):
    actual = compute_ari_from_contingency(contingency_matrix(first, second))
    assert actual == pytest.approx(adjusted_rand_score(first, second), abs=1e-12)


@PROPERTY_SETTINGS
@given(SEEDS)
def test_agreement_with_known_labels_is_their_ari(seed):
    known_labels, labels = np.random.default_rng(seed).integers([-1, 0], 3, (40, 2)).T
    is_labeled = known_labels >= 0
    expected = adjusted_rand_score(known_labels[is_labeled], labels[is_labeled])
    assert Constraints(known_labels, NO_PAIRS, NO_PAIRS).compute_agreement(labels) == pytest.approx(expected)
