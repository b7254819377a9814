"""Detection of inequalities between columns, and their arrangement in chains."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

import numpy as np

from sklar.autofit.constraint_detection.inequality_evidence import estimate_violation_count, screen_pairs
from sklar.autofit.constraint_detection.table import SearchTable
from sklar.numerics.types import BoolArray
from sklar.schema.constraints.inequality import Inequality
from sklar.schema.constraints.lattice import round_up

# Without a rule, ties are about as frequent as the smallest gap. None against this many has a probability of 3%.
_MIN_SMALLEST_GAP_COUNT = 5

#: The indices of the lesser and of the greater column.
type Edge = tuple[int, int]


def detect_inequalities(
    table: SearchTable, declared: Mapping[Edge, bool], is_excluded: Callable[[Edge], bool] | None
) -> list[Inequality]:
    """Join declared and detected inequalities into chains that cover their transitive closure.

    Args:
        table: The columns.
        declared: Whether each declared inequality is strict.
        is_excluded: Tests whether an inequality is switched off or redundant. `None` switches detection off.
    """
    edges = dict(declared)
    precedes = np.eye(len(table.names), dtype=bool)
    for low, high in edges:
        if precedes[high, low]:
            raise ValueError(
                f"constraints orders {table.names[low]!r} and {table.names[high]!r} in both directions. "
                "Declare their equality with ==."
            )
        precedes |= np.outer(precedes[:, low], precedes[high])
    if is_excluded:
        pairs, required = screen_pairs(table)
        for low, high in pairs:
            if precedes[low, high] or precedes[high, low] or is_excluded((low, high)):
                continue
            a, b = table.select_complete((low, high)).values()
            if (a > b).any() or estimate_violation_count(a, b, required) <= required:
                continue
            # Where a column between two others is missing, the data need not obey the implied inequality.
            implied = np.outer(precedes[:, low], precedes[high]) & ~precedes
            if not any(
                (table.columns[i].values > table.columns[j].values).any() for i, j in np.argwhere(implied)
            ):
                precedes |= implied
                smallest_gap_count = np.count_nonzero(b <= round_up(a, table.steps[high], is_strict=True))
                edges[low, high] = bool((a < b).all() and smallest_gap_count >= _MIN_SMALLEST_GAP_COUNT)
    return _create_chains(table, edges, precedes)


def _create_chains(table: SearchTable, edges: Mapping[Edge, bool], precedes: BoolArray) -> list[Inequality]:
    rules = [(chain, [edges[edge] for edge in pairwise(chain)]) for chain in _cover_with_chains(precedes)]
    # A strict inequality between the ends of a chain of weak ones does not follow from it.
    rules += [
        ([low, high], [True])
        for (low, high), is_strict in edges.items()
        if is_strict
        and not any(
            low in chain and high in chain and any(flags[chain.index(low) : chain.index(high)])
            for chain, flags in rules
        )
    ]
    return [
        Inequality([table.names[k] for k in chain], flags, [table.steps[k] for k in chain])
        for chain, flags in rules
    ]


def _cover_with_chains(precedes: BoolArray) -> Iterator[list[int]]:
    """Yield maximal chains of the partial order until every comparable pair lies in one."""
    is_comparable, depths = precedes | precedes.T, precedes.sum(axis=0)
    is_covered = np.eye(len(precedes), dtype=bool)
    for low, high in np.argwhere(precedes).tolist():
        if is_covered[low, high]:
            continue
        chain, can_join = [low, high], is_comparable[low] & is_comparable[high]
        can_join[chain] = False
        while can_join.any():
            chain.append(int(can_join.argmax()))
            can_join &= is_comparable[chain[-1]]
            can_join[chain[-1]] = False
        is_covered[np.ix_(chain, chain)] = True
        yield sorted(chain, key=depths.__getitem__)
