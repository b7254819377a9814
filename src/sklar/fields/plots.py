"""Drawing of excursion sets and Euler curves."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize, to_rgba
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from sklar.core.validation import to_real_array
from sklar.fields.topology.lattice import apply_mask
from sklar.fields.topology.triangulation import Mesh
from sklar.fields.validation import validate_levels, validate_mask
from sklar.numerics.types import Array, BoolArray, FloatArray
from sklar.plots.style import DATA_COLOR, MODEL_COLOR, get_literal_text_properties, get_or_create_axes

#: The sign of a tail, its selected points and their colour.
type _Tail = tuple[int, BoolArray, str]

_FIGURE_SIZE = (6.4, 4.8)
_PANEL_SIZE = (5.0, 3.8)
_MAX_PANEL_COLUMN_COUNT = 3
_SELECTION_OPACITY = 0.8
_UNTESTED_COLOR = "#e8e0c8"
_MAX_FLAT_VARIANCE_RATIO = 0.05


def plot_excursion(
    values: ArrayLike,
    level: float,
    mask: ArrayLike | None = None,
    *,
    two_sided: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot a curve or an image with its excursion set in colour. For a volume, plot the slice through the maximum.

    Args:
        values: The field, with any number of axes.
        level: The level of the excursion set, in the units of `values`.
        mask: The region to show, with the shape of `values`. `None` selects every sample.
        two_sided: Whether to colour {values ≤ -level} as well.
        ax: The axes to draw on. `None` creates a figure.

    Returns:
        The axes.

    Raises:
        ValueError: If `level` is not a scalar, or `mask` is empty or has another shape.
    """
    values = to_real_array(values, "values")
    if validate_levels(level).ndim:
        raise ValueError(f"level must be a scalar, not {level!r}.")
    mask = validate_mask(mask, values.shape)
    index, slice_label = _find_slice_through_maximum(values, mask, two_sided)
    image = apply_mask(values[index], mask[index])
    ax = draw_selection(image, (np.abs(image) if two_sided else image) >= level, level, two_sided, None, ax)
    ax.set(title=f"Excursion set at {level:.3g}", xlabel=slice_label or ax.get_xlabel())
    return ax


def draw_selection(
    values: FloatArray,
    is_selected: BoolArray,
    level: float | None,
    two_sided: bool,
    mesh: Mesh | None,
    ax: Axes | None,
) -> Axes:
    """Draw a map with the selected points in colour, by sign if `two_sided`. A curve also shows `level`."""
    ax = get_or_create_axes(ax, _FIGURE_SIZE)
    is_negative = (values < 0) & two_sided
    tails = [(1, is_selected & ~is_negative, MODEL_COLOR), (-1, is_selected & is_negative, DATA_COLOR)]
    focus = is_selected if is_selected.any() else ~np.isnan(values)
    if mesh:
        peak = int(np.argmax(np.where(focus, np.abs(values) if two_sided else values, -np.inf)))
        _draw_mesh(mesh, values, tails, peak, ax)
        return ax
    index, slice_label = _find_slice_through_maximum(values, focus, two_sided)
    tails = [(sign, is_in_tail[index], color) for sign, is_in_tail, color in tails[: 1 + two_sided]]
    if values[index].ndim == 1:
        _draw_curve(values[index], tails, level, ax)
        return ax
    ax.figure.colorbar(ax.imshow(values[index], cmap="gray", interpolation="nearest"), ax=ax)
    for _, is_in_tail, color in tails:
        ax.imshow(is_in_tail[..., None] * to_rgba(color, _SELECTION_OPACITY), interpolation="nearest")
    ax.set_xlabel(slice_label)
    ax.locator_params(integer=True)
    return ax


def _draw_curve(values: FloatArray, tails: list[_Tail], level: float | None, ax: Axes) -> None:
    ax.plot(values, color="black", linewidth=1.2)
    has_level = level is not None and np.isfinite(level)
    for sign, is_in_tail, color in tails:
        baseline = sign * (level or 0) if has_level else 0
        if has_level:
            ax.axhline(baseline, color=color, linestyle="--", linewidth=1)
        ax.fill_between(
            range(values.size), baseline, values, where=is_in_tail, color=color, interpolate=has_level
        )
    ax.set(xlabel="sample", ylabel="value")


def _draw_mesh(mesh: Mesh, values: FloatArray, tails: list[_Tail], peak: int, ax: Axes) -> None:
    """Draw an orthographic view along the mesh's thinnest principal axis or through `peak`, far triangles first."""
    points = np.pad(mesh.vertices, [(0, 0), (0, 3)])[:, :3]
    points = points - points.mean(axis=0)
    extents, axes = np.linalg.eigh(points.T @ points)
    is_flat = extents[0] < _MAX_FLAT_VARIANCE_RATIO * extents[1] or not points[peak].any()
    normal = axes[:, 0] if is_flat else points[peak] / np.linalg.norm(points[peak])
    right = np.cross(np.eye(3)[1 if abs(normal[2]) > 0.9 else 2], normal)
    right /= np.linalg.norm(right)
    view = points @ np.c_[right, np.cross(normal, right), normal]
    triangles = mesh.triangles[np.argsort(view[mesh.triangles, 2].sum(axis=1))]
    mappable = ScalarMappable(Normalize(float(np.nanmin(values)), float(np.nanmax(values))), "gray")
    colors = mappable.to_rgba(values)
    colors[np.isnan(values)] = to_rgba(_UNTESTED_COLOR)
    for _, is_in_tail, color in tails:
        colors[is_in_tail] += _SELECTION_OPACITY * (to_rgba(color) - colors[is_in_tail])
    faces = colors[triangles].mean(axis=1)
    ax.add_collection(PolyCollection(view[triangles, :2], color=faces, linewidth=0.3, rasterized=True))
    ax.figure.colorbar(mappable, ax=ax)
    ax.set(aspect="equal", xticks=[], yticks=[], xlabel=f"view of vertex {peak}")
    ax.autoscale_view()


def draw_panels(plot_functions: Mapping[str, Callable[[Axes], Axes]], figure: Figure | None) -> Figure:
    """Call each function on its own axes in a grid, and start the panel's title with the function's key."""
    if figure is None:
        import matplotlib.pyplot as plt

        figure = plt.figure(layout="constrained")
    row_count = math.ceil(len(plot_functions) / _MAX_PANEL_COLUMN_COUNT)
    column_count = math.ceil(len(plot_functions) / row_count)
    figure.set_size_inches(_PANEL_SIZE[0] * column_count, _PANEL_SIZE[1] * row_count)
    for number, (name, plot) in enumerate(plot_functions.items(), 1):
        ax = plot(figure.add_subplot(row_count, column_count, number))
        ax.set_title(f"{name}: {ax.get_title()}", **get_literal_text_properties())
    return figure


def draw_euler_curves(
    levels: FloatArray, observed: Array, expected: FloatArray | None, model_name: str, ax: Axes | None
) -> Axes:
    """Draw an observed Euler curve and, unless it is `None`, the expected one."""
    ax, order = get_or_create_axes(ax, _FIGURE_SIZE), np.argsort(levels)
    ax.axhline(0, color="0.85", linewidth=0.8, zorder=0)
    ax.plot(levels[order], observed[order], color="black", linewidth=1.2, label="observed", zorder=3)
    if expected is not None:
        ax.plot(
            levels[order], expected[order], color=MODEL_COLOR, linewidth=2, label=f"expected: {model_name}"
        )
    ax.set(xlabel="level", ylabel="Euler characteristic")
    ax.legend(frameon=False)
    return ax


def draw_euler_bands(
    levels: FloatArray, observed: Array, bands: list[tuple[str, FloatArray, FloatArray]], ax: Axes | None
) -> Axes:
    """Draw an observed Euler curve over bands, each given as `(label, lower, upper)`."""
    ax = get_or_create_axes(ax, _FIGURE_SIZE)
    for index, (label, lower, upper) in enumerate(bands):
        ax.fill_between(levels, lower, upper, label=label, color=f"C{index}", alpha=0.35, linewidth=0)
    return draw_euler_curves(levels, observed, None, "", ax)


def _find_slice_through_maximum(
    values: Array, mask: BoolArray, two_sided: bool
) -> tuple[tuple[slice | int, ...], str]:
    """Return the index of the curve or image that contains the maximum in `mask`, and a label for it."""
    nonsingleton_axes = [axis for axis, length in enumerate(values.shape) if length > 1] or [0]
    shown_axes = tuple(nonsingleton_axes[:2])
    index: list[slice | int] = [slice(None) if axis in shown_axes else 0 for axis in range(values.ndim)]
    label = ""
    if len(nonsingleton_axes) > 2:
        maxima = np.fmax.reduce(
            np.abs(values) if two_sided else values, shown_axes, float, where=mask, initial=-np.inf
        )
        other_axes = [axis for axis in range(values.ndim) if axis not in shown_axes]
        for axis, position in zip(other_axes, np.unravel_index(maxima.argmax(), maxima.shape), strict=True):
            index[axis] = int(position)
        label = f"slice [{', '.join(':' if isinstance(item, slice) else str(item) for item in index)}]"
    return tuple(index), label
