"""Copulas: the base class, parametric families, constructions, nonparametric estimators, vines and conditioning."""
