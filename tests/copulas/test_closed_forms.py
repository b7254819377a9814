"""Every closed form against the generic form that it overrides, and the entry points against each other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sklar
from sklar.copulas.closed_form import get_closed_form
from sklar.numerics.folded import below, fold
from tests.copulas.cases import BIVARIATE_COPULAS, PARAMETRIC_FAMILIES, ROTATED_COPULAS

HOOKS = ("_cdf", "_logpdf", "_h", "_h_inverse")
POINTS = np.random.default_rng(0).uniform(0.02, 0.98, (12, 2))
COLUMNS = list(fold(POINTS.T.copy()))

#: No base class computes these densities. test_domain.py compares them with derivatives of the cdf.
WITHOUT_GENERIC_DENSITY = (sklar.FGM, sklar.CubicSection, sklar.Plackett)
CLOSED_FORMS = [
    pytest.param(family, hook, id=f"{family.__name__}.{hook}")
    for family in PARAMETRIC_FAMILIES
    for hook in HOOKS
    if get_closed_form(family, hook) and (hook != "_logpdf" or family not in WITHOUT_GENERIC_DENSITY)
]


def get_generic_form(family, hook):
    """Return the inherited method: the generator, Pickands or Cholesky form, or else the numerical fallback."""
    if issubclass(family, sklar.Gaussian) and hook == "_cdf":
        return sklar.Copula._cdf  # `Elliptical._cdf` calls the closed form for two columns
    return next(getattr(base, hook) for base in family.__mro__ if get_closed_form(base, hook) is None)


@pytest.mark.parametrize(("family", "hook"), CLOSED_FORMS)
def test_closed_form_matches_the_generic_form(family, hook):
    copula = family.template()
    if "theta" in copula.params and copula.theta < 0.1:  # generators cover positive dependence only
        copula = copula.with_params(theta=0.5)
    with np.errstate(all="ignore"):
        actual, expected = getattr(copula, hook)(*COLUMNS), get_generic_form(family, hook)(copula, *COLUMNS)
    if hook in ("_h", "_h_inverse"):
        actual, expected = np.abs(actual) * (np.signbit(actual) == np.signbit(expected)), np.abs(expected)
    assert_allclose(actual, expected, rtol=1e-8, atol=1e-10 if hook == "_logpdf" else 0)


@pytest.mark.parametrize("copula", BIVARIATE_COPULAS + ROTATED_COPULAS, ids=repr)
def test_checked_entry_point_matches_the_unchecked_one(copula):
    for name in ("cdf", "sf", "h", "h_inverse", *["logpdf"] * copula.has_density):
        with np.errstate(all="ignore"):
            expected = getattr(copula.folded, name)(*COLUMNS)
        expected = below(expected) if name in ("h", "h_inverse") else expected
        assert_allclose(getattr(copula, name)(POINTS), expected, rtol=1e-9, atol=1e-14, err_msg=name)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_bound_logpdf_matches_logpdf(degrees):
    logpdf = sklar.BB1(1, 2).rotate(degrees).folded.bind_logpdf(COLUMNS, ["theta", "delta"])
    assert_allclose(logpdf(0.5, 1.5), sklar.BB1(0.5, 1.5).rotate(degrees).logpdf(POINTS), rtol=1e-12)


def test_bound_student_logpdf_matches_logpdf():
    logpdf = sklar.Student(0.5, 4).folded.bind_logpdf(COLUMNS, ["rho", "nu"])
    assert_allclose(logpdf(-0.3, 7.0), sklar.Student(-0.3, 7).logpdf(POINTS), rtol=1e-12)


def test_bind_logpdf_requires_a_closed_form_in_exactly_those_parameters():
    assert sklar.BB1(1, 2).folded.bind_logpdf(COLUMNS, ["theta"]) is None
    assert sklar.Student(0.5, 4).folded.bind_logpdf(COLUMNS, ["rho"]) is None
    assert sklar.Clayton(2, dim=3).folded.bind_logpdf([*COLUMNS, COLUMNS[0]], ["theta"]) is None


def test_subclass_override_disables_the_inherited_closed_form():
    @sklar.frozen
    class Uniform(sklar.FGM):
        def _logpdf(self, u, v):
            return np.zeros(np.broadcast_shapes(u.shape, v.shape))

    assert not Uniform(0.5).logpdf(POINTS).any()
