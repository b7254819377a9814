"""A parametrised density: a copula with two smooth margins, along axes that may rotate.

A margin is an increasing map z(t) from position to normal score. The logarithm of its derivative is a Gaussian
process, so the prior shrinks each margin towards a Gaussian, and every parameter vector gives a distribution.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from sklar.copulas.base import Copula
from sklar.core.parameter_scales import create_search_scale
from sklar.core.parameters import Parameter
from sklar.numerics.types import FloatArray, FloatOrArray, IntArray
from sklar.tomography.geometry import to_unit_vectors
from sklar.tomography.methods.laplace import GaussianPrior, ValuesWithJacobian, compute_matern_stds
from sklar.tomography.oblique import Histogram
from sklar.values import frozen

# In a margin's standard deviations. Beyond SATURATION_RADIUS the basis functions approach constants.
NODE_RADIUS, NODE_SPACING, SATURATION_RADIUS = 12.0, 0.05, 3.5
NODES = np.arange(-NODE_RADIUS, NODE_RADIUS + NODE_SPACING / 2, NODE_SPACING)
WARPED_NODES = SATURATION_RADIUS * np.tanh(NODES / SATURATION_RADIUS)
WAVENUMBERS = np.pi * np.arange(1, 13) / (2 * SATURATION_RADIUS)
BASIS = np.column_stack(
    [np.ones(len(NODES)), WARPED_NODES, np.cos(np.outer(WARPED_NODES + SATURATION_RADIUS, WAVENUMBERS))]
)
#: The index of the first copula parameter. It follows the log mass, the angle and the two margins.
COPULA_OFFSET = 2 + 2 * (1 + BASIS.shape[1])

LOGIT_STD = 1.6  # nearly uniform after the logistic function
ANGLE_STD = np.sqrt(2 * np.pi)  # the density at the mode is that of a uniform angle
DIFFERENCE_STEP, MIN_LOG_DENSITY = 1e-5, -60.0


class MarginPrior(NamedTuple):
    """The hyperparameters of the prior on a margin's log derivative."""

    skew_std: float
    correlation_length: float
    process_std: float


SMOOTH_MARGIN_PRIOR = MarginPrior(0.15, 2.0, 0.12)
DEFAULT_MARGIN_PRIOR = MarginPrior(0.2, 1.2, 0.25)
ROUGH_MARGIN_PRIOR = MarginPrior(0.2, 0.6, 0.5)


@frozen
class CopulaDensity:
    """A copula model of an image, as a function of a parameter vector.

    The vector holds the log mass, the change of the first axis from `initial_angle` (ignored unless
    `has_free_angle`), each margin's offset and basis coefficients, and the logits of the copula's `free_names`.
    `margin_stds` are the approximate standard deviations of the margins.
    """

    template: Copula
    free_names: tuple[str, ...]
    initial_angle: float
    has_free_angle: bool
    margin_stds: FloatArray
    log_mass_std: float
    margin_prior: MarginPrior = DEFAULT_MARGIN_PRIOR

    @cached_property
    def prior(self) -> GaussianPrior:
        """The prior on the parameter vector."""
        skew_std, length, process_std = self.margin_prior
        margin = np.r_[0.3, 0.3, skew_std, process_std * compute_matern_stds(WAVENUMBERS[:, None], length)]
        logit_stds = [LOGIT_STD] * len(self.free_names)
        return GaussianPrior.from_stds(np.r_[self.log_mass_std, ANGLE_STD, margin, margin, logit_stds])

    def compute_axis_angles(self, params: FloatArray) -> FloatArray:
        """Return the directions of the two axes."""
        return self.initial_angle + self.has_free_angle * params[1] + np.array([0, np.pi / 2])

    def build_copula(self, params: FloatArray) -> Copula:
        """Return the template with its free parameters set from their logits."""
        values: dict[str, float] = {}
        for name, logit in zip(self.free_names, params[COPULA_OFFSET:], strict=True):
            declaration = self.template.declaration(name, self._template_params | values)
            to_value, low, high = _compute_search_range(declaration, bool(self.template.rotations))
            values[name] = float(to_value(low + (high - low) * expit(logit)))
        return self.template.with_params(**values)

    @cached_property
    def _template_params(self) -> dict[str, FloatOrArray]:
        return self.template.params

    def compute_histograms(self, params: FloatArray) -> list[Histogram]:
        """Discretise each margin over the range where its mass is not negligible."""
        histograms = []
        for margin, std in zip(_unpack_margins(params), self.margin_stds, strict=True):
            low, high = np.interp([-5.5, 5.5], margin.scores, NODES)
            edges = np.linspace(low, high, 401)
            histograms.append(Histogram(np.diff(ndtr(np.interp(edges, NODES, margin.scores))), edges * std))
        return histograms

    def evaluate_log_density(self, points: FloatArray, params: FloatArray) -> ValuesWithJacobian:
        """Evaluate the log-density at `points`. Its Jacobian has shape (point, parameter)."""
        margins, copula = _unpack_margins(params), self.build_copula(params)
        positions = to_unit_vectors(self.compute_axis_angles(params)) @ points.T
        fractional_indices = np.clip(
            (positions / self.margin_stds[:, None] + NODE_RADIUS) / NODE_SPACING, 0, len(NODES) - 1.001
        )
        indices = fractional_indices.astype(int)
        fractions = fractional_indices - indices
        z, log_slopes = np.stack([margins[k].interpolate(indices[k], fractions[k]) for k in (0, 1)], axis=1)
        u = _to_folded_probabilities(z)
        log_c = _evaluate_copula_logpdf(copula, *u)
        log_normalizer = params[0] - np.log(2 * np.pi * self.margin_stds.prod())

        def compute_jacobian() -> FloatArray:
            shifted_u = _to_folded_probabilities(z + DIFFERENCE_STEP)
            shifted_log_c = [
                _evaluate_copula_logpdf(copula, shifted_u[0], u[1]),
                _evaluate_copula_logpdf(copula, u[0], shifted_u[1]),
            ]
            score_partials = (np.array(shifted_log_c) - log_c) / DIFFERENCE_STEP - z
            nearest_indices = np.rint(fractional_indices).astype(int)
            margin_partials = [
                margins[k].compute_jacobian(nearest_indices[k], score_partials[k]) for k in (0, 1)
            ]
            log_slope_steps = np.array([np.diff(margins[k].log_slopes)[indices[k]] for k in (0, 1)])
            gradient = score_partials * np.exp(log_slopes) + log_slope_steps / NODE_SPACING
            gradient /= self.margin_stds[:, None]
            angle_partials = self.has_free_angle * (gradient[0] * positions[1] - gradient[1] * positions[0])
            copula_partials = [
                (_evaluate_copula_logpdf(self.build_copula(shifted_params), *u) - log_c) / DIFFERENCE_STEP
                for shifted_params in params + DIFFERENCE_STEP * np.eye(len(params))[COPULA_OFFSET:]
            ]
            return np.column_stack([np.ones(len(points)), angle_partials, *margin_partials, *copula_partials])

        return log_normalizer + log_c + np.sum(log_slopes - z**2 / 2, axis=0), compute_jacobian


class _NormalScoreMap:
    """A margin's normal score and the logarithm of its derivative, tabulated at `NODES`."""

    def __init__(self, params: FloatArray) -> None:
        self.log_slopes = BASIS @ params[1:]
        self.scores = params[0] + _integrate_from_center(np.exp(self.log_slopes))

    def interpolate(self, indices: IntArray, fractions: FloatArray) -> FloatArray:
        tables = np.array([self.scores, self.log_slopes])
        return tables.take(indices, axis=1) + fractions * np.diff(tables).take(indices, axis=1)

    def compute_jacobian(self, indices: IntArray, score_partials: FloatArray) -> FloatArray:
        """Differentiate the log-density with respect to this margin's parameters, by the chain rule."""
        score_jacobian = _integrate_from_center(np.exp(self.log_slopes)[:, None] * BASIS)
        score_terms = score_jacobian.take(indices, 0) * score_partials[:, None]
        return np.column_stack([score_partials, score_terms + BASIS.take(indices, 0)])


def _unpack_margins(params: FloatArray) -> list[_NormalScoreMap]:
    return [_NormalScoreMap(margin_params) for margin_params in params[2:COPULA_OFFSET].reshape(2, -1)]


@lru_cache(maxsize=64)
def _compute_search_range(
    declaration: Parameter, has_rotations: bool
) -> tuple[Callable[[float], float], float, float]:
    """Return the map from a search coordinate to the parameter, and bounds slightly beyond its typical range."""
    scale = create_search_scale(declaration)
    null = declaration.null
    typical_low, typical_high = declaration.typical
    low, high = scale.coordinate(typical_low), scale.coordinate(typical_high)
    low, high = np.clip([low - 0.3 * (high - low), high + 0.3 * (high - low)], scale.low, scale.high)
    if has_rotations and null is not None and typical_low < null < 0.9 * typical_low + 0.1 * typical_high:
        low = scale.coordinate(null)  # rotations model negative dependence better than this short interval
    return scale.value, low, high


def _integrate_from_center(values: FloatArray) -> FloatArray:
    """Integrate cumulatively from the central node, by the trapezoidal rule."""
    cumulative = (values.cumsum(axis=0) - values / 2) * NODE_SPACING
    return cumulative - cumulative[len(cumulative) // 2]


def _to_folded_probabilities(z: FloatArray) -> FloatArray:
    return np.copysign(ndtr(-np.minimum(np.abs(z), 8)), -z)


def _evaluate_copula_logpdf(copula: Copula, u: FloatArray, v: FloatArray) -> FloatArray:
    with np.errstate(all="ignore"):
        return np.fmax(copula.folded.logpdf(u, v), MIN_LOG_DENSITY)
