"""Plots of a design's sensitivity function."""

import textwrap
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from scipy.optimize import isotonic_regression

from sklar.design.designs import Design
from sklar.design.spaces import Box, DesignSpace
from sklar.numerics.types import FloatArray
from sklar.plots.style import DATA_COLOR, MODEL_COLOR, get_or_create_axes

type SensitivityFunction = Callable[[FloatArray], FloatArray]

_TITLE_WIDTH = 48  # characters
_MAX_HORIZONTAL_LABEL_COUNT = 8
_HORIZONTAL_LABEL_GAP, _VERTICAL_LABEL_GAP = 0.12, 0.04  # as fractions of the axes' width


def plot_sensitivity(
    design: Design,
    space: DesignSpace,
    sensitivity: SensitivityFunction,
    threshold: int,
    title: str,
    ax: Axes | None,
) -> Axes:
    """Draw a curve for one factor and a map for two. With more factors, the map shows the maximum over the others."""
    ax = get_or_create_axes(ax, (6.4, 4.8))
    (_draw_curve if space.dim == 1 else _draw_map)(ax, design, space, sensitivity, threshold)
    ax.set(xlabel=design.factors[0], title=textwrap.fill(title, _TITLE_WIDTH))
    return ax


def _draw_curve(
    ax: Axes, design: Design, space: DesignSpace, sensitivity: SensitivityFunction, threshold: int
) -> None:
    if isinstance(space, Box):
        # Resolve every interval between support points, however short it is.
        knots = np.unique([*space.low, *design.points, *space.high])
        x = np.unique(
            [*np.linspace(knots[:-1], knots[1:], 20).ravel(), *np.linspace(knots[0], knots[-1], 150)]
        )
    else:
        x = space.to_settings(space.places())
    ax.plot(x, sensitivity(x), "-" if isinstance(space, Box) else ".", color=DATA_COLOR, label="sensitivity")
    ax.axhline(threshold, color="0.4", linestyle="--", linewidth=1, label="threshold")
    ax.vlines(design.points, 0, threshold, color=MODEL_COLOR, linestyle=":", linewidth=1)
    ax.vlines(
        design.points,
        0,
        threshold * design.weights,
        color=MODEL_COLOR,
        linewidth=5,
        label="share of the trials",
    )
    ax.margins(x=0.07)
    ax.set(ylim=(0, 1.25 * threshold), ylabel="sensitivity")
    _label_weights(ax, design, threshold)
    ax.legend(frameon=False, fontsize="small", ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.15))


def _label_weights(ax: Axes, design: Design, threshold: int) -> None:
    """Write the weights above their points, displaced as little as keeps them from overlapping."""
    order, (left, right) = np.argsort(design.points), ax.get_xlim()
    is_vertical = order.size > _MAX_HORIZONTAL_LABEL_COUNT
    gap = (right - left) * min(_VERTICAL_LABEL_GAP if is_vertical else _HORIZONTAL_LABEL_GAP, 1 / order.size)
    offsets = gap * np.arange(order.size)
    starts = isotonic_regression(design.points[order] - offsets).x
    positions = starts.clip(left + gap / 2, right - gap / 2 - offsets[-1]) + offsets
    for point, weight, position in zip(design.points[order], design.weights[order], positions, strict=True):
        ax.plot(
            [point, position], [threshold, 1.06 * threshold], color=MODEL_COLOR, linewidth=0.6, scalex=False
        )
        label = ax.text(position, 1.07 * threshold, f"{weight:.1%}", ha="center", va="bottom")
        label.set(color=MODEL_COLOR, fontsize="small", rotation=90 * is_vertical)


def _draw_map(
    ax: Axes, design: Design, space: DesignSpace, sensitivity: SensitivityFunction, threshold: int
) -> None:
    mappable: ScalarMappable
    if isinstance(space, Box):
        hidden_level_count = int(25 ** (1 / (space.dim - 2))) if space.dim > 2 else 0
        shape = [61 if space.dim == 2 else 21] * 2 + [min(max(hidden_level_count, 2), 9)] * (space.dim - 2)
        mesh = np.stack(np.meshgrid(*(np.linspace(0, 1, count) for count in shape), indexing="ij"), axis=-1)
        x = space.to_settings(mesh.reshape(-1, space.dim))
        values = sensitivity(x).reshape(*shape[:2], -1)
        values = np.fmax.reduce(values, axis=-1)  # NaN outside the region
        x = x.reshape(*shape[:2], -1, space.dim)[:, :, 0]
        levels = np.linspace(np.nanmin(values, initial=0.9 * threshold), threshold, 13)
        mappable = ax.contourf(x[..., 0], x[..., 1], np.minimum(values, threshold), levels, cmap="Blues")
    else:
        x = space.to_settings(space.places())
        values = sensitivity(x)
        order = values.argsort()
        mappable = ax.scatter(
            x[order, 0], x[order, 1], c=values[order], cmap="Blues", edgecolors="0.7", linewidths=0.3
        )
    label = "sensitivity" if space.dim == 2 else "maximum sensitivity over the other factors"
    ax.figure.colorbar(mappable, ax=ax, label=label, format="%.3g")
    sizes = 20 + 200 * design.weights / design.weights.max()
    first, second = design.points.T[:2]
    ax.scatter(first, second, s=sizes, color=MODEL_COLOR, edgecolors="white", clip_on=False, zorder=3)
    ax.set_ylabel(design.factors[1])
