"""The choice between one copula for the numeric columns and the autoregressive model for all columns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklar.autofit.autoregressive.calibration import calibrate_marginals
from sklar.autofit.autoregressive.incomplete_rows import (
    CompletedFit,
    find_latent_cells,
    fit_missingness,
    fit_network,
)
from sklar.autofit.autoregressive.network import NetworkFit, fit_conditionals
from sklar.autofit.autoregressive.ordering import move_copula_first
from sklar.autofit.column_screening import select_least_gaussian_columns
from sklar.autofit.dependence_selection.candidates import CandidateModels
from sklar.autofit.dependence_selection.ranking import DependenceSelection, select_dependence
from sklar.autofit.modelled_table import ModelledTable
from sklar.autofit.policy import SelectionPolicy
from sklar.copulas.families.basic import Independence
from sklar.joint.autoregressive.missingness import MissingnessModel
from sklar.joint.autoregressive.network import Network
from sklar.numerics.types import FloatArray, IntArray
from sklar.results import Result, Table
from sklar.values import frozen

_MAX_COMPARED_COLUMNS, _SCREENED_COLUMN_COUNT = 24, 8
_SCREENING_ROW_COUNT, _MAX_COMPARISON_ROWS, _MAX_MISSINGNESS_ROWS = 1500, 12_000, 30_000


@frozen
class StructureComparison(Result):
    """The held-out log-likelihood of each compared row, relative to independence, under both structures."""

    copula_name: str
    copula_gains: FloatArray
    autoregressive_gains: FloatArray

    def tables(self) -> list[Table]:
        """Tabulate both means, and the standard error of their difference."""
        differences = self.autoregressive_gains - self.copula_gains
        if differences.size < 2:
            return []
        rows = [
            (f"{self.copula_name} copula", self.copula_gains.mean(), None, None),
            (
                "Autoregressive",
                self.autoregressive_gains.mean(),
                differences.mean(),
                differences.std(ddof=1) / np.sqrt(differences.size),
            ),
        ]
        title = f"Structure, by held-out log-likelihood on {differences.size:,} rows"
        note = "The copula is selected unless the autoregressive model is clearly better."
        return [Table(title, ("model", "per row", "difference", "std. error"), rows, [note])]


@dataclass(frozen=True)
class StructureSelection:
    """The selected model of dependence.

    Attributes:
        fit: The network, whose `copula` is set if a copula won, and its held-out gains.
        dependence: The ranking of copulas, if the table has two or more numeric columns.
        comparison: The evidence for the choice, if there was one.
        missingness: The pattern of missing cells, if there are any.
    """

    fit: NetworkFit
    dependence: DependenceSelection | None
    comparison: StructureComparison | None
    missingness: MissingnessModel | None


class _Trial(NamedTuple):
    """A comparison of the two structures, and their fits if these cover all columns and can be reused."""

    comparison: StructureComparison | None = None
    fitted: CompletedFit | None = None
    dependence: DependenceSelection | None = None

    def prefers_autoregressive(self, policy: SelectionPolicy) -> bool:
        """Test whether the autoregressive model is clearly better than the copula."""
        scores = self.comparison
        return scores is not None and policy.prefers_flexible(
            scores.autoregressive_gains - scores.copula_gains
        )


def select_structure(
    table: ModelledTable, candidates: CandidateModels, policy: SelectionPolicy, rng: np.random.Generator
) -> StructureSelection:
    """Fit both structures, and keep the copula unless the autoregressive model is significantly better.

    Args:
        table: The columns, with their margins and rules.
        candidates: The copulas to rank, if two or more columns are numeric.
        policy: The thresholds of significance.
        rng: The source of subsamples.
    """
    order = rng.permutation(table.row_count)
    # Rejecting the draws that break a rule between its columns would distort a copula's margins.
    if len(table.numeric) < 2 or table.has_joint_restriction:
        return _fit_autoregressive(table, _Trial(), order, policy, rng)
    trial = _run_trials(table, order, policy, rng)
    if trial.prefers_autoregressive(policy):
        return _fit_autoregressive(table, trial, order, policy, rng)
    if trial.dependence:
        candidates = candidates.prune_vine(trial.dependence.ranking, policy)
    return _fit_copula_first(table, candidates, trial, order, policy, rng)


def fit_copula_structure(
    table: ModelledTable, candidates: CandidateModels, policy: SelectionPolicy, rng: np.random.Generator
) -> StructureSelection:
    """Join the numeric columns, if there are two or more, by a copula. See `select_structure` for the arguments."""
    order = rng.permutation(table.row_count)
    if len(table.numeric) < 2:
        return _fit_autoregressive(table, _Trial(), order, policy, rng)
    return _fit_copula_first(table, candidates, _Trial(), order, policy, rng)


def _fit_autoregressive(
    table: ModelledTable, trial: _Trial, order: IntArray, policy: SelectionPolicy, rng: np.random.Generator
) -> StructureSelection:
    rows, fitted = order[: table.training_row_count], trial.fitted
    if fitted is None or fitted.values.shape[1] < rows.size:
        template = table.create_template(rows.size)
        fitted = fit_network(template, table.stack_values(template, rows), policy, rng)
    return _complete_selection(table, trial._replace(fitted=fitted), rows, policy, rng)


def _fit_copula_first(
    table: ModelledTable,
    candidates: CandidateModels,
    trial: _Trial,
    order: IntArray,
    policy: SelectionPolicy,
    rng: np.random.Generator,
) -> StructureSelection:
    """Select the copula of the numeric columns, and model the other columns given those."""
    rows, dependence = order[: table.training_row_count], trial.dependence
    if dependence is None or dependence.rows.size < order.size:
        dependence = select_dependence(table.numeric, candidates, policy, choices=table.choices)
    template = move_copula_first(table.create_template(rows.size), dependence.fit.model, table.numeric_names)
    if 2 * dependence.rows.size < order.size and any(np.isnan(c.values).any() for c in table.numeric):
        rows = rng.permutation(dependence.rows)
    values = table.stack_values(template, rows)
    _fill_from_copula(values, template, dependence, rows, order.size, rng)
    fitted = fit_network(template, values, policy, rng)
    return _complete_selection(table, _Trial(trial.comparison, fitted, dependence), rows, policy, rng)


def _complete_selection(
    table: ModelledTable, trial: _Trial, rows: IntArray, policy: SelectionPolicy, rng: np.random.Generator
) -> StructureSelection:
    """Calibrate the network that `trial` fitted to `rows`, and model the missing cells."""
    comparison, fitted, dependence = trial
    assert fitted is not None
    network, missingness = calibrate_marginals(fitted.fit.network, rows.size, rng), None
    by_name = {column.name: column for column in table.columns}
    masks = [np.isnan(by_name[name].values) & (name not in network.ties) for name in network.names]
    if any(mask.any() for mask in masks):
        completed = fitted.values[:, :_MAX_MISSINGNESS_ROWS]
        missingness = fit_missingness(network, completed, masks, rows[:_MAX_MISSINGNESS_ROWS], policy, rng)
    return StructureSelection(fitted.fit._replace(network=network), dependence, comparison, missingness)


def _run_trials(
    table: ModelledTable, order: IntArray, policy: SelectionPolicy, rng: np.random.Generator
) -> _Trial:
    """Compare the structures on the first few rows of `order`, and if the copula holds, on more."""
    is_wide, row_count = len(table.columns) > _MAX_COMPARED_COLUMNS, table.training_row_count
    if is_wide:
        table = _select_compared_columns(table, order[-_SCREENING_ROW_COUNT:])
    # More rows only favour the flexible model, so its selection on a small sample is final.
    sizes = [_SCREENING_ROW_COUNT] * (row_count > 2 * _SCREENING_ROW_COUNT)
    candidates = CandidateModels.from_spec(None, len(table.numeric))
    for size in [*sizes, min(row_count, _MAX_COMPARISON_ROWS)]:
        is_final = not is_wide and size == order.size
        trial = _compare_structures(table, candidates, order[:size], is_final, policy, rng)
        if trial.prefers_autoregressive(policy):
            break
        assert trial.dependence is not None
        candidates = candidates.prune_vine(trial.dependence.ranking, policy)
    return _Trial(trial.comparison) if is_wide else trial


def _select_compared_columns(table: ModelledTable, rows: IntArray) -> ModelledTable:
    """Select the columns of a wide table that a copula suits least, and at least two numeric ones."""
    names = {c.name for c in select_least_gaussian_columns(table.columns, rows, _SCREENED_COLUMN_COUNT)}
    if len(names.intersection(table.numeric_names)) < 2:
        names.update(table.numeric_names[:2])
    columns, numeric = ([c for c in group if c.name in names] for group in (table.columns, table.numeric))
    return ModelledTable(columns, table.choices, (), numeric)


def _compare_structures(
    table: ModelledTable,
    candidates: CandidateModels,
    rows: IntArray,
    is_final: bool,
    policy: SelectionPolicy,
    rng: np.random.Generator,
) -> _Trial:
    """Fit both structures to `rows`, and score the rows on which both have an exact held-out likelihood.

    The copulas are refined by EM only if that could change the outcome, or if the selected one `is_final`.
    """
    template = table.create_template(rows.size)
    values = table.stack_values(template, rows)
    fitted = fit_network(template, values, policy, rng)
    blocked = move_copula_first(template, Independence(dim=len(table.numeric)), table.numeric_names)
    reordering = list(map(template.names.index, blocked.names))
    is_missing = np.isnan(values[reordering])
    rest = fit_conditionals(blocked, fitted.values[reordering], ~is_missing, policy, rng)
    autoregressive_gains, rest_gains = fitted.fit.gains.sum(axis=0), rest.gains.sum(axis=0)
    # An imputed predictor was drawn with knowledge of the values that it then predicts.
    is_imputed = find_latent_cells(template, np.isnan(values))
    if blocked.copula_dim < blocked.dim:
        is_imputed |= find_latent_cells(blocked, is_missing)
    is_scored = ~is_imputed.any(axis=0) & np.isfinite(autoregressive_gains + rest_gains)

    def should_refine(copula_gains: FloatArray, max_increase: float) -> bool:
        differences = (autoregressive_gains - rest_gains - copula_gains)[is_scored]
        if policy.prefers_flexible(differences):
            return not policy.prefers_flexible(differences - max_increase)
        return is_final

    dependence = select_dependence(table.numeric, candidates, policy, rows, table.choices, should_refine)
    gains = np.array([dependence.gains + rest_gains, autoregressive_gains])[:, is_scored]
    return _Trial(StructureComparison(dependence.fit.name, *gains), fitted, dependence)


def _fill_from_copula(
    values: FloatArray,
    network: Network,
    dependence: DependenceSelection,
    rows: IntArray,
    row_count: int,
    rng: np.random.Generator,
) -> None:
    """Fill the copula's missing `values` in place with the draws that its fit made, or else from the margin."""
    for index in np.flatnonzero(np.isnan(values[: network.copula_dim]).any(axis=1)).tolist():
        u, is_missing = rng.random(row_count), np.isnan(values[index])
        u[dependence.rows] = dependence.u[:, index]
        values[index, is_missing] = network.variables[index].margin.ppf(
            np.clip(u[rows[is_missing]], 1e-9, 1 - 1e-9)
        )
