"""Parsing the columns of a frame for `sklar.fit`, where text that is not numbers or dates is labels."""

from collections.abc import Sequence

import pandas as pd

from sklar.schema.codecs.times import decode_durations, decode_times, encode_durations
from sklar.schema.conversion import FrameParser
from sklar.schema.declarations import Declaration
from sklar.schema.dtypes import describe_dtype, normalize_storage
from sklar.schema.identifiers import MAX_FEW_LABEL_COUNT
from sklar.schema.inference import count_labels
from sklar.schema.missing import MissingCode, mask_missing_labels, mask_missing_numbers
from sklar.schema.patterns import MISSING_TOKENS
from sklar.schema.text_columns import SAMPLE_SIZE, AmbiguousColumnError

_TIME_OF_DAY_PATTERN = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_DURATION_PATTERN = rf"-?\d+ days?(?:,? \+?{_TIME_OF_DAY_PATTERN})?"


def parse_frame_column(
    values: pd.Series,
    parser: FrameParser,
    codes: Sequence[MissingCode],
    declaration: Declaration,
    is_required: bool,
) -> pd.Series:
    """Parse a column of text and mask the missing-value `codes`. Masked NumPy integers become floats.

    Raises:
        AmbiguousColumnError: As `FrameParser.parse_column` does.
    """
    values = normalize_storage(values)
    own_type = describe_dtype(values)[0]
    if own_type == "number":
        return (mask_missing_labels if values.dtype == object else mask_missing_numbers)(values, codes)
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = mask_missing_labels(values, codes)
        return parser.parse_dates(values) if declaration.type == "datetime" else values
    if own_type != "nominal":
        return values
    if declaration.type in ("nominal", "ordinal") or (declaration.labels and declaration.type is None):
        return mask_missing_labels(values, codes)
    try:
        parsed = parser.parse_column(values, codes, is_required)
    except AmbiguousColumnError as error:
        if declaration.type or is_required or "missing" not in error.options:
            raise
        if not _has_repeated_labels(values):
            hint = " If it holds labels, give it the type 'nominal' in {schema}."
            raise AmbiguousColumnError(error.template + hint, **error.options, schema=None) from None
        parser.notes.append(f"Kept {values.name!r} as labels: it has few distinct values, and some are text.")
        parsed = values
    if parsed is not values and parsed.count():
        return parsed
    # Where nothing is a number, a word such as "none" is a label.
    labels = mask_missing_labels(values, codes if parsed is values else [*codes, *MISSING_TOKENS])
    return labels if declaration.type else _parse_times(labels)


def _has_repeated_labels(values: pd.Series) -> bool:
    """Distinguish labels such as "1", "2" and "3+" from numbers with a typing error, which occurs once."""
    counts = count_labels(values)[1]
    return bool(counts.size <= MAX_FEW_LABEL_COUNT and counts.min() > 1)


def _parse_times(values: pd.Series) -> pd.Series:
    """Parse text such as "13:45" or "2 days 01:00:00". Any other column is returned as it is."""
    observed = values.dropna()
    for pattern, decode, dtype in (
        (_TIME_OF_DAY_PATTERN, decode_times, "time"),
        (_DURATION_PATTERN, decode_durations, "timedelta64[us]"),
    ):
        parts = (observed.iloc[:SAMPLE_SIZE], observed)
        if len(observed) and all(part.astype("str").str.fullmatch(pattern).all() for part in parts):
            return pd.Series(decode(encode_durations(values), dtype, None), name=values.name)
    return values
