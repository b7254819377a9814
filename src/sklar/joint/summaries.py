"""Conditional means and quantiles of each column."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.conditioning.columns import ColumnSelection, validate_numbers
from sklar.copulas.conditioning.condition import Condition
from sklar.copulas.conditioning.query import ConditionalQuery
from sklar.core.frames import Frame, is_frame
from sklar.core.validation import validate_integer
from sklar.margins.moments import QUADRATURE_HALF_WIDTH, integrate_with_pareto_tails
from sklar.numerics.folded import fold
from sklar.numerics.parallel.blocks import split_into_blocks
from sklar.numerics.quadrature import get_tanh_sinh_rule
from sklar.numerics.types import FloatArray
from sklar.numerics.weights import allocate_particles

if TYPE_CHECKING:
    import pandas as pd

_MAX_SAMPLE_SIZE = 2**24
_PARTICLE_BUDGET, _PARTICLE_BUDGET_GIVEN_VALUES, _MIN_PARTICLE_COUNT = 2**16, 2**13, 2**7
_QUADRATURE_LEVEL = 7


def validate_quantile_levels(q: ArrayLike) -> FloatArray:
    """Return `q` as an array of probabilities, of any shape."""
    levels = validate_numbers(q, "q")
    if (outside := ~((levels >= 0) & (levels <= 1))).any():
        raise ValueError(f"q must lie between 0 and 1, not {levels[outside].flat[0]:g}.")
    return levels


def count_summary_particles(n: int | None, condition_count: int, has_values: bool) -> int:
    """Return each condition's particle count: `n`, or a share of a budget that is smaller if values are given."""
    if n is not None:
        return validate_integer(n, "n", 2, _MAX_SAMPLE_SIZE)
    budget = _PARTICLE_BUDGET_GIVEN_VALUES if has_values else _PARTICLE_BUDGET
    return allocate_particles(budget, condition_count, _MIN_PARTICLE_COUNT)


def index_statistics(levels: FloatArray, shape: tuple[int, ...], given: object) -> pd.Index:
    """Label the rows of statistics by level, by condition, or by both. A pandas frame `given` keeps its index."""
    import pandas as pd

    conditions = given.index if isinstance(given, pd.DataFrame) else pd.RangeIndex(math.prod(shape))
    if not levels.ndim:
        return conditions
    if not shape:
        return pd.Index(levels.ravel())
    return pd.MultiIndex.from_product([levels.ravel(), conditions.to_flat_index()])


def tabulate_quantiles(
    query: ConditionalQuery, q: ArrayLike, given: object, n: int | None, columns: ColumnSelection
) -> Frame | FloatArray:
    """Compute and label the result of `Joint.quantile`."""
    levels, condition = validate_quantile_levels(q), query.parse_given(given)
    indices, count = query.resolver.select_indices(columns), _count_particles(query, condition, n)
    quantiles = query.compute_quantiles(fold(levels.ravel()), condition, indices, count)
    stacked = np.stack(list(quantiles.values()), axis=-1)
    return _label_statistics(stacked.reshape(levels.shape + stacked.shape[1:]), query, levels, given, columns)


def tabulate_means(
    query: ConditionalQuery, given: object, n: int | None, columns: ColumnSelection
) -> Frame | FloatArray:
    """Compute and label the result of `Joint.mean`."""
    condition, indices = query.parse_given(given), query.resolver.select_indices(columns)
    count = _count_particles(query, condition, n)
    means = integrate_quantile_functions(query, condition, indices, count, _QUADRATURE_LEVEL)
    return _label_statistics(np.stack(list(means.values()), axis=-1), query, np.zeros(()), given, columns)


def integrate_quantile_functions(
    query: ConditionalQuery, condition: Condition, columns: list[int], n: int, quadrature_level: int
) -> dict[int, FloatArray]:
    """Compute the conditional means of `columns` by tanh-sinh quadrature, from `n` draws if there is no formula."""
    if any(query.margins[j].kind != "continuous" and j not in condition.values for j in columns):
        quadrature_level += 4  # a step function needs a finer rule
    nodes, weights = get_tanh_sinh_rule(quadrature_level, QUADRATURE_HALF_WIDTH)

    def integrate_block(block_condition: Condition) -> list[FloatArray]:
        quantiles = query.compute_quantiles(nodes, block_condition, columns, n)
        return [integrate_with_pareto_tails(x, nodes, weights) for x in quantiles.values()]

    if query.batch_shape:
        return dict(zip(columns, integrate_block(condition), strict=True))
    # Each condition takes thousands of quantiles, so blocks bound the memory.
    means = np.empty((len(columns), *condition.lower.shape[1:]))
    for block in split_into_blocks(means.shape[1:], max(1, nodes.size * len(columns) // 64)):
        means[:, *block] = integrate_block(condition.slice_block(block))
    return dict(zip(columns, means, strict=True))


def _count_particles(query: ConditionalQuery, condition: Condition, n: int | None) -> int:
    condition_count = max(condition.lower[0].size, math.prod(query.batch_shape))
    return count_summary_particles(n, condition_count, bool(condition.values))


def _label_statistics(
    values: FloatArray, query: ConditionalQuery, levels: FloatArray, given: object, columns: ColumnSelection
) -> Frame | FloatArray:
    """Label values of shape `(*levels.shape, *conditions, columns)`, if the model has names.

    Several conditions are labelled only for selected `columns` or a frame `given`, and otherwise keep their axes.
    """
    shape, names = values.shape[levels.ndim : -1], query.resolver.names
    if names is None or levels.ndim > 1 or (shape and columns is None and not is_frame(given)):
        return np.ascontiguousarray(values)
    import pandas as pd

    labels = [names[index] for index in query.resolver.select_indices(columns)]
    if values.ndim == 1:
        return pd.Series(values, labels)
    index = index_statistics(levels, shape, None if query.batch_shape else given)
    return pd.DataFrame(values.reshape(-1, len(labels)), index, labels)
