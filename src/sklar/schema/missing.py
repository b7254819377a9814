"""Missing-value codes: the `missing=` argument, and sentinel values that it does not declare."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sklar.core.notes import OptionNote
from sklar.schema.arguments import to_list, validate_column_names
from sklar.schema.column import Column
from sklar.schema.patterns import MISSING_TOKENS, TEXT_TYPE, contains_any, mask_cells

type MissingCode = float | str
type MissingSpec = (
    MissingCode | Sequence[MissingCode] | Mapping[Hashable, MissingCode | Sequence[MissingCode]] | None
)

_COMMON_SENTINELS = (-9, -99, -999, -9999, -99999, -99.9, -999.9, 99, 999, 9999, 99999, 999.9)


def resolve_missing_codes(
    missing: MissingSpec, names: Iterable[Hashable]
) -> dict[Hashable, list[MissingCode]]:
    """Return the codes of each column. In a mapping, the key `None` applies to every column."""
    by_column: Mapping[Hashable, object] = missing if isinstance(missing, Mapping) else {None: missing}
    common = to_list(by_column.get(None))
    codes = {name: common + (to_list(by_column[name]) if name in by_column else []) for name in names}
    validate_column_names((name for name in by_column if name is not None), codes, "missing")
    return codes


def mask_missing_text(cells: pa.Array, codes: Sequence[MissingCode]) -> pa.Array:
    """Replace the standard missing-value tokens and `codes` with nulls."""
    if not codes and not contains_any(
        cells, "Nn"
    ):  # each standard token is empty or has one of these letters
        return mask_cells(cells, pc.binary_length(cells).to_numpy(zero_copy_only=False) == 0)
    tokens = pa.array([*MISSING_TOKENS, *(str(code).strip() for code in codes)], TEXT_TYPE)
    return mask_cells(cells, pc.is_in(cells, tokens).to_numpy(zero_copy_only=False))


def mask_missing_numbers(values: pd.Series, codes: Sequence[MissingCode]) -> pd.Series:
    """Replace the numbers that equal one of `codes` with NaN, however either was formatted."""
    if not codes or values.dtype.kind not in "iuf":
        return values
    numbers = pd.to_numeric([str(code).replace(",", ".") for code in codes], errors="coerce")
    if values.dtype == np.float32:  # -99.9 as float32 differs from -99.9 as float64
        with np.errstate(over="ignore"):
            numbers = numbers.astype(np.float32)
    is_missing = values.isin(numbers)
    return values.mask(is_missing) if is_missing.any() else values


def mask_missing_labels(values: pd.Series, codes: Sequence[MissingCode]) -> pd.Series:
    """Replace the labels that equal one of `codes`, as it is or as text, with missing values."""
    if not codes:
        return values
    tokens = [str(code).strip() for code in codes]
    is_missing = values.isin(codes) | values.astype("str").str.strip().isin(tokens)
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.remove_categories(values[is_missing].dropna().unique().tolist())
    return values.mask(is_missing)


def detect_missing_codes(column: Column) -> Iterator[str]:
    """Yield a note for each outlying extreme value that is a common missing-value sentinel, such as -99."""
    values, counts = column.frequencies.values, column.frequencies.counts
    if len(values) < 4:
        return
    for extreme, neighbor, opposite in ((0, 1, -2), (-1, -2, 1)):
        value = values[extreme]
        is_outlier = abs(value - values[neighbor]) > abs(values[neighbor] - values[opposite]) / 2
        if value in _COMMON_SENTINELS and (is_outlier or value < 0 <= values[neighbor]):
            yield OptionNote(
                f"{column.name} has the outlier {value:g} in {counts[extreme]:,.0f} of its rows. "
                "If it is a missing-value code, set {missing}.",
                missing=f"{value:g}",
            )
