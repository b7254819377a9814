"""Cells that only several formulas determine together, and dates that a formula computes."""

import numpy as np
import pandas as pd
import pytest

import sklar
from sklar.schema.constraints.equations import find_equation_systems
from sklar.schema.constraints.formulas import LinearRule, ProductRule

A, B, C = np.random.default_rng(0).gamma(4, 10, (3, 60))
OPTIONS = {"margins": "gamma", "copulas": ["independence"]}


def assert_rules_hold(rules, table):
    assert len(rules) >= 1
    for rule in rules:
        np.testing.assert_allclose(rule.evaluate(table), table[rule.output], rtol=1e-7, atol=1e-6)


@pytest.mark.parametrize(
    ("columns", "hidden", "is_unique"),
    [
        ({"c": C, "x": A + B, "y": B + C, "z": A + C}, ["a", "b", "c"], True),
        ({"x": A * B, "y": A / B}, ["a", "b"], True),
        ({"c": C, "x": A * B, "y": A * B + C}, ["a", "x"], True),
        ({"x": A + B, "y": A * B}, ["a", "b"], False),
    ],
    ids=["pairwise sums", "product and ratio", "chain", "two roots"],
)
def test_imputations_solve_simultaneous_equations(columns, hidden, is_unique):
    table = pd.DataFrame({"a": A, "b": B} | columns)
    incomplete = table[:4].assign(**dict.fromkeys(hidden, np.nan))
    imputer, model = (
        sklar.CopulaImputer("draw", skip_complete=True).fit(table),
        sklar.fit(table, **OPTIONS).model,
    )
    for imputed in imputer.transform(incomplete), model.impute(incomplete, "draw", rng=0):
        assert_rules_hold(imputer.constraints_, imputed)
        if is_unique:
            np.testing.assert_allclose(imputed, table[:4], rtol=1e-6)


def test_a_given_product_is_split_into_a_count_and_a_price_in_cents():
    table = pd.DataFrame({"price": A.round(2), "quantity": np.arange(60) % 7 + 1})
    table["amount"] = (table.price * table.quantity).round(2)
    model = sklar.fit(table, copulas=["independence"]).model
    imputed = model.impute(table.assign(price=np.nan, quantity=np.nan), "draw", rng=0)
    assert_rules_hold(model.schema.constraints, imputed)
    quantities = np.array([2, 3, 4, 5, 6])  # 7 does not divide 120.00
    densities = np.exp(model.logpdf({"price": 120 / quantities, "quantity": quantities, "amount": 120}))
    draws = model.sample(2000, rng=0, given={"amount": 120, "quantity": (1, None)}).quantity
    assert np.bincount(draws)[2:] / draws.size == pytest.approx(densities / densities.sum(), abs=0.03)


@pytest.mark.parametrize("seed", range(10))
def test_roots_are_the_cells_outside_the_null_space(seed):
    rng = np.random.default_rng(seed)
    weights, scales = rng.choice([-2, -1, 1, 3], (3, 4)), 10.0 ** rng.integers(-3, 6, 4)
    (system,) = find_equation_systems(LinearRule(4 + k, range(4), weights[k] / scales, 0) for k in range(3))
    inputs = rng.normal(size=(4, 20))
    values = np.vstack([inputs * scales[:, None], weights @ inputs])
    is_hidden = rng.random(values.shape) < 0.45
    roots = system.solve(*np.where(is_hidden, [[[-np.inf]], [[np.inf]]], values)[:, system.columns])
    for hidden, row, solved in zip(
        is_hidden.T, values.T, roots.lowest[np.argsort(system.columns)].T, strict=True
    ):
        matrix = np.c_[weights, -np.eye(3)][:, hidden]
        if (np.count_nonzero(matrix, axis=1) > 1).any():
            expected = np.where(np.diag(np.linalg.pinv(matrix) @ matrix) > 1 - 1e-9, row[hidden], -np.inf)
            np.testing.assert_allclose(solved[hidden], expected, rtol=1e-8)


def test_a_factor_of_zero_determines_nothing():
    (system,) = find_equation_systems(
        [ProductRule("x", ["a", "b"], [1, 1], 1), LinearRule("y", ["x"], [2], 0)]
    )
    values = np.array([[{"b": 0, "y": 0}.get(name, np.nan)] for name in system.columns])
    roots = system.solve(*np.where(np.isnan(values), [[[-np.inf]], [[np.inf]]], values))
    assert roots.lowest[system.columns.index("a")] == -np.inf


def test_computed_dates_keep_their_weekdays_and_the_durations():
    rng = np.random.default_rng(0)
    start = rng.choice(pd.bdate_range("2021-01-01", "2023-12-31"), 800).astype("M8[D]")
    end = np.busday_offset(start, rng.poisson(4, start.size) + 1)
    table = pd.DataFrame({"start": start, "end": end, "days": (end - start).astype(int)})
    model = sklar.fit(table, margins={"days": "empirical"}).model
    sample = model.sample(5000, rng=0)
    assert sample.end.dt.day_of_week.max() == 4
    assert np.mean(sample.days == 7) == pytest.approx(np.mean(table.days == 7), abs=0.02)
    assert np.isfinite(model.logpdf(table[:20])).all()
    grid = pd.DataFrame({"start": pd.date_range("2020-10-01", "2024-04-01")}).join(
        pd.DataFrame({"days": table.days.unique()}), how="cross"
    )
    grid["end"] = grid.start + pd.to_timedelta(grid.days, "D")
    assert model.pdf(grid).sum() * 86_400 == pytest.approx(1, abs=0.02)  # a density per second of start
    assert model.sample(1, given={"start": "2022-01-03", "days": 5}).end[0] == pd.Timestamp("2022-01-08")
    incomplete = table[:50].assign(end=table.end[:0], days=np.nan)
    for imputed in (
        model.impute(incomplete, "draw", rng=0),
        sklar.CopulaImputer("draw", skip_complete=True).fit(table).transform(incomplete),
    ):
        assert imputed.end.dt.day_of_week.max() == 4
