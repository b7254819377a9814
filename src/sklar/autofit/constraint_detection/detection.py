"""The constraints of a table: those that the user declares, and those that hold in every row beyond chance."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from sklar.autofit.constraint_detection.declarations import ConstraintOption, Declarations
from sklar.autofit.constraint_detection.dependencies import DependencyGraph
from sklar.autofit.constraint_detection.formulas import find_formula_candidates
from sklar.autofit.constraint_detection.indicators import detect_equivalences, detect_one_hot_groups
from sklar.autofit.constraint_detection.inequalities import Edge, detect_inequalities
from sklar.autofit.constraint_detection.lookups import find_lookup_candidates
from sklar.autofit.constraint_detection.table import Candidate, SearchTable
from sklar.schema.column import Column
from sklar.schema.constraints.base import Constraint, Rows
from sklar.schema.constraints.indicators import Equivalence, IndicatorRule, OneHot

__all__ = ["ConstraintOption", "detect_constraints"]


def detect_constraints(
    columns: Sequence[Column], declared: ConstraintOption = True
) -> tuple[Constraint, ...]:
    """Find the rules that hold in every row where their columns are observed.

    Args:
        columns: The encoded columns, with NaN for missing values.
        declared: The `constraints` argument of `sklar.fit`: `True` or `None` to detect rules, `False` for none, or
            rules to add, as text or as constraints. "not" before a rule switches it off, and "not all" leaves
            only the declared ones.

    Returns:
        The rules. No column is the dependent of two of them, or depends on itself.

    Raises:
        ValueError: If a declared rule is malformed, names an unknown column, or is broken by the data.
    """
    table = SearchTable(columns)
    graph = DependencyGraph(table)
    declarations = Declarations(table, graph, declared)
    if not declarations.is_detection_enabled:
        inequalities = detect_inequalities(table, declarations.edges, None)
        return *graph.functions.values(), *declarations.indicator_rules, *inequalities

    groups = list(detect_one_hot_groups(table))
    group_columns = [
        set(rule.columns) for rule in (*groups, *declarations.indicator_rules) if len(rule.columns) > 2
    ]

    def is_within_group(candidate: Candidate) -> bool:
        names = {table.names[k] for k in (candidate.output, *candidate.inputs)}
        return any(names <= group for group in group_columns)

    declared_outputs = set(graph.functions)
    graph.add_candidates([*find_formula_candidates(table), *find_lookup_candidates(table)], is_within_group)
    functions = graph.functions
    simulated = graph.simulate_rows() if functions else {}

    def is_excluded(edge: Edge) -> bool:
        low, high = (table.names[k] for k in edge)
        is_implied = (low in functions or high in functions) and not (simulated[low] > simulated[high]).any()
        return is_implied or edge in declarations.disabled_edges

    indicator_rules = _drop_implied([*groups, *detect_equivalences(table)], set(functions), simulated)
    return (
        *(
            functions[name]
            for name in table.names
            if name in functions
            and (name in declared_outputs or not declarations.is_disabled(functions[name]))
        ),
        *declarations.indicator_rules,
        *(
            rule
            for rule in indicator_rules
            if not (declarations.is_disabled(rule) or declarations.includes(rule))
        ),
        *detect_inequalities(table, declarations.edges, is_excluded),
    )


def _drop_implied(
    rules: Iterable[IndicatorRule], dependents: set[Hashable], simulated: Rows
) -> Iterator[Constraint]:
    """Drop the rules, and the members of equivalences, that hold in `simulated` owing to the functions alone."""
    pairs = set[frozenset[Hashable]]()
    for rule in rules:
        if isinstance(rule, OneHot):
            if rule.is_exhaustive:
                pairs.add(frozenset(rule.columns))
            if dependents.isdisjoint(rule.columns) or not rule.is_satisfied(simulated).all():
                yield rule
            continue
        kept = [indicator for indicator in rule.indicators if indicator.name not in dependents]
        for indicator in rule.indicators:
            if indicator.name in dependents and not any(
                np.all(Equivalence([indicator, other]).is_satisfied(simulated)) for other in kept
            ):
                kept.append(indicator)
        if len(kept) > 1 and frozenset(indicator.name for indicator in kept) not in pairs:
            yield Equivalence([indicator for indicator in rule.indicators if indicator in kept])
