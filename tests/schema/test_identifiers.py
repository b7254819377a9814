"""Identifiers and free text are omitted with a reason, and measurements and categories are kept."""

import uuid

import numpy as np
import pandas as pd
import pytest

from sklar.autofit.preparation import TableOptions, prepare_table

ROW_COUNT = 300
WORDS = ["the", "order", "came", "late", "and", "was", "not", "what", "we", "chose"]


def find_reason(name, values, **options):
    noise = np.random.default_rng(99).normal(size=(2, len(values)))
    frame = pd.DataFrame({"a": noise[0], "b": noise[1], name: values})
    return prepare_table(frame, TableOptions(**options)).omitted.get(name)


def draw_comments(rng, n):
    return [" ".join(rng.choice(WORDS, 9)) if rng.random() < 0.2 else "" for _ in range(n)]


def draw_telephone_numbers(rng, n):
    return rng.choice([212, 415, 646, 917], n, p=[0.1, 0.6, 0.2, 0.1]) * 10**7 + rng.integers(2e6, 1e7, n)


@pytest.mark.parametrize(
    ("name", "draw", "reason"),
    [
        ("x", lambda rng, n: [f"name {i}" for i in range(n)], "unique text"),
        ("x", lambda rng, n: [f"name {i}" for i in rng.integers(10 * n, size=n)], "nearly unique text"),
        ("x", draw_comments, "free text"),
        ("x", lambda rng, n: [f"user{i}@example.org" for i in rng.integers(60, size=n)], "e-mail addresses"),
        ("x", lambda rng, n: [uuid.UUID(int=int(i)) for i in rng.integers(60, size=n)], "UUIDs"),
        ("x", lambda rng, n: [f"(415) 555-01{i:02}" for i in rng.integers(60, size=n)], "an identifier"),
        ("customerID", lambda rng, n: [f"C{i}" for i in rng.integers(60, size=n)], "an identifier"),
        ("x", lambda rng, n: rng.permutation(n) + 1, "row numbers"),
        ("phone", lambda rng, n: rng.choice(draw_telephone_numbers(rng, 50), n), "an identifier"),
        ("account", lambda rng, n: rng.integers(1.2e9, 1.3e9, n), "an identifier"),
        (
            "account_no",
            lambda rng, n: np.where(rng.random(n) < 0.1, np.nan, rng.integers(1e7, 2e7, n)),
            "an identifier",
        ),
        ("x", lambda rng, n: [[i] for i in range(n)], "nested values"),
        ("x", lambda rng, n: rng.random(n) * 1j, "complex numbers"),
        ("x", lambda rng, n: [None] * n, "empty"),
        ("x", lambda rng, n: [1.5, 2.5] + [None] * (n - 2), "too few values (2)"),
    ],
)
def test_a_column_is_omitted_with_its_reason(name, draw, reason):
    assert find_reason(name, draw(np.random.default_rng(0), ROW_COUNT)) == reason


def estimate_omission_rate(name, draw, row_count):
    rng = np.random.default_rng(0)
    return np.mean([find_reason(name, draw(rng, row_count)) is not None for _ in range(20)])


@pytest.mark.parametrize(
    "draw",
    [
        draw_telephone_numbers,
        lambda rng, n: rng.integers(1e9, 1e10, n),
        lambda rng, n: rng.integers(0, 1e10, n),
        lambda rng, n: rng.integers(1e5, 1e6, n),
        lambda rng, n: rng.integers(4e15, 6e15, n),
        lambda rng, n: 10**9 + rng.integers(0, 1e6, n),
    ],
)
def test_codes_are_omitted_without_an_identifier_name(draw):
    assert estimate_omission_rate("x", draw, ROW_COUNT) >= 0.95


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("x", lambda rng, n: rng.lognormal(14, 2, n).round()),
        ("x", lambda rng, n: rng.lognormal(22, 0.3, n).round()),
        ("x", lambda rng, n: rng.normal(5e9, 5e8, n).round()),
        ("x", lambda rng, n: (1e9 * (1 + rng.pareto(2, n))).round()),
        ("x", lambda rng, n: (2e9 + rng.exponential(1e9, n)).round()),
        ("x", lambda rng, n: rng.integers(150_000, 900_000, n)),
        ("x", lambda rng, n: rng.integers(1.5e9, 1.7e9, n)),
        ("x", lambda rng, n: rng.integers(1.5e12, 1.7e12, n)),
        ("x", lambda rng, n: rng.integers(1e6, 1e7, n) * 1000),
        ("store_id", lambda rng, n: rng.integers(100, 108, n)),
        ("price", lambda rng, n: rng.integers(1e5, 1e6, n)),
        ("population", lambda rng, n: rng.integers(1e8, 1e9, n)),
        ("account", lambda rng, n: rng.lognormal(9, 1, n).round()),
        ("x", lambda rng, n: [f"city {i}" for i in rng.integers(n // 2, size=n)]),
        ("x", lambda rng, n: [f"rare {i}" if i < n // 5 else "common" for i in rng.permutation(n)]),
        ("x", lambda rng, n: [f"I agree with statement number {i}" for i in rng.integers(30, size=n)]),
    ],
)
def test_measurements_and_categories_are_kept(name, draw):
    assert estimate_omission_rate(name, draw, ROW_COUNT) == 0


def test_evenly_spread_integers_are_kept_if_they_depend_on_another_column():
    rng = np.random.default_rng(0)
    x = rng.integers(1e9, 1e10, ROW_COUNT)
    frame = pd.DataFrame({"x": x, "y": x * rng.lognormal(0, 0.5, ROW_COUNT)})
    assert prepare_table(frame, TableOptions()).omitted == {}


def test_naming_a_column_overrides_identifier_detection():
    phones = draw_telephone_numbers(np.random.default_rng(0), ROW_COUNT)
    assert find_reason("phone", phones, schema={"phone": "number"}) is None
    assert find_reason("phone", phones, columns=["a", "phone"]) is None
    assert find_reason("phone", [f"tel {phone}" for phone in phones], schema={"phone": "nominal"}) is None
