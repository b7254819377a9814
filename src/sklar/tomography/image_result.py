"""What every reconstruction reports: an image, its method, the instrument faults, and its uncertainty."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from sklar.core.seeds import create_reproducible_rng
from sklar.core.validation import validate_choice, validate_integer, validate_probability
from sklar.numerics.types import FloatArray, Seed
from sklar.results import Result, Table, to_json_value
from sklar.tomography.geometry import compute_pixel_coordinates
from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.estimate import ImageEstimate, ImageSampler
from sklar.values import frozen

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from sklar.tomography.posterior import ImagePosterior

MIN_DRAW_COUNT, MAX_DRAW_COUNT = 32, 200
#: In pixels: the work of one summary, the size of one batch of draws, and the most that `sample` returns.
PIXELS_PER_SUMMARY, PIXELS_PER_BATCH, MAX_SAMPLE_SIZE = 2**25, 2**22, 2**29
MAX_TABULATED_VIEW_COUNT = 31
#: Above this expected relative error, the printed result says that several images fit the data.
MAX_UNREPORTED_ERROR = 0.1


@frozen
class FitRecord:
    """The inputs of the posterior, without the image. `image_scale` converts the method's image to the user's unit."""

    data: Measurements
    image_scale: float
    sample_fit: ImageSampler | None
    terms: tuple[tuple[float, ImageEstimate], ...]
    translation_covariance: FloatArray | None
    #: Fits `data` again, if it has nuisance parameters that the image's own fit took as exact.
    refit: Callable[[], ImageEstimate] | None


class EstimateFields(TypedDict):
    """The fields of an `ImageResult` that a method's estimate determines."""

    image: FloatArray
    method: str
    settings: dict[str, Any]
    shares: dict[str, float]
    _fit: FitRecord


def convert_estimate(
    estimate: ImageEstimate,
    data: Measurements,
    image_scale: float,
    translation_covariance: FloatArray | None = None,
    refit: Callable[[], ImageEstimate] | None = None,
) -> EstimateFields:
    """Convert an estimate from `data` to fields of a result, with the image multiplied by `image_scale`."""
    return {
        "image": estimate.image * image_scale,
        "method": estimate.method,
        "settings": estimate.settings,
        "shares": estimate.method_weights or {estimate.method: 1.0},
        "_fit": FitRecord(
            data, image_scale, estimate.sample_fit, estimate.terms, translation_covariance, refit
        ),
    }


@frozen
class ImageResult(Result):
    """The base of the results that hold one image. `extent` is its left, right, bottom and top coordinates."""

    image: FloatArray
    method: str
    settings: dict[str, Any]
    shares: dict[str, float]
    findings: dict[str, Any]
    extent: tuple[float, float, float, float]
    _fit: FitRecord

    _plotted_maps: ClassVar[tuple[str, ...]] = ("image", "stderr")
    _axis_labels = ("x", "y")

    @property
    def coordinates(self) -> tuple[FloatArray, FloatArray]:
        """The horizontal and the vertical coordinate of each pixel's centre, as two arrays of the image's shape."""
        return compute_pixel_coordinates(self.extent, self.image.shape)

    @cached_property
    def residual(self) -> float:
        """‖predicted − measured‖ / ‖measured‖, without masked values and corrected faults, on at most 48 views."""
        data = self._fit.data
        residuals = data.projector.forward(self._fitted_image) - data.sinogram
        return float(
            np.linalg.norm(residuals[data.is_measured])
            / (np.linalg.norm(data.sinogram[data.is_measured]) or 1)
        )

    @cached_property
    def stderr(self) -> FloatArray:
        """The standard error of each pixel: the RMS difference between the posterior draws and `image`."""
        image, scale = self._render_images(self._fitted_image), self._fit.image_scale
        squares = sum(
            np.sum((self._render_images(batch) - image) ** 2, axis=0) for batch in self._draw_batches()
        )
        return np.sqrt(squares / self._draw_count) * scale

    @property
    def expected_error(self) -> float:
        """‖stderr‖ / ‖image‖: the relative L2 error to expect."""
        scale = self._fit.image_scale
        return float(np.linalg.norm(self.stderr / scale) / (np.linalg.norm(self.image / scale) or 1))

    def sample(self, n: int, rng: Seed = None) -> FloatArray:
        """Draw images from the posterior, which includes the noise, the model uncertainty and the misfit.

        Args:
            n: The number of images.
            rng: A seed or generator.

        Returns:
            Shape `(n, row, column)`. Faint pixels may be negative: clipping them would bias the moments.

        Raises:
            ValueError: If `n` is not a positive integer or implies over 2²⁹ pixels, or the scan has many views.
        """
        count = validate_integer(n, "n", 1, MAX_SAMPLE_SIZE // self.image.size)
        return (
            self._render_images(self._sample_images(count, np.random.default_rng(rng)))
            * self._fit.image_scale
        )

    def interval(
        self, statistic: Callable[[FloatArray], ArrayLike], level: float = 0.9, rng: Seed = None
    ) -> FloatArray:
        """Compute an equal-tailed posterior interval of any function of the image.

        Args:
            statistic: Maps an image to a number or an array, such as a moment over `coordinates`.
            level: The interval's probability.
            rng: A seed or generator. By default a fixed seed.

        Returns:
            The lower and upper limits, along the first axis.

        Raises:
            ValueError: If `level` is not between 0 and 1, or the scan has many views.
        """
        level = validate_probability(level, "level", 0.9)
        images = (
            self._render_images(image) * self._fit.image_scale
            for batch in self._draw_batches(rng)
            for image in batch
        )
        return np.quantile(
            [statistic(image) for image in images],
            [(1 - level) / 2, (1 + level) / 2],
            axis=0,
            method="weibull",
        )

    def plot(self, what: str = "image", *, ax: Axes | None = None) -> Axes:
        """Plot the image or its standard error, with a colour bar.

        Args:
            what: `"image"` or `"stderr"`; for a `Reconstruction`, also `"undetermined"`.
            ax: The axes to draw on. By default, those of a new figure.

        Returns:
            The axes.

        Raises:
            ValueError: If `what` is none of these.
        """
        validate_choice(what, "what", self._plotted_maps)
        from sklar.plots.style import get_or_create_axes

        ax = get_or_create_axes(ax)
        mappable = ax.imshow(getattr(self, what), extent=self.extent, cmap="magma")
        ax.set_aspect("equal" if self._axis_labels == ("x", "y") else "auto")
        ax.figure.colorbar(mappable, ax=ax, shrink=0.8)
        ax.set(
            xlabel=self._axis_labels[0],
            ylabel=self._axis_labels[1],
            title=self.method if what == "image" else what,
        )
        return ax

    def to_dict(self) -> dict[str, Any]:
        """Export the summary as values that `json.dumps` accepts.

        Returns:
            The `"tables"`, each quantity of the first under its own name, and the `"findings"`.
        """
        exported = super().to_dict()
        quantities = {row["quantity"]: row["value"] for row in exported["tables"][0]["rows"]}
        findings = {
            name: np.vectorize(to_json_value, [object])(value).tolist()
            for name, value in self.findings.items()
        }
        return quantities | {"findings": findings} | exported

    @property
    def _fitted_image(self) -> FloatArray:
        """The image on the method's pixels and in its unit."""
        return self.image / self._fit.image_scale

    def _render_images(self, images: FloatArray) -> FloatArray:
        """Convert images from the method's pixels to the result's."""
        return images

    def _sample_images(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Draw images on the method's pixels and in its unit."""
        return self._posterior.sample_images(count, rng)

    @cached_property
    def _posterior(self) -> ImagePosterior:
        from sklar.tomography.posterior import ImagePosterior

        fit = self._fit
        estimate = ImageEstimate(self.method, self._fitted_image, sample_fit=fit.sample_fit, terms=fit.terms)
        return ImagePosterior(fit.refit() if fit.refit else estimate, fit.data, fit.translation_covariance)

    @property
    def _draw_count(self) -> int:
        return int(np.clip(PIXELS_PER_SUMMARY // self.image.size, MIN_DRAW_COUNT, MAX_DRAW_COUNT))

    def _draw_batches(self, rng: Seed = None) -> Iterator[FloatArray]:
        generator, batch_size = create_reproducible_rng(rng), max(1, PIXELS_PER_BATCH // self.image.size)
        for start in range(0, self._draw_count, batch_size):
            yield self._sample_images(min(batch_size, self._draw_count - start), generator)

    def _list_method_rows(self) -> list[list[Any]]:
        rows = [["method", self.method], *map(list, self.settings.items())]
        shares = ", ".join(f"{name} {weight:.0%}" for name, weight in self.shares.items())
        return [*rows, ["average of", shares]] if len(self.shares) > 1 else rows

    def _describe_uncertainty(self) -> list[str]:
        if self.expected_error < MAX_UNREPORTED_ERROR:
            return []
        index = np.unravel_index(self.stderr.argmax(), self.image.shape)
        x, y = (values[index] for values in self.coordinates)
        fraction = self.stderr.max() / np.abs(self.image).max()
        return [f"Different images fit the data: stderr is {fraction:.0%} of the peak at ({x:.3g}, {y:.3g})."]

    def _tabulate_findings(self, index_name: str) -> list[Table]:
        """Tabulate the faults of each view, or give their ranges if there are many."""
        columns = {
            name: self.findings[f"{name}s"]
            for name in ("offset", "gain", "magnification", "background")
            if f"{name}s" in self.findings
        }
        rows, notes = [[index, *row] for index, row in enumerate(zip(*columns.values(), strict=True))], []
        if len(rows) > MAX_TABULATED_VIEW_COUNT:
            index_name = ""
            rows = [
                [label, *map(reduce, columns.values())]
                for label, reduce in [("min", np.nanmin), ("max", np.nanmax)]
            ]
        if length := self.findings.get("noise_correlation_length"):
            notes.append(f"The noise is correlated over {length:.2g} bins.")
        return (
            [Table("Instrument faults, corrected", [index_name, *columns], rows, notes)]
            if rows or notes
            else []
        )
