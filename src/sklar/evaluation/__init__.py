"""Fidelity and disclosure scores of a synthetic table."""
