import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import sklar
from sklar import FromFrailty, FromGenerator, Inversion
from sklar.copulas.constructions import jets


def logistic_cdf(x, y, alpha):
    return 1 / (1 + np.exp(-x) + np.exp(-y) + (1 - alpha) * np.exp(-x - y))


def assert_copulas_close(copula, expected, body_tolerance, tail_tolerance):
    rng = np.random.default_rng(0)
    for u, tolerance in [
        (rng.random((40, expected.dim)), body_tolerance),
        (special.expit(rng.uniform(-25, 25, (40, expected.dim))), tail_tolerance),
    ]:
        assert_allclose(copula.cdf(u), expected.cdf(u), rtol=tolerance)
        assert_allclose(copula.logpdf(u), expected.logpdf(u), atol=tolerance)
        assert_allclose(copula.rosenblatt(u), expected.rosenblatt(u), atol=tolerance)
    assert_allclose(
        copula.marginal([0, 1]).kendall_tau(), expected.marginal([0, 1]).kendall_tau(), atol=body_tolerance
    )
    assert_allclose(
        copula.marginal([0, 1]).tail_dependence(), expected.marginal([0, 1]).tail_dependence(), atol=1e-5
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"phi": lambda u: u**-30.0 - 1}, sklar.Clayton(30)),
        ({"phi": lambda u: 1 - u**0.4}, sklar.Clayton(-0.4)),
        ({"phi": lambda u: (-np.log(u)) ** 3, "dim": 8}, sklar.Gumbel(3, dim=8)),
        ({"phi": lambda u: -np.log((np.exp(-20 * u) - 1) / (np.exp(-20) - 1))}, sklar.Frank(20)),
        ({"phi": lambda u: -np.log(1 - (1 - u) ** 8)}, sklar.Joe(8)),
        ({"psi": lambda t: (1 + t) ** -0.5, "dim": 4}, sklar.Clayton(2, dim=4)),
        ({"psi": lambda t: np.maximum(1 - t, 0) ** 2.5}, sklar.Clayton(-0.4)),
        ({"psi": lambda t: 0.5 / (np.exp(1e6 * t) - 0.5)}, sklar.AMH(0.5)),
    ],
)
def test_generator_reproduces_named_family(options, expected):
    assert_copulas_close(FromGenerator(**options), expected, 1e-7, 1e-5)


@pytest.mark.parametrize(
    ("frailty", "expected"),
    [
        (stats.gamma(0.5, scale=1e9), sklar.Clayton(2, dim=5)),
        (stats.levy(), sklar.Gumbel(2, dim=3)),
        (stats.logser(1 - np.exp(-4)), sklar.Frank(4)),
        (stats.geom(0.3), sklar.AMH(0.7)),
        (stats.rv_discrete(values=([3], [1])), sklar.Independence()),
    ],
)
def test_frailty_reproduces_named_family(frailty, expected):
    assert_copulas_close(FromFrailty(frailty, expected.dim), expected, 1e-7, 2e-5)


@pytest.mark.parametrize(
    ("create_copula", "message"),
    [
        (lambda: FromGenerator(lambda u: 1 - u**2), "not convex"),
        (lambda: FromGenerator(lambda u: (-np.log(u)) ** 0.9), "not convex for u from 0.9"),
        (lambda: FromGenerator(lambda u: np.log(u)), "positive"),
        (lambda: FromGenerator(lambda u: 1 / u), r"phi\(1\) must be 0"),
        (lambda: FromGenerator(lambda u: 1 - u, dim=3), "at most 2 columns"),
        (lambda: FromGenerator(lambda u: 1 - u**0.4, dim=4), "at most 3 columns"),
        (lambda: FromGenerator(lambda u: np.maximum(1 - u, 2 - 4 * u)), "kink"),
        (lambda: FromGenerator(lambda u: -math.log(u)), "not math.log"),
        (lambda: FromGenerator(psi=lambda t: np.exp(-t * t)), "not convex"),
        (lambda: FromGenerator(psi=lambda t: 2 * np.exp(-t)), r"psi\(0\) must be 1"),
        (lambda: FromGenerator(psi=lambda t: 0.2 + 0.8 * np.exp(-t)), "towards 0"),
        (lambda: FromFrailty(stats.norm(5)), "positive"),
        (lambda: FromFrailty(stats.poisson(5)), "positive"),
        (lambda: Inversion(lambda x, y: 1 / (1 + math.exp(-x) + math.exp(-y))), "np.vectorize"),
        (lambda: Inversion(logistic_cdf, alpha=-2), "negative mass"),
        (lambda: Inversion(logistic_cdf, [stats.norm()] * 2, alpha=0.5), "uniform margin"),
    ],
)
def test_invalid_function_raises(create_copula, message):
    with pytest.raises(ValueError, match=message):
        create_copula()


def test_discrete_power_law_frailty_has_upper_tail_dependence():
    assert FromFrailty(stats.zipf(1.5)).tail_dependence() == pytest.approx((0, 2 - 2**0.5), abs=1e-4)


def test_generator_with_mass_on_zero_curve_has_no_density():
    copula = FromGenerator(lambda u: (1 - u) ** 2)
    assert not copula.has_density
    assert copula.kendall_tau() == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize(
    ("create_copula", "family"),
    [
        (lambda: FromGenerator(lambda u, theta: (-np.log(u)) ** theta, theta=3), sklar.Gumbel),
        (
            lambda: FromFrailty(lambda theta: stats.gamma(1 / theta), theta=1, bounds={"theta": (0.1, 9)}),
            sklar.Clayton,
        ),
        (
            lambda: Inversion(
                lambda x, y, theta: logistic_cdf(x, y, theta), theta=0, bounds={"theta": (-1, 0.99)}
            ),
            sklar.AMH,
        ),
    ],
    ids=["generator", "frailty", "inversion"],
)
def test_keyword_parameters_are_fitted_and_broadcast(create_copula, family):
    u, template = family.from_tau(0.25).sample(200, rng=0), create_copula()
    assert sklar.fit_copula(u, template).params == pytest.approx(sklar.fit_copula(u, family).params, abs=1e-3)
    batch = family.from_tau([0.1, 0.2, 0.3])
    assert_allclose(template.with_params(**batch.params).h_inverse(u[:3]), batch.h_inverse(u[:3]), rtol=1e-7)


@pytest.mark.parametrize("margins", [None, [stats.logistic()] * 2])
@pytest.mark.parametrize("alpha", [-1, 0.6])
def test_bivariate_logistic_inverts_to_amh(margins, alpha):
    assert_copulas_close(
        sklar.copula_of(logistic_cdf, margins=margins, alpha=alpha), sklar.AMH(alpha), 1e-10, 1e-4
    )


def test_inversion_in_three_dimensions():
    copula = Inversion(lambda x, y, z: 1 / (1 + 1 / x + 2 / y + z**-3.0), dim=3, support=(0, None))
    assert_copulas_close(copula, sklar.Clayton(1, dim=3), 1e-10, 1e-9)


def test_opaque_function_uses_finite_differences():
    normal = sklar.Joint(sklar.Gaussian(0.6), [stats.norm(), stats.expon()])
    copula = Inversion(lambda x, y: normal.cdf(np.stack(np.broadcast_arrays(x, y), axis=-1)), normal.margins)
    u = np.array([[0.5, 0.5], [0.01, 0.3], [0.9, 0.99]])
    assert_allclose(copula.pdf(u), normal.copula.pdf(u), rtol=1e-5)
    assert_allclose(copula.h(u, given=1), normal.copula.h(u, given=1), rtol=1e-7)


def test_copula_of_recognizes_known_distributions():
    assert sklar.copula_of(stats.multivariate_normal([5, 6], [[4, 1], [1, 1]])) == sklar.Gaussian(0.5)
    assert sklar.copula_of(stats.multivariate_t([5, 6], [[4, 1], [1, 1]], df=3)) == sklar.Student(0.5, 3)
    assert sklar.copula_of(sklar.Joint(sklar.Joe(2), [stats.norm()] * 2)) == sklar.Joe(2)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_gaussian_mixture_density_factors_into_copula_and_margins(kind):
    from sklearn.mixture import GaussianMixture

    x = np.random.default_rng(0).normal(size=(90, 2)) @ [[1, 0.5], [0, 2]] + np.tile(
        [[0, 0], [4, 1], [1, 6]], (30, 1)
    )
    mixture = GaussianMixture(3, covariance_type=kind, random_state=0).fit(x)
    copula = sklar.copula_of(mixture)
    components = stats.norm(copula.means, np.sqrt(copula.covariances.diagonal(0, 1, 2)))
    u, margins = (copula.weights @ method(x[:, None]) for method in (components.cdf, components.pdf))
    assert_allclose(copula.logpdf(u) + np.log(margins).sum(axis=1), mixture.score_samples(x), rtol=1e-9)


def test_gaussian_mixture_copula_fit_reaches_true_likelihood():
    truth = sklar.GaussianMixtureCopula(
        [0.4, 0.6], [[0, 0], [0, 0]], [[[1, 0.9], [0.9, 1]], [[1, -0.8], [-0.8, 1]]]
    )
    u = truth.sample(300, rng=0)
    fixed_params = {name: value for name, value in truth.params.items() if name[-2:] in ("_0", "_1")}
    fit = sklar.fit_copula(u, truth.with_params(weight0=0.5, **{"member0.rho": 0.3}), fixed=fixed_params)
    assert fit.loglik >= truth.logpdf(u).sum()


@pytest.mark.parametrize("function", jets._DERIVATIVES, ids=lambda function: function.__name__)
def test_taylor_series_predict_nearby_values(function):
    x = np.array(1.4 if function is np.arccosh else 0.4)
    terms = function(jets.Jet([x, 0.01, 0.0, 0.0, 0.0, 0.0])).terms
    assert sum(terms) == pytest.approx(function(x + 0.01), abs=1e-10)


@pytest.mark.parametrize(
    "function",
    [
        lambda u, v: u * v,
        lambda u, v: max(u + v - 1, 0),
        lambda u, v: u * v / (u + v - u * v),
        lambda u, v: math.exp(-math.hypot(math.log(u), math.log(v))),
        sklar.Khoudraji(sklar.Clayton(5), 0.4, 0),
    ],
)
def test_check_copula_accepts_valid_copulas(function):
    assert sklar.check_copula(function, bins=40)


@pytest.mark.parametrize(
    ("function", "dim", "condition"),
    [
        (lambda u, v: (u * v) ** 2, 2, "uniform margin 0"),
        (lambda u, v: u + v - 1, 2, "zero where an argument is 0"),
        (lambda u, v: np.sqrt(u - v), 2, "defined everywhere"),
        (lambda u, v, w: np.maximum(u + v + w - 2, 0), 3, "no negative mass"),
    ],
)
def test_check_copula_reports_violated_condition(function, dim, condition):
    check = sklar.check_copula(function, dim)
    assert not check
    assert check.violations[0].condition == condition
    assert condition in repr(check)


def test_check_copula_locates_negative_mass():
    (violation,) = sklar.check_copula(lambda u, v: u * v * (1 + 1.01 * (1 - u) * (1 - v))).violations
    assert abs(violation.lower[0] - violation.lower[1]) > 0.99
    assert violation.value < 0


def test_generator_boundary_values_are_limits():
    copula = sklar.FromGenerator(lambda u: -np.log(np.expm1(-3 * u) / np.expm1(-3)))
    boundary_points = [[0, 0.3], [0, 0], [1, 0.3]]
    for name in ("pdf", "h", "h_inverse"):
        assert_allclose(
            getattr(copula, name)(boundary_points),
            getattr(sklar.Frank(3), name)(boundary_points),
            rtol=1e-6,
            err_msg=name,
        )
