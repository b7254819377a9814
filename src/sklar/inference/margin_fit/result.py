"""A fitted margin and the reason for its family."""

from collections.abc import Hashable

import numpy as np

from sklar.inference.margin_fit.posterior import MarginPosterior
from sklar.inference.margin_fit.queries import UncertainMarginFit
from sklar.inference.uncertainty import DEFAULT_REPLICATE_COUNT
from sklar.margins import (
    EmpiricalMargin,
    Extended,
    Heaped,
    Margin,
    PointMasses,
    Quantized,
    Rounded,
    Semiparametric,
    Shifted,
    Truncated,
    Weekly,
)
from sklar.margins.extended import NEGLIGIBLE_PROBABILITY
from sklar.results import Result, Table
from sklar.values import frozen


@frozen
class MarginChoice(Result, UncertainMarginFit):
    """The margin of one column, which answers queries with an interval for the uncertainty of its fit.

    Args:
        column: The column's name.
        margin: The fitted distribution, including any truncation, rounding and point masses.
        family: SciPy's name of the base family, or "semiparametric", "empirical", "kernel" or "given".
        reason: Why the family was selected.
        step: The spacing of the values that the margin produces, or 0 if they are not rounded.
        notes: One sentence for each outlier that was excluded from the fit, with its value and 1-based row.
        posterior: The data from which `sample_models` draws margins, or `None` if `margin` is taken as known.
    """

    column: Hashable
    margin: Margin
    family: str
    reason: str
    step: float = 0.0
    notes: tuple[str, ...] = ()
    posterior: MarginPosterior | None = None

    @property
    def lower(self) -> float:
        """The lowest value that the margin can produce, or -inf."""
        return float(self.margin.support()[0])

    @property
    def upper(self) -> float:
        """The highest value that the margin can produce, or inf."""
        return float(self.margin.support()[1])

    @property
    def description(self) -> str:
        """A short description of the margin."""
        return ", ".join(_describe_margin(self.margin))

    def tables(self) -> list[Table]:
        """Tabulate the choice.

        Returns:
            One table, with the column's name, the description, the shapes of the tails and the reason.
        """
        return [tabulate_margins([self])]

    @property
    def _default_replicate_count(self) -> int:
        return DEFAULT_REPLICATE_COUNT if self.posterior else 1

    @property
    def _uncertainty_sources(self) -> str:
        if self.posterior is None:
            return "no"
        return "parameter and model" if self.posterior.is_selected else "parameter"

    def _get_fitted_model(self) -> Margin:
        return self.margin

    def _draw_models(self, count: int, rng: np.random.Generator) -> list[Margin]:
        return (
            self.posterior.sample_margins(self.margin, count, rng)
            if self.posterior
            else [self.margin] * count
        )


def tabulate_margins(choices: list[MarginChoice]) -> Table:
    """Create a table with one row per column."""
    rows = [(str(c.column), c.description, *_describe_tails(c.margin), c.reason) for c in choices]
    note = "A tail's shape is 1 / its tail index: 0 is exponential, from 0.5 there is no variance, and from 1 no mean."
    return Table("Margins", ("column", "margin", "lower tail", "upper tail", "reason"), rows, [note])


def _describe_tails(margin: Margin) -> list[str]:
    return [
        f"{round(float(shape), 2) + 0.0:.2f}" if np.isinf(end) and np.isfinite(shape) else "bounded"
        for end, shape in zip(margin.support(), margin.tail_shapes, strict=True)
    ]


def _describe_margin(margin: Margin) -> list[str]:
    match margin:
        case Shifted(base, offset):
            return [*_describe_margin(base), f"plus {offset:.12g}"]
        case Weekly(base):
            return [*_describe_margin(base), "weekly cycle"]
        case Extended(base):
            # A soft bound one step from the hard one only keeps the sign, and is not worth printing.
            ends = zip(("from", "up to"), base.support(), margin.support(), strict=True)
            soft_bounds = [
                f"{name} {soft:.12g}"
                for name, soft, hard in ends
                if soft != hard and abs(soft) != margin.step
            ]
            return _describe_margin(base) + [f"in practice {' '.join(soft_bounds)}"] * bool(soft_bounds)
        case Heaped(base, steps, values=values):
            heaps = "heaps at multiples of " + " and ".join(f"{step:.12g}" for step in steps)
            return [*_describe_margin(base), heaps] + [f"{len(values):,} point masses"] * bool(len(values))
        case PointMasses(values, probabilities) if probabilities.sum() > 1 - 2 * NEGLIGIBLE_PROBABILITY:
            return [f"frequencies of {len(values):,} values"]
        case PointMasses(values, rest=base) if len(values) > 2:
            return [*_describe_margin(base), f"{len(values)} point masses"]
        case PointMasses(values, rest=base):
            return [*_describe_margin(base), *(f"{100 * margin.pdf(x):.3g}% at {x:.12g}" for x in values)]
        case Rounded(base, step) | Quantized(base, step):
            return [*_describe_margin(base), "integers" if step == 1 else f"steps of {step:.12g}"]
        case Truncated(base, lower, upper):
            return _describe_margin(base) + ["truncated"] * bool(base.cdf(upper) - base.cdf(lower) < 0.999)
        case Semiparametric():
            return ["semiparametric", "generalised Pareto tails"]
        case EmpiricalMargin(values) if len(values) == 1:
            return ["constant"]
        case EmpiricalMargin(values):
            return [f"frequencies of {len(values):,} values"]
    return [repr(margin)]
