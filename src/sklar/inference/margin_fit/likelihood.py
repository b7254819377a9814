"""The likelihood of a margin's parameters, its maximum, and draws from its posterior."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, override

import numpy as np

from sklar.core.intervals import IntervalData
from sklar.margins import Margin, ParametricMargin, as_margin
from sklar.margins.families import FAMILIES, FrozenFamily
from sklar.margins.parameters import MAX_PARAMETER_OFFSET, apply_parameter_offsets
from sklar.numerics.ensemble import sample_ensemble
from sklar.numerics.folded import subtract_folded
from sklar.numerics.optimize import NewtonState, maximize_vectorized, run_newton
from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray, IntArray

#: The factor from SciPy's `c` to the extreme value shape ξ, below -1 of which the likelihood is unbounded.
SHAPE_SIGNS = {"genextreme": -1, "genpareto": 1}
_MIN_SHAPE = -0.999
_OFFSET_PRIOR_SD = 3.0
# A search is assumed to gain at most this multiple of its quadratic model's prediction, and never to return from
# this fraction of the required mass.
_MAX_GAIN_RATIO, _MIN_MASS_RATIO = 4.0, 0.5
_MIN_SCREENING_GAIN = 0.1


class GroupedData(NamedTuple):
    """Points and intervals, with the number of observations at or in each."""

    intervals: IntervalData
    counts: FloatArray


@dataclass(frozen=True)
class MarginLikelihood:
    """The likelihood as a function of offsets from the parameters of `start`. See `apply_parameter_offsets`.

    Attributes:
        family: SciPy's name of the family.
        start: The member of the family at offset 0.
        data: The observations.
        lower: The value at which the family is truncated from below.
        upper: The value at which it is truncated from above.
        shape_prior: The mean and standard deviation of the normal prior on `c` of an extreme value family.
    """

    family: str
    start: Margin
    data: GroupedData
    lower: float = -np.inf
    upper: float = np.inf
    shape_prior: tuple[float, float] = (0.0, 0.7)

    @cached_property
    def box(self) -> tuple[FloatArray, FloatArray]:
        """The lowest and the highest offsets."""
        high = np.full(len(self.start.parameter_domains), MAX_PARAMETER_OFFSET)
        low = -high
        if sign := SHAPE_SIGNS.get(self.family):
            (low if sign > 0 else high)[0] = sign * _MIN_SHAPE - self.start.params["c"]
        return low, high

    def to_params(self, offsets: FloatArray) -> Mapping[str, FloatOrArray]:
        """Return the estimated parameters at `offsets`, whose first axis runs over them."""
        start = {name: float(value) for name, value in self.start.params.items()}
        return apply_parameter_offsets(start, self.start.parameter_domains, offsets)

    def to_margin(self, offsets: FloatArray) -> Margin:
        """Return the untruncated margin at `offsets`, whose first axis runs over the parameters."""
        return self.start.with_params(**self.to_params(offsets))

    @np.errstate(all="ignore")
    def compute_logliks(self, offsets: FloatArray) -> FloatArray:
        """Compute the log-likelihood at each row of `offsets`."""
        points, point_counts, edges, (lower_indices, upper_indices), counts = self._terms
        try:
            margin = self._create_batch(offsets.T[..., None])
        except ValueError:  # a parameter is outside its domain, which SciPy does not publish
            return np.full(len(offsets), -np.inf)
        total = margin.logpdf(points) @ point_counts if points.size else 0.0
        if edges.size:
            folded = margin.to_folded(edges[None].repeat(len(offsets), axis=0))
            total += np.log(subtract_folded(folded[:, upper_indices], folded[:, lower_indices])) @ counts
        return np.where(np.isfinite(total), total, -np.inf)

    @np.errstate(all="ignore")
    def maximize(self, tolerance: float = 1e-6, offsets: FloatArray | None = None) -> FamilyFit:
        """Maximise the likelihood from `offsets`, which are 0 by default."""
        low, high = self.box
        start = np.zeros(low.size) if offsets is None else offsets
        result = maximize_vectorized(self.compute_logliks, start, low, high, tolerance=tolerance)
        return FamilyFit(self, result.point, result.value)

    @np.errstate(all="ignore")
    def maximize_if_viable(self, tolerance: float, min_loglik: float, min_mass: float) -> FamilyFit | None:
        """Maximise the likelihood, or return `None` as soon as the search shows that the maximum is not viable.

        A viable maximum reaches `min_loglik`, and has more than `min_mass` between `lower` and `upper`.
        """

        def is_viable(state: NewtonState) -> bool:
            if not state.accepted[0]:
                return True
            if state.values[0] + _MAX_GAIN_RATIO * state.predicted_gains[0] + 1 < min_loglik:
                return False
            return not self._is_truncated or self._compute_mass(state.points[0]) > _MIN_MASS_RATIO * min_mass

        def should_stop(state: NewtonState, _: int) -> BoolArray:
            return (state.predicted_gains < _MIN_SCREENING_GAIN) | (not is_viable(state))

        def compute_stencil_logliks(_: IntArray, stencil: FloatArray) -> FloatArray:
            return self.compute_logliks(stencil[:, 0])[:, None]

        low, high = self.box
        start = np.zeros((1, low.size))
        state = run_newton(
            compute_stencil_logliks, start, low, high, should_stop, max_step=2.0, line_search=True
        )
        return self.maximize(tolerance, state.points[0]) if is_viable(state) else None

    @np.errstate(all="ignore")
    def sample_offsets(self, center: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
        """Draw `count` rows of offsets from the posterior under weak priors, by chains that start near `center`."""
        low, high = self.box
        prior_means, prior_sds = np.zeros(low.size), np.full(low.size, _OFFSET_PRIOR_SD)
        if self.family in SHAPE_SIGNS:
            prior_means[0], prior_sds[0] = self.shape_prior[0] - self.start.params["c"], self.shape_prior[1]

        def compute_log_posteriors(offsets: FloatArray) -> FloatArray:
            log_priors = -(((offsets - prior_means) / prior_sds) ** 2).sum(axis=1) / 2
            is_inside = ((offsets >= low) & (offsets <= high)).all(axis=1)
            return np.where(
                is_inside, self.compute_logliks(np.clip(offsets, low, high)) + log_priors, -np.inf
            )

        spread = 0.5 / math.sqrt(self.data.counts.sum())
        return sample_ensemble(compute_log_posteriors, center, spread, count, rng)

    def _create_batch(self, offsets: FloatArray) -> Margin | FrozenFamily:
        """Like `to_margin`, but with a built-in continuous family's bare formulas, whose checks would cost more."""
        if isinstance(self.start, ParametricMargin) and self.start.kind == "continuous":
            return FAMILIES[self.start.family].freeze({**self.start.parameters, **self.to_params(offsets)})
        return self.to_margin(offsets)

    def _compute_mass(self, offsets: FloatArray) -> float:
        return float(subtract_folded(*self.to_margin(offsets).to_folded([self.upper, self.lower])))

    @cached_property
    def _is_truncated(self) -> bool:
        support_lower, support_upper = self.start.support()
        return bool(self.lower > support_lower or self.upper < support_upper)

    @cached_property
    def _terms(self) -> tuple[FloatArray, FloatArray, FloatArray, IntArray, FloatArray]:
        """The points and their counts; the intervals' distinct edges, indices into those, and counts."""
        intervals, counts = self.data
        is_exact = intervals.is_exact
        lower, upper, interval_counts = (
            intervals.lower[~is_exact],
            intervals.upper[~is_exact],
            counts[~is_exact],
        )
        if self._is_truncated:
            # Normalising by the mass within the bounds is equivalent to one more interval with a negative count.
            lower, upper = np.r_[lower, self.lower], np.r_[upper, self.upper]
            interval_counts = np.r_[interval_counts, -counts.sum()]
        edges, indices = np.unique([lower, upper], return_inverse=True)  # bins share edges
        return intervals.upper[is_exact], counts[is_exact], edges, indices, interval_counts


@dataclass(frozen=True)
class FamilyFit:
    """The maximum of a likelihood: its `offsets`, and the `loglik` of the truncated family."""

    likelihood: MarginLikelihood
    offsets: FloatArray
    loglik: float

    @cached_property
    def margin(self) -> Margin:
        """The fitted distribution, without truncation."""
        return self.likelihood.to_margin(self.offsets)

    @property
    def family(self) -> str:
        """SciPy's name of the family."""
        return self.likelihood.family

    def sample_posterior(self, count: int, rng: np.random.Generator) -> list[Margin]:
        """Draw `count` untruncated margins from the posterior of the parameters."""
        return list(map(self.likelihood.to_margin, self.likelihood.sample_offsets(self.offsets, count, rng)))


class _ParetoLikelihood(MarginLikelihood):
    """The likelihood of exact exceedances in closed form, since SciPy takes a millisecond to freeze a distribution."""

    @override
    @np.errstate(all="ignore")
    def compute_logliks(self, offsets: FloatArray) -> FloatArray:
        params, counts = self.to_params(offsets.T[..., None]), self.data.counts
        shape, z = params["c"], (self.data.intervals.upper - self.start.params["loc"]) / params["scale"]
        hazards = np.where(shape == 0, z, np.log1p(shape * z) / shape)
        total = -((1 + shape) * hazards + np.log(params["scale"])) @ counts
        return np.where(np.isfinite(total), total, -np.inf)


def create_pareto_likelihood(excesses: FloatArray, threshold: float = 0.0) -> MarginLikelihood:
    """Return the likelihood of a generalised Pareto distribution from `threshold`, for positive `excesses` over it."""
    from scipy.stats import genpareto

    start = as_margin(genpareto(0.0, loc=threshold, scale=np.median(excesses) / math.log(2)))
    data = GroupedData(IntervalData.from_points(threshold + excesses), np.ones(excesses.size))
    return _ParetoLikelihood("genpareto", start, data)
