"""Each stored statistic of a default model hides the values of fewer than five rows."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from symdis import DissimilarityClustering, EvolvedClustering
from symdis.data.schema import Schema
from symdis.evolution.features import FeatureLibrary
from symdis.evolution.inputs import build_search_input
from symdis.evolution.sample import FeatureSpec, GuidedSample
from symdis.formula.features import Level, Log, collect_dependencies
from symdis.prediction.predictor import RevealingModelWarning

FAST_PARAMETERS = {"generations": 1, "random_state": 0, "n_jobs": 1}


def make_table(outlier=None):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 3)) + 8 * (np.arange(120) % 2)[:, None]
    if outlier is not None:
        X[17, 0] = outlier
    return X


def read_saved_text(model, tmp_path):
    if isinstance(model, EvolvedClustering):
        for n_clusters in {model.n_clusters_, *model.alternatives_.index}:
            model.alternative(n_clusters).history_["seconds"] = 0.0
    with warnings.catch_warnings(action="error", category=RevealingModelWarning):
        model.save(tmp_path / "model.json")
    return (tmp_path / "model.json").read_text()


@pytest.mark.parametrize(
    "model",
    [
        EvolvedClustering(2, **FAST_PARAMETERS),
        EvolvedClustering(**FAST_PARAMETERS),
        DissimilarityClustering(),
        *(DissimilarityClustering(clusterer=name, n_clusters=3) for name in ("kmeans", "mixture", "robust_linkage")),
    ],
    ids=repr,
)
def test_a_saved_model_does_not_depend_on_an_outliers_value(model, tmp_path):
    first, second = (read_saved_text(clone(model).fit(make_table(value)), tmp_path) for value in (1234.567, 1301.234))
    assert first == second


@pytest.mark.parametrize(
    "model", [EvolvedClustering(2, **FAST_PARAMETERS), DissimilarityClustering(n_clusters=2)], ids=repr
)
@pytest.mark.parametrize("other_rows", [0.0, np.nan])
def test_a_saved_model_does_not_depend_on_a_columns_only_value(model, other_rows, tmp_path):
    texts = []
    for value in (0.3123, 0.3456):
        column = np.where(np.arange(120) == 17, value, other_rows)
        texts.append(read_saved_text(clone(model).fit(np.column_stack([make_table(), column])), tmp_path))
    assert texts[0] == texts[1]


def test_centres_of_two_partitions_do_not_give_the_row_in_which_they_differ():
    X = np.random.default_rng(0).normal(size=(100, 40))
    full_model, reduced_model = (DissimilarityClustering(n_clusters=1).fit(rows) for rows in (X, X[1:]))
    for read_mean in (lambda model: model.centres().to_numpy()[0], lambda model: model.classifier_.points[0]):
        assert np.std(100 * read_mean(full_model) - 99 * read_mean(reduced_model) - X[0]) > 1


def test_a_logarithm_does_not_give_its_columns_minimum():
    X = np.exp(1.5 * make_table() - 7 * (np.arange(120) % 2)[:, None]) + np.array([0, 50, -3])
    model = EvolvedClustering(2, **FAST_PARAMETERS).fit(X)
    logarithms = [
        dependency for dependency in collect_dependencies(model.dissimilarity_.features) if isinstance(dependency, Log)
    ]
    assert logarithms
    for logarithm in logarithms:
        assert logarithm.floor - logarithm.shift != pytest.approx(X[:, logarithm.feature.column].min(), rel=1e-4)


def test_no_axis_has_a_weight_for_a_level_of_one_row():
    X = pd.DataFrame(make_table(), columns=["a", "b", "c"]).assign(plan=["x", "y"] * 60)
    X.loc[17, "plan"] = "rare"
    sample = GuidedSample(
        build_search_input(X, schema := Schema.infer(X), max_clusters=2, initial_formulas=()),
        EvolvedClustering(2)._build_settings(),
        drop_outliers=False,
    )
    library = FeatureLibrary(sample, sample.row_indices[sample.scoring_subset.rows] % 2)
    features = library.get_matrix(FeatureSpec(n_axis_inputs=4, n_classes=2)).build_features()
    levels = {
        schema[3].levels[dependency.code]
        for dependency in collect_dependencies(features)
        if isinstance(dependency, Level)
    }
    assert levels == {"x", "y"}


def test_a_heavily_weighted_row_is_not_its_clusters_centre():
    X, weights = make_table(), np.where(np.arange(120) == 17, 1e6, 1)
    model = DissimilarityClustering(n_clusters=2).fit(X)
    model._fit_summaries(X, weights)
    assert np.abs(model.centres().to_numpy() - X[17]).min() > 1e-3


def test_rule_thresholds_are_round_where_clusters_touch():
    X = pd.DataFrame({"x": np.random.default_rng(0).uniform(0, 100, 1500)})
    table = DissimilarityClustering(n_clusters=3).fit(X).describe()
    assert all(re.fullmatch(r"\d+", number) for number in re.findall(r"[\d.]+", " ".join(table["rule"])))
    assert table[["precision", "recall"]].min(axis=None) > 0.95


def test_a_table_in_which_only_an_outlier_varies_is_clustered(tmp_path):
    X = np.zeros((60, 2))
    X[7] = 1234.567, -98.765
    for model in (EvolvedClustering(2, **FAST_PARAMETERS), DissimilarityClustering(n_clusters=2)):
        assert np.count_nonzero(model.fit(X).labels_ == model.labels_[7]) == 1
        assert not re.search(r"123[45]\.|98\.[78]", read_saved_text(model, tmp_path))


def test_outliers_in_one_direction_keep_separate_clusters():
    X = make_table(490.1)
    X[18, 0] = 7363.5
    for model in (DissimilarityClustering(n_clusters=3), DissimilarityClustering("manhattan", n_clusters=3)):
        assert sorted(np.bincount(model.fit(X).labels_)) == [1, 1, 118]


def test_n_clusters_is_met_when_it_needs_an_outlier_cluster():
    X = (np.arange(60.0) % 2)[:, None] * [1, 0]
    X[7, 1] = 1234.567
    assert sorted(np.bincount(EvolvedClustering(3, **FAST_PARAMETERS).fit(X).labels_)) == [1, 29, 30]


def test_the_published_protocol_warns_of_its_exact_statistics(tmp_path):
    model = EvolvedClustering.paper(n_clusters=2, population_size=8, **FAST_PARAMETERS).fit(make_table())
    with pytest.warns(RevealingModelWarning, match="guided=False"):
        model.save(tmp_path / "model.json")
