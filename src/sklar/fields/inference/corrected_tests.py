"""T and F tests at every point of a stack of curves, images, volumes or surface maps."""

from collections.abc import Hashable, Mapping
from typing import Unpack

from numpy.typing import ArrayLike

from sklar.core.frames import get_column_names
from sklar.fields.inference.contrasts import (
    LinearContrast,
    assign_variance_groups,
    build_mean_contrast,
    build_two_sample_contrast,
)
from sklar.fields.inference.findings import Findings
from sklar.fields.inference.inputs import (
    ImageLike,
    MeshLike,
    StackLike,
    load_differences,
    load_groups,
    load_stack,
)
from sklar.fields.inference.options import Correction, InferenceOptions, InferenceSettings
from sklar.fields.inference.pipeline import run_scalar_test
from sklar.fields.inference.pointwise import Hypothesis
from sklar.numerics.types import Seed


def one_sample(
    images: StackLike,
    mask: ImageLike | None = None,
    alpha: float = 0.05,
    **options: Unpack[InferenceOptions],
) -> Findings:
    """Run a one-sample t test at each point, against the alternative that the mean is positive.

    Args:
        images: Independent images, of shape `(n, *shape)`, or nibabel images.
        mask: The search region, of shape `shape`. `None` selects every point.
        alpha: The error rate, between 0 and 1.
        **options: `mesh`, `two_sided`, `correction` and the other options of `linear_model`.

    Returns:
        The t map with its corrected threshold, clusters and peaks.

    Raises:
        ValueError: As for `linear_model`.
    """
    stack = load_stack(images, "images")
    hypothesis = Hypothesis(build_mean_contrast(len(stack.values)))
    return run_scalar_test(stack, hypothesis, InferenceSettings(mask, alpha, **options))


def paired(
    first: StackLike,
    second: StackLike,
    mask: ImageLike | None = None,
    alpha: float = 0.05,
    **options: Unpack[InferenceOptions],
) -> Findings:
    """Run a paired t test at each point, against the alternative that the mean of `first - second` is positive.

    Args:
        first: Images of shape `(n, *shape)`.
        second: The paired images, with the same shape and order.
        mask: The search region, of shape `shape`. `None` selects every point.
        alpha: The error rate, between 0 and 1.
        **options: `mesh`, `two_sided`, `correction` and the other options of `linear_model`.

    Returns:
        The t map with its corrected threshold, clusters and peaks.

    Raises:
        ValueError: If the shapes differ, or as for `linear_model`.
    """
    stack = load_differences(first, second)
    hypothesis = Hypothesis(build_mean_contrast(len(stack.values)))
    return run_scalar_test(stack, hypothesis, InferenceSettings(mask, alpha, **options))


def two_sample(
    first: StackLike,
    second: StackLike,
    mask: ImageLike | None = None,
    alpha: float = 0.05,
    *,
    equal_variance: bool = False,
    **options: Unpack[InferenceOptions],
) -> Findings:
    """Run Welch's t test at each point, against the alternative that `first` has the greater mean.

    The groups may differ in variance and smoothness. The degrees of freedom are Satterthwaite's, pooled
    over the search region, and `permutations` flips the images' signs about their common mean.

    Args:
        first: The first group's images, of shape `(n1, *shape)`.
        second: The second group's images, of shape `(n2, *shape)`.
        mask: The search region, of shape `shape`. `None` selects every point.
        alpha: The error rate, between 0 and 1.
        equal_variance: Whether to assume one covariance for both groups. The test then pools the variances, has
            n1 + n2 - 2 degrees of freedom, and permutes the group labels.
        **options: `mesh`, `two_sided`, `correction` and the other options of `linear_model`.

    Returns:
        The t map with its corrected threshold, clusters and peaks.

    Raises:
        ValueError: If the groups' images differ in shape, a group has one image and `equal_variance` is false, or
            as for `linear_model`.
    """
    stack, sizes = load_groups(first, second)
    hypothesis = Hypothesis(build_two_sample_contrast(sizes, equal_variance))
    return run_scalar_test(stack, hypothesis, InferenceSettings(mask, alpha, **options))


def linear_model(
    images: StackLike,
    design: ArrayLike,
    contrast: ArrayLike | Mapping[Hashable, float],
    mask: ImageLike | None = None,
    alpha: float = 0.05,
    *,
    variance_groups: ArrayLike | None = None,
    mesh: MeshLike | None = None,
    two_sided: bool = False,
    correction: Correction = "peak",
    cluster_threshold: float | None = None,
    cluster_alpha: float | None = None,
    permutations: int | None = None,
    rng: Seed = None,
) -> Findings:
    """Fit a linear model at each point and test a contrast, with a correction for multiple testing.

    The default threshold is the lowest of the Euler characteristic, Bonferroni and discrete local maxima bounds. It
    is valid for independent Gaussian images with any spatial covariance. Points with a non-finite value or with zero
    residual variance are excluded, and counted in the notes.

    Args:
        images: Independent images: an array of shape `(n, *shape)`, a NIfTI or GIFTI series, or a list of nibabel
            images.
        design: The design matrix, of shape `(n, p)`, as an array or a data frame. No intercept is added.
        contrast: Weights of shape `(p,)` for a t map, or `(k, p)` for an F map. For a data frame, also a mapping
            from column names to weights, or a column name.
        mask: The search region: an array of shape `shape` or a nibabel image. `None` selects every point.
        alpha: The family-wise error rate or the false discovery rate, between 0 and 1.
        variance_groups: A label for each image. Images with different labels may differ in variance and
            smoothness. `None` assumes one variance for all.
        mesh: The surface on whose vertices the images lie: a `Mesh`, a GIFTI surface, or a pair of vertices and
            triangles. `None` means a regular grid.
        two_sided: Whether a t map is tested in both directions, and not only for a positive effect.
        correction: What makes a point significant. The family-wise error rate is controlled by "peak", with random
            field theory, and with permutations by "permutation" (height), "extent" and "mass" (clusters) and
            "tfce". The false discovery rate is controlled by "fdr" (Benjamini-Hochberg) and "fdr-by"
            (Benjamini-Yekutieli).
        cluster_threshold: The cluster-forming threshold, on the scale of the statistic. The default is the
            corrected threshold, except under "extent" and "mass".
        cluster_alpha: Instead of `cluster_threshold`, its uncorrected p-value. Under "extent" and "mass" the
            default is 0.001, or 0.05 for curves.
        permutations: The number of random permutations, whose p-values do not assume Gaussian errors. The default
            is 999 if `correction` needs them or a cluster-forming threshold is set, and otherwise 0.
        rng: A seed or generator for the permutations. `None` selects a fixed seed.

    Returns:
        The statistic map with its significant points, clusters and peaks.

    Raises:
        ValueError: If the shapes disagree, `contrast` is not estimable, the error degrees of freedom do not
            exceed the number of dimensions, no point can be tested, or `cluster_threshold` is too low.
    """
    settings = InferenceSettings(
        mask, alpha, mesh, two_sided, correction, cluster_threshold, cluster_alpha, permutations, rng
    )
    stack = load_stack(images, "images")
    groups = assign_variance_groups(variance_groups, len(stack.values))
    model = LinearContrast(design, _resolve_column_names(contrast, design), groups)
    return run_scalar_test(stack, Hypothesis(model), settings)


def _resolve_column_names(contrast: ArrayLike | Mapping[Hashable, float], design: ArrayLike) -> ArrayLike:
    """Convert a contrast that names columns of `design` to a weight for each column."""
    weights = {contrast: 1.0} if isinstance(contrast, str) else contrast
    if not isinstance(weights, Mapping):
        return weights
    names = get_column_names(design) or []
    if unknown := [name for name in weights if name not in names]:
        raise ValueError(f"contrast names {unknown}, but design has the column names {names}.")
    return [weights.get(name, 0.0) for name in names]
