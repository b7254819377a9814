import numpy as np
import pytest
from scipy import ndimage, stats

from sklar import fields
from sklar.fields.inference.local_maxima import project_onto_tangent_frames

IMAGES = fields.simulate((12, 13), fwhm=4, n=12, rng=0)
IMAGE, LKC = IMAGES[0], [1, 10, 50]


@pytest.mark.parametrize(
    "measure",
    [
        lambda images: fields.one_sample(images).threshold,
        fields.estimate_lkc,
        lambda images: fields.spectral_moments(images).fwhm,
        lambda images: fields.lkc_curves(images, [0]),
    ],
    ids=["one_sample", "estimate_lkc", "spectral_moments", "lkc_curves"],
)
def test_results_are_scale_invariant_within_supported_range(measure):
    for scale in (1e-70, 1e70):
        assert measure(IMAGES * scale) == pytest.approx(measure(IMAGES))
        with pytest.raises(ValueError, match="Rescale"):
            measure(IMAGES * scale**3)


def test_magnitude_check_ignores_values_outside_mask():
    mask = IMAGE > -1
    filled = fields.one_sample(np.where(mask, IMAGES, -1e308), mask)
    assert filled.threshold == fields.one_sample(IMAGES, mask).threshold


@pytest.mark.parametrize("variance", [1e-14, 1e14])
def test_simulate_at_supports_extreme_variance(variance):
    points = np.linspace(0, 2, 50)[:, None]
    realizations = fields.simulate_at(
        points, lambda x, y: variance * np.exp(-((x - y)[..., 0] ** 2)), n=2000, rng=0
    )
    assert np.cov(realizations.T) / variance == pytest.approx(np.exp(-((points - points.T) ** 2)), abs=0.12)


def test_simulate_at_accepts_single_precision_covariance():
    points = np.linspace(0, 10, 200)[:, None]
    expected = np.exp(-((points - points.T) ** 2))
    realizations = fields.simulate_at(points, lambda x, y: expected.astype("float32"), n=4000, rng=0)
    assert np.cov(realizations.T) == pytest.approx(expected, abs=0.1)


def test_fwhm_conversion_preserves_nan():
    metric = fields.fwhm_to_metric([2, np.nan, np.inf])
    assert metric == pytest.approx([np.log(2), np.nan, 0], nan_ok=True)
    assert fields.metric_to_fwhm(metric[:2]) == pytest.approx([2, np.nan], nan_ok=True)


def test_large_sample_matches_scipy_and_excludes_constant_point():
    curves = ndimage.gaussian_filter1d(np.random.default_rng(0).standard_normal((3000, 30)), 2)
    curves[:, 0] = 0.1
    result = fields.one_sample(curves)
    assert result.statistic[1:] == pytest.approx(stats.ttest_1samp(curves[:, 1:], 0).statistic)
    assert np.isnan(result.statistic[0])


def test_tangent_frame_projection_matches_svd():
    rng = np.random.default_rng(0)
    centers, neighbors = np.linalg.qr(rng.normal(size=(9, 4))).Q.T, rng.normal(size=(2, 4, 9))
    frames = np.linalg.qr(rng.normal(size=(5, 9, 3))).Q
    result = project_onto_tangent_frames(
        frames, centers, neighbors, np.sum(neighbors * centers, axis=-1, keepdims=True)
    )
    left, _, right = np.linalg.svd(
        frames[2] - np.outer(centers[1], centers[1] @ frames[2]), full_matrices=False
    )
    assert pytest.approx(neighbors[:, 1] @ left @ right) == result[:, :, 1, 2].T


def test_identify_accepts_linear_trend_and_single_model():
    assert np.isfinite(fields.identify(np.arange(500), fields.Chi2(1), replicates=19).best.distance)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fields.one_sample(IMAGES, permutations=10**12), "permutations"),
        (lambda: fields.estimate_lkc(IMAGES, method="hermite", multipliers=10**12), "multipliers"),
        (lambda: fields.identify(IMAGE, replicates=10**12), "replicates"),
        (lambda: fields.euler_summary(IMAGE, 10**12), "levels"),
        (lambda: fields.euler_curve(IMAGE, [1j]), "real numbers"),
        (lambda: fields.hermite_lkc(IMAGES * np.nan), "NaN"),
        (lambda: fields.lkc_curves(IMAGES, [0], spacing=(1e-9, 1, 1)), "spacing"),
        (lambda: fields.threshold_map(IMAGE, fields.T, fwhm=3), r"such as Gaussian\(\)"),
        (lambda: fields.cluster_pvalue(fields.T(9), LKC, 3, -1), "resels"),
        (lambda: fields.T(1e300), "df must be at most"),
        (lambda: fields.Hotelling(10**5, 10**6), "p must"),
        (lambda: fields.T(10**9).simulate(5, fwhm=2), "degrees of freedom"),
        (lambda: fields.T(9).minkowski_functionals(1, 10**6), "order"),
        (lambda: fields.Gaussian().expected_ec(1, np.ones(400)), "dimension"),
        (lambda: fields.fwhm_to_metric(-1), "positive"),
        (lambda: fields.ball_lkc(1, 10**5), "dimensions"),
        (lambda: fields.box_lkc(np.ones(40), metric=np.eye(40) + 0.1), "40 axes"),
        (lambda: fields.mask_lkc(np.ones([2] * 20)), "20 axes"),
        (lambda: fields.simulate(1000, lambda r: np.where(r > 0, np.nan, 1)), "finite number"),
        (lambda: fields.simulate_scale_space(10, np.ones(10**5)), "widths"),
    ],
)
def test_out_of_range_arguments_raise_before_computation(call, message):
    with pytest.raises(ValueError, match=message):
        call()
