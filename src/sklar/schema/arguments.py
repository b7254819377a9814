"""Arguments that name columns."""

from collections.abc import Hashable, Iterable
from typing import Any

_MAX_LISTED_NAMES = 20


def to_list(items: object) -> list[Any]:
    """Convert `None`, one item or an iterable to a list. A string is one item."""
    if isinstance(items, str) or not isinstance(items, Iterable):
        return [] if items is None else [items]
    return list(items)


def validate_column_names(names: Iterable[Hashable], known: Iterable[Hashable], argument: str) -> None:
    """Raise `ValueError` if one of `names`, which came from `argument`, is not in `known`."""
    known = list(known)
    for name in names:
        if name not in known:
            listing = ", ".join(map(repr, known[:_MAX_LISTED_NAMES])) + ", ..." * (
                len(known) > _MAX_LISTED_NAMES
            )
            raise ValueError(f"{argument} names {name!r}, which is not among the columns {listing}.")
