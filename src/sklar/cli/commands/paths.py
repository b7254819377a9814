"""`sklar paths`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sklar.cli.field_files import validate_plot_path, write_plot
from sklar.cli.options import INPUT_PATH, OUTPUT_PATH, seed_option, split_names, validate_output_paths
from sklar.cli.series_options import (
    load_time_series_model,
    map_column_keys,
    parse_scenario_options,
)
from sklar.cli.small_jobs import MAX_SIMULATED_CELLS, interpret_formulas_if

if TYPE_CHECKING:
    import pandas as pd

    from sklar.timeseries.model import TimeSeriesModel

_CELLS_PER_BLOCK = 2**22
_MAX_PANEL_COUNT = 3


def _sample_blocks(
    model: TimeSeriesModel, path_count: int, horizon: int, seed: int | None, **options: Any
) -> Iterator[pd.DataFrame]:
    """Draw the paths in blocks from one generator, so that memory use is bounded."""
    import numpy as np
    import pandas as pd

    rng, block_size = np.random.default_rng(seed), max(_CELLS_PER_BLOCK // (horizon * model.dim), 1)
    names = list(map_column_keys(model.names, model.dim))
    suffix = "_index" * bool({"path", "step"}.intersection(names))
    for start in range(0, path_count, block_size):
        block = model.sample_paths(min(block_size, path_count - start), horizon, rng, **options)
        path, step = np.indices(block.shape[:2]).reshape(2, -1) + 1
        columns = dict(zip(names, block.reshape(-1, model.dim).T, strict=True))
        yield pd.DataFrame({f"path{suffix}": start + path, f"step{suffix}": step, **columns})


def _save_fan_charts(path: Path, model: TimeSeriesModel, columns: list[str], **options: Any) -> None:
    from sklar.plots.time_series import fan

    keys = map_column_keys(model.names, model.dim)
    selected = [keys.get(name, name) for name in columns] or list(keys.values())[:_MAX_PANEL_COUNT]
    write_plot(path, [lambda ax, key=key: fan(model, column=key, ax=ax, **options) for key in selected])


@click.command()
@click.argument("file", type=INPUT_PATH)
@click.option(
    "-n",
    "--paths",
    "path_count",
    type=click.IntRange(1),
    default=1000,
    show_default=True,
    help="Paths to simulate.",
)
@click.option("--horizon", type=click.IntRange(1), default=10, show_default=True, help="Steps in each path.")
@click.option(
    "--given",
    metavar="NAME=VALUE[@STEP]",
    multiple=True,
    help="Stress a column at one step, by default the first, with a transformed value or an interval LOW:HIGH. "
    "Either bound is optional. Repeatable.",
)
@click.option("--levels", is_flag=True, help="Invert the transforms: write prices, not log-returns.")
@click.option("-o", "--output", type=OUTPUT_PATH, help="Write CSV to this file, not to standard output.")
@click.option("--plot", type=OUTPUT_PATH, help="Draw fan charts of the levels, as PNG, SVG or PDF.")
@click.option(
    "--plot-columns",
    metavar="A,B,...",
    multiple=True,
    callback=split_names,
    help=f"The columns to draw. By default, the first {_MAX_PANEL_COUNT}.",
)
@seed_option
def paths(
    file: Path,
    path_count: int,
    horizon: int,
    given: tuple[str, ...],
    levels: bool,
    output: Path | None,
    plot: Path | None,
    plot_columns: list[str],
    seed: int | None,
) -> None:
    """Simulate the next steps of a time series model, as CSV with a row per path and step.

    FILE is a model from `sklar fit --time-series --model`, or - for standard input.

    \b
    Examples:
      sklar paths series.json -n 1000 --horizon 10 --seed 0 > paths.csv
      sklar paths series.json --given MSFT=-0.1 --given GE=:-0.03@2 --levels -o paths.csv --plot fan.png
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
    validate_output_paths([output, plot], [file])
    validate_plot_path(plot)
    from sklar.io.tables.writing import write_table_blocks

    model = load_time_series_model(file)
    scenario = parse_scenario_options(given, model, horizon)
    interpret_formulas_if(not given and path_count * horizon * model.dim <= MAX_SIMULATED_CELLS)
    if plot:
        _save_fan_charts(plot, model, plot_columns, horizon=horizon, given=scenario, rng=seed)
    write_table_blocks(
        _sample_blocks(model, path_count, horizon, seed, given=scenario, levels=levels), output
    )
