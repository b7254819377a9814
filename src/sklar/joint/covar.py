"""CoVaR: the risk of a loss while one column is in distress."""

from collections.abc import Hashable
from typing import Literal, get_args, override

import numpy as np
from numpy.typing import ArrayLike

from sklar.copulas.conditioning.columns import ColumnResolver
from sklar.core.validation import validate_choice, validate_probability
from sklar.joint.distribution import Joint
from sklar.joint.losses import ColumnWeights, LossFunction
from sklar.joint.risk import Risk
from sklar.joint.table_model import TableModel
from sklar.numerics.types import FloatOrArray, Seed
from sklar.results import Result, Table
from sklar.values import frozen

type DistressKind = Literal["beyond", "at"]

_BENCHMARK_LEVELS = [0.158655, 0.841345]  # one standard deviation from the mean, for a normal column


@frozen
class CoVaR(Result):
    """The risk of a loss while a column is in distress, and while it is in its benchmark state.

    Args:
        distressed: The risk under distress. Its `expected_shortfall` is the CoES.
        benchmark: The risk in the benchmark state.
        conditions: The descriptions of both states.
    """

    distressed: Risk
    benchmark: Risk
    conditions: tuple[str, str]

    @property
    def value(self) -> FloatOrArray:
        """The CoVaR: the value at risk under distress."""
        return self.distressed.value_at_risk

    @property
    def delta(self) -> FloatOrArray:
        """The ΔCoVaR: the increase of the value at risk from the benchmark state to distress."""
        return self.value - self.benchmark.value_at_risk

    @override
    def tables(self) -> list[Table]:
        columns = {
            "level": [f"{level:.10g}" for level in np.ravel(self.distressed.level)],
            "CoVaR": self.value,
            "stderr": self.distressed.value_at_risk_stderr,
            "benchmark VaR": self.benchmark.value_at_risk,
            "ΔCoVaR": self.delta,
            "CoES": self.distressed.expected_shortfall,
        }
        rows = list(zip(*(np.ravel(column).tolist() for column in columns.values()), strict=True))
        notes = [
            f"The benchmark is {self.conditions[1]}; stderr is Monte Carlo error.",
            *self.distressed.notes,
        ]
        return [Table(f"Risk of the loss given {self.conditions[0]}", list(columns), rows, notes)]


def compute_covar(
    model: Joint | TableModel,
    column: Hashable,
    q: float,
    weights: ColumnWeights | None = None,
    level: ArrayLike = 0.99,
    *,
    kind: DistressKind = "beyond",
    loss: LossFunction | None = None,
    n: int | None = None,
    rng: Seed = None,
) -> CoVaR:
    """Estimate the value at risk of a loss given that `column` is in distress, and its increase over a benchmark.

    Args:
        model: The distribution of the rows.
        column: The name or position of the column in distress.
        q: The probability of the quantile that defines distress: 0.05 for the lower tail, or 0.95 for the upper.
        weights: The weights of the columns in the loss, as in `Joint.risk`.
        level: The level of the value at risk, or a list of them.
        kind: "beyond" conditions on the tail beyond the quantile, against the central 68% (after Girardi and Ergün
            2013). "at" conditions on the quantile itself, against the median (Adrian and Brunnermeier 2016).
        loss: Instead of `weights`, a function of a table of rows.
        n: The number of rows to simulate in each state.
        rng: A seed or a NumPy generator. The default is a fixed seed.

    Returns:
        The CoVaR as `value`, the ΔCoVaR as `delta`, and the full risk in both states.

    Raises:
        ValueError: If `q` is 0.5 or not in (0, 1), `column` does not hold numbers, or as in `Joint.risk`.
    """
    validate_choice(kind, "kind", get_args(DistressKind.__value__))
    if validate_probability(q, "q") == 0.5:
        raise ValueError("q must select a tail, as 0.05 and 0.95 do, not 0.5.")
    names = tuple(model.names or range(model.dim))
    name = names[ColumnResolver(model.dim, names).resolve_index(column, "column")]
    if isinstance(model, TableModel) and not model.schema[name].is_number:
        raise ValueError(f"column must hold numbers, but {name!r} does not: use risk(given=...).")
    value, median, low, high = np.ravel(model.quantile([q, 0.5, *_BENCHMARK_LEVELS], columns=[name])).tolist()
    states: tuple[object, object] = value, median
    conditions = f"{name} = {value:.4g}", f"{name} = {median:.4g}"
    if kind == "beyond":
        states = (value, None) if q > 0.5 else (None, value), (low, high) if low < high else median
        conditions = f"{name} {'>' if q > 0.5 else '≤'} {value:.4g}", f"{name} from {low:.4g} to {high:.4g}"
    distressed, benchmark = (model.risk(weights, level, {name: state}, n, rng, loss=loss) for state in states)
    return CoVaR(distressed, benchmark, conditions)
