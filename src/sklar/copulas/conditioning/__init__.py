"""Conditional sampling, probabilities and quantiles, written against `copulas.protocols.Conditionable`.

A condition is a pair of folded bounds of shape `(dim, rows)`. A column is *fixed* where `lower` equals `upper`,
*free* where they are 0 and 1, and otherwise *bounded* to (lower, upper].
"""
