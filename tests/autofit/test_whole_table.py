"""`sklar.fit` on tables with clusters, labels, rules and missing cells."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sklar
from sklar.autofit.margin_selection.fitting import fit_column_margin
from sklar.margins import Weekly
from sklar.schema.column import Column


def test_non_monotone_relation_survives_a_third_column():
    rng = np.random.default_rng(1)
    temp = rng.normal(12, 9, 800)
    table = {
        "temp": temp,
        "load": 100 + (temp - 15) ** 2 + rng.normal(0, 10, 800),
        "other": rng.uniform(0, 10, 800),
    }
    model = sklar.fit(table).model
    assert model.probability(lower={"load": 250}, given={"temp": 30}) > 0.99
    # The load is 200 at 5 and at 25 degrees.
    expected = stats.norm.pdf(25, 12, 9) / stats.norm.pdf([5, 25], 12, 9).sum()
    assert model.probability(lower={"temp": 15}, given={"load": 200}) == pytest.approx(expected, abs=0.1)


def test_draws_stay_in_the_clusters():
    rng = np.random.default_rng(2)
    centres = np.array([[0, 5], [5, 18], [12, 0], [18, 12]])
    points = centres[rng.integers(4, size=800)] + rng.normal(0, 0.4, (800, 2))
    draws = sklar.fit(np.c_[points, rng.gamma(3, size=800) + points[:, 0] / 2]).model.sample(5000, rng=0)
    distances = np.linalg.norm(np.asarray(draws)[:, None, :2] - centres, axis=2).min(axis=1)
    assert (distances < 1.5).mean() > 0.98


@pytest.mark.slow
def test_rules_hold_in_every_draw_also_under_conditions():
    rng = np.random.default_rng(3)
    low, count = rng.normal(10, 6, 600).round(1), rng.poisson(1.2, 600)
    net, tax = rng.lognormal(5, 1, 600).round(2), rng.lognormal(3, 0.7, 600).round(2)
    table = pd.DataFrame(
        {"low": low, "high": (low + rng.exponential(2, 600)).round(1), "net": net, "tax": tax}
    )
    table = table.assign(gross=(net + tax).round(2), count=count, amount=rng.gamma(3 * count, 100).round(2))
    model = sklar.fit(table).model
    assert np.isfinite(model.logpdf(table)).all()
    for given in (None, {"gross": 300, "high": 9, "amount": (100, None)}):
        rows = model.sample(2000, rng=0, given=given)
        assert (rows.low <= rows.high).all()
        assert (rows.gross == (rows.net + rows.tax).round(2)).all()
        assert ((rows.amount == 0) == (rows["count"] == 0)).all()
        assert rows.equals(rows.round(2))
    assert (rows.gross == 300).all()
    assert model.impute(table[:20].assign(net=np.nan)).net.tolist() == pytest.approx(net[:20], abs=0.011)


@pytest.mark.parametrize("decimals", [2, 12])
def test_amount_equals_its_cap_as_often_as_in_the_data(decimals, tmp_path):
    rng = np.random.default_rng(10)
    billed, plan = rng.lognormal(5, 1, 800).round(decimals), rng.choice(["full", "part"], 800)
    is_tied = rng.random(800) < np.where(plan == "full", 0.8, 0.3)
    paid = np.where(is_tied, billed, (billed * rng.beta(4, 2, 800)).round(decimals))
    table = pd.DataFrame({"plan": plan, "billed": billed, "paid": paid})
    sklar.save(sklar.fit(table).model, tmp_path / "model.json")
    model = sklar.load(tmp_path / "model.json")
    rows = model.sample(10_000, rng=0)
    assert list(rows) == list(table)
    assert np.isfinite(model.logpdf(table)).all()
    tie_rates = (rows.paid == rows.billed).groupby(rows.plan).mean()
    assert tie_rates.to_dict() == pytest.approx({"full": 0.8, "part": 0.3}, abs=0.05)
    ratios = (rows.paid / rows.billed)[rows.paid != rows.billed]
    assert ratios.quantile([0.1, 0.5, 0.9]).tolist() == pytest.approx(
        stats.beta(4, 2).ppf([0.1, 0.5, 0.9]), abs=0.05
    )
    is_near = (rows.paid - 150).abs() < 20
    given_rate = (model.sample(2000, rng=0, given={"paid": 150}).billed == 150).mean()
    assert given_rate == pytest.approx((rows.paid == rows.billed)[is_near].mean(), abs=0.06)


def test_inequality_does_not_bias_the_mean_gap_between_its_columns():
    rng = np.random.default_rng(11)
    low, gap = rng.normal(0, 1, 1000), rng.exponential(0.7, 1000)
    rows = sklar.fit({"low": low, "high": low + gap}).model.sample(10_000, rng=0)
    assert (rows.high - rows.low).mean() == pytest.approx(gap.mean(), abs=2 * stats.sem(gap))


def test_weak_effect_on_a_label_is_found_among_irrelevant_columns():
    rng = np.random.default_rng(12)
    table = pd.DataFrame(rng.choice(list("pqr"), (4000, 6))).add_prefix("noise")
    table["grade"] = rng.choice(list("abcd"), 4000)
    is_shifted = (table.grade == "a") & (rng.random(4000) < 0.25)
    table["sleep"] = np.where(is_shifted, "s", rng.choice(list("stuvwxy"), 4000))
    probability = sklar.fit(table).model.probability(equal={"sleep": "s"}, given={"grade": "a"})
    assert probability == pytest.approx(0.25 + 0.75 / 7, abs=0.06)


def test_samples_keep_each_margins_tails():
    rng = np.random.default_rng(8)
    group = rng.integers(3, size=1000)
    first = rng.normal(3 * group, 0.5 + group / 2)
    model = sklar.fit({"group": np.array(list("abc"))[group], "x": first, "y": rng.normal(first, 0.3)}).model
    rows = model.sample(100_000, rng=0)
    for name, margin in zip("xy", model.margins[1:], strict=True):
        tail_probabilities = np.minimum(margin.cdf(rows[name]), margin.sf(rows[name]))
        assert (tail_probabilities < 1e-3).mean() == pytest.approx(2e-3, rel=0.25)
        assert (tail_probabilities < 1e-5).sum() < 10  # 2 are expected


def make_mixed_table(seed):
    rng = np.random.default_rng(seed)
    plan = rng.choice(["basic", "plus", "max"], 500, p=[0.5, 0.3, 0.2])
    usage = rng.normal(10 + 4 * (plan == "plus") - 4 * (plan == "max"), 1.5)
    grade = pd.cut(usage + rng.normal(0, 2, 500), [-np.inf, 8, 12, np.inf], labels=["low", "mid", "high"])
    joined = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1000, size=500), "D")
    columns = {"plan": plan, "usage": usage, "grade": grade, "joined": joined, "site": 3}
    return pd.DataFrame(columns | {"is_active": rng.random(500) < np.where(plan == "max", 0.9, 0.3)})


def test_samples_have_the_tables_dtypes_whatever_the_labels_spelling():
    table, renaming = make_mixed_table(0), {"basic": "z", "plus": "a", "max": "m"}
    rows = sklar.fit(table).model.sample(500, rng=0)
    assert rows.dtypes.equals(table.dtypes)
    renamed = sklar.fit(table.assign(plan=table.plan.map(renaming))).model.sample(500, rng=0)
    pd.testing.assert_frame_equal(renamed, rows.assign(plan=rows.plan.map(renaming)))


def test_label_is_unbiased_when_missing_at_random():
    rng = np.random.default_rng(4)
    age = rng.normal(45, 10, 4000)
    is_owner = rng.random(4000) < stats.norm.cdf(age, 45, 10)
    home = pd.Series(np.where(is_owner, "owner", "tenant")).mask(
        rng.random(4000) < stats.norm.cdf(age, 52, 10)
    )
    model = sklar.fit({"home": home, "age": age}).model
    assert (home.dropna() == "owner").mean() < 0.44
    assert model.probability(equal={"home": "owner"}) == pytest.approx(0.5, abs=0.025)


@pytest.mark.slow
def test_missing_cells_are_reproduced_on_request_with_structural_gaps():
    table, rng = make_mixed_table(1), np.random.default_rng(5)
    table["limit"] = np.where(table.plan == "basic", np.nan, rng.gamma(3, size=500))
    table["usage"] = table.usage.mask(rng.random(500) < 0.2)
    model = sklar.fit(table).model
    assert model.sample(500, rng=0).notna().all(axis=None)
    rows = model.sample(5000, rng=0, include_missing=True)
    assert rows.limit.isna().equals(rows.plan == "basic")
    assert rows.usage.isna().mean() == pytest.approx(table.usage.isna().mean(), abs=0.025)


def test_joint_reproduces_missing_cells_too():
    rng = np.random.default_rng(6)
    age, income = rng.multivariate_normal([45, 50], [[100, 80], [80, 100]], 1500).T
    is_missing = rng.random(1500) < stats.norm.cdf(age, 50, 8)
    model = sklar.fit({"age": age, "income": np.where(is_missing, np.nan, income)}).model
    assert isinstance(model, sklar.Joint)
    rows = model.sample(5000, rng=0, include_missing=True)
    assert rows.age[rows.income.isna()].mean() == pytest.approx(age[is_missing].mean(), abs=1)


def test_rare_labels_depend_on_earlier_columns():
    rng = np.random.default_rng(9)
    origins = rng.integers(160, size=4000)
    destinations = origins % 2 * 75 + rng.integers(75, size=4000)
    table = pd.DataFrame({"origin": origins, "destination": destinations}).map("stop {}".format)
    rows = sklar.fit(table).model.sample(5000, rng=0)
    rare = rows[rows.destination.isin(table.destination.value_counts().index[70:])]
    origin, destination = (rare[name].str[5:].astype(int) for name in table)
    assert (origin % 2 == destination // 75).mean() > 0.9


@pytest.mark.parametrize("has_third_column", [False, True])
def test_separated_flag_gets_a_finite_copula(has_third_column):
    rng = np.random.default_rng(10)
    x = rng.gamma(2, size=40)
    table = pd.DataFrame({"x": x, "flag": 1 * (x > 2), "y": rng.normal(x)}).iloc[:, : 2 + has_third_column]
    model = sklar.fit(table, constraints=False, copulas="vine" if has_third_column else "gumbel").model
    assert model.logpdf(table).min() > -15
    assert 0.9 < model.probability(lower={"flag": 0}, given={"x": 3}) < 1


@pytest.mark.parametrize(
    ("weekmask", "day_count", "row_count"),
    [("Mon Tue Wed Thu Fri", 500, 60), ("Mon Tue Wed Thu Fri", 20, 200), ("Tue Thu Sun", 900, 500)],
)
def test_dates_keep_their_weekdays(weekmask, day_count, row_count):
    rng = np.random.default_rng(11)
    days = pd.bdate_range("2020-01-01", periods=day_count, freq="C", weekmask=weekmask)
    table = pd.DataFrame({"day": rng.choice(days, row_count), "kind": rng.choice(["a", "b"], row_count)})
    model = sklar.fit(table).model
    assert set(model.sample(5000, rng=0).day.dt.strftime("%a")) == set(weekmask.split())
    assert np.isfinite(model.logpdf(table.assign(day=pd.Timestamp("2020-01-11")))).all()  # a Saturday


def test_timestamps_keep_local_opening_hours_and_a_placeholder():
    rng = np.random.default_rng(12)
    minutes = pd.to_timedelta(rng.integers(9 * 60 + 30, 16 * 60, 1500), "min")
    stamps = pd.Series(rng.choice(pd.bdate_range("2021-01-01", periods=500), 1500) + minutes)
    stamps = stamps.mask(stamps.index < 150, pd.Timestamp("2021-01-03")).dt.tz_localize("America/New_York")
    drawn = sklar.fit({"at": stamps, "kind": rng.choice(["a", "b"], 1500)}).model.sample(10_000, rng=0)["at"]
    assert (drawn == stamps[0]).mean() == pytest.approx(0.1, abs=0.01)
    regular = drawn[drawn != stamps[0]]
    assert regular.dt.day_of_week.max() == 4
    assert regular.dt.strftime("%H:%M").agg(["min", "max"]).tolist() == ["09:30", "15:59"]


def test_dates_without_a_cycle_rarely_get_one():
    rng = np.random.default_rng(13)
    schema = sklar.ColumnSchema("at", "datetime", resolution="day")
    columns = (Column("at", 86_400.0 * rng.integers(18_000, 19_000, 200), schema=schema) for _ in range(40))
    assert sum(isinstance(fit_column_margin(column, None).margin, Weekly) for column in columns) <= 2


def test_hundreds_of_labels_keep_their_effects():
    rng = np.random.default_rng(7)
    effects, codes = rng.normal(0, 2, 300), rng.integers(300, size=4000)
    table = pd.DataFrame({"city": [f"c{code}" for code in codes], "price": rng.normal(effects[codes])})
    rows = sklar.fit(table).model.sample(20_000, rng=0)
    means = rows.groupby(rows.city.str[1:].astype(int)).price.mean()
    assert np.corrcoef(means, effects[means.index])[0, 1] > 0.95


@pytest.mark.slow
def test_independent_labels_and_numbers_rarely_get_a_dependence():
    def has_dependence(seed):
        rng = np.random.default_rng(seed)
        table = {
            "a": rng.choice(["p", "q", "r"], 200),
            "b": rng.random(200) < 0.4,
            "c": rng.gamma(2, size=200),
        }
        return sklar.fit(table).name != "Independence"

    assert sum(map(has_dependence, range(30))) <= 4


@pytest.mark.slow
@pytest.mark.parametrize("has_curve", [False, True])
def test_wide_table_gets_the_flexible_model_only_for_a_non_monotone_pair(has_curve):
    rng = np.random.default_rng(9)
    values = rng.normal(size=(300, 26)) + rng.normal(size=(300, 1))
    if has_curve:
        values[:, 20] = values[:, 3] ** 2 + rng.normal(0, 0.3, 300)
    assert isinstance(sklar.fit(values).model, sklar.TableModel if has_curve else sklar.Joint)


def test_date_of_a_timestamp_changes_at_midnight():
    rng = np.random.default_rng(13)
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(10**8, size=200), "s")
    rows = sklar.fit({"time": times, "date": times.normalize()}).model.sample(20_000, rng=0)
    assert (rows.time.dt.normalize() == rows.date).all()
