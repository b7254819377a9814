"""Model identification by Monte Carlo tests of the Euler curve (section 7 of Adler's review)."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, override

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from numpy.typing import ArrayLike
from scipy.linalg import null_space
from scipy.special import ndtr, ndtri

from sklar.core.seeds import create_reproducible_rng
from sklar.core.validation import to_real_array, validate_integer, validate_probability
from sklar.fields.inference.normal_scores import gaussianise
from sklar.fields.models.base import Field, combine_components
from sklar.fields.models.statistics import Chi2, Gaussian, T
from sklar.fields.simulation.surrogates import SurrogateSampler
from sklar.fields.topology.euler import euler_curve
from sklar.fields.topology.level_index import LevelIndex
from sklar.fields.validation import MAX_REPLICATE_COUNT, validate_mask
from sklar.numerics.parallel.jobs import run_replicates
from sklar.numerics.types import Array, FloatArray, IntArray, Seed
from sklar.results import Result, Table
from sklar.values import frozen

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The candidates among which the degrees of freedom of each model class are fitted.
_CANDIDATES_BY_CLASS: Mapping[type, Sequence[Field]] = {
    Gaussian: [Gaussian()],
    Chi2: [Chi2(k) for k in (1, 2, 3, 5, 8, 12)],
    T: [T(df) for df in (3, 5, 8, 12)],
}
MIN_SAMPLE_COUNT = 100


@frozen
class ModelFit:
    """The fit of one field model to an observed Euler curve.

    Args:
        field: The model.
        distance: The Mahalanobis distance of the observed curve from the model's simulated curves.
        pvalue: The Monte Carlo p-value of `distance`.
        expected: The mean simulated curve, at `Identification.levels`.
        lower: The 2.5% quantile of the simulated curves at each level.
        upper: The 97.5% quantile of the simulated curves at each level.
    """

    field: Field
    distance: float
    pvalue: float
    expected: FloatArray
    lower: FloatArray
    upper: FloatArray

    @property
    def name(self) -> str:
        """The model as text, such as "Chi2(k=5)"."""
        return repr(self.field)

    def __repr__(self) -> str:
        return f"ModelFit({self.name}, distance={self.distance:.3g}, pvalue={self.pvalue:.3g})"


@frozen
class Identification(Result):
    """Field models ranked by their fit to an observed Euler curve. Iteration and indexing follow `ranking`.

    Args:
        ranking: The fit of each model, best first.
        null: The fit of the first model that was passed, by default the Gaussian one.
        levels: The levels of the curves, as normal scores.
        observed: The observed Euler characteristic at each level.
        alpha: The significance level at which a model is rejected.
    """

    ranking: tuple[ModelFit, ...]
    null: ModelFit
    levels: FloatArray
    observed: IntArray
    alpha: float

    @property
    def best(self) -> ModelFit:
        """The null model, or if it is rejected at `alpha`, the model with the smallest distance."""
        return self.ranking[0]

    @property
    def pvalue(self) -> float:
        """The p-value of the null model. A small value rejects every increasing transform of that model."""
        return self.null.pvalue

    def __iter__(self) -> Iterator[ModelFit]:
        return iter(self.ranking)

    def __len__(self) -> int:
        return len(self.ranking)

    def __getitem__(self, rank: int) -> ModelFit:
        return self.ranking[rank]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the observed curve over each model's pointwise 95% band.

        Args:
            ax: The axes to draw on. `None` creates a figure.

        Returns:
            The axes.
        """
        from sklar.fields.plots import draw_euler_bands

        bands = [(f"{fit.name}, p = {fit.pvalue:.2g}", fit.lower, fit.upper) for fit in self.ranking]
        ax = draw_euler_bands(self.levels, self.observed, bands, ax)
        ax.set(xlabel="normal score", title="Euler curve, and each model's 95% band")
        return ax

    @override
    def tables(self) -> list[Table]:
        rows = [[fit.name, fit.distance, fit.pvalue, fit.pvalue <= self.alpha] for fit in self.ranking]
        notes = ["Each model includes all its increasing transforms. Distance is in standard deviations."]
        if all(fit.pvalue <= self.alpha for fit in self.ranking):
            notes.append("Every model is rejected: the field follows another model, or is not stationary.")
        return [
            Table("Field models, by Euler curve", ["model", "distance", "p-value", "rejected"], rows, notes)
        ]


def identify(
    values: ArrayLike,
    models: Sequence[Field | type[Field]] = (Gaussian, Chi2, T),
    mask: ArrayLike | None = None,
    *,
    alpha: float = 0.05,
    replicates: int = 99,
    rng: Seed = None,
) -> Identification:
    """Fit and rank models of one stationary field by its Euler curve, using only the ranks of its values.

    Each model is simulated on the same grid and mask from phase-randomised surrogates of the data, smoothed until
    the total length of its contours matches the data's.

    Args:
        values: The field, with at least 100 samples that are in the mask and not NaN.
        models: The models to compare. The classes `Chi2` and `T` have their degrees of freedom fitted, and an
            instance such as `Chi2(5)` is used as it is. The first model is the null. It ranks first unless it is
            rejected, since a field with many degrees of freedom fits Gaussian data to within sampling error.
        mask: The samples to use, with the shape of `values`. `None` selects every sample.
        alpha: The significance level, between 0 and 1.
        replicates: The number of simulations of each model: at least 19, and at least `1 / alpha - 1`.
        rng: A seed or generator for the simulations. `None` selects a fixed seed.

    Returns:
        The ranking, with each model's distance, p-value and simulated curves.

    Raises:
        ValueError: If `values` has too few samples or distinct values, `models` is empty or invalid, or
            `replicates` is too small.
    """
    values, alpha = to_real_array(values, "values"), validate_probability(alpha, "alpha")
    min_replicates = max(19, int(np.ceil(1 / alpha - 1 - 1e-9)))
    replicates = validate_integer(replicates, "replicates", min_replicates, MAX_REPLICATE_COUNT)
    if not (families := list(map(_list_candidates, models if isinstance(models, Iterable) else [models]))):
        raise ValueError("models must contain at least one field, such as Gaussian().")
    test = _EulerCurveTest(_compute_cropped_scores(values, mask), create_reproducible_rng(rng))
    fits = [test.fit_family(candidates, replicates) for candidates in families]
    accepted_null = fits[0] if fits[0].pvalue > alpha else None
    ranking = sorted(fits, key=lambda fit: (fit is not accepted_null, fit.distance))
    return Identification(tuple(ranking), fits[0], test.levels, test.observed_curve, alpha)


def _list_candidates(model: object) -> Sequence[Field]:
    if isinstance(model, Field):
        return [model]
    if not isinstance(model, type) or model not in _CANDIDATES_BY_CLASS:
        raise ValueError(f"models must be fields such as F(3, 10), or the classes Chi2 and T, not {model!r}.")
    return _CANDIDATES_BY_CLASS[model]


def _compute_cropped_scores(values: Array, mask: ArrayLike | None) -> FloatArray:
    """Compute normal scores in the bounding box of `mask`, and remove the axes of length 1."""
    mask = validate_mask(mask, values.shape) & ~np.isnan(values)
    if (count := np.count_nonzero(mask)) < MIN_SAMPLE_COUNT:
        raise ValueError(
            f"values needs at least {MIN_SAMPLE_COUNT} non-NaN samples in the mask, but has {count}."
        )
    box = tuple(slice(indices.min(), indices.max() + 1) for indices in np.nonzero(mask))
    return gaussianise(values[box], mask[box]).squeeze()


class _EulerCurveTest:
    """A Monte Carlo test that compares Euler curves at the same order statistics of each field."""

    def __init__(self, scores: FloatArray, generator: np.random.Generator) -> None:
        mask = ~np.isnan(scores)
        self.generator, self.mask = generator, None if mask.all() else mask
        sorted_scores = np.sort(scores[mask])
        max_score = min(3.0, -ndtri(5 / sorted_scores.size))
        target_ranks = (ndtr(np.linspace(-max_score, max_score, 49)) * sorted_scores.size).astype(int)
        # Each rank moves to the start of its group of ties, so that no level splits tied values.
        self.level_ranks = np.setdiff1d(np.searchsorted(sorted_scores, sorted_scores[target_ranks]), [0])
        if self.level_ranks.size < 8:
            raise ValueError("values has too few distinct levels inside the mask to compare Euler curves.")
        self.levels = ndtri(self.level_ranks / sorted_scores.size)
        self.observed_curve = self._compute_curve(scores)
        self.observed_crossings = self._count_crossings(scores)
        self.surrogates = SurrogateSampler(scores)
        # The expected curve of every model is close to a short sum of Hermite functions.
        degree = min(scores.ndim + 2, self.level_ranks.size - 3)
        hermite_functions = hermevander(self.levels, degree) * np.exp(-(self.levels**2) / 4)[:, None]
        self.basis = np.linalg.qr(hermite_functions).Q
        self.pilot_count = int(np.clip(2**19 // scores.size, 2, 24))

    def fit_family(self, candidates: Sequence[Field], replicate_count: int) -> ModelFit:
        """Select the nearest candidate by pilot simulations, and test it against independent simulations."""
        field, smoothing = self._select_candidate(candidates)
        curves = self._simulate_statistic(
            self._compute_curve, field, smoothing, replicate_count, f"Simulating {field}"
        )
        mean_curve = curves.mean(axis=0)
        residuals = np.vstack([self.observed_curve, curves]) @ self._compute_residual_basis(mean_curve)
        distances = _compute_leave_one_out_distances(residuals)
        pvalue = float(np.mean(distances >= distances[0]))
        lower, upper = np.quantile(curves, [0.025, 0.975], axis=0)
        return ModelFit(field, float(distances[0]), pvalue, mean_curve, lower, upper)

    def _select_candidate(self, candidates: Sequence[Field]) -> tuple[Field, float]:
        calibrated, smoothing = [], 0.0
        for field in candidates:
            calibrated.append((field, smoothing := self._calibrate_smoothing(field, smoothing)))
        return (
            calibrated[0]
            if len(calibrated) == 1
            else min(calibrated, key=lambda pair: self._compute_misfit(*pair))
        )

    def _calibrate_smoothing(self, field: Field, smoothing: float) -> float:
        """Match the data's contour length, which is proportional to 1 / FWHM, by fixed-point iteration."""
        for _ in range(4):
            crossings = self._simulate_statistic(
                self._count_crossings, field, smoothing, self.pilot_count // 2
            )
            ratio = crossings.mean() / self.observed_crossings
            smoothing = max((1 + smoothing) * ratio**2 - 1, 0.0)
            if abs(ratio - 1) < 0.02 or smoothing == 0:
                break
        return smoothing

    def _compute_misfit(self, field: Field, smoothing: float) -> float:
        mean_curve = self._simulate_statistic(self._compute_curve, field, smoothing, self.pilot_count).mean(
            axis=0
        )
        return float(np.linalg.norm(self.observed_curve @ self._compute_residual_basis(mean_curve)))

    def _compute_residual_basis(self, mean_curve: FloatArray) -> FloatArray:
        """Compute the orthogonal complement of `mean_curve` in `basis`. The amplitude reflects only smoothness."""
        return self.basis @ null_space([mean_curve @ self.basis])

    def _simulate_statistic(
        self,
        statistic: Callable[[FloatArray], IntArray | float],
        field: Field,
        smoothing: float,
        replicate_count: int,
        label: str | None = None,
    ) -> Array:
        amplitudes = self.surrogates.compute_amplitudes(smoothing)

        def simulate_replicate(generator: np.random.Generator) -> IntArray | float:
            return statistic(
                combine_components(field, lambda: self.surrogates.sample_field(amplitudes, generator))
            )

        return np.array(run_replicates(simulate_replicate, replicate_count, self.generator, label))

    def _compute_order_statistics(self, values: FloatArray) -> FloatArray:
        return np.sort(values if self.mask is None else values[self.mask], axis=None)[self.level_ranks]

    def _compute_curve(self, values: FloatArray) -> IntArray:
        return euler_curve(values, self._compute_order_statistics(values), self.mask)

    def _count_crossings(self, values: FloatArray) -> float:
        """Count the level crossings between neighbours, plus 1 so that ratios of counts are finite."""
        level_index = LevelIndex(self._compute_order_statistics(values))
        ranks = level_index.compute_ranks(np.ascontiguousarray(values, float)).astype(np.float32)
        if self.mask is not None:
            ranks[~self.mask] = np.nan
        return 1.0 + sum(float(np.nansum(np.abs(np.diff(ranks, axis=axis)))) for axis in range(ranks.ndim))


def _compute_leave_one_out_distances(points: FloatArray) -> FloatArray:
    """Compute each row's Mahalanobis distance from the others, so the data and the simulations are exchangeable."""
    n, centered = len(points), points - points.mean(axis=0)
    leverage = np.sum(centered * np.linalg.pinv(centered, rtol=1e-10).T, axis=1) * n / (n - 1)
    return np.sqrt((n - 2) * n / (n - 1) * np.abs(leverage) / np.maximum(1 - leverage, 1e-12))
