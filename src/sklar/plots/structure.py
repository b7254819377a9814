"""The structure of an autoregressive model: which column depends on which."""

import numpy as np
from matplotlib.axes import Axes

from sklar.inference.fit import Fit
from sklar.inference.named_model import NamedModel
from sklar.joint.autoregressive.influence import compute_influences
from sklar.joint.table_model import TableModel
from sklar.numerics.types import FloatArray
from sklar.plots.style import format_column_label, get_literal_text_properties, get_or_create_axes, label_axes

MAX_COLUMN_COUNT = 15
_ROW_COUNT = 400
_MIN_LABELED_INFLUENCE, _MIN_DARK_INFLUENCE = 0.045, 0.55


def dependencies(model: TableModel | Fit, *, ax: Axes | None = None) -> Axes:
    """Draw how strongly each column depends on each one that is sampled before it, as a matrix.

    A cell is the mean total variation distance, in percent, by which the distribution of its row's column changes
    when the other column takes a random value. It is empty if that is not a predictor, as within a copula or a
    constraint. The first 15 columns in sampling order are drawn.

    Args:
        model: A `TableModel`, or the fit of one.
        ax: The axes to draw on. By default a new figure is created.

    Returns:
        The axes.

    Raises:
        ValueError: If the model is not a `TableModel`.
    """
    table_model = NamedModel.from_model(model).model
    if not isinstance(table_model, TableModel):
        raise ValueError(f"model must be a TableModel or the fit of one, not a {type(table_model).__name__}.")
    network = table_model.network
    # A marginal model still conditions on the columns that it omits.
    names = [name for name in network.names if name not in network.ties]
    complete = NamedModel.from_model(TableModel(table_model.schema, network, names))
    values = network.stack_values(dict(zip(complete.names, complete.sample_model(_ROW_COUNT).T, strict=True)))
    shown = [name for name in names if name in table_model.names][:MAX_COLUMN_COUNT]
    influences = compute_influences(network, values, list(map(network.names.index, shown)))
    ax = get_or_create_axes(ax, (2.5 + 0.3 * len(shown), 1.5 + 0.3 * len(shown)))
    _draw_cells(influences, ax)
    centers, numbers = np.arange(len(shown)) + 0.5, range(1, len(shown) + 1)
    labels = [
        f"{format_column_label(name, 20)}  {number}" for number, name in zip(numbers, shown, strict=True)
    ]
    ax.set_yticks(centers, labels, **get_literal_text_properties())
    ax.set_xticks(centers[:-1], list(map(str, numbers[:-1])))
    ax.set(xlim=(0, max(len(shown) - 1, 1)), ylim=(len(shown), 0))
    ax.tick_params(length=0)
    return label_axes(ax, "depends on this column (%)")


def _draw_cells(influences: FloatArray, ax: Axes) -> None:
    ax.pcolormesh(influences, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=1)
    for row, column in np.argwhere(influences >= _MIN_LABELED_INFLUENCE):
        value = influences[row, column]
        color = "white" if value > _MIN_DARK_INFLUENCE else "black"
        ax.text(
            column + 0.5, row + 0.5, f"{100 * value:.0f}", ha="center", va="center", color=color, size="small"
        )
