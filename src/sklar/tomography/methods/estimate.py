"""The output of every reconstruction method."""

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np

from sklar.numerics.types import FloatArray
from sklar.values import frozen

if TYPE_CHECKING:
    from sklar.joint.distribution import Joint
    from sklar.tomography.gaussian_mixture import GaussianMixture
    from sklar.tomography.oblique import Oblique

type FittedDensity = GaussianMixture | Joint | Oblique
#: Draws the given number of images.
type ImageSampler = Callable[[int, np.random.Generator], FloatArray]


@frozen
class ImageEstimate:
    """A method's image, the settings that it used, and the density that it fitted, if any."""

    method: str
    image: FloatArray
    settings: dict[str, Any] = field(default_factory=dict)
    #: Lazy, since a `Joint` imports `scipy.stats` and most callers never use the model.
    build_model: Callable[[], FittedDensity] | None = None
    #: Each method's weight, if the image is an average.
    method_weights: dict[str, float] = field(default_factory=dict)
    #: The posterior of a fitted density, if its models are right.
    sample_fit: ImageSampler | None = None
    #: The weights and the estimates, if the image is an average of a fitted density and another estimate.
    terms: tuple[tuple[float, ImageEstimate], ...] = ()


def sample_mixture(
    weights: FloatArray, samplers: Sequence[ImageSampler], count: int, rng: np.random.Generator
) -> FloatArray:
    """Draw `count` images in random order, from `samplers` in the proportions `weights`, by systematic sampling."""
    choices = np.searchsorted(np.cumsum(weights)[:-1], (np.arange(count) + rng.random()) / count)
    batches = [samplers[index](int(size), rng) for index, size in enumerate(np.bincount(choices)) if size]
    return rng.permutation(np.concatenate(batches))
