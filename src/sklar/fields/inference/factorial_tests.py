"""ANOVA and MANOVA at every point, from a table of factors."""

import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack, override

import numpy as np

from sklar.fields.inference.factors import FactorialDesign, LevelWeights
from sklar.fields.inference.findings import Findings
from sklar.fields.inference.inputs import ImageLike, StackLike, load_stack
from sklar.fields.inference.multivariate_tests import move_components
from sklar.fields.inference.options import SPATIAL_CORRECTIONS, InferenceOptions, InferenceSettings
from sklar.fields.inference.pipeline import run_test
from sklar.fields.inference.pointwise import Hypothesis
from sklar.io.arrays import ArrayFile
from sklar.results import Result, Table
from sklar.values import frozen

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@frozen
class AnovaFindings(Result, Mapping[str, Findings]):
    """A mapping from the name of each effect and contrast to its `Findings`. An interaction is named `"a:b"`.

    Args:
        effects: The result of each effect, and then of each contrast.
        notes: Lines that describe the design.
    """

    effects: Mapping[str, Findings]
    notes: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> Findings:
        if name not in self.effects:
            raise KeyError(f"There is no effect {name!r}; the effects are {list(self.effects)}.")
        return self.effects[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.effects)

    def __len__(self) -> int:
        return len(self.effects)

    def plot(self, figure: Figure | None = None) -> Figure:
        """Plot each effect in a panel of its own.

        Args:
            figure: An empty figure to draw on, which is resized to fit the panels. `None` creates one.

        Returns:
            The figure.
        """
        from sklar.fields.plots import draw_panels

        return draw_panels({name: findings.plot for name, findings in self.items()}, figure)

    @override
    def tables(self) -> list[Table]:
        rows = [
            [
                name,
                repr(findings.field),
                findings.method,
                None if findings.correction in SPATIAL_CORRECTIONS else findings.threshold,
                int(findings.significant.sum()),
                _find_min_pvalue(findings),
            ]
            for name, findings in self.items()
        ]
        columns = ["effect", "field", "method", "threshold", "significant points", "smallest p"]
        clusters = [(name, findings.tables()[1]) for name, findings in self.items() if findings.clusters]
        return [
            Table("Effects", columns, rows, self.notes),
            *(
                dataclasses.replace(table, title=f"{name}: {table.title}", notes=())
                for name, table in clusters
            ),
        ]

    @override
    def to_dict(self) -> dict[str, Any]:
        return {"effects": {name: findings.to_dict() for name, findings in self.items()}, **super().to_dict()}


def _find_min_pvalue(findings: Findings) -> float:
    if findings.correction == "peak":  # avoids computing the whole map
        extremes = [np.nanmax(findings.statistic), np.nanmin(findings.statistic)]
        return float(findings.bounds.pvalue(extremes).min())
    return float(np.nanmin(findings.pvalues))


def anova(
    images: StackLike,
    factors: Any,
    mask: ImageLike | None = None,
    alpha: float = 0.05,
    *,
    subject: Hashable | None = None,
    covariates: Sequence[Hashable] = (),
    contrasts: Mapping[str, LevelWeights] | None = None,
    interactions: bool = True,
    equal_variance: bool = False,
    **options: Unpack[InferenceOptions],
) -> AnovaFindings:
    """Run a one-way, factorial, repeated-measures or mixed ANOVA at each point, with type III sums of squares.

    Each effect and contrast is corrected for the search region, and not for the number of effects.

    Args:
        images: Images of shape `(n, *shape)`, or nibabel images.
        factors: A data frame or a mapping of columns with a row for each image, or one label for each image. Every
            column but `subject` and `covariates` is a factor, whatever its type.
        mask: The search region, of shape `shape`. `None` selects every point.
        alpha: The error rate of each effect, between 0 and 1.
        subject: The column that identifies the subjects. Factors that vary within a subject are repeated measures,
            and a subject's images in one condition are averaged. `None` means that all images are independent.
        covariates: Numeric columns to adjust for, each of which is tested too.
        contrasts: Named t contrasts, each a mapping from factors to the weights of their levels:
            `{"fast - slow": {"speed": {"fast": 1, "slow": -1}}}`. The weights of several factors multiply, and the
            other factors are averaged over.
        interactions: Whether the model has all the interactions, or only the main effects.
        equal_variance: Whether to assume equal variances and sphericity, as the classical F test does. By default
            each group has its own covariance, and the degrees of freedom are adjusted.
        **options: `mesh`, `correction` and the other options of `linear_model`. `two_sided` applies to `contrasts`.

    Returns:
        An F map for each effect and a t map for each contrast, with its significant points, clusters and peaks.

    Raises:
        ValueError: If `factors` does not match `images` or has a missing value, a subject lacks a condition, a
            cell is empty, a contrast names an unknown factor or level, or as for `linear_model`.
    """
    stack = load_stack(images, "images")
    design = FactorialDesign(factors, stack, subject, covariates, interactions, equal_variance)
    hypotheses = {
        name: Hypothesis(contrast, "univariate", weights, equal_variance)
        for name, (contrast, weights) in design.build_contrasts(contrasts or {}).items()
    }
    stack = dataclasses.replace(stack, values=design.average_trials(stack.values))
    return _run_tests(stack, hypotheses, InferenceSettings(mask, alpha, **options), design)


def manova(
    images: StackLike,
    factors: Any,
    mask: ImageLike | None = None,
    alpha: float = 0.05,
    *,
    subject: Hashable | None = None,
    covariates: Sequence[Hashable] = (),
    contrasts: Mapping[str, LevelWeights] | None = None,
    interactions: bool = True,
    equal_variance: bool = False,
    **options: Unpack[InferenceOptions],
) -> AnovaFindings:
    """Run a MANOVA at each point of vector-valued curves or images, by Wilks's Λ.

    Args:
        images: Vector-valued images, of shape `(n, *shape, component)`.
        factors: The factors of each image, as in `anova`.
        mask: The search region, of shape `shape`. `None` selects every point.
        alpha: The error rate of each effect, between 0 and 1.
        subject: As in `anova`. Each component of each within-subject contrast is a variate, so sphericity is never
            assumed.
        covariates: As in `anova`.
        contrasts: As in `anova`. Each gives a map of Hotelling's T².
        interactions: Whether the model has all the interactions, or only the main effects.
        equal_variance: Whether to assume one covariance for all groups, as the classical test does.
        **options: `mesh`, `correction` and the other options of `linear_model`.

    Returns:
        A map of Bartlett's chi-square for each effect, with its significant points, clusters and peaks.

    Raises:
        ValueError: If there are too few subjects for the number of variates, or as for `anova`.
    """
    stack = move_components(load_stack(images, "images", True), "images")
    design = FactorialDesign(factors, stack, subject, covariates, interactions, equal_variance)
    identity, means = np.eye(stack.values.shape[1]), design.average_trials(stack.values)
    hypotheses = {
        name: Hypothesis(
            contrast, "hotelling" if contrast.is_directional else "wilks", np.kron(weights, identity)
        )
        for name, (contrast, weights) in design.build_contrasts(contrasts or {}).items()
    }
    stack = dataclasses.replace(stack, values=means.reshape(len(means), -1, *means.shape[3:]))
    return _run_tests(stack, hypotheses, InferenceSettings(mask, alpha, **options), design)


def _run_tests(
    stack: ArrayFile,
    hypotheses: Mapping[str, Hypothesis],
    settings: InferenceSettings,
    design: FactorialDesign,
) -> AnovaFindings:
    effects = {}
    for name, hypothesis in hypotheses.items():
        is_signed = hypothesis.contrast.is_directional and not hypothesis.is_multivariate
        two_sided = settings.two_sided and is_signed
        effects[name] = run_test(stack, hypothesis, dataclasses.replace(settings, two_sided=two_sided))
    notes = [
        f"{len(stack.values)} subjects. Each effect is corrected for the search region at alpha {settings.alpha:g}."
    ]
    for kind, names in [("Between", design.between), ("Within", design.within)]:
        notes += [f"{kind} subjects: {', '.join(map(str, names))}."] * bool(names)
    notes += ["Each subject's images in one condition were averaged."] * design.has_repeated_trials
    return AnovaFindings(effects, (*notes, *_merge_notes(effects)))


def _merge_notes(effects: Mapping[str, Findings]) -> Iterator[str]:
    """Yield each note once, after the names of its effects unless it applies to all."""
    for note in dict.fromkeys(note for findings in effects.values() for note in findings.notes):
        names = [name for name, findings in effects.items() if note in findings.notes]
        yield note if len(names) == len(effects) else f"{', '.join(names)}: {note}"
