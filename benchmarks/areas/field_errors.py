"""Random fields: error rates by simulation.

Family-wise error: `one_sample` sets a threshold from each of many stacks of 20 images of noise, made here by
plain kernel smoothing. Each threshold is applied to the t maps of other stacks, every one under many random
rotations of its images, which leave Gaussian noise Gaussian. "2 to 12" is a FWHM that grows along every axis.

The other tests run on non-stationary noise: curves of 101 samples with a FWHM from 6 to 20, 40 × 40 images with 4 to
10, and a sphere of 500 vertices whose FWHM triples from pole to pole. Vectors have three components. A design with
several factors is tested for its highest interaction. Thresholds are applied to other studies, under many sign flips
about the true mean.

Each permutation test is run on its own study, with 19 permutations and clusters formed at p = 0.05. There the curves
have a FWHM from 3 to 20, and the images are 20 × 20 with 2 to 8. Ties in extent make that test conservative.
"""

import itertools
from functools import partial

import numpy as np
from joblib import parallel_config
from scipy import stats
from scipy.spatial.transform import Rotation

from benchmarks.areas import _field_cases as cases
from sklar import fields
from sklar.numerics.parallel.jobs import run_replicates
from sklar.results import Table

PEERS = []
IMAGE_COUNT, PADDING = 20, 18
FWHM_RANGES = [(2, 2), (4, 4), (12, 12), (2, 12)]
#: The studies whose permutation tests are simulated on every region, and those simulated only on curves.
SPATIAL_STUDIES = [
    "`one_sample`, n 20",
    "`two_sample`, n 8, 24; sd 2, 1",
    "mixed, n 8, 16; sd 2, 1 by 1, 1, 3",
    "`hotelling`, n 12, 24; sd 2, 1",
]
CURVE_STUDIES = [
    "`linear_model`, n 8, 24; sd 2, 1; a covariate",
    "one-way `anova`, n 8, 16, 24; sd 3, 1, 1",
    "2 × 3 `anova`, n 6 to 12; sd 1 or 2",
    "repeated measures, n 20; sd 1, 1, 2, 4",
    "`manova`, n 12, 16, 24; sd 2, 1, 1",
    "`canonical_correlation`, n 20, 3 predictors",
]


def simulate_smooth_noise(shape, widths, generator):
    values = generator.standard_normal([IMAGE_COUNT, *np.add(shape, 2 * PADDING)], dtype=np.float32)
    for length in shape:
        offsets = np.arange(-PADDING, length + PADDING)[:, None] - np.arange(length)
        values = np.tensordot(values, 16 ** -((offsets / np.geomspace(*widths, length)) ** 2), (1, 0))
    return values


def simulate_null_maxima(images, generator, count=1000):
    data, directions = images.reshape(IMAGE_COUNT, -1), generator.standard_normal((count, IMAGE_COUNT))
    unit_columns = (data / np.linalg.norm(data, axis=0)).astype(np.float32)
    cosines = (directions.astype(np.float32) @ unit_columns).max(axis=1) / np.linalg.norm(directions, axis=1)
    return cosines / np.sqrt((1 - cosines**2) / (IMAGE_COUNT - 1))


def estimate_familywise_error(shape, widths, stack_count):
    def run_trial(generator):
        images = simulate_smooth_noise(shape, widths, generator)
        return fields.one_sample(images).bounds, simulate_null_maxima(images, generator)

    bounds, maxima = zip(*run_replicates(run_trial, stack_count, rng=0), strict=True)

    def compute_error_rates(levels):
        """Compute the percentage of each stack's maxima above the thresholds of the other stacks."""
        return [
            100 * np.mean(stack_maxima[:, None] >= np.delete(levels, i))
            for i, stack_maxima in enumerate(maxima)
        ]

    combined_rates = compute_error_rates([threshold.value for threshold in bounds])
    individual_rates = [
        np.mean(compute_error_rates([threshold.candidates[name] for threshold in bounds]))
        for name in bounds[0].candidates
    ]
    label = " to ".join(map(str, dict.fromkeys(widths)))
    return [
        " × ".join(map(str, shape)),
        label,
        *np.round([np.mean(combined_rates), np.std(combined_rates) / stack_count**0.5, *individual_rates], 1),
    ]


def tabulate_thresholds(repeat_count):
    domains = [
        (cases.create_grid((101,), 6, 20), 2 * repeat_count),
        (cases.create_grid((40, 40), 4, 10), repeat_count),
        (cases.create_sphere(), repeat_count),
    ]
    rows = []
    for seed, (name, study) in enumerate(cases.STUDIES.items()):
        rows.append([name])
        for domain, count in domains:
            rates = 100 * np.array(
                run_replicates(partial(cases.estimate_threshold_error, study, domain), count, seed)
            )
            rows[-1].append(f"{rates.mean():.1f} ± {rates.std(ddof=1) / count**0.5:.1f}")
    return Table("Family-wise error of each test in %, ± s.e.", ["test", "curves", "images", "mesh"], rows)


def tabulate_permutations(study_count):
    curves, images, sphere = (
        cases.create_grid((101,), 3, 20),
        cases.create_grid((20, 20), 2, 8),
        cases.create_sphere(),
    )
    studies = [
        *itertools.product(SPATIAL_STUDIES, [curves, images, sphere]),
        *itertools.product(CURVE_STUDIES, [curves]),
    ]
    rates = [
        np.mean(
            run_replicates(partial(cases.find_rejections, cases.STUDIES[name], domain), study_count, seed),
            axis=0,
        )
        for seed, (name, domain) in enumerate(studies)
    ]
    labels = [*([name, domain.name] for name, domain in studies), ["mean", "all"]]
    percentages = np.round(100 * np.vstack([rates, np.mean(rates, axis=0)]), 1)
    stderr = 100 * (0.05 * 0.95 / study_count) ** 0.5
    note = (
        f"{study_count:,} studies a row. The s.e. is {stderr:.1f}, and {stderr / len(rates) ** 0.5:.2f} for the "
        f"mean, so an exact test gives {5 - 1.96 * stderr:.1f} to {5 + 1.96 * stderr:.1f} in 95% of the rows."
    )
    rows = [[*label, *values] for label, values in zip(labels, percentages, strict=True)]
    return Table(
        "Family-wise error of permutation tests in %", ["test", "region", *cases.MEASURES], rows, [note]
    )


def count_identification_rejections(fwhm, side, trial_count):
    def create_trial(field):
        def run_trial(generator):
            values = field.simulate((side,) * 3, fwhm=fwhm, rng=generator)
            return fields.identify(values, [fields.Gaussian], replicates=19, rng=generator).pvalue <= 0.05

        return run_trial

    cases = [(fields.Chi2(5), trial_count // 3), (fields.Gaussian(), trial_count)]
    return [
        fwhm,
        *(
            f"{sum(run_replicates(create_trial(field), count, rng=fwhm))} of {count}"
            for field, count in cases
        ),
    ]


def tabulate_rotation_space(trial_count):
    """Filter white noise with kernels on a grid of positions, widths and angles: eight dimensions in all."""
    widths, angles, side, step = [(4, 5), (5.5, 7), (7.5, 9.5)], [(0.4, 1.2), (0, 0.8)], 5, 0.8
    ranges = [np.geomspace(*ends, 2) for ends in widths] + [np.linspace(*ends, 3) for ends in angles]
    positions = step * (np.indices((side,) * 3).reshape(3, -1).T - side // 2)
    sources = 2.0 * (np.indices((13,) * 3).reshape(3, -1).T - 6)
    white_noise = np.random.default_rng(0).standard_normal((len(sources), trial_count), dtype=np.float32)
    draws = []
    for *fwhm, polar_angle, azimuth in itertools.product(*ranges):
        lags = (positions[:, None] - sources) @ (
            Rotation.from_euler("yz", [polar_angle, azimuth]).as_matrix() / fwhm
        )
        kernels = 16 ** -np.sum(lags**2, axis=-1)
        draws.append(
            (kernels / np.linalg.norm(kernels, axis=1, keepdims=True)).astype(np.float32) @ white_noise
        )
    draws = np.moveaxis(draws, -1, 0).reshape(trial_count, *map(len, ranges), side, side, side)
    lkc = fields.rotation_space_lkc(np.ones((side,) * 3), widths, angles, spacing=step)
    levels = [1.0, 2.0, fields.Gaussian().threshold(lkc)]
    curves = np.array([fields.euler_curve(values, levels) for values in draws])
    columns = {
        "level": levels,
        "expected EC": fields.Gaussian().expected_ec(levels, lkc),
        "mean EC": curves.mean(axis=0),
        "s.e.": curves.std(axis=0) / trial_count**0.5,
        "fraction of maxima above": [
            np.mean(draws.reshape(trial_count, -1).max(axis=1) >= u) for u in levels
        ],
    }
    rows = list(zip(*columns.values(), strict=True))
    return Table("`rotation_space_lkc` against eight-dimensional fields", list(columns), rows)


def tables(**sizes):
    with parallel_config("loky"):  # most trials are too small to release the GIL
        return tabulate_all(**sizes)


def tabulate_all(stack_count=12, side=64, trial_count=30, repeat_count=8, study_count=800):
    errors = [
        estimate_familywise_error(shape, widths, count * stack_count)
        for shape, count in [((101,), 3), ((64, 64), 1), ((24, 24, 24), 1)]
        for widths in FWHM_RANGES
    ]
    columns = ["grid", "FWHM", "error", "s.e.", "Bonferroni alone", "Euler alone", "local maxima alone"]
    min_rejections, max_rejections = stats.binom.interval(0.95, trial_count, 0.05)
    return [
        Table("Family-wise error in %, at a nominal 5%", columns, errors),
        tabulate_thresholds(repeat_count),
        tabulate_permutations(study_count),
        Table(
            f"`identify` at {side}³: fields rejected as non-Gaussian at the 5% level",
            ["FWHM of components", "chi-square(5) fields", "Gaussian fields"],
            [count_identification_rejections(fwhm, side, trial_count) for fwhm in (4, 8)],
            [
                "Only ranks are used, so Gaussianising a field changes nothing.",
                f"An exact test would reject {min_rejections:.0f} to {max_rejections:.0f} "
                f"of {trial_count} Gaussian fields in 95% of runs.",
            ],
        ),
        tabulate_rotation_space(100 * trial_count),
    ]
