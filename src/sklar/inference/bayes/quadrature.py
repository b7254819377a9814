"""Gauss-Legendre quadrature of a posterior with one or two coordinates."""

import itertools
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
from scipy.special import logsumexp

from sklar.inference.bayes.density import PosteriorDensity
from sklar.numerics.differences import compute_hessian, is_negative_definite
from sklar.numerics.folded import below
from sklar.numerics.quadrature import get_gauss_legendre_rule
from sklar.numerics.types import FloatArray

MAX_QUADRATURE_DIM = 2

_LOG_DENSITY_RANGE = 18.0  # the window ends where the log-density is this far below its maximum
_NODE_COUNTS = {1: (64, 320, 800), 2: (28, 44, 72, 120)}  # per axis, by dimension
_TOLERANCE = 2e-3  # between successive rules; the finer one is far more accurate


@dataclass(frozen=True)
class WeightedPosteriorSample:
    """Weighted points that approximate a posterior, with its log-evidence and, after MCMC, diagnostics."""

    points: FloatArray
    weights: FloatArray
    log_evidence: float
    evidence_error: float
    converged: bool
    rhat: FloatArray | None = None
    ess: FloatArray | None = None


def integrate_posterior(
    density: PosteriorDensity, mode: FloatArray, power: float = 1.0
) -> WeightedPosteriorSample:
    """Refine a product rule until the evidence and the mean converge."""
    low, high = _find_integration_window(density, mode, power)
    previous = np.full(1 + mode.size, np.inf)
    for node_count in _NODE_COUNTS[mode.size]:
        nodes, node_weights = get_gauss_legendre_rule(node_count)
        points = _create_product_grid(low + below(nodes)[:, None] * (high - low))
        log_weights = density.logpdf(points, power) + np.log(
            reduce(np.kron, np.outer(high - low, node_weights))
        )
        weights = np.exp(log_weights - (log_evidence := logsumexp(log_weights)))
        summary = np.r_[log_evidence, 10 * weights @ points / (high - low)]
        change, previous = np.abs(summary - previous), summary
        if converged := bool(change.max() < _TOLERANCE):
            break
    return WeightedPosteriorSample(points, weights, float(log_evidence), float(change[0]), converged)


def _find_integration_window(
    density: PosteriorDensity, mode: FloatArray, power: float
) -> tuple[FloatArray, FloatArray]:
    """Start from the Laplace approximation, extend the sides that still have mass, and contract the others."""
    hessian = compute_hessian(partial(density.evaluate_point, power=power), mode, density.low, density.high)
    sd = np.full(mode.size, 0.1)
    if is_negative_definite(hessian):
        sd = np.minimum(np.sqrt(-np.diag(np.linalg.inv(hessian))), 0.5)
    low, high = np.maximum(mode - 8 * sd, density.low), np.minimum(mode + 8 * sd, density.high)
    threshold, grid_size = (
        density.evaluate_point(mode, power) - _LOG_DENSITY_RANGE,
        33 if mode.size == 1 else 17,
    )
    for _ in range(30):
        points, width = _create_product_grid(np.linspace(low, high, grid_size)), high - low
        support = np.vstack([points[density.logpdf(points, power) > threshold], mode])
        first, last, step = support.min(axis=0), support.max(axis=0), width / (grid_size - 1)
        extends_low, extends_high = (
            (first == low) & (low > density.low),
            (last == high) & (high < density.high),
        )
        low = np.maximum(first - np.where(extends_low, width / 2, step), density.low)
        high = np.minimum(last + np.where(extends_high, width / 2, step), density.high)
        if not (extends_low | extends_high | (high - low < width / 2)).any():
            break
    return low, high


def _create_product_grid(axes: FloatArray) -> FloatArray:
    return np.array(list(itertools.product(*axes.T)))
