"""Entry points for locally optimal, augmented, pseudo-Bayesian and maximin designs."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import validate_probability
from sklar.design.constraints import SettingQuantity
from sklar.design.criteria import Criterion, to_criterion
from sklar.design.designs import Schedule, align_schedule, validate_schedule
from sklar.design.model import Model
from sklar.design.optimal_design import OptimalDesign, RobustDesign, build_result_fields
from sklar.design.solver.exchange import ExchangeSolution, solve_design
from sklar.design.solver.grid import InformationGrid
from sklar.design.solver.objective import DesignObjective
from sklar.design.solver.problem import DesignProblem
from sklar.design.solver.restrictions import Constraints, Restrictions
from sklar.design.spaces import DesignSpace, SpaceLike, name_factors, to_design_space
from sklar.design.validation import validate_optional_weights, validate_run_count, validate_type
from sklar.numerics.types import FloatArray, FloatOrArray

type Models = Mapping[str, Model] | Sequence[Model]

_DEFAULT_EFFICIENCY = 0.99999


def optimal(
    model: Model,
    space: SpaceLike | None = None,
    criterion: Criterion | None = None,
    *,
    constraints: Constraints = (),
    cost: SettingQuantity | None = None,
    efficiency: float = _DEFAULT_EFFICIENCY,
) -> OptimalDesign:
    """Find the locally optimal design for a model at its guess.

    Args:
        model: The model of the experiment.
        space: An interval `(low, high)`, a list or dict of intervals for several factors, or an array or data frame
            of candidate settings. By default, `model.space`.
        criterion: The optimality criterion; `D()` by default.
        constraints: A `MeanLimit`, `Region` or `WeightLimit`, or a list of them.
        cost: A function of `(x, p)` that gives the positive cost or penalty of a trial at each setting. The design
            then maximises the criterion of the information per unit cost.
        efficiency: The lower bound on the efficiency to certify, between 0 and 1.

    Returns:
        The design, with its criterion value and its efficiency bound.

    Raises:
        ValueError: If no design on the space can estimate the criterion's parameters or satisfy the constraints, or
            the information for a parameter is infinite.

    Warns:
        RuntimeWarning: If the bound is below `efficiency`.
    """
    space = _resolve_space(space, validate_type(model, Model, "model"))
    problem = DesignProblem.from_restrictions(Restrictions([model], space, constraints, cost))
    return _find_local_design(problem, to_criterion(criterion), efficiency, "Optimal design")


def augment(
    model: Model,
    existing: Schedule,
    runs: int,
    space: SpaceLike | None = None,
    criterion: Criterion | None = None,
    *,
    constraints: Constraints = (),
    cost: SettingQuantity | None = None,
    efficiency: float = _DEFAULT_EFFICIENCY,
) -> OptimalDesign:
    """Find the optimal allocation of additional trials, given those already run.

    Args:
        model: The model of the experiment.
        existing: The trials already run.
        runs: The number of additional trials.
        space: The design space, as in `optimal`.
        criterion: The optimality criterion; `D()` by default.
        constraints: Constraints on the additional trials, as in `optimal`.
        cost: The cost of a trial, as in `optimal`. The total includes that of `existing`.
        efficiency: The lower bound on the efficiency to certify, between 0 and 1.

    Returns:
        The points and weights of the additional trials. Its `value` is that of all trials together, which are
        `existing + result.round(runs)`.

    Raises:
        ValueError: If `existing` and `space` differ in their number of factors, or as in `optimal`.
    """
    runs = validate_run_count(runs)
    space = _resolve_space(space, validate_type(model, Model, "model"))
    existing = align_schedule(validate_schedule(existing, "existing"), space.factors, "existing")
    space = name_factors(space, existing.factors)
    problem = DesignProblem.from_restrictions(Restrictions([model], space, constraints, cost), existing, runs)
    return _find_local_design(problem, to_criterion(criterion), efficiency, f"Best {runs} more runs")


def bayesian(
    models: Models,
    space: SpaceLike | None = None,
    criterion: Criterion | None = None,
    *,
    prior: ArrayLike | Mapping[str, float] | None = None,
    constraints: Constraints = (),
    cost: SettingQuantity | None = None,
    efficiency: float = _DEFAULT_EFFICIENCY,
) -> RobustDesign:
    """Find the pseudo-Bayesian design, which maximises the prior mean of the log-efficiency.

    Args:
        models: A list or a dict of rival models, or of one model at several guesses (see `Model.with_params`).
        space: The design space, as in `optimal`. By default, the space that all the models share.
        criterion: The optimality criterion; `D()` by default.
        constraints: Constraints as in `optimal`, which must hold under every model.
        cost: The cost of a trial, as in `optimal`. It is averaged over the models.
        prior: A non-negative weight for each model, as a list or by name; equal by default.
        efficiency: The lower bound on the efficiency to certify, between 0 and 1.

    Returns:
        The design. Its `value` is the prior mean of the criterion, if that concerns the same number of parameters
        in each model.

    Raises:
        ValueError: If `prior` does not match `models`, `space` is omitted and the models' spaces differ, or as in
            `optimal`.
    """
    named_models = to_named_models(models)
    if isinstance(prior, Mapping):
        if set(map(str, prior)) != set(named_models):
            raise ValueError(f"prior must have the keys of models: {', '.join(named_models)}.")
        prior = [{str(key): value for key, value in prior.items()}[name] for name in named_models]
    weights = validate_optional_weights(prior, len(named_models), "prior")
    restrictions = Restrictions(
        [*named_models.values()], resolve_common_space(space, named_models), constraints, cost
    )
    return _find_robust_design(
        [*named_models], restrictions, to_criterion(criterion), weights / weights.sum(), efficiency
    )


def maximin(
    models: Models,
    space: SpaceLike | None = None,
    criterion: Criterion | None = None,
    *,
    constraints: Constraints = (),
    cost: SettingQuantity | None = None,
    efficiency: float = _DEFAULT_EFFICIENCY,
) -> RobustDesign:
    """Find the design that maximises the minimum efficiency over the models.

    Args:
        models: A list or a dict of rival models, or of one model at several guesses (see `Model.with_params`).
        space: The design space, as in `optimal`. By default, the space that all the models share.
        criterion: The optimality criterion; `D()` by default.
        constraints: Constraints as in `optimal`, which must hold under every model.
        cost: The cost of a trial, as in `optimal`. It is averaged over the models.
        efficiency: The lower bound to certify on the efficiency relative to the exact maximin design.

    Returns:
        The design. Its `value` is the minimum efficiency.

    Raises:
        ValueError: If `space` is omitted and the models' spaces differ, or as in `optimal`.
    """
    named_models = to_named_models(models)
    restrictions = Restrictions(
        [*named_models.values()], resolve_common_space(space, named_models), constraints, cost
    )
    return _find_robust_design([*named_models], restrictions, to_criterion(criterion), None, efficiency)


def to_named_models(models: Models) -> dict[str, Model]:
    """Validate `models` and key them by name. The names in a list are the indices."""
    if not isinstance(models, Mapping | list | tuple) or not models:
        raise ValueError(f"models must be a list or a dict of design.Model, not {models!r}.")
    items = models.items() if isinstance(models, Mapping) else enumerate(models)
    return {str(name): validate_type(model, Model, f"models[{name!r}]") for name, model in items}


def resolve_common_space(space: SpaceLike | None, models: Mapping[str, Model]) -> DesignSpace:
    """Return `space`, or else the space that all the models share."""
    first, *others = (_resolve_space(space, model) for model in models.values())
    if not all(map(first.has_same_settings, others)):
        raise ValueError("The models have different spaces: pass one as space=.")
    return first


def _resolve_space(space: SpaceLike | None, model: Model) -> DesignSpace:
    return to_design_space(model.space if space is None else space)


def _find_local_design(
    problem: DesignProblem, criterion: Criterion, efficiency: float, title: str
) -> OptimalDesign:
    solution = _solve_and_certify(problem, criterion, efficiency, np.ones(1))
    return OptimalDesign(**build_result_fields(solution, criterion), _title=title)


def _find_robust_design(
    names: Sequence[str],
    restrictions: Restrictions,
    criterion: Criterion,
    prior: FloatArray | None,
    efficiency: float,
) -> RobustDesign:
    """Find the pseudo-Bayesian design, or without a `prior` the maximin design."""
    problem = DesignProblem.from_restrictions(restrictions)
    local_optima = np.array(
        [
            _solve_and_certify(problem.select_model(index), criterion, efficiency, np.ones(1)).upper_bound
            for index in range(len(names))
        ]
    )
    solution = _solve_and_certify(problem, criterion, efficiency, prior, local_optima)
    efficiencies = np.minimum(np.exp(solution.support.criterion_values - local_optima), 1)
    return RobustDesign(
        **build_result_fields(solution, criterion),
        _title="Maximin design" if prior is None else "Pseudo-Bayesian design",
        efficiencies=dict(zip(names, efficiencies.tolist(), strict=True)),
        shares=dict(zip(names, solution.model_weights.round(6).tolist(), strict=True)),
    )


def _solve_and_certify(
    problem: DesignProblem,
    criterion: Criterion,
    efficiency: float,
    prior: FloatArray | None,
    offsets: FloatOrArray = 0.0,
) -> ExchangeSolution:
    max_gap = min(-np.log(validate_probability(efficiency, "efficiency", _DEFAULT_EFFICIENCY)), 1e-2)
    grid = InformationGrid(problem, [criterion.target(function.model) for function in problem.functions])
    ridge = max(max_gap / 100, 1e-9)
    objective = DesignObjective(grid.whitened_criteria, prior, offsets + np.zeros(len(grid.criteria)), ridge)
    solution = solve_design(grid, objective, max_gap)
    if (bound := solution.compute_efficiency_bound(solution.support.value)) < efficiency:
        message = f"The design could be certified only to an efficiency of {bound:.8f}, not {efficiency}."
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return solution
