"""Regular expressions for text cells, in RE2 syntax, and their application to whole Arrow columns."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sklar.numerics.types import Array, BoolArray, IntArray

TEXT_TYPE = pa.large_string()
HEAD_CELL_COUNT = 100  # the cells on which an operation is tried before it is applied to a whole column

MISSING_TOKENS = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
# Among numbers or dates more tokens are unambiguous, in any letter case: "None" can be a category, but not a number.
MISSING_PATTERN = (
    r"(?i:|n[./]?a\.?|#n/a|#nv|<na>|[-+]?nan|nat|null|\\n|none|nil|missing|unknown|\?+|\.{1,3}|[-–—]+)"
)

# Any cell that looks like a number, with either decimal mark.
NUMBER_PATTERN = (
    r"(?i:[-+−–(]? ?[$€£¥]? ?-?(?:[.,]?\p{Nd}[\p{Nd}.,'’\p{Zs}]*(?:e[-+−]?\d+)?|inf|infinity) ?[$€£¥%]?[-)]?)"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATES = (
    r"\d{4}-\d\d",
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    r"\d\d?/\d\d?/\d\d",
    r"\d\d\.\d\d\.\d\d",
    rf"\d\d?\.?[- ]{_MONTH}[- ]\d\d(?:\d\d)?",
    rf"{_MONTH}[- ](?:\d\d?,? )?\d{{4}}",
)
_TIME = r"[T ] *\d\d?:\d\d[\d:.]* ?(?:[ap]m|z|utc|[-+]\d\d(?::?\d\d)?)?"
DATE_PATTERN = rf"(?i:(?:{'|'.join(_DATES)})(?:{_TIME})?)"

# Text that a spreadsheet would evaluate or reformat, or that `read_table` would parse as missing.
_NEEDS_ESCAPE = rf"(?s:'*(?:[\t\r\n].*|\s*[-+=@].*|0\d+|{'|'.join(filter(None, MISSING_TOKENS))}))"


def match_cells(cells: pa.Array, pattern: str) -> BoolArray:
    """Return a mask of the cells that match `pattern` in full. A null does not match."""
    is_match = pc.match_substring_regex(cells, f"^(?:{pattern})$")
    return is_match.fill_null(False).to_numpy(zero_copy_only=False)


def match_labels(cells: pa.Array, pattern: str) -> BoolArray:
    """Compute `match_cells` once per distinct value, which is faster if values repeat."""
    labels = cells.unique()
    matches = labels.filter(match_cells(labels, pattern))
    return pc.is_in(cells, matches).to_numpy(zero_copy_only=False) if matches else np.zeros(len(cells), bool)


def contains_any(cells: pa.Array, characters: Iterable[str]) -> bool:
    """Return whether any cell has one of the ASCII `characters`. This is far faster than a match per cell."""
    text = view_bytes(cells).tobytes()
    return any(ord(character) in text for character in characters)


def replace_character(cells: pa.Array, old: str, new: str) -> pa.Array:
    """Replace one ASCII character with another. The offsets stay valid, so this is far faster than Arrow's kernel."""
    cells = pa.concat_arrays([cells])  # otherwise a slice would share the bytes of other cells
    validity, offsets, text = cells.buffers()
    replaced = pa.py_buffer(text.to_pybytes().replace(old.encode(), new.encode()))
    return pa.Array.from_buffers(cells.type, len(cells), [validity, offsets, replaced])


def flag_filled_cells(cells: pa.Array) -> BoolArray:
    """Return a mask of the cells of a `TEXT_TYPE` array that have any bytes."""
    offsets = view_offsets(cells)
    return offsets[1:] > offsets[:-1]


def is_ascii(cells: pa.Array) -> bool:
    """Return whether every cell is ASCII."""
    return bool(view_bytes(cells).min(initial=0) >= 0)


def cast_cells(cells: pa.Array, data_type: pa.DataType) -> pa.Array | None:
    """Cast `cells` to `data_type`, or return `None` if any is invalid."""
    with suppress(pa.ArrowInvalid):
        cells[:HEAD_CELL_COUNT].cast(data_type)  # each invalid cell makes a cast slower
        return cells.cast(data_type)
    return None


def mask_cells(cells: pa.Array, mask: BoolArray) -> pa.Array:
    """Replace the cells under `mask` with nulls."""
    return pc.if_else(mask, None, cells) if mask.any() else cells


def trim_cells(cells: pa.Array) -> pa.Array:
    """Strip surrounding whitespace, and replace nulls with "". Return `cells` itself if it can have neither."""
    may_have_whitespace = view_bytes(cells).min(initial=127) <= ord(" ")
    cells = pc.utf8_trim_whitespace(cells) if may_have_whitespace else cells
    return cells.fill_null("") if cells.null_count else cells


def escape_text(cells: pa.Array) -> pa.Array:
    """Prefix an apostrophe to text that needs escaping. A signed number such as the label -1 does not."""
    mask = match_cells(cells, _NEEDS_ESCAPE) & ~match_cells(cells, r"[-+]\d+(?:\.\d+)?")
    return pc.if_else(mask, pc.utf8_replace_slice(cells, 0, 0, "'"), cells) if mask.any() else cells


def escape_formulas(cells: pa.Array) -> pa.Array:
    """Prefix an apostrophe only to text that a spreadsheet could evaluate as a formula."""
    mask = match_cells(cells, r"(?s)\s*[-+=@].+") & ~match_cells(cells, NUMBER_PATTERN)
    return pc.if_else(mask, pc.utf8_replace_slice(cells, 0, 0, "'"), cells) if mask.any() else cells


def unescape_text(cells: pa.Array) -> pa.Array:
    """Invert `escape_text`."""
    if not contains_any(cells, "'"):
        return cells
    mask = match_cells(cells, f"'{_NEEDS_ESCAPE}")
    return pc.if_else(mask, pc.utf8_slice_codeunits(cells, 1), cells) if mask.any() else cells


def view_bytes(cells: pa.Array) -> Array:
    """Return the concatenated UTF-8 of `cells` without copying, as signed bytes: non-ASCII ones are negative."""
    cells = cells if cells.type == TEXT_TYPE else cells.cast(TEXT_TYPE)
    if not len(cells) or not (text_buffer := cells.buffers()[2]):
        return np.empty(0, np.int8)
    offsets = view_offsets(cells)
    return np.frombuffer(text_buffer, np.int8)[offsets[0] : offsets[-1]]


def view_offsets(cells: pa.Array) -> IntArray:
    """Return the byte offset of each cell of a `TEXT_TYPE` array, and of its end, without copying."""
    return np.frombuffer(cells.buffers()[1], np.int64, len(cells) + 1, 8 * cells.offset)
