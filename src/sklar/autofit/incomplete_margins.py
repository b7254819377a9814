"""The margins of a table, without the bias of cells that are missing at random.

If whether a cell is missing depends on other columns, a column's observed values are a biased sample. Its
distribution given those columns is not biased, so the missing values are drawn from that, and the margin is refitted.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import field, replace

import numpy as np
from scipy import special

from sklar.autofit.margin_selection.fitting import fit_column_margin
from sklar.autofit.monte_carlo_em import run_monte_carlo_em
from sklar.autofit.policy import SelectionPolicy
from sklar.inference.imputation.donors import DonorImputer
from sklar.inference.imputation.features import FeatureEncoder, compute_association_scores
from sklar.inference.margin_fit.named import MarginSpec
from sklar.inference.margin_fit.result import MarginChoice
from sklar.numerics.parallel.jobs import track_progress
from sklar.numerics.types import BoolArray, FloatArray, IntArray
from sklar.schema.column import Column
from sklar.values import frozen

# The size of the sample on which missingness is tested and EM iterates.
_MAX_SAMPLE_CELLS, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 400_000, 2000, 20_000
_CONVERGENCE_LEVELS = np.linspace(0.02, 0.98, 25)


@frozen
class ImputedMarginChoice(MarginChoice):
    """A margin that was fitted to a column's observed and imputed values.

    Args:
        column: The column's name.
        margin: The fitted distribution.
        family: The name of the base family.
        reason: Why the family was selected.
        completed: The column with its missing values imputed.
    """

    completed: Column = field(kw_only=True, repr=False)


def fit_margins(
    columns: Sequence[Column], specs: Mapping[Hashable, MarginSpec | None], policy: SelectionPolicy
) -> list[MarginChoice]:
    """Fit each column's margin, by Monte Carlo EM where its missingness depends on the other columns.

    Args:
        columns: All modelled columns.
        specs: The requested family by column name. That of any other column is selected.
        policy: The thresholds of the test of missingness, and of EM.

    Returns:
        A choice for each of `columns`, in order.
    """
    choices = [fit_column_margin(c, specs.get(c.name)) for c in track_progress(columns, "Margins")]
    missing_fractions = np.array([1 - column.observed_count / column.values.size for column in columns])
    incomplete = [
        index
        for index in np.argsort(missing_fractions, kind="stable").tolist()
        if missing_fractions[index] > policy.margin_tolerance and len(columns[index].frequencies) > 1
    ]
    if not incomplete or len(columns) < 2:
        return choices
    rng = np.random.default_rng(0)
    size = int(np.clip(_MAX_SAMPLE_CELLS // len(columns), _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))
    rows = np.sort(rng.permutation(columns[0].values.size)[:size])
    encoder = FeatureEncoder(columns)
    features = encoder.encode_rows(rows)
    is_missing = np.array([np.isnan(column.values[rows]) for column in columns])
    drivers = _find_missingness_predictors(features, encoder.column_indices, is_missing, incomplete, policy)
    for index, required in zip(incomplete, drivers, strict=True):
        if not required.any():
            continue
        # A column that is mostly missing together with this one predicts it only once it has been imputed.
        is_available = is_missing[:, is_missing[index]].mean(axis=1) < 0.5
        is_available |= [isinstance(choice, ImputedMarginChoice) for choice in choices]
        allowed = (is_available[encoder.column_indices] | required) & (encoder.column_indices != index)
        imputer = DonorImputer(columns[index], choices[index].margin, encoder, rows, allowed, required, rng)
        choice = _refit_margin(choices[index], specs.get(columns[index].name), imputer, policy)
        if isinstance(choice, ImputedMarginChoice):
            choices[index] = choice
            encoder.replace_column(index, choice.completed)
    return choices


def _find_missingness_predictors(
    features: FloatArray,
    column_indices: IntArray,
    is_missing: BoolArray,
    incomplete: list[int],
    policy: SelectionPolicy,
) -> BoolArray:
    """Mark, for each `incomplete` column, the features of other columns that predict its missingness."""
    z_scores = compute_association_scores(is_missing[incomplete], features, ~is_missing[column_indices])
    critical_value = -special.ndtri(policy.missingness_significance / (2 * z_scores.size))
    return np.abs(z_scores) > critical_value


def _refit_margin(
    start: MarginChoice, spec: MarginSpec | None, imputer: DonorImputer, policy: SelectionPolicy
) -> MarginChoice:
    """Run EM on the imputer's sample, then fit all rows. Return `start` if imputation leaves it unchanged."""

    def has_converged(previous: MarginChoice, updated: MarginChoice) -> bool:
        points = previous.margin.ppf(_CONVERGENCE_LEVELS)
        change = np.abs(updated.margin.cdf(points) - previous.margin.cdf(points)).max()
        return bool(change < policy.margin_tolerance)

    def impute_sample(choice: MarginChoice) -> Column:
        return imputer.impute_sample(choice.margin)

    def refit_margin(_: MarginChoice, completed: Column, __: int) -> MarginChoice:
        return fit_column_margin(completed, spec)

    # Labels are copied from donors, so their imputations do not depend on the margin.
    iteration_count = 0 if imputer.column.schema.is_nominal else policy.max_em_iteration_count - 1
    converged = run_monte_carlo_em(start, impute_sample, refit_margin, iteration_count, has_converged)
    completed = imputer.impute_column(converged.margin)
    final = fit_column_margin(completed, spec)
    if final.family != "given" and has_converged(start, final):
        return start
    final = replace(final, reason=f"{final.reason}; corrected for missing cells", notes=start.notes)
    return ImputedMarginChoice(**vars(final), completed=completed)
