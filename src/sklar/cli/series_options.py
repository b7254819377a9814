"""The options and the files that the time series and risk commands share."""

import csv
import functools
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sklar.cli.conditions import Condition, parse_conditions

if TYPE_CHECKING:
    from sklar.timeseries.model import TimeSeriesModel

_STEP_SUFFIX = re.compile(r"(.*)@(\d+)")


def parse_column_values(
    _: click.Context, option: click.Parameter, items: tuple[str, ...]
) -> dict[str | None, str]:
    """Parse `COLUMN=VALUE` pairs. A transform without a column applies to all, and gets the key `None`."""
    pairs = {}
    for item in items:
        column, _equals, value = item.rpartition("=")
        if not value or not (column or option.name == "transform"):
            raise click.BadParameter(f"expected {option.metavar}, not {item!r}.")
        pairs[column or None] = value
    return pairs


def _parse_weights(
    _: click.Context, __: click.Parameter, items: tuple[str, ...]
) -> dict[str, float] | list[float] | None:
    """Parse `NAME=WEIGHT,...` to a dict, and `WEIGHT,...` to a list."""
    cells = [cell.rpartition("=") for row in csv.reader(items, skipinitialspace=True) for cell in row]
    names, values = [name.strip() for name, _, _ in cells], [click.FLOAT(text) for _, _, text in cells]
    if not any(names):
        return values or None
    if not all(names) or len(set(names)) < len(names):
        raise click.BadParameter(
            f"expected each name once in NAME=WEIGHT,..., or numbers only, not {','.join(items)!r}."
        )
    return dict(zip(names, values, strict=True))


transform_option = click.option(
    "--transform",
    metavar="[COLUMN=]KIND",
    multiple=True,
    callback=parse_column_values,
    help="log-return, diff or none, for one column or for all. Repeatable.",
)
weights_option = click.option(
    "--weights",
    metavar="[NAME=]WEIGHT,...",
    multiple=True,
    callback=_parse_weights,
    help="The loss is the sum of weight times column, so give returns negative weights. By default all are 1.",
)

_FILTER_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "dcc": (
        "--dcc",
        {"is_flag": True, "default": None, "help": "Let the series' correlations vary over time."},
    ),
    "max_order": ("--max-order", {"type": click.IntRange(0), "help": "The most lags of a series' mean."}),
    "variance": (
        "--variance",
        {
            "type": click.Choice(["auto", "constant", "garch", "gjr"]),
            "help": "The variance model of every series.",
        },
    ),
    "seasonal_periods": (
        "--seasonal-period",
        {
            "type": click.FloatRange(0),
            "metavar": "ROWS",
            "multiple": True,
            "callback": lambda _, __, periods: [period for period in periods if period] if periods else None,
            "help": "A seasonal period, or 0 for none. By default they are detected. Repeatable.",
        },
    ),
}


def filter_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add options of `fit_time_series` to a command, which receives the specified ones as the dict `series`."""

    @functools.wraps(command)
    def call_with_filter_options(*args: Any, **options: object) -> Any:
        values = {name: options.pop(name) for name in _FILTER_OPTIONS}
        return command(
            *args, series={name: value for name, value in values.items() if value is not None}, **options
        )

    for name, (flag, settings) in reversed(_FILTER_OPTIONS.items()):
        click.option(flag, name, **settings)(call_with_filter_options)
    return call_with_filter_options


def load_time_series_model(path: Path) -> TimeSeriesModel:
    """Load a model file, and raise `ValueError` unless it holds a time series model."""
    from sklar.io.models import load
    from sklar.timeseries.model import TimeSeriesModel

    if not isinstance(model := load(path), TimeSeriesModel):
        raise ValueError(
            f"{path} contains a {type(model).__name__}, but this command needs a model from sklar fit --time-series."
        )
    return model


def map_column_keys(names: Sequence[Hashable] | None, dim: int) -> dict[str, Hashable]:
    """Map each column's name on the command line to its key in the model. Unnamed columns are x1, x2, ..."""
    return (
        {f"x{index + 1}": index for index in range(dim)}
        if names is None
        else {str(name): name for name in names}
    )


def parse_scenario_options(
    items: Iterable[str], model: TimeSeriesModel, horizon: int
) -> list[dict[Hashable, Condition]]:
    """Parse `--given` options, each with an optional suffix `@STEP`, into the condition of each step."""
    from sklar.schema.specification import ColumnSchema

    keys, items_by_step = map_column_keys(model.names, model.dim), dict[int, list[str]]()
    for item in items:
        text, step = match.groups() if (match := _STEP_SUFFIX.fullmatch(item)) else (item, "1")
        if not 1 <= int(step) <= horizon:
            raise ValueError(f"--given {item} needs a step from 1 to --horizon, which is {horizon}.")
        items_by_step.setdefault(int(step), []).append(text)
    columns, names = list(map(ColumnSchema, keys)), list(keys.values())
    return [
        {
            names[index]: value
            for index, value in parse_conditions(items_by_step.get(step, ()), columns).items()
        }
        for step in range(1, max(items_by_step, default=0) + 1)
    ]
