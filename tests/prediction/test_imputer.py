"""`CopulaImputer` and `sklar impute`."""

import csv
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from scipy import stats
from sklearn.utils.estimator_checks import check_estimator

import sklar
from sklar.cli import main
from sklar.io.models import to_json
from sklar.io.tables.cell_text import format_like_cells


@pytest.fixture(scope="module")
def complete():
    rng = np.random.default_rng(0)
    x = rng.normal(size=800)
    columns = {
        "x": x,
        "square": x**2 + rng.normal(0, 0.2, x.size),
        "count": pd.array(rng.poisson(np.exp(1 + x / 2)), dtype="Int64"),
        "side": pd.Categorical(np.where(x + rng.normal(0, 0.2, x.size) > 0, "right", "left")),
        "day": pd.Timestamp("2024-01-01")
        + pd.to_timedelta((50 * x + rng.normal(0, 25, x.size)).round(), "D"),
    }
    return pd.DataFrame(columns).set_axis(np.arange(x.size)[::-1])


@pytest.fixture(scope="module")
def incomplete(complete):
    return complete.mask(np.random.default_rng(1).random(complete.shape) < 0.2)


@pytest.fixture(scope="module")
def imputer(incomplete):
    return sklar.CopulaImputer("median").fit(incomplete)


@pytest.mark.slow
def test_passes_scikit_learn_estimator_checks():
    check_estimator(sklar.CopulaImputer(), on_skip=None)


def test_cells_are_recovered_and_the_rest_is_kept(imputer, complete, incomplete):
    imputed = imputer.transform(incomplete)
    assert imputed.notna().all(axis=None)
    pd.testing.assert_frame_equal(imputed.mask(incomplete.isna()), incomplete)
    has_x = incomplete.x.notna()
    assert (imputed.square - complete.square)[has_x & incomplete.square.isna()].abs().mean() < 0.3
    assert (imputed.side == complete.side)[has_x & incomplete.side.isna()].mean() > 0.88


def test_draws_differ_and_keep_the_spread_and_the_dependence(imputer, complete):
    first, second = imputer.sample(complete.assign(x=np.nan, square=np.nan), 2, rng=0)
    assert (first.x != second.x).all()
    assert first.x.std() == pytest.approx(1, abs=0.1)
    assert first.x.corr(first["count"]) == pytest.approx(complete.x.corr(complete["count"]), abs=0.08)
    assert (first.square - first.x**2).abs().median() < 0.3  # independent draws give 0.7


def test_unseen_label_stays_and_the_frame_keeps_its_library(imputer, incomplete):
    table = pl.from_pandas(incomplete[:30].assign(side="middle"))
    imputed = sklar.load(to_json(imputer)).transform(table)
    assert imputed["side"].to_list() == ["middle"] * 30
    assert imputed.schema == table.schema
    assert imputed.equals(imputer.transform(table))
    assert imputed.null_count().sum_horizontal().item() == 0


def test_empty_column_stays_missing_with_a_warning():
    x = np.array([[1, np.nan], [3, np.nan], [np.nan, np.nan]])
    with pytest.warns(UserWarning, match=r"columns \[1\] stay incomplete"):
        imputed = sklar.CopulaImputer().fit_transform(x)
    assert np.isnan(imputed).tolist() == [[False, True]] * 3


@pytest.mark.parametrize(
    ("cells", "parsed", "value", "expected"),
    [
        (["1,5", "1.234,25"], [1.5, 1234.25], 2.75, "2,75"),
        (["1,234", "$5"], [1234, 5], 7 / 3, "2.33"),
        (["5%", "7.5%"], [0.05, 0.075], 0.062, "6.2%"),
        (["1.10", "2.25"], [1.1, 2.25], 1.1, "1.10"),
        (
            ["01/02/2024", "13/02/2024"],
            pd.to_datetime(["2024-02-01", "2024-02-13"]),
            pd.Timestamp("2024-03-04"),
            "04/03/2024",
        ),
        (["45292"], pd.to_datetime(["2024-01-01"]), pd.Timestamp("2024-01-03"), "45294"),
    ],
)
def test_new_cells_follow_the_format_of_their_column(cells, parsed, value, expected):
    assert format_like_cells(pd.Series([value]), pd.Series(cells), pd.Series(parsed)).tolist() == [expected]


def run_impute(*arguments, text):
    result = CliRunner().invoke(
        main, ["impute", "-", *map(str, arguments)], input=text, catch_exceptions=False
    )
    return result, np.array(list(csv.reader(io.StringIO(result.stdout))))


def test_command_changes_only_the_missing_cells(tmp_path):
    rows = [["id", "zip", "size", "kind"]]
    rows += [
        [str(10**19 + 7 * k), "007" if k % 2 else "010", f"{k % 2 * 5 + k % 7 / 10:.2f}", "AB"[k % 2]]
        for k in range(60)
    ]
    expected, cells = np.array(rows), np.array(rows)
    cells[1, 1], cells[2, 3], cells[3, 2] = "", "NA", "-99"
    text, model_path = "\n".join(map(",".join, cells)), tmp_path / "imputer.json"
    result, output = run_impute("--missing", "-99", "--model", model_path, text=text)
    assert "Imputed cells: 3" in result.stderr
    assert 0 <= float(output[3, 2]) <= 0.6
    expected[3, 2] = output[3, 2]
    assert output.tolist() == expected.tolist()
    _, output = run_impute("--using", model_path, "--columns", "kind", "--missing", "-99", text=text)
    assert output[1:4, 1:].tolist() == [["", "0.00", "A"], ["007", "5.10", "B"], ["010", "-99", "A"]]
    assert "'weight', which is not among" in run_impute("--columns", "weight", text=text)[0].stderr


def test_command_keeps_row_names_and_their_empty_header():
    text = ",x,y\n" + "".join(f"row {k},{k % 5},{k % 3 if k else ''}\n" for k in range(20))
    assert run_impute(text=text)[1][:2, :2].tolist() == [["", "x"], ["row 0", "0"]]


def test_completions_of_a_short_table_have_the_slope_and_the_spread_of_a_bayesian_regression():
    rng = np.random.default_rng(1)
    x = rng.normal(size=40)
    y = 0.6 * x + 0.8 * rng.normal(size=40)
    imputer, fitted = sklar.CopulaImputer().fit(np.column_stack([x, y])), stats.linregress(x, y)
    hidden = np.column_stack([np.tile(x, 10), np.full(400, np.nan)])
    completions = np.array(imputer.sample(hidden, 40, rng=0))[..., 1]
    slopes = np.polyfit(hidden[:, 0], completions.T, 1)[0]
    # One set of parameters gives a flatter slope, and under a third of these spreads.
    assert slopes.mean() == pytest.approx(fitted.slope, abs=0.07)
    assert slopes.std() == pytest.approx(fitted.stderr, rel=0.35)
    assert completions.mean(axis=1).std() == pytest.approx(fitted.intercept_stderr, rel=0.35)
