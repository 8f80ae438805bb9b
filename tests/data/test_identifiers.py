import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from symdis import DissimilarityClustering
from symdis.data import identifiers
from symdis.data.schema import Schema

RNG = np.random.default_rng(0)
ROW_COUNT = 240
GROUPS = np.arange(ROW_COUNT) % 2
ACCOUNT_NUMBERS = RNG.choice(10**7, ROW_COUNT, replace=False) + RNG.choice([708_000_000, 770_000_000], ROW_COUNT)
VISITOR_COUNTS = np.round(RNG.normal(np.array([30_000, 120_000])[GROUPS[:40]], 5000))


def get_exclusion_reason(name, values):
    frame = pd.DataFrame({name: values, "other": np.sin(np.arange(len(values)))})
    return Schema.infer(frame).left_out.get(0)


IDENTIFIERS = [
    ("CUSTNUM", ACCOUNT_NUMBERS),
    ("Kontonummer", ACCOUNT_NUMBERS),
    ("x0", ACCOUNT_NUMBERS.astype(str)),
    ("x1", np.repeat(ACCOUNT_NUMBERS, 3)),
    ("x2", np.append(RNG.integers(10**15, 9 * 10**15, ROW_COUNT), np.nan)),
    ("CLIENTNUM", 708_000_000 + np.round(RNG.exponential(2e7, 30))),
    ("acct_no", RNG.choice(RNG.integers(10**4, 10**5, 30), ROW_COUNT)),
    ("Policy no", RNG.choice(RNG.integers(10**5, 10**6, 80), ROW_COUNT)),
    ("Ticket number", RNG.choice(10**6, ROW_COUNT, replace=False)),
    ("loanid", RNG.choice(10**5, 15, replace=False) + 10**5),
]
MEASUREMENTS = [
    ("Visitors, number", VISITOR_COUNTS),
    ("Cell number", np.round(RNG.normal(5e5, 5e4, 100))),
    ("Reynolds number", np.round(RNG.lognormal(14, 1, 100))),
    ("revenue", np.round(RNG.normal(5e8, 5e7, ROW_COUNT))),
    ("turnover", np.round(RNG.normal(np.array([3e8, 7e8])[GROUPS], 2e7))),
    ("population", np.round(RNG.lognormal(17, 1, ROW_COUNT))),
    ("price", RNG.integers(10**4, 10**5, ROW_COUNT) * 1000),
    ("northing", RNG.integers(5_100_000, 5_900_000, ROW_COUNT)),
    ("day", pd.date_range("2020-01-01", periods=300).repeat(2).strftime("%Y%m%d").astype(int)[::-1]),
    ("platinum", RNG.integers(30, size=100)),
]


@pytest.mark.parametrize(("name", "values"), IDENTIFIERS, ids=[name for name, _ in IDENTIFIERS])
def test_identifier_is_excluded(name, values):
    assert get_exclusion_reason(name, values) == "an id"


@pytest.mark.parametrize(("name", "values"), MEASUREMENTS, ids=[name for name, _ in MEASUREMENTS])
def test_measurement_is_used(name, values):
    assert get_exclusion_reason(name, values) is None


def test_account_numbers_do_not_split_clusters():
    frame = pd.DataFrame({"CUSTNUM": ACCOUNT_NUMBERS, "spend": np.random.default_rng(1).normal(10 * GROUPS)})
    labels = DissimilarityClustering(n_clusters=2).fit_predict(frame)
    assert adjusted_rand_score(GROUPS, labels) == 1


def test_columns_parameter_overrides_detection():
    assert Schema.infer(pd.DataFrame({"x": ACCOUNT_NUMBERS}), columns=["x"]).used == (0,)


@pytest.mark.parametrize("dtype", [int, str, "category"])
def test_note_on_repeated_identifier_gives_counts(dtype):
    cells = pd.Series(np.repeat(ACCOUNT_NUMBERS, 5)).astype(dtype)
    note = identifiers.describe_repeated_identifier("account", cells)
    assert note.startswith("The id 'account' repeats: 1,200 rows hold 240 distinct values.")


@pytest.mark.parametrize(
    "values",
    [ACCOUNT_NUMBERS, [*ACCOUNT_NUMBERS, *[None] * 100], [*ACCOUNT_NUMBERS, ACCOUNT_NUMBERS[0]], GROUPS],
    ids=["unique", "missing values", "one duplicate", "group labels"],
)
def test_no_note_unless_many_entities_repeat(values):
    assert identifiers.describe_repeated_identifier("account", pd.Series(values)) is None
