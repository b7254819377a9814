"""The first run after installing.

Each command runs twice as a whole process. Its first run starts with an empty cache of machine code, so it is slower
than it would be after another command. The target is a ratio of at most 2. Penguins is the example table, the numeric
table is the main job's, and the returns are simulated.
"""

import shlex
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage, stats

import sklar
from benchmarks.areas.main_job import PENGUINS_PATH, measure_command, write_synthetic_table
from benchmarks.timing import format_duration
from sklar.results import Table
from sklar.tomography import phantoms

PEERS = ()
MAX_RATIO = 2
#: A description of each input, and the command line. Later commands read the files of earlier ones.
COMMANDS = [
    ("penguins", "fit penguins.csv --model penguins.json"),
    ("1,000 × 5 numbers", "fit numbers.csv --model numbers.json"),
    ("3 series of 1,000 returns", "fit returns.csv --time-series --model series.json"),
    ("5 penguins", "sample penguins.json -n 5"),
    ("1,000 penguins", "sample penguins.json -n 1000 -o simulated.csv"),
    ("penguins", "evaluate penguins.csv simulated.csv"),
    ("penguins", "impute penguins.csv -o completed.csv"),
    ("penguins", "classify penguins.csv --target species"),
    ("5 columns", "risk numbers.json"),
    ("1,000 paths of 10 steps", "paths series.json -n 1000 --horizon 10"),
    ("100 forecasts", "backtest returns.csv --window 900"),
    ("180 × 128", "reconstruct sinogram.npy --angles 0..180 -o image.npy"),
    ("12 × 24³", "threshold volumes.npy"),
    ("12 × 24³", "anova volumes.npy --factors groups.csv"),
    ("128²", "euler field.npy"),
]


def write_inputs() -> None:
    """Write the files that `COMMANDS` read to the working directory."""
    rng = np.random.default_rng(0)
    PENGUINS_PATH.copy("penguins.csv")
    write_synthetic_table(Path("numbers.csv"), 1000, 5, irregular=False)
    returns = sklar.Joint(sklar.Student(0.5, 5, dim=3), [stats.t(5, scale=0.01)] * 3, list("abc"))
    returns.sample(1000, rng=rng).to_csv("returns.csv", index=False)
    np.save("sinogram.npy", phantoms.gaussians(3, 128, rng=rng).sinogram(np.deg2rad(np.arange(180))))
    np.save("volumes.npy", ndimage.gaussian_filter(rng.normal(size=(12, 24, 24, 24)), (0, 2, 2, 2)))
    np.save("field.npy", ndimage.gaussian_filter(rng.normal(size=(128, 128)), 3))
    pd.DataFrame({"group": list("abc") * 4}).to_csv("groups.csv", index=False)


def compare_runs(description: str, command: str) -> list[str]:
    arguments = shlex.split(command)
    with tempfile.TemporaryDirectory() as cache_directory:
        first, second = (measure_command(*arguments, NUMBA_CACHE_DIR=cache_directory)[0] for _ in range(2))
    times = [format_duration(first), format_duration(second), f"{first / second:.1f}"]
    row = [f"`{arguments[0]}`", description, *times, "yes" if first <= MAX_RATIO * second else "no"]
    print(*row, sep=" | ", file=sys.stderr)
    return row


def tables() -> list[Table]:
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_inputs()
        rows = [compare_runs(*entry) for entry in COMMANDS]
    return [
        Table(
            "Each command", ["command", "input", "first run", "second run", "first over second", "met"], rows
        )
    ]
