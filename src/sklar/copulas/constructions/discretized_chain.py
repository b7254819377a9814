"""A Markov chain of smooth copulas on one grid of intermediate values, where each step is a matrix product.

On the log-odds scale a smooth density keeps its width far into the tails, and halving the spacing squares the
error of the trapezoid rule.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.protocols import ColumnList
from sklar.numerics.elementary import exp, fold_logit
from sklar.numerics.folded import below, subtract_folded
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.types import BoolArray, FloatArray

#: `function(transition, t, *arguments)`: a density or probability of one end of the chain, given the adjacent
#: intermediate value t. `transition` is the copula of t and that end.
type EndpointFunction = Callable[..., FloatArray]

_LOGIT_PADDING = 22.0  # intermediate values this far beyond the most extreme point are negligible
_TEST_POINTS = np.sinh(np.linspace(-2.65, 2.64, 40)) / 7  # from about -1 to 1
_SPACINGS = 2 ** -(np.arange(10) / 2)


def compute_endpoint_pdf(transition: Copula, t: FloatArray, x: FloatArray) -> FloatArray:
    """Compute the density of an end at `x`."""
    return exp(transition.folded.logpdf(t, x))


def compute_endpoint_mass(transition: Copula, t: FloatArray, low: FloatArray, high: FloatArray) -> FloatArray:
    """Compute the probability that an end lies in (low, high]."""
    return subtract_folded(
        *(transition.folded.h(t, bound) if bound.any() else bound for bound in (high, low))
    )


def _compute_endpoint_cdf(transition: Copula, t: FloatArray, x: FloatArray) -> FloatArray:
    return below(transition.folded.h(t, x))


@dataclass(frozen=True)
class DiscretizedMarkovChain:
    """A trapezoid rule for the intermediate values, valid at points whose log-odds are within `max_logit` of 0.

    `joint_masses[i, j]` is the probability that the first intermediate value is at node i and the last at node j;
    with a single intermediate value, only the diagonal is stored. `end_transitions` lead from them to the ends.
    """

    nodes: FloatArray
    weights: FloatArray
    joint_masses: FloatArray
    end_transitions: Sequence[Copula]
    max_logit: float

    @classmethod
    def from_factors(cls, factors: Sequence[Copula], max_logit: float) -> Self | None:
        """Use half the first spacing that nearly conserves mass, or return None if none does."""
        # The finest grids cost more than adaptive quadrature per point, unless that quadrature would nest.
        for spacing in _SPACINGS if len(factors) > 2 else _SPACINGS[:-2]:
            if cls._from_spacing(factors, max_logit, spacing)._compute_mass_error() < 1e-5:
                return cls._from_spacing(factors, max_logit, spacing / 2)
        return None

    @classmethod
    def _from_spacing(cls, factors: Sequence[Copula], max_logit: float, spacing: float) -> Self:
        half_count = round((max_logit + _LOGIT_PADDING) / spacing)
        nodes = fold_logit(spacing * np.arange(-half_count, half_count + 1))
        masses = weights = spacing * np.abs(nodes) * (1 - np.abs(nodes))
        for factor in factors[1:-1]:
            masses = _multiply_masses(masses, compute_endpoint_pdf(factor, nodes[:, None], nodes) * weights)
        return cls(nodes[:, None], weights, masses, [factors[0]._transposed, factors[-1]], max_logit)

    def is_in_range(self, columns: ColumnList) -> BoolArray:
        """Return a mask of the points whose coordinates are all within `max_logit`, or exactly 0 or 1."""
        return np.all(
            [(column == 0) | (np.abs(column) >= np.exp(-self.max_logit)) for column in columns], axis=0
        )

    def compute_expectation(
        self, functions: Sequence[EndpointFunction], arguments: Sequence[ColumnList]
    ) -> FloatArray:
        """Compute, at each point, the expected product of the two ends' functions."""
        result = np.empty(arguments[0][0].size)
        for block in split_into_blocks(result.shape, min(self.nodes.size, 512)):
            first, last = (
                function(transition, self.nodes, *(column[block] for column in columns))
                for function, transition, columns in zip(
                    functions, self.end_transitions, arguments, strict=True
                )
            )
            shape = self.nodes.size, result[block].size
            first, last = np.broadcast_to(first, shape), np.broadcast_to(last, shape)
            result[block] = np.einsum("tp,tp->p", first, _multiply_masses(self.joint_masses, last))
        return result

    def kendall_tau(self) -> float:
        """Compute 1 - 4 ∫∫ ∂₁C ∂₂C."""
        partial_u = self._tabulate_expectation(compute_endpoint_pdf, _compute_endpoint_cdf)
        partial_v = self._tabulate_expectation(_compute_endpoint_cdf, compute_endpoint_pdf)
        return float(1 - 4 * self.weights @ (partial_u * partial_v) @ self.weights)

    def spearman_rho(self) -> float:
        """Compute 12 ∫∫ C - 3."""
        cdf = self._tabulate_expectation(_compute_endpoint_cdf, _compute_endpoint_cdf)
        return float(12 * self.weights @ cdf @ self.weights - 3)

    def _tabulate_expectation(self, first: EndpointFunction, last: EndpointFunction) -> FloatArray:
        """Evaluate `compute_expectation` with each end at each node."""
        backward, forward, x = *self.end_transitions, self.nodes.T
        return first(backward, self.nodes, x).T @ _multiply_masses(
            self.joint_masses, last(forward, self.nodes, x)
        )

    def _compute_mass_error(self) -> float:
        """Compute the largest deviation from 1 of the integral of the density, given either end."""
        points, masses = fold_logit(self.max_logit * _TEST_POINTS), self.joint_masses
        first, last = (
            compute_endpoint_pdf(transition, self.nodes, points) for transition in self.end_transitions
        )
        totals = _multiply_masses(masses.T, first).sum(axis=0), _multiply_masses(masses, last).sum(axis=0)
        return float(np.abs(np.subtract(totals, 1)).max())


def _multiply_masses(masses: FloatArray, values: FloatArray) -> FloatArray:
    """Compute `masses @ values`, where a one-dimensional `masses` is a diagonal matrix."""
    if masses.ndim == 1:
        return masses[:, None] * values
    # Multiplying in chunks keeps Ctrl-C responsive.
    return np.vstack(
        [rows @ values for rows in np.array_split(masses, 1 + len(masses) * values.size // 2**33)]
    )
