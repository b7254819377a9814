import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklar.tomography import add_noise, phantoms, project, reconstruct, relative_error
from sklar.tomography.geometry import compute_pixel_centers

FIVE_ANGLES = np.deg2rad([0, 30, 60, 90, 135])


@pytest.mark.parametrize("count", [1, 2, 4])
def test_mixture_selects_true_component_count(count):
    phantom = phantoms.gaussians(count, 96, rng=3)
    result = reconstruct(add_noise(phantom.sinogram(FIVE_ANGLES), 0.005, rng=0), FIVE_ANGLES, "mixture")
    assert result.settings["components"] == count
    assert_allclose(np.sort(result.model.means, axis=0), np.sort(phantom.model.means, axis=0), atol=0.5)


def test_mixture_uses_given_component_count():
    views = add_noise(phantoms.gaussians(1, 32).sinogram(FIVE_ANGLES), 0.01, rng=0)
    assert len(reconstruct(views, FIVE_ANGLES, "mixture", components=2).model.weights) == 2


@pytest.mark.slow
def test_auto_halves_mlem_error_on_poisson_views_of_gaussians():
    phantom = phantoms.gaussians(3, 64, rng=5)
    views = add_noise(phantom.sinogram(FIVE_ANGLES), 0.01, kind="poisson", rng=0)
    result, mlem = reconstruct(views, FIVE_ANGLES), reconstruct(views, FIVE_ANGLES, "mlem")
    assert result.method == "mixture"
    assert sum(result.shares.values()) == pytest.approx(1)
    assert relative_error(result.image, phantom) < 0.5 * relative_error(mlem.image, phantom)


@pytest.mark.slow
def test_auto_does_not_mistake_discretization_error_for_edges():
    phantom = phantoms.gaussians(2, 48)
    assert relative_error(reconstruct(phantom.sinogram(FIVE_ANGLES), FIVE_ANGLES).image, phantom) < 0.02


@pytest.mark.parametrize("size", [500, 601])
def test_downsampled_fit_is_aligned_with_original_pixels(size):
    phantom = phantoms.gaussians(1, size, rng=5)
    result = reconstruct(add_noise(phantom.sinogram(FIVE_ANGLES), 0.002, rng=0), FIVE_ANGLES, "mixture")
    assert relative_error(result.image, phantom) < 0.003
    assert_allclose(result.model.means, phantom.model.means, atol=0.1)


@pytest.mark.slow
def test_auto_selects_elliptical_for_ring():
    x, y = np.moveaxis(compute_pixel_centers((64, 64)), -1, 0)
    ring = np.exp(-((np.hypot(x - 2, 1.2 * y) - 14) ** 2) / 32 + x / 40)
    result = reconstruct(add_noise(project(ring, FIVE_ANGLES), 0.01, rng=0), FIVE_ANGLES)
    assert result.method == "elliptical"
    assert relative_error(result.image, ring) < 0.03


def test_auto_preserves_negative_values():
    image = phantoms.ellipses([[1, 0.3, 0.2, 0.4, 0, 0], [-1, 0.2, 0.2, -0.3, 0.3, 0]], 48).image()
    angles = np.arange(10) * np.pi / 10
    assert (
        relative_error(reconstruct(add_noise(project(image, angles), 0.01, rng=0), angles).image, image)
        < 0.15
    )


@pytest.mark.slow
@pytest.mark.parametrize(("name", "max_error_ratio"), [("smooth_gumbel_3", 0.5), ("sharp_photo_8", 1.25)])
def test_auto_error_is_bounded_relative_to_tuned_baselines(shared_data, name, max_error_ratio):
    with np.load(shared_data / "tomo_few_views.npz") as cases:
        image = reconstruct(cases[f"{name}/sinogram"], cases[f"{name}/angles"]).image
        assert relative_error(image, cases[f"{name}/truth"]) <= max_error_ratio * cases[f"{name}/peer_error"]
