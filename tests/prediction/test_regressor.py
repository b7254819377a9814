"""`CopulaRegressor` against known conditional distributions."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.utils.estimator_checks import check_estimator

import sklar
from sklar.io.models import to_json


def simulate_rows(row_count, seed):
    """Return features, targets, and the mean and standard deviation of each row's normal target."""
    rng = np.random.default_rng(seed)
    x, group = rng.normal(size=row_count), rng.choice(["a", "b", "c"], row_count)
    mean, sd = 2 * x + 3 * (group == "b"), np.where(group == "c", 1.5, 0.5)
    features = pd.DataFrame({"x": x, "proxy": x + rng.normal(size=row_count), "group": group})
    return features, rng.normal(mean, sd), mean, sd


@pytest.fixture(scope="module")
def model():
    return sklar.CopulaRegressor().fit(*simulate_rows(1200, 0)[:2])


def compute_coverage(intervals, y):
    return np.mean((intervals[:, 0] <= y) & (y <= intervals[:, 1]))


@pytest.mark.slow
def test_passes_scikit_learn_estimator_checks():
    check_estimator(sklar.CopulaRegressor(), on_skip=None)


def test_means_and_quantiles_match_the_true_distribution(model):
    x, y, mean, sd = simulate_rows(2000, 1)
    expected = stats.norm.ppf([0.1, 0.9], mean[:, None], sd[:, None])
    assert np.abs(model.predict(x) - mean).mean() < 0.15
    assert np.abs(model.predict_quantiles(x, [0.1, 0.9]) - expected).mean() < 0.2
    assert compute_coverage(model.predict_interval(x), y) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_quantiles_never_cross(model, seed):
    rng, x = np.random.default_rng(seed), simulate_rows(100, seed)[0]
    x = x.assign(x=x.x * 10.0**seed).mask(rng.random(x.shape) < 0.3)
    quantiles = model.predict_quantiles(x, np.r_[0, np.sort(rng.random(50)), 1])
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles) >= 0).all()


def test_draws_have_the_predicted_mean_and_quantiles(model):
    x = simulate_rows(4, 1)[0].assign(x=[0, 1, np.nan, -1])
    draws = model.sample(x, 20_000, rng=0)
    assert_allclose(draws.mean(axis=1), model.predict(x), atol=0.05)
    assert_allclose((draws <= model.predict_quantiles(x, 0.2)[:, None]).mean(axis=1), 0.2, atol=0.012)


def test_missing_feature_is_integrated_out(model):
    x, y, mean, _ = simulate_rows(2000, 1)
    incomplete = x.assign(x=np.nan)
    assert np.abs(model.predict(incomplete) - (mean - 2 * x.x + x.proxy)).mean() < 0.2
    assert compute_coverage(model.predict_interval(incomplete), y) == pytest.approx(0.9, abs=0.03)
    assert_allclose(model.predict(incomplete[7:8]), model.predict(incomplete)[7:8], rtol=1e-5)
    assert_array_equal(model.predict(x[:5].assign(group="new")), model.predict(x[:5].assign(group=None)))


def test_incomplete_training_rows_do_not_attenuate_the_effect():
    x, y, *_ = simulate_rows(1200, 0)
    fitted = sklar.CopulaRegressor().fit(x.assign(x=x.x.mask(x.index % 3 == 0)), y)
    x, y, mean, _ = simulate_rows(2000, 1)
    assert np.abs(fitted.predict(x) - mean).mean() < 0.2
    assert compute_coverage(fitted.predict_interval(x), y) == pytest.approx(0.9, abs=0.04)


def test_counts_stay_whole_and_intervals_keep_their_coverage():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 1))
    y = rng.poisson(np.exp(1.5 + x[:, 0] / 2))
    intervals = sklar.CopulaRegressor().fit(x[:1000], y[:1000]).predict_interval(x[1000:])
    assert (intervals % 1 == 0).all()
    assert compute_coverage(intervals, y[1000:]) == pytest.approx(0.9, abs=0.03)


def test_many_weak_features_are_all_used():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 25))
    y = x.sum(axis=1) + rng.normal(size=600)
    assert sklar.CopulaRegressor().fit(x[:300], y[:300]).score(x[300:], y[300:]) > 0.9


def test_identifiers_and_empty_columns_are_not_modelled():
    x, y, *_ = simulate_rows(100, 0)
    x = x.assign(name=[f"person {index}" for index in range(100)], empty=np.nan)
    assert sklar.CopulaRegressor().fit(x, y).modelled_indices_ == [0, 1, 2]


def test_saved_model_and_polars_frame_give_the_same_predictions(model):
    x = simulate_rows(10, 1)[0].assign(proxy=np.nan)
    assert_array_equal(sklar.load(to_json(model)).predict(pl.from_pandas(x)), model.predict(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model, x: model.predict_quantiles(x, 95), "q must lie between 0 and 1"),
        (lambda model, x: model.predict_interval(x, 90), "level"),
        (lambda _, x: sklar.CopulaRegressor().fit(x, [1, np.nan]), "y must be finite.*row 2"),
        (lambda _, x: sklar.CopulaRegressor().fit(x, ["a", "b"]), "'y' must be numbers"),
    ],
)
def test_invalid_input_names_the_argument(model, call, message):
    with pytest.raises(ValueError, match=message):
        call(model, simulate_rows(2, 0)[0])
