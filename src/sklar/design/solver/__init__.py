"""Optimisation of a design's support and weights, with an upper bound that certifies the result."""
