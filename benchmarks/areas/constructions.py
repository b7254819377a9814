"""Constructions and algebra.

Each job is a public call on the same points in every library, and the results are compared before timing.
The second table holds jobs that no peer offers.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import openturns as ot
import rcopula as rc
from scipy import stats

import sklar
from benchmarks.timing import Job, compare_jobs
from sklar.results import Table

PEERS = ["openturns", "rcopula"]

BUDGET_SECONDS = 0.1


def create_checked_job(name: str, sklar_call: Callable, peers: dict[str, Callable]) -> Job:
    """Create a job whose note is the maximum absolute difference between sklar's result and a peer's."""
    expected = np.ravel(sklar_call())
    max_difference = max(np.max(np.abs(np.ravel(call()) - expected)) for call in peers.values())
    return Job(name, sklar_call, peers, f"differs by {max_difference:.0e}")


def iterate_evaluation_jobs(
    name: str, copula: sklar.Copula, peer_models: dict, sizes: list[int], methods: list[str]
) -> Iterator[Job]:
    openturns_methods = {"cdf": "computeCDF", "logpdf": "computeLogPDF", "sample": "getSample"}
    for size in sizes:
        u = np.random.default_rng(size).random((size, copula.dim))
        for method in methods:
            argument = size if method == "sample" else u
            peers = {
                peer: partial(
                    getattr(model, openturns_methods[method]), size if method == "sample" else ot.Sample(u)
                )
                if peer == "openturns"
                else partial(getattr(model, method.replace("sample", "rvs")), argument)
                for peer, model in peer_models.items()
            }
            create_job = Job if method == "sample" else create_checked_job
            yield create_job(
                f"{name} {method}, {size:,} points", partial(getattr(copula, method), argument), peers
            )


def iterate_composite_jobs(point_count: int) -> Iterator[Job]:
    methods = ["cdf", "logpdf", "sample"]
    mixture = sklar.Mixture([sklar.Clayton(2), sklar.Gumbel(3)], [0.3, 0.7])
    mixtures = {
        "openturns": ot.Mixture([ot.ClaytonCopula(2), ot.GumbelCopula(3)], [0.3, 0.7]),
        "rcopula": rc.MixtureCopula([rc.ClaytonCopula(2), rc.GumbelCopula(3)], [0.3, 0.7]),
    }
    yield from iterate_evaluation_jobs("Mixture", mixture, mixtures, [100, point_count], methods)
    khoudraji = sklar.Khoudraji(sklar.Clayton(5), 0.4, 0.1)
    peer_copula = rc.KhoudrajiCopula(rc.IndependenceCopula(), rc.ClaytonCopula(5), [0.6, 0.9])
    yield from iterate_evaluation_jobs(
        "Khoudraji", khoudraji, {"rcopula": peer_copula}, [100, point_count], methods
    )
    yield create_checked_job("Khoudraji tau", khoudraji.kendall_tau, {"rcopula": peer_copula.tau})
    weights, means, corrs = [0.3, 0.7], [[0.0, 0], [2, 3]], [[[1, 0.6], [0.6, 1]], [[1, -0.4], [-0.4, 1]]]
    normals = [ot.Normal(mean, ot.CovarianceMatrix(corr)) for mean, corr in zip(means, corrs, strict=True)]
    gaussian_mixture = sklar.GaussianMixtureCopula(weights, means, corrs)
    peer_mixtures = {"openturns": ot.SklarCopula(ot.Mixture(normals, weights))}
    yield from iterate_evaluation_jobs(
        "Gaussian mixture", gaussian_mixture, peer_mixtures, [point_count // 100], ["cdf", "logpdf"]
    )
    yield from iterate_evaluation_jobs(
        "Gaussian mixture", gaussian_mixture, peer_mixtures, [point_count], ["sample"]
    )


def iterate_nonparametric_jobs(point_count: int) -> Iterator[Job]:
    for row_count, dim in [(200, 2), (point_count // 20, 2), (point_count // 50, 5)]:
        u = sklar.pseudo_obs(sklar.Gumbel(2, dim=dim).sample(row_count, rng=0))
        x = np.random.default_rng(0).random(u.shape)
        peers = {
            "rcopula": lambda u=u, x=x: rc.EmpiricalCopula(u).cdf(x),
            "openturns": lambda u=u, x=x: ot.FiniteDiscreteDistribution(u).computeCDF(x),
        }
        name = f"Empirical, built and evaluated, {row_count:,} × {dim}"
        yield create_checked_job(name, lambda u=u, x=x: sklar.Empirical(u).cdf(x), peers)
    u = sklar.pseudo_obs(sklar.Gumbel(2).sample(1000, rng=0))
    betas = {
        "openturns": ot.EmpiricalBernsteinCopula(u, 1000, True),
        "rcopula": rc.EmpiricalCopula(u, smoothing="beta"),
    }
    yield from iterate_evaluation_jobs(
        "Empirical beta of 1,000 rows", sklar.EmpiricalBeta(u), betas, [point_count // 200], ["cdf", "logpdf"]
    )
    bernstein = sklar.fit_copula(u, sklar.Bernstein, degree=20).model
    peer_models = {"openturns": ot.EmpiricalBernsteinCopula(u, 20, True)}
    yield from iterate_evaluation_jobs(
        "Bernstein of degree 20", bernstein, peer_models, [point_count // 200], ["cdf", "logpdf"]
    )
    yield from iterate_evaluation_jobs(
        "Bernstein of degree 20", bernstein, peer_models, [point_count], ["sample"]
    )


def iterate_jobs_without_peer(point_count: int) -> Iterator[Job]:
    u = sklar.Gumbel(2).sample(point_count, rng=0)
    checkerboard = sklar.Checkerboard.from_copula(sklar.Gumbel(2), 32)
    from_generator = sklar.FromGenerator(lambda u: (1 / u - 1) ** 2)
    product = sklar.Clayton(2) @ sklar.Gumbel(3)
    calls = {
        "Checkerboard fit, 200 rows, 8×8": lambda: sklar.fit_copula(u[:200], sklar.Checkerboard, bins=8),
        f"Checkerboard fit, {point_count:,} rows, 64×64": lambda: sklar.fit_copula(
            u, sklar.Checkerboard, bins=64
        ),
        f"Checkerboard cdf, {point_count:,} points": lambda: checkerboard.cdf(u),
        f"Checkerboard sample, {point_count:,} points": lambda: checkerboard.sample(point_count),
        "Generator, checked and tabulated": lambda: sklar.FromGenerator(from_generator.phi),
        f"Generator logpdf, {point_count:,} points": lambda: from_generator.logpdf(u),
        f"Generator sample, {point_count:,} points": lambda: from_generator.sample(point_count),
        "Frailty, checked and tabulated": lambda: sklar.FromFrailty(stats.lognorm(1)),
        "Numerical product cdf, 1,000 points": lambda: product.cdf(u[:1000]),
        "Product of four, built and evaluated at 1,000 points": lambda: (product @ product).cdf(u[:1000]),
        f"Markov chain, {point_count:,} steps": lambda: sklar.markov_chain(
            sklar.Gumbel(2), point_count, rng=0
        ),
        "Kullback-Leibler divergence": lambda: sklar.kl_divergence(sklar.Clayton(2), sklar.Gumbel(2)),
    }
    return (Job(name, call) for name, call in calls.items())


def tables(point_count: int = 200_000) -> list[Table]:
    return [
        compare_jobs(
            "Against peers",
            [*iterate_composite_jobs(point_count), *iterate_nonparametric_jobs(point_count)],
            BUDGET_SECONDS,
        ),
        compare_jobs("Without a peer", iterate_jobs_without_peer(point_count), BUDGET_SECONDS),
    ]
