"""Several piecewise polynomials that are evaluated in one call."""

from collections.abc import Sequence

import numpy as np

from sklar.numerics.interpolation import PiecewisePolynomial, _evaluate_pieces_in_place
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.types import FloatArray, IntArray


class PolynomialStack:
    """A piecewise polynomial for each row of its argument."""

    def __init__(self, polynomials: Sequence[PiecewisePolynomial]) -> None:
        self._grids = np.array([(p.start, p.cell_width) for p in polynomials])
        self._piece_indices = np.array([p.piece_indices for p in polynomials])
        self._pieces = np.zeros((len(polynomials), *max(p.pieces.shape for p in polynomials)))
        for padded, polynomial in zip(self._pieces, polynomials, strict=True):
            padded[: len(polynomial.pieces)] = polynomial.pieces

    def __call__(self, x: FloatArray) -> FloatArray:
        """Evaluate at `x` of shape `(polynomial, point)`."""
        values = np.empty(x.shape)
        _evaluate_rows(values, x, self._grids, self._piece_indices, self._pieces)
        return values


@compile_kernel
def _evaluate_rows(
    out: FloatArray, x: FloatArray, grids: FloatArray, piece_indices: IntArray, pieces: FloatArray
) -> None:
    for j in range(x.shape[0]):
        for i in range(x.shape[1]):
            out[j, i] = (x[j, i] - grids[j, 0]) / grids[j, 1]
        _evaluate_pieces_in_place(out[j], piece_indices[j], pieces[j])
