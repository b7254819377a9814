"""The kinematic formula against simulation, and its numerical form against the closed forms."""

import numpy as np
import pytest
from scipy import stats

from sklar import fields
from sklar.fields import Chi2, Conjunction, Custom, F, Gaussian, Hotelling, T

SHAPE, FWHM = (64, 64), 20
LKC = fields.GaussianCovariance(FWHM).lkc(SHAPE)


def assert_mean_close(samples, expected, bias=0.03):
    """Allow four standard errors, plus a relative discretisation `bias`."""
    error = np.std(samples, axis=0) / np.sqrt(len(samples))
    assert (np.abs(np.mean(samples, axis=0) - expected) <= 4 * error + bias * np.abs(expected)).all()


@pytest.mark.parametrize(
    "field",
    [
        Gaussian(),
        T(8),
        Chi2(4),
        F(3, 9),
        Hotelling(2, 9),
        Gaussian().transformed(np.exp, np.log),
        Chi2(5).gaussianised(),
        Custom(lambda g: g[0] * g[1] + g[2], 3, lines=2048),
    ],
    ids=repr,
)
def test_expected_lkc_matches_simulation(field):
    realizations = field.simulate(SHAPE, fwhm=FWHM, n=60, rng=0)
    levels = np.quantile(realizations, [0.6, 0.9])
    curves = np.array([fields.lkc_curves(values, levels) for values in realizations])
    scales = fields.fwhm_to_metric(FWHM) ** (np.arange(3)[:, None] / 2)
    assert_mean_close(curves * scales, field.expected_lkc(levels, LKC))


@pytest.mark.slow
def test_expected_lkc_matches_simulation_in_three_dimensions():
    realizations, levels = fields.simulate((17,) * 3, fwhm=8, n=60, rng=0), [-1, 0, 1]
    step = np.sqrt(fields.fwhm_to_metric(8))
    curves = [fields.lkc_curves(values, levels, spacing=step) for values in realizations]
    assert_mean_close(curves, Gaussian().expected_lkc(levels, fields.box_lkc([16] * 3, fwhm=8)))


def test_hitting_set_operations_match_simulation():
    a, b = fields.simulate((1500,), fwhm=100, n=1200, rng=0).reshape(2, 600, -1)
    z, lkc = Gaussian(), fields.box_lkc(1499, fwhm=100)
    for hitting_set, regions in [
        (z.between(-0.5, 1, closed=True), (a >= -0.5) & (a <= 1)),
        (z.above(0.2) & z.between(-1, 0.5, closed=True), (a >= 0.2) & (b >= -1) & (b <= 0.5)),
        (z.above(1) | Chi2(1).below(0.3), (a >= 1) | (b**2 <= 0.3)),
    ]:
        assert_mean_close(
            [fields.euler_characteristic(region) for region in regions], hitting_set.expected_ec(lkc), 0.01
        )
    assert z.between(-0.5, 1).expected_ec(lkc) == pytest.approx(
        z.expected_ec(-0.5, lkc) - z.expected_ec(1, lkc)
    )


def test_closed_interval_matches_simulation_in_two_dimensions():
    realizations = fields.simulate(SHAPE, fwhm=FWHM, n=300, rng=0)
    counts = [fields.euler_characteristic((values >= -1.5) & (values <= 0.8)) for values in realizations]
    assert_mean_close(counts, Gaussian().between(-1.5, 0.8, closed=True).expected_ec(LKC))


def test_scale_space_ec_matches_simulation():
    realizations = fields.simulate_scale_space(200, np.geomspace(10, 40, 25), n=400, rng=0)
    lkc, levels = fields.scale_space_lkc(fields.box_lkc(199, fwhm=1), 10, 40), [-1, 0, 1, 2]
    assert_mean_close(
        [fields.euler_curve(values, levels) for values in realizations], Gaussian().expected_ec(levels, lkc)
    )


@pytest.mark.parametrize(
    ("function", "components", "exact", "level"),
    [
        (lambda g: g[0] ** 3, 1, Gaussian().transformed(lambda z: z**3, np.cbrt), 2),
        (lambda g: (g**2).sum(axis=0), 3, Chi2(3), 14),
        (lambda g: g[0] / np.sqrt((g[1:] ** 2).mean(axis=0)), 7, T(6), 2.5),
    ],
)
def test_custom_field_matches_closed_form_within_stderr(function, components, exact, level):
    hitting_set, lkc = Custom(function, components).above(level), fields.box_lkc([3, 4, 5])
    expected, error = exact.expected_lkc(level, lkc), hitting_set.stderr(lkc)
    assert (np.abs(hitting_set.expected_lkc(lkc) - expected) <= 4 * error + 1e-6 * np.abs(expected)).all()
    assert (error < 0.05 * np.abs(expected)).all()


@pytest.mark.slow
def test_custom_threshold_matches_closed_form():
    custom = Custom(lambda g: g[0] ** 2 + g[1] ** 2, 2)
    assert custom.threshold(LKC) == pytest.approx(Chi2(2).threshold(LKC), rel=0.005)


def test_distance_set_with_corner_matches_closed_form():
    quadrant = fields.distance_set(lambda g: np.hypot(np.maximum(1 - g[0], 0), np.maximum(0.3 - g[1], 0)), 2)
    exact = Gaussian().above(1) & Gaussian().above(0.3)
    assert (np.abs(quadrant.expected_lkc(LKC) - exact.expected_lkc(LKC)) < 4 * quadrant.stderr(LKC)).all()
    assert quadrant.ec_densities(3) == pytest.approx(exact.ec_densities(3), abs=1e-3)


def test_minkowski_functionals_are_taylor_coefficients_of_tube_probability():
    terms = Chi2(3).minkowski_functionals(9, 12) * 0.3 ** np.arange(13) / np.cumprod([1, *range(1, 13)])
    assert terms.sum() == pytest.approx(stats.chi2.sf(2.7**2, 3), rel=1e-10)


def test_high_level_approximation_converges():
    lkc = fields.box_lkc([30] * 3)
    ratios = Gaussian().expected_lkc(20, lkc, high_level=True) / Gaussian().expected_lkc(20, lkc)
    assert ratios == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("d", range(6))
def test_densities_satisfy_identities_between_fields(d):
    u = np.array([1e-4, 0.3, 2, 30])
    assert F(1, 9).ec_density(u**2, d) == pytest.approx(2 * T(9).ec_density(u, d), rel=1e-9, abs=0)
    assert Hotelling(1, 9).ec_density(u, d) == pytest.approx(F(1, 9).ec_density(u, d), rel=1e-9, abs=0)
    assert Hotelling(30, 1e9).ec_density(50, d) == pytest.approx(Chi2(30).ec_density(50, d), rel=1e-4)
    assert Chi2(1e8).ec_density(1e8 + 2e8**0.5 * 3, d) == pytest.approx(
        2 ** (d / 2) * Gaussian().ec_density(3, d), rel=0.01
    )


@pytest.mark.parametrize(
    "field", [Gaussian(), T(4), Chi2(1), F(2, 5), Hotelling(2, 7), Conjunction(T(9), T(9))], ids=repr
)
def test_pvalue_is_monotone_with_correct_limits(field):
    lkc = fields.box_lkc([5, 5, 5])
    assert field.expected_ec([-np.inf, np.inf], lkc) == pytest.approx([1, 0])
    p = field.pvalue(np.sinh(np.linspace(-5, 14, 200)), lkc)
    assert p[0] == 1
    assert (np.diff(p) <= 1e-12).all()
    assert field.pvalue(field.threshold(lkc, 0.01), lkc) == pytest.approx(0.01)
    assert field.sf(field.isf(1e-6)) == pytest.approx(1e-6)


def test_levels_below_transform_range_select_whole_region():
    assert Gaussian().transformed(np.exp, np.log).expected_ec([-1, 0], LKC) == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T(3).threshold([1, 9, 9, 9]), "degrees of freedom"),
        (lambda: Hotelling(3, 4).threshold([1, 9, 9]), "degrees of freedom"),
        (lambda: T(0), "positive"),
        (lambda: Gaussian().threshold(LKC, alpha=5), "between 0 and 1"),
        (lambda: Gaussian().threshold([0, 0.01]), "does not cross"),
        (lambda: Gaussian().transformed(np.square, np.sqrt), "increasing"),
        (lambda: Custom(lambda g: g.min(axis=0), 2).expected_ec(1, LKC), "not differentiable"),
        (lambda: Custom(np.sum, 2), "shape"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize("d", [3, 25, 100])
def test_high_order_densities_retain_precision(d):
    u = np.array([0.1, 1.25, 4.5, 9, 25])
    gaussian = fields.Gaussian().ec_density(u, d)
    assert fields.T(1e15).ec_density(u, d) == pytest.approx(gaussian, rel=1e-8, abs=0)
    assert fields.Chi2(1).ec_density(u**2, d) == pytest.approx(2 * gaussian, rel=1e-9, abs=0)
    student = fields.T(500).ec_density(u, d)
    for squared in (fields.F(1, 500), fields.Hotelling(1, 500)):
        assert squared.ec_density(u**2, d) == pytest.approx(2 * student, rel=1e-9, abs=0)
    chi2 = fields.Chi2(6).ec_density(u**2, d)
    assert fields.F(6, 1e15).ec_density(u**2 / 6, d) == pytest.approx(chi2, rel=1e-8, abs=0)
    assert fields.Hotelling(6, 1e15).ec_density(u**2, d) == pytest.approx(chi2, rel=1e-8, abs=0)
