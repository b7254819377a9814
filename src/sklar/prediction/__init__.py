"""Regression and imputation of mixed tables, as scikit-learn estimators."""
