"""Archimedean copulas from a frailty distribution alone. Marshall and Olkin (1988)."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import validate_dim
from sklar.copulas.constructions.generator import TabulatedArchimedean
from sklar.copulas.constructions.generator_table import TABULATION_GRID, GeneratorTable
from sklar.copulas.constructions.keyword_parameters import ParameterBounds
from sklar.copulas.protocols import Columns
from sklar.margins import EmpiricalMargin, Margin, as_margin
from sklar.margins.adapter import SciPyDistribution
from sklar.numerics.elementary import exp, expm1, fold_logit, log
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.search import sample_indices
from sklar.numerics.types import FloatArray

#: Beyond this many columns, the generator's derivatives underflow.
MAX_COLUMN_COUNT = 20
_MAX_NODE_COUNT = 20_000
_MAX_LOG_ODDS = 60.0  # minus the log-odds of the frailty's lowest quadrature node


class _DiscretizedFrailty(NamedTuple):
    log_values: FloatArray  # relative to the median
    masses: FloatArray
    is_exact: bool  # false for the quadrature nodes of a continuous frailty


class FromFrailty(TabulatedArchimedean):
    """The Archimedean copula whose inverse generator is the Laplace transform of a positive random variable.

    `FromFrailty(scipy.stats.gamma(1 / 2))` is `Clayton(2)`. To fit the frailty, pass a function of keywords, as in
    `FromFrailty(lambda s: scipy.stats.lognorm(s), s=1.0, bounds={"s": (0, None)})`.

    Args:
        frailty: A positive SciPy distribution, continuous or discrete, or a function of `params` that returns one.
        dim: The number of columns, at most 20.
        bounds: Maps a name in `params` to its range `(low, high)`, with None for an open end.
        **params: The keywords of `frailty`, which are the copula's parameters.

    Raises:
        ValueError: If the frailty can be zero or negative, is mixed, or is too dispersed to discretise.
    """

    frailty: Any

    def __init__(
        self,
        frailty: SciPyDistribution | Callable[..., SciPyDistribution],
        dim: int = 2,
        *,
        bounds: ParameterBounds | None = None,
        **params: ArrayLike,
    ) -> None:
        if validate_dim(dim) > MAX_COLUMN_COUNT:
            raise ValueError(f"dim must be at most {MAX_COLUMN_COUNT} for a user's frailty, not {dim}.")
        if params and not callable(frailty):
            raise ValueError("With parameters, frailty must be a function that returns a distribution.")
        self._initialize({"frailty": frailty if params else as_margin(frailty), "dim": dim}, bounds, params)

    def _build_table(self, params: dict[str, float]) -> GeneratorTable:
        return _tabulate_laplace_transform(*self._discretize_frailty(params), self.dim)

    def _discretize_frailty(self, params: dict[str, float]) -> _DiscretizedFrailty:
        margin = as_margin(self.frailty(**params)) if params else self.frailty
        if margin.batch_shape or margin.kind == "mixed":
            raise ValueError(
                f"frailty must be a single distribution, continuous or discrete, not {margin!r}."
            )
        if margin.support()[0] < 0 or margin.cdf(0.0) > 0:
            raise ValueError(f"frailty must be positive, but {margin!r} can be zero or less.")
        values, masses = (
            _group_atoms(margin) if margin.kind == "discrete" else _compute_quadrature_nodes(margin, self.dim)
        )
        if not masses.sum() > 1 - 1e-4:
            raise ValueError(
                f"frailty {margin!r} is too dispersed to discretise: pass its Laplace transform to FromGenerator."
            )
        log_values = np.log(values)
        return _DiscretizedFrailty(
            log_values - log_values[masses.cumsum().searchsorted(0.5)],
            masses / masses.sum(),
            margin.kind == "discrete",
        )

    @cached_property
    def _discretized_frailty(self) -> _DiscretizedFrailty:
        return self._discretize_frailty(self.params)

    def _sample(self, shape: tuple[int, ...], rng: np.random.Generator) -> Columns:
        if self.batch_shape:
            return super()._sample(shape, rng)
        log_values, masses, _ = self._discretized_frailty
        log_frailty = log_values[sample_indices(masses.cumsum(), shape, rng)]
        return self._psi(log(rng.standard_exponential((self.dim, *shape))) - log_frailty)


def _compute_quadrature_nodes(margin: Margin, dim: int) -> tuple[FloatArray, FloatArray]:
    """Return the trapezoid rule in log-odds, with steps that change the value by a small factor."""
    log_odds = np.arange(-_MAX_LOG_ODDS, _MAX_LOG_ODDS + 4 * dim)
    log_values = np.log(margin.from_folded(fold_logit(log_odds)))
    log_odds, log_values = log_odds[np.abs(log_values) < 700], log_values[np.abs(log_values) < 700]
    if log_odds.size < 2:
        return np.ones(1), np.zeros(1)
    step = min(0.25, 0.8 / np.sqrt(dim + 4) / max(np.diff(log_values).max(), 1e-9))
    log_odds = np.linspace(
        log_odds[0], log_odds[-1], min(int((log_odds[-1] - log_odds[0]) / step) + 2, _MAX_NODE_COUNT)
    )
    return margin.from_folded(fold_logit(log_odds)), (log_odds[1] - log_odds[0]) / (
        2 * np.cosh(log_odds / 2)
    ) ** 2


def _group_atoms(margin: Margin) -> tuple[FloatArray, FloatArray]:
    """Return values and masses of the first 2,000 atoms of a lattice, and of the rest in groups that are 1% wide."""
    if isinstance(margin, EmpiricalMargin):
        return margin.values, margin.weights / margin.weights.sum()
    widths = np.r_[np.ones(2000), 2 * np.floor(10 * 1.01 ** np.arange(2700)) + 1]
    values = margin.support()[0] + widths.cumsum() - (widths + 1) / 2
    masses = np.nan_to_num(margin.pdf(values)) * widths
    if masses[-1] > 0:  # the last group absorbs the rest of a power tail, summed as a geometric series
        masses[-1] /= 1 - (masses[-1] / masses[-101]) ** 0.01
    return values[masses > 1e-60], masses[masses > 1e-60]


def _tabulate_laplace_transform(
    log_values: FloatArray, masses: FloatArray, is_exact: bool, dim: int
) -> GeneratorTable:
    """Tabulate t^k |ψ^(k)(t)| = E[(tV)^k exp(-tV)] wherever the extreme values of V contribute negligibly."""
    has_aggregated_tail = is_exact and log_values[-1] > 25  # so the grid must not depend on the last value
    grid = TABULATION_GRID[
        (-log_values[-1] + (5 if has_aggregated_tail else -30) < TABULATION_GRID)
        & (-log_values[0] + 7 > TABULATION_GRID)
    ]
    moments, psi_complement = np.empty((dim + 2, grid.size)), np.empty(grid.size)
    is_truncated = np.zeros(grid.size, bool)
    for (rows,) in split_into_blocks(grid.shape, masses.size):
        x = exp(np.minimum(grid[rows, None] + log_values, 7.0))
        terms, psi_complement[rows] = exp(-x), -expm1(-x) @ masses
        for order in range(dim + 2):
            moments[order, rows] = terms @ masses
            is_truncated[rows] |= ~(terms[:, [0, -1]] @ masses[[0, -1]] < 1e-10 * moments[order, rows])
            terms *= x
    is_truncated |= masses[-1] * -expm1(-exp(grid + log_values[-1])) > 1e-10 * psi_complement
    moments[:, (is_truncated & (not is_exact)) | (moments.min(axis=0) < 1e-290)] = np.nan
    log_derivatives = np.log(moments) - np.arange(dim + 2)[:, None] * grid
    return GeneratorTable(
        grid, log_derivatives[0] - np.log(psi_complement), log_derivatives, np.ones(log_derivatives.shape)
    )
