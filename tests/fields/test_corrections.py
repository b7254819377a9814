import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, stats

from sklar import fields
from sklar.fields.inference.contrasts import LinearContrast
from sklar.fields.inference.permutations import FreedmanLaneSampler
from sklar.fields.inference.pointwise import Hypothesis, compute_statistic, sum_products
from sklar.fields.topology.adjacency import Adjacency
from sklar.fields.topology.components import compute_tfce

CURVES = fields.simulate(60, fwhm=6, n=14, rng=0) + 1.6 * np.repeat([0, 1, 0, -1, 0, 0], 10)


def label_components(is_selected):
    return ndimage.label(is_selected, ndimage.generate_binary_structure(is_selected.ndim, 2))[0]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 5), min_size=1, max_size=4), st.integers(0, 999))
def test_tfce_equals_its_integral_over_scipy_components(shape, seed):
    generator = np.random.default_rng(seed)
    mask = generator.random(shape) < 0.8
    mask.flat[0] = True
    maps, areas = generator.integers(-3, 4, (2, *shape)) * mask, generator.random(shape)
    scores = compute_tfce(maps[:, mask].astype(float), Adjacency(mask, None), areas[mask], 0.5)
    for values, actual in zip(maps, scores, strict=True):
        expected = np.zeros(shape)
        for sign, level in itertools.product([1, -1], [1, 2, 3]):
            labels = label_components(sign * values >= level)
            extents = np.bincount(labels.ravel(), areas.ravel())[labels] * (labels > 0)
            expected += sign * extents**0.5 * (level**3 - (level - 1) ** 3) / 3
        assert actual == pytest.approx(expected[mask])


@pytest.mark.parametrize("group_count", [1, 3])
@pytest.mark.parametrize(
    ("field", "contrast", "column_count"),
    [
        (fields.T(9), [1, 0, 0], 1),
        (fields.F(4, 18), np.eye(2, 3), 2),
        (fields.Wilks(2, 2, 9), np.eye(2, 3), 2),
    ],
)
@pytest.mark.parametrize("probability", [0.005, 0.05])  # with and without screening
def test_permutations_equal_refitted_models(field, contrast, column_count, group_count, probability):
    generator, count = np.random.default_rng(0), 50
    design = np.c_[generator.standard_normal((12, 2)), np.ones(12)]
    model = LinearContrast(design, contrast, np.arange(12) % group_count)
    data = generator.standard_normal((12, column_count, 1500))
    data -= data.mean(axis=0)
    hypothesis = Hypothesis(model, "wilks" if isinstance(field, fields.Wilks) else "univariate")
    level = field.isf(probability)
    maxima, indices, values = FreedmanLaneSampler(hypothesis, field, data).sample_exceedances(
        count, np.random.default_rng(1), level, field.symmetric
    )
    generator, maps = np.random.default_rng(1), []
    if group_count > 1:
        samples = (data * signs[:, None, None] for signs in generator.choice([-1.0, 1.0], (count, 12)))
    else:
        samples = (
            data[order.argsort()] for order in generator.permuted(np.tile(range(12), (count, 1)), axis=1)
        )
    for coefficients, residuals in map(model.fit, samples):
        error = sum_products(
            residuals * np.sqrt(model.error_weights)[:, None, None], hypothesis.is_multivariate
        )
        maps.append(compute_statistic(field, coefficients[: model.rank], error))
    assert maxima == pytest.approx(np.abs(maps).max(axis=1))
    assert np.array_equal(indices, np.flatnonzero(np.abs(maps) >= level))
    assert np.allclose(values, np.take(maps, indices))


def test_cluster_pvalues_match_enumeration_of_sign_flips():
    curves, level = CURVES[:7], 2.0
    findings = fields.one_sample(curves, correction="mass", cluster_threshold=level, permutations=9999)
    maxima = []
    for statistic in stats.ttest_1samp(
        np.array([*itertools.product([1, -1], repeat=7)])[..., None] * curves, 0, 1
    )[0]:
        labels = label_components(statistic >= level)
        maxima.append(
            [np.bincount(labels, weights)[1:].max(initial=0) for weights in (None, statistic - level)]
        )
    assert findings.clusters
    for cluster in findings.clusters:
        expected = np.mean(np.array(maxima) >= [cluster.size, cluster.mass - 1e-9], axis=0)
        assert [cluster.permutation_pvalue, cluster.pvalue] == pytest.approx(expected, abs=0.015)


def test_cluster_pvalue_is_by_permutation_or_else_that_of_the_peak():
    permuted, unpermuted = (fields.one_sample(CURVES, cluster_threshold=2, permutations=n) for n in (None, 0))
    assert permuted.clusters[0].pvalue == permuted.clusters[0].permutation_pvalue < 0.05
    assert unpermuted.clusters[0].pvalue == unpermuted.clusters[0].peak.pvalue


@pytest.mark.parametrize("correction", ["peak", "permutation", "extent", "mass", "tfce", "fdr", "fdr-by"])
def test_correction_finds_both_signs_and_is_invariant_to_negation(correction):
    curves = np.where(np.arange(60) == 59, np.nan, CURVES)
    findings, negated = (
        fields.one_sample(x, two_sided=True, correction=correction) for x in (curves, -curves)
    )
    assert np.sign(findings.thresholded[[15, 35, 52]]).tolist() == [1, -1, 0]
    assert np.array_equal(findings.significant, findings.pvalues <= 0.05)
    assert negated.pvalues == pytest.approx(findings.pvalues, nan_ok=True)
    assert findings.method in repr(findings)


@pytest.mark.parametrize(("correction", "method"), [("fdr", "bh"), ("fdr-by", "by")])
def test_false_discovery_rate_matches_scipy(correction, method):
    expected = stats.ttest_1samp(CURVES, 0)
    qvalues = stats.false_discovery_control(expected.pvalue, method=method)
    for findings in [
        fields.one_sample(CURVES, two_sided=True, correction=correction),
        fields.threshold_map(
            np.pad(expected.statistic, (0, 40)), fields.T(13), two_sided=True, correction=correction
        ),
    ]:
        assert findings.pvalues[:60] == pytest.approx(qvalues)
        assert np.array_equal(np.abs(expected.statistic) >= findings.threshold, qvalues <= 0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correction": "holm"}, "correction must be one of"),
        ({"correction": "tfce", "permutations": 18}, "permutations=19"),
        ({"correction": "fdr", "cluster_alpha": 0.01}, "no cluster-forming"),
        ({"cluster_threshold": 3, "cluster_alpha": 0.01}, "only one of"),
        ({"cluster_alpha": 0.2}, "at most 0.05"),
        ({"mesh": "lh.gii"}, "mesh must be"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        fields.one_sample(CURVES, **options)


def test_tfce_of_an_f_map_uses_its_normal_scores():
    findings = fields.anova(CURVES + np.c_[np.arange(14) % 3], np.arange(14) % 3, equal_variance=True)[
        "group"
    ]
    scores = stats.norm.isf(stats.f.sf(findings.statistic, 2, 11)).clip(0)
    expected = compute_tfce(scores[None], Adjacency(findings.mask, None), np.ones(60), 1.0)[0]
    assert findings.tfce == pytest.approx(expected, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(("two_sided", "note_count"), [(False, 0), (True, 1)])
def test_too_few_sign_flips_are_reported(two_sided, note_count):
    findings = fields.one_sample(CURVES[:5], correction="permutation", two_sided=two_sided)
    assert sum("below about 0.062" in note for note in findings.notes) == note_count
