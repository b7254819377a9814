"""The entry points: validate a sinogram, estimate its axis and noise, and run a method on each slice."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import batched
from typing import Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from sklar.numerics.parallel.jobs import map_jobs, track_progress
from sklar.numerics.parallel.threads import get_thread_count
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.tomography.fan_beam import FanBeam
from sklar.tomography.geometry import ScanGeometry
from sklar.tomography.measurements import mask_uninformative_values
from sklar.tomography.methods.registry import ConfiguredMethod, configure_method
from sklar.tomography.methods.wide_objects import run_on_whole_object
from sklar.tomography.preprocessing.scaling import normalize_values
from sklar.tomography.preprocessing.scan_correction import (
    MIN_VIEW_COUNT,
    CorrectedScan,
    correct_scan,
    locate_axis,
)
from sklar.tomography.projection_data import ProjectionData
from sklar.tomography.results import Reconstruction, Volume, build_reconstruction
from sklar.tomography.validation import (
    ShapeLike,
    validate_corrections,
    validate_masked_array,
    validate_noise,
    validate_real_array,
    validate_sinogram_shape,
)

AXIS_SLICE_COUNT = 5  # slices that are averaged to estimate the axis of a stack
MAX_VALUES_PER_BATCH, MAX_SLICES_PER_BATCH = 2**22, 64


@runtime_checkable
class SliceSource(Protocol):
    """A stack that can be read one slice at a time, such as an array, a memory map or an HDF5 dataset."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of slices, views and bins."""

    def __getitem__(self, index: int, /) -> ArrayLike: ...


def reconstruct(
    sinogram: ArrayLike,
    angles: ArrayLike,
    method: str = "auto",
    center: float | Literal["auto"] | None = "auto",
    *,
    shape: ShapeLike | None = None,
    pixel_size: float = 1.0,
    noise: ArrayLike | None = None,
    corrections: bool | Collection[str] = True,
    fan: FanBeam | None = None,
    **options: object,
) -> Reconstruction | Volume:
    """Reconstruct an image, or a stack of images, from parallel-beam or fan-beam views.

    The methods take these options:

    - `"fbp"`, `"mfbp"`: `filter` (one of `FILTERS`) and `cutoff` (a fraction of the Nyquist frequency).
    - `"auto"`, `"bp"`, `"mbp"`, `"elliptical"`, `"log-smooth"`: none.
    - `"min-norm"`, `"mlem"`: `iterations`. `"sirt"`: also `nonnegative`.
    - `"maxent"`: `iterations`, and a `prior`, which is an image or a model with a `pdf`.
    - `"tv"`, `"smooth"`: `weight` (about 1; by default chosen from the data), `iterations`, `nonnegative`.
    - `"copula"`: `copula`, which is a copula, a family to fit, or a list of families. By default it tries
      six families, mixtures of them, and rotated axes.
    - `"mixture"`: `components`, by default chosen from the data, and `rng` for its search, by default a fixed seed.

    Args:
        sinogram: Line integrals in any unit, of shape `(view, bin)` or `(slice, view, bin)`. NaN and masked
            bins are excluded.
        angles: The angle of each view, in radians.
        method: One of `METHODS`. `"auto"` selects or averages the others.
        center: The rotation axis as a bin index. `None` is the centre of the detector, and `"auto"` moves it from
            there only if the estimated offset is significant.
        shape: The image's side length, or `(rows, columns)`. By default the number of bins.
        pixel_size: The width of a pixel and of a bin.
        noise: The standard deviation of the sinogram's noise: a number, or an array that broadcasts to its shape.
            By default it is estimated.
        corrections: The instrument faults to correct where the data show them: all, none, or some of
            `"blocked-views"`, `"rings"`, `"background"`, `"gain"`, `"offset"` and `"noise-correlation"`.
        fan: The scanner of a fan-beam scan. `angles` are then the source's, and `pixel_size` is a bin's width.
        **options: The options of `method`.

    Returns:
        A `Reconstruction`, or a `Volume` for a stack.

    Raises:
        ValueError: If `sinogram` has infinite values or not one view per angle, `angles` look like degrees, an
            option is invalid for `method`, or a density method gets too few views or views without positive mass.
    """
    # An array keeps its dtype here, since slices are converted one at a time.
    is_array = isinstance(sinogram, SliceSource)
    values = np.asanyarray(sinogram) if is_array else validate_real_array(sinogram, "sinogram")
    values = values[None] if values.ndim == 1 and np.size(angles) == 1 else values
    results = reconstruct_slices(
        values,
        angles,
        method,
        center,
        shape=shape,
        pixel_size=pixel_size,
        noise=noise,
        corrections=corrections,
        fan=fan,
        **options,
    )
    first_result = next(results)
    if values.ndim == 2:
        return first_result
    images, slices = np.empty((len(values), *first_result.image.shape)), list[Reconstruction]()
    for image in images:
        result = next(results) if slices else first_result
        image[:] = result.image
        slices.append(replace(result, image=image))
    return Volume(
        Counter(result.method for result in slices), slices[len(slices) // 2], images, tuple(slices)
    )


def reconstruct_slices(
    stack: SliceSource,
    angles: ArrayLike,
    method: str = "auto",
    center: float | Literal["auto"] | None = "auto",
    *,
    shape: ShapeLike | None = None,
    pixel_size: float = 1.0,
    noise: ArrayLike | None = None,
    corrections: bool | Collection[str] = True,
    fan: FanBeam | None = None,
    **options: object,
) -> Iterator[Reconstruction]:
    """Reconstruct each slice of a stack lazily, with only a few slices in memory at once.

    A long run shows a progress bar on a terminal.

    Args:
        stack: Line integrals of shape `(slice, view, bin)`. It needs only a `shape` and indexing by slice, which
            memory maps and HDF5 datasets have. An array of shape `(view, bin)` is a stack of one slice.
        angles: The angle of each view, in radians.
        method: One of `METHODS`.
        center: The rotation axis of all slices, as in `reconstruct`.
        shape: Each image's side length, or `(rows, columns)`. By default the number of bins.
        pixel_size: The width of a pixel and of a bin.
        noise: The standard deviation of the noise, as in `reconstruct`. By default it is estimated for each slice.
        corrections: The instrument faults to correct in each slice, as in `reconstruct`.
        fan: The scanner of a fan-beam scan, as in `reconstruct`.
        **options: The options of `method`, as in `reconstruct`.

    Returns:
        An iterator over the `Reconstruction` of each slice, in order.

    Raises:
        ValueError: As `reconstruct` does. An invalid slice raises when it is read.
    """
    run_method = configure_method(method, options)
    stack_shape = validate_sinogram_shape(tuple(np.shape(stack)), angles)
    errors, correction_names = validate_noise(noise, stack_shape), validate_corrections(corrections)
    if isinstance(center, str) and center != "auto":
        raise ValueError(f"center must be 'auto' or a bin index, not {center!r}.")
    if not isinstance(fan, FanBeam | None):
        raise ValueError(f"fan must be a FanBeam or None, not {fan!r}.")
    fixed_center = None if isinstance(center, str) else center
    geometry = ScanGeometry.from_arguments(angles, stack_shape[-1], shape, fixed_center, pixel_size)
    is_stack = len(stack_shape) == 3
    slice_count = stack_shape[0] if is_stack else 1

    def read_slice(index: int) -> tuple[FloatArray, FloatOrArray | None]:
        name = f"Slice {index} of the sinogram" if is_stack else "sinogram"
        views = validate_masked_array(stack[index] if is_stack else np.asanyarray(stack), name)
        slice_errors = errors[index] if is_stack and isinstance(errors, np.ndarray) else errors
        return mask_uninformative_values(views, slice_errors), slice_errors

    if isinstance(center, str):
        fractions = (np.arange(AXIS_SLICE_COUNT) + 0.5) / AXIS_SLICE_COUNT
        sinograms = [read_slice(index)[0] for index in np.unique((fractions * slice_count).astype(int))]
        fits_offsets = "offset" in correction_names and _fits_view_faults(geometry, run_method)
        geometry = replace(geometry, center=_select_axis(sinograms, geometry, fan, fits_offsets))

    def reconstruct_views(measured: tuple[FloatArray, FloatOrArray | None]) -> Reconstruction:
        scan = correct_scan(measured[0], geometry, measured[1], fan, correction_names)
        # A rebinned fan scan has bins of its own, but the caller's axis is on the real detector.
        return replace(_reconstruct_slice(scan, correction_names, run_method), center=geometry.center)

    if not is_stack:
        return iter([reconstruct_views(read_slice(0))])
    results = _map_in_batches(reconstruct_views, map(read_slice, range(slice_count)), geometry)
    return track_progress(results, "Slices", slice_count)


def _select_axis(
    sinograms: list[FloatArray], geometry: ScanGeometry, fan: FanBeam | None, fits_offsets: bool
) -> float:
    """Estimate the axis, unless the method `fits_offsets` of single views and those explain the data better."""
    axis = locate_axis(sinograms, geometry, fan)
    if (
        axis != geometry.center
        and fits_offsets
        and _has_view_offsets(sinograms[len(sinograms) // 2], geometry)
    ):
        return geometry.center
    return axis


def _map_in_batches[Slice](
    function: Callable[[Slice], Reconstruction], slices: Iterable[Slice], geometry: ScanGeometry
) -> Iterator[Reconstruction]:
    """Give joblib one batch of `slices` at a time, since it applies no backpressure from a slow consumer."""
    slice_size = max(len(geometry.angles) * geometry.bin_count, math.prod(geometry.shape))
    batch_size = max(get_thread_count(), min(MAX_VALUES_PER_BATCH // slice_size, MAX_SLICES_PER_BATCH))
    for batch in batched(slices, batch_size, strict=False):
        yield from map_jobs(function, batch)


def _reconstruct_slice(
    scan: CorrectedScan, corrections: frozenset[str], run_method: ConfiguredMethod
) -> Reconstruction:
    views, errors, scale = normalize_values(scan.sinogram, scan.noise)
    data = ProjectionData.from_measurement(views, scan.geometry, errors)
    if not _fits_view_faults(scan.geometry, run_method):
        return build_reconstruction(run_on_whole_object(run_method, data), data, scale, scan)
    from sklar.tomography.calibration.selection import select_faults  # deferred, since it imports numba

    faults = select_faults(data, corrections)
    data = faults.correct_data(data)
    return build_reconstruction(run_method(data), data, scale, scan, faults)


def _fits_view_faults(geometry: ScanGeometry, run_method: ConfiguredMethod) -> bool:
    return len(geometry.angles) < MIN_VIEW_COUNT and run_method.fits_faults


def _has_view_offsets(sinogram: FloatArray, geometry: ScanGeometry) -> bool:
    """Return whether a few views, which an offset of the axis could explain, more likely have one each."""
    from sklar.tomography.calibration.consistency import has_independent_offsets

    return has_independent_offsets(
        ProjectionData.from_measurement(normalize_values(sinogram, None)[0], geometry, None)
    )
