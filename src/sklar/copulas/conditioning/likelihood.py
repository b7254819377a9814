"""The likelihood of a condition as a mean importance weight, by adaptive importance sampling."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sklar.copulas.conditioning.importance import SequentialImportanceSampler, create_importance_samplers
from sklar.copulas.conditioning.proposal import ImportanceProposal, temper_log_weights
from sklar.copulas.conditioning.smc import AccuracyWarning, SMCSampler, choose_particle_count
from sklar.copulas.evaluation import index_batch, move_off_boundary
from sklar.copulas.protocols import ColumnList, Conditionable
from sklar.numerics.elementary import logsumexp
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.qmc import estimate_qmc_means, sample_sobol
from sklar.numerics.quadrature import integrate_unit_interval
from sklar.numerics.special.normal import normal_score
from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray, IntArray
from sklar.numerics.weights import compute_effective_sample_size

_ROUGH_POINT_COUNT, _PILOT_POINT_COUNT, _MAX_POINT_COUNT = 64, 512, 2**21
_SCALE_POINT_COUNT, _PLAIN_POINT_COUNTS = 4, (1024, 4096, 8192)
_MAX_CANDIDATE_ORDER_COUNT = 3
_MIN_EFFICIENCY, _MAX_CROSS_ENTROPY_ROUND_COUNT = 0.05, 4
# Cost is points times pair copula evaluations per point. The nominal cost takes about a second.
_NOMINAL_COST, _MAX_COST = 4e7, 5e8
_NOMINAL_RELATIVE_ERROR, _MAX_RELATIVE_ERROR = 0.01, 0.05
# From this cost of a point on, as in a vine of 30 columns, the first points are accepted with this error.
_WIDE_PARTICLE_COST, _WIDE_RELATIVE_ERROR = 500, 0.015
_MAX_ABSOLUTE_ERROR = 0.003  # of a box's probability
_MIN_UNSCALED_LOG_WEIGHT = -100


def estimate_log_likelihood(
    copula: Conditionable, lower: FloatArray, upper: FloatArray, approximate: bool = False
) -> FloatArray:
    """Estimate the log-likelihood of each row of bounds of shape `(dim, rows)`. The result is deterministic."""
    total = np.empty(lower.shape[1])
    for rows, sampler in create_importance_samplers(copula, lower, upper):
        if approximate or not sampler.latent_count:
            total[rows] = estimate_log_means(sampler, _ROUGH_POINT_COUNT)
        else:
            total[rows] = _map_row_blocks(
                _estimate_adaptive_log_mean, sampler, choose_particle_count(sampler)
            )
    return total


def estimate_rare_box_probability(
    copula: Conditionable, lower: ColumnList, upper: ColumnList, given: ColumnList, rows: IntArray
) -> FloatArray:
    """Estimate `rows` of `Copula._volume`, for boxes so rare that plain quasi-Monte Carlo misses their mass."""
    members = index_batch(copula, rows)
    low, high = (np.array([*given, *bounds])[:, rows] for bounds in (lower, upper))
    values = move_off_boundary(high[: len(given)])
    log_density = members.marginal(range(len(values))).folded.logpdf(*values) if len(values) > 1 else 0.0
    return np.exp(estimate_log_likelihood(members, low, high) - log_density)


def estimate_log_means(sampler: SequentialImportanceSampler, point_count: int) -> FloatArray:
    """Estimate each row's log mean weight on fixed points, so that it is a smooth function of the parameters.

    All rows share the points. The estimated probabilities of a partition's cells therefore sum to 1, and their errors
    cancel to first order in a log-likelihood.
    """
    if not sampler.latent_count:
        return sampler.weight_points(np.empty((0, 1)))[:, 0]
    points = sample_sobol(point_count, sampler.latent_count, 0)
    log_sums = _map_row_blocks(lambda block: logsumexp(block.weight_points(points).T), sampler, point_count)
    return log_sums - np.log(point_count)


def _map_row_blocks(
    estimate: Callable[[SequentialImportanceSampler], FloatArray],
    sampler: SequentialImportanceSampler,
    particle_count: int,
) -> FloatArray:
    blocks = [block for _, block in sampler.split_rows(particle_count)]
    return np.concatenate(map_in_threads(np.errstate(all="ignore")(estimate), blocks))


def integrate_plain_weights(
    sampler: SequentialImportanceSampler,
    point_counts: Sequence[int],
    compute_tolerance: Callable[[int, FloatArray], FloatOrArray],
) -> FloatArray:
    """Return each row's log mean weight without a proposal, from the first of `point_counts` that is accurate enough.

    `compute_tolerance` maps a point count and the estimates to the accepted relative standard errors. A row is NaN if
    it does not converge, or is too far from converging.
    """
    log_scales = sampler.weight_points(sample_sobol(_SCALE_POINT_COUNT, sampler.latent_count, 0)).max(axis=1)
    result, rows = np.full(sampler.row_count, np.nan), np.flatnonzero(np.isfinite(log_scales))

    def compute_weights(points: FloatArray, indices: IntArray) -> FloatArray:
        log_weights = sampler.select_rows(rows[indices]).weight_points(points[..., 0])
        return np.exp(log_weights - log_scales[rows[indices], None]).T

    for point_count in point_counts:
        means, stderrs = estimate_qmc_means(
            compute_weights, rows.size, sampler.latent_count, point_count=point_count
        )
        log_means, errors = log_scales[rows] + np.log(means), stderrs / means
        has_converged = errors < compute_tolerance(point_count, np.exp(log_means))
        result[rows[has_converged]] = log_means[has_converged]
        final_errors = errors * np.sqrt(point_count / point_counts[-1])
        rows = rows[~has_converged & ~(final_errors > compute_tolerance(point_counts[-1], np.exp(log_means)))]
    return result


def _estimate_adaptive_log_mean(sampler: SequentialImportanceSampler) -> FloatArray:
    total = np.full(sampler.row_count, np.nan)
    if not sampler.fixed and sampler.latent_count > 1:
        # The weights of a box are at most 1, so they often converge for less than the cost of fitting a proposal.
        total = integrate_plain_weights(
            sampler, _PLAIN_POINT_COUNTS, lambda count, means: _compute_tolerance(sampler, count, means) / 3
        )
    if (remaining := np.flatnonzero(np.isnan(total))).size:
        for rows, best_sampler in _select_sampling_orders(sampler.select_rows(remaining)):
            total[remaining[rows]] = _integrate_weights(best_sampler)
    return total


def _select_sampling_orders(
    sampler: SequentialImportanceSampler,
) -> Iterator[tuple[IntArray, SequentialImportanceSampler]]:
    """Group rows by the order, among a few starting columns, with the largest pilot effective sample size.

    An order that ends at a column which the earlier ones nearly determine has degenerate weights.
    """
    constrained = [column for column in sampler.order if column in sampler.fixed | sampler.bounded]
    candidates = [sampler]
    if sampler.latent_count > 2:
        shifts = range(1, min(len(constrained), _MAX_CANDIDATE_ORDER_COUNT))
        orders = (sampler.copula._get_sampling_order(constrained[k:] + constrained[:k]) for k in shifts)
        candidates += [replace(sampler, order=order) for order in orders if order != sampler.order]
    best = np.zeros(sampler.row_count, int)
    if len(candidates) > 1:
        best = np.argmax([_estimate_pilot_sample_size(candidate) for candidate in candidates], axis=0)
    for index, candidate in enumerate(candidates):
        if (rows := np.flatnonzero(best == index)).size:
            yield rows, candidate.select_rows(rows)


def _estimate_pilot_sample_size(sampler: SequentialImportanceSampler) -> FloatArray:
    scores = np.random.default_rng(0).standard_normal((1, sampler.latent_count, _PILOT_POINT_COUNT))
    return compute_effective_sample_size(sampler.compute_log_weights(scores))


def _integrate_weights(sampler: SequentialImportanceSampler) -> FloatArray:
    """Return the log mean weight: by quadrature for one latent draw, and otherwise by quasi-Monte Carlo."""
    proposal, log_scale = _fit_proposal(sampler)
    rows = np.flatnonzero(log_scale > -np.inf)
    if not sampler.fixed:  # the means are then the probabilities, unless those are negligible
        log_scale = np.minimum(log_scale - _MIN_UNSCALED_LOG_WEIGHT, 0)

    def compute_weights(points: FloatArray, indices: IntArray) -> FloatArray:
        log_weights = _propose_particles(sampler, proposal, rows[indices], normal_score(points[..., 0]))[1]
        return np.exp(log_weights - log_scale[rows[indices], None]).T

    if sampler.latent_count == 1:
        means = integrate_unit_interval(
            lambda nodes, indices: compute_weights(nodes[None], indices), rows.size, 1e-6
        )
    else:
        should_refine = partial(_should_refine, sampler)
        means = estimate_qmc_means(
            compute_weights, rows.size, sampler.latent_count, should_refine=should_refine
        ).mean
    log_scale[rows] += np.log(means)
    return log_scale


def _fit_proposal(sampler: SequentialImportanceSampler) -> tuple[ImportanceProposal, FloatArray]:
    """Return a proposal, and a typical log-weight under it, which prevents overflow and underflow."""
    rng = np.random.default_rng(0)
    smc = SMCSampler(sampler, choose_particle_count(sampler), rng, common_random_numbers=True)
    noise_rng = rng.spawn(1)[0]
    proposal, efficiency = smc.proposal, smc.compute_initial_efficiency()
    log_scale = smc.log_weights.max(axis=-1)
    inefficient = np.flatnonzero(smc.is_feasible & (efficiency < 0.5))
    untempered = inefficient[efficiency[inefficient] > _MIN_EFFICIENCY]
    proposal.fit(untempered, smc.scores[untempered], smc.log_weights[untempered])
    degenerate = np.setdiff1d(inefficient, untempered)
    smc.run_tempering(rng, degenerate if sampler.fixed else _run_cross_entropy(smc, degenerate))
    if (rows := inefficient[smc.is_feasible[inefficient]]).size:
        particles = smc.scores[rows]
        log_ratio = proposal.compute_log_ratio(rows, proposal.to_noise(rows, particles), particles)
        log_scale[rows] = (smc.log_weights[rows] + log_ratio).max(axis=-1)
        # Fresh draws from the proposal are more informative than the particles that it was fitted to.
        noise = noise_rng.standard_normal((sampler.latent_count, 2 * smc.particle_count))
        scores, log_weights = _propose_particles(sampler, proposal, rows, noise)
        is_sufficient = compute_effective_sample_size(log_weights) > smc.particle_count / 8
        proposal.fit(rows[is_sufficient], scores[is_sufficient], log_weights[is_sufficient])
    return proposal, np.where(smc.is_feasible, log_scale, -np.inf)


def _run_cross_entropy(smc: SMCSampler, rows: IntArray) -> IntArray:
    """Refit the proposal of `rows` to its own draws, which costs far less than tempering. Return the rows that fail."""
    scores, log_weights = smc.scores[rows], smc.log_weights[rows]
    for seed in range(1, _MAX_CROSS_ENTROPY_ROUND_COUNT + 1):
        if not rows.size:
            break
        smc.proposal.fit(rows, scores, temper_log_weights(log_weights))
        noise = np.random.default_rng(seed).standard_normal(scores.shape[1:])
        scores, log_weights = _propose_particles(smc.target, smc.proposal, rows, noise)
        fails = compute_effective_sample_size(log_weights) < _MIN_EFFICIENCY * smc.particle_count
        smc.proposal.fit(rows[~fails], scores[~fails], log_weights[~fails])
        rows, scores, log_weights = rows[fails], scores[fails], log_weights[fails]
    return rows


def _propose_particles(
    sampler: SequentialImportanceSampler, proposal: ImportanceProposal, rows: IntArray, noise: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Map `noise` through the proposal, and return the scores and their log-weights."""
    scores = proposal.to_scores(rows, noise[None])
    log_weights = sampler.select_rows(rows).compute_log_weights(scores)
    return scores, log_weights + proposal.compute_log_ratio(rows, noise[None], scores)


def _should_refine(
    sampler: SequentialImportanceSampler, means: FloatArray, relative_errors: FloatArray, point_count: int
) -> BoolArray:
    """Compare the errors with the tolerance, and warn if the cost limit leaves one too large."""
    cost = point_count * sampler.particle_cost
    if cost > _MAX_COST or point_count >= _MAX_POINT_COUNT:
        if (max_error := np.fmax.reduce(relative_errors)) > _MAX_RELATIVE_ERROR:
            message = (
                f"A probability or density has a relative error of up to {max_error:.0%} at the cost limit."
            )
            warnings.warn(message, AccuracyWarning, stacklevel=2)
        return np.zeros(relative_errors.shape, bool)
    return relative_errors > _compute_tolerance(sampler, point_count, means)


def _compute_tolerance(
    sampler: SequentialImportanceSampler, point_count: int, means: FloatArray
) -> FloatOrArray:
    """Return the limit on three relative standard errors, which grows with the cost so far and with that of a point."""
    cost, relative_width = (
        point_count * sampler.particle_cost,
        min(sampler.particle_cost / _WIDE_PARTICLE_COST, 1),
    )
    tolerance = max(
        _NOMINAL_RELATIVE_ERROR * cost / _NOMINAL_COST,
        _WIDE_RELATIVE_ERROR * relative_width**2 * (point_count / _PLAIN_POINT_COUNTS[0]) ** 0.5,
        1e-3 if sampler.fixed else min(max(1e-9 * cost, 1e-4), 1e-3),
    )
    return np.minimum(
        min(tolerance, _MAX_RELATIVE_ERROR), np.inf if sampler.fixed else _MAX_ABSOLUTE_ERROR / means
    )
