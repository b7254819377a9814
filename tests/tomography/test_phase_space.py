from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklar.tomography import reconstruct_phase_space
from sklar.tomography.geometry import ScanGeometry
from sklar.tomography.image_moments import compute_image_moments
from sklar.tomography.profile_data import ProfileData

EMITTANCE, ALPHA, BETA = 2e-6, -1.2, 7.0
COVARIANCE = EMITTANCE * np.array([[BETA, -ALPHA], [-ALPHA, (1 + ALPHA**2) / BETA]])
MEAN = np.array([2e-3, -1e-4])
MATRICES = np.array([[[1 - 4 * strength, 4], [-strength, 1]] for strength in (-0.1, 0.3, 0.45, 0.8)])


def simulate_profiles(lengths, half_width, pedestal=0.0, zeros=(0, 0, 0, 0)):
    """Sample the profiles of a Gaussian beam at points, over ± `half_width` standard deviations, with 1% noise."""
    rng, profiles, positions = np.random.default_rng(0), [], []
    for row, length, zero in zip(MATRICES[:, 0], lengths, zeros, strict=True):
        z = np.linspace(half_width, -half_width, length)
        profiles.append(rng.uniform(1, 9) * (np.exp(-(z**2) / 2) + rng.normal(pedestal, 0.01, length)))
        positions.append(row @ MEAN + (z + zero) * np.sqrt(row @ COVARIANCE @ row))
    return profiles, positions


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lengths", "half_width", "options"),
    [
        ((40, 61, 700, 25), 6, {"pedestal": 0.02}),
        ((41, 41, 41, 41), 3, {"pedestal": 0.02}),
        ((60, 60, 60, 60), 5, {"zeros": (20, -7, 3, 11)}),
    ],
    ids=["ragged", "no empty bins", "arbitrary zeros"],
)
def test_twiss_parameters_are_within_their_standard_errors(lengths, half_width, options):
    result = reconstruct_phase_space(
        *simulate_profiles(lengths, half_width, **options), MATRICES, bin_widths=0
    )
    for name, expected in {"emittance": EMITTANCE, "alpha": ALPHA, "beta": BETA}.items():
        assert abs(getattr(result, name) - expected) < 3 * result.parameter_stderr[name]
        assert getattr(result, name) == pytest.approx(expected, rel=0.05)
    assert abs(result.mean[0] - MEAN[0]) < 3 * result.parameter_stderr["mean x"]
    assert ("backgrounds" in result.findings) == ("pedestal" in options)


@pytest.mark.slow
def test_faint_halo_counts_towards_the_emittance():
    rng, z = np.random.default_rng(0), np.linspace(-12, 12, 60)
    profile = 0.95 * np.exp(-(z**2) / 2) + 0.05 / 3 * np.exp(-(z**2) / 18)
    positions = np.outer(np.sqrt(np.vecdot(MATRICES[:, 0] @ COVARIANCE, MATRICES[:, 0])), z)
    profiles = profile + rng.normal(0, 0.005, positions.shape)
    options = {"components": 2, "noise": 0.005, "bin_widths": 0, "corrections": ["gain"]}
    result = reconstruct_phase_space(profiles, positions, MATRICES, "mixture", **options)
    assert result.emittance == pytest.approx((0.95 + 0.05 * 9) * EMITTANCE, rel=0.08)


def test_standard_error_covers_a_halo_below_the_noise():
    rng, z = np.random.default_rng(1), np.linspace(-5, 5, 40)
    profile = 0.9 * np.exp(-(z**2) / 2) + 0.1 / 2 * np.exp(-(z**2) / 8)
    positions = np.outer(np.sqrt(np.vecdot(MATRICES[:, 0] @ COVARIANCE, MATRICES[:, 0])), z)
    profiles = profile + rng.normal(0, 0.03, positions.shape)
    options = {"components": 1, "noise": 0.03, "bin_widths": 0, "corrections": ["gain"], "shape": 16}
    result = reconstruct_phase_space(profiles, positions, MATRICES, "mixture", **options)
    error = (0.9 + 0.1 * 4) * EMITTANCE - result.emittance
    assert 0.1 * EMITTANCE < error < 2 * result.parameter_stderr["emittance"]


def test_wrong_optics_are_reported_and_covered_by_the_standard_errors():
    profiles, positions = simulate_profiles([50] * 4, 5)
    positions[1] = 1.25 * (positions[1] - positions[1].mean()) + positions[1].mean()
    result = reconstruct_phase_space(
        profiles, positions, MATRICES, "mixture", bin_widths=0, components=1, shape=16
    )
    assert result.findings["magnifications"].argmax() == 1
    assert result.residual < 0.04
    assert 0.03 * EMITTANCE < abs(result.emittance - EMITTANCE) < 2 * result.parameter_stderr["emittance"]


def test_measured_beam_is_centred_despite_the_arbitrary_zeros_of_its_scanners():
    directory = Path(__file__).parents[2] / "examples"
    scans = np.loadtxt(directory / "sns_wire_scans.csv", delimiter=",", skiprows=1, usecols=(1, 2))
    matrices = np.loadtxt(directory / "sns_optics.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3, 4))
    positions, profiles = scans.T.reshape(2, 4, -1)
    result = reconstruct_phase_space(
        profiles, positions, matrices.reshape(4, 2, 2), "elliptical", bin_widths=0
    )
    assert np.abs(compute_image_moments(result.normalized_image)[0]).max() < 1
    assert result.emittance == pytest.approx(0.3, rel=0.1)  # by the beam matrix of the RMS widths


def test_image_and_particles_are_in_the_users_coordinates():
    result = reconstruct_phase_space(
        *simulate_profiles([50] * 4, 5), MATRICES, "mixture", bin_widths=0, shape=(60, 80)
    )
    offsets = np.stack(result.coordinates, axis=-1) - MEAN
    density = np.exp(-np.vecdot(offsets @ np.linalg.inv(COVARIANCE), offsets) / 2) / (2 * np.pi * EMITTANCE)
    assert_allclose(result.image, density, atol=0.02 * density.max())
    assert_allclose(np.cov(result.sample_particles(50_000, rng=0).T), COVARIANCE, rtol=0.05)
    assert_allclose(result.sample(3, rng=0), [density] * 3, atol=0.1 * density.max())
    assert "magnifications" not in result.findings
    assert result.to_dict()["emittance"] == result.emittance


def test_projector_of_irregular_bins_matches_its_adjoint_and_its_matrix():
    rng = np.random.default_rng(0)
    centers, widths = np.sort(rng.uniform(-12, 12, (3, 9))), rng.uniform(0.1, 4, (3, 9))
    geometry = ScanGeometry.from_arguments([0, 1, 2], 20, 12)
    data = ProfileData(np.ones((3, 9)), geometry, 0.1, centers=centers, widths=widths)
    image, values = rng.random((12, 12)), rng.random((3, 9))
    assert np.sum(data.projector.forward(image) * values) == pytest.approx(
        np.sum(image * data.projector.backward(values))
    )
    points = np.stack(np.meshgrid(np.arange(12) - 5.5, 5.5 - np.arange(12)), axis=-1).reshape(-1, 2)
    assert_allclose(
        data.build_matrix(points) @ image.ravel(), data.projector.forward(image).ravel(), atol=1e-9
    )


PROFILES, POSITIONS = simulate_profiles([30] * 4, 5)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"transfer_matrices": MATRICES[:2]}, "3 to 200"),
        ({"transfer_matrices": MATRICES[:3]}, "4 entries"),
        ({"transfer_matrices": MATRICES[[0, 1, 0, 1]]}, "three different"),
        ({"transfer_matrices": 0 * MATRICES}, "R11 = R12 = 0"),
        ({"positions": POSITIONS[0][1:]}, r"positions\[0\] has \(29,\)"),
        ({"positions": np.ones(30)}, "repeats"),
        ({"profiles": -np.array(PROFILES)}, "polarity"),
        ({"profiles": np.zeros((4, 30))}, "no positive peak"),
        ({"profiles": np.ones((4, 100_001)), "positions": np.arange(100_001)}, "limit is 100,000"),
        ({"noise": [1, 2]}, "noise has 2 entries"),
        ({"bin_widths": -1}, "bin_widths"),
    ],
)
def test_invalid_input_is_rejected(overrides, message):
    with pytest.raises(ValueError, match=message):
        reconstruct_phase_space(
            **{"profiles": PROFILES, "positions": POSITIONS, "transfer_matrices": MATRICES} | overrides
        )
