"""Risk measures of a model, by randomised quasi-Monte Carlo with importance sampling of heavy tails.

Besides the model's own rows, each heavy tail of a column is sampled beyond thresholds whose probabilities fall
tenfold each. All rows are weighted by the balance heuristic (Veach and Guibas 1995). The loss beyond the last
threshold follows the generalised Pareto distribution through three of its extreme quantiles.
"""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.seeds import create_reproducible_rng
from sklar.core.validation import validate_integer
from sklar.joint.loss_sample import REPLICATE_COUNT, LossSample, find_largest_rows
from sklar.joint.losses import Loss, WeightedSum
from sklar.joint.risk import Risk, summarize_losses, validate_levels
from sklar.joint.row_samplers import RowSampler, TailEvents
from sklar.margins.moments import INFINITE_MEAN_SHAPE, compute_pickands_shape, estimate_tail_shape
from sklar.numerics.folded import above
from sklar.numerics.parallel.jobs import map_jobs, run_replicates
from sklar.numerics.types import FloatArray, IntArray, Seed

_DEFAULT_ROW_COUNT, _MAX_ROW_COUNT = 2**18, 2**26
_DEFAULT_EXCEEDANCE_COUNT, _MIN_EXCEEDANCE_COUNT = 1000, 50
_BLOCK_ELEMENT_COUNT = 2**23
#: Plain sampling gives the shortfall to about 1% up to this margin's shape and this variation of the excess losses.
_MIN_HEAVY_SHAPE, _MAX_LIGHT_VARIATION = 0.3, 1.3
_MIN_RELATIVE_SHAPE = 0.25
_MIN_STRATUM_SIZE, _MIN_STRATUM_SIZE_FOR_TOTALS, _MAX_STRATA_ELEMENT_COUNT = 256, 64, 2**25
_MAX_TAIL_COUNT, _PILOT_ROW_COUNT = 200, 1024
_THRESHOLD_FACTORS = 0.1 ** np.arange(11)
_MIN_STRATUM_PROBABILITY = 1e-30
_EXTRAPOLATION_PROBABILITIES = 1e-12, 1e-8


class _Tail(NamedTuple):
    column: int
    sign: int
    shape: float


class _Rows(NamedTuple):
    """Simulated rows along the last axis: the loss's input columns, its components, and each row's replicate."""

    names: Sequence[Hashable]
    values: FloatArray
    components: FloatArray
    replicates: IntArray


class _Strata(NamedTuple):
    """Nested events in one tail, and equally many rows from each, with `weights` of shape `(events, rows)`."""

    events: TailEvents
    probabilities: FloatArray
    weights: FloatArray
    rows: _Rows

    @property
    def effective_sizes(self) -> FloatArray:
        """The effective sample size of each event."""
        return 1 / (self.weights**2).sum(axis=1)

    def compute_density(self, x: FloatArray) -> FloatArray:
        """Compute the effective row count per unit of probability, where the tail's column equals `x`."""
        is_inside = (x > self.events.thresholds[:, None]) == (self.events.sign > 0)
        return (self.effective_sizes / self.probabilities) @ is_inside


def simulate_risk(
    sampler: RowSampler, loss: Loss, level: ArrayLike, n: int | None, rng: Seed, totals_only: bool = False
) -> Risk:
    """Estimate the risk measures of `loss`. See `Joint.risk`."""
    levels, rng = validate_levels(level), create_reproducible_rng(rng)
    replicate_size = choose_replicate_size(n, float(levels.max()))
    row_count = replicate_size * REPLICATE_COUNT
    sequence_count = 1 if totals_only else REPLICATE_COUNT
    rows = _sample_largest_losses(sampler, loss, row_count, sequence_count, float(levels.min()), rng)
    tails = _select_tails(sampler, loss, _has_heavy_excesses(rows.components.sum(axis=0), row_count))
    tail_shape = max((tail.shape for tail in tails[_MAX_TAIL_COUNT:]), default=0.0)
    if _has_infinite_term(sampler, loss, tails):
        tails, tail_shape = [], math.inf
    min_stratum_size = _MIN_STRATUM_SIZE_FOR_TOTALS if totals_only else _MIN_STRATUM_SIZE
    strata = _sample_strata(sampler, loss, tails[:_MAX_TAIL_COUNT], row_count, min_stratum_size, rng)
    sample = _combine_rows(rows, row_count, strata, loss.columns)
    if strata:
        depth = np.clip(
            max(part.probabilities.min(initial=1) for part in strata), *_EXTRAPOLATION_PROBABILITIES
        )
        sample, loss_shape = _extrapolate_tail(sample, float(depth))
        tail_shape = math.inf if loss_shape >= INFINITE_MEAN_SHAPE else tail_shape
    row_count += sum(part.rows.replicates.size for part in strata)
    return summarize_losses(sample, levels, row_count, tail_shape, totals_only)


def choose_replicate_size(n: int | None, level: float, default_row_count: int = _DEFAULT_ROW_COUNT) -> int:
    """Return the rows per replicate: by default a power of two, at which Sobol' points are balanced."""
    if n is None:
        n = max(default_row_count, 2 ** math.ceil(math.log2(_DEFAULT_EXCEEDANCE_COUNT / (1 - level))))
        n = min(n, _MAX_ROW_COUNT)
    n = validate_integer(n, "n", 1, _MAX_ROW_COUNT)
    if n * (1 - level) < _MIN_EXCEEDANCE_COUNT:
        raise ValueError(
            f"n={n:,} gives fewer than {_MIN_EXCEEDANCE_COUNT} exceedances at level={level:.15g}: "
            f"lower the level, or raise n (to at most {_MAX_ROW_COUNT:,})."
        )
    return math.ceil(n / REPLICATE_COUNT)


def _concatenate_rows(parts: Sequence[_Rows]) -> _Rows:
    _, *arrays = zip(*parts, strict=True)
    return _Rows(parts[0].names, *(np.concatenate(pieces, axis=-1) for pieces in arrays))


def _sample_largest_losses(
    sampler: RowSampler,
    loss: Loss,
    row_count: int,
    sequence_count: int,
    level: float,
    rng: np.random.Generator,
) -> _Rows:
    """Draw the model's own rows from independent Sobol' sequences, and keep those that matter from `level` up."""
    sequence_size = row_count // sequence_count
    block_size = 2 ** (_BLOCK_ELEMENT_COUNT // len(sampler.margins)).bit_length()

    def sample_block(start: int, generator: np.random.Generator) -> _Rows:
        values = sampler.sample_columns(loss.columns, min(block_size, sequence_size - start), generator)
        names, components = loss.evaluate(values)
        kept = find_largest_rows(components.sum(axis=0), level)
        return _Rows(
            names, values[:, kept], components[:, kept], (start + kept) * REPLICATE_COUNT // row_count
        )

    def sample_sequence(generator: np.random.Generator) -> _Rows:
        return _concatenate_rows(
            [sample_block(start, generator) for start in range(0, sequence_size, block_size)]
        )

    sequences = run_replicates(sample_sequence, sequence_count, rng, "Simulating")
    return _concatenate_rows(
        [rows._replace(replicates=rows.replicates + index) for index, rows in enumerate(sequences)]
    )


def _select_tails(sampler: RowSampler, loss: Loss, is_loss_heavy: bool) -> list[_Tail]:
    """List the tails to oversample, heaviest first, among those that can raise the loss under the condition."""
    tails = [
        _Tail(j, sign, estimate_tail_shape(sampler.margins[j], sign))
        for j in loss.columns
        for sign in loss.get_signs(j)
        if math.isinf(sampler.get_range(j)[sign > 0])
    ]
    tails.sort(key=lambda tail: -tail.shape)
    if not tails or not (is_loss_heavy or tails[0].shape > _MIN_HEAVY_SHAPE):
        return []
    # A function can make a heavy tail from a light one, but a weighted sum cannot.
    is_any_relevant = is_loss_heavy and not isinstance(loss, WeightedSum)
    return [tail for tail in tails if is_any_relevant or tail.shape >= tails[0].shape * _MIN_RELATIVE_SHAPE]


def _has_heavy_excesses(losses: FloatArray, row_count: int) -> bool:
    """Test the coefficient of variation of the largest losses' excesses, which is 1 for an exponential tail."""
    largest = np.sort(losses)[-max(row_count // 100, _MIN_EXCEEDANCE_COUNT) :]
    with np.errstate(invalid="ignore", over="ignore"):
        excesses = largest[largest > largest[0]] - largest[0]
        return bool(excesses.size and excesses.std() > _MAX_LIGHT_VARIATION * excesses.mean())


def _has_infinite_term(sampler: RowSampler, loss: Loss, tails: Sequence[_Tail]) -> bool:
    """Return whether a term of an unconditional weighted sum has an infinite mean that no other term can cancel."""
    if sampler.is_conditional or not isinstance(loss, WeightedSum):
        return False
    return any(
        all(
            estimate_tail_shape(sampler.margins[j], -weight) < INFINITE_MEAN_SHAPE
            for j, weight in loss.weights.items()
            if j != tail.column
        )
        for tail in tails
        if tail.shape >= INFINITE_MEAN_SHAPE
    )


def _sample_strata(
    sampler: RowSampler,
    loss: Loss,
    tails: Sequence[_Tail],
    row_count: int,
    min_stratum_size: int,
    rng: np.random.Generator,
) -> list[_Strata]:
    """Sample each tail beyond its 99% quantile under the condition, with about `row_count / 4` rows in all."""
    if not tails:
        return []
    pilot = sampler.sample_columns([tail.column for tail in tails], _PILOT_ROW_COUNT, rng)
    stratum_count = len(tails) * _THRESHOLD_FACTORS.size
    min_size = min(min_stratum_size, _MAX_STRATA_ELEMENT_COUNT / (stratum_count * len(loss.columns)))
    size = 2 ** round(math.log2(max(row_count / (4 * stratum_count), min_size, REPLICATE_COUNT)))

    def sample_tail(job: tuple[_Tail, FloatArray, np.random.Generator]) -> _Strata | None:
        (column, sign, _), x, generator = job
        margin, start = sampler.margins[column], np.quantile(x, 0.5 + 0.49 * sign, method="nearest")
        start_probability = above(sign * margin.to_folded(np.asarray(start), left=sign > 0))
        levels = -sign * np.minimum(start_probability, 0.5) * _THRESHOLD_FACTORS
        events = TailEvents(column, sign, np.unique(margin.from_folded(levels)))
        probabilities = sampler.compute_probabilities(events)
        if not (is_possible := probabilities > _MIN_STRATUM_PROBABILITY).any():
            return None
        events = events._replace(thresholds=events.thresholds[is_possible])
        values, weights = sampler.sample_events(loss.columns, size, generator, events)
        is_sampled = weights.any(axis=1)
        events = events._replace(thresholds=events.thresholds[is_sampled])
        values = values[:, is_sampled].reshape(len(values), -1)
        replicates = np.arange(values.shape[1]) % size * REPLICATE_COUNT // size
        names, components = loss.evaluate(values)
        rows = _Rows(names, values, components, replicates)
        return _Strata(events, probabilities[is_possible][is_sampled], weights[is_sampled], rows)

    jobs = zip(tails, pilot, rng.spawn(len(tails)), strict=True)
    return [strata for strata in map_jobs(sample_tail, jobs, "Sampling tails", len(tails)) if strata]


def _combine_rows(
    plain: _Rows, plain_count: int, strata: Sequence[_Strata], columns: Sequence[int]
) -> LossSample:
    """Weight the rows kept from `plain_count` plain ones, and those of the strata, by the balance heuristic."""
    rows = _concatenate_rows([plain, *(part.rows for part in strata)])
    counts = [
        np.ones(plain.replicates.size),
        *(part.weights * part.effective_sizes[:, None] for part in strata),
    ]
    densities = (part.compute_density(rows.values[columns.index(part.events.column)]) for part in strata)
    probabilities = np.concatenate(counts, axis=None) / sum(densities, plain_count)
    return LossSample.from_unsorted(rows.names, rows.components, probabilities, rows.replicates)


@np.errstate(all="ignore")
def _extrapolate_tail(sample: LossSample, depth: float) -> tuple[LossSample, float]:
    """Replace each loss beyond the tail probability `depth` with the extrapolated mean of its replicate's tail.

    Returns:
        The sample, and the Pareto shape of the loss plus three standard errors.
    """
    ratio = depth**-0.25
    tail_probabilities = depth * ratio ** np.arange(2, -1, -1)
    _, inner, outer = quantiles = sample.get_upper_quantile(tail_probabilities)
    shape = compute_pickands_shape(quantiles, ratio)
    if not (shape > 0 and np.isfinite(outer)):
        return sample, 0.0
    replicates = map(sample.select_replicate, range(REPLICATE_COUNT))
    shapes = compute_pickands_shape(
        np.transpose([part.get_upper_quantile(tail_probabilities) for part in replicates]), ratio
    )
    errors = np.where(np.isfinite(shapes), shapes - np.median(shapes), 0)
    mean_excess = shape * (outer - inner) / (1 - ratio**-shape) / (1 - shape)
    max_shape = float(shape + 3 * errors.std(ddof=1) / math.sqrt(REPLICATE_COUNT))
    if max_shape >= INFINITE_MEAN_SHAPE:
        return sample, max_shape
    # The spread of the replicates' shapes carries the error of the extrapolation into the standard errors.
    is_beyond = sample.losses > outer
    factors = np.maximum(1 + (errors - errors.mean())[sample.replicates[is_beyond]] / (1 - shape), 0)
    is_reference = (sample.losses > inner) & ~is_beyond
    reference = sample.components[:, is_reference].mean(axis=1)
    components = sample.components.copy()
    components[:, is_beyond] = np.outer(reference / reference.sum(), outer + mean_excess * factors)
    return LossSample.from_unsorted(
        sample.names, components, sample.probabilities, sample.replicates
    ), max_shape
