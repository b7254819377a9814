"""Lipschitz-Killing curvatures (LKCs) of search regions and of excursion sets."""
