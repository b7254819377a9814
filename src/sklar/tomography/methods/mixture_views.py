"""The standardised measurements of Gaussian components, and their derivatives.

A component is (log weight, x, y, a, b, c), with covariance e^a [[q + b, c], [c, q − b]] and q² = 1 + b² + c².
So `a` is its log area and (b, c) its elongation. Lengths are in RMS radii from the centroid.
"""

import numpy as np

from sklar.numerics.types import FloatArray, IntArray
from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.laplace import ValuesWithJacobian
from sklar.tomography.methods.support_grid import get_smooth_grid
from sklar.tomography.projection_data import ProjectionData

BINS_PER_RADIUS = 8


def create_component_projector(data: Measurements) -> ParallelComponentProjector | GridComponentProjector:
    """Project in closed form if the views are parallel, and otherwise by quadrature."""
    return (
        ParallelComponentProjector(data) if isinstance(data, ProjectionData) else GridComponentProjector(data)
    )


class ParallelComponentProjector:
    """Parallel views, in which a Gaussian component is a Gaussian profile. `observed` holds the measured values."""

    def __init__(self, data: ProjectionData) -> None:
        factor = data.choose_downsampling_factor(BINS_PER_RADIUS)
        self.coarse = coarse = data.downsample(factor)
        self.directions, double_angles = data.geometry.directions, 2 * data.geometry.angles
        self.double_angle_vectors = np.column_stack([np.cos(double_angles), np.sin(double_angles)])
        bin_indices, unit = _select_signal_windows(coarse), factor / data.rms_radius
        values, standard_errors, centers, widths = (
            np.take_along_axis(array, bin_indices, axis=1)
            for array in (coarse.sinogram, coarse.standard_errors, coarse.bin_centers, coarse.bin_widths)
        )
        self.r = centers * unit - (self.directions @ data.centroid)[:, None] / data.rms_radius
        self.bin_variances = np.mean((widths * unit) ** 2, axis=1) / 12
        self.density_scale = data.mass / standard_errors * unit / np.sqrt(2 * np.pi)
        self.observed = coarse.marginalize_nuisance((values / standard_errors).ravel())

    def project_components(self, components: FloatArray) -> ValuesWithJacobian:
        """Compute values of shape (component, value), with a Jacobian of shape (parameter, value)."""
        areas, elongations = np.exp(components[:, 3:4]), components[:, 4:]
        q = np.sqrt(1 + np.sum(elongations**2, axis=1, keepdims=True))
        variances = areas * (q + elongations @ self.double_angle_vectors.T)  # (component, view)
        inverse_stds = 1 / np.sqrt(variances + self.bin_variances)[..., None]
        z = (self.r - (components[:, 1:3] @ self.directions.T)[..., None]) * inverse_stds
        terms = (
            self.density_scale * inverse_stds * np.exp(components[:, :1, None] - np.minimum(z * z, 100) / 2)
        )

        def compute_jacobian() -> FloatArray:
            mean_partials = terms * z * inverse_stds
            variance_partials = terms * (z * z - 1) * (inverse_stds**2 / 2)
            variance_gradients = areas[..., None] * (
                (elongations / q)[..., None] + self.double_angle_vectors.T
            )
            jacobian = np.empty((len(components), 6, *self.r.shape))
            jacobian[:, 0] = terms
            np.multiply(mean_partials[:, None], self.directions.T[..., None], out=jacobian[:, 1:3])
            np.multiply(variance_partials, variances[..., None], out=jacobian[:, 3])
            np.multiply(variance_partials[:, None], variance_gradients[..., None], out=jacobian[:, 4:])
            return self.coarse.marginalize_nuisance(jacobian.reshape(components.size, -1))

        return self.coarse.marginalize_nuisance(terms.reshape(len(components), -1)), compute_jacobian


class GridComponentProjector:
    """Any measurements, of components that are evaluated on a grid. `observed` holds the measured values."""

    def __init__(self, data: Measurements) -> None:
        self.grid = get_smooth_grid(data)
        self.observed = self.grid.observed

    def project_components(self, components: FloatArray) -> ValuesWithJacobian:
        """Compute values of shape (component, value), with a Jacobian of shape (parameter, value)."""
        log_weights, mean_x, mean_y, a, b, c = components.T[..., None]
        x, y = self.grid.points[:, 0] - mean_x, self.grid.points[:, 1] - mean_y
        q, inverse_areas = np.sqrt(1 + b**2 + c**2), np.exp(-a)
        x_scores, y_scores = inverse_areas * ((q - b) * x - c * y), inverse_areas * ((q + b) * y - c * x)
        half_squares = (x * x_scores + y * y_scores) / 2
        densities = np.exp(log_weights - a - np.minimum(half_squares, 50)) / (2 * np.pi)

        def compute_jacobian() -> FloatArray:
            radial = (x * x + y * y) / q
            elongation_partials = -inverse_areas / 2 * [radial * b + y * y - x * x, radial * c - 2 * x * y]
            partials = np.stack(
                [np.ones(x.shape), x_scores, y_scores, half_squares - 1, *elongation_partials], 1
            )
            return self.grid.project_densities((partials * densities[:, None]).reshape(components.size, -1).T)

        return self.grid.project_densities(densities.T), compute_jacobian


def _select_signal_windows(data: ProjectionData) -> IntArray:
    """Return, for each view, equally many consecutive bin indices that cover the object and its tails."""
    bin_count, padding = data.sinogram.shape[1], int(2 * data.rms_radius / data.bin_spacings.min()) + 2
    starts, stops = data.signal_mask.argmax(axis=1), bin_count - data.signal_mask[:, ::-1].argmax(axis=1)
    # Empty bins constrain the nuisance parameters.
    length = (
        bin_count
        if data.nuisance_effects is not None
        else min(bin_count, (stops - starts).max() + 2 * padding)
    )
    return np.clip((starts + stops - length) // 2, 0, bin_count - length)[:, None] + np.arange(length)
