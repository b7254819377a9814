"""`sklar update`."""

from pathlib import Path
from typing import Any

import click

from sklar.cli.options import INPUT_PATH, OUTPUT_PATH, validate_output_paths
from sklar.cli.series_options import load_time_series_model
from sklar.cli.table_options import table_options


@click.command()
@click.argument("file", type=INPUT_PATH)
@click.argument("rows", type=INPUT_PATH)
@click.option(
    "--model", type=OUTPUT_PATH, required=True, help="Save the updated model here, which may be FILE."
)
@table_options
def update(file: Path, rows: Path, model: Path, table: dict[str, Any]) -> None:
    """Advance a time series model through new rows, without refitting it.

    FILE is a model from `sklar fit --time-series --model`. ROWS is a table like the fitted one, with only later rows.

    \b
    Example:
      sklar update series.json today.csv --model series.json
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
    validate_output_paths([model], [rows])
    from sklar.io.models import save
    from sklar.io.tables.reading import read_table

    previous, frame = load_time_series_model(file), read_table(rows, **table)
    updated = previous.update(frame, date_order=table.get("date_order"))
    save(updated, model)
    click.echo(repr(updated))
