import numpy as np
import pytest

from sklar import fields


def test_gaussianised_chi2_field_is_identified():
    values = fields.gaussianise(fields.Chi2(5).simulate((40,) * 3, fwhm=5, rng=0))
    result = fields.identify(values, [fields.Gaussian, fields.Chi2], replicates=19)
    assert result.pvalue == 0.05
    assert result.best.field == fields.Chi2(5)
    assert np.mean((result.best.lower <= result.observed) & (result.observed <= result.best.upper)) > 0.6
    assert "Chi2(k=5)" in repr(result)


def test_identification_is_invariant_under_increasing_transform():
    values = fields.simulate((100, 100), fwhm=6, rng=0)
    original, transformed = (
        fields.identify(v, [fields.Gaussian(), fields.T(4)], replicates=19) for v in (values, np.exp(values))
    )
    assert original.best.field == fields.Gaussian()
    assert [fit.distance for fit in original] == [fit.distance for fit in transformed]


@pytest.mark.slow
def test_null_pvalues_are_calibrated_with_anisotropy_and_missing_values():
    rng = np.random.default_rng(0)
    realizations = fields.simulate((64, 64), fields.Matern(2.5, (2, 5), rotation=0.4), n=30, rng=rng)
    realizations[:, rng.random((64, 64)) < 0.05] = np.nan
    p = [fields.identify(values, [fields.Gaussian], replicates=19, rng=rng).pvalue for values in realizations]
    assert 0.38 < np.mean(p) < 0.7


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.arange(50), {}, "at least 100"),
        (np.eye(20), {}, "distinct"),
        (np.arange(500), {"models": [fields.F]}, "models must be"),
        (np.arange(500), {"replicates": 50, "alpha": 0.01}, "from 99"),
    ],
)
def test_invalid_input_raises(values, options, message):
    with pytest.raises(ValueError, match=message):
        fields.identify(values, **options)
