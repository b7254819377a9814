import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage
from scipy.special import ndtr

from sklar.tomography import add_noise, estimate_noise, phantoms, project, reconstruct, relative_error
from sklar.tomography.calibration.consistency import ViewRegions, detect_faults
from sklar.tomography.geometry import ScanGeometry
from sklar.tomography.projection_data import ProjectionData
from sklar.tomography.validation import CORRECTIONS

ANGLES = np.deg2rad([0, 45, 90, 135])
DIRECTIONS = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
COVARIANCE = np.array([[40.0, 12], [12, 22]])
BIN_COUNT = 64


def simulate_profiles(offsets=0.0, noise_window=1, seed=0):
    """Simulate views of a Gaussian beam, with noise of 1% of the peak."""
    stds = np.sqrt(np.vecdot(DIRECTIONS @ COVARIANCE, DIRECTIONS))[:, None]
    views = np.diff(ndtr((np.arange(BIN_COUNT + 1) - BIN_COUNT / 2 - np.c_[offsets]) / stds))
    noise = ndimage.uniform_filter1d(
        np.random.default_rng(seed).standard_normal(views.shape), noise_window, mode="wrap"
    )
    return views + 0.01 * views.max() * np.sqrt(noise_window) * noise


def compute_beam_error(result):
    points = np.stack(result.coordinates, axis=-1)
    covariance = COVARIANCE + np.eye(2) / 12
    truth = np.exp(-np.vecdot(points @ np.linalg.inv(covariance), points) / 2)
    return relative_error(result.image, truth / truth.sum())


@pytest.mark.slow
def test_offsets_of_half_a_bin_are_estimated():
    offsets = np.array([0.5, -0.6, 0.4, 0.3])
    offsets -= DIRECTIONS @ np.linalg.lstsq(DIRECTIONS, offsets)[0]  # a translation cannot be detected
    result = reconstruct(simulate_profiles(offsets), ANGLES)
    assert list(result.findings) == ["offsets"]
    assert_allclose(result.findings["offsets"], offsets, atol=0.08)
    assert (result.center, result.settings["components"]) == (31.5, 1)
    assert compute_beam_error(result) < 0.02


def test_correlated_noise_is_not_fitted():
    result = reconstruct(simulate_profiles(noise_window=3), ANGLES)
    assert result.findings == {"noise_correlation_length": pytest.approx(3, abs=1)}
    assert result.noise == pytest.approx(0.01 * simulate_profiles().max(), rel=0.25)
    assert compute_beam_error(result) < 0.025


def test_pedestal_and_gains_do_not_change_the_emittance():
    views, gains = simulate_profiles(), np.exp([0.1, -0.15, 0, 0.05])
    result = reconstruct(gains[:, None] * views + 0.02 * views.max(), ANGLES)
    covariance = np.cov(np.reshape(result.coordinates, (2, -1)), aweights=result.image.ravel(), ddof=0)
    assert np.linalg.det(covariance) ** 0.5 == pytest.approx(np.linalg.det(COVARIANCE) ** 0.5, rel=0.03)
    assert_allclose(result.findings["backgrounds"], 0.02 * views.max(), rtol=0.25)
    assert_allclose(result.findings["gains"], gains, rtol=0.02)
    assert [table.title for table in result.tables()][1] == "Instrument faults, corrected"
    assert result.to_dict()["findings"]["gains"] == list(result.findings["gains"])


def test_corrections_can_be_selected():
    views = simulate_profiles() * [[1], [1.3], [1], [1]] + 0.002
    assert list(reconstruct(views, ANGLES, "mixture", components=1, corrections=["gain"]).findings) == [
        "gains"
    ]
    assert not reconstruct(views, ANGLES, "mixture", components=1, corrections=False).findings


def test_common_offset_moves_the_axis():
    result = reconstruct(simulate_profiles(4.0), ANGLES, "mixture", components=1)
    assert result.center == pytest.approx(35.5, abs=0.3)
    assert np.abs(result.findings.get("offsets", 0)).max() < 0.15


def detect_model_free_faults(views, angles):
    data = ProjectionData.from_measurement(views, ScanGeometry.from_arguments(angles, views.shape[1]), None)
    return detect_faults(ViewRegions(data), CORRECTIONS).to_findings(1.0, 1.0)


def test_model_free_tests_have_few_false_positives_and_high_power():
    angles = np.arange(6) * np.pi / 6
    objects = [phantoms.gaussians(3, 80, rng=seed) for seed in range(20)] + [phantoms.shepp_logan(80)] * 10
    cases = [
        add_noise(phantom.sinogram(angles, bins=100), 0.01, rng=seed) for seed, phantom in enumerate(objects)
    ]
    assert sum(bool(detect_model_free_faults(views, angles)) for views in cases) <= 1
    assert (
        sum("backgrounds" in detect_model_free_faults(views + 0.02 * views.max(), angles) for views in cases)
        >= 28
    )


def test_masked_bins_and_bins_with_huge_noise_are_ignored():
    views, is_masked = simulate_profiles(), np.random.default_rng(1).random((4, BIN_COUNT)) < 0.2
    is_masked[1, 28:36] = True
    result = reconstruct(np.ma.array(views, mask=is_masked), ANGLES, "mixture")
    assert compute_beam_error(result) < 0.02
    assert not result.findings
    noise = np.where(is_masked, 1e6, result.noise)
    assert_allclose(
        reconstruct(views + 50 * is_masked, ANGLES, "mixture", noise=noise).image, result.image, atol=1e-9
    )


@pytest.mark.parametrize("method", ["tv", "sirt", "mlem", "maxent", "log-smooth"])
def test_noisy_bins_get_less_weight(method):
    views, noise = simulate_profiles(), np.full((4, BIN_COUNT), 1e-3)
    views[0, 28:34], noise[0, 28:34] = 0.02, 0.05
    options = {"center": None, "corrections": False} | ({"weight": 1} if method == "tv" else {})
    weighted, unweighted = (reconstruct(views, ANGLES, method, noise=n, **options) for n in (noise, 1e-3))
    weighted_error, unweighted_error = (
        np.abs(project(result.image, ANGLES) - simulate_profiles())[0, 28:34].mean()
        for result in (weighted, unweighted)
    )
    assert weighted_error < 0.6 * unweighted_error


def test_noise_estimate_skips_masked_bins():
    rng = np.random.default_rng(0)
    views = 50 * np.sin(np.arange(400) / 20) + rng.standard_normal((10, 400))
    assert estimate_noise(np.where(rng.random(views.shape) < 0.4, np.nan, views)) == pytest.approx(
        1, rel=0.08
    )
