"""The results of `reconstruct_chords`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sklar.numerics.types import FloatArray
from sklar.results import Result, Table
from sklar.tomography.calibration.cameras import Cameras
from sklar.tomography.chord_geometry import ImageDomain, validate_chords, validate_gains
from sklar.tomography.image_result import ImageResult
from sklar.values import frozen


@frozen
class ChordReconstruction(ImageResult):
    """An emission that was reconstructed from chords, with its uncertainty. `reconstruct_chords` creates it.

    Args:
        image: Shape `(row, column)`, in the signals' unit per unit of gain and of length.
        method: The method that ran. If `auto` averaged several, the one with the largest weight.
        settings: That method's settings, as given or chosen.
        shares: The weight of each method in the average. The weights sum to one.
        findings: The cameras' relative `"gains"` if they disagree, and any `"excluded_chords"` that miss the image.
        extent: The image's left, right, bottom and top coordinates, as matplotlib's `imshow` takes them.
        noise: The standard deviation of the signals, as given or estimated. If it varies, its RMS.
        predicted: The signal that the image gives on each chord, including those that were masked.
    """

    noise: float
    predicted: FloatArray
    _signals: FloatArray
    _domain: ImageDomain
    _cameras: Cameras | None

    @cached_property
    def residual(self) -> float:
        """‖predicted − signals‖ / ‖signals‖, without masked signals."""
        is_measured = ~np.isnan(self._signals)
        signals = self._signals[is_measured]
        return float(np.hypot.reduce(self.predicted[is_measured] - signals) / (np.hypot.reduce(signals) or 1))

    def predict(self, chords: ArrayLike, gains: ArrayLike | None = None) -> FloatArray:
        """Integrate the image along other lines of sight. Those through a camera's pinhole get its estimated gain.

        Args:
            chords: Rows of (x0, y0, x1, y1).
            gains: The factor from each integral to its signal. By default 1.

        Returns:
            One signal per chord.

        Raises:
            ValueError: If `chords` has another shape, or `gains` are not positive.
        """
        segments = validate_chords(chords)
        camera_gains = self._cameras.get_chord_gains(segments) if self._cameras else 1
        integrals = self._domain.build_chord_matrix(segments) @ self.image.ravel()
        return camera_gains * validate_gains(gains, len(segments)) * integrals

    def tables(self) -> list[Table]:
        """Summarise the reconstruction.

        Returns:
            A table of the method, its settings and the diagnostics, and one of any estimated gains.
        """
        rows = self._list_method_rows()
        rows += [[name, getattr(self, name)] for name in ("noise", "residual", "expected_error")]
        notes = self._describe_uncertainty()
        if indices := self.findings.get("excluded_chords"):
            notes.append(f"These chords miss the image, and were excluded: {indices}.")
        height, width = self.image.shape
        title = f"Reconstruction of {height}×{width} pixels from {np.isfinite(self._signals).sum()} chords"
        return [Table(title, ["quantity", "value"], rows, notes), *self._tabulate_findings("camera")]


@frozen
class ChordSeries(Result):
    """A series of reconstructed frames. `reconstruct_chords` creates it.

    Args:
        image: Shape `(frame, row, column)`.
        frames: The result for each frame.
    """

    image: FloatArray
    frames: tuple[ChordReconstruction, ...]

    @classmethod
    def from_frames(cls, frames: Iterable[ChordReconstruction]) -> Self:
        """Stack the frames' images.

        Args:
            frames: Results of one shape.

        Returns:
            The series, whose frames share the memory of its `image`.
        """
        results = list(frames)
        images = np.array([frame.image for frame in results])
        return cls(
            images, tuple(replace(frame, image=image) for frame, image in zip(results, images, strict=True))
        )

    @property
    def predicted(self) -> FloatArray:
        """The signals that the images give, of shape `(frame, chord)`, including those that were masked."""
        return np.array([frame.predicted for frame in self.frames])

    def tables(self) -> list[Table]:
        """Summarise the series.

        Returns:
            A table of the frame count per method, and the table of the brightest frame.
        """
        index = int(self.predicted.sum(axis=1).argmax())
        frame_table, *gain_tables = self.frames[index].tables()
        counts = Counter(frame.method for frame in self.frames).most_common()
        return [
            Table(f"Series of {len(self.frames)} frames", ["method", "frames"], counts),
            replace(frame_table, title=f"Brightest frame, {index}: {frame_table.title.lower()}"),
            *gain_tables,
        ]
