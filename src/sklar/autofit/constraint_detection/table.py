"""The columns under search, with the subsample on which candidate rules are screened."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import IntEnum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sklar.numerics.types import FloatArray, IntArray
from sklar.schema.column import Column
from sklar.schema.constraints.base import format_number
from sklar.schema.constraints.formulas import Formula
from sklar.schema.constraints.indicators import Indicator
from sklar.schema.constraints.lattice import round_down, round_up
from sklar.schema.constraints.lookup import Lookup
from sklar.schema.field_validation import LABEL_TYPES

_SAMPLE_SIZE = 3000
_INDEPENDENT_SAMPLE_SIZE = 10_000

#: A rule that computes a dependent column.
type Function = Formula | Lookup


class Priority(IntEnum):
    """The order in which kinds of function claim their dependent columns."""

    #: A total or a product: no weight is negative.
    POSITIVE_FORMULA = auto()
    SINGLE_KEY_LOOKUP = auto()
    #: A difference, a remainder or a ratio.
    SIGNED_FORMULA = auto()
    PAIR_LOOKUP = auto()
    #: A formula that simulated inputs would make round more than the data do, such as the inverse of a rounded one.
    LOSSY_FORMULA = auto()


class Candidate(NamedTuple):
    """A function that holds on the subsample.

    Attributes:
        rank: Candidates are tried in increasing order of it.
        output: The index of the dependent column.
        inputs: The indices of the other columns.
        confirm: Fits the rule to all rows, and returns `None` if it fails there or may be due to chance.
        search_again: Finds a replacement that avoids the given columns, if `inputs` would close a cycle.
    """

    rank: tuple[float, ...]
    output: int
    inputs: tuple[int, ...]
    confirm: Callable[[], Function | None]
    search_again: Callable[[set[int]], Candidate | None] = lambda excluded: None


class SearchTable:
    """Encoded columns, which the search refers to by index."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = list(columns)
        self.names = [column.name for column in columns]
        self.indices = {name: index for index, name in enumerate(self.names)}
        self.row_count = columns[0].values.size
        self.distinct_counts = np.array([len(column.frequencies) for column in columns])
        self.is_label = np.array([column.schema.type in LABEL_TYPES for column in columns])
        #: The columns that a detected rule may involve. The recorded value of a censored cell is not its value.
        self.searchable = [
            index
            for index, column in enumerate(columns)
            if column.intervals is None and self.distinct_counts[index] > 1
        ]
        self.steps = [
            1.0 if is_label else _infer_step(column)
            for column, is_label in zip(columns, self.is_label, strict=True)
        ]
        rows = np.random.default_rng(0).choice(
            self.row_count, min(self.row_count, _SAMPLE_SIZE), replace=False
        )
        #: Random rows, in shape `(columns, rows)`.
        self.sample = np.array([column.values[rows] for column in columns])
        self._codes: dict[int, IntArray] = {}

    @cached_property
    def independent_sample(self) -> dict[Hashable, FloatArray]:
        """Rows in which each column is drawn from its observed values, independently of the others."""
        rng = np.random.default_rng(0)
        return {
            column.name: column.frequencies.quantile(rng.random(_INDEPENDENT_SAMPLE_SIZE))
            for column in self.columns
            if len(column.frequencies)
        }

    def select_complete(
        self, indices: Iterable[int], from_sample: bool = False
    ) -> dict[Hashable, FloatArray]:
        """Return the columns with `indices` by name, in the rows where all of them are observed."""
        values = {self.names[k]: self.sample[k] if from_sample else self.columns[k].values for k in indices}
        is_missing = np.logical_or.reduce([np.isnan(row) for row in values.values()])
        return {name: row[~is_missing] for name, row in values.items()} if is_missing.any() else values

    def encode_ranks(self, index: int) -> IntArray:
        """Return each row's index among the column's distinct values, or -1 where it is missing."""
        if index not in self._codes:
            column = self.columns[index]
            ranks = column.frequencies.values.searchsorted(column.values)
            self._codes[index] = np.where(np.isnan(column.values), -1, ranks).astype(np.int32)
        return self._codes[index]

    def create_indicator(self, index: int, value: float) -> Indicator:
        """Return the condition that column `index` has the encoded `value`."""
        column, schema = self.columns[index], self.columns[index].schema
        if self.is_label[index]:
            literal = repr(schema.labels[int(value)])
        elif schema.is_number or not value:
            literal = format_number(value)
        else:
            literal = repr(schema.format_value(value))
        values = column.frequencies.values
        side = int((values >= value).all()) - int((values <= value).all())
        return Indicator(column.name, value, literal, self.steps[index], side)


def _infer_step(column: Column) -> float:
    """Return the schema's step if the values are its multiples, and otherwise the step of the values."""
    step, values = column.schema.step, column.frequencies.values
    if not values.size or step == 0:
        return 0.0
    if step is not None and np.array_equal(round_up(values, step), round_down(values, step)):
        return step
    return column.frequencies.step
