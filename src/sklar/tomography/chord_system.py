"""The set-up that all frames of a measurement along chords share, and the reconstruction of each frame."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from sklar.numerics.parallel.blas import single_threaded_blas
from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.tomography.calibration.cameras import Cameras, calibrate_cameras
from sklar.tomography.chord_geometry import ImageDomain
from sklar.tomography.chord_results import ChordReconstruction, ChordSeries
from sklar.tomography.image_result import convert_estimate
from sklar.tomography.matrix_data import MatrixData, MatrixGeometry
from sklar.tomography.measurements import Measurements, mask_uninformative_values, split_variances
from sklar.tomography.methods.chord_noise import estimate_frame_noise
from sklar.tomography.methods.estimate import ImageEstimate
from sklar.tomography.methods.model_averaging import SMOOTH_FAMILIES, reconstruct_few_views
from sklar.tomography.methods.registry import ConfiguredMethod
from sklar.tomography.preprocessing.scaling import normalize_values
from sklar.tomography.validation import validate_noise

#: A row of the matrix is divided by its largest entry, or by this fraction of the median of those if that is more.
MIN_RELATIVE_ROW_SCALE = 0.25
MIN_SIGNAL_COUNT = 3
CALIBRATION_FRAME_COUNT = 5
#: `auto` fits a long series with the families of density that have this share in a sample of its frames.
MIN_LONG_SERIES_LENGTH, TRAINING_FRAME_COUNT, MIN_FAMILY_SHARE = 64, 12, 0.25

type Method = Callable[[Measurements], ImageEstimate]


class Frame(NamedTuple):
    """Each chord's signal, which is NaN if it is excluded, and its standard deviation."""

    signals: FloatArray
    errors: FloatArray


class ChordSystem:
    """The pixels, the `matrix` that maps an image to its signals, and the cameras if their gains were estimated."""

    def __init__(self, domain: ImageDomain, matrix: sparse.csr_array) -> None:
        self.domain, self.matrix = domain, matrix
        self.cameras: Cameras | None = None
        self.chords: FloatArray = np.empty((0, 4))
        self.camera_gains: FloatOrArray = 1.0
        maxima = abs(matrix).max(axis=1).toarray()
        self.crosses_image = maxima > 0
        if not self.crosses_image.any():
            raise ValueError(f"No chord crosses the boundary's interior, within the extent {domain.extent}.")
        self.row_scales = np.maximum(maxima, MIN_RELATIVE_ROW_SCALE * np.median(maxima[self.crosses_image]))
        normalized = sparse.csr_array(sparse.diags_array(1 / self.row_scales) @ matrix)
        self.geometry = MatrixGeometry(normalized, domain.mask, float(np.sqrt(domain.pixel_sides.prod())))

    def prepare_frames(self, signals: FloatArray, noise: ArrayLike | None) -> list[Frame]:
        """Mask the signals to exclude, and estimate the `noise` if it is None."""
        errors = validate_noise(noise, signals.shape)
        rows = np.atleast_2d(np.where(self.crosses_image, mask_uninformative_values(signals, errors), np.nan))
        counts = np.isfinite(rows).sum(axis=1)
        if counts.min() < MIN_SIGNAL_COUNT:
            raise ValueError(
                f"signals needs {MIN_SIGNAL_COUNT} values per frame from chords that cross the image, but frame "
                f"{counts.argmin()} has {counts.min()}."
            )
        if errors is None:
            errors = estimate_frame_noise(rows, self.geometry, self.row_scales)[:, None]
        return list(map(Frame, rows, np.broadcast_to(errors, rows.shape), strict=True))

    @single_threaded_blas
    def estimate_camera_gains(self, chords: FloatArray, frames: list[Frame]) -> None:
        """Adopt the cameras' gains, if a sample of `frames` shows that they differ."""
        builders = [
            lambda gains, frame=frame: self._build_data(frame, gains)[0]
            for frame in _sample_frames(frames, CALIBRATION_FRAME_COUNT)
        ]
        self.cameras = calibrate_cameras(chords, self.domain.extent, builders)
        if self.cameras:
            self.chords, self.camera_gains = chords, self.cameras.get_chord_gains(chords)

    def reconstruct_series(self, frames: list[Frame], method: ConfiguredMethod) -> ChordSeries:
        """Run `method` on each frame."""
        run_method: Method = method
        if method.name == "auto" and len(frames) >= MIN_LONG_SERIES_LENGTH:
            run_method = partial(reconstruct_few_views, families=self._select_families(frames))
        return ChordSeries.from_frames(self._reconstruct_frames(frames, run_method))

    def reconstruct_frame(self, frame: Frame, run_method: Method) -> ChordReconstruction:
        """Run the method on one frame. Its posterior also integrates over the errors of any estimated gains."""
        data, scale = self._build_data(frame, self.camera_gains)
        estimate, refit = run_method(data), None
        findings: dict[str, object] = {}
        if self.cameras:
            findings["gains"], data = self.cameras.gains, self.cameras.attach_gain_errors(data, self.chords)
            refit = partial(run_method, data)
        if excluded_indices := np.flatnonzero(~self.crosses_image).tolist():
            findings["excluded_chords"] = excluded_indices
        fields = convert_estimate(estimate, data, scale, refit=refit)
        errors = frame.errors[~np.isnan(frame.signals)]
        return ChordReconstruction(
            **fields,
            findings=findings,
            extent=self.domain.extent,
            noise=float(np.hypot.reduce(errors) / np.sqrt(len(errors))),
            predicted=self.camera_gains * (self.matrix @ fields["image"].ravel()),
            _cameras=self.cameras,
            _signals=frame.signals,
            _domain=self.domain,
        )

    def _reconstruct_frames(self, frames: list[Frame], run_method: Method) -> Iterator[ChordReconstruction]:
        return map_jobs(partial(self.reconstruct_frame, run_method=run_method), frames, "Frames", len(frames))

    def _build_data(self, frame: Frame, gains: FloatOrArray) -> tuple[Measurements, float]:
        """Return the frame's signals divided by `gains` and by a scale, and that scale."""
        units = self.row_scales * gains
        values, errors, scale = normalize_values(frame.signals / units, frame.errors / units)
        variances = np.where(np.isnan(values), np.inf, np.square(np.asarray(errors)))
        return MatrixData(
            np.nan_to_num(values)[None], self.geometry, *split_variances(variances[None])
        ), scale

    def _select_families(self, frames: list[Frame]) -> list[str]:
        """List the general family of density, and those that explain a sample of `frames`."""
        results = self._reconstruct_frames(
            _sample_frames(frames, TRAINING_FRAME_COUNT), reconstruct_few_views
        )
        shares = np.mean([[r.shares.get(name, 0) for name in SMOOTH_FAMILIES] for r in results], axis=0)
        return [
            name
            for name, share in zip(SMOOTH_FAMILIES, shares, strict=True)
            if share >= MIN_FAMILY_SHARE or name == "log-smooth"
        ]


def _sample_frames(frames: list[Frame], count: int) -> list[Frame]:
    """Select at most `count` frames by systematic sampling, with probabilities in proportion to their signal."""
    cumulative = np.cumsum([np.nansum(np.abs(frame.signals)) for frame in frames])
    indices = np.searchsorted(cumulative, (np.arange(count) + 0.5) / count * cumulative[-1])
    return [frames[index] for index in np.unique(indices)]
