"""Finite estimates for two columns without a discordant pair of rows, such as a flag that a threshold separates."""

from dataclasses import replace

import numpy as np

from sklar.copulas.base import Copula
from sklar.core.intervals import IntervalData
from sklar.inference.families import is_nonparametric
from sklar.inference.fit import Fit
from sklar.inference.fit_copula import fit_copula
from sklar.inference.observations import Observations

# One row of prior data, divided between points that are symmetric under reflection and on neither diagonal.
_PRIOR_POINTS = np.array([[1, 1, 3, 3, 5, 5, 7, 7], [3, 5, 1, 7, 1, 7, 3, 5]]) / 8
_PRIOR_WEIGHTS = np.full(8, 1 / 8)


def regularize_separated_fit(fit: Fit, pair: IntervalData) -> Fit:
    """Refit with one row of prior data if the likelihood of `pair`, of shape `(2, rows)`, rises to perfect dependence.

    At that limit a row has no density unless the fitted margins agree exactly with the ranks.
    """
    row_count = pair.upper.shape[1]
    if not _is_degenerate(fit.model, row_count):
        return fit
    lower, upper = (np.hstack([end, _PRIOR_POINTS]).T for end in (pair.lower, pair.upper))
    weights = np.r_[np.ones(row_count), _PRIOR_WEIGHTS]
    refitted = fit_copula(upper, fit.model, lower=lower, weights=weights, weight_type="frequency")
    loglik = Observations.from_table(pair.upper.T, pair.lower.T).compute_loglik(refitted.model)
    return replace(refitted, loglik=loglik, n=fit.n)


def _is_degenerate(copula: Copula, row_count: int) -> bool:
    return not is_nonparametric(type(copula)) and bool(np.abs(copula.kendall_tau()) > 1 - 1 / row_count)
