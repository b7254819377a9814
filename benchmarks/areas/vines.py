"""Vines.

Both libraries select the trees, and each edge's family and rotation by AIC, from independence, Gaussian,
Student, Clayton, Gumbel, Frank and Joe. The simulated tables are ranks of draws from a vine of those families
with a random structure. Sampling and log-density use the same model in both: the one that sklar selected,
with parameters kept to pyvinecopulib's ranges. Memory is the peak resident size of a fresh process that loads
the table and selects. "Without AVX-512" restricts numba, NumPy and OpenBLAS to AVX2; the peer's time is the same.

The cdf is that of a Gaussian vine with one factor, whose true value is a one-dimensional integral. Half of the points
are drawn from it, and half are above 0.7 in every column. The peer counts its default of 10,000 quasi-random rows.

The structure search compares 25 structures on 60% of a table's rows, at most 2,000, with ties broken at random. Its
gain is in mean log-density over the greedy trees, on rows that neither saw. The tests' rejection rates are at the 5%
level, on 300 rows from a radially symmetric copula, to which a family and its survival copula are equally close.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyvinecopulib as pv
from scipy.special import ndtr, ndtri
from scipy.stats import binomtest
from sklearn.datasets import load_breast_cancer, load_diabetes

import sklar
from benchmarks.areas._instruction_sets import AVX2_ENVIRONMENT
from benchmarks.timing import Job, compare_jobs, format_duration, measure_process, measure_seconds
from sklar.numerics.parallel.threads import get_thread_count
from sklar.results import Table

PEERS = ["pyvinecopulib"]

FAMILIES = ["indep", "gaussian", "student", "clayton", "gumbel", "frank", "joe"]
SELECT_SCRIPT = (
    "import sys, numpy, sklar; sklar.fit_vine(numpy.load(sys.argv[1]), truncation=int(sys.argv[2]))"
)
TIMING_SCRIPT = """
import sys, timeit, numpy, sklar
u, truncation = numpy.load(sys.argv[1]), int(sys.argv[2])
print(min(timeit.repeat(lambda: sklar.fit_vine(u, truncation=truncation, progress=False), number=1, repeat=2)))
"""
#: The name, row count, column count and truncation level of each simulated table.
SIMULATED_TABLES = [
    ("200 × 30", 200, 30, 29),
    ("10,000 × 5", 10_000, 5, 4),
    ("400 × 100, three trees", 400, 100, 3),
]
STRUCTURE_COUNT = 25
DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"


def simulate_pseudo_observations(row_count: int, dim: int, truncation: int) -> np.ndarray:
    """Sample a random vine whose Kendall's tau decays geometrically from tree to tree."""
    rng = np.random.default_rng(dim)

    def sample_pair_copula(tree: int) -> sklar.Copula:
        family = rng.choice(
            [sklar.Gaussian, sklar.Student, sklar.Clayton, sklar.Gumbel, sklar.Frank, sklar.Joe]
        )
        extra_parameters = {"nu": rng.uniform(3, 10)} if family is sklar.Student else {}
        return family.from_tau(rng.uniform(0.3, 0.7) * 0.6**tree, **extra_parameters).rotate(
            90 * rng.integers(4)
        )

    copulas = [
        [pv.Bicop.from_json(sklar.to_vinecopulib(sample_pair_copula(t))) for _ in range(dim - 1 - t)]
        for t in range(truncation)
    ]
    true_vine = pv.Vinecop.from_structure(
        structure=pv.RVineStructure.sample(dim, seeds=[dim]), pair_copulas=copulas
    )
    return sklar.pseudo_obs(sklar.from_vinecopulib(true_vine.to_json()).sample(row_count, rng))


def measure_peak_memory(u: np.ndarray, truncation: int) -> str:
    with tempfile.TemporaryDirectory() as temporary_directory:
        np.save(path := Path(temporary_directory, "u.npy"), u)
        return f"{measure_process('-c', SELECT_SCRIPT, path, truncation)[1] / 1e9:.2f} GB"


def measure_avx2_seconds(u: np.ndarray, truncation: int) -> float:
    with tempfile.TemporaryDirectory() as temporary_directory:
        np.save(path := Path(temporary_directory, "u.npy"), u)
        command = [sys.executable, "-c", TIMING_SCRIPT, path, str(truncation)]
        return float(subprocess.check_output(command, env=os.environ | AVX2_ENVIRONMENT))


def time_selection(name: str, u: np.ndarray, truncation: int) -> list[str]:
    families = [getattr(pv.BicopFamily, family) for family in FAMILIES]
    controls = pv.FitControlsVinecop(
        family_set=families, trunc_lvl=truncation, num_threads=get_thread_count()
    )
    fit, peer_fits = sklar.fit_vine(u, truncation=truncation), []
    sklar_seconds = measure_seconds(
        lambda: sklar.fit_vine(u, truncation=truncation, progress=False), budget_seconds=1
    )
    peer_seconds = measure_seconds(lambda: peer_fits.append(pv.Vinecop.from_data(u, controls=controls)))
    row = [
        name,
        format_duration(sklar_seconds),
        format_duration(peer_seconds),
        f"{peer_seconds / sklar_seconds:.1f}×",
        f"{peer_seconds / measure_avx2_seconds(u, truncation):.1f}×",
        f"{fit.aic:.0f}",
        f"{peer_fits[0].aic():.0f}",
    ]
    print(*row, sep=" | ", file=sys.stderr)
    return [*row, measure_peak_memory(u, truncation)]


def iterate_evaluation_jobs(name: str, u: np.ndarray, truncation: int, row_count: int) -> Iterator[Job]:
    ranges = {sklar.Student: {"nu": (2, 50)}, sklar.Frank: {"theta": (-35, 35)}}
    vine = sklar.fit_vine(
        u, truncation=truncation, options={key: {"bounds": ranges[key]} for key in ranges}
    ).model
    peer_vine, threads = pv.Vinecop.from_json(sklar.to_vinecopulib(vine)), get_thread_count()
    points = vine.sample(row_count, rng=0)
    yield Job(
        f"{name}: sample {row_count:,}",
        lambda: vine.sample(row_count, rng=0),
        {"pyvinecopulib": lambda: peer_vine.sample(row_count, num_threads=threads, seeds=[0])},
    )
    median_difference = np.median(np.abs(vine.logpdf(points[:500]) - peer_vine.logpdf(points[:500])))
    yield Job(
        f"{name}: logpdf of {row_count:,}",
        lambda: vine.logpdf(points),
        {"pyvinecopulib": lambda: peer_vine.logpdf(points, num_threads=threads)},
        f"median difference {median_difference:.0e}",
    )


def compare_cdfs(dim: int, point_count: int) -> Iterator[list[str]]:
    rng = np.random.default_rng(dim)
    loadings = rng.uniform(0.4, 0.9, dim)
    corr = np.outer(loadings, loadings) + np.diag(1 - loadings**2)

    def create_pair_copula(first: int, last: int) -> sklar.Gaussian:
        precision = np.linalg.inv(corr[first : last + 1, first : last + 1])
        return sklar.Gaussian(-precision[0, -1] / np.sqrt(precision[0, 0] * precision[-1, -1]))

    vine = sklar.Vine.d_vine([[create_pair_copula(k, k + t) for k in range(dim - t)] for t in range(1, dim)])
    peer_vine = pv.Vinecop.from_json(sklar.to_vinecopulib(vine))
    u = np.vstack([vine.sample(point_count // 2, rng), rng.uniform(0.7, 1, (point_count // 2, dim))])
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)
    scores = (ndtri(u)[..., None] - np.outer(loadings, nodes)) / np.sqrt(1 - loadings**2)[:, None]
    truth = ndtr(scores).prod(axis=1) @ weights / weights.sum()
    for library, cdf in [
        ("sklar", vine.cdf),
        ("pyvinecopulib", partial(peer_vine.cdf, num_threads=get_thread_count(), seeds=[0])),
    ]:
        errors = np.abs(cdf(u) - truth)
        times = [format_duration(measure_seconds(partial(cdf, x), budget_seconds=0.1)) for x in (u[-1:], u)]
        yield [str(dim), library, *times, f"{errors.max():.5f}", f"{(errors / truth).max():.2%}"]


def load_real_tables() -> Iterator[tuple[str, np.ndarray]]:
    yield "breast cancer, means", load_breast_cancer().data[:, :10]
    yield "diabetes, serum", load_diabetes().data[:, 4:]
    for name in ["uranium.csv", "tables/abalone.csv.gz", "tables/diamonds.csv.gz", "tables/storms.csv.gz"]:
        if (path := DATA_DIRECTORY / name).exists():
            table = pd.read_csv(path).select_dtypes("number").dropna(axis=1)
            yield path.name.partition(".")[0], table.loc[:, table.nunique() > 20].to_numpy(float)


def measure_search_gain(name: str, table: np.ndarray, structure_count: int) -> list[str]:
    rng = np.random.default_rng(1)
    u = sklar.pseudo_obs(rng.permutation(table) + 1e-9 * rng.random(table.shape))
    training, test = np.split(u, [min(2000, int(0.6 * len(u)))])
    greedy, searched = (
        sklar.fit_vine(training, structure_count=count, progress=False).model.logpdf(test)
        for count in (1, structure_count)
    )
    gains = searched - greedy
    gain = f"{gains.mean():+.3f} ± {gains.std() / np.sqrt(gains.size):.3f}"
    return [name, f"{len(training):,} × {u.shape[1]}", f"{greedy.mean():.3f}", f"{searched.mean():.3f}", gain]


def measure_rejection_rates(truth: sklar.Copula, family: type[sklar.Copula], trial_count: int) -> list[str]:
    pvalues = []
    for seed in range(trial_count):
        u = sklar.pseudo_obs(truth.sample(300, rng=seed))
        first, second = (sklar.fit_copula(u, family.template().rotate(degrees)) for degrees in (0, 180))
        win_count = np.count_nonzero(first.model.logpdf(u) > second.model.logpdf(u))
        clarke = sklar.clarke_test(u, first, second, replicates=40, rng=seed)
        pvalues.append(
            [sklar.vuong_test(u, first, second).pvalue, clarke.pvalue, binomtest(win_count, len(u)).pvalue]
        )
    return [
        repr(truth),
        family.__name__,
        *(f"{rate:.0%}" for rate in np.mean(np.less(pvalues, 0.05), axis=0)),
    ]


def tables(row_fraction: float = 1.0) -> list[Table]:
    """`row_fraction` scales the row counts down, for a quick check."""
    cancer = sklar.pseudo_obs(load_breast_cancer().data[: int(569 * row_fraction)])
    point_count = int(4000 * row_fraction)
    cases = [("breast cancer, 569 × 30", cancer, 29)] + [
        (name, simulate_pseudo_observations(int(rows * row_fraction), dim, min(truncation, 10)), truncation)
        for name, rows, dim, truncation in SIMULATED_TABLES
    ]
    columns = ["table", "sklar", "pyvinecopulib", "ratio", "without AVX-512", "AIC", "peer AIC", "memory"]
    return [
        Table("Selection", columns, [time_selection(*case) for case in cases]),
        compare_jobs(
            "Sampling and log-density",
            (job for case in cases for job in iterate_evaluation_jobs(*case, point_count)),
            0.1,
        ),
        Table(
            "Distribution function",
            ["columns", "library", "one point", "6 points", "largest error", "largest relative error"],
            [row for dim in (10, 30) for row in compare_cdfs(dim, 6)],
        ),
        Table(
            "Structure search: held-out log-density per row",
            ["table", "training rows", "greedy", "search", "gain"],
            [
                measure_search_gain(*case, max(2, int(STRUCTURE_COUNT * row_fraction)))
                for case in load_real_tables()
            ],
        ),
        Table(
            "Model comparison: rejections of a true hypothesis",
            ["data", "family", "vuong_test", "clarke_test", "Clarke's binomial test"],
            [measure_rejection_rates(sklar.Gaussian(0.7), sklar.Clayton, max(2, int(60 * row_fraction)))],
        ),
    ]
