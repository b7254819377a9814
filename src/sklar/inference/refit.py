"""The choice of estimator for fitting a copula again, as resampling does."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from sklar.copulas.base import Copula
from sklar.copulas.vines.vine import Vine
from sklar.inference.estimators import LikelihoodEstimator, ParametricEstimator
from sklar.inference.families import is_nonparametric
from sklar.inference.fit import Fit, FitWithData
from sklar.inference.parameter_space import Bounds
from sklar.inference.vines.estimator import StepwiseVineEstimator
from sklar.joint.distribution import Joint


def create_likelihood_estimator(
    template: Copula, fixed: Iterable[str] = (), bounds: Bounds | None = None
) -> ParametricEstimator:
    """Return the fastest likelihood estimator of the template's family: stepwise for an unconstrained vine."""
    fixed = tuple(fixed)
    if isinstance(template, Vine) and not fixed and not bounds:
        return StepwiseVineEstimator(template)
    return LikelihoodEstimator(template, fixed, bounds or {})


def get_copula_columns(fit: object) -> Sequence[Hashable] | None:
    """Return the names of the columns that the fit's copula joins, or `None` if they are unknown."""
    if isinstance(fit, FitWithData):
        _get_table_copula(fit)
        return tuple(fit.u.columns)
    return fit.columns if isinstance(fit, Fit) else None


def get_copula_estimator(fit: Fit) -> ParametricEstimator:
    """Return the estimator of the fit's copula from ranks, with that copula as its template."""
    model = _get_table_copula(fit) if isinstance(fit, FitWithData) else fit.model
    copula = model.copula if isinstance(model, Joint) else model
    if not isinstance(copula, Copula):
        raise ValueError(f"fit must be the fit of one copula, not of a {type(copula).__name__}.")
    if is_nonparametric(type(copula)):
        raise ValueError(f"{type(copula).__name__} is nonparametric, and has no parameters to re-estimate.")
    match fit.estimator:
        case LikelihoodEstimator() | StepwiseVineEstimator() | None:
            # The kind of copula decides: a joint search over a vine's parameters is too slow to repeat.
            fixed = (name for name in fit.fixed if name in copula.params)
            return create_likelihood_estimator(copula, fixed, fit.bounds)
        case ParametricEstimator() as estimator:
            return replace(estimator, template=copula)
    raise ValueError(f"fit.estimator must be a parametric estimator, not {fit.estimator!r}.")


def _get_table_copula(fit: FitWithData) -> Copula:
    if fit.copula is None:
        raise ValueError(
            "fit has no copula: pass copulas= to sklar.fit to join the numeric columns with one."
        )
    return fit.copula
