"""Selecting the margin of one column."""
