"""The risk measures and return periods of `TableModel`."""

from numpy.typing import ArrayLike

from sklar.joint.autoregressive.probability import estimate_return_period
from sklar.joint.autoregressive.risk import estimate_risk
from sklar.joint.losses import ColumnWeights, LossFunction
from sklar.joint.parts import Given, PartialRows
from sklar.joint.return_periods import ReturnPeriodKind
from sklar.joint.risk import Risk
from sklar.joint.table_parts import TableModelParts
from sklar.numerics.types import FloatArray, Seed


class TableModelTailQueries(TableModelParts):
    """The methods of `TableModel` that describe extreme rows."""

    def risk(
        self,
        weights: ColumnWeights | None = None,
        level: ArrayLike = 0.99,
        given: Given | None = None,
        n: int | None = None,
        rng: Seed = None,
        *,
        loss: LossFunction | None = None,
        totals_only: bool = False,
    ) -> Risk:
        """Estimate the value at risk and expected shortfall of the loss Σ weight × column, or of `loss`.

        Args:
            weights: A mapping from some columns of numbers to their weights, or a weight for each of those columns.
                By default all are 1. Large sums are losses.
            level: The confidence level in (0, 1), or a list of them.
            given: One condition, as in `sample`.
            n: The number of rows to simulate: by default 262,144, or enough for 1,000 beyond the highest level.
            rng: A seed or a NumPy generator. The default is a fixed seed, so repeated calls agree.
            loss: Instead of `weights`, a function of a table such as `sample` returns. It returns each row's loss,
                or a mapping or frame of components that add up to it.
            totals_only: Whether to omit the contributions and the standard errors, which are then NaN. For a small `n`
                it is several times faster.

        Returns:
            Both measures and each component's Euler contribution, with their Monte Carlo standard errors.

        Raises:
            ValueError: If all weights are 0, one is for labels or dates, or `n` is too small for a level.
            ImpossibleCondition: If `given` has probability or density 0.
        """
        return estimate_risk(
            self._parser, weights, loss, level, given, n, rng, self._format_output, totals_only
        )

    def return_period(
        self, levels: PartialRows, kind: ReturnPeriodKind = "and", events_per_year: float = 1.0
    ) -> FloatArray:
        """Estimate the mean time between events that exceed some levels, where each row is an independent event.

        Args:
            levels: A mapping from some ordered columns to values.
            kind: An event counts if it exceeds all levels ("and"), if it exceeds any ("or"), or if its joint cdf
                exceeds that of the levels ("kendall").
            events_per_year: The mean number of rows per year.

        Returns:
            The period in years, in the shape to which `levels` broadcast.

        Raises:
            ValueError: If `levels` is empty, `kind` is unknown, or `events_per_year` is not positive.
        """
        return estimate_return_period(
            self._parser, self._parser.parse_bounds(levels, "levels"), kind, events_per_year
        )
