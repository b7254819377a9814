"""`sklar evaluate`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sklar.cli.options import (
    INPUT_PATH,
    json_option,
    print_result,
    scheduler_option,
    seed_option,
    split_names,
)
from sklar.cli.table_options import table_options

if TYPE_CHECKING:
    import pandas as pd

_PLAIN_CSV_OPTIONS: dict[str, Any] = {"separator": ",", "decimal": ".", "encoding": "utf-8", "header": 1}


def _read_synthetic_table(path: Path, options: dict[str, Any], real_names: set[str]) -> pd.DataFrame:
    """Read a plain CSV whose columns are all in `real_names` as such, and any other file with `options`."""
    from sklar.io.sources import read_bytes
    from sklar.io.tables.reading import MAX_BYTES, read_table

    if not options:
        return read_table(path)
    data = read_bytes(path, MAX_BYTES)
    with suppress(ValueError):
        plain_options: dict[str, Any] = _PLAIN_CSV_OPTIONS | {"date_order": options.get("date_order")}
        names = set(read_table(data, columns=(), **plain_options).columns)
        if names <= real_names:
            text = [name for name in options.get("text", ()) if name in names]
            missing = {
                name: codes for name, codes in options.get("missing", {}).items() if name in {None, *names}
            }
            return read_table(data, text=text, missing=missing, **plain_options)
    return read_table(data, name=str(path), **options)


@click.command()
@click.argument("real", type=INPUT_PATH)
@click.argument("synthetic", type=INPUT_PATH)
@click.option("--holdout", type=INPUT_PATH, help="Real rows on which the generator was not trained.")
@click.option(
    "--target",
    metavar="A,B,...",
    multiple=True,
    callback=split_names,
    help="Predict these columns for the utility score.",
)
@table_options
@seed_option
@scheduler_option
@json_option
def evaluate(
    real: Path,
    synthetic: Path,
    holdout: Path | None,
    target: list[str],
    table: dict[str, Any],
    seed: int | None,
    as_json: bool,
) -> None:
    """Score a synthetic table for fidelity and disclosure.

    REAL is the table on which the generator was trained. Each file is CSV, TSV, a workbook or Parquet, and one may
    be - for standard input. The reading options apply to REAL and the holdout, and to SYNTHETIC unless it is a
    plain UTF-8 CSV with their column names, as sklar sample writes.

    \b
    Examples:
      sklar evaluate claims.csv simulated.csv
      sklar evaluate train.csv simulated.csv --holdout test.csv --target loss --json
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
    if [str(path) for path in (real, synthetic, holdout)].count("-") > 1:
        raise click.UsageError("Only one table can be read from standard input.")
    from sklar.evaluation.evaluate import evaluate_sample
    from sklar.io.tables.reading import read_table

    real_frame = read_table(real, **table)
    result = evaluate_sample(
        real_frame,
        _read_synthetic_table(synthetic, table, set(real_frame.columns)),
        None if holdout is None else read_table(holdout, **table),
        target=[*target] or None,
        rng=seed,
    )
    print_result(result, as_json)
