"""Figures 8.2 to 8.5 of Adler's "Some New Random Field Tools for Spatial Analysis".

Each expected Euler curve is drawn over the curve of one simulated field.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import integrate, stats

from sklar import fields


def plot_euler_curves(ax, field, ndim, lambda2, levels, color="C0", to_level=lambda values: values):
    """Plot the curves on the unit square or cube. `lambda2` is the components' second spectral moment."""
    sample_count = {2: 512, 3: 112}[ndim]
    fwhm = fields.metric_to_fwhm(lambda2)
    values = field.simulate([sample_count] * ndim, fwhm=fwhm, spacing=1 / (sample_count - 1), rng=8)
    expected = field.expected_ec(to_level(levels), fields.box_lkc([1] * ndim, metric=lambda2))
    ax.plot(levels, fields.euler_curve(values, to_level(levels)), color="0.6", linewidth=0.8)
    ax.plot(levels, expected, color=color, label=f"λ₂ = {lambda2:.0f}")
    ax.set(xlabel="level", ylabel="Euler characteristic")
    ax.legend(frameon=False)


def to_chi2_level(score):
    return stats.chi2.isf(stats.norm.sf(score), 5)


def compute_weighted_squared_gradient(score):
    """Compute the squared gradient in g of the normal score of ‖g‖², times the score's density."""
    level = to_chi2_level(score)
    return 4 * level * stats.chi2.pdf(level, 5) ** 2 / stats.norm.pdf(score)


figure, ((ax_2d, ax_3d), (ax_chi2, ax_gaussianised)) = plt.subplots(
    2, 2, figsize=(10, 7), layout="constrained"
)
scores = np.linspace(-4.5, 4.5, 300)

plot_euler_curves(ax_2d, fields.Gaussian(), 2, 200, scores)
plot_euler_curves(ax_2d, fields.Gaussian(), 2, 1000, scores, "C1")
ax_2d.set_title("8.2  Gaussian, two dimensions")

plot_euler_curves(ax_3d, fields.Gaussian(), 3, 880, scores)
ax_3d.set_title("8.3  Gaussian, three dimensions")

plot_euler_curves(ax_chi2, fields.Chi2(5), 3, 20, np.linspace(0.01, 30, 300))
ax_chi2.set_title("8.4  Chi-square(5), three dimensions")

# Smoother components give the normal scores the second spectral moment of figure 8.3.
moment_ratio = integrate.fixed_quad(compute_weighted_squared_gradient, -7, 7, n=60)[0]
plot_euler_curves(ax_gaussianised, fields.Chi2(5), 3, 880 / moment_ratio, scores, to_level=to_chi2_level)
ax_gaussianised.set_title("8.5  Gaussianised chi-square(5), as smooth as 8.3")

figure.savefig("euler_curves.png", dpi=120)
print("Wrote euler_curves.png")
