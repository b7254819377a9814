"""Margins that the data cannot distinguish from a fitted one: draws over families and over their parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.special import softmax

from sklar.inference.margin_fit.likelihood import FamilyFit, MarginLikelihood, create_pareto_likelihood
from sklar.inference.margin_fit.parametric import (
    fit_families,
    group_observations,
    list_candidate_families,
    truncate_to_bounds,
)
from sklar.inference.margin_fit.semiparametric import fit_smooth_base
from sklar.inference.margin_fit.structure import MarginStructure
from sklar.margins import EmpiricalMargin, Heaped, Margin, ParetoTail, PointMasses, Semiparametric, Truncated
from sklar.margins.extended import NEGLIGIBLE_PROBABILITY
from sklar.margins.families import FAMILIES
from sklar.numerics.types import FloatArray
from sklar.schema.column import Column

_MAX_BIN_COUNT, _MAX_EXCEEDANCE_COUNT, _MIN_EXCEEDANCE_COUNT = 200, 1500, 3
#: The probability that the tails follow none of the candidate families. That one passes the tests of fit is weak
#: evidence against it, because the bulk of the values determines a family's parameters.
_SEMIPARAMETRIC_PROBABILITY = 2 / 3
_TAIL_SHAPE_PRIOR_SD = 0.45


@dataclass(frozen=True)
class MarginPosterior:
    """What a margin was fitted to.

    Attributes:
        column: The values.
        structure: The part of them that the base distribution describes, or `None` if there are only frequencies.
        family: The base's family.
        is_selected: Whether `family` was selected from the data.
    """

    column: Column
    structure: MarginStructure | None = None
    family: str = "empirical"
    is_selected: bool = False

    def sample_margins(self, margin: Margin, count: int, rng: np.random.Generator) -> list[Margin]:
        """Draw `count` versions of the fitted `margin`, each with a new base and new probabilities of its atoms."""
        bases: list[Margin | None] = [None] * count
        if self.structure is not None:
            with np.errstate(all="ignore"):
                bases[:] = self._sample_bases(self.structure, _find_base(margin), count, rng)
        return [self._rebuild(margin, bases[index], rng) for index in rng.permutation(count)]

    def _sample_bases(
        self, structure: MarginStructure, base: Margin, count: int, rng: np.random.Generator
    ) -> Iterator[Margin]:
        """Draw each base from a spline or from one of the families, which have Akaike's weights."""
        spline = base if isinstance(base, Semiparametric) else fit_smooth_base(structure)
        spline_count = count
        if not isinstance(spline, Semiparametric) or base.params:
            has_spline = self.is_selected and isinstance(spline, Semiparametric)
            spline_count = round(count * _SEMIPARAMETRIC_PROBABILITY * has_spline)
        splines = (
            _sample_splines(spline, structure, spline_count, rng)
            if spline_count and isinstance(spline, Semiparametric)
            else []
        )
        members = self._sample_families(structure, base, count - spline_count, rng)
        for drawn in (*splines, *members):
            bounded = truncate_to_bounds(drawn, structure) or drawn
            yield structure.round_base(bounded) if base.kind == "discrete" else bounded

    def _sample_families(
        self, structure: MarginStructure, base: Margin, count: int, rng: np.random.Generator
    ) -> list[Margin]:
        fits = self._fit_candidates(structure, base) if count else []
        if not fits:
            return [base] * count
        counts = rng.multinomial(count, softmax([fit.loglik - fit.offsets.size for fit in fits]))
        return [
            margin
            for fit, size in zip(fits, counts.tolist(), strict=True)
            if size
            for margin in fit.sample_posterior(size, rng)
        ]

    def _fit_candidates(self, structure: MarginStructure, base: Margin) -> list[FamilyFit]:
        if self.is_selected or not base.params:
            names = list_candidate_families(structure)
            names = [name for name in names if base.kind == "discrete" or not FAMILIES[name].is_discrete]
            return fit_families(self.column, structure, names, _MAX_BIN_COUNT)
        data = group_observations(self.column, structure, _MAX_BIN_COUNT)
        likelihood = MarginLikelihood(self.family, base, data, structure.lower, structure.upper)
        return [FamilyFit(likelihood, np.zeros(len(base.parameter_domains)), 0.0)]

    def _rebuild(self, margin: Margin, base: Margin | None, rng: np.random.Generator) -> Margin:
        """Copy `margin` with `base` in its wrappers, and with Dirichlet draws of the probabilities of its atoms."""
        row_count = self.column.observed_count
        if isinstance(margin, EmpiricalMargin):
            return replace(margin, weights=_sample_dirichlet(margin.weights, row_count, rng))
        name = _find_wrapped_field(margin)
        if name is None or (isinstance(margin, Truncated) and _find_wrapped_field(margin.base) is None):
            return base or margin
        changes: dict[str, object] = {name: self._rebuild(getattr(margin, name), base, rng)}
        if isinstance(margin, PointMasses | Heaped):
            heaps = margin.weights if isinstance(margin, Heaped) else np.empty(0)
            shares = np.r_[heaps, margin.probabilities]
            drawn = _sample_dirichlet(np.r_[shares, 1 - shares.sum()], row_count, rng)
            changes["probabilities"] = drawn[heaps.size : -1]
            changes |= {"weights": drawn[: heaps.size]} if heaps.size else {}
        return replace(margin, **changes)


def _find_wrapped_field(margin: Margin) -> str | None:
    return next(
        (field.name for field in fields(margin) if isinstance(getattr(margin, field.name), Margin)), None
    )


def _find_base(margin: Margin) -> Margin:
    """Return the distribution inside all rounding, truncation and point masses."""
    name = _find_wrapped_field(margin)
    return margin if name is None else _find_base(getattr(margin, name))


def _sample_dirichlet(weights: FloatArray, row_count: float, rng: np.random.Generator) -> FloatArray:
    """Draw positive probabilities, as the Bayesian bootstrap of `row_count` rows does."""
    drawn = np.maximum(rng.dirichlet(weights * (row_count / weights.sum())), NEGLIGIBLE_PROBABILITY)
    return drawn / drawn.sum()


def _sample_splines(
    spline: Semiparametric, structure: MarginStructure, count: int, rng: np.random.Generator
) -> list[Margin]:
    """Keep the knots, and draw their probabilities and both tails."""
    lower_tails, upper_tails = (_sample_tails(spline, structure, sign, count, rng) for sign in (-1, 1))
    pieces, row_count = np.diff(np.r_[0, spline.probabilities, 1]), structure.remainder.total + 1
    return [
        Semiparametric(spline.knots, _sample_dirichlet(pieces, row_count, rng).cumsum()[:-1], lower, upper)
        for lower, upper in zip(lower_tails, upper_tails, strict=True)
    ]


def _sample_tails(
    spline: Semiparametric, structure: MarginStructure, sign: int, count: int, rng: np.random.Generator
) -> list[ParetoTail]:
    """Draw the upper tail, or the lower one if `sign` is -1, from the posterior given its exceedances."""
    end = -1 if sign > 0 else 0
    tail, threshold, remainder = (
        spline.upper if sign > 0 else spline.lower,
        spline.knots[end],
        structure.remainder,
    )
    size = (remainder.total + 1) * (
        1 - spline.probabilities[end] if sign > 0 else spline.probabilities[end]
    ) - 0.5
    depths = np.linspace(0, size, 2 * min(max(round(size), 1), _MAX_EXCEEDANCE_COUNT) + 1)[1::2]
    exceedances = remainder.interpolate(remainder.total - depths if sign > 0 else depths, structure.step)
    excesses = tail.excess(exceedances, threshold)
    excesses = excesses[(excesses > 0) & np.isfinite(excesses)]
    if excesses.size < _MIN_EXCEEDANCE_COUNT:
        return [tail] * count

    def to_tail(scale: float, shape: float) -> ParetoTail:
        if shape >= 0:
            return ParetoTail(scale, shape, tail.bound)
        # A negative shape is an exponential tail on the logarithmic scale of the distance to its end.
        if tail.bound is None:
            return ParetoTail(-shape, 0, threshold - sign * scale / shape)
        return ParetoTail(scale / (1 - shape), 0, tail.bound)

    likelihood = replace(create_pareto_likelihood(excesses), shape_prior=(tail.shape, _TAIL_SHAPE_PRIOR_SD))
    params = likelihood.to_params(likelihood.sample_offsets(likelihood.maximize().offsets, count, rng).T)
    return list(map(to_tail, np.ravel(params["scale"]).tolist(), np.ravel(params["c"]).tolist(), strict=True))
