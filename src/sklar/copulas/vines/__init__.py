"""Regular vines: multivariate copulas built from bivariate ones."""
