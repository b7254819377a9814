"""Parsing formatted numbers: either decimal mark, digit grouping, currency symbols and accounting negatives."""

import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sklar.numerics.types import Array, BoolArray
from sklar.schema.patterns import (
    HEAD_CELL_COUNT,
    cast_cells,
    contains_any,
    mask_cells,
    match_cells,
    replace_character,
)

MAX_EXACT_INTEGER = 2**53  # above it, float64 does not represent every integer
_GROUPING_MARKS = {".": ",", ",": "."}  # by decimal mark
_CURRENCY_SYMBOLS = "$€£¥"
_UNAMBIGUOUS_DECIMAL = re.compile(r"[-+]?(?![1-9]\d{0,2}[.,]\d{3}$)\d*([.,])[-+\deE]*")


def cast_to_numbers(cells: pa.Array) -> Array | None:
    """Cast unformatted numbers to integers, or to floats with NaN for nulls. Return `None` if any cell fails."""
    # Arrow would accept 0x1F as an integer, and reject +1.
    if not (cells.null_count or contains_any(cells[:HEAD_CELL_COUNT], ".") or contains_any(cells, ".xX")):
        digits = pc.replace_substring_regex(cells, r"^\+(\d)", r"\1") if contains_any(cells, "+") else cells
        if (integers := cast_cells(digits, pa.int64())) is not None:
            return integers.to_numpy()
    floats = cast_cells(cells, pa.float64())
    return None if floats is None else floats.to_numpy(zero_copy_only=False)


def parse_ungrouped_numbers(cells: pa.Array, decimal: str | None) -> Array | None:
    """Parse digits with an optional decimal mark. Return `None` if a cell needs `parse_numbers` or is invalid.

    Unless `decimal` is given, one of the first cells must show that its mark is not a grouping mark, as 1.5 does.
    """
    if decimal is None:
        head = (cell or "" for cell in cells[:HEAD_CELL_COUNT].to_pylist())
        decimal = next((match[1] for match in map(_UNAMBIGUOUS_DECIMAL.fullmatch, head) if match), None)
    if decimal != "." and contains_any(cells, "."):
        return None
    return cast_to_numbers(replace_character(cells, ",", ".") if decimal == "," else cells)


def has_zero_padded_codes(cells: pa.Array) -> bool:
    """Return whether `cells` are digits, some with a leading zero as in 007. A month or hour such as 07 is no code."""
    if contains_any(cells[:HEAD_CELL_COUNT], ".,-"):
        return False
    return has_leading_zero(cells) and bool(match_cells(cells.drop_null(), r"\d+").all())


def has_leading_zero(cells: pa.Array) -> bool:
    """Return whether any cell of three or more characters starts with 0."""
    return bool(pc.and_(pc.starts_with(cells, "0"), pc.greater(pc.binary_length(cells), 2)).true_count)


def has_rounded_integers(cells: pa.Array, values: Array) -> bool:
    """Return whether all `cells` are integers, and the parsed `values` have lost digits of any."""
    if values.dtype.kind != "f" or contains_any(cells[:HEAD_CELL_COUNT], "."):
        return False
    indices = np.flatnonzero(np.abs(values) >= MAX_EXACT_INTEGER)
    if not indices.size or not match_cells(cells.drop_null(), r"[-+]?\d+").all():
        return False
    return any(Decimal(cells[index].as_py()) != Decimal(values[index]) for index in indices)


def normalize_number_strings(cells: pa.Array) -> tuple[pa.Array, bool]:
    """Return the cells with ASCII digits and signs and no unit symbol, and whether they are percentages."""
    non_null_count = len(cells) - cells.null_count
    if match_cells(cells, r"-?[\d.,]*(?:e-?\d+)?").sum() == non_null_count:
        return cells, False
    # NFKC is for full-width digits and Unicode spaces only: it would also turn 10² into 102.
    is_normalizable = match_cells(cells, r"[\p{Nd}\p{Zs}\p{P}\p{S}eE]*")
    cells = pc.if_else(is_normalizable, pc.utf8_normalize(cells, "NFKC"), cells)
    counts = {symbol: pc.sum(pc.match_substring(cells, symbol)).as_py() for symbol in f"{_CURRENCY_SYMBOLS}%"}
    symbol = max(counts, key=counts.__getitem__)
    is_percentage = symbol == "%" and 2 * counts[symbol] > non_null_count
    if is_percentage:  # a bare 5 among percentages could mean 5% or 500%, so make it invalid
        cells = pc.replace_substring_regex(cells, "([^%])$", r"\1?")
    if is_percentage or symbol != "%":
        cells = pc.replace_substring_regex(cells, f" ?[{symbol}] ?", "")
    for pattern, replacement in [("[−–]", "-"), (r"^\((.*)\)$", r"-\1"), ("^(.*)-$", r"-\1"), ("’", "'")]:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells, is_percentage


def match_numbers(cells: pa.Array, decimal: str) -> BoolArray:
    """Return a mask of the normalised cells that are valid numbers with the decimal mark `decimal`."""
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+" for mark in f"{_GROUPING_MARKS[decimal]} '")
    indian_grouping = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else ""
    mantissa = rf"(?:\d+|{grouped}{indian_grouping})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return match_cells(cells, rf"(?i)[-+]?(?:(?:{mantissa})(?:e[-+]?\d+)?|inf|infinity)")


def parse_numbers(cells: pa.Array, decimal: str, is_valid: BoolArray, is_percentage: bool = False) -> Array:
    """Parse the valid normalised cells, with NaN for the others."""
    cells = mask_cells(cells, ~is_valid)
    for old, new in [(_GROUPING_MARKS[decimal], ""), (" ", ""), ("'", ""), (decimal, ".")]:
        cells = pc.replace_substring(cells, old, new)
    if is_percentage:  # an exponent rounds once; dividing by 100 would round twice
        cells = pc.replace_substring_regex(cells, r"^([^eE]*\d\.?)$", r"\1e-2")
    return np.asarray(cast_to_numbers(cells))


def infer_decimal_mark(cells: pa.Array) -> str | None:
    """Return the decimal mark under which more cells are valid, or `None` for a tie, as for `1.234`."""
    point_count, comma_count = (match_numbers(cells, decimal).sum() for decimal in ".,")
    return None if point_count == comma_count else "." if point_count > comma_count else ","
