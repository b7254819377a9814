"""Atoms added to a distribution, such as the zeros of rainfall."""

from functools import cached_property
from typing import override

import numpy as np

from sklar.margins.adapter import as_margin
from sklar.margins.base import Margin, MarginKind
from sklar.margins.empirical import EmpiricalMargin
from sklar.margins.grid import MIN_SIZE_FOR_TABLE, Grid, GridTable
from sklar.margins.search import FoldedSearch
from sklar.numerics.folded import above, below, fold_pair
from sklar.numerics.types import BoolArray, FloatArray
from sklar.values import frozen


@frozen
class PointMasses(Margin):
    """A mixture of atoms and another distribution.

    `PointMasses([0], [0.6], scipy.stats.gamma(2))` is 0 with probability 0.6, and otherwise gamma.

    Args:
        values: The locations of the atoms, of shape `(k,)`.
        probabilities: Their probabilities, of shape `(k,)`, with a sum below 1.
        rest: The margin or SciPy distribution that has the remaining probability. A discrete one gives
            zero-inflated counts.

    Raises:
        ValueError: If the probabilities are invalid, or `rest` has array parameters.
    """

    values: FloatArray
    probabilities: FloatArray
    rest: Margin

    _wrapped_field = "rest"

    def __post_init__(self) -> None:
        if np.size(self.values) != np.size(self.probabilities):
            raise ValueError("probabilities must hold one number for each of the values.")
        atoms = EmpiricalMargin(np.atleast_1d(self.values), np.atleast_1d(self.probabilities))
        self._set_fields(values=atoms.values, probabilities=atoms.weights, rest=as_margin(self.rest))
        if not self.probabilities.sum() < 1:
            raise ValueError("probabilities must sum to less than 1; for atoms alone use EmpiricalMargin.")
        if self.rest.batch_shape:
            raise ValueError("rest must be a single distribution, without array parameters.")

    @property
    @override
    def kind(self) -> MarginKind:
        return "discrete" if self.rest.kind == "discrete" else "mixed"

    @property
    @override
    def whole(self) -> bool:
        return self.rest.whole and self._atoms.whole

    @override
    def support(self) -> tuple[float, float]:
        low, high = self.rest.support()
        return float(min(low, self.values[0])), float(max(high, self.values[-1]))

    @cached_property
    def _atoms(self) -> EmpiricalMargin:
        return EmpiricalMargin(self.values, self.probabilities)

    @cached_property
    def _atom_probability(self) -> float:
        return float(self.probabilities.sum())

    @cached_property
    def _search(self) -> FoldedSearch:
        """A search of the cdf just before and at each atom, interleaved."""
        before = self._mix_cdfs(self._atoms._folded_cdf_values[:-1], self.rest._folded_left(self.values))
        return FoldedSearch(np.column_stack([before, self._compute_cdf(self.values)]).ravel())

    @cached_property
    def _grid(self) -> Grid | None:
        """The grid of a rounded `rest`, if the atoms are on it."""
        grid = Grid(self.rest._atom_step) if self.rest._atom_step else None
        return grid if grid and (grid.round(self.values) == self.values).all() else None

    @cached_property
    def _table(self) -> GridTable | None:
        if self._grid is None:
            return None
        return GridTable.from_formulas(self._grid, self._compute_cdf, self._compute_quantiles)

    def _snap(self, x: FloatArray) -> FloatArray:
        """Remove the rounding error that `rest` tolerates, so that 0.1 + 0.2 is the atom at 0.3."""
        return self._grid.snap(x) if self._grid else x

    def _mix_cdfs(self, atoms: FloatArray, rest: FloatArray) -> FloatArray:
        p, q = (
            self._atom_probability * tail(atoms) + (1 - self._atom_probability) * tail(rest)
            for tail in (below, above)
        )
        return fold_pair(p, q)

    def _compute_cdf(self, x: FloatArray) -> FloatArray:
        return self._mix_cdfs(self._atoms._folded(self._snap(x)), self.rest._folded(x))

    def _folded(self, x: FloatArray) -> FloatArray:
        if x.size >= MIN_SIZE_FOR_TABLE and self._table:
            return self._table.to_folded(x)
        return self._compute_cdf(x)

    def _folded_left(self, x: FloatArray) -> FloatArray:
        if x.size >= MIN_SIZE_FOR_TABLE and self._table:
            return self._table.to_folded(x, left=True)
        return self._mix_cdfs(self._atoms._folded_left(self._snap(x)), self.rest._folded_left(x))

    def _is_atom(self, x: FloatArray) -> BoolArray:
        return self._atoms._is_atom(self._snap(x)) | self.rest._is_atom(x)

    def _logpdf(self, x: FloatArray) -> FloatArray:
        log_mass = np.log(self._atom_probability) + self._atoms._logpdf(self._snap(x))
        rest = np.log1p(-self._atom_probability) + self.rest._logpdf(x)
        return np.logaddexp(log_mass, np.where((log_mass > -np.inf) & ~self.rest._is_atom(x), -np.inf, rest))

    def _quantile(self, folded: FloatArray) -> FloatArray:
        if folded.size >= MIN_SIZE_FOR_TABLE and self._table:
            return self._table.from_folded(folded)
        return self._compute_quantiles(folded)

    def _compute_quantiles(self, folded: FloatArray) -> FloatArray:
        position = self._search.find_indices(folded)
        atom_index, on_atom = position >> 1, position & 1
        x = self.values.take(atom_index, mode="clip")
        between = np.flatnonzero(on_atom == 0)
        target, atoms = folded[between], self._atoms._folded_cdf_values[atom_index[between]]
        p, q = (
            np.maximum(tail(target) - self._atom_probability * tail(atoms), 0) / (1 - self._atom_probability)
            for tail in (below, above)
        )
        x[between] = self.rest._quantile(fold_pair(p, q))
        low, high = self.support()
        return np.where(folded == 0, np.where(np.signbit(folded), high, low), x)
