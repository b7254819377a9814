"""`sklar risk`."""

from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sklar.cli.conditions import Condition, parse_conditions
from sklar.cli.options import INPUT_PATH, json_option, print_result, scheduler_option, seed_option
from sklar.cli.series_options import map_column_keys, parse_scenario_options, weights_option

if TYPE_CHECKING:
    from sklar.joint.distribution import Joint
    from sklar.joint.table_model import TableModel
    from sklar.timeseries.model import TimeSeriesModel


def _load_model(path: Path) -> Joint | TableModel | TimeSeriesModel:
    """Load a model of rows. A copula gets uniform margins, and a margin is one column."""
    from sklar.copulas.base import Copula
    from sklar.copulas.families.basic import Independence
    from sklar.io.models import load
    from sklar.joint.distribution import Joint
    from sklar.margins import Margin

    model = load(path)
    if isinstance(model, Copula):
        from scipy.stats import uniform

        return Joint(model, [uniform()] * model.dim)
    if isinstance(model, Margin):
        return Joint(Independence(dim=1), [model])
    if not hasattr(model, "risk"):
        raise ValueError(f"{path} contains a {type(model).__name__}, which is not a distribution of rows.")
    return model


def _parse_row_conditions(given: tuple[str, ...], model: Joint | TableModel) -> dict[Hashable, Condition]:
    from sklar.joint.table_model import TableModel
    from sklar.schema.specification import ColumnSchema

    keys = map_column_keys(model.names, model.dim)
    columns = [
        model.schema[key] if isinstance(model, TableModel) else ColumnSchema(name)
        for name, key in keys.items()
    ]
    return {list(keys.values())[index]: value for index, value in parse_conditions(given, columns).items()}


@click.command()
@click.argument("file", type=INPUT_PATH)
@weights_option
@click.option(
    "--level",
    "levels",
    type=float,
    multiple=True,
    default=[0.99],
    show_default=True,
    help="The confidence level. Repeatable.",
)
@click.option(
    "--horizon",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    help="Steps to sum, for a time series model.",
)
@click.option(
    "--given",
    metavar="NAME=VALUE",
    multiple=True,
    help="Condition on a value or an interval LOW:HIGH. For a time series model it applies to the first step, or to "
    "the one in a suffix @STEP. Repeatable.",
)
@click.option("-n", "row_count", type=click.IntRange(1), help="Rows or paths to simulate.")
@seed_option
@scheduler_option
@json_option
def risk(
    file: Path,
    weights: dict[str, float] | list[float] | None,
    levels: tuple[float, ...],
    horizon: int,
    given: tuple[str, ...],
    row_count: int | None,
    seed: int | None,
    as_json: bool,
) -> None:
    """Estimate the value at risk and expected shortfall of a weighted sum of a saved model's columns.

    FILE is a model from `sklar fit --model` or `sklar.save`, or - for standard input.

    \b
    Examples:
      sklar risk claims.json --level 0.99 --level 0.995
      sklar risk series.json --weights MSFT=-600,GE=-400 --horizon 10 --given MSFT=:-0.05
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
    from sklar.timeseries.model import TimeSeriesModel

    model = _load_model(file)
    options: dict[str, Any]
    if isinstance(model, TimeSeriesModel):
        options = {"horizon": horizon, "given": parse_scenario_options(given, model, horizon)}
    elif horizon == 1:
        options = {"given": _parse_row_conditions(given, model) or None}
    else:
        raise ValueError(
            f"--horizon {horizon} needs a model from sklar fit --time-series, but {file} models independent rows."
        )
    keys = map_column_keys(model.names, model.dim)
    by_key = (
        {keys.get(name, name): w for name, w in weights.items()} if isinstance(weights, dict) else weights
    )
    print_result(model.risk(by_key, levels, n=row_count, rng=seed, **options), as_json)
