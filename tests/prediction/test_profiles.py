import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from symdis.data.schema import Schema
from symdis.prediction.profiles import ClusterProfiles


def compute_profiles(X, labels, weights=None, **column_parameters):
    schema = Schema.infer(X, **column_parameters)
    labels = np.asarray(labels)
    profiles = ClusterProfiles.from_labels(schema, schema.encode(X), labels, np.unique(labels[labels >= 0]), weights)
    return profiles.to_frame(), profiles.to_centre_frame(schema)


def evaluate_rule(rule, frame):
    """Return the row mask of the printed `rule`."""
    is_covered = pd.Series(True, frame.index)
    for condition in rule.split(" and "):
        name, operator, operand = re.fullmatch(r"(\w+) (>|<=|is not|is) (.*)", condition).groups()
        if operator in (">", "<="):
            is_covered &= frame.eval(f"{name} {operator} {operand.replace(',', '')}")
        else:
            matches = frame[name].isna() if operand == "missing" else frame[name] == operand.strip('"')
            is_covered &= matches == (operator == "is")
    return is_covered.to_numpy()


@pytest.fixture
def customers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "income": rng.lognormal(10.5, 0.5, 900).round(),
            "age": rng.integers(18, 80, 900),
            "plan": rng.choice(["basic", "plus", "max"], 900, p=[0.5, 0.3, 0.2]),
            "noise": rng.normal(size=900),
        }
    )
    return frame, np.select([frame.plan == "max", frame.income > 45_000, frame.age > 50], [7, 2, 4], 0)


def test_rules_recover_boxes(customers):
    frame, labels = customers
    table, _ = compute_profiles(frame, labels)
    assert table.index.tolist() == [0, 2, 4, 7]
    assert table.loc[7, "rule"] == 'plan is "max"'
    assert "age > 50" in table.loc[4, "rule"]
    for cluster, rule in table["rule"].items():
        assert (evaluate_rule(rule, frame) == (labels == cluster)).all()
        assert "noise" not in rule + table.loc[cluster, "description"]


def test_precision_and_recall_are_those_of_the_printed_rule(customers):
    frame, labels = customers
    rng = np.random.default_rng(1)
    labels = np.where(rng.random(900) < 0.2, rng.choice([-1, 0, 2, 4, 7], 900), labels)
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    for cluster, row in compute_profiles(frame, labels)[0].iterrows():
        is_covered, is_member = evaluate_rule(row["rule"], frame), labels == cluster
        assert row["rule"].count(" and ") < 4
        assert (row["precision"], row["recall"]) == pytest.approx(
            (is_member[is_covered].mean(), is_covered[is_member].mean())
        )
        assert (row["size"], row["share"]) == pytest.approx((is_member.sum(), is_member.mean()))


def test_centres_are_weighted_means_and_modal_levels(customers):
    frame, labels = customers
    frame.loc[::9, "income"] = np.nan
    weights = np.random.default_rng(0).integers(1, 4, 900)
    _, centres = compute_profiles(frame, labels, weights.astype(float))
    groups = frame.loc[frame.index.repeat(weights)].groupby(labels.repeat(weights))
    np.testing.assert_allclose(centres[["income", "age"]], groups[["income", "age"]].mean(), rtol=0.02)
    assert centres["plan"].tolist() == groups["plan"].agg(lambda plans: plans.mode()[0]).tolist()


def test_descriptions_are_unique_without_their_statistics():
    x = np.arange(700.0) ** 1.1
    descriptions = compute_profiles(pd.DataFrame({"x": x}), np.arange(700) // 100)[0]["description"]
    assert descriptions.str.replace(r" \(.*?\)", "", regex=True).is_unique
    assert [descriptions[index].split()[0] for index in (0, 3, 6)] == ["low", "medium", "high"]


def test_a_cluster_is_described_by_missing_values_or_by_hours_around_midnight():
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    frame = pd.DataFrame({"hour": (8 * labels + rng.uniform(-2, 2, 300)) % 24, "score": rng.normal(size=300)})
    frame.loc[labels > 0, "score"] = np.nan
    table, centres = compute_profiles(frame, labels, cyclic={"hour": 24})
    assert table.loc[2, "rule"] == "hour is from 14 to 18"
    assert compute_profiles(frame[["hour"]], labels, cyclic={"hour": 24})[0].loc[0, "rule"] == "hour is from 22 to 2"
    assert "score is not missing" in compute_profiles(frame[["score"]], labels)[0].loc[0, "description"]
    assert min(centres.loc[0, "hour"], 24 - centres.loc[0, "hour"]) < 0.3


def test_a_cluster_under_five_rows_has_no_statistics(customers):
    frame, _ = customers
    frame.loc[0, "income"] = 987_654
    table, centres = compute_profiles(frame, np.arange(900) == 0)
    assert table[["description", "rule"]].iloc[1].tolist() == ["fewer than five rows", ""]
    assert centres.iloc[1].isna().all()


@pytest.mark.parametrize("array_type", [np.asarray, sparse.csr_array])
def test_the_informative_column_is_found_in_a_wide_table(array_type):
    rng = np.random.default_rng(0)
    X, labels = rng.poisson(0.2, (200, 900)).astype(float), np.arange(200) % 2
    X[:, 777] = 5.0 * labels
    assert compute_profiles(array_type(X), labels)[0]["rule"].tolist() == ["x777 <= 2", "x777 > 2"]


def test_a_rare_cluster_is_described_in_a_long_table():
    X = np.random.default_rng(0).normal(size=(60_000, 2))
    X[:30, 1] += 20
    table, _ = compute_profiles(X, (np.arange(60_000) < 30).astype(int))
    assert table["size"].tolist() == [59_970, 30]
    assert table["precision"].tolist() == table["recall"].tolist() == pytest.approx([1, 1])


def test_profiles_of_one_cluster_and_of_none():
    X = np.random.default_rng(0).normal(size=(20, 2))
    assert compute_profiles(X, np.zeros(20, int))[0][["description", "rule"]].to_numpy().tolist() == [
        ["all rows", "any row"]
    ]
    assert compute_profiles(X, np.full(20, -1))[0].empty


def test_redundant_columns_are_not_repeated(customers):
    frame, _ = customers
    frame["copy"] = frame["plan"].str.upper()
    table, _ = compute_profiles(frame, pd.factorize(frame["plan"])[0])
    assert not table["rule"].str.contains(" and | not ").any()
    assert not table["description"].str.contains(";").any()


@pytest.mark.parametrize(
    ("members", "others", "expected"),
    [
        ([8] * 30 + [90] * 10, [2] * 40, "high x (median 8, others 2)"),
        ([0] * 24 + [5] * 16, [0] * 40, "high x (mean 2, others 0)"),
        ([5] * 40, [0] * 20 + [10] * 20, "medium x (5, others 0 to 10)"),
    ],
)
def test_a_description_compares_with_the_other_rows(members, others, expected):
    table, _ = compute_profiles(pd.DataFrame({"x": members + others}), np.arange(80) // 40)
    assert table.loc[0, "description"] == expected


def test_an_ordinal_column_is_described_by_its_levels():
    frame = pd.DataFrame({"size": ["L"] * 30 + ["M"] * 20 + ["S"] * 30})
    table, _ = compute_profiles(frame, np.arange(80) // 40, ordinal={"size": ["S", "M", "L"]})
    assert table.loc[0, "description"] == 'high size (median "L", others "S")'
