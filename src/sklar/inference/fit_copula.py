"""Fitting one family to observations on the copula scale."""

from collections.abc import Mapping
from typing import Any, Literal

from numpy.typing import ArrayLike

from sklar.core.validation import validate_choice
from sklar.inference.estimators import InversionEstimator, LikelihoodEstimator, NonparametricEstimator
from sklar.inference.families import Family, create_template, is_nonparametric, validate_family_options
from sklar.inference.fit import Fit
from sklar.inference.moments import RankMeasure
from sklar.inference.observations import Observations
from sklar.inference.parameter_space import Bounds, validate_bounds, validate_fixed
from sklar.inference.ties import create_observations
from sklar.inference.weights import WeightType

_METHODS = ("likelihood", *RankMeasure)


def fit_copula(
    u: ArrayLike,
    family: Family,
    *,
    method: Literal["likelihood", "tau", "rho"] = "likelihood",
    weights: ArrayLike | None = None,
    weight_type: WeightType = "sampling",
    lower: ArrayLike | None = None,
    fixed: Mapping[str, Any] | None = None,
    bounds: Bounds | None = None,
    correlation: Literal["full", "exchangeable"] = "full",
    **options: object,
) -> Fit:
    """Fit a copula family to pseudo-observations.

    Args:
        u: Pseudo-observations of shape `(rows, dim)`. NaN is missing.
        family: A copula class, or any copula as a template whose parameters are estimated, such as a rotation or
            a mixture.
        method: Maximum pseudo-likelihood, or inversion of Kendall's tau or of Spearman's rho.
        weights: Non-negative row weights, of shape `(rows,)`.
        weight_type: With "sampling", only the ratios of `weights` matter, and the sample size is Kish's effective
            size. With "frequency", each weight counts repeats of its row.
        lower: Lower bounds, with the shape of `u`. Where `lower < u`, the observation is the interval (lower, u];
            see `pseudo_intervals`. Without it, the likelihood takes a column as discrete if its ties would bias
            the estimate, as with up to 16 equally likely values, or more in a long table.
        fixed: Values of parameters that are not to be estimated, by name.
        bounds: `(low, high)` by parameter name, where `None` is no bound.
        correlation: The correlation structure, for the Gaussian and Student classes.
        **options: Options of a nonparametric family, such as `bins` or `bandwidth`.

    Returns:
        The fitted copula, with its log-likelihood and standard errors.

    Raises:
        ValueError: If an argument is invalid, or some row has likelihood zero under every model that was tried.
    """
    has_likelihood = method == "likelihood" and not is_nonparametric(family)
    data = (create_observations if has_likelihood else Observations.from_table)(
        u, lower, weights, weight_type
    )
    fixed, bounds = validate_fixed(fixed), dict(validate_bounds(bounds))
    validate_choice(method, "method", _METHODS)
    validate_family_options(family, options)
    if is_nonparametric(family):
        if fixed or bounds or method != "likelihood":
            raise ValueError("This family has its own estimator, so it takes no method, fixed or bounds.")
        return NonparametricEstimator(family, options).fit(data)
    template = create_template(family, data.dim, correlation)
    template = template.with_params(**fixed) if fixed else template
    if method == "likelihood":
        return LikelihoodEstimator(template, tuple(fixed), bounds).fit(data)
    return InversionEstimator(template, tuple(fixed), bounds, measure=RankMeasure(method)).fit(data)
