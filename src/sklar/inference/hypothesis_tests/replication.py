"""Planning and running the replicates of a resampling test, and its result."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sklar.copulas.base import Copula
from sklar.core.validation import validate_integer
from sklar.inference.fit import export_scalars
from sklar.numerics.parallel.jobs import run_replicates
from sklar.numerics.parallel.threads import raise_if_cancelled
from sklar.numerics.types import FloatArray, FloatOrArray
from sklar.results import Result, Table
from sklar.values import frozen

DEFAULT_REPLICATE_COUNT = 1000

_MIN_PLANNED_REPLICATE_COUNT = 99
_MAX_REPLICATE_COUNT = 10**6
_MAX_BATCH_SIZE = 20  # replicates per task, to amortise scheduling
_MIN_SUBSAMPLE_SIZE = 1000
# Costs are in approximate microseconds. They are estimated from the problem's size and never measured, so that a
# seed always gives the same result.
_TARGET_COST = 1e7
_MAX_COST = 1e8


@frozen
class HypothesisTest(Result):
    """The result of a resampling test.

    Args:
        title: The name of the test.
        statistic: The observed test statistic.
        null: The statistic's replicates under the null hypothesis, of shape `(replicates,)`.
        n: The number of rows that were tested.
        notes: Messages about dropped rows, ties and failed replicates.
        model: After `gof`, the copula that the rows were compared with.
    """

    title: str
    statistic: float
    null: FloatArray
    n: int
    notes: Sequence[str] = ()
    model: Copula | None = None

    @property
    def replicates(self) -> int:
        """The number of replicates."""
        return self.null.size

    @property
    def pvalue(self) -> float:
        """The fraction of the statistics, including the observed one, that are at least as large as it."""
        return (1 + int(np.count_nonzero(self.null >= self.statistic * (1 - 1e-12)))) / (1 + self.replicates)

    def tables(self) -> list[Table]:
        """Tabulate the statistic and the p-value.

        Returns:
            One table of one row.
        """
        row = [self.statistic, self.pvalue, self.n, self.replicates]
        is_minimal = self.pvalue * (1 + self.replicates) < 1.5
        notes = ["No replicate was as large, so the p-value is an upper bound."] * is_minimal + [*self.notes]
        return [Table(self.title, ["statistic", "p-value", "rows", "replicates"], [row], notes)]

    def to_dict(self) -> dict[str, Any]:
        """Export the test as values that `json.dumps` accepts.

        Returns:
            The `tables`, and the attributes `statistic`, `pvalue`, `n` and `replicates`.
        """
        names = ("statistic", "pvalue", "n", "replicates")
        return super().to_dict() | export_scalars({name: getattr(self, name) for name in names})


def plan_replicates(
    table: FloatArray, replicates: int | None, estimate_cost: Callable[[int], float], rng: np.random.Generator
) -> tuple[FloatArray, int, list[str]]:
    """Return the rows to use, the number of replicates, and a note if the rows are a subsample.

    `estimate_cost(row_count)` is the cost of one replicate. An explicit `replicates` is run on all rows.
    """
    if replicates is not None:
        return table, validate_replicate_count(replicates), []
    row_count, min_count = len(table), _MIN_PLANNED_REPLICATE_COUNT
    while row_count > _MIN_SUBSAMPLE_SIZE and 2 * min_count * estimate_cost(row_count) > _TARGET_COST:
        row_count = max(row_count * 3 // 4, _MIN_SUBSAMPLE_SIZE)
    if min_count * estimate_cost(row_count) > _MAX_COST:
        raise ValueError(
            f"Even {min_count} replicates would take several minutes on {table.shape[1]} columns: "
            "test fewer columns, or pass replicates= to run it regardless."
        )
    count = int(np.clip(_TARGET_COST / estimate_cost(row_count), min_count, DEFAULT_REPLICATE_COUNT))
    if row_count == len(table):
        return table, count, []
    note = f"To save time, {row_count:,} of the {len(table):,} rows were drawn at random; replicates= uses them all."
    return table[np.sort(rng.choice(len(table), row_count, replace=False))], count, [note]


def validate_replicate_count(replicates: int) -> int:
    """Return the `replicates` argument as an integer in its range."""
    return validate_integer(replicates, "replicates", 10, _MAX_REPLICATE_COUNT)


def collect_replicates(
    replicate: Callable[[np.random.Generator], FloatOrArray], count: int, rng: np.random.Generator, label: str
) -> tuple[FloatArray, list[str]]:
    """Run `count` replicates. Return the results, and a note if some raised `ValueError` or gave NaN."""
    batch_size = min(_MAX_BATCH_SIZE, math.ceil(count / 50))

    def try_replicate(rng: np.random.Generator) -> FloatOrArray | ValueError:
        raise_if_cancelled()
        try:
            with np.errstate(all="ignore"):
                return replicate(rng)
        except ValueError as error:
            return error

    batches = run_replicates(
        lambda rng: [try_replicate(rng) for _ in range(batch_size)], math.ceil(count / batch_size), rng, label
    )
    outcomes = [outcome for batch in batches for outcome in batch][:count]
    results = [value for value in outcomes if not isinstance(value, ValueError) and not np.isnan(value).any()]
    if (failure_count := count - len(results)) > count / 2:
        reason = next((value for value in outcomes if isinstance(value, ValueError)), "The result was NaN.")
        raise ValueError(f"{failure_count} of {count} replicates failed. {reason}")
    return np.array(results), [
        f"{failure_count} replicates failed and were left out."
    ] if failure_count else []
