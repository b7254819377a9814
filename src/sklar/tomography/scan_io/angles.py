"""Parsing of angles from an option's text and from table labels. Angles are in degrees here."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from sklar.core.errors import OptionError
from sklar.io.arrays import read_array
from sklar.numerics.types import FloatArray
from sklar.tomography.validation import MAX_VIEW_COUNT, validate_count, validate_finite_array

NUMBER_PATTERN = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)"
MAX_MIRROR_MISMATCH = 0.7  # relative to the difference of adjacent views


def parse_angle_list(text: str) -> FloatArray | None:
    """Parse a list, a range with a step, or a file name. Return None for a span, which needs the view count."""
    if re.fullmatch(rf"{NUMBER_PATTERN}(:|\.\.){NUMBER_PATTERN}", text):
        return None
    if re.fullmatch(rf"{NUMBER_PATTERN}:{NUMBER_PATTERN}:{NUMBER_PATTERN}", text):
        start, stop, step = map(float, text.split(":"))
        count = math.ceil((stop - start) / step - 1e-9) if step else 0
        validate_count(count, f"The number of angles in {text}", MAX_VIEW_COUNT)
        return start + step * np.arange(count)
    if re.fullmatch(rf"\s*{NUMBER_PATTERN}([,\s]+{NUMBER_PATTERN})*\s*", text):
        return np.array(text.replace(",", " ").split(), float)
    if Path(text).is_file():
        return validate_finite_array(read_array(text).values, text).ravel()
    raise OptionError(
        f"{{angles}} must be like 0,45,90 or 0:180 or 0..360 or 0:180:2, or a file, not {text!r}.",
        angles=None,
    )


def expand_angle_span(text: str, view_count: int) -> FloatArray:
    """Space the views evenly over a span: `0:180` excludes its end, and `0..360` includes it."""
    start, stop = map(float, re.split(r":|\.\.", text))
    return np.linspace(start, stop, view_count, endpoint=".." in text)


def parse_angle_labels(labels: Iterable[object], heading: str = "") -> FloatArray:
    """Parse labels such as `45`, `45°` or `theta=22.5`. They are radians if their `heading` says so."""
    matches = [re.findall(NUMBER_PATTERN, str(label).replace(",", ".")) for label in labels]
    if any(len(numbers) != 1 for numbers in matches):
        raise OptionError(
            "Each of the table's angle labels must hold one number, or else set {angles}.", angles=None
        )
    angles = np.array(matches, float).ravel()
    return np.rad2deg(angles) if "rad" in heading.lower() else angles


def is_probably_radians(angles: FloatArray) -> bool:
    """Return whether the angles span at most 2π, stay within 4π and are not all integers."""
    return bool(
        np.ptp(angles) <= 2 * np.pi + 0.01 and np.abs(angles).max() <= 4 * np.pi and np.any(angles % 1)
    )


def convert_to_degrees(angles: FloatArray, unit: str, name: str) -> FloatArray:
    """Convert angles whose `unit` is stated, such as `deg` or `radians`."""
    if re.fullmatch(r"(?i)\s*rad(ian)?s?\s*", unit):
        return np.rad2deg(angles)
    if re.fullmatch(r"(?i)\s*(deg(ree)?s?|°)\s*", unit):
        return angles
    raise OptionError(f"{name} has the units {unit!r}, not degrees or radians: set {{angles}}.", angles=None)


def infer_half_turn_span(views: FloatArray) -> str:
    """Return the span of a half turn: `0..180` if the last view mirrors the first, and otherwise `0:180`."""
    # The magnitude of a view's spectrum does not change when it is mirrored about any axis.
    first, second, penultimate, last = np.abs(np.fft.rfft(views[[0, 1 % len(views), -2 % len(views), -1]]))
    step = min(np.linalg.norm(second - first), np.linalg.norm(last - penultimate))
    return "0..180" if np.linalg.norm(last - first) < MAX_MIRROR_MISMATCH * step else "0:180"
