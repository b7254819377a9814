import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklar.tomography import add_noise, phantoms, project, reconstruct, relative_error
from sklar.tomography.geometry import compute_pixel_centers

ANGLES = np.deg2rad([0, 30, 60, 90, 135])
X, Y = np.moveaxis(compute_pixel_centers((48, 48)), -1, 0)
OBJECTS = {
    "banana": np.exp(-(X**2) / 72 - (Y - X**2 / 15 + 4) ** 2 / 18),
    "ellipses": phantoms.ellipses([[1, 0.6, 0.4, 0, 0, 20], [1, 0.15, 0.2, 0.2, 0, 0]], 48).image(),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OBJECTS)
def test_stderr_tracks_and_covers_the_error_outside_the_model_families(name):
    truth = OBJECTS[name]
    result = reconstruct(add_noise(project(truth, ANGLES), 0.01, rng=0), ANGLES)
    errors, is_bright = np.abs(result.image - truth), truth > 0.05 * truth.max()
    assert np.corrcoef(errors.ravel(), result.undetermined.ravel())[0, 1] > 0.5
    assert np.mean(errors[is_bright] < 1.645 * result.stderr[is_bright]) >= 0.8
    assert 0.5 < result.expected_error / relative_error(result.image, truth) < 4


def test_interval_of_the_mass_is_between_those_of_one_gaussian_and_of_the_view_sums():
    phantom, noise = phantoms.gaussians(1, 32), 1e-3
    views = phantom.sinogram(ANGLES) / phantom.image().sum()
    result = reconstruct(
        views + np.random.default_rng(0).normal(0, noise, views.shape), ANGLES, "mixture", noise=noise
    )
    lower, upper = result.interval(np.sum)
    # The amplitude of a Gaussian of unknown width has 1.5 times the variance of one of known shape.
    gaussian_stderr = noise * np.sqrt(1.5) / np.linalg.norm(views)
    model_free_stderr = noise * np.sqrt(views.shape[1] / len(views))
    assert gaussian_stderr < (upper - lower) / (2 * 1.645) < 1.3 * model_free_stderr
    assert_allclose(pickle.loads(pickle.dumps(result)).sample(2, rng=1), result.sample(2, rng=1))


@pytest.mark.slow
def test_three_views_that_two_images_fit_give_a_large_stderr():
    # The two triangles of a hexagon have equal views along its three edge directions.
    angles = np.deg2rad([30, 90, 150])
    triangles = [
        sum(
            np.exp(-((X - 12 * np.cos(a)) ** 2 + (Y - 12 * np.sin(a)) ** 2) / 12)
            for a in np.deg2rad([0, 120, 240]) + turn
        )
        for turn in (0, np.pi / 3)
    ]
    assert_allclose(*(project(image, angles) for image in triangles), atol=0.05)
    result = reconstruct(add_noise(project(triangles[0], angles), 0.01, rng=0), angles)
    assert result.stderr[triangles[0] + triangles[1] > 0.9].min() > 0.25
    assert "Different images fit the data" in repr(result)


def test_full_scan_has_no_posterior():
    angles = np.arange(60) * np.pi / 60
    with pytest.raises(ValueError, match="60 directions"):
        reconstruct(project(OBJECTS["banana"], angles), angles).sample(1)
