"""The three examples of Perrone, Rappold and Müller, "Ds-optimality in copula models" (2017)."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import cast

import numpy as np
from scipy.special import expit, exprel, logit

from sklar.copulas.base import Copula
from sklar.copulas.constructions.equal_tau import EqualTauMixture
from sklar.copulas.constructions.khoudraji import Khoudraji
from sklar.copulas.constructions.mixture import Mixture
from sklar.copulas.families.basic import Independence
from sklar.copulas.families.clayton import Clayton
from sklar.copulas.families.gumbel import Gumbel
from sklar.copulas.families.plackett import Plackett
from sklar.core.validation import validate_probability
from sklar.design.model import Model, ParameterValues
from sklar.joint.distribution import Joint
from sklar.margins import ParametricMargin
from sklar.numerics.types import FloatArray

__all__ = ["ASYMMETRY", "binary", "binary_mixture", "fedorov", "weibull", "weibull_native"]

#: The parameters of `weibull` that make its two components differ.
ASYMMETRY = ("nu1", "nu2", "alpha2", "alpha3")

_DOSE_RESPONSE_PARAMS = {"b10": -1, "b11": 1, "b20": -2, "b21": 0.5}
_DAMAGE_PARAMS = {"theta0": -2, "theta2": 5, "theta3": 2, "nu1": -1, "nu2": 0.1, "beta2": 0.2, "kappa": 2}
_FAILURE_THRESHOLDS = (0.8, 0.7)
_TAU_AT_ZERO_DOSE = 0.05
_DOSE_RESPONSE_NAMES, _FAILURE_NAMES = ["efficacy", "toxicity"], ["failure1", "failure2"]

# Each response function has the name of its factory, because `repr(model)` shows it.


def fedorov(copula: Copula | None = None) -> Model:
    """Build Fedorov's model: two normal responses with means b1 + b2 x + b3 x² and b4 x + b5 x³ + b6 x⁴.

    Args:
        copula: The dependence of the responses; independence by default. A single parameter is named `alpha`.

    Returns:
        A model on [0, 1] with unit variances.

    Raises:
        ValueError: If `copula` is not a copula.
    """
    copula = copula or Independence()

    def fedorov(x: FloatArray, p: ParameterValues) -> Joint:
        means = p["b1"] + p["b2"] * x + p["b3"] * x**2, p["b4"] * x + p["b5"] * x**3 + p["b6"] * x**4
        margins = [ParametricMargin("norm", {"loc": mean, "scale": 1}) for mean in means]
        return Joint(_update_copula(copula, p), margins, ["y1", "y2"])

    return Model(fedorov, {f"b{k}": 1 for k in range(1, 7)} | _get_copula_params(copula), (0, 1))


def binary(copula: Copula | None = None) -> Model:
    """Build a model of binary efficacy and toxicity, with log-odds b10 + b11 x and b20 + b21 x.

    Args:
        copula: Gives the probability of both events as C(π1, π2); `Clayton(2)` by default. A single parameter is
            named `alpha`.

    Returns:
        A model for doses in [0, 10].

    Raises:
        ValueError: If `copula` is not a copula.
    """
    copula = copula or Clayton(2)

    def binary(x: FloatArray, p: ParameterValues) -> Joint:
        return _build_dose_response_joint(_update_copula(copula, p), x, p)

    return Model(binary, _DOSE_RESPONSE_PARAMS | _get_copula_params(copula), (0, 10))


def binary_mixture(
    families: Sequence[type[Copula]] = (Clayton, Gumbel), tau_max: float = 0.9, weight: float = 0.5
) -> Model:
    """Build the model of `binary` with a mixture of two families at one Kendall's tau, which rises with the dose.

    Args:
        families: The two copula classes.
        tau_max: Kendall's tau at dose 10. It is 0.05 at dose 0, and the slope of logit(tau) is `alpha1`.
        weight: The weight of the first family, `alpha2`. `Ds("alpha2")` discriminates between the families.

    Returns:
        A model for doses in [0, 10].

    Raises:
        ValueError: If `tau_max` is not between 0 and 1.
    """
    tau_max = validate_probability(tau_max, "tau_max", 0.9)

    def binary_mixture(x: FloatArray, p: ParameterValues) -> Joint:
        taus = expit(logit(_TAU_AT_ZERO_DOSE) + p["alpha1"] * x)
        members = _build_equal_tau_members(cast(Hashable, tuple(families)), tuple(taus.tolist()))
        return _build_dose_response_joint(Mixture(members, [p["alpha2"], 1 - p["alpha2"]]), x, p)

    slope = (logit(tau_max) - logit(_TAU_AT_ZERO_DOSE)) / 10
    return Model(binary_mixture, _DOSE_RESPONSE_PARAMS | {"alpha1": slope, "alpha2": weight}, (0, 10))


def weibull(
    alpha1: float = 1.5, alpha2: float = 0.4, alpha3: float = 0.0, family: Callable[[float], Copula] = Clayton
) -> Model:
    """Build a model of two components that fail under stress, after Kim and Flournoy.

    The damages have Weibull margins and the copula `Khoudraji(family(alpha1), alpha2, alpha3)`.
    `Ds(*ASYMMETRY)` gives a design that detects whether the components differ.

    Args:
        alpha1: The parameter of the base copula.
        alpha2: Khoudraji's exponent for the first component.
        alpha3: Khoudraji's exponent for the second component.
        family: The class of the base copula.

    Returns:
        A model of two failure indicators, for a stress in [0, 1].
    """

    def weibull(x: FloatArray, p: ParameterValues) -> Joint:
        first, second, _ = _compute_failure_probabilities(x, p)
        copula = Khoudraji(family(p["alpha1"]), p["alpha2"], p["alpha3"])
        return _build_bernoulli_joint(copula, (first, second), _FAILURE_NAMES)

    return Model(weibull, _DAMAGE_PARAMS | {"alpha1": alpha1, "alpha2": alpha2, "alpha3": alpha3}, (0, 1))


def weibull_native() -> Model:
    """Build the model of `weibull` with Kim and Flournoy's own dependence, which has no further parameters.

    Returns:
        A model of two failure indicators, for a stress in [0, 1].
    """

    def weibull_native(x: FloatArray, p: ParameterValues) -> Joint:
        first, second, both = _compute_failure_probabilities(x, p)
        # The Plackett copula with the odds ratio of a 2 × 2 table reproduces that table.
        odds_ratio = both * (1 - first - second + both) / ((first - both) * (second - both))
        return _build_bernoulli_joint(Plackett(odds_ratio), (first, second), _FAILURE_NAMES)

    return Model(weibull_native, _DAMAGE_PARAMS, (0, 1))


@lru_cache(maxsize=8)  # inverting tau is slow, and most parameters do not change it
def _build_equal_tau_members(families: tuple[type[Copula], ...], taus: tuple[float, ...]) -> Sequence[Copula]:
    return EqualTauMixture(families, np.array(taus)).members


def _get_copula_params(copula: Copula) -> ParameterValues:
    if not isinstance(copula, Copula):
        raise ValueError(f"copula must be a copula, such as sklar.Clayton(2), not {copula!r}.")
    return {"alpha": next(iter(copula.params.values()))} if len(copula.params) == 1 else copula.params


def _update_copula(copula: Copula, p: ParameterValues) -> Copula:
    names = zip(copula.params, _get_copula_params(copula), strict=True)
    return copula.with_params(**{copula_name: p[model_name] for copula_name, model_name in names})


def _build_dose_response_joint(copula: Copula, x: FloatArray, p: ParameterValues) -> Joint:
    probabilities = expit(p["b10"] + p["b11"] * x), expit(p["b20"] + p["b21"] * x)
    # A copula joins the probabilities of 0, so joining those of 1 takes the survival copula.
    return _build_bernoulli_joint(copula.rotate(180), probabilities, _DOSE_RESPONSE_NAMES)


def _build_bernoulli_joint(
    copula: Copula, probabilities: Sequence[FloatArray], names: Sequence[str]
) -> Joint:
    from scipy.stats import bernoulli

    return Joint(copula, [bernoulli(probability) for probability in probabilities], names)


def _compute_failure_probabilities(
    x: FloatArray, p: ParameterValues
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Compute the probabilities that the first, the second and both components fail."""
    total_rate, first_rate, second_rate = (
        np.exp(-p["theta0"] - slope * x) for slope in (p["theta3"], p["theta2"], p["theta2"] + p["nu1"])
    )
    r, t = (threshold ** p["kappa"] for threshold in _FAILURE_THRESHOLDS)

    def compute_exceedance(
        threshold: float, span: float, switch_rate: float, later_rate: FloatArray
    ) -> FloatArray:
        return np.exp(-total_rate * threshold) * (
            1 + switch_rate * span * exprel((total_rate - later_rate) * span)
        )

    return (
        compute_exceedance(r, r, p["beta2"], first_rate),
        compute_exceedance(t, t, p["beta2"] + p["nu2"], second_rate),
        compute_exceedance(r, r - t, p["beta2"], first_rate),
    )
