"""`sklar.fit`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import fields, replace

import numpy as np
import pandas as pd

from sklar.autofit.autoregressive.result import NetworkEstimate
from sklar.autofit.constraint_detection.detection import ConstraintOption, detect_constraints
from sklar.autofit.constraint_detection.ties import detect_ties
from sklar.autofit.dependence_selection.candidates import CandidateModels, CopulaSpec
from sklar.autofit.incomplete_margins import fit_margins
from sklar.autofit.margin_selection.fitting import fit_column_margin
from sklar.autofit.modelled_table import ModelledTable
from sklar.autofit.policy import SelectionPolicy
from sklar.autofit.preparation import PreparedTable, TableOptions, prepare_table
from sklar.autofit.result import TableFit
from sklar.autofit.structure_selection import StructureSelection, fit_copula_structure, select_structure
from sklar.autofit.transforms import TransformSpec
from sklar.core.frames import is_frame
from sklar.core.seeds import create_reproducible_rng
from sklar.inference.fit import Fit, Ranking
from sklar.inference.margin_fit.named import NONPARAMETRIC_FAMILIES, MarginSpec
from sklar.inference.margin_fit.result import MarginChoice
from sklar.joint.distribution import Joint
from sklar.joint.table_model import TableModel
from sklar.schema.arguments import to_list
from sklar.schema.censoring import CensoringSpec
from sklar.schema.column import Column
from sklar.schema.constraints.base import Constraint
from sklar.schema.conversion import TableLike, to_dataframe
from sklar.schema.declarations import SchemaSpec
from sklar.schema.missing import MissingSpec
from sklar.schema.specification import Schema

_MAX_FULL_LIKELIHOOD_COLUMNS, _MAX_FULL_LIKELIHOOD_ROWS = 3, 20_000


def fit(
    table: TableLike,
    *,
    columns: Hashable | Iterable[Hashable] | None = None,
    exclude: Hashable | Iterable[Hashable] | None = None,
    schema: SchemaSpec = None,
    constraints: ConstraintOption = True,
    margins: MarginSpec | Mapping[Hashable, MarginSpec] | None = None,
    missing: MissingSpec = None,
    transform: TransformSpec = None,
    censored: Mapping[Hashable, CensoringSpec] | None = None,
    copulas: CopulaSpec | Iterable[CopulaSpec] | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
) -> TableFit:
    """Model a table: each column's type and margin, the rules between columns, and their dependence.

    The result is deterministic. Columns of text are parsed as `read_table` parses them.

    Args:
        table: A pandas, Polars or Arrow frame, a dict of columns, or an array of shape `(rows, columns)`, whose
            columns are named 0, 1, ...
        columns: The columns to model. By default, all except identifiers and free text.
        exclude: Columns to omit.
        schema: Overrides of the inferred types, bounds and steps: an earlier `fit.schema`, or a dict by column of
            a type name or of settings such as `{"lower": 0, "upper": 100}`.
        constraints: Rules to add to the detected ones, such as `["low <= high"]`, or False to detect none.
        margins: A family by column name, or one for all: a name such as "gamma" or "empirical", a SciPy
            family, or a distribution with its parameters.
        missing: Missing-value codes: one, a list, or a dict of either by column.
        transform: "log-return", "diff" or "none", or a dict of these by column. It is required for a column
            with a unit root, such as a price, if the rows have dates.
        censored: By column, the name of a flag column that is 1 where the true value is larger;
            `("left", flag)`; or `("interval", column of upper bounds)`.
        copulas: The dependence models to rank, as families or names, such as `["gaussian", "vine"]`. One of
            them then joins the numeric columns, even if the autoregressive model would fit better.
        decimal: The decimal mark of numbers stored as text, `"."` or `","`. By default it is inferred.
        date_order: `"dmy"` or `"mdy"`, for dates stored as text such as 01/02/2024. By default it is inferred.

    Returns:
        The fit, whose `model` is a `Joint` if one copula describes a table of numbers, and otherwise a
        `TableModel`. Printing it shows the schema, the selected models and the omitted columns.

    Raises:
        ValueError: If fewer than 10 rows or two columns can be modelled, a column is infinite or ambiguous,
            the data break a declared rule or bound, a required `transform` is absent, or an option is invalid.
    """
    if isinstance(margins, list | tuple) or not isinstance(censored, Mapping | None):
        raise ValueError("margins and censored must be dicts by column, such as margins={'loss': 'lomax'}.")
    frame = to_dataframe(table)
    families, default_family = (margins, None) if isinstance(margins, Mapping) else ({}, margins)
    options = TableOptions(
        columns=None if columns is None else to_list(columns),
        exclude=to_list(exclude),
        margin_names=list(families),
        missing=missing,
        transform=transform,
        censored=censored or {},
        decimal=decimal,
        date_order=date_order,
        schema=schema,
    )
    prepared = prepare_table(frame, options)
    policy = SelectionPolicy()
    # Labels and dates always get their automatic margins.
    specs = {
        c.name: families.get(c.name, default_family if c.schema.is_number else None) for c in prepared.columns
    }
    with np.errstate(all="ignore"):
        rules = detect_constraints(prepared.columns, _add_declared_rules(constraints, prepared.schema))
        choices = fit_margins(prepared.columns, specs, policy)
        numeric = _list_copula_columns(prepared.columns, rules)
        candidates = CandidateModels.from_spec(copulas, max(2, len(numeric)))
        ties = dict(detect_ties(prepared.columns, rules))
        modelled = ModelledTable(
            [*prepared.columns, *ties.values()],
            [*choices, *(fit_column_margin(column, None) for column in ties.values())],
            [*rules, *ties],
            numeric,
        )
        # The autoregressive model has no likelihood for censored values.
        fit_structure = fit_copula_structure if copulas is not None or censored else select_structure
        selection = fit_structure(modelled, candidates, policy, create_reproducible_rng(None))
    is_unnamed = not is_frame(table) and [c.name for c in prepared.columns if c.schema.is_number] == list(
        range(frame.shape[1])
    )
    return _build_result(prepared, choices, rules, numeric, selection, is_unnamed)


def _add_declared_rules(constraints: ConstraintOption, schema: Schema) -> ConstraintOption:
    """Add the rules of a declared schema, unless `constraints` switches rules off."""
    if constraints is False or not schema.constraints:
        return constraints
    return [*schema.constraints, *(() if constraints is True else to_list(constraints))]


def _list_copula_columns(columns: Sequence[Column], rules: Sequence[Constraint]) -> list[Column]:
    """List the columns of numbers that vary, and that no rule determines."""
    dependents = {rule.dependent for rule in rules}
    return [
        column
        for column in columns
        if column.schema.is_number
        and column.name not in dependents
        and (len(column.frequencies) > 1 or column.censored.any())
    ]


def _should_use_full_likelihood(columns: list[Column], choices: list[MarginChoice], model: Joint) -> bool:
    """Decide on a joint fit, in which the other columns improve the estimate of a censored column's margin."""
    is_parametric = not any(choice.family in NONPARAMETRIC_FAMILIES for choice in choices)
    is_small = (
        len(columns) <= _MAX_FULL_LIKELIHOOD_COLUMNS and columns[0].values.size <= _MAX_FULL_LIKELIHOOD_ROWS
    )
    return is_parametric and is_small and bool(model.copula.params) and any(c.censored.any() for c in columns)


def _build_schema(
    columns: Sequence[Column], choices: Sequence[MarginChoice], rules: Sequence[Constraint]
) -> Schema:
    """Complete each column's schema with the bounds and the step of its margin."""
    completed = [
        column.schema
        if column.schema.labels
        else replace(column.schema, lower=c.lower, upper=c.upper, step=c.step)
        for column, c in zip(columns, choices, strict=True)
    ]
    return Schema(tuple(completed), tuple(rules))


def _build_result(
    prepared: PreparedTable,
    choices: list[MarginChoice],
    rules: Sequence[Constraint],
    numeric: list[Column],
    selection: StructureSelection,
    is_unnamed: bool,
) -> TableFit:
    network, dependence = selection.fit.network, selection.dependence
    schema, data = _build_schema(prepared.columns, choices, rules), prepared.to_frame()
    copula, conditionals = network.copula, NetworkEstimate.from_fit(selection.fit)
    estimation: Fit = dependence.fit if copula and dependence else conditionals
    model: Joint | TableModel = TableModel(schema, network, schema.names, selection.missingness, is_unnamed)
    if copula and copula.dim == network.dim and not rules:
        margins = [choice.margin for choice in choices]
        model = Joint(copula, margins, None if is_unnamed else schema.names, selection.missingness, schema)
        if _should_use_full_likelihood(numeric, choices, model):
            from sklar.inference.regression.fit_joint import refine_joint_model

            estimation = refine_joint_model(numeric, model, [choice.family != "given" for choice in choices])
            copula = estimation.model.copula
            model = replace(model, copula=copula, margins=estimation.model.margins)
    rows, u = np.arange(len(data)), data.iloc[:, :0]
    if dependence:
        rows = np.sort(dependence.rows)
        u = pd.DataFrame(dependence.u[dependence.rows.argsort()], data.index[rows], [c.name for c in numeric])
    inherited = {field.name: getattr(estimation, field.name) for field in fields(Fit)}
    return TableFit(
        **{**inherited, "model": model},
        schema=schema,
        data=data,
        margins={
            c.column: replace(c, margin=margin) for c, margin in zip(choices, model.margins, strict=True)
        },
        copula=copula,
        estimation=estimation,
        comparison=selection.comparison,
        conditionals=conditionals,
        ranking=dependence.ranking if dependence else Ranking(()),
        u=u,
        ranked_rows=rows,
        set_aside=prepared.omitted,
        transforms={name: kind for name, kind in prepared.transforms.items() if name in data},
        censored={c.name: c.censored for c in prepared.columns if c.intervals is not None},
        notes=(
            *prepared.notes,
            *(note for c in choices for note in c.notes),
            *(dependence.notes if dependence and copula else ()),
        ),
    )
