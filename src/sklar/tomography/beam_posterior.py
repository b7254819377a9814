"""Two errors of a beam's second moments that the fitted densities omit: a faint halo, and errors of the optics."""

import numpy as np
from scipy import linalg, ndimage
from scipy.special import softmax

from sklar.numerics.types import FloatArray
from sklar.tomography.image_moments import render_matched_gaussian
from sklar.tomography.measurements import Measurements

#: The widths of Gaussians, relative to the beam's: those by which a fit absorbs part of a halo, and those of halos.
CORE_WIDTHS, HALO_WIDTHS = (0.7, 1.0, 1.4), (2.0, 2.5, 3.2, 4.0)
CORE_FRACTION_STD = 0.3
#: A beam has a halo with this prior probability. Its width and its emittance, relative to the beam's, are uniform.
HALO_PROBABILITY, HALO_EMITTANCES = 0.8, np.linspace(0.02, 0.6, 24)


class HaloPosterior:
    """The posterior of a halo that `image` lacks, given its residuals in `data`."""

    def __init__(self, image: FloatArray, data: Measurements) -> None:
        cores = CORE_FRACTION_STD * np.array(
            [image, *(render_matched_gaussian(image, w) for w in CORE_WIDTHS)]
        )
        halos = np.array([render_matched_gaussian(image, width) / width**2 for width in HALO_WIDTHS])
        core_values, halo_values = (
            np.array([data.whiten_residuals(data.projector.forward(term)) for term in terms])
            for terms in (cores, halos)
        )
        # Integrate over the core's coefficients, which have standard normal priors.
        precision = core_values @ core_values.T + np.eye(len(cores))
        coefficients = np.linalg.solve(precision, core_values @ halo_values.T).T
        unexplained = halo_values - coefficients @ core_values
        scores = unexplained @ data.whiten_residuals(data.sinogram - data.projector.forward(image))
        informations = np.vecdot(unexplained, halo_values)
        log_likelihoods = np.outer(scores, HALO_EMITTANCES) - np.outer(informations, HALO_EMITTANCES**2) / 2
        log_prior_odds = np.log(HALO_PROBABILITY / (1 - HALO_PROBABILITY) / log_likelihoods.size)
        #: The change in the image per unit relative emittance of each halo.
        self.changes = halos - np.tensordot(coefficients, cores, 1)
        #: Of each width and emittance, and last of no halo.
        self.probabilities = softmax(np.append(log_likelihoods + log_prior_odds, 0))

    def sample_images(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Draw `count` changes of the image."""
        emittances = np.vstack(
            [np.kron(np.eye(len(HALO_WIDTHS)), HALO_EMITTANCES).T, np.zeros(len(HALO_WIDTHS))]
        )
        return np.tensordot(rng.choice(emittances, count, p=self.probabilities), self.changes, 1)


def strain_images(images: FloatArray, covariance: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Stretch each image about its middle, keeping its mass. The strain's entries xx, xy and yy have `covariance`."""
    middle, results = (np.array(images.shape[1:]) - 1) / 2, []
    for image, (xx, xy, yy) in zip(
        images, rng.multivariate_normal(np.zeros(3), covariance, len(images)), strict=True
    ):
        matrix = linalg.expm(-np.array([[yy, -xy], [-xy, xx]]))  # on (row, column), where rows run downwards
        results.append(
            ndimage.affine_transform(image, matrix, middle - matrix @ middle, order=2) * np.linalg.det(matrix)
        )
    return np.array(results)
