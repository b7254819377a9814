"""Lazy reading of a scan file as a stack of line integrals."""

import math
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import numpy as np

from sklar.core.errors import OptionError
from sklar.io.arrays import ArrayFile, list_array_keys, read_array
from sklar.numerics.types import FloatArray
from sklar.tomography.preprocessing.flat_field import line_integrals
from sklar.tomography.scan_io.angles import (
    convert_to_degrees,
    expand_angle_span,
    infer_half_turn_span,
    is_probably_radians,
    parse_angle_list,
)
from sklar.tomography.scan_io.profile_table import extract_sinogram
from sklar.tomography.scan_io.value_kinds import is_transmission
from sklar.tomography.validation import validate_finite_array, validate_masked_array

#: What a stack's first axis indexes: slices ("sinograms") or views ("projections").
type StackOrder = Literal["sinograms", "projections"]

#: The accepted names of each array in an NPZ or HDF5 file. `data`, `data_white` and `data_dark` are Data Exchange's.
ARRAY_NAMES = {
    "views": ("sinogram", "sinograms", "counts", "projections", "data"),
    "angles": ("angles_deg", "theta_deg", "degrees", "angles_rad", "angles", "theta"),
    "flats": ("flats", "flat", "data_white"),
    "darks": ("darks", "dark", "data_dark"),
}
DATA_EXCHANGE_KEY = "exchange/data"
MAX_CACHE_BYTES = 2**27


class ScanReader:
    """A file's line integrals, as a stack `(slice, view, bin)` that is read a few slices at a time.

    Args:
        path: The scan file.
        key: The array that holds the views, in an NPZ or HDF5 file.
        angles: The angles in degrees, as a list, a span, a range or a file name. By default, those in the file.
        counts: Whether the file holds transmitted counts. By default this is recognised.
        flats: A file of flat frames. By default, those stored with the views.
        darks: A file of dark frames. By default, those stored with the views.
        order: The axis order of a stack. By default it is inferred.
        table: Options for the table reader.

    Attributes:
        angles: The angle of each view, in radians.
        notes: The assumptions made, as sentences.
        assumed_order: The axis order, if neither `order` nor the number of angles determined it.
    """

    def __init__(
        self,
        path: Path,
        *,
        key: str | None = None,
        angles: str | None = None,
        counts: bool | None = None,
        flats: Path | None = None,
        darks: Path | None = None,
        order: StackOrder | None = None,
        table: Mapping[str, Any] | None = None,
    ) -> None:
        self.path, self._keys = path, list_array_keys(path)
        self._key = (key or self._find_views_key() or "").lstrip("/")
        file = read_array(path, self._key or None, lazy=True, **(table or {}))
        self._values, self.notes = file.values, list(file.notes)
        if self._values.ndim not in (2, 3):
            raise ValueError(f"{path} must hold a sinogram or a stack, not shape {self._values.shape}.")
        self._is_stack = self._values.ndim == 3
        degrees = self._read_angles(file, angles)
        frame_sources = {kind: self._find_frames(kind, p) for kind, p in (("flats", flats), ("darks", darks))}
        if counts is False and (flats or darks):
            raise ValueError(
                "Flats and darks apply only to counts, but the scan is declared not to hold counts."
            )
        if counts is None and (
            any(frame_sources.values()) or self._key.endswith(("counts", DATA_EXCHANGE_KEY))
        ):
            counts = True
        self.assumed_order: StackOrder | None = None
        order = order or _get_declared_order(file, self._key)
        self._is_view_major = (
            self._is_stack and (order or self._infer_order(degrees, counts)) == "projections"
        )
        self._cached_indices, self._cached_slices = range(0), np.empty(0)
        self._has_counts = self._recognize_counts() if counts is None else counts
        self._flat, self._dark = (self._read_mean_frame(*item) for item in frame_sources.items())
        if self._has_counts and self._flat is None:
            self.notes.append("No flats: took the brighter end of the detector as the open beam.")
        self.angles = np.deg2rad(self._resolve_angles(degrees, angles))

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of slices, views and bins."""
        shape = self._values.shape if self._is_stack else (1, *self._values.shape)
        return (shape[1], shape[0], shape[2]) if self._is_view_major else tuple(shape)

    def __getitem__(self, index: int) -> FloatArray:
        views = self._read_slice(index)
        if not self._has_counts:
            return validate_masked_array(
                views, f"Slice {index} of {self.path}" if self._is_stack else str(self.path)
            )
        flat, dark = (
            frame[index] if frame is not None and self._is_stack else frame
            for frame in (self._flat, self._dark)
        )
        return line_integrals(views, flat, dark)

    def _recognize_counts(self) -> bool:
        has_counts = is_transmission(self._read_slice(self.shape[0] // 2), str(self.path))
        if has_counts:
            self.notes.append(
                "Read the values as transmitted counts, since the detector's ends are the brightest."
            )
        return has_counts

    def _read_slice(self, index: int) -> FloatArray:
        if not self._is_view_major:
            return self._values[index] if self._is_stack else self._values
        # One slice needs a row of every projection in the file, so each pass reads as many slices as fit the cache.
        if index not in self._cached_indices:
            count = max(1, MAX_CACHE_BYTES // (math.prod(self.shape[1:]) * self._values.dtype.itemsize))
            start = index - index % count
            self._cached_slices = self._values[:, start : start + count]
            self._cached_indices = range(start, start + count)
        return self._cached_slices[:, index - self._cached_indices.start]

    def _find_views_key(self) -> str | None:
        if DATA_EXCHANGE_KEY in self._keys:
            return DATA_EXCHANGE_KEY
        matches = [key for key in self._keys if PurePosixPath(key).name in ARRAY_NAMES["views"]]
        return matches[0] if len(matches) == 1 else None

    def _find_sibling_key(self, kind: str) -> str | None:
        """Find the key of the angles, flats or darks in the same group as the views."""
        keys = (str(PurePosixPath(self._key).parent / name) for name in ARRAY_NAMES[kind])
        return next((key for key in keys if key in self._keys), None)

    def _find_frames(self, kind: str, path: Path | None) -> ArrayFile | None:
        """Open the flats or darks in `path`, or else those stored with the views."""
        key = None if path else self._find_sibling_key(kind)
        return read_array(path or self.path, key, lazy=True) if path or key else None

    def _read_mean_frame(self, kind: str, file: ArrayFile | None) -> FloatArray | None:
        """Read the mean of the flat or dark frames, shaped like one projection."""
        if file is None:
            return None
        frames, expected = file.values, self.shape[::2] if self._is_stack else self.shape[2:]
        if frames.ndim == self._values.ndim:
            order = _get_declared_order(file, kind)
            is_frame_major = order == "projections" if order else frames.shape[1:] == expected
            if self._is_stack and not is_frame_major and frames.shape[::2] == expected:
                return np.array([np.mean(frames[i], axis=0, dtype=float) for i in range(frames.shape[0])])
            frames = sum(np.asarray(frames[i], float) for i in range(frames.shape[0])) / frames.shape[0]
        if frames.shape != expected:
            raise ValueError(f"The {kind} have frames of shape {frames.shape}, but the views {expected}.")
        return np.asarray(frames, float)

    def _read_angles(self, file: ArrayFile, text: str | None) -> FloatArray | None:
        """Return the degrees that `text` lists or the file holds, if any. Orient a table's values to match them."""
        degrees = self._read_stored_angles() if text is None else _reject_radians(parse_angle_list(text))
        if self._is_stack:
            return degrees
        self._values, table_degrees = extract_sinogram(file, degrees)
        return _reject_radians(table_degrees) if degrees is None and text is None else degrees

    def _read_stored_angles(self) -> FloatArray | None:
        if (key := self._find_sibling_key("angles")) is None:
            return None
        file = read_array(self.path, key)
        angles = validate_finite_array(file.values, key).ravel()
        if unit := file.attributes.get("units"):
            return convert_to_degrees(angles, unit, key)
        if key.endswith("_rad") or ("deg" not in PurePosixPath(key).name and is_probably_radians(angles)):
            self.notes.append(f"Read {key} as radians.")
            return np.rad2deg(angles)
        return angles

    def _infer_order(self, degrees: FloatArray | None, counts: bool | None) -> StackOrder:
        first_length, second_length, _ = self._values.shape
        if degrees is not None and first_length != second_length:
            return "projections" if len(degrees) == first_length else "sinograms"
        is_raw = self._values.dtype.kind in "iu" if counts is None else counts
        self.assumed_order = "projections" if is_raw else "sinograms"
        return self.assumed_order

    def _resolve_angles(self, degrees: FloatArray | None, text: str | None) -> FloatArray:
        """Validate `degrees`, or if that is None, expand the span in `text`."""
        view_count = self.shape[1]
        if degrees is None and text is None and self._key == DATA_EXCHANGE_KEY:
            text = infer_half_turn_span(self[self.shape[0] // 2])
            self.notes.append(f"No theta: took the angles as {text} degrees.")
        if degrees is None:
            if text is None:
                raise OptionError(
                    f"{self.path} holds no angles: set {{angles}} in degrees, such as 0:180 or 0,45,90.",
                    angles=None,
                )
            degrees = _reject_radians(expand_angle_span(text, view_count))
        if len(degrees) != view_count:
            raise ValueError(f"There are {len(degrees)} angles, but {self.path} holds {view_count} views.")
        return degrees % 360


def _get_declared_order(file: ArrayFile, name: str) -> StackOrder | None:
    """Return the order that a stack's Data Exchange attribute `axes`, such as `theta:y:x`, declares."""
    if file.values.ndim != 3 or not (axes := file.attributes.get("axes")):
        return None
    match [axis.strip().lower().partition("_")[0] for axis in axes.split(":")]:
        case [_, "y" | "z", "x"]:
            return "projections"
        case ["y" | "z", _, "x"]:
            return "sinograms"
    raise ValueError(f"{name} has axes={axes!r}, but only 'theta:y:x' and 'y:theta:x' can be read.")


def _reject_radians[T: FloatArray | None](degrees: T) -> T:
    if degrees is not None and is_probably_radians(degrees):
        raise ValueError(
            f"The angles reach only {degrees.max():.4g}, so they look like radians. Use degrees."
        )
    return degrees
