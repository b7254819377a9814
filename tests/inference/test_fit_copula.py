import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import sklar
from sklar.inference.observations import Observations
from sklar.inference.parameter_space import ParameterSpace
from sklar.numerics.optimize import maximize
from tests.copulas.cases import CORR, PARAMETRIC_FAMILIES

SIX_ROWS = np.array([[1, 2, 3, 4, 5, 6], [5, 6, 3, 4, 1, 2]]).T / 7


def sample_ranks(copula, n=500, seed=0):
    return sklar.pseudo_obs(copula.sample(n, rng=seed))


def test_negative_dependence():
    fit = sklar.fit_copula(SIX_ROWS, sklar.Frank)
    assert (fit.params["theta"], fit.loglik) == pytest.approx((-9.42338, 3.079147), abs=2e-5)


def test_data_outside_the_familys_range_give_an_estimate_on_the_boundary():
    fit = sklar.fit_copula(SIX_ROWS, sklar.Gumbel)
    assert (fit.params["theta"], fit.boundary, fit.converged) == (1, ("theta",), True)
    assert fit.loglik == pytest.approx(0, abs=1e-12)
    assert np.isnan(fit.stderr["theta"])
    assert "boundary" in repr(fit)


@pytest.mark.parametrize("source", [sklar.Student(0.6, 3), sklar.Gumbel(6), sklar.Frank(-1)], ids=repr)
@pytest.mark.parametrize("family", PARAMETRIC_FAMILIES)
def test_no_other_search_finds_a_higher_likelihood(family, source):
    u, space = sample_ranks(source, 200), ParameterSpace(family.template())
    fit, box = sklar.fit_copula(u, family), list(zip(space.low, space.high, strict=True))

    def compute_loss(point):
        model = space.to_model(point)
        return min(-model.logpdf(u).sum(), 1e9) if model.has_density else 1e9

    for start in (space.start, space.to_point(fit.params)):
        other = optimize.minimize(
            compute_loss, start, method="Nelder-Mead", bounds=box, options={"maxfev": 150}
        )
        assert fit.loglik >= -other.fun - 1e-4


@pytest.mark.parametrize(
    ("truth", "method"),
    [(sklar.Gumbel(2), "likelihood"), (sklar.Clayton(2), "tau"), (sklar.Gaussian(0.5, dim=3), "rho")],
    ids=str,
)
def test_standard_errors_match_the_spread_of_estimates(truth, method):
    fits = [sklar.fit_copula(sample_ranks(truth, 300, seed), truth, method=method) for seed in range(120)]
    ((name, value),) = truth.params.items()
    estimates, errors = np.array([(fit.params[name], fit.stderr[name]) for fit in fits]).T
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.2)
    assert estimates.mean() == pytest.approx(value, rel=0.04)


@pytest.mark.parametrize("method", ["likelihood", "tau", "rho"])
@pytest.mark.parametrize("truth", [sklar.Joe(2), sklar.Student(corr=CORR, nu=4)], ids=["joe", "student"])
def test_frequency_weights_count_as_repeats(truth, method):
    x, weights = truth.sample(150, rng=1), np.random.default_rng(1).integers(0, 4, 150)
    options = {"weights": weights, "weight_type": "frequency"}
    weighted = sklar.fit_copula(sklar.pseudo_obs(x, **options), type(truth), method=method, **options)
    repeated = sklar.fit_copula(sklar.pseudo_obs(x.repeat(weights, axis=0)), type(truth), method=method)
    assert weighted.bic == pytest.approx(repeated.bic, abs=1e-3)
    for name in truth.params:
        assert_allclose(weighted.params[name], repeated.params[name], rtol=1e-3)
        assert_allclose(weighted.stderr[name], repeated.stderr[name], rtol=1e-2)


@pytest.mark.parametrize(
    "truth",
    [sklar.Clayton(2), sklar.Gumbel(2, dim=3), sklar.Gaussian(corr=CORR), sklar.Student(corr=CORR, nu=4)],
    ids=lambda truth: type(truth).__name__,
)
@pytest.mark.parametrize("coarsening", ["missing", "discrete"])
def test_missing_and_discrete_values_leave_estimates_unbiased(truth, coarsening):
    x = truth.sample(1500, rng=2)
    if coarsening == "missing":
        x[np.random.default_rng(0).random(x.shape) < 0.2] = np.nan
        lower, u = None, sklar.pseudo_obs(x)
    else:
        x[:, :2] = np.floor(x[:, :2] * [2, 4])
        lower, u = sklar.pseudo_intervals(x, [0, 1])
    fit = sklar.fit_copula(u, type(truth), lower=lower)
    for name, value in truth.params.items():
        assert np.all(np.abs(fit.params[name] - value) <= 3.5 * fit.stderr[name])
        assert name == "nu" or np.max(fit.stderr[name]) < 0.2


def test_correlation_fixed_and_bounds_options():
    u = sample_ranks(sklar.Student(0.4, 5, dim=4))
    assert set(sklar.fit_copula(u, sklar.Student, correlation="exchangeable").params) == {"rho", "nu"}
    constrained = sklar.fit_copula(u, sklar.Student, fixed={"nu": 9})
    assert (constrained.params["nu"], constrained.degrees_of_freedom) == (9, 6)
    assert sklar.fit_copula(u, sklar.Student, bounds={"nu": (12, 20)}).params["nu"] == pytest.approx(12)
    assert pickle.loads(pickle.dumps(constrained)).stderr["corr"] == pytest.approx(constrained.stderr["corr"])


@pytest.mark.parametrize("family", [sklar.Gaussian, sklar.Student, sklar.Clayton])
@pytest.mark.parametrize("dim", [2, 3])
def test_identical_columns_give_an_estimate_on_the_boundary(family, dim):
    fit = sklar.fit_copula(np.tile(np.arange(1, 51)[:, None] / 51, dim), family)
    assert fit.warnings
    assert np.min(fit.model.kendall_tau()) > 0.999


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_select_finds_the_rotation(degrees):
    truth = sklar.Clayton(3).rotate(degrees)
    ranking = sklar.select(sample_ranks(truth, 1000), [sklar.Gaussian, sklar.Clayton, sklar.Frank], "bic")
    assert ranking.best.model.with_params(theta=3) == truth
    assert [fit.bic for fit in ranking if fit.converged] == sorted(
        fit.bic for fit in ranking if fit.converged
    )
    assert ranking.best.name in repr(ranking)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotated_asymmetric_template(degrees):
    truth = sklar.Tawn(0.4, 0.9, 4).rotate(degrees)
    u = sample_ranks(truth, 1000)
    fit = sklar.fit_copula(u, truth)
    assert fit.loglik == pytest.approx(fit.model.logpdf(u).sum())
    assert fit.params == pytest.approx(truth.params, rel=0.2)


def test_large_tables_reach_the_same_maximum():
    u = sample_ranks(sklar.Gumbel(3), 130_000)
    fit = sklar.fit_copula(u, sklar.Gumbel)
    nearby = sklar.Gumbel(fit.params["theta"] + np.array([-1e-4, 0, 1e-4])).logpdf(u[:, None]).sum(axis=0)
    assert nearby.argmax() == 1
    assert fit.loglik == pytest.approx(nearby[1], rel=1e-10)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 30)), min_size=1, max_size=30))
def test_pseudo_obs_are_average_ranks(rows):
    assert_allclose(sklar.pseudo_obs(rows), stats.rankdata(rows, axis=0) / (len(rows) + 1))


def test_pseudo_obs_keep_labels_and_missing_values():
    table = pd.DataFrame(
        {"a": pd.array([3, None, 1], dtype="Int64"), "b": [True, False, True]}, index=[7, 8, 9]
    )
    expected = pd.DataFrame({"a": [2 / 3, np.nan, 1 / 3], "b": [0.625, 0.25, 0.625]}, index=[7, 8, 9])
    pd.testing.assert_frame_equal(sklar.pseudo_obs(table), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sklar.fit_copula(SIX_ROWS * 7, sklar.Frank), "pseudo_obs"),
        (lambda: sklar.fit_copula(SIX_ROWS * 7 / 6, sklar.Frank), "holds 0 or 1"),
        (
            lambda: sklar.fit_copula(pd.DataFrame({"a": SIX_ROWS[:, 0], "b": 0.5}), sklar.Frank),
            "'b' of u is constant",
        ),
        (lambda: sklar.fit_copula(SIX_ROWS[:2], sklar.Frank), "at least 3 rows"),
        (lambda: sklar.fit_copula(SIX_ROWS, "frank"), "copula class"),
        (lambda: sklar.fit_copula(SIX_ROWS, sklar.Comonotone), "no density"),
        (lambda: sklar.fit_copula(SIX_ROWS, sklar.Frank, fixed={"rho": 1}), "no parameter 'rho'"),
        (lambda: sklar.fit_copula(SIX_ROWS, sklar.Frank, weights=[1, 2]), "weights"),
        (lambda: sklar.fit_copula(SIX_ROWS, sklar.BB1, method="tau"), "fix all but one"),
        (lambda: sklar.fit_copula(np.tile(SIX_ROWS, 4), sklar.Gaussian), "more than 6 rows"),
        (lambda: sklar.fit_copula(SIX_ROWS, sklar.Checkerboard, degree=3), "no option 'degree'"),
        (lambda: sklar.select(SIX_ROWS, []), "empty"),
        (lambda: sklar.pseudo_obs(pd.DataFrame({"a": [1, 2], "name": ["x", "y"]})), "'name'"),
    ],
)
def test_invalid_input_raises_a_specific_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_rows_of_equal_rank_do_not_make_a_mixture_member_singular():
    truth = sklar.Mixture([sklar.Clayton(0.65), sklar.Gumbel(1.86)], weights=[0.24, 0.76])
    template = sklar.Mixture([sklar.Clayton(1), sklar.Gumbel(2)], weights=[0.5, 0.5])
    fit = sklar.fit_copula(sample_ranks(truth, 300, seed=0), template)
    assert fit.converged
    assert fit.params["member0.theta"] < 100


@pytest.mark.parametrize("missing_fraction", [0, 0.15])
@pytest.mark.parametrize("family", [sklar.Gaussian, sklar.Student])
def test_full_matrix_maximizes_the_models_own_likelihood(family, missing_fraction):
    x = sklar.Student(corr=CORR, nu=4).sample(200, rng=0)
    u = sklar.pseudo_obs(np.where(np.random.default_rng(1).random(x.shape) < missing_fraction, np.nan, x))
    fit, data = sklar.fit_copula(u, family), Observations.from_table(u)
    space = ParameterSpace(fit.model)
    with np.errstate(all="ignore"):
        optimum = maximize(
            lambda z: data.compute_loglik(space.to_model(z)), space.start, space.low, space.high
        )
        assert_allclose([data.compute_loglik(fit.model), optimum.value], fit.loglik, atol=1e-4)


def test_too_many_parameters_for_one_search_are_rejected():
    chain = sklar.Vine.d_vine([[sklar.Frank(2)] * 151])
    with pytest.raises(ValueError, match="151 free parameters"):
        sklar.fit_copula(sample_ranks(chain, 20), chain)
