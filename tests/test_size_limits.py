"""Sizes past a stated limit are refused before any work or allocation. Each would otherwise exhaust time or memory."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sklar

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["x", "y"])
WIDE = pd.DataFrame(np.random.default_rng(1).normal(size=(60, 501))).add_prefix("x")
ROW = np.broadcast_to(0.5, 10**5)
COLUMN = ROW[:, None]

#: By name: a call on the fixture `models`, and the limit that its message states.
CALLS = {
    "table bounds": (lambda models: models.table.probability({"x": ROW}, {"y": COLUMN}), "500,000,000"),
    "table conditions": (lambda models: models.table.mean({"x": ROW, "y": COLUMN}), "500,000,000"),
    "table quantiles": (lambda models: models.table.quantile(ROW, {"x": ROW}), "500,000,000"),
    "regressor quantiles": (
        lambda _: (
            sklar.CopulaRegressor().fit(TABLE[["x"]].to_numpy(), TABLE.y).predict_quantiles(COLUMN, ROW)
        ),
        "500,000,000",
    ),
    "series risk": (lambda models: models.series.risk(horizon=10**5, n=2**20), "20,000,000,000"),
    "series columns": (lambda _: sklar.fit_time_series(WIDE), "500"),
    "backtest columns": (lambda _: sklar.backtest_risk(WIDE, window=50), "500"),
    "scored columns": (lambda _: sklar.evaluate_sample(WIDE, WIDE), "500"),
    "matched columns": (
        lambda _: sklar.match_correlation([stats.expon()] * 1001, np.eye(1001), "pearson"),
        "1,000",
    ),
}


@pytest.fixture(scope="module")
def models():
    return SimpleNamespace(
        table=sklar.fit(TABLE.assign(label=["a", "b"] * 30), copulas=["gaussian"]).model,
        series=sklar.fit_time_series(TABLE.x, max_order=0).model,
    )


@pytest.mark.parametrize("name", CALLS)
def test_size_past_its_limit_is_refused(name, models):
    call, limit = CALLS[name]
    with pytest.raises(ValueError, match=f"limit .*{limit}"):
        call(models)
