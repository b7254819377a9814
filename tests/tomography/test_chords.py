import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import erf

from sklar import Gaussian
from sklar.tomography import Radon, add_noise, phantoms, reconstruct_chords, relative_error
from sklar.tomography.calibration.cameras import Cameras
from sklar.tomography.chord_geometry import ImageDomain
from sklar.tomography.methods.registry import GENERAL_METHODS

CENTER, WIDTH = np.array([10.0, -15.0]), 20.0
PINHOLES = np.repeat([[0.0, 110], [110, 0]], 16, axis=0)
TARGETS = np.linspace(-150, 150, 16)
CHORDS = np.c_[PINHOLES, np.r_[np.c_[TARGETS, np.full(16, -110)], np.c_[np.full(16, -110), TARGETS]]]
GAINS = np.linspace(0.5, 2, 32)


def integrate_gaussian(chords):
    lengths = np.hypot(*(chords[:, 2:] - chords[:, :2]).T)
    offsets = CENTER - chords[:, :2]
    along = np.vecdot(offsets, chords[:, 2:] - chords[:, :2]) / lengths
    fractions = (erf((lengths - along) / (WIDTH * 2**0.5)) + erf(along / (WIDTH * 2**0.5))) / 2
    return (
        np.exp((along**2 - np.vecdot(offsets, offsets)) / (2 * WIDTH**2))
        * WIDTH
        * np.sqrt(2 * np.pi)
        * fractions
    )


def evaluate_gaussian(x, y):
    return np.exp(-((x - CENTER[0]) ** 2 + (y - CENTER[1]) ** 2) / (2 * WIDTH**2))


SIGNALS = add_noise(GAINS * integrate_gaussian(CHORDS), 0.01, rng=0)


def test_matrix_matches_closed_form_on_random_segments_and_rectangular_pixels():
    chords = np.r_[
        np.random.default_rng(0).uniform(-150, 150, (50, 4)), [[10, -200, 10, 200], [-200, 0, 200, 0]]
    ]
    domain = ImageDomain.from_arguments(None, (-90, 110, -120, 80), (90, 120), chords)
    image = evaluate_gaussian(
        *np.meshgrid(-90 + (np.arange(120) + 0.5) * 200 / 120, 80 - (np.arange(90) + 0.5) * 200 / 90)
    )
    assert_allclose(domain.build_chord_matrix(chords) @ image.ravel(), integrate_gaussian(chords), atol=0.1)


def test_emission_and_masked_chords_are_recovered_within_their_errors():
    result = reconstruct_chords(
        np.where(np.arange(32) == 8, np.nan, SIGNALS), CHORDS, gains=GAINS, boundary=100
    )
    truth = evaluate_gaussian(*result.coordinates)
    assert relative_error(result.image, truth) < 0.08
    assert np.mean((np.abs(result.image - truth) < 1.645 * result.stderr)[truth > 0.05]) >= 0.8
    assert not result.image[np.hypot(*result.coordinates) > 100].any()
    assert result.predicted[8] == pytest.approx(SIGNALS[8], rel=0.05)
    assert_allclose(result.predict(CHORDS, GAINS), result.predicted)
    assert "from 31 chords" in repr(result)
    assert not result.findings


def evaluate_ring(x, y, asymmetry):
    return np.exp(-((np.hypot(x - 5, y + 3) - 40) ** 2) / (2 * 12**2)) * (
        1 + asymmetry * np.sin(np.arctan2(y, x))
    )


def integrate_ring(asymmetry):
    points = np.linspace(CHORDS[:, :2], CHORDS[:, 2:], 400)
    return evaluate_ring(points[..., 0], points[..., 1], asymmetry).sum(axis=0) * np.hypot(
        *(points[1] - points[0]).T
    )


@pytest.mark.parametrize(("asymmetry", "max_error"), [(0.2, 0.15), (0.9, 0.4)], ids=["ring", "crescent"])
def test_hollow_emission_is_recovered_from_two_cameras_within_its_errors(asymmetry, max_error):
    result = reconstruct_chords(
        add_noise(integrate_ring(asymmetry), 0.02, rng=0), CHORDS, boundary=100, shape=40
    )
    truth = evaluate_ring(*result.coordinates, asymmetry)
    assert relative_error(result.image, truth) < min(max_error, result.expected_error)
    assert np.mean((np.abs(result.image - truth) < 1.645 * result.stderr)[truth > 0.05]) >= 0.9


def test_noise_of_one_frame_is_not_underestimated():
    signals = integrate_ring(0.2)
    levels = [
        reconstruct_chords(
            add_noise(signals, 0.02, rng=seed), CHORDS, "min-norm", boundary=100, shape=24
        ).noise
        for seed in range(9)
    ]
    assert np.median(levels) == pytest.approx(0.02 * signals.max(), rel=0.25)


@pytest.mark.parametrize("ratio", [1.25, 3])
def test_gain_of_a_miscalibrated_camera_is_estimated(ratio):
    signals = SIGNALS * np.repeat([1, ratio], 16)
    result = reconstruct_chords(signals, CHORDS, gains=GAINS, boundary=100, shape=32)
    assert result.findings["gains"][1] / result.findings["gains"][0] == pytest.approx(ratio, rel=0.06)
    assert_allclose(result.predict(CHORDS[::-1], GAINS[::-1]), signals[::-1], atol=0.05 * signals.max())


def test_spike_on_one_chord_does_not_make_the_gains_diverge():
    signals = np.abs(np.random.default_rng(0).normal(0, 1, 32)) + 100 * (np.arange(32) == 13)
    gains = reconstruct_chords(signals, CHORDS, "log-smooth", boundary=100, shape=16).findings.get(
        "gains", [1]
    )
    assert max(gains) / min(gains) <= 25


def test_posterior_includes_the_error_of_estimated_gains():
    signals = SIGNALS * np.repeat([1, 3], 16)
    options = {"method": "mixture", "boundary": 100, "shape": 32, "noise": 0.02 * SIGNALS.max()}
    estimated = reconstruct_chords(signals, CHORDS, gains=GAINS, **options)
    gains = GAINS * np.repeat(estimated.findings["gains"], 16)
    exact = reconstruct_chords(signals, CHORDS, gains=gains, corrections=False, **options)
    assert_allclose(estimated.image, exact.image, atol=1e-3 * exact.image.max())
    matrix = ImageDomain.from_arguments(100, None, 32, CHORDS).build_chord_matrix(CHORDS)

    def compute_camera_ratio(image):
        return np.divide(*(matrix @ image.ravel()).reshape(2, 16).sum(axis=1))

    estimated_width, exact_width = (np.ptp(r.interval(compute_camera_ratio)) for r in (estimated, exact))
    assert estimated_width > 1.3 * exact_width


def test_cameras_are_found_among_many_chords_but_not_by_chance():
    rng, extent = np.random.default_rng(0), (-100, 100, -100, 100)
    assert not len(Cameras.from_chords(rng.uniform(-100, 100, (2000, 4)), extent).gains)
    indices = rng.integers(3, size=600)
    chords = np.c_[np.array([[0, 120], [120, 0], [-90, -90]])[indices], rng.uniform(-60, 60, (600, 2))]
    cameras = Cameras.from_chords(chords, extent)
    assert len(cameras.gains) == 3
    assert len(set(zip(indices, cameras.assign_chords(chords), strict=True))) == 3


@pytest.mark.parametrize("method", GENERAL_METHODS)
def test_every_method_fits_chords_inside_a_polygon(method):
    options = {"copula": [Gaussian]} if method == "copula" else {}
    diamond = [[100, 0], [0, 100], [-100, 0], [0, -100]]
    result = reconstruct_chords(
        SIGNALS,
        CHORDS,
        method,
        gains=GAINS,
        boundary=diamond,
        shape=32,
        noise=0.01 * SIGNALS.max(),
        corrections=False,
        **options,
    )
    assert result.residual < 0.1
    assert not result.image[np.abs(result.coordinates).sum(axis=0) > 100.1].any()


def test_geometry_matrix_may_be_dense_or_sparse():
    phantom, angles = phantoms.gaussians(2, 24, rng=1), np.arange(5) * np.pi / 5
    matrix, signals = Radon(24, angles).to_sparse(), add_noise(phantom.sinogram(angles), 0.005, rng=0).ravel()
    result = reconstruct_chords(signals, matrix=sparse.csr_matrix(matrix), method="mixture", components=2)
    assert relative_error(result.image, phantom) < 0.1
    dense = reconstruct_chords(
        2.0**-60 * signals, matrix=matrix.toarray().reshape(-1, 24, 24), method="mixture", components=2
    )
    assert_allclose(dense.image * 2.0**60, result.image, atol=1e-4 * result.image.max())


def test_series_pools_the_noise_estimate():
    amplitudes = np.geomspace(0.2, 2, 8)
    frames = np.outer(amplitudes, GAINS * integrate_gaussian(CHORDS)) + np.random.default_rng(0).normal(
        0, 1.5, (8, 32)
    )
    series = reconstruct_chords(
        np.vstack([frames, np.zeros(32)]), CHORDS, gains=GAINS, boundary=100, shape=32
    )
    assert_allclose([frame.noise for frame in series.frames], 1.5, rtol=0.35)
    assert_allclose(series.image.max(axis=(1, 2)), [*amplitudes, 0], atol=0.08, rtol=0.08)
    assert series.predicted.shape == (9, 32)


@pytest.mark.slow
def test_left_out_chords_of_a_tokamak_are_predicted_better_than_by_tikhonov(shared_data):
    with np.load(shared_data / "tomo_isttok.npz") as file:
        signals, chords, gains = file["signals"][100], file["chords"], file["etendue"]
    is_held_out = np.arange(32) % 4 == np.arange(4)[:, None]
    frames = np.where(is_held_out, np.nan, signals)

    def compute_error(**options):
        predicted = reconstruct_chords(
            frames, chords, gains=gains, boundary=100, shape=32, **options
        ).predicted
        return np.linalg.norm((predicted - signals)[is_held_out])

    tikhonov_errors = [
        compute_error(method="smooth", weight=weight, noise=0.01) for weight in (0.03, 0.3, 3, 30)
    ]
    assert compute_error() < min(tikhonov_errors)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"chords": None}, "exactly one"),
        ({"matrix": np.ones((32, 16))}, "exactly one"),
        ({"chords": CHORDS.T}, r"\(4, 32\)"),
        ({"chords": np.ones((32, 4))}, "length zero"),
        ({"chords": None, "matrix": np.ones((32, 15))}, "15 columns"),
        ({"chords": None, "matrix": -np.ones((32, 16)), "method": "mlem"}, "non-negative"),
        ({"signals": SIGNALS[1:]}, "32 chords"),
        ({"signals": [SIGNALS, SIGNALS * np.nan]}, "frame 1 has 0"),
        ({"gains": -GAINS}, "positive"),
        ({"boundary": np.ones((8, 8), bool)}, "extent"),
        ({"boundary": [1, 2]}, "radius"),
        ({"extent": (500, 600, 500, 600)}, "No chord"),
        ({"extent": (1, 0, 0, 1)}, "rectangle"),
        ({"shape": 4000}, "limit"),
        ({"signals": np.ones((3000, 32)), "shape": 512}, "3,000 frames"),
        ({"method": "fbp"}, "method must be"),
    ],
)
def test_invalid_input_is_rejected(overrides, message):
    with pytest.raises(ValueError, match=message):
        reconstruct_chords(**{"signals": SIGNALS, "chords": CHORDS} | overrides)
