"""Estimating the latent values behind the skewed, rounded or censored levels of a series, given all its rows."""

from collections.abc import Callable

import numpy as np

from sklar.numerics.types import FloatArray
from sklar.timeseries.filters import Autoregression
from sklar.timeseries.normalization import add_knots, refit_spline
from sklar.timeseries.support import Support, compute_truncated_quantiles

_EM_TOLERANCE, _MIN_EM_ITERATION_COUNT, _MAX_EM_ITERATION_COUNT = 0.001, 4, 40


def fit_latent_values(
    levels: FloatArray, support: Support, times: FloatArray, fit_mean: Callable[[FloatArray], Autoregression]
) -> tuple[FloatArray, Support]:
    """Impute the latent values and fit their map to the levels, by stochastic EM of a Gaussian autoregression."""
    support = add_knots(support, levels) if support.uses_root else support
    latent = np.array(support.to_latent(levels))
    (lower, upper), rng = support.compute_bounds(levels), np.random.default_rng(support.seed)
    is_rounded = np.isfinite(lower) & np.isfinite(upper) & (lower < upper)
    latent[is_rounded] = rng.uniform(lower[is_rounded], upper[is_rounded])
    # EM converges at the rate of the censored share of the values.
    rates = np.mean((np.isinf(lower) | np.isinf(upper))[~np.isnan(levels)]) ** np.arange(
        _MAX_EM_ITERATION_COUNT
    )
    for _ in range(max(int(np.count_nonzero(rates > _EM_TOLERANCE)), _MIN_EM_ITERATION_COUNT)):
        mean = fit_mean(latent)
        _run_gibbs_sweep(latent, *support.compute_bounds(levels), mean, times, rng)
        if support.root_knots:
            support, latent = refit_spline(support, latent, mean, times)
    return latent, support


def _run_gibbs_sweep(
    latent: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    mean: Autoregression,
    times: FloatArray,
    rng: np.random.Generator,
) -> None:
    """Redraw each of `latent` within its bounds, given its neighbours. Rows over `mean.order` apart are independent."""
    residuals, polynomial = latent - mean.filter_values(latent, times)[0], np.r_[1, -mean.coefficients]
    precision, atoms = polynomial @ polynomial, np.flatnonzero(lower < upper)
    scale, residuals = (
        np.nanstd(residuals) / np.sqrt(precision),
        np.r_[np.nan_to_num(residuals), np.zeros(mean.order)],
    )
    for phase in range(polynomial.size):
        rows = atoms[atoms % polynomial.size == phase]
        window = rows[:, None] + np.arange(polynomial.size)
        means = latent[rows] - residuals[window] @ polynomial / precision
        draws = compute_truncated_quantiles(rng.random(rows.size), means, scale, lower[rows], upper[rows])
        residuals[window] += np.outer(draws - latent[rows], polynomial)
        latent[rows] = draws
