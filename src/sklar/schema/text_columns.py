"""Inferring the type of a column of text cells, and parsing it."""

import copy
import functools
from collections.abc import Hashable, Iterable, Sequence
from enum import StrEnum
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.extensions import ExtensionArray

from sklar.core.errors import OptionError
from sklar.numerics.types import Array, BoolArray, IntArray
from sklar.schema import numbers
from sklar.schema.dates import match_ambiguous_centuries, parse_date_candidates
from sklar.schema.missing import MissingCode, mask_missing_text
from sklar.schema.patterns import (
    DATE_PATTERN,
    MISSING_PATTERN,
    NUMBER_PATTERN,
    TEXT_TYPE,
    cast_cells,
    is_ascii,
    mask_cells,
    match_cells,
    unescape_text,
)

SAMPLE_SIZE = 1000
_BOOLEAN_PATTERN = "(?i)true|false"


class ColumnType(StrEnum):
    """The type of a column's values. Each member's value is its name in printed output."""

    NUMBER = "numbers"
    BOOLEAN = "booleans"
    DATE = "dates"
    DURATION = "durations"
    COMPLEX = "complex numbers"
    TEXT = "text"


class AmbiguousColumnError(OptionError):
    """A column has a few invalid cells, or its decimal mark or date order cannot be inferred."""


def validate_format_options(decimal: str | None, date_order: str | None) -> None:
    """Raise `ValueError` if `decimal` or `date_order` is invalid."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if date_order not in (None, "dmy", "mdy"):
        raise ValueError(f"date_order must be 'dmy' or 'mdy', not {date_order!r}.")


def infer_text_type(cells: pa.Array) -> ColumnType:
    """Infer a column's type from a sample of its non-missing cells. A column without any holds numbers."""
    sample = _drop_missing_cells(_sample_cells(cells))
    if 2 * len(sample) < min(len(cells), SAMPLE_SIZE // 2):
        sample = _sample_cells(_drop_missing_cells(cells))
    if not len(sample):
        return ColumnType.NUMBER
    if match_cells(sample, _BOOLEAN_PATTERN).all():
        return ColumnType.BOOLEAN
    if match_cells(sample, DATE_PATTERN).mean() >= 0.5:
        return ColumnType.DATE
    return ColumnType.NUMBER if match_cells(sample, NUMBER_PATTERN).mean() >= 0.4 else ColumnType.TEXT


class TextColumnParser:
    """Parses the text columns of one table, which share their row numbers and their number format.

    Args:
        columns: The table's text columns. They are read only if a column's decimal mark is ambiguous.
        row_numbers: The number of each row in messages.
        notes: A list that receives a note on each conversion.
        separator: The file's field separator, if any, which is evidence for the decimal mark.
        decimal: The decimal mark, or `None` to infer it.
        date_order: "dmy", "mdy", or `None` to infer it.
        skip_option: The caller's option that exempts a column from parsing, to suggest in errors.
        has_padded_codes: Whether zero-padded digits such as 007 are codes, which stay text, or numbers.
    """

    def __init__(
        self,
        columns: Iterable[pa.Array],
        row_numbers: IntArray | range,
        notes: list[str],
        *,
        separator: str | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
        skip_option: str = "text",
        has_padded_codes: bool = True,
    ) -> None:
        self.row_numbers, self.notes = row_numbers, notes
        self._get_table_decimal_marks = functools.cache(lambda: _infer_decimal_marks(columns))
        self.separator, self.decimal, self.date_order = separator, decimal, date_order
        self.skip_option, self.has_padded_codes = skip_option, has_padded_codes

    def parse_column(
        self, name: Hashable, cells: pa.Array, codes: Sequence[MissingCode], is_required: bool
    ) -> Array | ExtensionArray | None:
        """Parse numbers, dates or booleans, or return `None` if the column is text.

        Raises:
            AmbiguousColumnError: If the format is ambiguous or a few cells are invalid. If `is_required`, any
                minority of invalid cells is an error.
        """
        values = None if codes else numbers.parse_ungrouped_numbers(cells, self.decimal)
        if values is None:
            cells = mask_missing_text(cells, codes)
            if codes or cells.null_count:
                values = numbers.parse_ungrouped_numbers(cells, self.decimal)
        if values is not None:
            return self._reject_identifiers(name, cells, values)
        match infer_text_type(cells):
            case ColumnType.BOOLEAN:
                return _parse_booleans(cells)
            case ColumnType.DATE:
                return self._parse_dates(name, cells, is_required)
            case ColumnType.NUMBER if not match_cells(cells, r"'0\d+").any():
                return self._parse_numbers(name, _mask_missing_words(cells), is_required)
        return None

    def copy_without_notes(self) -> Self:
        """Return a parser with a separate list of notes, so that threads do not change the order of notes."""
        parser = copy.copy(self)
        parser.notes = []
        return parser

    def _parse_numbers(self, name: Hashable, cells: pa.Array, is_required: bool) -> Array | None:
        if cells.null_count == len(cells):
            return np.full(len(cells), np.nan)
        normalized, is_percentage = numbers.normalize_number_strings(cells)
        decimal = self.decimal or numbers.infer_decimal_mark(normalized)
        is_valid = numbers.match_numbers(normalized, decimal or ".")
        if not self._check_cells(name, cells, is_valid, ColumnType.NUMBER, is_required):
            return None
        if is_percentage:
            self.notes.append(f"Parsed the percentages in {name!r} as fractions: 5% is 0.05.")
        decimal = decimal or self._resolve_decimal_mark(name, normalized)
        values = numbers.parse_numbers(normalized, decimal, is_valid, is_percentage)
        return self._reject_identifiers(name, cells, values)

    def _reject_identifiers(self, name: Hashable, cells: pa.Array, values: Array) -> Array | None:
        """Return `values`, or `None` if they have lost digits of `cells`."""
        if numbers.has_rounded_integers(cells, values):
            self.notes.append(
                f"Kept as text: Column {name!r} has integers with more digits than a float holds."
            )
        elif self.has_padded_codes and numbers.has_zero_padded_codes(cells):
            self.notes.append(f"Kept as text: Column {name!r} has codes with leading zeros.")
        else:
            return values
        return None

    def _resolve_decimal_mark(self, name: Hashable, cells: pa.Array) -> str:
        """Take the decimal mark from the other columns, for a column that is valid with either mark."""
        has_mark = match_cells(cells, ".*[.,].*")
        if not has_mark.any():
            return "."
        index = int(has_mark.argmax())
        cell = cells[index].as_py()
        marks = set(self._get_table_decimal_marks())
        if "." in cell and self.separator not in (";", "\t"):
            marks.add(".")
        if len(marks) == 1:
            return marks.pop()
        raise AmbiguousColumnError(
            f"Column {name!r} has {cell!r} in row {self.row_numbers[index]}, where the mark may be a decimal "
            "mark or a thousands separator. Set {decimal} to '.' or ','.",
            decimal=None,
        )

    def _parse_dates(self, name: Hashable, cells: pa.Array, is_required: bool) -> ExtensionArray | None:
        if (timestamps := cast_cells(cells, pa.timestamp("us"))) is not None:
            return timestamps.to_pandas().array
        encoded = cells.dictionary_encode(null_encoding="encode")
        distinct, indices = _mask_missing_words(encoded.dictionary), encoded.indices.to_numpy()
        candidates = parse_date_candidates(
            mask_cells(distinct, ~match_cells(distinct, DATE_PATTERN)), self.date_order
        )
        dates, *alternatives = (candidate.array.take(indices) for candidate in candidates)
        cells = distinct.take(indices)
        is_valid = ~dates.isna()
        if not self._check_cells(name, cells, is_valid, ColumnType.DATE, is_required):
            return None
        if (is_ambiguous := match_ambiguous_centuries(distinct)[indices]).any():
            index = int(is_ambiguous.argmax())
            raise AmbiguousColumnError(
                f"Column {name!r} has {cells[index].as_py()!r} in row {self.row_numbers[index]}, whose century is "
                f"ambiguous. Write the years with four digits, or add the column to {{{self.skip_option}}}.",
                **dict.fromkeys([self.skip_option]),
            )
        if alternatives:
            index = int((is_valid & (dates != alternatives[0])).argmax())
            raise AmbiguousColumnError(
                f"Column {name!r} has {cells[index].as_py()!r} in row {self.row_numbers[index]}, and no date "
                "shows whether the day or the month comes first. Set {date_order} to 'dmy' or 'mdy'.",
                date_order=None,
            )
        return dates

    def _check_cells(
        self, name: Hashable, cells: pa.Array, is_valid: BoolArray, column_type: ColumnType, is_required: bool
    ) -> bool:
        """Return true if every cell is valid, and false if so many are not that the column is text; else raise."""
        invalid = np.flatnonzero(~is_valid & cells.is_valid().to_numpy(zero_copy_only=False))
        if not invalid.size:
            return True
        is_date = column_type is ColumnType.DATE
        problem = (
            f"Column {name!r} has {cells[invalid[0]].as_py()[:40]!r} in row {self.row_numbers[invalid[0]]}, "
            f"which is not a {'date' if is_date else 'number'}"
        ) + f" ({invalid.size:,} invalid cells in all)" * (invalid.size > 1)
        invalid_cells = cells.take(invalid)
        are_few = 4 * invalid.size <= is_valid.sum() or pc.count_distinct(invalid_cells).as_py() <= 3
        contradicts_option = (
            self.date_order if is_date else self.decimal and match_cells(invalid_cells, NUMBER_PATTERN).all()
        )
        if contradicts_option or (invalid.size < is_valid.sum() and (are_few or is_required)):
            raise AmbiguousColumnError(
                f"{problem}. Correct it, add it to {{missing}}, or add the column to {{{self.skip_option}}}.",
                **dict.fromkeys(["missing", self.skip_option]),
            )
        self.notes.append(f"Kept as text: {problem}.")
        return False


def to_text_array(cells: pa.Array, codes: Sequence[MissingCode] = ()) -> ExtensionArray:
    """Convert cells to unescaped, NFC-normalised strings."""
    if is_ascii(cells):
        return unescape_text(mask_missing_text(cells, codes)).to_pandas().array
    encoded = cells.dictionary_encode()  # normalisation is slow, so it is applied once per distinct value
    labels = unescape_text(mask_missing_text(encoded.dictionary, codes)).to_pandas().str.normalize("NFC")
    return pa.array(labels, TEXT_TYPE).take(encoded.indices).to_pandas().array


def _sample_cells(cells: pa.Array) -> pa.Array:
    return cells.take(np.arange(0, len(cells), len(cells) // SAMPLE_SIZE + 1))


def _mask_missing_words(cells: pa.Array) -> pa.Array:
    """Replace the cells that are missing among numbers or dates, such as "none" and "?", with nulls."""
    return mask_cells(cells, match_cells(cells, MISSING_PATTERN))


def _drop_missing_cells(cells: pa.Array) -> pa.Array:
    return _mask_missing_words(cells.drop_null()).drop_null()


def _infer_decimal_marks(columns: Iterable[pa.Array]) -> set[str]:
    """Return the decimal marks of the numeric columns that are valid with only one."""
    samples = (column[:SAMPLE_SIZE] for column in columns)
    pattern = f"{NUMBER_PATTERN}|{MISSING_PATTERN}"
    numeric = (sample for sample in samples if match_cells(sample, pattern).mean() > 0.8)
    marks = (numbers.infer_decimal_mark(numbers.normalize_number_strings(sample)[0]) for sample in numeric)
    return set(filter(None, marks))


def _parse_booleans(cells: pa.Array) -> BoolArray | ExtensionArray | None:
    """Parse "true" and "false" in any letter case. Return `None` if a cell is neither."""
    encoded = cells.dictionary_encode()
    labels = _mask_missing_words(encoded.dictionary)
    if not match_cells(labels.drop_null(), _BOOLEAN_PATTERN).all():
        return None
    flags = labels.cast(pa.bool_()).take(encoded.indices)
    values = flags.to_numpy(zero_copy_only=False)
    return pd.array(values, dtype="boolean") if flags.null_count else values
