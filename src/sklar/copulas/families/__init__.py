"""The parametric copula families."""
