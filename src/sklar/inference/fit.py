"""The result of a fit, and a ranking of several fits."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import field
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.rotated import format_family_name
from sklar.inference.observations import Observations
from sklar.inference.parameter_space import Bounds
from sklar.inference.parameter_vectors import Params
from sklar.numerics.types import BoolArray, IntArray
from sklar.results import Result, Table, to_json_value
from sklar.values import frozen

if TYPE_CHECKING:
    import pandas as pd

_MAX_PRINTED_PARAMETERS = 60
_MAX_BOUNDARY_WARNINGS = 5


class FitMethod(StrEnum):
    """How a model was estimated. Each member is also its printed description."""

    PSEUDO_LIKELIHOOD = "maximum pseudo-likelihood"
    PAIRWISE_LIKELIHOOD = "maximum pairwise likelihood"
    STEPWISE_LIKELIHOOD = "stepwise likelihood"
    SIMULATED_LIKELIHOOD = "simulated likelihood"
    FULL_LIKELIHOOD = "full maximum likelihood"
    IFM = "inference functions for margins"
    TAU_INVERSION = "inversion of tau"
    RHO_INVERSION = "inversion of rho"
    NONPARAMETRIC = "nonparametric estimation"

    __repr__ = str.__repr__


class Criterion(StrEnum):
    """A model selection criterion."""

    AIC = "aic"
    BIC = "bic"
    LOGLIK = "loglik"
    CROSS_VALIDATION = "cv"
    POSTERIOR = "posterior"

    __repr__ = str.__repr__


INFORMATION_CRITERIA = (Criterion.AIC, Criterion.BIC)


class Estimator(Protocol):
    """A copula family with the settings of its estimation."""

    def fit(self, data: Observations) -> Fit:
        """Fit the family to `data`."""


@runtime_checkable
class FitWithData(Protocol):
    """A fit that stores its data, as the result of `sklar.fit` does. See `TableFit` for the attributes."""

    n: float
    data: pd.DataFrame
    copula: Copula | None
    u: pd.DataFrame
    ranked_rows: IntArray
    censored: Mapping[Hashable, BoolArray]
    transforms: Mapping[Hashable, str]


@frozen
class Fit(Result):
    """A fitted model, with its log-likelihood and the standard errors of its parameters.

    Args:
        model: The fitted copula, `Joint` or `CopulaRegression`.
        loglik: The log-likelihood. For a copula it is relative to independence.
        n: The sample size: the row count, the sum of frequency weights, or Kish's effective size.
        degrees_of_freedom: The number of estimated values, or their effective number.
        method: The estimation method.
        converged: Whether the optimiser reached a maximum.
        boundary: The parameters whose estimate is on a boundary of their domain or of `bounds`.
        fixed: The parameters that were not estimated.
        columns: The column names, if the data had any.
        errors: A function that computes the standard errors by name. `stderr` calls it on first use.
        bounds: The `(low, high)` that each bounded parameter was restricted to.
        estimator: The family and settings that produced the fit, with which it is repeated on other rows.
    """

    model: Any
    loglik: float
    n: float
    degrees_of_freedom: float
    method: str = FitMethod.PSEUDO_LIKELIHOOD
    converged: bool = True
    boundary: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()
    columns: Sequence[Hashable] | None = None
    errors: Callable[[], Mapping[str, Any]] = dict
    bounds: Bounds = field(default_factory=dict, kw_only=True)
    estimator: Estimator | None = field(default=None, kw_only=True)

    @property
    def params(self) -> Params:
        """The estimates by name."""
        return self.model.params

    @cached_property
    def stderr(self) -> Params:
        """The standard errors by name: NaN for a parameter that is fixed or on a boundary."""
        with np.errstate(all="ignore"):
            errors = self.errors()
        return {name: errors.get(name, value * math.nan) for name, value in self.params.items()}

    @property
    def aic(self) -> float:
        """The Akaike information criterion; lower is better."""
        return 2 * self.degrees_of_freedom - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion; lower is better."""
        return math.log(self.n) * self.degrees_of_freedom - 2 * self.loglik

    @property
    def name(self) -> str:
        """The name of the family, with its rotation."""
        return format_family_name(self.model)

    @property
    def warnings(self) -> list[str]:
        """Messages about non-convergence and estimates on a boundary."""
        notes = [] if self.converged else ["The optimiser did not converge: this may not be the maximum."]
        if len(self.boundary) > _MAX_BOUNDARY_WARNINGS:
            count, names = len(self.boundary), "; ".join(self.boundary[:_MAX_BOUNDARY_WARNINGS])
            return [*notes, f"{count} parameters are on the boundary of their ranges: {names}; and more."]
        return notes + [
            f"{name} is on the boundary of its range, so it has no standard error." for name in self.boundary
        ]

    def tables(self) -> list[Table]:
        """Tabulate the estimates and their standard errors.

        Returns:
            One table, with the log-likelihood and the warnings as notes.
        """
        rows = list(itertools.islice(self._iterate_parameter_rows(), _MAX_PRINTED_PARAMETERS + 1))
        notes = [f"log-likelihood {self.loglik:.2f}, AIC {self.aic:.2f}, BIC {self.bic:.2f}", *self.warnings]
        if len(rows) > _MAX_PRINTED_PARAMETERS:
            rows.pop()
            notes.insert(0, f"The first {len(rows)} parameters are shown; params and stderr hold them all.")
        title = f"{self.name}, fitted to {self.n:,.0f} rows by {self.method}"
        return [Table(title, ["parameter", "estimate", "std. error"], rows, notes)]

    def to_dict(self) -> dict[str, Any]:
        """Export the fit as values that `json.dumps` accepts. A number that is not finite becomes `None`.

        Returns:
            The `tables`; the attributes `name`, `method`, `loglik`, `aic`, `bic`, `n`, `degrees_of_freedom`,
            `converged` and `boundary`; and the scalar `params`.
        """
        return super().to_dict() | _export_summary(self)

    def _iterate_parameter_rows(self) -> Iterator[list[Any]]:
        for name, value in sorted(self.params.items(), key=lambda item: np.ndim(item[1])):
            errors = np.asarray(self.stderr[name])
            labels = self.columns if self.columns and len(self.columns) in errors.shape else None
            for index in np.ndindex(errors.shape):
                if len(index) < 2 or index[0] < index[1]:
                    suffix = f"[{', '.join(str(labels[i] if labels else i) for i in index)}]" if index else ""
                    error = None if np.isnan(errors[index]) else errors[index]
                    yield [name + suffix, np.asarray(value)[index], "fixed" if name in self.fixed else error]


@frozen
class Ranking(Result, Sequence[Fit]):
    """A sequence of fits, from best to worst.

    Args:
        fits: The fits, in order.
        criterion: The criterion of `select` that ordered them.
        scores: The criterion's value for each fit.
        skipped: The reason why each omitted candidate could not be fitted or scored, by name.
    """

    fits: tuple[Fit, ...]
    criterion: str = Criterion.AIC
    scores: tuple[float, ...] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)

    @property
    def best(self) -> Fit:
        """The first fit."""
        return self.fits[0]

    def __getitem__(self, index: Any) -> Any:
        return self.fits[index]

    def __len__(self) -> int:
        return len(self.fits)

    def tables(self) -> list[Table]:
        """Tabulate the fits.

        Returns:
            One table with a row per fit, and a note per skipped candidate.
        """
        extra = [] if self.criterion in (*INFORMATION_CRITERIA, Criterion.LOGLIK) else [str(self.criterion)]
        columns = ["model", "parameters", "log-likelihood", "AIC", "BIC", *extra, "note"]
        rows = [
            [
                *(fit.name, _format_estimates(fit), fit.loglik, fit.aic, fit.bic),
                *self.scores[i : i + len(extra)],
                _format_status(fit),
            ]
            for i, fit in enumerate(self.fits)
        ]
        notes = [f"{name} was skipped: {reason}" for name, reason in self.skipped.items()]
        label = self.criterion.upper() if self.criterion in INFORMATION_CRITERIA else self.criterion
        return [Table(f"Ranking by {label}", columns, rows, notes)]

    def to_dict(self) -> dict[str, Any]:
        """Export the ranking as values that `json.dumps` accepts. A number that is not finite becomes `None`.

        Returns:
            The `tables`, `criterion`, `scores` and `skipped`, and `fits` as in `Fit.to_dict` without their tables.
        """
        return super().to_dict() | {
            "criterion": str(self.criterion),
            "scores": list(map(to_json_value, self.scores)),
            "fits": list(map(_export_summary, self.fits)),
            "skipped": dict(self.skipped),
        }


def export_scalars(values: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the scalar entries to values that `json.dumps` accepts. Matrices are omitted: they can be huge."""
    return {name: to_json_value(value) for name, value in values.items() if not np.ndim(value)}


def _export_summary(fit: Fit) -> dict[str, Any]:
    attributes = ("name", "loglik", "aic", "bic", "n", "degrees_of_freedom", "converged")
    return export_scalars({name: getattr(fit, name) for name in attributes}) | {
        "method": str(fit.method),
        "boundary": list(fit.boundary),
        "params": export_scalars(fit.params),
    }


def _format_estimates(fit: Fit) -> str:
    if 0 < len(fit.params) <= 3 and not any(map(np.ndim, fit.params.values())):
        return ", ".join(f"{name} {value:.4g}" for name, value in fit.params.items())
    return f"{fit.degrees_of_freedom:.0f} free" if fit.degrees_of_freedom else ""


def _format_status(fit: Fit) -> str:
    return "not converged" if not fit.converged else "on the boundary" if fit.boundary else ""
