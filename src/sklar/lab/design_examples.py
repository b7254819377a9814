"""The models of `sklar.design.ready`, with the meaning of each parameter."""

from collections.abc import Mapping
from dataclasses import dataclass

#: Stands for all the parameters of the copula that the user selects.
COPULA_PARAMETERS = "copula"


@dataclass(frozen=True)
class DesignExample:
    """A ready model. `initial_selection` is the parameters of interest, and `limited_response` an unwanted event."""

    title: str
    description: str
    parameters: Mapping[str, str]
    initial_selection: tuple[str, ...]
    limited_response: str | None = None


_COPULA = {COPULA_PARAMETERS: "the copula's parameters; a single one is named alpha"}
_POLYNOMIALS = {
    "b1": "constant of the first mean",
    "b2": "coefficient of x in the first mean",
    "b3": "coefficient of x² in the first mean",
    "b4": "coefficient of x in the second mean",
    "b5": "coefficient of x³ in the second mean",
    "b6": "coefficient of x⁴ in the second mean",
}
_DOSE_RESPONSE = {
    "b10": "log-odds of efficacy at dose 0",
    "b11": "their increase per unit of dose",
    "b20": "log-odds of toxicity at dose 0",
    "b21": "their increase per unit of dose",
}
_DAMAGE = {
    "theta0": "minus the log of the damage rates at stress 0",
    "theta2": "effect of stress on the first component's rate",
    "theta3": "effect of stress on the total rate",
    "nu1": "the second component's difference in theta2",
    "nu2": "the second component's difference in beta2",
    "beta2": "rate at which the first component's damage switches to its own rate",
    "kappa": "Weibull shape",
}
_KHOUDRAJI = {
    "alpha1": "Clayton's parameter",
    "alpha2": "the copula's asymmetry in the first component",
    "alpha3": "the copula's asymmetry in the second component",
}
_MIXTURE = {"alpha1": "increase of logit(tau) per unit of dose", "alpha2": "weight of the first family"}
_DOSE_DESCRIPTION = "A patient gets a dose x from 0 to 10, and shows efficacy, toxicity, both or neither."
_STRESS_DESCRIPTION = "Two components get a stress x from 0 to 1, and each fails or survives."

#: By the model's name in `sklar.design.ready`.
EXAMPLES = {
    "fedorov": DesignExample(
        "Fedorov's two normal responses",
        "A trial at a setting x from 0 to 1 gives two normal responses, whose means are polynomials in x.",
        _POLYNOMIALS | _COPULA,
        tuple(_POLYNOMIALS),
    ),
    "binary": DesignExample(
        "Efficacy and toxicity",
        _DOSE_DESCRIPTION,
        _DOSE_RESPONSE | _COPULA,
        tuple(_DOSE_RESPONSE),
        "toxicity",
    ),
    "binary_mixture": DesignExample(
        "Discriminating between two copulas",
        _DOSE_DESCRIPTION,
        _DOSE_RESPONSE | _MIXTURE,
        ("alpha2",),
        "toxicity",
    ),
    "weibull": DesignExample(
        "Asymmetric Weibull failures",
        _STRESS_DESCRIPTION,
        _DAMAGE | _KHOUDRAJI,
        ("nu1", "nu2", "alpha2", "alpha3"),
    ),
    "weibull_native": DesignExample(
        "Weibull failures, native dependence", _STRESS_DESCRIPTION, _DAMAGE, ("nu1", "nu2")
    ),
}
