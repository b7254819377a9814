"""Estimability of linear combinations of the parameters, independent of their units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sklar.numerics.types import BoolArray, FloatArray

_MIN_EIGENVALUE = 1e-13  # of the information matrix scaled to a unit diagonal
_MAX_NULL_COMPONENT = 1e-6  # relative to the norm of a contrast


@dataclass(frozen=True)
class EstimableSubspace:
    """The range of an information matrix. `basis @ basis.T` is a generalised inverse of the matrix."""

    basis: FloatArray
    null_space: FloatArray  # orthonormal columns, in the coordinates that `scales` gives a unit diagonal
    scales: FloatArray

    @classmethod
    def from_information(cls, information: FloatArray) -> Self:
        """Decompose a positive semidefinite matrix."""
        root_diagonal = np.sqrt(np.maximum(information.diagonal(), 0))
        scales = 1 / np.where(root_diagonal > 0, root_diagonal, root_diagonal.max() or 1)
        eigenvalues, eigenvectors = np.linalg.eigh(information * scales * scales[:, None])
        positive = eigenvalues > _MIN_EIGENVALUE
        basis = scales[:, None] * eigenvectors[:, positive] / np.sqrt(eigenvalues[positive])
        return cls(basis, eigenvectors[:, ~positive], scales)

    def contains(self, contrasts: FloatArray) -> BoolArray:
        """Mark the columns of `contrasts` that are estimable."""
        return np.linalg.norm(self._project_on_null_space(contrasts), axis=0) < _MAX_NULL_COMPONENT

    def require_estimable(self, contrasts: FloatArray, names: Sequence[str], source: str, hint: str) -> None:
        """Raise a `ValueError` that names the confounded parameters, unless every column is estimable."""
        if self.contains(contrasts).all():
            return
        loadings = np.abs(self.null_space @ self._project_on_null_space(contrasts)).max(axis=1)
        confounded = [names[index] for index in np.flatnonzero(loadings > 1e-4 * loadings.max()).tolist()]
        problem = "cannot be estimated" if len(confounded) == 1 else "cannot be estimated separately"
        raise ValueError(f"{', '.join(confounded)} {problem} from {source}: {hint}.")

    def _project_on_null_space(self, contrasts: FloatArray) -> FloatArray:
        scaled = self.scales[:, None] * contrasts
        return self.null_space.T @ (scaled / np.linalg.norm(scaled, axis=0))
