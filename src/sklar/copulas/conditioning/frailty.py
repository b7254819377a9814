"""Conditional sampling of an Archimedean copula through its frailty, given which the columns are independent.

The sequential sampler finds a root for every column, at a cost that grows with its index. Here a point costs a few
proposals of the frailty, so this is the faster method in high dimensions.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.random import Generator

from sklar.copulas.conditioning.importance import clip_to_interval, group_rows_by_constraints
from sklar.copulas.conditioning.sampling import sample_sequentially
from sklar.copulas.evaluation import move_off_boundary
from sklar.copulas.protocols import Conditionable, ConditionalSampler, SamplingMethod
from sklar.numerics.elementary import exp, expm1, fold_exp, log, log_below
from sklar.numerics.folded import below, interpolate_folded
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.qmc import sample_sobol
from sklar.numerics.types import FloatArray

#: With fewer sampled columns the sequential sampler is fast, and its quasi-random points are more uniform.
_MIN_COLUMN_COUNT = 12
_PROPOSAL_BATCH_SIZE = 2**15
_MIN_PILOT_ACCEPTANCE_COUNT = 100
#: Distances beyond the range of the pilot's log-frailties at which the likelihood is also evaluated.
_MODE_SEARCH_OFFSETS = np.geomspace(0.01, 1e6, 256)
#: Frailties drawn for each one that a quasi-random point selects.
_OVERSAMPLING_FACTOR = 8


class FrailtyModel(Conditionable, Protocol):
    """The hooks of `Archimedean` that frailty sampling uses."""

    def _psi(self, log_t: FloatArray) -> FloatArray: ...

    def _log_psi_inverse(self, u: FloatArray) -> FloatArray: ...

    def _log_frailty(self, shape: tuple[int, ...], rng: Generator) -> FloatArray | None: ...


def select_frailty_sampler(
    copula: FrailtyModel, lower: FloatArray, upper: FloatArray
) -> ConditionalSampler | None:
    """Return the frailty sampler for one copula and one condition that leaves many columns to sample.

    The sampler falls back to the sequential one if a pilot run shows that its acceptance rate is too low.
    """
    if lower.shape[1] != 1 or copula.batch_shape or copula.dim < _MIN_COLUMN_COUNT:
        return None
    ((_, fixed, bounded),) = group_rows_by_constraints(lower, upper)
    if copula.dim - len(fixed) < _MIN_COLUMN_COUNT:
        return None

    def sample_points(n: int, rng: Generator, quasi: bool) -> FloatArray:
        u = _sample_by_frailty(copula, lower, upper, fixed, bounded, n, rng, quasi)
        return sample_sequentially(copula, lower, upper, n, rng, quasi) if u is None else u

    return ConditionalSampler(SamplingMethod.FRAILTY, sample_points)


def _sample_by_frailty(
    copula: FrailtyModel,
    lower: FloatArray,
    upper: FloatArray,
    fixed: list[int],
    bounded: list[int],
    n: int,
    rng: Generator,
    quasi: bool,
) -> FloatArray | None:
    if not n or copula._log_frailty((1,), rng) is None:
        return None
    sampled = [j for j in range(copula.dim) if j not in fixed]
    # Given the frailty V, a column is below u with probability exp(-V ψ⁻¹(u)).
    log_t_upper, log_t_lower = (copula._log_psi_inverse(move_off_boundary(b)) for b in (upper, lower))
    log_width = log_t_lower + log(-expm1(log_t_upper - log_t_lower))

    def log_likelihood(log_v: FloatArray) -> FloatArray:
        log_density = len(fixed) * log_v - exp(log_v + log_t_upper[fixed + bounded]).sum(axis=0)
        return log_density + log(-expm1(-exp(log_v + log_width[bounded]))).sum(axis=0)

    count = n * (_OVERSAMPLING_FACTOR if quasi else 1)
    posterior = _sample_frailty_posterior(copula, log_likelihood, count, n * len(sampled) ** 2 / 4, rng)
    if posterior is None:
        return None
    uniforms = sample_sobol(n, 1 + len(sampled), rng) if quasi else rng.random((1 + len(sampled), n)) - 0.5
    # The order statistic at a uniform rank is an exact draw, and stratified ranks give stratified draws.
    log_v = np.sort(posterior)[(below(uniforms[0]) * posterior.size).astype(int)] if quasi else posterior
    u = np.repeat(upper[..., None], n, axis=-1)
    for j, level in zip(sampled, uniforms[1:], strict=True):
        if j in bounded:
            start, stop = (fold_exp(-exp(log_v + log_t[j])) for log_t in (log_t_lower, log_t_upper))
            level = interpolate_folded(start, stop, level)
        column = copula._psi(log(-log_below(move_off_boundary(level))) - log_v)
        u[j, 0] = clip_to_interval(column, lower[j], upper[j]) if j in bounded else column
    return u


def _sample_frailty_posterior(
    copula: FrailtyModel,
    log_likelihood: Callable[[FloatArray], FloatArray],
    count: int,
    max_proposal_count: float,
    rng: Generator,
) -> FloatArray | None:
    """Draw log-frailties by rejection; `None` if that would exceed `max_proposal_count`."""

    def draw_proposals() -> FloatArray:
        log_v = copula._log_frailty((_PROPOSAL_BATCH_SIZE,), rng)
        assert log_v is not None
        return log_v

    pilot = draw_proposals()
    # The likelihood is smooth and unimodal, so its mode is near a pilot draw or outside their range.
    grid = np.r_[pilot, pilot.min() - _MODE_SEARCH_OFFSETS, pilot.max() + _MODE_SEARCH_OFFSETS]
    log_bound = np.nanmax(log_likelihood(grid))

    def filter_accepted(log_v: FloatArray) -> FloatArray:
        return log_v[log_likelihood(log_v) + rng.standard_exponential(log_v.size) > log_bound]

    accepted = [filter_accepted(pilot)]
    total = accepted[0].size
    if total < _MIN_PILOT_ACCEPTANCE_COUNT or count / total * _PROPOSAL_BATCH_SIZE > max_proposal_count:
        return None
    while total < count:
        raise_if_cancelled()
        accepted.append(filter_accepted(draw_proposals()))
        total += accepted[-1].size
    return np.concatenate(accepted)[:count]
