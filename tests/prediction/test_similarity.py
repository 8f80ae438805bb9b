import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from symdis import DissimilarityClustering, ManyViewClustering
from symdis.prediction import predictor

VALUES = np.random.default_rng(0).poisson(3, (120, 3)).astype(float)  # has tied distances


@pytest.fixture(scope="module")
def model():
    return DissimilarityClustering("d0 + 2*d[log(x1 + 1)]", n_clusters=3).fit(VALUES)


@pytest.mark.parametrize("convert", [np.asarray, sparse.coo_array, pd.DataFrame, np.ndarray.tolist])
def test_neighbors_match_the_sorted_pairwise_distances(model, convert, monkeypatch):
    monkeypatch.setattr(predictor, "MAX_BLOCK_ROWS", 32)
    distances = model.dissimilarity_.pairwise(VALUES[[50]], VALUES)[0]
    expected = [index for index in np.argsort(distances.round(7), kind="stable") if index != 50][:40]
    neighbors = model.find_neighbors(convert(VALUES), 50, n_neighbors=40)
    assert neighbors["row"].tolist() == neighbors.index.tolist() == expected
    np.testing.assert_allclose(neighbors["distance"], distances[expected], atol=1e-8)
    assert neighbors["cluster"].tolist() == model.labels_[expected].tolist()


def test_unseen_levels_match_across_blocks(monkeypatch):
    monkeypatch.setattr(predictor, "MAX_BLOCK_ROWS", 2)
    model = DissimilarityClustering("manhattan", n_clusters=2).fit(
        pd.DataFrame({"spend": VALUES[:, 0], "plan": ["basic", "plus"] * 60})
    )
    rows = pd.DataFrame({"spend": 3, "plan": ["new", "basic", "max", "plus", "gold", "new"]}, list("abcdef"))
    assert model.find_neighbors(rows, 0, 2)["distance"].to_dict() == {"f": 0, "b": 1}


def test_rows_without_values_are_skipped_and_arguments_are_validated(model):
    rows = [[1, 1, 1], [np.nan, np.nan, 1], [2, np.nan, 1]]
    assert model.find_neighbors(rows, -1)["row"].tolist() == [0]
    assert model.find_neighbors(rows[:1], 0).empty
    for arguments, message in (((1,), "no value"), ((3,), "index must"), (("a",), "index must"), ((0, 0), "n_neigh")):
        with pytest.raises(ValueError, match=message):
            model.find_neighbors(rows, *arguments)


def test_memory_does_not_grow_with_the_row_count(model, monkeypatch):
    monkeypatch.setattr(predictor, "MAX_BLOCK_ROWS", 2_000)
    rows = np.tile(VALUES, (1_000, 1)).astype(np.int8)
    model.find_neighbors(rows[:9], 0)
    tracemalloc.start()
    model.find_neighbors(rows, 0)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 8 * len(rows)


def test_a_many_view_model_finds_a_duplicate_row():
    values = np.random.default_rng(0).normal(np.arange(60)[:, None] % 2 * 5, size=(60, 4))
    values[41] = values[7]
    tables = [values[:, :2], values[:, 2:]]
    model = ManyViewClustering(2, population_size=4, generations=1, random_state=0).fit(tables)
    assert model.find_neighbors(tables, 7, 1)[["row", "distance"]].to_numpy().tolist() == [[41, 0]]
