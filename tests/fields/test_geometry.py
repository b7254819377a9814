import numpy as np
import pytest
from scipy.special import ellipe

from sklar import fields


def test_shape_lkc_matches_closed_form():
    assert fields.box_lkc([2, 3, 4]) == pytest.approx([1, 9, 26, 24])
    assert fields.ball_lkc(2, 3) == pytest.approx([1, 8, 8 * np.pi, 32 * np.pi / 3], rel=1e-12)
    assert fields.sphere_lkc(2) == pytest.approx([2, 0, 16 * np.pi], rel=1e-12)
    assert fields.product_lkc(fields.sphere_lkc(1, 2), [1, 5]) == pytest.approx([0, 2 * np.pi, 10 * np.pi])


def test_anisotropic_ball_matches_ellipse():
    assert fields.ball_lkc(1, 2, metric=[9, 1]) == pytest.approx([1, 6 * ellipe(8 / 9), 3 * np.pi], rel=1e-12)


def test_tube_volume_matches_closed_form():
    assert fields.tube_volume(fields.ball_lkc(2, 5), 1.5) == pytest.approx(fields.ball_lkc(3.5, 5)[-1])
    assert fields.tube_volume(fields.sphere_lkc(3, 2), 1, ndim=3) == pytest.approx(6 * np.pi**2)  # a torus


def test_resel_and_fwhm_conversions():
    assert fields.lkc_to_resels(fields.box_lkc([10, 20], fwhm=5)) == pytest.approx([1, 6, 8])
    assert fields.metric_to_fwhm(fields.fwhm_to_metric(7)) == pytest.approx(7)


def test_mask_lkc_matches_box_lkc_under_constant_metric():
    metric, mask = np.array([[2, 0.7, 0], [0.7, 1, -0.3], [0, -0.3, 3]]), np.ones((4, 5, 6))
    box = fields.box_lkc([3, 8, 2.5], metric=metric)
    for metric_argument in (metric, np.broadcast_to(metric, (4, 5, 6, 3, 3))):
        assert fields.mask_lkc(mask, spacing=(1, 2, 0.5), metric=metric_argument) == pytest.approx(
            box, rel=1e-10
        )


def test_varying_metric_reproduces_scale_space():
    widths = np.geomspace(2, 4, 40)[:, None, None, None, None] * np.ones((41, 41, 1, 1))
    metric = np.diag([1, 0, 0]) + np.diag([0, 1, 1]) / widths**2
    lkc = fields.mask_lkc(np.ones((40, 41, 41)), spacing=(np.log(2) / 39, 0.1, 0.1), metric=metric)
    assert lkc == pytest.approx(fields.scale_space_lkc([1, 8, 16], 2, 4), rel=0.002)


def test_rotation_space_reduces_to_box_and_scale_space():
    mask, zero_angles = np.ones((9, 11, 13)), [(0, 0), (0, 0)]
    fixed_kernel_lkc = fields.rotation_space_lkc(mask, [(3, 3), (4, 4), (5, 5)], zero_angles)
    assert fixed_kernel_lkc == pytest.approx([*fields.box_lkc([8, 10, 12], fwhm=[3, 4, 5]), 0, 0, 0, 0, 0])
    variable_width_lkc = fields.rotation_space_lkc(mask, [(3, 6), (4, 4), (5, 5)], zero_angles)
    scale_space = fields.scale_space_lkc(fields.box_lkc(8, fwhm=1), 3, 6)
    assert variable_width_lkc[:5] == pytest.approx(
        fields.product_lkc(scale_space, fields.box_lkc([10, 12], fwhm=[4, 5]))
    )


def test_rotation_space_volume_matches_kernel_overlap_metric():
    """The metric is that of overlapping kernels, so a small region's volume follows from their overlaps."""
    from scipy.spatial.transform import Rotation

    def build_kernel_covariance(parameters):
        rotation = Rotation.from_euler("yz", parameters[3:]).as_matrix()
        return rotation @ np.diag(np.exp(2 * parameters[:3])) @ rotation.T

    def compute_squared_distance(step):
        a, b = build_kernel_covariance(center + step / 2), build_kernel_covariance(center - step / 2)
        return np.log(np.linalg.det((a + b) / 2) / np.sqrt(np.linalg.det(a @ b))) / 1e-6

    center, steps = np.r_[np.log([3, 5, 9]), 0.7, 0.4], 1e-3 * np.eye(5)
    metric = np.array(
        [
            [(compute_squared_distance(a + b) - compute_squared_distance(a - b)) / 4 for a in steps]
            for b in steps
        ]
    )
    ranges = center[:, None] + [-0.005, 0.005]
    lkc = fields.rotation_space_lkc(np.ones((2, 2, 2)), np.exp(ranges[:3]), ranges[3:])
    volume = fields.box_lkc([1, 1, 1], fwhm=[3, 5, 9])[-1] * np.sqrt(np.linalg.det(metric)) * 0.01**5
    assert lkc[8] == pytest.approx(volume, rel=1e-3, abs=0)


@pytest.mark.parametrize("shape", [(300,), (60, 50), (24, 22, 20)])
@pytest.mark.parametrize(("method", "tolerance"), [("taylor-worsley", 0.06), ("hermite", 0.15)])
def test_estimate_lkc_recovers_stationary_lkc(shape, method, tolerance):
    images = fields.simulate(shape, fwhm=8, n=60, rng=0) * np.linspace(1, 50, shape[-1])
    lkc = fields.estimate_lkc(images - images.mean(axis=0), method=method, multipliers=300)
    assert lkc == pytest.approx(fields.GaussianCovariance(8).lkc(shape), rel=tolerance)


def test_four_dimensions_use_hermite_projection():
    lkc = fields.estimate_lkc(fields.simulate((9,) * 4, fwhm=6, n=60, rng=0))
    expected = fields.box_lkc([8] * 4, fwhm=6)
    assert fields.Gaussian().threshold(lkc) == pytest.approx(fields.Gaussian().threshold(expected), abs=0.08)


def test_estimate_lkc_recovers_nonstationary_lkc():
    covariance = fields.VaryingCovariance(np.geomspace(5, 15, 50)[:, None] * np.ones(40))
    images = fields.simulate((50, 40), covariance, n=150, rng=0)
    assert images[:, :15].var() == pytest.approx(1, abs=0.06)
    assert images[:, -15:].var() == pytest.approx(1, abs=0.12)
    assert fields.estimate_lkc(images) == pytest.approx(covariance.lkc(), rel=0.04)


def test_nan_and_constant_points_are_excluded():
    residuals, mask = fields.simulate((20, 20, 9), fwhm=5, n=10, rng=0), np.ones((20, 20, 9), bool)
    mask[5:9, 5:9] = mask[0] = False
    expected = fields.estimate_lkc(residuals, mask)
    residuals[3, 5:9, 5:9], residuals[:, 0] = np.nan, 0
    assert expected[0] == 0
    assert fields.estimate_lkc(residuals) == pytest.approx(expected)


def test_duplicate_slices_do_not_change_lkc():
    residuals = fields.simulate((20, 20), fwhm=5, n=10, rng=0)
    expected = [*fields.estimate_lkc(residuals), 0]
    assert fields.estimate_lkc(residuals[..., None]) == pytest.approx(expected)
    assert fields.estimate_lkc(np.repeat(residuals[..., None], 3, -1)) == pytest.approx(expected, abs=0.01)


def test_spectral_moments_recover_covariance():
    covariance = fields.GaussianCovariance((2, 3.5), rotation=0.5)
    values = 7 + 3 * fields.simulate((300, 300), covariance, spacing=0.5, rng=0)
    moments = fields.spectral_moments(values, spacing=0.5)
    assert (moments.mean, moments.variance) == pytest.approx((7, 9), rel=0.06)
    assert moments.metric == pytest.approx(covariance.metric(2), rel=0.08)
    assert moments.fourth == pytest.approx(3 * np.diag(covariance.metric(2)) ** 2, rel=0.12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fields.box_lkc([1, 1], fwhm=1, metric=1), "not both"),
        (lambda: fields.box_lkc([1, 1], metric=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: fields.box_lkc([1, 1], fwhm=[1, 2, 3]), "one per axis"),
        (lambda: fields.estimate_lkc(np.ones((3, 5, 5, 5))), "degrees of freedom"),
        (lambda: fields.estimate_lkc(np.zeros((9, 5, 5))), "cannot be estimated"),
        (lambda: fields.spectral_moments(np.full((9, 9), 0.1)), "constant"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
