import numpy as np
import pytest

from sklar import fields
from sklar.fields import GaussianCovariance, Matern, RadialCovariance
from sklar.fields.simulation import samplers


class ImpulseSource:
    """A stub for the noise source that returns each unit impulse in turn."""

    def __init__(self):
        self.index, self.size = 0, 1

    def __call__(self, _, *shape):
        noise = np.zeros(shape)
        noise.flat[self.index] = 1
        self.index, self.size = self.index + 1, noise.size
        return noise


@pytest.mark.parametrize(
    ("covariance", "shape"),
    [
        (GaussianCovariance((3, 9)), (12, 7)),
        (GaussianCovariance(500), (12, 3, 4)),
        (GaussianCovariance(7), (450, 2)),
        (GaussianCovariance(0.5), (1, 420)),
        (GaussianCovariance((2, 4), rotation=0.6), (21, 20)),
        (Matern(1.5, 1.2), (20, 21)),
        (Matern(2.5, 90), (21, 20)),
        (Matern(0.5, 300), (500,)),
        (RadialCovariance(lambda r: 1 / (1 + r**2), 4), (450,)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_sampler_covariance_is_accurate_at_every_lag(covariance, shape, monkeypatch):
    sampler = samplers.get_stationary_sampler(covariance, shape, (1.0,) * len(shape))
    impulse, responses = ImpulseSource(), []
    monkeypatch.setattr(samplers, "sample_white_noise", impulse)
    while impulse.index < impulse.size:
        responses.append(sampler(None).ravel())
    points, factor = np.indices(shape).reshape(len(shape), -1).T, np.array(responses)
    assert np.abs(factor.T @ factor - covariance(points[:, None] - points)).max() < 1e-6


def test_compiled_noise_matches_numpy():
    generator, reference_generator = np.random.default_rng(0), np.random.default_rng(0)
    assert samplers.sample_white_noise(generator, 90, 90) == pytest.approx(
        reference_generator.standard_normal((90, 90)), rel=1e-14
    )
    assert generator.random() == reference_generator.random()


def test_matern_matches_closed_forms():
    r = np.linspace(0, 9, 30)
    assert Matern(0.5, 2)(r[:, None]) == pytest.approx(np.exp(-r / 2))
    assert Matern(1.5, 3**0.5)(r[:, None]) == pytest.approx((1 + r) * np.exp(-r))
    assert Matern(50, 1)([[0], [1e-9], [1e9]]) == pytest.approx([1, 1, 0])


@pytest.mark.parametrize("reference", [GaussianCovariance(3), Matern(4, 2)], ids=str)
def test_radial_covariance_moments_match_closed_forms(reference):
    radial = RadialCovariance(reference.correlation, reference.lengths)
    assert radial.metric(2) == pytest.approx(reference.metric(2), rel=1e-5)
    assert radial.error_rate() == pytest.approx(reference.error_rate(), rel=2e-3)
    assert GaussianCovariance(3).error_rate() == pytest.approx(0.75)


def test_seeded_result_is_independent_of_thread_count(monkeypatch):
    def simulate_with_threads(thread_count):
        monkeypatch.setenv("SKLAR_NUM_THREADS", thread_count)
        return fields.Chi2(2).simulate((300, 420), fwhm=6, n=5, rng=3)

    assert np.array_equal(simulate_with_threads("1"), simulate_with_threads("3"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fields.simulate((9, 9)), "either fwhm"),
        (lambda: fields.simulate((9, 9), 4), "either fwhm"),
        (lambda: fields.simulate((9, 9), fwhm=-1), "positive"),
        (lambda: fields.simulate((10**5,) * 3, fwhm=4), "At most"),
        (lambda: fields.simulate((15, 15), lambda r: 1.0 * (r < 3)), "positive definite"),
        (lambda: fields.simulate((9, 9), lambda r: 2 * np.exp(-r)), "1 at distance 0"),
        (lambda: fields.T(2.5).simulate(9, fwhm=2), "whole number"),
        (lambda: RadialCovariance(lambda r: np.exp(-r)).metric(1), "not smooth enough"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
