"""The results of `reconstruct`."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sklar.numerics.types import FloatArray
from sklar.results import Result, Table
from sklar.tomography.geometry import MAX_ANGULAR_GAP, ScanGeometry
from sklar.tomography.image_result import ImageResult, convert_estimate
from sklar.tomography.methods.estimate import FittedDensity, ImageEstimate
from sklar.tomography.preprocessing.scan_correction import CorrectedScan
from sklar.tomography.projection_data import ProjectionData
from sklar.values import frozen

if TYPE_CHECKING:
    from sklar.tomography.calibration.faults import InstrumentFaults
    from sklar.tomography.posterior import ImagePosterior

MAX_RETAINED_VIEW_COUNT = 48


@frozen
class Reconstruction(ImageResult):
    """A reconstructed image, with its method, diagnostics and uncertainty. `reconstruct` creates it.

    Args:
        image: Shape `(row, column)`, in the sinogram's unit per unit of length.
        method: The method that ran. If `auto` averaged several, the one with the largest weight.
        settings: That method's settings, as given or chosen.
        shares: The weight of each method in the average. The weights sum to one.
        findings: The instrument faults that were found and corrected, by name.
        extent: The image's left, right, bottom and top coordinates, as matplotlib's `imshow` takes them.
        center: The rotation axis as a bin index.
        noise: The standard deviation of the sinogram's noise, as given or estimated. If it varies, a typical level.
    """

    center: float
    noise: float
    _notes: tuple[str, ...]
    _build_model: Callable[[], FittedDensity] | None
    _geometry: ScanGeometry

    _plotted_maps = ("image", "stderr", "undetermined")

    @cached_property
    def model(self) -> FittedDensity | None:
        """The density that `mixture` or `copula` fitted, and otherwise `None`."""
        return self._build_model() if self._build_model else None

    @property
    def unique(self) -> bool:
        """Whether the views determine every pixel. If not, other images fit them equally well."""
        geometry = self._geometry
        value_count = geometry.direction_count * (geometry.bin_count - 1) + 1
        return bool(
            geometry.max_angular_gap <= MAX_ANGULAR_GAP and value_count >= geometry.field_of_view.sum()
        )

    @property
    def undetermined(self) -> FloatArray:
        """How far each pixel may be from the truth for lack of views: `stderr`, or zero if the views are dense."""
        return np.zeros(self.image.shape) if self._geometry.is_densely_sampled else self.stderr

    def tables(self) -> list[Table]:
        """Summarise the reconstruction.

        Returns:
            A table of the method, its settings and the diagnostics, and one of any instrument faults.
        """
        rows = self._list_method_rows()
        rows += [[name, getattr(self, name)] for name in ("center", "noise", "residual", "unique")]
        notes = list(self._notes)
        if not self.unique:
            gap = np.degrees(self._geometry.max_angular_gap)
            notes.append(
                f"The image is not unique: others fit these views, which lie up to {gap:.3g}° apart."
            )
        if not self._geometry.is_densely_sampled:
            rows.append(["expected_error", self.expected_error])
            notes += self._describe_uncertainty()
        elif not self.unique:
            notes.append("They differ only in fine detail.")
        height, width = self.image.shape
        title = f"Reconstruction of {height}×{width} pixels from {len(self._geometry.angles)} views"
        return [Table(title, ["quantity", "value"], rows, notes), *self._tabulate_findings("view")]

    @cached_property
    def _posterior(self) -> ImagePosterior:
        if self._geometry.is_densely_sampled:
            raise ValueError(
                "Standard errors and posterior draws are for few views or limited angles, but this scan has "
                f"{self._geometry.direction_count} directions and no missing wedge."
            )
        return super()._posterior


def build_reconstruction(
    estimate: ImageEstimate,
    data: ProjectionData,
    sinogram_scale: float,
    scan: CorrectedScan,
    faults: InstrumentFaults | None = None,
) -> Reconstruction:
    """Convert an estimate from `data`: `scan`, divided by `sinogram_scale` and corrected for `faults`."""
    geometry, subset, findings = data.geometry, _select_view_subset(data), dict(scan.findings)
    half_height, half_width = (side * geometry.pixel_size / 2 for side in geometry.shape)
    if faults:
        for name, value in faults.to_findings(sinogram_scale, geometry.pixel_size).items():
            findings[name] = scan.expand_to_input_views(value) if isinstance(value, np.ndarray) else value
    translation_covariance = faults.compute_pattern_covariance(data, "offset") if faults else None
    return Reconstruction(
        **convert_estimate(estimate, subset, sinogram_scale / geometry.pixel_size, translation_covariance),
        findings=findings,
        extent=(-half_width, half_width, -half_height, half_height),
        center=geometry.center,
        noise=(faults.compute_marginal_noise(data) if faults else data.noise) * sinogram_scale,
        _notes=(*scan.notes, *_describe_unequal_sums(subset)),
        _build_model=estimate.build_model,
        _geometry=geometry,
    )


def _select_view_subset(data: ProjectionData) -> ProjectionData:
    """Keep at most `MAX_RETAINED_VIEW_COUNT` evenly spaced views, so that a result is small."""
    if len(data.sinogram) <= MAX_RETAINED_VIEW_COUNT:
        return data
    indices = np.linspace(0, len(data.sinogram) - 1, MAX_RETAINED_VIEW_COUNT).astype(int)
    variances = data.relative_variances
    return ProjectionData(
        data.sinogram[indices],
        replace(data.geometry, angles=data.geometry.angles[indices]),
        data.noise,
        variances[indices] if isinstance(variances, np.ndarray) else variances,
    )


def _describe_unequal_sums(data: ProjectionData) -> list[str]:
    if data.has_equal_view_sums or np.ptp(data.view_sums) < 0.1 * np.abs(data.view_sums).max():
        return []
    return ["The views' sums differ: their gains are unequal, or the object extends beyond the detector."]


@frozen
class StackSummary(Result):
    """The number of slices that each method reconstructed, and the result for the middle slice."""

    methods: Counter[str]
    middle: Reconstruction

    @property
    def method(self) -> str:
        """The method that reconstructed the most slices."""
        return self.methods.most_common(1)[0][0]

    @property
    def center(self) -> float:
        """The rotation axis as a bin index, common to all slices."""
        return self.middle.center

    def tables(self) -> list[Table]:
        """Summarise the stack.

        Returns:
            A table of the slice count per method, and the tables of the middle slice.
        """
        middle_table, *fault_tables = self.middle.tables()
        return [
            Table(
                f"Stack of {self.methods.total()} slices", ["method", "slices"], self.methods.most_common()
            ),
            replace(middle_table, title=f"Middle slice: {middle_table.title.lower()}"),
            *fault_tables,
        ]

    def to_dict(self) -> dict[str, Any]:
        """Export the summary as values that `json.dumps` accepts.

        Returns:
            The `"method"`, the `"center"` and the `"tables"`.
        """
        return {"method": self.method, "center": self.center} | super().to_dict()


@frozen
class Volume(StackSummary):
    """A reconstructed stack of slices. `reconstruct` creates it.

    Args:
        methods: The number of slices that each method reconstructed.
        middle: The result for the middle slice.
        image: Shape `(slice, row, column)`.
        slices: The result for each slice.
    """

    image: FloatArray
    slices: tuple[Reconstruction, ...]
