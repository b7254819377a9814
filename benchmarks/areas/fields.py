"""Random fields: speed and memory.

The peers get an Euler curve from persistence intervals, and each curve is checked to equal sklar's.
The NumPy simulation filters white noise on a grid that is padded just enough for an error of 1e-6 in the covariance,
which is our tolerance; "first call" includes each side's set-up, and the other rows reuse it. None of these peers
uses threads.

Permutation tests are timed whole, from the data to the corrected p-values; nilearn gets a process for each thread.
nilearn's TFCE sums over 100 levels with 6-connectivity, and sklar's is exact with 18. The comparison with spm1d uses
the data that it ships, and `equal_variance=True`.
"""

import itertools
import tracemalloc
from functools import partial

import numpy as np
from scipy.fft import next_fast_len

from benchmarks.areas import _spm1d_comparison
from benchmarks.timing import Job, compare_jobs
from sklar import fields
from sklar.fields.simulation import samplers
from sklar.numerics.parallel.threads import get_thread_count
from sklar.results import Table

PEERS = ["cripser", "gudhi", "nilearn", "spm1d"]
LEVELS = np.linspace(-4, 4, 256)


def convert_intervals_to_euler_curve(dimensions, births, deaths):
    """Compute the Euler curve of a field from the persistence intervals of its negative."""
    curve = 0
    for sign, selected in [(1, dimensions % 2 == 0), (-1, dimensions % 2 == 1)]:
        birth_counts, death_counts = (
            np.searchsorted(np.sort(ends[selected]), -LEVELS, side="right") for ends in (births, deaths)
        )
        curve += sign * (birth_counts - death_counts)
    return curve


def compute_cripser_curve(values):
    import cripser

    return convert_intervals_to_euler_curve(*cripser.computePH(-values, maxdim=values.ndim - 1)[:, :3].T)


def compute_gudhi_curve(values):
    """GUDHI's fast path treats samples as closed squares. After padding, duality gives sklar's curve."""
    from gudhi.sklearn.cubical_persistence import CubicalPersistence

    padded = np.pad(values, 1, constant_values=-99)
    components, holes = CubicalPersistence([0, 1]).fit_transform([padded])[0]
    intervals = np.vstack([holes, components[np.isfinite(components[:, 1])]])
    return convert_intervals_to_euler_curve(
        np.repeat([0, 1], [len(holes), len(components) - 1]), -intervals[:, 1], -intervals[:, 0]
    )


def create_euler_job(shape, fwhm, name, peer):
    values = fields.simulate(shape, fwhm=fwhm, rng=0)
    run_sklar = partial(fields.euler_curve, values, LEVELS)
    assert np.array_equal(run_sklar(), peer(values))
    return Job(
        f"Euler curve, 256 levels, {format_shape(shape)}, FWHM {fwhm}",
        run_sklar,
        {name: partial(peer, values)},
    )


def build_numpy_sampler(shape, covariance):
    support_radius = np.argmax(covariance(np.arange(4096)[:, None]) < 1e-6)
    period = [next_fast_len(int(length + support_radius), real=True) for length in shape]
    lags = np.stack(np.meshgrid(*[np.fft.fftfreq(m) * m for m in period], indexing="ij"), axis=-1)
    gain = np.sqrt(np.abs(np.fft.rfftn(covariance(lags))))
    generator, axes = np.random.default_rng(0), range(len(shape))

    def sample_field():
        filtered = np.fft.irfftn(np.fft.rfftn(generator.standard_normal(period)) * gain, period, axes)
        return filtered[*map(slice, shape)].copy()

    return sample_field


def create_simulation_job(shape, covariance, name, n=None):
    sample_field = build_numpy_sampler(shape, covariance)
    return Job(
        f"Simulate {f'{n} of ' * bool(n)}{format_shape(shape)}, {name}",
        lambda: fields.simulate(shape, covariance, n=n),
        {"NumPy FFT": lambda: [sample_field() for _ in range(n or 1)]},
    )


def create_uncached_simulation_job(shape, covariance, name):
    def run_sklar():
        samplers.get_stationary_sampler.cache_clear()
        samplers.get_axis_filter.cache_clear()
        return fields.simulate(shape, covariance)

    peers = {"NumPy FFT": lambda: build_numpy_sampler(shape, covariance)()}
    return Job(f"Simulate {format_shape(shape)}, {name}, first call", run_sklar, peers)


def iterate_jobs(volume_side, image_side):
    wide_gaussian, narrow_gaussian, matern = (
        fields.GaussianCovariance(8),
        fields.GaussianCovariance(3),
        fields.Matern(2.5, 4),
    )
    volume, image, small_volume = (volume_side,) * 3, (image_side,) * 2, (volume_side // 2,) * 3
    yield create_euler_job(volume, 6, "cripser", compute_cripser_curve)
    yield create_euler_job(small_volume, 2, "cripser", compute_cripser_curve)
    yield create_euler_job(image, 6, "GUDHI", compute_gudhi_curve)
    yield create_euler_job(image, 24, "GUDHI", compute_gudhi_curve)
    yield create_euler_job((image_side // 8,) * 2, 6, "GUDHI", compute_gudhi_curve)
    yield create_simulation_job(volume, wide_gaussian, "FWHM 8")
    yield create_simulation_job(volume, narrow_gaussian, "FWHM 3")
    yield create_simulation_job(small_volume, matern, "Matérn 5/2")
    yield create_simulation_job(image, wide_gaussian, "FWHM 8")
    yield create_simulation_job(image, matern, "Matérn 5/2")
    yield create_simulation_job((101,), wide_gaussian, "FWHM 8", n=1000)
    yield create_uncached_simulation_job(volume, wide_gaussian, "FWHM 8")
    yield create_uncached_simulation_job(small_volume, matern, "Matérn 5/2")
    images = fields.simulate(small_volume, fwhm=6, n=20, rng=0)
    yield Job(f"estimate_lkc, 20 of {format_shape(small_volume)}", partial(fields.estimate_lkc, images))
    yield Job(f"one_sample, 20 of {format_shape(small_volume)}", lambda: fields.one_sample(images).clusters)
    yield Job(
        f"lkc_curves, 256 levels, {format_shape(small_volume)}", partial(fields.lkc_curves, images[0], LEVELS)
    )
    yield Job(f"identify, {format_shape(small_volume)}", partial(fields.identify, images[0]))


def iterate_nilearn_jobs(side, count):
    from nibabel import Nifti1Image
    from nilearn.maskers import NiftiMasker
    from nilearn.mass_univariate import permuted_ols

    images = fields.simulate((side,) * 3, fwhm=4, n=20, rng=0)
    masker = NiftiMasker(Nifti1Image(np.ones(images.shape[1:], np.int8), np.eye(4))).fit()
    run_nilearn = partial(permuted_ols, target_vars=images.reshape(20, -1), n_jobs=get_thread_count())
    mean_test = {"tested_vars": np.ones((20, 1)), "model_intercept": False}
    run_nilearn(n_perm=10 * get_thread_count(), **mean_test)  # starts its processes, which are not timed
    groups = np.repeat([[1.0], [0.0]], 10, axis=0)
    run_one_sample = partial(fields.one_sample, images)
    run_two_sample = partial(fields.two_sample, images[:10], images[10:], equal_variance=True)
    for name, run_sklar, correction, permutation_count, arguments in [
        ("one_sample", run_one_sample, "permutation", count, mean_test),
        ("two_sample", run_two_sample, "permutation", count, {"tested_vars": groups}),
        (
            "one_sample",
            run_one_sample,
            "mass",
            count // 5,
            {**mean_test, "masker": masker, "threshold": 0.001},
        ),
        (
            "one_sample",
            run_one_sample,
            "tfce",
            max(count // 100, 19),
            {**mean_test, "masker": masker, "tfce": True},
        ),
    ]:
        run_test = partial(run_sklar, two_sided=True, correction=correction, permutations=permutation_count)
        yield Job(
            f"{name}, 20 of {side}³, {permutation_count:,} permutations, `{correction}`",
            lambda run_test=run_test: run_test().pvalues,
            {"nilearn": partial(run_nilearn, n_perm=permutation_count, **arguments)},
        )


def iterate_spm1d_jobs(count):
    from spm1d.stats import nonparam

    curves, groups = fields.simulate(101, fwhm=15, n=30, rng=0), np.arange(30) % 3
    options = {"correction": "permutation", "permutations": count}
    for name, run_sklar, create_test in [
        ("one_sample", partial(fields.one_sample, curves), partial(nonparam.ttest, curves)),
        (
            "two_sample",
            partial(fields.two_sample, curves[:15], curves[15:], equal_variance=True),
            partial(nonparam.ttest2, curves[:15], curves[15:]),
        ),
        (
            "anova",
            lambda **options: fields.anova(curves, groups, equal_variance=True, **options)["group"],
            partial(nonparam.anova1, curves, groups),
        ),
    ]:
        yield Job(
            f"{name}, 30 curves, {count:,} permutations",
            lambda run_sklar=run_sklar: run_sklar(**options).pvalues,
            {"spm1d": lambda create_test=create_test: create_test().inference(0.05, iterations=count)},
        )


def measure_memory(side):
    values = np.random.default_rng(0).standard_normal((side,) * 3, dtype=np.float32)
    mask = values > -2
    rows = []
    for name, call in {
        "euler_curve": partial(fields.euler_curve, values, LEVELS),
        "euler_curve with a mask": partial(fields.euler_curve, values, LEVELS, mask),
        "euler_summary, as in `sklar euler`": partial(fields.euler_summary, values),
    }.items():
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append([name, peak / 2**20, peak / values.nbytes])
    return Table(f"Extra memory for a {side}³ float32 volume", ["job", "MiB", "fraction of its size"], rows)


def format_shape(shape):
    return f"{shape[0]}{' ²³'[len(shape) - 1].strip()}"


def tables(volume_side=128, image_side=2048, permutation_count=2000):
    permutation_jobs = itertools.chain(
        iterate_nilearn_jobs(5 * volume_side // 16, permutation_count),
        iterate_spm1d_jobs(5 * permutation_count),
    )
    return [
        compare_jobs("Speed", iterate_jobs(volume_side, image_side)),
        compare_jobs("Permutation tests", permutation_jobs),
        _spm1d_comparison.tabulate_statistics(),
        _spm1d_comparison.tabulate_resels(),
        measure_memory(4 * volume_side),
    ]
