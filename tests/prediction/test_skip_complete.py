"""`skip_complete` changes no imputation of the fitted table."""

import numpy as np
import pandas as pd
import pytest

import sklar


@pytest.mark.parametrize("method", ["median", "draw"])
def test_fitted_table_is_imputed_identically(method):
    rng = np.random.default_rng(0)
    x, y, z = sklar.Gaussian(0.7, dim=3).sample(150, rng=rng).T
    table = pd.DataFrame(
        {"x": x, "label": np.where(y > 0.5, "a", "b"), "z": np.where(rng.random(150) < 0.2, np.nan, z)}
    )
    expected, actual = (
        sklar.CopulaImputer(method, skip_complete=skip_complete).fit_transform(table)
        for skip_complete in (False, True)
    )
    assert expected.notna().all(axis=None)
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
