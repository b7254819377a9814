"""Just-in-time compilation through numba, and the on-disk cache of its machine code."""
