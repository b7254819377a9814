"""Hotelling's T² and canonical correlation at every point of vector-valued curves or images."""

import dataclasses
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.validation import to_float_array, to_real_array
from sklar.fields.inference.contrasts import (
    LinearContrast,
    assign_variance_groups,
    build_mean_contrast,
    build_two_sample_contrast,
)
from sklar.fields.inference.findings import Findings
from sklar.fields.inference.inputs import ImageLike, StackLike, load_differences, load_groups, load_stack
from sklar.fields.inference.options import InferenceOptions, InferenceSettings
from sklar.fields.inference.pipeline import run_test
from sklar.fields.inference.pointwise import Hypothesis
from sklar.io.arrays import ArrayFile
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.types import FloatArray
from sklar.values import frozen


@frozen
class CorrelationFindings(Findings):
    """The result of `canonical_correlation`: `Findings` with a map of the correlation.

    Args:
        statistic: Bartlett's chi-square statistic, with NaN at the points that were not tested.
        lkc: As in `Findings`.
        bounds: As in `Findings`.
        cluster_threshold: As in `Findings`.
        region: As in `Findings`.
        correction: As in `Findings`.
        permutations: As in `Findings`.
        notes: As in `Findings`.
        affine: As in `Findings`.
        correlation: The first canonical correlation at each point.
    """

    correlation: FloatArray = dataclasses.field(kw_only=True)


def hotelling(
    first: StackLike,
    second: StackLike | None = None,
    mask: ImageLike | None = None,
    alpha: float = 0.05,
    *,
    paired: bool = False,
    equal_variance: bool = False,
    **options: Unpack[InferenceOptions],
) -> Findings:
    """Run Hotelling's T² test at each point: of a zero mean vector, or of equal mean vectors in two groups.

    Args:
        first: Vector-valued images, of shape `(n1, *shape, component)`.
        second: A second group, of shape `(n2, *shape, component)`. `None` compares `first` with zero.
        mask: The search region, of shape `shape`. `None` selects every point.
        alpha: The error rate, between 0 and 1.
        paired: Whether both groups contain the same subjects, in the same order.
        equal_variance: Whether two independent groups have the same covariance. By default they may differ, as
            in Welch's test.
        **options: `mesh`, `correction` and the other options of `linear_model`.

    Returns:
        The T² map with its significant points, clusters and peaks.

    Raises:
        ValueError: If the shapes disagree, there are too few images for the number of components, or as for
            `linear_model`.
    """
    if second is None and paired:
        raise ValueError("paired=True needs second.")
    if second is None or paired:
        stack = load_stack(first, "first", True) if second is None else load_differences(first, second, True)
        contrast = build_mean_contrast(len(stack.values))
    else:
        stack, sizes = load_groups(first, second, True)
        contrast = build_two_sample_contrast(sizes, equal_variance)
    settings = InferenceSettings(mask, alpha, **options)
    return run_test(move_components(stack, "first"), Hypothesis(contrast, "hotelling"), settings)


def canonical_correlation(
    images: StackLike,
    predictors: ArrayLike,
    mask: ImageLike | None = None,
    alpha: float = 0.05,
    *,
    covariates: ArrayLike | None = None,
    **options: Unpack[InferenceOptions],
) -> CorrelationFindings:
    """Test at each point whether a vector is correlated with one or more predictors, by Wilks's Λ.

    Args:
        images: Independent vector-valued images, of shape `(n, *shape, component)`.
        predictors: Values of shape `(n,)` or `(n, k)`.
        mask: The search region, of shape `shape`. `None` selects every point.
        alpha: The error rate, between 0 and 1.
        covariates: Values of shape `(n,)` or `(n, m)` to adjust for. An intercept is always included.
        **options: `mesh`, `correction` and the other options of `linear_model`.

    Returns:
        The map of Bartlett's chi-square with its significant points, clusters and peaks, and the first canonical
        correlation as `correlation`.

    Raises:
        ValueError: If the shapes disagree, a predictor is constant or collinear, or as for `linear_model`.
    """
    stack = move_components(load_stack(images, "images", True), "images")
    image_count = len(stack.values)
    tested = _center_columns(predictors, "predictors", image_count)
    nuisance = [] if covariates is None else [_center_columns(covariates, "covariates", image_count)]
    design = np.column_stack([tested, np.ones(image_count), *nuisance])
    contrast = LinearContrast(
        design, np.eye(tested.shape[1], design.shape[1]), assign_variance_groups(None, image_count)
    )
    findings = run_test(stack, Hypothesis(contrast, "wilks"), InferenceSettings(mask, alpha, **options))
    correlation = _compute_first_correlations(contrast, stack.values[..., findings.mask])
    attributes = {field.name: getattr(findings, field.name) for field in dataclasses.fields(findings)}
    return CorrelationFindings(**attributes, correlation=findings.region.scatter(correlation))


def move_components(stack: ArrayFile, name: str) -> ArrayFile:
    """Move the last axis, which indexes a vector's components, to the second position."""
    if len(shape := stack.values.shape) < (3 if stack.affine is None else 5):
        raise ValueError(f"{name} must have shape (n, *shape, component), but has shape {shape}.")
    return dataclasses.replace(stack, values=np.moveaxis(stack.values, -1, 1))


def _center_columns(values: ArrayLike, name: str, row_count: int) -> FloatArray:
    array = to_real_array(to_float_array(values, name), name)
    if array.ndim > 2 or len(array) != row_count or not np.isfinite(array).all():
        raise ValueError(
            f"{name} must be finite, with a row for each of the {row_count} images; its shape is {array.shape}."
        )
    columns = array.reshape(row_count, -1)
    if (is_constant := np.ptp(columns, axis=0) == 0).any():
        raise ValueError(f"Column {np.argmax(is_constant)} of {name} is constant.")
    return np.asarray(columns - columns.mean(axis=0))


def _compute_first_correlations(contrast: LinearContrast, data: FloatArray) -> FloatArray:
    """Compute the cosine of the smallest angle between the effect's subspace and that of the adjusted components."""
    correlations = np.empty(data.shape[-1])
    for (block,) in split_into_blocks(correlations.shape, data[..., 0].size):
        vectors = np.moveaxis(data[..., block], -1, 0).astype(float)
        vectors -= contrast.nuisance_basis @ (contrast.nuisance_basis.T @ vectors)
        correlations[block] = np.linalg.svdvals(contrast.effect_basis.T @ np.linalg.qr(vectors).Q)[:, 0]
    return correlations
