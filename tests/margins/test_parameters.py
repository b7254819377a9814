"""Declared parameters and the reparameterisation that fits search in."""

import numpy as np
import pytest
from scipy import stats

from sklar.margins import EmpiricalMargin, ParametricMargin, PointMasses, Rounded, Truncated, as_margin
from sklar.margins.families import FAMILIES
from sklar.margins.parameters import MAX_PARAMETER_OFFSET, POSITIVE, REAL, apply_parameter_offsets


@pytest.mark.parametrize("family", FAMILIES)
def test_offsets_within_their_bound_give_valid_parameters(family):
    margin = ParametricMargin(family, dict.fromkeys(FAMILIES[family].domains, 0.4))
    domains, offsets = margin.parameter_domains, np.array([-MAX_PARAMETER_OFFSET, 0, MAX_PARAMETER_OFFSET])
    shifted = margin.with_params(**apply_parameter_offsets(margin.params, domains, [offsets] * len(domains)))
    for name in domains:
        low, start, high = shifted.params[name]
        assert low < start < high
        assert start == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        (stats.skewnorm(2), {"a": REAL, "loc": REAL, "scale": POSITIVE}),
        (stats.gamma(2, loc=1), {"a": POSITIVE, "scale": POSITIVE}),
        (stats.geninvgauss(0.5, 1), {"p": REAL, "b": POSITIVE, "scale": POSITIVE}),
        (ParametricMargin("beta", {"a": 2, "b": 3, "scale": 100}), {"a": POSITIVE, "b": POSITIVE}),
        (stats.binom(5, 0.3), {}),
        (stats.Normal(), {}),
        (EmpiricalMargin([1, 2]), {}),
    ],
)
def test_parameter_domains_exclude_the_bounds_of_the_support(distribution, expected):
    assert as_margin(distribution).parameter_domains == expected


def test_with_params_keeps_the_wrappers():
    def wrap(distribution):
        return PointMasses([0], [0.2], Rounded(Truncated(distribution, upper=9), 0.5))

    margin = wrap(stats.gamma(2, scale=3))
    assert margin.params == {"a": 2, "scale": 3, "loc": 0}
    assert margin.with_params(a=4) == wrap(stats.gamma(4, 0, 3))
    with pytest.raises(ValueError, match="no parameter 'df'; it has a, scale, loc"):
        margin.with_params(df=4)
