"""Covariance functions and simulation of Gaussian fields."""
