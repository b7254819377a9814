import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklar.tomography import FILTERS, add_noise, phantoms, project, reconstruct, relative_error

ORTHOGONAL_ANGLES = [0, np.pi / 2]


def make_half_turn_angles(view_count):
    return np.arange(view_count) * np.pi / view_count


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize(("size", "view_count", "pixel_size"), [(64, 12, 1), (65, 90, 0.01), (96, 300, 7)])
def test_fbp_recovers_unit_density_of_disc(filter, size, view_count, pixel_size):
    sinogram = phantoms.ellipses([1, 0.7, 0.7, 0, 0, 0], size, pixel_size=pixel_size).sinogram(
        make_half_turn_angles(view_count)
    )
    image = reconstruct(
        sinogram, make_half_turn_angles(view_count), "fbp", filter=filter, pixel_size=pixel_size
    ).image
    interior = slice(size // 3, -size // 3)
    assert image[interior, interior].mean() == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize(
    "angles",
    [
        make_half_turn_angles(120),
        np.r_[np.linspace(0, 1, 200), np.linspace(1, np.pi, 70)],
        np.r_[make_half_turn_angles(90), [0.0] * 50],
        np.linspace(0, 2 * np.pi, 181),
        np.arange(150) * np.pi * (5**0.5 - 1) / 2,
    ],
    ids=["even", "uneven", "repeated", "full turn", "golden"],
)
@pytest.mark.parametrize("size", [96, 97])
def test_fbp_weights_uneven_and_repeated_angles(angles, size):
    phantom = phantoms.gaussians(4, size)
    assert relative_error(reconstruct(phantom.sinogram(angles), angles, "fbp").image, phantom) < 0.01


def test_fbp_supports_rectangular_image_and_offset_axis():
    phantom, angles = phantoms.gaussians(4, 96), make_half_turn_angles(120)
    image = reconstruct(
        phantom.sinogram(angles, bins=120, center=52.3), angles, "fbp", 52.3, shape=(60, 96)
    ).image
    assert_allclose(image, phantom.image()[18:78], atol=0.01)


def test_full_turn_doubles_field_of_view_of_offset_detector():
    phantom, angles = phantoms.gaussians(9, 128), 2 * make_half_turn_angles(240)
    result = reconstruct(phantom.sinogram(angles, bins=80, center=15.3), angles, shape=128)
    assert result.center == pytest.approx(15.3, abs=0.1)
    assert relative_error(result.image, phantom) < 0.02


def test_two_views_match_closed_forms():
    f1, f2 = np.random.default_rng(0).dirichlet(np.ones(6), 2)
    x_margin, y_margin = f1[None], f2[::-1, None]
    expected = {
        "bp": (x_margin + y_margin) / 2,
        "mbp": x_margin * y_margin,
        "maxent": x_margin * y_margin,
        "min-norm": x_margin / 6 + y_margin / 6 - 1 / 36,
    }
    for method, image in expected.items():
        assert_allclose(
            reconstruct([f1, f2], ORTHOGONAL_ANGLES, method).image, image, atol=1e-7, err_msg=method
        )


def test_mbp_shrinks_variance_and_maxent_preserves_it():
    r = np.arange(65) - 32
    sinogram = np.tile(np.exp(-(r**2) / (2 * 36)), (5, 1))
    for method, variance in [("mbp", 36 * 2 / 5), ("maxent", 36)]:
        profile = reconstruct(sinogram, make_half_turn_angles(5), method).image.sum(axis=0)
        assert np.average(r**2, weights=profile) == pytest.approx(variance, rel=0.02)


def test_mfbp_is_signed_and_preserves_mass_with_hundreds_of_views():
    for view_count in (2, 400):
        sinogram = phantoms.gaussians(1, 48).sinogram(make_half_turn_angles(view_count))
        image = reconstruct(sinogram, make_half_turn_angles(view_count), "mfbp").image
        assert np.abs(image).sum() == pytest.approx(sinogram.sum() / view_count)
        assert view_count > 2 or image.min() < 0


@pytest.mark.parametrize("method", ["sirt", "mlem", "maxent", "smooth", "tv"])
def test_iterative_method_fits_to_noise_level_and_outperforms_fbp(method):
    phantom, angles = phantoms.gaussians(3, 64, rng=1), make_half_turn_angles(6)
    noiseless = phantom.sinogram(angles)
    sinogram = add_noise(noiseless, 0.01, rng=0)
    result = reconstruct(sinogram, angles, method)
    assert result.image.min() >= 0
    relative_rms_residual = np.std(project(result.image, angles) - sinogram) / (0.01 * noiseless.max())
    assert (
        relative_rms_residual == pytest.approx(1, abs=0.2)
        if method == "maxent"
        else relative_rms_residual < 1.2
    )
    fbp = reconstruct(sinogram, angles, "fbp", filter="hann")
    assert relative_error(result.image, phantom) < 0.5 * relative_error(fbp.image, phantom)


def test_maxent_preserves_dependence_of_prior():
    phantom = phantoms.gaussians(3, 48)
    tilted_prior = phantom.image() * np.linspace(1, 5, 48)
    result = reconstruct(
        project(phantom.image(), ORTHOGONAL_ANGLES), ORTHOGONAL_ANGLES, "maxent", prior=tilted_prior, noise=0
    )
    assert relative_error(result.image, phantom) < 1e-3
