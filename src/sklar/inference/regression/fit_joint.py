"""Full maximum likelihood, and inference functions for margins (IFM)."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from sklar.core.validation import validate_choice
from sklar.inference.families import Family, create_parametric_template
from sklar.inference.fit import FitMethod
from sklar.inference.parameter_space import (
    ParameterSpace,
    select_parameter_names,
    validate_fixed,
    validate_parameter_count,
)
from sklar.inference.refit import create_likelihood_estimator
from sklar.inference.regression.covariance import (
    AsymptoticDistribution,
    compute_godambe_covariance,
    compute_inverse_information,
)
from sklar.inference.regression.inputs import create_margin_space, read_columns, read_numeric_column
from sklar.inference.regression.likelihood import JointLikelihood
from sklar.inference.regression.links import LinkSpec
from sklar.inference.regression.model import RegressionSpace
from sklar.inference.regression.result import JointFit
from sklar.inference.regression.spaces import CoordinateSpace, MarginSpace
from sklar.joint.distribution import Joint
from sklar.numerics.differences import restrict_to_coordinates
from sklar.numerics.optimize import MaximizationResult, detect_divergent_coordinates, is_on_boundary, maximize
from sklar.numerics.types import BoolArray, FloatArray
from sklar.schema.arguments import to_list
from sklar.schema.censoring import CensoringSpec
from sklar.schema.column import Column
from sklar.schema.conversion import TableLike, to_dataframe

type JointMethod = Literal["mle", "ifm"]

_METHODS = {"mle": FitMethod.FULL_LIKELIHOOD, "ifm": FitMethod.IFM}


@dataclass(frozen=True)
class IFMEstimate:
    """The point of a joint likelihood that IFM gives, and whether all its searches converged."""

    likelihood: JointLikelihood
    point: FloatArray
    converged: bool


def fit_joint(
    table: TableLike,
    family: Family,
    margins: Any,
    *,
    method: JointMethod = "mle",
    censored: Mapping[Hashable, CensoringSpec] | None = None,
    fixed: Mapping[str, Any] | None = None,
    covariates: Any = None,
    link: LinkSpec = "auto",
) -> JointFit:
    """Fit parametric margins and a copula to raw data.

    Args:
        table: A frame or an array, with a row per observation. NaN is missing.
        family: A copula class, or any copula as a template, as in `fit_copula`.
        margins: A list with an entry per column, a dict that names the columns to model, or one entry for all.
            A family (`"gamma"`, `scipy.stats.gamma`) is estimated; a distribution (`scipy.stats.t(4)`) is known.
        method: "mle" maximises the full likelihood, and its standard errors come from the observed information.
            "ifm" fits each margin alone and then the copula, and its standard errors are Godambe's.
        censored: Maps a column to the name of a flag column that is 1 where the value is right-censored, to
            `("left", flag column)`, or to `("interval", column of upper limits)`.
        fixed: Values of parameters that are not to be estimated, by name: `{"nu": 4, "loss.scale": 1e4}`.
        covariates: The columns of `table` that the copula's parameters depend on.
        link: The link function for `covariates`, as in `fit_regression`.

    Returns:
        A fit whose `model` is a `Joint`, or a `CopulaRegression` if there are covariates.

    Raises:
        ValueError: If an argument is invalid, a value is outside its margin's support, or there are more than 150
            free parameters.
    """
    fit_method = _METHODS[validate_choice(method, "method", _METHODS)]
    options: dict[str, Any] = {"censored": censored, "fixed": fixed, "covariates": covariates, "link": link}
    with np.errstate(all="ignore"):
        fit = _complete_fit(estimate_by_ifm(table, family, margins, **options), fit_method)
    return replace(fit, refit=partial(fit_joint, family=family, margins=margins, method=method, **options))


def refine_joint_model(
    columns: Sequence[Column], start: Joint, estimated: Sequence[bool], method: JointMethod = "mle"
) -> JointFit:
    """Re-estimate a model's copula, and the parametric families of the margins flagged in `estimated`."""
    fit_method = _METHODS[validate_choice(method, "method", _METHODS)]
    spaces = [
        MarginSpace(margin, column.name, is_estimated=is_estimated)
        for column, margin, is_estimated in zip(columns, start.margins, estimated, strict=True)
    ]
    with np.errstate(all="ignore"):
        likelihood = JointLikelihood(columns, spaces, ParameterSpace(start.copula))
        return _complete_fit(
            _maximize_over_copula(likelihood, _maximize_over_margins(likelihood)), fit_method
        )


def estimate_by_ifm(
    table: TableLike,
    family: Family,
    margins: Any,
    censored: Mapping[Hashable, CensoringSpec] | None = None,
    fixed: Mapping[str, Any] | None = None,
    covariates: Any = None,
    link: LinkSpec = "auto",
) -> IFMEstimate:
    """Compute the IFM estimate from the arguments of `fit_joint`."""
    frame, fixed, covariates = to_dataframe(table), validate_fixed(fixed), to_list(covariates)
    columns, specs = read_columns(frame, margins, censored, covariates)
    spaces = [create_margin_space(column, spec, fixed) for column, spec in zip(columns, specs, strict=True)]
    template = create_parametric_template(family, len(columns), "exchangeable" if covariates else "full")
    names = [*(name for space in spaces for name in space.params), *template.params]
    if unknown := [name for name in fixed if name not in names]:
        raise ValueError(f"fixed names {unknown[0]!r}, but the parameters are {', '.join(names)}.")
    copula_fixed = {name: value for name, value in fixed.items() if name in template.params}
    template = template.with_params(**copula_fixed)

    likelihood = JointLikelihood(columns, spaces, ParameterSpace(template, copula_fixed))
    margin_optima = _maximize_over_margins(likelihood)
    data = likelihood.to_observations(np.concatenate([optimum.point for optimum in margin_optima]))
    template = create_likelihood_estimator(template, copula_fixed).fit(data).model
    copula_space: CoordinateSpace = ParameterSpace(template, copula_fixed)
    if covariates:
        x = np.transpose([read_numeric_column(frame, name) for name in covariates])
        copula_space = RegressionSpace(template, copula_fixed, x, covariates, link)
    return _maximize_over_copula(JointLikelihood(columns, spaces, copula_space), margin_optima)


def _maximize_over_margins(likelihood: JointLikelihood) -> list[MaximizationResult]:
    validate_parameter_count(likelihood.low.size)
    optima = []
    for j, (column, space) in enumerate(zip(likelihood.columns, likelihood.margin_spaces, strict=True)):
        margin = space.to_model(space.start)
        optimum = maximize(partial(likelihood.compute_margin_loglik, j), space.start, space.low, space.high)
        is_outside = ~np.isfinite(likelihood.compute_margin_row_logliks(j, optimum.point))
        if margin.kind == "continuous":
            is_outside |= ~column.censored & (space.to_model(optimum.point).to_folded(column.values) == 0)
        if is_outside.any():
            raise ValueError(
                f"Column {column.name!r} holds {column.values[is_outside][0]:g}, which is not inside the support of "
                f"{margin!r}: choose another margin, or mark the value as censored or missing."
            )
        optima.append(optimum)
    return optima


def _maximize_over_copula(
    likelihood: JointLikelihood, margin_optima: list[MaximizationResult]
) -> IFMEstimate:
    validate_parameter_count(likelihood.low.size)
    space, part = likelihood.spaces[-1], likelihood.slices[-1]
    point = np.concatenate([*(optimum.point for optimum in margin_optima), space.start])
    optimum = maximize(
        restrict_to_coordinates(likelihood.compute_loglik, point, part), space.start, space.low, space.high
    )
    if not np.isfinite(optimum.value):
        raise ValueError("Some row is impossible under this copula and these margins: choose another family.")
    point[part] = optimum.point
    return IFMEstimate(likelihood, point, all(result.converged for result in [*margin_optima, optimum]))


def _complete_fit(estimate: IFMEstimate, method: FitMethod) -> JointFit:
    """Build the result, after maximising the full likelihood from the IFM estimate if `method` asks for that."""
    likelihood, point, converged = estimate.likelihood, estimate.point, estimate.converged
    if method is FitMethod.FULL_LIKELIHOOD:
        optimum = maximize(likelihood.compute_loglik, point, likelihood.low, likelihood.high)
        point, converged = optimum.point, optimum.converged
    model: Any = likelihood.to_model(point)
    copula_params = model.copula.params
    if isinstance(copula_space := likelihood.spaces[-1], RegressionSpace):
        regression = copula_space.to_regression(point[likelihood.slices[-1]])
        model = replace(regression, template=Joint(regression.copula, model.margins, model.names))
        copula_params = model.params
    free_params = likelihood.to_params(point)
    params = {name: value for space in likelihood.margin_spaces for name, value in space.params.items()}
    params |= copula_params | free_params
    boundary = select_parameter_names(
        likelihood.coordinate_names, _find_boundary_coordinates(likelihood, point)
    )
    compute_covariance = (
        compute_godambe_covariance if method is FitMethod.IFM else compute_inverse_information
    )
    return JointFit(
        model,
        likelihood.compute_loglik(point),
        likelihood.row_count,
        point.size,
        method,
        converged,
        boundary,
        fixed=tuple(name for name in params if name not in free_params),
        columns=[column.name for column in likelihood.columns],
        estimates=params,
        censored=sum(int(column.censored.sum()) for column in likelihood.columns),
        distribution=AsymptoticDistribution(
            likelihood, point, ~np.isin(likelihood.coordinate_names, boundary), compute_covariance
        ),
    )


def _find_boundary_coordinates(likelihood: JointLikelihood, point: FloatArray) -> BoolArray:
    """Include divergent coordinates: a copula's box ends at its domain, but margins and links only flatten out."""
    mask = is_on_boundary(point, likelihood.low, likelihood.high)
    for j, (space, part) in enumerate(zip(likelihood.spaces, likelihood.slices, strict=True)):
        if isinstance(space, MarginSpace):
            mask[part] |= detect_divergent_coordinates(
                partial(likelihood.compute_margin_loglik, j), point[part], space.low, space.high
            )
        elif isinstance(space, RegressionSpace):
            objective = restrict_to_coordinates(likelihood.compute_loglik, point, part)
            mask[part] |= detect_divergent_coordinates(objective, point[part], space.low, space.high)
    return mask
