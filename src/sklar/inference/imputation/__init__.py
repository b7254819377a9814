"""Monte Carlo imputation of interval-valued observations on the copula scale."""
