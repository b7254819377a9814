"""Reading files.

Each table is written as CSV and read back, with default options for `sklar.read_table`. `pandas.read_csv` is told
the separator, the decimal mark and which column holds dates. Both must give the same
values. Both use all cores: pandas does so for a file over 5 MB. sklar reads each cell as text before it converts it,
to find titles, totals, padded codes and ambiguous formats.
"""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import sklar
from benchmarks.timing import Job, compare_jobs
from sklar.results import Table

PEERS = ("pandas", "pyarrow")
ROW_COUNT = 500_000
WIDE_SHAPE = (100, 3000)


def create_mixed_frame(row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    days = pd.to_timedelta(rng.integers(0, 9000, row_count), "D")
    return pd.DataFrame(
        {
            "id": np.arange(row_count),
            "date": (pd.Timestamp("2000-01-01") + days).as_unit("us"),
            "site": rng.choice(["Nord", "Süd", "Ost, far", "West"], row_count),
            "grade": rng.choice(["low", "medium", "high"], row_count),
            "loss": np.where(rng.random(row_count) < 0.02, np.nan, rng.lognormal(5, 2, row_count).round(2)),
            "score": rng.normal(size=row_count),
            "claims": rng.poisson(4, row_count),
            "is_paid": rng.random(row_count) < 0.5,
        }
    )


def write_csv(frame: pd.DataFrame, path: Path) -> Path:
    """Write numbers with Arrow, which is ten times faster than pandas."""
    pyarrow.csv.write_csv(pa.table(frame), path, pyarrow.csv.WriteOptions(quoting_header="none"))
    return path


def create_job(name: str, path: Path, **pandas_options: object) -> Job:
    read_with_sklar = functools.partial(sklar.read_table, path)
    read_with_pandas = functools.partial(pd.read_csv, path, **pandas_options)
    actual, expected = read_with_sklar(), read_with_pandas()
    # `assert_frame_equal` compares cell by cell in Python wherever pandas has rounded a last digit.
    floats = expected.select_dtypes(float).columns
    np.testing.assert_allclose(actual[floats], expected[floats], rtol=1e-9)
    if not actual.drop(columns=floats).equals(expected.drop(columns=floats)):
        raise AssertionError(f"sklar and pandas differ on {name!r}.")
    return Job(name, read_with_sklar, {"pandas": read_with_pandas}, f"{path.stat().st_size / 1e6:.0f} MB")


def create_jobs(directory: Path, row_count: int) -> Iterator[Job]:
    rng, path = np.random.default_rng(0), directory / "table.csv"
    numeric = pd.DataFrame(rng.normal(0, 100, (row_count, 10))).add_prefix("x")
    yield create_job("10 columns of 17-digit floats", write_csv(numeric, path))
    yield create_job("10 columns with two decimals", write_csv(numeric.round(2), path))

    mixed = create_mixed_frame(row_count, rng)
    mixed.to_csv(path, index=False)
    yield create_job("Numbers, labels and ISO dates", path, parse_dates=["date"])
    day_indices, days = pd.factorize(mixed["date"])
    mixed.assign(date=days.strftime("%d.%m.%Y")[day_indices]).to_csv(path, index=False, sep=";", decimal=",")
    options = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "parse_dates": ["date"]}
    yield create_job("The same with decimal commas and 31.01.2024", path, **options)

    wide = pd.DataFrame(rng.normal(0, 100, WIDE_SHAPE).round(4)).add_prefix("x")
    yield create_job("Only {:,} rows, of {:,} columns".format(*WIDE_SHAPE), write_csv(wide, path))


def tables() -> Iterator[Table]:
    with tempfile.TemporaryDirectory() as directory:
        yield compare_jobs(
            f"CSV of {ROW_COUNT:,} rows", create_jobs(Path(directory), ROW_COUNT), budget_seconds=1
        )
