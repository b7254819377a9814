"""Conditional means and quantiles of a network's columns."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from sklar.copulas.conditioning.condition import validate_element_count
from sklar.core.intervals import IntervalData
from sklar.core.seeds import create_reproducible_rng
from sklar.joint.autoregressive import queries
from sklar.joint.autoregressive.evidence import EvidenceParser
from sklar.joint.autoregressive.importance import Particles
from sklar.joint.summaries import count_summary_particles
from sklar.margins.moments import INFINITE_MEAN_SHAPE, estimate_tail_shape
from sklar.numerics.types import FloatArray
from sklar.numerics.weights import compute_weighted_quantiles


def estimate_means(
    parser: EvidenceParser, names: Sequence[Hashable], given: Mapping[Any, Any] | None, n: int | None
) -> tuple[tuple[int, ...], FloatArray]:
    """Return the shape of the conditions, and the means with shape `(names, conditions)`."""
    shape, evidence, means = _summarize(
        lambda values, weights: (values * weights).sum(axis=-1), parser, names, given, n
    )
    for row, index in zip(means, map(parser.get_index, names), strict=True):
        for sign, ends in ((-1, evidence.lower), (1, evidence.upper)):
            if estimate_tail_shape(parser.network.variables[index].margin, sign) >= INFINITE_MEAN_SHAPE:
                with np.errstate(invalid="ignore"):  # two infinite tails give NaN
                    row += np.where(np.isinf(ends[index]), sign * np.inf, 0)
    return shape, means


def estimate_quantiles(
    parser: EvidenceParser,
    names: Sequence[Hashable],
    levels: FloatArray,
    given: Mapping[Any, Any] | None,
    n: int | None,
) -> tuple[tuple[int, ...], FloatArray]:
    """Return the shape of the conditions, and the quantiles with shape `(names, levels, conditions)`."""

    def compute_quantiles(values: FloatArray, weights: FloatArray) -> FloatArray:
        return compute_weighted_quantiles(values, weights, levels).mT

    shape, _, quantiles = _summarize(compute_quantiles, parser, names, given, n, levels.size)
    return shape, quantiles


def _summarize(
    statistic: Callable[[FloatArray, FloatArray], FloatArray],
    parser: EvidenceParser,
    names: Sequence[Hashable],
    given: Mapping[Any, Any] | None,
    n: int | None,
    level_count: int = 1,
) -> tuple[tuple[int, ...], IntervalData, FloatArray]:
    """Apply `statistic(values, weights)`, whose last output axis is the condition, to each condition's particles."""
    shape, (evidence,) = parser.stack_evidence(parser.parse_given(given))
    validate_element_count(len(names) * level_count * evidence.lower.shape[1], "q and given")

    def reduce(particles: Particles, _: np.random.Generator) -> FloatArray:
        particles.check_effective_size()
        return np.moveaxis(statistic(particles.values, particles.weights), -1, 0)

    count = count_summary_particles(n, evidence.lower.shape[1], bool(evidence.is_exact.any()))
    outputs, rng = list(map(parser.get_index, names)), create_reproducible_rng(None)
    result = queries.estimate_statistics(reduce, parser.network, evidence, outputs, count, rng)
    return shape, evidence, np.moveaxis(result, 0, -1)
