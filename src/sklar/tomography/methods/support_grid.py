"""A quadrature grid on the object's support, on which densities are evaluated and projected."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import sparse

from sklar.numerics.types import BoolArray, FloatArray
from sklar.tomography.geometry import compute_pixel_centers, compute_subpixel_offsets
from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.laplace import ValuesWithJacobian

TAIL_PADDING = 0.8  # in RMS radii: how far a tail may extend beyond the last bin with significant signal
#: For sparse samples: the grid's size, and the resolution that it keeps even if it must be larger.
MAX_POINTS_PER_VALUE, MIN_POINTS_PER_RADIUS = 16, 3
MAX_SMOOTH_POINT_COUNT = 1800
MAX_LOG_DENSITY = 10.0  # prevents overflow after a bad trial step


@lru_cache(maxsize=4)
def get_smooth_grid(data: Measurements) -> SupportGrid:
    """Return the grid on which mixtures and log-Gaussian processes are fitted to `data`. They share it."""
    sparse_count = MAX_POINTS_PER_VALUE * max(data.sinogram.size, 32)
    return SupportGrid(data, sparse_count if data.is_sparsely_sampled else MAX_SMOOTH_POINT_COUNT)


class SupportGrid:
    """At most about `max_point_count` points, in RMS radii from the object's centroid.

    `matrix` maps a probability density at `points` to the standardised views, whose measured values are `observed`.
    Images are rendered from the density at `pixel_points`. With `allow_subpixels`, both sets of points are twice
    as fine as the image if the limit permits.
    """

    def __init__(self, data: Measurements, max_point_count: int, allow_subpixels: bool = False) -> None:
        self.data, radius = data, data.rms_radius
        pixel_centers = compute_pixel_centers(data.geometry.shape)
        self.pixel_mask = self._find_visual_hull(pixel_centers, data.support)
        pixel_count = self.pixel_mask.sum()
        factor = int(np.ceil(np.sqrt(pixel_count / max_point_count)))
        if data.is_sparsely_sampled:
            factor = min(factor, data.choose_downsampling_factor(MIN_POINTS_PER_RADIUS))
        self.subdivisions = 2 if allow_subpixels and 4 * pixel_count <= max_point_count else 1
        self.coarse = coarse = data.downsample(factor)
        cells = compute_pixel_centers(coarse.geometry.shape)
        cells = self._subdivide_cells(cells[self._find_visual_hull(cells * factor, coarse.support)])
        self.points = (cells * factor - data.centroid) / radius
        self.pixel_points = (self._subdivide_cells(pixel_centers[self.pixel_mask]) - data.centroid) / radius
        system_matrix = sparse.csr_array(coarse.build_matrix(cells, 1 / self.subdivisions))
        # Rays that miss the grid matter only if they constrain nuisance parameters.
        is_active_ray = (abs(system_matrix).sum(axis=1) > 0) & coarse.is_measured.ravel()
        is_active_ray |= coarse.nuisance_effects is not None
        row_scales = data.mass * (factor / self.subdivisions / radius) ** 2 / coarse.standard_errors.ravel()
        self.matrix: sparse.csr_array | FloatArray = (
            (system_matrix.toarray() * row_scales[:, None])[is_active_ray]
            if data.is_sparsely_sampled
            else (sparse.diags_array(row_scales) @ system_matrix)[is_active_ray]
        )
        standardized = (coarse.sinogram / coarse.standard_errors).ravel()[is_active_ray]
        self.observed = coarse.marginalize_nuisance(standardized)

    def project_densities(self, densities: FloatArray) -> FloatArray:
        """Convert `densities` of shape (point, ...) to whitened values of shape (..., value)."""
        return self.coarse.marginalize_nuisance((self.matrix @ densities).T)

    def compute_residuals(
        self, log_density: FloatArray, compute_jacobian: Callable[[], FloatArray]
    ) -> ValuesWithJacobian:
        """Compute standardised residuals from a log-density at `points` and its Jacobian, (point, parameter)."""
        density = np.exp(np.minimum(log_density, MAX_LOG_DENSITY))
        residuals = self.project_densities(density) - self.observed
        return residuals, lambda: self.project_densities(compute_jacobian() * density[:, None])

    def render_image(self, log_density: FloatArray) -> FloatArray:
        """Convert a log-density at `pixel_points` to an image."""
        image, density = np.zeros(self.pixel_mask.shape), np.exp(np.minimum(log_density, MAX_LOG_DENSITY))
        image[self.pixel_mask] = density.reshape(-1, self.subdivisions**2).mean(axis=1)
        return image * self.data.mass / self.data.rms_radius**2

    def render_model(
        self, evaluate_log_density: Callable[[FloatArray], ValuesWithJacobian], params: FloatArray
    ) -> FloatArray:
        """Convert `params` to an image, by a function that evaluates their log-density at `pixel_points`."""
        return self.render_image(evaluate_log_density(params)[0])

    def _subdivide_cells(self, centers: FloatArray) -> FloatArray:
        return (centers[:, None] + compute_subpixel_offsets(self.subdivisions)).reshape(-1, 2)

    def _find_visual_hull(self, points: FloatArray, support: BoolArray) -> BoolArray:
        """Return the mask of points in `support` that project near the signal in every view."""
        mask = support & self.data.find_visual_hull(points, TAIL_PADDING * self.data.rms_radius + 1)
        return mask if mask.any() else ~mask  # inconsistent views exclude no point
