"""Null studies for the tests of `sklar.fields`, and the family-wise error rates of their thresholds.

The stages of a test are called separately, so that each is repeated only as often as its own noise requires.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull

from sklar import fields
from sklar.fields.inference.clusters import ClusterSearch
from sklar.fields.inference.contrasts import LinearContrast, build_mean_contrast, build_two_sample_contrast
from sklar.fields.inference.factors import FactorialDesign
from sklar.fields.inference.inputs import load_region
from sklar.fields.inference.options import InferenceSettings
from sklar.fields.inference.permutations import FreedmanLaneSampler
from sklar.fields.inference.pipeline import fit_pointwise_test, run_test
from sklar.fields.inference.pointwise import Hypothesis
from sklar.io.arrays import ArrayFile

PERMUTATION_COUNT, CLUSTER_ALPHA, COMPONENT_COUNT = 19, 0.05, 3
MEASURES = ["height", "extent", "mass", "TFCE"]


@dataclass(frozen=True)
class Domain:
    """A search region. `simulate(count, generator)` returns `count` images of standard noise."""

    name: str
    simulate: Callable
    mesh: fields.Mesh | None = None


def create_grid(shape, min_fwhm, max_fwhm):
    """Smooth white noise with a kernel whose width grows along every axis."""
    padding, kernels = 3 * max_fwhm // 2, []
    for length in shape:
        offsets = np.arange(-padding, length + padding)[:, None] - np.arange(length)
        kernel = 16 ** -((offsets / np.geomspace(min_fwhm, max_fwhm, length)) ** 2)
        kernels.append(np.linalg.qr(kernel / np.linalg.norm(kernel, axis=0)).R)  # has the same covariance

    def simulate(count, generator):
        values = generator.standard_normal((count, *shape))
        for kernel in kernels:
            values = np.tensordot(values, kernel, (1, 0))
        return values

    return Domain(" × ".join(map(str, shape)), simulate)


def create_sphere(vertex_count=500):
    """Smooth white noise on a Fibonacci sphere with a kernel whose width triples from pole to pole."""
    heights, angles = (
        np.linspace(-1, 1, vertex_count + 2)[1:-1],
        np.pi * (3 - 5**0.5) * np.arange(vertex_count),
    )
    vertices = np.c_[np.sqrt(1 - heights**2)[:, None] * np.c_[np.cos(angles), np.sin(angles)], heights]
    kernel = 16 ** -((2 - 2 * vertices @ vertices.T) / np.geomspace(0.4, 1.2, vertex_count) ** 2)
    kernel /= np.linalg.norm(kernel, axis=0)
    mesh = fields.Mesh(vertices, ConvexHull(vertices).simplices)
    return Domain(
        "sphere", lambda count, generator: generator.standard_normal((count, vertex_count)) @ kernel, mesh
    )


@dataclass(frozen=True)
class Study:
    """A true null hypothesis about noise with standard deviations `sds`, of shape `(subject, column)`."""

    hypothesis: Hypothesis
    sds: np.ndarray

    def simulate(self, domain, generator):
        noise = domain.simulate(self.sds.size, generator)
        return (noise.T * self.sds.ravel()).T.reshape(*self.sds.shape, *noise.shape[1:])


def create_study(contrast, sds=1, statistic="univariate"):
    column_count = 1 if statistic == "univariate" else COMPONENT_COUNT
    return Study(Hypothesis(contrast, statistic), np.ones((contrast.groups.size, column_count)) * np.c_[sds])


def create_two_sample_study(sizes, sds, statistic="univariate"):
    return create_study(build_two_sample_contrast(sizes, False), np.repeat(sds, sizes), statistic)


def create_anova_study(sizes, sds, condition_sds=(1,), statistic="univariate"):
    """Test the highest interaction. `sizes` and `sds` have an axis for each between-subject factor."""
    subjects, conditions = np.divmod(np.arange(np.sum(sizes) * len(condition_sds)), len(condition_sds))
    cells = np.repeat(range(np.size(sizes)), np.ravel(sizes))
    columns = dict(enumerate(np.unravel_index(cells[subjects], np.shape(sizes)))) | {"time": conditions}
    factors = {name: codes for name, codes in columns.items() if codes.any()} | {"id": subjects}
    *_, (contrast, weights) = (
        FactorialDesign(factors, ArrayFile(subjects), "id", (), True, False).build_contrasts({}).values()
    )
    if statistic != "univariate":
        return create_study(contrast, np.ravel(sds)[cells], statistic)
    return Study(Hypothesis(contrast, statistic, weights), np.outer(np.ravel(sds)[cells], condition_sds))


def create_covariate_study():
    groups = np.repeat([0, 1], [8, 24])
    design = np.c_[np.eye(2)[groups], np.cos(np.arange(32)) + groups]
    return create_study(LinearContrast(design, [1, -1, 0], groups), 2 - groups)


def create_correlation_study(image_count, rank):
    design = np.c_[np.random.default_rng(0).standard_normal((image_count, rank)), np.ones(image_count)]
    return create_study(
        LinearContrast(design, np.eye(rank, rank + 1), np.zeros(image_count, int)), 1, "wilks"
    )


STUDIES = {
    "`one_sample`, n 20": create_study(build_mean_contrast(20)),
    "`two_sample`, n 8, 24; sd 2, 1": create_two_sample_study((8, 24), (2, 1)),
    "`two_sample`, n 8, 24; sd 1, 2": create_two_sample_study((8, 24), (1, 2)),
    "`linear_model`, n 8, 24; sd 2, 1; a covariate": create_covariate_study(),
    "one-way `anova`, n 10, 10, 10": create_anova_study((10, 10, 10), (1, 1, 1)),
    "one-way `anova`, n 8, 16, 24; sd 3, 1, 1": create_anova_study((8, 16, 24), (3, 1, 1)),
    "one-way `anova`, n 20 each; sd 3, 2, 1, 1": create_anova_study((20,) * 4, (3, 2, 1, 1)),
    "2 × 3 `anova`, n 6 to 12; sd 1 or 2": create_anova_study(
        [[6, 8, 10], [12, 8, 10]], [[2, 1, 1], [1, 2, 1]]
    ),
    "repeated measures, n 10; sd 1, 1, 1": create_anova_study((10,), (1,), (1, 1, 1)),
    "repeated measures, n 20; sd 1, 1, 2, 4": create_anova_study((20,), (1,), (1, 1, 2, 4)),
    "mixed, n 8, 16; sd 2, 1 by 1, 1, 3": create_anova_study((8, 16), (2, 1), (1, 1, 3)),
    "`hotelling`, n 20": create_study(build_mean_contrast(20), 1, "hotelling"),
    "`hotelling`, n 12, 24; sd 2, 1": create_two_sample_study((12, 24), (2, 1), "hotelling"),
    "`manova`, n 10, 10, 10": create_anova_study((10, 10, 10), (1, 1, 1), statistic="wilks"),
    "`manova`, n 12, 16, 24; sd 2, 1, 1": create_anova_study((12, 16, 24), (2, 1, 1), statistic="wilks"),
    "`canonical_correlation`, n 20, 1 predictor": create_correlation_study(20, 1),
    "`canonical_correlation`, n 20, 3 predictors": create_correlation_study(20, 3),
}


def estimate_threshold_error(study, domain, generator, null_count=500):
    """Set a threshold from one study, and return the fraction of another's null maps that exceed it.

    Noise about its true mean keeps its distribution under sign flips, so one study gives many null maps.
    """
    hypothesis, settings = study.hypothesis, InferenceSettings(None, 0.05, domain.mesh)
    findings = run_test(ArrayFile(study.simulate(domain, generator)), hypothesis, settings)
    noise = study.simulate(domain, generator).reshape(*study.sds.shape, -1)
    noise = noise if hypothesis.column_weights is None else hypothesis.column_weights.T @ noise
    sampler = FreedmanLaneSampler(hypothesis, findings.field, noise)
    if not sampler.flips_signs:  # permutations need centred data
        sampler = FreedmanLaneSampler(hypothesis, findings.field, noise - noise.mean(axis=0))
    return np.mean(sampler.sample_exceedances(null_count, generator, np.inf, False)[0] >= findings.threshold)


def find_rejections(study, domain, generator):
    """Simulate a null study, and return whether each of `MEASURES` exceeds its value in all the permutations."""
    noise = study.simulate(domain, generator)
    region = load_region(ArrayFile(None), noise.shape[2:], None, domain.mesh)
    test = fit_pointwise_test(noise, study.hypothesis, region, True)
    _, indices, values = test.sampler.sample_exceedances(PERMUTATION_COUNT, generator, -np.inf, False)
    maps = np.vstack([test.statistic, np.zeros((PERMUTATION_COUNT, test.statistic.size))])
    maps[1:].put(indices, values)
    search = ClusterSearch(region, test.field, test.field.isf(CLUSTER_ALPHA), False)
    indices = np.flatnonzero(maps >= search.level)
    extents, masses, _ = search.compute_maxima(indices, maps.take(indices), len(maps))
    maxima = np.array([maps.max(axis=1), extents, masses, search.compute_tfce(maps).max(axis=1)])
    return maxima[:, 0] > maxima[:, 1:].max(axis=1)
