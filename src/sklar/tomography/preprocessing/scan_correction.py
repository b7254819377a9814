"""Conversion of a measured scan to ideal parallel views: the faults that the data show are removed and reported."""

from dataclasses import field, replace
from functools import cached_property
from itertools import groupby
from typing import Self

import numpy as np

from sklar.numerics.types import BoolArray, FloatArray, FloatOrArray
from sklar.tomography.fan_beam import FanBeam, estimate_fan_center, rebin_to_parallel
from sklar.tomography.geometry import ScanGeometry
from sklar.tomography.preprocessing.background import estimate_background
from sklar.tomography.preprocessing.blocked_views import find_blocked_views
from sklar.tomography.preprocessing.missing_values import has_wide_gaps, interpolate_missing
from sklar.tomography.preprocessing.noise import estimate_noise
from sklar.tomography.preprocessing.rings import find_stripes
from sklar.tomography.preprocessing.rotation_axis import estimate_center
from sklar.tomography.preprocessing.scaling import compute_binary_scale
from sklar.tomography.preprocessing.view_response import estimate_view_response, translate_views
from sklar.values import frozen

#: With fewer views, the density methods estimate the views' response as part of their fit.
MIN_VIEW_COUNT = 32
MIN_BIN_COUNT = 24
MAX_LISTED_RANGE_COUNT = 30


@frozen
class CorrectedScan:
    """Views with NaN at masked bins, and what was removed from them. `noise` is None if it is to be estimated."""

    sinogram: FloatArray
    geometry: ScanGeometry
    noise: FloatOrArray | None
    #: Which of the input's views were kept, if some were excluded.
    is_used: BoolArray | None = None
    findings: dict[str, object] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def add_findings(self, note: str, **findings: object) -> Self:
        """Return the scan with more findings, and a sentence about them."""
        return replace(self, findings=self.findings | findings, notes=(*self.notes, note))

    def select_views(self, is_selected: BoolArray) -> Self:
        """Return the scan with only the selected views."""
        if is_selected.all():
            return self
        geometry = replace(self.geometry, angles=self.geometry.angles[is_selected])
        noise = self.noise[is_selected] if isinstance(self.noise, np.ndarray) else self.noise
        return replace(self, sinogram=self.sinogram[is_selected], geometry=geometry, noise=noise)

    def expand_to_input_views(self, values: FloatArray) -> FloatArray:
        """Convert one value per kept view to one per input view, with NaN for those that were excluded."""
        if self.is_used is None:
            return values
        return np.where(self.is_used, values[self.is_used.cumsum() - 1], np.nan)

    @cached_property
    def normalized(self) -> tuple[FloatArray, float]:
        """Finite views with a peak near 1, and the scale by which they were divided."""
        views = interpolate_missing(self.sinogram, self.geometry.angles)
        scale = compute_binary_scale(views)
        return views / scale, scale

    @cached_property
    def normalized_noise(self) -> float:
        """The noise that the `normalized` views show, whatever was stated."""
        return estimate_noise(self.sinogram) / self.normalized[1]

    @property
    def has_many_views(self) -> bool:
        """Whether the views can be checked against one another without a model of the object."""
        return len(self.sinogram) >= MIN_VIEW_COUNT and self.geometry.bin_count >= MIN_BIN_COUNT


def locate_axis(sinograms: list[FloatArray], geometry: ScanGeometry, fan: FanBeam | None) -> float:
    """Estimate the axis from slices that may have masked bins, blocked views and a background."""
    geometry = _unwrap_angles(geometry)
    filled = [interpolate_missing(views, geometry.angles) for views in sinograms]
    scan = CorrectedScan(filled[0] if len(filled) == 1 else np.mean(filled, axis=0), geometry, None)
    is_empty = np.any([np.isnan(views).all(axis=1) for views in sinograms], axis=0)
    is_usable = ~(_find_blocked_views(scan) | is_empty)
    scan = scan.select_views(is_usable) if is_usable.any() else scan
    views, _ = scan.normalized
    if scan.has_many_views:
        levels = estimate_background(views, scan.geometry, scan.normalized_noise).levels
        views = views - levels[:, None] if levels.any() else views
        if fan is not None:
            return estimate_fan_center(views, scan.geometry, fan)
    return estimate_center(views, scan.geometry)


def correct_scan(
    sinogram: FloatArray,
    geometry: ScanGeometry,
    noise: FloatOrArray | None,
    fan: FanBeam | None,
    corrections: frozenset[str],
) -> CorrectedScan:
    """Apply those of the named `corrections` that the data call for, and rebin a `fan` scan to parallel views.

    Args:
        sinogram: One slice, with NaN at masked bins.
        geometry: Its geometry, with the axis known.
        noise: The standard deviation of all values or of each, if known.
        fan: The scanner, unless the views are parallel.
        corrections: Names from `CORRECTIONS`.

    Raises:
        ValueError: If a fan scan has too few views to be rebinned.
    """
    scan = CorrectedScan(sinogram, _unwrap_angles(geometry), noise)
    if fan is not None and not scan.has_many_views:
        raise ValueError(
            f"fan needs at least {MIN_VIEW_COUNT} views of {MIN_BIN_COUNT} bins, but sinogram has shape "
            f"{sinogram.shape}. For fewer rays, use reconstruct_chords."
        )
    scan = _exclude_views(scan, detects_blocked="blocked-views" in corrections)
    if scan.has_many_views and "rings" in corrections:
        scan = _remove_rings(scan)
    if scan.has_many_views and corrections & {"background", "gain", "offset"}:
        scan = _equalize_views(scan, corrections, is_parallel=fan is None)
    return scan if fan is None else _rebin_fan(scan, fan)


def _format_ranges(indices: list[int]) -> str:
    """Format ascending indices such as 3, 7-9."""
    runs = [[index for _, index in run] for _, run in groupby(enumerate(indices), lambda p: p[1] - p[0])]
    texts = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    return ", ".join(texts[:MAX_LISTED_RANGE_COUNT]) + (
        ", ..." if len(texts) > MAX_LISTED_RANGE_COUNT else ""
    )


def _unwrap_angles(geometry: ScanGeometry) -> ScanGeometry:
    """Add whole turns to the angles of many views, so that sorting them puts similar views next to each other."""
    if len(geometry.angles) < MIN_VIEW_COUNT:
        return geometry
    start = geometry.angles.min()
    relative = np.sort((geometry.angles - start) % (2 * np.pi))
    gaps = np.diff(relative, append=2 * np.pi)
    start += relative[gaps.argmax()] + gaps.max() / 2 if gaps.max() > max(np.pi / 2, gaps[-1]) else 0
    return replace(geometry, angles=geometry.angles - 2 * np.pi * ((geometry.angles - start) // (2 * np.pi)))


def _find_blocked_views(scan: CorrectedScan) -> BoolArray:
    return find_blocked_views(scan.normalized[0], scan.geometry.angles, scan.has_many_views)


def _exclude_views(scan: CorrectedScan, detects_blocked: bool) -> CorrectedScan:
    """Exclude the fully masked views of a scan with many, and with `detects_blocked` the blocked views."""
    is_used = ~np.isnan(scan.sinogram).all(axis=1) | (len(scan.sinogram) < MIN_VIEW_COUNT)
    if detects_blocked:
        is_used[is_used] = ~_find_blocked_views(scan.select_views(is_used))
    if is_used.all():
        return scan
    indices = np.flatnonzero(~is_used).tolist()
    note = f"Blocked or empty views were excluded: {_format_ranges(indices)} (numbered from 0)."
    return replace(scan.select_views(is_used), is_used=is_used).add_findings(note, blocked_views=indices)


def _remove_rings(scan: CorrectedScan) -> CorrectedScan:
    views, scale = scan.normalized
    offsets, is_defective = find_stripes(views, scan.geometry, scan.normalized_noise)
    if offsets.any():
        offsets = np.where(is_defective, 0.0, offsets)
        rms_offset = scale * np.sqrt(np.mean(offsets**2))
        scan = replace(scan, sinogram=scan.sinogram - scale * offsets).add_findings(
            f"Rings were removed: the bins' offsets have an RMS of {rms_offset:.2g}.",
            bin_offsets=scale * offsets,
        )
    if is_defective.any():
        indices = np.flatnonzero(is_defective).tolist()
        scan = replace(scan, sinogram=np.where(is_defective, np.nan, scan.sinogram)).add_findings(
            f"Defective bins were excluded: {_format_ranges(indices)}.", defective_bins=indices
        )
    return scan


def _equalize_views(scan: CorrectedScan, corrections: frozenset[str], is_parallel: bool) -> CorrectedScan:
    """Remove each view's background, gain and offset."""
    views, scale = scan.normalized
    backgrounds, gains, offsets = estimate_view_response(
        views, scan.geometry, scan.normalized_noise, is_parallel
    )
    is_masked, noise, found = np.isnan(scan.sinogram), scan.noise, dict[str, FloatArray]()
    # The sum and the centroid of a view are unknown if a wide part of it is masked.
    has_moments = not has_wide_gaps(is_masked)
    if "background" in corrections and backgrounds.any():
        views, found["backgrounds"] = views - backgrounds[:, None], scale * backgrounds
    if "gain" in corrections and has_moments and np.ptp(gains):
        views, found["gains"] = views / gains[:, None], gains
        noise = noise / gains[:, None] if isinstance(noise, np.ndarray) else noise
    if "offset" in corrections and has_moments and offsets.any():
        views, found["offsets"] = translate_views(views, -offsets), offsets * scan.geometry.pixel_size
        source_bins = (np.arange(views.shape[1]) + np.rint(offsets[:, None]).astype(int)) % views.shape[1]
        is_masked = np.take_along_axis(is_masked, source_bins, axis=1)
        noise = np.take_along_axis(noise, source_bins, axis=1) if isinstance(noise, np.ndarray) else noise
    if not found:
        return scan
    findings = {name: scan.expand_to_input_views(values) for name, values in found.items()}
    scan = replace(scan, sinogram=np.where(is_masked, np.nan, scale * views), noise=noise)
    return scan.add_findings(f"The views were corrected for their {' and '.join(found)}.", **findings)


def _rebin_fan(scan: CorrectedScan, fan: FanBeam) -> CorrectedScan:
    views, scale = scan.normalized
    # Interpolation correlates the noise, which could not be estimated afterwards.
    noise = scan.normalized_noise if scan.noise is None else scan.noise / scale
    weights = np.where(np.isnan(scan.sinogram), 0.0, np.maximum(noise, 1e-9) ** -2.0)
    views, weights, geometry = rebin_to_parallel(views, weights, scan.geometry, fan)
    is_measured = ~np.isnan(views)
    errors: FloatOrArray = scale / np.sqrt(np.where(is_measured, weights, weights.max()))
    if not isinstance(noise, np.ndarray):
        errors = float(scale * np.sqrt(np.mean(1 / weights[is_measured]))) if noise else 0.0
    note = f"The fan beam was rebinned to parallel views, with pixels {geometry.pixel_size:.4g} wide."
    rebinned = replace(scan, sinogram=scale * views, geometry=geometry, noise=errors)
    return rebinned.select_views(is_measured.any(axis=1)).add_findings(note, pixel_size=geometry.pixel_size)
