"""Thresholds for a statistic map that was computed elsewhere."""

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.errors import OptionError
from sklar.fields.geometry.metric import fwhm_to_metric
from sklar.fields.geometry.regions import mask_lkc, mesh_lkc
from sklar.fields.geometry.shapes import get_lkc_dimension
from sklar.fields.inference.findings import Findings, build_findings
from sklar.fields.inference.inputs import ImageLike, MeshLike, load_map, load_region
from sklar.fields.inference.local_maxima import build_gaussian_maxima_bound
from sklar.fields.inference.options import FDR_METHODS, PERMUTATION_CORRECTIONS, Correction, InferenceSettings
from sklar.fields.inference.thresholds import corrected_threshold
from sklar.fields.models.base import Field, validate_dimension, validate_field
from sklar.fields.models.statistics import Gaussian
from sklar.fields.validation import validate_axis_lengths, validate_lkc
from sklar.numerics.types import Array, BoolArray


def threshold_map(
    statistic: ImageLike,
    field: Field,
    mask: ImageLike | None = None,
    alpha: float = 0.05,
    *,
    fwhm: ArrayLike | None = None,
    lkc: ArrayLike | None = None,
    spacing: ArrayLike | None = None,
    mesh: MeshLike | None = None,
    two_sided: bool = False,
    correction: Correction = "peak",
    poisson: bool = False,
    cluster_threshold: float | None = None,
    cluster_alpha: float | None = None,
) -> Findings:
    """Threshold a precomputed statistic map, with control of the family-wise error or the false discovery rate.

    A map cannot be permuted, so the p-value of a cluster is that of its highest peak.

    Args:
        statistic: The map: an array with any number of axes, or a nibabel image. Points with NaN are excluded.
        field: The null distribution of the statistic, such as `T(19)`.
        mask: The search region, with the shape of `statistic`. `None` selects the nonzero points, or every
            point if the map appears to be thresholded already.
        alpha: The error rate, between 0 and 1.
        fwhm: The smoothness of the noise in the units of `spacing` or `mesh`: a scalar or one value per axis.
        lkc: Instead of `fwhm`, the search region's L0..LN. The false discovery rate needs neither.
        spacing: The distance between samples: a scalar or one value per axis. The default is 1, or the voxel size
            of a nibabel image.
        mesh: The surface on whose vertices the map lies, as in `linear_model`.
        two_sided: Whether to threshold the absolute value of the statistic.
        correction: "peak", "fdr" or "fdr-by", as in `linear_model`.
        poisson: Whether to use 1 - exp(-expected EC), which gives SPM's threshold and peak p-values.
        cluster_threshold: The cluster-forming threshold, on the scale of the statistic. The default is the
            corrected threshold.
        cluster_alpha: Instead of `cluster_threshold`, its uncorrected p-value.

    Returns:
        The map with its corrected threshold, clusters and peaks.

    Raises:
        ValueError: Unless exactly one of `fwhm` and `lkc` is set; or if no point can be tested, `field` has too
            few degrees of freedom, `cluster_threshold` is too low, or `correction` needs permutations.
    """
    if correction in PERMUTATION_CORRECTIONS:
        raise OptionError(
            "{correction} permutes the images, so it cannot be applied to a map.", correction=correction
        )
    settings = InferenceSettings(
        mask, alpha, mesh, two_sided, correction, cluster_threshold, cluster_alpha, 0
    )
    source, field = load_map(statistic, "statistic"), validate_field(field)
    values, notes = source.values, list[str]()
    if mask is None:
        mask, notes = _infer_search_region(values, field)
    region = load_region(source, values.shape, mask, mesh)
    region = region.restrict(~np.isnan(values[region.mask]))
    if not region.mask.any():
        raise ValueError("statistic is NaN at every point of the mask.")
    point_count, local_maxima = int(np.count_nonzero(region.mask)), None
    if fwhm is None and lkc is None and correction in FDR_METHODS:
        lkc = [point_count]  # isolated points, for which the family-wise bound is Bonferroni's
    if (fwhm is None) == (lkc is None):
        raise ValueError("Pass exactly one of fwhm and lkc.")
    if fwhm is not None and region.mesh:
        lkc = mesh_lkc(region.mesh, region.mask, fwhm=fwhm)
    elif fwhm is not None:
        steps = validate_axis_lengths(
            (source.spacing or 1.0) if spacing is None else spacing, values.ndim, "spacing"
        )
        lkc = mask_lkc(region.mask, spacing=steps, fwhm=fwhm)
        if isinstance(field, Gaussian) and not poisson:
            widths = np.minimum(validate_axis_lengths(fwhm, values.ndim, "fwhm") / steps, 1e4)
            local_maxima = build_gaussian_maxima_bound(region.mask, np.exp(-fwhm_to_metric(widths) / 2))
    lkc = validate_lkc(lkc)  # type: ignore[arg-type]
    validate_dimension(field, get_lkc_dimension(lkc), strict=True)
    bounds = corrected_threshold(
        field, lkc, point_count, alpha, two_sided=two_sided, poisson=poisson, local_maxima=local_maxima
    )
    return build_findings(values[region.mask].astype(float), region, lkc, bounds, settings, notes)


def _infer_search_region(statistic: Array, field: Field) -> tuple[BoolArray | None, list[str]]:
    """Return a mask without the zero background, or `None` to search every point, and notes on the choice."""
    is_nonzero = statistic != 0
    if not (zero_count := statistic.size - np.count_nonzero(is_nonzero)):
        return None, []
    # Zeros that replace small or negative values are inside the search region: excluding them is liberal.
    values = statistic[is_nonzero]
    lower, median, upper = field.isf([0.9, 0.5, 0.1])
    spans_median = (values < median).any() and (values > median).any()
    if spans_median and ((lower < values) & (values < upper)).any():
        return is_nonzero, [f"Excluded {zero_count:,} points with the value zero. A mask overrides this."]
    return None, [f"Searched {zero_count:,} zeros, since the map appears thresholded. A mask overrides this."]
