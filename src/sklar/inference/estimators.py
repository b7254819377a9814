"""The estimators of one copula family. A `Fit` stores its own, with the fitted model as the template."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.elliptical import Elliptical
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.nonparametric.base import NonparametricCopula, estimate_nonparametric
from sklar.copulas.rotated import Rotated
from sklar.inference.correlation_fit import (
    MIN_EIGENVALUE,
    make_positive_definite,
    maximize_profile_likelihood,
)
from sklar.inference.correlation_standard_errors import compute_correlation_stderr
from sklar.inference.fit import Fit, FitMethod
from sklar.inference.maximum_likelihood import maximize_from_template, maximize_likelihood
from sklar.inference.moments import RankMeasure, compute_inversion_stderr, invert_measure
from sklar.inference.observations import Observations, RowLoglikFunction
from sklar.inference.parameter_space import BoundItems, Bounds, ParameterSpace, validate_bounds
from sklar.inference.parameter_vectors import Params, to_symmetric_matrix
from sklar.inference.standard_errors import compute_sandwich_stderr
from sklar.numerics.folded import below
from sklar.numerics.types import FloatArray

_MAX_MISSINGNESS_PATTERNS = 24


@dataclass(frozen=True)
class NonparametricEstimator:
    """A family's own estimator, applied to the complete rows with each interval replaced by its midpoint."""

    family: type[NonparametricCopula]
    options: Mapping[str, Any] = field(default_factory=dict)

    def fit(self, data: Observations) -> Fit:
        """Fit the family to `data`."""
        complete = data.select(np.flatnonzero((data.widths < 1).all(axis=0)))
        points = below(complete.values.midpoints).T
        model: Any = estimate_nonparametric(self.family, points, complete.weights, **self.options)
        with np.errstate(all="ignore"):
            loglik = data.compute_loglik(model) if model.has_density else np.nan
        size, method = data.sample_size, FitMethod.NONPARAMETRIC
        return Fit(model, loglik, size, model.degrees_of_freedom, method, columns=data.names, estimator=self)


@dataclass(frozen=True)
class ParametricEstimator(ABC):
    """An estimator of the parameters of `template` that are not `fixed`, within `bounds`."""

    template: Copula
    fixed: tuple[str, ...] = ()
    bounds: Bounds = field(default_factory=dict)

    @property
    def free_names(self) -> list[str]:
        """The parameters that are estimated."""
        return [name for name in self.template.params if name not in self.fixed]

    @abstractmethod
    def fit(self, data: Observations) -> Fit:
        """Fit the template's family to `data`."""

    def reestimate(self, data: Observations) -> Copula:
        """Return only the model, for data like those that gave the template. The caller sets `np.errstate`."""
        return self.fit(data).model


@dataclass(frozen=True)
class LikelihoodEstimator(ParametricEstimator):
    """Maximum pseudo-likelihood, or maximum pairwise likelihood where the full one is intractable."""

    def fit(self, data: Observations) -> Fit:
        """Fit the template's family to `data`."""
        template = self.template
        if not template.has_density:
            raise ValueError(f"{template!r} has no density, so it has no likelihood.")
        with np.errstate(all="ignore"):
            if isinstance(template, Elliptical) and "corr" in self.free_names:
                return self._fit_correlation_matrix(data)
            return _fit_by_search(data, _get_cached_space(template, self.fixed, validate_bounds(self.bounds)))

    def reestimate(self, data: Observations) -> Copula:
        """Return only the model, by a local search from the template where that is faster than `fit`."""
        if not (free_names := self.free_names):
            return self.template
        if len(free_names) > 1 and data.dim == 2:
            space = ParameterSpace(self.template, self.fixed, self.bounds)
            optimum = maximize_from_template(data, space)
            if optimum.converged and np.isfinite(optimum.value):
                return space.to_model(optimum.point)
        return self.fit(data).model

    def _fit_correlation_matrix(self, data: Observations) -> Fit:
        if data.row_count <= data.dim:
            raise ValueError(
                f"A correlation matrix of {data.dim} columns needs more than {data.row_count} rows: "
                "use correlation='exchangeable', or fewer columns."
            )
        scalar_space = ParameterSpace(self.template, ["corr", *self.fixed], self.bounds)
        fit = (_fit_polychoric if data.is_censored_column.any() else _fit_by_profile)(data, scalar_space)
        is_singular = np.linalg.eigvalsh(fit.model.corr)[0] < 100 * MIN_EIGENVALUE
        return replace(
            fit,
            degrees_of_freedom=data.dim * (data.dim - 1) // 2 + len(scalar_space.free_names),
            boundary=("corr", *fit.boundary) if is_singular else fit.boundary,
            fixed=self.fixed,
            bounds=self.bounds,
            estimator=replace(self, template=fit.model),
        )


@dataclass(frozen=True)
class InversionEstimator(ParametricEstimator):
    """Inversion of a rank correlation. A Student copula's nu barely affects it, and is estimated by likelihood."""

    measure: RankMeasure = field(kw_only=True)

    def fit(self, data: Observations) -> Fit:
        """Fit the template's family to `data`."""
        with np.errstate(all="ignore"):
            space = ParameterSpace(self.template, self.fixed, self.bounds)
            has_free_nu = isinstance(self.template, Elliptical) and "nu" in space.free_names
            if len(space.free_names) - has_free_nu != 1:
                raise ValueError(
                    f"method={self.measure!r} determines one parameter: "
                    f"fix all but one of {', '.join(space.free_names) or 'none'}."
                )
            unmatched = (*self.fixed, "nu") if has_free_nu else self.fixed
            model, nu_fit = self.template, None
            for _ in range(3 if has_free_nu and self.measure is RankMeasure.RHO else 1):
                matched = ParameterSpace(model, unmatched, self.bounds)
                model, boundary = invert_measure(data, matched, self.measure)
                if has_free_nu:
                    nu_space = ParameterSpace(model, [*self.fixed, *matched.free_names], self.bounds)
                    model = (nu_fit := _fit_by_search(data, nu_space)).model
            loglik = data.compute_loglik(model) if model.has_density else -np.inf
        measure = None if boundary else self.measure
        return Fit(
            model,
            loglik,
            data.sample_size,
            space.low.size,
            FitMethod.TAU_INVERSION if self.measure is RankMeasure.TAU else FitMethod.RHO_INVERSION,
            boundary=boundary + (nu_fit.boundary if nu_fit else ()),
            fixed=space.fixed_names,
            columns=data.names,
            errors=partial(_combine_inversion_stderr, data, model, unmatched, measure, nu_fit),
            bounds=self.bounds,
            estimator=replace(self, template=model),
        )


@lru_cache(maxsize=256)
def _get_cached_space(template: Copula, fixed: tuple[str, ...], bounds: BoundItems) -> ParameterSpace:
    """Building the space costs as much as searching it on a few hundred rows."""
    return ParameterSpace(template, fixed, dict(bounds))


def _needs_pairwise_likelihood(data: Observations, template: Copula) -> bool:
    """Return whether a row's likelihood needs a multidimensional integral, or a marginal copula of its own."""
    base = template.base if isinstance(template, Rotated) else template
    if not data.has_intervals or data.dim == 2 or not (base.exchangeable or isinstance(base, Elliptical)):
        return False
    if data.is_censored_column.sum() > 1:
        return True
    return np.unique(data.subsample(2000).widths > 0, axis=1).shape[1] > _MAX_MISSINGNESS_PATTERNS


def _fit_by_search(data: Observations, space: ParameterSpace) -> Fit:
    is_pairwise = _needs_pairwise_likelihood(data, space.template)
    row_logliks = (
        Observations.compute_pairwise_row_logliks if is_pairwise else Observations.compute_row_logliks
    )
    optimum = maximize_likelihood(data, space, row_logliks)
    if not np.isfinite(optimum.value):
        raise ValueError(
            f"Some row is impossible under every {type(space.template).__name__} that was tried."
        )
    model, boundary = space.to_model(optimum.point), space.find_boundary_names(optimum.point)
    return Fit(
        model,
        data.compute_loglik(model) if is_pairwise else optimum.value,
        data.sample_size,
        optimum.point.size,
        FitMethod.PAIRWISE_LIKELIHOOD if is_pairwise else FitMethod.PSEUDO_LIKELIHOOD,
        optimum.converged,
        boundary,
        space.fixed_names,
        data.names,
        partial(_compute_scalar_stderr, data, model, space.fixed_names + boundary, row_logliks),
        bounds=space.bounds,
        estimator=LikelihoodEstimator(model, space.fixed_names, space.bounds),
    )


def _compute_scalar_stderr(
    data: Observations, model: Copula, excluded: tuple[str, ...], row_logliks: RowLoglikFunction
) -> dict[str, float]:
    matrices = [name for name, value in model.params.items() if np.ndim(value)]
    return compute_sandwich_stderr(data, ParameterSpace(model, [*excluded, *matrices]), row_logliks)


def _fit_by_profile(data: Observations, scalar_space: ParameterSpace) -> Fit:
    corr, optimum = maximize_profile_likelihood(data, scalar_space)
    model = scalar_space.template.with_params(**scalar_space.to_params(optimum.point), corr=corr)
    boundary = scalar_space.find_boundary_names(optimum.point)
    return Fit(
        model,
        optimum.value,
        data.sample_size,
        optimum.point.size,
        converged=optimum.converged,
        boundary=boundary,
        columns=data.names,
        errors=partial(
            compute_correlation_stderr, data, model, bool(scalar_space.free_names) and not boundary
        ),
    )


def _fit_polychoric(data: Observations, scalar_space: ParameterSpace) -> Fit:
    """Estimate each correlation from its own two columns, alternating with nu."""

    def fit_correlations(pair_copula: Copula) -> tuple[list[Fit], FloatArray]:
        space = ParameterSpace(pair_copula, set(pair_copula.params) - {"rho"})
        pairs = itertools.combinations(range(data.dim), 2)
        fits = [_fit_by_search(data.select(columns=list(pair)), space) for pair in pairs]
        return fits, make_positive_definite(to_symmetric_matrix([fit.model.rho for fit in fits], data.dim, 1))

    def fit_scalars(corr: FloatArray) -> Fit:
        template = scalar_space.template.with_params(corr=corr)
        return _fit_by_search(data, ParameterSpace(template, scalar_space.fixed_names, scalar_space.bounds))

    pair_fits, corr = fit_correlations(Gaussian(0.0))
    if "nu" in scalar_space.params:
        pair_fits, corr = fit_correlations(fit_scalars(corr).model.marginal([0, 1]))
    fit = fit_scalars(corr)
    errors = partial(_combine_polychoric_stderr, fit, pair_fits)
    return replace(fit, method=FitMethod.PAIRWISE_LIKELIHOOD, errors=errors)


def _combine_polychoric_stderr(fit: Fit, pair_fits: list[Fit]) -> Params:
    return fit.stderr | {
        "corr": to_symmetric_matrix([pair.stderr["rho"] for pair in pair_fits], fit.model.dim)
    }


def _combine_inversion_stderr(
    data: Observations,
    model: Copula,
    unmatched: tuple[str, ...],
    measure: RankMeasure | None,
    nu_fit: Fit | None,
) -> Params:
    matched = compute_inversion_stderr(data, ParameterSpace(model, unmatched), measure) if measure else {}
    return (nu_fit.stderr if nu_fit else {}) | matched
