"""Fisher information of a user's model, by adaptive finite differences and quadrature."""
