"""`column_weights`: screening, the selected partition, the formula and validation."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from symdis import EvolvedClustering
from symdis.data.column_weights import resolve_column_weights
from symdis.data.schema import Schema
from symdis.ensemble.importance import ImportancePrior
from symdis.ensemble.representations import Representations
from symdis.ensemble.screening import ScoringSubset, select_scoring_subset

ROW_COUNT = 120
MAJOR_LABELS, MINOR_LABELS = np.arange(ROW_COUNT) % 2, np.arange(ROW_COUNT) // 2 % 2


@pytest.fixture
def table():
    """Three columns hold the major partition, and one numeric and one categorical column the minor one."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(ROW_COUNT, 5)) + 8 * np.outer(MAJOR_LABELS, [1, 1, 1, 0, 0])
    values[:, 3] += 8 * MINOR_LABELS
    return pd.DataFrame(values, columns=["a", "b", "c", "spend", "noise"]).assign(
        plan=np.array(["x", "y"])[MINOR_LABELS]
    )


def fit_model(table, column_weights, n_clusters=2, **parameters):
    return EvolvedClustering(
        n_clusters, column_weights=column_weights, generations=1, random_state=0, **parameters
    ).fit(table)


@pytest.mark.parametrize(
    ("column_weights", "expected_labels"),
    [
        ({"spend": 4}, MINOR_LABELS),
        ({"plan": 4}, MINOR_LABELS),
        ({"a": 4}, MAJOR_LABELS),
        ({"a": 0.2, "b": 0.2, "c": 0.2}, MINOR_LABELS),
    ],
)
def test_weights_select_the_partition(table, column_weights, expected_labels):
    model = fit_model(table, column_weights)
    assert adjusted_rand_score(expected_labels, model.labels_) == 1
    required_indices = {table.columns.get_loc(name) for name, weight in column_weights.items() if weight > 1}
    assert model.dissimilarity_.columns >= required_indices


def test_a_heavier_column_is_in_the_formula_even_if_it_is_not_needed(table):
    table = table[["a", "b", "c", "noise"]]
    assert "noise" not in fit_model(table, None).dissimilarity_.to_text()
    assert "noise" in fit_model(table, {"noise": 1.2}).dissimilarity_.to_text()


def test_a_weight_multiplies_the_standardized_coefficient(table):
    distances = [
        fit_model(table[["a", "spend"]], weights, n_clusters=1).dissimilarity_.pairwise([[0, 0]], np.eye(2))[0]
        for weights in (None, {"spend": 3})
    ]
    np.testing.assert_allclose(distances[1] / distances[0], [1, 3], rtol=0.01)


def test_weights_do_not_decide_the_test_for_structure(table):
    model = fit_model(table, {"noise": 20}, n_clusters=(1, 3))
    assert model.has_structure_
    assert table["noise"].groupby(model.labels_).transform("mean").var() > 0.5 * table["noise"].var()


def test_listed_columns_are_not_screened_out(table):
    sparse_column = table["spend"].where(table.index < 30)
    values = np.column_stack([table[["a", "b", "c", "noise"]], 2 * table["a"], sparse_column])
    categorical = np.zeros(6, bool)
    assert select_scoring_subset(values, categorical).columns.tolist() == [0, 1, 2]
    subset = select_scoring_subset(values, categorical, column_weights=np.array([np.nan] * 3 + [1, 2, 0.5]))
    assert subset.columns.tolist() == list(range(6))
    assert subset.weights.tolist() == [1, 1, 1, 1, 2, 0.5]


def test_representations_weight_the_right_column_of_a_mixed_table(table):
    values = np.column_stack([np.arange(ROW_COUNT) % 3, MINOR_LABELS, table["a"], table["noise"]])
    subset = ScoringSubset.from_table(values, np.array([True, True, False, False]))
    representations = Representations(subset._replace(weights=np.array([1, 1, 1, 10], np.float32)))
    for name in "standardized", "range_scaled", "dequantized", "numeric", "correspondence":
        assert abs(np.corrcoef(getattr(representations, name)[:, 0], table["noise"])[0, 1]) > 0.95, name


def test_the_prior_does_not_reward_further_clusters(table):
    subset = ScoringSubset.from_table(table[["a", "spend"]].to_numpy(), np.zeros(2, bool))
    prior = ImportancePrior(subset._replace(weights=np.array([1, 2], np.float32)))
    major, both, minor = map(prior.score_partition, (MAJOR_LABELS, 2 * MAJOR_LABELS + MINOR_LABELS, MINOR_LABELS))
    assert major < both < minor


def test_a_checkpoint_belongs_to_its_weights(table, tmp_path):
    fit_model(table, {"spend": 2}, checkpoint=tmp_path / "search.json")
    with pytest.raises(ValueError, match="other data or settings"):
        fit_model(table, {"spend": 3}, checkpoint=tmp_path / "search.json")


def test_columns_are_found_by_index_integer_label_or_one_hot_group(table):
    frame = pd.get_dummies(table[["a", "plan"]], dtype=int).rename(columns={"a": 7})
    np.testing.assert_array_equal(resolve_column_weights({7: 2, "plan_y": 3}, Schema.infer(frame)), [2, 3, 3])
    schema = Schema.infer(table[["a", "b"]].to_numpy())
    np.testing.assert_array_equal(resolve_column_weights({-1: 2}, schema), [np.nan, 2])


@pytest.mark.parametrize(
    ("column_weights", "message"),
    [
        ({"spnd": 2}, "column_weights: There is no column named 'spnd'. Did you mean 'spend'"),
        ({"spend": 0}, r"column_weights\['spend'\] must be a number from 0.01 to 100; got 0. To ignore a column"),
        ({"spend": np.nan}, "must be a number"),
        ({"spend": "2"}, "must be a number"),
        ({"noise": 2}, "lists 'noise', which is left out: excluded"),
        ([1, 2], "must map columns to weights"),
    ],
)
def test_invalid_weights_are_rejected(table, column_weights, message):
    with pytest.raises(ValueError, match=message):
        fit_model(table, column_weights, exclude=["noise"])
