import json
import pickle

import numpy as np
import pytest
from scipy import stats

from sklar import fields


@pytest.fixture(scope="module")
def images():
    rows, columns = np.indices((30, 40))
    signal = np.exp(-((rows - 8) ** 2 + (columns - 10) ** 2) / 20) - np.exp(
        -((rows - 20) ** 2 + (columns - 30) ** 2) / 20
    )
    return fields.simulate((30, 40), fwhm=5, n=20, rng=0) + 2.5 * signal


def test_statistics_match_scipy(images):
    a, b = images[:10], images[10:]
    assert fields.one_sample(images).statistic == pytest.approx(stats.ttest_1samp(images, 0).statistic)
    assert fields.paired(a, b).statistic == pytest.approx(stats.ttest_rel(a, b).statistic)
    pooled = fields.two_sample(a, b[:7], equal_variance=True)
    assert pooled.statistic == pytest.approx(stats.ttest_ind(a, b[:7]).statistic)
    assert pooled.field == fields.T(15)
    groups = np.repeat(np.eye(3), [6, 7, 7], axis=0)
    anova = fields.linear_model(images, np.c_[groups, np.ones(20)], [[1, -1, 0, 0], [0, 1, -1, 0]])
    assert anova.field == fields.F(2, 17)
    assert anova.statistic == pytest.approx(stats.f_oneway(*np.split(images, [6, 13])).statistic)


def test_slope_statistic_is_invariant_to_regressor_scale(images):
    age = np.arange(20.0) ** 2
    fit = stats.linregress(age, images[:, 3, 4])
    findings = fields.linear_model(images, np.c_[np.ones(20), 1e12 * age], [0, 1])
    assert findings.statistic[3, 4] == pytest.approx(fit.slope / fit.stderr)


def test_peaks_and_clusters_locate_signal(images):
    (positive,) = fields.one_sample(images).clusters
    findings = fields.one_sample(images, two_sided=True, permutations=999, rng=0)
    assert sorted(np.sign(cluster.peak.height) for cluster in findings.clusters) == [-1, 1]
    assert positive.peak.location == pytest.approx((8, 10), abs=2)
    assert sum(cluster.size for cluster in findings.clusters) == np.count_nonzero(findings.thresholded)
    assert findings.bounds.pvalue(-findings.threshold) == pytest.approx(0.05)
    assert findings.permutations.threshold == pytest.approx(findings.threshold, abs=0.25)
    assert findings.peaks[0].permutation_pvalue < 0.01
    assert findings.method in repr(findings)
    assert json.loads(json.dumps(findings.to_dict(), allow_nan=False))["threshold"] == findings.threshold


def test_findings_are_picklable(images):
    for findings in fields.one_sample(images), fields.threshold_map(9 * images[0], fields.Gaussian(), fwhm=5):
        assert repr(pickle.loads(pickle.dumps(findings))) == repr(findings)


def test_two_sample_permutations_are_invariant_to_common_mean(images):
    findings = fields.two_sample(images[:10] + 50, images[10:] + 50, permutations=999, rng=0)
    assert findings.permutations.threshold == pytest.approx(findings.threshold, abs=0.3)
    assert findings.clusters == []


@pytest.mark.parametrize(
    ("shape", "fwhm"),
    [((101,), 2), ((101,), 12), ((24, 24), 3), ((24, 24), 12), ((10,) * 3, 2), ((10,) * 3, 4)],
)
def test_family_wise_error_rate_matches_alpha(shape, fwhm):
    """Gaussian images are invariant under rotation in image space, so each stack gives many null maps."""
    rng, error_rates = np.random.default_rng(0), []
    for _ in range(8):
        level = fields.one_sample(fields.simulate(shape, fwhm=fwhm, n=20, rng=rng)).threshold
        data, directions = (
            fields.simulate(shape, fwhm=fwhm, n=20, rng=rng).reshape(20, -1),
            rng.standard_normal((1500, 20)),
        )
        cosines = (directions @ (data / np.linalg.norm(data, axis=0))).max(axis=1) / np.linalg.norm(
            directions, axis=1
        )
        error_rates.append(np.mean(cosines / np.sqrt((1 - cosines**2) / 19) >= level))
    assert 0.04 < np.mean(error_rates) < 0.06


def test_gaussian_local_maxima_bound_matches_simulation():
    findings = fields.threshold_map(np.zeros((16, 16)), fields.Gaussian(), fwhm=2.5)
    maxima = fields.simulate((16, 16), fwhm=2.5, n=10_000, rng=0).max(axis=(1, 2))
    assert findings.method == "discrete local maxima"
    assert np.mean(maxima >= findings.threshold) == pytest.approx(0.05, abs=0.007)


def test_untestable_points_are_excluded_and_counted(images):
    corrupted = images.copy()
    corrupted[:, :2], corrupted[4, 2, :3], corrupted[5, 2, 3] = 0.1, np.nan, np.inf
    findings = fields.one_sample(corrupted)
    assert findings.notes == (
        "Excluded 4 points with a missing or infinite value.",
        "Excluded 80 points with no variance.",
    )
    assert findings.threshold == fields.one_sample(images, findings.mask).threshold
    assert np.isfinite(findings.thresholded).all()


@pytest.mark.parametrize("shape", [(3, 101), (20, 1), (20, 1, 1), (20, 9, 1, 8), (12, 4, 4, 4, 4)])
def test_degenerate_shapes_give_valid_thresholds(shape):
    values = (np.random.default_rng(0).standard_normal(shape) * 9 + 900).astype(np.int16)
    findings = fields.one_sample(values)
    assert (
        findings.field.isf(0.05) - 1e-6
        <= findings.threshold
        <= findings.field.isf(0.05 / values[0].size) + 1e-6
    )
    assert 0 <= findings.clusters[0].pvalue <= 0.05


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fields.one_sample(x[:1]), "degrees of freedom"),
        (lambda x: fields.one_sample(x[:3]), "degrees of freedom"),
        (lambda x: fields.one_sample(x, np.zeros(x.shape[1:])), "mask is empty"),
        (lambda x: fields.one_sample(x, np.ones(3)), "mask has shape"),
        (lambda x: fields.one_sample([x[0], x[1, 1:]]), "same shape"),
        (lambda x: fields.one_sample(0 * x), "no variance"),
        (lambda x: fields.one_sample(x, cluster_threshold=0.001), "not a p-value"),
        (lambda x: fields.paired(x, x[1:]), "same shape"),
        (lambda x: fields.two_sample(x, x[:, 1:]), "same shape"),
        (lambda x: fields.two_sample(x[:1], x[1:]), "equal_variance=True"),
        (lambda x: fields.linear_model(x, np.ones((19, 1)), [1]), "row for each"),
        (lambda x: fields.linear_model(x, np.ones((20, 2)), [1, 0]), "cannot be estimated"),
        (lambda x: fields.linear_model(x, np.ones(20), [[1]], two_sided=True), "single tail"),
    ],
)
def test_invalid_input_raises(call, message, images):
    with pytest.raises(ValueError, match=message):
        call(images)


@pytest.mark.parametrize(
    "run_test",
    [
        lambda x, **options: fields.one_sample(x, **options),
        lambda x, **options: fields.paired(x[:10], x[10:], **options),
        lambda x, **options: fields.two_sample(x[:9], x[9:], **options),
        lambda x, **options: fields.linear_model(x, np.vander(np.arange(20), 2), [1, 0], **options),
    ],
    ids=["one_sample", "paired", "two_sample", "linear_model"],
)
def test_two_sided_results_are_invariant_to_negation(run_test, images):
    curves, options = images[:, 8], {"two_sided": True, "cluster_threshold": 2, "permutations": 19, "rng": 0}
    curves = curves + np.linspace(2, 0, 20)[:, None] * (np.arange(40) > 30)
    original, negated = run_test(curves, **options), run_test(-curves, **options)
    assert negated.bounds.candidates == pytest.approx(original.bounds.candidates, rel=1e-12)
    assert negated.permutations.maxima == pytest.approx(original.permutations.maxima, rel=1e-12)
    assert original.clusters
    for expected, cluster in zip(original.clusters, negated.clusters, strict=True):
        assert (cluster.pvalue, cluster.peak.pvalue) == pytest.approx((expected.pvalue, expected.peak.pvalue))


def test_thresholds_are_invariant_to_group_order(images):
    first, second = images[:9, 8], images[9:, 8]
    expected = fields.two_sample(first, second, two_sided=True).bounds.candidates
    assert "discrete local maxima" in expected
    assert fields.two_sample(second, first, two_sided=True).bounds.candidates == pytest.approx(expected)


def test_zero_background_is_searched_only_inside_an_explicit_mask(images):
    values, field = np.pad(images[0], 6), fields.Gaussian()
    findings = fields.threshold_map(values, field, fwhm=5)
    assert findings.threshold == pytest.approx(fields.threshold_map(images[0], field, fwhm=5).threshold)
    assert findings.notes[0].startswith("Excluded 984 points")
    assert fields.threshold_map(values, field, np.ones(values.shape), fwhm=5).mask.all()


@pytest.mark.parametrize(("lower", "upper"), [(-99, 0), (0, 99), (-2, 2), (-99, 2), (-99, 99)])
def test_zeros_of_a_thresholded_map_are_searched(lower, upper, images):
    values = np.where((lower < images[0]) & (images[0] < upper), 0, images[0])
    assert fields.threshold_map(values, fields.Gaussian(), fwhm=5).mask.all()
