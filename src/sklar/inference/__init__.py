"""Estimation, model selection, hypothesis tests and Bayesian inference."""
