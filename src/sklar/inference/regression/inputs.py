"""Conversion of the table and margins that `fit_joint` takes to columns and starting margins."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from sklar.inference.margin_fit.named import MarginSpec, fit_named_margin, is_scipy_family
from sklar.inference.regression.spaces import MarginSpace
from sklar.margins import Margin, as_margin
from sklar.numerics.types import FloatArray
from sklar.schema.arguments import to_list, validate_column_names
from sklar.schema.censoring import CensoringSpec, create_censored_column, parse_censoring_spec
from sklar.schema.column import Column
from sklar.schema.conversion import parse_numeric_column


def read_numeric_column(frame: pd.DataFrame, name: Hashable) -> FloatArray:
    """Return a column as floats, with NaN for missing values."""
    if (values := parse_numeric_column(frame[name])) is None:
        raise ValueError(f"Column {name!r} is not numeric: encode it as numbers, or remove it.")
    return values


def read_columns(
    frame: pd.DataFrame,
    margins: Any,
    censored: Mapping[Hashable, CensoringSpec] | None,
    covariates: Collection[Hashable] = (),
) -> tuple[list[Column], list[MarginSpec]]:
    """Return the columns to model, and the margin specification of each."""
    censored = censored or {}
    if not isinstance(censored, Mapping):
        raise ValueError("censored must map columns to their flag columns, as in {'loss': 'censored'}.")
    auxiliary_names = [parse_censoring_spec(spec)[1] for spec in censored.values()]
    validate_column_names(auxiliary_names, frame.columns, "censored")
    validate_column_names(covariates, frame.columns, "covariates")
    if isinstance(margins, Mapping):
        validate_column_names(margins, frame.columns, "margins")
    else:
        names = [name for name in frame.columns if name not in auxiliary_names and name not in covariates]
        margins = dict(zip(names, _broadcast_margin_specs(margins, names), strict=True))
    validate_column_names(censored, margins, "censored")
    if len(margins) < 2 or len(frame) < 3:
        raise ValueError(f"A fit needs 2 columns and 3 rows, not {len(margins)} and {len(frame)}.")
    return [_read_column(frame, name, censored.get(name)) for name in margins], list(margins.values())


def create_margin_space(column: Column, spec: MarginSpec, fixed: Mapping[str, object]) -> MarginSpace:
    """Centre a family's coordinates on a preliminary estimate. A fully specified distribution has no coordinates."""
    if not (isinstance(spec, str) or is_scipy_family(spec)):
        return MarginSpace(fit_named_margin(column, as_margin(spec)).margin, column.name, is_estimated=False)
    if not (margin := fit_named_margin(column, spec).margin).params:
        raise ValueError(
            f"The margin of {column.name!r} must be a parametric family, not {spec!r}: "
            "for nonparametric margins use sklar.fit, or fit_copula on ranks."
        )
    return MarginSpace(_unwrap_family(margin), column.name, fixed)


def _unwrap_family(margin: Margin) -> Margin:
    """Strip any rounding, truncation and point masses from a parametric margin."""
    values = (getattr(margin, field.name) for field in fields(margin))
    return next(
        (_unwrap_family(value) for value in values if isinstance(value, Margin) and value.params), margin
    )


def _broadcast_margin_specs(margins: Any, names: Sequence[Hashable]) -> list[MarginSpec]:
    specs = to_list(margins)
    if not isinstance(margins, list | tuple) and len(specs) == 1:
        return specs * len(names)
    if len(specs) != len(names):
        raise ValueError(
            f"margins has {len(specs)} entries for the {len(names)} columns {', '.join(map(repr, names))}: "
            "give one each, or a dict that names the columns to model."
        )
    return specs


def _read_column(frame: pd.DataFrame, name: Hashable, censoring_spec: CensoringSpec | None) -> Column:
    if censoring_spec is None:
        column = Column(name, read_numeric_column(frame, name))
    else:
        column = create_censored_column(name, censoring_spec, partial(read_numeric_column, frame))
    if np.isinf(column.values).any() or np.isnan(column.values).all():
        raise ValueError(f"Column {name!r} is empty or holds an infinite value: correct it, or remove it.")
    return column
