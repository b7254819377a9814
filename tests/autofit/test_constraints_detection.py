"""Detection and declaration of constraints, and their effect on a fitted model."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import sklar
from sklar.autofit.constraint_detection.detection import detect_constraints
from sklar.autofit.preparation import TableOptions, prepare_table
from sklar.schema.column import Column


def encode_columns(table):
    return prepare_table(pd.DataFrame(table), TableOptions(columns=list(table))).columns


def list_rules(table, declared=True):
    return [str(rule) for rule in detect_constraints(encode_columns(table), declared)]


def create_cases(row_count=400):
    """Return tables by the rules that they obey, as printed and separated by semicolons."""
    rng = np.random.default_rng(0)
    a, b, c = rng.gamma(3, 30, (3, row_count)).round(2)
    x, count = rng.normal(size=row_count), rng.poisson(1.2, row_count)
    quantity, group, zone = (rng.integers(1, stop, row_count) for stop in (9, 5, 41))
    labels = np.array([f"k{k}" for k in range(41)])
    shares = (100 * rng.dirichlet([2, 3, 9], row_count)).round(1)
    tax, celsius = (0.2 * a).round(2), (8 * x + 12).round(1)
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1000, row_count), "D")
    ends = 100 + 5 * x + rng.normal(size=(2, row_count))
    spread = rng.exponential(0.4, (2, row_count))
    single = rng.lognormal(3, 1, (2, row_count)).astype("float32")
    return {
        "s == a + b; t == s + c": {"a": a, "b": b, "s": (a + b).round(2), "c": c, "t": (a + b + c).round(2)},
        "tax == round(0.2 * net, 2); gross == net + tax": {"net": a, "tax": tax, "gross": (a + tax).round(2)},
        "sales == price * n; profit == sales - cost": {
            "price": a,
            "n": quantity,
            "sales": (a * quantity).round(2),
            "cost": b,
            "profit": (a * quantity - b).round(2),
        },
        "c == 100 - a - b": {
            "a": shares[:, 0],
            "b": shares[:, 1],
            "c": (100 - shares[:, :2].sum(1)).round(1),
        },
        "`deg F` == round(1.8 * `deg C` + 32, 1)": {"deg F": (1.8 * celsius + 32).round(1), "deg C": celsius},
        "lb == round(2.20462 * kg, 2)": {"kg": a, "lb": (2.20462 * a).round(2)},
        "m == round(a / 3 + b / 3 + c / 3, 2)": {"a": a, "b": b, "c": c, "m": ((a + b + c) / 3).round(2)},
        "r == round(a / n ** 2, 1)": {"a": a, "n": quantity, "r": (a / quantity**2).round(1)},
        "r == k / n": {"k": zone, "n": quantity, "r": zone / quantity},
        "s == a + b": {"a": single[0], "b": single[1], "s": single.sum(axis=0)},
        "end == start + 86400 * days": {
            "start": start,
            "days": zone,
            "end": start + pd.to_timedelta(zone, "D"),
        },
        "one_hot(d1, d2, d3, d4)": {f"d{k}": (group == k).astype(int) for k in range(1, 5)},
        "at_most_one(d2, d3, d4)": {f"d{k}": group == k for k in range(2, 5)},
        "one_hot(u, v, w)": {"u": quantity > 3, "v": quantity == 1, "w": np.isin(quantity, [2, 3])},
        "flag determined by x": {"x": x, "flag": x > 0},
        "band determined by a": {"a": a, "band": labels[np.digitize(a, [50, 100, 150])]},
        "state determined by town; region determined by state": {
            "town": labels[zone],
            "state": labels[zone % 9],
            "region": labels[zone % 3],
        },
        "fee determined by g, h": {
            "g": labels[group],
            "h": labels[zone % 3],
            "fee": (group + zone % 3) % 4 * 2.5,
        },
        "n == 0 iff a == 0 iff b == 0": {"n": count, "a": a * (count > 0), "b": b * (count > 0)},
        "a == 0 iff g == 'k2'": {"g": labels[group], "a": a * (group != 2)},
        "start < end": {"start": start, "end": start + pd.to_timedelta(quantity, "D")},
        "low <= open <= high; low <= close <= high": {
            "open": ends[0],
            "close": ends[1],
            "low": ends.min(axis=0) - spread[0],
            "high": ends.max(axis=0) + spread[1],
        },
    }


CASES = create_cases()
ORDERS = CASES["sales == price * n; profit == sales - cost"]


@pytest.mark.parametrize("expected", CASES)
def test_rules_are_detected_and_their_text_parses_back(expected):
    assert "; ".join(list_rules(CASES[expected])) == expected
    assert "; ".join(list_rules(CASES[expected], ["not all", *expected.split("; ")])) == expected


@pytest.mark.parametrize(("scale", "outlier"), [(1, 1e9), (1e300, 50), (1e-300, 50)])
def test_sum_is_detected_at_any_magnitude(scale, outlier):
    a, b = np.random.default_rng(0).gamma(3, 30, (2, 100))
    a[0] = outlier
    columns = [Column("a", a * scale), Column("b", b * scale), Column("c", (a + b) * scale)]
    assert list(map(str, detect_constraints(columns))) == ["c == a + b"]


def test_rule_is_detected_when_few_rows_are_complete():
    rng = np.random.default_rng(0)
    values = rng.gamma(3, 30, (16, 400)).round(2)
    values[5] = (values[2] + values[9]).round(2)
    values[rng.random(values.shape) < 0.3] = np.nan
    assert list_rules({f"x{k}": row for k, row in enumerate(values)}) == ["x5 == x2 + x9"]


@pytest.mark.parametrize("name", ["total", "high", "flag", "amount"])
def test_one_exception_outside_the_subsample_refutes_a_rule(name):
    a, b = np.random.default_rng(0).gamma(3, 30, (2, 40_000)).round(2)
    tables = {
        "total": {"a": a, "b": b, "total": (a + b).round(2)},
        "high": {"a": a, "high": (a + b).round(2)},
        "flag": {"a": a, "flag": (a > 80) * 1.0},
        "amount": {"a": a * (a > 80), "amount": b * (a > 80)},
    }
    columns = [Column(*item) for item in tables[name].items()]
    assert len(detect_constraints(columns)) == 1
    broken = columns[-1].values.copy()
    broken[np.flatnonzero(a > 150)[0]] = 0
    assert detect_constraints([*columns[:-1], replace(columns[-1], values=broken)]) == ()


@pytest.mark.slow
@pytest.mark.parametrize("correlation", [0, 0.6, 0.9])
def test_gaussian_copula_tables_seldom_have_a_rule(correlation):
    rng, detection_count = np.random.default_rng(0), 0
    for row_count in [15, 30, 60, 200] * 15:
        z = np.sqrt(correlation) * rng.normal(size=row_count)
        z = z + np.sqrt(1 - correlation) * rng.normal(size=(8, row_count))
        shifted = z + rng.uniform(-1, 2, (8, 1))
        values = [
            *shifted[:2].round(1),
            np.exp(shifted[2]),
            shifted[3].round(),
            (shifted[4] > 0) * 1.0,
            np.maximum(shifted[5], 0).round(2),
            np.maximum(shifted[6], 0).round(),
            special.ndtr(z[7]),
        ]
        detection_count += bool(detect_constraints([Column(*item) for item in enumerate(values)]))
    assert detection_count <= 1


def test_disjoint_ranges_and_nearly_unique_keys_are_no_rules():
    rng = np.random.default_rng(0)
    keys = np.array([f"k{k}" for k in [*range(190), *range(10)]])
    flags = np.tile(rng.random(190) < 0.5, 2)[:200]
    assert list_rules({"a": rng.random(200), "b": rng.random(200) + 0.99, "key": keys, "flag": flags}) == []


def test_lookup_stores_no_individual_value():
    group = np.r_[np.arange(200) % 4, 4]
    table = {"grade": np.array(list("abcde"))[group], "salary": np.array([31, 47, 52, 68, 99.37])[group]}
    assert "salary determined by grade" not in list_rules(table)
    with pytest.raises(ValueError, match="fewer than 3 rows share"):
        list_rules(table, "salary determined by grade")
    (rule,) = detect_constraints(encode_columns(CASES["flag determined by x"]))
    assert rule.thresholds[0].tolist() == [0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("adult", ["education_num determined by education"]),
        (
            "storms",
            ["category determined by wind", "hurricane_force_diameter <= tropicalstorm_force_diameter"],
        ),
        ("abalone", []),
    ],
)
def test_real_tables(shared_data, name, expected):
    assert list_rules(pd.read_csv(shared_data / "tables" / f"{name}.csv.gz")) == expected


@pytest.mark.parametrize(
    ("case", "declared", "expected"),
    [
        ("c == 100 - a - b", "a + b + c == 100", "a == 100 - b - c"),
        ("r == k / n", "k / n == r", "r == k / n"),
        ("end == start + 86400 * days", "end == start + days", "end == start + 86400 * days"),
        ("lb == round(2.20462 * kg, 2)", "lb == kg * 2.20462", "lb == round(2.20462 * kg, 2)"),
        ("start < end", "end >= start", "start <= end"),
        ("a == 0 iff g == 'k2'", 'g == "k2" iff a == 0', "g == 'k2' iff a == 0"),
    ],
)
def test_declared_rule_replaces_its_detected_form(case, declared, expected):
    assert list_rules(CASES[case], declared) == [expected]


def test_declared_rule_needs_no_evidence():
    table = {"a": np.arange(12.0) % 5, "b": np.arange(12.0) % 7 + 10}
    assert (list_rules(table), list_rules(table, ["a <= b"])) == ([], ["a <= b"])


def test_rules_can_be_switched_off():
    assert list_rules(ORDERS, False) == []
    assert list_rules(ORDERS, "not sales == price * n") == ["profit == sales - cost"]
    prices = CASES["low <= open <= high; low <= close <= high"]
    assert list_rules(prices, "not close <= high") == ["low <= open <= high", "low <= close"]


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ("price <= margin", "'margin' is not among the modelled columns"),
        ("price >= 0", "schema="),
        ("price + cost <= sales", "not a rule such as"),
        ("price == len(cost)", "not a rule such as"),
        ("price == cost / 0", "not a rule such as"),
        ("price == " + "(" * 500 + "cost" + ")" * 500, "not a rule such as"),
        ("", "not a rule such as"),
        (["sales == price * n", "price == sales / n"], "earlier rules already determine"),
        ([3], "constraints must be"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_declaration_is_rejected(declared, message):
    with pytest.raises(ValueError, match=message):
        list_rules(ORDERS, declared)


@pytest.mark.parametrize(
    "declared", ["a <= b", "b == 2 * a", "b == a * c", "a == 0 iff b == 0", "b determined by a"]
)
def test_broken_declaration_names_the_count_and_first_row(declared):
    a = np.arange(30.0) % 3
    b = np.where(np.isin(np.arange(30), [7, 20]), 0, 2 * a)
    columns = [Column("a", a), Column("b", b), Column("c", np.full(30, 2.0))]
    with pytest.raises(ValueError, match="break it in 2 rows, first in row 8"):
        detect_constraints(columns, declared)


@pytest.mark.slow
def test_fitted_model_keeps_the_rules(tmp_path):
    table = pd.DataFrame(
        CASES["tax == round(0.2 * net, 2); gross == net + tax"]
        | CASES["one_hot(u, v, w)"]
        | CASES["flag determined by x"]
        | CASES["start < end"]
    )
    sklar.save(sklar.fit(table, copulas=["gaussian"]).model, tmp_path / "model.json")
    model = sklar.load(tmp_path / "model.json")
    assert np.isfinite(model.logpdf(table)).all()
    for given in (None, {"flag": True, "gross": (200, None), "w": True}):
        rows = model.sample(500, rng=0, given=given)
        np.testing.assert_allclose(rows.gross, rows.net + (0.2 * rows.net).round(2))
        assert (rows[["u", "v", "w"]].sum(axis=1) == 1).all()
        assert (rows.flag == (rows.x > 0)).all()
        assert (rows.start < rows.end).all()
    assert (rows.flag & rows.w & (rows.gross > 200)).all()
