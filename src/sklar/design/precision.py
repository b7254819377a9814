"""Asymptotic standard errors under a design, and the sample size for a requested precision."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from sklar.design.designs import Design, Schedule
from sklar.design.estimability import EstimableSubspace
from sklar.design.model import Model
from sklar.design.quantities import ParameterQuantity, linearize_quantity
from sklar.design.validation import MAX_RUN_COUNT, to_finite_array, validate_run_count, validate_type
from sklar.numerics.types import FloatArray

type ParameterFunctions = Mapping[str, ParameterQuantity]


def standard_errors(
    model: Model,
    design: Design,
    runs: int | None = None,
    *,
    names: Sequence[str] | None = None,
    functions: ParameterFunctions | None = None,
) -> dict[str, float]:
    """Compute large-sample standard errors: from M⁻¹ / runs, and for functions by the delta method.

    Args:
        model: The model, evaluated at its guess.
        design: A design or a schedule.
        runs: The number of trials. It is optional for a `Schedule`.
        names: The parameters to report; all by default, unless `functions` is given.
        functions: Smooth functions of `p` to report, by name, such as `{"ed50": lambda p: -p["b0"] / p["b1"]}`.

    Returns:
        Standard errors by name, in the units of each quantity. The entries of a vector are named like `beta[0]`.

    Raises:
        ValueError: If the design cannot estimate one of the quantities.
    """
    run_count, functions = resolve_run_count(design, runs), _validate_functions(functions, model)
    requested = [names] if isinstance(names, str) else list(names or ([] if functions else model.names))
    gradients = [_linearize_entries(name, model, functions) for name in [*requested, *functions]]
    columns = {entry: column for entries in gradients for entry, column in entries.items()}
    factor = compute_covariance_factor(model, design, np.transpose(list(columns.values())))
    return dict(zip(columns, (np.linalg.norm(factor, axis=0) / np.sqrt(run_count)).tolist(), strict=True))


def runs_needed(
    model: Model, design: Design, stderr: Mapping[str, float], *, functions: ParameterFunctions | None = None
) -> int:
    """Compute the sample size that achieves the requested standard errors.

    Args:
        model: The model, evaluated at its guess.
        design: The proportions in which the runs are allocated.
        stderr: The largest acceptable standard errors, by the name of a parameter or of one of `functions`.
        functions: Smooth functions of `p`, by name.

    Returns:
        The smallest sufficient number of runs, and at least one for each point of the design.

    Raises:
        ValueError: If the design cannot estimate one of the quantities, or more than 1e12 runs are needed.
    """
    if not isinstance(stderr, Mapping) or not stderr:
        raise ValueError(f"stderr must be a dict of standard errors by parameter name, not {stderr!r}.")
    functions = _validate_functions(functions, model)
    limits = {name: to_finite_array(limit, f"stderr[{name!r}]") for name, limit in stderr.items()}
    if not all(limit.ndim == 0 and limit > 0 for limit in limits.values()):
        raise ValueError(f"stderr must hold a positive number for each name, not {dict(stderr)}.")
    entries = [
        (limits[name], g) for name in limits for g in _linearize_entries(name, model, functions).values()
    ]
    factor = compute_covariance_factor(model, design, np.transpose([gradient for _, gradient in entries]))
    with np.errstate(all="ignore"):
        runs = (np.linalg.norm(factor, axis=0) / [limit for limit, _ in entries]) ** 2
    if runs.max() > MAX_RUN_COUNT:
        raise ValueError(
            f"stderr={dict(stderr)} needs more than {MAX_RUN_COUNT:.0e} runs: allow larger errors."
        )
    # Without the tolerance, rounding error would turn an exact 100 into 101.
    return max(math.ceil(runs.max() * (1 - 1e-9)), int(np.count_nonzero(design.weights)))


def resolve_run_count(design: Design, runs: int | None) -> int:
    """Validate `runs`, which defaults to the size of a schedule."""
    return validate_run_count(design.runs if runs is None and isinstance(design, Schedule) else runs)


def compute_covariance_factor(model: Model, design: Design, gradients: FloatArray) -> FloatArray:
    """Return F such that Fᵀ F is the covariance, for one trial, of quantities with the columns of `gradients`."""
    subspace = EstimableSubspace.from_information(validate_type(design, Design, "design").information(model))
    subspace.require_estimable(
        gradients, model.names, "this design", "add points to it, or request other parameters"
    )
    return subspace.basis.T @ gradients


def _validate_functions(functions: ParameterFunctions | None, model: Model) -> ParameterFunctions:
    validate_type(model, Model, "model")
    if functions is not None and not isinstance(functions, Mapping):
        raise ValueError(f"functions must be a dict of functions of p by name, not {functions!r}.")
    if duplicates := [name for name in functions or {} if name in model.params]:
        raise ValueError(
            f"functions and the model's parameters both have an entry {duplicates[0]!r}: rename one."
        )
    return functions or {}


def _linearize_entries(name: str, model: Model, functions: ParameterFunctions) -> dict[str, FloatArray]:
    """Return the gradient of each entry of a parameter or a function, by the entry's name."""
    gradients = linearize_quantity(functions.get(name, name), model, f"functions[{name!r}]")[1].T
    if name not in functions:
        return {model.names[index]: row for index, row in zip(model.positions(name), gradients, strict=True)}
    return {f"{name}[{index}]" if len(gradients) > 1 else name: row for index, row in enumerate(gradients)}
