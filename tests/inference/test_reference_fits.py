"""Fits of real tables against independently computed maxima."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sklar

FITS = json.loads((Path(__file__).parents[1] / "reference" / "fits.json").read_text())["fits"]


def flatten_correlations(values):
    flat = {
        name: value[np.triu_indices(len(value), 1)] if name == "corr" else value
        for name, value in values.items()
    }
    return {name.replace("corr", "rho"): value for name, value in flat.items()}


@pytest.mark.parametrize(
    "case", FITS, ids=lambda case: f"{case['data']}-{len(case['columns'])}-{case['family']}"
)
def test_estimates_and_errors(case, shared_data):
    table = pd.read_csv(shared_data / case["data"])
    table = table if case["rows"] == "all" else table.query(case["rows"])
    fit = sklar.fit_copula(sklar.pseudo_obs(table[case["columns"]]), getattr(sklar, case["family"].title()))
    assert fit.converged
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-6)
    for name, value in flatten_correlations(fit.params).items():
        assert value == pytest.approx(case["estimate"][name], rel=2e-5, abs=2e-6)
        assert flatten_correlations(fit.stderr)[name] == pytest.approx(case["se_sandwich"][name], rel=2e-3)
