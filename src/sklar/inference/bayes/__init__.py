"""Posterior distributions of parameters, and the marginal likelihood (evidence) of a family."""
