"""Iterative reconstruction of an object that is wider than the detector.

An iterative method must explain all the mass that the rays cross. Confined to the image, it puts the outer part on
the rim. So it runs on a wider grid, with extrapolated views as uncertain data, and its image is cropped.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from sklar.numerics.types import FloatArray
from sklar.tomography.methods.estimate import ImageEstimate, ImageSampler
from sklar.tomography.methods.registry import ConfiguredMethod
from sklar.tomography.methods.truncation import extend_truncated_views
from sklar.tomography.preprocessing.scan_correction import MIN_VIEW_COUNT
from sklar.tomography.projection_data import ProjectionData

ITERATIVE_METHODS = ("min-norm", "sirt", "mlem", "maxent", "smooth", "tv")
MAX_EXTENT = 0.5  # beyond each end, in detector widths: the time of an iteration grows with the area
EXTRAPOLATION_ERROR = 0.1  # of the peak


def run_on_whole_object(run_method: ConfiguredMethod, data: ProjectionData) -> ImageEstimate:
    """Run the method, on a wider grid if it is iterative and many views show that the object is truncated."""
    geometry = data.geometry
    is_iterative = run_method.name in ITERATIVE_METHODS or (
        run_method.name == "auto" and not geometry.is_densely_sampled
    )
    # A prior may be an image of the requested shape.
    if not is_iterative or len(geometry.angles) < MIN_VIEW_COUNT or "prior" in run_method.options:
        return run_method(data)
    views = extend_truncated_views(data.sinogram, geometry, data.noise, MAX_EXTENT)
    margin = (views.shape[1] - geometry.bin_count) // 2
    if not margin:
        return run_method(data)
    row_margin, column_margin = (
        max(0, int(geometry.detector_radius + margin - side / 2)) for side in geometry.shape
    )
    shape = (geometry.shape[0] + 2 * row_margin, geometry.shape[1] + 2 * column_margin)
    wide_geometry = replace(geometry, bin_count=views.shape[1], center=geometry.center + margin, shape=shape)
    variances = np.pad(
        (data.standard_errors / data.effective_noise) ** 2,
        ((0, 0), (margin, margin)),
        constant_values=max(1, EXTRAPOLATION_ERROR * data.peak_value / data.effective_noise) ** 2,
    )
    estimate = run_method(ProjectionData(views, wide_geometry, data.effective_noise, variances))
    return _crop_estimate(
        estimate, slice(row_margin, shape[0] - row_margin), slice(column_margin, shape[1] - column_margin)
    )


def _crop_estimate(estimate: ImageEstimate, rows: slice, columns: slice) -> ImageEstimate:
    return replace(
        estimate,
        image=estimate.image[rows, columns],
        sample_fit=estimate.sample_fit and partial(_sample_cropped, estimate.sample_fit, rows, columns),
        terms=tuple((weight, _crop_estimate(term, rows, columns)) for weight, term in estimate.terms),
    )


def _sample_cropped(
    sample_images: ImageSampler, rows: slice, columns: slice, count: int, rng: np.random.Generator
) -> FloatArray:
    return sample_images(count, rng)[:, rows, columns]
