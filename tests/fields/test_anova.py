import itertools
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import linalg, stats

from sklar import fields

TRIALS = pd.DataFrame(itertools.product(range(12), ["slow", "normal", "fast"]), columns=["id", "speed"])
TRIALS["group"] = np.where(TRIALS["id"] < 5, "patient", "control")
CURVES = fields.simulate(12, fwhm=5, n=36, rng=0) + fields.simulate(12, fwhm=5, n=12, rng=1)[TRIALS["id"]]
VECTORS = np.stack([CURVES, CURVES + fields.simulate(12, fwhm=5, n=36, rng=2), CURVES[::-1] ** 2], axis=-1)


def encode(*columns):
    """Return indicators of the combinations of these columns."""
    return pd.get_dummies(pd.Series(list(zip(*columns, strict=True)))).to_numpy(float)


def compute_residuals(values, *blocks):
    design = np.column_stack(blocks)
    return values - design @ np.linalg.lstsq(design, values)[0]


def sum_squares(values, *blocks):
    return np.sum(compute_residuals(values, *blocks) ** 2, axis=0)


def test_one_way_matches_scipy():
    (findings,) = fields.anova(CURVES, np.repeat(list("abc"), [6, 10, 20]), equal_variance=True).values()
    assert findings.statistic == pytest.approx(stats.f_oneway(*np.split(CURVES, [6, 16])).statistic)
    assert findings.field == fields.F(2, 33)


def test_unbalanced_factorial_has_type_three_sums_of_squares():
    age = np.cos(np.arange(36))
    table = pl.from_pandas(TRIALS.drop(columns="id").assign(age=age))
    result = fields.anova(CURVES, table, covariates=["age"], equal_variance=True)
    speed, group = (encode(TRIALS[name]) for name in ("speed", "group"))
    speed, group = speed[:, 1:] - speed[:, :1], group[:, 1:] - group[:, :1]
    blocks = {"speed": speed, "group": group, "speed:group": speed * group, "age": age[:, None]}
    error = sum_squares(CURVES, np.ones(36), *blocks.values())
    assert list(result) == list(blocks)
    for name, block in blocks.items():
        reduced = sum_squares(
            CURVES, np.ones(36), *(other for other in blocks.values() if other is not block)
        )
        assert result[name].statistic == pytest.approx((reduced - error) / block.shape[1] / (error / 29))


def test_mixed_design_has_an_error_term_for_each_stratum():
    result = fields.anova(CURVES, TRIALS, subject="id", equal_variance=True)
    means, subjects = CURVES.reshape(12, 3, -1).mean(axis=1), encode(TRIALS["id"])
    error = sum_squares(CURVES, subjects, encode(TRIALS["speed"], TRIALS["group"]))
    interaction = sum_squares(CURVES, subjects, encode(TRIALS["speed"])) - error
    assert result["group"].statistic == pytest.approx(stats.f_oneway(means[:5], means[5:]).statistic)
    assert result["speed:group"].statistic == pytest.approx(interaction / 2 / (error / 20))
    assert [findings.field for findings in result.values()] == [
        fields.F(2, 20),
        fields.F(1, 10),
        fields.F(2, 20),
    ]


def test_repeated_trials_are_averaged_in_any_row_order():
    table, order = TRIALS[["id", "speed"]], np.random.default_rng(0).permutation(72)
    result = fields.anova(
        np.r_[CURVES + 1, CURVES - 1][order], pd.concat([table, table]).iloc[order], subject="id"
    )
    error = sum_squares(CURVES, encode(table["id"]), encode(table["speed"]))
    assert result["speed"].statistic == pytest.approx(
        (sum_squares(CURVES, encode(table["id"])) - error) / error * 11
    )
    assert "averaged" in repr(result)


def test_named_contrasts_match_t_tests():
    contrasts = {
        "simple": {"group": {"patient": 1, "control": -1}, "speed": {"fast": 1}},
        "change": {"group": {"patient": 1}, "speed": {"fast": 1, "slow": -1}},
    }
    result = fields.anova(CURVES, TRIALS, subject="id", contrasts=contrasts, two_sided=True)
    slow, fast = CURVES[::3], CURVES[2::3]
    assert result["simple"].statistic == pytest.approx(
        stats.ttest_ind(fast[:5], fast[5:], equal_var=False).statistic
    )
    assert result["change"].statistic == pytest.approx(stats.ttest_rel(fast[:5], slow[:5]).statistic)
    assert (result["change"].field, result["change"].bounds.two_sided) == (fields.T(4), True)
    assert list(json.loads(json.dumps(result.to_dict(), allow_nan=False))["effects"]) == list(result)


def test_points_without_within_subject_variance_are_excluded():
    curves = CURVES.copy()
    curves[:, 0] = 0.1 * TRIALS["id"]
    result = fields.anova(curves, TRIALS, subject="id")
    assert (result["speed"].mask[0], result["group"].mask[0]) == (False, True)


def test_hotelling_matches_its_definition():
    first, second = VECTORS[:16, 4], VECTORS[16:, 4]
    difference, covariances = first.mean(axis=0) - second.mean(axis=0), [np.cov(first.T), np.cov(second.T)]
    pooled = (15 * covariances[0] + 19 * covariances[1]) / 34 * (1 / 16 + 1 / 20)
    for equal_variance, covariance in [(True, pooled), (False, covariances[0] / 16 + covariances[1] / 20)]:
        findings = fields.hotelling(VECTORS[:16], VECTORS[16:], equal_variance=equal_variance)
        assert findings.statistic[4] == pytest.approx(difference @ np.linalg.solve(covariance, difference))
    findings = fields.hotelling(VECTORS[:16] + 7, np.full((16, 12, 3), 7), paired=True)
    mean = first.mean(axis=0)
    assert findings.statistic[4] == pytest.approx(16 * mean @ np.linalg.solve(covariances[0], mean))
    assert findings.field == fields.Hotelling(3, 15)


def test_hotelling_is_invariant_to_units_and_excludes_collinear_points():
    vectors = VECTORS.copy()
    vectors[:, 0, 2] = vectors[:, 0, 0] - vectors[:, 0, 1]
    findings, rescaled = fields.hotelling(vectors), fields.hotelling(vectors * [1e-9, 1, 1e9])
    assert findings.notes == ("Excluded 1 point with constant or collinear components.",)
    assert rescaled.statistic == pytest.approx(findings.statistic, nan_ok=True)
    assert rescaled.lkc == pytest.approx(findings.lkc)


def test_manova_and_canonical_correlation_match_eigenvalues():
    predictors = encode(TRIALS["speed"])
    error, total = (r.T @ r for r in (compute_residuals(VECTORS[:, 4], x) for x in (predictors, np.ones(36))))
    squares = linalg.eigvalsh(total - error, total)
    manova = fields.manova(VECTORS, TRIALS["speed"], equal_variance=True)["speed"]
    canonical = fields.canonical_correlation(VECTORS, predictors[:, 1:])
    assert manova.statistic[4] == pytest.approx(-32 * np.log1p(-squares).sum())
    assert canonical.statistic == pytest.approx(manova.statistic)
    assert canonical.correlation[4] == pytest.approx(np.sqrt(squares.max()))


@pytest.mark.parametrize("d", range(4))
def test_wilks_field_reduces_to_f_and_hotelling(d):
    ratios = np.array([0.5, 2, 9])
    for field, expected in [
        (fields.Wilks(1, 4, 12), fields.F(4, 12).ec_density(3 * ratios, d)),
        (fields.Wilks(3, 1, 12), fields.Hotelling(3, 12).ec_density(12 * ratios, d)),
    ]:
        assert field.ec_density(field.scale * np.log1p(ratios), d) == pytest.approx(expected)


def test_wilks_margin_matches_simulation():
    field = fields.Wilks(3, 4, 8)
    assert np.mean(field.simulate(20_000, fwhm=0.5, rng=0) > field.isf(0.05)) == pytest.approx(
        0.05, abs=0.005
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fields.anova(CURVES, TRIALS[1:]), "row for each of the 36"),
        (lambda: fields.anova(CURVES, TRIALS), "subject="),
        (lambda: fields.anova(CURVES, TRIALS, subject="name"), "no column 'name'"),
        (
            lambda: fields.anova(CURVES[1:], TRIALS[1:], subject="id"),
            "Subject 0 has no image for speed='slow'",
        ),
        (lambda: fields.anova(CURVES, [None, *"ab" * 17, "a"]), "missing value"),
        (lambda: fields.anova(CURVES, ["a"] * 36), "single level"),
        (lambda: fields.anova(CURVES, {"age": np.arange(36.0)}), "covariates="),
        (lambda: fields.anova(CURVES, ["a"] + ["b"] * 35), "equal_variance=True"),
        (lambda: fields.anova(CURVES, TRIALS["speed"], contrasts={"c": {"speed": {"run": 1}}}), "levels of"),
        (lambda: fields.anova(CURVES, TRIALS["speed"], contrasts={"c": [1, -1, 0]}), "must map factors"),
        (lambda: fields.hotelling(CURVES), "component"),
        (lambda: fields.hotelling(VECTORS[:3]), "Too few degrees of freedom"),
        (lambda: fields.hotelling(VECTORS, paired=True), "needs second"),
        (lambda: fields.canonical_correlation(VECTORS, np.ones(36)), "is constant"),
        (lambda: fields.linear_model(CURVES, np.ones(36), [1], variance_groups=[0, 1]), "label for each"),
        (lambda: fields.linear_model(CURVES, TRIALS[["id"]], "age"), "column names"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_tables_whose_subjects_are_in_different_orders_raise():
    curves = pd.DataFrame(CURVES, index=TRIALS["id"])
    assert fields.anova(curves, TRIALS, subject="id")["speed"].mask.all()
    with pytest.raises(ValueError, match="different orders: at index 0, '0' and '11'"):
        fields.anova(curves, TRIALS[::-1], subject="id")
    with pytest.raises(ValueError, match="different orders"):
        fields.paired(curves[::3], curves[::-3])


def test_subject_without_data_is_named():
    with pytest.raises(ValueError, match="subject at index 2 has 12 such points"):
        fields.anova(np.where(np.c_[np.arange(36) == 7], np.nan, CURVES), TRIALS, subject="id")


def test_design_accepts_boolean_columns():
    design = pd.get_dummies(TRIALS["group"]).assign(age=np.cos(np.arange(36)))
    expected = fields.linear_model(CURVES, design.to_numpy(float), [1, -1, 0]).statistic
    assert fields.linear_model(CURVES, design, {"control": 1, "patient": -1}).statistic == pytest.approx(
        expected
    )
