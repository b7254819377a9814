"""Properties over every family's whole parameter domain and the closed square."""

import math

import mpmath
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sklar
from sklar.copulas.archimedean import Archimedean
from sklar.inference.parameter_space import ParameterSpace
from sklar.numerics.folded import above, below, fold
from tests.copulas.cases import MULTIVARIATE_FAMILIES, PARAMETRIC_FAMILIES
from tests.copulas.textbook import CDFS, compute_reference_values, compute_rotated_cdf

tail_distances = st.floats(0.5, 15.9).map(lambda exponent: 10**-exponent)
interior_values = (
    st.floats(0.01, 0.99)
    | tail_distances
    | tail_distances.map(lambda distance: 1 - distance)
    | tail_distances.map(lambda distance: distance**3)
)
unit_values = interior_values | st.sampled_from([0.0, 5e-324, 1e-300, 0.5, 1 - 2**-53, 1.0])


magnitudes = st.sampled_from([1e-300, 1e300]) | st.floats(-300, 300).map(lambda power: 10**power)
angles = st.sampled_from([0, 90, 180, 270])


def generate_points(dim, count=8):
    return st.lists(st.tuples(*[unit_values] * dim), min_size=count, max_size=count).map(np.array)


def generate_searchable_members(family, max_coordinate=np.inf, **options):
    """Generate the members that a fit can reach."""
    space = ParameterSpace(family.template(**options))
    ranges = [
        st.floats(max(low, -max_coordinate), min(high, max_coordinate))
        for low, high in zip(space.low, space.high, strict=True)
    ]
    return st.tuples(*ranges).map(lambda point: space.to_model(np.array(point)))


@st.composite
def generate_domain_members(draw, family, **options):
    """Generate members whose parameters are typical, at or next to a bound, or of any magnitude in the domain."""
    template, values = family.template(**options), {}
    for name in template.params:
        declaration = template.declaration(name, values)
        domain = declaration.domain
        bounds = [
            domain.low,
            domain.high,
            *np.nextafter([domain.low, domain.high], [domain.high, domain.low]),
        ]
        candidates = [
            *bounds,
            *declaration.typical,
            0,
            magnitude := draw(magnitudes),
            -magnitude,
            domain.low + magnitude,
        ]
        supported = [
            x for x in candidates if 1e-300 <= abs(x) <= 1e300 or (abs(x) < 1 and domain.contains(0))
        ]
        values[name] = draw(st.sampled_from([float(x) for x in supported if domain.contains(x)]))
    return template.with_params(**values)


def generate_members(family, **options):
    return generate_searchable_members(family, **options) | generate_domain_members(family, **options)


def assert_probabilities(*arrays):
    for values in arrays:
        assert np.all((values >= 0) & (values <= 1))


def assert_within_the_frechet_bounds(probability, sides):
    assert np.all(probability <= sides.min(axis=-1) * (1 + 1e-6) + 1e-307)
    assert np.all(probability >= np.maximum((sides - 1).sum(axis=-1) + 1 - 1e-9, 0))


@pytest.mark.parametrize("family", PARAMETRIC_FAMILIES)
@given(data=st.data(), degrees=angles, u=generate_points(2))
def test_bivariate_outputs_stay_in_range(family, data, degrees, u):
    copula = data.draw(generate_members(family)).rotate(degrees)
    assert_within_the_frechet_bounds(copula.cdf(u), u)
    assert_within_the_frechet_bounds(copula.sf(u), 1 - u)
    assert_probabilities(copula.h(u), copula.h(u, given=1), copula.h_inverse(u), copula.sample(8, rng=0))
    assert not copula.has_density or not np.isnan(copula.logpdf(u)).any()


@pytest.mark.parametrize(
    "family", [family for family in MULTIVARIATE_FAMILIES if family in PARAMETRIC_FAMILIES]
)
@given(data=st.data(), degrees=st.sampled_from([0, 180]), u=generate_points(4, 4))
def test_four_dimensional_outputs_stay_in_range(family, data, degrees, u):
    copula = data.draw(generate_members(family, dim=4)).rotate(degrees)
    assert not np.isnan(copula.logpdf(u)).any()
    assert_probabilities(copula.rosenblatt(u), copula.inverse_rosenblatt(u[:1]), copula.sample(8, rng=0))
    if isinstance(copula, sklar.Archimedean):
        assert_within_the_frechet_bounds(copula.cdf(u), u)


@pytest.mark.parametrize("family", PARAMETRIC_FAMILIES)
@settings(max_examples=8)
@given(data=st.data(), degrees=angles, u=generate_points(2, 4))
def test_batch_matches_its_members(family, data, degrees, u):
    """This also compares the unfused evaluation of a batch with the fused kernel of a single copula."""
    pair = [data.draw(generate_members(family)) for _ in range(2)]
    batch = pair[0].with_params(**{name: [member.params[name] for member in pair] for name in pair[0].params})
    expected = np.transpose([member.rotate(degrees).cdf(u) for member in pair])
    assert_allclose(batch.rotate(degrees).cdf(u[:, None]), expected, rtol=1e-8, atol=1e-250)
    assert_probabilities(batch.rotate(degrees).sample(4, rng=0))


@pytest.mark.parametrize("family", PARAMETRIC_FAMILIES)
@settings(max_examples=8)
@given(data=st.data())
def test_measures_stay_in_their_ranges(family, data):
    copula = data.draw(generate_domain_members(family))
    assert abs(copula.kendall_tau()) <= 1 + 1e-9
    assert_probabilities(*copula.tail_dependence())


@pytest.mark.parametrize("family", [family for family in PARAMETRIC_FAMILIES if family.__name__ in CDFS])
@settings(max_examples=15)
@given(data=st.data(), degrees=angles, u=interior_values, v=interior_values)
def test_formulas_match_the_textbook_in_high_precision(family, data, degrees, u, v):
    copula = data.draw(generate_searchable_members(family, max_coordinate=3))
    # The textbook forms divide by zero at independence, and their finite differences cancel near it.
    assume(all(min(abs(value), abs(abs(value) - 1)) > 1e-4 for value in copula.params.values()))
    *probabilities, logpdf = compute_reference_values(copula, u, v)
    with np.errstate(all="ignore"):
        h_complement = above(copula.folded.h(fold(np.array([u])), fold(np.array([v]))))[0]
    actual = [copula.cdf([u, v]), copula.sf([u, v]), copula.h([u, v]), h_complement]
    assert actual == pytest.approx(probabilities, rel=1e-9, abs=1e-250)
    assert math.isnan(logpdf) or copula.logpdf([u, v]) == pytest.approx(logpdf, rel=1e-9, abs=1e-9)
    rotated_cdf = copula.rotate(degrees).cdf([u, v])
    assert rotated_cdf == pytest.approx(compute_rotated_cdf(copula, degrees, u, v), rel=1e-9, abs=1e-250)


@pytest.mark.parametrize(
    ("extreme", "limit"),
    [
        (sklar.Student(0.5, 1e300), sklar.Gaussian(0.5)),
        (
            sklar.Student(0.5, 1e-300),
            sklar.Mixture([sklar.Comonotone(), sklar.Countermonotone()], [2 / 3, 1 / 3]),
        ),
        (sklar.Plackett(1e-300), sklar.Countermonotone()),
        (sklar.Frank(-1e300), sklar.Countermonotone()),
        (sklar.Clayton(1e-300), sklar.Independence()),
        (sklar.BB1(1e300, 2), sklar.Comonotone()),
        (sklar.BB6(2, 1e300), sklar.Comonotone()),
        (sklar.BB7(1e300, 2), sklar.Comonotone()),
        *[
            (family(1e300), sklar.Comonotone())
            for family in (
                sklar.Clayton,
                sklar.Gumbel,
                sklar.Frank,
                sklar.Joe,
                sklar.Plackett,
                sklar.Galambos,
            )
        ],
    ],
    ids=repr,
)
def test_extreme_parameters_give_the_limiting_copula(extreme, limit):
    u = np.array([[0.3, 0.75], [0.5, 0.5], [0.01, 0.2], [0.99, 0.9]])
    assert_allclose(extreme.cdf(u), limit.cdf(u), rtol=1e-9, atol=1e-100)
    assert_allclose(extreme.sf(u), limit.sf(u), rtol=1e-9, atol=1e-100)


@pytest.mark.parametrize("family", [sklar.Clayton, sklar.Frank])
@given(
    theta=st.floats(-12, 3).map(lambda power: 10**power), u=st.lists(interior_values, min_size=3, max_size=30)
)
def test_multivariate_closed_forms_match_the_generator_forms(family, theta, u):
    copula, columns = family(theta, dim=len(u)), fold(np.array(u)[:, None])
    with np.errstate(all="ignore"):
        expected = Archimedean._stacked_logpdf(copula, columns)
    assert_allclose(copula._stacked_logpdf(columns), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("theta", [1e-20, 1e-11, 1e-5, 0.999, 1.001, 30])
def test_frank_generator_forms_match_high_precision(theta):
    copula, t = sklar.Frank(theta, dim=3), np.geomspace(1e-270, 1e260, 99)
    with mpmath.workdps(50):
        expected = [
            float(-mpmath.log1p(mpmath.expm1(-theta) * mpmath.exp(-value)) / theta) for value in t.tolist()
        ]
    formula, parameter = copula._get_linear_generator()
    assert_allclose(formula(t, parameter), expected, rtol=2e-15)


@pytest.mark.parametrize(("family", "min_theta"), [(sklar.Clayton, 0), (sklar.Frank, 0), (sklar.Gumbel, 1)])
@given(excess=st.floats(-12, 3).map(lambda power: 10**power))
def test_linear_generator_matches_the_log_space_form(family, min_theta, excess):
    copula, t = family(min_theta + excess, dim=3), np.geomspace(1e-270, 1e260, 99)
    formula, parameter = copula._get_linear_generator()
    with np.errstate(all="ignore"):
        assert_allclose(formula(t, parameter), below(copula._psi(np.log(t))), rtol=1e-10, atol=1e-14)
