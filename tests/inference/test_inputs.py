"""Conversion and validation of tables and options."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sklar

U = sklar.pseudo_obs(sklar.Gumbel(2).sample(200, rng=0))


def test_masked_value_is_missing():
    x = np.ma.masked_equal([[1, 2], [-99, 3], [4, 5]], -99)
    assert_allclose(sklar.pseudo_obs(x), [[1 / 3, 0.25], [np.nan, 0.5], [2 / 3, 0.75]])


def test_empty_table_has_empty_ranks():
    assert sklar.pseudo_obs(np.empty((0, 2))).shape == (0, 2)


@pytest.mark.parametrize("select_model", [sklar.select, sklar.fit_vine])
@pytest.mark.parametrize("families", [sklar.Gumbel, "gumbel", []])
def test_families_must_be_a_non_empty_list(select_model, families):
    with pytest.raises(ValueError, match="families"):
        select_model(U, families)


@pytest.mark.parametrize("option", [{"method": "tau"}, {"fixed": {"x": 1}}, {"bounds": {"x": (0, 1)}}])
def test_nonparametric_family_rejects_options_that_it_would_ignore(option):
    with pytest.raises(ValueError, match="its own estimator"):
        sklar.fit_copula(U, sklar.Checkerboard, **option)


def test_discrete_takes_one_name_and_rejects_a_mask():
    table = pd.DataFrame({"a": [1, 1, 2], "b": [3, 4, 4], "ab": [5, 6, 6]})
    lower, upper = sklar.pseudo_intervals(table, "ab")
    assert (lower != upper).any().tolist() == [False, False, True]
    with pytest.raises(ValueError, match="not a mask"):
        sklar.pseudo_intervals(table, [False, True, False])


@pytest.mark.parametrize("option", [{"fixed": ["nu"]}, {"bounds": {"nu": 3}}, {"bounds": (3, 30)}])
def test_fixed_and_bounds_must_be_mappings(option):
    with pytest.raises(ValueError, match="must map names to"):
        sklar.fit_copula(U, sklar.Student, **option)


TIMES = 1_700_000_000_000_000_000 + np.array([3, 1, 2, 0, 5, 4])
OTHER = np.array([0.3, 0.1, 0.2, 0.0, 0.5, 0.4])


@pytest.mark.parametrize(
    "table",
    [
        np.c_[TIMES, TIMES].astype(np.uint64),
        pd.DataFrame({"time": TIMES, "other": OTHER}),
        pd.DataFrame({"time": pd.array([*TIMES, None], "Int64"), "other": [*OTHER, np.nan]}),
        list(zip(TIMES.tolist(), OTHER, strict=True)),
    ],
)
def test_integers_that_floats_would_tie_keep_their_order(table):
    ranks = np.array([[4, 2, 3, 1, 6, 5]] * 2).T
    assert_allclose(np.asarray(sklar.pseudo_obs(table))[:6], ranks / 7)
    assert_allclose(np.asarray(sklar.pseudo_intervals(table, [0, 1])[1])[:6], ranks / 6)
    assert_allclose([sklar.kendall_tau(table), sklar.spearman_rho(table)], 1)


@pytest.mark.parametrize(
    "call",
    [sklar.kendall_tau, sklar.tail_dependence, sklar.select, sklar.fit_vine, sklar.independence_test],
)
def test_transposed_table_is_rejected_before_its_pairs_are_allocated(call):
    with pytest.raises(ValueError, match="at most 5,000"):
        call(np.random.default_rng(0).random((2, 100_000)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sklar.pseudo_obs(None), "rows and columns"),
        (lambda: sklar.pseudo_obs(U, weights="heavy"), "weights"),
        (lambda: sklar.pseudo_obs(U, weights=np.full(len(U), 1e308)), "weights"),
        (lambda: sklar.pseudo_obs(U, weight_type="counts"), "weight_type"),
        (lambda: sklar.pseudo_intervals(U, None), "discrete"),
        (lambda: sklar.tail_dependence(U, "low"), "level"),
        (lambda: sklar.serial_dependence(U).dependent(5), "alpha"),
        (lambda: sklar.fit_copula(U, sklar.Gumbel, bounds={"theta": (np.nan, 3)}), "bounds"),
        (lambda: sklar.fit_copula(U, sklar.KernelCopula, bandwidth="wide"), "bandwidth"),
        (lambda: sklar.fit_vine(U, options={sklar.Student: 3}), "options"),
        (lambda: sklar.fit_vine(U, [sklar.KernelCopula], options={sklar.KernelCopula: {"bins": 3}}), "bins"),
        (lambda: sklar.fit_bayes(U, sklar.Gumbel, fixed=["theta"]), "fixed"),
        (lambda: sklar.fit_regression(U, sklar.Gumbel, np.eye(200)), "201 free parameters"),
    ],
)
def test_argument_of_the_wrong_type_is_named_in_the_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_covariates_unit_only_scales_its_slope(unit):
    z = np.linspace(-1, 2, len(U))
    plain, scaled = (sklar.fit_regression(U, sklar.Gumbel, x).params["theta.0"] for x in (z, z * unit))
    assert scaled * unit == pytest.approx(plain, rel=1e-5)


@pytest.mark.parametrize("method", ["likelihood", "tau"])
def test_resamples_are_fitted_within_the_fits_bounds(method):
    fit = sklar.fit_copula(U, sklar.Gumbel, method=method, bounds={"theta": (1, 1.5)})
    assert sklar.bootstrap(U, fit, replicates=10, rng=0).draws.max() <= 1.5
    assert sklar.gof(U, fit, replicates=10, rng=0).model == fit.model
