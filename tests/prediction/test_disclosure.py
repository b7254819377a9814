"""Saved estimators hold neither identifiers nor the value of a single row."""

import numpy as np
import pandas as pd
import pytest

import sklar


def create_table(first_index, dtype="str"):
    table = pd.DataFrame(np.random.default_rng(first_index).normal(size=(100, 2)), columns=["a", "b"])
    return table.assign(
        contact=pd.Series([f"user{first_index + i}@example.org" for i in range(100)], dtype=dtype)
    )


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        (sklar.CopulaRegressor, "predict"),
        (sklar.CopulaImputer, "transform"),
        (sklar.CopulaClassifier, "predict_proba"),
    ],
)
def test_saved_estimator_has_no_identifier_or_extreme_value(estimator, method, dtype, tmp_path):
    table, path = create_table(0, dtype), tmp_path / "model.json"
    fitted = estimator().fit(table, (table["a"] > table["b"]).astype(int))
    sklar.save(fitted, path)
    assert "@" not in path.read_text()
    assert not any(str(value)[:12] in path.read_text() for value in table[["a", "b"]].to_numpy().flat)
    np.testing.assert_array_equal(getattr(sklar.load(path), method)(table), getattr(fitted, method)(table))


@pytest.mark.filterwarnings("error")
def test_imputer_keeps_new_identifiers_without_a_warning():
    table = create_table(100)
    table.loc[0, "a"] = np.nan
    completed = sklar.CopulaImputer().fit(create_table(0)).transform(table)
    assert completed["contact"].equals(table["contact"])
    assert completed.notna().all(axis=None)


def test_classifier_uses_identifiers_that_repeat():
    codes = np.r_[np.arange(300) % 30, 30:40]
    table = pd.DataFrame({"store_id": [f"store {code}" for code in codes]})
    classifier = sklar.CopulaClassifier().fit(table, codes % 2)
    assert len(classifier.schema_.columns[0].labels) == 30
    assert classifier.score(table[:300], codes[:300] % 2) == 1


@pytest.mark.parametrize("value", ["text", 1.5, pd.Timestamp("2024-01-01")])
@pytest.mark.parametrize("estimator", [sklar.CopulaRegressor, sklar.CopulaClassifier])
def test_column_that_was_empty_in_fit_is_ignored_whatever_it_holds(estimator, value):
    table = create_table(0)[:30].assign(contact=np.nan)
    fitted = estimator().fit(table, (table["a"] > 0).astype(int))
    np.testing.assert_array_equal(fitted.predict(table.assign(contact=value)), fitted.predict(table))
