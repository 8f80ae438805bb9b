from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import SpectralClustering
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from symdis import Dissimilarity
from symdis.cluster.base import ClustererParameters, Partition
from symdis.cluster.registry import CLUSTERERS
from symdis.formula.evaluation import DifferenceRules, to_column_major
from symdis.formula.norms import build_euclidean_norm
from symdis.neighbors.metrics import FormulaMetric
from symdis.neighbors.space import Space
from symdis.prediction import prototypes
from symdis.prediction.attribution import compute_margins
from symdis.prediction.calibration import assign_with_memberships, calibrate_classifier, fit_tail_exponent
from symdis.prediction.classifier import PrototypeClassifier
from symdis.prediction.prototypes import fit_classifier


def build_space(X, formula_text=None):
    column_count = X.shape[1]
    if formula_text is None:
        formula = build_euclidean_norm(dict.fromkeys(range(column_count), 1.0))
    else:
        formula = Dissimilarity.parse(formula_text).formula
    rules = DifferenceRules.create_numeric(column_count)._replace(missing_distances=np.ones(column_count))
    return Space(FormulaMetric(formula, rules), to_column_major(X))


def calibrate_on_space(classifier, space):
    rows = space.table.T
    calibrated, _ = calibrate_classifier(
        classifier, space.metric, lambda provisional: provisional.assign_rows(space.metric, rows), rows.shape[1]
    )
    return replace(calibrated, tail_exponent=fit_tail_exponent(calibrated, space.metric, rows, rows))


def generate_spirals(n_rows, seed):
    rng = np.random.default_rng(seed)
    arm, radius = rng.integers(2, size=n_rows), np.sqrt(rng.uniform(4, 140, n_rows))
    angle = radius + np.pi * arm
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]) + rng.normal(0, 0.15, (n_rows, 2)), arm


SHAPES = {
    "spirals": generate_spirals,
    "rings": lambda n_rows, seed: make_circles(n_rows, noise=0.05, factor=0.5, random_state=seed),
    "moons": lambda n_rows, seed: make_moons(n_rows, noise=0.06, random_state=seed),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_prototypes_reproduce_nonconvex_clusters_on_training_and_new_rows(shape):
    (X, y), (new_rows, expected) = SHAPES[shape](800, 0), SHAPES[shape](800, 1)
    space = build_space(X)
    classifier = fit_classifier(space, Partition(y), exact=False)
    assert adjusted_rand_score(y, classifier.predict_labels(space.metric, X)) >= 0.995
    assert adjusted_rand_score(expected, classifier.predict_labels(space.metric, new_rows)) >= 0.97
    assert classifier.sizes.min() >= 5
    assert cdist(classifier.points, X).min() > 0


def test_prototypes_lose_little_ari_on_digits():
    X, y = load_digits(return_X_y=True)
    X, y = PCA(20, random_state=0).fit_transform(X[:800]), y[:800]
    reference = SpectralClustering(10, affinity="nearest_neighbors", assign_labels="cluster_qr", random_state=0).fit(X)
    space = build_space(X)
    predicted = fit_classifier(space, Partition(reference.labels_), exact=False).predict_labels(space.metric, X)
    assert adjusted_rand_score(y, predicted) >= adjusted_rand_score(y, reference.labels_) - 0.005


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([None, "d0 + d1", "d0 - d1", "min(d0, d1)"]))
def test_prototypes_are_the_rounded_means_of_disjoint_groups_of_five_rows_or_more(seed, n_clusters, formula):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(5 * n_clusters, 90), 2)).round(rng.integers(3))
    labels = rng.permutation(len(X)) % n_clusters
    classifier = fit_classifier(build_space(X, formula), Partition(labels), exact=False)
    assert classifier.sizes.min() >= 5
    for cluster in range(n_clusters):
        point_mask = classifier.labels == cluster
        assert classifier.sizes[point_mask].sum() == (labels == cluster).sum()
        errors = classifier.sizes[point_mask] @ classifier.points[point_mask] - X[labels == cluster].sum(axis=0)
        assert (np.abs(errors) <= 1.25 * point_mask.sum() * np.ptp(X, axis=0)).all()  # half of the widest grid step


def test_prototype_sample_keeps_a_small_cluster(monkeypatch):
    monkeypatch.setattr(prototypes, "PROTOTYPE_SAMPLE_SIZE", 100)
    X, y = make_blobs([900, 900, 8], centers=[[0, 0], [12, 0], [0, 12]], random_state=0)
    space = build_space(X)
    classifier = fit_classifier(space, Partition(y), exact=False)
    assert classifier.sizes.sum() < 120
    assert (classifier.predict_labels(space.metric, X) == y).all()


@pytest.mark.parametrize("clusterer", ["kmeans", "adaptive_kmeans", "agglomerative"])
def test_singleton_cluster_keeps_its_label_without_disclosure(clusterer):
    X, y = make_blobs([40, 40, 1], centers=[[0, 0], [12, 0], [0, 90]], random_state=0)
    space = build_space(X)
    classifier = fit_classifier(space, CLUSTERERS[clusterer].run(space, ClustererParameters(3)), exact=False)
    assert adjusted_rand_score(y, classifier.predict_labels(space.metric, X)) == 1
    assert classifier.n_disclosed_rows == 0
    assert cdist(classifier.points, X[y == 2]).min() > 50


@pytest.mark.parametrize("n_clusters", [1, 2, 3, 4])
def test_a_table_of_four_rows_keeps_its_clusters_with_coarse_points(n_clusters):
    space = build_space(X := np.array([[0.137], [1.291], [5.313], [6.779]]))
    partition = CLUSTERERS["kmeans"].run(space, ClustererParameters(n_clusters))
    classifier = fit_classifier(space, partition, exact=False)
    assert adjusted_rand_score(partition.labels, classifier.predict_labels(space.metric, X)) == 1
    assert classifier.n_disclosed_rows == 0
    np.testing.assert_array_equal(classifier.points % 0.5, 0)


def test_prototypes_keep_most_of_the_noise_that_a_clusterer_found():
    rng = np.random.default_rng(0)
    X = np.vstack([make_blobs(300, centers=[[0, 0], [10, 0]], random_state=0)[0], rng.uniform(-15, 25, (40, 2))])
    space = build_space(X)
    partition = CLUSTERERS["hdbscan"].run(space, ClustererParameters())
    classifier = fit_classifier(space, partition, exact=False)
    assert (partition.labels < 0).sum() > 15
    assert (classifier.predict_labels(space.metric, X) == partition.labels).mean() > 0.98
    assert classifier.n_disclosed_rows == 0


def test_exact_labels_hold_even_where_a_row_is_not_nearest_to_itself():
    X = np.random.default_rng(0).normal(size=(40, 2))
    space, labels = build_space(X, "d0 - 2*d1"), np.arange(40) % 3
    assert (fit_classifier(space, Partition(labels), exact=True).predict_labels(space.metric, X) == labels).all()


def test_feature_scales_give_the_labels_of_a_diagonal_gaussian_mixture():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(0, [3, 0.3], (200, 2)), rng.normal(1, [0.3, 3], (100, 2))])
    mixture = GaussianMixture(2, covariance_type="diag", random_state=0).fit(X)
    offset = np.log(mixture.covariances_).sum(axis=1) / 2 - np.log(mixture.weights_)
    classifier = PrototypeClassifier(
        mixture.means_, np.arange(2), np.full(2, 0.5), offset, feature_scales=mixture.covariances_**-0.5
    )
    metric = build_space(X).metric
    assert (classifier.predict_labels(metric, X) == mixture.predict(X)).all()
    assert (classifier.predict_labels(metric, sparse.csr_array(X)) == mixture.predict(X)).all()


def test_memberships_are_near_the_true_posterior_of_two_gaussians():
    X, _ = make_blobs(2000, centers=[[-1.5, 0], [1.5, 0]], random_state=0)
    space = build_space(X)
    classifier = calibrate_on_space(
        PrototypeClassifier(np.array([[-1.5, 0], [1.5, 0]]), np.arange(2), sizes=np.full(2, 1000)), space
    )
    _, memberships = assign_with_memberships(classifier, space.metric, X)
    assert np.abs(memberships[:, 1] - 1 / (1 + np.exp(-3 * X[:, 0]))).mean() < 0.05
    np.testing.assert_allclose(memberships.sum(axis=1), 1)


def test_only_a_calibrated_classifier_rejects_rows():
    X, _ = make_blobs(200, centers=[[0, 0], [9, 0]], random_state=0)
    space = build_space(X)
    classifier = fit_classifier(space, CLUSTERERS["kmeans"].run(space, ClustererParameters(2)), exact=False)
    new_rows = np.array([[np.nan, np.nan], [0, 500], [np.nan, 500], [9, np.nan], [4.4, 0]])
    assert classifier.predict_labels(space.metric, new_rows).min() == 0
    assignment = calibrate_on_space(classifier, space).assign_rows(space.metric, np.vstack([new_rows, [1e300, 0]]))
    assert (assignment.labels < 0).tolist() == [True, True, True, False, False, True]
    assert assignment.is_all_missing.tolist() == [True, False, False, False, False, False]


@pytest.mark.parametrize("formula", ["sqrt(square(d0) + square(3*d1) + square(d2))", "d0 + 3*d1 + d2"])
def test_closed_form_contributions_of_a_norm_equal_the_generic_ones(formula):
    X = np.random.default_rng(0).normal(size=(30, 3))
    classifier, cluster_pairs = PrototypeClassifier(X[:2] * [1, 1, 0], np.arange(2)), np.repeat([[0], [1]], 30, axis=1)
    closed_form, generic = (
        compute_margins(classifier, build_space(X, text).metric, X, cluster_pairs)
        for text in (formula, f"abs({formula})")
    )
    np.testing.assert_allclose(closed_form.contributions, generic.contributions, atol=1e-6)
    np.testing.assert_allclose(closed_form.contributions[:, 2], 0, atol=1e-12)  # the points agree in it


@pytest.mark.parametrize(
    "fields",
    [
        {"labels": np.zeros(3, int)},
        {"scale": np.ones(2)},
        {"feature_scales": np.ones((2, 1))},
        {"rejection_radius": np.ones(3)},
    ],
)
def test_inconsistent_fields_are_rejected(fields):
    with pytest.raises(ValueError, match="point"):
        replace(PrototypeClassifier(np.eye(2), np.arange(2)), **fields)
