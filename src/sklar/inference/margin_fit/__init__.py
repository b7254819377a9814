"""Fitting one margin to a column of exact, rounded and censored values."""
