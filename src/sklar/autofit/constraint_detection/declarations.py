"""The rules that a user declares or switches off, resolved against the table and checked in every row."""

import math
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from sklar.autofit.constraint_detection import lookups
from sklar.autofit.constraint_detection.dependencies import DependencyGraph
from sklar.autofit.constraint_detection.formula_fitting import calibrate_formula, list_error_limits
from sklar.autofit.constraint_detection.inequalities import Edge
from sklar.autofit.constraint_detection.parsing import Statement, parse_statement
from sklar.autofit.constraint_detection.table import SearchTable
from sklar.core.errors import OptionError
from sklar.numerics.types import IntArray
from sklar.schema.constraints.base import Constraint
from sklar.schema.constraints.formulas import Formula, LinearRule, ProductRule
from sklar.schema.constraints.indicators import Equivalence, Indicator, IndicatorRule, OneHot
from sklar.schema.field_validation import TIME_TYPES

#: The `constraints` argument of `sklar.fit`.
type ConstraintOption = bool | str | Constraint | Iterable[str | Constraint] | None

# A number that is added to a time counts seconds, days, hours, minutes or weeks.
_SECONDS_PER_UNIT = (1, 86_400, 3600, 60, 604_800)


class Declarations:
    """The parsed `constraints` argument. Its equations and lookups are added to `graph`."""

    def __init__(self, table: SearchTable, graph: DependencyGraph, option: ConstraintOption) -> None:
        self._table, self._graph = table, graph
        self.is_detection_enabled = option is not False
        #: Whether each declared inequality is strict.
        self.edges: dict[Edge, bool] = {}
        self.disabled_edges = set[Edge]()
        self.indicator_rules: list[IndicatorRule] = []
        self._disabled_columns = set[frozenset[Hashable]]()
        for text in dict.fromkeys(_list_texts(option)):
            try:
                self._add_text(text)
            except OptionError as error:
                raise error.add_context(f"Cannot use {text!r} in constraints") from None
            except ValueError as error:
                raise ValueError(f"Cannot use {text!r} in constraints: {error}") from None

    def is_disabled(self, rule: Constraint) -> bool:
        """Test whether a rule on the same columns was switched off."""
        return frozenset(rule.columns) in self._disabled_columns

    def includes(self, rule: Constraint) -> bool:
        """Test whether a rule of the same kind was declared on these columns or more."""
        return any(
            type(own) is type(rule) and set(rule.columns) <= set(own.columns) for own in self.indicator_rules
        )

    def _add_text(self, text: str) -> None:
        if text.split() == ["not", "all"]:
            self.is_detection_enabled = False
            return
        negation = re.match(r"\s*not\b", text)
        statement = parse_statement(text[negation.end() :] if negation else text)
        indices = [self._find_column(name) for name in statement.names]
        if negation and statement.kind == "inequality":
            self.disabled_edges.update(pairwise(indices))
        elif negation:
            self._disabled_columns.add(frozenset(self._table.names[k] for k in indices))
        elif statement.kind == "inequality":
            self._add_inequality(statement, indices)
        elif statement.kind == "lookup":
            self._add_lookup(indices[0], indices[1:])
        elif statement.kind in ("linear", "product"):
            self._add_formula(statement, indices)
        else:
            self._add_indicator_rule(statement, indices)

    def _find_column(self, name: str) -> int:
        names = list(map(str, self._table.names))
        if name not in names:
            raise ValueError(f"{name!r} is not among the modelled columns.")
        if self._table.columns[index := names.index(name)].intervals is not None:
            raise ValueError(f"column {name!r} is censored, so its true values are unknown.")
        return index

    def _add_inequality(self, statement: Statement, indices: Sequence[int]) -> None:
        columns = [self._table.columns[k] for k in indices]
        if columns[0].schema.is_nominal or len({(c.schema.type, c.schema.labels) for c in columns}) > 1:
            raise ValueError("an inequality needs ordered columns of one type, with the same labels if any.")
        is_broken = np.zeros(self._table.row_count, bool)
        for position, low in enumerate(columns):
            for offset, high in enumerate(columns[position + 1 :], position + 1):
                is_strict = any(statement.is_strict[position:offset])
                is_broken |= low.values >= high.values if is_strict else low.values > high.values
        _reject_violations(np.flatnonzero(is_broken))
        for edge, is_strict in zip(pairwise(indices), statement.is_strict, strict=True):
            self.edges[edge] = is_strict or self.edges.get(edge, False)

    def _add_lookup(self, output: int, keys: Sequence[int]) -> None:
        table = self._table
        self._choose_output([output, *keys], 1)
        if len(keys) > 1 and math.prod(table.distinct_counts[list(keys)].tolist()) > lookups.MAX_CELL_COUNT:
            raise ValueError(f"its keys have over {lookups.MAX_CELL_COUNT:,} combinations of values.")
        self._find_complete_rows([output, *keys])
        cells = lookups.tabulate_cells(table, output, keys)
        _reject_violations(cells.conflicts)
        if not lookups.can_store_values(table, output):
            raise OptionError(
                f"the model would store values of {table.names[output]!r} that fewer than "
                f"{lookups.MIN_SHARED_COUNT} rows share. To allow that, make the column nominal with {{schema}}.",
                schema=None,
            )
        if np.unique(cells.outputs).size < table.distinct_counts[output]:
            raise ValueError(
                f"some values of {table.names[output]!r} occur only in rows where a key is missing."
            )
        self._graph.add_function(lookups.create_lookup(table, output, keys, cells))

    def _add_formula(self, statement: Statement, indices: Sequence[int]) -> None:
        table = self._table
        if labels := [table.names[k] for k in indices if table.is_label[k]]:
            raise ValueError(f"arithmetic needs numbers, dates or times, but {labels[0]!r} holds labels.")
        position = self._choose_output(indices, len(indices) if statement.step is None else 1)
        column = table.columns[indices[position]]
        rows, values = self._find_complete_rows(indices), table.select_complete(indices)
        fits = []
        for rule in self._solve_equation(statement, indices, position):
            limits = list_error_limits(column, rule.step, values[column.name])[-1]
            with np.errstate(all="ignore"):
                fits.append((rows[~(np.abs(values[column.name] - rule.evaluate(values)) <= limits)], rule))
        violations, rule = min(fits, key=lambda fit: fit[0].size)
        _reject_violations(violations)
        self._graph.add_function(calibrate_formula(rule, column, values))

    def _solve_equation(
        self, statement: Statement, indices: Sequence[int], position: int
    ) -> Iterator[Formula]:
        """Solve for the column at `position`, in each unit that numbers beside times may have."""
        table = self._table
        inputs = [table.names[k] for k in indices]
        output, step = inputs.pop(position), statement.step or table.steps[indices[position]]
        is_time = np.array([table.columns[k].schema.type in TIME_TYPES for k in indices])
        is_linear = statement.kind == "linear"
        for unit in _SECONDS_PER_UNIT if is_linear and is_time.any() else (1,):
            weights = np.where(is_time, 1, unit) * np.array(statement.weights)
            pivot, others = weights[position], (-np.delete(weights, position) / weights[position]).tolist()
            if is_linear:
                yield LinearRule(output, inputs, others, statement.constant * unit / pivot, step)
            else:
                yield ProductRule(output, inputs, others, math.pow(statement.constant, 1 / pivot), step)

    def _choose_output(self, indices: Sequence[int], option_count: int) -> int:
        """Return the position of the first of the leading `option_count` columns that can depend on the others."""
        for position, output in enumerate(indices[:option_count]):
            if self._graph.can_add(output, (k for k in indices if k != output)):
                return position
        raise ValueError(
            f"earlier rules already determine {self._table.names[indices[0]]!r}, or determine its inputs from it."
        )

    def _add_indicator_rule(self, statement: Statement, indices: Sequence[int]) -> None:
        indicators = [
            self._create_indicator(k, value) for k, value in zip(indices, statement.values, strict=True)
        ]
        columns = [self._table.columns[k].values for k in indices]
        true_counts = np.sum([row == i.value for row, i in zip(columns, indicators, strict=True)], axis=0)
        false_counts = np.sum([~np.isnan(row) for row in columns], axis=0) - true_counts
        if statement.kind == "equivalence":
            self.indicator_rules.append(Equivalence(indicators))
            is_broken = (true_counts > 0) & (false_counts > 0)
        else:
            self.indicator_rules.append(OneHot(indicators, statement.kind == "one_hot"))
            is_broken = (true_counts > 1) | (false_counts == len(indices)) & (statement.kind == "one_hot")
        _reject_violations(np.flatnonzero(is_broken))

    def _create_indicator(self, index: int, value: object) -> Indicator:
        schema = self._table.columns[index].schema
        if value is None:
            value = True if schema.type == "boolean" else 1
        code = 0.0 if schema.type == "duration" and value == 0 else float(schema.encode(value))
        if not math.isfinite(code) or (self._table.is_label[index] and code < 0):
            raise ValueError(f"column {schema.name!r} has no value {value!r}.")
        return self._table.create_indicator(index, code)

    def _find_complete_rows(self, indices: Sequence[int]) -> IntArray:
        rows = np.flatnonzero(
            ~np.logical_or.reduce([np.isnan(self._table.columns[k].values) for k in indices])
        )
        if not rows.size:
            raise ValueError("no row has a value in all of its columns.")
        return rows


def _list_texts(option: ConstraintOption) -> list[str]:
    if option is None or isinstance(option, bool):
        return []
    is_collection = isinstance(option, Iterable) and not isinstance(option, str | bytes | dict)
    items = list(option) if is_collection and isinstance(option, Iterable) else [option]
    if invalid := [item for item in items if not isinstance(item, str | Constraint)]:
        raise ValueError(
            f"constraints must be True, False or rules such as 'low <= high', not {invalid[0]!r}."
        )
    return list(map(str, items))


def _reject_violations(rows: IntArray) -> None:
    if rows.size:
        raise ValueError(
            f"the data break it in {rows.size:,} row{'s' * (rows.size > 1)}, first in row {rows[0] + 1}."
        )
