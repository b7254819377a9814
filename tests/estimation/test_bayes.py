import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import logsumexp

import sklar
from sklar.inference.bayes import sampling

U = sklar.Clayton(2).sample(60, rng=0)
THETA = np.linspace(0, 8, 8001)
LOGLIK = sklar.Clayton(THETA).logpdf(U[:, None]).sum(axis=0)


def integrate_on_grid(prior):
    """Return the posterior density on THETA, and the log-evidence."""
    density = prior * np.exp(LOGLIK)
    evidence = integrate.trapezoid(density, THETA)
    return density / evidence, np.log(evidence)


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (None, 1 / (THETA + 2) ** 2),
        ({"theta": stats.gamma(3, scale=0.4)}, stats.gamma(3, scale=0.4).pdf(THETA)),
        ({"theta": stats.norm(0, 2)}, stats.norm(0, 2).pdf(THETA) / stats.norm(0, 2).sf(-1)),
        ({"tau": stats.beta(2, 5)}, stats.beta(2, 5).pdf(THETA / (THETA + 2)) * 2 / (THETA + 2) ** 2),
        (lambda params: -abs(params["theta"]), np.exp(-THETA)),
    ],
)
def test_one_parameter_agrees_with_brute_force(prior, density):
    posterior, (density, evidence) = (
        sklar.fit_bayes(U, sklar.Clayton, prior=prior),
        integrate_on_grid(density),
    )
    cdf = integrate.cumulative_trapezoid(density, THETA, initial=0)
    assert (posterior.converged, posterior.power) == (True, 1)
    assert posterior.log_evidence == pytest.approx(evidence, abs=1e-4)
    assert posterior.mean["theta"] == pytest.approx(integrate.trapezoid(density * THETA, THETA), abs=1e-4)
    assert posterior.map["theta"] == pytest.approx(THETA[density.argmax()], abs=1e-3)
    assert posterior.interval(0.9)["theta"] == pytest.approx(np.interp([0.05, 0.95], cdf, THETA), abs=2e-3)


def test_prior_that_excludes_the_estimate_puts_the_map_on_its_boundary():
    posterior = sklar.fit_bayes(U, sklar.Clayton, prior={"theta": stats.uniform(4, 1)})
    exact = integrate.quad(lambda theta: np.exp(sklar.Clayton(theta).logpdf(U).sum()), 4, 5)[0]
    assert posterior.log_evidence == pytest.approx(np.log(exact), abs=1e-5)
    assert (posterior.converged, posterior.boundary) == (True, ("theta",))
    assert "on the boundary" in repr(posterior)


@pytest.mark.parametrize(
    "family", [sklar.Frank, sklar.Gumbel, sklar.Gaussian, sklar.AMH, sklar.Joe(2).rotate(90)]
)
def test_without_information_tau_is_uniform(family):
    posterior = sklar.fit_bayes(U[:3], family, power=1e-9)
    (name,) = posterior.map
    quantiles = [posterior.quantile(p)[name] for p in (0.2, 0.4, 0.6, 0.8)]
    steps = np.diff(posterior.model.with_params(**{name: quantiles}).kendall_tau())
    assert steps == pytest.approx(steps[0], rel=0.01)


def test_each_loss_gives_its_classical_estimator():
    posterior = sklar.fit_bayes(U, sklar.Clayton)
    density = integrate_on_grid(1 / (THETA + 2) ** 2)[0]
    linex = np.log(integrate.trapezoid(density * np.exp(THETA), THETA))
    assert posterior.estimate(lambda t, g: (t - g) ** 2) == pytest.approx(posterior.mean["theta"], abs=1e-3)
    assert posterior.estimate(lambda t, g: np.exp(t - g) - (t - g)) == pytest.approx(linex, abs=1e-3)
    pinball = posterior.estimate(lambda t, g: np.maximum(9 * (t - g), g - t))
    assert pinball == pytest.approx(posterior.quantile(0.9)["theta"], abs=1e-3)
    assert posterior.sample(4000, rng=0)["theta"].std() == pytest.approx(posterior.sd["theta"], rel=0.05)


def test_two_parameters_agree_with_brute_force():
    u = sklar.Student(0.5, 4).sample(80, rng=0)
    tau, nu = np.linspace(-0.1, 0.7, 81)[:, None], np.geomspace(0.5, 200, 120)
    log_densities = sklar.Student(np.sin(np.pi / 2 * tau), nu).logpdf(u[:, None, None]).sum(axis=0)
    log_densities += stats.gamma(2, scale=10).logpdf(nu) + np.log(0.01 / 2 * nu * np.log(nu[1] / nu[0]))
    weights, posterior = np.exp(log_densities - logsumexp(log_densities)), sklar.fit_bayes(u, sklar.Student)
    assert posterior.log_evidence == pytest.approx(logsumexp(log_densities), abs=1e-3)
    assert posterior.mean["nu"] == pytest.approx((weights * nu).sum(), rel=2e-3)
    best = posterior.estimate(lambda t, g: (t["rho"] - g["rho"]) ** 2 + (t["nu"] - g["nu"]) ** 2)
    assert best == pytest.approx(posterior.mean, rel=1e-3)


@pytest.mark.slow
def test_sampler_agrees_with_a_conjugate_posterior():
    x = np.random.default_rng(0).normal([1, 2, 3], 1, (20, 3))
    posterior = sklar.fit_bayes(
        x,
        sklar.Independence,
        "norm",
        prior={f"{j}.loc": sklar.margins.ParametricMargin("norm", {"loc": 0, "scale": 1}) for j in range(3)},
        fixed={f"{j}.scale": 1 for j in range(3)},
        draws=400,
        rng=0,
    )
    evidence = stats.multivariate_normal(cov=np.eye(20) + 1).logpdf(x.T).sum()
    assert posterior.converged
    assert min(posterior.ess.values()) >= 400
    assert list(posterior.map.values()) == pytest.approx(x.sum(axis=0) / 21, abs=1e-3)
    assert list(posterior.mean.values()) == pytest.approx(x.sum(axis=0) / 21, abs=0.04)
    assert list(posterior.sd.values()) == pytest.approx([21**-0.5] * 3, rel=0.1)
    assert posterior.log_evidence == pytest.approx(evidence, abs=4 * posterior.evidence_error)
    assert "R-hat" in repr(posterior)


@pytest.mark.slow
def test_unmixed_chains_are_reported(monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_BATCH_COUNT", 1)
    monkeypatch.setattr(sampling, "_BATCH_STEP_COUNT", 10)
    posterior = sklar.fit_bayes(sklar.Gaussian(0.3, dim=3).sample(30, rng=0), sklar.Gaussian, rng=0)
    assert not posterior.converged
    assert "did not converge" in repr(posterior)


def test_diagnostics_distinguish_mixed_from_unmixed_chains():
    chains = np.random.default_rng(0).standard_normal((500, 8, 2))
    chains[:, 0, 1] += 3
    assert sampling.compute_split_rhat(chains)[0] < 1.01 < 1.1 < sampling.compute_split_rhat(chains)[1]
    assert sampling.compute_effective_sample_size(np.repeat(chains, 4, axis=0))[0] == pytest.approx(
        4000, rel=0.2
    )


def test_posterior_from_ranks_is_as_wide_as_their_standard_error():
    u = sklar.pseudo_obs(sklar.Clayton(2).sample(1000, rng=0))
    posterior, untempered = (sklar.fit_bayes(u, sklar.Clayton, power=power) for power in (None, 1))
    assert posterior.sd["theta"] == pytest.approx(
        sklar.fit_copula(u, sklar.Clayton).stderr["theta"], rel=0.01
    )
    assert untempered.sd["theta"] < 0.85 * posterior.sd["theta"]
    assert untempered.log_evidence == posterior.log_evidence


def test_probabilities_of_families_follow_their_evidence():
    families = [sklar.Clayton, sklar.Frank, sklar.Independence, sklar.Checkerboard]
    ranking = sklar.select(U, families, "posterior", rotations=False)
    evidence = [sklar.fit_bayes(U, family).log_evidence for family in families[:2]]
    odds = np.exp([*evidence, 0])
    assert ranking.scores == pytest.approx(sorted(odds / odds.sum(), reverse=True), rel=1e-3)
    assert list(ranking.skipped) == ["Checkerboard"]


def test_cross_validation_holds_out_rows():
    u = U[:15]
    models = (sklar.fit_copula(np.delete(u, i, 0), sklar.Frank).model for i in range(15))
    ranking = sklar.select(u, [sklar.Independence, sklar.Frank], "cv", folds=15)
    expected = sum(model.logpdf(row) for model, row in zip(models, u, strict=True))
    assert sorted(ranking.scores) == pytest.approx(sorted([0, expected]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": {"alpha": stats.norm()}}, "free parameters are theta"),
        ({"prior": {"theta": stats.uniform(-5, 2)}}, "outside its range"),
        ({"prior": {"theta": stats.poisson(2)}}, "continuous"),
        ({"prior": {"theta": 2}}, "must be a distribution"),
        ({"prior": stats.gamma(2)}, "must be a dict"),
        ({"prior": lambda params: -np.inf}, "excludes"),
        ({"fixed": {"theta": 2}}, "no free parameter"),
        ({"censored": {0: 1}}, "with margins="),
        ({"power": 0}, "power"),
    ],
)
def test_invalid_arguments_raise_specific_errors(options, message):
    with pytest.raises(ValueError, match=message):
        sklar.fit_bayes(U, sklar.Clayton, **options)
