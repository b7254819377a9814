"""Goodness of fit.

A Cramér-von Mises test with 1,000 replicates on 1,000 rows of two columns, refitted by maximum pseudo-likelihood in
every bootstrap replicate. sklar runs all 1,000. rcopula's bootstrap is timed on 20, and that time is scaled by
1,001 / 21, the ratio of the numbers of fits; its multiplier test runs in full.
"""

from functools import partial

import rcopula

import sklar
from benchmarks.timing import format_duration, measure_seconds
from sklar.results import Table

PEERS = ["rcopula"]

FAMILIES = [
    (sklar.Clayton(2.0), rcopula.ClaytonCopula),
    (sklar.Gumbel(2.0), rcopula.GumbelCopula),
    (sklar.Frank(5.0), rcopula.FrankCopula),
    (sklar.Gaussian(0.6), rcopula.GaussianCopula),
    (sklar.Student(0.6, 5.0), rcopula.StudentCopula),
]


def time_gof_test(copula, peer, method, replicates, peer_replicates):
    u = sklar.pseudo_obs(copula.sample(1000, rng=0))
    run_sklar = partial(sklar.gof, u, type(copula), method=method, rng=0)
    simulation = {"bootstrap": "pb", "multiplier": "mult"}[method]
    run_peer = partial(rcopula.gof_test, peer(), u, simulation=simulation, random_state=0)
    relative_difference = abs(
        run_sklar(replicates=10).statistic / run_peer(n_rep=1).statistic - 1
    )  # also a warm-up
    sklar_seconds = measure_seconds(partial(run_sklar, replicates=replicates))
    peer_seconds = (
        measure_seconds(partial(run_peer, n_rep=peer_replicates)) * (replicates + 1) / (peer_replicates + 1)
    )
    ratio = f"{peer_seconds / sklar_seconds:.1f}×"
    return [
        type(copula).__name__,
        method,
        format_duration(sklar_seconds),
        format_duration(peer_seconds),
        ratio,
        f"{relative_difference:.0e}",
    ]


def tables(replicates=1000):
    rows = [
        time_gof_test(copula, peer, method, replicates, peer_replicates)
        for method, peer_replicates in (("bootstrap", replicates // 50), ("multiplier", replicates))
        for copula, peer in FAMILIES
    ]
    columns = ["family", "method", "sklar", "rcopula", "ratio", "relative difference between the statistics"]
    return [Table("1,000 replicates at 1,000 rows", columns, rows)]
