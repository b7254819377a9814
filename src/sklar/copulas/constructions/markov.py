"""Stationary Markov chains whose consecutive values have a given copula."""

import math

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula
from sklar.copulas.evaluation import flatten_batch, fold_columns, index_batch, validate_points
from sklar.core.validation import validate_sample_size
from sklar.numerics.folded import below, subtract_folded
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import FloatArray, Seed

_TARGET_SEGMENT_COUNT = 256  # the number of values per call that amortises the call overhead
_MIN_SEGMENT_LENGTH = 64


def markov_chain(copula: Copula, n: int, rng: Seed = None, start: ArrayLike | None = None) -> FloatArray:
    """Simulate a Markov chain on (0, 1) in which each consecutive pair follows `copula`.

    Values k steps apart follow the product of k copies under `@`. A margin's `ppf` maps them to the data's scale.

    Args:
        copula: A bivariate copula. A batch gives independent chains.
        n: The length of each chain.
        rng: A seed or a generator.
        start: The first value, in [0, 1]; uniform by default. An array gives independent chains.

    Returns:
        Shape `(n, *chains)`, where `chains` is the broadcast shape of `start` and the batch.

    Raises:
        ValueError: If `copula` is not bivariate, or `n` or `start` is out of range.
    """
    if not isinstance(copula, Copula) or copula.dim != 2:
        raise ValueError(f"copula must be a copula of two columns, not {copula!r}.")
    points = validate_points(np.expand_dims(0.5 if start is None else start, -1), 1, "start")
    shape, batch, (initial,) = flatten_batch(copula, [fold_columns(points, "start")[0]])
    n = validate_sample_size(n, math.prod(shape))
    innovations = np.random.default_rng(rng).random((n, initial.size)) - 0.5
    if start is not None:
        innovations[:1] = initial
    with np.errstate(all="ignore"):
        return below(_solve_recurrence(batch, innovations)).reshape(n, *shape)


def _solve_recurrence(copula: Copula, innovations: FloatArray) -> FloatArray:
    """Solve value[i] = h_inverse(value[i - 1], innovations[i]) down each column.

    One step per call would be dominated by call overhead. Instead, segments advance together from guessed starts,
    and each continues into the next until it reproduces the stored values. Chains with common innovations
    coalesce, so this overlap is short.
    """
    length, chain_count = innovations.shape
    segment_length = max(_MIN_SEGMENT_LENGTH, length * chain_count // _TARGET_SEGMENT_COUNT + 1)
    is_segment_start = np.arange(length)[:, None] % segment_length == 0
    values, w = np.where(is_segment_start, innovations, np.nan).ravel(), innovations.ravel()
    active = np.flatnonzero(~np.isnan(values)) + chain_count
    while (active := active[active < values.size]).size:
        raise_if_cancelled()
        updated = index_batch(copula, active % chain_count).folded.h_inverse(
            values[active - chain_count], w[active]
        )
        has_coalesced = np.abs(subtract_folded(updated, values[active])) <= 1e-13 * np.abs(updated)
        values[active] = updated
        active = active[~has_coalesced] + chain_count
    return values
