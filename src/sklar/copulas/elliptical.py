"""The base class of the Gaussian and Student copulas: their correlation parameters and column labels."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.base import Copula, validate_dim
from sklar.copulas.correlation import (
    complete_correlation,
    validate_correlation,
    validate_symmetric_correlation,
)
from sklar.copulas.innovations import InnovationCopula
from sklar.core.frames import get_column_names
from sklar.core.parameters import Interval, Parameter, parameter
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.values import frozen

_MAX_RHO = 1 - 2.0**-52  # represents a correlation of 1 between two columns, which the formulas exclude


@frozen
class Elliptical(InnovationCopula):
    """A copula with one correlation `rho` for every pair, or a matrix `corr`, in which case `rho` is None.

    Attributes:
        labels: The column labels of `corr`, or None if it has none or only two columns, whose order is irrelevant.
    """

    rho: Any = parameter(Interval(-1, 1, "neither"), typical=(-0.9, 0.97), null=0)
    dim: int = field(default=2, kw_only=True)
    labels: tuple[Hashable, ...] | None = field(default=None, init=False)

    rotations = ()

    @cached_property
    def corr(self) -> FloatArray:
        """The correlation matrix, of shape `(..., dim, dim)`."""
        matrix = np.where(np.eye(self.dim, dtype=bool), 1.0, np.asarray(self.rho)[..., None, None])
        matrix.flags.writeable = False
        return matrix

    @property
    @override
    def exchangeable(self) -> bool:
        return self.rho is not None

    @classmethod
    @override
    def template(cls, **given: object) -> Self:
        return super().template(**({"rho": None} if "corr" in given else {}) | given)

    @classmethod
    @override
    def from_tau(cls, tau: ArrayLike, **others: Any) -> Self:
        """Construct the member of the family with a given Kendall's tau, or matrix of them.

        Args:
            tau: Kendall's tau. A square matrix with a unit diagonal gives `corr`, and any other array a batch.
            **others: The other constructor arguments. With a matrix, `nearest=True` replaces an invalid `corr` with
                the nearest valid one.

        Returns:
            The copula.

        Raises:
            ValueError: If the family does not reach `tau`.
        """
        if _is_measure_matrix(tau):
            return cls._from_measure_matrix(cls.from_tau, tau, "tau", **others)
        if not np.all(np.abs(tau) < 1) or "rho" in others:
            return super().from_tau(tau, **others)
        return cls(np.sin(np.pi / 2 * np.asarray(tau)), **others)

    @classmethod
    @override
    def from_rho(cls, rho: ArrayLike, **others: Any) -> Self:
        """Construct the member of the family with a given Spearman's rho, or matrix of them.

        Args:
            rho: Spearman's rho, in the forms that `from_tau` takes.
            **others: As in `from_tau`.

        Returns:
            The copula.

        Raises:
            ValueError: If the family does not reach `rho`.
        """
        if _is_measure_matrix(rho):
            return cls._from_measure_matrix(cls.from_rho, rho, "rho", **others)
        return super().from_rho(rho, **others)

    @classmethod
    def _from_measure_matrix(
        cls, invert: Callable[..., Self], measures: ArrayLike, name: str, nearest: bool = False, **others: Any
    ) -> Self:
        """Solve for each pair with `invert`, which takes a batch of measures."""
        matrix = validate_symmetric_correlation(measures, name)
        dim, labels = others.pop("dim", None), others.pop("labels", get_matrix_labels(measures))
        pairs = matrix[np.triu_indices(len(matrix), 1)]
        if (is_interior := np.abs(pairs) < 1).any():
            distinct, indices = np.unique(pairs[is_interior], return_inverse=True)
            pairs[is_interior] = np.ravel(invert(distinct, **others).rho)[indices]
        corr = complete_correlation(pairs, len(matrix), nearest)
        return cls._from_state({"corr": corr, "dim": dim, "labels": labels, **others})

    def _initialize_correlation(
        self,
        rho: ArrayLike | None,
        corr: ArrayLike | None,
        dim: int | None,
        labels: Sequence[Hashable] | None = None,
    ) -> None:
        if (rho is None) == (corr is None):
            raise ValueError(f"{type(self).__name__} takes either rho, one correlation, or corr=, a matrix.")
        if corr is None:
            if labels is not None:
                raise ValueError("labels requires corr, a matrix, instead of rho.")
            self._set_fields(rho=rho, dim=2 if dim is None else dim)
        else:
            size = validate_dim(len(np.atleast_1d(corr)))
            if dim not in (None, size):
                raise ValueError(f"corr has {size} columns, but dim is {dim}.")
            matrix, is_singular = validate_correlation(corr)
            if size == 2:
                self._set_fields(rho=float(np.clip(matrix[0, 1], -_MAX_RHO, _MAX_RHO)), dim=size)
            else:
                self._set_fields(rho=None, corr=matrix, dim=size, has_density=not is_singular)
            if labels is None and not isinstance(corr, np.ndarray):
                labels = get_matrix_labels(corr)
            elif labels is not None and get_matrix_labels(corr) is not None:
                raise ValueError("labels must be None if corr is a labelled frame.")
            if labels is not None:
                validated = _validate_labels(labels, size)
                self._set_fields(labels=validated if size > 2 else None)
        self.__post_init__()

    def _marginal(self, columns: list[int]) -> Copula:
        state = self._state() | {"corr": self.corr[np.ix_(columns, columns)]}
        if self.labels is not None:
            state["labels"] = [self.labels[j] for j in columns]
        return self._from_state(state)

    def _rebuild(self, values: dict[str, Any], components: dict[str, Any]) -> Self:
        if self.labels is not None and "corr" in values:  # a new matrix may have another column order
            values = values | {"labels": None}
        return super()._rebuild(values, components)

    def _rotate(self, degrees: int) -> Copula:
        return self if degrees == 180 else self.with_params(rho=-self.rho)

    def _compute_pairwise(self, measure: Callable[[Copula], FloatOrArray]) -> FloatOrArray:
        if self.exchangeable:
            return super()._compute_pairwise(measure)
        i, j = np.triu_indices(self.dim, 1)
        pairs = self.marginal([0, 1]).map_batch(lambda values: values[..., None])
        matrix = np.ones((*self.batch_shape, self.dim, self.dim))
        matrix[..., i, j] = matrix[..., j, i] = measure(
            pairs.with_params(rho=np.clip(self.corr[i, j], -_MAX_RHO, _MAX_RHO))
        )
        return matrix

    def _kendall_tau(self) -> FloatOrArray:
        return np.arcsin(self.rho) * 2 / np.pi

    def _state(self) -> dict[str, Any]:
        state = super()._state()
        if self.exchangeable:
            return state
        if self.labels is not None:
            state["labels"] = self.labels
        return {"corr": self.corr} | {
            name: value for name, value in state.items() if name not in ("rho", "dim")
        }

    def _get_own_parameter_names(self) -> tuple[str, ...]:
        names = super()._get_own_parameter_names()
        return names if self.exchangeable else ("corr", *names[1:])

    def _get_own_array_parameters(self) -> dict[str, Any]:
        return {name: value for name, value in super()._get_own_array_parameters().items() if name != "corr"}

    def _declare_parameter(self, name: str, earlier: Mapping[str, object]) -> Parameter:
        if name == "corr":
            return Parameter(None)
        declaration = super()._declare_parameter(name, earlier)
        if name != "rho" or self.dim == 2:
            return declaration
        min_rho = -1 / (self.dim - 1)
        return replace(declaration, domain=Interval(min_rho, 1, "neither"), typical=(0.8 * min_rho, 0.97))


def align_correlation_labels(copula: Copula, names: Sequence[Hashable]) -> Copula:
    """Permute every labelled correlation matrix in `copula` and its components to the order of `names`.

    Raises:
        ValueError: If the labels of a matrix are not a permutation of `names`.
    """
    if isinstance(copula, Elliptical):
        if copula.labels is None:
            return copula
        indices = {label: j for j, label in enumerate(copula.labels)}
        if indices.keys() != set(names):
            raise ValueError(
                f"corr has the labels {list(copula.labels)}, but the column names are {list(names)}: "
                "use the same names, or pass corr as a NumPy array to match by position."
            )
        return copula.marginal(indices[name] for name in names)
    components = copula.get_components()
    changed = {
        prefix: aligned
        for prefix, component in components.items()
        if isinstance(component, Copula)
        and component.dim > 2
        and (aligned := align_correlation_labels(component, names)) is not component
    }
    return copula._rebuild({}, components | changed) if changed else copula


def _is_measure_matrix(values: ArrayLike) -> bool:
    """Tell a matrix of pairwise measures from a batch, in which no measure can be 1."""
    shape = np.shape(values)
    return len(shape) == 2 and shape[0] == shape[1] > 1 and np.allclose(np.diag(np.asarray(values)), 1)


def get_matrix_labels(corr: Any) -> list[Hashable] | None:
    """Return a frame's column labels, or else its index. The defaults of pandas and Polars are not labels."""
    if (columns := get_column_names(corr)) is None:
        return None
    positions = list(range(len(columns)))
    defaults = (positions, [f"column_{j}" for j in positions])
    axes = (columns, list(getattr(corr, "index", positions)))
    return next((labels for labels in axes if labels not in defaults), None)


def _validate_labels(labels: Sequence[Hashable], size: int) -> tuple[Hashable, ...]:
    items = tuple(label.item() if isinstance(label, np.generic) else label for label in labels)
    if isinstance(labels, str) or not len(items) == len(set(items)) == size:
        raise ValueError(f"corr needs {size} distinct labels, not {labels!r}.")
    return items
