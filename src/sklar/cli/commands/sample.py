"""`sklar sample`."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sklar.cli.conditions import parse_conditions
from sklar.cli.options import INPUT_PATH, OUTPUT_PATH, seed_option, validate_output_paths
from sklar.cli.small_jobs import MAX_SIMULATED_CELLS, interpret_formulas_if

if TYPE_CHECKING:
    import pandas as pd

    from sklar.copulas.base import Copula
    from sklar.joint.distribution import Joint
    from sklar.joint.table_model import TableModel

_CELLS_PER_SAMPLE_BLOCK, _CELLS_PER_JSON_BLOCK = 2**22, 50_000
_MAX_INTERPRETED_CELLS = 250  # Python draws this many in the time that numba takes to load


def _sample_blocks(
    model: Copula | Joint | TableModel, row_count: int, given: Iterable[str], seed: int | None, **options: Any
) -> Iterator[pd.DataFrame]:
    """Draw the rows in blocks of nearly equal size from one generator, so that memory use is bounded."""
    import numpy as np
    import pandas as pd

    from sklar.joint.table_model import TableModel
    from sklar.schema.specification import ColumnSchema

    keys = getattr(model, "names", None) or range(model.dim)
    names = [f"x{index + 1}" for index in keys] if isinstance(keys, range) else list(map(str, keys))
    columns = (
        [model.schema[key] for key in keys] if isinstance(model, TableModel) else [*map(ColumnSchema, names)]
    )
    conditions = {keys[index]: value for index, value in parse_conditions(given, columns).items()}
    rng, block_count = np.random.default_rng(seed), math.ceil(row_count * model.dim / _CELLS_PER_SAMPLE_BLOCK)
    for index in range(block_count):
        block = model.sample((row_count + index) // block_count, rng=rng, given=conditions or None, **options)
        yield pd.DataFrame(block).set_axis(names, axis=1)


def _print_json(frames: Iterable[pd.DataFrame]) -> None:
    """Print one JSON list in small blocks: as Python objects, rows take many times their memory."""
    prefix = "["
    for frame in frames:
        text_dtypes = {name: str for name, dtype in frame.dtypes.items() if dtype.kind in "mM"}
        cells, block_size = frame.astype(text_dtypes), _CELLS_PER_JSON_BLOCK // frame.shape[1] + 1
        for start in range(0, len(frame), block_size):
            block = cells.iloc[start : start + block_size]
            records = block.astype(object).where(block.notna(), None).to_dict("records")
            click.echo(prefix + json.dumps(records, default=str)[1:-1], nl=False)
            prefix = ", "
    click.echo("]")


@click.command()
@click.argument("file", type=INPUT_PATH)
@click.option(
    "-n", "--rows", type=click.IntRange(1), default=1000, show_default=True, help="Rows to simulate."
)
@click.option(
    "--given",
    metavar="NAME=VALUE",
    multiple=True,
    help="Condition on a number, label or date, or on an interval NAME=LOW..HIGH or NAME=LOW:HIGH, which "
    "excludes LOW. Either bound is optional. Repeatable.",
)
@click.option("--include-missing", is_flag=True, help="Reproduce the data's pattern of missing cells.")
@click.option("-o", "--output", type=OUTPUT_PATH, help="Write CSV to this file, not to standard output.")
@seed_option
@click.option("--json", "as_json", is_flag=True, help="Print the rows as a JSON list of objects.")
def sample(
    file: Path,
    rows: int,
    given: tuple[str, ...],
    include_missing: bool,
    output: Path | None,
    seed: int | None,
    as_json: bool,
) -> None:
    """Simulate rows from a saved model, as CSV.

    FILE is a model from `sklar fit --model` or `sklar.save`, or - for standard input.

    \b
    Examples:
      sklar sample claims.json -n 1000 --seed 0 > simulated.csv
      sklar sample returns.json --given MSFT=-0.05 --given GE=:0
      sklar sample orders.json --given region=north --given date=2024-01-31..2024-06-30
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
    if as_json and output:
        raise click.UsageError("--json prints to standard output, so it cannot be combined with --output.")
    validate_output_paths([output], [file])
    from sklar.copulas.base import Copula
    from sklar.io.models import load
    from sklar.io.tables.writing import write_table_blocks
    from sklar.joint.distribution import Joint
    from sklar.joint.table_model import TableModel
    from sklar.numerics.jit.interpreter import interpret_small_inputs

    def select_evaluation(cell_count: int) -> AbstractContextManager[object]:
        is_small = cell_count <= _MAX_INTERPRETED_CELLS and not given
        return interpret_small_inputs() if is_small else nullcontext()

    with select_evaluation(rows):
        model = load(file)
    if not (isinstance(model, TableModel) or (isinstance(model, Joint | Copula) and not model.batch_shape)):
        raise ValueError(
            f"{file} contains a {type(model).__name__}, "
            "but sample needs a TableModel, or a Joint or a copula without array parameters."
            + " Use sklar paths."
            * hasattr(model, "sample_paths")
        )
    if include_missing and isinstance(model, Copula):
        raise ValueError(f"--include-missing needs a model from sklar fit, but {file} contains a copula.")
    options = {"include_missing": True} if include_missing else {}
    interpret_formulas_if(not given and rows * model.dim <= MAX_SIMULATED_CELLS)
    blocks = _sample_blocks(model, rows, given, seed, **options)
    with select_evaluation(rows * model.dim):
        if as_json:
            _print_json(blocks)
        else:
            write_table_blocks(blocks, output)
