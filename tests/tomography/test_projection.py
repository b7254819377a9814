import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sklar import tomography
from sklar.tomography import Radon, backproject, phantoms, project

side_lengths = st.integers(1, 24)
angle_lists = st.lists(st.floats(-6, 6), min_size=1, max_size=5)


def test_even_image_is_not_shifted_by_half_a_pixel():
    image = np.zeros((8, 8))
    image[3:5, 3:5] = 1
    assert_allclose(project(image, [0, np.pi / 2]), [[0, 0, 0, 2, 2, 0, 0, 0]] * 2, atol=1e-12)


def test_x_points_right_and_y_up():
    image = np.zeros((9, 9))
    image[1, 6] = 1  # (x, y) = (2, 3)
    assert (project(image, np.pi / 2 * np.arange(4)).argmax(axis=1) - 4).tolist() == [2, 3, -2, -3]


@given(side_lengths, side_lengths, side_lengths, angle_lists, st.floats(0, 1), st.floats(0.1, 5))
def test_adjoint_and_the_matrix_are_exact(rows, columns, bins, angles, center_fraction, pixel_size):
    rng, geometry = (
        np.random.default_rng(0),
        {"center": center_fraction * (bins - 1), "pixel_size": pixel_size},
    )
    image, views = rng.normal(size=(rows, columns)), rng.normal(size=(len(angles), bins))
    radon = Radon(image.shape, angles, bins=bins, **geometry)
    matrix = radon.to_sparse()
    assert_allclose(project(image, angles, bins=bins, **geometry).ravel(), matrix @ image.ravel(), atol=1e-8)
    backprojection = backproject(views, angles, shape=image.shape, **geometry).ravel()
    assert_allclose(backprojection, matrix.T @ views.ravel(), atol=1e-8)
    assert_allclose(radon.T @ views.ravel(), backprojection)


@given(side_lengths, side_lengths, angle_lists)
def test_each_view_preserves_mass(rows, columns, angles):
    image = np.random.default_rng(0).random((rows, columns))
    assert_allclose(project(image, angles, bins=40).sum(axis=1), image.sum())


@pytest.mark.parametrize(
    ("phantom", "tolerance"),
    [
        (phantoms.shepp_logan(128, pixel_size=0.3), 0.02),
        *((phantoms.gaussians(k, 96), 0.01) for k in (1, 4, 9)),
    ],
)
def test_projections_match_the_analytic_ones(phantom, tolerance):
    angles, geometry = np.linspace(0, 6, 17), {"bins": 140, "center": 66.3}
    expected = phantom.sinogram(angles, **geometry)
    actual = project(phantom.image(), angles, pixel_size=phantom.pixel_size, **geometry)
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


def test_stack_is_projected_slice_by_slice():
    stack = np.random.default_rng(0).integers(0, 9, (3, 6, 8), dtype=np.uint8)
    views = project(stack, [0.3, 2])
    assert_allclose(views, [project(image, [0.3, 2]) for image in stack])
    assert_allclose(backproject(views, [0.3, 2])[1], backproject(views[1], [0.3, 2]))


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "transmission"])
def test_noise_has_the_stated_level_at_the_peak(kind):
    noiseless = np.full((100, 200), 2.0)
    noisy = tomography.add_noise(noiseless, 0.02, kind=kind, rng=0)
    assert noisy.mean() == pytest.approx(2, abs=0.003)
    assert noisy.std() == pytest.approx(0.04, rel=0.03)
    assert tomography.estimate_noise(noisy) == pytest.approx(0.04, rel=0.06)


def test_noise_estimate_is_robust_to_edges():
    noiseless = phantoms.shepp_logan(256).sinogram(np.linspace(0, 3, 20))
    estimate = tomography.estimate_noise(tomography.add_noise(noiseless, 0.01, rng=0))
    assert estimate == pytest.approx(0.01 * noiseless.max(), rel=0.15)


def test_mixture_sample_has_expected_covariance():
    model = tomography.GaussianMixture([1, 3], [[-3, 0], [1, 0]], [np.eye(2), [[1, 0.8], [0.8, 2]]])
    assert_allclose(np.cov(model.sample(100_000, rng=0).T), [[4, 0.6], [0.6, 1.75]], atol=0.05)


def test_oversized_sparse_matrix_is_rejected():
    with pytest.raises(ValueError, match="entries"):
        Radon(4096, np.linspace(0, 3, 100)).to_sparse()
