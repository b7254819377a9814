"""Dynamic conditional correlation (DCC, Engle 2002) of a Gaussian or Student copula."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.special import erfcx

from sklar.copulas.correlation import cov2corr
from sklar.copulas.elliptical import Elliptical
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.families.student import Student
from sklar.inference.correlation_fit import compute_elliptical_scores, make_positive_definite
from sklar.numerics.folded import clip_to_interior
from sklar.numerics.optimize import maximize
from sklar.numerics.special.student import log_student_normalizer
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.values import Value, frozen

_MIN_TAIL_PROBABILITY = 1e-10
_MAX_PAIR_COUNT = 30
# The coordinates of the search: -log(1 - a - b), ten times a / (a + b), and for a Student copula 10 / nu.
_LOW, _HIGH = np.array([0.1, 0.0, 0.01]), np.array([7.0, 8.0, 4.0])
_STARTS = [(decay, share) for decay in (1.0, 2.5, 4.0) for share in (0.1, 0.3, 1.0)]
_LOGLIK_TOLERANCE = 1e-2
_EM_TOLERANCE, _MAX_EM_ITERATION_COUNT = 0.002, 12  # for the change of a


class CensoredRows(NamedTuple):
    """Rows of innovations on the copula's scale.

    Attributes:
        u: Folded probabilities of shape `(rows, dim)`, with NaN for missing ones.
        is_censored: Whether each is only an upper limit.
    """

    u: FloatArray
    is_censored: BoolArray


@frozen
class DynamicCorrelation(Value):
    """The recursion Q ← (1 - a - b) R + a s sᵀ + b Q, where Q scaled to a unit diagonal is the correlation.

    R is the correlation matrix of a copula, and s holds a row's quantiles under it, scaled to unit variance.

    Args:
        a: The weight of the last row.
        b: The weight of the previous Q.
        state: Q for the next row.
    """

    a: float
    b: float
    state: FloatArray

    def __post_init__(self) -> None:
        if not (self.a >= 0 and self.b >= 0 and self.a + self.b < 1):
            raise ValueError(f"a and b must be non-negative with a sum below 1, not {self.a} and {self.b}.")
        self._set_fields(a=float(self.a), b=float(self.b), state=np.asarray(self.state, float))

    def decay(self, state: FloatArray, copula: Elliptical) -> FloatArray:
        """Apply the terms of the recursion that do not depend on the last row."""
        return (1 - self.a - self.b) * copula.corr + self.b * state

    def generate_steps(
        self, rows: CensoredRows, copula: Elliptical
    ) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield the expected s sᵀ of each of `rows`, and Q after it."""
        state, all_scores = self.state, compute_standardized_scores(rows.u, get_degrees_of_freedom(copula))
        for scores, is_censored in zip(all_scores, rows.is_censored, strict=True):
            products = _compute_expected_products(scores, is_censored, state)
            state = self.decay(state, copula) + self.a * products
            yield products, state

    def filter_rows(self, rows: CensoredRows, copula: Elliptical) -> Self:
        """Return the recursion after `rows`."""
        state = self.state
        for _, state in self.generate_steps(rows, copula):  # noqa: B007 (the last one is the result)
            pass
        return replace(self, state=state)


def get_degrees_of_freedom(copula: Elliptical) -> float:
    """Return `nu`, which is infinite for a Gaussian copula."""
    return float(copula.nu) if isinstance(copula, Student) else np.inf


def build_copula(covariance: FloatArray, nu: float) -> Elliptical:
    """Return the Gaussian or Student copula with the correlations of `covariance`."""
    corr = make_positive_definite(cov2corr(covariance))
    return Gaussian(corr=corr) if nu == np.inf else Student(corr=corr, nu=nu)


def compute_standardized_scores(u: FloatArray, nu: float) -> FloatArray:
    """Map folded probabilities to quantiles of unit variance. NaN stays NaN."""
    interior = clip_to_interior(np.nan_to_num(u, nan=0.5), _MIN_TAIL_PROBABILITY)
    return np.where(np.isnan(u), np.nan, compute_elliptical_scores(interior, nu) * np.sqrt(1 - 2 / nu))


def fit_dynamic_correlation(rows: CensoredRows, copula: Elliptical) -> tuple[DynamicCorrelation, Elliptical]:
    """Estimate a, b and `nu` by the composite likelihood of pairs of columns, whose cost is linear in their number.

    Args:
        rows: The innovations.
        copula: The fit with a constant correlation, which becomes the long-run one.

    Returns:
        The recursion before the first row, and `copula` with the new `nu`.
    """
    pairs = _select_pairs(copula.dim)
    u, rho = rows.u.T[pairs], copula.corr[*pairs]
    is_observed = ~np.isnan(u).any(axis=0)
    if not rows.is_censored.any():
        likelihood = _PairLikelihood(partial(_compute_products, u), is_observed, rho)
        a, b, nu = likelihood.maximize(get_degrees_of_freedom(copula))
        return DynamicCorrelation(a, b, copula.corr), build_copula(copula.corr, nu)
    # EM of the Gaussian quasi-likelihood, which is linear in the products of the scores.
    dcc = DynamicCorrelation(0, 0, copula.corr)
    for _ in range(_MAX_EM_ITERATION_COUNT):
        expect_products = partial(_filter_products, dcc, rows, copula, pairs)
        a, b, _ = _PairLikelihood(expect_products, is_observed, rho).maximize(np.inf)
        change, dcc = abs(a - dcc.a), replace(dcc, a=a, b=b)
        if change < _EM_TOLERANCE:
            break
    return dcc, copula


def _filter_products(
    dcc: DynamicCorrelation, rows: CensoredRows, copula: Elliptical, pairs: IntArray, _nu: float
) -> FloatArray:
    """Return the expected x², y² and xy of `pairs`, with the scores of `copula` whatever the likelihood's `_nu`."""
    indices = pairs[[0, 1, 0]], pairs[[0, 1, 1]]
    return np.stack([products[indices] for products, _ in dcc.generate_steps(rows, copula)], axis=-1)


def _compute_products(u: FloatArray, nu: float) -> FloatArray:
    x, y = compute_standardized_scores(u, nu)
    return np.array([x * x, y * y, x * y])


def _to_parameters(point: FloatArray) -> tuple[float, float, float]:
    persistence, share = -np.expm1(-point[0]), point[1] / 10
    return persistence * share, persistence * (1 - share), 10 / point[2] if point.size > 2 else np.inf


def _compute_expected_products(scores: FloatArray, is_censored: BoolArray, state: FloatArray) -> FloatArray:
    """Return s sᵀ, or its normal expectation if some scores are NaN or are upper limits.

    The limits are applied in turn, each by matching the moments of a truncated normal distribution.
    """
    if (is_exact := ~(np.isnan(scores) | is_censored)).all():
        return np.outer(scores, scores)
    corr = state / np.sqrt(state.diagonal()[:, None] * state.diagonal())
    observed = corr[is_exact]
    slopes = np.linalg.solve(observed[:, is_exact], observed).T
    mean, covariance = slopes @ scores[is_exact], corr - slopes @ observed
    for j in np.flatnonzero(is_censored):
        sd = np.sqrt(max(covariance[j, j], np.finfo(float).eps))
        limit, direction = (scores[j] - mean[j]) / sd, covariance[j] / sd
        mills_ratio = np.sqrt(2 / np.pi) / erfcx(-limit / np.sqrt(2))
        mean -= mills_ratio * direction
        covariance -= mills_ratio * (mills_ratio + limit) * direction[:, None] * direction
    return mean[:, None] * mean + covariance


def _select_pairs(dim: int) -> IntArray:
    """Return evenly spread pairs of columns, with shape `(2, pairs)`."""
    pairs = np.array(np.triu_indices(dim, 1))
    return pairs[:, np.unique(np.linspace(0, pairs.shape[1] - 1, _MAX_PAIR_COUNT).round().astype(int))]


class _PairLikelihood:
    """The mean over pairs of columns of their bivariate copula log-likelihood.

    Args:
        compute_products: Maps `nu` to the scores' x², y² and xy, with shape `(3, pairs, rows)`.
        is_observed: Whether a pair has both scores in a row. Otherwise its products are replaced by their means.
        rho: The long-run correlation of each pair.
    """

    def __init__(
        self, compute_products: Callable[[float], FloatArray], is_observed: BoolArray, rho: FloatArray
    ) -> None:
        self.targets = np.array([np.ones_like(rho), np.ones_like(rho), rho])[..., None]
        self.is_observed = is_observed
        self.get_products = lru_cache(maxsize=4)(
            lambda nu: np.where(is_observed, compute_products(nu), self.targets)
        )

    def maximize(self, nu: float) -> tuple[float, float, float]:
        """Return a, b and the degrees of freedom, which start from `nu` and stay infinite if it is."""
        tail = [] if nu == np.inf else [np.clip(10 / nu, _LOW[-1], _HIGH[-1])]
        start = max((np.array([*point, *tail]) for point in _STARTS), key=self.evaluate)
        box = _LOW[: start.size], _HIGH[: start.size]
        return _to_parameters(maximize(self.evaluate, start, *box, _LOGLIK_TOLERANCE).point)

    def evaluate(self, point: FloatArray) -> float:
        from scipy.signal import lfilter  # which takes a second to import

        a, b, nu = _to_parameters(point)
        xx, yy, xy = products = self.get_products(nu)
        states = self.targets + lfilter([0, a], [1, -b], products - self.targets)
        rho = states[2] / np.sqrt(states[0] * states[1])
        determinant = np.maximum(1 - rho**2, np.finfo(float).eps)
        distance = (xx + yy - 2 * rho * xy) / determinant
        if nu == np.inf:
            terms = xx + yy - distance
        else:
            terms = 2 * (log_student_normalizer(nu + 1) - log_student_normalizer(nu))
            terms = terms + (nu + 1) * np.log((1 + xx / (nu - 2)) * (1 + yy / (nu - 2)))
            terms -= (nu + 2) * np.log1p(distance / (nu - 2))
        return float((terms - np.log(determinant))[self.is_observed].sum() / (2 * len(rho)))
