"""Calibration of tests and intervals.

Each row simulates many data sets from a known model. A test at the 5% level should reject 5% of them, and a 95%
interval should cover the truth in 95%. The error is one Monte Carlo standard error at that rate, so about one
row in twenty should be more than two errors away. Tests use 19 replicates, or 39 or 99 where they are cheap: the number
affects their power, not their size. "Rounded" data have 30 equally likely values in each column, and "coarse"
data have 4 in the first column and 6 in the second.
"""

from functools import partial

import joblib
import numpy as np
from scipy import stats

import sklar
from sklar.numerics.parallel.jobs import run_replicates
from sklar.results import Table

PEERS: list[str] = []

CLAYTON, GUMBEL, FRANK = sklar.Clayton(2.0), sklar.Gumbel(1.5), sklar.Frank(4.0)
LEVELS = {"no ties": None, "rounded": (30, 30), "coarse": (4, 6)}
CLAIMS = sklar.Joint(GUMBEL, [stats.weibull_min(1.5), stats.lognorm(0.8)])


def run_rejection_trial(test, copula, row_count, levels, rng):
    x = copula.sample(row_count, rng)
    return test(x if levels is None else np.ceil(x * levels), rng=rng).pvalue <= 0.05


def bind_gof_test(family, **options):
    return lambda x, rng: sklar.gof(x, family, rng=rng, **options)


def iterate_size_cases():
    """Yield (test name, model name, row count, ties, trial count, trial)."""
    independence, exchangeability, symmetry = (
        partial(test, replicates=39)
        for test in (sklar.independence_test, sklar.exchangeability_test, sklar.radial_symmetry_test)
    )
    tests = [
        ("gof, bootstrap", bind_gof_test(sklar.Clayton, replicates=19), CLAYTON, 200),
        ("gof, multiplier", bind_gof_test(sklar.Gumbel, replicates=99, method="multiplier"), GUMBEL, 500),
        ("independence", independence, sklar.Independence(), 100),
        ("exchangeability", exchangeability, CLAYTON, 200),
        ("radial symmetry", symmetry, FRANK, 200),
    ]
    for name, test, copula, row_count in tests:
        for ties, levels in LEVELS.items():
            trial_count = 100 if ties == "coarse" else 300
            yield (
                name,
                repr(copula),
                row_count,
                ties,
                trial_count,
                partial(run_rejection_trial, test, copula, row_count, levels),
            )
    multivariate = sklar.Gaussian(0.4, dim=5)
    vine = sklar.Vine.d_vine([[CLAYTON, GUMBEL], [sklar.Frank(2.0)]])
    for name, copula, family in [
        (repr(multivariate), multivariate, sklar.Gaussian),
        ("Vine of 3 columns", vine, wrap_as_fit(vine)),
    ]:
        trial = partial(run_rejection_trial, bind_gof_test(family, replicates=19), copula, 200, None)
        yield "gof, bootstrap", name, 200, "no ties", 80, trial


def wrap_as_fit(copula):
    """Wrap `copula` as a fit, whose parameters `gof` will estimate."""
    return sklar.Fit(copula, np.nan, 200, len(copula.params))


def is_in_wald_interval(fit, name, true_value):
    return abs(fit.params[name] - true_value) < 1.96 * fit.stderr[name]


def is_in_interval(interval, true_value):
    return interval[0] < true_value < interval[1]


def run_rank_wald_trial(rng):
    return is_in_wald_interval(
        sklar.fit_copula(sklar.pseudo_obs(CLAYTON.sample(300, rng)), sklar.Clayton), "theta", 2
    )


def run_bootstrap_trial(rng):
    x = CLAYTON.sample(300, rng)
    return is_in_interval(sklar.bootstrap(x, sklar.Clayton, replicates=99, rng=rng).intervals["theta"], 2)


def run_credible_interval_trial(transform, rng):
    return is_in_interval(
        sklar.fit_bayes(transform(CLAYTON.sample(300, rng)), sklar.Clayton).interval()["theta"], 2
    )


def run_joint_fit_trial(method, rng):
    x = CLAIMS.sample(300, rng)
    table = {"x": np.minimum(x[:, 0], 1.4), "y": x[:, 1], "flag": x[:, 0] > 1.4}
    fit = sklar.fit_joint(
        table, sklar.Gumbel, ["weibull_min", "lognorm"], method=method, censored={"x": "flag"}
    )
    return is_in_wald_interval(fit, "theta", 1.5)


def run_regression_trial(rng):
    z = rng.standard_normal(300)
    u = sklar.pseudo_obs(sklar.Clayton(np.exp(0.5 + 0.5 * z)).sample(1, rng)[0])
    return is_in_wald_interval(sklar.fit_regression(u, sklar.Clayton, z), "theta.0", 0.5)


def iterate_coverage_cases():
    claims, clayton = "Gumbel(theta=1.5), Weibull and lognormal", repr(CLAYTON)
    for name, model, data, trial_count, trial in [
        ("fit_copula ± 1.96 errors", clayton, "ranks", 1000, run_rank_wald_trial),
        ("bootstrap, 99 resamples", clayton, "ranks", 150, run_bootstrap_trial),
        ("fit_bayes", clayton, "known margins", 200, partial(run_credible_interval_trial, np.asarray)),
        ("fit_bayes", clayton, "ranks", 200, partial(run_credible_interval_trial, sklar.pseudo_obs)),
        ("fit_joint, MLE ± 1.96 errors", claims, "19% censored", 80, partial(run_joint_fit_trial, "mle")),
        ("fit_joint, IFM ± 1.96 errors", claims, "19% censored", 80, partial(run_joint_fit_trial, "ifm")),
        ("fit_regression slope ± 1.96 errors", "Clayton, log link", "ranks", 300, run_regression_trial),
    ]:
        yield name, model, 300, data, trial_count, trial


def run_study(title, headers, cases, nominal_rate, trial_fraction):
    results, outlier_count = [], 0
    for seed, (*labels, trial_count, trial) in enumerate(cases):
        count = round(trial_fraction * trial_count)
        rate, stderr = (
            np.mean(run_replicates(trial, count, seed)),
            np.sqrt(nominal_rate * (1 - nominal_rate) / count),
        )
        outlier_count += abs(rate - nominal_rate) > 2 * stderr
        results.append([*labels, count, f"{rate:.1%}", f"{stderr:.1%}"])
    note = f"{outlier_count} of {len(results)} rows are more than two errors from {nominal_rate:.0%}."
    return Table(
        title, [headers[0], "model", "rows", "data", "data sets", headers[1], "error"], results, [note]
    )


def tables(trial_fraction=1.0):
    with joblib.parallel_config(backend="loky"):  # the trials are too short to release the GIL
        return [
            run_study(
                "True models rejected at the 5% level",
                ("test", "rejected"),
                iterate_size_cases(),
                0.05,
                trial_fraction,
            ),
            run_study(
                "Coverage of 95% intervals",
                ("interval", "covered"),
                iterate_coverage_cases(),
                0.95,
                trial_fraction,
            ),
        ]
