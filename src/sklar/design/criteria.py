"""Optimality criteria. Every criterion is larger for a better design."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.design.estimability import EstimableSubspace
from sklar.design.model import Model, ParameterValues
from sklar.design.quantities import compute_gradient
from sklar.design.validation import to_finite_array
from sklar.numerics.types import FloatArray


class Criterion:
    """Base class of the criteria. Each measures the precision of linear combinations Aᵀγ of the parameters γ."""

    _uses_trace: ClassVar[bool] = False

    def matrix(self, model: Model) -> FloatArray:
        """Build the coefficient matrix A.

        Args:
            model: A model with p parameters.

        Returns:
            Shape `(p, s)`: a column for each linear combination.

        Raises:
            ValueError: If the criterion names a parameter that the model does not have.
        """
        raise NotImplementedError

    def target(self, model: Model) -> CriterionFunction:
        """Bind the criterion to a model.

        Args:
            model: The model whose parameters the criterion refers to.

        Returns:
            The criterion as a function of the model's information matrices.

        Raises:
            ValueError: If A does not have one row for each parameter.
        """
        matrix = self.matrix(model)
        if len(matrix) != len(model.names):
            raise ValueError(
                f"{type(self).__name__} needs a row for each of the model's {len(model.names)} parameters "
                f"({', '.join(model.names)}), not {len(matrix)}."
            )
        return CriterionFunction(matrix, self._uses_trace)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class D(Criterion):
    """D-optimality, log det M: the smallest confidence region for all the parameters."""

    @override
    def matrix(self, model: Model) -> FloatArray:
        return np.eye(len(model.names))


class _SubsetCriterion(Criterion):
    """A criterion for the named parameters, or for all if none is named."""

    def __init__(self, *names: str | Sequence[str]) -> None:
        flat = [name for item in names for name in (item if isinstance(item, list | tuple) else [item])]
        if not all(isinstance(name, str) for name in flat):
            raise ValueError(f"{type(self).__name__} takes the names of parameters, not {flat}.")
        self.names: tuple[str, ...] = tuple(map(str, flat))

    @override
    def matrix(self, model: Model) -> FloatArray:
        indices = [index for name in self.names or model.names for index in model.positions(name)]
        return np.eye(len(model.names))[:, list(dict.fromkeys(indices))]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.names))})"


class Ds(_SubsetCriterion):
    """Ds-optimality: the smallest confidence region for some parameters, with the others as nuisance parameters.

    Args:
        *names: The parameters of interest, or lists of them. The name of a vector selects all its entries.

    Raises:
        ValueError: If no name is given.
    """

    def __init__(self, *names: str | Sequence[str]) -> None:
        super().__init__(*names)
        if not self.names:
            raise ValueError("Ds needs the names of the parameters of interest, as in Ds('alpha').")


class A(_SubsetCriterion):
    """A-optimality: minus the log of the summed variances. It depends on the units of the parameters.

    Args:
        *names: The parameters of interest, or lists of them; all by default.
    """

    _uses_trace = True


class DA(Criterion):
    """DA-optimality, -log det(Aᵀ M⁻¹ A): the smallest confidence region for Aᵀγ.

    Args:
        A: Coefficients of shape `(p, s)` and rank s, with a row for each parameter; or a vector of length p.

    Raises:
        ValueError: If the columns of `A` are linearly dependent.
    """

    def __init__(self, A: ArrayLike) -> None:
        self.A = to_finite_array(A, "A")
        if self.A.ndim == 1:
            self.A = self.A[:, None]
        if self.A.ndim != 2 or not self.A.size or not _has_full_column_rank(self.A):
            raise ValueError(
                f"A must have a row per parameter and independent columns, but this one of shape "
                f"{self.A.shape} does not. If it has a row per contrast, transpose it."
            )

    @override
    def matrix(self, model: Model) -> FloatArray:
        return self.A

    def __repr__(self) -> str:
        return f"DA({self.A.shape[0]}×{self.A.shape[1]})"


class C(Criterion):
    """c-optimality, -log(cᵀ M⁻¹ c): the smallest variance for one quantity.

    Args:
        c: A vector of p coefficients, a dict of coefficients by parameter name, or a smooth function of the
            parameters, such as `lambda p: -p["b10"] / p["b11"]`, whose gradient at the guess is used.
    """

    def __init__(self, c: ArrayLike | Mapping[str, float] | Callable[[ParameterValues], float]) -> None:
        self.c = c

    @override
    def matrix(self, model: Model) -> FloatArray:
        if callable(self.c):
            c = compute_gradient(self.c, model, "c(p)")
        elif isinstance(self.c, Mapping):
            c = np.zeros(len(model.names))
            for name, coefficient in self.c.items():
                c[model.positions(name)] = to_finite_array(coefficient, f"c[{name!r}]")
        else:
            c = to_finite_array(self.c, "c")
        if c.ndim != 1 or not c.any():
            raise ValueError(f"c must give one quantity that depends on the parameters, not {c.tolist()}.")
        return c[:, None]


@dataclass(frozen=True)
class CriterionFunction:
    """A criterion as a function of one model's information matrix.

    Its values are normalised: the criterion divided by `degree`, which is the log-efficiency up to a constant.
    """

    contrasts: FloatArray
    uses_trace: bool

    @property
    def degree(self) -> int:
        """The s of the equivalence theorem: the maximum sensitivity of an optimal design."""
        return 1 if self.uses_trace else self.contrasts.shape[1]

    def evaluate(self, information: FloatArray) -> float:
        """Evaluate at any information matrix. The value is -inf if the contrasts are not estimable."""
        subspace = EstimableSubspace.from_information(information)
        if not subspace.contains(self.contrasts).all():
            return -np.inf
        return self._evaluate_factor(subspace.basis.T @ self.contrasts)[0]

    def evaluate_batch(self, information: FloatArray) -> FloatArray:
        """Evaluate at non-singular information matrices of shape `(n, p, p)`."""
        if self.uses_trace:
            return -np.log(np.sum(self.contrasts * np.linalg.solve(information, self.contrasts), axis=(1, 2)))
        q, r = np.linalg.qr(self.contrasts)
        if self.degree == len(q):
            log_determinants = -np.linalg.slogdet(information)[1]
        else:
            log_determinants = np.linalg.slogdet(q.T @ np.linalg.solve(information, q))[1]
        return -(log_determinants + 2 * np.log(np.abs(r.diagonal())).sum()) / self.degree

    def linearize(self, information: FloatArray) -> tuple[float, FloatArray]:
        """Return the value at a non-singular information matrix, and the gradient with respect to that matrix."""
        value, whitener, whitened_factor = self._factorize(information)
        gradient_factor = whitener.T @ whitened_factor
        return value, gradient_factor @ gradient_factor.T

    def compute_weight_derivatives(
        self, information: FloatArray, matrices: FloatArray
    ) -> tuple[float, FloatArray, FloatArray]:
        """Return the value, and its gradient and negated Hessian in the weights of `matrices` in `information`."""
        value, whitener, whitened_factor = self._factorize(information)
        products = whitener @ matrices @ (whitener.T @ whitened_factor)
        projections = whitened_factor.T @ products
        gradient = np.einsum("iaa->i", projections)
        products, projections = products.reshape(len(matrices), -1), projections.reshape(len(matrices), -1)
        correction = (
            np.outer(gradient, gradient) if self.uses_trace else self.degree * projections @ projections.T
        )
        return value, gradient, 2 * products @ products.T - correction

    def _factorize(self, information: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """Return the value, the inverse Cholesky factor, and a factor of the gradient in whitened coordinates."""
        whitener = np.linalg.inv(np.linalg.cholesky(information))
        value, whitened_factor = self._evaluate_factor(whitener @ self.contrasts)
        return value, whitener, whitened_factor

    def _evaluate_factor(self, factor: FloatArray) -> tuple[float, FloatArray]:
        """Return the value and a factor of its gradient, where `factor.T @ factor` is the contrasts' covariance."""
        if self.uses_trace:
            trace = np.sum(factor**2)
            return -float(np.log(trace)), factor / np.sqrt(trace)
        q, r = np.linalg.qr(factor)
        return -2 * float(np.log(np.abs(r.diagonal())).mean()), q / np.sqrt(self.degree)


def to_criterion(criterion: object) -> Criterion:
    """Validate a criterion, where `None` selects `D()`."""
    if criterion is not None and not isinstance(criterion, Criterion):
        raise ValueError(
            f"criterion must be one such as design.D() or design.Ds('alpha'), not {criterion!r}."
        )
    return criterion or D()


def _has_full_column_rank(matrix: FloatArray) -> bool:
    """Test the rank after equilibration, so that the units of rows and columns do not matter."""
    for axis in (1, 0):
        scales = np.abs(matrix).max(axis=axis, keepdims=True)
        matrix = matrix / np.where(scales > 0, scales, 1)
    return bool(np.linalg.matrix_rank(matrix) == matrix.shape[1])
