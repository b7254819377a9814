"""Optimal design.

Each reference case is written as a user would write it, with SciPy's distributions and the general `Model`,
and solved from scratch to a certified efficiency of 0.99999. No Python package does this job, so there is no
peer. The note gives the number of points, the certified efficiency and the error in the criterion's value.
Standard errors and power are compared with simulated and refitted trials.
"""

import time
from functools import partial
from statistics import median

import numpy as np
from scipy import special, stats

from benchmarks.areas._design_cases import REFERENCE, build_criterion, build_model, build_three_factor_model
from benchmarks.timing import format_duration, measure_seconds
from sklar import Clayton, design
from sklar.results import Table

PEERS = []
COLUMNS = ["job", "sklar", "note"]
MAX_REPEATED_SECONDS = 3


def time_call(call):
    """Return the result and the best wall time. A slow call runs once, including any loading of compiled code."""
    start, result = time.perf_counter(), call()
    seconds = time.perf_counter() - start
    return result, seconds if seconds > MAX_REPEATED_SECONDS else min(seconds, measure_seconds(call))


def time_design(name, model, criterion=None, expected_value=None, **options):
    optimum, seconds = time_call(partial(design.optimal, model, criterion=criterion, **options))
    note = f"{len(optimum.points)} points, efficiency ≥ 1 − {max(1 - optimum.efficiency_bound, 1e-9):.0e}"
    if expected_value is not None:
        note += f", value error {abs(optimum.value - expected_value):.0e}"
    return name, seconds, note


def tabulate_timings(title, timings, max_seconds=None):
    durations = [seconds for _, seconds, _ in timings]
    summary = f"Median {format_duration(median(durations))}, longest {format_duration(max(durations))}."
    rows = [[name, format_duration(seconds), note] for name, seconds, note in timings]
    if max_seconds is None:
        return Table(title, COLUMNS, rows, [summary])
    rows = [[*row, seconds < max_seconds] for row, seconds in zip(rows, durations, strict=True)]
    return Table(f"{title}, against a target of {max_seconds} s", [*COLUMNS, "met"], rows, [summary])


def compute_penalty(x, p):
    """Compute 1 / (P(efficacy) P(no toxicity))."""
    return 1 / (special.expit(p["b10"] + p["b11"] * x) * special.expit(-p["b20"] - p["b21"] * x))


def time_constrained_designs():
    model, toxicity_limit = design.ready.binary(), design.MeanLimit("toxicity", maximum=0.25)
    dose_limit, placebo = design.Region("toxicity", maximum=0.5), design.WeightLimit(0, minimum=0.6)
    budget = design.MeanLimit(lambda x, p: 50 + 20 * x, maximum=80)
    weight_limit = design.WeightLimit(minimum=0.01, maximum=0.15)
    combination = design.Model(
        lambda x, p: stats.bernoulli(special.expit(p["a"] + x @ p["b"] + p["c"] * x.prod(axis=1))),
        {"a": -2, "b": [3, 2], "c": 1},
        [(0, 1)] * 2,
    )
    return [
        time_design("mean toxicity", model, constraints=toxicity_limit),
        time_design("toxicity at each dose", model, constraints=dose_limit),
        time_design("budget", model, constraints=budget),
        time_design("penalty", model, cost=compute_penalty),
        time_design("weights on 21 doses", model, space=np.linspace(0, 10, 21), constraints=weight_limit),
        time_design(
            "toxicity, placebo and penalty",
            model,
            constraints=[toxicity_limit, dose_limit, placebo],
            cost=compute_penalty,
        ),
        time_design(
            "two drugs in a disc",
            combination,
            constraints=design.Region(lambda x, p: (x**2).sum(axis=1) <= 1),
        ),
    ]


def time_diagnosis(theta):
    def get_error_message():
        try:
            design.optimal(design.ready.fedorov(Clayton(theta)))
        except ValueError as error:
            return str(error)
        raise AssertionError(f"Clayton({theta}) was not diagnosed.")

    message, seconds = time_call(get_error_message)
    return f"Fedorov's model under Clayton({theta})", seconds, message.partition(":")[0]


def time_exact_designs():
    optimum, rows = design.optimal(model := design.ready.weibull()), []
    for run_count in (5, 30):
        schedule, seconds = time_call(partial(optimum.optimize_schedule, run_count))
        efficiencies = [
            design.efficiency(model, plan, optimum) for plan in (schedule, optimum.round(run_count))
        ]
        note = "efficiency {:.4f}, against {:.4f} by rounding".format(*efficiencies)
        rows.append((f"Weibull, {run_count} runs", seconds, note))
    return rows


def tabulate_precision(replicate_count=200):
    model = design.Model(
        lambda x, p: stats.Binomial(n=1, p=special.expit(p["a"] + p["b"] * x)), {"a": -2, "b": 0.5}
    )
    plan, rows = design.Design([1, 7]), []
    functions = {"median": lambda p: -p["a"] / p["b"]}
    for null in (3, 3.5):
        schedule = plan.round(design.compute_sample_size(model, plan, functions["median"], null=null))
        fits = [
            model.with_params(a=a, b=b)
            for a, b in design.rehearse(model, schedule, replicate_count, rng=0).estimates
        ]
        medians = np.array([functions["median"](fit.params) for fit in fits])
        predicted, *errors = (
            design.standard_errors(m, schedule, functions=functions)["median"] for m in [model, *fits]
        )
        power = design.compute_power(model, schedule, functions["median"], null=null)
        rejection_rate = np.mean(np.abs(medians - null) > special.ndtri(0.975) * np.array(errors))
        rows.append([null, schedule.runs, predicted, medians.std(), power, rejection_rate])
    columns = ["null", "runs", "predicted stderr", "simulated stderr", "predicted power", "simulated power"]
    note = (
        f"The s.e. of the simulated power is {(0.8 * 0.2 / replicate_count) ** 0.5:.2f}, and that of the simulated "
        f"stderr {(2 * replicate_count) ** -0.5:.0%} of its value."
    )
    return Table(
        f"A logistic model's median dose of 4, in {replicate_count} simulated trials", columns, rows, [note]
    )


def tables():
    cases = [
        time_design(
            case["name"],
            build_model(case["model"]),
            build_criterion(case["criterion"]),
            case["criterion_value"],
        )
        for case in REFERENCE["cases"]
    ]
    boxes = [
        time_design(f"two {kind} responses, D", build_three_factor_model(kind))
        for kind in ("binary", "continuous")
    ]
    return [
        tabulate_timings("The reference cases", cases),
        tabulate_timings("Three factors and ten parameters", boxes),
        tabulate_timings("Constraints and costs in dose finding", time_constrained_designs(), 2),
        tabulate_timings("Infinite information", [time_diagnosis(theta) for theta in (-0.3, -0.4)], 2),
        tabulate_timings("Exact designs", time_exact_designs()),
        tabulate_precision(),
    ]
