"""Plot a copula, and check a fit with diagnostic plots."""

from pathlib import Path

import matplotlib.pyplot as plt

import sklar
from sklar import plots

# Six views of one copula: with normal margins, and on its own.
plots.panels(sklar.Gumbel(1.8)).figure.savefig("gumbel.png")

penguins = sklar.read_table(Path(__file__).with_name("penguins.csv"))
names = {
    "bill_length_mm": "bill length (mm)",
    "bill_depth_mm": "bill depth (mm)",
    "flipper_length_mm": "flipper length (mm)",
    "body_mass_g": "body mass (g)",
}
penguins = penguins.rename(columns=names)
fit = sklar.fit(penguins)

# The figure in the README.
figure, ax = plt.subplots(figsize=(8.2, 3.2), layout="constrained")
plots.simulation(fit, columns=["bill length (mm)", "bill depth (mm)"], color_by="species", ax=ax)
figure.savefig("penguins.png", dpi=130)

# Each plot draws in the axes that it is given.
figure, ((first, second), (third, fourth)) = plt.subplots(2, 2, figsize=(10, 8), layout="constrained")
plots.qq(fit, column="body mass (g)", ax=first)
plots.frequencies(fit, column="island", ax=second)
plots.tail_concentration(fit, columns=["flipper length (mm)", "body mass (g)"], ax=third)
plots.correlations(fit, ax=fourth)
figure.savefig("checks.png")

# The penguins are listed by species, so neighbouring rows are dependent.
print(sklar.serial_dependence(fit.data[list(names.values())]))
print("Wrote gumbel.png, penguins.png and checks.png.")
