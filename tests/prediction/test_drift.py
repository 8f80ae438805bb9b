import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from symdis import DissimilarityClustering
from symdis.data.schema import Schema
from symdis.prediction.drift import DriftBaseline


def generate_customers(seed, n_rows=400):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": np.where(rng.random(n_rows) < 0.05, np.nan, rng.lognormal(10, 1, n_rows)),
            "refunds": rng.lognormal(3, 1, n_rows) * (rng.random(n_rows) < 0.1),
            "balance": rng.normal(0, 300, n_rows),
            "fee": rng.choice([0.0, 9.99], n_rows),
            "children": rng.poisson(1, n_rows),
            "plan": rng.choice(["basic", "plus", "max"], n_rows, p=[0.6, 0.3, 0.1]),
        }
    )


def detect_drift(training_rows, new_rows):
    schema = Schema.infer(training_rows)
    return DriftBaseline.from_values(schema, schema.encode(training_rows)).detect_drift(schema, new_rows)


@pytest.mark.parametrize("n_rows", [30, 400])
def test_false_positive_rate_is_bounded(n_rows):
    assert (
        sum(
            len(detect_drift(generate_customers(seed, n_rows), generate_customers(seed + 99, n_rows))) > 0
            for seed in range(40)
        )
        <= 2
    )


@pytest.mark.parametrize("factor", [100, 0.01])
@pytest.mark.parametrize("column", ["income", "refunds", "balance", "fee"])
def test_a_change_of_unit_is_reported(column, factor):
    new_rows = generate_customers(1)
    new_rows[column] *= factor
    assert detect_drift(generate_customers(0), new_rows)[["column", "change"]].to_numpy().tolist() == [
        [column, "scale"]
    ]


def test_notes_give_the_change_and_quote_no_new_level():
    new_rows = generate_customers(1)
    new_rows.loc[:199, "income"] = np.nan
    new_rows.loc[:39, "plan"] = "secret"
    new_rows["children"] = 0
    new_rows["fee"] *= 100
    changes = detect_drift(generate_customers(0), new_rows).set_index("column")
    assert changes["change"].to_dict() == {
        "income": "missing",
        "fee": "scale",
        "children": "zeros",
        "plan": "categories",
    }
    assert changes.loc["income", "after"] == new_rows["income"].isna().mean()
    assert changes.loc["fee", "note"] == "fee: most values were 9.99 and are now 999, about 100 times as much."
    assert changes.loc["plan", "note"] == "plan: new levels went from 0% to 10% of the rows."


def test_a_known_level_that_grows_is_named():
    new_rows = generate_customers(1)
    new_rows.loc[:159, "plan"] = "max"
    (note,) = detect_drift(generate_customers(0), new_rows)["note"]
    assert note.startswith('plan: "max" went from')


def test_a_column_that_turns_into_text_is_reported_without_an_error():
    new_rows = generate_customers(1).astype({"fee": object, "children": str})
    new_rows.loc[3, "fee"] = "waived"
    assert detect_drift(generate_customers(0), new_rows)[["column", "change"]].to_numpy().tolist() == [["fee", "text"]]


def test_a_small_effect_in_many_rows_is_not_reported():
    new_rows = generate_customers(1, 30_000)
    new_rows["income"] *= 1.1
    assert detect_drift(generate_customers(0, 30_000), new_rows).empty


def test_absent_columns_are_skipped_unless_all_are_absent():
    assert detect_drift(generate_customers(0), generate_customers(1)[["plan", "fee"]]).empty
    with pytest.raises(ValueError, match="none of the columns"):
        detect_drift(generate_customers(0), pd.DataFrame({"other": [1, 2]}))


def test_sparse_and_dense_input_give_equal_results():
    training_rows, new_rows = (generate_customers(seed)[["refunds", "fee"]].to_numpy() for seed in (0, 1))
    changes = detect_drift(sparse.csr_array(training_rows), sparse.csr_array(new_rows * [100, 1]))
    pd.testing.assert_frame_equal(changes, detect_drift(training_rows, new_rows * [100, 1]))
    assert changes["column"].tolist() == ["x0"]


def test_skewed_columns_that_rise_by_half_are_reported():
    training_rows, new_rows = np.random.default_rng(0).lognormal(3, 1.3, (2, 1_500, 6)).round()
    changes = detect_drift(training_rows, new_rows * 1.5)
    assert changes["column"].tolist() == [f"x{index}" for index in range(6)]
    assert changes["note"].str.contains(r"about 1\.\d times as much").all()


def generate_segments(sizes, seed=0):
    labels = np.repeat(range(len(sizes)), sizes)
    centres = np.array([[10, 10], [30, 10], [10, 30], [300, 300]])
    return pd.DataFrame(np.random.default_rng(seed).normal(centres[labels]), columns=["spend", "visits"])


@pytest.fixture(scope="module")
def model():
    return DissimilarityClustering(n_clusters=3).fit(generate_segments([560, 300, 140]))


def test_a_cluster_whose_share_falls_is_reported(model):
    assert model.drift(generate_segments([550, 315, 135], seed=1)).empty
    new_rows, cluster = generate_segments([620, 330, 50], seed=1), model.labels_[-1]
    changes = model.drift(new_rows)
    assert changes[changes["change"] == "share"].to_numpy().tolist() == [
        [f"cluster {cluster}", "share", 0.14, 0.05, f"cluster {cluster}: share went from 14% to 5% of the rows."]
    ]
    shares = model.compare_shares(new_rows).loc[[*model.labels_[[0, 560, -1]], -1]]
    assert shares.to_numpy().tolist() == [[0.56, 0.62, False], [0.3, 0.33, False], [0.14, 0.05, True], [0, 0, False]]


def test_a_rise_in_unassigned_rows_is_reported(model):
    changes = model.drift(generate_segments([540, 290, 130, 40], seed=1)).set_index("column")
    assert changes.loc["no cluster", ["before", "after"]].tolist() == [0, 0.04]


def test_shares_are_omitted_if_the_labels_are_invalid(model):
    new_rows = generate_segments([620, 330, 50], seed=1)
    assert "share" not in set(model.drift(new_rows[["spend"]])["change"])
    assert "share" not in set(model.drift(new_rows.assign(spend=new_rows["spend"] * 100))["change"])


def test_training_noise_counts_as_a_share():
    X = pd.concat([generate_segments([40, 40]), pd.DataFrame({"spend": [500, -500], "visits": 0})])
    model = DissimilarityClustering(min_cluster_size=10).fit(X)
    shares = model.compare_shares(X)
    assert shares.loc[-1, "before"] > 0
    assert shares["before"].tolist() == shares["after"].tolist()
