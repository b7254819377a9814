"""`sklar fit`."""

from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sklar.cli.options import (
    INPUT_PATH,
    OUTPUT_PATH,
    constraint_option,
    json_option,
    no_constraints_option,
    print_result,
    scheduler_option,
    split_names,
    validate_output_paths,
)
from sklar.cli.schema_options import schema_options
from sklar.cli.series_options import filter_options, parse_column_values, transform_option
from sklar.cli.small_jobs import MAX_FITTED_CELLS, interpret_formulas_if
from sklar.cli.table_options import table_options

if TYPE_CHECKING:
    from sklar.autofit.result import TableFit
    from sklar.timeseries.result import TimeSeriesFit


def _parse_censoring(text: str) -> str | tuple[str, str]:
    kind, _colon, source = text.partition(":")
    return (kind, source) if source and kind in ("right", "left", "interval") else text


@click.command()
@click.argument("file", type=INPUT_PATH)
@click.option(
    "--columns", metavar="A,B,...", multiple=True, callback=split_names, help="Model these columns only."
)
@click.option("--exclude", metavar="A,B,...", multiple=True, callback=split_names, help="Omit these columns.")
@schema_options
@constraint_option
@no_constraints_option
@click.option(
    "--margin",
    "--margins",
    "margins",
    metavar="COLUMN=FAMILY",
    multiple=True,
    callback=parse_column_values,
    help="Fix a column's family, such as loss=lomax. Repeatable.",
)
@transform_option
@click.option(
    "--censored",
    metavar="COLUMN=FLAG",
    multiple=True,
    callback=parse_column_values,
    help="COLUMN is right-censored where FLAG is 1. Also COLUMN=left:FLAG and COLUMN=interval:UPPER.",
)
@click.option(
    "--copula",
    metavar="A,B,...",
    multiple=True,
    callback=split_names,
    help="Join the numeric columns with the best of these copulas, such as gaussian,vine.",
)
@click.option(
    "--time-series",
    is_flag=True,
    help="Model how each row depends on those before it, for sklar paths, sklar risk and sklar update.",
)
@filter_options
@click.option("--model", type=OUTPUT_PATH, help="Save the model as JSON, for sklar sample or sklar risk.")
@click.option("--report", type=OUTPUT_PATH, help="Write a report as one HTML page.")
@table_options
@scheduler_option
@json_option
def fit(
    file: Path,
    columns: list[str],
    exclude: list[str],
    schema: dict[Hashable, dict[str, Any]],
    constraints: tuple[str, ...],
    no_constraints: bool,
    margins: dict[str, str],
    transform: dict[Hashable, str],
    censored: dict[str, str],
    copula: list[str],
    time_series: bool,
    series: dict[str, Any],
    model: Path | None,
    report: Path | None,
    table: dict[str, Any],
    as_json: bool,
) -> None:
    """Model a table: its columns, the rules between them, and their dependence.

    FILE is CSV, TSV, a workbook or Parquet, or - for standard input.

    \b
    Examples:
      sklar fit claims.csv --model claims.json
      sklar fit orders.csv --type zip=nominal --bounds score=0:100 --constraint "low <= high"
      sklar fit prices.csv --transform log-return --report prices.html
      sklar fit prices.csv --transform log-return --time-series --model series.json
      sklar fit claims.csv --missing=-99 --censored loss=at_limit --margin loss=lomax
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
    if series and not time_series:
        raise click.UsageError("--dcc, --max-order, --variance and --seasonal-period need --time-series.")
    if time_series and (schema or constraints or censored):
        raise click.UsageError(
            "--time-series takes no --type, --order, --bounds, --step, --constraint or --censored."
        )
    validate_output_paths([model, report], [file])
    from sklar.autofit import pipeline
    from sklar.io.models import save
    from sklar.io.tables.reading import read_table

    text_columns = table.pop("text", ())
    # Labels keep their spelling, such as leading zeros.
    labeled = [
        str(name)
        for name, settings in schema.items()
        if settings.get("type") == "nominal" or "labels" in settings
    ]
    # A time series needs its dates, which --columns does not list.
    read_columns = None if time_series else columns or None
    frame = read_table(file, columns=read_columns, text=[*text_columns, *exclude, *labeled], **table)
    frame = frame.astype(
        dict.fromkeys(text_columns, "category")
    )  # otherwise the fit would parse their numbers
    interpret_formulas_if(frame.size <= MAX_FITTED_CELLS)
    shared: dict[str, Any] = {
        "columns": columns or None,
        "exclude": exclude,
        "margins": margins,
        "transform": transform,
        "copulas": copula or None,
        "date_order": table.get("date_order"),
    }
    result: TableFit | TimeSeriesFit
    if time_series:
        from sklar.timeseries.estimation import fit_time_series

        result = fit_time_series(frame, missing=table.get("missing"), **shared, **series)
        reported, source = result.dependence, f"the innovations of {file.name}"
    else:
        result = reported = pipeline.fit(
            frame,
            schema=schema or None,
            constraints=[*constraints, *["not all"] * no_constraints] or True,
            censored={name: _parse_censoring(text) for name, text in censored.items()},
            decimal=table.get("decimal"),
            **shared,
        )
        source = file.name
    if model:
        save(result.model, model)
    if report:
        from sklar.report import write_report

        if reported is None:
            raise ValueError("--report describes dependence, so it needs two or more series.")
        write_report(reported, report, source=None if str(file) == "-" else source)
    print_result(result, as_json)
