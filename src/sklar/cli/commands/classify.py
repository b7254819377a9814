"""The `sklar classify` command."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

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
from sklar.cli.table_options import table_options


def _create_choice_option(
    name: str, *choices: str, help: str
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(name, type=click.Choice(choices), default=choices[0], help=help)


@click.command()
@click.argument("file", type=INPUT_PATH)
@click.option("--target", metavar="COLUMN", help="The column of class labels.")
@click.option(
    "--columns", metavar="A,B,...", multiple=True, callback=split_names, help="Use these features only."
)
@click.option(
    "--exclude", metavar="A,B,...", multiple=True, callback=split_names, help="Exclude these columns."
)
@click.option("--predict", type=INPUT_PATH, help="Label the rows of this table.")
@click.option(
    "-o", "--output", type=OUTPUT_PATH, help="Write the labelled rows here, and not to standard output."
)
@click.option("--model", type=OUTPUT_PATH, help="Save the classifier as JSON.")
@click.option(
    "--folds",
    type=click.IntRange(2),
    default=5,
    show_default=True,
    help="The number of cross-validation folds.",
)
@click.option(
    "--copula",
    metavar="A,B,...",
    multiple=True,
    callback=split_names,
    help="auto, shrunk, or the edges' families, such as frank,clayton.",
)
@_create_choice_option(
    "--margins", "auto", "kernel", "normal", help="Each feature's distribution in a class."
)
@_create_choice_option("--graph", "auto", "tree", "chain", "vine", help="How pair copulas join the features.")
@_create_choice_option("--edge-weight", "loglik", "information", "tau", help="What the graph maximises.")
@_create_choice_option("--priors", "observed", "uniform", help="The classes' prior probabilities.")
@seed_option
@scheduler_option
@table_options
@json_option
def classify(
    file: Path,
    target: str | None,
    columns: list[str],
    exclude: list[str],
    predict: Path | None,
    output: Path | None,
    model: Path | None,
    folds: int,
    copula: list[str],
    priors: str,
    seed: int | None,
    table: dict[str, Any],
    as_json: bool,
    **settings: Any,
) -> None:
    """Cross-validate a copula classifier, and label another table.

    FILE is CSV, TSV, a workbook or Parquet, or - for standard input. Its columns of numbers, labels and
    dates are the features, except identifiers and free text.
    FILE may also be a .json classifier that --model saved, to label a table without fitting again.

    \b
    Examples:
      sklar classify penguins.csv --target species
      sklar classify train.csv --target species --predict new.csv -o labelled.csv --model birds.json
      sklar classify birds.json --predict new.csv > labelled.csv
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
    validate_output_paths([output, model], [file, predict])
    if output and not predict:
        raise click.UsageError("--output needs --predict, the table to label.")
    if as_json and predict and not output:
        raise click.UsageError("--json and the labelled rows cannot share standard output: pass --output.")
    if file.suffix.lower() == ".json":
        if not predict or model or target:
            raise click.UsageError("A saved classifier takes --predict, and neither --target nor --model.")
        _predict_with_saved_model(file, predict, output, table)
        return
    if target is None:
        raise click.UsageError("Missing option --target, the column of class labels.")
    from dataclasses import replace

    from sklar.classify.estimator import CopulaClassifier
    from sklar.classify.tables import read_prediction_table, read_training_table, write_predictions
    from sklar.io.models.files import save

    features, labels, notes = read_training_table(file, target, columns, exclude, table)
    classifier = CopulaClassifier(
        copula[0] if len(copula) == 1 else copula or "auto",
        priors=None if priors == "observed" else priors,
        random_state=seed or 0,
        **settings,
    )
    if predict or model:
        notes.append(f"Fitted to all rows: {classifier.fit(features, labels).description_}.")
    prediction_data = read_prediction_table(predict, classifier.schema_, table) if predict else None
    report = classifier.report(features, labels, folds, seed)
    if model:
        save(classifier, model)
    if prediction_data is not None:
        write_predictions(classifier, *prediction_data, output)
    report = replace(report, notes=[*report.notes, *notes])
    if predict and not output:
        click.echo(repr(report), err=True)
    else:
        print_result(report, as_json)


def _predict_with_saved_model(file: Path, predict: Path, output: Path | None, table: dict[str, Any]) -> None:
    from sklar.classify.estimator import CopulaClassifier
    from sklar.classify.tables import read_prediction_table, write_predictions
    from sklar.io.models.files import load

    classifier = load(file)
    if not (isinstance(classifier, CopulaClassifier) and hasattr(classifier, "feature_names_in_")):
        raise ValueError(f"{file} does not hold a classifier that was fitted to named columns.")
    prediction_data = read_prediction_table(predict, classifier.schema_, table)
    write_predictions(classifier, *prediction_data, output)
