"""Diagnostic plots that compare a model with its data: tails, correlations and serial dependence."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sklar.copulas.conditioning.columns import ColumnResolver
from sklar.inference.diagnostics import ModelComparison
from sklar.inference.fit import Fit, FitWithData
from sklar.inference.named_model import Model, NamedModel, estimate_tail_concentration
from sklar.inference.serial_dependence import SerialDependence, serial_dependence
from sklar.joint.distribution import Rows
from sklar.numerics.types import BoolArray, FloatArray
from sklar.plots.style import (
    DATA_COLOR,
    MODEL_COLOR,
    REFERENCE_COLOR,
    format_column_label,
    get_or_create_axes,
    label_axes,
    set_axis_range,
)


def tail_concentration(
    fit: Model | Fit | ModelComparison,
    data: Rows | None = None,
    *,
    columns: Sequence[Hashable] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the conditional probability that one column is as extreme as the other, from the lower tail to the upper.

    The curve's ends tend to the tail dependence coefficients. Negatively dependent columns are compared in opposite
    tails. With rows, the band is an approximate pointwise 95% interval for samples from the model.

    Args:
        fit: The result of `sklar.fit`, or any other fit, copula, `Joint` or `TableModel`.
        data: Optional rows of shape `(n, dim)`, raw or on the copula scale.
        columns: Two names or positions. By default, the most dependent pair.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If `columns` does not name two ordered columns.
    """
    named_model: NamedModel
    if isinstance(fit, FitWithData | ModelComparison) or data is not None:
        named_model = ModelComparison.from_fit(fit, data)
    else:
        named_model = NamedModel.from_model(fit)
    pair = named_model.get_column_pair(columns)
    is_negative, levels = named_model.has_negative_dependence(pair), np.geomspace(0.002, 0.5, 60)
    if named_model.get_exact_marginal(pair) is None:
        levels = levels[levels > 0.01]  # a simulation is too noisy further out
    ax = get_or_create_axes(ax)

    def join_tails(
        concentrations: FloatArray, mask: BoolArray | slice = slice(None)
    ) -> tuple[FloatArray, FloatArray]:
        return np.r_[levels[mask], 1 - levels[mask][::-1]], np.r_[
            concentrations[0, mask], concentrations[1, mask][::-1]
        ]

    expected = named_model.compute_tail_concentration(pair, levels, is_negative)
    ax.plot(*join_tails(expected), color=MODEL_COLOR, label="model", zorder=3)
    if isinstance(named_model, ModelComparison):
        u = named_model.u[:, pair]
        row_count = int(np.isfinite(u).all(axis=1).sum())
        mask = levels * row_count >= min(8, row_count / 4)
        half_width = 2 * np.sqrt(
            np.abs(expected * (1 - expected)) * (1 - levels) / (levels * max(row_count, 1))
        )
        ax.fill_between(
            *join_tails(expected - half_width, mask),
            join_tails(expected + half_width, mask)[1],
            color=MODEL_COLOR,
            alpha=0.18,
            lw=0,
        )
        ax.plot(
            *join_tails(estimate_tail_concentration(u, levels, is_negative), mask),
            color=DATA_COLOR,
            linewidth=1.2,
            label="data",
        )
    ax.plot([0, 0.5, 1], [0, 0.5, 0], ":", color=REFERENCE_COLOR, label="independence")
    ax.set(xlim=(0, 1), ylim=(0, 1.02))
    ax.legend(frameon=False, fontsize="small", loc="lower center")
    first, second = (format_column_label(named_model.names[j]) for j in pair)
    separator = "\n" if len(first + second) > 28 else " "
    y_label = f"probability of the {'opposite' if is_negative else 'same'} tail"
    return label_axes(ax, "quantile of the first column", y_label, f"{first} and{separator}{second}")


def correlations(
    fit: Model | Fit | ModelComparison, data: Rows | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw Spearman's rho of each pair of ordered columns, in the data against the model's.

    Args:
        fit: The result of `sklar.fit`; or any other fit, copula, `Joint` or `TableModel`, with `data`.
        data: Rows of shape `(n, dim)`, raw or on the copula scale. A copula is compared with their ranks.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If `data` is needed and missing, or does not match the model.
    """
    comparison = ModelComparison.from_fit(fit, data)
    comparison.get_column_pair(None)  # raises if there is no pair
    pairs = tuple(np.transpose(sorted(comparison.pairs)))
    observed, expected = comparison.correlations[pairs], comparison.model_correlations[pairs]
    ax, is_sparse = get_or_create_axes(ax), observed.size < 100
    ax.axline((0, 0), slope=1, color=MODEL_COLOR, linewidth=1)
    ax.scatter(
        expected,
        observed,
        s=28 if is_sparse else 6,
        color=DATA_COLOR,
        alpha=0.7,
        lw=0,
        zorder=3,
        rasterized=not is_sparse,
    )
    set_axis_range(ax, "x", np.r_[observed, expected, 0, 0.1], skewed=False)
    ax.set_ylim(ax.get_xlim())
    ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return label_axes(ax, "model", "data", "Spearman's rho of each pair")


def serial(
    source: FitWithData | SerialDependence | Rows, *, column: Hashable | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a column's rank autocorrelations, with the 95% band for independent rows.

    Args:
        source: The result of `sklar.fit` or of `sklar.serial_dependence`, or a table.
        column: A name or position. By default, the first column of numbers.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If `column` is unknown or nominal, or the table has fewer than 10 rows.
    """
    if isinstance(source, FitWithData):
        comparison = ModelComparison.from_fit(source)
        comparison.validate_ordered(index := comparison.get_column_index(column))
        result = serial_dependence(comparison.values[:, [index]])
        source, column = replace(result, columns=[comparison.names[index]]), None
    elif not isinstance(source, SerialDependence):
        source = serial_dependence(source)
    resolver = ColumnResolver(len(source.columns), tuple(source.columns))
    j = 0 if column is None else resolver.resolve_indices([column], "column")[0]
    ax, lags = get_or_create_axes(ax), np.arange(1, len(source.level) + 1)
    half_width = 2 / np.sqrt(max(source.counts[j], 1))
    ax.axhspan(-half_width, half_width, color=REFERENCE_COLOR, alpha=0.18, linewidth=0)
    ax.axhline(0, color=REFERENCE_COLOR, linewidth=0.8)
    ax.bar(lags - 0.18, source.level[:, j], 0.36, color=DATA_COLOR, label="level")
    ax.bar(lags + 0.18, source.spread[:, j], 0.36, color=MODEL_COLOR, label="spread")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.margins(y=0.2)
    ax.legend(frameon=False, fontsize="small", ncols=2, loc="upper right", borderaxespad=0)
    return label_axes(ax, "lag (rows)", "rank autocorrelation", format_column_label(source.columns[j]))
