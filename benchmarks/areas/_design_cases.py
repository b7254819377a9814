"""Design problems for benchmarks and tests, written as a user would: with SciPy's distributions and no ready model."""

import json
from pathlib import Path

import numpy as np
from scipy import special, stats

import sklar
from sklar import design

REFERENCE = json.loads((Path(__file__).parents[2] / "tests" / "reference" / "design.json").read_text())


def get_family(name):
    return getattr(sklar, name.capitalize())


def build_fedorov_response(spec):
    def compute_response(x, p):
        copula = get_family(spec["copula"])(*([p["alpha"]] if "alpha" in p else []))
        first = stats.norm(p["b1"] + p["b2"] * x + p["b3"] * x**2)
        return sklar.Joint(copula, [first, stats.norm(p["b4"] * x + p["b5"] * x**3 + p["b6"] * x**4)])

    return compute_response


def build_dose_joint(copula, x, p):
    probabilities = special.expit(p["b10"] + p["b11"] * x), special.expit(p["b20"] + p["b21"] * x)
    return sklar.Joint(copula.rotate(180), [stats.bernoulli(probability) for probability in probabilities])


def build_binary_response(spec):
    return lambda x, p: build_dose_joint(get_family(spec["copula"])(p["alpha"]), x, p)


def build_binary_mixture_response(spec):
    def compute_response(x, p):
        tau = special.expit(p["alpha1"] * x - np.log(19))
        members = [get_family(name).from_tau(tau) for name in spec["copula"]]
        return build_dose_joint(sklar.Mixture(members, weights=[p["alpha2"], 1 - p["alpha2"]]), x, p)

    return compute_response


def build_weibull_response(spec):
    def compute_response(x, p):
        total_rate, margins = np.exp(-p["theta0"] - p["theta3"] * x), []
        for cutoff, nu1, nu2 in zip(spec["cutoffs"], (0, p["nu1"]), (0, p["nu2"]), strict=True):
            scaled_time, second_stage_rate = (
                cutoff ** p["kappa"],
                np.exp(-p["theta0"] - (p["theta2"] + nu1) * x),
            )
            second_stage_term = (
                (p["beta2"] + nu2)
                * scaled_time
                * special.exprel((total_rate - second_stage_rate) * scaled_time)
            )
            margins.append(stats.bernoulli(np.exp(-total_rate * scaled_time) * (1 + second_stage_term)))
        return sklar.Joint(sklar.Khoudraji(sklar.Clayton(p["alpha1"]), p["alpha2"], p["alpha3"]), margins)

    return compute_response


def build_model(spec):
    response_builders = {
        "fedorov": build_fedorov_response,
        "binary": build_binary_response,
        "binary_mixture": build_binary_mixture_response,
        "weibull": build_weibull_response,
    }
    return design.Model(response_builders[spec["kind"]](spec), spec["parameters"], tuple(spec["space"]))


def build_criterion(spec):
    if spec["type"] == "DA":
        return design.DA(np.transpose(spec["A_transposed"]))
    return design.Ds(*spec["interest"]) if spec["type"] == "Ds" else design.D()


def build_three_factor_model(kind):
    """Build a model of two responses with four coefficients each, and two more parameters."""

    def compute_response(x, p):
        first, second = (p[name][0] + x @ p[name][1:] for name in ("b1", "b2"))
        if kind == "binary":
            copula = sklar.Clayton(np.exp(p["a"] + p["b"] * x[:, 0]))
            return sklar.Joint(copula, [stats.bernoulli(special.expit(eta)) for eta in (first, second)])
        margins = [stats.norm(4 * special.expit(first)), stats.gamma(p["b"] + 3, scale=np.exp(second))]
        return sklar.Joint(sklar.Gumbel(p["a"] + 1), margins)

    params = {"b1": [0.5, 2, -1.5, 1], "b2": [-0.5, 1, 2.5, -1], "a": 0.7, "b": 0.4}
    return design.Model(compute_response, params, [(-1, 1)] * 3)
