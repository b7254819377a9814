"""The result of a Bayesian fit."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import ndtri

from sklar.core.validation import validate_probability, validate_sample_size
from sklar.inference.fit import export_scalars
from sklar.inference.parameter_vectors import Params, flatten_params, label_params, unflatten_params
from sklar.numerics.folded import MIN_PROBABILITY
from sklar.numerics.types import FloatArray, FloatOrArray, Seed
from sklar.results import Result, Table
from sklar.values import frozen

type LossFunction = Callable[[Any, Any], FloatArray]

_QUANTILE_LEVELS = (np.arange(20_000) + 0.5) / 20_000


@frozen
class Posterior(Result):
    """The posterior distribution of a model's free parameters. Summaries are dicts by parameter name.

    Args:
        title: The title of the printed table.
        model: The copula, or the `Joint`, at `map`.
        map: The maximum a posteriori estimate.
        values: Points that approximate the distribution, of shape `(points, parameters)`.
        weights: The probability of each point.
        log_evidence: The log marginal likelihood; NaN if a margin has its default prior.
        evidence_error: The approximate error of `log_evidence`.
        priors: A description of each parameter's prior.
        power: The exponent of the likelihood, which corrects for ranks. The evidence always uses 1.
        converged: Whether the quadrature or the sampler, and the search for `map`, converged.
        boundary: The parameters whose `map` is on a boundary of their range.
        rhat: Each parameter's split R-hat; `None` after quadrature.
        ess: Each parameter's effective sample size; `None` after quadrature.
        columns: The column names, if the data had any.
    """

    title: str
    model: Any
    map: Mapping[str, Any]
    values: FloatArray
    weights: FloatArray
    log_evidence: float
    evidence_error: float
    priors: Mapping[str, str]
    power: float
    converged: bool
    boundary: tuple[str, ...]
    rhat: Mapping[str, Any] | None
    ess: Mapping[str, Any] | None
    columns: Sequence[Hashable] | None

    @property
    def mean(self) -> Params:
        """The posterior mean, which is the Bayes estimate under squared loss."""
        return unflatten_params(self.weights @ self.values, self.map)

    @property
    def sd(self) -> Params:
        """The posterior standard deviation."""
        variances = self.weights @ (self.values - flatten_params(self.mean)) ** 2
        return unflatten_params(np.sqrt(variances), self.map, diagonal=0)

    def quantile(self, probability: float) -> Params:
        """Compute a quantile of each parameter's marginal posterior.

        Args:
            probability: The level, in (0, 1).

        Returns:
            The quantiles by name.

        Raises:
            ValueError: If `probability` is not in (0, 1).
        """
        validate_probability(probability, "probability", 0.95)
        quantiles = [self._interpolate_quantiles(column, probability) for column in self.values.T]
        return unflatten_params(np.array(quantiles), self.map)

    def interval(self, level: float = 0.95) -> dict[str, tuple[Any, Any]]:
        """Compute equal-tailed credible intervals.

        Args:
            level: The posterior probability of each interval, in (0, 1).

        Returns:
            `(low, high)` by name.

        Raises:
            ValueError: If `level` is not in (0, 1).
        """
        validate_probability(level, "level", 0.95)
        low, high = self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)
        return {name: (low[name], high[name]) for name in self.map}

    def sample(self, n: int, rng: Seed = None) -> dict[str, FloatArray]:
        """Resample `values` by their weights. `copula.with_params(**draws)` makes a batch of models.

        Args:
            n: The number of draws.
            rng: A seed or generator.

        Returns:
            An array of shape `(n,)` for each scalar parameter and each correlation, by label.

        Raises:
            ValueError: If `n` is not a non-negative integer, or is too large.
        """
        count = validate_sample_size(n, len(self._labels))
        rows = np.random.default_rng(rng).choice(self.values, count, p=self.weights)
        return dict(zip(self._labels, rows.T, strict=True))

    def estimate(self, loss: LossFunction, name: str | None = None) -> float | dict[str, float]:
        """Compute the Bayes estimate: the value that minimises the posterior expected loss.

        Args:
            loss: A function `loss(truth, guess)` of an array of true values and one estimate, which returns an array
                like `truth`. For several parameters without `name`, both arguments are dicts over all of them.
            name: The parameter to estimate, if there are several.

        Returns:
            The estimate, or a dict of estimates for several parameters without `name`.

        Raises:
            ValueError: If `name` is unknown, or `loss` returns NaN or the wrong shape.
        """
        if name is None and len(self._labels) > 1:
            return self._estimate_jointly(loss)
        if name not in (None, *self._labels):
            raise ValueError(f"name must be one of {', '.join(self._labels)}, not {name!r}.")
        truths = self._interpolate_quantiles(
            self.values[:, self._labels.index(name) if name else 0], _QUANTILE_LEVELS
        )

        def compute_risk(guess: float) -> float:
            return _compute_expected_loss(loss(truths, guess), np.full(truths.size, 1 / truths.size))

        grid = np.linspace(truths[0], truths[-1], 101)
        best, step = min(grid, key=compute_risk), grid[1] - grid[0]
        result = minimize_scalar(
            compute_risk, bounds=(best - step, best + step), options={"xatol": 1e-4 * step}
        )
        return float(np.clip(min(result.x, best, key=compute_risk), truths[0], truths[-1]))

    def tables(self) -> list[Table]:
        """Tabulate the posterior summaries.

        Returns:
            One table with a row per parameter, and the priors and the evidence as notes.
        """
        header = ["parameter", "mean", "sd", "MAP", "2.5%", "97.5%"]
        summaries = self.mean, self.sd, self.map, self.quantile(0.025), self.quantile(0.975)
        columns = list(map(flatten_params, summaries))
        if self.rhat and self.ess:
            header += ["R-hat", "effective draws"]
            columns += [flatten_params(self.rhat), flatten_params(self.ess).astype(int)]
        return [Table(self.title, header, list(zip(self._labels, *columns, strict=True)), self._list_notes())]

    def to_dict(self) -> dict[str, Any]:
        """Export the posterior as values that `json.dumps` accepts. A number that is not finite becomes `None`.

        Returns:
            The `tables`, and the attributes `log_evidence`, `evidence_error`, `power`, `converged` and `boundary`.
        """
        names = ("log_evidence", "evidence_error", "power", "converged")
        scalars = export_scalars({name: getattr(self, name) for name in names})
        return super().to_dict() | scalars | {"boundary": list(self.boundary)}

    @property
    def _labels(self) -> list[str]:
        return label_params(self.map, self.columns)

    def _interpolate_quantiles(self, column: FloatArray, probabilities: FloatOrArray) -> Any:
        """Interpolate in normal scores, in which the quantiles of a near-normal posterior are linear."""
        values, inverse = np.unique(column, return_inverse=True)
        masses = np.bincount(inverse, self.weights)
        mid_cdf = np.clip(masses.cumsum() - masses / 2, MIN_PROBABILITY, 1 - 1e-16)
        return np.interp(ndtri(probabilities), ndtri(mid_cdf), values)

    def _estimate_jointly(self, loss: LossFunction) -> dict[str, float]:
        truths = dict(zip(self._labels, self.values.T, strict=True))
        mean, sd = flatten_params(self.mean), flatten_params(self.sd)

        def to_params(z_scores: FloatArray) -> dict[str, float]:
            return dict(zip(self._labels, (mean + sd * z_scores).tolist(), strict=True))

        def compute_risk(z_scores: FloatArray) -> float:
            return _compute_expected_loss(loss(truths, to_params(z_scores)), self.weights)

        return to_params(minimize(compute_risk, 0 * mean, method="Powell", options={"ftol": 1e-9}).x)

    def _list_notes(self) -> list[str]:
        priors = "; ".join(f"{name} {text}" for name, text in self.priors.items()) or "as given"
        error = f" ± {self.evidence_error:.2f}" if self.evidence_error >= 0.005 else ""
        notes = {
            f"Priors: {priors}.": True,
            f"log-evidence {self.log_evidence:.2f}{error}": not np.isnan(self.log_evidence),
            "For the evidence, give every parameter of the margins a prior.": np.isnan(self.log_evidence),
            f"The likelihood is raised to the power {self.power:.2f}, to allow for ranks.": self.power != 1,
            "The computation did not converge: these figures may be wrong.": not self.converged,
        }
        boundary_notes = [f"The MAP of {name} is on the boundary of its range." for name in self.boundary]
        return [note for note, applies in notes.items() if applies] + boundary_notes


def _compute_expected_loss(losses: FloatArray, weights: FloatArray) -> float:
    if np.shape(losses) != weights.shape or np.isnan(losses).any():
        raise ValueError(
            "loss(truth, guess) must return a number, not NaN, for each entry of the array truth."
        )
    return float(weights @ losses)
