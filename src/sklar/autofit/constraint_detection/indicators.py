"""Detection of one-hot groups, and of columns that are zero exactly when another condition holds."""

from collections.abc import Iterator, Sequence

import numpy as np

from sklar.autofit.constraint_detection.significance import (
    compute_required_evidence,
    estimate_crossing_count,
    estimate_overlap_rate,
)
from sklar.autofit.constraint_detection.table import SearchTable
from sklar.numerics.types import BoolArray, FloatArray
from sklar.schema.constraints.indicators import Equivalence, OneHot

# Only this many of a column's most frequent labels are tried as conditions.
_MAX_LABEL_COUNT = 12

#: A column's index and one of its values.
type Condition = tuple[int, float]


def detect_equivalences(table: SearchTable) -> Iterator[Equivalence]:
    """Yield the groups of columns that are zero in the same rows, with any labels that mark those rows."""
    zeros = [(k, 0.0) for k in table.searchable if not table.is_label[k] and _has_zero(table, k)]
    conditions = zeros + [
        (k, float(counts.values[position]))
        for k in table.searchable
        if zeros and table.is_label[k]
        for counts in [table.columns[k].frequencies]
        for position in np.argsort(-counts.counts, kind="stable")[:_MAX_LABEL_COUNT]
    ]
    is_true, is_false = _evaluate_on_sample(table, conditions)
    mismatch_counts = is_true[: len(zeros)] @ is_false.T + is_false[: len(zeros)] @ is_true.T
    required = compute_required_evidence(len(zeros) * len(conditions))
    grouped = set[int]()
    for first in range(len(zeros)):
        group = [first]
        for other in np.flatnonzero(mismatch_counts[first] == 0).tolist() if first not in grouped else ():
            if (
                other <= first
                or other in grouped
                or conditions[other][0] in (conditions[k][0] for k in group)
            ):
                continue
            evidence = [_compute_agreement_evidence(table, conditions[k], conditions[other]) for k in group]
            if min(evidence) >= 0 and max(evidence) > required:
                group.append(other)
        if len(group) > 1:
            grouped.update(group)
            yield Equivalence([table.create_indicator(*conditions[k]) for k in group])


def detect_one_hot_groups(table: SearchTable) -> Iterator[OneHot]:
    """Yield groups of two-valued columns of which exactly one, or at most one, is active in each row."""
    binary = [k for k in table.searchable if table.distinct_counts[k] == 2]
    positions = {index: position for position, index in enumerate(binary)}
    # A number is active at its greater value. Labels have no such order, so the rarer one is tried first.
    conditions = [(k, _find_active_value(table, k, 0)) for k in binary]
    conditions += [(k, _find_active_value(table, k, 1)) for k in binary if table.is_label[k]]
    is_true = _evaluate_on_sample(table, conditions)[0]
    is_exclusive = is_true @ is_true.T == 0
    is_free = np.ones(len(conditions), bool)
    required = compute_required_evidence(len(conditions) ** 2)
    for seed in range(len(conditions)):
        if not is_free[seed]:
            continue
        members = _grow_group(table, conditions, seed, is_exclusive, is_free)
        # The dummies of one category are usually adjacent, and rare ones of another may be exclusive by chance.
        members.sort(key=lambda member: positions[conditions[member][0]])
        breaks = np.flatnonzero(np.diff([positions[conditions[member][0]] for member in members]) > 1) + 1
        runs = [run.tolist() for run in np.split(np.array(members), breaks)]
        if len(runs) > 1 and not _is_exhaustive(table, [conditions[member] for member in members]):
            runs = _drop_unsupported_runs(table, conditions, runs, seed, required)
        group = [conditions[member] for run in runs for member in run]
        if len(group) > 1 and _compute_exclusion_evidence(table, group) > required * max(len(runs) - 1, 1):
            is_free[[member for run in runs for member in run]] = False
            yield OneHot(
                [table.create_indicator(*condition) for condition in group], _is_exhaustive(table, group)
            )


def _has_zero(table: SearchTable, index: int) -> bool:
    return table.columns[index].schema.type != "datetime" and 0 in table.columns[index].frequencies.values


def _find_active_value(table: SearchTable, index: int, preference: int) -> float:
    counts = table.columns[index].frequencies
    order = np.argsort(counts.counts[::-1], kind="stable") if table.is_label[index] else (0, 1)
    return float(counts.values[::-1][order[preference]])


def _evaluate_on_sample(table: SearchTable, conditions: Sequence[Condition]) -> tuple[FloatArray, FloatArray]:
    """Return matrices that are 1 where each condition is true, and where it is false. A missing value is neither."""
    values = table.sample[[index for index, _ in conditions]]
    is_true = values == np.array([value for _, value in conditions])[:, None]
    return is_true.astype(np.float32), (~is_true & ~np.isnan(values)).astype(np.float32)


def _evaluate_complete(table: SearchTable, conditions: Sequence[Condition]) -> BoolArray:
    """Evaluate each condition in the rows where all their columns are observed."""
    values = table.select_complete(index for index, _ in conditions)
    return np.array([values[table.names[index]] == value for index, value in conditions])


def _compute_agreement_evidence(table: SearchTable, first: Condition, second: Condition) -> float:
    """Return the evidence that two conditions are equivalent, or -1 if they differ in some row."""
    a, b = _evaluate_complete(table, (first, second))
    if (a != b).any():
        return -1.0
    return estimate_crossing_count(np.array([a.sum(), (~a).sum()], float)) if a.size else 0.0


def _grow_group(
    table: SearchTable,
    conditions: Sequence[Condition],
    seed: int,
    is_exclusive: BoolArray,
    is_free: BoolArray,
) -> list[int]:
    """Add the conditions that exclude all members in every row, starting with the columns after the seed's."""
    index, value = conditions[seed]
    members, can_join = [seed], is_exclusive[seed] & is_free
    is_active = table.columns[index].values == value
    for other in sorted(
        np.flatnonzero(can_join).tolist(), key=lambda k: (conditions[k][0] - index) % len(table.names)
    ):
        column, other_value = conditions[other]
        if can_join[other] and all(conditions[member][0] != column for member in members):
            is_true = table.columns[column].values == other_value
            if not (is_true & is_active).any():
                members.append(other)
                is_active |= is_true
                can_join &= is_exclusive[other]
    return members


def _drop_unsupported_runs(
    table: SearchTable, conditions: Sequence[Condition], runs: list[list[int]], seed: int, required: float
) -> list[list[int]]:
    """Keep the seed's run, and those that would often overlap with the others if they were independent."""
    counts = [
        sum(np.count_nonzero(table.columns[conditions[k][0]].values == conditions[k][1]) for k in run)
        for run in runs
    ]
    return [
        run
        for run, count in zip(runs, counts, strict=True)
        if seed in run or count * (sum(counts) - count) / table.row_count > required
    ]


def _is_exhaustive(table: SearchTable, group: Sequence[Condition]) -> bool:
    return bool(_evaluate_complete(table, group).any(axis=0).all())


def _compute_exclusion_evidence(table: SearchTable, group: Sequence[Condition]) -> float:
    is_true = _evaluate_complete(table, group)
    if not is_true.size:
        return 0.0
    rates = np.clip(is_true.mean(axis=1), 1e-12, 1 - 1e-12)
    # If the rates add to 1, rows with no active column are as many as the overlaps, and are violations too.
    return is_true.shape[1] * estimate_overlap_rate(rates) * (2 if is_true.any(axis=0).all() else 1)
