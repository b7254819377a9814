"""Validation of the table of factors that `anova` and `manova` take."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sklar.core.errors import OptionError
from sklar.core.frames import get_series_name, to_pandas
from sklar.fields.inference.inputs import validate_row_order
from sklar.io.arrays import ArrayFile

if TYPE_CHECKING:
    import pandas as pd

MAX_FACTOR_COUNT = 6


def validate_factor_table(factors: Any, stack: ArrayFile, required_names: Sequence[Hashable]) -> pd.DataFrame:
    """Convert a frame, a mapping of columns or a sequence of labels to a frame without missing values."""
    import pandas as pd

    if (table := to_pandas(factors)) is None:
        is_labels = not isinstance(factors, Mapping) and np.ndim(factors) == 1
        if not (is_labels or isinstance(factors, Mapping)):
            raise ValueError("factors must be a data frame, a mapping of columns, or a label for each image.")
        columns = {get_series_name(factors) or "group": factors} if is_labels else factors
        table = pd.DataFrame({name: pd.Series(list(values)) for name, values in columns.items()})
    if len(table) != (image_count := len(stack.values)):
        raise ValueError(f"factors needs a row for each of the {image_count} images, but has {len(table)}.")
    if not table.columns.is_unique:
        raise ValueError(f"factors has duplicate column names: {list(table.columns)}.")
    if unknown := [name for name in required_names if name not in table.columns]:
        raise ValueError(f"factors has no column {unknown[0]!r}; its columns are {list(table.columns)}.")
    for row, column in np.argwhere(table.isna().to_numpy())[:1]:
        raise ValueError(f"factors has a missing value in column {table.columns[column]!r}, at index {row}.")
    if (labels := stack.row_labels) is not None and labels.name in table.columns:
        validate_row_order(labels, table[labels.name], "images and factors")
    return table


def validate_factor_levels(
    levels: Mapping[Hashable, list[Hashable]], subject_count: int, between: list[Hashable]
) -> None:
    """Reject a constant factor, and one with so many levels that it must be an identifier or a covariate."""
    if not 1 <= len(levels) <= MAX_FACTOR_COUNT:
        raise ValueError(f"factors must have from 1 to {MAX_FACTOR_COUNT} factors, not {list(levels)}.")
    for name, values in levels.items():
        if len(values) < 2:
            raise ValueError(f"The factor {name!r} has the single level {values[0]!r}. Remove it.")
        if name in between and 2 * len(values) > subject_count + 1:
            raise OptionError(
                f"The factor {name!r} has {len(values)} levels for {subject_count} subjects. Remove it, or name it "
                "in {subject} or {covariates}.",
                subject=None,
                covariates=None,
            )
