"""Multivariate return periods (Salvadori, De Michele and Durante 2011)."""

import math
import warnings
from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammainc

from sklar.copulas.archimedean import Archimedean
from sklar.copulas.base import Copula
from sklar.copulas.conditioning.columns import validate_numbers
from sklar.copulas.conditioning.condition import broadcast_arguments
from sklar.copulas.conditioning.sampling import sample_conditional
from sklar.copulas.conditioning.smc import AccuracyWarning
from sklar.copulas.evaluation import flatten_batch, index_batch
from sklar.copulas.families.basic import Independence
from sklar.copulas.integrated import Integrated
from sklar.copulas.protocols import Columns
from sklar.core.seeds import DEFAULT_SEED
from sklar.core.validation import validate_choice, validate_positive
from sklar.margins import Margin
from sklar.numerics.elementary import fold_logit, log_below, logit, logsumexp
from sklar.numerics.folded import ONE, ZERO, above, below, fold_pair, interpolate_folded, subtract_folded
from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.quadrature import integrate_unit_interval
from sklar.numerics.roots import find_monotone_roots
from sklar.numerics.types import FloatArray, IntArray

type ReturnPeriodKind = Literal["and", "or", "kendall"]

_ROWS_PER_ROUND, _MAX_ROUND_COUNT = 2**12, 32
_TARGET_EXCEEDANCE_COUNT, _MIN_EXCEEDANCE_COUNT = 2000, 100


def compute_return_period(
    copula: Copula,
    margins: Sequence[Margin],
    levels: Sequence[FloatArray],
    kind: ReturnPeriodKind,
    events_per_year: float,
) -> FloatArray:
    """Compute the return period in years, with a level for every column. See `Joint.return_period`."""
    validate_choice(kind, "kind", get_args(ReturnPeriodKind.__value__))
    validate_positive(events_per_year, "events_per_year")
    levels = broadcast_arguments(levels, "levels")
    shape, copula, u = flatten_batch(copula, [m.to_folded(x) for m, x in zip(margins, levels, strict=True)])
    with np.errstate(all="ignore"):
        if kind == "and":
            probability = copula.folded.sf(*u)
        elif kind == "or":
            probability = _compute_union_probability(copula, u)
        else:
            probability = _compute_kendall_survival(copula, margins, np.array(u))
        return (1 / (events_per_year * probability)).reshape(shape)[()]


def to_event_probability(period: ArrayLike, events_per_year: float) -> FloatArray:
    """Convert return periods in years to the probability that one event exceeds the return level."""
    event_counts = validate_numbers(period, "period") * validate_positive(events_per_year, "events_per_year")
    if not np.all((event_counts > 1) & np.isfinite(event_counts)):
        raise ValueError(
            f"The return period must be finite and longer than the {1 / events_per_year:.4g} years between events, "
            f"not {period!r}."
        )
    return 1 / event_counts


def _compute_union_probability(copula: Copula, u: Columns, approximate: bool = False) -> FloatArray:
    """Compute 1 - C(u) without cancellation, as a sum over the first column k that exceeds its level."""
    total = above(u[0])
    for k in range(1, copula.dim):
        leading_columns = copula.marginal(range(k + 1)).folded
        total = total + leading_columns.volume([*[ZERO] * k, u[k]], [*u[:k], ONE], approximate=approximate)
    return total


def _compute_folded_cdf(copula: Copula, u: Columns, approximate: bool = False) -> FloatArray:
    return fold_pair(
        copula.folded.volume([ZERO] * copula.dim, u, approximate=approximate),
        _compute_union_probability(copula, u, approximate),
    )


def _compute_kendall_survival(copula: Copula, margins: Sequence[Margin], u: FloatArray) -> FloatArray:
    """Compute P(C(U) > C(u)), the complement of Kendall's distribution function, at each point of `u`."""
    if copula.dim == 1:
        return above(u[0])
    level = _compute_folded_cdf(copula, u)
    if any(margin.kind != "continuous" for margin in margins):
        if any(margin.batch_shape for margin in margins):
            raise ValueError(
                "Kendall's return period does not support array parameters in the margins if any margin has atoms."
            )
        return _simulate_kendall_survivals(
            copula, [None if m.kind == "continuous" else m for m in margins], u, level
        )
    probability, rows = above(level), np.flatnonzero(level)
    copula, u, level = index_batch(copula, rows), u[:, rows], level[rows]
    if isinstance(copula, Independence):
        probability[rows] = gammainc(copula.dim, -log_below(u).sum(axis=0))
    elif copula.dim == 2 and not isinstance(copula, Integrated):
        probability[rows] = _integrate_above_level_curve(copula, level)
    elif isinstance(copula, Archimedean):
        probability[rows] = _integrate_archimedean_radial_density(copula, u)
    else:
        probability[rows] = _simulate_kendall_survivals(copula, [None] * copula.dim, u, level)
    return probability


def _integrate_above_level_curve(copula: Copula, level: FloatArray) -> FloatArray:
    """Integrate over the first column the conditional probability that the second is above C = `level`."""

    def evaluate_integrand(nodes: FloatArray, indices: IntArray) -> FloatArray:
        first_values = interpolate_folded(level[indices], ONE, nodes)
        shape, flat_copula, (first, target) = flatten_batch(
            index_batch(copula, indices), [first_values, logit(level[indices])]
        )

        def compute_residual(z: FloatArray, active_indices: IntArray) -> FloatArray:
            return (
                logit(
                    _compute_folded_cdf(
                        index_batch(flat_copula, active_indices), [first[active_indices], fold_logit(z)]
                    )
                )
                - target[active_indices]
            )

        second = fold_logit(find_monotone_roots(compute_residual, target + 1, target.min(), 700))
        return above(flat_copula.folded.h(first, second)).reshape(shape)

    return above(level) * integrate_unit_interval(evaluate_integrand, level.size, 1e-5)


def _integrate_archimedean_radial_density(copula: Archimedean, u: FloatArray) -> FloatArray:
    """Compute P(Σ ψ⁻¹(U) < Σ ψ⁻¹(u)). The sum has the density t^(d - 1) |ψ^(d)(t)| / (d - 1)!."""
    dim, log_s = copula.dim, logsumexp(copula.log_generator_inverse(u))

    def evaluate_integrand(nodes: FloatArray, indices: IntArray) -> FloatArray:
        log_t = log_s[indices] + log_below(nodes)
        log_derivative = index_batch(copula, indices).log_generator(log_t, dim)
        return np.exp(log_s[indices] + (dim - 1) * log_t + log_derivative - math.lgamma(dim))

    return integrate_unit_interval(evaluate_integrand, log_s.size)


def _simulate_kendall_survivals(
    copula: Copula, atomic_margins: Sequence[Margin | None], u: FloatArray, level: FloatArray
) -> FloatArray:
    def run_job(k: int) -> float:
        with np.errstate(all="ignore"):
            return _simulate_kendall_survival(
                index_batch(copula, k), atomic_margins, u[:, k], level[k : k + 1]
            )

    return np.array(list(map_jobs(run_job, range(level.size), "Simulating", level.size)), float)


def _simulate_kendall_survival(
    copula: Copula, atomic_margins: Sequence[Margin | None], u: FloatArray, level: FloatArray
) -> float:
    """Sample only the box in which every margin's cdf exceeds `level`, since the joint cdf exceeds it nowhere else."""

    def snap_to_atoms(columns: Columns, left: bool) -> FloatArray:
        pairs = zip(atomic_margins, columns, strict=True)
        return np.array([v if m is None else m.to_folded(m.from_folded(v), left) for m, v in pairs])

    lower, upper = snap_to_atoms([level] * copula.dim, left=True), np.full((copula.dim, 1), ONE)
    box_probability, rng = copula.folded.volume(lower, upper)[0], np.random.default_rng(DEFAULT_SEED)
    exceedance_count = row_count = 0
    while (
        box_probability
        and exceedance_count < _TARGET_EXCEEDANCE_COUNT
        and row_count < _MAX_ROUND_COUNT * _ROWS_PER_ROUND
    ):
        raise_if_cancelled()
        points = snap_to_atoms(
            sample_conditional(copula, lower, upper, _ROWS_PER_ROUND, rng, True)[:, 0], left=False
        )
        values = _compute_folded_cdf(copula, np.column_stack([u, points]), approximate=True)
        tie_tolerance = 1e-12 * abs(values[0])
        exceedance_count += int(np.sum(subtract_folded(values[1:], values[0]) > tie_tolerance))
        row_count += _ROWS_PER_ROUND
    if box_probability and below(level) < 1 and exceedance_count < _MIN_EXCEEDANCE_COUNT:
        message = f"Kendall's return period is imprecise: only {exceedance_count} simulated events exceed the level."
        warnings.warn(message, AccuracyWarning, stacklevel=2)
    return float(box_probability * exceedance_count / max(row_count, 1))
