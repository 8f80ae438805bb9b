import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from symdis.ensemble.constraints import parse_constraints
from symdis.ensemble.generation import BasePartition
from symdis.ensemble.screening import select_scoring_subset
from symdis.ensemble.selection import ModelSelection

SQUARE, CORNER_LABELS = make_blobs(200, centers=[[0, 0], [0, 12], [12, 0], [12, 12]], random_state=0)
AXIS_SPLITS = [CORNER_LABELS // 2, CORNER_LABELS % 2]  # two equally valid partitions into two clusters


def create_selection(X=SQUARE, **options):
    return ModelSelection(select_scoring_subset(X, np.zeros(X.shape[1], dtype=bool)), **options)


def test_run_selects_n_clusters_and_partition():
    result = create_selection().run(2, 8)
    assert result.n_clusters == 4
    assert adjusted_rand_score(CORNER_LABELS, result.get_consensus(result.n_clusters).consensus_labels) == 1
    assert result.has_cluster_structure()


def test_gaussian_noise_has_no_structure():
    assert not create_selection(np.random.default_rng(0).normal(size=(200, 2))).run(2, 5).has_cluster_structure()


@pytest.mark.parametrize("expected", AXIS_SPLITS)
def test_constraints_and_previous_labels_decide_between_equal_partitions(expected):
    constraints = parse_constraints(200, 2, np.where(np.arange(200) < 30, expected, -1))
    for options in ({"constraints": constraints}, {"previous_labels": expected}):
        result = create_selection(**options).run(2, 2)
        assert len(result.list_alternatives(6)) == 1
        assert adjusted_rand_score(expected, result.get_consensus(result.n_clusters).consensus_labels) == 1


def test_score_bonus_decides_between_equal_partitions():
    first, second = AXIS_SPLITS
    consensus = create_selection().build_consensus(
        [BasePartition(labels) for labels in (first, first, second)],
        lambda labels: 30.0 * (labels == second).all(),
    )
    np.testing.assert_array_equal(consensus.consensus_labels, second)
    assert consensus.inverse_indices.tolist() == [0, 0, 1]


def test_extra_partition_keeps_the_n_clusters_it_was_generated_for():
    result = create_selection().select_n_clusters(
        2, 6, generate_extra_partitions=lambda n_clusters: [CORNER_LABELS] if n_clusters == 5 else []
    )
    assert result.n_clusters == 5


def test_consensus_does_not_depend_on_the_counts_evaluated_before():
    X = np.random.default_rng(0).normal(size=(150, 12))
    expected, actual = create_selection(X).compute_consensus(3), create_selection(X).run(2, 12).get_consensus(3)
    np.testing.assert_array_equal(actual.partitions, expected.partitions)
    np.testing.assert_allclose(actual.weights, expected.weights, atol=1e-4)
