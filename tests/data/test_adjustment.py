"""`adjust_for`: the estimated effects, the rules for new rows, and what a model stores."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import ks_2samp
from sklearn.metrics import adjusted_rand_score

from symdis import DissimilarityClustering, EvolvedClustering
from symdis.data.adjustment import Adjustment, Effect
from symdis.data.schema import Schema

ROW_COUNT = 900
SITE_CODES = np.arange(ROW_COUNT) % 3
SITES = np.array(["east", "north", "west"])[SITE_CODES]
GROUPS = np.arange(ROW_COUNT) // 3 % 2


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def table(rng):
    values = rng.normal(size=(ROW_COUNT, 2)) + 8 * GROUPS[:, None] + np.outer(SITE_CODES, [30, -20])
    return pd.DataFrame(values, columns=["a", "b"]).assign(site=SITES)


@pytest.fixture
def model(table):
    return DissimilarityClustering(n_clusters=2, adjust_for=["site"]).fit(table)


def adjust_column(values, **nuisances):
    frame = pd.DataFrame({"x": values, **nuisances})
    schema = Schema.infer(frame, adjust_for=list(nuisances))
    return schema.encode(frame)[:, 0], schema.adjustment


def compute_site_distance(values):
    return ks_2samp(values[SITE_CODES == 0], values[SITE_CODES == 2], nan_policy="omit", method="asymp").statistic


@pytest.mark.parametrize(
    ("add_effect", "has_shifts", "has_scales"),
    [
        (lambda x: x + 5 * SITE_CODES, True, False),
        (lambda x: np.exp(x) * 10.0**SITE_CODES, False, True),
        (lambda x: x * (1 + SITE_CODES) - 9 * SITE_CODES, True, True),
    ],
    ids=["additive", "multiplicative", "both"],
)
def test_the_model_of_an_effect_is_selected(add_effect, has_shifts, has_scales, rng):
    values = add_effect(rng.normal(size=ROW_COUNT))
    values[::10] = np.nan
    adjusted, adjustment = adjust_column(values, site=SITES)
    (effect,) = adjustment.effects
    assert (bool(effect.shifts), bool(effect.scales)) == (has_shifts, has_scales)
    assert compute_site_distance(adjusted) < 0.12
    np.testing.assert_array_equal(np.isnan(adjusted), np.isnan(values))


def test_a_column_without_an_effect_is_unchanged(rng):
    values = np.repeat(rng.normal(size=ROW_COUNT // 3), 3)
    adjusted, adjustment = adjust_column(values, site=SITES)
    assert adjustment.effects == ()
    np.testing.assert_array_equal(adjusted, values)


def test_zeros_stay_zero_and_become_equally_frequent(rng):
    values = np.where(rng.random(ROW_COUNT) < 0.3 + 0.25 * SITE_CODES, rng.lognormal(SITE_CODES, 0.5), 0)
    adjusted, _ = adjust_column(values, site=SITES)
    assert (adjusted[values == 0] == 0).all()
    by_site = pd.DataFrame({"is_zero": adjusted == 0, "value": adjusted}).groupby(SITES).mean()
    assert np.ptp(by_site["is_zero"]) < 0.1
    assert by_site["value"].max() < 1.15 * by_site["value"].min()


def test_correlated_nuisance_columns_are_fitted_jointly(rng):
    age, signal = rng.uniform(20, 60, ROW_COUNT) + 10 * SITE_CODES, rng.normal(size=ROW_COUNT)
    adjusted, _ = adjust_column(signal + (age - 45) ** 2 / 200 + age / 2 - 6 * SITE_CODES, site=SITES, age=age)
    assert np.corrcoef(adjusted, signal)[0, 1] > 0.95


def test_a_numeric_identifier_is_categorical(rng):
    donors, signal = rng.integers(20, size=ROW_COUNT), rng.normal(size=ROW_COUNT)
    adjusted, _ = adjust_column(signal + rng.normal(0, 5, 20)[donors], donor_id=donors)
    assert np.corrcoef(adjusted, signal)[0, 1] > 0.95


def test_a_default_fit_recovers_the_clusters_of_new_rows(table):
    model = EvolvedClustering(generations=0, adjust_for="site", random_state=0).fit(table[:300])
    assert adjusted_rand_score(GROUPS[300:], model.predict(table[300:])) > 0.95
    assert model.schema_.left_out == {2: "adjusted for"}
    assert adjusted_rand_score(GROUPS, model.under("euclidean").fit_predict(table)) > 0.95
    assert adjusted_rand_score(GROUPS[:120], model.recluster(table, np.arange(120))) > 0.95


def test_unseen_levels_and_missing_values_get_the_average_effect(model):
    rows = pd.DataFrame({"a": 30.0, "b": -20.0, "site": ["south", None, "east"]})
    expected = [[30, -20], [30, -20], [60, -40]]
    np.testing.assert_allclose(model.schema_.encode(rows)[:, :2], expected, atol=0.2)


def test_numbers_beyond_the_knots_get_the_nearest_effect(rng):
    age = rng.uniform(20, 60, ROW_COUNT)
    frame = pd.DataFrame({"x": age + rng.normal(size=ROW_COUNT), "age": age})
    schema = Schema.infer(frame, adjust_for=["age"])
    knots = schema.adjustment.nuisances[0].knots
    adjusted = schema.encode(pd.DataFrame({"x": 0.0, "age": [-1e9, knots[0], knots[-1], 1e9, np.nan]}))[:, 0]
    assert adjusted[0] == adjusted[1] > adjusted[4] == 0 > adjusted[2] == adjusted[3]
    assert not np.isin(knots, age).any()


def test_determined_columns_are_excluded_and_indicators_are_kept(table, rng):
    is_member = (rng.random(ROW_COUNT) < 0.2 + 0.2 * SITE_CODES).astype(int)
    table = table.assign(
        region=np.where(SITE_CODES == 0, "coast", "inland"), altitude=SITE_CODES**2 * 10.3, m=is_member
    )
    schema = Schema.infer(table, adjust_for=["site"])
    assert schema.left_out == {2: "adjusted for", 3: "determined by adjust_for", 4: "determined by adjust_for"}
    np.testing.assert_array_equal(schema.encode(table)[:, 5], is_member)


def test_an_array_is_adjusted_without_being_modified(table):
    X = table.assign(site=SITE_CODES).to_numpy()
    original = X.copy()
    model = DissimilarityClustering(n_clusters=2, adjust_for=[-1]).fit(X)
    assert adjusted_rand_score(GROUPS, model.predict(X)) == 1
    assert model.dissimilarity_(X[0], X[2]) == pytest.approx(model.dissimilarity_.pairwise(X[:3])[0, 2])
    np.testing.assert_array_equal(X, original)


def test_the_formula_states_and_applies_the_adjustment(model, table):
    formula = model.dissimilarity_
    for text in formula.to_text(), repr(formula), formula.to_latex(), formula.to_mathml():
        assert "adjusted for site" in text.replace("\N{NO-BREAK SPACE}", " ")
    assert formula.properties().verdict == "metric"
    assert formula.pairwise(table[:3]).max() < 5
    assert (DissimilarityClustering(formula, n_clusters=2).fit_predict(table) == model.labels_).all()
    with pytest.raises(ValueError, match="lacks columns that are needed: 'site'"):
        model.predict(table[["a", "b"]])


def test_dask_partitions_keep_the_nuisance_column(model, table):
    labels = model.predict(dd.from_pandas(table, npartitions=2)).compute(scheduler="synchronous")
    np.testing.assert_array_equal(labels, model.labels_)


def test_drift_reports_new_levels_but_not_a_known_effect(model, table):
    assert model.drift(table[table["site"] == "west"]).empty
    changes = model.drift(table.replace({"site": {"north": "south"}}))
    assert changes[["column", "change", "after"]].to_numpy().tolist() == [["site", "categories", pytest.approx(1 / 3)]]
    assert model.drift(table[["a", "b"]]).empty


def test_stored_effects_hide_outliers_and_rare_levels(table, tmp_path):
    table.loc[:3, "site"] = "zq-rare"
    adjustments = []
    for outlier in 1e4, 3e7:
        table.loc[10, "a"] = table.loc[0, "b"] = outlier
        model = DissimilarityClustering(n_clusters=2, adjust_for=["site"]).fit(table)
        adjustments.append(model.schema_.adjustment)
    assert adjustments[0] == adjustments[1]
    model.save(tmp_path / "model.json")
    assert "zq-rare" not in (tmp_path / "model.json").read_text() + model.to_python() + model.to_sql("rows")


def test_one_row_rarely_changes_a_stored_effect(table):
    """Otherwise the effect and the other rows would determine that row's value."""
    frames = [table.assign(a=table["a"] + step * (table.index == 0)) for step in np.linspace(0, 4, 9)]
    assert len({Schema.infer(frame, adjust_for=["site"]).adjustment for frame in frames}) <= 3


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"adjust_for": ["sight"]}, "no column named 'sight'"),
        ({"adjust_for": ["constant"]}, "adjust_for.*must vary"),
        ({"adjust_for": ["site", "constant"]}, "'constant' in adjust_for must have at least two levels"),
        ({"adjust_for": ["site"], "columns": ["site"]}, "no column that is not in adjust_for"),
    ],
)
def test_invalid_parameters_are_rejected(table, parameters, message):
    with pytest.raises(ValueError, match=message):
        Schema.infer(table.assign(constant=1.5), **parameters)


def test_sparse_input_is_rejected():
    with pytest.raises(ValueError, match="adjust_for does not support a sparse matrix"):
        Schema.infer(sparse.eye_array(20), adjust_for=[0])


def test_inconsistent_stored_effects_are_rejected(model):
    nuisances = model.schema_.adjustment.nuisances
    with pytest.raises(ValueError, match="must have the lengths"):
        Adjustment(nuisances, (Effect(0, shifts=((1.0,),)),))
    with pytest.raises(ValueError, match="distinct columns"):
        replace(model.schema_, adjustment=Adjustment(nuisances, (Effect(7),)))
