"""The discrete local maxima bound: the expected number of samples above a level that exceed all their neighbours."""

import itertools
import math
from functools import partial

import numpy as np
from scipy.special import ndtr, owens_t

from sklar.fields.inference.contrasts import sum_column_squares
from sklar.fields.inference.inputs import SearchRegion
from sklar.fields.models.base import Field, LevelFunction
from sklar.fields.models.statistics import F, T
from sklar.fields.topology.adjacency import Adjacency
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import BoolArray, FloatArray, IntArray

_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(48)
_POINTS_PER_BLOCK = 128
_FRAMES_PER_BLOCK = 32
_BIN_COUNT = 2048


def build_gaussian_maxima_bound(mask: BoolArray, correlations: FloatArray) -> LevelFunction:
    """Build Worsley's (2005) bound for a Gaussian field with a Gaussian covariance and these lag-one correlations."""
    codes = np.zeros(mask.shape, int)  # in base 3, the number of neighbours along each axis
    for axis in range(mask.ndim):
        padded = np.moveaxis(np.pad(mask, [(int(i == axis),) * 2 for i in range(mask.ndim)]), axis, 0)
        codes = 3 * codes + np.moveaxis(padded[2:].astype(int) + padded[:-2], 0, axis)
    codes, point_counts = np.unique(codes[mask], return_counts=True)
    neighbor_counts = np.unravel_index(codes, (3,) * mask.ndim)
    return partial(_integrate_gaussian_maxima, point_counts, neighbor_counts, correlations)


def _integrate_gaussian_maxima(
    point_counts: IntArray, neighbor_counts: tuple[IntArray, ...], correlations: FloatArray, u: FloatArray
) -> FloatArray:
    """Integrate over heights z > u the probability that a point's neighbours along every axis are below z."""
    lower = np.clip(u, -8, 40)[..., None]
    half_width = (np.hypot(np.maximum(lower, 0), 8) - lower) / 2
    z = lower + half_width * (1 + _GAUSS_NODES)
    probabilities = np.ones((point_counts.size, *z.shape))
    for r, counts in zip(correlations, neighbor_counts, strict=True):
        h = math.sqrt((1 - r) / (1 + r)) * z
        both_below = ndtr(h) - 2 * owens_t(h, math.sqrt((1 + r * r) / (1 - r * r)))
        probabilities *= np.stack([np.ones_like(h), ndtr(h), both_below])[counts]
    density = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return (np.tensordot(point_counts, probabilities, 1) * density * half_width) @ _GAUSS_WEIGHTS


def build_residual_maxima_bound(
    field: Field, basis: FloatArray, rank: int, components: list[FloatArray], region: SearchRegion
) -> LevelFunction | None:
    """Build the bound from residuals of shape `(image, point)` for each component, or `None` if df is too small.

    `basis` is an orthonormal basis of the design, and `rank` is that of the contrast.

    With Gaussian errors, the tested direction is uniformly distributed in the space of images. Rotate a random
    direction away from a point's residual vector, and find the critical angle at which a neighbour's vector first
    becomes closer. The point is a local maximum if and only if its statistic exceeds the level of that angle.
    This needs neither stationarity nor a separable covariance. The residuals represent a field with fewer degrees
    of freedom, whose probability of a maximum at a given height is nearly the same, unless df is small.
    For the same reason, `field` may have fewer degrees of freedom than the design, as in Welch's test.

    A multivariate statistic is the maximum of a t field over directions. It takes the probability of a maximum from
    the t field at the height that has the same rate of upcrossings per exceedance.
    """
    df, is_f_field = len(basis) - basis.shape[1], isinstance(field, F)
    rank = rank if is_f_field else 1
    if (field.df if isinstance(field, T | F) else df) < 4 * rank + 3:
        return None
    point_count = components[0].shape[1]
    cotangents = _sample_critical_cotangents(basis, rank, not is_f_field, components, region)
    levels = (df - rank) / field.k * cotangents**2 if isinstance(field, F) else math.sqrt(df - 1) * cotangents
    # The bins are geometric in tail probability. Evaluating each at its upper edge is conservative.
    edges = field.isf(np.geomspace(0.5, 1e-4 / point_count, _BIN_COUNT))
    heights = edges if isinstance(field, T | F) else _convert_to_t_heights(field, edges, T(df))
    counts = np.searchsorted(np.sort(levels), np.append(heights[1:], np.inf), side="right")
    # An upper confidence limit, since a very smooth field has few maxima among the sampled points.
    fractions = np.minimum((counts + 1.5 * np.sqrt(counts) + 4) / levels.size, 1.0)
    return partial(_integrate_binned_maxima, field, edges, field.sf(edges), point_count * fractions)


def _convert_to_t_heights(field: Field, levels: FloatArray, t_field: T) -> FloatArray:
    """Find the heights at which `t_field` has as many upcrossings per exceedance as `field` has at `levels`."""
    heights = t_field.isf(np.geomspace(0.5, 1e-60, 256))
    t_rates = t_field.ec_density(heights, 1) / t_field.sf(heights)
    return np.interp(field.ec_density(levels, 1) / field.sf(levels), t_rates, heights)


def _integrate_binned_maxima(
    field: Field, edges: FloatArray, tail_probabilities: FloatArray, maxima_counts: FloatArray, u: FloatArray
) -> FloatArray:
    """Sum over the bins above `u`. `maxima_counts` is the number of local maxima given a height in each bin."""
    bin_probabilities = -np.diff(tail_probabilities, append=0.0)
    tail_sums = np.append(np.cumsum((maxima_counts * bin_probabilities)[::-1])[::-1], 0.0)
    next_edge = np.searchsorted(edges, u)
    partial_bin_probability = field.sf(u) - np.append(tail_probabilities, 0.0)[next_edge]
    return tail_sums[next_edge] + maxima_counts[np.maximum(next_edge - 1, 0)] * partial_bin_probability


def _sample_critical_cotangents(
    basis: FloatArray, rank: int, is_directional: bool, components: list[FloatArray], region: SearchRegion
) -> FloatArray:
    """Sample points and directions, and compute the cotangent of the angle at which a neighbour's statistic ties."""
    image_count, point_count = components[0].shape
    # A fixed integration rule, so the threshold depends only on the data.
    generator = np.random.default_rng(0)
    block_count = 32 * max(1, region.ndim - 1)
    sample_size = block_count * _POINTS_PER_BLOCK
    all_centers = generator.permutation(
        ((np.arange(sample_size) + 0.5) * point_count / sample_size).astype(int)
    )
    # Any neighbourhood gives a bound, and a larger one a tighter bound.
    adjacency = Adjacency(region.mask, region.mesh, connectivity=3 if region.ndim <= 4 else 1)
    cotangents, all_neighbors = [], adjacency.find_neighbors(all_centers)
    # Each image gets its rank and sign from the data, so negating or reordering the images transforms the sampled
    # directions in the same way. A signed permutation does not change their distribution.
    projections = components[0][:, all_centers] @ np.random.default_rng(1).standard_normal(sample_size)
    image_ranks, image_signs = np.abs(projections).argsort().argsort(), np.copysign(1.0, projections)
    for centers, neighbors, residuals in zip(
        np.split(all_centers, block_count), np.hsplit(all_neighbors, block_count), itertools.cycle(components)
    ):
        raise_if_cancelled()
        frames = generator.standard_normal((_FRAMES_PER_BLOCK, image_count, rank))
        frames = frames[:, image_ranks] * image_signs[:, None]
        frames, triangles = np.linalg.qr(frames - basis @ (basis.T @ frames))
        frames *= np.sign(np.einsum("fii->fi", triangles))[:, None]  # undoes LAPACK's choice of signs
        vectors = residuals.T[np.vstack([centers, neighbors])]
        vectors /= np.sqrt(np.einsum("npi,npi->np", vectors, vectors))[..., None]
        cosines = np.vecdot(vectors[1:], vectors[0])[..., None]
        # Neither a duplicate of the point, as in upsampled data, nor a missing neighbour can exceed it.
        cosines[(neighbors[..., None] < 0) | (np.abs(cosines) > 1 - 1e-12)] = np.nan
        compute_cotangents = _compute_t_cotangents if is_directional else _compute_f_cotangents
        cotangents.append(compute_cotangents(frames, vectors[0], vectors[1:], cosines).ravel())
    return np.concatenate(cotangents)


def _compute_t_cotangents(
    frames: FloatArray, center_vectors: FloatArray, neighbor_vectors: FloatArray, cosines: FloatArray
) -> FloatArray:
    """Compute the largest cotangent over the neighbours, of shape `(point, frame)`, for frames of one axis."""
    directions = frames[..., 0].T
    tangents = (neighbor_vectors - cosines * center_vectors) / (1 - cosines)
    largest = np.fmax.reduce(tangents @ directions, axis=0, initial=0.0)
    return largest / np.sqrt(1 - (center_vectors @ directions) ** 2)


def _compute_f_cotangents(
    frames: FloatArray, center_vectors: FloatArray, neighbor_vectors: FloatArray, cosines: FloatArray
) -> FloatArray:
    """Compute the same for an F field, where the tie is the root of a quadratic."""
    coordinates = project_onto_tangent_frames(frames, center_vectors, neighbor_vectors, cosines)
    axial, transverse_squares = coordinates[0], sum_column_squares(coordinates[1:])
    denominator = 1 - cosines**2 - transverse_squares
    discriminant = (axial * cosines) ** 2 + (axial**2 + transverse_squares) * denominator
    critical = (axial * cosines + np.sqrt(np.abs(discriminant))) / np.maximum(denominator, MIN_PROBABILITY)
    return np.fmax.reduce(critical, axis=0, initial=0.0)


def project_onto_tangent_frames(
    frames: FloatArray, center_vectors: FloatArray, neighbor_vectors: FloatArray, cosines: FloatArray
) -> FloatArray:
    """Compute the neighbours' coordinates in each orthonormal frame, made orthogonal to the centre's unit vector.

    After its components h along the centre are removed, a frame has the Gram matrix I - h hᵀ, whose inverse square
    root orthonormalises it (Löwdin). The result has shape `(frame axis, neighbour, point, frame)`.
    """
    axes = np.ascontiguousarray(frames.T)
    h = (center_vectors @ axes)[:, None]
    coordinates = neighbor_vectors @ axes[:, None] - cosines * h
    sine = np.sqrt(1 - sum_column_squares(h))
    coordinates += np.einsum("a...,a...->...", coordinates, h) * (h / (sine * (1 + sine)))
    return coordinates
