"""The result of fitting a vine."""

from collections.abc import Hashable
from dataclasses import replace

from sklar.core.validation import validate_probability
from sklar.inference.fit import Fit
from sklar.inference.vines.criteria import DEFAULT_EDGE_PRIOR, compute_log_prior
from sklar.results import Table
from sklar.values import frozen

_MAX_PRINTED_EDGES = 60


@frozen
class VineFit(Fit):
    """A fitted vine, which prints its edges.

    Args:
        model: The fitted `Vine`.
        loglik: The log-likelihood, relative to independence.
        n: The sample size: the row count, the sum of frequency weights, or Kish's effective size.
        degrees_of_freedom: The number of parameters, summed over the edges.
        method: The estimation method.
        converged: Whether the optimiser reached a maximum for every edge.
        boundary: The parameters whose estimate is on a boundary, named as in `"0,1.theta"`.
        fixed: The parameters that were not estimated.
        columns: The column names, if the data had any.
        errors: A function that computes the standard errors by name. `stderr` calls it on first use.
        coarse: The columns with few distinct values that some dependent edge is conditioned on. Their latent values
            are integrated out, so `loglik` is a Monte Carlo estimate.
        bounds: Empty: the bounds of a vine's edges belong to their families.
        estimator: The stepwise estimator with this vine's trees and families.
    """

    coarse: tuple[Hashable, ...] = ()

    @property
    def mbicv(self) -> float:
        """The modified BIC for vines, with the default `edge_prior` of 0.9; lower is better."""
        return self.compute_mbicv()

    def compute_mbicv(self, edge_prior: float = DEFAULT_EDGE_PRIOR) -> float:
        """Compute the modified BIC for vines of Nagler, Bumann and Czado (2019).

        Args:
            edge_prior: An edge of tree t is dependent with prior probability `edge_prior ** t`.

        Returns:
            `bic` minus twice the log prior probability of the vine's set of dependent edges.

        Raises:
            ValueError: If `edge_prior` is not strictly between 0 and 1.
        """
        return self.bic - 2 * compute_log_prior(
            self.model, validate_probability(edge_prior, "edge_prior", 0.9)
        )

    @property
    def edges(self) -> Table:
        """The table of all edges, labelled by column name."""
        return self.model.table(self.columns)

    def tables(self) -> list[Table]:
        """Tabulate the edges.

        Returns:
            One table of at most 60 edges, with the log-likelihood and the warnings as notes.
        """
        edge_count = len(self.model.edges)
        table = self.model.truncate(self.model.edges[:_MAX_PRINTED_EDGES][-1].tree).table(self.columns)
        notes = [
            f"log-likelihood {self.loglik:.2f}, AIC {self.aic:.2f}, BIC {self.bic:.2f}, "
            f"{self.degrees_of_freedom:.0f} parameters",
            *self.warnings,
        ]
        if edge_count > len(rows := table.rows[:_MAX_PRINTED_EDGES]):
            notes.insert(0, f"The first {len(rows)} of {edge_count:,} edges are shown; edges holds them all.")
        title = f"{self.model.summary}, fitted to {self.n:,.0f} rows by {self.method}"
        return [replace(table, title=title, rows=rows, notes=notes)]
