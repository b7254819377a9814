import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy import optimize, stats

import sklar
from sklar.tomography import Oblique, add_noise, phantoms, project, reconstruct, relative_error
from sklar.tomography.methods.two_views import find_nearest_consistent_views

TWO_ANGLES, THREE_ANGLES, FIVE_ANGLES = (
    np.deg2rad(degrees) for degrees in ([0, 90], [0, 45, 90], [0, 30, 60, 90, 135])
)
MARGINS = [stats.norm(), stats.gamma(6, scale=0.4)]
COPULAS = [sklar.Independence(), sklar.Clayton(3), sklar.Gumbel(2).rotate(90), sklar.Comonotone()]


def make_phantom(copula, size=64):
    return phantoms.density(sklar.Joint(copula, MARGINS), size, pixel_size=10 / size)


@given(
    arrays(int, (2, 7), elements=st.integers(0, 9)).filter(lambda a: a.sum(1).all()), st.sampled_from(COPULAS)
)
def test_any_copula_reproduces_any_two_margins(counts, copula):
    views = counts / counts.sum(axis=1, keepdims=True)
    image = reconstruct(views, TWO_ANGLES, "copula", copula=copula).image
    assert image.min() >= 0
    assert_allclose(project(image, TWO_ANGLES), views, atol=1e-12)


@pytest.mark.parametrize("degrees", [[0, 90], [90, 0], [180, 270], [0, 90, 180, -90]])
def test_true_copula_recovers_object_from_two_directions(degrees):
    copula, angles = sklar.Gumbel(2).rotate(90), np.deg2rad(degrees)
    phantom = make_phantom(copula)
    result = reconstruct(
        phantom.sinogram(angles), angles, "copula", copula=copula, pixel_size=phantom.pixel_size
    )
    assert relative_error(result.image, phantom) < 0.01
    assert result.model.copula == copula
    assert_allclose(result.model.sample(20_000, rng=0).mean(axis=0) + phantom.origin, [0, 2.4], atol=0.03)


@pytest.mark.parametrize(("degrees", "center"), [([20, 80], None), ([0, 90], 30.3), ([0, 270], 30.3)])
def test_two_views_in_any_geometry_are_reproduced(degrees, center):
    angles = np.deg2rad(degrees)
    views = phantoms.gaussians(1, 48).sinogram(angles, bins=64, center=center)
    assert reconstruct(views, angles, "copula", center, copula=sklar.Clayton(1)).residual < 1e-3


def test_inconsistent_views_are_projected_onto_nearest_consistent_pair():
    views = np.random.default_rng(0).normal([[1], [0.3]], 1, (2, 6))
    expected = optimize.minimize(
        lambda x: np.sum((x - views.ravel()) ** 2),
        np.ones(12),
        bounds=[(0, None)] * 12,
        constraints={"type": "eq", "fun": lambda x: x[:6].sum() - x[6:].sum()},
        tol=1e-12,
    ).x.reshape(2, 6)
    assert_allclose(find_nearest_consistent_views(views), expected, atol=1e-6)
    image = reconstruct(views, TWO_ANGLES, "copula", copula=sklar.Clayton(2)).image
    assert_allclose(project(image, TWO_ANGLES), expected, atol=1e-6)


def test_estimating_copula_from_two_views_is_rejected():
    with pytest.raises(ValueError, match="three directions"):
        reconstruct(np.ones((2, 8)), TWO_ANGLES, "copula")


@pytest.mark.parametrize("copula", ["clayton", [], sklar.Clayton(2, dim=3), sklar.Clayton([1, 2])])
def test_invalid_copula_option_is_rejected(copula):
    with pytest.raises(ValueError, match="copula must be"):
        reconstruct(np.ones((2, 8)), TWO_ANGLES, "copula", copula=copula)


def test_construction_class_without_instance_is_rejected():
    with pytest.raises(ValueError, match="example"):
        reconstruct(np.ones((3, 8)), THREE_ANGLES, "copula", copula=sklar.Mixture)


def test_density_phantom_is_scaled_to_fit_by_default():
    phantom = phantoms.density(sklar.Joint(sklar.Frank(3), [stats.norm(900, 0.01), stats.norm(0, 0.02)]), 32)
    assert phantom.image().sum() == pytest.approx(1, abs=2e-3)
    assert_allclose(project(phantom.image(), TWO_ANGLES), phantom.sinogram(TWO_ANGLES), atol=2e-3)


def test_density_phantom_sinogram_matches_projection_of_image():
    phantom, angles = make_phantom(sklar.Clayton(1.5), 128), np.linspace(0, 6, 11)
    expected = phantom.sinogram(angles)
    actual = project(phantom.image(), angles, pixel_size=phantom.pixel_size)
    assert np.linalg.norm(actual - expected) < 0.005 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("truth", "copula_option"),
    [
        (sklar.Clayton(2), None),
        (sklar.Gumbel(2).rotate(270), [sklar.Clayton, sklar.Gumbel]),
        (sklar.Gaussian(-0.7), sklar.Gaussian),
        (sklar.Clayton(2), sklar.Clayton(2)),
    ],
)
def test_third_view_identifies_copula(truth, copula_option, tmp_path):
    phantom = make_phantom(truth)
    views = add_noise(phantom.sinogram(THREE_ANGLES), 0.003, rng=0)
    result = reconstruct(views, THREE_ANGLES, "copula", copula=copula_option, pixel_size=phantom.pixel_size)
    assert relative_error(result.image, phantom) < 0.05
    assert result.model.copula.kendall_tau() == pytest.approx(truth.kendall_tau(), abs=0.02)
    assert_allclose(result.model.sample(20_000, rng=0).mean(axis=0) + phantom.origin, [0, 2.4], atol=0.04)
    sklar.save(result.model, tmp_path / "beam.json")
    assert_allclose(sklar.load(tmp_path / "beam.json").sample(5, rng=0), result.model.sample(5, rng=0))


@pytest.mark.slow
def test_copula_mixture_is_identified():
    phantom = make_phantom(sklar.Mixture([sklar.Gaussian(0.8), sklar.Gaussian(-0.7)], [0.6, 0.4]))
    views = add_noise(phantom.sinogram(FIVE_ANGLES), 0.005, rng=0)
    result = reconstruct(views, FIVE_ANGLES, "copula", pixel_size=phantom.pixel_size)
    assert isinstance(result.model.copula, sklar.Mixture)
    assert relative_error(result.image, phantom) < 0.05


@pytest.mark.slow
def test_rotated_axes_are_identified(tmp_path):
    phantom, axis_angle = make_phantom(sklar.Clayton(2)), 0.5
    model = reconstruct(
        add_noise(phantom.sinogram(FIVE_ANGLES - axis_angle), 0.003, rng=0), FIVE_ANGLES, "copula"
    ).model
    assert isinstance(model, Oblique)
    assert (model.angles[0] - axis_angle + 0.1) % np.pi == pytest.approx(0.1, abs=0.05)
    sample, grid = model.sample(20_000, rng=0), np.moveaxis(np.mgrid[-40:41, -40:41], 0, -1)
    assert_allclose(np.tensordot(model.pdf(grid), grid), sample.mean(axis=0), atol=0.2)
    sklar.save(model, tmp_path / "beam.json")
    assert_allclose(sklar.load(tmp_path / "beam.json").pdf(grid), model.pdf(grid))
