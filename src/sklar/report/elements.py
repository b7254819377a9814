"""The elements of a report page."""

from collections.abc import Sequence
from dataclasses import dataclass

from sklar.results import Table

MAX_TABLE_ROWS = 40


@dataclass(frozen=True)
class EmbeddedImage:
    """An image as a data URI, its alternative text, and its size in CSS pixels."""

    data_uri: str
    description: str
    width: int
    height: int


@dataclass(frozen=True)
class Gallery:
    """Images that share a caption."""

    images: Sequence[EmbeddedImage]
    caption: str


type Block = str | Table | Gallery


@dataclass(frozen=True)
class Section:
    """Paragraphs, tables and galleries. The page's summary repeats `finding`, highlighted if `caution` is set."""

    title: str
    finding: str
    blocks: Sequence[Block]
    caution: bool = False
