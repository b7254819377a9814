"""Test objects with analytic projections, independent of the pixel projector, and the error relative to them."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from sklar.core.seeds import create_reproducible_rng
from sklar.numerics.parallel.blocks import BLOCK_SIZE
from sklar.numerics.parallel.threads import map_in_threads
from sklar.numerics.types import FloatArray, Seed
from sklar.tomography.gaussian_mixture import GaussianMixture, build_components
from sklar.tomography.geometry import ScanGeometry, make_centered_grid
from sklar.tomography.oblique import is_bivariate_joint
from sklar.tomography.preprocessing.scaling import compute_binary_scale
from sklar.tomography.validation import validate_count, validate_finite_array, validate_pixel_size
from sklar.values import frozen

if TYPE_CHECKING:
    from sklar.joint.distribution import Joint

__all__ = ["SHEPP_LOGAN", "DensityPhantom", "Phantom", "density", "ellipses", "gaussians", "shepp_logan"]

# Density, semi-axes, centre and rotation in degrees, on the unit disc: Shepp and Logan (1974), Toft's contrast.
SHEPP_LOGAN = np.array(
    [
        [1.0, 0.69, 0.92, 0.0, 0.0, 0],
        [-0.8, 0.6624, 0.874, 0.0, -0.0184, 0],
        [-0.2, 0.11, 0.31, 0.22, 0.0, -18],
        [-0.2, 0.16, 0.41, -0.22, 0.0, 18],
        [0.1, 0.21, 0.25, 0.0, 0.35, 0],
        [0.1, 0.046, 0.046, 0.0, 0.1, 0],
        [0.1, 0.046, 0.046, 0.0, -0.1, 0],
        [0.1, 0.046, 0.023, -0.08, -0.605, 0],
        [0.1, 0.023, 0.023, 0.0, -0.606, 0],
        [0.1, 0.023, 0.046, 0.06, -0.605, 0],
    ]
)
PIXEL_SUBDIVISIONS = 4
QUADRATURE_NODE_COUNT = 400  # for the projections of a Joint


@frozen
class Phantom:
    """A known object on a square of `size` pixels a side. Pixels and bins hold averages over their width.

    Args:
        size: The number of pixels along each side.
        pixel_size: The width of a pixel, in the units of the line integrals.
    """

    size: int
    pixel_size: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", validate_count(self.size, "size"))
        validate_pixel_size(self.pixel_size)

    def image(self) -> FloatArray:
        """Render the true image.

        Returns:
            The mean density in each pixel, of shape `(size, size)`.
        """
        subdivisions = PIXEL_SUBDIVISIONS if self.size <= 1024 else 2
        x = make_centered_grid(self.size * subdivisions) / subdivisions

        def render_rows(y: FloatArray) -> FloatArray:
            sums = self._evaluate_density(x, y[:, None]).reshape(-1, subdivisions, x.size).sum(axis=1)
            return np.asarray(sum(sums[:, k::subdivisions] for k in range(subdivisions))) / subdivisions**2

        rows_per_block = subdivisions * max(1, BLOCK_SIZE // (subdivisions * x.size))
        y_blocks = np.split(-x, range(rows_per_block, x.size, rows_per_block))
        return np.vstack(map_in_threads(render_rows, y_blocks))

    def sinogram(
        self, angles: ArrayLike, *, bins: int | None = None, center: float | None = None
    ) -> FloatArray:
        """Compute the true views.

        Args:
            angles: The angle of each view, in radians.
            bins: The number of detector bins. By default `size`.
            center: The rotation axis as a bin index. By default the centre of the detector.

        Returns:
            The mean line integral in each bin, of shape `(view, bin)`.

        Raises:
            ValueError: If `angles` look like degrees, or `center` is outside the detector.
        """
        geometry = ScanGeometry.from_arguments(angles, bins, self.size, center, self.pixel_size)
        views = np.diff(self._compute_cumulative_views(geometry))
        # Rounding must not leave an empty bin slightly negative, where Poisson noise is undefined.
        return np.where(np.abs(views) < 1e-12 * np.abs(views).max(), 0, views) * self.pixel_size

    def __repr__(self) -> str:
        return f"<Phantom of {self.size}×{self.size} pixels>"

    def _evaluate_density(self, x: FloatArray, y: FloatArray) -> FloatArray:
        """Evaluate the density on the grid of a row `x` and a column `y`, in pixels."""
        raise NotImplementedError

    def _compute_cumulative_views(self, geometry: ScanGeometry) -> FloatArray:
        """Integrate the density over the half-plane below each bin edge, as (view, edge), with lengths in pixels."""
        raise NotImplementedError


@frozen
class EllipsePhantom(Phantom):
    """A sum of uniform ellipses, one per row of `table`."""

    table: FloatArray

    @np.errstate(over="ignore")
    def _evaluate_density(self, x: FloatArray, y: FloatArray) -> FloatArray:
        density = np.zeros((y.size, x.size))
        for value, a, b, x0, y0, rotation in self._table_in_pixels:
            if np.abs(y - y0).min() <= max(a, b):
                cos, sin, dx, dy = np.cos(rotation), np.sin(rotation), x - x0, y - y0
                u, v = dx * cos / a + dy * sin / a, dy * cos / b - dx * sin / b
                density[u**2 + v**2 <= 1] += value
        return density.round(12)  # so that 1 − 0.8 − 0.2 is not negative

    def _compute_cumulative_views(self, geometry: ScanGeometry) -> FloatArray:
        angles, r = geometry.angles[:, None], geometry.bin_edges
        mass = np.zeros((len(angles), len(r)))
        for value, a, b, x0, y0, rotation in self._table_in_pixels:
            half_width = np.hypot(a * np.cos(angles - rotation), b * np.sin(angles - rotation))
            t = np.clip((r - x0 * np.cos(angles) - y0 * np.sin(angles)) / half_width, -1, 1)
            mass += value * a * b * (np.arcsin(t) + t * np.sqrt(1 - t**2) + np.pi / 2)
        return mass

    @property
    def _table_in_pixels(self) -> FloatArray:
        return self.table * [1, *[self.size / 2] * 4, np.pi / 180]


@frozen
class DensityPhantom(Phantom):
    """A phantom that is proportional to a probability density, as `gaussians` and `density` return it.

    Args:
        size: The number of pixels along each side.
        pixel_size: The width of a pixel, in the units of the line integrals.
        model: The bivariate distribution.
        origin: The model coordinates (x, y) of the image's centre.
        scale: The width of a pixel in model units.
        height: The factor that multiplies the density.
    """

    model: GaussianMixture | Joint
    origin: FloatArray
    scale: float
    height: float

    def _evaluate_density(self, x: FloatArray, y: FloatArray) -> FloatArray:
        x, y = x * self.scale + self.origin[0], y * self.scale + self.origin[1]
        if isinstance(self.model, GaussianMixture):
            return self.height * build_components(self.model).pdf(x, y)
        return self.height * np.asarray(self.model.pdf(np.stack(np.broadcast_arrays(x, y), axis=-1)))

    def _compute_cumulative_views(self, geometry: ScanGeometry) -> FloatArray:
        r = geometry.bin_edges * self.scale + (geometry.directions @ self.origin)[:, None]
        if isinstance(self.model, GaussianMixture):
            cdf = build_components(self.model).compute_projection_cdf(geometry.directions, r)
        else:
            views = zip(geometry.directions, r, strict=True)
            cdf = np.array([_compute_projection_cdf(self.model, *view) for view in views])
        return cdf * self.height / self.scale**2


def shepp_logan(size: int = 128, *, pixel_size: float = 1.0) -> Phantom:
    """Create the Shepp-Logan head phantom, in its usual high-contrast form.

    Args:
        size: The image's side length, in pixels.
        pixel_size: The width of a pixel and of a bin.

    Returns:
        A phantom with densities from 0 to 1.

    Raises:
        ValueError: If `size` or `pixel_size` is out of range.
    """
    return EllipsePhantom(size, pixel_size, SHEPP_LOGAN)


def ellipses(table: ArrayLike, size: int = 128, *, pixel_size: float = 1.0) -> Phantom:
    """Create a sum of uniform ellipses.

    Args:
        table: One row per ellipse: the density, two semi-axes, x, y, and the rotation in degrees. The image spans
            −1 to 1, so `[[1, 0.5, 0.5, 0, 0, 0]]` is a disc half as wide as the image.
        size: The image's side length, in pixels.
        pixel_size: The width of a pixel and of a bin.

    Returns:
        The phantom.

    Raises:
        ValueError: If `table` does not have six columns, or a semi-axis is not positive.
    """
    table = np.atleast_2d(validate_finite_array(table, "table")).copy()
    if table.shape[1:] != (6,) or table[:, 1:3].min() <= 0:
        raise ValueError("table must have rows of density, two positive semi-axes, x, y and rotation.")
    return EllipsePhantom(size, pixel_size, table)


def gaussians(count: int = 4, size: int = 128, *, rng: Seed = None) -> DensityPhantom:
    """Create a random Gaussian mixture within the field of view.

    Args:
        count: The number of components, at most 100.
        size: The image's side length, in pixels.
        rng: A seed or generator. By default a fixed seed, so that repeated calls give the same phantom.

    Returns:
        A phantom with a peak near 1, whose `model` is the `GaussianMixture`.

    Raises:
        ValueError: If `count` or `size` is out of range.
    """
    count, radius = validate_count(count, "count", 100), validate_count(size, "size") / 2
    generator = create_reproducible_rng(rng)
    stds = radius * generator.uniform(0.1, 0.25, (count, 2)) / count**0.25
    distances = (0.95 * radius - 3 * stds.max(axis=1)) * np.sqrt(generator.random(count))
    polar_angles, rotations = generator.uniform(0, 2 * np.pi, (2, count))
    means = distances[:, None] * np.column_stack([np.cos(polar_angles), np.sin(polar_angles)])
    cos, sin = np.cos(rotations), np.sin(rotations)
    factors = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1) * stds[:, None]
    model = GaussianMixture(generator.uniform(0.5, 1, count) * stds.prod(axis=1), means, factors @ factors.mT)
    return DensityPhantom(size, 1.0, model, np.zeros(2), 1.0, 1 / float(model.pdf(means).max()))


def density(
    model: GaussianMixture | Joint,
    size: int = 128,
    *,
    pixel_size: float | None = None,
    origin: ArrayLike | None = None,
) -> DensityPhantom:
    """Create a phantom from a probability density.

    Args:
        model: A `GaussianMixture`, or a bivariate `Joint` with continuous margins.
        size: The image's side length, in pixels.
        pixel_size: The width of a pixel in the model's unit; pass it to `reconstruct` too. By default the model is
            scaled to show nearly all of its mass, and lengths are in pixels.
        origin: The point (x, y) at the centre of the image. By default the centre of the model's range.

    Returns:
        The phantom, with the `model` and its `origin`.

    Raises:
        ValueError: If `model` is of another kind, or `origin` is not one point.
    """
    if not isinstance(model, GaussianMixture):
        if not is_bivariate_joint(model):
            raise ValueError(f"model must be a GaussianMixture or a Joint of two variables, not {model!r}.")
        if any(margin.kind != "continuous" for margin in model.margins):
            raise ValueError("model must have continuous margins, or it has no density.")
    sample = np.asarray(model.sample(20_000, rng=0), dtype=float)
    if origin is None:
        origin = np.quantile(sample, [0.001, 0.999], axis=0).mean(axis=0)
    origin = validate_finite_array(origin, "origin").copy()
    if origin.shape != (2,):
        raise ValueError(f"origin must be one point (x, y), not of shape {origin.shape}.")
    if pixel_size is not None:
        return DensityPhantom(size, pixel_size, model, origin, pixel_size, 1.0)
    scale = 2.2 * float(np.quantile(np.hypot(*(sample - origin).T), 0.999)) / validate_count(size, "size")
    return DensityPhantom(size, 1.0, model, origin, scale, scale**2)


def relative_error(image: ArrayLike, truth: ArrayLike | Phantom) -> float:
    """Compute the relative L2 error of an image, inside the inscribed circle.

    Args:
        image: Shape `(..., row, column)`.
        truth: An array of the same shape, or a phantom.

    Returns:
        ‖image − truth‖ / ‖truth‖.

    Raises:
        ValueError: If the shapes differ, a value is not finite, or `truth` is zero inside the circle.
    """
    truth = truth.image() if isinstance(truth, Phantom) else validate_finite_array(truth, "truth")
    image = validate_finite_array(image, "image")
    if image.shape != truth.shape or image.ndim < 2:
        raise ValueError(f"image and truth must be images of one shape, not {image.shape} and {truth.shape}.")
    rows, columns = truth.shape[-2:]
    mask = np.hypot(make_centered_grid(rows)[:, None], make_centered_grid(columns)) <= min(rows, columns) / 2
    if not truth[..., mask].any():
        raise ValueError("truth is zero inside the inscribed circle, so the relative error is undefined.")
    scale = compute_binary_scale(truth)
    image, truth = image[..., mask] / scale, truth[..., mask] / scale
    return float(np.linalg.norm(image - truth) / np.linalg.norm(truth))


def _compute_projection_cdf(joint: Joint, direction: FloatArray, r: FloatArray) -> FloatArray:
    """Compute P(x cos θ + y sin θ ≤ r), as the mean over one variable of the other's conditional cdf."""
    spreads = np.abs(direction) * [margin.ppf(0.75) - margin.ppf(0.25) for margin in joint.margins]
    # Given the variable that contributes less to r, the conditional cdf varies slowly, and integrates accurately.
    given, other = np.argsort(spreads)
    scores = np.linspace(-6, 6, QUADRATURE_NODE_COUNT)
    nodes, weights = ndtr(scores), np.exp(-(scores**2) / 2)
    limits = (r[:, None] - direction[given] * joint.margins[given].ppf(nodes)) / direction[other]
    u = np.empty((*limits.shape, 2))
    u[..., given], u[..., other] = nodes, joint.margins[other].cdf(limits)
    cdf = joint.copula.h(u, given=int(given)) @ weights / weights.sum()
    return cdf if direction[other] > 0 else 1 - cdf
