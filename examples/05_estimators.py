"""Maximum likelihood, IFM and Bayes on data simulated from a known model."""

import numpy as np
import pandas as pd
from scipy import stats

import sklar

TRUTH = {"x.loc": 10, "x.scale": 2, "y.loc": -1, "y.scale": 0.5, "rho": 0.7}
margins = [stats.norm(10, 2), stats.norm(-1, 0.5)]
table = sklar.Joint(sklar.Gaussian(0.7), margins, names=["x", "y"]).sample(200, rng=1)

mle = sklar.fit_joint(table, sklar.Gaussian, "norm")
ifm = sklar.fit_joint(table, sklar.Gaussian, "norm", method="ifm")
bayes = sklar.fit_bayes(table, sklar.Gaussian, "norm", draws=400, rng=0)

comparison = {
    ("truth", ""): TRUTH,
    ("MLE", "estimate"): mle.params,
    ("MLE", "error"): mle.stderr,
    ("IFM", "estimate"): ifm.params,
    ("IFM", "error"): ifm.stderr,
    ("Bayes", "mean"): bayes.mean,
    ("Bayes", "MAP"): bayes.map,
    ("Bayes", "sd"): bayes.sd,
}
print("Normal margins and a Gaussian copula, where MLE and IFM coincide")
print(pd.DataFrame(comparison).round(3))

# With other copulas one column carries information about the other's margin, which only MLE uses.
rng, rows = np.random.default_rng(0), {}
for copula in [sklar.Clayton(6), sklar.Frank(14), sklar.Gumbel(4)]:
    table = sklar.Joint(copula, margins, names=["x", "y"]).sample(1000, rng)
    for method in ["mle", "ifm"]:
        fit = sklar.fit_joint(table, type(copula), "norm", method=method)
        rows[repr(copula), method.upper()] = {
            "theta": fit.params["theta"],
            "theta error": fit.stderr["theta"],
            "x.scale": fit.params["x.scale"],
            "x.scale error": fit.stderr["x.scale"],
        }
print("\nThe same margins under strong dependence of other kinds")
print(pd.DataFrame(rows).T.round(3))
