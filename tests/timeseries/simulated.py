"""Series with known parameters, simulated without the library's own recursions."""

import numpy as np
import pandas as pd

GJR_PARAMETERS = {"omega": 0.03, "alpha": 0.03, "gamma": 0.12, "beta": 0.88}


def simulate_returns(row_count, dim=2, rho=0.6, nu=7, rng=0, dcc=(0, 0), **parameters):
    """Return GJR returns with multivariate t innovations, and the volatilities of all rows and of the next."""
    rng, parameters, (a, b) = np.random.default_rng(rng), GJR_PARAMETERS | parameters, dcc
    omega, alpha, gamma, beta = map(parameters.get, GJR_PARAMETERS)
    state = target = rho + (1 - rho) * np.eye(dim)
    returns, variances = np.empty((row_count, dim)), np.ones((row_count + 1, dim))
    draws = rng.normal(size=(row_count, dim)) * np.sqrt((nu - 2) / rng.chisquare(nu, (row_count, 1)))
    factor = np.linalg.cholesky(state)
    for t, draw in enumerate(draws):
        z = factor @ draw / np.sqrt(state.diagonal())
        returns[t] = x = np.sqrt(variances[t]) * z
        variances[t + 1] = omega + (alpha + gamma * (x < 0)) * x**2 + beta * variances[t]
        if a:
            state = (1 - a - b) * target + a * np.outer(z, z) + b * state
            factor = np.linalg.cholesky(state)
    return returns, np.sqrt(variances)


def simulate_prices(row_count, dim=2, rng=0):
    """Return prices named a, b, ... on weekdays."""
    levels = 100 * np.exp(simulate_returns(row_count, dim, rng=rng)[0].cumsum(axis=0) / 100)
    dates = pd.bdate_range("2015-01-01", periods=row_count, name="date")
    return pd.DataFrame(levels, dates, list("abcdefgh"[:dim]))
