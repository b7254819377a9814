"""The variables of an autoregressive model, and their encoding as predictors of later variables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from sklar.core.intervals import IntervalData
from sklar.margins import EmpiricalMargin, Margin
from sklar.numerics.special.normal import normal_score
from sklar.numerics.types import Array, BoolArray, FloatArray, IntArray
from sklar.values import Value, frozen

#: Trees split on codes below this, so that a split is one 64-bit mask.
CODE_COUNT = 64
#: Labels past this many, in order of frequency, share one coefficient, one code and one bin.
MAX_LABEL_COUNT = 8 * (CODE_COUNT - 1)
#: The normal score of the smallest positive probability.
MAX_SCORE = 38.0

_TAIL_LEVELS = np.array([1e-4, 1e-3, 4e-3])
_MIN_ISOLATED_MASS, _MIN_GAP_DEPTH = 0.012, 6.0
_ATOM_SEARCH_LEVELS = np.r_[1e-6, 1e-5, 1e-4, np.arange(1, 4096) / 4096, 1 - 1e-4, 1 - 1e-5, 1 - 1e-6]
_SPLINE_SCORE_LIMIT = 2.8


@frozen
class Variable(Value):
    """A margin, and the knots through which its values predict other variables.

    Predictors are constant beyond the outer knots, so their effect levels off outside the data's range.

    Args:
        margin: The distribution of the variable. That of a nominal one is over the label codes 0, 1, ...
        levels: The probabilities whose quantiles are the knots; empty for a nominal variable.
        segment_count: The number of segments of the variable's linear spline.
    """

    margin: Margin
    levels: FloatArray
    segment_count: int = 0

    def __post_init__(self) -> None:
        levels = np.asarray(self.levels, float)
        if not isinstance(self.margin, Margin) or self.margin.batch_shape:
            raise ValueError("margin must be a single distribution.")
        if levels.ndim != 1 or levels.size >= CODE_COUNT or not (np.diff(np.r_[0, levels, 1]) > 0).all():
            raise ValueError(f"levels must be fewer than {CODE_COUNT} increasing probabilities.")
        if type(self.segment_count) is not int or not 0 <= self.segment_count < CODE_COUNT:
            raise ValueError(f"segment_count must be an integer below {CODE_COUNT}.")
        self._set_fields(levels=levels)
        if self.is_nominal and not (self.margin.whole and 0 <= min(self.margin.support()) < math.inf):
            raise ValueError("The margin of a nominal variable must be over label codes.")

    @classmethod
    def from_margin(cls, margin: Margin, segment_count: int) -> Self:
        """Place a knot on each atom of a margin that has few, and otherwise at equally spaced probabilities."""
        knots = np.unique(margin.ppf(_ATOM_SEARCH_LEVELS))
        if knots.size >= CODE_COUNT:
            knots = _select_knots(margin, knots, CODE_COUNT - 1)
        levels = np.unique(np.clip((margin.cdf_left(knots) + margin.cdf(knots)) / 2, 1e-9, 1 - 1e-9))
        return cls(margin, levels, segment_count if levels.size > 2 else 0)

    @classmethod
    def from_label_counts(cls, counts: Array) -> Self:
        """Make a nominal variable from the frequency of each label code."""
        return cls(EmpiricalMargin(np.arange(len(counts), dtype=float), counts), np.empty(0))

    @property
    def is_nominal(self) -> bool:
        """Whether the values are codes of unordered labels."""
        return not self.levels.size

    @cached_property
    def basis_size(self) -> int:
        """The number of regression coefficients: one for the score, and one for each spline knot or label."""
        return 2 + (self._label_count if self.is_nominal else self._spline_knots.size)

    @cached_property
    def code_row_count(self) -> int:
        """The number of rows of codes. A nominal variable with many labels needs several."""
        return math.ceil(self._label_count / (CODE_COUNT - 1)) if self.is_nominal else 1

    @cached_property
    def knots(self) -> FloatArray:
        """The values at which the codes change."""
        return self.margin.ppf(self.levels)

    def encode(self, values: FloatArray) -> Predictors:
        """Encode values of shape `(rows,)`, none of them missing."""
        if self.is_nominal:
            labels = np.clip(values, 0, self._label_count - 1)
            offsets = labels.astype(np.int16) - (CODE_COUNT - 1) * np.arange(self.code_row_count)[:, None]
            codes = np.where((offsets >= 0) & (offsets < CODE_COUNT - 1), offsets, CODE_COUNT - 1)
            return Predictors(codes.astype(np.uint8), np.zeros((1, len(values))), labels[None])
        codes = self.knots.searchsorted(values).astype(np.uint8)
        scores = np.interp(values, self.knots, self._knot_scores)
        positions = np.interp(values, self._spline_knots, np.arange(self._spline_knots.size))
        return Predictors(codes[None], scores[None], positions[None])

    def to_scores(self, x: FloatArray, left: bool = False) -> FloatArray:
        """Return the normal score of P(X <= x), or of P(X < x) if `left`."""
        return np.clip(normal_score(self.margin.to_folded(x, left)), -MAX_SCORE, MAX_SCORE)

    def to_score_intervals(self, closed: IntervalData) -> IntervalData:
        """Return the intervals of normal scores that map into these closed intervals of values."""
        return IntervalData(self.to_scores(closed.lower, left=True), self.to_scores(closed.upper))

    def compute_bin_edges(self, bin_count: int) -> FloatArray:
        """Return the normal scores that split the margin into about `bin_count` bins, a large atom in its own."""
        upper_ends = np.arange(self._label_count - 1.0) if self.is_nominal else self.knots
        if not self.is_nominal and upper_ends.size > bin_count:
            upper_ends = _select_knots(
                self.margin, np.unique(self.margin.ppf(_ATOM_SEARCH_LEVELS)), bin_count
            )
        edges = self.to_scores(upper_ends)
        edges = np.unique(edges[np.abs(edges) < MAX_SCORE].round(12))
        return np.r_[-MAX_SCORE, edges, MAX_SCORE]

    def mark_adjacent_bins(self, edges: FloatArray) -> BoolArray:
        """Mark the inner `edges` whose two bins are alike: ordered, and not separated by a gap in the margin."""
        is_adjacent = np.full(edges.size - 2, not self.is_nominal)
        if not self.is_nominal:
            levels = special.ndtr(edges)
            medians = self.margin.ppf((levels[1:] + levels[:-1]) / 2)
            is_adjacent[_find_gaps(medians, edges.size)] = False
        return is_adjacent

    @cached_property
    def _label_count(self) -> int:
        return int(min(self.margin.support()[1] + 1, MAX_LABEL_COUNT))

    @cached_property
    def _knot_scores(self) -> FloatArray:
        return special.ndtri(np.clip(self.levels, _TAIL_LEVELS[0], 1 - _TAIL_LEVELS[0]))

    @cached_property
    def _spline_knots(self) -> FloatArray:
        """A subset of the knots, equally spaced in normal score."""
        targets = np.linspace(-_SPLINE_SCORE_LIMIT, _SPLINE_SCORE_LIMIT, self.segment_count + 1)
        return np.unique(self.knots[np.abs(self._knot_scores - targets[:, None]).argmin(axis=1)])


def _select_knots(margin: Margin, candidates: FloatArray, count: int) -> FloatArray:
    """Select at most `count` upper ends of bins: around each large atom, in each gap, and else at equal masses."""
    cdf = margin.cdf(candidates)
    masses = cdf - (cdf if margin.kind == "continuous" else margin.cdf_left(candidates))
    largest = np.argsort(-masses, kind="stable")[: count // 4]
    largest = largest[masses[largest] > _MIN_ISOLATED_MASS]
    tail_levels = _TAIL_LEVELS[-(count // 20) :] if count >= 20 else _TAIL_LEVELS[:0]
    increments = np.diff(cdf, prepend=0)
    increments[largest] -= masses[largest]
    gaps = _find_gaps(candidates, count // 6)
    body_count = count - 2 * largest.size - 2 * tail_levels.size - gaps.size
    levels = np.r_[tail_levels, np.arange(1, body_count + 1) / (body_count + 1), 1 - tail_levels]
    body = increments.cumsum().searchsorted(levels * increments.sum())
    return candidates[np.unique(np.clip(np.r_[body, gaps, largest, largest - 1], 0, candidates.size - 1))]


def _find_gaps(quantiles: FloatArray, max_count: int) -> IntArray:
    """Locate the deepest valleys of the density, where a bin would otherwise join two clusters."""
    spacings = np.diff(quantiles)
    width = max(2, spacings.size // 20)
    windows = sliding_window_view(np.pad(spacings, width, constant_values=np.inf), width)
    before, after = windows[: spacings.size], windows[width + 1 :]
    peaks = np.flatnonzero((spacings > before[:, -1]) & (spacings >= after[:, 0]))
    peaks = peaks[
        (spacings[peaks] > before[peaks].max(axis=1)) & (spacings[peaks] >= after[peaks].max(axis=1))
    ]
    depths = spacings[peaks] / np.maximum(np.median(before[peaks], axis=1), np.median(after[peaks], axis=1))
    return peaks[np.argsort(-depths, kind="stable")[: min(max_count, (depths > _MIN_GAP_DEPTH).sum())]]


@dataclass(frozen=True)
class Predictors:
    """Encoded values of some variables.

    Attributes:
        codes: The bins on which trees split, of shape `(code rows, rows)`.
        scores: The approximate normal scores, of shape `(variables, rows)`; 0 for a nominal variable.
        positions: The fractional indices into the spline knots, or the label codes, in the shape of `scores`.
    """

    codes: Array
    scores: FloatArray
    positions: FloatArray

    @classmethod
    def concatenate(cls, parts: Sequence[Predictors], row_count: int) -> Self:
        """Stack the encodings of several variables, or of none."""
        empty = np.empty((0, row_count))
        return cls(
            np.concatenate([empty.astype(np.uint8), *(part.codes for part in parts)]),
            np.concatenate([empty, *(part.scores for part in parts)]),
            np.concatenate([empty, *(part.positions for part in parts)]),
        )

    def select_rows(self, rows: Array) -> Predictors:
        """Return the encodings of the rows with these indices."""
        return Predictors(*(part.take(rows, axis=1) for part in (self.codes, self.scores, self.positions)))
