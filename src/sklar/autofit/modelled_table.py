"""A table whose margins and rules are known, and whose dependence is still to be fitted."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from sklar.autofit.autoregressive.ordering import create_network_template
from sklar.inference.margin_fit.result import MarginChoice
from sklar.joint.autoregressive.network import Network
from sklar.numerics.types import FloatArray, IntArray
from sklar.schema.column import Column
from sklar.schema.constraints.base import Constraint

_MAX_TRAINING_CELLS, _MIN_TRAINING_ROWS, _MAX_TRAINING_ROWS = 1_500_000, 2000, 150_000


@dataclass(frozen=True)
class ModelledTable:
    """The input of structure selection.

    Attributes:
        columns: All modelled columns, with the hidden indicators of ties.
        choices: Their margins.
        constraints: The rules between them.
        numeric: The columns that a copula may join. The others are then modelled given these.
    """

    columns: Sequence[Column]
    choices: Sequence[MarginChoice]
    constraints: Sequence[Constraint]
    numeric: list[Column]

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return self.columns[0].values.size

    @property
    def training_row_count(self) -> int:
        """The number of rows to which a network is fitted."""
        limit = np.clip(_MAX_TRAINING_CELLS // len(self.columns), _MIN_TRAINING_ROWS, _MAX_TRAINING_ROWS)
        return min(self.row_count, int(limit))

    @property
    def numeric_names(self) -> list[Hashable]:
        """The names of `numeric`."""
        return [column.name for column in self.numeric]

    @property
    def has_joint_restriction(self) -> bool:
        """Whether a rule restricts two or more of `numeric` without determining a column."""
        names = set(self.numeric_names)
        return any(
            rule.dependent is None and len(names.intersection(rule.columns)) > 1 for rule in self.constraints
        )

    def create_template(self, row_count: int) -> Network:
        """Return the network of independent columns, with splines that suit `row_count` rows."""
        margins = {choice.column: choice.margin for choice in self.choices}
        return create_network_template(self.columns, margins, self.constraints, row_count)

    def stack_values(self, network: Network, rows: IntArray) -> FloatArray:
        """Return the values of `rows` in the order of `network`, with shape `(dim, rows)`."""
        return network.stack_values({column.name: column.values[rows] for column in self.columns})
