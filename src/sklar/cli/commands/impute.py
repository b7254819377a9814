"""`sklar impute`."""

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
    seed_option,
    split_names,
    validate_output_paths,
)
from sklar.cli.small_jobs import MAX_FITTED_CELLS, interpret_formulas_if
from sklar.cli.table_options import table_options

if TYPE_CHECKING:
    from sklar.joint.imputation import ImputationMethod
    from sklar.prediction.files import ImputationModel


def _load_model(path: Path) -> ImputationModel:
    from sklar.io.models import load
    from sklar.joint.distribution import Joint
    from sklar.joint.table_model import TableModel
    from sklar.prediction.imputer import CopulaImputer

    if not isinstance(model := load(path), CopulaImputer | TableModel | Joint):
        raise ValueError(
            f"{path} contains a {type(model).__name__}, but --using needs a CopulaImputer, a TableModel or a Joint."
        )
    return model


@click.command()
@click.argument("file", type=INPUT_PATH)
@click.option("-o", "--output", type=OUTPUT_PATH, help="Write CSV to this file, not to standard output.")
@click.option(
    "--method",
    type=click.Choice(["median", "mean", "draw"]),
    default="median",
    show_default=True,
    help="The conditional statistic, or a random draw. Labels get their mode unless drawn.",
)
@click.option(
    "--columns", metavar="A,B,...", multiple=True, callback=split_names, help="Impute these columns only."
)
@click.option(
    "--exclude",
    metavar="A,B,...",
    multiple=True,
    callback=split_names,
    help="Neither impute nor use these columns.",
)
@constraint_option
@no_constraints_option
@click.option("--model", type=OUTPUT_PATH, help="Save the fitted imputer as JSON.")
@click.option(
    "--using", type=INPUT_PATH, help="Use this model from sklar impute or sklar fit, without fitting."
)
@seed_option
@scheduler_option
@table_options
@json_option
def impute(
    file: Path,
    output: Path | None,
    method: ImputationMethod,
    columns: list[str],
    exclude: list[str],
    constraints: tuple[str, ...],
    no_constraints: bool,
    model: Path | None,
    using: Path | None,
    seed: int | None,
    table: dict[str, Any],
    as_json: bool,
) -> None:
    """Fill a table's missing cells from the rest of their rows, as CSV.

    FILE is CSV, TSV, a workbook or Parquet, or - for standard input. Every other cell keeps its text.

    \b
    Examples:
      sklar impute penguins.csv -o completed.csv
      sklar impute survey.csv --missing -99 --method draw --seed 1 > draw1.csv
      sklar impute new.csv --using imputer.json -o completed.csv
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
    validate_output_paths([output, model], [file, using])
    if using and (model or exclude or constraints or no_constraints):
        raise click.UsageError(
            "--using takes a fitted model, so it cannot be combined with --model, --exclude, --constraint or "
            "--no-constraints."
        )
    if as_json and not output:
        raise click.UsageError("--json and the completed rows cannot share standard output: pass --output.")
    from sklar.io.models import save
    from sklar.prediction.files import IncompleteFile
    from sklar.prediction.imputer import CopulaImputer
    from sklar.schema.arguments import validate_column_names

    source = IncompleteFile.from_source(file, exclude, table)
    validate_column_names(columns, source.values.columns, "columns")
    interpret_formulas_if(source.values.size <= MAX_FITTED_CELLS)
    if using:
        imputer = _load_model(using)
    elif names := source.select_predictors(exclude, columns):
        rules = [*constraints, *["not all"] * no_constraints] or True
        imputer = CopulaImputer(method, constraints=rules, skip_complete=not model).fit(source.values[names])
    else:
        raise ValueError(f"{file} has no column to model. {' '.join(source.notes)}")
    completed = source.impute(imputer, method, seed)
    if unmodelled := [name for name in columns if name not in completed]:
        raise ValueError(
            f"--columns names {unmodelled[0]!r}, which is not modelled. {' '.join(source.notes)}"
        )
    if model:
        save(imputer, model)
    report = source.write(completed[list(dict.fromkeys(columns))] if columns else completed, output)
    if output:
        print_result(report, as_json)
    else:
        click.echo(repr(report), err=True)
