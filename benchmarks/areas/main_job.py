"""The main job.

Each command runs as a whole process, from start to exit, on a table that mixes normal, skewed, heavy-tailed,
bimodal and integer columns under a Student copula. An "irregular" table also has zero-inflated amounts,
ratings, and 5% of its cells missing. A "mixed" table has labels, flags, a date and clustered numbers. Memory is the
process's peak resident size.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import sklar
from benchmarks.timing import format_duration, measure_process, measure_seconds
from sklar.margins import KernelDensity, PointMasses, Rounded
from sklar.results import Table

PEERS = ()
ADULT_PATH = Path(__file__).parents[3] / "shared" / "data" / "tables" / "adult.csv.gz"
PENGUINS_PATH = Path(__file__).parents[2] / "examples" / "penguins.csv"
LARGE_ROW_COUNT = int(os.environ.get("SKLAR_BENCHMARK_ROWS", 1_000_000))


def write_synthetic_table(path: Path, row_count: int, column_count: int, irregular: bool) -> None:
    rng = np.random.default_rng(0)
    bimodal = KernelDensity.fit(np.r_[rng.normal(0, 1, 300), rng.normal(6, 1, 200)])
    margin_cycle = [
        stats.norm(5, 2),
        stats.gamma(2),
        stats.t(4),
        bimodal,
        Rounded(stats.lognorm(1, scale=500)),
    ]
    if irregular:
        margin_cycle[:2] = [PointMasses([0], [0.6], stats.gamma(0.7)), stats.binom(4, 0.6, loc=1)]
    loadings = rng.normal(size=(column_count, 2))
    copula = sklar.Student(corr=sklar.cov2corr(loadings @ loadings.T + np.eye(column_count)), nu=6)
    margins = [margin_cycle[j % len(margin_cycle)] for j in range(column_count)]
    frame = (
        sklar.Joint(copula, margins, [f"x{j}" for j in range(column_count)]).sample(row_count, rng=0).round(6)
    )
    sklar.write_table(frame.mask(rng.random(frame.shape) < 0.05 * irregular), path)


def write_mixed_table(path: Path, row_count: int) -> None:
    """Write 15 columns: labels, flags, dates, and numbers that depend on them and on one another."""
    rng = np.random.default_rng(0)
    segment, region = rng.choice(4, row_count, p=[0.4, 0.3, 0.2, 0.1]), rng.integers(30, size=row_count)
    latent = rng.normal(size=(row_count, 3)) + rng.normal(size=(4, 3))[segment]
    z = (latent @ rng.normal(size=(3, 12)) / 2 + rng.normal(size=(row_count, 12))).T
    table = {
        "segment": np.array(list("abcd"))[segment],
        "region": np.char.add("r", region.astype(str)),
        "plan": np.array(["basic", "plus", "max"])[np.digitize(z[0], [-0.5, 1])],
        "channel": np.array(["web", "shop", "phone", "agent"])[np.digitize(z[1], [-1, 0, 1])],
        "is_active": z[2] > 0,
        "has_loan": z[3] ** 2 > 1,
        "joined": np.datetime64("2015-01-01") + rng.integers(3000, size=row_count),
        "age": (45 + 8 * z[4]).clip(18, 95).round().astype(int),
        "income": np.where(rng.random(row_count) < 0.05, np.nan, np.exp(10 + z[5] / 3).round(-1)),
        "balance": (np.exp(6 + z[6]) * (z[6] > -0.5)).round(2),
        "visits": rng.poisson(np.exp(z[7] / 3)),
        "rating": np.digitize(z[8], [-1.5, -0.5, 0.5, 1.5]) + 1,
        "load": (100 + 10 * z[9] ** 2 + 5 * z[4]).round(1),
        "score": (z[10] + region / 15).round(3),
        "distance": np.exp(z[11] / 2).round(2),
    }
    sklar.write_table(pd.DataFrame(table), path)


def measure_command(*arguments: object, repeat_count: int = 1, **environment: str) -> tuple[float, float]:
    return min(measure_process("-m", "sklar", *arguments, **environment) for _ in range(repeat_count))


def measure_import(modules: str) -> float:
    return min(measure_process("-c", f"import {modules}")[0] for _ in range(5))


def format_row(
    job: str, seconds: float, peak_bytes: float | None, max_seconds: float = 0, max_gigabytes: float = 0
) -> list[str]:
    target = ", ".join(
        [f"{max_seconds:g} s"] * bool(max_seconds) + [f"{max_gigabytes:g} GB"] * bool(max_gigabytes)
    )
    meets_target = seconds <= max_seconds and (not max_gigabytes or (peak_bytes or 0) <= max_gigabytes * 1e9)
    cells = [job, format_duration(seconds), f"{peak_bytes / 1e9:.2f} GB" if peak_bytes else "", target]
    print(*cells, sep=" | ", file=sys.stderr)
    return [*cells, "" if not target else "yes" if meets_target else "no"]


def measure_small_sample(model_path: Path, import_seconds: float) -> list[str]:
    measure_command("fit", PENGUINS_PATH, "--model", model_path)
    seconds, peak_bytes = measure_command("sample", model_path, "-n", 5, repeat_count=2)
    job = f"`sklar sample -n 5`, penguins ({seconds / import_seconds:.1f} times the import of NumPy and scipy.special)"
    return format_row(job, seconds, peak_bytes)


def measure_report(directory: Path) -> list[str]:
    write_mixed_table(path := directory / "mixed.csv", 2000)
    measured = measure_command("fit", path, "--report", directory / "report.html")
    return format_row("`sklar fit --report`, 2,000 × 15, mixed", *measured)


def tables() -> list[Table]:
    rows = [
        format_row(
            "`import numpy, scipy.special`", baseline_seconds := measure_import("numpy, scipy.special"), None
        ),
        format_row("`import sklar`", measure_import("sklar"), None, round(baseline_seconds + 0.1, 2)),
        format_row("`sklar --help`", *measure_command("--help", repeat_count=3), 0.3),
    ]
    with tempfile.TemporaryDirectory() as temporary_directory:
        table_path, model_path = (
            Path(temporary_directory, "table.csv"),
            Path(temporary_directory, "model.json"),
        )
        for row_count, column_count, irregular, targets in [
            (1000, 5, False, [3]),
            (1000, 5, True, [3]),
            (1000, 200, True, []),
            (LARGE_ROW_COUNT, 10, False, [60, 2]),
        ]:
            write_synthetic_table(table_path, row_count, column_count, irregular)
            measured = measure_command(
                "fit", table_path, "--model", model_path, repeat_count=2 if column_count == 5 else 1
            )
            rows.append(
                format_row(
                    f"`sklar fit`, {row_count:,} × {column_count}{', irregular' * irregular}",
                    *measured,
                    *targets,
                )
            )
        joint, size = sklar.load(model_path), f"{LARGE_ROW_COUNT:,} × 10"
        rows.append(
            format_row(
                f"`model.sample`, {size}", measure_seconds(lambda: joint.sample(LARGE_ROW_COUNT), 3), None, 3
            )
        )
        rows.append(
            format_row(
                f"`sklar sample` to CSV, {size}",
                *measure_command("sample", model_path, "-n", LARGE_ROW_COUNT, repeat_count=2),
                3,
            )
        )
        rows.append(measure_report(Path(temporary_directory)))
        write_mixed_table(table_path, LARGE_ROW_COUNT)
        sources = {f"{LARGE_ROW_COUNT:,} × 15, mixed": (table_path, [90, 2])}
        sources |= {"adult, 32,561 × 15": (ADULT_PATH, [15])} if ADULT_PATH.exists() else {}
        for name, (path, targets) in sources.items():
            rows.append(
                format_row(
                    f"`sklar fit`, {name}", *measure_command("fit", path, "--model", model_path), *targets
                )
            )
            seconds = measure_seconds(partial(sklar.load(model_path).sample, LARGE_ROW_COUNT))
            rows.append(
                format_row(f"`model.sample`, {LARGE_ROW_COUNT:,} rows of that model", seconds, None, 5)
            )
        rows.append(measure_small_sample(model_path, baseline_seconds))
    return [Table("Against the targets for two cores", ["job", "time", "memory", "target", "met"], rows)]
