"""Detection and tabulation of columns that one or two others determine."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from sklar.autofit.constraint_detection.significance import compute_required_evidence, estimate_crossing_count
from sklar.autofit.constraint_detection.table import Candidate, Priority, SearchTable
from sklar.numerics.types import FloatArray, IntArray
from sklar.schema.constraints.lattice import find_shortest_decimal, round_down
from sklar.schema.constraints.lookup import Lookup

#: A lookup stores a number only if this many rows share it.
MIN_SHARED_COUNT = 3
#: The greatest number of cells in a lookup from several columns.
MAX_CELL_COUNT = 1_000_000

# An ordered column with more distinct values can determine another only as a step function.
_MAX_LEVEL_COUNT = 64
_MIN_ROWS_PER_CELL = 2
# A function of a key changes between rows sorted by that key at most this often, relative to an independent column.
_MAX_CHANGE_RATIO = 0.6
# The cells of the subsample that the screening of pairs of keys may compare.
_PAIR_SCREENING_BUDGET = 3e8
# The probability, for independent keys, of the combinations that no row has and whose values are thus a guess.
_MAX_UNSEEN_MASS = 0.25


class Cells(NamedTuple):
    """The distinct combinations of key values in increasing order, in the rows where the output is observed too.

    Attributes:
        keys: For each key, the rank of its value in each cell.
        outputs: The rank of the output's value in the first row of each cell.
        counts: The number of rows in each cell.
        conflicts: The indices of the rows whose output differs from that of their cell.
    """

    keys: tuple[IntArray, ...]
    outputs: IntArray
    counts: IntArray
    conflicts: IntArray


def find_lookup_candidates(table: SearchTable) -> Iterator[Candidate]:
    """Yield the lookups from one key or two that hold on the subsample."""
    outputs = np.array([k for k in table.searchable if can_store_values(table, k)], int)
    if not outputs.size:
        return
    ranks = {k: _rank_sample(table, k) for k in table.searchable}
    output_ranks = np.array([ranks[k] for k in outputs], np.int16).T.copy()
    change_rates = np.array([_compute_change_rate(ranks[k]) for k in outputs])
    coarse = [k for k in table.searchable if table.distinct_counts[k] <= _MAX_LEVEL_COUNT]
    pairs = sorted(combinations(coarse, 2), key=lambda pair: pair[1] - pair[0])
    pairs = pairs[: int(_PAIR_SCREENING_BUDGET / output_ranks.size)]
    for group in ([(k,) for k in table.searchable], pairs):
        required = compute_required_evidence(len(group) * outputs.size)
        for keys in group:
            first, last = ranks[keys[0]], ranks[keys[-1]]
            cells = np.where((first < 0) | (last < 0), -1, first * (last.max() + 1) + last)
            for output in outputs[_screen_outputs(cells, output_ranks, change_rates)].tolist():
                if output not in keys:
                    confirm = partial(_confirm_lookup, table, output, keys, required)
                    yield Candidate(_rank_lookup(table, output, keys), output, keys, confirm)


def can_store_values(table: SearchTable, index: int) -> bool:
    """Test whether a column's values are labels, or are each shared by enough rows to disclose no individual's."""
    return bool(table.is_label[index] or (table.columns[index].frequencies.counts >= MIN_SHARED_COUNT).all())


def tabulate_cells(table: SearchTable, output: int, keys: Sequence[int]) -> Cells:
    """Group the rows by their values of `keys`."""
    output_ranks, *key_ranks = (table.encode_ranks(k) for k in (output, *keys))
    rows = np.flatnonzero(np.minimum.reduce([output_ranks, *key_ranks]) >= 0)
    shape = table.distinct_counts[list(keys)]
    cells, output_ranks = (
        np.ravel_multi_index([ranks[rows] for ranks in key_ranks], shape),
        output_ranks[rows],
    )
    counts = np.bincount(cells)
    outputs = np.zeros(counts.size, np.intp)
    outputs[cells[::-1]] = output_ranks[::-1]
    seen = np.flatnonzero(counts)
    return Cells(
        np.unravel_index(seen, shape), outputs[seen], counts[seen], rows[outputs[cells] != output_ranks]
    )


def create_lookup(table: SearchTable, output: int, keys: Sequence[int], cells: Cells) -> Lookup:
    """Extend `cells` to a total function, in which an unseen combination takes the most common output."""
    thresholds, positions = [], []
    for key, ranks in zip(keys, cells.keys, strict=True):
        values = table.columns[key].frequencies.values
        if table.columns[key].schema.is_nominal:
            thresholds.append(np.arange(values[-1]))
            positions.append(values[ranks].astype(np.intp))
            continue
        seen, position = np.unique(ranks, return_inverse=True)
        is_start = np.diff(cells.outputs) != 0 if len(keys) == 1 else np.ones(seen.size - 1, bool)
        gaps = np.c_[values[seen[:-1]], values[seen[1:]]][is_start]
        thresholds.append(np.array([_choose_threshold(low, high, table.steps[key]) for low, high in gaps]))
        positions.append(np.r_[0, is_start.cumsum()][position])
    outputs = np.full([row.size + 1 for row in thresholds], np.bincount(cells.outputs, cells.counts).argmax())
    outputs[tuple(positions)] = cells.outputs
    return Lookup(
        table.names[output],
        [table.names[key] for key in keys],
        thresholds,
        [table.steps[key] for key in keys],
        table.columns[output].frequencies.values[outputs],
    )


def _choose_threshold(low: float, high: float, step: float) -> float:
    """Separate two consecutive values of a key at a round number, which is no individual's value."""
    threshold = find_shortest_decimal(low, high)
    return float(round_down(threshold, step, is_strict=threshold == high))


def _rank_sample(table: SearchTable, index: int) -> IntArray:
    values = table.sample[index]
    return np.where(np.isnan(values), -1, np.unique(values, return_inverse=True)[1])


def _compute_change_rate(ranks: IntArray) -> float:
    """Return the probability that two random rows have different values."""
    counts = np.bincount(ranks[ranks >= 0])
    return 1 - float(counts @ counts) / max(int(counts.sum()), 1) ** 2


def _screen_outputs(cells: IntArray, output_ranks: IntArray, change_rates: FloatArray) -> IntArray:
    """Find the outputs that are constant within each cell, and change seldom between consecutive cells."""
    order = np.argsort(cells)[np.count_nonzero(cells < 0) :]
    ranks = output_ranks[order]
    is_observed = (ranks[1:] >= 0) & (ranks[:-1] >= 0)
    is_change = (ranks[1:] != ranks[:-1]) & is_observed
    passed = np.flatnonzero(~is_change[np.diff(cells[order]) == 0].any(axis=0))
    limits = _MAX_CHANGE_RATIO * change_rates[passed] * is_observed[:, passed].sum(axis=0)
    return passed[is_change[:, passed].sum(axis=0) <= limits]


def _rank_lookup(table: SearchTable, output: int, keys: Sequence[int]) -> tuple[float, ...]:
    """Prefer one key, complete keys, labels, and coarse keys, so that zip gives state and state gives region."""
    return (
        Priority.SINGLE_KEY_LOOKUP if len(keys) == 1 else Priority.PAIR_LOOKUP,
        -min(table.columns[key].observed_count for key in keys),
        not table.columns[keys[0]].schema.is_nominal,
        math.prod(table.distinct_counts[list(keys)]),
        -output,
    )


def _confirm_lookup(table: SearchTable, output: int, keys: Sequence[int], required: float) -> Lookup | None:
    cells = tabulate_cells(table, output, keys)
    # A value that occurs only where a key is missing could never be simulated.
    if cells.conflicts.size or np.unique(cells.outputs).size < table.distinct_counts[output]:
        return None
    if len(keys) > 1:
        evidence = _compute_pair_evidence(cells)
    elif table.columns[keys[0]].schema.is_nominal and cells.counts.size > 2:
        evidence = _compute_grouping_evidence(cells.outputs, cells.counts)
    else:
        evidence = _compute_step_evidence(cells)
    evidence = min(evidence, estimate_crossing_count(np.bincount(cells.outputs, cells.counts)))
    return create_lookup(table, output, keys, cells) if evidence > required else None


def _compute_grouping_evidence(outputs: IntArray, counts: IntArray) -> float:
    """Bound the evidence that an output is constant in groups of `counts` rows, against independence."""
    if counts.sum() < _MIN_ROWS_PER_CELL * counts.size:
        return 0.0
    rates = np.bincount(outputs, counts) / counts.sum()
    # A group's second row matches its first by chance, and each further row at most as often as the mode occurs.
    return -float(
        (counts > 1).sum() * np.log(rates @ rates) + np.maximum(counts - 2, 0).sum() * np.log(rates.max())
    )


def _compute_step_evidence(cells: Cells) -> float:
    """Return the evidence for a function of an ordered key."""
    starts = np.flatnonzero(np.r_[True, np.diff(cells.outputs) != 0])
    outputs, cell_count = cells.outputs[starts], cells.counts.size
    is_coarse = cell_count <= min(_MAX_LEVEL_COUNT, cells.counts.sum() / MIN_SHARED_COUNT)
    # The logarithm of the number of ways to place the steps.
    log_choice_count = -np.log(cell_count) - special.betaln(cell_count - starts.size + 1, starts.size)
    if np.unique(outputs).size == outputs.size:  # monotone
        counts = np.add.reduceat(cells.counts, starts)
        evidence = _compute_grouping_evidence(outputs, counts) - log_choice_count
        # A threshold that can move between many values avoids half of the crossings.
        return min(evidence, estimate_crossing_count(counts) / (1 if is_coarse else 2))
    if is_coarse:
        return _compute_grouping_evidence(cells.outputs, cells.counts)
    # Rows with the same value of a fine key may be one individual's, so each value counts once.
    lengths = np.diff(np.r_[starts, cell_count])
    # Noise about a boundary also makes runs, but each further value continues one with a probability near 1/2.
    run_evidence = (lengths[1:-1].min() - 1) * (lengths.size - 2) * math.log(2)
    return min(_compute_grouping_evidence(outputs, lengths) - log_choice_count, run_evidence)


def _compute_pair_evidence(cells: Cells) -> float:
    """Return the lesser evidence that one key determines the output within each value of the other."""
    total = cells.counts.sum()
    seen_mass = np.prod(
        [np.bincount(ranks, cells.counts)[ranks] / total for ranks in cells.keys], axis=0
    ).sum()
    if seen_mass < 1 - _MAX_UNSEEN_MASS:
        return 0.0
    evidence = []
    for ranks in cells.keys:
        order = np.argsort(ranks, kind="stable")
        limits = np.flatnonzero(np.r_[True, np.diff(ranks[order]) != 0, True])
        groups = (order[start:stop] for start, stop in pairwise(limits))
        evidence.append(sum(_compute_grouping_evidence(cells.outputs[k], cells.counts[k]) for k in groups))
    return min(evidence)
