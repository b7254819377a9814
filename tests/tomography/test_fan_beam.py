import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklar.tomography import FanBeam, add_noise, phantoms, reconstruct, relative_error

SIZE = 64
ELLIPSES = [[1, 0.8, 0.6, 0.05, 0, 20], [1, 0.2, 0.1, 0.4, 0.2, 70], [-1, 0.15, 0.15, -0.3, -0.2, 0]]
PHANTOM = phantoms.ellipses(ELLIPSES, SIZE)
TRUTH = PHANTOM.image()
FULL_TURN = np.deg2rad(np.arange(0, 360, 2))
PARALLEL_ERROR = relative_error(
    reconstruct(add_noise(PHANTOM.sinogram(FULL_TURN), 0.003, rng=0), FULL_TURN).image, TRUTH
)


def compute_fan_views(angles, fan, bins=80, center=None):
    """Intersect each ray with each ellipse. A bin is one pixel wide at the axis."""
    center = (bins - 1) / 2 if center is None else center
    subdivisions = np.array([-1, 0, 1]) / 3
    u = (np.arange(bins)[:, None] + subdivisions - center).ravel() * fan.magnification
    gamma = u / fan.detector_distance if fan.detector == "curved" else np.arctan(u / fan.detector_distance)
    # Points are complex numbers. In the first view the source is below the axis, and the bins run along x.
    rotations = np.exp(1j * np.asarray(angles))[:, None]
    sources, directions = (
        -1j * fan.source_distance * rotations,
        (np.sin(gamma) + 1j * np.cos(gamma)) * rotations,
    )
    views = np.zeros(directions.shape)
    for density, a, b, x, y, degrees in np.array(ELLIPSES) * [1, *[SIZE / 2] * 4, 1]:
        local = [z * np.exp(-1j * np.deg2rad(degrees)) for z in (sources - x - 1j * y, directions)]
        p, d = (z.real / a + 1j * z.imag / b for z in local)
        discriminant = np.abs(d) ** 2 - (p * d.conj()).imag ** 2
        views += 2 * density * np.sqrt(np.maximum(discriminant, 0)) / np.abs(d) ** 2
    return views.reshape(len(views), bins, -1).mean(axis=2)


@pytest.mark.parametrize("detector", ["flat", "curved"])
@pytest.mark.parametrize(
    ("angles", "bins", "center"),
    [
        (FULL_TURN, 80, 39.5),
        (0.3 - FULL_TURN, 80, 42.3),
        (FULL_TURN[:122] - 2, 80, 39.5),
        (FULL_TURN[:122], 80, 37.8),
        (FULL_TURN, 48, 10.4),
        (np.random.default_rng(0).permutation(np.linspace(0, 2 * np.pi, 181)), 80, 39.5),
    ],
    ids=["full", "reversed", "short", "short and off centre", "offset detector", "shuffled"],
)
def test_fan_scan_is_reconstructed(detector, angles, bins, center):
    fan = FanBeam(80, 160, detector)
    views = add_noise(compute_fan_views(angles, fan, bins, center), 0.003, rng=0)
    result = reconstruct(views, angles, fan=fan, pixel_size=2, shape=SIZE)
    assert result.center == pytest.approx(center, abs=0.15)
    assert result.findings == {"pixel_size": 1}
    assert relative_error(result.image, TRUTH) < 1.35 * PARALLEL_ERROR


def test_lengths_may_be_in_any_unit():
    views = compute_fan_views(FULL_TURN, FanBeam(80, 240))
    expected = reconstruct(views, FULL_TURN, fan=FanBeam(80, 240), pixel_size=3)
    result = reconstruct(views, FULL_TURN, fan=FanBeam(0.8, 2.4), pixel_size=0.03)
    assert_allclose(result.image / 100, expected.image, atol=1e-4)
    assert_allclose(result.extent, np.array(expected.extent) / 100)


def test_faults_of_fan_scan_are_corrected():
    fan, rng = FanBeam(80, 160), np.random.default_rng(0)
    views = compute_fan_views(FULL_TURN, fan) * rng.normal(1, 0.05, (180, 1)) + rng.normal(3, 0.2, (180, 80))
    views[40:52], views[:, 50] = rng.normal(300, 20, (12, 80)), np.nan
    result = reconstruct(views, FULL_TURN, fan=fan, pixel_size=2, shape=SIZE, noise=np.full(80, 0.2))
    assert result.findings["blocked_views"] == list(range(40, 52))
    assert {"gains", "backgrounds"} <= set(result.findings)
    assert relative_error(result.image, TRUTH) < 1.35 * PARALLEL_ERROR


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((0, 1), "source_distance"), ((300, 100), "from the source"), ((1, 2, "arc"), "detector")],
)
def test_invalid_scanner_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        FanBeam(*arguments)


@pytest.mark.parametrize(
    ("view_count", "fan", "message"),
    [
        (8, FanBeam(80, 160), "reconstruct_chords"),
        (180, FanBeam(0.3, 0.6), "pixel_size"),
        (180, 80, "FanBeam"),
    ],
)
def test_unusable_fan_scan_is_rejected(view_count, fan, message):
    with pytest.raises(ValueError, match=message):
        reconstruct(np.ones((view_count, 80)), FULL_TURN[:view_count], fan=fan)
