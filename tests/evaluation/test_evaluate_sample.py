"""Scores of tables with known answers, and each score against an independent implementation."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner
from scipy import stats
from scipy.spatial.distance import cdist

import sklar
from sklar.cli import main
from sklar.evaluation.disclosure import score_copies, score_proximity
from sklar.evaluation.distributions import score_margins, score_pairs
from sklar.evaluation.encoding import encode_tables
from sklar.evaluation.prediction import score_detection


def simulate_table(row_count, seed):
    rng = np.random.default_rng(seed)
    group, noise = rng.integers(3, size=row_count), rng.normal(size=(4, row_count))
    x = 2 * group + noise[0]
    return pd.DataFrame(
        {
            "group": np.array(["a", "b", "c"])[group],
            "x": x,
            "flag": x + noise[1] > 2,
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta((30 * (x + noise[2])).round(), "D"),
            "y": np.where(rng.random(row_count) < 0.1, np.nan, x + noise[3] / 2),
        }
    )


def simulate_counts(row_count, rng):
    return pd.DataFrame(rng.poisson(2, (row_count, 3)), columns=list("abc"))


REAL, HOLDOUT, INDEPENDENT = (simulate_table(600, seed) for seed in range(3))


@pytest.fixture(scope="module")
def independent_result():
    return sklar.evaluate_sample(REAL, INDEPENDENT, HOLDOUT, target=["flag", "y"])


def test_independent_sample_scores_the_ideal(independent_result):
    # About three standard errors at 600 rows. The columns are dependent, so their errors do not average out.
    tolerances = {"margins": 0.04, "pairs": 0.04, "detection": 0.06, "utility": 0.06, "proximity": 0.08}
    for name, tolerance in tolerances.items():
        value, ideal = getattr(independent_result, name)
        assert value == pytest.approx(ideal, abs=tolerance), name
    assert independent_result.detection.ideal == independent_result.proximity.ideal == 0.5
    assert independent_result.copies == (0, 0)
    # y is x, of variance 11/3, plus noise of variance 1/4.
    assert independent_result.utility_scores[1].ideal == pytest.approx(44 / 47, abs=0.03)


def test_shuffled_columns_keep_only_the_margins():
    shuffled = pd.DataFrame(
        {name: REAL[name].sample(frac=1, random_state=seed).array for seed, name in enumerate(REAL)}
    )
    result = sklar.evaluate_sample(REAL, shuffled, target="y")
    assert result.margins.value == 0
    assert all(pair.value > 2 * pair.ideal for pair in result.pair_scores)
    assert all(pair.synthetic_association < 0.2 < pair.real_association for pair in result.pair_scores)
    assert result.detection.value > 0.9
    assert result.utility.value < 0.1 < 0.85 < result.utility.ideal
    assert "Without a holdout" in repr(result)


@pytest.mark.parametrize("holdout", [HOLDOUT, HOLDOUT[:100], None], ids=["equal", "small", "none"])
def test_copy_has_proximity_one(holdout):
    tables = encode_tables(REAL, REAL[::-1], holdout)
    assert score_proximity(tables, np.random.default_rng(0)).value == 1
    assert score_copies(tables) == (1, 0)


def test_perturbed_copy_is_found_by_proximity_only():
    tables = encode_tables(REAL, REAL.assign(x=REAL.x + 1e-6), HOLDOUT)
    assert score_proximity(tables, np.random.default_rng(0)).value > 0.99
    assert score_copies(tables).value == 0


def test_proximity_matches_the_distance_matrix():
    real, holdout, synthetic = (
        table[:200].drop(columns="date").round({"x": 0, "y": 0}) for table in (REAL, HOLDOUT, INDEPENDENT)
    )
    pooled = pd.concat([real, holdout, synthetic], ignore_index=True)
    ranks = [
        np.nan_to_num(
            stats.percentileofscore(pooled[name][:400].dropna(), pooled[name], "mean") / 100, nan=-0.5
        )
        for name in "xy"
    ]
    points = np.column_stack([*ranks, 0.5 * pd.get_dummies(pooled[["group", "flag"]].astype(str))])
    to_train, to_holdout = cdist(points[400:], points[:400]).round(12).reshape(200, 2, 200).min(axis=2).T
    expected = np.mean((to_train < to_holdout) + 0.5 * (to_train == to_holdout))
    assert 0.2 < np.mean(to_train == to_holdout) < 0.95
    score = score_proximity(encode_tables(real, synthetic, holdout), np.random.default_rng(0))
    assert score == pytest.approx((expected, 0.5))


@pytest.mark.parametrize("holdout_count", [0, 50, 200])
def test_ideals_are_unbiased_on_tied_data(holdout_count):
    rng = np.random.default_rng(0)
    differences = []
    for _ in range(40):
        real, synthetic, holdout = (simulate_counts(count, rng) for count in (200, 150, holdout_count))
        tables = encode_tables(real, synthetic, holdout if holdout_count else None)
        scores = [score_proximity(tables, rng), score_copies(tables)]
        scores += [score_margins(tables, rng)[0], score_pairs(tables, rng)[0]]
        differences.append([score.value - score.ideal for score in scores])
    assert stats.ttest_1samp(differences, 0).pvalue.min() > 0.001


def test_distances_match_scipy_and_pandas(independent_result):
    margins = {score.column: score for score in independent_result.margin_scores}
    assert margins["y"].value == pytest.approx(stats.ks_2samp(REAL.y.dropna(), INDEPENDENT.y.dropna())[0])
    assert margins["y"][3:] == (REAL.y.isna().mean(), INDEPENDENT.y.isna().mean())
    real, synthetic = (pd.crosstab(table.group, table.flag).to_numpy() for table in (REAL, INDEPENDENT))
    assert margins["group"].value == pytest.approx(np.abs((real - synthetic).sum(axis=1)).sum() / 1200)
    pair = independent_result.pair_scores[1]
    assert pair[:3] == ("group", "flag", pytest.approx(np.abs(real - synthetic).sum() / 1200))
    assert pair.real_association == pytest.approx(stats.contingency.association(real))


@pytest.mark.parametrize(("real", "synthetic"), [("aaaaabbbcd", "abbbbbbccccccce"), ("a" * 10, "a" * 12)])
def test_ideal_of_labels_is_the_mean_over_all_splits(real, synthetic):
    tables = encode_tables(*(pd.DataFrame({"x": list(labels)}) for labels in (real, synthetic)), None)
    size, expected = len(real + synthetic), 0
    for pooled_count in Counter(real + synthetic).values():
        counts = np.arange(pooled_count + 1)
        differences = np.abs(counts / len(real) - (pooled_count - counts) / len(synthetic))
        expected += stats.hypergeom.pmf(counts, size, pooled_count, len(real)) @ differences / 2
    assert score_margins(tables, np.random.default_rng(0))[0].ideal == pytest.approx(expected)


def test_association_ignores_jointly_missing_cells():
    real = pd.DataFrame({"a": [*"xxyy" * 25, None], "b": [*"uvuv" * 25, None]})
    (pair,) = score_pairs(encode_tables(real, real[:100], None), np.random.default_rng(0))
    assert pair.real_association == pytest.approx(0, abs=1e-7)
    assert pair.value == pytest.approx(1 / 101)


def test_detection_sees_missing_cells_and_hundreds_of_labels():
    rng = np.random.default_rng(0)
    real, synthetic = (
        pd.DataFrame({"label": [f"{prefix}{index}" for index in rng.zipf(1.1, 600)], "empty": np.nan})
        for prefix in "ab"
    )
    assert min(real.label.nunique(), synthetic.label.nunique()) > 255
    assert score_detection(encode_tables(real, synthetic, None), rng).value > 0.65
    half_missing = INDEPENDENT[["x"]].mask(rng.random((600, 1)) < 0.5)
    assert score_detection(encode_tables(REAL, half_missing, None), rng).value == pytest.approx(
        0.75, abs=0.05
    )


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda table: table[table.columns[::-1]].assign(extra=1),
        lambda table: table.astype({"group": "category", "flag": float, "y": "Float64"}),
        lambda table: table.astype({"date": str, "flag": str}),
        lambda table: table.assign(date=table.date.dt.date),
    ],
)
def test_encoding_is_independent_of_library_dtype_and_column_order(convert):
    tables = encode_tables(REAL, convert(REAL), convert(REAL))
    np.testing.assert_array_equal(tables.synthetic, tables.real)
    np.testing.assert_array_equal(tables.holdout, tables.real)


def test_text_in_real_takes_the_type_of_synthetic():
    tables = encode_tables(REAL.astype({"date": str, "x": str, "flag": str}), REAL, None)
    np.testing.assert_array_equal(tables.real, encode_tables(REAL, REAL, None).real)


def test_ordered_categories_keep_their_order():
    real = REAL[["group"]].astype(pd.CategoricalDtype(["c", "a", "b"], ordered=True))
    tables = encode_tables(real, REAL[["group"]], None)
    assert not tables.is_nominal[0]
    np.testing.assert_array_equal(tables.synthetic[:, 0], real.group.cat.codes)


def test_degenerate_tables_are_scored_and_exported():
    real = REAL[:12].assign(constant=1, identifier=range(12))
    synthetic = INDEPENDENT[:10].assign(constant=1, group="a", y=np.nan)
    result = sklar.evaluate_sample(real, synthetic, target=["group", "y", "constant"])
    exported = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert [score["value"] is None for score in exported["utility_scores"]] == [False, True, True]
    assert exported["margin_scores"][4]["value"] == 1
    assert "'identifier'" in result.notes[0]
    assert "only 10 rows" in result.notes[-1]
    single = sklar.evaluate_sample(real[["x"]], synthetic)
    assert single.to_dict()["pairs"] == single.to_dict()["utility"] == {"value": None, "ideal": None}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"synthetic": np.zeros((20, 5))}, "synthetic must be a pandas"),
        ({"synthetic": REAL[:3]}, "synthetic must have at least 10 rows"),
        ({"synthetic": REAL.add_prefix("_")}, "no column name in common"),
        ({"synthetic": REAL[["x", "x"]]}, "two columns named 'x'"),
        ({"synthetic": REAL.assign(x="text")}, "synthetic does not match .* 'x'"),
        ({"synthetic": REAL.assign(x=np.inf)}, "'x' of synthetic has an infinite"),
        ({"holdout": REAL[["x"]]}, "holdout has no column 'group'"),
        ({"target": "z"}, "target names 'z'"),
        ({"synthetic": REAL[["x"]], "target": "x"}, "only scored column"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        sklar.evaluate_sample(**{"real": REAL, "synthetic": INDEPENDENT} | arguments)


@pytest.mark.parametrize("is_plain_csv", [True, False])
def test_command_matches_the_function(tmp_path, is_plain_csv):
    tables = {"real": REAL, "synthetic": INDEPENDENT, "holdout": HOLDOUT}
    tables = {name: table[:60].round({"x": 4, "y": 4}) for name, table in tables.items()}
    for name, table in tables.items():
        options = (
            {} if is_plain_csv and name == "synthetic" else {"sep": ";", "decimal": ",", "na_rep": "-99"}
        )
        table.to_csv(tmp_path / name, index=False, **options)
    real, synthetic, holdout = (str(tmp_path / name) for name in tables)
    options = [
        "--holdout",
        holdout,
        "--target=y",
        "--separator=;",
        "--decimal=,",
        "--missing=y=-99",
        "--json",
    ]
    result = CliRunner().invoke(main, ["evaluate", real, synthetic, *options], catch_exceptions=False)
    assert json.loads(result.output) == sklar.evaluate_sample(**tables, target="y").to_dict()
