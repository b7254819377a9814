"""The records in which scores are returned."""

from collections.abc import Hashable
from typing import NamedTuple


class Score(NamedTuple):
    """A score, and its `ideal`: the expected score of new rows from the real distribution."""

    value: float
    ideal: float


class MarginScore(NamedTuple):
    """The distance between a column's real and synthetic distributions, and its fractions of missing cells."""

    column: Hashable
    value: float
    ideal: float
    real_missing: float
    synthetic_missing: float


class PairScore(NamedTuple):
    """The distance between a pair's real and synthetic contingency tables, and Cramér's V of each."""

    first: Hashable
    second: Hashable
    value: float
    ideal: float
    real_association: float
    synthetic_association: float


class UtilityScore(NamedTuple):
    """R² on real rows of a predictor of `target` trained on synthetic rows (`value`) or on real ones (`ideal`)."""

    target: Hashable
    value: float
    ideal: float
