"""The section on goodness of fit."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from sklar import plots
from sklar.autofit.result import TableFit
from sklar.inference.diagnostics import ModelComparison, get_subsample_indices
from sklar.inference.fit import Fit
from sklar.inference.hypothesis_tests.goodness_of_fit import estimate_replicate_cost, gof
from sklar.inference.hypothesis_tests.ranks import RankTable, select_complete_rows
from sklar.inference.hypothesis_tests.replication import HypothesisTest
from sklar.inference.refit import get_copula_estimator
from sklar.report.elements import Block, Gallery, Section
from sklar.report.formatting import format_column_list, format_count
from sklar.report.images import SMALL_FIGURE_SIZE, render_plot
from sklar.report.simulation_plots import render_simulation
from sklar.results import Table

_SIGNIFICANCE_LEVEL = 0.05
_MAX_ROW_COUNT, _MAX_COLUMN_COUNT, _MAX_PAIR_COUNT = 2000, 12, 4
_MIN_ROWS_FOR_MULTIPLIERS = 300
_COST_BUDGET = 4e6  # in the units of `gof`, roughly microseconds


def build_section(fit: TableFit, comparison: ModelComparison) -> Section:
    """Test the copula if there is one, and plot the data beside the model."""
    joined = comparison.select_copula_columns(fit)
    finding, rejected, blocks = ("", False, []) if joined is None else _test_copula(fit, joined)
    blocks += [render_simulation(comparison), *_render_correlations(comparison)]
    return Section(
        "Goodness of fit", f"{finding} {_describe_largest_discrepancy(comparison)}".strip(), blocks, rejected
    )


def _test_copula(fit: TableFit, comparison: ModelComparison) -> tuple[str, bool, list[Block]]:
    # The ranks of censored cells are known only as draws.
    table = fit.u if fit.censored else pd.DataFrame(comparison.values, columns=fit.u.columns)
    rows = table.iloc[get_subsample_indices(len(table), _MAX_ROW_COUNT)]
    full_fit = replace(fit.ranking.best, model=fit.copula)
    try:
        tests, blocks = _test_full_copula(rows, full_fit)
    except ValueError as reason:
        tests, blocks = _test_pairs(rows, full_fit, comparison, str(reason))
    if tests and len(rows) < len(fit.data):
        blocks.append(f"To save time, the test used {len(rows):,} random rows of the {len(fit.data):,}.")
    if tests and fit.censored:
        blocks.append("Censored values were drawn from the model, which makes the test conservative.")
    return *_summarize_tests(tests), blocks


def _run_test(rows: pd.DataFrame, fit: Fit, budget: float) -> HypothesisTest:
    """Run the multiplier test where it applies, or else a parametric bootstrap within `budget`."""
    estimator = get_copula_estimator(fit)
    if rows.shape[1] <= _MAX_COLUMN_COUNT:
        complete = select_complete_rows(rows, "the table")[0]
        if len(complete) >= _MIN_ROWS_FOR_MULTIPLIERS:
            with suppress(ValueError):
                return gof(rows, fit, method="multiplier", replicates=499, rng=0)
        has_ties = bool(RankTable.from_table(complete).find_discrete_columns().any())
        max_replicates = budget / estimate_replicate_cost(estimator, has_ties, False, len(complete))
        if max_replicates >= 99 or rows.shape[1] == 2:
            return gof(rows, fit, replicates=499 if max_replicates > 2000 else 99, rng=0)
    raise ValueError("The bootstrap would exceed the time budget.")


def _test_full_copula(rows: pd.DataFrame, fit: Fit) -> tuple[list[HypothesisTest], list[Block]]:
    test = _run_test(rows, fit, _COST_BUDGET)
    explanation = (
        "The p-value is the probability that rows drawn from the copula would lie as far from it as these do. With "
        "many rows, a difference too small to matter can give a small p-value, so judge its size in the plots."
    )
    (table,) = test.tables()
    return [test], [explanation, replace(table, notes=[" ".join(table.notes)] if table.notes else [])]


def _test_pairs(
    rows: pd.DataFrame, full_fit: Fit, comparison: ModelComparison, reason: str
) -> tuple[list[HypothesisTest], list[Block]]:
    tests, table_rows = [], []
    for pair in comparison.list_exact_pairs(_MAX_PAIR_COUNT) if rows.shape[1] > 2 else ():
        pair_rows = rows.iloc[:, list(pair)]
        fit = replace(full_fit, model=comparison.get_exact_marginal(pair), columns=None)
        with suppress(ValueError):
            tests.append(test := _run_test(pair_rows, fit, _COST_BUDGET / _MAX_PAIR_COUNT))
            table_rows.append(
                [
                    format_column_list(pair_rows.columns),
                    fit.name,
                    test.statistic,
                    test.pvalue,
                    test.n,
                    test.replicates,
                ]
            )
    blocks: list[Block] = [f"The copula was not tested as a whole. {reason}"]
    if tests:
        header = ["pair", "copula", "statistic", "p-value", "rows", "replicates"]
        note = "Each pair's family was fitted again and tested by the Cramér-von Mises distance."
        blocks.append(Table("Tests of the most dependent pairs", header, table_rows, [note]))
    return tests, blocks


def _summarize_tests(tests: list[HypothesisTest]) -> tuple[str, bool]:
    if not tests:
        return "The copula was not tested, so judge it by the plots.", False
    most_significant = min(tests, key=lambda test: test.pvalue)
    is_upper_bound = most_significant.pvalue * (1 + most_significant.replicates) < 1.5
    evidence = f"{'the smallest ' * (len(tests) > 1)}p {'≤' if is_upper_bound else '='} {most_significant.pvalue:.2g}"
    rejection_count = sum(test.pvalue < _SIGNIFICANCE_LEVEL / len(tests) for test in tests)
    if not rejection_count:
        subject = f"Tests of {len(tests)} pairs find" if len(tests) > 1 else "A test of fit finds"
        return f"{subject} no clear departure from the copula ({evidence}).", False
    subject = (
        f"In {rejection_count} of the {len(tests)} pairs tested,"
        if len(tests) > 1
        else "A test of fit finds that"
    )
    return f"{subject} the data depart from the copula ({evidence}): it is an approximation.", True


def _describe_largest_discrepancy(comparison: ModelComparison) -> str:
    observed, expected = comparison.correlations, comparison.model_correlations
    if not (pairs := [pair for pair in comparison.pairs if np.isfinite(observed[pair] - expected[pair])]):
        return ""
    i, j = max(pairs, key=lambda pair: abs(observed[pair] - expected[pair]))
    values = f"{expected[i, j]:z.2f} in the model and {observed[i, j]:z.2f} in the data"
    if len(observed) == 2:
        return f"The rank correlation is {values}."
    pair = format_column_list(comparison.names[k] for k in (i, j))
    return f"The largest discrepancy in rank correlation is between {pair}: {values}."


def _render_correlations(comparison: ModelComparison) -> list[Gallery]:
    if len(comparison.ordered_indices) <= 3:
        return []
    row_count = comparison.correlation_rows.size
    caption = (
        f"The rank correlations of all {format_count(len(comparison.pairs), 'pair')} of ordered columns. The model "
        "matches those on the line."
        + f" They are computed from {row_count:,} random rows."
        * (row_count < comparison.ranked_rows.size)
    )
    image = render_plot(
        "Rank correlations in the data and the model", SMALL_FIGURE_SIZE, plots.correlations, comparison
    )
    return [Gallery([image], caption)]
