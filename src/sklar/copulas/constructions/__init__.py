"""Copulas built from other copulas and from user functions, with their products and divergences."""
