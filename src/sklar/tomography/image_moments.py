"""The first two moments of an image, and the Gaussian that has them."""

import numpy as np

from sklar.numerics.types import FloatArray
from sklar.tomography.gaussian_mixture import GaussianMixture
from sklar.tomography.geometry import compute_pixel_centers


def compute_image_moments(image: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute the mean and the covariance in pixels, with Sheppard's correction for the pixels' width."""
    points, weights = compute_pixel_centers(image.shape).reshape(-1, 2), image.ravel() / (image.sum() or 1)
    mean = weights @ points
    return mean, points.T * weights @ points - np.outer(mean, mean) - np.eye(2) / 12


def render_matched_gaussian(image: FloatArray, relative_width: float = 1.0) -> FloatArray:
    """Render the Gaussian with the mass and the mean of `image`, and `relative_width` times its widths."""
    masses = np.abs(image)
    mean, covariance = compute_image_moments(masses)
    pixel_averaged = GaussianMixture(
        np.ones(1), mean[None], relative_width**2 * (covariance[None] + np.eye(2) / 6)
    )
    return masses.sum() * pixel_averaged.pdf(compute_pixel_centers(image.shape))
