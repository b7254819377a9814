"""The sections on the selected model: the dependence and its estimates."""

from dataclasses import replace

import numpy as np

from sklar import Clayton, Frank, Gaussian, Gumbel, Independence, Joe, KernelCopula, Student, plots
from sklar.autofit.dependence_selection.held_out import HeldOutRanking
from sklar.autofit.result import TableFit
from sklar.copulas.base import Copula
from sklar.copulas.rotated import Rotated, format_family_name
from sklar.copulas.vines.vine import Vine
from sklar.inference.fit import Ranking
from sklar.plots.graphs import MAX_LABELED_NODES, MAX_LABELED_TREE_EDGES
from sklar.plots.structure import MAX_COLUMN_COUNT
from sklar.report.elements import MAX_TABLE_ROWS, Block, Gallery, Section
from sklar.report.formatting import format_column_list, format_column_name, format_count, select_notes
from sklar.report.images import PHONE_WIDTH, SMALL_FIGURE_SIZE, render_plot
from sklar.results import Table

_MAX_TREE_PLOTS = 2

_SELECTION_INTRODUCTION = (
    "Models are compared by their log-likelihood on rows to which they were not fitted; higher is better. The "
    "simplest one is selected unless another is clearly better."
)
_COPULA_INTRODUCTION = "A copula describes how columns of numbers move together, whatever their margins."
_FAMILY_DESCRIPTIONS = {
    Independence: "Under it, the columns are independent.",
    Gaussian: "It has a correlation for each pair of columns, and no tail dependence.",
    Student: "It has a correlation for each pair of columns, and more joint extremes than a Gaussian.",
    Frank: "Its dependence is strongest among central values, and weak among extremes.",
    Vine: "It is built from pairs of columns, each with a family of its own.",
    KernelCopula: "It is a nonparametric estimate, which takes its shape from the data.",
}


def build_dependence_section(fit: TableFit) -> Section:
    """Describe the selected structure and copula, with the comparisons that decided."""
    blocks: list[Block] = [_SELECTION_INTRODUCTION, *(fit.comparison.tables() if fit.comparison else ())]
    conditionals: list[Block] = [*fit.conditionals.tables(), *_render_dependencies(fit)]
    if (copula := fit.copula) is None:
        finding = [_describe_autoregressive_model(fit), _describe_structure_comparison(fit)]
        return Section("Dependence", " ".join(filter(None, finding)), [*blocks, *conditionals])
    blocks += [_COPULA_INTRODUCTION, _tabulate_ranking(fit.ranking)]
    if isinstance(copula, Vine):
        blocks.append(
            _render_trees(fit, copula)
            if copula.dim <= MAX_LABELED_NODES
            else "The trees are too large to draw."
        )
    elif copula.dim == 2:
        blocks.append(_render_densities(fit, copula))
    scope = f" for {format_column_list(fit.u.columns)}" * (copula.dim < fit.data.shape[1])
    finding = [
        f"The {fit.estimation.name} copula was chosen{scope}.",
        _describe_family(copula) or "",
        _describe_ranking(fit.ranking),
        "The other columns are modelled given these." * bool(scope),
    ]
    return Section("Dependence", " ".join(filter(None, finding)), [*blocks, *conditionals])


def build_estimates_section(fit: TableFit) -> Section | None:
    """List the copula's parameters with their standard errors, if there is a copula."""
    if (copula := fit.copula) is None:
        return None
    if not fit.params:
        return Section("Estimates", "", ["This copula has no parameters to list."])
    tables = fit.estimation.tables()
    if isinstance(copula, Vine) and isinstance(fit.estimation.model, Vine):
        tables = [_tabulate_edge_estimates(fit, copula)]
    introduction = (
        "If the model is right, about 95% of estimates lie within two standard errors of the truth."
    )
    if all(np.isnan(error).all() for error in fit.stderr.values()):
        introduction = "Standard errors are not available for this fit."
    finding = (
        ""
        if fit.converged
        else "The optimiser did not converge, so the estimates may not maximise the likelihood."
    )
    return Section("Estimates", finding, [introduction, *tables], caution=not fit.converged)


def _describe_family(copula: Copula) -> str | None:
    base, degrees = (copula.base, copula.degrees) if isinstance(copula, Rotated) else (copula, 0)
    is_clayton = isinstance(base, Clayton) and base.params["theta"] > 0
    if degrees in (0, 180) and (is_clayton or isinstance(base, Gumbel | Joe)):
        stronger, weaker = ("low", "high") if is_clayton == (degrees == 0) else ("high", "low")
        return f"Its dependence is stronger among {stronger} values than among {weaker} ones."
    return _FAMILY_DESCRIPTIONS.get(type(copula))


def _describe_autoregressive_model(fit: TableFit) -> str:
    if fit.name == "Independence":
        return "No column helps to predict another, so they are modelled as independent."
    return (
        "The autoregressive model was chosen. It models each column given those before it, which allows clusters, "
        "curved relations and effects of labels."
    )


def _describe_structure_comparison(fit: TableFit) -> str:
    if (comparison := fit.comparison) is None:
        dependents = {rule.dependent for rule in fit.schema.constraints}
        numbers = [c.name for c in fit.schema.columns if c.is_number and c.name not in dependents]
        if fit.schema.constraints and (fit.data[numbers].nunique() > 1).sum() > 1:
            return "No copula was compared, because it would break a constraint between the numeric columns."
        return "No copula was compared, because fewer than two numeric columns vary freely."
    if comparison.copula_gains.size < 2:
        return ""
    differences = comparison.autoregressive_gains - comparison.copula_gains
    stderr = differences.std(ddof=1) / np.sqrt(differences.size)
    return (
        f"Its held-out log-likelihood is higher by {differences.mean():.2g} per row (standard error {stderr:.2g}) "
        f"than with the best copula, {comparison.copula_name}."
    )


def _tabulate_ranking(ranking: Ranking) -> Table:
    table = ranking.tables()[0]
    has_rotations = any(isinstance(fit.model, Rotated) for fit in ranking)
    note = "An angle is a rotation: 180° swaps the tails, and 90° or 270° makes the dependence negative."
    return replace(table, notes=[*table.notes, *[note] * has_rotations])


def _describe_ranking(ranking: Ranking) -> str:
    """Compare the selected copula with the best of the others."""
    if len(ranking) == 1 or not isinstance(ranking, HeldOutRanking):
        return "It was the only candidate." * (len(ranking) == 1)
    index = 1 + int(np.nan_to_num(ranking.scores[1:], nan=-np.inf).argmax())
    difference = ranking.scores[0] - ranking.scores[index]
    return (
        f"Of {len(ranking)} candidates, the best other one is {ranking[index].name}, with a held-out log-likelihood "
        f"{'lower' if difference >= 0 else 'higher'} by {abs(difference):,.1f} "
        f"(standard error {ranking.stderrs[index]:,.1f})"
        + (", too little to replace the simpler model." if difference < 0 else ".")
    )


def _render_trees(fit: TableFit, vine: Vine) -> Gallery:
    size = (
        (PHONE_WIDTH, 3.7)
        if vine.dim <= 5
        else (7.0, 4.6)
        if vine.dim <= MAX_LABELED_TREE_EDGES
        else (8.4, 6.5)
    )
    count = min(len(vine.trees), _MAX_TREE_PLOTS if vine.dim <= 8 else 1)
    images = [render_plot(f"Tree {k} of the vine", size, plots.vine, fit, k) for k in range(1, count + 1)]
    caption = (
        "The first tree joins the most dependent columns. Each later tree joins edges of the one before, and "
        "holds the remaining conditional dependence. Line width shows Kendall's tau (τ): blue if positive, "
        "orange if negative, and dotted for independence."
        + f" Shown: {count} of {len(vine.trees)} trees."
        * (count < len(vine.trees))
    )
    return Gallery(images, caption)


def _render_dependencies(fit: TableFit) -> list[Gallery]:
    if not fit.conditionals.has_parents:
        return []
    count = min(fit.model.dim, MAX_COLUMN_COUNT)
    size = max(PHONE_WIDTH, 1.6 + 0.25 * count), 0.9 + 0.28 * count
    caption = (
        "Which column depends on which, in the order in which they are simulated. A cell is how much the distribution "
        "of its row's column changes when the numbered column takes a random value, from 0% to 100% (total variation "
        "distance). Dependence through a copula or a constraint is not included."
        + f" Shown: the first {count} of {fit.model.dim} columns."
        * (count < fit.model.dim)
    )
    return [Gallery([render_plot("Which column depends on which", size, plots.dependencies, fit)], caption)]


def _render_densities(fit: TableFit, copula: Copula) -> Gallery:
    images = [
        render_plot("The copula's density over the ranks", SMALL_FIGURE_SIZE, plots.density, copula),
        render_plot("The copula's density with normal margins", SMALL_FIGURE_SIZE, plots.joint, copula),
    ]
    x_name, y_name = map(format_column_name, fit.u.columns)
    caption = (
        f"The copula's density over the ranks of {x_name} (x) and {y_name} (y), and with normal margins."
    )
    return Gallery(images, caption)


def _tabulate_edge_estimates(fit: TableFit, vine: Vine) -> Table:
    names, rows = [str(name) for name in fit.u.columns], []
    dependent = [edge for edge in vine.edges if not edge.independent]
    for edge in dependent[:MAX_TABLE_ROWS]:
        pair, given = (
            ", ".join(names[j] for j in indices) for indices in ((edge.first, edge.second), edge.given)
        )
        edge_cells = [edge.tree, pair, given, format_family_name(edge.copula), edge.copula.kendall_tau()]
        for name, value in edge.copula.params.items() or [("", None)]:
            error = fit.stderr.get(f"{edge.first},{edge.second}.{name}", np.nan)
            rows.append([*edge_cells, name, value, None if np.isnan(error) else error])
            edge_cells = [None] * len(edge_cells)
    is_truncated = len(dependent) > MAX_TABLE_ROWS
    notes = {
        f"The first {MAX_TABLE_ROWS} of {len(dependent):,} edges are shown.": is_truncated,
        "Edges that are independent are not listed.": len(dependent) < len(vine.edges),
        "Each edge's standard errors take the earlier trees as known.": True,
    }
    header = ["tree", "pair", "given", "copula", "tau", "parameter", "estimate", "std. error"]
    title = f"Vine, fitted to {format_count(round(fit.n), 'row')} by {fit.method}"
    return Table(title, header, rows, [*select_notes(notes), *fit.warnings])
