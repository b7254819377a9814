"""One comparison in a question, such as `loss > 1000`, and its row of controls."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from shiny import Inputs, Outputs, Session, module, reactive, render, ui

from sklar.lab.tabs.table.controls import parse_number
from sklar.schema.field_validation import Label
from sklar.schema.specification import ColumnSchema

EQUAL, GREATER, LESS_OR_EQUAL, TIMES = "=", ">", "≤", "×"


class Clause(NamedTuple):
    """A column, a relation and a value. With the relation `TIMES`, the value is the column's weight in a sum."""

    column: Hashable
    relation: str
    value: Label

    @classmethod
    def from_text(cls, column: ColumnSchema, relation: str, text: str) -> Clause:
        """Read the text of a control as a number or a label of `column`. The model parses dates."""
        if not text.strip():
            raise ValueError(f"Enter a value after '{column.name} {relation}'.")
        if not column.is_number:
            labels = {str(label): label for label in column.labels}
            return cls(column.name, relation, labels.get(text, text.strip()))
        if (number := parse_number(text.strip())) is None:
            raise ValueError(f"Enter a finite number after '{column.name} {relation}', not {text!r}.")
        return cls(column.name, relation, number)

    def __str__(self) -> str:
        is_large = type(self.value) in (int, float) and abs(float(self.value)) >= 10_000
        return f"{self.column} {self.relation} {self.value:{',' * is_large}}"


@module.ui
def build_clause_ui() -> ui.Tag:
    """Build a row whose relation and value appear once a column is selected."""
    return ui.div(ui.input_select("column", "Column", []), ui.output_ui("comparison"), class_="clause")


@module.server
def register_clause(
    input: Inputs,
    output: Outputs,
    session: Session,
    get_columns: Callable[[], Sequence[ColumnSchema]],
    relations: Sequence[str],
) -> Callable[[], Clause | None]:
    """Keep a row's controls consistent with the model's columns, and keep their values where they still apply.

    Args:
        input: Supplied by Shiny.
        output: Supplied by Shiny.
        session: Supplied by Shiny.
        get_columns: Returns the columns of the last fitted model.
        relations: The choices for an ordered column, with the default first.

    Returns:
        A reactive function that reads the row: None if it is empty. It raises `ValueError` if it is invalid.
    """
    rendered_name: Hashable = None

    @reactive.calc
    def get_column() -> ColumnSchema | None:
        return next((column for column in get_columns() if str(column.name) == input.column()), None)

    @reactive.effect
    @reactive.event(get_columns)
    def update_choices() -> None:
        names = [str(column.name) for column in get_columns()]
        ui.update_select("column", choices=["", *names], selected=input.column() if get_column() else "")

    @output(id="comparison", suspend_when_hidden=False)
    @render.ui
    @reactive.event(get_column, ignore_none=False)
    def render_comparison() -> ui.TagChild:
        nonlocal rendered_name
        column, previous_name = get_column(), rendered_name
        rendered_name = column.name if column else None
        if column is None:
            return None
        is_retained = column.name == previous_name and "value" in input
        relation, value = (input.relation(), input.value()) if is_retained else (None, "")
        choices = [EQUAL] if column.is_nominal else list(relations)
        return ui.TagList(
            ui.input_select("relation", "Relation", choices, selected=relation),
            ui.input_select("value", "Value", list(map(str, column.labels)), selected=value or None)
            if column.labels
            else ui.input_text("value", "Value", value),
        )

    def read_clause() -> Clause | None:
        if (column := get_column()) is None or "value" not in input:
            return None
        return Clause.from_text(column, input.relation(), input.value())

    return read_clause
