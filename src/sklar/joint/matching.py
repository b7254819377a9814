"""The Gaussian copula under which given margins have a given correlation matrix (NORTA).

By Mehler's formula, the correlation of functions of two normal variables is a power series in their correlation,
whose coefficients are the products of the functions' Hermite coefficients.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import ArrayLike

from sklar.copulas.correlation import complete_correlation, validate_symmetric_correlation
from sklar.copulas.elliptical import get_matrix_labels
from sklar.copulas.families.basic import Independence
from sklar.copulas.families.gaussian import Gaussian
from sklar.core.validation import validate_choice
from sklar.joint.distribution import Joint
from sklar.margins import Margin
from sklar.margins.moments import estimate_tail_shape
from sklar.numerics.special.normal import normal_cdf
from sklar.numerics.types import FloatArray

type CorrelationMeasure = Literal["pearson", "spearman", "kendall"]

_TERM_COUNT, _NODE_COUNT, _MAX_SCORE = 128, 2**15, 16.0
_MAX_SERIES_COLUMN_COUNT = 1000  # each pair has its own power series
_INFINITE_VARIANCE_SHAPE = 0.499
_BISECTION_COUNT, _RANGE_TOLERANCE = 52, 1e-6


class _Quadrature(NamedTuple):
    """Equally spaced normal scores, their probabilities, and the orthonormal Hermite polynomials `(term, node)`."""

    scores: FloatArray
    weights: FloatArray
    polynomials: FloatArray


def match_correlation(
    margins: Sequence[Any] | Mapping[Any, Any],
    corr: ArrayLike,
    measure: CorrelationMeasure,
    *,
    nearest: bool = False,
) -> Joint:
    """Join margins by the Gaussian copula under which they have the correlation matrix `corr`.

    Args:
        margins: A distribution for each column: a list, or a mapping by name.
        corr: The required matrix. The labels of a frame are matched to the keys of `margins`, or name a list of them.
        measure: "pearson", "spearman" (of midranks) or "kendall" (tau-b).
        nearest: Whether to accept an unattainable matrix. Each entry is then clipped to its attainable range, and
            the copula takes the nearest valid matrix.

    Returns:
        The joint distribution.

    Raises:
        ValueError: If `corr` is unattainable without `nearest`, a margin is constant, a margin has no variance
            for "pearson", or "pearson" or margins with atoms have over 1,000 columns.
    """
    validate_choice(measure, "measure", get_args(CorrelationMeasure.__value__))
    targets = validate_symmetric_correlation(corr, "corr")
    independent = Joint(Independence(dim=len(targets)), margins, get_matrix_labels(corr))
    if independent.batch_shape:
        raise ValueError("margins must be single distributions, without array parameters.")
    names, (rows, columns) = independent.names or range(len(targets)), np.triu_indices(len(targets), 1)
    pairs = targets[rows, columns]
    if measure != "pearson" and all(margin.kind == "continuous" for margin in independent.margins):
        rhos = np.sin(np.pi / 2 * pairs) if measure == "kendall" else 2 * np.sin(np.pi / 6 * pairs)
    elif len(targets) > _MAX_SERIES_COLUMN_COUNT:
        raise ValueError(
            f"corr has {len(targets):,} columns, and the limit for measure='pearson' or margins with atoms is "
            f"{_MAX_SERIES_COLUMN_COUNT:,}."
        )
    else:
        series = _compute_power_series(independent.margins, names, measure)
        lows, highs = polyval([-1, 1], series).T
        if (
            not nearest
            and (is_outside := np.abs(pairs - np.clip(pairs, lows, highs)) > _RANGE_TOLERANCE).any()
        ):
            k = is_outside.argmax()
            raise ValueError(
                f"The margins of {names[rows[k]]!r} and {names[columns[k]]!r} allow a {measure} correlation from "
                f"{lows[k]:.4g} to {highs[k]:.4g}, not {pairs[k]:g}: change corr, or pass nearest=True."
            )
        rhos = _invert_power_series(series, pairs)
    copula = Gaussian(corr=complete_correlation(rhos, len(targets), nearest))
    return Joint(copula, independent.margins, independent.names)


@cache
def _get_quadrature() -> _Quadrature:
    scores = np.linspace(-_MAX_SCORE, _MAX_SCORE, _NODE_COUNT)
    weights, polynomials = np.exp(-(scores**2) / 2), np.ones((_TERM_COUNT, _NODE_COUNT))
    for k in range(1, _TERM_COUNT):
        polynomials[k] = (scores * polynomials[k - 1] - np.sqrt(k - 1) * polynomials[k - 2]) / np.sqrt(k)
    return _Quadrature(scores, weights / weights.sum(), polynomials)


def _compute_power_series(
    margins: Sequence[Margin], names: Sequence[Any], measure: CorrelationMeasure
) -> FloatArray:
    """Return each pair's `measure` as a polynomial in the copula's correlation, with shape `(term, pair)`."""
    quadrature, (rows, columns) = _get_quadrature(), np.triu_indices(len(margins), 1)
    values = [_evaluate_margin(margin, name, measure) for margin, name in zip(margins, names, strict=True)]
    if measure == "kendall":
        kernels, degrees = list(map(_expand_sign_kernel, values)), np.indices((_TERM_COUNT,) * 2).sum(axis=0)
        products = (kernels[i] * kernels[j] for i, j in zip(rows, columns, strict=True))
        return np.transpose([np.bincount(degrees.ravel(), product.ravel()) for product in products])
    centered = np.array([x - x @ quadrature.weights for x in values])
    standardized = centered / np.sqrt(centered**2 @ quadrature.weights)[:, None]
    weighted = standardized * quadrature.weights
    coefficients = quadrature.polynomials @ weighted.T
    series = coefficients[:, rows] * coefficients[:, columns]
    # The series of a step function converges slowly at ±1. Two more terms make it exact there.
    ends = np.array([(weighted @ other.T)[rows, columns] for other in (standardized[:, ::-1], standardized)])
    low_error, high_error = ends - polyval([-1, 1], series).T
    return np.vstack([series, (high_error + low_error) / 2, (high_error - low_error) / 2])


def _evaluate_margin(margin: Margin, name: object, measure: CorrelationMeasure) -> FloatArray:
    """Return the margin's values at the quadrature's scores, or their midranks for a rank correlation."""
    if (
        measure == "pearson"
        and max(estimate_tail_shape(margin, sign) for sign in (-1, 1)) >= _INFINITE_VARIANCE_SHAPE
    ):
        raise ValueError(
            f"The margin of {name!r} has no variance, so no Pearson correlation: use a rank correlation."
        )
    x = margin.from_folded(normal_cdf(_get_quadrature().scores))
    x = np.clip(x, x[np.isfinite(x)].min(), x[np.isfinite(x)].max())  # some quantile functions end at 1e-16
    if x[0] == x[-1]:
        raise ValueError(f"The margin of {name!r} is constant, so it has no correlation.")
    return x if measure == "pearson" else (margin.cdf_left(x) + margin.cdf(x)) / 2


def _expand_sign_kernel(x: FloatArray) -> FloatArray:
    """Expand sign(X - X'), scaled to unit variance, in the Hermite polynomials of two independent scores."""
    _, weights, polynomials = _get_quadrature()
    weighted = np.add.reduceat(polynomials * weights, np.flatnonzero(np.r_[True, np.diff(x) > 0]), axis=1)
    below = weighted.cumsum(axis=1) - weighted
    above = weighted.sum(axis=1, keepdims=True) - below - weighted
    return weighted @ (below - above).T / np.sqrt(1 - weighted[0] @ weighted[0])


def _invert_power_series(series: FloatArray, targets: FloatArray) -> FloatArray:
    """Solve each increasing polynomial in [-1, 1] by bisection. A target out of range gives the nearest end."""
    rhos = np.zeros(targets.size)
    for step in 0.5 ** np.arange(1, _BISECTION_COUNT):
        rhos -= step * np.sign(polyval(rhos, series, tensor=False) - targets)
    return rhos
