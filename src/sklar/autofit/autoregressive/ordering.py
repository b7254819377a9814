"""The variables of a table's network, and the order in which they are sampled."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from sklar.autofit.autoregressive.conditional import create_independent_conditional
from sklar.copulas.base import Copula
from sklar.joint.autoregressive.network import Network
from sklar.joint.autoregressive.variables import CODE_COUNT, Variable
from sklar.margins import Margin
from sklar.schema.column import Column
from sklar.schema.constraints.base import Constraint
from sklar.schema.constraints.tie import Tie

_MIN_SEGMENT_COUNT, _MAX_SEGMENT_COUNT = 4, 14
# Columns whose missing fractions differ by less than this count as equally complete.
_MISSING_FRACTION_RESOLUTION = 0.02


def create_network_template(
    columns: Sequence[Column],
    margins: Mapping[Hashable, Margin],
    constraints: Sequence[Constraint],
    row_count: int,
) -> Network:
    """Order the columns, and give each that no constraint determines an independent conditional.

    Complete columns come first, so that few missing values lie before observed ones. Among equally complete columns,
    labels precede numbers and coarse columns precede fine ones.
    """
    segment_count = int(np.clip(0.6 * np.cbrt(row_count), _MIN_SEGMENT_COUNT, _MAX_SEGMENT_COUNT))
    variables = {
        column.name: Variable(margins[column.name], np.empty(0))
        if column.schema.is_nominal
        else Variable.from_margin(margins[column.name], segment_count)
        for column in columns
    }
    names = [column.name for column in sorted(columns, key=_compute_sort_key)]
    dependents = {rule.dependent for rule in constraints}
    names = _delay_dependents(_order_ties(names, constraints, columns), constraints)
    conditionals = [None if name in dependents else create_independent_conditional() for name in names]
    return Network(names, [variables[name] for name in names], conditionals, constraints)


def move_copula_first(template: Network, copula: Copula, copula_names: Sequence[Hashable]) -> Network:
    """Return the template in which `copula` joins the columns `copula_names`, and the others follow them."""
    names = [*copula_names, *(name for name in template.names if name not in copula_names)]
    indices = list(map(template.names.index, names))
    conditionals = [None] * len(copula_names) + [
        template.conditionals[k] for k in indices[len(copula_names) :]
    ]
    return Network(
        names, [template.variables[k] for k in indices], conditionals, template.constraints, copula
    )


def _compute_sort_key(column: Column) -> tuple[int, bool, int]:
    missing_level = round(np.isnan(column.values).mean() / _MISSING_FRACTION_RESOLUTION)
    distinct_count = len(column.frequencies)
    # Many labels cost less time and less error as a predictor than as a target.
    has_many_labels = column.schema.is_nominal and distinct_count > CODE_COUNT
    return missing_level, not column.schema.is_nominal, -distinct_count if has_many_labels else distinct_count


def _order_ties(
    names: list[Hashable], constraints: Sequence[Constraint], columns: Sequence[Column]
) -> list[Hashable]:
    """Put each tie's indicator before its columns, and the coarser of those first: the finer can take its values."""
    distinct_counts = {column.name: len(column.frequencies) for column in columns}
    for tie in constraints:
        if isinstance(tie, Tie):
            coarse, fine = sorted(tie.inequality.columns, key=distinct_counts.__getitem__)
            for name, successor in (coarse, fine), (tie.indicator, coarse):
                if names.index(name) > names.index(successor):
                    names.remove(name)
                    names.insert(names.index(successor), name)
    return names


def _delay_dependents(names: list[Hashable], constraints: Sequence[Constraint]) -> list[Hashable]:
    """Move each dependent column to just after the last of the columns that determine it."""
    inputs = {
        rule.dependent: set(rule.columns) - {rule.dependent}
        for rule in constraints
        if rule.dependent is not None
    }
    ordered: list[Hashable] = []
    for name in names:
        ordered += [name] * (name not in inputs)
        while ready := [
            dependent
            for dependent, needs in inputs.items()
            if dependent not in ordered and needs <= set(ordered)
        ]:
            ordered += ready
    if circular := [name for name in names if name not in ordered]:
        raise ValueError(
            f"The constraints determine the columns {circular} from one another: drop one of them."
        )
    return ordered
