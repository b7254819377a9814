"""`sklar backtest`."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import click

from sklar.cli.field_files import validate_plot_path, write_plot
from sklar.cli.options import (
    INPUT_PATH,
    OUTPUT_PATH,
    json_option,
    print_result,
    scheduler_option,
    seed_option,
    split_names,
    validate_output_paths,
)
from sklar.cli.series_options import filter_options, transform_option, weights_option
from sklar.cli.small_jobs import MAX_FITTED_CELLS, interpret_formulas_if
from sklar.cli.table_options import table_options


@click.command()
@click.argument("file", type=INPUT_PATH)
@weights_option
@transform_option
@click.option("--level", type=float, default=0.99, show_default=True, help="The confidence level.")
@click.option("--window", type=int, default=1000, show_default=True, help="Rows in each fit.")
@click.option(
    "--refit-interval", type=click.IntRange(1), default=50, show_default=True, help="Rows between fits."
)
@click.option(
    "--columns", metavar="A,B,...", multiple=True, callback=split_names, help="Read these series only."
)
@click.option("--exclude", metavar="A,B,...", multiple=True, callback=split_names, help="Omit these columns.")
@filter_options
@click.option("--copula", metavar="A,B,...", multiple=True, callback=split_names, help="The copulas to rank.")
@click.option("-o", "--output", type=OUTPUT_PATH, help="Write each row's loss and forecasts as CSV.")
@click.option("--plot", type=OUTPUT_PATH, help="Draw the losses and forecasts, as PNG, SVG or PDF.")
@table_options
@seed_option
@scheduler_option
@json_option
def backtest(
    file: Path,
    weights: dict[str, float] | list[float] | None,
    transform: dict[Hashable, str],
    level: float,
    window: int,
    refit_interval: int,
    columns: list[str],
    exclude: list[str],
    series: dict[str, Any],
    copula: list[str],
    output: Path | None,
    plot: Path | None,
    table: dict[str, Any],
    seed: int | None,
    as_json: bool,
) -> None:
    """Forecast each row's value at risk and expected shortfall from earlier rows, and test the forecasts.

    FILE is CSV, TSV, a workbook or Parquet, or - for standard input.

    \b
    Example:
      sklar backtest prices.csv --transform log-return --weights MSFT=-600,GE=-400 --plot backtest.png
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
    validate_output_paths([output, plot], [file])
    validate_plot_path(plot)
    from sklar.io.tables.reading import read_table
    from sklar.io.tables.writing import write_table
    from sklar.timeseries.backtest import backtest_risk

    text_columns = table.pop("text", ())
    frame = read_table(file, text=[*text_columns, *exclude], **table)
    interpret_formulas_if(frame.size <= MAX_FITTED_CELLS)
    result = backtest_risk(
        frame.astype(dict.fromkeys(text_columns, "category")),
        weights,
        transform=transform,
        level=level,
        window=window,
        refit_interval=refit_interval,
        rng=seed,
        columns=columns or None,
        exclude=exclude,
        copulas=copula or None,
        date_order=table.get("date_order"),
        **series,
    )
    if output:
        frame = result.to_frame()
        write_table(frame.reset_index(names=frame.index.name or "row"), output)
    if plot:
        from sklar.plots import time_series

        write_plot(plot, [lambda ax: time_series.backtest(result, ax=ax)])
    print_result(result, as_json)
