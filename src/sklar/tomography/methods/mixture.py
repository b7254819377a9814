"""The `mixture` method: a Gaussian mixture fitted to the views, with its size selected by the evidence.

A component is (log weight, x, y, log area, two elongations), as `mixture_views` defines it, so a prior on it is
isotropic. Very elongated or spurious components can fit three views as well as the true ones, so the prior
favours round components of similar size.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from math import lgamma

import numpy as np

from sklar.core.seeds import create_reproducible_rng
from sklar.numerics.types import FloatArray, Seed
from sklar.tomography.gaussian_mixture import GaussianMixture
from sklar.tomography.geometry import compute_pixel_centers
from sklar.tomography.measurements import Measurements
from sklar.tomography.methods.estimate import ImageEstimate
from sklar.tomography.methods.laplace import (
    GaussianPrior,
    PosteriorMode,
    ValuesWithJacobian,
    run_levenberg_marquardt,
)
from sklar.tomography.methods.mixture_views import create_component_projector
from sklar.tomography.methods.model_selection import ScoredEstimate, fit_best_model
from sklar.tomography.validation import validate_count

MAX_COMPONENT_COUNT, MAX_GREEDY_COMPONENT_COUNT = 14, 10
MIN_VALUES_PER_COMPONENT = 12  # for sparse samples
# Prior standard deviations.
LOG_WEIGHT_STD, MEAN_STD, LOG_AREA_STD, SHARED_LOG_AREA_STD, ELONGATION_STD = 1.0, 1.2, 0.7, 1.2, 0.7
#: The prior of a halo's parameters minus those of its core, and that of having a halo.
HALO_MEAN, HALO_STDS = [-2.8, 0, 0, 2.0, 0, 0], [1.0, 0.2, 0.2, 0.7, 0.2, 0.2]
HALO_LOG_PRIOR = -2.0
MIN_HALO_RADIUS = 5.0  # in RMS radii: shorter views cannot distinguish a halo from a background
BEAM_WIDTH, PROPOSALS_PER_PARENT, REFINEMENTS_PER_COMPONENT = 2, 4, 16
GREEDY_PROPOSAL_COUNT = 2
MAX_ITERATIONS, MAX_CANDIDATE_COUNT = 30, 16


def reconstruct_mixture(data: Measurements, components: int | None = None, rng: Seed = None) -> ImageEstimate:
    """Fit the Gaussian mixture with the largest evidence."""
    if components is not None:
        components = validate_count(components, "components", 2 * MAX_COMPONENT_COUNT)
    return fit_best_model(partial(fit_mixture_models, component_count=components, rng=rng), data)


def fit_mixture_models(
    data: Measurements, component_count: int | None = None, rng: Seed = None
) -> list[ScoredEstimate]:
    """Return the mixtures with the largest evidence."""
    if data.is_sparsely_sampled and component_count is None:
        return fit_small_mixtures(data, rng)
    search = MixtureSearch(data, create_reproducible_rng(rng))
    modes = search.find_modes(component_count)[:MAX_CANDIDATE_COUNT]
    if component_count in (None, 2) and data.measured_radius >= MIN_HALO_RADIUS * data.rms_radius:
        modes.append(search.fit_core_and_halo())
    return [search.build_estimate(mode) for mode in modes]


def fit_small_mixtures(data: Measurements, rng: Seed = None) -> list[ScoredEstimate]:
    """Return the best mixtures of a greedy search, with only as many components as sparse samples determine."""
    search = MixtureSearch(data, create_reproducible_rng(rng))
    modes = search.grow_mixtures(
        min(data.sinogram.size // MIN_VALUES_PER_COMPONENT, MAX_GREEDY_COMPONENT_COUNT)
    )
    return [search.build_estimate(mode) for mode in modes[:MAX_CANDIDATE_COUNT]]


class MixtureSearch:
    """A search for posterior modes by birth, split and death moves. Lengths are in RMS radii from the centroid."""

    def __init__(self, data: Measurements, rng: np.random.Generator) -> None:
        self.data, self.rng, self.modes = data, rng, list[PosteriorMode]()
        self.projector = create_component_projector(data)

    def grow_mixtures(
        self, max_count: int, can_stop_early: bool = True, is_greedy: bool = True
    ) -> list[PosteriorMode]:
        """Add components, greedily or by beam search, by default until the evidence stops rising. Rank the modes."""
        beam_width, proposal_count = (
            (1, GREEDY_PROPOSAL_COUNT) if is_greedy else (BEAM_WIDTH, PROPOSALS_PER_PARENT)
        )
        self._fit_from(np.zeros((1, 6)))
        for count in range(2, max_count + 1):
            for parent in self._rank_modes(count - 1)[:beam_width]:
                for start in islice(self._propose_additions(parent), proposal_count):
                    self._fit_from(start)
            if can_stop_early and count >= _count_components(self._rank_modes()[0]) + 2:
                break
        return self._rank_modes()

    def refit_modes(self, modes: list[PosteriorMode]) -> list[PosteriorMode]:
        """Refit the first of `modes` with each number of components up to its own, and rank the results."""
        modes = [mode for mode in modes if len(mode.params) <= len(modes[0].params)]
        for mode in {_count_components(mode): mode for mode in reversed(modes)}.values():
            self._fit_from(mode.params.reshape(-1, 6))
        return self._rank_modes()

    def find_modes(self, fixed_count: int | None = None) -> list[PosteriorMode]:
        """Grow mixtures, to `fixed_count` components if given, then perturb the best at random. Rank the modes."""
        self.grow_mixtures(
            fixed_count or MAX_COMPONENT_COUNT, can_stop_early=not fixed_count, is_greedy=False
        )
        count = _count_components(self._rank_modes(fixed_count)[0])
        is_at_limit = not fixed_count and count >= MAX_COMPONENT_COUNT - 1  # then the object is not a mixture
        for _ in range(0 if is_at_limit else REFINEMENTS_PER_COMPONENT * min(count, 6)):
            modes = self._rank_modes(fixed_count)
            parent = modes[min(self.rng.geometric(0.35), len(modes)) - 1]
            self._fit_from(self._propose_perturbation(parent, keep_count=bool(fixed_count)))
        return self._rank_modes(fixed_count)

    def fit_core_and_halo(self) -> PosteriorMode:
        """Fit two nearly concentric components, one faint and wide, which the usual prior would shrink."""
        shared_stds = [0.2, MEAN_STD, MEAN_STD, SHARED_LOG_AREA_STD, ELONGATION_STD, ELONGATION_STD]
        covariance = np.kron(np.ones((2, 2)), np.diag(shared_stds) ** 2)
        covariance[6:, 6:] += np.diag(HALO_STDS) ** 2
        prior = GaussianPrior(np.r_[np.zeros(6), HALO_MEAN], np.linalg.inv(covariance))
        mode = run_levenberg_marquardt(self._compute_residuals, prior, prior.mean, MAX_ITERATIONS)
        return replace(mode, log_evidence=mode.log_evidence + HALO_LOG_PRIOR)

    def build_estimate(self, mode: PosteriorMode) -> ScoredEstimate:
        """Convert a mode to a mixture in the scan's unit of length, and to its average over each pixel."""
        weights, means, covariances = _convert_components(self.data, mode.params)
        pixel_size, render_image = self.data.geometry.pixel_size, partial(_render_image, self.data)
        build_model = partial(GaussianMixture, weights, means * pixel_size, covariances * pixel_size**2)
        settings = {"components": len(weights)}
        return ScoredEstimate.from_mode(mode, render_image, self.data, "mixture", settings, build_model)

    def _compute_residuals(self, params: FloatArray) -> ValuesWithJacobian:
        terms, compute_jacobian = self.projector.project_components(params.reshape(-1, 6))
        return terms.sum(axis=0) - self.projector.observed, compute_jacobian

    def _fit_from(self, start: FloatArray) -> None:
        """Find a mode from the components in `start`, and record it unless a better duplicate is known."""
        count = len(start)
        pruning_cost = (
            min((mode.chi_square for mode in self._rank_modes(count)), default=np.inf) + 30 + 8 * count
        )
        mode = run_levenberg_marquardt(
            self._compute_residuals, _build_prior(count), start.ravel(), MAX_ITERATIONS, pruning_cost
        )
        # Label switching: each of the count! orders of the components is the same mode.
        mode = replace(mode, log_evidence=mode.log_evidence + lgamma(count + 1))
        duplicates = [known for known in self._rank_modes(count) if _is_duplicate(known, mode)]
        if all(known.chi_square > mode.chi_square for known in duplicates):
            self.modes = [known for known in self.modes if known not in duplicates] + [mode]

    def _rank_modes(self, component_count: int | None = None) -> list[PosteriorMode]:
        modes = [mode for mode in self.modes if component_count in (None, _count_components(mode))]
        return sorted(modes, key=lambda mode: -mode.log_evidence)

    def _propose_additions(self, parent: PosteriorMode) -> Iterator[FloatArray]:
        """Yield starts with one more component: a birth, splits of the worst-fitting components, random splits."""
        components = parent.params.reshape(-1, 6)
        residuals, compute_jacobian = self._compute_residuals(parent.params)
        yield self._propose_birth(components)
        terms = compute_jacobian()[::6]
        for index in np.argsort(-(terms @ residuals**2) / (terms.sum(axis=1) + 1e-9)):
            yield _split_component(components, index)
        while True:
            yield self._propose_random_split(components)

    def _propose_perturbation(self, parent: PosteriorMode, keep_count: bool) -> FloatArray:
        """Remove up to two components, and add about as many by births or splits."""
        components = parent.params.reshape(-1, 6)
        count = len(components)
        new_count = count if keep_count else np.clip(count + self.rng.integers(-1, 2), 1, MAX_COMPONENT_COUNT)
        components = self.rng.permutation(components)[: max(1, min(new_count, count - self.rng.integers(3)))]
        while len(components) < new_count:
            propose = self._propose_birth if self.rng.random() < 0.6 else self._propose_random_split
            components = propose(components)
        return components

    def _propose_random_split(self, components: FloatArray) -> FloatArray:
        return _split_component(
            components, int(self.rng.integers(len(components))), self.rng.uniform(0, np.pi)
        )

    def _propose_birth(self, components: FloatArray) -> FloatArray:
        """Add an isotropic component, at the random location whose views best match the unexplained signal."""
        unexplained = -self._compute_residuals(components.ravel())[0]
        means = self.rng.normal(0, 1.1, (150, 2))
        log_area = np.median(components[:, 3]) - self.rng.uniform(0, 1.5)
        candidates = np.zeros((len(means), 6))
        candidates[:, 1:3], candidates[:, 3] = means, log_area
        views = self.projector.project_components(candidates)[0]
        index = np.argmax(views @ unexplained)
        weight = views[index] @ unexplained / (views[index] @ views[index] + 1e-300)
        log_weight = np.log(np.clip(weight, 0.1 / len(components), 1))
        return np.vstack([components, [log_weight, *means[index], log_area, 0, 0]])


def _convert_components(data: Measurements, params: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Convert parameters to weights, and to means and covariances in pixels."""
    components = params.reshape(-1, 6)
    means = data.centroid + data.rms_radius * components[:, 1:3]
    return np.exp(components[:, 0]), means, _compute_covariances(components) * data.rms_radius**2


def _render_image(data: Measurements, params: FloatArray) -> FloatArray:
    weights, means, covariances = _convert_components(data, params)
    pixel_averaged = GaussianMixture(weights, means, covariances + np.eye(2) / 12)
    density = pixel_averaged.pdf(compute_pixel_centers(data.geometry.shape))
    return weights.sum() * data.mass * density * data.boundary_mask


@cache
def _build_prior(component_count: int) -> GaussianPrior:
    stds = [LOG_WEIGHT_STD, MEAN_STD, MEAN_STD, LOG_AREA_STD, ELONGATION_STD, ELONGATION_STD]
    covariance = np.diag(np.tile(stds, component_count) ** 2)
    covariance[3::6, 3::6] += SHARED_LOG_AREA_STD**2
    mean = [-np.log(component_count) - 0.2, 0, 0, -np.log(component_count) - 0.5, 0, 0]
    return GaussianPrior(np.tile(mean, component_count), np.linalg.inv(covariance))


def _count_components(mode: PosteriorMode) -> int:
    return len(mode.params) // 6


def _is_duplicate(first: PosteriorMode, second: PosteriorMode) -> bool:
    differences = first.params.reshape(-1, 1, 6) - second.params.reshape(1, -1, 6)
    return bool((np.abs(differences) * [1, 4, 4, 1, 1, 1]).max(axis=2).min(axis=1).max() < 0.4)


def _compute_covariances(components: FloatArray) -> FloatArray:
    a, b, c = components[:, 3:].T
    q = np.sqrt(1 + b**2 + c**2)
    return (np.exp(a) * np.array([[q + b, c], [c, q - b]])).transpose(2, 0, 1)


def _split_component(components: FloatArray, index: int, angle: float = 0.0) -> FloatArray:
    """Replace a component by two with the same combined moments, separated at `angle` to its major axis."""
    covariance = _compute_covariances(components)[index]
    variances, axes = np.linalg.eigh(covariance)
    shift = 0.7 * axes @ (np.sqrt(variances) * [np.sin(angle), np.cos(angle)])
    (xx, xy), (_, yy) = covariance - np.outer(shift, shift)
    area = np.sqrt(xx * yy - xy**2)
    log_weight, mean = components[index, 0] - np.log(2), components[index, 1:3]
    shape = [np.log(area), (xx - yy) / (2 * area), xy / area]
    children = [[log_weight, *(mean + sign * shift), *shape] for sign in (1, -1)]
    return np.vstack([np.delete(components, index, axis=0), children])
