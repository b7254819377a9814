"""Nonparametric copulas: empirical, checkerboard, Bernstein and kernel estimators."""
