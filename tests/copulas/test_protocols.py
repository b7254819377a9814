"""Capabilities, sequential conditionals and the choice of conditional sampler."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sklar
from sklar.copulas.conditioning.sampling import select_conditional_sampler
from sklar.copulas.conditioning.sequential import MarginalConditional
from sklar.copulas.factories import Factory, resolve_factory
from sklar.copulas.protocols import Capability, SamplingMethod
from sklar.numerics.folded import ONE, ZERO, below, fold
from tests.copulas.cases import TRIVARIATE_COPULAS

VINE = sklar.Vine.d_vine([[sklar.Gumbel(2), sklar.Frank(3)]])


@pytest.mark.parametrize("factory", Factory)
def test_factory_resolves(factory):
    assert callable(resolve_factory(factory))


@pytest.mark.parametrize(
    ("copula", "capability", "expected"),
    [
        (sklar.Clayton(2), Capability.CDF | Capability.KENDALL_TAU | Capability.ANY_SAMPLING_ORDER, True),
        (sklar.Clayton(2), Capability.INVERSE_ROSENBLATT, False),
        (sklar.Gaussian(0.5), Capability.INVERSE_ROSENBLATT, True),
        (sklar.Plackett(2), Capability.KENDALL_TAU, False),
        (VINE, Capability.ANY_SAMPLING_ORDER, False),
        (VINE, Capability.EXACT_CONDITIONALS, True),
        (VINE.marginal([0, 2]), Capability.EXACT_CONDITIONALS, False),
        (sklar.Mixture([VINE, sklar.Independence(3)]).rotate(180), Capability.EXACT_CONDITIONALS, False),
    ],
)
def test_capabilities(copula, capability, expected):
    assert (capability in copula.capabilities) == expected


@pytest.mark.parametrize(
    ("copula", "expected"),
    [
        (sklar.Gaussian(0.5, dim=20), SamplingMethod.SEQUENTIAL),
        (sklar.Clayton(2, dim=4), SamplingMethod.SEQUENTIAL),
        (sklar.Clayton(2, dim=20), SamplingMethod.FRAILTY),
        (sklar.Clayton(2).rotate(90), SamplingMethod.REFLECTION),
        (VINE.marginal([0, 2]), SamplingMethod.MARGINALIZATION),
        (sklar.Mixture([sklar.Clayton(2), sklar.Gumbel(2)]), SamplingMethod.MIXTURE),
    ],
)
def test_selected_sampler_names_its_method(copula, expected):
    lower, upper = np.full((copula.dim, 1), ZERO), np.full((copula.dim, 1), ONE)
    lower[0] = upper[0] = 0.3
    sampler = select_conditional_sampler(copula, lower, upper)
    assert sampler.method is expected
    with np.errstate(all="ignore"):
        u = sampler.sample(5, np.random.default_rng(0), False)
    assert u.shape == (copula.dim, 1, 5)
    assert (u[0] == 0.3).all()


@pytest.mark.parametrize("copula", [c for c in TRIVARIATE_COPULAS if c.has_density], ids=repr)
def test_sequential_conditional_matches_the_marginal_one(copula):
    order, (u, v, w) = [2, 0, 1], fold(np.random.default_rng(0).uniform(0.1, 0.9, (3, 1, 5)))
    results = []
    for conditional in (copula._create_sequential_conditional(order), MarginalConditional(copula, order)):
        with np.errstate(all="ignore"):
            conditional.condition_on_value(u)
            h, logpdf = below(conditional.h(v)), conditional.condition_on_value(v)
            results.append([h, logpdf, below(conditional.condition_on_quantile(w))])
    assert_allclose(*results, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("family", [sklar.Gaussian, sklar.Clayton, sklar.Gumbel])
def test_a_subclass_logpdf_is_used_above_two_columns(family):
    class Doubled(family):
        def _logpdf(self, *u):
            return 2 * super()._logpdf(*u)

    parameter, points = 0.5 if family is sklar.Gaussian else 2.0, [[0.2, 0.5, 0.9], [0.3, 0.3, 0.4]]
    assert_allclose(Doubled(parameter, dim=3).logpdf(points), 2 * family(parameter, dim=3).logpdf(points))
