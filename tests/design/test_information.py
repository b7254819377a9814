import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import sklar
from sklar import Joint, design
from sklar.design import ready
from tests.design.errors import compute_relative_error


def build_logistic_margin(eta):
    return stats.bernoulli(special.expit(eta))


def build_bivariate_model(copula, theta, first, second):
    """Build a model with margins first(a x) and second(b x), and the copula copula(theta)."""
    params = {"a": 0.3, "b": -0.2, "theta": theta}
    return design.Model(
        lambda x, p: Joint(copula(p["theta"]), [first(p["a"] * x), second(p["b"] * x)]), params
    )


def enumerate_information(model, outcomes, weights=1.0):
    """Compute E[S Sᵀ] on a fixed grid of outcomes, using only the public log-density."""
    x, steps = np.ones(1), 1e-5 * np.eye(len(model.guess))
    forward, backward = (
        [model.joint(x, model.guess + s * step).logpdf(outcomes) for step in steps] for s in (1, -1)
    )
    scores = (np.array(forward) - backward) / 2e-5
    return scores * (weights * model.joint(x).pdf(outcomes)) @ scores.T


@settings(max_examples=6)
@given(st.floats(-0.999, 0.999), st.integers(-6, 6), st.sampled_from([0, 1e-9, 1, 1e5]))
def test_bivariate_normal_information_is_accurate_at_any_scale(rho, power, mean):
    unit = 10.0**power

    def response(x, p):
        return Joint(sklar.Gaussian(p["rho"]), [stats.norm(p["a"]), stats.norm(math.sin(p["b"] * unit) * x)])

    expected = np.array([[1, -2 * rho * unit, 0], [-2 * rho * unit, 4 * unit**2, 0], [0, 0, 0]]) / (
        1 - rho**2
    )
    expected[2, 2] = (1 + rho**2) / (1 - rho**2) ** 2
    assert (
        compute_relative_error(
            design.Model(response, {"a": mean, "b": 0, "rho": rho}).information(2), expected
        )
        < 1e-6
    )


def test_three_normal_responses():
    corr = np.array([[1, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 1]])
    model = design.Model(
        lambda x, p: Joint(sklar.Gaussian(corr=corr), [stats.norm(m * x) for m in p["m"]]), {"m": [1, 2, 3]}
    )
    assert model.names == ("m[0]", "m[1]", "m[2]")
    assert compute_relative_error(model.information(2), 4 * np.linalg.inv(corr)) < 1e-7


@pytest.mark.parametrize(
    ("margin", "expected"),
    [
        (lambda t: stats.laplace(t), 1),
        (lambda t: stats.t(3, t), 4 / 6),
        (lambda t: stats.gamma(t), special.polygamma(1, 0.7)),
        (lambda t: stats.poisson(300 * t), 300 / 0.7),
        (lambda t: stats.binom(50, t), 50 / 0.21),
        (lambda t: stats.geom(t), 1 / (0.49 * 0.3)),
        (lambda t: stats.bernoulli(1e-12 * t), 1e-12 / 0.7),
    ],
)
def test_known_information_of_univariate_families(margin, expected):
    model = design.Model(
        lambda x, p: Joint(sklar.Independence(), [stats.norm(), margin(p["t"] * x)]), {"t": 0.7}
    )
    assert model.information(1)[0, 0] == pytest.approx(expected, rel=1e-6, abs=0)


def test_count_responses():
    model = build_bivariate_model(
        sklar.Frank, 4, lambda e: stats.poisson(np.exp(e)), lambda e: stats.nbinom(3, special.expit(e + 2))
    )
    outcomes = np.array(list(itertools.product(range(22), repeat=2)))
    assert compute_relative_error(model.information(1), enumerate_information(model, outcomes)) < 1e-6


def test_mixed_responses_under_strong_dependence():
    model = build_bivariate_model(sklar.Gumbel, 8, build_logistic_margin, stats.norm)
    outcomes = np.array(list(itertools.product([0, 1], np.arange(-7.5, 7.5, 0.01))))
    assert compute_relative_error(model.information(1), enumerate_information(model, outcomes, 0.01)) < 1e-6


@pytest.mark.parametrize(
    "copula",
    [
        lambda w: sklar.EqualTauMixture([sklar.Clayton, sklar.Gumbel], 0.6, [w, 1 - w]),
        lambda a: sklar.Khoudraji(sklar.Clayton(3), a, 0.1),
        lambda psi1: sklar.Tawn(psi1 / 2, 0.6, 4.6),
    ],
)
def test_densities_with_narrow_ridges(copula):
    model = build_bivariate_model(copula, 0.4, stats.norm, stats.norm)
    outcomes = np.stack(np.meshgrid(*[np.arange(-7, 7, 0.04)] * 2), axis=-1).reshape(-1, 2)
    assert (
        compute_relative_error(model.information(1), enumerate_information(model, outcomes, 0.04**2)) < 1e-6
    )


def test_three_binary_responses_under_a_gaussian_copula():
    model = design.Model(
        lambda x, p: Joint(sklar.Gaussian(p["rho"], dim=3), [build_logistic_margin(0 * x)] * 3), {"rho": 0.6}
    )
    all_equal, slope = 1 / 4 + 3 * np.arcsin(0.6) / (2 * np.pi), 3 / (2 * np.pi * 0.8)
    assert model.information(1)[0, 0] == pytest.approx(slope**2 / (all_equal * (1 - all_equal)), rel=1e-7)


def test_dependence_that_varies_with_the_setting():
    model = design.Model(
        lambda x, p: Joint(sklar.Gaussian(np.tanh(p["b"] * x)), [stats.expon(), stats.norm()]), {"b": 2}
    )
    x = np.array([0.1, 1, 2])
    assert model.information(x)[:, 0, 0] == pytest.approx(x**2 * (1 + np.tanh(2 * x) ** 2), rel=1e-7)


def test_finite_information_on_a_boundary():
    assert build_bivariate_model(sklar.FGM, 1, stats.norm, stats.norm).information(1)[2, 2] == pytest.approx(
        np.pi**2 / 8 - 1, rel=1e-6
    )
    # At theta = 1, ∂C/∂theta = u v (s log s - x log x - y log y), with x = -log u, y = -log v and s = x + y.
    slope = 0.25 * 2 * np.log(2) ** 2
    assert build_bivariate_model(sklar.Gumbel, 1, build_logistic_margin, build_logistic_margin).information(
        0
    )[2, 2] == pytest.approx(16 * slope**2, rel=1e-7)


def test_mixture_weight_of_zero():
    model = build_bivariate_model(
        lambda w: sklar.Mixture([sklar.Frank(3), sklar.Independence()], [w, 1 - w]), 0, stats.norm, stats.norm
    )
    u, weights = special.roots_sh_legendre(60)
    expected = weights @ (sklar.Frank(3).pdf(np.stack(np.meshgrid(u, u), axis=-1)) - 1) ** 2 @ weights
    assert model.information(1)[2, 2] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (build_bivariate_model(sklar.Gumbel, 1, stats.norm, stats.norm), "theta"),
        (
            build_bivariate_model(sklar.Frank, 2, build_logistic_margin, lambda e: stats.uniform(0, 1 + e)),
            "b",
        ),
        (build_bivariate_model(sklar.Frank, 2, stats.bernoulli, build_logistic_margin).with_params(a=0), "a"),
        (
            build_bivariate_model(
                sklar.Frank, 2, lambda e: build_logistic_margin(np.sqrt(e)), build_logistic_margin
            ).with_params(a=0),
            "a",
        ),
    ],
)
def test_infinite_information_names_the_parameter(model, name):
    with pytest.raises(ValueError, match=f"for {name} is infinite"):
        model.information(1)


@pytest.mark.parametrize(
    "copula",
    [sklar.Clayton(-0.4), sklar.Clayton(-0.35).rotate(180), sklar.Clayton(-0.9), sklar.Clayton(-0.3)],
)
def test_infinite_information_names_the_copula(copula):
    with pytest.raises(ValueError, match=r"because of the copula .*Clayton.* moves with b1, .*, alpha"):
        design.optimal(ready.fedorov(copula))


def test_gradual_boundary_has_finite_information():
    model = build_bivariate_model(sklar.Clayton, -0.1, stats.norm, stats.norm)
    outcomes = np.stack(np.meshgrid(*[np.arange(-6, 6, 0.1)] * 2), axis=-1).reshape(-1, 2)
    outcomes = outcomes[model.joint(np.ones(1)).pdf(outcomes) > 1e-15]
    assert compute_relative_error(model.information(1), enumerate_information(model, outcomes, 0.01)) < 1e-4


def test_information_near_a_boundary_matches_gauss_jacobi_quadrature():
    # Under Clayton(-a), t = u^a + v^a - 1 has the conditional density (k + 1) s^k in s = t / u^a, with k = 1 / a - 2.
    a, k, z = 0.2, 3, np.linspace(-8, 8, 321)[:, None]
    (s, weights), u, density = special.roots_sh_jacobi(20, k - 1, k - 1), stats.norm.cdf(z), stats.norm.pdf(z)
    scaled_scores = s * ((a - 1) * density / u - z) + k * a * density / u
    expected = (k + 1) * np.sum(0.05 * density * weights * scaled_scores**2)
    assert ready.fedorov(sklar.Clayton(-a)).information(0.5)[0, 0] == pytest.approx(expected, rel=1e-6)


def test_relative_accuracy_at_settings_with_weak_effects():
    x = np.array([0.01, 0.1, 1, 10])
    assert ready.fedorov().information(x)[:, 5, 5] == pytest.approx(x**8, rel=1e-6, abs=0)


def test_saturated_probabilities_give_no_spurious_information():
    model, x = (
        build_bivariate_model(
            lambda _: sklar.Independence(), 0, build_logistic_margin, build_logistic_margin
        ),
        np.linspace(-200, 200, 81),
    )
    expected = x**2 * special.expit(0.3 * x) * special.expit(-0.3 * x)
    assert model.information(x)[:, 0, 0] == pytest.approx(expected, rel=1e-6, abs=1e-7)


def test_non_integer_atoms():
    def build_margin(t):
        return sklar.margins.Rounded(stats.norm(t), 0.5)

    model = design.Model(
        lambda x, p: Joint(sklar.Independence(), [build_margin(p["t"]), build_logistic_margin(x)]), {"t": 0}
    )
    edges = np.arange(-6.25, 6.3, 0.5)
    expected = np.sum(np.diff(stats.norm.pdf(edges)) ** 2 / np.diff(stats.norm.cdf(edges)))
    assert model.information(1)[0, 0] == pytest.approx(expected, rel=1e-6)


def test_kink_away_from_the_median_warns():
    model = build_bivariate_model(
        sklar.Frank, 3, build_logistic_margin, lambda e: stats.laplace_asymmetric(2, e)
    )
    expected = integrate.quad(
        lambda y: (0.25 if y < 0 else 4) * stats.laplace_asymmetric.pdf(y, 2), -60, 20, points=[0]
    )[0]
    with pytest.warns(RuntimeWarning, match="accurate only to"):
        assert model.with_params(theta=0).information(1)[1, 1] == pytest.approx(expected, rel=1e-2)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3,), (3, 1), (2, 3)])
def test_shapes_with_one_factor(shape):
    assert ready.binary().information(np.ones(shape, np.float32)).shape == (*shape, 5, 5)


@pytest.mark.parametrize("shape", [(2,), (2, 2), (3, 1, 2)])
def test_shapes_with_two_factors(shape):
    model = design.Model(
        lambda x, p: Joint(
            sklar.Frank(2), [build_logistic_margin(p["a"] * x[:, 0]), build_logistic_margin(x[:, 1])]
        ),
        {"a": 1},
    )
    assert model.information(np.ones(shape, int)).shape == (*shape[:-1], 1, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: design.Model(lambda x, p: 1, {"a": 1}).information(0), "must return a sklar.Joint"),
        (lambda: design.Model(None, {"a": 1}), "response must be a function"),
        (lambda: design.Model(print, [1]), "params must be a dict"),
        (lambda: design.Model(print, {"a": np.nan}), "must be finite"),
        (lambda: ready.binary().information("high"), "x must be a number"),
        (lambda: ready.binary().with_params(slope=1), "no parameter 'slope'"),
        (
            lambda: build_bivariate_model(
                sklar.Frank, 2, *[lambda e: stats.poisson(1e7 + e)] * 2
            ).information(1),
            "over the limit",
        ),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
