"""Fit constructed copulas to asymmetric data, and compare them with the true copula."""

import matplotlib.pyplot as plt
import numpy as np

import sklar

truth = sklar.Khoudraji(sklar.Clayton(7), a=0.5, b=0.02)
u = sklar.pseudo_obs(truth.sample(500, rng=0))
print(f"Non-exchangeability: {sklar.non_exchangeability(truth):.3f} in truth,", end=" ")
print(f"{sklar.non_exchangeability(sklar.EmpiricalBeta(u)):.3f} in the data\n")

candidates = [
    sklar.Gaussian,
    sklar.Mixture([sklar.Clayton(2), sklar.Gumbel(2)]),
    sklar.Khoudraji(sklar.Clayton(2), 0.2, 0.2),
    sklar.Bernstein,
    sklar.Checkerboard,
]
ranking = sklar.select(u, candidates)
print(ranking)

figure, axes = plt.subplots(2, 3, figsize=(10, 7), sharex=True, sharey=True, layout="constrained")
axes[0, 0].scatter(*u.T, s=3)
axes[0, 0].set(title="Data", xlim=(0, 1), ylim=(0, 1))
nodes = (np.arange(60) + 0.5) / 60
grid = np.stack(np.meshgrid(nodes, nodes), axis=-1)
for ax, fit in zip(axes.flat[1:], ranking.fits, strict=True):
    mesh = ax.pcolormesh(nodes, nodes, fit.model.pdf(grid), vmin=0, vmax=4)
    ax.set_title(
        f"{type(fit.model).__name__}: KL from truth {sklar.kl_divergence(truth, fit.model):.3f}", size=10
    )
figure.colorbar(mesh, ax=axes, label="density", extend="max")
figure.supxlabel("u")
figure.supylabel("v")
figure.savefig("constructions.png")

# The same copula as the transition of a Markov chain: dependence decays with each product.
transition = sklar.Checkerboard.from_copula(ranking.best.model, bins=32)  # checkerboards multiply exactly
chain = sklar.markov_chain(transition, 50_000, rng=0)
for lag, copula in [(1, transition), (2, transition @ transition)]:
    sample_rho = sklar.spearman_rho(np.column_stack([chain[:-lag], chain[lag:]]))
    print(
        f"Spearman's rho at lag {lag}: {copula.spearman_rho():.3f} in theory, {sample_rho:.3f} in the chain"
    )
