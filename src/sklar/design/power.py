"""Large-sample power and sample size of the Wald test for any function of the parameters."""

import bisect
from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, chndtr, ndtr, ndtri

from sklar.core.validation import validate_choice, validate_probability
from sklar.design.designs import Design
from sklar.design.model import Model
from sklar.design.precision import compute_covariance_factor, resolve_run_count
from sklar.design.quantities import ParameterQuantity, linearize_quantity
from sklar.design.validation import MAX_RUN_COUNT, to_finite_array, validate_type

type Alternative = Literal["two-sided", "less", "greater"]

_MAX_NONCENTRALITY = 1e6  # the power is 1 long before this, and SciPy's series is slow beyond it


def compute_power(
    model: Model,
    design: Design,
    quantity: ParameterQuantity,
    runs: int | None = None,
    *,
    null: ArrayLike = 0,
    alpha: float = 0.05,
    alternative: Alternative = "two-sided",
) -> float:
    """Compute the large-sample power of the Wald test that a quantity equals `null`.

    Args:
        model: The model, whose guess gives the true parameters.
        design: A design or a schedule.
        quantity: The name of a parameter, or a function of `p`. A vector is tested jointly.
        runs: The number of trials. It is optional for a `Schedule`.
        null: The value of the quantity under the null hypothesis.
        alpha: The size of the test.
        alternative: "two-sided", or for a single quantity "less" or "greater" than `null`.

    Returns:
        The probability of rejecting the null hypothesis.

    Raises:
        ValueError: If the design cannot estimate the quantity, or the entries of a vector are redundant.
    """
    power_function = _build_power_function(model, design, quantity, null, alpha, alternative)
    return power_function(resolve_run_count(design, runs))


def compute_sample_size(
    model: Model,
    design: Design,
    quantity: ParameterQuantity,
    power: float = 0.8,
    *,
    null: ArrayLike = 0,
    alpha: float = 0.05,
    alternative: Alternative = "two-sided",
) -> int:
    """Compute the number of trials at which the test of `compute_power` has the requested power.

    Args:
        model: The model, whose guess gives the true parameters.
        design: The proportions in which the runs are allocated.
        quantity: The name of a parameter, or a function of `p`. A vector is tested jointly.
        power: The lowest acceptable power.
        null: The value of the quantity under the null hypothesis.
        alpha: The size of the test.
        alternative: "two-sided", or for a single quantity "less" or "greater" than `null`.

    Returns:
        The smallest sufficient number of runs, and at least one for each point of the design.

    Raises:
        ValueError: If more than 1e12 runs are needed, or as in `compute_power`.
    """
    power = validate_probability(power, "power", 0.8)
    power_function = _build_power_function(model, design, quantity, null, alpha, alternative)
    if power_function(MAX_RUN_COUNT) < power:
        raise ValueError(
            f"power={power} needs more than {MAX_RUN_COUNT:.0e} runs: at the guess, the quantity is too close to "
            f"null={null!r}, or on the wrong side of it for alternative={alternative!r}."
        )
    point_count = int(np.count_nonzero(design.weights))
    return bisect.bisect_left(range(MAX_RUN_COUNT), power, lo=point_count, key=power_function)


def _build_power_function(
    model: Model, design: Design, quantity: ParameterQuantity, null: ArrayLike, alpha: float, alternative: str
) -> Callable[[int], float]:
    """Return the power as a function of the number of trials."""
    alpha = validate_probability(alpha, "alpha")
    validate_choice(alternative, "alternative", ["two-sided", "less", "greater"])
    values, gradients = linearize_quantity(quantity, validate_type(model, Model, "model"), "quantity")
    null_values, count = to_finite_array(null, "null").ravel(), len(values)
    if len(null_values) not in (1, count):
        raise ValueError(f"null must have the {count} values of quantity, or one, not {len(null_values)}.")
    factor = compute_covariance_factor(model, design, gradients)
    errors = np.linalg.norm(factor, axis=0)
    if np.linalg.matrix_rank(factor / errors, tol=1e-7) < count:
        raise ValueError(
            f"The {count} entries of quantity are linearly dependent: remove the redundant ones."
        )
    effects = (values - null_values) / errors
    if alternative == "two-sided":
        noncentrality = np.sum(np.linalg.lstsq((factor / errors).T, effects)[0] ** 2)
        critical_value = chdtri(count, alpha)
        return lambda runs: float(
            1 - chndtr(critical_value, count, min(runs * noncentrality, _MAX_NONCENTRALITY))
        )
    if count > 1:
        raise ValueError(f"alternative={alternative!r} needs a single quantity, not {count}.")
    effect = effects[0] if alternative == "greater" else -effects[0]
    return lambda runs: float(ndtr(np.sqrt(runs) * effect + ndtri(alpha)))
