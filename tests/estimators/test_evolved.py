"""The results of the default search, and its conformance to the scikit-learn API."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.cluster import DBSCAN, HDBSCAN, AgglomerativeClustering, KMeans, SpectralClustering
from sklearn.datasets import load_iris, load_wine, make_blobs, make_circles
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from symdis import (
    CountCappedWarning,
    Dissimilarity,
    DissimilarityClustering,
    EvolvedClustering,
    NoStructureWarning,
    datasets,
    load,
)
from symdis.cluster.registry import CLUSTERERS
from symdis.estimators import evolved
from symdis.evolution import search
from symdis.prediction.profiles import ClusterProfiles

SMALL_SEARCH = {"population_size": 24, "generations": 6, "random_state": 0}
EXPECTED_FAILED_CHECKS = {
    **dict.fromkeys(
        ["check_estimator_sparse_array", "check_estimator_sparse_matrix"], "takes predict_proba for a classifier's"
    ),
    **dict.fromkeys(
        ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
        "duplicate rows are removed, whereas weights count; KMeans fails this check too",
    ),
}
BLOBS, BLOB_LABELS = make_blobs(240, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)


@pytest.mark.filterwarnings("ignore::symdis.NoStructureWarning", "ignore::symdis.CountCappedWarning")
@parametrize_with_checks(
    [EvolvedClustering(population_size=6, generations=0), DissimilarityClustering()],
    expected_failed_checks=lambda estimator: EXPECTED_FAILED_CHECKS,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("family", datasets.FAMILIES)
def test_generated_clusters_are_recovered(family):
    X, y = datasets.generate(
        family, 400, 12 if family in ("bad_cells", "own_columns") else 6, 3, separation=8, random_state=1
    )
    assert adjusted_rand_score(y, EvolvedClustering(3, **SMALL_SEARCH).fit_predict(X)) > 0.85


def test_rings_among_noise_columns_are_recovered_without_n_clusters():
    X, y = make_circles(400, noise=0.05, factor=0.5, random_state=0)
    model = EvolvedClustering(**SMALL_SEARCH).fit(datasets.add_noise_columns(X, 8, 0))
    assert adjusted_rand_score(y, model.labels_) == 1
    assert model.dissimilarity_.columns == {0, 1}


@pytest.mark.parametrize("distribution", ["normal", "uniform", "lognormal"])
@pytest.mark.parametrize("n_columns", [2, 8])
def test_unimodal_data_gives_one_cluster_and_a_warning(distribution, n_columns):
    X = getattr(np.random.default_rng(n_columns), distribution)(size=(300, n_columns))
    with pytest.warns(NoStructureWarning, match="No cluster structure"):
        model = EvolvedClustering(**SMALL_SEARCH).fit(X)
    assert model.n_clusters_ == 1
    assert not model.labels_.any()
    assert not model.predict(X + 1).any()


def test_result_is_invariant_to_units_and_row_order():
    X, order = load_iris().data, np.random.default_rng(0).permutation(150)
    expected = EvolvedClustering(3, **SMALL_SEARCH).fit(X)
    converted = X * [2.54, 1e-4, 1e5, 1] + [0, 0, 32, -7]
    model = EvolvedClustering(3, **SMALL_SEARCH).fit(converted[order])
    np.testing.assert_array_equal(model.labels_, expected.labels_[order])
    np.testing.assert_allclose(model.dissimilarity_.pairwise(converted), expected.dissimilarity_.pairwise(X), atol=1e-9)


@pytest.mark.parametrize("clusterer", ["auto", *CLUSTERERS])
def test_formula_and_predict_reproduce_labels(clusterer):
    model = EvolvedClustering(3, clusterer=clusterer, **SMALL_SEARCH).fit(BLOBS)
    np.testing.assert_array_equal(model.predict(BLOBS), model.labels_)
    np.testing.assert_array_equal(model.under(model.dissimilarity_).fit(BLOBS).labels_, model.labels_)
    assert adjusted_rand_score(BLOB_LABELS, pickle.loads(pickle.dumps(model)).predict(BLOBS + 0.01)) > 0.95
    matrix = model.dissimilarity_.pairwise(BLOBS)
    assert matrix.min() == 0 == matrix.diagonal().max()
    (chosen,) = model.formulas_.query("chosen").itertuples()
    assert (chosen.formula, chosen.fitness) == (str(model.dissimilarity_), model.fitness_)


@pytest.mark.parametrize(
    "clusterer",
    [
        AgglomerativeClustering(3, linkage="average"),
        DBSCAN(eps=0.4),
        HDBSCAN(15),
        SpectralClustering(3),
        SpectralClustering(3, affinity="nearest_neighbors"),
    ],
    ids=repr,
)
def test_scikit_learn_clusterers_run_under_evolved_formulas(clusterer):
    model = EvolvedClustering(clusterer=clusterer, population_size=6, generations=1, random_state=0).fit(BLOBS)
    assert adjusted_rand_score(BLOB_LABELS, model.labels_) > 0.9


def test_metric_only_gives_a_proved_pseudometric():
    for create_model in (EvolvedClustering, EvolvedClustering.paper):
        model = create_model(n_clusters=3, metric_only=True, **SMALL_SEARCH).fit(load_wine().data)
        assert model.dissimilarity_.properties()["triangle_inequality"].status == "proved"


def test_data_frame_columns_match_by_name_and_text_is_excluded():
    frame = pd.DataFrame({"name": [f"n{index}" for index in range(240)], "a b": BLOBS[:, 0], "lambda": BLOBS[:, 1]})
    model = EvolvedClustering(3, **SMALL_SEARCH).fit(frame)
    assert model.feature_names_in_.tolist() == list(frame)
    assert model.dissimilarity_.formula.columns == {1, 2}
    np.testing.assert_array_equal(model.predict(frame[["lambda", "a b"]]), model.labels_)
    assert adjusted_rand_score(model.under(model.dissimilarity_).fit_predict(frame.iloc[:, ::-1]), model.labels_) == 1


@pytest.mark.parametrize("clusterer", ["kmeans", "robust_linkage"])
def test_categorical_columns_count_as_mismatches(clusterer):
    rng = np.random.default_rng(0)
    true_labels = rng.integers(0, 3, 300)
    codes = np.where(rng.random((6, 300)) < 0.9, true_labels, rng.integers(0, 5, (6, 300)))
    frame = pd.DataFrame({f"q{index}": rng.permutation(list("abcde"))[column] for index, column in enumerate(codes)})
    model = EvolvedClustering(3, clusterer=clusterer, categorical=list(frame), **SMALL_SEARCH).fit(frame)
    assert adjusted_rand_score(true_labels, model.labels_) > 0.9


def test_missing_values_form_no_cluster():
    X, y = datasets.generate("blobs", 400, 8, 3, separation=10, random_state=0)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    X[::2, 0] = X[0] = np.nan
    model = EvolvedClustering(**SMALL_SEARCH).fit(X)
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(y, model.labels_) > 0.95
    assert np.isfinite(model.dissimilarity_.pairwise(X)).all()


def test_sampling_keeps_small_cluster_of_large_table():
    X, y = make_blobs([30_000, 30_000, 60], centers=[[0, 0, 0], [9, 0, 0], [0, 14, 0]], random_state=0)
    labels = EvolvedClustering(**SMALL_SEARCH).fit_predict(X)
    assert adjusted_rand_score(y, labels) > 0.99
    assert sorted(np.bincount(labels))[0] == 60


def test_informative_columns_of_wide_table_are_selected():
    X, y = datasets.generate("blobs", 120, 8, 3, separation=10, random_state=0)
    model = EvolvedClustering(3, **SMALL_SEARCH).fit(datasets.add_noise_columns(X, 1500, 0))
    assert adjusted_rand_score(y, model.labels_) > 0.95
    assert max(model.dissimilarity_.columns) < 8


def test_y_is_ignored_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), EvolvedClustering(2, **SMALL_SEARCH))
    np.testing.assert_array_equal(clone(pipeline).fit_predict(BLOBS, BLOB_LABELS == 1), pipeline.fit_predict(BLOBS))


@pytest.mark.parametrize("column", [0, 1])
@pytest.mark.parametrize("constraint_type", ["labels", "pairs"])
def test_constraints_select_among_equally_good_partitions(column, constraint_type):
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 2, (200, 2))
    true_labels, pairs = bits[:, column], rng.permutation(200)[:40].reshape(-1, 2)
    is_same_cluster = true_labels[pairs[:, 0]] == true_labels[pairs[:, 1]]
    constraints = {
        "labels": {"known_labels": np.where(np.arange(200) < 16, np.array(["a", "b"])[true_labels], None)},
        "pairs": {"must_link": pairs[is_same_cluster], "cannot_link": pairs[~is_same_cluster]},
    }
    labels = EvolvedClustering(2, **SMALL_SEARCH).fit_predict(
        8 * bits + rng.normal(size=(200, 2)), **constraints[constraint_type]
    )
    assert adjusted_rand_score(true_labels, labels) == 1


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"must_link": [(0, 1), (1, 2)], "cannot_link": [(0, 2)]}, "cannot_link .* rows 0 and 2"),
        ({"must_link": [(0, 1)], "known_labels": [0, 1] + [-1] * 238}, "known_labels differ"),
        ({"cannot_link": [(0, 1)], "known_labels": [4, 4] + [-1] * 238}, "cannot_link .* rows 0 and 1"),
        ({"known_labels": [0, 1, 2, 3] * 60}, "holds 4 classes"),
        ({"known_labels": [0, 1]}, "one entry for each of the 240 rows"),
        ({"must_link": [(0, 240)]}, "names row 240"),
        ({"must_link": [0, 1]}, "pairs of row positions"),
    ],
)
def test_invalid_constraints_raise(constraints, message):
    with pytest.raises(ValueError, match=message):
        EvolvedClustering(3).fit(BLOBS, **constraints)


@pytest.mark.parametrize(
    ("X", "parameters", "message"),
    [
        (np.empty((0, 2)), {}, "0 sample"),
        ([[1, 2]], {}, "1 sample"),
        (np.ones((9, 2)), {}, "constant"),
        ([[1, 2], [np.inf, 3]], {}, "infinity"),
        (BLOBS[:4], {"n_clusters": 5}, "more than the table's 4 rows"),
        (BLOBS[[0, 1] * 30], {"n_clusters": 3}, "2 distinct rows"),
        (BLOBS, {"n_clusters": 2.5}, "n_clusters must be an integer"),
        (BLOBS, {"clusterer": "k-means"}, "Did you mean 'kmeans'"),
        (BLOBS, {"clusterer": KMeans()}, "KMeans cannot cluster under a formula"),
        (BLOBS, {"clusterer": AgglomerativeClustering(), "generations": 0}, "Ward"),
        (BLOBS, {"fitness": "silhuette"}, "Did you mean 'silhouette'"),
        (BLOBS, {"initial_formulas": ["d5"]}, "past the last column"),
        (BLOBS, {"crossover_probability": 0.9}, "mutation_probability must be a number from 0 to 0.1"),
        (BLOBS, {"n_jobs": 0}, "n_jobs"),
        (BLOBS, {"n_clusters": (5, 3)}, r"two integers \(min, max\)"),
        (BLOBS, {"n_clusters": 4, "min_share": 0.3}, "min_share must be a number from 0 to 0.25"),
    ],
)
def test_invalid_input_raises(X, parameters, message):
    with pytest.raises(ValueError, match=message):
        EvolvedClustering(**parameters).fit(X)


@pytest.mark.parametrize(("n_rows", "n_clusters"), [(2, 1), (2, 2), (3, 2), (5, 5), (12, 3)])
def test_tiny_tables_give_requested_n_clusters(n_rows, n_clusters):
    assert len(set(EvolvedClustering(n_clusters, **SMALL_SEARCH).fit_predict(BLOBS[:n_rows]))) == n_clusters


def test_initial_formulas_accepts_list_dissimilarity_or_series():
    first, *others = (
        EvolvedClustering(3, initial_formulas=formula, **SMALL_SEARCH).fit(BLOBS).formulas_
        for formula in (["d0 + 2*d1"], Dissimilarity.parse("d0 + 2*d1"), pd.Series(["d0 + 2*d1"]))
    )
    assert all(first.equals(other) for other in others)


def augment_table(X, augmentation):
    rng, n_rows = np.random.default_rng(0), len(X)
    extra_columns = {
        "a column in other units": (2.54 * X[:, :1] + 3).round(1),
        "a mostly missing column": np.where(rng.random((n_rows, 1)) < 0.95, np.nan, rng.normal(size=(n_rows, 1))),
        "one-hot columns": np.eye(4)[rng.integers(4, size=n_rows)],
        "zero-inflated columns": (rng.random((n_rows, 3)) < 0.4) * rng.normal(8, 1, (n_rows, 3)),
    }
    return np.repeat(X, 4, axis=0) if augmentation == "repeated rows" else np.hstack([X, extra_columns[augmentation]])


@pytest.mark.filterwarnings("ignore::symdis.NoStructureWarning")
@pytest.mark.parametrize(
    "augmentation",
    ["repeated rows", "a column in other units", "a mostly missing column", "one-hot columns", "zero-inflated columns"],
)
def test_duplicates_imputation_and_discreteness_add_no_clusters(augmentation):
    noise = np.random.default_rng(1).normal(size=(200, 3))
    models = (EvolvedClustering(generations=0).fit(augment_table(X, augmentation)) for X in (noise, BLOBS))
    assert [model.n_clusters_ for model in models] == [1, 3]


def test_curves_in_many_columns_are_not_split():
    X, y = datasets.generate("curves", 900, 30, 2, separation=6, random_state=0)
    assert adjusted_rand_score(y, EvolvedClustering(generations=0).fit_predict(X)) == 1


def test_wide_noise_has_no_structure():
    with pytest.warns(NoStructureWarning):
        EvolvedClustering(generations=0).fit(np.random.default_rng(0).normal(size=(200, 5_000)))


def test_two_groups_on_rating_scale_are_recovered():
    rng, group = np.random.default_rng(0), np.arange(60) % 2
    X = np.where(group[:, None], rng.integers(1, 3, (60, 3)), rng.integers(4, 6, (60, 3)))
    assert adjusted_rand_score(group, EvolvedClustering(**SMALL_SEARCH).fit_predict(X)) == 1


def test_outlier_rows_form_no_cluster():
    outliers = np.random.default_rng(0).normal(0, 300, (3, 2))
    assert (
        adjusted_rand_score(
            BLOB_LABELS, EvolvedClustering(3, **SMALL_SEARCH).fit_predict(np.vstack([BLOBS, outliers]))[:-3]
        )
        == 1
    )


@pytest.mark.parametrize(
    ("n_blobs", "parameters", "message"),
    [
        (2, {}, "n_clusters_=2 equals the default upper bound"),
        (8, {"n_clusters": (6, 8)}, "n_clusters_=8 equals the upper bound of the range"),
        (3, {"n_clusters": (2, 5), "min_share": 0.3}, "n_clusters_=3 equals the upper bound that min_share implies"),
    ],
)
def test_n_clusters_at_upper_bound_warns(n_blobs, parameters, message):
    X, _ = make_blobs(5 * n_blobs, centers=50.0 * np.eye(n_blobs), shuffle=False, random_state=0)
    with pytest.warns(CountCappedWarning, match=message):
        assert EvolvedClustering(**parameters, generations=0).fit(X).count_capped_


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_clusters", [3, (2, 4)])
def test_n_clusters_that_is_given_or_below_upper_bound_does_not_warn(n_clusters):
    model = EvolvedClustering(n_clusters, generations=0).fit(BLOBS)
    assert (model.n_clusters_, model.count_capped_, model.has_structure_) == (3, False, True)


@pytest.mark.parametrize("n_clusters", [3, (3, 8)])
def test_noise_keeps_requested_clusters_and_warns(n_clusters):
    with pytest.warns(NoStructureWarning, match="clusters that n_clusters requires"):
        model = EvolvedClustering(n_clusters, generations=0).fit(np.random.default_rng(0).normal(size=(200, 3)))
    assert model.n_clusters_ >= 3
    assert model.has_structure_ is False


def test_has_structure_is_none_without_a_test():
    assert EvolvedClustering.paper("kmeans", 3, population_size=4, generations=0).fit(BLOBS).has_structure_ is None


@pytest.mark.parametrize(
    ("name", "options", "min_ari"),
    [("baskets", {"n_clusters": 3}, 1), ("one_hot", {}, 0.95), ("hours", {"cyclic": {"hour": 24}}, 1)],
)
def test_tables_that_need_derived_features_are_clustered(name, options, min_ari):
    frame = pd.read_csv(Path(__file__).parent / "cases" / f"{name}.csv")
    model = EvolvedClustering(exclude=["group"], random_state=0, **options).fit(frame)
    assert model.n_clusters_ == 3
    assert adjusted_rand_score(frame["group"], model.labels_) >= min_ari


def test_correlated_categorical_columns_determine_clusters():
    frame = pd.DataFrame({"colour": ["red", "blue"] * 10, "size": ["S", "L"] * 10, "route": list("aabb") * 5})
    assert adjusted_rand_score(frame["colour"], EvolvedClustering(**SMALL_SEARCH).fit_predict(frame)) == 1


def test_seeds_agree_and_later_generations_shorten_formula():
    X, _ = datasets.generate("blobs", 300, 30, 3, separation=14, random_state=0)
    first, *others = (EvolvedClustering(random_state=seed).fit(X) for seed in range(3))
    assert min(adjusted_rand_score(first.labels_, other.labels_) for other in others) > 0.97
    assert first.history_["best_size"].iloc[-1] <= first.history_["best_size"].iloc[0] / 2


def test_alternatives_cover_range_and_meet_min_share(tmp_path):
    X, _ = make_blobs([200, 150, 100, 8], centers=[[0, 0], [9, 0], [0, 9], [30, 30]], random_state=0)
    model = EvolvedClustering((3, 6), min_share=0.05, **SMALL_SEARCH).fit(X)
    model.save(tmp_path / "model.json")
    table = model.alternatives_
    assert sorted(table.index) == [3, 4, 5, 6]
    assert table.index[table["chosen"]].tolist() == [model.n_clusters_] == [3]
    for n_clusters, sizes in table["sizes"].items():
        labels = load(tmp_path / "model.json").alternative(n_clusters).predict(X)
        assert tuple(np.bincount(labels[labels >= 0])) == sizes
        assert len(sizes) == n_clusters
        assert min(sizes) >= 0.05 * len(X)
    with pytest.raises(ValueError, match=r"n_clusters must be one of \[3, 4, 5, 6\]"):
        model.alternative(7)


@pytest.mark.filterwarnings("ignore::symdis.CountCappedWarning")
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("max_deferred_cells", [0, 10**6])
def test_alternative_equals_fit_with_its_n_clusters(is_weighted, max_deferred_cells, monkeypatch):
    monkeypatch.setattr(evolved, "MAX_DEFERRED_CELLS", max_deferred_cells)
    X = load_iris().data
    weights = 1.0 + np.arange(len(X)) % 4 if is_weighted else None
    mutable_table = X.copy()
    model = EvolvedClustering((2, 4), generations=2, random_state=1).fit(mutable_table, sample_weight=weights)
    mutable_table[:] = 0
    model.set_params(random_state=2, clusterer="graph")
    assert list(model.alternatives_) == ["sizes", "score", "agreement", "chosen"]
    assert sorted(model.alternatives_.index) == [2, 3, 4]
    for n_clusters, sizes in model.alternatives_["sizes"].items():
        expected = EvolvedClustering(n_clusters, generations=2, random_state=1).fit(X, sample_weight=weights)
        assert model.alternative(n_clusters).dissimilarity_ == expected.dissimilarity_
        np.testing.assert_array_equal(model.alternative(n_clusters).labels_, expected.labels_)
        assert sizes == tuple(np.bincount(expected.labels_))


def test_each_alternative_is_fitted_once_on_first_use(monkeypatch):
    searched_counts, reproduce_consensus = [], search.reproduce_consensus

    def record_search(sample, selection, settings, n_clusters, options):
        searched_counts.append(n_clusters)
        return reproduce_consensus(sample, selection, settings, n_clusters, options)

    monkeypatch.setattr(search, "reproduce_consensus", record_search)
    model = EvolvedClustering((2, 4), generations=0).fit(BLOBS)
    model.fit(BLOBS, previous=model).predict(BLOBS)
    assert searched_counts == [3, 3]
    alternative = model.alternative(4)
    assert searched_counts == [3, 3, 4]
    restored = pickle.loads(pickle.dumps(model))
    assert searched_counts == [3, 3, 4, 2]
    assert model.alternative(4) is alternative
    assert restored.alternatives_.equals(model.alternatives_)
    assert "_deferred_models" not in vars(restored)
    assert model.set_params(n_clusters=2).fit(BLOBS).alternatives_.index.tolist() == [2]


def test_alternatives_exist_without_structure():
    X = np.random.default_rng(0).normal(size=(200, 3))
    with pytest.warns(NoStructureWarning, match="alternatives_"):
        model = EvolvedClustering(**SMALL_SEARCH).fit(X)
    n_clusters = model.alternatives_.index[1]
    assert len(set(model.alternative(n_clusters).labels_)) == n_clusters > 1


def test_infeasible_min_share_gives_one_cluster():
    flag = np.arange(100) < 3
    with pytest.warns(NoStructureWarning):
        assert (
            EvolvedClustering(min_share=0.1, **SMALL_SEARCH).fit(np.column_stack([flag, flag]) * 1.0).n_clusters_ == 1
        )


def test_sample_weight_determines_clusters():
    X, y = make_blobs(400, centers=[[0, 0], [9, 0], [0, 40], [9, 40]], random_state=0)
    unweighted, weighted = (
        EvolvedClustering(2, **SMALL_SEARCH).fit(X, sample_weight=weights) for weights in (None, 1.0 * (y < 2))
    )
    assert adjusted_rand_score(y < 2, unweighted.labels_) == 1
    assert adjusted_rand_score(y[y < 2], weighted.labels_[y < 2]) == 1


def test_refit_keeps_previous_clusters_and_reports_new_one():
    previous = EvolvedClustering(**SMALL_SEARCH).fit(BLOBS)
    new_rows = np.random.default_rng(0).normal([12, 12], 1, (50, 2))
    model = EvolvedClustering(**SMALL_SEARCH).fit(np.vstack([new_rows, BLOBS]), previous=previous)
    np.testing.assert_array_equal(model.labels_, np.append([3] * 50, previous.labels_))
    assert model.changes_["change"].tolist() == ["kept"] * 3 + ["appeared"]


def test_initial_formula_may_have_derived_features():
    X, y = datasets.generate("ratios", 200, 2, 3, separation=9, random_state=0)
    initial_formula = "d[log(x0)] + d[log(x1)]"
    model = EvolvedClustering.paper("kmeans", 3, initial_formulas=[initial_formula], population_size=2, generations=0)
    model.set_params(fitness=lambda rows, labels: adjusted_rand_score(y, labels)).fit(X)
    assert model.fitness_ == 1
    np.testing.assert_allclose(model.dissimilarity_.pairwise(X), Dissimilarity.parse(initial_formula).pairwise(X))


def test_alternatives_share_one_drift_baseline():
    model = EvolvedClustering((2, 4), **SMALL_SEARCH).fit(BLOBS)
    assert len(model.alternatives_) > 1
    assert all(model.alternative(n_clusters).baseline_ is model.baseline_ for n_clusters in model.alternatives_.index)


def test_recluster_and_prune_build_no_profiles(monkeypatch):
    model = EvolvedClustering(3, **SMALL_SEARCH).fit(BLOBS)
    monkeypatch.delattr(ClusterProfiles, "from_labels")
    assert adjusted_rand_score(BLOB_LABELS[::2], model.recluster(BLOBS, np.arange(0, len(BLOBS), 2))) == 1
    assert model.prune(BLOBS).columns == {0, 1}


def test_warning_points_to_caller_of_fit():
    with pytest.warns(NoStructureWarning) as records:
        EvolvedClustering(generations=0).fit(np.random.default_rng(0).normal(size=(200, 3)))
    assert records.pop(NoStructureWarning).filename == __file__
