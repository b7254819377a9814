"""The constraint classes: their bounds against enumeration, their text, and their validation."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from sklar.schema.constraints.formulas import LinearRule, ProductRule
from sklar.schema.constraints.indicators import Equivalence, Indicator, OneHot
from sklar.schema.constraints.inequality import Inequality
from sklar.schema.constraints.lattice import find_shortest_decimal, round_down, round_to_step, round_up
from sklar.schema.constraints.lookup import Lookup

GRID = np.arange(-4.0, 5.0)
STEP_FUNCTION = Lookup("c", ["a"], [np.array([-2.0, 0.0, 2.0])], [1], np.array([1.0, 3.0, 1.0, 0.0]))
MINIMA = [Indicator(name, -4, "-4", 1, 1) for name in "abc"]
RULES = {
    "a <= b < c": Inequality(list("abc"), [False, True], [1, 1, 1]),
    "c == 1 - a - b": LinearRule("c", ["a", "b"], [-1, -1], 1, 1),
    "c == round(0.3 * a - b / 3, 0)": LinearRule("c", ["a", "b"], [0.3, -1 / 3], 0, 1, 1e-9, True),
    "c == a * b": ProductRule("c", ["a", "b"], [1, 1], 1, 1),
    "c == round(-2 * a / b, 0)": ProductRule("c", ["a", "b"], [1, -1], -2, 1, 1e-9, True),
    "c == round(a ** 3 / b ** 2, 0)": ProductRule("c", ["a", "b"], [3, -2], 1, 1, 1e-9, True),
    "c == round(a ** 0.5 * b, 0)": ProductRule("c", ["a", "b"], [0.5, 1], 1, 1, 1e-9, True),
    "c determined by a": STEP_FUNCTION,
    "c determined by a, b": Lookup(
        "c", ["a", "b"], [np.array([-1.0, 1.0]), np.array([0.0])], [1, 1], np.array([[0, 1], [2, 0], [1, 3]])
    ),
    "a == -4 iff b == -4 iff c == -4": Equivalence(MINIMA),
    "a == 0 iff b == 4": Equivalence([Indicator("a", 0, "0", 1, 0), Indicator("b", 4, "4", 1, -1)]),
    "one_hot(a == -4, b == -4, c == -4)": OneHot(MINIMA),
    "at_most_one(a == -4, b == -4, c == -4)": OneHot(MINIMA, is_exhaustive=False),
}
for_each_rule = pytest.mark.parametrize("rule", RULES.values(), ids=RULES)


def enumerate_rows(rule):
    return dict(zip(rule.columns, np.array(list(product(GRID, repeat=len(rule.columns)))).T, strict=True))


@pytest.mark.parametrize(("text", "rule"), RULES.items(), ids=RULES)
def test_text(text, rule):
    assert str(rule) == text


@for_each_rule
def test_bounds_contain_every_valid_row(rule):
    rows, rng = enumerate_rows(rule), np.random.default_rng(0)
    valid = {name: np.tile(values[rule.is_satisfied(rows)], 40) for name, values in rows.items()}
    widths = [0, 0, 1, 3, np.inf]
    lower = {name: values - rng.choice(widths, values.size) for name, values in valid.items()}
    upper = {name: values + rng.choice(widths, values.size) for name, values in valid.items()}
    for name, values in valid.items():
        low, high = rule.compute_bounds(name, lower, upper)
        assert values.size
        assert np.all((low <= values) & (values <= high)), name


@for_each_rule
def test_bounds_of_the_last_column_decide_the_rule(rule):
    rows = enumerate_rows(rule)
    for name in rule.columns if rule.dependent is None else [rule.dependent]:
        low, high = rule.compute_bounds(name, rows, rows)
        is_inside = (low <= rows[name]) & (rows[name] <= high)
        is_valid = rule.is_satisfied(rows)
        cube = is_valid.reshape([GRID.size] * len(rule.columns))
        is_feasible = np.broadcast_to(cube.any(rule.columns.index(name), keepdims=True), cube.shape).ravel()
        assert np.array_equal(is_inside & is_feasible, is_valid) or not rule.has_exact_bounds


def test_last_share_stays_nonnegative():
    rule = LinearRule("c", ["a", "b"], [-1, -1], 100, step=0.1)
    lower, upper = {"a": np.array([30.0, 99.9]), "b": 0, "c": 0}, {"b": 100, "c": 100}
    high = rule.compute_bounds("b", lower, upper | {"a": lower["a"]})[1]
    np.testing.assert_allclose(high, [70.05, 0.15])


def test_given_product_bounds_a_factor_whose_partner_may_be_zero():
    rule = ProductRule("c", ["a", "b"], [1, 1], 1)
    assert rule.compute_bounds("a", {"a": 0, "b": 0, "c": 12}, {"a": np.inf, "b": 4, "c": 12}) == (3, np.inf)


def test_tie_may_be_rounded_either_way():
    rule = LinearRule("c", ["a"], [0.5], 0, step=1, tolerance=1e-9, is_rounded=True)
    rows = {"a": np.full(3, 5.0), "c": np.array([2.0, 3.0, 4.0])}
    assert rule.compute_bounds("c", rows, rows)[0].tolist() == [2, 3, 2]


def test_lookup_bounds_its_key_by_the_cells_with_the_given_value():
    given = {"a": 0, "c": np.array([3.0, 0.0, 1.0, 7.0])}
    low, high = STEP_FUNCTION.compute_bounds("a", given, given)
    assert low.tolist() == [-1, 3, -np.inf, np.inf]
    assert high.tolist() == [0, np.inf, 2, -np.inf]


def test_rounding_gives_exact_decimals():
    assert (
        round_to_step(0.1 + 0.2, 0.1) == round_up(0.1 + 0.2, 0.1) == round_up(0.2, 0.1, is_strict=True) == 0.3
    )
    assert round_down(45.6, 0.01, is_strict=True) == 45.59
    assert find_shortest_decimal(49.97, 50.02) == 50


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("a <= b < c", {"names": ["a", "a", "c"]}),
        ("a <= b < c", {"is_strict": [1, 0]}),
        ("a <= b < c", {"steps": [1, -1, 1]}),
        ("c == 1 - a - b", {"weights": [1]}),
        ("c == 1 - a - b", {"weights": [1, 0]}),
        ("c == 1 - a - b", {"output": "a"}),
        ("c == 1 - a - b", {"constant": np.nan}),
        ("c == a * b", {"constant": 0}),
        ("c determined by a", {"table": np.zeros(3)}),
        ("c determined by a", {"thresholds": [np.array([0.0, 0.0, 1.0])]}),
        ("a == 0 iff b == 4", {"indicators": ["a", "b"]}),
        ("a == 0 iff b == 4", {"indicators": MINIMA[:1]}),
    ],
)
def test_invalid_field_is_rejected(text, changes):
    with pytest.raises(ValueError, match=r"must|needs"):
        replace(RULES[text], **changes)
