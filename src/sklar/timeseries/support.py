"""The values that a column can take, and the latent variable behind them that its filter models."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from sklar.inference.margin_fit.domain import infer_domain
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.schema.column import Column
from sklar.values import Value, frozen

_MAX_COUNT = 2**48  # beyond it a float has too few digits to show whether it was rounded
# The multipliers of the SplitMix64 hash.
_HASH_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


@frozen
class Support(Value):
    """The restrictions on a column's levels. The default has none.

    Args:
        is_integer: Whether the levels are rounded to integers.
        is_nonnegative: Whether they are at least 0.
        has_zeros: Whether a negative latent value is censored at 0, as on a dry day. Otherwise it is reflected.
        uses_root: Whether the latent variable is a function of the level's square root, rather than the level.
        seed: The seed of the latent values behind rounded and censored levels.
        maximum: The level at which the latent variable is censored from above, such as 1 for a flag or a proportion.
        root_knots: The knots of that function, a linear spline with linear tails. Without any it is the identity.
        latent_knots: Its value at each knot.

    Raises:
        ValueError: If the knots do not increase, or differ in number.
    """

    is_integer: bool = False
    is_nonnegative: bool = False
    has_zeros: bool = False
    uses_root: bool = False
    seed: int = 0
    maximum: float = np.inf
    root_knots: Sequence[float] = ()
    latent_knots: Sequence[float] = ()

    def __post_init__(self) -> None:
        roots, latent = (tuple(map(float, knots)) for knots in (self.root_knots, self.latent_knots))
        if len(roots) != len(latent) or len(roots) == 1 or not (np.diff([roots, latent]) > 0).all():
            raise ValueError("root_knots and latent_knots must be empty, or increase and be equally many.")
        self._set_fields(root_knots=roots, latent_knots=latent)

    @classmethod
    def from_column(cls, column: Column, is_transformed: bool) -> Self:
        """Infer the support of the observed levels. The root is used if they come near 0 and have no transform."""
        values = column.values[~np.isnan(column.values)]
        maximum = 1.0 if np.isin(values, (0, 1)).all() else float(infer_domain(column).upper)
        if is_transformed:  # a random walk can stay below a round number by chance
            maximum = np.inf
        support = cls(True, True, bool(values.min() == 0), maximum=maximum).widen(values)
        uses_root = support.is_nonnegative and not is_transformed and bool(values.min() < values.std())
        seed = zlib.crc32(str(column.name).encode()) if support.has_atoms else 0
        return replace(support, uses_root=uses_root, seed=seed)

    @property
    def has_atoms(self) -> bool:
        """Whether some levels stand for an interval of latent values."""
        return self.is_integer or self.has_zeros or self.maximum < np.inf

    def widen(self, levels: FloatArray) -> Self:
        """Drop the restrictions that `levels` break. NaN is missing."""
        is_nonnegative = self.is_nonnegative and not (levels < 0).any()
        is_integer = self.is_integer and not ((levels % 1 > 0) | (np.abs(levels) > _MAX_COUNT)).any()
        return replace(
            self,
            is_integer=is_integer,
            is_nonnegative=is_nonnegative,
            has_zeros=self.has_zeros and is_nonnegative,
            maximum=self.maximum if is_nonnegative and not (levels > self.maximum).any() else np.inf,
        )

    def to_levels(self, latent: FloatArray) -> FloatArray:
        """Map latent values to possible levels."""
        roots = _evaluate_spline(latent, self.latent_knots, self.root_knots)
        levels = roots * np.abs(roots) if self.uses_root else latent
        if self.is_nonnegative:
            levels = np.maximum(levels, 0) if self.has_zeros else np.abs(levels)
        return np.minimum(np.round(levels) if self.is_integer else levels, self.maximum)

    def to_latent(self, levels: FloatOrArray) -> Any:
        """Map levels to the latent scale, without regard to rounding or censoring."""
        if not self.uses_root:
            return levels
        return _evaluate_spline(np.sign(levels) * np.sqrt(np.abs(levels)), self.root_knots, self.latent_knots)

    def compute_threshold(self, levels: FloatOrArray) -> Any:
        """Compute the highest latent value whose level is at most `levels`."""
        threshold = self.to_latent(np.floor(levels) + 0.5 if self.is_integer else levels)
        threshold = np.where(np.greater_equal(levels, self.maximum), np.inf, threshold)
        return np.where(self.has_zeros & np.less(levels, 0), -np.inf, threshold)[()]

    def compute_bounds(self, levels: FloatOrArray) -> tuple[Any, Any]:
        """Compute the interval of latent values behind each of `levels`, which is a point unless it is an atom."""
        upper = self.compute_threshold(levels)
        if self.is_integer:
            return self.compute_threshold(levels - 1), upper
        return np.where(self.has_zeros & np.equal(levels, 0), -np.inf, self.to_latent(levels))[()], upper

    def hash_times(self, times: FloatArray) -> FloatArray:
        """Return a uniform number for each of `times`, so that filtering does not depend on how rows are batched."""
        state = np.rint(times).astype(np.int64).view(np.uint64) + np.uint64(self.seed << 32)
        for multiplier in _HASH_MULTIPLIERS:
            state = state * multiplier
            state ^= state >> 30
        return ((state >> 12) + 0.5) / 2**52


def _evaluate_spline(x: FloatOrArray, knots: Sequence[float], values: Sequence[float]) -> Any:
    """Interpolate linearly, and extend the first and the last piece. Without `knots`, return `x`."""
    if not knots:
        return x
    pieces, slopes = np.searchsorted(knots[1:-1], x), np.diff(values) / np.diff(knots)
    anchors = np.maximum(pieces, 1)  # an outer knot can be far from the values, which would cost precision
    return np.take(values, anchors) + slopes[pieces] * (x - np.take(knots, anchors))


def compute_truncated_quantiles(
    uniforms: FloatArray, means: FloatArray, scales: FloatOrArray, lower: FloatArray, upper: FloatArray
) -> FloatArray:
    """Compute quantiles of normal distributions that are truncated to intervals, however far these are in a tail."""
    is_flipped = lower + upper > 2 * means
    signed_scales = np.where(is_flipped, -scales, scales)
    log_lower, log_upper = (
        log_ndtr((lower - means) / signed_scales),
        log_ndtr((upper - means) / signed_scales),
    )
    scores = ndtri_exp(np.logaddexp(np.log1p(-uniforms) + log_lower, np.log(uniforms) + log_upper))
    return np.clip(means + signed_scales * scores, lower, upper)
