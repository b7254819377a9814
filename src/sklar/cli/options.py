"""Options and output that the commands share."""

import csv
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sklar.core.extras import import_optional

if TYPE_CHECKING:
    from sklar.results import Result

INPUT_PATH = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
OUTPUT_PATH = click.Path(dir_okay=False, path_type=Path)


def _connect_to_dask(ctx: click.Context, _: click.Parameter, address: str | None) -> None:
    if address and not ctx.resilient_parsing:
        import joblib

        ctx.with_resource(import_optional("distributed", "dask").Client(address))
        ctx.with_resource(joblib.parallel_config(backend="dask"))


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
seed_option = click.option("--seed", type=click.IntRange(0), help="Random seed, for a reproducible result.")
constraint_option = click.option(
    "--constraint",
    "constraints",
    metavar="RULE",
    multiple=True,
    help='Add a rule between columns, such as "low <= high", or remove one with "not low <= high". Repeatable.',
)
no_constraints_option = click.option(
    "--no-constraints", is_flag=True, help="Detect no rules, and keep only those of --constraint."
)
scheduler_option = click.option(
    "--scheduler",
    metavar="ADDRESS",
    expose_value=False,
    callback=_connect_to_dask,
    help="Run parallel jobs on the Dask cluster at this address.",
)


def split_names(_: click.Context, __: click.Parameter, items: tuple[str, ...]) -> list[str]:
    """Split comma-separated names. As in CSV, a name that contains a comma must be in double quotes."""
    return [name.strip() for row in csv.reader(items, skipinitialspace=True) for name in row]


def print_result(result: Result, as_json: bool) -> None:
    """Print a result as tables or as JSON."""
    click.echo(json.dumps(result.to_dict(), indent=2) if as_json else repr(result))


def validate_output_paths(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Raise `ValueError` if an output's directory does not exist, or it would overwrite an input or another output."""
    used_paths = [path for path in inputs if path is not None]
    for path in filter(None, outputs):
        if not path.resolve().parent.is_dir():
            raise ValueError(f"Cannot write {path}: its directory does not exist.")
        for other in used_paths:
            if path.resolve() == other.resolve() or (
                path.exists() and other.exists() and path.samefile(other)
            ):
                raise ValueError(f"Writing {path} would overwrite {other}: choose another path.")
        used_paths.append(path)
