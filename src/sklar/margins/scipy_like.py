"""The base of margins that are defined by `cdf`, `sf`, `ppf`, `isf` and a log-density, as SciPy's are."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.margins.base import Margin
from sklar.margins.families import FrozenFamily
from sklar.margins.lattice import search_lattice_quantiles
from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray
from sklar.values import frozen

if TYPE_CHECKING:
    from sklar.margins.lookup_tables import ContinuousTable, LatticeTable

# The input sizes from which a lookup table is faster than formulas, than quadratures or sums, and than searches.
_MIN_SIZE_FOR_FORMULAS, _MIN_SIZE_FOR_QUADRATURES, _MIN_SIZE_FOR_SEARCHES = 5000, 256, 16
_MAX_ATOMS_PER_VALUE, _MAX_ATOM_COUNT = 8, 2**22
_UNTABULATED_TAIL_PROBABILITIES = np.array([1e-7, 1e-5, 1e-3, 1e-2, 0.1])
_FLOAT_FORMATTER: Any = {"float_kind": "{:.6g}".format}


@frozen
class SciPyLikeMargin(Margin):
    """Takes each tail from the method that is precise there, and uses lookup tables for large inputs."""

    _lookup_table: ClassVar[ContinuousTable | LatticeTable | None] = None  # set on tabulated copies only

    @property
    def _closed_form(self) -> FrozenFamily | None:
        """The library's own formulas, which avoid SciPy's argument checks on every call."""
        return None

    def _call_method(self, method: str, values: FloatArray) -> FloatArray:
        """Evaluate SciPy's `method` into a new array. Only margins without `_closed_form` need this."""
        raise NotImplementedError

    @property
    def whole(self) -> bool:
        """Whether the margin is discrete, with atoms on the integers."""
        return self.kind == "discrete" and not np.any(self._lattice_offset)

    @property
    def _lattice_offset(self) -> FloatOrArray:
        """The offset of a discrete distribution's atoms from the integers."""
        return 0.0

    @property
    def _needs_quantile_search(self) -> bool:
        return self._closed_form is not None and self.kind == "discrete"

    @property
    def _may_have_narrow_peaks(self) -> bool:
        """Whether the density can have a peak that lies between the nodes of a lookup table."""
        return False

    @override
    def optimize_for_size(self, count: int, inverse: bool = False) -> Margin:
        min_count = _MIN_SIZE_FOR_FORMULAS
        if self._needs_quantile_search or self.kind == "discrete":
            min_count = _MIN_SIZE_FOR_SEARCHES if inverse else _MIN_SIZE_FOR_QUADRATURES
        if count < min_count or self.batch_shape or self._lookup_table:
            return self
        capacity = min(_MAX_ATOMS_PER_VALUE * count, _MAX_ATOM_COUNT)
        return next((copy for atom_count, copy in self._tabulated_copies if atom_count < capacity), self)

    @cached_property
    def _tabulated_copies(self) -> list[tuple[float, SciPyLikeMargin]]:
        """Pairs of a table's atom count and a copy that uses it, largest first. Tables are filled on first use."""
        from sklar.margins.lookup_tables import ContinuousTable, LatticeTable  # imports numba

        if self.kind == "continuous":
            return [(0, self._copy_with_table(ContinuousTable(self, self._needs_quantile_search)))]
        ranges = self.from_folded([_UNTABULATED_TAIL_PROBABILITIES, -_UNTABULATED_TAIL_PROBABILITIES]).T
        return [
            (last - first, self._copy_with_table(LatticeTable(self, first, last))) for first, last in ranges
        ]

    def _copy_with_table(self, table: ContinuousTable | LatticeTable) -> SciPyLikeMargin:
        copy = replace(self)
        object.__setattr__(copy, "_lookup_table", table)
        return copy

    def _call_where(self, method: str, values: FloatArray, mask: BoolArray, out: FloatArray) -> FloatArray:
        if mask.any():
            if self.batch_shape:
                out[mask] = self._call_method(method, values)[mask]
            else:
                out[mask] = self._call_method(method, values[mask])
        return out

    def _evaluate_folded_cdf(self, x: FloatArray) -> FloatArray:
        if fast_path := self._lookup_table or self._closed_form:
            return fast_path.to_folded(x)
        p = self._call_method("cdf", x)
        is_upper = p > 0.5
        return np.copysign(self._call_where("sf", x, is_upper, p), 0.5 - is_upper)

    def _folded(self, x: FloatArray) -> FloatArray:
        if self.kind == "discrete":  # some of SciPy's discrete cdfs interpolate between atoms
            x = np.floor(x - self._lattice_offset) + self._lattice_offset
        return self._evaluate_folded_cdf(x)

    def _folded_left(self, x: FloatArray) -> FloatArray:
        if self.kind == "discrete":
            x = np.ceil(x - self._lattice_offset) - 1 + self._lattice_offset
        return self._evaluate_folded_cdf(x)

    def _logpdf(self, x: FloatArray) -> FloatArray:
        if (fast_path := self._lookup_table or self._closed_form) and not self._may_have_narrow_peaks:
            return fast_path.logpdf(x)
        values = self._call_method("logpmf" if self.kind == "discrete" else "logpdf", x)
        return np.where(np.isinf(x), -np.inf, values)

    def _is_atom(self, x: FloatArray) -> BoolArray:
        return self._logpdf(x) > -np.inf if self.kind == "discrete" else super()._is_atom(x)

    def _quantile(self, folded: FloatArray) -> FloatArray:
        if self._lookup_table:
            return self._lookup_table.from_folded(folded)
        if self._closed_form and self.kind == "continuous":
            return self._closed_form.from_folded(folded)
        low, high = self.support()
        if self.kind == "discrete" and self._needs_quantile_search and np.isfinite(low).all():
            is_end = folded == 0
            x = search_lattice_quantiles(
                self._folded, np.where(is_end, 0.5, folded), np.full(folded.shape, low)
            )
            return np.where(is_end, np.where(np.signbit(folded), high, low), x)
        tail, is_upper = np.abs(folded), np.signbit(folded)
        x = self._call_where("ppf", tail, ~is_upper, np.empty(folded.shape))
        x = self._call_where("isf", tail, is_upper, x)
        # Most discrete families compute isf(q) as ppf(1 - q), which loses the far upper tail.
        if self.kind == "discrete" and (is_far := is_upper & (tail < 1e-10) & (tail > 0)).any():
            median = self._call_method("ppf", np.full(x.shape, 0.5))
            x = np.where(
                is_far, search_lattice_quantiles(self._folded, np.where(is_far, folded, 0.5), median), x
            )
        return np.minimum(np.maximum(x, low), high)


def format_scipy_call(family: str, parameters: Mapping[str, ArrayLike]) -> str:
    """Format a distribution as the SciPy call that creates it, such as `gamma(a=2, scale=0.5)`."""
    arguments = (
        f"{name}={np.array2string(np.asarray(value), threshold=8, separator=', ', formatter=_FLOAT_FORMATTER)}"
        for name, value in parameters.items()
    )
    return f"{family}({', '.join(arguments)})"
