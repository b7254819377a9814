"""Random variates in bulk, from SIMD loops that are several times faster than NumPy's scalar ones."""

import math
from typing import Any, override

import numpy as np

from sklar.numerics.elementary import cos_turns, log1p, log_finite
from sklar.numerics.elementwise import elementwise, select
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.types import FloatArray

#: The number of independent streams that advance together.
STREAM_COUNT = 64
_MIN_VECTORIZED_SIZE = 2048  # below this, seeding the streams costs more than they save
_MAX_GAMMA_SHAPE = 1e10  # above this, rounding error would affect the acceptance test
_ONE_BITS = np.float64(1.0).view(np.uint64)
_MAX_UNIFORM = 1 - 2.0**-53


class VectorizedGenerator(np.random.Generator):
    """A generator whose large uniform, normal, exponential and gamma arrays come from interleaved SFC64 streams.

    Each call seeds new streams from the bit generator. Uniforms are odd multiples of 2^-53, so never 0, 1/2 or 1.
    """

    @override
    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        shape = size if out is None else out.shape
        if dtype is not np.float64 or (count := _count_elements(shape)) < _MIN_VECTORIZED_SIZE:
            return super().random(size, dtype, out)
        state = self.bit_generator.random_raw(3 * STREAM_COUNT)
        if out is not None and out.flags.c_contiguous and not count % STREAM_COUNT:
            _fill_uniform(out.ravel(), state)
            return out
        padded = np.empty(-(-count // STREAM_COUNT) * STREAM_COUNT)
        _fill_uniform(padded, state)
        values = padded[:count].reshape(shape)
        return values if out is None else np.positive(values, out=out)

    @override
    def standard_normal(self, size: Any = None, *arguments: Any, **options: Any) -> Any:
        if arguments or options or (count := _count_elements(size)) < _MIN_VECTORIZED_SIZE:
            return super().standard_normal(size, *arguments, **options)
        # The Box-Muller transform.
        pairs = self.random((2, (count + 1) // 2))
        radius = to_rayleigh_variate(pairs[0])
        pairs[0], pairs[1] = _project_radius(radius, pairs[1], 0.0), _project_radius(radius, pairs[1], 0.25)
        return pairs.ravel()[:count].reshape(size)

    @override
    def standard_exponential(self, size: Any = None, *arguments: Any, **options: Any) -> Any:
        if arguments or options or _count_elements(size) < _MIN_VECTORIZED_SIZE:
            return super().standard_exponential(size, *arguments, **options)
        return to_exponential_variate(self.random(size))

    @override
    def standard_gamma(self, shape: Any, size: Any = None, *arguments: Any, **options: Any) -> Any:
        is_supported = (
            not arguments and not options and isinstance(shape, float) and 1 <= shape < _MAX_GAMMA_SHAPE
        )
        if not is_supported or _count_elements(size) < _MIN_VECTORIZED_SIZE:
            return super().standard_gamma(shape, size, *arguments, **options)
        values = _propose_gamma_variate(self.standard_normal(size), self.standard_exponential(size), shape)
        rejected = np.flatnonzero(values <= 0)
        values.put(rejected, super().standard_gamma(shape, rejected.size))
        return values


def sample_folded_uniforms(shape: tuple[int, ...], rng: np.random.Generator) -> FloatArray:
    """Draw folded uniforms that are never 0 or 1."""
    values = rng.random(shape)
    values -= 0.5 - 2.0**-54  # no uniform is an odd multiple of 2^-54
    return values


def _count_elements(size: Any) -> int:
    return math.prod(size) if np.iterable(size) else size or 0


@compile_kernel
def _fill_uniform(out: FloatArray, state: Any) -> None:
    """Advance Doty-Humphrey's SFC64 in each stream. `state` holds the words a, b and c of all streams in turn."""
    for step in range(len(out) // STREAM_COUNT):
        for i in range(STREAM_COUNT):
            a, b, c = state[i], state[STREAM_COUNT + i], state[2 * STREAM_COUNT + i]
            bits = a + b + np.uint64(step)
            state[i] = b ^ (b >> np.uint64(11))
            state[STREAM_COUNT + i] = c + (c << np.uint64(3))
            state[2 * STREAM_COUNT + i] = ((c << np.uint64(24)) | (c >> np.uint64(40))) + bits
            from_one_to_two = np.uint64((bits >> np.uint64(12)) | _ONE_BITS).view(np.float64)
            out[np.uint64(step * STREAM_COUNT + i)] = from_one_to_two - _MAX_UNIFORM


@elementwise
def to_exponential_variate(uniform: float) -> float:
    """Map a uniform in [0, 1) to a standard exponential variate."""
    return -log_finite(max(uniform, MIN_PROBABILITY))


@elementwise
def to_rayleigh_variate(uniform: float) -> float:
    """Map a uniform in [0, 1) to the length of a bivariate standard normal vector."""
    return math.sqrt(2 * to_exponential_variate(uniform))


@elementwise
def _project_radius(radius: float, turns: float, offset: float) -> float:
    return radius * cos_turns(turns - offset)


@elementwise
def _propose_gamma_variate(normal: float, exponential: float, shape: float) -> float:
    """Make one trial of Marsaglia and Tsang's (2000) rejection method. A result that is not positive is rejected."""
    scale = shape - 1 / 3
    x = normal * (1 / math.sqrt(9 * scale))
    growth = x * (3 + x * (3 + x))  # (1 + x)³ - 1
    log_acceptance = 0.5 * normal * normal + scale * (log1p(growth) - growth)
    return select(log_acceptance > -exponential, scale * (1 + growth), 0.0)
