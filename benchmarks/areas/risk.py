"""Risk measures and intervals: accuracy and coverage.

The expected shortfall is compared with closed forms over three seeds, beside the tail mean of as many plain Monte
Carlo rows. Coverage is the share of simulated data sets whose 95% interval holds the true value, with its standard
error. Each interval here uses 39 models, the fewest that 95% allows: more make its ends steadier, not wider.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from joblib import parallel_config
from scipy import integrate, optimize, special, stats

import sklar
from sklar.numerics.parallel.jobs import map_jobs
from sklar.results import Table

PEERS = []
LEVEL, REPLICATE_COUNT = 0.995, 39
CLAIMS = sklar.Joint(sklar.Gumbel(2), {"a": stats.lognorm(0.7), "b": stats.gamma(3)})
CLAIM_QUANTITIES = (
    "joint exceedance probability",
    "99% value at risk",
    "99% expected shortfall",
    "99% quantile",
    "return period",
)
PAIRS = sklar.Joint(sklar.Gaussian(0.7), {"x": stats.norm(), "y": stats.norm()})


def compute_lomax_shortfall(index):
    value = stats.lomax(index).ppf(LEVEL)
    return value + (1 + value) / (index - 1)


def compute_independent_shortfall(index):
    """Compute the shortfall of two independent Lomax variables, from E[(L - v)+] = E[L] - E[min(L, v)]."""

    def compute_sf(total):
        half = integrate.quad(
            lambda x: index * (1 + x) ** (-index - 1) * (1 + total - x) ** -index, 0, total / 2
        )[0]
        return 2 * half + (1 + total / 2) ** (-2 * index)

    value = optimize.brentq(lambda total: compute_sf(total) - (1 - LEVEL), 1, 1e4)
    return value + (2 / (index - 1) - integrate.quad(compute_sf, 0, value, limit=200)[0]) / (1 - LEVEL)


def list_shortfall_cases():
    """Yield a name, a model, the arguments of `risk`, and the true shortfall."""
    for index in (1.1, 1.5, 3):
        margin, single = stats.lomax(index), compute_lomax_shortfall(index)
        pair, triple = (
            sklar.Joint(sklar.Independence(), [margin] * 2),
            sklar.Joint(sklar.Gumbel(2, dim=3), [margin] * 3),
        )
        yield f"Lomax({index}), last of three dependent columns", triple, {"weights": [0, 0, 1]}, single
        yield (
            f"Lomax({index}), sum of two independent columns",
            pair,
            {},
            compute_independent_shortfall(index),
        )
        yield (
            f"Lomax({index}), excess of loss",
            pair,
            {"loss": lambda x: np.maximum(x[:, 1] - 2, 0)},
            single - 2,
        )


def tabulate_shortfall_errors(seed_count=3):
    rows = []
    for name, model, options, truth in list_shortfall_cases():
        estimates = [model.risk(level=LEVEL, rng=seed, **options) for seed in range(seed_count)]
        plain = [
            sklar.compute_risk(model.sample(risk.n, rng=seed), level=LEVEL, **options)
            for seed, risk in enumerate(estimates)
        ]
        errors = (
            max(abs(risk.expected_shortfall / truth - 1) for risk in risks) for risks in (estimates, plain)
        )
        rows.append([name, truth, *(f"{error:.2%}" for error in errors)])
    header = ["loss", "true shortfall", "largest error", "with plain Monte Carlo"]
    return Table(f"Expected shortfall at {LEVEL}", header, rows)


class CoverageCase(NamedTuple):
    """`run(rng)` fits a simulated data set, and returns an interval for each of `truths`."""

    name: str
    run: Callable
    truths: dict
    trial_count: int


def run_margin_trial(distribution, row_count, rng):
    choice = sklar.fit_margin(distribution.rvs(row_count, random_state=rng))
    return choice.compute_interval(lambda margin: [margin.ppf(0.99)], replicates=REPLICATE_COUNT, rng=rng)


def run_extreme_value_trial(distribution, years, events_per_year, rng):
    if events_per_year:
        values = distribution.rvs(rng.poisson(years * events_per_year), random_state=rng)
        fit = sklar.fit_exceedances(values, 0, years=years)
    else:
        fit = sklar.fit_block_maxima(distribution.rvs(years, random_state=rng))
    return fit.compute_interval(
        lambda model: [model.margin.isf(0.01 / model.events_per_year)], replicates=REPLICATE_COUNT, rng=rng
    )


def compute_claim_statistics(model):
    """Answer the questions of `CLAIM_QUANTITIES`, with as many simulated rows as a fit uses for each drawn model."""
    risk = model.risk(level=0.99, n=2**13, totals_only=True)
    return [
        model.probability({"a": 4, "b": 7}),
        risk.value_at_risk,
        risk.expected_shortfall,
        model.quantile(0.99, columns=["a"])["a"],
        model.return_period({"a": 6, "b": 9}, "or"),
    ]


def run_claims_trial(fit_table, rng):
    fit = fit_table(CLAIMS.sample(200, rng))
    return fit.compute_interval(compute_claim_statistics, replicates=REPLICATE_COUNT, rng=rng)


def compute_incomplete_statistics(model):
    return [model.quantile(0.9, columns=["y"])["y"], model.probability({"y": 1}, given={"x": 1})]


def run_incomplete_trial(rng):
    """Drop half of the values of y, mostly where x is large."""
    table = PAIRS.sample(300, rng)
    table["y"] = table["y"].mask(rng.random(300) < special.expit(1.5 * table["x"]))
    fit = sklar.fit(table, margins="norm", copulas=["gaussian"])
    return fit.compute_interval(compute_incomplete_statistics, replicates=REPLICATE_COUNT, rng=rng)


def run_mixed_table_trial(rng):
    is_large = rng.random(300) < 0.4
    table = pd.DataFrame({"size": np.where(is_large, "large", "small"), "x": rng.normal(1.5 * is_large)})

    def compute_statistics(model):
        risk = model.risk(level=0.95, n=2**11, totals_only=True)
        return [
            model.probability({"x": 2}, given={"size": "large"}),
            risk.value_at_risk,
            risk.expected_shortfall,
        ]

    return sklar.fit(table).compute_interval(compute_statistics, rng=rng)


def compute_mixed_table_truths():
    weights, means = np.array([0.6, 0.4]), np.array([0, 1.5])
    value = optimize.brentq(lambda x: weights @ stats.norm.sf(x, means) - 0.05, 0, 5)
    shortfall = weights @ (means * stats.norm.sf(value, means) + stats.norm.pdf(value, means)) / 0.05
    return {
        "conditional probability": stats.norm.sf(0.5),
        "95% value at risk": value,
        "95% expected shortfall": shortfall,
    }


def list_coverage_cases():
    heavy_maxima, bounded_maxima = stats.genextreme(-0.2, 100, 20), stats.genextreme(0.2, 100, 20)
    margins = {
        "25 maxima, GEV shape 0.2": (heavy_maxima, 25),
        "200 lognormal values": (stats.lognorm(1), 200),
        "500 Burr values, in no candidate family": (stats.burr12(3, 0.6), 500),
    }
    for name, (distribution, row_count) in margins.items():
        run = partial(run_margin_trial, distribution, row_count)
        yield CoverageCase(f"`fit_margin`, {name}", run, {"99% quantile": distribution.ppf(0.99)}, 36)
    for shape, distribution in ((0.2, heavy_maxima), (-0.2, bounded_maxima)):
        run, truths = (
            partial(run_extreme_value_trial, distribution, 25, None),
            {"100-year level": distribution.isf(0.01)},
        )
        yield CoverageCase(f"`fit_block_maxima`, 25 years, shape {shape}", run, truths, 200)
    peaks = stats.genpareto(0.2)
    run = partial(run_extreme_value_trial, peaks, 20, 3)
    yield CoverageCase(
        "`fit_exceedances`, 3 peaks a year for 20 years", run, {"100-year level": peaks.isf(0.01 / 3)}, 200
    )
    risk = CLAIMS.risk(level=0.99)
    probability, _, _, quantile, period = compute_claim_statistics(CLAIMS)
    values = probability, risk.value_at_risk, risk.expected_shortfall, quantile, period
    truths = dict(zip(CLAIM_QUANTITIES, values, strict=True))
    fit_joint = partial(sklar.fit_joint, family=sklar.Gumbel, margins=["lognorm", "gamma"])
    yield CoverageCase("`fit_joint`, 200 pairs", partial(run_claims_trial, fit_joint), truths, 60)
    yield CoverageCase("`fit`, 200 pairs", partial(run_claims_trial, sklar.fit), truths, 50)
    truths = dict(
        zip(("90% quantile", "conditional probability"), compute_incomplete_statistics(PAIRS), strict=True)
    )
    yield CoverageCase("`fit`, 300 pairs, half of one column missing", run_incomplete_trial, truths, 30)
    name = "`fit`, 300 rows of a label and a number"
    yield CoverageCase(name, run_mixed_table_trial, compute_mixed_table_truths(), 20)


def measure_coverage(case):
    """Yield a table row for each of the case's quantities."""
    with parallel_config("loky", n_jobs=-1):
        intervals = list(map_jobs(case.run, np.random.default_rng(0).spawn(case.trial_count)))
    lower, upper = np.array([(interval.lower, interval.upper) for interval in intervals]).transpose(1, 2, 0)
    for (quantity, truth), low, high in zip(case.truths.items(), lower, upper, strict=True):
        coverage = np.mean((low <= truth) & (truth <= high))
        stderr = np.sqrt(0.95 * 0.05 / case.trial_count)
        yield [
            case.name,
            quantity,
            case.trial_count,
            f"{coverage:.0%} ± {stderr:.0%}",
            np.median((high - low) / truth),
        ]


def tables():
    yield tabulate_shortfall_errors()
    rows = [row for case in list_coverage_cases() for row in measure_coverage(case)]
    yield Table(
        "Coverage of 95% intervals",
        ["fit", "quantity", "data sets", "coverage", "median width / truth"],
        rows,
    )
