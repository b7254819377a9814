import numpy as np
import pytest
from scipy import stats

from benchmarks.areas import _field_cases as cases
from sklar import fields

CURVES = cases.create_grid((41,), 4, 12)


@pytest.fixture(scope="module")
def curves():
    return fields.simulate(41, fwhm=8, n=32, rng=0) * np.repeat([2, 1], [8, 24])[:, None] + 5


def test_two_sample_matches_welch(curves):
    findings, expected = (
        fields.two_sample(curves[:8], curves[8:]),
        stats.ttest_ind(*np.split(curves, [8]), equal_var=False),
    )
    assert findings.statistic == pytest.approx(expected.statistic)
    assert findings.field.df == pytest.approx(stats.hmean(expected.df), rel=0.2)


def test_every_interface_gives_welch_test(curves):
    expected, labels = fields.two_sample(curves[:8], curves[8:]), np.repeat(["a", "b"], [8, 24])
    model = fields.linear_model(curves, np.c_[np.ones(32), labels == "a"], [0, 1], variance_groups=labels)
    effects = fields.anova(curves, labels, contrasts={"a - b": {"group": {"a": 1, "b": -1}}})
    vector = fields.hotelling(curves[:8, :, None], curves[8:, :, None])
    for findings, power in [(model, 1), (effects["a - b"], 1), (effects["group"], 2), (vector, 2)]:
        assert findings.statistic == pytest.approx(expected.statistic**power)
        assert findings.field.df == expected.field.df


def test_one_way_statistic_is_brown_forsythe(curves):
    groups = np.split(curves, [8, 18])
    effect = sum(len(g) * (g.mean(axis=0) - curves.mean(axis=0)) ** 2 for g in groups)
    error = sum((1 - len(g) / 32) * g.var(axis=0, ddof=1) for g in groups)
    assert fields.anova(curves, np.repeat([0, 1, 2], [8, 10, 14]))["group"].statistic == pytest.approx(
        effect / error
    )


def test_contrast_ignores_a_group_that_it_does_not_involve(curves):
    labels = np.repeat([0, 1, 2], [8, 23, 1])
    findings = fields.linear_model(
        curves, np.eye(3)[labels], [1, -1, 0], variance_groups=labels, permutations=19
    )
    expected = fields.two_sample(curves[:8], curves[8:31])
    assert findings.statistic == pytest.approx(expected.statistic)
    assert findings.field == expected.field


@pytest.mark.parametrize(
    "name",
    [
        "`two_sample`, n 8, 24; sd 2, 1",
        "`two_sample`, n 8, 24; sd 1, 2",
        "one-way `anova`, n 8, 16, 24; sd 3, 1, 1",
        "repeated measures, n 20; sd 1, 1, 2, 4",
        "`hotelling`, n 12, 24; sd 2, 1",
        "`canonical_correlation`, n 20, 3 predictors",
    ],
)
def test_threshold_controls_error_rate(name):
    generator = np.random.default_rng(0)
    rates = [cases.estimate_threshold_error(cases.STUDIES[name], CURVES, generator) for _ in range(10)]
    assert 0.03 < np.mean(rates) < 0.06


@pytest.mark.slow
def test_permutations_control_error_rate_under_unequal_variances_and_non_stationarity():
    study, generator = cases.STUDIES["`two_sample`, n 8, 24; sd 2, 1"], np.random.default_rng(0)
    rates = np.mean([cases.find_rejections(study, CURVES, generator) for _ in range(400)], axis=0)
    assert rates == pytest.approx(0.05, abs=0.027)  # 2.5 standard errors


def test_smoothness_is_that_of_the_mean_difference():
    rough, smooth = fields.simulate(400, fwhm=6, n=10, rng=0), fields.simulate(400, fwhm=30, n=90, rng=1)
    metric = 0.9 * fields.fwhm_to_metric(6) + 0.1 * fields.fwhm_to_metric(30)
    assert fields.two_sample(rough, smooth).lkc[1] == pytest.approx(399 * np.sqrt(metric), rel=0.07)


@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_degrees_of_freedom_just_above_the_dimension_give_bonferroni(ndim):
    lkc = fields.box_lkc([50] * ndim, fwhm=5)
    assert fields.corrected_threshold(fields.T(ndim + 0.01), lkc, 51**ndim).method == "Bonferroni"


@pytest.mark.parametrize(("first_count", "first_sd"), [(2, 4), (2, 1000), (4, 20), (4, 1000)])
def test_few_degrees_of_freedom_give_a_finite_threshold(first_count, first_sd):
    volumes = fields.simulate((6, 6, 6), fwhm=4, n=16, rng=0)
    findings = fields.two_sample(first_sd * volumes[:first_count], volumes[first_count:])
    assert findings.threshold == pytest.approx(findings.field.isf(0.05 / 216))
