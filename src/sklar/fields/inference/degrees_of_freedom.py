"""Effective degrees of freedom under unequal variances and non-sphericity.

The effect's sum of squares and the error term are weighted sums of chi-square variables. Satterthwaite (1946) and
Box (1954) replace each by one chi-square variable with the same variance, which is inaccurate in the far tail where
a corrected threshold lies. Here the tail is matched instead, averaged over the search region, so the pattern of
variances may change from point to point.
"""

import numpy as np
from scipy.special import digamma, fdtrc, fdtri, polygamma, roots_jacobi, softmax

from sklar.fields.inference.contrasts import LinearContrast, sum_column_squares
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.types import FloatArray

_QUADRATURE_NODE_COUNT = 64
_MAX_POINT_COUNT = 5000
#: The smallest fraction of the error term that a group can have. A group with a smaller share is left out.
_MIN_FRACTION = 1e-12


def estimate_dfs(
    contrast: LinearContrast, residuals: FloatArray, variate_count: int, probability: float
) -> tuple[float, float]:
    """Estimate the degrees of freedom of the effect and of the error, for this upper tail probability.

    `residuals` has shape `(image, column, point)`, and is scaled by the square roots of `contrast.error_weights`.
    For a multivariate statistic, its points are those of all `variate_count` components.
    """
    column_count, point_count = residuals.shape[1:]
    sample = residuals[..., np.linspace(0, point_count - 1, min(point_count, _MAX_POINT_COUNT)).astype(int)]
    is_used = contrast.group_shares > _MIN_FRACTION
    memberships = [contrast.groups == group for group in np.flatnonzero(is_used)]
    groups, residual_dfs = [sample[rows] for rows in memberships], contrast.group_dfs[is_used]
    correlations = _estimate_trace_ratios(groups, residual_dfs)
    dfs = residual_dfs / np.diag(correlations)
    fractions = _estimate_fractions(np.array([np.einsum("nip,nip->p", rows, rows) for rows in groups]), dfs)
    # The effect's covariance is the sum over the groups of these matrices times the groups' weighted covariances.
    loadings = np.array([contrast.effect_basis[rows].T @ contrast.effect_basis[rows] for rows in memberships])
    loadings /= np.einsum("gii->g", loadings)[:, None, None]
    form = np.einsum("gij,hij->gh", loadings, loadings) * correlations
    term_count = contrast.rank * column_count
    k = float(np.clip(1 / np.mean(np.sum(fractions * (form @ fractions), axis=0)), 1, term_count))
    df = _match_error_tail(fractions, dfs, k * variate_count, variate_count, probability)
    if df > variate_count - 1:
        k = _match_effect_tail(k, df - variate_count + 1, term_count, variate_count, probability)
    return k, df


def _estimate_trace_ratios(groups: list[FloatArray], dfs: FloatArray) -> FloatArray:
    """Estimate tr(Σg Σh) / (tr Σg tr Σh) for the covariances of the columns. The diagonal measures non-sphericity."""
    column_count, point_count = groups[0].shape[1:]
    if column_count == 1:
        return np.ones((dfs.size, dfs.size))
    blocks = split_into_blocks((point_count,), dfs.size * column_count**2)
    products, squared_traces = np.sum(
        [_sum_moments([rows[..., block] for rows in groups], dfs) for (block,) in blocks], axis=0
    )
    ratios = np.divide(products, squared_traces, out=np.ones_like(products), where=squared_traces > 0)
    # Dividing by an estimated trace favours spherical shapes. The first-order bias is proportional to
    # tr C³ - (tr C²)² for C = Σ / tr Σ, which is evaluated for one large eigenvalue and equal others.
    squared_spikes = np.clip((column_count * np.diag(ratios) - 1) / (column_count - 1), 0, 1)
    largest = (1 + (column_count - 1) * np.sqrt(squared_spikes)) / column_count
    biases = 2 * largest * (1 - largest) * squared_spikes / dfs
    ratios += (biases + biases[:, None]) * (1 + np.eye(dfs.size))
    return np.clip(ratios, np.eye(dfs.size) / column_count, 1)


def _estimate_fractions(variances: FloatArray, dfs: FloatArray) -> FloatArray:
    """Estimate each group's fraction of the expected error term, of shape `(group, point)`.

    The log variances are corrected for bias, and shrunk towards their means over the points until their spread no
    longer includes sampling noise.
    """
    floors = _MIN_FRACTION * variances.sum(axis=0) + 1e-290
    logs = np.log(np.maximum(variances, floors)) - (digamma(dfs / 2) - np.log(dfs / 2))[:, None]
    logs -= logs.mean(axis=0)
    means = logs.mean(axis=1, keepdims=True)
    spread = sum_column_squares(logs - means).mean()
    noise = (1 - 1 / dfs.size) * polygamma(1, dfs / 2).sum()
    shrinkage = np.sqrt(1 - noise / spread) if spread > noise else 0.0
    return np.asarray(softmax(means + shrinkage * (logs - means), axis=0))


def _match_error_tail(
    fractions: FloatArray, dfs: FloatArray, numerator_df: float, variate_count: int, probability: float
) -> float:
    """Find the degrees of freedom of one chi-square variable that gives the statistic the error term's tail.

    The probability that a chi-square variable exceeds a large multiple of the error term is nearly proportional to
    the error term's Laplace transform at half that multiple, which has a closed form.
    """
    from scipy.optimize import brentq

    def compute_log_excess(df: float) -> float:
        denominator_df = max(df - variate_count + 1, 1)
        multiple = numerator_df * df / denominator_df * fdtri(numerator_df, denominator_df, 1 - probability)
        log_transforms = -dfs / 2 @ np.log1p(multiple * fractions / dfs[:, None])
        return float(
            np.logaddexp.reduce(log_transforms)
            - np.log(log_transforms.size)
            + df / 2 * np.log1p(multiple / df)
        )

    lower, upper = float(dfs.min()), float(dfs.sum())
    if compute_log_excess(upper) <= 0:
        return upper
    return (
        lower
        if compute_log_excess(lower) >= 0
        else float(brentq(compute_log_excess, lower, upper, xtol=1e-6))
    )


def _sum_moments(groups: list[FloatArray], dfs: FloatArray) -> FloatArray:
    """Sum unbiased estimates of tr(Σg Σh) and tr Σg tr Σh over points, each scaled by the sample traces."""
    group_count = dfs.size
    covariances = np.array([np.einsum("nip,njp->ijp", rows, rows) for rows in groups])
    covariances /= np.maximum(np.einsum("giip->gp", covariances), 1e-290)[:, None, None]
    flat, traces = covariances.reshape(group_count, -1), np.einsum("giip->gp", covariances)
    products, squared_traces = flat @ flat.T, traces @ traces.T
    # Invert the moments of a Wishart matrix S: E tr S² = (1 + 1/ν) tr Σ² + tr² Σ / ν, E tr² S = tr² Σ + 2 tr Σ² / ν.
    # With ν ≤ 1 both sides are equal, and the solution for a covariance of rank 1 is the conservative one.
    squares, excess = sum_column_squares(traces.T), np.diag(squared_traces - products)
    unbiased_excess = np.divide(excess * dfs, dfs - 1, out=np.zeros(group_count), where=dfs > 1 + 1e-6)
    unbiased_products = np.maximum(squares - unbiased_excess, 0) * dfs / (dfs + 2)
    np.fill_diagonal(products, unbiased_products)
    np.fill_diagonal(squared_traces, unbiased_products + unbiased_excess)
    return np.array([products, squared_traces])


def _match_effect_tail(k: float, df: float, term_count: int, variate_count: int, probability: float) -> float:
    """Reduce Box's `k` until the F distribution has the right quantile at this upper tail probability.

    A weighted sum of chi-square variables has a heavier tail than the chi-square with its mean and variance. Of the
    sums of `term_count` terms with Box's `k`, the heaviest has one large weight and equal others. It is a chi-square
    variable times a linear function of a beta variable. Each term has `variate_count` degrees of freedom.
    """
    from scipy.optimize import brentq

    if not 1 + 1e-3 < k < term_count - 1e-3:
        return k
    spike = np.sqrt((term_count / k - 1) / (term_count - 1))
    nodes, weights = roots_jacobi(
        _QUADRATURE_NODE_COUNT, (term_count - 1) * variate_count / 2 - 1, variate_count / 2 - 1
    )
    scales = 1 - spike + spike * term_count * (1 + nodes) / 2

    def compute_excess_probability(candidate: float) -> float:
        level = fdtri(candidate * variate_count, df, 1 - probability)
        return (
            np.average(fdtrc(term_count * variate_count, df, level / scales), weights=weights) - probability
        )

    if compute_excess_probability(k) <= 0 or compute_excess_probability(1) >= 0:
        return k
    return float(brentq(compute_excess_probability, 1, k, xtol=1e-4))
