"""`sklar.fit_margin`: the margin of one column, as `sklar.fit` would select it."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sklar.autofit.margin_selection.selection import select_margin
from sklar.autofit.margin_selection.weekly_cycle import add_weekly_cycle
from sklar.core.frames import get_series_name
from sklar.inference.margin_fit.domain import infer_offset_grid
from sklar.inference.margin_fit.named import MarginSpec, fit_named_margin, is_scipy_family
from sklar.inference.margin_fit.posterior import MarginPosterior
from sklar.inference.margin_fit.result import MarginChoice
from sklar.margins import EmpiricalMargin, Shifted
from sklar.margins.extended import NEGLIGIBLE_PROBABILITY
from sklar.numerics.types import FloatArray
from sklar.schema.censoring import create_censored_column
from sklar.schema.column import Column
from sklar.schema.conversion import parse_numeric_column
from sklar.schema.frequency_table import count_decimal_places
from sklar.schema.specification import ColumnSchema


def fit_margin(
    values: ArrayLike, family: MarginSpec | None = None, *, censored: ArrayLike | None = None
) -> MarginChoice:
    """Select and fit the distribution of one column.

    Args:
        values: Numbers of shape `(n,)`, with NaN for missing ones.
        family: A name such as "gamma" or "empirical", a SciPy family, or a distribution with its parameters. By
            default it is selected from the data.
        censored: Flags of shape `(n,)`, true where the true value is above the recorded one.

    Returns:
        The distribution as `margin`, with its `family`, a `description` and the `reason` for the choice.

    Raises:
        ValueError: If `values` is not one column of finite numbers and NaN, or `family` cannot produce them.
    """
    name = get_series_name(values) or "x"
    if np.ndim(values) != 1:
        raise ValueError(f"values must be one column, not of shape {np.shape(values)}.")
    series = pd.Series(values, name=name)
    x = ColumnSchema(name).encode(series) if series.dtype.kind == "f" else parse_numeric_column(series)
    if x is None or np.isnan(x).all():
        raise ValueError("values must be finite numbers or NaN, and not all NaN.")
    column = Column(name, x)
    column.validate_finite()
    if censored is not None:
        if np.shape(censored) != x.shape:
            raise ValueError(
                f"censored must have one flag per value, shape {x.shape}, not {np.shape(censored)}."
            )
        columns: dict[Hashable, FloatArray] = {name: x, "censored=": np.asarray(censored, float)}
        column = create_censored_column(name, "censored=", columns.__getitem__)
    return fit_column_margin(column, family)


def fit_column_margin(column: Column, family: MarginSpec | None) -> MarginChoice:
    """Fit the specified family, or select one if `family` is `None` or "auto"."""
    is_automatic = family is None or (isinstance(family, str) and family == "auto")
    if column.schema.labels:
        if not (is_automatic or (isinstance(family, str) and family == "empirical")):
            raise ValueError(
                f"Column {column.name!r} holds labels, so its margin must be 'empirical', not {family!r}."
            )
        return _fit_label_margin(column)
    if not (is_automatic or isinstance(family, str) or is_scipy_family(family)):
        return fit_named_margin(column, family)
    with np.errstate(all="ignore"):
        step, offset = infer_offset_grid(column)
        decimals = count_decimal_places(np.array([step, offset])) or 0
        shifted = _subtract_offset(column, step, offset, decimals) if offset else column
        choice = select_margin(shifted, column) if is_automatic else fit_named_margin(shifted, family)
        if offset:
            choice = replace(choice, margin=Shifted(choice.margin, offset, decimals))
        return add_weekly_cycle(column, choice) if is_automatic else choice


def _subtract_offset(column: Column, step: float, offset: float, decimals: int) -> Column:
    """Shift the values and the declared bounds, so that the values are multiples of `step`."""
    schema = column.schema
    lower, upper = (None if bound is None else bound - offset for bound in (schema.lower, schema.upper))
    values = np.round(column.values - offset, decimals)
    return replace(column, values=values, schema=replace(schema, lower=lower, upper=upper, step=step))


def _fit_label_margin(column: Column) -> MarginChoice:
    """Take the frequencies of the codes. A label without a row stays possible."""
    frequencies = column.frequencies
    weights = np.bincount(frequencies.values.astype(int), frequencies.counts, len(column.schema.labels))
    margin = EmpiricalMargin(
        np.arange(weights.size, dtype=float), np.maximum(weights, NEGLIGIBLE_PROBABILITY * frequencies.total)
    )
    return MarginChoice(
        column.name, margin, "empirical", "labels", step=1.0, posterior=MarginPosterior(column)
    )
