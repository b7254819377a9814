"""Imputed cells obey the rules between columns."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import sklar
from sklar.cli import main
from sklar.io.models import to_json
from sklar.prediction.propagation import ConstraintPropagator
from sklar.schema.constraints.formulas import LinearRule
from sklar.schema.constraints.inequality import Inequality

METHODS = ["mean", "median", "draw"]


def create_orders(row_count, seed):
    rng = np.random.default_rng(seed)
    net, low, city = (
        rng.lognormal(4, 0.5, row_count).round(2),
        rng.normal(size=row_count),
        rng.integers(9, size=row_count),
    )
    tax = (net * rng.uniform(0.05, 0.25, row_count)).round(2)
    columns = {"net": net, "tax": tax, "gross": (net + tax).round(2), "low": low}
    columns |= {"high": low + rng.exponential(0.2, row_count), "city": np.array(list("abcdefghi"))[city]}
    return pd.DataFrame(columns | {"state": np.array(list("XYZ"))[city % 3]})


def hide_cells(table, fraction):
    return table.mask(np.random.default_rng(1).random(table.shape) < fraction)


@pytest.fixture(scope="module")
def imputer():
    return sklar.load(to_json(sklar.CopulaImputer().fit(hide_cells(create_orders(250, 0), 0.04))))


@pytest.mark.parametrize("method", METHODS)
def test_completed_rows_obey_every_rule_and_determined_cells_are_exact(imputer, method):
    expected = create_orders(400, 1)
    incomplete = hide_cells(expected, 0.35)
    imputed = imputer.set_params(method=method).transform(incomplete)
    pd.testing.assert_frame_equal(imputed.mask(incomplete.isna()), incomplete)
    np.testing.assert_allclose(imputed.net + imputed.tax, imputed.gross, rtol=1e-12)
    assert (imputed.low <= imputed.high).all()
    assert (imputed.state == imputed.city.map(expected.groupby("city").state.first())).all()
    amounts = ["net", "tax", "gross"]
    is_determined = incomplete[amounts].count(axis=1) == 2
    pd.testing.assert_frame_equal(
        imputed[amounts][is_determined], expected[amounts][is_determined], check_exact=True
    )


@pytest.mark.parametrize("method", METHODS)
def test_rules_hold_beyond_the_training_data_and_a_broken_rule_is_left(imputer, method):
    table = create_orders(3, 2)
    table.loc[0, ["net", "tax", "gross", "low", "high"]] = np.nan, 1e6, 3e6, 50, np.nan
    table.loc[1, ["net", "tax", "gross", "low", "high"]] = np.nan, np.nan, 0.05, np.nan, -50
    table.loc[2, ["gross", "low"]] = -1, np.nan
    imputed = imputer.set_params(method=method).transform(table)
    assert imputed.net[0] == 2e6
    assert imputed.net[1] + imputed.tax[1] == pytest.approx(0.05)
    assert imputed.gross[2] == -1
    assert (imputed.low <= imputed.high).all()


@pytest.mark.parametrize("seed", range(5))
def test_bounds_contain_the_hidden_values(seed):
    rng = np.random.default_rng(seed)
    a, b = np.sort(rng.integers(100, size=(2, 200)), axis=0)
    values = np.array([a, b, a + b, 2 * a - b], float)
    rules = [LinearRule("c", ["a", "b"], [1, 1], 0, 1), LinearRule("d", ["a", "b"], [2, -1], 0, 1)]
    propagator = ConstraintPropagator("abcd", [*rules, Inequality(["a", "b"], [False], [1, 1])], [1] * 4)
    lower, upper = propagator.bound_cells(np.where(rng.random(values.shape) < 0.5, np.nan, values))
    assert ((lower <= values) & (values <= upper)).all()
    assert (lower == upper).mean() > 0.65


def test_command_obeys_declared_rules_and_reports_them():
    text = "a,b,total\n1,2,3\n5,,12\n2,2,4\n,1,10\n"
    result = CliRunner().invoke(main, ["impute", "-", "--constraint", "total == a + b"], input=text)
    assert result.stdout.split()[2::2] == ["5,7,12", "9,1,10"]
    assert "obey total == a + b" in result.stderr
