"""Scatter plots of the data beside rows simulated from the model."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from sklar.core.seeds import create_reproducible_rng
from sklar.inference.diagnostics import ModelComparison, get_subsample_indices
from sklar.inference.fit import Fit
from sklar.inference.named_model import Model
from sklar.joint.distribution import Rows
from sklar.numerics.types import BoolArray, FloatArray, Seed
from sklar.plots.groups import PointGroups
from sklar.plots.style import (
    DATA_COLOR,
    MODEL_COLOR,
    REFERENCE_COLOR,
    estimate_character_count,
    format_column_label,
    get_literal_text_properties,
    get_or_create_axes,
    is_skewed,
    label_axes,
    set_axis_range,
    split_axes,
)
from sklar.plots.ticks import set_column_ticks
from sklar.schema.specification import ColumnSchema

MAX_POINT_COUNT = 2000
DEFAULT_COLUMN_COUNT, _MAX_COLUMN_COUNT = 5, 12
MAX_JITTERED_LEVELS = 20


@dataclass(frozen=True)
class _ScatterColumn:
    """One column of the data and of the simulation, as it is drawn."""

    schema: ColumnSchema
    observed: FloatArray
    simulated_values: FloatArray
    censored: BoolArray
    levels: FloatArray | None  # the distinct values before jittering, if there are few

    @classmethod
    def from_values(
        cls,
        schema: ColumnSchema,
        observed: FloatArray,
        simulated_values: FloatArray,
        censored: BoolArray,
        rng: np.random.Generator,
    ) -> _ScatterColumn:
        levels = np.unique(np.r_[observed[~np.isnan(observed)], simulated_values])
        max_level_count = np.inf if schema.labels else min(MAX_JITTERED_LEVELS, simulated_values.size / 3)
        if not 1 < levels.size <= max_level_count:
            return cls(schema, observed, simulated_values, censored, None)
        jitter = np.diff(levels).min() * rng.uniform(-0.25, 0.25, (2, observed.size))
        return cls(schema, observed + jitter[0], simulated_values + jitter[1], censored, levels)

    def set_range(self, ax: Axes, axis_name: Literal["x", "y"], tick_count: int) -> None:
        all_values = np.r_[self.observed, self.simulated_values]
        is_logarithmic = self.schema.is_number and self.levels is None and is_skewed(all_values)
        set_axis_range(ax, axis_name, all_values, is_logarithmic, tick_count)
        set_column_ticks(getattr(ax, f"{axis_name}axis"), self.schema, tick_count)


def simulation(
    fit: Model | Fit | ModelComparison,
    data: Rows | None = None,
    *,
    columns: Sequence[Hashable] | None = None,
    color_by: Hashable | None = None,
    rng: Seed = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the data beside as many rows simulated from the model.

    Two columns give two panels. More give a matrix, with the data below the diagonal and the simulation above.
    At most 2,000 random rows are drawn. Labels and columns of few values are jittered, and censored rows are crosses.

    Args:
        fit: The result of `sklar.fit`; or any other fit, copula, `Joint` or `TableModel`, with `data`.
        data: Rows of shape `(n, dim)`, raw or on the copula scale. A copula is compared with their ranks.
        columns: From 2 to 12 names or positions. By default, the five that are most dependent.
        color_by: A column of labels that sets the colour of each point.
        rng: A seed or a NumPy generator. The default is a fixed seed, so repeated calls agree.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes, whose `child_axes` are the panels.

    Raises:
        ValueError: If `data` is needed and missing, `columns` has too few or too many entries, or `color_by`
            does not hold labels.
    """
    comparison, rng = ModelComparison.from_fit(fit, data), create_reproducible_rng(rng)
    indices = (
        comparison.list_most_dependent_columns(DEFAULT_COLUMN_COUNT)
        if columns is None
        else comparison.get_column_indices(columns)
    )
    if not 2 <= len(indices) <= _MAX_COLUMN_COUNT:
        raise ValueError(f"columns must name from 2 to {_MAX_COLUMN_COUNT} columns, not {len(indices)}.")
    rows = get_subsample_indices(len(comparison.values), MAX_POINT_COUNT)
    observed, censored = comparison.values[rows], comparison.censored[rows]
    simulated_values = comparison.sample_model(rows.size, rng)
    # Data that were simulated from the same seed would otherwise be correlated with their own jitter.
    jitter_rng = np.random.default_rng(rng.integers(2**63))
    scatter_columns = [
        _ScatterColumn.from_values(
            comparison.columns[j], observed[:, j], simulated_values[:, j], censored[:, j], jitter_rng
        )
        for j in indices
    ]
    subsample_note = f", {rows.size:,} of {len(comparison.values):,} rows" * (
        rows.size < len(comparison.values)
    )
    groups = None
    if color_by is not None:
        j = comparison.get_label_index(color_by, "color_by")
        groups = PointGroups.from_codes(comparison.columns[j], observed[:, j], simulated_values[:, j])
    if len(scatter_columns) == 2:
        x, y = scatter_columns
        return _draw_pair(x, y, groups, subsample_note, get_or_create_axes(ax, (7.5, 3.8)))
    size = 1.5 * len(scatter_columns) + 1
    return _draw_matrix(scatter_columns, groups, subsample_note, get_or_create_axes(ax, (size, size)))


def _draw_pair(
    x: _ScatterColumn, y: _ScatterColumn, groups: PointGroups | None, subsample_note: str, ax: Axes
) -> Axes:
    left, right = split_axes(ax, 1, 2, gap=0.1)[0]
    for panel, is_simulated in ((left, False), (right, True)):
        _draw_points(x, y, groups, is_simulated, panel, size=14)
        x.set_range(panel, "x", 5)
        y.set_range(panel, "y", 5)
    x_label = format_column_label(x.schema.name, estimate_character_count(ax, ax.bbox.width / 2))
    y_label = format_column_label(y.schema.name, estimate_character_count(ax, 0.8 * ax.bbox.height))
    label_axes(left, x_label, y_label, f"Data{subsample_note}")
    label_axes(right, x_label, "", "Simulated")
    if groups:
        groups.draw_legend(ax)
    else:
        left.title.set_color(DATA_COLOR)
        right.title.set_color(MODEL_COLOR)
    right.tick_params(labelleft=False)
    if (x.censored | y.censored).any():
        left.legend(frameon=False, fontsize="small", loc="upper left", handletextpad=0)
    return ax


def _draw_matrix(
    scatter_columns: list[_ScatterColumn], groups: PointGroups | None, subsample_note: str, ax: Axes
) -> Axes:
    grid, last = (
        split_axes(ax, len(scatter_columns), len(scatter_columns), gap=0.08),
        len(scatter_columns) - 1,
    )
    colors = (REFERENCE_COLOR, "black") if groups else (DATA_COLOR, MODEL_COLOR)
    for (i, j), panel in np.ndenumerate(grid):
        x, y = scatter_columns[j], scatter_columns[i]
        x.set_range(panel, "x", 3)
        if i == j:
            _draw_histograms(x, colors, panel)
        else:
            _draw_points(x, y, groups, i < j, panel, size=6)
            y.set_range(panel, "y", 3)
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[:].set_color("0.75")
        panel.set_in_layout(i == last or j == 0)
        for axis, column, outermost in ((panel.xaxis, x, i == last), (panel.yaxis, y, j == 0)):
            axis.set_visible(outermost)
            if not outermost:
                continue
            axis.set_tick_params(labelsize="small", color="0.75")
            axis.set_label_text(
                format_column_label(column.schema.name, 20), fontsize="small", **get_literal_text_properties()
            )
    ax.set_title(f"Data (below{subsample_note})", loc="left", color=colors[0], fontsize="medium")
    ax.set_title("Simulated (above)", loc="right", color=colors[1], fontsize="medium")
    if groups:
        groups.draw_legend(ax)
    return ax


def _draw_points(
    x: _ScatterColumn,
    y: _ScatterColumn,
    groups: PointGroups | None,
    is_simulated: bool,
    ax: Axes,
    size: float,
) -> None:
    marker_scale = float(np.clip(np.sqrt(400 / x.observed.size), 0.45, 1.3))
    style: dict[str, Any] = {
        "s": size * marker_scale,
        "alpha": 0.65 * marker_scale**0.5,
        "lw": 0,
        "rasterized": True,
    }
    if is_simulated:
        ax.scatter(
            x.simulated_values,
            y.simulated_values,
            color=groups.simulated_colors if groups else MODEL_COLOR,
            **style,
        )
        return
    is_censored = x.censored | y.censored
    color = groups.observed_colors[~is_censored] if groups else DATA_COLOR
    ax.scatter(x.observed[~is_censored], y.observed[~is_censored], color=color, **style)
    if is_censored.any():
        style.update(s=size, lw=0.7, color="black", marker="x", label="censored")
        ax.scatter(x.observed[is_censored], y.observed[is_censored], **style)


def _draw_histograms(column: _ScatterColumn, colors: tuple[str, str], ax: Axes) -> None:
    if column.levels is None:
        transform, bins = ax.xaxis.get_transform(), int(np.clip(column.observed.size**0.5, 8, 30))
        low, high = transform.transform(np.array(ax.get_xlim()))
        edges = transform.inverted().transform(np.linspace(low, high, bins + 1))
    else:
        edges = np.add.outer(column.levels, np.diff(column.levels).min() * np.array([-0.3, 0.3])).ravel()
    observed, simulated_values = (
        np.histogram(values[~np.isnan(values)], edges)[0]
        for values in (column.observed, column.simulated_values)
    )
    ax.stairs(observed / max(int(observed.sum()), 1), edges, fill=True, color=colors[0], alpha=0.4)
    ax.stairs(simulated_values / simulated_values.sum(), edges, color=colors[1])
    ax.set_yticks([])
