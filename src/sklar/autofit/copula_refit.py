"""Refitting a copula under row weights, with its missing cells imputed again by stochastic EM."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from sklar.autofit.monte_carlo_em import run_monte_carlo_em
from sklar.copulas.base import Copula
from sklar.inference.families import is_nonparametric
from sklar.inference.fit import Fit
from sklar.inference.observations import Observations
from sklar.inference.pseudo_observations import pseudo_obs
from sklar.inference.refit import get_copula_estimator
from sklar.joint.distribution import Joint
from sklar.margins import Margin, ParametricMargin
from sklar.margins.reweighted import Reweighted
from sklar.numerics.types import BoolArray, FloatArray

#: EM stops when this share of the initial imputations' influence is left. Its own noise makes up for that share.
_EM_TOLERANCE, _MAX_EM_ITERATION_COUNT = 0.2, 10
_NEGLIGIBLE_MISSING_FRACTION = 0.03
_UNIFORM = ParametricMargin("beta", {"a": 1, "b": 1, "scale": 1})
_REWEIGHTING_LEVELS = ndtr(np.linspace(-2, 2, 7))
_MIN_REWEIGHTING_FACTOR = 0.05


class CopulaRefit(NamedTuple):
    """A refitted copula, and the weighted ranks of the observed cells before and after imputing the others again.

    Attributes:
        copula: The copula.
        initial_ranks: Pseudo-observations of shape `(rows, dim)`, with NaN in the missing cells.
        final_ranks: The same among the new imputations.
    """

    copula: Copula
    initial_ranks: FloatArray
    final_ranks: FloatArray

    def reweight_margin(self, margin: Margin, column: int) -> Margin:
        """Move the probability of a `margin` that was fitted to the initial imputations as the ranks have moved."""
        is_observed = ~np.isnan(self.initial_ranks[:, column])
        before, after = (
            np.r_[0, np.sort(ranks[is_observed, column]), 1]
            for ranks in (self.initial_ranks, self.final_ranks)
        )
        edges = np.unique(margin.ppf(_REWEIGHTING_LEVELS))
        edges = edges[margin.sf(edges) > 0]
        levels = np.r_[0, margin.cdf(edges), 1]
        factors = np.diff(np.interp(levels, before, after)) / np.diff(levels)
        return Reweighted(margin, edges, np.fmax(factors, _MIN_REWEIGHTING_FACTOR))


class _Iterate(NamedTuple):
    """A copula, and the weighted ranks of the completed rows."""

    copula: Copula
    ranks: FloatArray


def refit_copula(
    fit: Fit, u: FloatArray, is_missing: BoolArray, weights: FloatArray, rng: np.random.Generator
) -> CopulaRefit:
    """Refit the family of `fit` to weighted rows.

    Args:
        fit: The fit to the unweighted rows.
        u: The rows on the copula scale, of shape `(rows, dim)`, with an imputation in each missing cell.
        is_missing: The missing cells.
        weights: Each row's frequency weight, which may be 0.
        rng: The source of the imputations.
    """
    u, is_missing, weights = u[weights > 0], is_missing[weights > 0], weights[weights > 0]

    def rank_rows(rows: FloatArray) -> FloatArray:
        return np.asarray(pseudo_obs(rows, weights=weights, weight_type="frequency"))

    def impute_rows(state: _Iterate) -> FloatArray:
        model = Joint(state.copula, [_UNIFORM] * state.copula.dim)
        return rank_rows(model.impute(np.where(is_missing, np.nan, state.ranks), "draw", rng))

    def refit_model(_: _Iterate, ranks: FloatArray, __: int) -> _Iterate:
        return _Iterate(
            _estimate_copula(fit, Observations.from_table(ranks, None, weights, "frequency")), ranks
        )

    start = _Iterate(fit.model, rank_rows(u))
    if iteration_count := _count_em_iterations(float(is_missing.mean(axis=0).max())):
        final = run_monte_carlo_em(start, impute_rows, refit_model, iteration_count)
    else:
        final = refit_model(start, start.ranks, 0)
    return CopulaRefit(final.copula, *np.where(is_missing, np.nan, [start.ranks, final.ranks]))


def _count_em_iterations(missing_fraction: float) -> int:
    """Each iteration multiplies the distance to the weighted estimate by about `missing_fraction`."""
    if missing_fraction < _NEGLIGIBLE_MISSING_FRACTION:
        return 0
    if missing_fraction**_MAX_EM_ITERATION_COUNT >= _EM_TOLERANCE:
        return _MAX_EM_ITERATION_COUNT
    return math.ceil(math.log(_EM_TOLERANCE) / math.log(missing_fraction))


def _estimate_copula(fit: Fit, data: Observations) -> Copula:
    if not fit.degrees_of_freedom:
        return fit.model
    if fit.estimator and is_nonparametric(type(fit.model)):
        return fit.estimator.fit(data).model
    return get_copula_estimator(fit).reestimate(data)
