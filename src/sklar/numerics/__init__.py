"""Numerical primitives: special functions, compilation, parallelism, optimisation, quadrature and ranks."""
