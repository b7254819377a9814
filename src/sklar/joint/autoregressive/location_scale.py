"""The additive model for the mean and the standard deviation of a variable's normal score."""

import numpy as np

from sklar.joint.autoregressive.variables import Predictors
from sklar.numerics.jit.compilation import compile_kernel
from sklar.numerics.types import FloatArray, IntArray
from sklar.values import Value, frozen

LOG_SCALE_LIMITS = (-7.0, 0.3)


@frozen
class LocationScale(Value):
    """Linear splines of the parents, plus a monotone function of a single index, for the mean and the log-scale.

    The single index captures relations that are additive on another scale than the normal score's, such as a
    weight that is nearly a product of three lengths.

    Args:
        coefficients: Shape `(terms, 3)`: for the mean, the log-scale and the index. The first term is the intercept,
            and each parent's basis follows.
        link: Shape `(3, knots)`: values of the index, and what each adds to the mean and to the log-scale.
        min_mean: The lowest mean. The latent scale is calibrated on the training rows' means, and a mean beyond
            them would give an absurdly extreme score.
        max_mean: The highest mean.
    """

    coefficients: FloatArray
    link: FloatArray
    min_mean: float = -np.inf
    max_mean: float = np.inf

    def __post_init__(self) -> None:
        coefficients, link = np.asarray(self.coefficients, float), np.asarray(self.link, float)
        if coefficients.shape[1:] != (3,) or link.ndim != 2 or len(link) != 3 or not link.size:
            raise ValueError("coefficients must have shape (terms, 3), and link shape (3, knots).")
        self._set_fields(
            coefficients=coefficients, link=link, min_mean=float(self.min_mean), max_mean=float(self.max_mean)
        )

    def predict(self, predictors: Predictors, offsets: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return each row's mean and standard deviation. `offsets` holds each parent's first term."""
        mean, log_scale, index = evaluate_splines(
            predictors.scores, predictors.positions, offsets, self.coefficients
        )
        if self.link.shape[1] > 1:
            mean += np.interp(index, self.link[0], self.link[1])
            log_scale += np.interp(index, self.link[0], self.link[2])
        return np.clip(mean, self.min_mean, self.max_mean), np.exp(np.clip(log_scale, *LOG_SCALE_LIMITS))


def evaluate_splines(
    scores: FloatArray, positions: FloatArray, offsets: IntArray, coefficients: FloatArray
) -> FloatArray:
    """Multiply the sparse design matrix by `coefficients`, giving shape `(outputs, rows)`."""
    columns = coefficients.T.copy()
    outputs = columns[:, :1].repeat(scores.shape[1], axis=1)
    _add_spline_terms(outputs, scores, positions, offsets, columns)
    return outputs


@compile_kernel
def _add_spline_terms(
    outputs: FloatArray, scores: FloatArray, positions: FloatArray, offsets: IntArray, columns: FloatArray
) -> None:
    for k in range(len(outputs)):
        column, output = columns[k], outputs[k]
        for parent in range(len(scores)):
            slope = column[offsets[parent]]
            for row in range(len(output)):
                segment = np.uint64(positions[parent, row])
                term = np.uint64(offsets[parent] + 1) + segment
                fraction = positions[parent, row] - segment
                low, high = column[term], column[term + np.uint64(1)]
                output[row] += slope * scores[parent, row] + low + fraction * (high - low)
