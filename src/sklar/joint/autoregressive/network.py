"""The joint distribution as a product of conditionals."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from sklar.copulas.base import Copula
from sklar.core.intervals import IntervalData
from sklar.joint.autoregressive.conditional import Conditional
from sklar.joint.autoregressive.variables import Variable
from sklar.numerics.types import FloatArray
from sklar.schema.constraints.base import Constraint, Interval
from sklar.schema.constraints.equations import EquationSystem, find_equation_systems
from sklar.schema.constraints.formulas import ProductRule
from sklar.schema.constraints.tie import Tie
from sklar.values import Value, frozen


@frozen
class Network(Value):
    """A Bayesian network whose variables are listed in sampling order.

    Args:
        names: The name of each variable, to which `constraints` refer.
        variables: The margins and encodings.
        conditionals: Each variable's distribution given earlier ones. It is `None` for a column of `copula`, for
            the dependent column of a constraint, and for a variable that is always given.
        constraints: Rules that truncate each conditional to the values that can still satisfy them.
        copula: The copula of the first `copula.dim` variables, or `None`.
    """

    names: Sequence[Hashable]
    variables: Sequence[Variable]
    conditionals: Sequence[Conditional | None]
    constraints: Sequence[Constraint] = ()
    copula: Copula | None = None

    def __post_init__(self) -> None:
        self._set_fields(**{name: tuple(value) for name, value in self._state().items() if name != "copula"})
        if not self.copula_dim <= len(set(self.names)) == len(self.variables) == len(self.conditionals):
            raise ValueError("names, variables and conditionals must have one entry for each variable.")
        if not all(isinstance(variable, Variable) for variable in self.variables):
            raise ValueError("variables must hold only Variable objects.")
        for index, conditional in enumerate(self.conditionals):
            if conditional:
                if not all(type(parent) is int and 0 <= parent < index for parent in conditional.parents):
                    raise ValueError(f"The parents of variable {index} must precede it.")
                conditional.check_parents([self.variables[parent] for parent in conditional.parents])
        if unknown := {name for rule in self.constraints for name in rule.columns}.difference(self.names):
            raise ValueError(f"constraints name the unknown columns {sorted(map(str, unknown))}.")

    @property
    def dim(self) -> int:
        """The number of variables."""
        return len(self.variables)

    @property
    def copula_dim(self) -> int:
        """The number of leading variables that `copula` joins."""
        return self.copula.dim if self.copula else 0

    @cached_property
    def constraints_by_variable(self) -> list[list[Constraint]]:
        """The constraints that involve each variable."""
        return [[rule for rule in self.constraints if name in rule.columns] for name in self.names]

    @cached_property
    def equation_systems(self) -> dict[Hashable, EquationSystem]:
        """The formulas that must be solved together, by the name of each variable that they involve."""
        return {name: system for system in find_equation_systems(self.constraints) for name in system.columns}

    @cached_property
    def ties(self) -> dict[Hashable, Tie]:
        """The constraint that defines each hidden variable, by the variable's name."""
        return {rule.indicator: rule for rule in self.constraints if isinstance(rule, Tie)}

    def list_inputs(self, index: int) -> list[int]:
        """List the variables from which a constraint computes the one with `index`, if any does."""
        name = self.names[index]
        rules = [rule for rule in self.constraints_by_variable[index] if rule.dependent == name]
        return [self.names.index(other) for rule in rules for other in rule.columns if other != name]

    def stack_values(self, columns: Mapping[Hashable, FloatArray]) -> FloatArray:
        """Stack encoded columns as `(dim, *rows)`, with the hidden variables derived and NaN for absent columns."""
        missing = np.full(next(iter(columns.values())).shape, np.nan)
        values = {name: columns.get(name, missing) for name in self.names}
        return np.array(
            [self.ties[n].compute_indicator(values) if n in self.ties else values[n] for n in self.names]
        )

    def compute_feasible_intervals(
        self, index: int, get_range: Callable[[int], Interval], row_count: int
    ) -> IntervalData | None:
        """Bound a variable by its constraints, given the closed range of each other variable. `None` is no bound."""
        if not (rules := self.constraints_by_variable[index]):
            return None
        ranges = {name: get_range(self.names.index(name)) for rule in rules for name in rule.columns}
        lower, upper = ({name: ends[side] for name, ends in ranges.items()} for side in (0, 1))
        low, high = np.full(row_count, -np.inf), np.full(row_count, np.inf)
        for rule in rules:
            start, stop = rule.compute_bounds(self.names[index], lower, upper)
            low, high = np.fmax(low, start), np.fmin(high, stop)
        return None if np.isneginf(low).all() and np.isposinf(high).all() else IntervalData(low, high)

    def find_ancestors(self, indices: Iterable[int]) -> list[int]:
        """List the variables that a sweep must visit to draw or weigh those with `indices`, in sampling order."""
        required = set(indices)
        # A constraint can reject a row at a later variable, which then informs on all that precede it.
        required.update(index for index, rules in enumerate(self.constraints_by_variable) if rules)
        for index in reversed(range(self.dim)):
            if index in required and (conditional := self.conditionals[index]):
                required.update(conditional.parents)
        leading = sorted((index for index in required if index < self.copula_dim), key=self._get_sort_key)
        if self.copula and leading:
            order = self.copula.folded.get_sampling_order(leading)
            leading = order[: max(map(order.index, leading)) + 1]
        return [*leading, *sorted(index for index in required if index >= self.copula_dim)]

    def _get_sort_key(self, index: int) -> tuple[float, int]:
        """Put a product's coarse factors first: given the product, few values of a fine factor would divide it."""
        is_factor = any(isinstance(rule, ProductRule) for rule in self.constraints_by_variable[index])
        return self.variables[index].knots.size if is_factor else np.inf, index
