import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklar.tomography import add_noise, find_center, line_integrals, phantoms, reconstruct

HALF_TURN_ANGLES = np.arange(180) * np.pi / 180


def test_counts_are_converted_to_line_integrals():
    expected, gain = np.random.default_rng(0).random((4, 12)), np.linspace(900, 1100, 12)
    counts = 50 + gain * np.exp(-expected)
    assert_allclose(line_integrals(counts, [gain + 40, gain + 60], 50), expected)


@pytest.mark.parametrize("dead_value", [0, 3, np.nan, np.inf])
def test_dead_values_are_interpolated(dead_value):
    expected = np.tile(np.linspace(0, 2, 20), (30, 1))
    counts, flats = 1000 * np.exp(-expected) + 5, np.full(20, 1005.0)
    counts[2, 4] = flats[9] = dead_value
    assert_allclose(line_integrals(counts, flats, 5), expected, atol=1e-12)


def test_unsigned_counts_below_dark_level_do_not_underflow():
    counts = np.array([[60, 2, 60]], np.uint16)
    assert_allclose(line_integrals(counts, np.uint16(110), np.uint16(10)), np.log(2))


def test_exchanged_flats_and_darks_are_reported():
    with pytest.raises(ValueError, match="exchanged"):
        line_integrals(np.full((2, 5), 50), flats=10, darks=100)


@pytest.mark.parametrize(
    "angles", [HALF_TURN_ANGLES, 2 * HALF_TURN_ANGLES, HALF_TURN_ANGLES[::15]], ids=["half", "full", "few"]
)
@pytest.mark.parametrize("center", [70.4, 79.5, 81.0, 92.7])
def test_find_center_recovers_axis(angles, center):
    sinogram = add_noise(phantoms.shepp_logan(128).sinogram(angles, bins=160, center=center), 0.005, rng=0)
    assert find_center(sinogram + 0.2, angles) == pytest.approx(center, abs=0.2)


@pytest.mark.parametrize("angles", [HALF_TURN_ANGLES, 2 * HALF_TURN_ANGLES], ids=["half", "full"])
def test_find_center_recovers_axis_from_truncated_views(angles):
    sinogram = phantoms.gaussians(9, 256).sinogram(angles, bins=128, center=57.2)
    assert find_center(add_noise(sinogram, 0.005, rng=0), angles) == pytest.approx(57.2, abs=0.5)


@pytest.mark.parametrize("degrees", [[0], [0, 90], [0, 45, 90], [0, 60, 120, 180], range(0, 180, 2)])
@pytest.mark.parametrize("bins", [40, 64, 96])
@pytest.mark.parametrize("level", [0, 0.03])
def test_find_center_does_not_move_centered_axis(degrees, bins, level):
    angles = np.deg2rad(degrees)
    for seed in range(10):
        sinogram = phantoms.gaussians(1 + seed % 4, 96, rng=seed).sinogram(angles, bins=bins)
        assert find_center(add_noise(sinogram, level, rng=seed), angles) == (bins - 1) / 2


@pytest.mark.parametrize("name", ["tooth", "neutron360"])
def test_estimated_center_minimizes_residual_of_measured_scan(shared_data, name):
    with np.load(shared_data / f"tomo_{name}.npz") as scan:
        sinogram = line_integrals(scan["counts"], scan.get("flats"), scan.get("darks"))
        angles, center = np.deg2rad(scan["angles_deg"]), float(scan["center"])
    result = reconstruct(sinogram, angles)
    assert result.method == "fbp"
    assert result.center == pytest.approx(center, abs=0.5)
    for offset in (-3, 3):
        assert result.residual < reconstruct(sinogram, angles, center=center + offset).residual


@pytest.mark.parametrize("bins", range(2, 10))
def test_dead_pixel_is_interpolated_on_narrow_detector(bins):
    counts = np.full((4, bins), 50)
    counts[1, 1] = 0
    assert line_integrals(counts, flats=100) == pytest.approx(np.full((4, bins), np.log(2)))
