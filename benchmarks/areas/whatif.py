"""Joint distributions and what-if questions.

Margins are Student, gamma, normal, beta and lognormal in turn. Every library is given the same model.
Times are of repeated calls: a model's first call fills lookup tables, in about a millisecond per margin.
pyvinecopulib draws from a vine given columns only when they form a sub-vine. For the risk job the peer draws
as many rows as it needs to match sklar's standard error of the value at risk. The last table holds jobs that no
peer offers, on a D-vine that equals a Gaussian copula, so that the errors are known.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import openturns as ot
import pyvinecopulib as pv
import rcopula
from scipy import stats
from statsmodels.distributions.copula import api as sm

import sklar
from benchmarks.areas._copula_peers import build_peer_models
from benchmarks.areas._gaussian_truth import conditional_normal, gaussian_vine, random_correlation
from benchmarks.timing import Job, compare_jobs
from sklar.numerics.parallel.threads import get_thread_count
from sklar.results import Table

PEERS = ["openturns", "pyvinecopulib", "rcopula", "statsmodels"]

MARGINS = [stats.t(4), stats.gamma(2), stats.norm(), stats.beta(2, 3), stats.lognorm(0.5)]
OPENTURNS_MARGINS = [ot.Student(4), ot.Gamma(2, 1), ot.Normal(), ot.Beta(2, 3, 0, 1), ot.LogNormal(0, 0.5)]


def build_joint_models(copula: sklar.Copula) -> tuple[sklar.Joint, dict]:
    margins, copulas = (MARGINS * 2)[: copula.dim], build_peer_models(copula)
    return sklar.Joint(copula, margins), {
        "rcopula": rcopula.CopulaDistribution(copulas["rcopula"], margins),
        "statsmodels": sm.CopulaDistribution(copulas["statsmodels"], margins),
        "openturns": ot.JointDistribution((OPENTURNS_MARGINS * 2)[: copula.dim], copulas["openturns"]),
    }


def iterate_joint_jobs(row_count: int) -> Iterator[Job]:
    for copula in [sklar.Gumbel(2), sklar.Gaussian(corr=random_correlation(10, 0))]:
        model, peers = build_joint_models(copula)
        peer_model = peers.pop("openturns")
        for n in [100, row_count]:
            name, x = f"{type(copula).__name__}, {copula.dim} columns, {n:,} rows", model.sample(n, 0)
            draws = {peer: partial(joint.rvs, n) for peer, joint in peers.items()}
            yield Job(
                f"sample: {name}",
                partial(model.sample, n),
                draws | {"openturns": partial(peer_model.getSample, n)},
            )
            densities = {peer: partial(joint.logpdf, x) for peer, joint in peers.items()}
            densities["openturns"] = partial(peer_model.computeLogPDF, ot.Sample(x))
            yield Job(f"logpdf: {name}", partial(model.logpdf, x), densities)


def iterate_conditional_jobs(row_count: int) -> Iterator[Job]:
    model, peers = build_joint_models(sklar.Gaussian(corr=random_correlation(10, 0)))
    yield Job(
        f"Gaussian, 10 columns, 2 given, {row_count:,} rows",
        partial(model.sample, row_count, given={2: 1.5, 6: 0.5}),
        {
            "openturns": lambda: ot.PointConditionalDistribution(
                peers["openturns"], [2, 6], [1.5, 0.5]
            ).getSample(row_count)
        },
    )
    vine = gaussian_vine(random_correlation(10, 0))
    peer_model, given_values = (
        pv.Vinecop.from_json(sklar.to_vinecopulib(vine)),
        np.tile([0.9, 0.2], (row_count, 1)),
    )
    yield Job(
        f"vine, 10 columns, 2 given, {row_count:,} rows",
        partial(vine.sample, row_count, given={4: 0.9, 5: 0.2}),
        {
            "pyvinecopulib": partial(
                peer_model.sample_conditional,
                given_values,
                num_threads=get_thread_count(),
                conditioning_set=[5, 6],
            )
        },
    )
    yield create_risk_job()


def create_risk_job() -> Job:
    model, peers = build_joint_models(sklar.Gaussian(corr=random_correlation(5, 0)))
    risk = model.risk(n=2**17)
    low, high = np.quantile(model.sample(2**20, 0).sum(axis=1), [0.988, 0.992])
    n = int(0.99 * 0.01 * ((high - low) / 0.004 / risk.value_at_risk_stderr) ** 2)

    def run_peer() -> tuple[float, float]:
        losses = rcopula.risk.simulate_losses(peers["rcopula"].copula, MARGINS, np.ones(5), n)
        return rcopula.risk.value_at_risk(losses), rcopula.risk.expected_shortfall(losses)

    note = f"{risk.n:,} rows against {n:,}"
    return Job(
        "99% value at risk and shortfall, 5 columns",
        partial(model.risk, n=risk.n),
        {"rcopula": run_peer},
        note,
    )


def iterate_jobs_without_peer(dims: list[int], row_count: int) -> Iterator[Job]:
    for dim in dims:
        corr, values = random_correlation(dim, 1), {0: 4.0, dim - 1: 4.0}
        model, name = (
            sklar.Joint(gaussian_vine(corr), [stats.norm()] * dim),
            f"{dim} columns, both ends at 4 sd",
        )
        free_indices, mean, cov = conditional_normal(corr, values)
        standard_deviations, sample_conditional = (
            np.sqrt(np.diag(cov)),
            partial(model.sample, row_count, 0, given=values),
        )
        max_z_score = (
            np.max(np.abs(sample_conditional()[:, free_indices].mean(axis=0) - mean) / standard_deviations)
            * row_count**0.5
        )
        yield Job(
            f"{name}: {row_count:,} rows",
            sample_conditional,
            note=f"worst of {dim - 2} means: {max_z_score:.1f} standard errors",
        )
        compute_probability = partial(
            model.probability, {1: mean[0] + 4 * standard_deviations[0]}, given=values
        )
        error = abs(compute_probability() / stats.norm.sf(4) - 1)
        yield Job(f"{name}: a probability of 3e-5", compute_probability, note=f"relative error {error:.0e}")


def tables(row_count: int = 200_000, dims: tuple[int, ...] = (5, 30)) -> list[Table]:
    return [
        compare_jobs("Joint distributions", iterate_joint_jobs(row_count)),
        compare_jobs("Conditional samples and risk", iterate_conditional_jobs(row_count // 10)),
        compare_jobs(
            "A vine conditioned on non-adjacent columns",
            iterate_jobs_without_peer(list(dims), row_count // 20),
        ),
    ]
