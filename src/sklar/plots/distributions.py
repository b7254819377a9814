"""Contour and surface plots of a copula or a joint distribution."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from sklar.inference.fit import Fit
from sklar.inference.named_model import Model, NamedModel
from sklar.joint.distribution import Joint
from sklar.margins import Margin, ParametricMargin
from sklar.margins.adapter import SciPyDistribution
from sklar.numerics.types import FloatArray
from sklar.plots.grids import BivariateGrid, GridAxis
from sklar.plots.style import (
    DATA_COLOR,
    format_column_label,
    get_literal_text_properties,
    get_or_create_axes,
    label_axes,
    split_axes,
)
from sklar.plots.ticks import set_column_ticks

type PlottedFunction = Literal["density", "cdf"]

_MIN_LABELLED_AREA = 0.04  # as a fraction of the axes
_COLORMAP = colormaps["Blues"]
_TITLES = {"cdf": "distribution function", "density": "density"}


def cdf(
    model: Model | Fit,
    *,
    columns: Sequence[Hashable] | None = None,
    surface: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw the distribution function of two columns.

    Args:
        model: A copula, a `Joint`, a `TableModel` or a fit.
        columns: Two names or positions. By default, the first two columns of numbers.
        surface: Whether to draw a surface instead of contours. `ax` may then be two- or three-dimensional.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If `model` has array parameters, or `columns` does not name two ordered columns.
    """
    return _draw_function(
        *_build_grid(NamedModel.from_model(model), columns), "cdf", surface, get_or_create_axes(ax)
    )


def density(
    model: Model | Fit,
    *,
    columns: Sequence[Hashable] | None = None,
    surface: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw the density of two columns.

    Where there is none, as with discrete margins or `Comonotone`, each small cell shows its probability
    over its area. A surface is clipped where the density has a high peak.

    Args:
        model: A copula, a `Joint`, a `TableModel` or a fit.
        columns: Two names or positions. By default, the first two columns of numbers.
        surface: Whether to draw a surface instead of contours. `ax` may then be two- or three-dimensional.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If `model` has array parameters, or `columns` does not name two ordered columns.
    """
    return _draw_function(
        *_build_grid(NamedModel.from_model(model), columns), "density", surface, get_or_create_axes(ax)
    )


def joint(
    model: Model | Fit,
    margins: Sequence[Margin | SciPyDistribution] | None = None,
    *,
    function: PlottedFunction = "density",
    columns: Sequence[Hashable] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the joint density or distribution function of two columns, with the marginal ones along the sides.

    Args:
        model: A copula, a `Joint`, a `TableModel` or a fit.
        margins: Two margins or SciPy distributions to join the copula to. By default they are the model's own, or
            standard normal for a copula.
        function: "density" or "cdf".
        columns: Two names or positions. By default, the first two columns of numbers.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes, whose `child_axes` are the panels.

    Raises:
        ValueError: If `model` has array parameters, or `columns` does not name two ordered columns.
    """
    if function not in _TITLES:
        raise ValueError(f"function must be 'density' or 'cdf', not {function!r}.")
    return _draw_with_margins(
        *_build_joint_grid(NamedModel.from_model(model), margins, columns),
        function,
        get_or_create_axes(ax, (4.8, 4.8)),
    )


def panels(
    model: Model | Fit,
    margins: Sequence[Margin | SciPyDistribution] | None = None,
    *,
    columns: Sequence[Hashable] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw six views: both kinds of `joint`, then the copula's `cdf` and `density` as contours and surfaces.

    Args:
        model: A copula, a `Joint`, a `TableModel` or a fit.
        margins: Two margins or SciPy distributions to join the copula to. By default they are the model's own, or
            standard normal for a copula.
        columns: Two names or positions. By default, the first two columns of numbers.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes, whose `child_axes` are the panels.

    Raises:
        ValueError: If `model` has array parameters, or `columns` does not name two ordered columns.
    """
    grid, names = _build_joint_grid(NamedModel.from_model(model), margins, columns)
    copula_grid = BivariateGrid(grid.copula, GridAxis.from_margin(None), GridAxis.from_margin(None))
    ax = get_or_create_axes(ax, (12, 8))
    for function, row in zip(("cdf", "density"), split_axes(ax, 2, 3, gap=0.24), strict=True):
        _draw_with_margins(grid, names, function, row[0])
        _draw_function(copula_grid, ["u", "v"], function, False, row[1])
        _draw_function(copula_grid, ["u", "v"], function, True, row[2])
    return ax


def _build_grid(
    named_model: NamedModel, columns: Sequence[Hashable] | None
) -> tuple[BivariateGrid, list[str]]:
    pair, margins = named_model.get_column_pair(columns), named_model.margins
    x, y = (
        replace(GridAxis.from_margin(margins[j] if margins else None), column=named_model.columns[j])
        for j in pair
    )
    names = [format_column_label(named_model.names[j]) for j in pair]
    if named_model.names == (0, 1) and pair == (0, 1):
        names = list("uv" if margins is None else "xy")
    return BivariateGrid(named_model.estimate_marginal(pair), x, y), names


def _build_joint_grid(
    named_model: NamedModel,
    margins: Sequence[Margin | SciPyDistribution] | None,
    columns: Sequence[Hashable] | None,
) -> tuple[BivariateGrid, list[str]]:
    grid, names = _build_grid(named_model, columns)
    if margins is None and named_model.margins is not None:
        return grid, names
    model = Joint(
        grid.copula, [ParametricMargin("norm", {"loc": 0, "scale": 1})] * 2 if margins is None else margins
    )
    return _build_grid(NamedModel.from_model(model), (0, 1))[0], ["x", "y"] if names == ["u", "v"] else names


def _draw_function(grid: BivariateGrid, names: list[str], function: str, surface: bool, ax: Axes) -> Axes:
    title = f"{'Copula' if grid.x.margin is None else 'Joint'} {_TITLES[function]}"
    if function == "density" and not grid.is_continuous:
        title = "Probability per unit area"
    if surface:
        _draw_surface(grid, names, function, ax)
        ax.set_title(title, fontsize="medium")
        return ax
    if ax.name == "3d":
        raise ValueError("Contours need two-dimensional axes: pass surface=True, or another ax.")
    _draw_contours(grid, function, ax)
    _set_ticks(grid, ax)
    return label_axes(ax, names[0], names[1], title)


def _draw_with_margins(grid: BivariateGrid, names: list[str], function: str, ax: Axes) -> Axes:
    ax.set_axis_off()
    main = _draw_function(grid, names, function, False, ax.inset_axes((0, 0, 0.82, 0.82)))
    ax.set_title(f"{main.get_title()}, with margins", fontsize="medium")
    main.set_title("")
    top, right = (
        ax.inset_axes((0, 0.84, 0.82, 0.16), sharex=main),
        ax.inset_axes((0.84, 0, 0.16, 0.82), sharey=main),
    )
    for grid_axis, strip, is_top in ((grid.x, top, True), (grid.y, right, False)):
        if grid_axis.is_continuous:
            coordinates, values = (
                (grid_axis.edges, grid_axis.cdf_values)
                if function == "cdf"
                else (grid_axis.centers, grid_axis.density)
            )
        else:
            steps = grid_axis.cdf_values[1:] if function == "cdf" else grid_axis.density
            coordinates, values = np.repeat(grid_axis.edges, 2)[1:-1], np.repeat(steps, 2)
        (strip.fill_between if is_top else strip.fill_betweenx)(
            coordinates, values, color=DATA_COLOR, alpha=0.2, lw=0
        )
        strip.plot(*(coordinates, values)[:: 1 if is_top else -1], color=DATA_COLOR, linewidth=1.2)
        strip.set(**{"ylim" if is_top else "xlim": (0, 1.05 * values.max())})
        strip.set_axis_off()
    return ax


def _evaluate_on_grid(grid: BivariateGrid, function: str) -> tuple[FloatArray, FloatArray, FloatArray]:
    if function == "cdf":
        return grid.x.edges, grid.y.edges, grid.compute_cdf()
    return grid.x.centers, grid.y.centers, grid.compute_density()


def _draw_contours(grid: BivariateGrid, function: str, ax: Axes) -> None:
    x, y, values = _evaluate_on_grid(grid, function)
    ax.set(xlim=grid.x.edges[[0, -1]], ylim=grid.y.edges[[0, -1]])
    ax.locator_params(nbins=5)
    if function == "cdf" and not (grid.x.is_continuous and grid.y.is_continuous):
        ax.pcolormesh(x, y, values[1:, 1:], cmap=_COLORMAP, vmin=0, vmax=1.2, rasterized=True)
    elif function == "density" and not grid.is_continuous:
        ax.pcolormesh(
            grid.x.edges, grid.y.edges, values, cmap=_COLORMAP, norm=PowerNorm(0.5, 0), rasterized=True
        )
    elif np.ptp(values) < 1e-9 * values.max():
        ax.fill_between(grid.x.edges, *grid.y.edges[[0, -1]], color=_COLORMAP(0.3))
        ax.text(0.5, 0.5, f"{values.max():.3g} everywhere", ha="center", transform=ax.transAxes)
    else:
        levels = np.arange(1, 10) / 10 if function == "cdf" else _choose_density_levels(values)
        colors = _COLORMAP(np.linspace(0, 0.7, levels.size + 1))
        ax.contourf(x, y, values, [-1, *levels, 2 * values.max() + 1], colors=colors)
        lines = ax.contour(x, y, values, levels, colors=[_COLORMAP(1.0)], linewidths=0.6)
        # The labels of the small contours around a peak would overprint each other.
        is_large = [
            function == "cdf" or (values >= level).mean() >= _MIN_LABELLED_AREA for level in levels[1:]
        ]
        ax.clabel(lines, levels[[True, *is_large]], fmt="%g", fontsize="small", inline_spacing=1)


def _choose_density_levels(values: FloatArray) -> FloatArray:
    """Choose round contour levels that split the probability about evenly, which suits flat and peaked densities."""
    sorted_values = np.sort(values[np.isfinite(values)])
    cumulative = np.cumsum(sorted_values)
    levels = sorted_values[
        cumulative.searchsorted(cumulative[-1] * np.array([0.02, 0.1, 0.25, 0.45, 0.65, 0.82, 0.94]))
    ]
    digits = 2 + int(np.log10(levels[-1] / (np.ptp(levels) or levels[-1])) + 0.5)
    return np.unique([float(f"{level:.{digits}g}") for level in levels])


def _draw_surface(grid: BivariateGrid, names: list[str], function: str, ax: Any) -> None:
    if ax.name != "3d":
        ax.set_axis_off()
        ax = ax.inset_axes((0, 0, 1, 1), projection="3d")
    x, y, values = _evaluate_on_grid(grid, function)
    top = min(values.max(), 2 * np.quantile(values[values > 0], 0.99))
    style = {"cmap": _COLORMAP, "edgecolor": _COLORMAP(0.9), "linewidth": 0.15, "rcount": 36, "ccount": 36}
    ax.plot_surface(
        *np.meshgrid(x, y),
        np.minimum(values, top),
        vmin=-0.25 * top,
        vmax=1.1 * top,
        rasterized=True,
        **style,
    )
    ax.view_init(28, -115)
    ax.set_box_aspect((1, 1, 0.75), zoom=0.92)
    ax.set_zlim(0, top)
    for axis, name in zip((ax.xaxis, ax.yaxis, ax.zaxis), (*names, ""), strict=True):
        axis.set_label_text(name, **get_literal_text_properties())
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axis.set_tick_params(labelsize="small", pad=0)
        axis.pane.set_visible(False)
    _set_ticks(grid, ax)


def _set_ticks(grid: BivariateGrid, ax: Axes) -> None:
    for axis, column in ((ax.xaxis, grid.x.column), (ax.yaxis, grid.y.column)):
        if column is not None:
            set_column_ticks(axis, column)
