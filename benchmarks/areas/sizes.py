"""Growth with the size of the input.

Each job runs once at a usual size and once at ten times that size, with compiled code already loaded. A growth of 10
is linear; a smaller one means that fixed costs dominate or that the job subsamples. A command's time is that of a
whole process. Tables are the mixed ones of the main job. The lab is a new server, operated through headless Chromium: a
time runs from the action until the page shows the result, and its usual table has 2,000 rows.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import sklar
from benchmarks.areas._lab import measure_lab
from benchmarks.areas.main_job import write_mixed_table
from benchmarks.timing import Call, format_duration, measure_process, measure_seconds
from sklar import fields, tomography
from sklar.autofit.result import TableFit
from sklar.report import report_html
from sklar.results import Table

PEERS = ()
GROWTH, TABLE_ROW_COUNT = 10, 2000

#: A job's name, the unit of its size, its usual size, and a function from a size to the call that is timed.
type SizedJob = tuple[str, str, int, Callable[[int], Call]]


def sample_prices(day_count: int) -> pd.DataFrame:
    returns = stats.t(5).ppf(sklar.Student(0.5, 5, dim=4).sample(day_count, rng=0)) / 100
    dates = pd.bdate_range("1950-01-02", periods=day_count, name="date")
    return pd.DataFrame(100 * np.exp(returns.cumsum(axis=0)), dates, list("abcd"))


def create_claims(line_count: int) -> sklar.Joint:
    margins = [stats.lomax(1.5 + j / line_count) for j in range(line_count)]
    return sklar.Joint(sklar.Student(0.3, 5, dim=line_count), margins)


@cache
def fit_wide_vine(dim: int) -> sklar.Vine:
    return sklar.fit_vine(sklar.Student(0.4, 5, dim=dim).sample(300, rng=0)).model


@cache
def write_table(directory: Path, row_count: int) -> Path:
    write_mixed_table(path := directory / f"table{row_count}.csv", row_count)
    return path


def list_table_jobs(directory: Path) -> Iterator[SizedJob]:
    fits: dict[int, TableFit] = {}

    def read_rows(row_count: int) -> pd.DataFrame:
        return sklar.read_table(write_table(directory, row_count))

    def fit_table(rows: pd.DataFrame) -> None:
        fits[len(rows)] = sklar.fit(rows)

    def hide_cells(row_count: int) -> pd.DataFrame:
        rows = read_rows(row_count)
        return rows.assign(score=rows.score.mask(rows.index % 2 == 0))

    def run_command(name: str, *options: object) -> Callable[[int], Call]:
        return lambda n: partial(measure_process, "-m", "sklar", name, write_table(directory, n), *options)

    def fit_predictor(estimator: type, target: str, row_count: int) -> Call:
        rows = read_rows(row_count)
        return partial(estimator().fit, rows.drop(columns=target), rows[target])

    yield "`fit`", "rows", TABLE_ROW_COUNT, lambda n: partial(fit_table, read_rows(n))
    model = fits[TABLE_ROW_COUNT].model  # each job is measured before the next is listed
    yield (
        "`TableModel.sample`, given a number",
        "rows",
        5000,
        lambda n: partial(model.sample, n, 0, given={"load": 150}),
    )
    yield "`TableModel.logpdf`", "rows", TABLE_ROW_COUNT, lambda n: partial(model.logpdf, read_rows(n))
    yield "`TableModel.impute`", "rows", 200, lambda n: partial(model.impute, hide_cells(n))
    yield (
        "`evaluate_sample`",
        "rows",
        TABLE_ROW_COUNT,
        lambda n: partial(sklar.evaluate_sample, read_rows(n), model.sample(n, 0)),
    )
    yield (
        "`CopulaClassifier.fit`",
        "rows",
        TABLE_ROW_COUNT,
        partial(fit_predictor, sklar.CopulaClassifier, "plan"),
    )
    yield (
        "`CopulaRegressor.fit`",
        "rows",
        TABLE_ROW_COUNT,
        partial(fit_predictor, sklar.CopulaRegressor, "load"),
    )
    yield "`report_html`", "rows", TABLE_ROW_COUNT, lambda n: partial(report_html, fits[n])
    yield "`sklar impute`", "rows", TABLE_ROW_COUNT, run_command("impute", "-o", directory / "completed.csv")


def list_risk_jobs(directory: Path) -> Iterator[SizedJob]:
    def run_series_command(day_count: int) -> Call:
        sample_prices(day_count).to_csv(path := directory / "prices.csv")
        return partial(
            measure_process, "-m", "sklar", "fit", path, "--time-series", "--transform", "log-return"
        )

    fit_series = partial(sklar.fit_time_series, transform="log-return")
    backtest = partial(sklar.backtest_risk, transform="log-return", window=500, refit_interval=50)
    model = fit_series(sample_prices(1000)).model
    flow = partial(stats.lognorm(0.6).rvs, random_state=0)
    yield "`fit_time_series`, 4 series", "days", 1000, lambda n: partial(fit_series, sample_prices(n))
    yield "`sklar fit --time-series`", "days", 1000, run_series_command
    yield "`sample_paths`, 10,000 paths", "steps", 25, lambda n: partial(model.sample_paths, 10_000, n, 0)
    yield "`backtest_risk`", "forecasts", 50, lambda n: partial(backtest, sample_prices(501 + n), np.ones(4))
    yield "`Joint.risk`, heavy tails", "columns", 3, lambda n: create_claims(n).risk
    yield (
        "`match_correlation`, Pearson",
        "columns",
        5,
        lambda n: partial(
            sklar.match_correlation,
            [stats.gamma(2 + j) for j in range(n)],
            (1 + 2 * np.eye(n)) / 3,
            "pearson",
        ),
    )
    yield (
        "`fit_exceedances`",
        "values",
        10_000,
        lambda n: partial(
            sklar.fit_exceedances, pd.Series(flow(n), pd.date_range("2000-01-01", periods=n, freq="h")), 4
        ),
    )


def list_vine_jobs() -> Iterator[SizedJob]:
    def fit_ordinal_vine(row_count: int) -> Call:
        levels = np.floor(4 * sklar.Gaussian(0.5, dim=5).sample(row_count, rng=0))
        return partial(sklar.fit_vine, levels, discrete=range(5))

    yield "`fit_vine`, 5 ordinal columns", "rows", 500, fit_ordinal_vine
    yield "`Vine.cdf`, one point", "columns", 3, lambda n: partial(fit_wide_vine(n).cdf, np.full(n, 0.7))
    yield "`Vine.tail_dependence`", "columns", 3, lambda n: sklar.Vine(fit_wide_vine(n).trees).tail_dependence


def list_imaging_jobs() -> Iterator[SizedJob]:
    def run_anova(subject_count: int) -> Call:
        trials = pd.DataFrame({"id": np.arange(3 * subject_count) // 3, "speed": [1, 2, 3] * subject_count})
        curves = fields.simulate(101, fwhm=15, n=len(trials), rng=0)
        return partial(
            fields.anova, curves, trials.assign(group=trials.id % 2), subject="id", correction="mass"
        )

    def run_tfce(pixel_count: int) -> Call:
        images = fields.simulate((50, pixel_count // 50), fwhm=5, n=20, rng=0)
        return partial(fields.one_sample, images, correction="tfce")

    def reconstruct_views(bin_count: int) -> Call:
        angles = np.deg2rad([0, 45, 90, 135])
        views = tomography.phantoms.gaussians(3, size=bin_count, rng=0).sinogram(angles)
        return partial(tomography.reconstruct, tomography.add_noise(views, 0.01, rng=0), angles)

    yield "`fields.anova`, mixed, cluster mass", "subjects", 20, run_anova
    yield "`fields.one_sample`, TFCE", "pixels", 1000, run_tfce
    yield "`reconstruct`, 4 views", "bins", 64, reconstruct_views


def measure_job(name: str, unit: str, size: int, create_call: Callable[[int], Call]) -> list[str]:
    create_call(size)()
    usual, large = (measure_seconds(create_call(n), budget_seconds=1e-3) for n in (size, GROWTH * size))
    row = [name, f"{size:,} {unit}", format_duration(usual), format_duration(large), f"{large / usual:.1f}"]
    print(*row, sep=" | ", file=sys.stderr)
    return row


def list_jobs(directory: Path) -> Iterator[SizedJob]:
    yield from list_table_jobs(directory)
    yield from list_risk_jobs(directory)
    yield from list_vine_jobs()
    yield from list_imaging_jobs()


def tables() -> list[Table]:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        rows = [measure_job(*job) for job in list_jobs(directory)]
        lab = measure_lab([write_table(directory, factor * TABLE_ROW_COUNT) for factor in (1, GROWTH)])
    columns = ["job", "usual size", "time", "at ten times", "growth"]
    return [Table("A usual size, and ten times that", columns, rows), lab]
