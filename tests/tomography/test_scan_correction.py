import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklar.tomography import add_noise, line_integrals, phantoms, reconstruct, relative_error

SIZE, VIEW_COUNT = 96, 180
ANGLES = np.arange(VIEW_COUNT) * np.pi / VIEW_COUNT
HEAD = phantoms.ellipses(phantoms.SHEPP_LOGAN * [0.08, 0.9, 0.9, 0.9, 0.9, 1], SIZE)
TRUTH, VIEWS = HEAD.image(), HEAD.sinogram(ANGLES)
COUNTS = np.random.default_rng(0).poisson(5000 * np.exp(-VIEWS))
SINOGRAM = line_integrals(COUNTS, 5000)
CLEAN_ERROR = relative_error(reconstruct(SINOGRAM, ANGLES).image, TRUTH)


def create_tube(radius, thickness, x=0.0, y=0.0):
    inner = radius - thickness
    return phantoms.ellipses([[1, radius, radius, x, y, 0], [-1, inner, inner, x, y, 0]], SIZE)


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "transmission"])
@pytest.mark.parametrize("seed", range(6))
def test_scan_without_faults_has_no_findings(kind, seed):
    angles = ANGLES[:: 1 + seed % 3] * (1 + seed % 2)
    views = phantoms.gaussians(1 + seed, SIZE, rng=seed).sinogram(angles)
    assert (
        reconstruct(add_noise(views / views.max(), 0.01, kind=kind, rng=seed), angles, "fbp").findings == {}
    )


@pytest.mark.parametrize(
    ("indices", "bins", "mean_count"),
    [
        (range(50, 62), slice(None), 3),
        (range(3, 180, 14), slice(None), 3),
        (range(12), slice(40), 3),
        (range(170, 180), slice(None), 0),
        (range(20, 25), slice(None), 5000),
    ],
    ids=["consecutive", "scattered", "partial", "no counts", "no object"],
)
def test_blocked_views_are_excluded_and_named(indices, bins, mean_count):
    counts = COUNTS.copy()
    counts[indices, bins] = np.random.default_rng(1).poisson(mean_count, counts[indices, bins].shape)
    result = reconstruct(line_integrals(counts, 5000), ANGLES)
    assert result.findings["blocked_views"] == list(indices)
    assert f"excluded: {indices[0]}" in str(result)
    assert result.center == (SIZE - 1) / 2
    assert relative_error(result.image, TRUTH) < 1.3 * CLEAN_ERROR


def test_blocked_view_is_found_among_few():
    sinogram = SINOGRAM[::20].copy()
    sinogram[4] = np.random.default_rng(0).normal(7, 0.5, SIZE)
    assert reconstruct(sinogram, ANGLES[::20], "fbp").findings == {"blocked_views": [4]}


def test_views_with_weaker_beam_are_corrected_rather_than_excluded():
    backgrounds = np.where(np.arange(VIEW_COUNT) // 40 == 2, np.log(2), 0)
    result = reconstruct(SINOGRAM + backgrounds[:, None], ANGLES)
    assert list(result.findings) == ["backgrounds"]
    assert_allclose(result.findings["backgrounds"], backgrounds, atol=0.02)


@pytest.mark.parametrize("unit", [1, 1e-150, 1e150])
def test_gains_backgrounds_and_offsets_are_recovered_together(unit):
    rng = np.random.default_rng(0)
    gains, backgrounds = rng.normal([[1], [0.1]], 0.05, (2, VIEW_COUNT))
    offsets, directions = rng.uniform(-1, 1, VIEW_COUNT), np.c_[np.cos(ANGLES), np.sin(ANGLES)]
    offsets -= directions @ np.linalg.lstsq(directions, offsets)[0]  # this part only translates the image
    views = np.vstack(
        [HEAD.sinogram(a, center=47.5 + offset) for a, offset in zip(ANGLES, offsets, strict=True)]
    )
    sinogram = add_noise(views, 0.005, rng=rng) * gains[:, None] + backgrounds[:, None]
    sinogram[7] = np.nan
    result, is_used = reconstruct(sinogram * unit, ANGLES), np.arange(VIEW_COUNT) != 7
    for name, expected, tolerance in [("gains", gains, 0.02), ("offsets", offsets, 0.2)]:
        assert_allclose(result.findings[name], np.where(is_used, expected, np.nan), atol=tolerance)
    assert_allclose(result.findings["backgrounds"][is_used] / unit, backgrounds[is_used], atol=0.02)
    assert relative_error(result.image / unit, TRUTH) < 1.1 * CLEAN_ERROR


def test_beam_hardening_is_not_reported_as_gain():
    views = phantoms.ellipses([[0.05, 0.8, 0.2, 0, 0, 0]], SIZE).sinogram(ANGLES)
    assert "gains" not in reconstruct(np.log1p(views), ANGLES).findings


@pytest.mark.parametrize("name", ["gains", "backgrounds"])
def test_flicker_of_truncated_views_is_removed(name):
    views, changes = SINOGRAM[:, 20:76], np.random.default_rng(0).normal(0, 0.05, (VIEW_COUNT, 1))
    result = reconstruct(views * (1 + changes) if name == "gains" else views + changes, ANGLES)
    assert list(result.findings) == [name]
    assert relative_error(result.image, reconstruct(views, ANGLES).image) < 0.03


def test_constant_background_of_tilt_series_is_removed():
    angles = np.deg2rad(np.arange(-60, 61, 2)) % (2 * np.pi)
    views = add_noise(phantoms.gaussians(3, 48).sinogram(angles), 0.01, rng=0)
    expected = reconstruct(views, angles, "sirt", iterations=20).image
    result = reconstruct(views + 2, angles, "sirt", iterations=20)
    assert_allclose(result.findings["backgrounds"], 2, atol=0.03)
    assert relative_error(result.image, expected) < 0.01


def test_corrections_can_be_selected():
    sinogram = SINOGRAM + np.random.default_rng(0).normal(0.3, 0.03, SIZE)
    assert reconstruct(sinogram, ANGLES, corrections=False).findings == {}
    assert list(reconstruct(sinogram, ANGLES, corrections=["rings"]).findings) == ["bin_offsets"]


@pytest.mark.parametrize("fraction", [0.06, 1])
def test_rings_are_removed(fraction):
    rng = np.random.default_rng(2)
    sinogram = SINOGRAM + rng.normal(0, 0.02 / np.sqrt(fraction), SIZE) * (rng.random(SIZE) < fraction)
    expected = reconstruct(SINOGRAM, ANGLES, "fbp").image
    corrected, uncorrected = (
        relative_error(reconstruct(sinogram, ANGLES, "fbp", None, corrections=flag).image, expected)
        for flag in (True, False)
    )
    assert corrected < 0.4 * uncorrected


def test_defective_bins_are_masked():
    sinogram = SINOGRAM.copy()
    sinogram[:, 58] = 0.2
    sinogram[:, 30] += np.random.default_rng(0).normal(0, 0.5, VIEW_COUNT)
    result = reconstruct(sinogram, ANGLES)
    assert result.findings["defective_bins"] == [30, 58]
    assert relative_error(result.image, TRUTH) < 1.1 * CLEAN_ERROR


@pytest.mark.parametrize("stripe_std", [0, 0.01])
@pytest.mark.parametrize("seed", range(10))
def test_ring_shaped_object_is_preserved(seed, stripe_std):
    rng = np.random.default_rng(seed)
    tube = create_tube(rng.uniform(0.2, 0.8), rng.uniform(0.02, 0.1), *rng.normal(0, 0.01 * (seed % 3), 2))
    angles, center = ANGLES * (1 + seed % 2), rng.uniform(46, 49)
    views = add_noise(tube.sinogram(angles, center=center), 0.003, rng=rng)
    sinogram = views + rng.normal(0, stripe_std * views.max(), SIZE)
    expected = reconstruct(views, angles, "fbp", center, corrections=False).image
    corrected, uncorrected = (
        relative_error(reconstruct(sinogram, angles, "fbp", center, corrections=flag).image, expected)
        for flag in (True, False)
    )
    assert corrected <= 1.05 * uncorrected


@pytest.mark.parametrize(
    "mask",
    [np.s_[:, 40:48], np.s_[30:70, 35:60], np.random.default_rng(0).random(VIEWS.shape) < 0.2],
    ids=["module gap", "patch", "random"],
)
def test_masked_bins_are_filled(mask):
    sinogram = SINOGRAM.copy()
    sinogram[mask] = np.nan
    result = reconstruct(sinogram, ANGLES)
    assert (result.method, result.findings) == ("fbp", {})
    assert relative_error(result.image, TRUTH) < 1.15 * CLEAN_ERROR


def test_noisy_bins_are_downweighted():
    rng = np.random.default_rng(0)
    noise = np.where(rng.random(VIEWS.shape) < 0.05, 0.5, 0.02)
    result = reconstruct(rng.normal(VIEWS, noise), ANGLES, noise=noise)
    assert relative_error(result.image, TRUTH) < 1.15 * CLEAN_ERROR


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("radius", [1.1, 1.5, 3])
def test_disc_wider_than_detector_has_its_density(radius, sign):
    views = phantoms.ellipses([[sign, radius, radius, 0, 0, 0]], SIZE).sinogram(ANGLES)
    assert relative_error(reconstruct(views, ANGLES).image, np.full((SIZE, SIZE), sign)) < 0.04


@pytest.mark.parametrize("method", ["fbp", "sirt", "tv"])
def test_truncated_scan_has_no_bright_rim(method):
    phantom = phantoms.ellipses([[1, 0.9, 0.8, 0, 0, 0], [-1, 0.2, 0.2, -0.2, 0, 0]], 40)
    views = add_noise(phantom.sinogram(ANGLES[::5], bins=24), 0.005, rng=0)
    result = reconstruct(views, ANGLES[::5], method, **({"weight": 1} if method == "tv" else {}))
    assert relative_error(result.image, phantom.image()[8:32, 8:32]) < 0.1


@pytest.mark.parametrize("bins", [40, 50, 60])
@pytest.mark.parametrize("stride", [1, 5])
def test_ends_of_noisy_truncated_views_are_not_taken_for_background(bins, stride):
    views = add_noise(HEAD.sinogram(ANGLES[::stride], bins=bins), 0.04, rng=0)
    assert "backgrounds" not in reconstruct(views, ANGLES[::stride], "fbp").findings


def load_scan(path):
    with np.load(path) as scan:
        sinogram = line_integrals(scan["counts"], scan.get("flats"), scan.get("darks"))
        return sinogram, np.deg2rad(scan["angles_deg"])


def test_cropped_tooth_matches_full_scan(shared_data):
    sinogram, angles = load_scan(shared_data / "tomo_tooth.npz")
    expected = reconstruct(sinogram, angles, shape=161).image
    assert relative_error(reconstruct(sinogram[:, 216:377], angles).image, expected) < 0.12


def test_offsets_of_tooth_scan_match_its_air(shared_data):
    sinogram, angles = load_scan(shared_data / "tomo_tooth.npz")
    offsets, air = reconstruct(sinogram, angles).findings["bin_offsets"][440:], sinogram.mean(axis=0)[440:]
    # The ramp filter makes a ring's amplitude follow the slope of the offsets.
    assert np.std(np.diff(air - offsets)) < 0.3 * np.std(np.diff(air))


def test_nonlinear_bin_of_neutron_scan_is_found(shared_data):
    assert reconstruct(*load_scan(shared_data / "tomo_neutron360.npz")).findings == {"defective_bins": [139]}
