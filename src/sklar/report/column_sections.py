"""The sections on single columns: what was modelled, the schema and the margins."""

from collections import Counter
from dataclasses import replace

import numpy as np

from sklar import plots
from sklar.autofit.result import TableFit
from sklar.core.notes import SerialDependenceNote
from sklar.inference.diagnostics import ModelComparison
from sklar.inference.margin_fit.named import NONPARAMETRIC_FAMILIES
from sklar.inference.margin_fit.result import tabulate_margins
from sklar.numerics.types import FloatArray
from sklar.report.elements import MAX_TABLE_ROWS, Block, Gallery, Section
from sklar.report.formatting import (
    expand_margin_exponents,
    format_column_list,
    format_column_name,
    format_count,
    select_notes,
)
from sklar.report.images import SMALL_FIGURE_SIZE, render_plot
from sklar.results import Table
from sklar.schema.specification import ColumnSchema

_MAX_QQ_PLOTS, _MAX_BAR_CHARTS = 9, 6
_MAX_SUMMARIZED_NOTES = 6


def build_data_section(fit: TableFit, comparison: ModelComparison) -> Section:
    """Describe the rows and columns that were modelled, and those that were excluded."""
    row_count, column_count = fit.data.shape
    finding = f"The model covers {column_count} columns and {row_count:,} rows."
    notes = [note for note in fit.tables()[0].notes if note not in _list_warnings(fit)]
    blocks: list[str | Table] = [*notes, _truncate_table(_tabulate_columns(comparison))]
    if fit.censored:
        finding += f" It allows for censoring in {format_column_list(fit.censored)}."
    if fit.set_aside:
        finding += f" Omitted: {format_column_list(fit.set_aside)}."
        reasons = [(str(name), reason) for name, reason in fit.set_aside.items()]
        blocks.append(_truncate_table(Table("Omitted columns", ["column", "reason"], reasons)))
    if fit.transforms:
        finding += f" It describes changes from row to row in {format_column_list(fit.transforms)}."
    return Section("Data", finding, blocks)


def build_notes_section(fit: TableFit) -> Section | None:
    """Repeat the fit's warnings and conversions, such as a likely missing-value code, for the summary."""
    if not (notes := _list_warnings(fit)):
        return None
    summarized, others = notes[:_MAX_SUMMARIZED_NOTES], notes[_MAX_SUMMARIZED_NOTES:]
    finding = " ".join(summarized) + f" The section has {format_count(len(others), 'more note')}." * bool(
        others
    )
    return Section("Notes on the data", finding, others, caution=True)


def build_schema_section(fit: TableFit) -> Section:
    """List each column's type, bounds and step, and the constraints between columns."""
    type_counts = Counter(column.type for column in fit.schema.columns)
    finding = f"Columns by type: {', '.join(f'{count} {name}' for name, count in type_counts.items())}. "
    introduction = (
        "Every simulated row has these types, bounds and steps, and satisfies every constraint. Unless they were "
        "declared, they were inferred from the data, so check that they hold beyond it."
    )
    blocks: list[Block] = [introduction, _truncate_table(fit.schema.tables()[0])]
    if rules := [[str(rule)] for rule in fit.schema.constraints]:
        blocks.append(_truncate_table(Table("Constraints", ["rule"], rules), "constraints"))
        finding += f"Every simulated row satisfies {format_count(len(rules), 'constraint')} between columns"
        finding += f"{': ' if len(rules) == 1 else ', such as '}{rules[0][0]}."
    else:
        finding += "The model has no constraint between columns."
    return Section("Schema", finding, blocks)


def build_margins_section(fit: TableFit, comparison: ModelComparison) -> Section:
    """Describe each column's margin."""
    choices = [choice for name, choice in fit.margins.items() if not fit.schema[name].labels]
    blocks: list[Block] = ["A margin describes one column on its own, whatever the others do."]
    findings = ["Labels follow their frequencies."] * (len(choices) < len(fit.margins))
    if choices:
        count = sum(choice.family in NONPARAMETRIC_FAMILIES for choice in choices)
        qualifier = "other " * len(findings)
        findings.append(
            f"The margin is nonparametric in {count} of {len(choices)} {qualifier}columns."
            if count
            else f"Every {qualifier}column has a parametric margin."
        )
        blocks.append(_truncate_table(replace(expand_margin_exponents(tabulate_margins(choices)), title="")))
    blocks += [*_render_qq_plots(fit, comparison), *_render_bar_charts(comparison)]
    return Section("Margins", " ".join(findings), blocks)


def _list_warnings(fit: TableFit) -> list[str]:
    """List the fit's notes, except those on serial dependence, which has its own section."""
    return [note for note in fit.notes if not isinstance(note, SerialDependenceNote)]


def _truncate_table(table: Table, noun: str = "columns") -> Table:
    if len(table.rows) <= MAX_TABLE_ROWS:
        return table
    note = f"The first {MAX_TABLE_ROWS} of {len(table.rows):,} {noun} are shown."
    return replace(table, rows=table.rows[:MAX_TABLE_ROWS], notes=[*table.notes, note])


def _render_qq_plots(fit: TableFit, comparison: ModelComparison) -> list[Gallery]:
    candidates = [j for j in comparison.ordered_indices if not comparison.columns[j].labels]
    indices = comparison.list_most_dependent_columns(_MAX_QQ_PLOTS, candidates)
    leading = [fit.margins[comparison.names[j]] for j in indices]
    shown = [choice for choice in leading if choice.family != "empirical"]
    images = [
        render_plot(
            f"Q-Q plot of {format_column_name(choice.column)}",
            SMALL_FIGURE_SIZE,
            plots.qq,
            comparison,
            column=choice.column,
        )
        for choice in shown
    ]
    notes = {
        "A nonparametric margin does so by construction.": any(
            choice.family in NONPARAMETRIC_FAMILIES for choice in shown
        ),
        "Censored values are not drawn.": fit.censored,
        f"Only the {len(leading)} most dependent columns are considered.": len(leading) < len(candidates),
        "Columns with an empirical margin are omitted.": len(shown) < len(leading),
    }
    caption = (
        "Sorted values against the model's quantiles. Where a margin fits, they follow the line, mostly within "
        "the 95% band."
    )
    return [Gallery(images, " ".join([caption, *select_notes(notes)]))] if images else []


def _render_bar_charts(comparison: ModelComparison) -> list[Gallery]:
    names = [column.name for column in comparison.columns if len(column.labels) > 1]
    images = [
        render_plot(
            f"Frequencies of {format_column_name(name)}",
            SMALL_FIGURE_SIZE,
            plots.frequencies,
            comparison,
            column=name,
        )
        for name in names[:_MAX_BAR_CHARTS]
    ]
    caption = "Each label's share of the data and of a simulation."
    if len(images) < len(names):
        caption += f" Shown: the first {len(images)} of {len(names)} columns of labels."
    return [Gallery(images, caption)] if images else []


def _tabulate_columns(comparison: ModelComparison) -> Table:
    rows = []
    for column, values in zip(comparison.columns, comparison.values.T, strict=True):
        observed = values[~np.isnan(values)]
        counts = observed.size, values.size - observed.size
        rows.append([str(column.name), *counts, *_list_quantiles(column, observed)])
    return Table("Modelled", ["column", "values", "missing", "lowest", "median", "highest"], rows)


def _list_quantiles(column: ColumnSchema, values: FloatArray) -> list[float | str | None]:
    if column.is_nominal or not values.size:
        return [None] * 3
    quantiles = np.quantile(values, [0, 0.5, 1], method="linear" if column.is_number else "lower").tolist()
    if not column.is_number:
        return list(map(column.format_value, quantiles))
    return [int(x) if x.is_integer() and abs(x) < 1e15 else x for x in quantiles]
