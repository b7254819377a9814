"""Classify penguin species, explain a prediction, and plot each species' dependence graph."""

from pathlib import Path

import matplotlib.pyplot as plt

import sklar

penguins = sklar.read_table(Path(__file__).with_name("penguins.csv"))
measurements = penguins[["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]]

# Two rows have no measurements. Missing values need no preprocessing.
features = penguins.drop(columns="species")
classifier = sklar.CopulaClassifier().fit(features, penguins.species)
print(classifier.description_, end="\n\n")
print(classifier.explain(features.iloc[73]), end="\n\n")
print(classifier.sample(3, "Gentoo", rng=0), end="\n\n")

# A tree of pair copulas, each the best of three families, is easier to read.
tree = sklar.CopulaClassifier(["frank", "clayton", "gumbel"])
print(tree.report(measurements, penguins.species))
tree.fit(measurements, penguins.species)
figure, axes = plt.subplots(1, 3, figsize=(13, 4.5), layout="constrained")
for species, ax in zip(tree.classes_, axes, strict=True):
    tree.plot_graph(species, ax=ax)
figure.savefig("penguin_trees.png")
