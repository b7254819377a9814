"""Which columns `sklar.fit` models, omits and rejects."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import sklar
from sklar.autofit.preparation import TableOptions, prepare_table

PENGUINS_PATH = Path(__file__).parents[2] / "examples" / "penguins.csv"
ROW_COUNT = 200


def fit_gaussian(table, **options):
    """Fit without model selection, for tests of the table's preparation."""
    return sklar.fit(table, **{"margins": "semiparametric", "copulas": "gaussian"} | options)


def prepare(table, **options):
    return prepare_table(table, TableOptions(**options))


@pytest.fixture
def table():
    x = np.random.default_rng(0).multivariate_normal([5, 5], [[1, 0.6], [0.6, 1]], ROW_COUNT)
    return pd.DataFrame(x, columns=["a", "b"])


@pytest.fixture
def prices(table):
    return np.exp((table - 5).cumsum() / 50).assign(day=pd.date_range("2020-01-01", periods=ROW_COUNT))


def assert_samples_match_data(fit):
    simulated = fit.model.sample(5000, rng=0)
    # An integer column with missing-value codes is nullable in `data` only.
    assert [str(dtype).lower() for dtype in simulated.dtypes] == [
        str(dtype).lower() for dtype in fit.data.dtypes
    ]
    data, simulated = fit.data.select_dtypes("number"), simulated.select_dtypes("number")
    for name, column in data.items():
        observed, sampled = column.dropna(), simulated[name]
        assert stats.ks_2samp(observed, sampled, method="asymp").pvalue > 0.01
        assert (sampled > 0).all() or not (observed > 0).all()
        assert (sampled % 1 == 0).all() == (observed % 1 == 0).all()
    tau_errors = (data.corr("kendall") - simulated.corr("kendall")).abs().to_numpy()
    assert tau_errors.max() < max(0.06, 1.8 / np.sqrt(len(data)))


@pytest.mark.slow
def test_samples_match_the_penguin_data():
    fit = sklar.fit(pd.read_csv(PENGUINS_PATH))
    assert fit.set_aside == {}
    assert [name for name in fit.schema if fit.schema[name].is_nominal] == ["species", "island", "sex"]
    assert_samples_match_data(fit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("loss", {"missing": -99}),
        ("rdj", {}),
        ("uranium", {}),
        ("smi12", {"transform": "log-return"}),
    ],
)
def test_samples_match_the_shared_data_sets(shared_data, name, options):
    assert_samples_match_data(sklar.fit(pd.read_csv(shared_data / f"{name}.csv"), **options))


def test_identifiers_are_omitted_and_measurements_kept(table):
    rng = np.random.default_rng(1)
    extra_columns = {
        "Unnamed: 0": np.arange(ROW_COUNT),
        "customerID": rng.integers(1000, 1100, ROW_COUNT),
        "postal": [f"0{code}" for code in rng.integers(1000, 9999, ROW_COUNT)],
        "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 999, ROW_COUNT), "D"),
        "blank": np.nan,
        "fahrenheit": 32 + 1.8 * table.a,
        "inverse": 1 / table.b,
        "humid": rng.integers(0, 60, ROW_COUNT),
        "price index": rng.permutation(ROW_COUNT) * 3,
        "spelled": rng.normal(size=ROW_COUNT).astype(str),
        "flag": rng.random(ROW_COUNT) < 0.4,
    }
    prepared = prepare(table.assign(**extra_columns))
    assert prepared.omitted == {
        "Unnamed: 0": "row numbers",
        "customerID": "an identifier",
        "postal": "unique text",
        "blank": "empty",
    }
    assert [column.type for column in prepared.schema.columns] == [
        "number",
        "number",
        "datetime",
        *["number"] * 5,
        "boolean",
    ]
    fit = fit_gaussian(table.assign(**extra_columns), columns=["customerID", "a"])
    assert fit.model.names == ("customerID", "a")


@pytest.fixture(scope="module")
def mixed_table():
    rng = np.random.default_rng(2)
    codes = rng.integers(0, 3, ROW_COUNT)
    days = pd.Series(pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 999, ROW_COUNT), "D"))
    stamps = days.sample(frac=1, random_state=0, ignore_index=True) + pd.to_timedelta(
        rng.integers(0, 1440, ROW_COUNT), "min"
    )
    return pd.DataFrame(
        {
            "single": rng.normal(codes).astype("float32"),
            "count": pd.Series(rng.poisson(3 + codes), dtype="Int16").mask(rng.random(ROW_COUNT) < 0.1),
            "word": np.array(["red", "green", "blue"])[codes],
            "object": pd.Series(rng.choice(["x", "y"], ROW_COUNT), dtype=object),
            "size": pd.Categorical(rng.choice(["S", "L"], ROW_COUNT), ["S", "M", "L"], ordered=True),
            "flag": rng.random(ROW_COUNT) < 0.3,
            "day": days,
            "stamp": stamps.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"),
            "wait": pd.to_timedelta(rng.exponential(600, ROW_COUNT).round(), "s"),
            "constant": 1.5,
            "country": "NL",
            "sparse": np.r_[rng.normal(size=4), np.full(ROW_COUNT - 4, np.nan)],
        }
    )


@pytest.fixture(scope="module")
def mixed_fit(mixed_table):
    return sklar.fit(mixed_table)


@pytest.mark.slow
def test_every_column_is_sampled_in_its_own_dtype(mixed_table, mixed_fit, tmp_path):
    pd.testing.assert_frame_equal(mixed_fit.data, mixed_table)
    sklar.save(mixed_fit.model, tmp_path / "model.json")
    sample = sklar.load(tmp_path / "model.json").sample(500, rng=0)
    assert sample.dtypes.to_dict() == mixed_table.dtypes.to_dict()
    assert sample.notna().all(axis=None)
    assert (sample.day == sample.day.dt.floor("D")).all()
    assert (set(sample.constant), set(sample.country)) == ({1.5}, {"NL"})


@pytest.mark.slow
def test_the_schema_of_a_fit_reproduces_it(mixed_table, mixed_fit):
    refit = sklar.fit(mixed_table, schema=mixed_fit.schema)
    assert refit.schema == mixed_fit.schema
    pd.testing.assert_frame_equal(refit.model.sample(50, rng=0), mixed_fit.model.sample(50, rng=0))


def test_the_spelling_and_order_of_labels_do_not_change_the_model(mixed_table):
    table, spellings = mixed_table[["single", "word"]], {"red": "a", "green": "None", "blue": "z"}
    renamed = table.assign(word=pd.Categorical(table.word.map(spellings), ["z", "a", "None"]))
    expected, sample = (sklar.fit(frame).model.sample(50, rng=0) for frame in (table, renamed))
    np.testing.assert_array_equal(sample.single, expected.single)
    assert sample.word.tolist() == expected.word.map(spellings).tolist()


def test_samples_keep_declared_bounds_and_steps(table):
    schema = {"a": {"lower": 1, "upper": 9, "step": 0.25}}
    sample = sklar.fit(table.assign(a=(2 * table.a).round() / 2), schema=schema).model.sample(5000, rng=0)
    assert sample.a.between(1, 9).all()
    assert (sample.a % 0.25 == 0).all()


def test_every_kind_of_table_gives_the_same_model(table):
    original = table.copy()
    model = fit_gaussian(table).model
    pd.testing.assert_frame_equal(table, original)
    assert fit_gaussian(pl.from_pandas(table)).model == fit_gaussian(table.to_dict("list")).model == model
    assert fit_gaussian(table.to_dict("records")).model == model
    nullable = fit_gaussian(table.astype("Float64")).model
    pd.testing.assert_frame_equal(nullable.sample(5, rng=0), model.sample(5, rng=0).astype("Float64"))
    assert fit_gaussian(pa.table(table)).model == fit_gaussian(pl.from_pandas(table).lazy()).model == model
    assert fit_gaussian(table.astype(object)).model == fit_gaussian(table.astype(str)).model == model
    np.testing.assert_array_equal(
        fit_gaussian(table.to_numpy()).model.sample(5, rng=0), model.sample(5, rng=0)
    )
    assert isinstance(fit_gaussian(table.to_numpy()).model.sample(5, rng=0), np.ndarray)


def test_missing_codes_are_masked_or_reported(table):
    table.loc[:19, "a"] = -99
    assert "missing=-99" in fit_gaussian(table).notes[-1]
    for missing in (-99, ["-99"], {"a": -99}):
        fit = fit_gaussian(table, missing=missing)
        assert fit.data.a.isna().sum() == 20
        assert fit.model.margins[0].support()[0] == 0


@pytest.mark.parametrize(
    ("modify_table", "options", "message"),
    [
        (lambda t: t.assign(c=np.r_[np.inf, t.a[1:]]), {}, "'c' has an infinite value in row 1"),
        (lambda t: t[:5], {}, "too few rows"),
        (lambda t: t[["a"]].assign(word=t.b.astype(str) + "x"), {}, "two columns.*word: unique text"),
        (lambda t: t.assign(c=["1,5", *t.a[1:]]), {}, "'c' has '1,5'"),
        (lambda t: t.set_axis(["a", "a"], axis=1), {}, "Two columns are named 'a'"),
        (lambda t: t.assign(a=t.a[:100], b=t.b[100:]), {}, "Too few rows have values in two"),
        (lambda t: t.a.to_numpy(), {}, "two or more columns"),
        (lambda t: "table.csv", {}, "read_table"),
        (lambda t: t.assign(c=np.nan), {"columns": ["a", "c"]}, "'c' cannot be modelled: empty"),
        (lambda t: t.assign(word="x"), {"transform": {"word": "diff"}}, "'word' does not hold numbers"),
        (lambda t: t.assign(word="x", f=0), {"censored": {"word": "f"}}, "'word' does not hold numbers"),
        (lambda t: t.assign(word="x"), {"margins": {"word": "gamma"}}, "'word' holds labels"),
        (lambda t: t, {"columns": ["a", "z"]}, "columns names 'z'"),
        (lambda t: t, {"margins": {"z": "gamma"}}, "names 'z'"),
        (lambda t: t, {"transform": "log"}, "transform must be"),
        (lambda t: t - 5, {"transform": "log-return"}, "need positive values"),
        (lambda t: t, {"copulas": "gauss"}, "copulas must be among"),
        (lambda t: t.assign(f=2), {"censored": {"a": "f"}}, "'f' must be 1 where"),
    ],
)
def test_invalid_input_error_names_its_cause(table, modify_table, options, message):
    with pytest.raises(ValueError, match=message):
        fit_gaussian(modify_table(table), **options)


@pytest.mark.parametrize(
    "format_dates",
    [
        lambda p: p,
        lambda p: p.set_index("day"),
        lambda p: p.assign(day=p.day.dt.strftime("%d/%m/%Y")),
        lambda p: p.assign(day=p.day.dt.strftime("%Y%m%d").astype(int)),
        lambda p: p.assign(day=p.day.dt.date),
        lambda p: p.assign(day=p.day.dt.to_period("D")),
        lambda p: p.assign(day=p.day.astype(str).astype("category")),
        lambda p: p.assign(day=p.day.astype(str)).set_index("day"),
        lambda p: p[::-1],
        lambda p: p.sample(frac=1, random_state=0),
    ],
)
def test_dated_random_walks_need_a_transform_in_date_order(table, prices, format_dates):
    with pytest.raises(ValueError, match=r"'a', 'b' may have a unit root.*'log-return'.*'diff'.*'none'"):
        fit_gaussian(format_dates(prices))
    np.testing.assert_allclose(
        prepare(format_dates(prices), transform="log-return").to_frame(), (table[1:] - 5) / 50, atol=1e-12
    )


def test_ambiguous_dates_need_date_order_in_fit_as_in_read_table(table):
    days = pd.to_datetime([f"2024-{month}-{day}" for month in range(1, 7) for day in range(1, 7)])
    frame = table[: len(days)].assign(day=days.strftime("%d/%m/%Y"))
    for read in (fit_gaussian, lambda frame: sklar.read_table(frame.to_csv(index=False).encode())):
        with pytest.raises(ValueError, match=r"'day' has '02/01/2024' in row .*date_order="):
            read(frame)
    rows_by_order = {"dmy": np.arange(36), "mdy": np.arange(36).reshape(6, 6).T.ravel()}
    for date_order, rows in rows_by_order.items():
        data = fit_gaussian(frame, transform="diff", date_order=date_order).data
        np.testing.assert_allclose(data.a, np.diff(frame.a[rows]))
    assert fit_gaussian(frame, exclude="day").set_aside == {"day": "excluded"}
    with pytest.raises(ValueError, match="date_order="):
        fit_gaussian(frame, exclude="day", transform="diff")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234,5", "2,5", "n/a"], [1234.5, 2.5, np.nan]),
        (["$1,200.50", "($3.25)"], [1200.5, -3.25]),
        (["5%", "12.5%"], [0.05, 0.125]),
        (["TRUE", "false", "?"], [1, 0, np.nan]),
        ([1.5, "2", None], [1.5, 2, np.nan]),
    ],
)
def test_text_is_parsed_in_fit_as_in_read_table(table, cells, expected):
    frame = table.assign(c=np.resize(np.array(cells, object), ROW_COUNT))
    np.testing.assert_array_equal(prepare(frame).to_frame().c.astype(float), np.resize(expected, ROW_COUNT))
    from_file = sklar.read_table(frame.to_csv(index=False).encode())
    np.testing.assert_array_equal(
        prepare(from_file).to_frame().c.astype(float), np.resize(expected, ROW_COUNT)
    )


def test_decimal_resolves_an_ambiguous_mark(table):
    frame = table.assign(c=np.resize(["1,234", "56"], ROW_COUNT))
    with pytest.raises(ValueError, match=r"'c' has '1,234' in row 1.*decimal="):
        fit_gaussian(frame)
    assert fit_gaussian(frame, decimal=",").data.c[0] == 1.234


def test_transforms_by_column_and_none(table, prices):
    assert len(fit_gaussian(prices, transform="none").data) == ROW_COUNT
    with pytest.raises(ValueError, match="column 'b' may have a unit root"):
        fit_gaussian(prices, transform={"a": "diff"})
    fit = fit_gaussian(prices.round({"a": 2}), transform={"a": "diff", "b": "none"})
    assert (fit.data.a == fit.data.a.round(2)).all()
    np.testing.assert_array_equal(fit.data.b, prices.b[1:])


def test_under_a_transform_only_numbers_change_and_the_time_axis_is_omitted(prices):
    frame = prices.assign(is_up=prices.a > 1, units=np.resize([9, 2, 5], ROW_COUNT).astype("uint8"))
    prepared = prepare(frame, transform="diff")
    assert prepared.omitted == {"day": "the time axis"}
    assert list(prepared.transforms) == ["a", "b", "units"]
    assert prepared.to_frame().units[:3].tolist() == [-7, 3, 4]
    assert prepared.to_frame().is_up.equals(frame.is_up[1:])


def test_calendar_fields_are_modelled_and_have_no_unit_root(table):
    days = pd.date_range("2000-01-01", periods=ROW_COUNT, freq="SMS")
    assert prepare(table.assign(day=days, year=days.year, t=np.arange(ROW_COUNT))).omitted == {}


def test_only_dated_random_walks_raise(table, prices):
    assert "spurious" in fit_gaussian(prices[["a", "b"]]).notes[0]
    assert not fit_gaussian(table.assign(day=prices.day)).notes
    assert not fit_gaussian(table.sort_values("a")).notes


def test_too_many_columns_are_rejected_before_parsing():
    with pytest.raises(ValueError, match="limit of 500 columns"):
        sklar.fit(np.broadcast_to(np.arange(20.0)[:, None], (20, 100_000)))


def test_values_that_would_overflow_are_named():
    with pytest.raises(ValueError, match=r"row 2: .*set missing=-1\.7e\+308"):
        sklar.fit({"a": np.r_[0, -1.7e308, np.arange(18) % 7], "b": np.arange(20) % 5})


def test_a_fully_right_censored_column_is_rejected():
    with pytest.raises(ValueError, match="Every value"):
        sklar.fit_margin(np.arange(1.0, 30), censored=np.ones(29))
