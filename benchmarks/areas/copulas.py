"""Copulas.

Families are at Kendall's tau 0.5 (Student with nu = 4.5), on points drawn from them. A peer counts only where
it is as accurate: values within 1e-6 of sklar's on 2,000 points, or a fit whose log-likelihood is within 0.01
of the maximum. The note names faster peers that miss this. Selection is among the six families with their
rotations. Fits leave out standard errors, which sklar computes on first use. The Clayton fit of rscopulas
inverts Kendall's tau, and counts when that happens to land as close. For the tables without AVX-512, a
subprocess times sklar and the peers again with numba, NumPy and OpenBLAS restricted to AVX2.
"""

import os
import pickle
import subprocess
import sys
import tracemalloc
import warnings
from functools import partial
from itertools import chain
from statistics import geometric_mean

import numpy as np
from cpuinfo import get_cpu_info

import sklar
from benchmarks.areas._copula_peers import (
    FAMILIES,
    build_peer_evaluators,
    build_peer_fitters,
    build_peer_samplers,
    build_peer_selectors,
)
from benchmarks.areas._instruction_sets import AVX2_ENVIRONMENT
from benchmarks.timing import Job, compare_jobs, measure_seconds
from sklar.results import Table

PEERS = ["pyvinecopulib", "statsmodels", "rcopula", "rscopulas", "openturns"]

LARGE_BUDGET_SECONDS, SMALL_BUDGET_SECONDS = 0.1, 0.02
TRIAL_SIZE = 2000
SAMPLE_TRIAL_ELEMENT_COUNT = 60_000  # enough that call overhead does not decide which peers are timed


def create_copula(family, dim=2):
    if dim > 2 and family in ("Gaussian", "Student"):
        corr = 0.7 ** np.abs(np.subtract.outer(range(dim), range(dim)))
        return sklar.Gaussian(corr=corr) if family == "Gaussian" else sklar.Student(corr=corr, nu=4.5)
    return getattr(sklar, family).from_tau(0.5, dim=dim, **({"nu": 4.5} if family == "Student" else {}))


def create_peer_job(name, sklar_function, peers, trial_input, full_input, is_accurate=lambda result: True):
    """Run every peer on `trial_input`, and keep the two fastest whose result passes `is_accurate`."""
    times, inaccurate_peers = {}, []
    for peer, prepare in peers.items():
        try:
            call = prepare(trial_input)
            inaccurate_peers += [] if is_accurate(call()) else [peer]
        except ValueError, TypeError, RuntimeError, NotImplementedError:
            continue
        times[peer] = measure_seconds(call, 0.005)
    accurate_peers = sorted(set(times) - set(inaccurate_peers), key=times.get)
    best_seconds = times[accurate_peers[0]] if accurate_peers else np.inf
    faster = [peer for peer in inaccurate_peers if times[peer] < best_seconds]
    note = f"less accurate: {', '.join(faster)}" if faster else ""
    peer_calls = {
        peer: peers[peer](full_input) for peer in accurate_peers[:2] if times[peer] < 3 * best_seconds
    }
    return Job(name, partial(sklar_function, full_input), peer_calls, note)


def create_evaluation_job(family, method, point_count, dim):
    copula, name = create_copula(family, dim), f"{family} {method}"
    if method == "sample":
        trial_size = min(point_count, SAMPLE_TRIAL_ELEMENT_COUNT // dim)
        return create_peer_job(name, copula.sample, build_peer_samplers(copula), trial_size, point_count)
    sklar_function, u = getattr(copula, method), copula.sample(point_count, rng=1)
    trial_input = u[:TRIAL_SIZE]
    expected = sklar_function(trial_input)

    def is_accurate(values):
        return np.allclose(np.ravel(values), expected, rtol=1e-6, atol=1e-6)

    return create_peer_job(
        name, sklar_function, build_peer_evaluators(copula, method), trial_input, u, is_accurate
    )


def iterate_evaluation_jobs(point_count, methods, dim=2):
    return (
        create_evaluation_job(family, method, point_count, dim) for family in FAMILIES for method in methods
    )


def sample_pseudo_observations(family, row_count, dim=2):
    return sklar.pseudo_obs(create_copula(family, dim).sample(row_count, rng=2))


def iterate_fit_jobs(row_count, dim=2):
    for family in FAMILIES:
        u = sample_pseudo_observations(family, row_count, dim)
        fit = partial(sklar.fit_copula, family=getattr(sklar, family))
        min_loglik = fit(u).loglik - 0.01
        peers = build_peer_fitters(
            family, dim, lambda model, u=u, min_loglik=min_loglik: model.logpdf(u).sum() > min_loglik
        )
        yield create_peer_job(f"{family} fit", fit, peers, u, u, lambda check: check())


def iterate_selection_jobs(row_count):
    select = partial(sklar.select, families=[getattr(sklar, family) for family in FAMILIES])
    for family in FAMILIES:
        u = sample_pseudo_observations(family, row_count)
        yield create_peer_job(f"{family} select", select, build_peer_selectors(), u[:100], u)


def compare_core_jobs(title_suffix="", scale=1.0):
    """Time the jobs that are measured both with and without AVX-512."""
    warnings.simplefilter("ignore")
    point_count, row_count, wide_count = (int(size * scale) for size in (10**6, 10**4, 10**5))
    methods = ["logpdf", "sample"]
    return [
        compare_jobs(
            f"{point_count:,} points; selection on {row_count:,} rows{title_suffix}",
            chain(iterate_evaluation_jobs(point_count, methods), iterate_selection_jobs(row_count)),
            LARGE_BUDGET_SECONDS,
        ),
        compare_jobs(
            f"20 dimensions, {wide_count:,} points{title_suffix}",
            iterate_evaluation_jobs(wide_count, methods, 20),
            LARGE_BUDGET_SECONDS,
        ),
    ]


def compare_without_avx512(scale=1.0):
    """Run `compare_core_jobs` in a subprocess, since the libraries read their settings on import."""
    if "avx512f" not in get_cpu_info()["flags"]:
        return []
    command = [sys.executable, "-m", __spec__.name, str(scale)]
    return pickle.loads(subprocess.check_output(command, env=os.environ | AVX2_ENVIRONMENT))


def tabulate_targets(runs):
    """Compare the tables of `compare_core_jobs`, by instruction set, with the targets for speed."""
    rows = []
    for instruction_set, run in runs.items():
        if not run:
            continue
        bivariate, wide = (
            {row[0]: float(row[table.columns.index("ratio")].rstrip("×")) for row in table.rows}
            for table in run
        )
        results = [("geometric mean", 12, geometric_mean(bivariate.values()), f"{len(bivariate)} jobs")]
        for label, target, ratios in (("weakest job", 4, bivariate), ("weakest in 20 dimensions", 3, wide)):
            results.append((label, target, min(ratios.values()), min(ratios, key=ratios.get)))
        rows += [
            [
                label,
                instruction_set,
                f"{ratio:.1f}× ({jobs})",
                f"{target}×",
                "yes" if ratio >= target else "no",
            ]
            for label, target, ratio, jobs in results
        ]
    columns = ["statistic", "instruction set", "measured", "target", "met"]
    return Table("Log-density, sampling and selection on large inputs", columns, rows)


def measure_memory(point_count):
    u, rows = np.random.default_rng(0).random((point_count, 2)), []
    for method in ("logpdf", "cdf", "h_inverse", "sample"):
        peaks = []
        for family in FAMILIES:
            call = partial(getattr(create_copula(family), method), len(u) if method == "sample" else u)
            call()  # loads the compiled code, which tracing would slow down and count
            tracemalloc.start()
            result = call()
            peaks.append(tracemalloc.get_traced_memory()[1] - result.nbytes)
            tracemalloc.stop()
        rows.append([method, f"{max(peaks) / 1e6:.0f} MB"])
    return Table(
        f"Memory beyond input and output at {point_count:,} points", ["job", "maximum over families"], rows
    )


def tables(scale=1.0):
    """Return all tables. A `scale` below 1 shrinks the large inputs, for a quick check."""
    point_count, row_count, wide_count = (int(size * scale) for size in (10**5, 10**4, 2000))
    all_methods = ["logpdf", "cdf", "h_inverse", "sample"]
    large_jobs = {
        f"{point_count:,} points": iterate_evaluation_jobs(point_count, ["cdf", "h_inverse"]),
        f"{row_count:,} rows": iterate_fit_jobs(row_count),
        f"20 dimensions, {wide_count:,} rows": iterate_fit_jobs(wide_count, 20),
    }
    small_jobs = {
        "100 points": iterate_evaluation_jobs(100, all_methods),
        "500 rows": chain(iterate_fit_jobs(500), iterate_selection_jobs(500)),
    }
    runs = {"default": compare_core_jobs(scale=scale), "without AVX-512": compare_without_avx512(scale)}
    return [
        tabulate_targets(runs),
        *chain.from_iterable(runs.values()),
        *(compare_jobs(title, jobs, LARGE_BUDGET_SECONDS) for title, jobs in large_jobs.items()),
        *(compare_jobs(title, jobs, SMALL_BUDGET_SECONDS) for title, jobs in small_jobs.items()),
        measure_memory(int(2 * 10**6 * scale)),
    ]


if __name__ == "__main__":
    pickle.dump(compare_core_jobs(", without AVX-512", float(sys.argv[1])), sys.stdout.buffer)
