"""Maximum pseudo-likelihood for a copula whose parameters depend on covariates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.frames import get_column_names, get_series_name
from sklar.inference.estimators import LikelihoodEstimator
from sklar.inference.families import Family, create_parametric_template
from sklar.inference.inputs import to_float_table
from sklar.inference.parameter_space import select_parameter_names, validate_fixed
from sklar.inference.regression.covariance import AsymptoticDistribution, compute_rank_covariance
from sklar.inference.regression.likelihood import CopulaLikelihood
from sklar.inference.regression.links import LinkSpec
from sklar.inference.regression.model import RegressionSpace
from sklar.inference.regression.result import JointFit
from sklar.inference.ties import create_observations
from sklar.numerics.optimize import detect_divergent_coordinates, is_on_boundary, maximize


def fit_regression(
    u: ArrayLike,
    family: Family,
    covariates: ArrayLike,
    *,
    link: LinkSpec = "auto",
    fixed: Mapping[str, Any] | None = None,
    lower: ArrayLike | None = None,
) -> JointFit:
    """Fit a copula whose parameter is a function of a linear predictor.

    Args:
        u: Pseudo-observations of shape `(rows, dim)`. If the covariates affect the margins too, use the ranks of
            residuals.
        family: A copula class, or any copula as a template.
        covariates: Numbers of shape `(rows, covariates)`, or one column. An intercept is added.
        link: "auto" maps the real line onto the parameter's domain, as log(theta - 1) and atanh(rho) do. The others
            are "identity", "log", "logit", "atanh", and a function from predictor to parameter. A dict such as
            `{"theta": "log", "delta": "auto"}` selects which of several parameters vary.
        fixed: Values of parameters that are not to be estimated, by name.
        lower: Lower bounds of interval observations, as in `fit_copula`.

    Returns:
        A fit whose `model` is a `CopulaRegression`. `model.at(covariates)` predicts the copula.

    Raises:
        ValueError: If an argument is invalid, the covariates are collinear or not finite, or some row has likelihood
            zero.
    """
    data, fixed = create_observations(u, lower), validate_fixed(fixed)
    x = to_float_table(covariates, "covariates")
    if len(x) != data.row_count:
        raise ValueError(f"covariates needs a row for each of the {data.row_count} rows of u, not {len(x)}.")
    template = create_parametric_template(family, data.dim, "exchangeable").with_params(**fixed)
    series_name = get_series_name(covariates)
    names = [series_name] if series_name else get_column_names(covariates) or list(range(x.shape[1]))
    space = RegressionSpace(
        LikelihoodEstimator(template, tuple(fixed)).fit(data).model, fixed, x, names, link
    )
    likelihood, box = CopulaLikelihood(data, space), (space.low, space.high)
    with np.errstate(all="ignore"):
        optimum = maximize(likelihood.compute_loglik, space.start, *box)
        if not np.isfinite(optimum.value):
            raise ValueError("Some row is impossible under this family and link: choose another.")
        point = optimum.point
        mask = is_on_boundary(point, *box) | detect_divergent_coordinates(
            likelihood.compute_loglik, point, *box
        )
    model, boundary = space.to_regression(point), select_parameter_names(space.coordinate_names, mask)
    return JointFit(
        model,
        optimum.value,
        data.row_count,
        point.size,
        converged=optimum.converged,
        boundary=boundary,
        fixed=tuple(fixed),
        columns=data.names,
        estimates=model.params,
        distribution=AsymptoticDistribution(
            likelihood, point, ~np.isin(space.coordinate_names, boundary), compute_rank_covariance
        ),
    )
