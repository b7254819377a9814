"""Estimation of the autoregressive model of a table."""
