"""The random projections of the gradient on which a tree's splits are scored."""

import numpy as np

from sklar.autofit.autoregressive.tree_growth import SKETCH_SIZE
from sklar.joint.autoregressive.variables import CODE_COUNT
from sklar.numerics.types import Array, FloatArray, IntArray

_CONTRAST_SCALE = 2.0  # relative to the random part of a projection


def find_label_contrasts(codes: Array, targets: IntArray, bin_count: int) -> FloatArray:
    """Find the functions of many unordered bins that the features predict, by correspondence analysis.

    Args:
        codes: The features, of shape `(features, rows)`.
        targets: Each row's bin.
        bin_count: The number of bins.

    Returns:
        Shape `(contrasts, bins)`, with those whose association exceeds chance, scaled by their strength.
    """
    cells = (codes + CODE_COUNT * np.arange(len(codes))[:, None]) * bin_count + targets
    counts = np.bincount(cells.ravel(), minlength=len(codes) * CODE_COUNT * bin_count).reshape(-1, bin_count)
    counts = counts[counts.any(axis=1)]
    frequencies = np.maximum(np.bincount(targets, minlength=bin_count), 1) / len(targets)
    expected = np.outer(counts.sum(axis=1), frequencies)
    residuals = (counts - expected) / np.sqrt(expected)
    eigenvalues, vectors = np.linalg.eigh(residuals.T @ residuals)
    excess = eigenvalues - np.sqrt(counts.shape).sum() ** 2  # over the Marchenko-Pastur edge
    is_kept = excess > 0
    scales = _CONTRAST_SCALE * np.sqrt(excess[is_kept] / excess[is_kept].sum())
    return (vectors[:, is_kept] * scales).T / np.sqrt(frequencies)


def draw_projections(
    frequencies: Array, is_ordered: bool, contrasts: FloatArray, rng: np.random.Generator
) -> Array:
    """Draw random functions of the bin with unit variance: mostly smooth ones, or mostly sums of `contrasts`."""
    noise, steps = rng.standard_normal((2, SKETCH_SIZE, len(frequencies)))
    projections = noise + is_ordered * steps.cumsum(axis=1) * 5 / np.sqrt(len(frequencies))
    projections += rng.standard_normal((SKETCH_SIZE, len(contrasts))) @ contrasts
    projections -= (projections @ frequencies)[:, None]
    projections /= np.sqrt(projections**2 @ frequencies)[:, None]
    return np.vstack([projections, (projections**2).mean(axis=0)], dtype=np.float32)
