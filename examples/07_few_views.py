"""Three noisy profiles of a skewed beam: classical reconstructions, compared with a fitted copula model."""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import sklar
from sklar import tomography

joint = sklar.Joint(sklar.Clayton(2.5), [stats.norm(), stats.gamma(6, scale=0.4)])
beam = tomography.phantoms.density(joint, size=64)
angles = np.deg2rad([0, 45, 90])
sinogram = tomography.add_noise(beam.sinogram(angles), 0.01, rng=0)

results = {name: tomography.reconstruct(sinogram, angles, name) for name in ["fbp", "mbp", "maxent", "auto"]}
auto_result = results["auto"]
print(auto_result)

figure, axes = plt.subplots(2, 3, figsize=(12, 7), layout="constrained")
axes[0, 0].imshow(beam.image(), extent=auto_result.extent, cmap="magma")
axes[0, 0].set(title="true image", xlabel="x", ylabel="y")
for ax, (name, result) in zip(axes.flat[1:5], results.items(), strict=True):
    result.plot(ax=ax).set_title(f"{name}: {tomography.relative_error(result.image, beam):.0%} error")
auto_result.plot("stderr", ax=axes[1, 2])
figure.savefig("few_views.png")
