"""The result of `reconstruct_phase_space`."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import ndimage

from sklar.core.validation import validate_sample_size
from sklar.numerics.types import FloatArray, Seed
from sklar.results import Table
from sklar.tomography.beam_posterior import HaloPosterior, strain_images
from sklar.tomography.beam_profiles import NormalizedViews
from sklar.tomography.calibration.faults import InstrumentFaults
from sklar.tomography.geometry import compute_pixel_centers, compute_pixel_coordinates
from sklar.tomography.image_moments import compute_image_moments
from sklar.tomography.image_result import ImageResult, convert_estimate
from sklar.tomography.methods.estimate import ImageEstimate
from sklar.tomography.projection_data import ProjectionData
from sklar.values import frozen

PARAMETER_NAMES = ("emittance", "alpha", "beta", "gamma", "mean x", "mean x′")
#: In RMS radii. Beyond this the monitors' zeros are arbitrary, so draws describe the beam about its centroid.
MAX_DRAWN_TRANSLATION = 0.5
HALF_EXTENT = 5.0  # in standard deviations


@frozen
class PhaseSpaceReconstruction(ImageResult):
    """A beam's phase space, with its RMS parameters and their uncertainty. `reconstruct_phase_space` creates it.

    Args:
        image: The density, which integrates to one. x increases to the right, and x′ upwards.
        method: The method that ran. If `auto` averaged several, the one with the largest weight.
        settings: That method's settings, as given or chosen, with lengths in pixels of `normalized_image`.
        shares: The weight of each method in the average. The weights sum to one.
        findings: The instrument faults that were found and corrected, by name, in each profile's units.
        extent: The limits of x and of x′, as matplotlib's `imshow` takes them.
        normalized_image: The fitted density in normalised coordinates, in which a matched ellipse is nearly a circle.
        mean: The centroid, (x, x′).
        covariance: The beam matrix, of shape `(2, 2)`.
    """

    normalized_image: FloatArray
    mean: FloatArray
    covariance: FloatArray
    _origin: FloatArray
    _transform: FloatArray
    #: The variances of x and x′ from a translation that the draws omit.
    _omitted_variances: FloatArray
    #: The covariance of the strain that errors of the optics cause, if the profiles show any.
    _strain_covariance: FloatArray | None

    _axis_labels = ("x", "x′")

    @property
    def emittance(self) -> float:
        """The geometric RMS emittance, √(⟨x²⟩⟨x′²⟩ − ⟨x x′⟩²)."""
        return float(self._parameters[0])

    @property
    def alpha(self) -> float:
        """The Twiss parameter −⟨x x′⟩ / emittance."""
        return float(self._parameters[1])

    @property
    def beta(self) -> float:
        """The Twiss parameter ⟨x²⟩ / emittance."""
        return float(self._parameters[2])

    @property
    def gamma(self) -> float:
        """The Twiss parameter ⟨x′²⟩ / emittance."""
        return float(self._parameters[3])

    @cached_property
    def parameter_stderr(self) -> dict[str, float]:
        """The standard errors of `"emittance"`, `"alpha"`, `"beta"`, `"gamma"`, `"mean x"` and `"mean x′"`."""
        draws = [
            _compute_parameters(*_compute_moments(image, self._origin, self._transform))
            for batch in self._draw_batches()
            for image in batch
        ]
        errors = np.sqrt(
            np.mean((draws - self._parameters) ** 2, axis=0) + np.r_[0, 0, 0, 0, self._omitted_variances]
        )
        return dict(zip(PARAMETER_NAMES, errors.tolist(), strict=True))

    def sample_particles(self, n: int, rng: Seed = None) -> FloatArray:
        """Draw particles from the reconstructed density.

        Args:
            n: The number of particles.
            rng: A seed or generator.

        Returns:
            Coordinates (x, x′), of shape `(n, 2)`.

        Raises:
            ValueError: If `n` is not a non-negative integer.
        """
        generator, weights = np.random.default_rng(rng), np.maximum(self.normalized_image, 0).ravel()
        centers = compute_pixel_centers(self._fit.data.geometry.shape).reshape(-1, 2)
        points = generator.choice(centers, validate_sample_size(n, 2), p=weights / weights.sum())
        return self._origin + (points + generator.uniform(-0.5, 0.5, points.shape)) @ self._transform.T

    def tables(self) -> list[Table]:
        """Summarise the beam.

        Returns:
            Tables of the beam's parameters, of the method and its diagnostics, and of any instrument faults.
        """
        rows = [
            [name, value, self.parameter_stderr[name]]
            for name, value in zip(PARAMETER_NAMES, self._parameters, strict=True)
        ]
        method_rows = self._list_method_rows() + [
            [name, getattr(self, name)] for name in ("residual", "expected_error")
        ]
        return [
            Table(
                f"Beam from {len(self._fit.data.sinogram)} profiles", ["quantity", "value", "stderr"], rows
            ),
            Table("Reconstruction", ["quantity", "value"], method_rows, self._describe_uncertainty()),
            *self._tabulate_findings("profile"),
        ]

    @cached_property
    def _parameters(self) -> FloatArray:
        return _compute_parameters(self.mean, self.covariance)

    def _draw_batches(self, rng: Seed = None) -> Iterator[FloatArray]:
        return iter(self._default_draws) if rng is None else super()._draw_batches(rng)

    @cached_property
    def _default_draws(self) -> list[FloatArray]:
        """The draws that the standard errors and the intervals share."""
        return list(super()._draw_batches())

    def _sample_images(self, count: int, rng: np.random.Generator) -> FloatArray:
        images = super()._sample_images(count, rng) + self._halo.sample_images(count, rng)
        return (
            images if self._strain_covariance is None else strain_images(images, self._strain_covariance, rng)
        )

    @cached_property
    def _halo(self) -> HaloPosterior:
        return HaloPosterior(self.normalized_image, self._fit.data)

    @property
    def _fitted_image(self) -> FloatArray:
        return self.normalized_image

    def _render_images(self, images: FloatArray) -> FloatArray:
        return _resample_densities(images, self.coordinates, self._origin, self._transform)


def build_phase_space_result(
    estimate: ImageEstimate,
    data: ProjectionData,
    views: NormalizedViews,
    faults: InstrumentFaults,
    shape: tuple[int, int],
) -> PhaseSpaceReconstruction:
    """Convert an estimate from `data`, which are `views` corrected for `faults`, to a result."""
    mean, covariance = _compute_moments(estimate.image, views.origin, views.transform)
    if not (estimate.image.sum() > 0 and np.all(np.linalg.eigvalsh(covariance) > 0)):
        raise ValueError(
            f"method {estimate.method!r} gave no density: profiles and transfer_matrices are inconsistent."
        )
    half_widths = HALF_EXTENT * np.sqrt(covariance.diagonal())
    (left, bottom), (right, top) = (mean - half_widths).tolist(), (mean + half_widths).tolist()
    extent = left, right, bottom, top
    image_scale = 1 / (estimate.image.sum() * np.linalg.det(views.transform))
    translation, omitted_variances = _split_translation(faults, data, views.transform)
    fields = convert_estimate(estimate, data, image_scale, translation)
    fields["image"] = _resample_densities(
        fields["image"], compute_pixel_coordinates(extent, shape), views.origin, views.transform
    )
    return PhaseSpaceReconstruction(
        **fields,
        findings=_convert_findings(faults, views),
        extent=extent,
        normalized_image=estimate.image,
        mean=mean,
        covariance=covariance,
        _origin=views.origin,
        _transform=views.transform,
        _omitted_variances=omitted_variances,
        _strain_covariance=faults.compute_pattern_covariance(data, "magnification"),
    )


def _split_translation(
    faults: InstrumentFaults, data: ProjectionData, transform: FloatArray
) -> tuple[FloatArray | None, FloatArray]:
    """Return the covariance of the translation that draws include, and the variances of x and x′ that they omit."""
    covariance = faults.compute_pattern_covariance(data, "offset")
    if covariance is None or covariance.trace() <= (MAX_DRAWN_TRANSLATION * data.rms_radius) ** 2:
        return covariance, np.zeros(2)
    return None, np.diag(transform @ covariance @ transform.T)


def _convert_findings(faults: InstrumentFaults, views: NormalizedViews) -> dict[str, object]:
    """Convert `faults` to the profiles' own units."""
    findings = faults.to_findings(views.value_units, views.length_units)
    if "gains" in findings:
        gains = findings["gains"] * views.value_units * views.length_units
        findings["gains"] = gains / np.exp(np.log(gains).mean())
    return findings


def _compute_moments(
    image: FloatArray, origin: FloatArray, transform: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Compute the mean and the covariance of (x, x′)."""
    mean, covariance = compute_image_moments(image)
    return origin + transform @ mean, transform @ covariance @ transform.T


def _compute_parameters(mean: FloatArray, covariance: FloatArray) -> FloatArray:
    """Compute the values of `PARAMETER_NAMES`. A draw's covariance may be indefinite if the data say little."""
    emittance = np.sqrt(abs(np.linalg.det(covariance)))
    return np.r_[emittance, np.array([-covariance[0, 1], *covariance.diagonal()]) / emittance, mean]


def _resample_densities(
    images: FloatArray, coordinates: tuple[FloatArray, FloatArray], origin: FloatArray, transform: FloatArray
) -> FloatArray:
    """Interpolate normalised `images`, of shape (..., row, column), at `coordinates` x and x′."""
    x, y = np.moveaxis((np.stack(coordinates, axis=-1) - origin) @ np.linalg.inv(transform).T, -1, 0)
    center = (images.shape[-1] - 1) / 2
    results = [
        np.maximum(ndimage.map_coordinates(image, [center - y, center + x], order=2), min(image.min(), 0))
        for image in images.reshape(-1, *images.shape[-2:])
    ]
    return np.reshape(results, (*images.shape[:-2], *x.shape))
