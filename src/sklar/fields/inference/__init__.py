"""Inference from observed fields: smoothness estimates, corrected tests and model identification."""
