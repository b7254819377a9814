"""The section on tail dependence."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sklar import plots
from sklar.copulas.vines.vine import Vine
from sklar.inference.diagnostics import ModelComparison
from sklar.inference.named_model import ColumnPair, estimate_tail_concentration
from sklar.numerics.types import BoolArray
from sklar.report.elements import Gallery, Section
from sklar.report.formatting import format_column_list, format_column_name, format_percentage
from sklar.report.images import SMALL_FIGURE_SIZE, render_plot
from sklar.results import Table

_MAX_PAIR_COUNT, _MAX_PLOT_COUNT = 6, 3
_MIN_TAIL_COEFFICIENT = 0.005


@dataclass(frozen=True)
class _PairTails:
    """The probability that a pair's second column is extreme, given that its first is low (side 0) or high (1)."""

    names: tuple[str, str]
    level: float
    is_negative: bool
    expected: list[float]
    observed: list[str | None]  # None if ties make the extreme rows ambiguous
    tail_coefficients: tuple[float, float] | None  # None if the model has no copula

    @classmethod
    def from_comparison(
        cls, comparison: ModelComparison, pair: ColumnPair, level: float, has_ties: bool
    ) -> Self:
        is_negative, levels = comparison.has_negative_dependence(pair), np.array([level])
        u = comparison.u[:, pair]
        concentrations = estimate_tail_concentration(u, levels, is_negative)[:, 0]
        extreme_count = int(level * (np.isfinite(u).all(axis=1).sum() + 1))
        coefficients = None
        if comparison.copula is not None:
            copula = comparison.estimate_marginal(pair)
            lower, upper = (copula.rotate(90) if is_negative else copula).tail_dependence()
            coefficients = float(lower), float(upper)
        return cls(
            (format_column_name(comparison.names[pair[0]]), format_column_name(comparison.names[pair[1]])),
            level,
            is_negative,
            comparison.compute_tail_concentration(pair, levels, is_negative)[:, 0].tolist(),
            [
                None
                if has_ties or not extreme_count
                else f"{round(concentration * extreme_count):,} of {extreme_count:,}"
                for concentration in concentrations
            ],
            coefficients,
        )

    def describe_tail(self, side: int) -> str:
        (first, second), (first_tail, second_tail) = self.names, self._get_tail_names(side)
        in_data = (
            f" In the data it happened in {self.observed[side]} such rows." if self.observed[side] else ""
        )
        limit = self._format_limit(side, zero="0")
        return (
            f"When {first} is in its {first_tail}est {self.level:.0%}, the model gives {second} a probability of "
            f"{format_percentage(self.expected[side])} of being in its {second_tail}est {self.level:.0%}, against "
            f"{self.level:.0%} if they were independent.{in_data}"
            + (f" For rarer events, the probability tends to {limit}." if limit else "")
        )

    def format_row(self, side: int) -> list[str | None]:
        case = ", ".join(
            f"{name} {end}" for name, end in zip(self.names, self._get_tail_names(side), strict=True)
        )
        cells = [case, format_percentage(self.expected[side]), self.observed[side]]
        return [*cells, limit] if (limit := self._format_limit(side)) else cells

    def _get_tail_names(self, side: int) -> tuple[str, str]:
        return ("low", "high")[side], ("low", "high")[side ^ self.is_negative]

    def _format_limit(self, side: int, zero: str = "none") -> str | None:
        if self.tail_coefficients is None:
            return None
        coefficient = self.tail_coefficients[side]
        return format_percentage(coefficient) if coefficient >= _MIN_TAIL_COEFFICIENT else zero


def build_section(comparison: ModelComparison) -> Section | None:
    """Describe, tabulate and plot the joint extremes of the most dependent pairs of ordered columns."""
    if not comparison.pairs:
        return None
    level = 0.05 if len(comparison.u) >= 200 else 0.1
    tied = _flag_tied_tails(comparison, level)
    candidates = comparison.list_exact_pairs(5 * _MAX_PAIR_COUNT) or comparison.pairs
    untied = [pair for pair in candidates if not tied[list(pair)].any()]
    pairs = (untied or candidates)[:_MAX_PAIR_COUNT]
    tails = [_PairTails.from_comparison(comparison, pair, level, not untied) for pair in pairs]
    first = tails[0]
    stronger = int(first.expected[1] > first.expected[0] + 1e-9)
    finding = first.describe_tail(stronger)
    has_copula = comparison.copula is not None
    if not untied:
        consequence = (
            "this refers to a latent continuous variable" if has_copula else "ties are broken at random"
        )
        finding += f" One value fills a column's tail, so {consequence}."
    is_imputed = has_copula and (not untied or comparison.censored.any() or np.isnan(comparison.values).any())
    gallery = _render_tail_concentrations(comparison, pairs[:_MAX_PLOT_COUNT], bool(is_imputed))
    return Section(
        "Tail dependence",
        finding,
        [first.describe_tail(1 - stronger), _tabulate_tails(tails, comparison), gallery],
    )


def _flag_tied_tails(comparison: ModelComparison, level: float) -> BoolArray:
    """Flag the columns in which one value fills a whole tail of probability `level`."""
    values = comparison.values[comparison.ranked_rows]
    tail_bounds = np.nanquantile(values, [0, level, 1 - level, 1], axis=0)
    return (tail_bounds[0] == tail_bounds[1]) | (tail_bounds[2] == tail_bounds[3])


def _tabulate_tails(tails: list[_PairTails], comparison: ModelComparison) -> Table:
    notes = [
        "The limit is the tail dependence coefficient. It follows from the copula's family, which the data can "
        "suggest but not prove: a sample says little about events rarer than it has seen."
    ]
    header = ["extremes", "model", "data", "limit"]
    if comparison.copula is None:
        header, notes = header[:-1], ["The model's probabilities are estimated from a simulation."]
    if len(tails) < (pair_count := len(comparison.pairs)):
        qualifier = " that the first tree joins" * isinstance(comparison.copula, Vine)
        notes.append(
            f"Shown: {len(tails)} of {pair_count:,} pairs, from among the most dependent{qualifier}."
        )
    if (ranked_count := len(comparison.u)) < (row_count := len(comparison.values)):
        notes.append(f"The data here are {ranked_count:,} of the {row_count:,} rows.")
    title = f"The probability that the second column is in its extreme {tails[0].level:.0%} when the first is"
    cells = [pair_tails.format_row(side) for pair_tails in tails for side in (0, 1)]
    return Table(title, header, cells, notes)


def _render_tail_concentrations(
    comparison: ModelComparison, pairs: list[ColumnPair], is_imputed: bool
) -> Gallery:
    images = []
    for pair in pairs:
        names = [comparison.names[j] for j in pair]
        description = f"Tail concentration of {format_column_list(names)}"
        images.append(
            render_plot(description, SMALL_FIGURE_SIZE, plots.tail_concentration, comparison, columns=names)
        )
    caption = (
        "The same probability at every level, from the lowest values on the left to the highest on the right. Where "
        "the model fits, the data stay mostly within the band."
        + " Missing, censored and heavily tied values are drawn from the model."
        * is_imputed
    )
    return Gallery(images, caption)
