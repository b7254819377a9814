"""Conversions between a table's values, the copula scale, and labelled output."""

from collections.abc import Hashable, Sequence

import numpy as np

from sklar.copulas.conditioning.columns import validate_numbers
from sklar.copulas.conditioning.condition import compute_value_interval
from sklar.copulas.evaluation import stack_columns
from sklar.core.frames import Frame, has_labels, replace_columns, wrap_like_input
from sklar.core.intervals import FoldedIntervalData
from sklar.margins import Margin
from sklar.margins.batch import evaluate_margins_unchecked
from sklar.margins.stacked_tables import StackedTables
from sklar.numerics.folded import subtract_folded
from sklar.numerics.types import FloatArray, IntArray


def transform_to_copula_scale(
    margins: Sequence[Margin], tables: StackedTables, x: FloatArray
) -> tuple[FoldedIntervalData, FloatArray]:
    """Apply the probability integral transform to rows `x` of shape `(..., dim)`.

    Returns:
        Each value's interval, of shape `(dim, ...)`, and each row's sum of marginal log-densities over the values
        whose interval is a point.
    """
    others = [margins[j] for j in tables.other_columns]
    is_continuous = not others or all(m.kind == "continuous" and not m.batch_shape for m in others)
    if is_continuous and x.ndim == 2 and not np.count_nonzero(np.isnan(x)):
        u, log_densities = _evaluate_continuous_margins(tables, others, x.T)
        return FoldedIntervalData(u, u), np.fmax(np.add.reduce(log_densities), -np.inf)
    intervals = [compute_value_interval(margin, x[..., j]) for j, margin in enumerate(margins)]
    log_density: FloatArray = np.zeros(())
    for j, (margin, (low, high)) in enumerate(zip(margins, intervals, strict=True)):
        term = margin.logpdf(x[..., j])
        term = term if low is high else np.where(subtract_folded(high, low) == 0, term, 0)
        log_density = add_log_densities(log_density, term)
    upper = stack_columns([high for _, high in intervals])
    is_exact = all(low is high for low, high in intervals)
    lower = upper if is_exact else stack_columns([low for low, _ in intervals])
    return FoldedIntervalData(lower, upper), log_density


def _evaluate_continuous_margins(
    tables: StackedTables, others: Sequence[Margin], columns: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the folded cdfs and log-densities at `columns`. `others` are the margins that `tables` omits."""
    if not others:
        return tables.evaluate(columns)
    values = np.empty((2, *columns.shape))
    values[:, tables.other_columns] = evaluate_margins_unchecked(others, columns[tables.other_columns])
    if tables:
        values[:, tables.columns] = tables.evaluate(columns[tables.columns])
    return values[0], values[1]


def deduplicate_rows(x: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the distinct rows of `x`, of shape `(..., dim)`, and each row's index among them. NaN equals NaN."""
    rows = np.ascontiguousarray(x).reshape(-1, x.shape[-1])
    keys = rows.view(f"V{rows.itemsize * rows.shape[1]}")[:, 0]
    _, first_indices, indices = np.unique(keys, return_index=True, return_inverse=True)
    return rows[first_indices], indices.reshape(x.shape[:-1])


def add_log_densities(a: FloatArray, b: FloatArray) -> FloatArray:
    """Add log-densities, with the convention that zero times infinity is zero."""
    total = a + b
    if np.count_nonzero(np.isnan(total)):
        return np.where((a == -np.inf) | (b == -np.inf), -np.inf, total)
    return np.asarray(total)


def to_output_table(rows: FloatArray, margins: Sequence[Margin], names: Sequence[Hashable] | None) -> Frame:
    """Convert rows to a frame if they have names and no batch. Integer-valued columns become int64 if they fit."""
    is_integer = [m.whole and bool(np.all(np.abs(rows[..., j]) < 2**63)) for j, m in enumerate(margins)]
    if names is None or rows.ndim != 2:
        return rows.astype(np.int64) if all(is_integer) else np.ascontiguousarray(rows)
    import pandas as pd

    frame = pd.DataFrame(rows, columns=list(names), copy=False)
    dtypes = {name: np.int64 for name, convert in zip(names, is_integer, strict=True) if convert}
    return frame.astype(dtypes) if dtypes else frame


def merge_imputed_values(x: Frame, imputed: FloatArray, names: Sequence[Hashable] | None) -> Frame:
    """Return `imputed` in the container type of `x`. A frame keeps its complete and its unmodelled columns."""
    if names is None or not has_labels(x):
        return wrap_like_input(x, imputed)
    incomplete = [
        (j, name) for j, name in enumerate(names) if np.isnan(validate_numbers(x[name], repr(name))).any()
    ]
    return replace_columns(x, {name: imputed[..., j][()] for j, name in incomplete})
