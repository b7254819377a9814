"""The result of `sklar.fit`."""

from collections.abc import Hashable, Mapping
from dataclasses import field
from typing import Any

import numpy as np
import pandas as pd

from sklar.autofit.autoregressive.result import NetworkEstimate
from sklar.autofit.structure_selection import StructureComparison
from sklar.copulas.base import Copula
from sklar.inference.fit import Fit, Ranking
from sklar.inference.margin_fit.result import MarginChoice, tabulate_margins
from sklar.inference.uncertainty import DEFAULT_REPLICATE_COUNT, UncertainJointFit
from sklar.joint.table_model import TableModel
from sklar.numerics.types import BoolArray, IntArray
from sklar.results import Table
from sklar.schema.specification import Schema
from sklar.values import frozen

_NETWORK_REPLICATE_COUNT = 39


@frozen
class TableFit(Fit, UncertainJointFit):
    """A fitted table. `params`, `stderr`, `loglik`, `aic` and `bic` are those of `estimation`.

    `probability`, `quantile`, `risk` and `return_period` answer as `model` does, with an interval for the
    uncertainty of the parameters and of the selected families.

    Args:
        model: The fitted `Joint` or `TableModel`.
        loglik: The maximised log-likelihood.
        n: The number of rows behind `loglik`.
        degrees_of_freedom: The number of estimated parameters.
        method: The estimation method.
        converged: Whether the optimiser converged.
        boundary: The parameters whose estimates are on a bound.
        fixed: The parameters that were not estimated.
        columns: The names of the modelled columns.
        errors: A function that computes the standard errors.
        bounds: The `(low, high)` that each bounded parameter was restricted to.
        estimator: The estimator of `estimation`.
        schema: Each column's type, bounds and step, and the constraints between columns.
        data: The modelled columns and rows, in their own dtypes and after any transform.
        margins: The margin of each column and the reason for it, by name.
        copula: The copula of the numeric columns, or `None` if the autoregressive model was selected.
        estimation: The fit behind the estimates: of the copula, of the margins and copula jointly, or else
            `conditionals`.
        comparison: The held-out log-likelihoods that decided between those two structures, if they were compared.
        conditionals: The autoregressive model of the columns that no copula joins.
        ranking: Every copula that was fitted to the numeric columns, with the best first.
        u: The numeric columns of the ranked rows, on the copula scale. Missing, censored and heavily tied values are
            imputed from the copula, so it suits plots, and a goodness-of-fit test on it is conservative.
        ranked_rows: The indices in `data` of the rows of `u`.
        set_aside: For each column that is not in the model, the reason.
        transforms: "diff" or "log-return", for each transformed column.
        censored: For each censored column, a mask of its censored rows in `data`.
        notes: Other conversions and warnings.
    """

    schema: Schema = field(kw_only=True)
    data: pd.DataFrame = field(kw_only=True)
    margins: Mapping[Hashable, MarginChoice] = field(kw_only=True)
    copula: Copula | None = field(kw_only=True)
    estimation: Fit = field(kw_only=True)
    comparison: StructureComparison | None = field(kw_only=True)
    conditionals: NetworkEstimate = field(kw_only=True)
    ranking: Ranking = field(kw_only=True)
    u: pd.DataFrame = field(kw_only=True)
    ranked_rows: IntArray = field(kw_only=True)
    set_aside: Mapping[Hashable, str] = field(kw_only=True)
    transforms: Mapping[Hashable, str] = field(kw_only=True)
    censored: Mapping[Hashable, BoolArray] = field(kw_only=True)
    notes: tuple[str, ...] = field(kw_only=True)

    @property
    def params(self) -> dict[str, Any]:
        """The copula's parameters by name, and the margins' too after a full-likelihood fit."""
        return self.estimation.params

    @property
    def stderr(self) -> dict[str, Any]:
        """The standard errors of `params`."""
        return self.estimation.stderr

    @property
    def name(self) -> str:
        """The name of the dependence model."""
        if self.copula and self.conditionals.has_parents:
            return f"{self.estimation.name} copula and autoregressive"
        return self.estimation.name

    def tables(self) -> list[Table]:
        """Tabulate the fit.

        Returns:
            The summary, any omitted columns, the schema, the margins, the selection and the estimates.
        """
        row_count, column_count = self.data.shape
        title = f"{column_count} columns and {row_count:,} rows; dependence: {self.name}"
        reasons = [(str(name), reason) for name, reason in self.set_aside.items()]
        margins = [choice for name, choice in self.margins.items() if not self.schema[name].labels]
        return [
            Table(title, notes=self._list_notes()),
            *[Table("Omitted columns", ("column", "reason"), reasons)] * bool(reasons),
            *self.schema.tables(),
            *[tabulate_margins(margins)] * bool(margins),
            *(self.comparison.tables() if self.comparison else ()),
            *([*self.ranking.tables(), *self.estimation.tables()] if self.copula else ()),
            *self.conditionals.tables(),
        ]

    @property
    def _default_replicate_count(self) -> int:
        return _NETWORK_REPLICATE_COUNT if isinstance(self.model, TableModel) else DEFAULT_REPLICATE_COUNT

    @property
    def _uncertainty_sources(self) -> str:
        return "parameter and model"

    def _get_fitted_model(self) -> Any:
        return self.model

    def _draw_models(self, count: int, rng: np.random.Generator) -> list[Any]:
        from sklar.autofit.replicates import TableResampler  # imports scipy.optimize

        resampler = TableResampler(
            self.model, self.data, self.margins, self.ranking, self.u, self.ranked_rows
        )
        return resampler.draw_models(count, rng)

    def _list_notes(self) -> list[str]:
        notes = []
        for kind, label in (("log-return", "log-returns"), ("diff", "differences")):
            if names := [str(name) for name, transform in self.transforms.items() if transform == kind]:
                subject = "every column" if len(names) == len(self.margins) else ", ".join(names)
                notes.append(f"Modelled the {label} of {subject}; simulated values are {label} too.")
        if incomplete_count := int(self.data.isna().any(axis=1).sum()):
            notes.append(f"Incomplete rows ({incomplete_count:,}) contribute their observed values.")
        notes += [f"{name} is censored in {mask.sum():,} rows." for name, mask in self.censored.items()]
        return [*notes, *self.notes]
