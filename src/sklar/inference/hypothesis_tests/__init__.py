"""Tests of goodness of fit, independence and symmetry, and bootstrap intervals."""
