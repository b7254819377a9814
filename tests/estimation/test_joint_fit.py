import json
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import sklar

CLAIMS = json.loads((Path(__file__).parents[1] / "reference" / "fits.json").read_text())["censored_loss"]
REFERENCE_NAMES = {
    "loss.scale": "loss_scale",
    "loss.c": "loss_shape",
    "alae.scale": "alae_scale",
    "alae.c": "alae_shape",
    "theta": "theta",
}


@pytest.fixture(scope="module")
def claims(shared_data):
    return pd.read_csv(shared_data / "loss.csv")


@pytest.fixture(scope="module")
def normal():
    model = sklar.Joint(sklar.Gaussian(0.6), [stats.norm(1, 2), stats.norm(-3, 0.5)], ["x", "y"])
    return model.sample(400, rng=1)


def fit_claims(claims, **options):
    margins = {"loss": "lomax", "alae": "lomax"}
    return sklar.fit_joint(claims, sklar.Gumbel, margins, censored={"loss": "censored"}, **options)


def test_censored_claims_match_the_reference(claims):
    fit = fit_claims(claims)
    assert fit.converged
    assert fit.censored == CLAIMS["n_censored"]
    assert fit.loglik == pytest.approx(CLAIMS["full"]["loglik"], abs=1e-5)
    for name, reference_name in REFERENCE_NAMES.items():
        assert fit.params[name] == pytest.approx(CLAIMS["full"]["estimate"][reference_name], rel=1e-6)
        assert fit.stderr[name] == pytest.approx(CLAIMS["full"]["se"][reference_name], rel=2e-4)


def test_ifm_on_the_claims_matches_the_reference(claims):
    fit = fit_claims(claims, method="ifm")
    assert fit.loglik == pytest.approx(CLAIMS["ifm"]["loglik"], abs=1e-5)
    assert fit.params["theta"] == pytest.approx(CLAIMS["ifm"]["estimate"]["theta"], rel=1e-6)
    for column, reference in CLAIMS["margins_alone"].items():
        assert fit.params[f"{column}.scale"] == pytest.approx(reference["estimate"]["scale"], rel=1e-6)


def test_bivariate_normal_has_its_textbook_estimates_and_errors(normal):
    fit, n = sklar.fit_joint(normal, sklar.Gaussian, "norm"), len(normal)
    r, sd = normal.corr().iloc[0, 1], normal.x.std(ddof=0)
    assert [fit.params[name] for name in ("x.loc", "x.scale", "rho")] == pytest.approx(
        [normal.x.mean(), sd, r]
    )
    errors = [sd / n**0.5, sd / (2 * n) ** 0.5, (1 - r**2) / n**0.5]
    assert [fit.stderr[name] for name in ("x.loc", "x.scale", "rho")] == pytest.approx(errors, rel=1e-4)
    assert fit.covariance.loc["x.loc", "y.loc"] == pytest.approx(normal.cov(ddof=0).iloc[0, 1] / n, rel=1e-4)
    assert fit.loglik == pytest.approx(fit.model.logpdf(normal).sum())


def test_godambe_errors_are_those_of_the_sample_correlation(normal):
    fit = sklar.fit_joint(normal, sklar.Gaussian, "norm", method="ifm")
    x, y = stats.zscore(normal.to_numpy()).T
    influence = x * y - np.mean(x * y) * (x**2 + y**2) / 2
    assert fit.stderr["rho"] == pytest.approx(influence.std() / len(x) ** 0.5, rel=1e-4)


def test_many_parameters_reach_the_closed_form():
    x = stats.multivariate_normal(np.arange(4), 0.5 + 0.5 * np.eye(4)).rvs(200, random_state=0)
    fit = sklar.fit_joint(x, sklar.Gaussian, "norm")
    assert fit.converged
    assert fit.params["corr"] == pytest.approx(np.corrcoef(x.T), abs=1e-4)
    assert fit.stderr["corr"][0, 3] == pytest.approx((1 - fit.params["corr"][0, 3] ** 2) / 200**0.5, rel=1e-3)


@pytest.mark.parametrize("side", ["right", "left", "interval"])
def test_each_kind_of_censoring_maximises_its_own_likelihood(normal, side):
    x, y = normal.x.to_numpy(), normal.y.to_numpy()
    low, high = {
        "right": (np.minimum(x, 2), np.where(x > 2, np.inf, x)),
        "left": (np.where(x < 0, -np.inf, x), np.maximum(x, 0)),
        "interval": (np.floor(x), np.floor(x) + 1),
    }[side]

    def compute_loglik(mx, sx, my, sy, rho):
        conditional = stats.norm(mx + rho * sx * (y - my) / sy, sx * np.sqrt(1 - rho**2))
        likelihoods = np.where(low < high, conditional.cdf(high) - conditional.cdf(low), conditional.pdf(x))
        return np.log(likelihoods).sum() + stats.norm(my, sy).logpdf(y).sum()

    table = {"x": high if side == "left" else low, "y": y, "mark": high if side == "interval" else low < high}
    fit = sklar.fit_joint(table, sklar.Gaussian, "norm", censored={"x": (side, "mark")})
    estimates = np.array(list(fit.params.values()))
    assert fit.loglik == pytest.approx(compute_loglik(*estimates))
    assert optimize.approx_fprime(estimates, lambda p: compute_loglik(*p)) == pytest.approx(
        np.zeros(5), abs=0.01
    )


def test_censored_row_contributes_its_conditional_survival_probability():
    table = {"u": [0.5] * 3, "v": [0.5] * 3, "flag": [1] * 3}
    fit = sklar.fit_joint(table, sklar.Clayton, stats.uniform(), censored={"v": "flag"}, fixed={"theta": 2})
    assert np.exp(fit.loglik / 3) == pytest.approx(0.568040602275169)


def test_counts_missing_values_and_any_scipy_family():
    x = sklar.Joint(sklar.Frank(5), [stats.poisson(3), stats.invgauss(0.5, scale=2)]).sample(300, rng=0)
    x[:30, 1] = np.nan
    fit = sklar.fit_joint(x, sklar.Frank, ["poisson", stats.invgauss])
    assert fit.loglik == pytest.approx(fit.model.logpdf(x).sum())
    assert fit.fixed == ("1.loc",)
    for name, truth in {"0.mu": 3, "1.mu": 0.5, "1.scale": 2, "theta": 5}.items():
        assert abs(fit.params[name] - truth) < 3 * fit.stderr[name]


def test_fixed_and_known_parameters_are_not_estimated(normal):
    fit = sklar.fit_joint(normal, sklar.Student, ["norm", stats.norm(-3, 0.5)], fixed={"nu": 6, "x.loc": 1})
    assert (fit.model.copula.nu, fit.params["x.loc"], fit.degrees_of_freedom) == (6, 1, 2)
    assert list(fit.covariance) == ["x.scale", "rho"]
    assert np.isnan(fit.stderr["nu"])
    assert repr(fit).count("fixed") == 2


@pytest.mark.parametrize("method", ["mle", "ifm"])
def test_boundary_is_reported(normal, method):
    fit = sklar.fit_joint(normal * [1, -1], sklar.Gumbel, "norm", method=method)
    assert (fit.boundary, fit.params["theta"]) == (("theta",), 1)
    assert "theta is on the boundary" in repr(fit)
    assert np.isnan(fit.stderr["theta"])
    assert fit.stderr["x.loc"] == pytest.approx(normal.x.std(ddof=0) / 20, rel=1e-3)


def test_margin_that_degenerates_into_another_family_is_reported():
    fit = sklar.fit_joint(sklar.Frank(3).sample(200, rng=0), sklar.Frank, ["t", "norm"])
    assert fit.boundary == ("0.df",)


def test_likelihood_without_a_smooth_maximum_is_reported():
    x = np.random.default_rng(0).standard_normal(50)
    fit = sklar.fit_joint(np.c_[x, x], sklar.Gaussian, "norm")
    assert fit.warnings
    assert all(warning in repr(fit) for warning in fit.warnings)


def test_units_do_not_matter(normal):
    plain, scaled = (sklar.fit_joint(normal * unit, sklar.Frank, "logistic") for unit in (1, 1e9))
    assert scaled.params["theta"] == pytest.approx(plain.params["theta"], rel=1e-5)
    assert scaled.stderr["x.loc"] == pytest.approx(1e9 * plain.stderr["x.loc"], rel=1e-3)


def test_fit_is_picklable(normal):
    fit = sklar.fit_joint(normal, sklar.Frank, "norm")
    assert cloudpickle.loads(cloudpickle.dumps(fit)).stderr == fit.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margins": ["norm"]}, "1 entries for the 2 columns"),
        ({"margins": {"x": "norm", "z": "norm"}}, "'z'"),
        ({"margins": "gamma"}, "outside the support of the gamma family"),
        ({"margins": "kernel"}, "parametric family"),
        ({"fixed": {"x.mean": 0}}, "the parameters are x.loc"),
        ({"fixed": {"x.scale": -1}}, "scale of norm"),
        ({"method": "mom"}, "mle, ifm"),
        ({"censored": {"x": "flag"}}, "'flag'"),
        ({"family": sklar.Comonotone}, "density"),
    ],
)
def test_invalid_arguments_raise_specific_errors(normal, options, message):
    with pytest.raises(ValueError, match=message):
        sklar.fit_joint(normal, **{"family": sklar.Gaussian, "margins": "norm"} | options)


def test_value_outside_the_support_of_its_margin_is_reported():
    x = sklar.Frank(3).sample(50, rng=0)
    x[0, 1] = 0
    with pytest.raises(ValueError, match="Column 1 holds 0"):
        sklar.fit_joint(x, sklar.Frank, "expon")
