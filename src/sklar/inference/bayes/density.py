"""The unnormalised posterior density over a box of coordinates."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import brentq

from sklar.inference.bayes.priors import (
    CoordinatePrior,
    create_default_prior,
    create_parameter_prior,
    create_sinh_grid,
    create_tau_prior,
)
from sklar.inference.parameter_space import ParameterSpace
from sklar.inference.parameter_vectors import Params, flatten_params
from sklar.inference.regression.likelihood import Likelihood
from sklar.margins import Margin, as_margin
from sklar.numerics.differences import compute_jacobian
from sklar.numerics.optimize import MaximizationResult, maximize
from sklar.numerics.types import FloatArray

type PriorSpec = Mapping[str, Any] | Callable[[Params], float] | None

_MAX_PARAMETER_COUNT = 50


class PosteriorDensity:
    """Prior times likelihood. The box [low, high] is restricted to the prior's support."""

    def __init__(self, likelihood: Likelihood, prior: PriorSpec) -> None:
        if (count := likelihood.start.size) > _MAX_PARAMETER_COUNT:
            raise ValueError(f"A posterior takes at most {_MAX_PARAMETER_COUNT} parameters, not {count}.")
        # SciPy's unfrozen distributions are callable, but are not log-densities.
        if not (prior is None or callable(prior) or isinstance(prior, Mapping)) or hasattr(prior, "cdf"):
            raise ValueError("prior must be a dict such as {'theta': scipy.stats.gamma(2)}, or a function.")
        self.likelihood, self.low, self.high = likelihood, likelihood.low.copy(), likelihood.high.copy()
        self._prior_function = prior if callable(prior) else None
        self._priors = [] if callable(prior) else _create_priors(likelihood, prior or {})
        for part, coordinate_prior in self._priors:
            self._restrict_to_support(part, coordinate_prior)

    @property
    def prior_descriptions(self) -> dict[str, str]:
        """The description of each parameter's prior."""
        return {self.likelihood.coordinate_names[part][p.index]: p.description for part, p in self._priors}

    @property
    def has_data_dependent_prior(self) -> bool:
        """Whether some margin parameter has the default prior, which is centred on an estimate from the data."""
        return any(prior.is_vague and part != self.likelihood.slices[-1] for part, prior in self._priors)

    def compute_log_prior(self, points: FloatArray) -> FloatArray:
        """Compute the prior log-density of the coordinates at each row of `points`."""
        if function := self._prior_function:
            to_params = self.likelihood.to_params
            return np.array([float(function(to_params(z))) + self._compute_log_jacobian(z) for z in points])
        total, low, high = np.zeros(len(points)), self.likelihood.low, self.likelihood.high
        for part, prior in self._priors:
            k = part.start + prior.index
            total += prior.logpdf(points[:, part], low[k], high[k])
        return total

    def logpdf(self, points: FloatArray, power: float = 1.0) -> FloatArray:
        """Compute the unnormalised log-density at each row of `points`, with the likelihood raised to `power`."""
        values = np.nan_to_num(self.compute_log_prior(points), nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
        is_feasible = values > -np.inf
        values[is_feasible] += power * self.likelihood.compute_loglik_batch(points[is_feasible])
        return values

    def evaluate_point(self, point: FloatArray, power: float = 1.0) -> float:
        """Compute `logpdf` at one point."""
        return float(self.logpdf(point[None], power)[0])

    def find_mode(self, power: float = 1.0) -> FloatArray:
        """Find the mode over the coordinates. If the prior excludes the estimate, first scan each coordinate."""
        point = np.clip(self.likelihood.start, self.low, self.high)
        for k in range(point.size):
            is_plausible = self.compute_log_prior(point[None])[0] > -3 * point.size - 5
            if is_plausible and np.isfinite(self.evaluate_point(point)):
                break
            trials = np.tile(point, (65, 1))
            trials[1:, k] = create_sinh_grid(self.low[k], self.high[k])[1::2]
            point = trials[self.logpdf(trials, power).argmax()]
        optimum = maximize(partial(self.evaluate_point, power=power), point, self.low, self.high)
        if not np.isfinite(optimum.value):
            raise ValueError("prior excludes every value tried that could have produced the data: widen it.")
        return optimum.point

    def find_map_estimate(self, start: FloatArray, power: float) -> MaximizationResult:
        """Maximise the density of the parameters, which differs from that of the coordinates by a Jacobian."""
        return maximize(
            lambda z: self.evaluate_point(z, power) - self._compute_log_jacobian(z),
            start,
            self.low,
            self.high,
        )

    def _compute_log_jacobian(self, point: FloatArray) -> float:
        to_params, box = self.likelihood.to_params, (self.likelihood.low, self.likelihood.high)
        return float(
            np.linalg.slogdet(compute_jacobian(lambda z: flatten_params(to_params(z)), point, *box))[1]
        )

    def _restrict_to_support(self, part: slice, prior: CoordinatePrior) -> None:
        """Shrink the box to the prior's support, so that no quadrature rule spans a discontinuity."""
        if prior.distribution is None:
            return
        k, (support_low, support_high) = part.start + prior.index, prior.distribution.support()
        bounds = np.array([self.low[k], self.high[k]])

        def apply_transform(
            coordinates: FloatArray, others: FloatArray = self.likelihood.start
        ) -> FloatArray:
            points = np.tile(others[part], (coordinates.size, 1))
            points[:, prior.index] = coordinates
            return prior.transform(points)

        limits = apply_transform(bounds)
        if not np.array_equal(
            limits, apply_transform(bounds, np.maximum(self.likelihood.start - 0.1, self.low))
        ):
            return  # the parameter's domain depends on another, so its support is not a box
        if support_low >= limits.max() or support_high <= limits.min():
            raise ValueError(
                f"The prior {prior.description} of {self.likelihood.coordinate_names[k]} lies outside its range, "
                f"{limits.min():.4g} to {limits.max():.4g}."
            )
        roots = sorted(
            brentq(lambda z, limit=limit: apply_transform(np.array([z]))[0] - limit, *bounds, xtol=1e-14)
            for limit in np.clip([support_low, support_high], limits.min(), limits.max())
        )
        # A bound that moves goes slightly further, so that rounding cannot put it outside the support.
        self.low[k], self.high[k] = roots + np.array([1e-9, -1e-9]) * (bounds != roots)


def _create_priors(likelihood: Likelihood, spec: Mapping[str, object]) -> list[tuple[slice, CoordinatePrior]]:
    """Return each coordinate's prior, with the position of its space within a point."""
    if unknown := [name for name in spec if name not in [*likelihood.coordinate_names, "tau"]]:
        known = ", ".join(dict.fromkeys(likelihood.coordinate_names))
        raise ValueError(f"prior names {unknown[0]!r}, but the free parameters are {known}.")
    distributions = {name: _validate_distribution(name, value) for name, value in spec.items()}
    priors = []
    for space, part in zip(likelihood.spaces, likelihood.slices, strict=True):
        if (
            isinstance(space, ParameterSpace)
            and "tau" in distributions
            and "tau" not in space.coordinate_names
        ):
            if any(name in distributions for name in space.coordinate_names):
                raise ValueError("Give the copula a prior on tau or on its parameter, not both.")
            priors.append((part, create_tau_prior(space, distributions["tau"])))
            continue
        for index, name in enumerate(space.coordinate_names):
            if name in distributions:
                priors.append((part, create_parameter_prior(space, index, distributions[name])))
            else:
                priors.append((part, create_default_prior(space, index)))
    return priors


def _validate_distribution(name: str, value: object) -> Margin:
    try:
        distribution = as_margin(value)
    except ValueError:
        raise ValueError(
            f"The prior of {name} must be a distribution with its parameters, not {value!r}."
        ) from None
    if distribution.kind != "continuous" or distribution.batch_shape:
        raise ValueError(
            f"The prior of {name} must be one continuous distribution; use fixed= for a single value."
        )
    return distribution
