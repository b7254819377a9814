"""The risk measures and return periods of `Joint`."""

from numpy.typing import ArrayLike

from sklar.joint.losses import ColumnWeights, LossFunction, parse_loss
from sklar.joint.parts import Given, JointParts, PartialRows
from sklar.joint.return_periods import ReturnPeriodKind, compute_return_period
from sklar.joint.risk import Risk
from sklar.joint.risk_simulation import simulate_risk
from sklar.joint.row_samplers import CopulaRowSampler
from sklar.numerics.types import FloatArray, Seed


class JointTailQueries(JointParts):
    """The methods of `Joint` that describe extreme rows."""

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
            weights: A number for each column, or a mapping from some columns to numbers; by default all 1. Large sums
                are losses, so give returns negative weights.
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
            ValueError: If all weights are 0, `n` leaves fewer than 50 rows beyond a level, or the model or `given` is
                a batch.
            ImpossibleCondition: If `given` has probability or density 0.
        """
        parsed = parse_loss(self._resolver, weights, loss, lambda values: self._to_table(values.T))
        return simulate_risk(
            CopulaRowSampler.from_given(self._query, given), parsed, level, n, rng, totals_only
        )

    def return_period(
        self, levels: PartialRows, kind: ReturnPeriodKind = "and", events_per_year: float = 1.0
    ) -> FloatArray:
        """Compute the mean time between events that exceed some levels, where each row is an independent event.

        Args:
            levels: A mapping from some columns to numbers, or rows.
            kind: An event counts if it exceeds all levels ("and"), if it exceeds any ("or"), or if its joint cdf
                exceeds that of the levels ("kendall").
            events_per_year: The mean number of rows per year.

        Returns:
            The period in years, in the shape to which `levels` and `batch_shape` broadcast.

        Raises:
            ValueError: If `levels` is empty, `kind` is unknown, or `events_per_year` is not positive.
        """
        column_levels = self._resolver.parse_partial_row(levels, "levels")
        if not column_levels:
            raise ValueError("levels must hold a number for at least one column.")
        copula, margins = self.copula.marginal(column_levels), [self.margins[j] for j in column_levels]
        return compute_return_period(copula, margins, list(column_levels.values()), kind, events_per_year)
