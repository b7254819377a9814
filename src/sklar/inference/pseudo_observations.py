"""The rank transform from raw columns to the copula scale."""

from collections.abc import Hashable, Iterable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.frames import Frame, get_column_names, wrap_like_input
from sklar.core.validation import validate_choice
from sklar.inference.inputs import to_ordinal_table
from sklar.inference.weights import WeightType, scale_weights_to_sample_size
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.ranks import RankedColumn
from sklar.numerics.types import FloatArray, Seed

type ColumnKeys = Iterable[Hashable] | str | int

_MIN_PARALLEL_ROW_COUNT = 5000


def pseudo_obs(
    x: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    weight_type: WeightType = "sampling",
    ties: Literal["average", "random"] = "average",
    rng: Seed = None,
) -> FloatArray | Frame:
    """Compute pseudo-observations: each column's ranks over n + 1, where n counts its observed values.

    Args:
        x: A table of shape `(rows, columns)`, or one column. NaN is missing.
        weights: Non-negative row weights, of shape `(rows,)`.
        weight_type: "sampling" if only the ratios of `weights` matter, or "frequency" if they count repeats.
        ties: "average" gives tied values their midrank, and "random" breaks ties at random.
        rng: A seed or generator, for `ties="random"`.

    Returns:
        Values in (0, 1) with the shape and labels of `x`, and NaN where `x` is missing.

    Raises:
        ValueError: If `x` is not a numeric table, or another argument is invalid.
    """
    table = to_ordinal_table(x)
    if validate_choice(ties, "ties", ("average", "random")) == "random":
        levels = np.transpose([RankedColumn.from_values(column).levels for column in table.T])
        table = np.where(levels < 0, np.nan, levels + np.random.default_rng(rng).random(table.shape) / 2)
    u = _compute_scaled_midranks(table, scale_weights_to_sample_size(weights, len(table), weight_type))
    return wrap_like_input(x, u.reshape(np.shape(x)))


def pseudo_intervals(
    x: ArrayLike,
    discrete: ColumnKeys,
    *,
    weights: ArrayLike | None = None,
    weight_type: WeightType = "sampling",
) -> tuple[FloatArray | Frame, FloatArray | Frame]:
    """Represent each value of a discrete column by its jump in the column's empirical cdf.

    Args:
        x: A table of shape `(rows, columns)`. NaN is missing.
        discrete: The names or positions of the discrete columns.
        weights: Non-negative row weights, of shape `(rows,)`.
        weight_type: "sampling" if only the ratios of `weights` matter, or "frequency" if they count repeats.

    Returns:
        `(lower, u)` for `fit_copula`, each with the shape and labels of `x`. A column that is not discrete has
        its `pseudo_obs` in both.

    Raises:
        ValueError: If `x` is not a numeric table, `discrete` does not identify columns, or `weights` is invalid.
    """
    table, names = to_ordinal_table(x), get_column_names(x) or []
    row_weights = scale_weights_to_sample_size(weights, len(table), weight_type)
    upper = _compute_scaled_midranks(table, row_weights)
    lower = upper.copy()
    for key in discrete if isinstance(discrete, Iterable) and not isinstance(discrete, str) else [discrete]:
        if isinstance(key, bool | np.bool_):
            raise ValueError("discrete takes names or positions, not a mask: pass np.flatnonzero(mask).")
        if key not in names and key not in range(table.shape[1]):
            raise ValueError(f"discrete contains {key!r}, which is not a column.")
        j = (names if key in names else list(range(table.shape[1]))).index(key)
        ranks = RankedColumn.from_values(table[:, j]).compute_intervals(row_weights)
        lower[:, j], upper[:, j] = ranks.to_probability_bounds()
    return wrap_like_input(x, lower), wrap_like_input(x, upper)


def _compute_scaled_midranks(table: FloatArray, weights: FloatArray | None) -> FloatArray:
    # One observation has weight 1, unless the weights are smaller than that on average.
    unit_weight = 1.0 if weights is None else min(1.0, float(weights[weights > 0].mean()))
    u = np.empty(table.shape)

    def fill_column(j: int) -> None:
        ranks = RankedColumn.from_values(table[:, j]).compute_intervals(weights)
        u[:, j] = ranks.to_pseudo_observations(unit_weight)

    map_in_threads(fill_column, range(table.shape[1]), is_threaded=len(table) > _MIN_PARALLEL_ROW_COUNT)
    return u
