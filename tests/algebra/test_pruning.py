import numpy as np
import pytest
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score

from symdis import Dissimilarity
from symdis.algebra.rules import is_pseudometric
from symdis.formula.norms import build_euclidean_norm

X = np.random.default_rng(0).random((30, 40))
X[:10, 3] += 20
X[10:20, 5] += 20


def compute_three_clusters(d):
    return cut_tree(linkage(squareform(d.pairwise(X), checks=False), "single"), 3).ravel()


@pytest.mark.parametrize(
    "text",
    [
        "max(0.712*d3 + d0*d1, min(d2, 0.1)) + if_nonneg(d7 - 0.5, d5, 1.1*d5) - 0.01*d9",
        build_euclidean_norm({index: 1 + index / 100 for index in range(40)}).to_text(),
    ],
)
def test_only_the_columns_that_make_the_partition_are_left(text):
    d = Dissimilarity.parse(text, 40)
    pruned = d.prune(compute_three_clusters)
    assert pruned.formula.columns == {3, 5}
    assert pruned.formula.size == 3
    assert adjusted_rand_score(compute_three_clusters(pruned), compute_three_clusters(d)) == 1


def test_retuning_compensates_for_a_pruned_term():
    rows, d = np.eye(2), Dissimilarity.parse("2*d0 + 2.5*d1 + 0.3*d0*d1")

    def label_by_ratio(candidate):
        a, b = candidate.pairwise(rows, [[0, 0]]).ravel()
        return [0, int(1.2 < b / (a or np.inf) < 1.3)]

    assert d.prune(label_by_ratio, retune=False).formula.size == 7
    assert str(d.prune(label_by_ratio)) == "d0 + 1.25*d1"


def test_rounding_keeps_just_the_digits_that_matter():
    rows, d = np.array([[1, 0], [0, 1]]), Dissimilarity.parse("1.23456*d0 + 7.654321*d1")
    rounded = d.round(lambda candidate: candidate.pairwise(rows, [[0, 0]]).ravel() > 1.233)
    assert str(rounded) == "1.235*d0 + 8*d1"


def test_a_pseudometric_stays_one():
    d = Dissimilarity.parse("sqrt(square(d3) + square(d5))", 40)
    assert is_pseudometric(d.prune(compute_three_clusters).formula)


def test_renumbered_clusters_are_the_same_partition_but_noise_is_no_cluster():
    d = Dissimilarity.parse("d0 + d1")
    assert d.prune(lambda candidate: [0, 0, 1] if candidate == d else [5, 5, 2]) != d
    assert d.prune(lambda candidate: [0, 0, 1] if candidate == d else [0, 0, -1]) == d


def test_a_rejected_candidate_is_skipped_but_invalid_labels_raise():
    d = Dissimilarity.parse("d0 + d1")
    assert d.prune(lambda candidate: [0, 1] if candidate == d else int("refused")) == d
    with pytest.raises(ValueError, match=r"one label a row; got shape \(\)"):
        d.prune(lambda candidate: None)


def test_a_zero_timeout_prunes_nothing():
    d = Dissimilarity.parse("1.2345*d3 + d5 + d0", 40)
    assert d.prune(compute_three_clusters, max_time=0) == d.round(compute_three_clusters, max_time=0) == d


def test_pruning_drops_unused_features():
    d = Dissimilarity.parse("0.01*d[axis(group([x0, x1]), [1, 1])] + d[sqrt(x3)] + 0.1*d[sqrt(x7)] + d5", 40)
    pruned = d.prune(compute_three_clusters, retune=False)
    assert str(pruned) == "d[sqrt(x3)] + d5"
    assert str(Dissimilarity.parse("0*d[sqrt(x0)] + d[sqrt(x1)]").simplify()) == "d[sqrt(x1)]"
