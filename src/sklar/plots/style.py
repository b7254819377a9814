"""Colours, axes, scales and text properties that all plots share."""

from collections.abc import Hashable
from functools import cache
from typing import Any, Literal

import numpy as np
from matplotlib import font_manager, rcParams
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from sklar.numerics.types import Array, FloatArray
from sklar.plots.number_ticks import NonOverlappingLocator, NumberFormatter

DATA_COLOR, MODEL_COLOR, REFERENCE_COLOR = "#1f78b4", "#d95f02", "#777777"
_MIN_SUFFIXED_SPAN = 50_000
_POINTS_PER_INCH, _MIN_CHARACTER_COUNT = 72, 8
_MEAN_CHARACTER_WIDTH = 0.6  # in units of the font size

# matplotlib's own font has no East Asian or Indian scripts, and it falls back only to the fonts that are listed.
_FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "Noto Sans Devanagari",
    "Noto Sans Thai",
    "Arial Unicode MS",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Nirmala UI",
)


def get_or_create_axes(ax: Axes | None, size: tuple[float, float] = (4.8, 4.2)) -> Axes:
    """Return `ax`, or if it is None the axes of a new figure of `size` inches."""
    if ax is None:
        import matplotlib.pyplot as plt

        return plt.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise ValueError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def split_axes(ax: Axes, row_count: int, column_count: int, gap: float) -> Array:
    """Replace `ax` with a grid of panels, its `child_axes`, separated by `gap` times a panel's size."""
    ax.set_axis_off()
    ax.set(xticks=[], yticks=[])  # a layout would otherwise create and measure them
    width, height = (1 / (count + gap * (count - 1)) for count in (column_count, row_count))
    grid = np.empty((row_count, column_count), object)
    for i, j in np.ndindex(grid.shape):
        grid[i, j] = panel = ax.inset_axes(
            (j * (1 + gap) * width, 1 - (i * (1 + gap) + 1) * height, width, height)
        )
        panel.spines[:].set_in_layout(False)  # measuring a spine computes its ticks again
    return grid


def format_column_label(name: Hashable, max_length: int = 30) -> str:
    """Format a column's name on one line, eliding the middle of a long one."""
    text = f"column {name}" if isinstance(name, int | np.integer) else str(name)
    text = "".join(character if character.isprintable() else " " for character in text)
    return (
        text if len(text) <= max_length else f"{text[: max_length // 2]}…{text[-((max_length - 1) // 2) :]}"
    )


def estimate_character_count(ax: Axes, pixel_count: float, font_size: str = "medium") -> int:
    """Estimate how many characters fit in `pixel_count` pixels of the figure of `ax`."""
    points = pixel_count * _POINTS_PER_INCH / ax.figure.dpi
    character_width = _MEAN_CHARACTER_WIDTH * font_manager.FontProperties(size=font_size).get_size_in_points()
    return max(_MIN_CHARACTER_COUNT, int(points / character_width))


def get_literal_text_properties() -> dict[str, Any]:
    """Return the text properties that display a user's string verbatim, in any script."""
    return {
        "parse_math": False,
        "usetex": False,
        "family": [*rcParams["font.family"], *_list_installed_fallback_fonts()],
    }


def label_axes(ax: Axes, x: str = "", y: str = "", title: str = "") -> Axes:
    """Set the labels and title of two-dimensional axes, and hide their top and right spines."""
    ax.set_xlabel(x, **get_literal_text_properties())
    ax.set_ylabel(y, **get_literal_text_properties())
    ax.set_title(title, fontsize="medium", **get_literal_text_properties())
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def is_skewed(values: FloatArray) -> bool:
    """Return whether `values` are non-negative and so skewed that they need a logarithmic axis."""
    positive = values[values > 0]
    if not positive.size or (values < 0).any():
        return False
    median, high = np.quantile(positive, [0.5, 0.99])
    return bool(high > 12 * median)


def set_axis_range(
    ax: Axes, axis_name: Literal["x", "y"], values: FloatArray, skewed: bool, tick_count: int = 5
) -> None:
    """Set an axis's limits and ticks to cover `values`, on a logarithmic scale if they are `skewed`."""
    axis, values = getattr(ax, f"{axis_name}axis"), values[np.isfinite(values)]
    if not skewed:
        axis.set_major_locator(MaxNLocator(tick_count, steps=[1, 2, 5, 10], integer=True))
        span = float(np.ptp(values))
        axis.set_major_formatter(NumberFormatter(span >= _MIN_SUFFIXED_SPAN, zero_tolerance=1e-9 * span))
    else:
        scale: dict[str, Any] = {"value": "log"}
        if values.min() <= 0:
            # At exactly 1000, matplotlib's logarithm rounds down, and it adds a tick at 100 that overlaps 0.
            exponent = np.ceil(np.log10(np.quantile(values[values > 0], 0.02))) + 1e-9
            scale = {"value": "symlog", "linthresh": 10**exponent}
        getattr(ax, f"set_{axis_name}scale")(**scale)
        axis.get_major_locator().set_params(numticks=tick_count + 1)
        axis.set_major_formatter(NumberFormatter(has_suffixes=True))
        axis.set_minor_locator(NullLocator())
    if axis_name == "x":
        axis.set_major_locator(NonOverlappingLocator(axis.get_major_locator(), axis))
    transform = axis.get_transform()
    low, high = transform.transform(np.array([values.min(), values.max()]))
    padding = 0.05 * ((high - low) or 1)
    getattr(ax, f"set_{axis_name}lim")(
        transform.inverted().transform(np.array([low - padding, high + padding]))
    )


@cache
def _list_installed_fallback_fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return [name for name in _FALLBACK_FONTS if name in installed]
