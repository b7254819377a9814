"""The result of `fit_joint` and `fit_regression`."""

from collections.abc import Callable, Mapping
from dataclasses import field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from sklar.copulas.rotated import format_family_name
from sklar.inference.fit import Fit
from sklar.inference.parameter_vectors import Params, label_params, unflatten_params
from sklar.inference.regression.covariance import AsymptoticDistribution
from sklar.inference.regression.likelihood import JointLikelihood
from sklar.inference.regression.model import CopulaRegression
from sklar.inference.uncertainty import UncertainJointFit
from sklar.joint.distribution import Joint
from sklar.results import Table
from sklar.values import frozen

if TYPE_CHECKING:
    import pandas as pd


@frozen
class JointFit(Fit, UncertainJointFit):
    """A `Fit` whose parameters were estimated together, so that they have a `covariance`.

    A margin's parameters are prefixed by its column's name, as in `loss.scale`, and a coefficient is suffixed by its
    covariate's, as in `theta.age`.

    Args:
        model: The fitted `Joint` or `CopulaRegression`.
        loglik: The log-likelihood, including that of any margins.
        n: The number of rows.
        degrees_of_freedom: The number of estimated values.
        method: The estimation method.
        converged: Whether the optimiser reached a maximum.
        boundary: The parameters whose estimate is on a boundary of their domain, or diverges.
        fixed: The parameters that were not estimated.
        columns: The names of the modelled columns, if they have any.
        errors: Unused: the standard errors come from `distribution`.
        estimates: The value of every parameter, by name.
        censored: The number of censored values.
        refit: After `fit_joint`, a function that fits the same model to another table.
        bounds: Empty: these estimators take no bounds.
        estimator: `None`: see `refit`.
        distribution: The estimate's asymptotic distribution, from which `covariance` and the intervals come.
    """

    estimates: Mapping[str, Any] = field(default_factory=dict)
    censored: int = 0
    refit: Callable[[Any], JointFit] | None = None
    distribution: AsymptoticDistribution = field(kw_only=True)

    @property
    def params(self) -> Params:
        """The estimates by name."""
        return dict(self.estimates)

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The covariance matrix of the parameters that are not fixed; NaN for those on a boundary."""
        import pandas as pd

        labels = label_params(self._free_params, self.columns)
        with np.errstate(all="ignore"):
            return pd.DataFrame(
                self.distribution.compute_parameter_covariance(), index=labels, columns=labels
            )

    @cached_property
    def stderr(self) -> Params:
        """The standard errors by name: NaN for a parameter that is fixed or on a boundary."""
        errors = unflatten_params(np.sqrt(np.diag(self.covariance)), self._free_params, diagonal=0)
        return {name: errors.get(name, value * np.nan) for name, value in self.estimates.items()}

    @property
    def name(self) -> str:
        """The name of the copula's family, with its rotation."""
        return format_family_name(self.model.copula)

    @property
    def warnings(self) -> list[str]:
        """Messages about non-convergence, estimates on a boundary, and unavailable standard errors."""
        interior = (name for name in self._free_params if name not in self.boundary)
        is_singular = any(np.isnan(self.stderr[name]).any() for name in interior)
        note = "The Hessian of the log-likelihood is not negative definite, so there are no standard errors."
        return super().warnings + [note] * is_singular

    def tables(self) -> list[Table]:
        """Tabulate the estimates and their standard errors.

        Returns:
            One table, whose notes include the censoring and the links.
        """
        (table,) = super().tables()
        notes = [f"{self.censored:,} values are censored."] if self.censored else []
        if isinstance(self.model, CopulaRegression):
            notes += [f"{link.text} is linear in the covariates." for link in self.model.formulas().values()]
        return [replace(table, notes=[*notes, *table.notes])]

    def _get_fitted_model(self) -> Joint:
        if not isinstance(self.model, Joint):
            raise ValueError(
                "Intervals need a fit without covariates: use covariance for a CopulaRegression."
            )
        return self.model

    def _draw_models(self, count: int, rng: np.random.Generator) -> list[Joint]:
        self._get_fitted_model()
        likelihood = cast(JointLikelihood, self.distribution.likelihood)
        return list(map(likelihood.to_model, self.distribution.sample_points(count, rng)))

    @property
    def _free_params(self) -> Params:
        return {name: value for name, value in self.estimates.items() if name not in self.fixed}
