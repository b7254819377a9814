"""Fit vines to the penguin measurements, and compare their samples with the data."""

import itertools
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import sklar

penguins = pd.read_csv(Path(__file__).with_name("penguins.csv"))
u = sklar.pseudo_obs(
    penguins[["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]].dropna()
)

parametric_fit = sklar.fit_vine(u)
# Three species form clusters that no parametric family fits, so add the kernel copula to the candidates.
kernel_fit = sklar.fit_vine(u, [sklar.Independence, sklar.Gaussian, sklar.Frank, sklar.KernelCopula])
print(parametric_fit, kernel_fit, sep="\n\n")

samples = {
    "data": u.to_numpy(),
    "parametric families": parametric_fit.model.sample(len(u), rng=0),
    "with kernels": kernel_fit.model.sample(len(u), rng=0),
}
pairs = list(itertools.combinations(range(3), 2))
figure, axes = plt.subplots(3, 3, figsize=(8, 8), sharex=True, sharey=True, layout="constrained")
for column, (title, points) in zip(axes.T, samples.items(), strict=True):
    column[0].set_title(title)
    for ax, (i, j) in zip(column, pairs, strict=True):
        ax.scatter(points[:, i], points[:, j], s=5)
        ax.set(xlabel=u.columns[i], ylabel=u.columns[j])
plt.show()
