import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import sklar


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    z = pd.DataFrame({"age": rng.normal(50, 10, 800), "smoker": rng.integers(2, size=800)})
    return sklar.Gumbel(1 + np.exp(-2 + 0.04 * z.age - 0.7 * z.smoker)).sample(1, rng)[0], z


def test_coefficients_maximise_the_likelihood(data):
    u, z = data
    fit = sklar.fit_regression(u, sklar.Gumbel, z)

    def compute_negative_loglik(b):
        return -sklar.Gumbel(1 + np.exp(b[0] + b[1] * z.age / 50 + b[2] * z.smoker)).logpdf(u).sum()

    best = optimize.minimize(compute_negative_loglik, np.zeros(3))
    assert list(fit.params.values()) == pytest.approx(best.x / [1, 50, 1], rel=1e-3)
    assert fit.model.at(z).logpdf(u).sum() == pytest.approx(fit.loglik) == -best.fun
    assert abs(fit.params["theta.age"] - 0.04) < 3 * fit.stderr["theta.age"]
    assert "log(theta - 1) is linear" in repr(fit)


@pytest.mark.parametrize("link", ["auto", "identity", "log", lambda eta: 1 + np.log1p(np.exp(eta))])
def test_binary_covariate_gives_each_group_its_own_fit_under_any_link(data, link):
    u, z = data
    model = sklar.fit_regression(u, sklar.Gumbel, z.smoker, link=link).model
    separate = [sklar.fit_copula(u[z.smoker == group], sklar.Gumbel).params["theta"] for group in (0, 1)]
    assert model.at([0, 1]).theta == pytest.approx(separate, rel=1e-4)


def test_other_parameters_are_estimated_or_fixed(data):
    u, z = data
    assert list(sklar.fit_regression(u, sklar.Student, z.age).params) == ["rho.intercept", "rho.age", "nu"]
    fit = sklar.fit_regression(u, sklar.BB1, z.age, link={"delta": "auto"}, fixed={"theta": 0.1})
    assert (fit.params["theta"], fit.degrees_of_freedom) == (0.1, 2)


def test_margins_and_covariates_together_can_be_saved(data, tmp_path):
    u, z = data
    table = z.assign(x=stats.norm.ppf(u[:, 0]), y=stats.expon.ppf(u[:, 1]))
    fit = sklar.fit_joint(table, sklar.Gumbel, ["norm", "expon"], covariates=["age", "smoker"])
    assert fit.model.at(table).logpdf(table).sum() == pytest.approx(fit.loglik)
    assert abs(fit.params["theta.smoker"] + 0.7) < 3 * fit.stderr["theta.smoker"]
    sklar.save(fit.model, tmp_path / "model.json")
    loaded = sklar.load(tmp_path / "model.json")
    assert loaded == fit.model
    assert list(loaded.at({"age": 60, "smoker": 1}).sample(2, rng=0)) == ["x", "y"]


def test_divergent_coefficient_is_reported():
    u = np.r_[sklar.Gumbel(2).sample(200, rng=0), sklar.Frank(-3).sample(200, rng=1)]
    assert "theta.0" in sklar.fit_regression(u, sklar.Gumbel, np.repeat([0, 1], 200)).boundary


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda z: z.assign(one=1), "'one' is constant"),
        (lambda z: z.assign(months=12 * z.age), "'months' is constant or a combination"),
        (lambda z: z.assign(age=z.age.where(z.age < 70)), "'age' has missing"),
        (lambda z: z.assign(town="Ely"), "'town'"),
        (lambda z: z[:10], "a row for each"),
    ],
)
def test_invalid_covariates_raise_specific_errors(data, change, message):
    with pytest.raises(ValueError, match=message):
        sklar.fit_regression(data[0], sklar.Gumbel, change(data[1]))


@pytest.mark.parametrize(
    ("family", "link", "message"),
    [(sklar.BB1, "auto", "specify which"), (sklar.Gumbel, "probit", "one of")],
)
def test_invalid_links_raise_specific_errors(data, family, link, message):
    with pytest.raises(ValueError, match=message):
        sklar.fit_regression(data[0], family, data[1], link=link)
