"""Ranking dependence models on columns that may have tied, censored and missing values."""
