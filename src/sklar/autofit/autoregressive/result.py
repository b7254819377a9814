"""The printed summary of a fitted network."""

from dataclasses import field
from typing import Any, Self, override

import numpy as np

from sklar.autofit.autoregressive.network import NetworkFit
from sklar.inference.fit import Fit, FitMethod
from sklar.numerics.types import FloatArray
from sklar.results import Table
from sklar.values import frozen

_MAX_PRINTED_COLUMNS = 60


@frozen
class NetworkEstimate(Fit):
    """The autoregressive model as a `Fit`. Its `loglik` is held out, so no parameter count corrects it."""

    column_gains: FloatArray = field(kw_only=True)

    @classmethod
    def from_fit(cls, fit: NetworkFit) -> Self:
        """Summarise the held-out gains of each variable."""
        row_count, gains = fit.gains.shape[1], np.nanmean(fit.gains, axis=1)
        return cls(
            fit.network,
            float(gains.sum() * row_count),
            row_count,
            0,
            FitMethod.NONPARAMETRIC,
            column_gains=gains,
        )

    @property
    def params(self) -> dict[str, Any]:
        """No parameter has a meaning of its own."""
        return {}

    @property
    def name(self) -> str:
        """The name of the structure: "Independence" if no column depends on another."""
        return "Autoregressive" if self.has_parents or self.model.constraints else "Independence"

    @property
    def has_parents(self) -> bool:
        """Whether any column's conditional depends on another column."""
        return any(conditional and conditional.parents for conditional in self.model.conditionals)

    @override
    def tables(self) -> list[Table]:
        rows = []
        for name, conditional, gain in zip(
            self.model.names, self.model.conditionals, self.column_gains, strict=True
        ):
            if conditional:
                terms = ["regression"] * bool(conditional.location_scale)
                terms += [f"{len(conditional.trees.leaves)} trees"] if conditional.trees else []
                rows.append(
                    (str(name), " and ".join(terms) or "independent", round(gain, 3) if terms else None)
                )
        leading = "the copula's and " * bool(self.model.copula)
        notes = [f"The first {_MAX_PRINTED_COLUMNS} of {len(rows)} columns are shown."] * (
            len(rows) > _MAX_PRINTED_COLUMNS
        )
        header = ("column", "model", "held-out log-likelihood per row")
        return [
            Table(f"Each column given {leading}those above it", header, rows[:_MAX_PRINTED_COLUMNS], notes)
        ] * bool(rows)
