"""Closed-form methods: sums and products of the backprojections of single views."""

from collections.abc import Iterator

import numpy as np

from sklar.numerics.types import FloatArray
from sklar.tomography.geometry import ScanGeometry, compute_pixel_centers
from sklar.tomography.methods.estimate import ImageEstimate
from sklar.tomography.methods.filtered_backprojection import (
    apply_ramp_filter,
    compute_filtered_backprojection,
    select_filter,
)
from sklar.tomography.methods.truncation import extend_truncated_views
from sklar.tomography.methods.view_completion import complete_views
from sklar.tomography.projection_data import ProjectionData


def reconstruct_bp(data: ProjectionData) -> ImageEstimate:
    """Average the backprojected views, (f₁(x) + f₂(y)) / 2 for two. The image keeps the sinogram's unit."""
    weights = data.geometry.compute_view_weights() * data.geometry.pixel_size
    return ImageEstimate("bp", data.radon.backward(data.sinogram * weights[:, None]))


def reconstruct_fbp(data: ProjectionData, filter: str = "ramp", cutoff: float = 1.0) -> ImageEstimate:
    """Run filtered backprojection with the given filter."""
    return _backproject_complete_views(*complete_views(data), filter, cutoff)


def reconstruct_tuned_fbp(data: ProjectionData) -> ImageEstimate:
    """Run filtered backprojection with the filter of least estimated error."""
    views, geometry, noise = complete_views(data)
    return _backproject_complete_views(views, geometry, noise, *select_filter(views, geometry, noise))


def reconstruct_mbp(data: ProjectionData) -> ImageEstimate:
    """Multiply the backprojected views, f₁(x) f₂(y) for two, and scale to their mass. Negatives count as zero."""
    return ImageEstimate("mbp", _multiply_backprojections(data, np.maximum(data.sinogram, 0)))


def reconstruct_mfbp(data: ProjectionData, filter: str = "ramp", cutoff: float = 1.0) -> ImageEstimate:
    """Multiply the backprojected filtered views. The image has both signs, and its magnitudes sum to the mass."""
    filtered = apply_ramp_filter(data.sinogram, filter, cutoff, np.arange(data.geometry.bin_count))
    return ImageEstimate(
        "mfbp", _multiply_backprojections(data, filtered), {"filter": filter, "cutoff": cutoff}
    )


def _backproject_complete_views(
    views: FloatArray, geometry: ScanGeometry, noise: float, filter: str, cutoff: float
) -> ImageEstimate:
    extended = extend_truncated_views(views, geometry, noise)
    image = compute_filtered_backprojection(extended, geometry, filter, cutoff)
    return ImageEstimate("fbp", image, {"filter": filter, "cutoff": cutoff})


def _backproject_each_view(views: FloatArray, geometry: ScanGeometry) -> Iterator[FloatArray]:
    """Yield each view as an image that is constant along its rays, and zero outside the detector."""
    points, r = compute_pixel_centers(geometry.shape), geometry.bin_centers
    for direction, view in zip(geometry.directions, views, strict=True):
        yield np.interp(points @ direction, np.r_[r[0] - 1, r, r[-1] + 1], np.pad(view, 1))


def _multiply_backprojections(data: ProjectionData, views: FloatArray) -> FloatArray:
    """Multiply in log space, since a product of hundreds of views overflows or underflows."""
    log_magnitude, sign = np.zeros(data.geometry.shape), np.ones(data.geometry.shape)
    for factor in _backproject_each_view(views, data.geometry):
        sign *= np.sign(factor)
        log_magnitude += np.log(np.abs(factor), where=factor != 0, out=np.full(factor.shape, -np.inf))
    if not sign.any():
        return sign
    magnitude = np.exp(log_magnitude - log_magnitude.max())
    return sign * magnitude * max(data.mass, 0) / magnitude.sum()
