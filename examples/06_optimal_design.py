"""The three examples of Perrone, Rappold and Müller (2017): efficiency lost under another criterion or model.

By default the tables have a few representative rows. With --all they cover every setting.
"""

import itertools
import sys

import matplotlib.pyplot as plt

from sklar import Clayton, Frank, Gumbel, Joe, design
from sklar.design import ready
from sklar.results import Table

FULL_TABLES = "--all" in sys.argv


def compute_loss(model, candidate, optimum):
    """Compute the efficiency loss of `candidate` in percent, under the criterion of `optimum`."""
    return round(100 * (1 - design.efficiency(model, candidate, optimum)), 2)


# Fedorov's two responses: ignoring even strong dependence costs almost nothing.
fedorov = ready.fedorov(Clayton(18))
independence_design = design.optimal(ready.fedorov())
means_design = design.optimal(fedorov, criterion=design.Ds("b1", "b2", "b3", "b4", "b5", "b6"))
losses = [
    compute_loss(fedorov, independence_design, optimum) for optimum in (design.optimal(fedorov), means_design)
]
title = "Fedorov: loss (%) under Clayton(18) of the design for independence"
print(Table(title, ["D", "Ds"], [losses]), end="\n\n")

# Efficacy and toxicity: discriminating between two copulas needs its own design.
pairs = [(Clayton, Gumbel), (Joe, Clayton)] + [(Joe, Frank), (Frank, Gumbel)] * FULL_TABLES
weights, taus = ([0.1, 0.5, 0.9], [0.3, 0.9, 0.95]) if FULL_TABLES else ([0.5], [0.9])
families = {f"{first.__name__}-{second.__name__}": (first, second) for first, second in pairs}
discrimination, rows = design.Ds("alpha2"), []
for name, weight in itertools.product(families if FULL_TABLES else ["Clayton-Gumbel"], weights):
    models = [ready.binary_mixture(families[name], tau, weight) for tau in taus]
    losses = [compute_loss(m, design.optimal(m), design.optimal(m, criterion=discrimination)) for m in models]
    rows.append([name, weight, *losses])
columns = ["pair", "alpha2", *(f"tau up to {tau}" for tau in taus)]
print(Table("Efficacy and toxicity: Ds loss (%) of the D-optimal design", columns, rows), end="\n\n")
mixtures = {name: ready.binary_mixture(pair, tau_max=0.9, weight=0.5) for name, pair in families.items()}
comparison = design.cross_efficiency(mixtures, criterion=discrimination)
print(comparison, end="\n\n")

# The asymmetric Weibull model: the D-optimal design already estimates the asymmetry fairly well.
native = ready.weibull_native()
native_design, rows = design.optimal(native), []
for alphas in [(1.5, 0.4, 0), *[(3.6, 0.6, 0), (2, 0.4, 0.2), (5, 0.3, 0), (10, 0.4, 0)] * FULL_TABLES]:
    model = ready.weibull(*alphas)
    d_design = design.optimal(model)
    asymmetry_design = design.optimal(model, criterion=design.Ds(*ready.ASYMMETRY))
    losses = [compute_loss(model, d_design, asymmetry_design), compute_loss(native, d_design, native_design)]
    rows.append([*alphas, *losses])
columns = ["alpha1", "alpha2", "alpha3", "Ds", "D under the native model"]
print(Table("Weibull: loss (%) of the D-optimal design", columns, rows))

_, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
for optimum, ax in zip(
    [means_design, comparison.designs["Clayton-Gumbel"], asymmetry_design], axes, strict=True
):
    optimum.plot(ax)
plt.savefig("optimal_design.png")
