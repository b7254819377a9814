"""Joint estimation of margins and copula, and copula parameters that depend on covariates."""
