"""`candidates_`, `select_candidate` and `refine_clusters`."""

import json
import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from symdis import EvolvedClustering, NoStructureWarning, load
from symdis.ensemble.association import follows_column, summarize_columns
from symdis.ensemble.candidates import MAX_CANDIDATE_ARI, PartitionPool
from symdis.ensemble.queries import PairLearner
from symdis.estimators import evolved
from symdis.evolution import search

ROW_COUNT = 180
BATCH, PLAN = np.arange(ROW_COUNT) % 3, np.arange(ROW_COUNT) // 3 % 2
NOISE = np.random.default_rng(0).normal(size=(ROW_COUNT, 8))
# Six columns separate three batches, and two separate the plans.
TABLE = pd.DataFrame(NOISE + np.hstack([9 * np.eye(3)[BATCH].repeat(2, axis=1), 6 * np.c_[PLAN, PLAN]]))
TABLE = TABLE.set_axis([*"abcdef", "calls", "minutes"], axis=1).assign(batch=np.array([*"xyz"])[BATCH])
PARAMETERS = {"generations": 0, "exclude": ["batch"], "random_state": 0}


def compare_plans(first, second):
    return PLAN[first] == PLAN[second]


@pytest.fixture(scope="module")
def model():
    return EvolvedClustering((2, 3), **PARAMETERS).fit(TABLE)


@pytest.fixture(scope="module")
def refined(model):
    return model.refine_clusters(TABLE, compare_plans)


pytestmark = pytest.mark.filterwarnings("ignore::symdis.CountCappedWarning")


def test_candidates_are_distinct_and_need_no_search(monkeypatch):
    model = EvolvedClustering(3, **PARAMETERS).fit(TABLE)
    assert "candidates_" not in vars(model)
    monkeypatch.setattr(search, "evolve_formulas", lambda *_: pytest.fail("A formula was evolved."))
    labels = pickle.loads(pickle.dumps(model)).get_candidate_labels(TABLE)
    assert labels.equals(model.get_candidate_labels())
    assert set(model.candidates_["n_clusters"]) == {3}
    np.testing.assert_array_equal(labels[0], model.labels_[labels.index])
    assert max(adjusted_rand_score(labels[a], labels[b]) for a, b in combinations(labels, 2)) <= MAX_CANDIDATE_ARI


def test_candidate_on_other_columns_has_its_own_formula(model):
    table = model.describe_candidates(TABLE, ["batch"])
    assert table.loc[0, "note"] == "follows batch"
    index = table.index[table["note"].str.startswith("restates") & (table["n_clusters"] == 2)][0]
    assert set(table.loc[index, "leading_columns"]) == {"calls", "minutes"}
    selected = model.select_candidate(index)
    assert adjusted_rand_score(PLAN, selected.predict(TABLE)) > 0.95
    assert selected.dissimilarity_.columns <= {6, 7}
    assert (selected.is_steered, model.is_steered) == (True, False)
    assert selected.candidates_["chosen"].idxmax() == index
    assert selected.select_candidate(0).dissimilarity_ == model.dissimilarity_
    assert model.select_candidate(0) is model
    with pytest.raises(ValueError, match="index must be"):
        model.select_candidate(len(table))


def test_saved_model_lists_candidates_and_selects_them_with_the_table(model, tmp_path):
    expected = model.select_candidate(1)
    model.save(tmp_path / "model.json")
    fitted = json.loads((tmp_path / "model.json").read_text())["fitted"]
    assert not [name for name in fitted if name.startswith("_")]
    loaded = load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(loaded.candidates_, model.candidates_)
    assert loaded.select_candidate(1, TABLE).dissimilarity_ == expected.dissimilarity_
    assert model.select_candidate(1).dissimilarity_ == expected.dissimilarity_
    with pytest.raises(ValueError, match="Pass that table as X"):
        loaded.select_candidate(1)
    with pytest.raises(ValueError, match="X must be the training table"):
        loaded.select_candidate(1, TABLE[::-1])


def test_model_of_a_large_table_keeps_no_rows(monkeypatch):
    monkeypatch.setattr(evolved, "MAX_DEFERRED_CELLS", 0)
    X = sparse.csr_array(TABLE.drop(columns="batch").to_numpy())
    model = EvolvedClustering(2, generations=0, random_state=0).fit(X)
    assert "_deferred_models" not in vars(model)
    assert model.select_candidate(1, X).n_clusters_ == 2
    assert model.compare_rows(X, 0, 1).loc["x6"].tolist() == TABLE["calls"][:2].tolist()


def test_candidates_exist_without_structure():
    with pytest.warns(NoStructureWarning, match="candidates_"):
        model = EvolvedClustering((1, 3), generations=0, random_state=0).fit(NOISE[:, :3])
    assert model.candidates_.loc[0, "n_clusters"] == 1
    assert model.select_candidate(1).n_clusters_ == model.candidates_.loc[1, "n_clusters"] > 1
    refined = model.refine_clusters(NOISE[:, :3], lambda first, second: NOISE[first, 1] * NOISE[second, 1] > 0)
    assert refined.candidates_.loc[0, "leading_columns"] == ("x1",)


def test_answers_select_the_partition_and_its_formula(model, refined):
    assert adjusted_rand_score(BATCH, model.labels_) == 1
    assert adjusted_rand_score(PLAN, refined.labels_) > 0.95
    assert refined.dissimilarity_.columns <= {6, 7}
    assert (len(refined.answers_), model.answers_) == (20, None)


def test_a_wrong_first_answer_is_outweighed(model):
    is_wrong = iter([True] + 19 * [False])
    refined = model.refine_clusters(TABLE, lambda first, second: compare_plans(first, second) != next(is_wrong))
    assert adjusted_rand_score(PLAN, refined.labels_) > 0.95


def test_saved_answers_give_the_same_model(model, refined, tmp_path):
    refined.answers_.to_csv(tmp_path / "answers.csv")
    replayed = model.refine_clusters(TABLE, answers=pd.read_csv(tmp_path / "answers.csv"))
    assert replayed.dissimilarity_ == refined.dissimilarity_
    refined.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert loaded.answers_.equals(refined.answers_)
    assert loaded.select_candidate(1, TABLE).dissimilarity_ == refined.select_candidate(1).dissimilarity_


def test_interrupt_keeps_the_answers_and_a_later_call_continues(model, refined):
    pairs = []

    def interrupt_fourth_query(first, second):
        pairs.append((first, second))
        if len(pairs) == 4:
            raise KeyboardInterrupt
        return compare_plans(first, second)

    interrupted = model.refine_clusters(TABLE, interrupt_fourth_query)
    assert len(interrupted.answers_) == 3
    assert interrupted.refine_clusters(TABLE, compare_plans, 17).answers_.equals(refined.answers_)


def test_skipped_rows_are_not_asked_again_and_change_nothing(model):
    skipped = model.refine_clusters(TABLE, lambda first, second: None, 5)
    assert len({*skipped.answers_["first"], *skipped.answers_["second"]}) == 10
    assert skipped.dissimilarity_ == model.dissimilarity_
    assert not skipped.is_steered


def test_answers_on_rows_outside_the_sample_count():
    model = EvolvedClustering((2, 3), sample_size=90, **PARAMETERS).fit(TABLE)
    rows = np.setdiff1d(np.arange(ROW_COUNT), model.get_candidate_labels().index)[:10]
    answers = [(first, second, compare_plans(first, second)) for first, second in combinations(rows, 2)]
    assert adjusted_rand_score(PLAN, model.refine_clusters(TABLE, answers=answers).labels_) > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "oracle must be"),
        ({"oracle": lambda first, second: "no"}, "True, False or None; got 'no'"),
        ({"oracle": compare_plans, "max_queries": -1}, "max_queries"),
        ({"answers": [(0, ROW_COUNT, True)]}, "row index in answers"),
        ({"answers": [(0, 1)]}, r"\(first, second, same\)"),
    ],
)
def test_invalid_arguments_are_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.refine_clusters(TABLE, **arguments)


def test_answers_create_a_partition_that_the_pool_lacks():
    groups = np.arange(120) % 4
    points = 10 * np.eye(4)[groups] + NOISE[:120, :4]
    expected = np.array([0, 0, 1, 2])[groups]
    partitions = np.array([groups, groups % 2])
    learner = PairLearner(PartitionPool(partitions, np.zeros(2), points, np.zeros((120, 1)), range(2, 9), 0))
    for _ in range(20):
        first, second = learner.select_pair()
        learner.add_answer(first, second, bool(expected[first] == expected[second]))
    np.testing.assert_array_equal(learner.build_posterior_pool().partitions[0], expected)


def test_a_numeric_column_is_restated_only_if_the_others_are_unrelated():
    separated, is_categorical = NOISE[:, :3] + 9 * PLAN[:, None], np.zeros(3, bool)
    assert summarize_columns(separated, is_categorical, PLAN).restated == []
    assert summarize_columns(np.c_[NOISE[:, 3:5], separated[:, 0]], is_categorical, PLAN).restated == [2]
    assert summarize_columns(np.c_[separated[:, :2], PLAN], is_categorical, PLAN).restated == [2]


def test_a_partition_follows_related_columns_but_no_identifier():
    assert follows_column(pd.Series(NOISE[:, 0] + 5 * PLAN), PLAN)
    assert not follows_column(pd.Series(BATCH), PLAN)
    assert not follows_column(pd.Series(np.arange(ROW_COUNT).astype(str)), PLAN)
