"""Plots that compare one column with the model: quantiles, and the frequencies of labels."""

from collections.abc import Hashable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sklar.inference.diagnostics import ModelComparison
from sklar.inference.fit import Fit
from sklar.inference.named_model import Model
from sklar.joint.distribution import Rows
from sklar.plots.style import (
    DATA_COLOR,
    MODEL_COLOR,
    format_column_label,
    get_literal_text_properties,
    get_or_create_axes,
    is_skewed,
    label_axes,
    set_axis_range,
)
from sklar.plots.ticks import MAX_LABEL_COUNT, format_label, set_column_ticks


def qq(
    fit: Model | Fit | ModelComparison,
    data: Rows | None = None,
    *,
    column: Hashable | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a Q-Q plot of one column against its margin, with a pointwise 95% band.

    Censored values are not drawn, but count in the ranks of the others. A column of labels gets `frequencies`.

    Args:
        fit: The result of `sklar.fit`; or a `Joint`, a `TableModel` or the fit of one, with `data`.
        data: Rows of shape `(n, dim)`.
        column: A name or position. By default, the first column of numbers.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If the model has no margins, or `data` is needed and missing.
    """
    comparison = ModelComparison.from_fit(fit, data)
    index = comparison.get_column_index(column)
    if (schema := comparison.columns[index]).labels:
        return _draw_frequencies(comparison, index, ax)
    observed, expected, band = comparison.compute_qq_points(index)
    ax, all_values = get_or_create_axes(ax), np.r_[observed, expected]
    ax.fill_between(expected, *band, color=MODEL_COLOR, alpha=0.18, linewidth=0)
    ax.plot(*[[all_values.min(), all_values.max()]] * 2, color=MODEL_COLOR, linewidth=1)
    ax.plot(expected, observed, "o", color=DATA_COLOR, markersize=3.5, markeredgewidth=0, alpha=0.8)
    is_logarithmic = schema.is_number and is_skewed(observed)
    set_axis_range(ax, "x", all_values, is_logarithmic)
    set_axis_range(ax, "y", all_values, is_logarithmic)
    for axis in (ax.xaxis, ax.yaxis):
        set_column_ticks(axis, schema)
    return label_axes(ax, "model quantile", "data", format_column_label(schema.name))


def frequencies(
    fit: Model | Fit | ModelComparison,
    data: Rows | None = None,
    *,
    column: Hashable | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a bar chart of each label's share of the data, beside its share of a simulation.

    Of more than 12 labels, the least frequent ones share a bar.

    Args:
        fit: The result of `sklar.fit`, or a `TableModel` with `data`.
        data: A frame with the model's columns.
        column: A name or position. By default, the first column of labels.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If `column` does not hold labels, or `data` is needed and missing.
    """
    comparison = ModelComparison.from_fit(fit, data)
    return _draw_frequencies(comparison, comparison.get_label_index(column, "column"), ax)


def _draw_frequencies(comparison: ModelComparison, index: int, ax: Axes | None) -> Axes:
    column, ax = comparison.columns[index], get_or_create_axes(ax)
    shares = comparison.compute_label_shares(index)
    codes = np.arange(len(column.labels))
    if codes.size > MAX_LABEL_COUNT:
        codes = np.sort(np.argsort(-shares[0], kind="stable")[: MAX_LABEL_COUNT - 1])
    labels, shares = [format_label(column, code) for code in codes.tolist()], shares[:, codes]
    if not np.allclose(remainders := 1 - shares.sum(axis=1), 0):
        labels, shares = [*labels, "(others)"], np.column_stack([shares, remainders])
    positions = np.arange(len(labels))
    ax.barh(positions - 0.19, shares[0], 0.38, color=DATA_COLOR, label="data")
    ax.barh(positions + 0.19, shares[1], 0.38, color=MODEL_COLOR, label="model")
    ax.set_yticks(positions, labels, **get_literal_text_properties())
    ax.set_ylim(1.15 * len(labels) - 0.4, -0.6)  # the space below the bars is for the legend
    ax.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(frameon=False, fontsize="small", ncols=2, loc="lower right", borderaxespad=0)
    return label_axes(ax, "share of rows", "", format_column_label(column.name))
