"""Field models: pointwise functions of Gaussian fields, and their expected geometry."""
