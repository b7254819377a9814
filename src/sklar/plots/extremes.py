"""Plots of environmental contours and of return levels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sklar.copulas.conditioning.columns import ColumnResolver
from sklar.inference.extremes.result import ExtremeValueFit
from sklar.joint.contours import Contour
from sklar.plots.style import (
    DATA_COLOR,
    MODEL_COLOR,
    REFERENCE_COLOR,
    format_column_label,
    get_or_create_axes,
    label_axes,
)

_KIND_LABELS = {
    "iform": "IFORM",
    "highest-density": "highest density",
    "and": "AND",
    "or": "OR",
    "kendall": "Kendall",
}
_MAX_POINT_COUNT = 5000  # more points are rasterised
_PERIOD_COUNT, _EXTRAPOLATION_FACTOR = 60, 10


def contours(contour: Contour | Sequence[Contour], data: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw environmental contours, each with its design event if it has one.

    Args:
        contour: One result of `sklar.compute_contour`, or several for the same columns.
        data: Rows to draw behind the contours: a frame with those columns, or an array of shape `(n, 2)`.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If there is no contour, the contours have different columns, or `data` lacks one.
    """
    items = list(contour) if isinstance(contour, Sequence) else [contour]
    if (
        not all(isinstance(item, Contour) for item in items)
        or len({tuple(item.points) for item in items}) != 1
    ):
        raise ValueError(
            "contour must be one or more results of sklar.compute_contour, for the same columns."
        )
    names, ax = tuple(items[0].points), get_or_create_axes(ax, (5.6, 4.4))
    if data is not None:
        x, y = ColumnResolver(2, names).parse_points(data, "data").T
        style: dict[str, Any] = {
            "markersize": 2.5,
            "markeredgewidth": 0,
            "rasterized": x.size > _MAX_POINT_COUNT,
        }
        ax.plot(x, y, "o", color=REFERENCE_COLOR, alpha=0.5, **style)
    for index, item in enumerate(items):
        for piece, curve in enumerate(item.curves):
            label = None if piece else f"{item.period:g} years, {_KIND_LABELS[item.kind]}"
            ax.plot(*curve.to_numpy().T, color=f"C{index}", label=label)
        if item.design_event is not None:
            ax.plot(*item.design_event, "D", color=f"C{index}", markeredgecolor="black")
    ax.legend(frameon=False, fontsize="small")
    return label_axes(ax, *map(format_column_label, names))


def return_levels(fit: ExtremeValueFit, *, confidence: float = 0.95, ax: Axes | None = None) -> Axes:
    """Draw the return level against the return period, with its interval and the observed events.

    Args:
        fit: The result of `sklar.fit_block_maxima` or `sklar.fit_exceedances`.
        confidence: The pointwise coverage of the band.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If `fit` is another kind of result.
    """
    if not isinstance(fit, ExtremeValueFit):
        raise ValueError(
            f"fit must come from fit_block_maxima or fit_exceedances, not be a {type(fit).__name__}."
        )
    events, ax = np.sort(fit.events.to_numpy())[::-1], get_or_create_axes(ax, (5.6, 4.2))
    observed_periods = (
        (events.size + 1) / np.arange(1, events.size + 1) / fit.events_per_year
    )  # Weibull's positions
    periods = np.geomspace(observed_periods[-1], _EXTRAPOLATION_FACTOR * observed_periods[0], _PERIOD_COUNT)
    levels = fit.return_level(periods, confidence=confidence)
    band_label = f"{100 * confidence:g}% interval"
    ax.fill_between(
        periods, levels.lower, levels.upper, color=MODEL_COLOR, alpha=0.18, linewidth=0, label=band_label
    )
    ax.plot(periods, levels.estimate, color=MODEL_COLOR, label="fit")
    ax.plot(
        observed_periods, events, "o", color=DATA_COLOR, markersize=3.5, markeredgewidth=0, label="observed"
    )
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.legend(frameon=False, fontsize="small", loc="upper left")
    return label_axes(ax, "return period in years", format_column_label(fit.events.name))
