"""Divergences between copulas, and the distance between a copula and its transpose."""

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.constructions.mixture import ConvexCombination
from sklar.copulas.families.basic import Independence
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.measures import compute_pairwise
from sklar.copulas.piecewise import (
    PiecewiseSmoothCopula,
    find_split_points,
    get_breakpoints,
    integrate_unit_square,
    map_over_batch,
)
from sklar.numerics.folded import fold
from sklar.numerics.qmc import estimate_qmc_means
from sklar.numerics.types import FloatArray, FloatOrArray

#: The column limit of a divergence that has no closed form.
MAX_DIVERGENCE_DIM = 200
_QMC_POINT_COUNT = 2**16


def kl_divergence(p: Copula, q: Copula) -> FloatOrArray:
    """Compute the Kullback-Leibler divergence E_p[log(p / q)] between two copula densities.

    With `Independence()` as `q` it is the mutual information. It is exact if both copulas are Gaussian. Otherwise
    two columns use quadrature, accurate to about 1e-8, and more use quasi-Monte Carlo, accurate to about 1e-3.

    Args:
        p: The copula under which the expectation is taken.
        q: A copula with as many columns.

    Returns:
        The divergence in nats, with the broadcast batch shape. It is infinite if `q` has zero density on part of
        the support of `p`.

    Raises:
        ValueError: If a copula has no density, the dimensions differ, or they exceed 200 without a closed form.
    """
    for name, copula in (("p", p), ("q", q)):
        if not isinstance(copula, Copula) or not copula.has_density:
            raise ValueError(f"{name} must be a copula with a density, not {copula!r}.")
    if p.dim != q.dim:
        raise ValueError(f"p and q must have the same number of columns, not {p.dim} and {q.dim}.")
    return map_over_batch(_compute_divergence, p, q)


def jeffreys_divergence(p: Copula, q: Copula) -> FloatOrArray:
    """Compute the symmetric divergence ∫ (p - q) log(p / q), the sum of `kl_divergence` in both directions.

    Args:
        p: A copula with a density.
        q: Another, with as many columns.

    Returns:
        The divergence in nats, with the broadcast batch shape.

    Raises:
        ValueError: As for `kl_divergence`.
    """
    return kl_divergence(p, q) + kl_divergence(q, p)


def non_exchangeability(copula: Copula) -> FloatOrArray:
    """Compute the asymmetry measure 3 max |C(u, v) - C(v, u)|. Nelsen (2007).

    Args:
        copula: Any copula. For data, pass `Empirical(u)` or `EmpiricalBeta(u)`.

    Returns:
        A value from 0 (exchangeable) to 1 per batch element; above two columns, the matrix over all pairs.

    Raises:
        ValueError: If `copula` is not a copula.
    """
    if not isinstance(copula, Copula):
        raise ValueError(f"copula must be a copula; for data, pass sklar.Empirical(u). It is {copula!r}.")
    values = compute_pairwise(
        copula, lambda pair: 0.0 if pair.exchangeable else map_over_batch(_maximize_asymmetry, pair)
    )
    return values if copula.dim == 2 else values - np.eye(copula.dim)


def _compute_divergence(p: Copula, q: Copula) -> float:
    if p == q:
        return 0.0
    if isinstance(p, Gaussian | Independence) and isinstance(q, Gaussian | Independence):
        p_corr, q_corr = (c.corr if isinstance(c, Gaussian) else np.eye(p.dim) for c in (p, q))
        ratio = np.linalg.solve(q_corr, p_corr)
        return max(0.0, float(np.trace(ratio) - p.dim - np.linalg.slogdet(ratio)[1]) / 2)
    if p.dim > MAX_DIVERGENCE_DIM:
        raise ValueError(
            f"p and q have {p.dim:,} columns; above {MAX_DIVERGENCE_DIM}, both must be Gaussian."
        )
    return max(0.0, _integrate_log_ratio(p, p, q))


def _integrate_log_ratio(source: Copula, p: Copula, q: Copula) -> float:
    """Compute the mean of log(p / q) under `source`, which is `p` or one of its mixture members."""
    if isinstance(source, ConvexCombination):
        return sum(
            w * _integrate_log_ratio(member, p, q) for w, member in source._list_weighted_members() if w
        )

    def compute_log_ratio(*u: FloatArray) -> FloatArray:
        log_p = p.folded.logpdf(*u)
        return np.where(np.isfinite(log_p), log_p - q.folded.logpdf(*u), 0)  # rounding can leave p's support

    def evaluate_at_quantiles(*w: FloatArray) -> FloatArray:
        return compute_log_ratio(*source.folded.inverse_rosenblatt(*w))

    def weight_by_density(u: FloatArray, v: FloatArray) -> FloatArray:
        density = np.exp(source.folded.logpdf(u, v))
        return np.where(density > 0, density * compute_log_ratio(u, v), 0)

    def find_split_levels(u: FloatArray) -> list[FloatArray]:
        return [source.folded.h(u, np.broadcast_to(v, u.shape)) for v in find_split_points([p, q], u)]

    if p.dim > 2:
        estimate = estimate_qmc_means(
            lambda w, _: evaluate_at_quantiles(*w[..., 0])[:, None], 1, p.dim, point_count=_QMC_POINT_COUNT
        )
        return float(estimate.mean[0])
    u_splits = [*get_breakpoints(p, 0), *get_breakpoints(q, 0)]
    if isinstance(source, PiecewiseSmoothCopula):  # their quantiles require root finding
        return integrate_unit_square(weight_by_density, u_splits, lambda u: find_split_points([p, q], u))
    return integrate_unit_square(evaluate_at_quantiles, u_splits, find_split_levels)


def _maximize_asymmetry(copula: Copula) -> float:
    """Search a grid, then successively finer grids around its eight best points."""

    def compute_asymmetry(u: FloatArray, v: FloatArray) -> FloatArray:
        return np.abs(copula.folded.cdf(fold(u), fold(v)) - copula.folded.cdf(fold(v), fold(u)))

    step = 1 / 64
    u, v = (index * step for index in np.triu_indices(64, 1))
    offsets = np.mgrid[-3:4, -3:4].reshape(2, -1, 1)
    best = np.argsort(compute_asymmetry(u, v))[-8:]
    u, v = u[best], v[best]
    for _ in range(30):
        step /= 2
        neighbors = np.clip([u + step * offsets[0], v + step * offsets[1]], 0, 1)
        u, v = neighbors[:, compute_asymmetry(*neighbors).argmax(axis=0), np.arange(u.size)]
    return float(3 * compute_asymmetry(u, v).max())
