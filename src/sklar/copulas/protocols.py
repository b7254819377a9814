"""The interfaces between copula classes and the algorithms that run on them.

`conditioning` is written against these protocols and imports no copula class. Columns are folded (see
`sklar.numerics.folded`), and broadcast against each other and against the copula's batch.
"""

from collections.abc import Callable, Iterable, Sequence
from enum import Flag, StrEnum, auto
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np

from sklar.core.intervals import FoldedIntervalData
from sklar.numerics.types import FloatArray

#: Folded columns: a sequence of arrays or floats, or one array with the columns along its first axis.
type Columns = Sequence[Any] | FloatArray
#: Folded columns as one array each, such as the lower corners of boxes.
type ColumnList = Sequence[FloatArray]
#: The functions that map a point to one value.
type FormulaName = Literal["cdf", "sf", "logpdf", "h", "h_inverse"]


class Capability(Flag):
    """What a copula computes without a slow generic fallback. See `Copula.capabilities`."""

    #: The class overrides `_cdf`.
    CDF = auto()
    #: The class overrides `_kendall_tau`.
    KENDALL_TAU = auto()
    #: The class overrides `_inverse_rosenblatt`.
    INVERSE_ROSENBLATT = auto()
    #: The sequential conditional accepts the columns in any order. A vine's does not.
    ANY_SAMPLING_ORDER = auto()
    #: The sequential conditional integrates over no latent columns. That of an `Integrated` copula does.
    EXACT_CONDITIONALS = auto()


class SequentialConditional(Protocol):
    """The distribution of the next column of a sampling order, given the columns before it.

    It is stateful: each `condition_on_*` call advances by one column.
    """

    def h(self, u: FloatArray) -> FloatArray:
        """Evaluate the next column's folded conditional distribution function at `u`, without advancing."""

    def condition_on_value(self, u: FloatArray) -> FloatArray:
        """Set the next column to `u`, and return its conditional log-density."""

    def condition_on_quantile(self, w: FloatArray) -> FloatArray:
        """Set the next column to its conditional quantile at the folded level `w`, and return that quantile."""


class FusedKernel(Protocol):
    """A compiled loop that validates, folds, evaluates and unfolds plain bivariate points in one pass."""

    def __call__(self, points: FloatArray) -> tuple[FloatArray, int]:
        """Return the values at points of shape `(..., 2)`, and a true flag if any is NaN.

        NaN marks a point that needs the unfused evaluation: one outside the open square, or a sum that cancels.
        """

    def reflect_columns(self, first: bool, second: bool) -> FusedKernel:
        """Return the kernel of the copula in which the flagged columns are replaced by their complements."""


class SamplingMethod(StrEnum):
    """The algorithms that sample a copula under a condition."""

    #: Column by column, with rejection sampling or sequential Monte Carlo for the latent draws.
    SEQUENTIAL = auto()
    #: Rejection sampling of an Archimedean copula's frailty, given which the columns are independent.
    FRAILTY = auto()
    #: Sampling the unrotated copula under the reflected condition.
    REFLECTION = auto()
    #: Sampling a copula of more columns, and dropping those.
    MARGINALIZATION = auto()
    #: Sampling each member of a mixture in proportion to its posterior probability.
    MIXTURE = auto()


class ConditionalSampler(NamedTuple):
    """A sampling algorithm that is bound to a copula and a condition.

    `sample(n, rng, quasi)` returns folded points of shape `(dim, rows, n)`, with NaN for an impossible row.
    """

    method: SamplingMethod
    sample: Callable[[int, np.random.Generator, bool], FloatArray]


class Batched(Protocol):
    """A model whose parameters may be arrays. `Parametric` implements it."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape that the array parameters broadcast to."""

    def map_batch(self, change: Callable[[Any], Any]) -> Self:
        """Return a copy with `change` applied to every array parameter."""

    def get_block_width(self, dim: int) -> int:
        """Return the number of floats that one point counts for when splitting work into blocks."""


class UncheckedFormulas(Protocol):
    """The part of `FoldedCopula` that conditioning uses."""

    def logpdf(self, *u: FloatArray) -> FloatArray:
        """Evaluate the log-density."""

    def h(self, *u: FloatArray) -> FloatArray:
        """Evaluate the distribution function of the last column given the others."""

    def h_inverse(self, *u: FloatArray) -> FloatArray:
        """Invert `h` in its last argument."""

    def volume(self, lower: Columns, upper: Columns, given: Columns = ()) -> FloatArray:
        """Compute the probability of a box in the last columns, given values of the first."""

    def log_likelihood(self, lower: Columns, upper: Columns) -> FloatArray:
        """Compute the log-likelihood of exact and interval observations."""


class Conditionable(Batched, Protocol):
    """What conditioning requires of a copula. `Copula` implements each member."""

    @property
    def dim(self) -> int:
        """The number of columns."""

    @property
    def has_density(self) -> bool:
        """Whether the distribution is absolutely continuous."""

    @property
    def capabilities(self) -> Capability:
        """What the copula computes without a generic fallback."""

    @property
    def folded(self) -> UncheckedFormulas:
        """The unchecked formulas on folded columns."""

    def marginal(self, columns: Iterable[int]) -> Conditionable:
        """Return the copula of `columns`, in that order."""

    def get_components(self) -> dict[str, Any]:
        """Return the nested models, by the prefix of their parameter names."""

    def _get_sampling_order(self, first: Sequence[int]) -> list[int]: ...

    def _create_sequential_conditional(self, order: Sequence[int]) -> SequentialConditional: ...

    def _select_conditional_sampler(
        self, lower: FloatArray, upper: FloatArray
    ) -> ConditionalSampler | None: ...

    def _compute_conditional_volume(
        self, box: FoldedIntervalData, condition: FoldedIntervalData
    ) -> FloatArray: ...
