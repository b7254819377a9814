"""The less common families.

The jobs, and the rule on accuracy, are those of the main families. Each ratio is against the fastest of
pyvinecopulib, rcopula and OpenTURNS that has the job.
"""

import warnings
from functools import partial

import numpy as np
import openturns as ot
import pyvinecopulib as pv
import rcopula

import sklar
from benchmarks.areas.copulas import create_peer_job
from benchmarks.timing import measure_seconds
from sklar.numerics.parallel.threads import get_thread_count
from sklar.results import Table

PEERS = ["pyvinecopulib", "rcopula", "openturns"]

BUDGET_SECONDS = 0.02
COPULAS = [
    sklar.AMH(0.7),
    sklar.FGM(0.7),
    sklar.Plackett(8),
    sklar.Galambos(1.3),
    sklar.HuslerReiss(1.8),
    sklar.Tawn(0.5, 0.9, 3),
    sklar.BB1(0.7, 1.6),
    sklar.BB6(1.5, 1.6),
    sklar.BB7(1.8, 1.2),
    sklar.BB8(4, 0.8),
    sklar.Clayton(2).rotate(90),
    sklar.Gumbel(2).rotate(180),
]
OPENTURNS_FAMILIES = {
    "AMH": ot.AliMikhailHaqCopula,
    "FGM": ot.FarlieGumbelMorgensternCopula,
    "Plackett": ot.PlackettCopula,
    "Galambos": ot.GalambosCopula,
}


def build_peer_calls(copula):
    """Map each peer, and then each method, to a function of the job's input."""
    name, values = type(getattr(copula, "base", copula)).__name__, list(copula.params.values())
    if hasattr(pv.BicopFamily, name.lower()):
        family, threads = getattr(pv.BicopFamily, name.lower()), {"num_threads": get_thread_count()}
        model = pv.Bicop.from_family(family, getattr(copula, "degrees", 0), np.array(values)[:, None])
        calls = {"pdf": model.pdf, "cdf": model.cdf, "h_inverse": model.hinv1}
        fit = partial(pv.Bicop.from_family(family, model.rotation).fit)
        return {
            "pyvinecopulib": calls | {"sample": model.sample, "fit": fit},
            "threaded": {k: partial(f, **threads) for k, f in calls.items()},
        }
    peer_class = getattr(rcopula, f"{name}Copula")
    model = peer_class(*values)
    calls = {"pdf": model.pdf, "cdf": model.cdf, "sample": model.rvs}
    calls["h_inverse"] = lambda w: rcopula.inverse_rosenblatt(model, w)[:, 1]
    peers = {"rcopula": calls | {"fit": partial(rcopula.fit, peer_class(), estimate_variance=False)}}
    if name in OPENTURNS_FAMILIES:
        openturns_model = OPENTURNS_FAMILIES[name](*values)
        peers["openturns"] = {
            "pdf": openturns_model.computePDF,
            "cdf": openturns_model.computeCDF,
            "sample": openturns_model.getSample,
        }
    return peers


def measure_speed_ratio(copula, method, size):
    u = sklar.pseudo_obs(copula.sample(size, rng=1))
    sklar_function = partial(sklar.fit_copula, family=copula) if method == "fit" else getattr(copula, method)
    peers = {
        peer: partial(partial, calls[method])
        for peer, calls in build_peer_calls(copula).items()
        if method in calls
    }
    trial_input, full_input = (min(size, 200), size) if method == "sample" else (u[:200], u)

    def is_accurate(values):
        return method in ("fit", "sample") or np.allclose(
            np.ravel(values), sklar_function(trial_input), rtol=1e-6, atol=1e-6
        )

    job = create_peer_job(method, sklar_function, peers, trial_input, full_input, is_accurate)
    job.sklar_call()
    peer_seconds = [measure_seconds(call, BUDGET_SECONDS) for call in job.peers.values()]
    return (
        f"{min(peer_seconds) / measure_seconds(job.sklar_call, BUDGET_SECONDS):.1f}×" if peer_seconds else ""
    )


def tabulate_ratios(point_count, row_count):
    sizes = dict.fromkeys(["pdf", "cdf", "h_inverse", "sample"], point_count) | {"fit": row_count}
    ratios = [
        [repr(copula), *(measure_speed_ratio(copula, *item) for item in sizes.items())] for copula in COPULAS
    ]
    return Table(
        f"{point_count:,} points; fits of {row_count:,} rows",
        ["copula", *sizes],
        ratios,
        ["A ratio below 1 means that a peer is faster."],
    )


def tables(point_count=30_000, row_count=2000):
    warnings.simplefilter("ignore")
    return [tabulate_ratios(point_count, row_count), tabulate_ratios(100, 500)]
