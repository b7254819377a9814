"""A vine that is a Gaussian copula, whose conditional distributions are therefore known."""

import numpy as np

import sklar


def random_correlation(dim, seed, factors=3, noise=0.7):
    loadings = np.random.default_rng(seed).normal(size=(dim, factors))
    return sklar.cov2corr(loadings @ loadings.T + noise * np.eye(dim))


def gaussian_vine(corr):
    """Build the D-vine of partial correlations."""

    def compute_partial_correlation(i, j):
        precision = np.linalg.inv(corr[i : j + 1, i : j + 1])
        return -precision[0, -1] / np.sqrt(precision[0, 0] * precision[-1, -1])

    dim = len(corr)
    trees = [
        [sklar.Gaussian(compute_partial_correlation(k, k + lag)) for k in range(dim - lag)]
        for lag in range(1, dim)
    ]
    return sklar.Vine.d_vine(trees)


def conditional_normal(corr, values):
    """Return the indices of the other columns, and their mean and covariance given `values`."""
    given_indices, free_indices = list(values), [j for j in range(len(corr)) if j not in values]
    coefficients = np.linalg.solve(
        corr[np.ix_(given_indices, given_indices)], corr[np.ix_(given_indices, free_indices)]
    ).T
    return (
        free_indices,
        coefficients @ list(values.values()),
        corr[np.ix_(free_indices, free_indices)] - coefficients @ corr[np.ix_(given_indices, free_indices)],
    )
