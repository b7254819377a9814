"""Assembly of the report's sections into an HTML page."""

import os
from importlib.metadata import version

import jinja2

from sklar.autofit.result import TableFit
from sklar.inference.diagnostics import ModelComparison
from sklar.io.atomic import atomic_path
from sklar.report import (
    column_sections,
    goodness_of_fit,
    groups,
    model_sections,
    sample_scores,
    serial_dependence,
    tail_dependence,
)
from sklar.report.formatting import format_column_list
from sklar.report.images import use_report_style


def write_report(fit: TableFit, path: str | os.PathLike[str], *, source: str | None = None) -> None:
    """Write a fitted table's report as one HTML page, with no scripts and no external requests.

    It covers the schema, the selected model, its goodness of fit, fidelity and disclosure scores, tail dependence and
    serial dependence. Its plots show rows of the data. The same fit always gives the same page.

    Args:
        fit: The result of `sklar.fit`.
        path: The file to write. It is replaced atomically.
        source: The name of the table, for the heading.

    Raises:
        ValueError: If `fit` is not the result of `sklar.fit`.
    """
    with atomic_path(path) as temporary_path:
        temporary_path.write_text(report_html(fit, source=source), encoding="utf-8", errors="replace")


def report_html(fit: TableFit, *, source: str | None = None) -> str:
    """Render the page that `write_report` writes.

    Args:
        fit: The result of `sklar.fit`.
        source: The name of the table, for the heading.

    Returns:
        The HTML document.

    Raises:
        ValueError: If `fit` is not the result of `sklar.fit`.
    """
    if not isinstance(fit, TableFit):
        raise ValueError(f"A report needs the result of sklar.fit, not a {type(fit).__name__}.")
    comparison = ModelComparison.from_fit(fit)
    with use_report_style():
        sections = [
            column_sections.build_data_section(fit, comparison),
            column_sections.build_notes_section(fit),
            column_sections.build_schema_section(fit),
            column_sections.build_margins_section(fit, comparison),
            model_sections.build_dependence_section(fit),
            groups.build_section(comparison),
            model_sections.build_estimates_section(fit),
            goodness_of_fit.build_section(fit, comparison),
            sample_scores.build_section(fit, comparison),
            tail_dependence.build_section(comparison.select_copula_columns(fit) or comparison),
            serial_dependence.build_section(comparison),
        ]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    return templates.get_template("page.html").render(
        title=f"Dependence in {source}"
        if source
        else f"Dependence between {format_column_list(comparison.names, 3)}",
        row_count=len(fit.data),
        column_count=len(comparison.names),
        sections=list(filter(None, sections)),
        version=version("sklar"),
    )
