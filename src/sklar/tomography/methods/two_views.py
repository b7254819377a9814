"""Reconstruction by Sklar's theorem: two views are the margins, and a given copula joins them."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.optimize import brentq

from sklar.copulas.base import Copula
from sklar.numerics.types import FloatArray
from sklar.tomography.geometry import (
    ANGLE_TOLERANCE,
    ScanGeometry,
    compute_pixel_centers,
    compute_subpixel_offsets,
)
from sklar.tomography.methods.estimate import ImageEstimate
from sklar.tomography.methods.iterative import reconstruct_maxent
from sklar.tomography.oblique import Histogram, build_histogram_joint
from sklar.tomography.projection_data import ProjectionData

PIXEL_SUBDIVISIONS = 3


def reconstruct_from_margins(data: ProjectionData, copula: Copula) -> ImageEstimate:
    """Compute the image f₁ f₂ c(F₁, F₂). The first margin is the view at the smaller angle in [0, π)."""
    geometry, views = _average_by_direction(data)
    consistent = ProjectionData(find_nearest_consistent_views(views), geometry, 0.0)
    if not consistent.peak_value:
        return ImageEstimate("copula", np.zeros(geometry.shape), {"copula": copula})
    # A view at θ + π is the margin at θ in reverse.
    signs = np.where(geometry.angles < np.pi - ANGLE_TOLERANCE, 1, -1)
    margins = [
        Histogram(view[::sign], sign * geometry.bin_edges[::sign])
        for view, sign in zip(consistent.sinogram, signs, strict=True)
    ]
    angles = geometry.angles - np.pi * (signs < 0)
    image = consistent.mass * _compute_pixel_probabilities(copula, margins, replace(geometry, angles=angles))
    # Resampling cells that are not pixels perturbs the views, and a maximum entropy correction restores them.
    max_error = np.abs(consistent.radon.forward(image) - consistent.sinogram).max()
    if image.any() and max_error > 1e-7 * consistent.peak_value:
        image = reconstruct_maxent(consistent, prior=image).image
    histograms = [Histogram(masses, edges * geometry.pixel_size) for masses, edges in margins]
    build_model = partial(build_histogram_joint, copula, histograms, angles)
    return ImageEstimate("copula", image, {"copula": copula}, build_model)


def find_nearest_consistent_views(views: FloatArray) -> FloatArray:
    """Project two views, in the L2 norm, onto the set of non-negative pairs with equal sums."""
    scale = np.abs(views).max() or 1.0

    def shift_and_clip(shift: float) -> FloatArray:
        return np.maximum(views + np.array([[-1], [1]]) * shift * scale, 0)

    def compute_sum_difference(shift: float) -> float:
        return float(np.subtract(*shift_and_clip(shift).sum(axis=1)))

    shift = brentq(compute_sum_difference, -1, 1, xtol=1e-16) if compute_sum_difference(0) else 0
    return shift_and_clip(shift)


def _average_by_direction(data: ProjectionData) -> tuple[ScanGeometry, FloatArray]:
    """Average the first view in each of the two directions with its repeats and opposites."""
    geometry, edges = data.geometry, data.geometry.bin_edges
    wrapped_angles = (geometry.angles + ANGLE_TOLERANCE) % np.pi
    is_second = wrapped_angles - wrapped_angles.min() > np.ptp(wrapped_angles) / 2
    cumulative = np.pad(data.sinogram.cumsum(axis=1), ((0, 0), (1, 0)))
    angles, views = [], []
    for indices in (np.flatnonzero(~is_second), np.flatnonzero(is_second)):
        signs = np.sign(geometry.directions[indices] @ geometry.directions[indices[0]])
        aligned = [
            s * np.interp(s * edges, edges, row) for s, row in zip(signs, cumulative[indices], strict=True)
        ]
        angles.append((geometry.angles[indices[0]] + ANGLE_TOLERANCE) % (2 * np.pi) - ANGLE_TOLERANCE)
        views.append(np.diff(np.mean(aligned, axis=0)))
    return replace(geometry, angles=np.array(angles)), np.array(views)


def _compute_pixel_probabilities(
    copula: Copula, margins: list[Histogram], geometry: ScanGeometry
) -> FloatArray:
    """Compute each pixel's probability when `copula` joins `margins` along the two directions of `geometry`."""
    # The copula's mass in each cell, unlike its density at the cell's centre, sums to the margins exactly.
    margin_cdfs = [np.r_[0, np.minimum(masses.cumsum() / masses.sum(), 1)] for masses, _ in margins]
    joint_cdf = copula.cdf(np.stack(np.meshgrid(*margin_cdfs, indexing="ij"), axis=-1))
    cell_masses = np.pad(np.maximum(np.diff(np.diff(joint_cdf, axis=0), axis=1), 0), 1)
    origin = [edges[0] - 1 for _, edges in margins]
    cell_coordinates = compute_pixel_centers(geometry.shape) @ geometry.directions.T - origin
    image = np.zeros(geometry.shape)
    for offset in compute_subpixel_offsets(PIXEL_SUBDIVISIONS):
        indices = (cell_coordinates + geometry.directions @ offset).astype(int).clip(0, len(cell_masses) - 1)
        image += cell_masses[indices[..., 0], indices[..., 1]]
    return image * abs(np.linalg.det(geometry.directions)) / PIXEL_SUBDIVISIONS**2
