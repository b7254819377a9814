"""The `copula` method: estimation of the margins, the family and its parameters from three or more views."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from sklar.copulas.base import Copula
from sklar.copulas.constructions.mixture import Mixture
from sklar.copulas.families.clayton import Clayton
from sklar.copulas.families.frank import Frank
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.families.gumbel import Gumbel
from sklar.copulas.families.joe import Joe
from sklar.copulas.families.student import Student
from sklar.core.errors import OptionError
from sklar.numerics.types import FloatArray
from sklar.tomography.geometry import to_unit_vectors
from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.copula_density import (
    COPULA_OFFSET,
    ROUGH_MARGIN_PRIOR,
    SMOOTH_MARGIN_PRIOR,
    CopulaDensity,
)
from sklar.tomography.methods.estimate import ImageEstimate
from sklar.tomography.methods.laplace import PosteriorMode, ValuesWithJacobian, run_levenberg_marquardt
from sklar.tomography.methods.model_selection import ScoredEstimate, fit_best_model
from sklar.tomography.methods.support_grid import SupportGrid
from sklar.tomography.methods.two_views import reconstruct_from_margins
from sklar.tomography.oblique import Histogram, build_histogram_joint
from sklar.tomography.projection_data import ProjectionData
from sklar.values import frozen

#: A copula, a family, or a list of either.
type CopulaOption = Copula | type[Copula] | Iterable[Copula | type[Copula]] | None

# Tawn is excluded: three views may not detect its ridge, and it then fits like a Gumbel with a wrong image.
SCREENING_FAMILIES, ADDITIONAL_FAMILIES = (Gaussian, Clayton, Gumbel), (Frank, Joe, Student)
FAMILIES = SCREENING_FAMILIES + ADDITIONAL_FAMILIES
COARSE_POINT_COUNT, FINE_POINT_COUNT, MAX_ITERATIONS, REFINED_FIT_COUNT = 2500, 10_000, 25, 5
COARSE_NOISE_FLOOR = 0.007  # as a fraction of the peak: the accuracy of the coarse grid
#: Starting angles from the first rotated axis to the object's major axis.
START_ANGLES = np.radians([20, 45, 70, 200, 225, 250])
#: A fit is poor above this χ² per value.
MAX_REDUCED_CHI_SQUARE, MAX_SCREENING_REDUCED_CHI_SQUARE = 3.0, 9.0


def reconstruct_copula(data: Measurements, copula: CopulaOption = None) -> ImageEstimate:
    """Join two views by a given copula, or fit the copula model with the largest evidence to more views."""
    templates = _resolve_templates(copula)
    if isinstance(data, ProjectionData) and data.geometry.direction_count < 3:
        if type(data) is ProjectionData and data.geometry.direction_count == 2 and isinstance(copula, Copula):
            return reconstruct_from_margins(data, copula)
        raise OptionError(
            "Estimating a copula needs views in three directions, since every copula fits two. "
            "With two directions, use {copula} to give one.",
            copula=None,
        )
    if not all(template.has_density for template in templates):
        raise ValueError(f"With three or more views, copula needs to have a density, unlike {copula!r}.")
    return fit_best_model(partial(fit_copula_models, copula=copula), data)


def fit_copula_models(
    data: Measurements, copula: CopulaOption = None, *, discard_poor_fits: bool = False
) -> list[ScoredEstimate]:
    """Return the copula models with the largest evidence; with `discard_poor_fits`, none if the best fits poorly."""
    search = CopulaSearch(data)
    if isinstance(copula, Copula):
        search.fit_density(search.create_density(copula, has_free_params=False))
    elif copula is not None:
        search.fit_axis_aligned(_resolve_templates(copula))
    else:
        search.fit_axis_aligned(_resolve_templates(SCREENING_FAMILIES))
        search.fit_rotated_axes()
        if discard_poor_fits and not search.run_screening_test():
            return []
        search.fit_axis_aligned(_resolve_templates(ADDITIONAL_FAMILIES))
        search.fit_along_best_axes(_resolve_templates(FAMILIES))
        search.fit_mixtures()
    if discard_poor_fits and search.reduced_chi_square > MAX_REDUCED_CHI_SQUARE:
        return []
    return search.refine_best_fits()


@frozen
class DensityFit:
    """A model, its posterior mode, and the logarithm of its prior probability among the models."""

    density: CopulaDensity
    mode: PosteriorMode
    log_prior: float

    @property
    def log_evidence(self) -> float:
        """The mode's log evidence plus `log_prior`."""
        return self.mode.log_evidence + self.log_prior


class CopulaSearch:
    """A search over copula models on a coarse grid, followed by refits of the best on a fine grid."""

    def __init__(self, data: Measurements) -> None:
        self.data, self.fits = data, list[DensityFit]()
        self.grid = SupportGrid(replace(data, relative_noise_floor=COARSE_NOISE_FLOOR), COARSE_POINT_COUNT)
        self.covariance = data.covariance / data.rms_radius**2

    @property
    def reduced_chi_square(self) -> float:
        """χ² per value of the fit with the largest evidence."""
        return self._rank_fits()[0].mode.chi_square / len(self.grid.observed)

    def create_density(
        self, template: Copula, angle: float | None = None, has_free_params: bool = True
    ) -> CopulaDensity:
        """Create a model along x and y, or with free axes that start at `angle`."""
        axes = to_unit_vectors((angle or 0) + np.array([0, np.pi / 2]))
        margin_stds = np.sqrt(np.diag(axes @ self.covariance @ axes.T))
        # With a wide prior, the mass would grow to fill tails outside the grid, where no data constrain them.
        log_mass_std = 0.02 if self.data.is_mass_measured else 0.3
        free_names = tuple(template.params) if has_free_params else ()
        return CopulaDensity(template, free_names, angle or 0, angle is not None, margin_stds, log_mass_std)

    def fit_axis_aligned(self, templates: list[Copula]) -> None:
        """Fit each family along x and y, in the rotations that match the sign of the correlation."""
        correlation = self.covariance[0, 1] / np.sqrt(self.covariance.diagonal().prod())
        rotations = [0, 180] if correlation > -0.2 else []
        rotations += [90, 270] if correlation < 0.2 else []
        for template in templates:
            for degrees in [d for d in rotations if d in (0, *template.rotations)] or [0]:
                self.fit_density(self.create_density(template.rotate(degrees)))

    def fit_rotated_axes(self) -> None:
        """Fit Clayton and Gumbel, which each have one dependent tail, with free axes from several start angles."""
        x, y = np.linalg.eigh(self.covariance)[1][:, -1]  # the major axis
        for angle, template in itertools.product(START_ANGLES, _resolve_templates([Clayton, Gumbel])):
            self.fit_density(self.create_density(template, np.arctan2(y, x) - angle))

    def fit_along_best_axes(self, templates: list[Copula]) -> None:
        """Fit each family with free axes, starting from the two best fits that have them."""
        for parent in self._rank_fits(has_free_angle=True)[:2]:
            for template in templates:
                if type(template) is not type(parent.density.template):
                    density = replace(parent.density, template=template, free_names=tuple(template.params))
                    self.fit_density(density, parent)

    def fit_mixtures(self) -> None:
        """Fit mixtures along x and y: opposite tails, two Gaussians, and if those fit best, perpendicular tails."""
        gaussian, clayton, gumbel = _resolve_templates([Gaussian, Clayton, Gumbel])
        degrees = 90 * int(self.covariance[0, 1] < 0)
        lower_tail, upper_tail = clayton.rotate(degrees), gumbel.rotate(degrees)
        parent = self._rank_fits(has_free_angle=False)[0]
        for pair in [(lower_tail, upper_tail), (gaussian, gaussian)]:
            self.fit_density(self.create_density(Mixture(pair)), parent)
        if self._rank_fits()[0].density.template == Mixture((gaussian, gaussian)):
            for template, rotation in itertools.product([lower_tail, upper_tail], [90, 270]):
                self.fit_density(self.create_density(Mixture((template, template.rotate(rotation)))), parent)

    def fit_density(self, density: CopulaDensity, parent: DensityFit | None = None) -> None:
        """Fit and record one model. Start from the parent's margins, and its copula if the template is the same."""
        start = np.zeros(len(density.prior.mean))
        compute_residuals = partial(self._compute_residuals, density)
        has_same_template = parent is not None and parent.density.template is density.template
        if parent is not None:
            inherited_count = len(start) if has_same_template else COPULA_OFFSET
            start[:inherited_count] = parent.mode.params[:inherited_count]
        for index in [] if has_same_template else range(COPULA_OFFSET, len(start)):
            starts = start + np.outer([-2, -0.7, 0.3, 1.3], np.eye(len(start))[index])
            start = min(starts, key=lambda params: np.sum(compute_residuals(params)[0] ** 2))
        pruning_cost = -2 * max((fit.log_evidence for fit in self.fits), default=-np.inf)
        mode = run_levenberg_marquardt(compute_residuals, density.prior, start, MAX_ITERATIONS, pruning_cost)
        # The model prior is uniform over families, then over rotations or over the quadrants of free axes.
        model_count = len(FAMILIES) * (4 if density.has_free_angle else 1 + len(density.template.rotations))
        fit = DensityFit(density, mode, -np.log(model_count))
        duplicates = [known for known in self.fits if _is_duplicate(known, fit)]
        if all(known.log_evidence < fit.log_evidence for known in duplicates):
            self.fits = [known for known in self.fits if known not in duplicates] + [fit]

    def run_screening_test(self) -> bool:
        """Return whether the fits so far, or else mixtures, justify compiling and fitting the other families."""
        if self.reduced_chi_square > MAX_SCREENING_REDUCED_CHI_SQUARE:
            self.fit_mixtures()
        return self.reduced_chi_square <= MAX_SCREENING_REDUCED_CHI_SQUARE

    def refine_best_fits(self) -> list[ScoredEstimate]:
        """Refit the best models on the fine grid, the top two also with smoother and with rougher margins."""
        coarse_fits = self._rank_fits()[:REFINED_FIT_COUNT]
        self.grid, self.fits = SupportGrid(self.data, FINE_POINT_COUNT, allow_subpixels=True), []
        for parent in coarse_fits:
            self.fit_density(parent.density, parent)
        margin_priors = [SMOOTH_MARGIN_PRIOR, ROUGH_MARGIN_PRIOR]
        for parent, prior in itertools.product(self._rank_fits()[:2], margin_priors):
            self.fit_density(replace(parent.density, margin_prior=prior), parent)
        return [self._build_estimate(fit) for fit in self._rank_fits()]

    def _compute_residuals(self, density: CopulaDensity, params: FloatArray) -> ValuesWithJacobian:
        return self.grid.compute_residuals(*density.evaluate_log_density(self.grid.points, params))

    def _rank_fits(self, has_free_angle: bool | None = None) -> list[DensityFit]:
        fits = [fit for fit in self.fits if has_free_angle in (None, fit.density.has_free_angle)]
        return sorted(fits, key=lambda fit: -fit.log_evidence)

    def _build_estimate(self, fit: DensityFit) -> ScoredEstimate:
        density, params, data = fit.density, fit.mode.params, self.data
        copula, angles = density.build_copula(params), density.compute_axis_angles(params)
        offsets = to_unit_vectors(angles) @ data.centroid
        histograms = [
            Histogram(masses, (edges * data.rms_radius + offset) * data.geometry.pixel_size)
            for (masses, edges), offset in zip(density.compute_histograms(params), offsets, strict=True)
        ]
        angles %= 2 * np.pi
        settings = {"copula": copula} | ({"axis_angle": float(angles[0])} if density.has_free_angle else {})
        render_image = partial(
            self.grid.render_model, partial(density.evaluate_log_density, self.grid.pixel_points)
        )
        build_model = partial(build_histogram_joint, copula, histograms, angles)
        mode = replace(fit.mode, log_evidence=fit.log_evidence)
        return ScoredEstimate.from_mode(mode, render_image, data, "copula", settings, build_model)


def _is_duplicate(first: DensityFit, second: DensityFit) -> bool:
    a, b = first.density, second.density
    angle = a.compute_axis_angles(first.mode.params)[0] - b.compute_axis_angles(second.mode.params)[0]
    is_same_model = (a.template, a.has_free_angle, a.margin_prior) == (
        b.template,
        b.has_free_angle,
        b.margin_prior,
    )
    return is_same_model and np.cos(angle) > 0.99


def _resolve_templates(copula: CopulaOption) -> list[Copula]:
    """Return one member of each family that the `copula` option specifies."""
    if copula is None:
        copula = FAMILIES
    entries = list(copula) if isinstance(copula, Iterable) and not isinstance(copula, str) else [copula]
    try:
        members = [c.template() if isinstance(c, type) and issubclass(c, Copula) else c for c in entries]
    except TypeError:
        raise ValueError(
            f"To fit a construction, pass copula a list with an example instance of it, not {copula!r}."
        ) from None
    templates = [c for c in members if isinstance(c, Copula) and c.dim == 2 and not c.batch_shape]
    if not members or len(templates) < len(members):
        raise ValueError(
            f"copula must be one bivariate copula, a family such as sklar.Clayton, or a list of them, not {copula!r}."
        )
    return templates
